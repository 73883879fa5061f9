//! The desired state of one node.
//!
//! It is stored as `plan` in node.json, the manifest of the node's *bundle* (the files that are rendered for the node).
//! A new field needs a default, so that older bundles can still be read.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::cni::Cni;
use crate::immutable;
use crate::labels::{LabelKey, LabelValue, Taint};
use crate::names::{ClusterName, EtcdMode, NodeName, Role, Roles};
use crate::net::{Endpoint, EtcdUrl, HasFamily, PerFamily};
use crate::packages::Packages;
use crate::paths::HostPath;
use crate::pool::{Pool, PoolIdentity, PoolName};
use crate::ports::{self, FirewallMode, PortLayout, Traffic};
use crate::versions::{EtcdVersion, Version};

/// The labels of a Node.
pub type Labels = BTreeMap<LabelKey, LabelValue>;

/// Everything that a bundle says about its node and the cluster, apart from the files to install.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub cluster: ClusterName,
    /// The node that the bundle is for. A pool's bundle has a placeholder, which the agent replaces.
    pub node: ClusterNode,
    /// The pool to which the node belongs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub own_pool: Option<PoolIdentity>,
    /// The cluster's pools. Only control planes get this list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<Pool>,
    pub labels: Labels,
    /// For each other node, the labels that its kubelet is not allowed to set. Only control planes get this map.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub peer_labels: BTreeMap<NodeName, Labels>,
    pub taints: Vec<Taint>,
    /// The taints of each other node that has any. Only control planes get this map.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub peer_taints: BTreeMap<NodeName, Vec<Taint>>,
    /// Only control planes get these settings.
    #[serde(default, skip_serializing_if = "Converge::is_default")]
    pub converge: Converge,
    pub kubernetes: Kubernetes,
    pub network: Network,
    pub etcd: Etcd,
    /// The other nodes that this node needs to know, sorted by name. The list is complete only on control planes, and
    /// on etcd members that workers connect to.
    pub peers: Vec<ClusterNode>,
    /// The fingerprints of agent keys that no longer belong to the cluster. It is empty on workers.
    pub revoked_agent_keys: Vec<String>,
    #[serde(default)]
    pub firewall: Firewall,
    #[serde(default)]
    pub agent: Agent,
    /// Where to install packages from. If it is `None`, the agent does not change the host's packages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub packages: Option<Packages>,
    /// The Kubernetes manifests to apply, in order. Only control planes get this list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addons: Vec<Addon>,
    /// Digests of the cluster-wide settings that affect this node's files but have no field in this struct.
    #[serde(default)]
    pub digests: BTreeMap<String, String>,
    /// The values of the immutable settings that have no other field in this struct.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub immutable: immutable::ImmutableValues,
}

/// The cluster file's `converge` section.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Converge {
    pub worker_batch_size: Option<u16>,
    pub delete_empty_dir_data: bool,
}

impl Converge {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// The name, addresses and roles of a node in the cluster file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterNode {
    pub name: NodeName,
    pub addresses: PerFamily<IpAddr>,
    pub roles: Roles,
}

impl ClusterNode {
    /// Describes a node whose only role is worker.
    pub fn worker(name: NodeName, addresses: PerFamily<IpAddr>) -> Self {
        Self {
            name,
            addresses,
            roles: Roles::from_iter([Role::Worker]),
        }
    }
}

/// A file of Kubernetes objects in a control plane's bundle, from `network.cni` or `addons`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Addon {
    /// Its name in messages: the path or URL in the cluster file, without a query.
    pub name: String,
    pub path: HostPath,
    /// Whether it is part of the CNI plugin.
    pub is_cni: bool,
}

/// The Kubernetes settings that concern one node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Kubernetes {
    pub version: Version,
    /// kubeadm's `controlPlaneEndpoint`.
    pub endpoint: Endpoint,
    /// The address that keepalived moves between the control planes.
    #[serde(default, rename = "virtualIP", skip_serializing_if = "Option::is_none")]
    pub virtual_ip: Option<IpAddr>,
    /// The control plane that runs `kubeadm init`. It may have left the cluster since.
    pub founder: Option<NodeName>,
    pub image_repository: String,
    /// The hash of the cluster CA's public key, in the `sha256:...` form that kubeadm uses to pin it.
    pub ca_hash: String,
    /// Whether the cluster runs kube-proxy.
    pub kube_proxy: bool,
    /// `None` if the cluster runs no kube-proxy, or if the bundle is too old to say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kube_proxy_mode: Option<KubeProxyMode>,
    /// The cluster file's `kubeadm.ignorePreflightErrors`. [`Plan::ignored_preflight_errors`] has the whole list.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub ignore_preflight_errors: BTreeSet<String>,
    pub kubelet: Kubelet,
    /// The cluster file's `kubeletExtraArgs` for this node, by flag name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub kubelet_extra_args: BTreeMap<String, String>,
    /// Whether the control planes' agents approve the kubelets' requests for serving certificates.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub approves_serving_certificates: bool,
    /// The config file for `kubeadm init`. Only the founder has one.
    pub init_config: Option<HostPath>,
    /// The config file for `kubeadm join`. Every node that runs a kubelet has one.
    pub join_config: Option<HostPath>,
}

