//! The validated cluster: the settings of the cluster file, checked against each other and with defaults filled in.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use joinwright_model::bundle::FileMode;
use joinwright_model::labels::{LabelKey, LabelValue, Taint};
use joinwright_model::names::{ClusterName, EtcdMode, NodeName, Role, Roles};
use joinwright_model::net::{Endpoint, EtcdUrl};
use joinwright_model::packages::Packages;
use joinwright_model::paths::HostPath;
use joinwright_model::plan::{self, Agent, ClusterNode, ExtraPort, KubeProxyMode, Network, Snapshots};
use joinwright_model::pool::{PoolIdentity, PoolName};
use joinwright_model::ports::{API_SERVER, FirewallMode, PortLayout};
use joinwright_model::url::Url;
use joinwright_model::versions::{EtcdVersion, KubeadmRelease, Version};
use serde::Serialize;
use serde_yaml::Mapping;

use super::parsed::ManifestSource;
use super::upstream_packages::{UPSTREAM_HOST, upstream_repositories};

/// A valid cluster file.
#[derive(Debug)]
pub struct Cluster {
    pub name: ClusterName,
    /// The Kubernetes version.
    pub version: Version,
    /// The address at which every node reaches the API server.
    pub endpoint: Endpoint,
    /// The address that keepalived moves between the control planes.
    pub virtual_ip: Option<IpAddr>,
    /// The control plane that runs `kubeadm init`, if the cluster file names one. The first render records its choice
    /// in `cluster.lock`, and later renders use that record.
    pub founder: Option<NodeName>,
    /// Whether the cluster was initialised without joinwright.
    pub is_adopted: bool,
    /// Whether the nodes' bundles (their rendered files) contain a token for running `kubeadm join` by hand.
    pub has_bootstrap_token: bool,
    pub image_repository: String,
    /// Additional names and addresses for the API server's certificate.
    pub extra_sans: BTreeSet<String>,
    pub network: Network,
    pub etcd: Etcd,
    /// The settings for periodic etcd snapshots, or `None` if they are turned off.
    pub snapshots: Option<Snapshots>,
    pub firewall: Firewall,
    pub agent: Agent,
    /// Where hosts download the agent. A source without an architecture comes last.
    pub agent_sources: Vec<AgentSource>,
    /// Where `joinwright-agent bootstrap` gets missing packages, or `None` if it must not install any.
    pub packages: Option<Packages>,
    pub proxy: Option<Proxy>,
    /// The mirrors for containerd, by registry.
    pub registry_mirrors: BTreeMap<String, Vec<Url>>,
    /// The settings for cloud-init user-data, or `None` if no user-data is rendered.
    pub cloud_init: Option<CloudInit>,
    /// How many workers `joinwright-agent converge` changes at the same time, if the cluster file says.
    pub converge: joinwright_model::plan::Converge,
    /// The lifetime of etcd's and the agents' certificates.
    pub certificate_validity: Duration,
    /// The lifetime of a new CA.
    pub ca_validity: Duration,
    /// The nodes, sorted by name. At least one is a control plane.
    pub nodes: Vec<Node>,
    /// The pools, sorted by name.
    pub pools: Vec<Pool>,
    pub kubeadm: KubeadmSettings,
    /// The manifests of the CNI plugin. There are none if the user installs it.
    pub cni_manifests: Vec<ManifestSource>,
    /// The other manifests to apply, in order.
    pub addons: Vec<ManifestSource>,
    pub files: Vec<File>,
}

impl Cluster {
    /// The paths of the files that a render reads because the cluster file names them.
    pub fn local_files(&self) -> Vec<&PathBuf> {
        let mut paths = Vec::new();
        for file in &self.files {
            if let FileContent::Source(path) = &file.content {
                paths.push(path);
            }
        }
        for manifest in self.cni_manifests.iter().chain(&self.addons) {
            if let ManifestSource::Path(path) = manifest {
                paths.push(path);
            }
        }
        if let Etcd::External { ca, cert, key, .. } = &self.etcd {
            for file in [ca, cert, key] {
                if let Some(TlsFile::Bundled(path)) = file {
                    paths.push(path);
                }
            }
        }
        paths
    }

