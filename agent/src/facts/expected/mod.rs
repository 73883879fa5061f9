//! What should hold on this host: from a bundle or, in part, from what the host shows.

mod discover;
mod discover_etcd;

use std::net::IpAddr;
use std::path::Path;

use anyhow::Result;
use ipnet::IpNet;
use joinwright_common::files::read_if_present;
use joinwright_model::cni::{Cni, CniName};
use joinwright_model::names::{Role, Roles};
use joinwright_model::net::{Endpoint, Family, HasFamily};
use joinwright_model::plan::{Etcd, Plan};
use joinwright_model::ports::Layout;
use joinwright_model::report::Phase;
use joinwright_model::versions::Version;

use crate::bundle::Bundle;
use crate::etcd::local::stored_in;
use crate::kube::kubeadm::Kubeconfig;
use crate::peer::claim::ControlPlanes;
use crate::peer::tls::Tls;
use anyhow::Context;
pub use discover::Hints;
pub use discover_etcd::Access;
use joinwright_model::bundle::File;
use joinwright_model::plan::Peer;

/// Where the agent has learnt what this host should be.
#[derive(Clone)]
pub enum Origin {
    Bundle(Bundle),
    /// There is no bundle, so the host's own files were read.
    HostFiles {
        /// One error for each file that could not be read.
        read_errors: Vec<String>,
    },
}

/// Without a bundle, whatever the host does not show is empty or `None`.
#[derive(Clone)]
pub struct Expected {
    pub origin: Origin,
    pub phase: Phase,
    pub name: String,
    pub addresses: Vec<IpAddr>,
    pub roles: Roles,
    pub cni: Option<Cni>,
    pub pod_subnets: Vec<IpNet>,
    pub service_subnets: Vec<IpNet>,
    pub version: Option<Version>,
    pub endpoint: Option<Endpoint>,
    pub etcd: Etcd,
    /// The cluster exists, so even its founder is to join it.
    pub cluster_exists: bool,
    /// PEM: a certificate and key that stand in for the bootstrap token.
    pub pass: Option<Vec<u8>>,
}

impl Expected {
    /// By the installed bundle, or else by what the host shows.
    pub fn of_this_host() -> anyhow::Result<Self> {
        Ok(Bundle::installed()?.map_or_else(
            || Self::discover(&Hints::default(), None),
            |it| Self::from_bundle(it, None),
        ))
    }

    pub fn from_bundle(bundle: Bundle, phase: Option<Phase>) -> Self {
        let plan = &bundle.manifest.plan;
        Self {
            phase: phase.unwrap_or_else(|| {
                if has_joined(plan) {
                    Phase::PostJoin
                } else {
                    Phase::PreJoin
                }
            }),
            name: plan.node.name.to_string(),
            addresses: plan.node.addresses.iter().collect(),
            roles: plan.node.roles.clone(),
            cni: Some(plan.network.cni),
            pod_subnets: plan.network.pod_subnets.iter().collect(),
            service_subnets: plan.network.service_subnets.iter().collect(),
            version: Some(plan.kubernetes.version),
            endpoint: Some(plan.kubernetes.endpoint.clone()),
            etcd: plan.etcd.clone(),
            cluster_exists: false,
            pass: None,
            origin: Origin::Bundle(bundle),
        }
    }

    pub fn bundle(&self) -> Option<&Bundle> {
        match &self.origin {
            Origin::Bundle(bundle) => Some(bundle),
            Origin::HostFiles { .. } => None,
        }
    }

    pub fn has_bundle(&self) -> bool {
        self.bundle().is_some()
    }

    pub fn plan(&self) -> Option<&Plan> {
        self.bundle().map(|bundle| &bundle.manifest.plan)
    }

    /// The bundle's plan, for work that cannot be done without a bundle.
    pub fn require_plan(&self) -> Result<&Plan> {
        self.plan().context("there is no bundle")
    }

    /// What could not be read of the host's own files. Empty with a bundle.
    pub fn read_errors(&self) -> &[String] {
        match &self.origin {
            Origin::Bundle(_) => &[],
            Origin::HostFiles { read_errors } => read_errors,
        }
    }

    /// The files that the bundle installs. Empty without a bundle.
    pub fn bundle_files(&self) -> &[File] {
        self.bundle().map_or(&[], |bundle| &bundle.manifest.files)
    }

    /// The other nodes in the bundle. Empty without a bundle.
    pub fn peers(&self) -> &[Peer] {
        self.plan().map_or(&[], |plan| &plan.peers)
    }

    /// The node of this name in the bundle, which may be this one.
    pub fn find_node(&self, name: &str) -> Option<&Peer> {
        self.plan()?.find(name)
    }

    /// The reason for which the cluster file waives a check, if it does.
    pub fn waiver(&self, check_id: &str) -> Option<&str> {
        self.plan()?.agent.waive.get(check_id).map(String::as_str)
    }

    /// The certificates with which this agent talks to the others.
    pub fn agent_tls(&self) -> Result<Tls> {
        Tls::load(self.bundle().context("there is no bundle")?)
    }

    /// A client for the control planes' agents.
    pub fn control_planes(&self) -> Result<ControlPlanes<'_>> {
        Ok(ControlPlanes {
            plan: self.require_plan()?,
            tls: self.agent_tls()?,
            includes_this_node: self.has_joined(),
        })
    }

    pub fn has_joined(&self) -> bool {
        self.phase == Phase::PostJoin
    }

    pub fn is_control_plane(&self) -> bool {
        self.roles.has(Role::ControlPlane)
    }

    /// Whether this node's next step is `kubeadm init`.
    pub fn is_about_to_found(&self) -> bool {
        !self.has_joined() && !self.cluster_exists && self.plan().is_some_and(Plan::is_founder)
    }

    pub fn families(&self) -> Vec<Family> {
        let of_pods: Vec<_> = self.pod_subnets.iter().map(HasFamily::family).collect();
        let of_node: Vec<_> = self.addresses.iter().map(HasFamily::family).collect();
        let of_endpoint = self
            .endpoint
            .as_ref()
            .and_then(Endpoint::address)
            .map_or(Family::V4, |ip| ip.family());
        [of_pods, of_node]
            .into_iter()
            .find(|families| !families.is_empty())
            .unwrap_or(vec![of_endpoint])
    }

    pub fn layout(&self) -> Layout {
        Layout {
            etcd_mode: self.etcd.mode,
            cni: self.cni.unwrap_or(CniName::None.into()),
            families: self.families(),
            kube_proxy: self.plan().is_some_and(|plan| plan.kubernetes.kube_proxy),
            agent_port: self.plan().map(|plan| plan.agent.port),
        }
    }

    /// A file as the bundle that we were handed has it, or else as the host has it.
    pub fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        match self.bundle() {
            Some(bundle) => bundle.read_file(path),
            None => read_if_present(Path::new(path)),
        }
    }

    /// Advice for a fault that `apply` mends.
    pub fn or_apply(&self, by_hand: &str) -> String {
        match self.bundle() {
            Some(_) => format!("{by_hand}, or run `joinwright-agent apply`."),
            None => format!("{by_hand}."),
        }
    }
}

/// A file that we may not read was put there by a join, as far as we can tell.
fn has_joined(plan: &Plan) -> bool {
    if plan.node.roles.runs_kubelet() {
        return Kubeconfig::of_kubelet().map_or(true, |found| {
            found.is_some_and(|it| it.trusts(&plan.kubernetes.ca_hash))
        });
    }
    plan.etcd
        .data_dir
        .as_ref()
        .is_some_and(|folder| !matches!(stored_in(folder.as_str()), Ok(None)))
}
