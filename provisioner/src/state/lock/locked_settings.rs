//! What a cluster is founded with, and may not change afterwards.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::Path;

use anyhow::{Result, bail};
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use joinwright_model::immutable::{self, Conflict, Values};
use joinwright_model::names::{EtcdMode, Role};
use joinwright_model::net::EtcdUrl;
use joinwright_model::ports;

use super::{Etcd, FORMAT, InitialMember, Lock};
use crate::config;
use crate::config::Cluster;

pub(super) const START_OVER: &str =
    "If no node has been set up yet, delete the lock and render again; the secrets are kept.";

const FOUNDER: &str = "kubernetes.founder";

pub fn start_over(lock_path: &impl Display) -> String {
    format!(
        "If no node has been set up yet, start over: delete {lock_path} and the rendered bundles, and render again. The secrets are kept."
    )
}

fn token(cluster: &Cluster) -> Option<String> {
    if let config::Etcd::Systemd { token, .. } = &cluster.etcd {
        Some(token.clone())
    } else {
        None
    }
}

fn systemd_members(cluster: &Cluster) -> Vec<InitialMember> {
    let member = |node: &config::Node| {
        let peer_url = EtcdUrl::https(node.peer.addresses.primary(), ports::ETCD_PEER);
        Some(InitialMember {
            name: node.member.as_ref()?.name.clone(),
            peer_url,
            left: false,
        })
    };
    cluster.with_role(Role::Etcd).filter_map(member).collect()
}

impl Lock {
    pub fn founding(cluster: &Cluster) -> Self {
        let first_by_name = || {
            cluster
                .with_role(Role::ControlPlane)
                .next()
                .map(|node| node.peer.name.clone())
        };
        let initial_members = if cluster.is_adopted {
            Vec::new()
        } else {
            systemd_members(cluster)
        };
        Self {
            format: FORMAT,
            cluster: cluster.name.clone(),
            generation: 0,
            authorities: Default::default(),
            founder: cluster
                .founder
                .clone()
                .or_else(first_by_name)
                .filter(|_| !cluster.is_adopted),
            endpoint: cluster.endpoint.clone(),
            pod_subnets: cluster.network.pod_subnets.clone(),
            service_subnets: cluster.network.service_subnets.clone(),
            etcd: Etcd {
                mode: cluster.etcd.mode(),
                token: token(cluster),
                initial_members,
            },
            revoked_agent_keys: Default::default(),
            settings: Default::default(),
            nodes: Default::default(),
        }
    }

    fn locked_values(&self) -> Values {
        let mut values = Values::from([
            ("name".to_owned(), self.cluster.to_string()),
            ("kubernetes.adopted".to_owned(), self.founder.is_none().to_string()),
            (
                FOUNDER.to_owned(),
                self.founder.as_ref().map_or("nobody".to_owned(), ToString::to_string),
            ),
            ("kubernetes.endpoint".to_owned(), self.endpoint.to_string()),
            ("network.podSubnet".to_owned(), self.pod_subnets.to_string()),
            ("network.serviceSubnet".to_owned(), self.service_subnets.to_string()),
            ("etcd.mode".to_owned(), self.etcd.mode.to_string()),
        ]);
        // A lock may hold the mark that `import` writes, which no cluster file can repeat.
        if let Some(token) = self.etcd.token.as_ref().filter(|token| *token != crate::yaml::MISSING) {
            values.insert("etcd.token".to_owned(), token.clone());
        }
        values
    }

    /// The keys in which the cluster file contradicts the lock, each with a line that says how.
    pub fn contradictions(&self, cluster: &Cluster) -> Vec<(&'static str, String)> {
        let mut typed = Self::founding(cluster).locked_values();
        // Unless the file names it, the founder is whichever the first render chose.
        if cluster.founder.is_none() {
            typed.remove(FOUNDER);
        }
        let line = |Conflict { setting, old, new }| {
            (
                setting.key,
                format!(
                    "{} is locked to {old}, and the cluster file gives {new}: {}",
                    setting.key, setting.why
                ),
            )
        };
        immutable::conflicts(&self.locked_values(), &typed)
            .into_iter()
            .map(line)
            .collect()
    }

    /// Refuses a cluster file that contradicts the lock.
    pub fn check(&self, cluster: &Cluster, path: &Path) -> Result<()> {
        let lines: Vec<_> = self.contradictions(cluster).into_iter().map(|(_, line)| line).collect();
        if !lines.is_empty() {
            let path = path.display();
            bail!(
                "the cluster file contradicts {path}:\n  {}\nA running cluster cannot follow such a change. {}",
                lines.join("\n  "),
                start_over(&path)
            );
        }
        Ok(())
    }

    pub fn is_initial_member(&self, name: &str, peer_url: &EtcdUrl) -> bool {
        self.etcd
            .initial_members
            .iter()
            .any(|member| !member.left && member.name == name && member.peer_url == *peer_url)
    }

    /// As etcd derives it: from the sorted member ids, each of which comes from a peer URL and the token.
    pub fn etcd_cluster_id(&self) -> Option<u64> {
        let id = |bytes: &[u8]| {
            let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, bytes);
            hash.as_ref()
                .iter()
                .take(8)
                .fold(0, |id, byte| id << 8 | u64::from(*byte))
        };
        let token = self.etcd.token.as_ref().filter(|_| self.founder.is_some())?;
        let members = self.etcd.initial_members.iter();
        let members: BTreeSet<_> = members
            .map(|member| id(format!("{}{token}", member.peer_url).as_bytes()))
            .collect();
        Some(id(&members.into_iter().flat_map(u64::to_be_bytes).collect::<Vec<_>>()))
    }

    /// Notes initial members that have gone, and says what a change of members asks of the user.
    pub(super) fn follow_members(&mut self, cluster: &Cluster, notes: &mut Vec<String>) {
        let now = systemd_members(cluster);
        for member in self.etcd.initial_members.iter_mut().filter(|member| !member.left) {
            member.left = !now.contains(member);
            if member.left {
                let InitialMember { name, peer_url, .. } = member;
                notes.push(format!(
                    "etcd was founded with {name} at {peer_url}, which the cluster file no longer has. If etcd still lists \
                     it, run `joinwright-agent etcd remove {name}`. {START_OVER}"
                ));
            }
        }
        // At an adopted cluster's first render, its members are running already.
        let systemd = self.etcd.mode == EtcdMode::Systemd && !(cluster.is_adopted && self.nodes.is_empty());
        for node in cluster
            .with_role(Role::Etcd)
            .filter(|node| systemd && !self.knows(&node.peer))
        {
            let url = EtcdUrl::https(node.peer.addresses.primary(), ports::ETCD_PEER);
            if let Some(member) = node
                .member
                .as_ref()
                .filter(|member| !self.is_initial_member(&member.name, &url))
            {
                let name = &member.name;
                notes.push(format!(
                    "{name} joins an existing etcd, once that has been founded. {START_OVER}"
                ));
            }
        }
    }
}