    /// Returns the node with this name.
    pub fn node(&self, name: &NodeName) -> Option<&Node> {
        let index = self.nodes.binary_search_by(|node| node.identity.name.cmp(name)).ok()?;
        Some(&self.nodes[index])
    }

    /// Returns the pool whose bundle has this name.
    pub fn pool_with_bundle(&self, name: &NodeName) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.template.identity.name == *name)
    }

    /// Yields what gets a bundle: each node, and then each pool's template.
    pub fn nodes_and_pool_templates(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().chain(self.pools.iter().map(|pool| &pool.template))
    }

    /// Returns the name of a node's bundle: its pool's if it is a pool's node, and otherwise its own.
    pub fn bundle_name_of(&self, node: &NodeName) -> NodeName {
        let pool_bundle = PoolName::from_node_name(node.as_str()).map(|pool| pool.bundle_name());
        match pool_bundle {
            Some(name) if self.pool_with_bundle(&name).is_some() => name,
            _ => node.clone(),
        }
    }

    /// Whether the node with this name belongs to one of the pools.
    pub fn is_pool_node(&self, node: &NodeName) -> bool {
        self.bundle_name_of(node) != *node
    }

    /// Whether a node or a pool has a bundle with this name.
    pub fn has_bundle(&self, name: &NodeName) -> bool {
        self.node(name).is_some() || self.pool_with_bundle(name).is_some()
    }

    pub fn nodes_with_role(&self, role: Role) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(move |node| node.identity.roles.has(role))
    }

    /// Returns the DNS domain of the cluster's Services.
    pub fn dns_domain(&self) -> &str {
        let networking = self.kubeadm.cluster_configuration.get("networking");
        let configured = networking.and_then(|networking| networking["dnsDomain"].as_str());
        configured.unwrap_or("cluster.local")
    }

    /// Whether the hosts' firewalls let `address` reach the API servers.
    pub fn admits_to_api_server(&self, address: IpAddr) -> bool {
        let mut subnets = self.network.node_subnets.clone();
        subnets.extend(&self.network.admin_subnets);
        for port in self
            .firewall
            .for_roles(&Roles::from_iter([Role::ControlPlane]))
            .extra_ports
        {
            if port.traffic.includes_tcp_port(API_SERVER) {
                subnets.extend(port.from);
            }
        }
        subnets.iter().any(|subnet| subnet.contains(&address))
    }

    /// Returns the settings that determine which ports the cluster uses.
    pub fn port_layout(&self) -> PortLayout {
        PortLayout::new(
            self.etcd.mode(),
            &self.network,
            self.kubeadm.runs_kube_proxy(),
            self.agent.port,
            self.virtual_ip,
        )
    }

    /// Returns a note for the user if the hosts need an etcd package, but the cluster file names no repository that
    /// could have one.
    pub fn etcd_package_note(&self) -> Option<String> {
        let upstream = upstream_repositories(self.version);
        let repositories = &self.packages.as_ref()?.repositories;
        let has_other_repository = repositories.iter().any(|repository| !upstream.contains(repository));
        let needs_etcd_package = !self.is_adopted && self.etcd.mode() == EtcdMode::Systemd;
        if has_other_repository || !needs_etcd_package {
            return None;
        }

        Some(format!(
            "{UPSTREAM_HOST} has no etcd package, and a distribution's package is often older than etcd {}, which \
             kubeadm needs. Unless etcd is already installed on the hosts, add a repository that has it to \
             `packages.repositories`.",
            KubeadmRelease::for_version(self.version).min_etcd_version
        ))
    }
}

/// One node of the cluster.
#[derive(Debug)]
pub struct Node {
    /// The node's name, addresses and roles.
    pub identity: ClusterNode,
    pub labels: BTreeMap<LabelKey, LabelValue>,
    /// The taints, sorted. They include kubeadm's control plane taint where it applies.
    pub taints: Vec<Taint>,
    /// The KubeletConfiguration fields that are set for this node only.
    pub kubelet_patch: Mapping,
    /// The user's flags for this node's kubelet, by name. They include those that are for all nodes.
    pub kubelet_extra_args: BTreeMap<String, String>,
    /// The etcd member that runs on this node, if any.
    pub etcd_member: Option<EtcdMember>,
    pub ssh: Ssh,
}

