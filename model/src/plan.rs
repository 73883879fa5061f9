//! What one node should be: the `plan` of a bundle's node.json.
//!
//! A new field needs a default, so that older bundles still open.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::cni::Cni;
use crate::immutable;
use crate::labels::{LabelKey, LabelValue, Taint};
use crate::names::{ClusterName, EtcdMode, NodeName, Roles};
use crate::net::{Endpoint, EtcdUrl, PerFamily};
use crate::packages::Packages;
use crate::paths::HostPath;
use crate::ports::{self, FirewallMode, Layout, Traffic};
use crate::versions::{EtcdVersion, Version};

pub type Labels = BTreeMap<LabelKey, LabelValue>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub cluster: ClusterName,
    pub node: Peer,
    pub labels: Labels,
    /// On a control plane: the labels that other nodes are to have, and that a kubelet may not give itself.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub peer_labels: BTreeMap<NodeName, Labels>,
    pub taints: Vec<Taint>,
    pub kubernetes: Kubernetes,
    pub network: Network,
    pub etcd: Etcd,
    /// The other nodes that this one knows, by name. Only a control plane, or an etcd that serves workers, knows all.
    pub peers: Vec<Peer>,
    /// Fingerprints of agent keys that no longer belong to the cluster. Empty on workers.
    pub revoked_agent_keys: Vec<String>,
    #[serde(default)]
    pub firewall: Firewall,
    #[serde(default)]
    pub agent: Agent,
    /// `None` leaves the host's packages alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub packages: Option<Packages>,
    /// Digests of the cluster-wide settings that shaped this node's files, and that the plan does not repeat.
    #[serde(default)]
    pub digests: BTreeMap<String, String>,
    /// Those settings that a joined node cannot take, and that the rest of the plan does not have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub immutable: immutable::Values,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Firewall {
    pub mode: FirewallMode,
    pub extra_ports: Vec<ExtraPort>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ExtraPort {
    pub traffic: Traffic,
    /// Empty for the cluster's nodes and pods.
    pub from: Vec<IpNet>,
}