string_enum! {
    /// How kube-proxy programs the kernel.
    pub enum KubeProxyMode("kube-proxy mode") {
        Iptables = "iptables",
        Ipvs = "ipvs",
        Nftables = "nftables",
    }
}

/// The settings of this node's kubelet that the host's setup must be compatible with.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Kubelet {
    pub cgroup_driver: String,
    pub fail_swap_on: bool,
    /// If it is `None`, the default of the kubelet's version applies.
    pub fail_cgroup_v1: Option<bool>,
    /// If it is `None`, kubeadm chooses the file.
    pub resolv_conf: Option<String>,
    /// If it is `None`, the kubelet's default thresholds apply.
    pub eviction_hard: Option<BTreeMap<String, String>>,
    /// Whether the signals that `eviction_hard` leaves out keep their default thresholds.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub merge_default_eviction_settings: bool,
}

impl Default for Kubelet {
    fn default() -> Self {
        Self {
            cgroup_driver: "systemd".to_owned(),
            fail_swap_on: true,
            fail_cgroup_v1: None,
            resolv_conf: None,
            eviction_hard: None,
            merge_default_eviction_settings: false,
        }
    }
}

/// The cluster's subnets and CNI plugin.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Network {
    pub pod_subnets: PerFamily<IpNet>,
    pub service_subnets: PerFamily<IpNet>,
    pub node_subnets: Vec<IpNet>,
    /// Who may reach the API servers and the agents, beside the nodes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub admin_subnets: Vec<IpNet>,
    pub cni: Cni,
    /// Whether the control planes' bundles have the plugin's manifests. If not, the user installs it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub installs_cni: bool,
}

/// The etcd settings that concern one node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Etcd {
    pub mode: EtcdMode,
    pub version: Option<EtcdVersion>,
    /// etcd's client URLs. The list is empty on a node that neither runs etcd nor connects to it.
    pub endpoints: Vec<EtcdUrl>,
    /// The list is empty whenever `endpoints` is, and also for an external etcd.
    pub members: Vec<EtcdMember>,
    /// The TLS files with which this node connects to etcd.
    pub client: TlsFiles,
    /// The data directory of the member on this node.
    pub data_dir: Option<HostPath>,
    /// The cluster id that etcd derives from the initial members, in hex. Restoring a snapshot may change the real id.
    #[serde(rename = "foundingId")]
    pub initial_cluster_id: Option<String>,
    /// The snapshot schedule, if this node takes snapshots on a timer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshots: Option<Snapshots>,
}

/// An etcd member that the cluster file defines.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EtcdMember {
    /// The member's name in etcd, which may differ from its node's name.
    pub name: String,
    pub node: NodeName,
    pub peer_url: EtcdUrl,
    pub client_url: EtcdUrl,
    /// Whether the member is one of those that start a new etcd cluster. The others are added to the running cluster.
    pub initial: bool,
}

/// The paths of a TLS client's CA certificate, own certificate and private key.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TlsFiles {
    pub ca: Option<HostPath>,
    pub cert: Option<HostPath>,
    pub key: Option<HostPath>,
}

/// The schedule for etcd snapshots.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshots {
    pub dir: HostPath,
    /// How many snapshots to keep.
    pub keep: u16,
    pub interval_seconds: u64,
}

impl Snapshots {
    /// The default of `keep`.
    pub const DEFAULT_KEEP: u16 = 7;
}

/// The cluster file's `firewall` section.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Firewall {
    pub mode: FirewallMode,
    pub extra_ports: Vec<ExtraPort>,
}

impl Default for Firewall {
    fn default() -> Self {
        Self {
            mode: FirewallMode::Open,
            extra_ports: Vec::new(),
        }
    }
}

/// An entry of `firewall.extraPorts`: traffic to allow in addition to the ports that the cluster needs.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ExtraPort {
    pub traffic: Traffic,
    /// The sources to allow. An empty list means the cluster's nodes and pods.
    pub from: Vec<IpNet>,
}