impl Node {
    /// Returns the labels that a control plane has to set, because a kubelet may not set them on its own Node.
    pub fn restricted_labels(&self) -> plan::Labels {
        let mut labels = self.labels.clone();
        labels.retain(|key, _| !key.kubelet_may_set());
        labels
    }
}

/// A group of workers that enrol, instead of being listed.
#[derive(Debug)]
pub struct Pool {
    pub identity: PoolIdentity,
    /// The settings of each of its nodes. The name is that of the pool's bundle, and the addresses are placeholders.
    pub template: Node,
    pub max_nodes: Option<usize>,
    /// `None` keeps silent nodes.
    pub remove_silent_after: Option<Duration>,
    /// When this changes, the pool's credential is replaced.
    pub credential_version: u32,
    /// Whether the pool has no credential.
    pub is_closed: bool,
}

/// An item of `files`.
#[derive(Debug)]
pub struct File {
    pub path: HostPath,
    pub content: FileContent,
    pub mode: FileMode,
    /// The roles of the hosts that get the file. An empty list means every host.
    pub roles: Vec<Role>,
}

impl File {
    /// Whether a host with these roles gets the file.
    pub fn is_for(&self, host_roles: &Roles) -> bool {
        host_roles.matches_filter(&self.roles)
    }
}

/// Where the content of an item of `files` is.
#[derive(Debug)]
pub enum FileContent {
    /// In the cluster file.
    Text(String),
    /// In this file. A relative path starts at the cluster file's folder.
    Source(PathBuf),
}

/// An etcd member that runs on a node, under systemd or in kubeadm's static pod.
#[derive(Debug)]
pub struct EtcdMember {
    pub name: String,
    pub data_dir: HostPath,
}

/// How Ansible connects to a host. `None` leaves the setting to Ansible's and ssh's own configuration.
#[derive(Debug, Default)]
pub struct Ssh {
    /// The name or address to connect to, if it is not the node's address.
    pub host: Option<String>,
    pub user: Option<String>,
    pub port: Option<u16>,
    pub key_file: Option<String>,
    pub jump_host: Option<String>,
}

/// How etcd runs, with the settings for that mode.
#[derive(Debug)]
pub enum Etcd {
    /// As a systemd unit, on the nodes with the role etcd.
    Systemd {
        version: Option<EtcdVersion>,
        /// etcd's initial cluster token.
        token: String,
        /// Additional settings for etcd.conf, by flag name.
        settings: BTreeMap<String, String>,
    },
    /// As kubeadm's static pods, on the control planes.
    Stacked,
    /// Outside joinwright's control.
    External {
        /// The client URLs, sorted.
        endpoints: Vec<EtcdUrl>,
        ca: Option<TlsFile>,
        cert: Option<TlsFile>,
        key: Option<TlsFile>,
    },
}

impl Etcd {
    pub fn mode(&self) -> EtcdMode {
        match self {
            Self::Systemd { .. } => EtcdMode::Systemd,
            Self::Stacked => EtcdMode::Stacked,
            Self::External { .. } => EtcdMode::External,
        }
    }
}

/// A certificate or key for connecting to an external etcd.
#[derive(Debug, Clone)]
pub enum TlsFile {
    /// A file that `render` copies into the bundles. The path is relative to the cluster file.
    Bundled(PathBuf),
    /// A file that already exists on the hosts.
    OnHosts(HostPath),
}

/// The firewall settings of the whole cluster.
#[derive(Debug)]
pub struct Firewall {
    pub(super) mode: FirewallMode,
    /// Each port, with the roles of the hosts that open it. An empty list of roles means every host.
    pub(super) extra_ports: Vec<(ExtraPort, Vec<Role>)>,
}

