//! JSON over HTTP/1.1 over mutual TLS. Every request is a POST. Within `/v1`, a new field needs a default.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use joinwright_model::net::Family;
use joinwright_model::plan::Kubelet;
use joinwright_model::ports::Traffic;
use serde::{Deserialize, Serialize};

use crate::host::network::https::{Client, RequestError};
use crate::host::network::probe::Reach;
use crate::kube::api;
use crate::kube::api::Node;

/// `Hello` to `Welcome`.
pub const HELLO: &str = "/v1/hello";
/// `Trial` to nothing. The callee watches for these probes until the connection ends.
pub const WATCH: &str = "/v1/watch";
/// Nothing to a list of `Seen`.
pub const SEEN: &str = "/v1/seen";
/// `Trial` to a list of `Sent`. The callee sends these probes to the caller.
pub const SEND: &str = "/v1/send";
/// A string to the same string.
pub const ECHO: &str = "/v1/echo";
/// Nothing to a list of `Block`.
pub const RULES: &str = "/v1/rules";
/// Nothing to `EtcdDataReport`. Not for workers.
pub const ETCD_DATA: &str = "/v1/etcd-data";
/// Whether to ask the workers too, to `Standing`. Not for workers.
pub const STANDING: &str = "/v1/standing";
/// To a control plane: a DER public key in hex, to a `Claim` of a certificate in PEM.
pub const PASS: &str = "/v1/pass";
/// To a control plane: nothing to nothing. It gives the caller's Node the labels that its own plan has for it.
pub const LABEL: &str = "/v1/label";
/// To a control plane: the caller's machine-id, to a `Claim` of whether there was a Node to delete.
pub const LEAVE: &str = "/v1/leave";
/// To a control plane: names of nodes, to a `ClusterView`.
pub const NODES: &str = "/v1/nodes";

pub const LARGEST_REQUEST: usize = 64 << 10;
pub const MOST_PROBES: usize = 16;

/// What should be true of one machine only.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Machine {
    /// Differs between clones, and after each boot.
    pub boot: String,
    pub uptime_ms: u64,
    pub host_name: String,
    pub machine_id: Option<String>,
    pub product_uuid: Option<String>,
    /// Of the interface with the node's address. A NAT adapter's may well be every VM's.
    pub mac: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Hello {
    pub machine: Machine,
    /// It is a `check --wait` in the service's place, and wants the callee to stay until it has had its turn.
    pub is_waiting: bool,
    /// It comes from a check, not from the routine check-in.
    pub is_check: bool,
    /// What the caller's own rules block between the two, in case that keeps the callee from asking.
    pub blocks: Vec<Block>,
    pub has_joined: bool,
    /// The other nodes that it visits.
    pub knows: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Welcome {
    pub unix_time_ms: i64,
    pub settings: BTreeMap<String, String>,
    pub is_waiting: bool,
    pub has_joined: bool,
    pub clashes: Vec<Clash>,
    /// Another machine had the caller's name, and had gone before the caller booted.
    pub is_reinstalled: bool,
    /// The planned nodes that have not checked in. To a check, from a control plane whose plan has all that it `knows`.
    pub absent: Option<Absent>,
    /// From a control plane.
    pub revoked_keys: BTreeSet<String>,
    /// To the callee's own node: the `blocks` that others have reported, by their names.
    pub reported: BTreeMap<String, Vec<Block>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Absent {
    pub count: usize,
    /// The first few.
    pub names: Vec<String>,
}

/// Another machine that has something which only the caller should have.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Clash {
    pub node: String,
    pub address: IpAddr,
    pub shared: Vec<Shared>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Shared {
    Bundle,
    Address,
    HostName,
    MachineId,
    Mac,
    ProductUuid,
    /// Something that a later release compares.
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probe {
    pub traffic: Traffic,
    pub family: Family,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Trial {
    pub nonce: [u8; 16],
    pub probes: Vec<Probe>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sent {
    pub probe: Probe,
    /// The address that the sender's kernel chose.
    pub source: Option<IpAddr>,
    /// What became of a TCP connection, or why nothing could be sent.
    pub reach: Option<Reach>,
    /// What the sender's kernel takes the path's MTU to be, and its largest packet.
    pub path_mtu: u32,
    pub largest: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Seen {
    pub probe: Probe,
    /// Why it could not be watched for.
    pub error: Option<String>,
    /// Of TCP: the senders of the first packets that arrived.
    pub sources: BTreeSet<IpAddr>,
    /// Of anything else: the largest packet that arrived with the nonce.
    pub largest: u32,
}

/// A host's verdict on its own rules.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Block {
    pub probe: Probe,
    /// Whether the port is on the host that speaks.
    pub is_inbound: bool,
    pub is_sure: bool,
    /// Calico drops its tunnel's packets unless they come from a node that has joined.
    #[serde(default)]
    pub is_until_joined: bool,
    /// Such as "dropped by ufw rule ...".
    pub rule: String,
}

/// What a host is part of. No field has a default, since a missing one would read as "empty".
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Standing {
    pub kubernetes: Part,
    /// Of a member under systemd.
    pub etcd: Part,
    /// What a worker has told it of an earlier cluster.
    #[serde(deserialize_with = "Option::deserialize")]
    pub hearsay: Option<String>,
    /// It has asked every worker of the cluster, and each has answered.
    #[serde(default, rename = "allWorkersAnswered")]
    pub all_workers_answered: bool,
    /// A report of an earlier cluster that it had before, and has kept.
    #[serde(default, rename = "rememberedVeto")]
    pub remembered_veto: Option<String>,
}

/// What a node needs to know of the cluster before it has joined. A bootstrap token could read the same.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ClusterView {
    /// Those of the Nodes asked for that exist.
    pub nodes: Vec<Node>,
    /// The settings that kubeadm hands to a joining kubelet.
    pub kubelet: Option<Kubelet>,
}

impl ClusterView {
    pub async fn read(client: &Client, names: &[String]) -> Result<Self, RequestError> {
        let mut nodes = Vec::new();
        for name in names {
            let node = api::node(client, name).await?;
            nodes.extend(node.map(|node| Node {
                labels: BTreeMap::new(),
                conditions: Vec::new(),
                ..node
            }));
        }
        Ok(Self {
            nodes,
            kubelet: api::shared_kubelet(client).await.ok(),
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Part {
    Empty,
    Founding,
    Held,
}

/// The answer to a request that no live kubelet may hold the caller's name for.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Claim<T> {
    Granted(T),
    /// The name was in use a moment ago. If `renewed` differs in a later answer, it still is.
    Held {
        renewed: String,
        addresses: Vec<IpAddr>,
    },
}