/// The cluster file's settings for the agent's service.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Agent {
    /// The port on which the agents listen for each other.
    pub port: u16,
    /// How often the service runs the checks.
    pub interval_seconds: u64,
    /// The address on which the service serves metrics. `None` turns them off.
    pub metrics: Option<SocketAddr>,
    /// The ids of the checks whose problems the user has chosen to accept, each with the user's reason.
    pub waive: BTreeMap<String, String>,
}

impl Default for Agent {
    fn default() -> Self {
        Self {
            port: ports::DEFAULT_AGENT_PORT,
            interval_seconds: 60,
            metrics: Some(SocketAddr::new(Ipv4Addr::LOCALHOST.into(), ports::DEFAULT_METRICS_PORT)),
            waive: BTreeMap::new(),
        }
    }
}

impl Plan {
    /// Whether the cluster was initialised without joinwright.
    pub fn is_adopted(&self) -> bool {
        self.kubernetes.founder.is_none()
    }

    /// Whether this node is the control plane that runs `kubeadm init`.
    pub fn is_founder(&self) -> bool {
        self.kubernetes.init_config.is_some()
    }

    /// Returns the virtual address, if this node is one of the control planes that may hold it.
    pub fn own_virtual_ip(&self) -> Option<IpAddr> {
        let is_control_plane = self.node.roles.has(Role::ControlPlane);
        self.kubernetes.virtual_ip.filter(|_| is_control_plane)
    }

    /// Returns the control planes, sorted by name. They include this node, if it is one.
    pub fn control_planes(&self) -> Vec<&ClusterNode> {
        let nodes = self.peers.iter().chain([&self.node]);
        let mut control_planes: Vec<_> = nodes.filter(|node| node.roles.has(Role::ControlPlane)).collect();
        control_planes.sort_by_key(|node| &node.name);
        control_planes
    }

    /// Returns the node with this name, which may be a peer or this node.
    pub fn find_node(&self, name: &str) -> Option<&ClusterNode> {
        match self.peers.binary_search_by(|peer| peer.name.as_str().cmp(name)) {
            Ok(index) => Some(&self.peers[index]),
            Err(_) if self.node.name.as_str() == name => Some(&self.node),
            Err(_) => None,
        }
    }

    /// Returns the node that has this address, which may be a peer or this node.
    pub fn find_node_at(&self, address: IpAddr) -> Option<&ClusterNode> {
        let mut nodes = self.peers.iter().chain([&self.node]);
        nodes.find(|node| node.addresses.iter().any(|own| own == address))
    }

