//! Records the locked settings, which the first render fixes permanently, in the lock file (`cluster.lock`). Refuses a
//! cluster file that changes them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, bail};
use joinwright_model::immutable::{self, Conflict, ImmutableValues};
use joinwright_model::names::{NodeName, Role};

use super::etcd_members::systemd_members;
use super::file::{EtcdRecord, FORMAT, LockFile};
use crate::config::{Cluster, Etcd};
use crate::yaml;

/// The key that names the founder: the control plane that runs `kubeadm init`.
const FOUNDER_KEY: &str = "kubernetes.founder";

/// A locked setting to which the cluster file gives another value.
pub struct ChangedLockedSetting {
    /// The setting's key in the cluster file.
    pub key: &'static str,
    pub message: String,
}

impl LockFile {
    /// Creates the lock file for a cluster's first render.
    pub fn new(cluster: &Cluster) -> Self {
        // An adopted cluster was created without joinwright and is running already, so no node initialises Kubernetes
        // or etcd.
        let mut founder = None;
        let mut initial_members = Vec::new();
        if !cluster.is_adopted {
            founder = choose_founder(cluster);
            initial_members = systemd_members(cluster);
        }
        let token = match &cluster.etcd {
            Etcd::Systemd { token, .. } => Some(token.clone()),
            _ => None,
        };
        Self {
            format: FORMAT,
            cluster: cluster.name.clone(),
            generation: 0,
            authorities: BTreeMap::new(),
            founder,
            endpoint: cluster.endpoint.clone(),
            pod_subnets: cluster.network.pod_subnets.clone(),
            service_subnets: cluster.network.service_subnets.clone(),
            etcd: EtcdRecord {
                mode: cluster.etcd.mode(),
                token,
                initial_members,
            },
            revoked_agent_keys: BTreeSet::new(),
            settings: ImmutableValues::new(),
            downloads: BTreeMap::new(),
            nodes: BTreeMap::new(),
        }
    }

    /// Fails if the cluster file changes a locked setting. `lock_path` is for the message.
    pub fn check_locked_settings(&self, cluster: &Cluster, lock_path: &Path) -> Result<()> {
        let changed = self.changed_locked_settings(cluster);
        if changed.is_empty() {
            return Ok(());
        }
        let lines: Vec<String> = changed.into_iter().map(|setting| setting.message).collect();
        bail!(
            "the cluster file contradicts {}:\n  {}\nThis cannot be changed in a running cluster. {}",
            lock_path.display(),
            lines.join("\n  "),
            start_over_advice(lock_path)
        )
    }

    /// Lists the locked settings to which the cluster file gives other values.
    pub fn changed_locked_settings(&self, cluster: &Cluster) -> Vec<ChangedLockedSetting> {
        let mut requested = Self::new(cluster).locked_values();
        // Unless the cluster file names the founder, the first render's choice stands.
        if cluster.founder.is_none() {
            requested.remove(FOUNDER_KEY);
        }

        let mut changed = Vec::new();
        for Conflict { setting, old, new } in immutable::find_conflicts(&self.locked_values(), &requested) {
            let key = setting.key;
            let message = format!(
                "{key} is locked to {old}, and the cluster file gives {new}: {}",
                setting.reason
            );
            changed.push(ChangedLockedSetting { key, message });
        }
        changed
    }

    /// The locked settings, by their keys in the cluster file.
    fn locked_values(&self) -> ImmutableValues {
        let founder = self.founder.as_ref().map_or("nobody", NodeName::as_str);
        let mut values = ImmutableValues::from([
            ("name".to_owned(), self.cluster.to_string()),
            ("kubernetes.adopted".to_owned(), self.founder.is_none().to_string()),
            (FOUNDER_KEY.to_owned(), founder.to_owned()),
            ("kubernetes.endpoint".to_owned(), self.endpoint.to_string()),
            ("network.podSubnet".to_owned(), self.pod_subnets.to_string()),
            ("network.serviceSubnet".to_owned(), self.service_subnets.to_string()),
            ("etcd.mode".to_owned(), self.etcd.mode.to_string()),
        ]);
        // A lock file may hold the placeholder that `joinwright import` writes for an unknown value. No valid cluster
        // file can have that value, so it is not compared.
        if let Some(token) = &self.etcd.token
            && token != yaml::MISSING_PLACEHOLDER
        {
            values.insert("etcd.token".to_owned(), token.clone());
        }
        values
    }
}

/// The control plane that runs `kubeadm init`: the one that the cluster file names, or else the first by name.
fn choose_founder(cluster: &Cluster) -> Option<NodeName> {
    if cluster.founder.is_some() {
        return cluster.founder.clone();
    }
    let first = cluster.nodes_with_role(Role::ControlPlane).next()?;
    Some(first.identity.name.clone())
}

/// Says how to change a locked setting of a cluster that is not running yet.
pub fn start_over_advice(lock_path: &Path) -> String {
    format!(
        "If no node has been set up yet, start over: delete {} and the rendered bundles, and render again. The \
         secrets are kept.",
        lock_path.display()
    )
}