impl Default for Firewall {
    fn default() -> Self {
        Self {
            mode: FirewallMode::Open,
            extra_ports: Vec::new(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Agent {
    pub port: u16,
    pub interval_seconds: u64,
    pub metrics: Option<SocketAddr>,
    /// From a check's id to the reason.
    pub waive: BTreeMap<String, String>,
}

impl Default for Agent {
    fn default() -> Self {
        let metrics = Some(SocketAddr::new(Ipv4Addr::LOCALHOST.into(), ports::METRICS));
        Self {
            port: ports::AGENT,
            interval_seconds: 60,
            metrics,
            waive: BTreeMap::new(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    pub name: NodeName,
    pub addresses: PerFamily<IpAddr>,
    pub roles: Roles,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Kubernetes {
    pub version: Version,
    pub endpoint: Endpoint,
    /// The node that runs `kubeadm init`. It may have left the cluster since.
    pub founder: Option<NodeName>,
    pub image_repository: String,
    /// `sha256:` and the hash of the cluster CA's public key, as kubeadm pins it.
    pub ca_hash: String,
    pub kube_proxy: bool,
    pub kubelet: Kubelet,
    /// Only on the founder.
    pub init_config: Option<HostPath>,
    /// On every node that runs a kubelet.
    pub join_config: Option<HostPath>,
}

/// The settings of this node's kubelet that the host has to agree with.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Kubelet {
    pub cgroup_driver: String,
    pub fail_swap_on: bool,
    /// `None` leaves it to the kubelet's version.
    pub fail_cgroup_v1: Option<bool>,
    /// `None` leaves it to kubeadm.
    pub resolv_conf: Option<String>,
    /// `None` leaves the thresholds to the kubelet.
    pub eviction_hard: Option<BTreeMap<String, String>>,
}

impl Default for Kubelet {
    fn default() -> Self {
        Self {
            cgroup_driver: "systemd".to_owned(),
            fail_swap_on: true,
            fail_cgroup_v1: None,
            resolv_conf: None,
            eviction_hard: None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Network {
    pub pod_subnets: PerFamily<IpNet>,
    pub service_subnets: PerFamily<IpNet>,
    pub node_subnets: Vec<IpNet>,
    pub cni: Cni,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Etcd {
    pub mode: EtcdMode,
    pub version: Option<EtcdVersion>,
    /// Empty where the node has no business with etcd.
    pub endpoints: Vec<EtcdUrl>,
    /// Empty too when etcd is someone else's.
    pub members: Vec<EtcdMember>,
    pub client: TlsFiles,
    /// Where this node's own member keeps its data.
    pub data_dir: Option<HostPath>,
    /// In hex: the id that the initial members give the cluster. A restore from a snapshot may change it.
    pub founding_id: Option<String>,
    /// Where this node takes them on a timer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshots: Option<Snapshots>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshots {
    pub dir: HostPath,
    pub keep: u16,
    pub interval_seconds: u64,
}

impl Snapshots {
    pub const DEFAULT_KEEP: u16 = 7;
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EtcdMember {
    pub name: String,
    pub node: NodeName,
    pub peer_url: EtcdUrl,
    pub client_url: EtcdUrl,
    /// Starts the cluster, where the others are added to a running one.
    pub initial: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TlsFiles {
    pub ca: Option<HostPath>,
    pub cert: Option<HostPath>,
    pub key: Option<HostPath>,
}

impl Plan {
    pub fn layout(&self) -> Layout {
        Layout::new(
            self.etcd.mode,
            &self.network,
            self.kubernetes.kube_proxy,
            self.agent.port,
        )
    }

    /// What all nodes of one render agree on, by its key in the cluster file.
    pub fn shared_settings(&self) -> BTreeMap<String, String> {
        let (kubernetes, network) = (&self.kubernetes, &self.network);
        let repeated = [
            ("name", self.cluster.to_string()),
            ("CA", kubernetes.ca_hash.clone()),
            ("kubernetes.version", kubernetes.version.to_string()),
            ("kubernetes.endpoint", kubernetes.endpoint.to_string()),
            ("kubernetes.imageRepository", kubernetes.image_repository.clone()),
            ("network.podSubnet", network.pod_subnets.to_string()),
            ("network.serviceSubnet", network.service_subnets.to_string()),
            (
                "network.cni",
                format!("{} with {}", network.cni.name, network.cni.encapsulation),
            ),
            (
                "network.cni.mtu",
                network.cni.mtu.map_or("unset".to_owned(), |mtu| mtu.to_string()),
            ),
            ("etcd.mode", self.etcd.mode.to_string()),
            ("firewall.mode", self.firewall.mode.to_string()),
        ];
        let mut settings = self.immutable.clone();
        settings.retain(|key, _| immutable::setting(key).is_some_and(immutable::Setting::is_cluster_wide));
        settings.extend(repeated.map(|(key, value)| (key.to_owned(), value)));
        settings.extend(self.digests.clone());
        settings
    }

    pub fn is_founder(&self) -> bool {
        self.kubernetes.init_config.is_some()
    }

    /// The peers are in the order of their names.
    pub fn find(&self, name: &str) -> Option<&Peer> {
        let peer = self
            .peers
            .binary_search_by(|peer| peer.name.as_str().cmp(name))
            .ok()
            .map(|at| &self.peers[at]);
        peer.or(Some(&self.node).filter(|node| node.name.as_str() == name))
    }

    /// What this plan knows of the labels that a Node is to have, its roles among them.
    pub fn labels_of(&self, node: &Peer) -> Labels {
        let role = |role| {
            Some((
                format!("node-role.kubernetes.io/{role}").parse().ok()?,
                LabelValue::default(),
            ))
        };
        let typed = if node.name == self.node.name {
            Some(&self.labels)
        } else {
            self.peer_labels.get(&node.name)
        };
        node.roles
            .iter()
            .filter_map(role)
            .chain(typed.cloned().unwrap_or_default())
            .collect()
    }

    pub fn own_member(&self) -> Option<&EtcdMember> {
        self.etcd.members.iter().find(|member| member.node == self.node.name)
    }
}
