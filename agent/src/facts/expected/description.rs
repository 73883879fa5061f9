//! `ExpectedState`, the description of what this host should be. It comes from the bundle (the configuration that was
//! rendered for this node) or, without a bundle, from the host's own files.

use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result};
use ipnet::IpNet;
use joinwright_common::files::read_if_present;
use joinwright_model::bundle::ManifestEntry;
use joinwright_model::cni::{Cni, CniName};
use joinwright_model::names::{Role, Roles};
use joinwright_model::net::{Endpoint, Family, HasFamily};
use joinwright_model::plan::{ClusterNode, Etcd, Plan};
use joinwright_model::ports::PortLayout;
use joinwright_model::report::Phase;
use joinwright_model::versions::Version;

use crate::bundle::Bundle;
use crate::peer::control_planes::ControlPlanesClient;
use crate::peer::tls::AgentTls;

/// Where the agent has learnt what this host should be.
#[derive(Clone)]
pub enum ExpectedOrigin {
    Bundle(Bundle),
    /// There is no bundle, so the host's own files were read.
    HostFiles {
        /// One error for each file that could not be read.
        read_errors: Vec<String>,
    },
}

/// What this host should be. Without a bundle, whatever the host's files do not say is empty or `None`.
#[derive(Clone)]
pub struct ExpectedState {
    pub origin: ExpectedOrigin,
    /// Whether the node has joined.
    pub phase: Phase,
    /// The node's name.
    pub name: String,
    /// The node's addresses, the primary one first.
    pub addresses: Vec<IpAddr>,
    pub roles: Roles,
    pub cni: Option<Cni>,
    pub pod_subnets: Vec<IpNet>,
    pub service_subnets: Vec<IpNet>,
    /// The Kubernetes version.
    pub version: Option<Version>,
    /// The API endpoint.
    pub endpoint: Option<Endpoint>,
    pub etcd: Etcd,
    /// Whether the cluster is known to exist. If so, even the control plane that was chosen to run `kubeadm init` joins
    /// instead.
    pub cluster_exists: bool,
    /// The short-lived client certificate for this node's join, and its key, as PEM. They replace the bootstrap token.
    pub join_certificate: Option<Vec<u8>>,
}

impl ExpectedState {
    pub fn bundle(&self) -> Option<&Bundle> {
        match &self.origin {
            ExpectedOrigin::Bundle(bundle) => Some(bundle),
            ExpectedOrigin::HostFiles { .. } => None,
        }
    }

    pub fn has_bundle(&self) -> bool {
        self.bundle().is_some()
    }

    /// Returns what the bundle says about the node and its cluster. `None` without a bundle.
    pub fn plan_from_bundle(&self) -> Option<&Plan> {
        self.bundle().map(|bundle| &bundle.manifest.plan)
    }

    /// Like [`Self::plan`], for work that cannot be done without a bundle.
    pub fn require_plan(&self) -> Result<&Plan> {
        self.plan_from_bundle().context("there is no bundle")
    }

    /// Returns the errors from reading the host's own files. Empty with a bundle.
    pub fn read_errors(&self) -> &[String] {
        match &self.origin {
            ExpectedOrigin::Bundle(_) => &[],
            ExpectedOrigin::HostFiles { read_errors } => read_errors,
        }
    }

    /// Returns the files that the bundle installs. Empty without a bundle.
    pub fn bundle_files(&self) -> &[ManifestEntry] {
        self.bundle().map_or(&[], |bundle| &bundle.manifest.files)
    }

    /// Returns the other nodes in the bundle. Empty without a bundle.
    pub fn peers(&self) -> &[ClusterNode] {
        self.plan_from_bundle().map_or(&[], |plan| &plan.peers)
    }

    /// Finds the node of this name in the bundle. It may be this node.
    pub fn find_node(&self, name: &str) -> Option<&ClusterNode> {
        self.plan_from_bundle()?.find_node(name)
    }

    /// If the cluster file waives a check (accepts its failure), returns the reason that it gives.
    pub fn waiver(&self, check_id: &str) -> Option<&str> {
        self.plan_from_bundle()?.agent.waive.get(check_id).map(String::as_str)
    }

    /// Loads the certificates with which this agent talks to the others.
    pub fn agent_tls(&self) -> Result<AgentTls> {
        AgentTls::load(self.bundle().context("there is no bundle")?)
    }

    /// Makes a client for the agents on the control planes.
    pub fn control_plane_agents(&self) -> Result<ControlPlanesClient<'_>> {
        Ok(ControlPlanesClient {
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

    /// Whether the node belongs to a pool.
    pub fn is_pool_node(&self) -> bool {
        self.plan_from_bundle().is_some_and(|plan| plan.own_pool.is_some())
    }

    /// Returns the cluster's virtual address, if the bundle has one.
    pub fn virtual_ip(&self) -> Option<IpAddr> {
        self.plan_from_bundle()?.kubernetes.virtual_ip
    }

    /// Whether `bootstrap` on the control planes installs the CNI plugin.
    pub fn installs_cni(&self) -> bool {
        self.plan_from_bundle().is_some_and(|plan| plan.network.installs_cni)
    }

    /// Whether this node's next step is `kubeadm init`.
    pub fn is_about_to_init(&self) -> bool {
        !self.has_joined() && !self.cluster_exists && self.plan_from_bundle().is_some_and(Plan::is_founder)
    }

    /// Returns the cluster's IP families. They come from the first of these that is known: the pod subnets, the node's
    /// addresses, the API endpoint. The default is IPv4.
    pub fn ip_families(&self) -> Vec<Family> {
        if !self.pod_subnets.is_empty() {
            return self.pod_subnets.iter().map(HasFamily::family).collect();
        }
        if !self.addresses.is_empty() {
            return self.addresses.iter().map(HasFamily::family).collect();
        }
        match self.endpoint.as_ref().and_then(Endpoint::address) {
            Some(address) => vec![address.family()],
            None => vec![Family::V4],
        }
    }

    /// Returns the settings that decide which ports the cluster uses.
    pub fn port_layout(&self) -> PortLayout {
        PortLayout {
            etcd_mode: self.etcd.mode,
            cni: self.cni.unwrap_or(CniName::None.into()),
            families: self.ip_families(),
            kube_proxy: self.plan_from_bundle().is_some_and(|plan| plan.kubernetes.kube_proxy),
            agent_port: self.plan_from_bundle().map(|plan| plan.agent.port),
            installs_cni: self.installs_cni(),
            virtual_ip_family: self.virtual_ip().map(|address| address.family()),
        }
    }

    /// Reads a file as the bundle has it or, if there is no bundle, from the host. Returns `None` if it is missing.
    pub fn read_file(&self, path: &str) -> Result<Option<Vec<u8>>> {
        match self.bundle() {
            Some(bundle) => bundle.read_file(path),
            None => read_if_present(Path::new(path)),
        }
    }

    /// Returns the advice for a problem that `apply` fixes. `manual_fix` is a sentence without its full stop. If there
    /// is a bundle, the advice offers `apply` as an alternative.
    pub fn advise_manual_fix_or_apply(&self, manual_fix: &str) -> String {
        if self.has_bundle() {
            format!("{manual_fix}, or run `joinwright-agent apply BUNDLE`.")
        } else {
            format!("{manual_fix}.")
        }
    }
}