    /// Returns the lines of joinwright's block in /etc/hosts, without its markers.
    pub fn hosts_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for node in [&self.node].into_iter().chain(&self.peers) {
            lines.extend(node.addresses.iter().map(|address| format!("{address} {}", node.name)));
        }
        lines
    }

    /// Returns the name under which the bundle was rendered: the node's, or `pool-NAME`.
    pub fn bundle_name(&self) -> NodeName {
        match &self.own_pool {
            Some(pool) => pool.name.bundle_name(),
            None => self.node.name.clone(),
        }
    }

    /// Returns the pool, if this is a pool's bundle that still has a placeholder for its node.
    pub fn pool_without_node(&self) -> Option<&PoolIdentity> {
        self.own_pool.as_ref().filter(|_| self.node.name == self.bundle_name())
    }

    /// Returns the pool with this name. Only a control plane knows any.
    pub fn find_pool(&self, name: &PoolName) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.identity.name == *name)
    }

    /// Returns the pool to which the node with this name belongs. A listed node belongs to none.
    pub fn pool_of(&self, node_name: &str) -> Option<&Pool> {
        if self.find_node(node_name).is_some() {
            return None;
        }
        self.find_pool(&PoolName::from_node_name(node_name)?)
    }

    /// Returns the etcd member that runs on this node.
    pub fn local_etcd_member(&self) -> Option<&EtcdMember> {
        self.etcd.members.iter().find(|member| member.node == self.node.name)
    }

    /// Returns the labels that `node` should have: one for each of its roles, and any that this bundle lists for it.
    pub fn labels_of(&self, node: &ClusterNode) -> Labels {
        let mut labels = Labels::new();
        for role in node.roles.iter() {
            if let Ok(key) = format!("node-role.kubernetes.io/{role}").parse() {
                labels.insert(key, LabelValue::default());
            }
        }

        if node.name == self.node.name {
            labels.extend(self.labels.clone());
        } else if let Some(peer_labels) = self.peer_labels.get(&node.name) {
            labels.extend(peer_labels.clone());
        } else if let Some(pool) = self.pool_of(node.name.as_str()) {
            labels.extend(pool.labels.clone());
        }
        labels
    }

    /// Such a bundle has no immutable settings, and does not mark kubeadm's skipped add-ons as disabled.
    pub fn is_from_first_release(&self) -> bool {
        self.immutable.is_empty()
    }

    /// Returns the taints that this bundle lists for `node`.
    pub fn taints_of(&self, node: &ClusterNode) -> &[Taint] {
        if node.name == self.node.name {
            return &self.taints;
        }
        if let Some(pool) = self.pool_of(node.name.as_str()) {
            return &pool.taints;
        }
        self.peer_taints.get(&node.name).map_or(&[], Vec::as_slice)
    }

    /// Returns the settings that decide which ports the cluster uses.
    pub fn port_layout(&self) -> PortLayout {
        PortLayout::new(
            self.etcd.mode,
            &self.network,
            self.kubernetes.kube_proxy,
            self.agent.port,
            self.kubernetes.virtual_ip,
        )
    }

    /// Returns the settings that are the same in all bundles of one render, by their keys in the cluster file.
    ///
    /// Agents exchange and compare these, so the keys and the format of the values must not change.
    pub fn cluster_wide_settings(&self) -> BTreeMap<String, String> {
        let mut settings = self.immutable.clone();
        settings.retain(|key, _| immutable::is_cluster_wide(key));

        let cni = self.network.cni;
        let mtu = cni.mtu.map_or(immutable::UNSET.to_owned(), |mtu| mtu.to_string());
        let mut set = |key: &str, value: String| settings.insert(key.to_owned(), value);
        set("name", self.cluster.to_string());
        set("CA", self.kubernetes.ca_hash.clone());
        set("kubernetes.version", self.kubernetes.version.to_string());
        set("kubernetes.endpoint", self.kubernetes.endpoint.to_string());
        set("kubernetes.imageRepository", self.kubernetes.image_repository.clone());
        set("network.podSubnet", self.network.pod_subnets.to_string());
        set("network.serviceSubnet", self.network.service_subnets.to_string());
        set("network.cni", format!("{} with {}", cni.name, cni.encapsulation));
        set("network.cni.mtu", mtu);
        set("etcd.mode", self.etcd.mode.to_string());
        set("firewall.mode", self.firewall.mode.to_string());

        settings.extend(self.digests.clone());
        settings
    }

    /// Returns this node's values of the settings that cannot be changed once it has joined.
    pub fn immutable_values(&self) -> immutable::ImmutableValues {
        let mut values = self.cluster_wide_settings();
        values.retain(|key, _| immutable::is_cluster_wide(key));
        values.extend(self.immutable.clone());

        let mut set = |key: &str, value: String| values.insert(key.to_owned(), value);
        set(immutable::ROLES, immutable::roles_value(&self.node.roles));
        set(immutable::ADDRESS, self.node.addresses.to_string());
        if self.node.roles.runs_kubelet() {
            set(immutable::KUBERNETES_VERSION, self.kubernetes.version.to_string());
            set(immutable::CGROUP_DRIVER, self.kubernetes.kubelet.cgroup_driver.clone());
        }
        if self.node.roles.has(Role::ControlPlane) {
            let address = self.kubernetes.virtual_ip.map(|address| address.to_string());
            set(immutable::VIRTUAL_IP, address.unwrap_or(immutable::UNSET.to_owned()));
        }
        if let Some(data_dir) = &self.etcd.data_dir {
            set(self.etcd_data_dir_setting_key(), data_dir.to_string());
        }
        if let Some(member) = self.local_etcd_member() {
            set(immutable::ETCD_NAME, member.name.clone());
            if let Some(version) = self.etcd.version {
                set(immutable::ETCD_VERSION, version.to_string());
            }
        }
        values
    }

    /// Returns the key in the cluster file that sets this node's etcd data directory.
    pub fn etcd_data_dir_setting_key(&self) -> &'static str {
        if self.etcd.mode == EtcdMode::Stacked {
            immutable::STACKED_ETCD_DATA_DIR
        } else {
            immutable::ETCD_DATA_DIR
        }
    }
}

impl PortLayout {
    /// Collects the settings that decide which ports a cluster uses.
    pub fn new(
        etcd_mode: EtcdMode,
        network: &Network,
        kube_proxy: bool,
        agent_port: u16,
        virtual_ip: Option<IpAddr>,
    ) -> Self {
        Self {
            etcd_mode,
            cni: network.cni,
            families: network.pod_subnets.families(),
            kube_proxy,
            agent_port: Some(agent_port),
            installs_cni: network.installs_cni,
            virtual_ip_family: virtual_ip.map(|address| address.family()),
        }
    }
}