impl Firewall {
    /// Serialises the extra ports, so that they can be hashed. The result does not depend on the order of the ports.
    pub fn extra_ports_json(&self) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(&self.extra_ports.iter().collect::<BTreeSet<_>>())
    }

    /// Returns the firewall settings for a host with these roles.
    pub fn for_roles(&self, host_roles: &Roles) -> plan::Firewall {
        let mut ports = BTreeSet::new();
        for (port, roles) in &self.extra_ports {
            if host_roles.matches_filter(roles) {
                ports.insert(port.clone());
            }
        }
        plan::Firewall {
            mode: self.mode,
            extra_ports: ports.into_iter().collect(),
        }
    }
}

/// A URL from which Ansible and cloud-init download the agent's binary.
#[derive(Debug, Serialize)]
pub struct AgentSource {
    pub url: Url,
    /// The binary's SHA-256, in lower-case hex.
    pub sha256: String,
    /// The architecture, as `uname -m` prints it. `None` stands for every architecture that has no source of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arch: Option<&'static str>,
}

/// The HTTP proxy for packages, images and downloads. Its URLs may contain a user name and password.
#[derive(Debug)]
pub struct Proxy {
    pub http: Option<String>,
    pub https: Option<String>,
    /// The user's entries for NO_PROXY.
    pub no_proxy: Vec<String>,
}

/// The settings for the nodes' cloud-init user-data.
#[derive(Debug, Default)]
pub struct CloudInit {
    /// The URL of the folder from which hosts download their bundles. Without it, the user-data embeds the bundle.
    pub bundle_url: Option<Url>,
    /// Whether the user-data may contain the private key of a CA or of etcd.
    pub embeds_keys: bool,
    /// The user's own cloud-config. If it has `bootcmd`, that is a list.
    pub config: Mapping,
    /// The value for `bootstrap --timeout`.
    pub timeout_seconds: Option<u64>,
    /// Whether to run `bootstrap` with `--repair`.
    pub repair: bool,
}

/// The user's settings under `kubeadm:`, converted to the form that the cluster's version of kubeadm expects.
#[derive(Debug, Default)]
pub struct KubeadmSettings {
    /// Fields of ClusterConfiguration.
    pub cluster_configuration: Mapping,
    /// Fields of the KubeletConfiguration that all nodes share.
    pub kubelet: Mapping,
    /// Fields of KubeProxyConfiguration.
    pub kube_proxy: Mapping,
    /// The phases that `kubeadm init` skips.
    pub skipped_init_phases: BTreeSet<String>,
    /// The phases that `kubeadm join` skips.
    pub skipped_join_phases: BTreeSet<String>,
    /// The preflight checks whose errors kubeadm ignores.
    pub ignore_preflight_errors: BTreeSet<String>,
}

impl KubeadmSettings {
    /// Whether kubeadm installs kube-proxy.
    pub fn runs_kube_proxy(&self) -> bool {
        !self.is_disabled("proxy") && !self.skips_addon("kube-proxy")
    }

    /// Whether kubeadm installs CoreDNS.
    pub fn runs_coredns(&self) -> bool {
        !self.is_disabled("dns") && !self.skips_addon("coredns")
    }

    /// Whether this section of the ClusterConfiguration turns its add-on off.
    fn is_disabled(&self, section: &str) -> bool {
        let section = self.cluster_configuration.get(section);
        section.is_some_and(|section| section["disabled"] == true)
    }

    /// Returns kube-proxy's mode, or `None` if kubeadm does not install kube-proxy.
    pub fn kube_proxy_mode(&self) -> Option<KubeProxyMode> {
        if !self.runs_kube_proxy() {
            return None;
        }
        let configured = self.kube_proxy.get("mode").and_then(|mode| mode.as_str()?.parse().ok());
        Some(configured.unwrap_or(KubeProxyMode::Iptables))
    }

    /// Whether `kubeadm init` skips the phase that installs this add-on.
    pub fn skips_addon(&self, name: &str) -> bool {
        self.skipped_init_phases.contains("addon") || self.skipped_init_phases.contains(&format!("addon/{name}"))
    }
}
