//! The routes that an agent serves to other agents, and the types of their requests and replies.
//!
//! The protocol is JSON over HTTP/1.1 with mutual TLS, and every request is a POST. Agents of different releases must
//! understand each other: within `/v1`, no name in the JSON may change, and a new field needs a serde default.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use joinwright_model::net::Family;
use joinwright_model::plan::Kubelet;
use joinwright_model::ports::Traffic;
use serde::{Deserialize, Serialize};

use crate::host::network::reachability::Reachability;
use crate::kube::node_settings::{NodeSettings, OwnedKeys};
use crate::kube::objects::Node;

/// Checks the caller in: it sends its host's identifiers, which the server compares with those of other hosts.
///
/// Takes a `CheckInRequest`, and returns a `CheckInReply`.
pub const CHECK_IN_ROUTE: &str = "/v1/hello";

/// Makes the server watch for probes (test packets) until the connection ends.
///
/// Takes a `ProbeRequest`, and returns nothing.
pub const WATCH_FOR_PROBES_ROUTE: &str = "/v1/watch";

/// Asks what has arrived since `WATCH_FOR_PROBES_ROUTE`. Takes nothing, and returns a list of `SeenProbe`.
pub const SEEN_PROBES_ROUTE: &str = "/v1/seen";

/// Makes the server send probes to the caller. Takes a `ProbeRequest`, and returns a list of `SentProbe`.
pub const SEND_PROBES_ROUTE: &str = "/v1/send";

/// Takes a string, and returns the same string.
pub const ECHO_ROUTE: &str = "/v1/echo";

/// Asks what the server's firewall blocks between the two hosts. Takes nothing, and returns a list of `BlockedTraffic`.
pub const BLOCKED_TRAFFIC_ROUTE: &str = "/v1/rules";

/// Asks which etcd data the server's host has. Takes nothing, and returns an `EtcdDataReport`. Workers may not ask.
pub const ETCD_DATA_ROUTE: &str = "/v1/etcd-data";

/// Asks whether the server's host belongs to a cluster. Workers may not ask.
///
/// Takes a boolean, which is true if a control plane should also ask its workers. Returns a `MembershipState`.
pub const MEMBERSHIP_ROUTE: &str = "/v1/standing";

/// Asks a control plane for a join certificate: the client certificate with which the caller's kubelet joins.
///
/// Takes a public key as hex-encoded DER. Returns a `GrantReply` with the certificate in PEM.
pub const JOIN_CERTIFICATE_ROUTE: &str = "/v1/pass";

/// Asks a control plane to give the caller's Node the labels that the control plane's own bundle has for it.
///
/// Takes nothing, and returns nothing.
pub const LABEL_NODE_ROUTE: &str = "/v1/label";

/// Asks a control plane to delete the caller's Node.
///
/// Takes the caller's machine-id. Returns a `GrantReply` that says whether there was a Node to delete.
pub const DELETE_NODE_ROUTE: &str = "/v1/leave";

/// Asks a control plane about Nodes. Takes a list of their names, and returns a `ClusterView`.
pub const NODES_ROUTE: &str = "/v1/nodes";
/// Asks a control plane for a turn in `converge`, or ends one. Takes a `TurnRequest`, and returns a `TurnReply`.
pub const TURN_ROUTE: &str = "/v1/turn";
/// Asks a control plane what the caller's kubelet may not read. Takes nothing, and returns a `NodeState`.
pub const NODE_STATE_ROUTE: &str = "/v1/node-state";
/// Asks a control plane to change the caller's Node. Takes a `NodeUpdate`, and returns a `DrainProgress`, which is
/// empty except for a drain.
pub const UPDATE_NODE_ROUTE: &str = "/v1/update-node";

/// The largest request body that a server accepts.
pub const MAX_REQUEST_BYTES: usize = 64 << 10;
/// The most probes that a server sends or watches for in one request.
pub const MAX_PROBES: usize = 16;

/// The identifiers that should be unique to one host. Agents compare them to find clones.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HostIdentifiers {
    /// Identifies one boot of one host. It differs between clones, and changes with each boot.
    #[serde(rename = "boot")]
    pub boot_id: String,
    pub uptime_ms: u64,
    pub host_name: String,
    pub machine_id: Option<String>,
    pub product_uuid: Option<String>,
    /// The MAC address of the interface that has the node's address. Other interfaces are left out, because a NAT
    /// adapter may have the same MAC address in every VM.
    pub mac: Option<String>,
}

/// What an agent reports about itself when it checks in with another.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CheckInRequest {
    #[serde(rename = "machine")]
    pub host_ids: HostIdentifiers,
    /// Whether the caller is a `check --wait` command that answers requests in place of the agent's service. If the
    /// server is such a command too, it delays its exit so that the caller's checks can still probe it.
    pub is_waiting: bool,
    /// Whether the request comes from a check, and not from the periodic check-in.
    pub is_check: bool,
    /// What the caller's firewall blocks between the two hosts. It is sent unasked, because that firewall may keep the
    /// server from asking.
    #[serde(rename = "blocks")]
    pub blocked_traffic: Vec<BlockedTraffic>,
    pub has_joined: bool,
    /// The names of the nodes that the caller probes.
    #[serde(rename = "knows")]
    pub probed_nodes: Vec<String>,
}

/// What an agent replies to a check-in.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CheckInReply {
    /// The server's clock.
    pub unix_time_ms: i64,
    /// The settings in the server's bundle that all nodes must agree on.
    pub settings: BTreeMap<String, String>,
    /// Whether the server is a `check --wait` command that answers requests in place of the agent's service.
    pub is_waiting: bool,
    /// Whether the server's node has joined.
    pub has_joined: bool,
    /// The other hosts that have checked in with one of the caller's identifiers.
    #[serde(rename = "clashes")]
    pub conflicts: Vec<IdentityConflict>,
    /// Whether the caller was reinstalled: before it booted, its node name checked in with another machine-id.
    pub is_reinstalled: bool,
    /// The nodes in the server's bundle that have not checked in.
    ///
    /// Only a control plane sends this, and only if the request has `is_check`. A caller that has not joined gets it
    /// only if the control plane's bundle has the caller and all its `probed_nodes`.
    pub absent: Option<NodesNotCheckedIn>,
    /// The fingerprints of revoked agent keys. Only a control plane sends any.
    pub revoked_keys: BTreeSet<String>,
    /// The blocked traffic that other nodes have reported in their check-ins, by node name. It is empty unless the
    /// caller is on the server's own host.
    #[serde(rename = "reported")]
    pub blocked_traffic_by_node: BTreeMap<String, Vec<BlockedTraffic>>,
}

/// The nodes that have not checked in with a control plane.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct NodesNotCheckedIn {
    pub count: usize,
    /// The names of the first few.
    pub names: Vec<String>,
}

/// Another host that has an identifier which only the caller should have.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct IdentityConflict {
    /// The other host's node name.
    pub node: String,
    /// The address from which the other host checked in.
    pub address: IpAddr,
    pub shared: Vec<SharedIdentifier>,
}

/// A kind of identifier that two hosts have in common.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SharedIdentifier {
    /// Both have the same node's bundle, and so the same node name.
    Bundle,
    Address,
    HostName,
    MachineId,
    Mac,
    ProductUuid,
    /// An identifier that only a later release compares.
    #[serde(other)]
    Other,
}

/// The traffic to test between two hosts: one port or IP protocol, over one IP family.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probe {
    pub traffic: Traffic,
    pub family: Family,
}

/// The probes to send, or to watch for.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ProbeRequest {
    /// Random bytes in each test datagram, by which the receiver recognises it.
    pub nonce: [u8; 16],
    pub probes: Vec<Probe>,
}

/// The sender's report on one probe.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SentProbe {
    pub probe: Probe,
    /// The source address of the packets.
    pub source: Option<IpAddr>,
    /// The result of the TCP connection attempt, or why nothing could be sent. `None` if packets were sent without
    /// waiting for an answer.
    #[serde(rename = "reach")]
    pub reachability: Option<Reachability>,
    /// The MTU of the path, according to the sender's kernel.
    pub path_mtu: u32,
    /// The size of the largest packet that should get through, in bytes. Datagrams are sent up to this size.
    #[serde(rename = "largest")]
    pub largest_packet: u32,
}

/// The receiver's report on one probe.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SeenProbe {
    pub probe: Probe,
    /// Why the receiver could not watch for the packets.
    pub error: Option<String>,
    /// For TCP: the source addresses of the SYN packets that arrived.
    pub sources: BTreeSet<IpAddr>,
    /// For other protocols: the size of the largest packet that arrived with the nonce, or 0 if none did.
    #[serde(rename = "largest")]
    pub largest_packet: u32,
}

/// Traffic that a host's own firewall rules block, or may block.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BlockedTraffic {
    pub probe: Probe,
    /// Whether the reporting host is the receiver of the traffic.
    pub is_inbound: bool,
    /// Whether the rule certainly blocks the traffic. Otherwise it only may do so.
    #[serde(rename = "isSure")]
    pub is_certain: bool,
    /// Whether the block is Calico's, which drops tunnel packets until the sender has joined and runs calico-node.
    #[serde(default, rename = "isUntilJoined")]
    pub ends_when_sender_joins: bool,
    /// A description such as "dropped by ufw rule ...".
    pub rule: String,
}

/// Whether a host belongs to a Kubernetes cluster or an etcd cluster, and what it knows of other hosts that do.
///
/// The first three fields have no serde default, because a missing field would then be read as "there is no cluster".
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MembershipState {
    pub kubernetes: Membership,
    /// Applies to an etcd member that runs under systemd. A stacked member counts as part of `kubernetes`.
    pub etcd: Membership,
    /// A worker's report of an existing cluster, which this control plane passes on.
    // With `deserialize_with`, serde requires the field although it is an `Option`.
    #[serde(rename = "hearsay", deserialize_with = "Option::deserialize")]
    pub reported_by_worker: Option<String>,
    /// Whether this control plane has asked every listed worker, and each has answered.
    #[serde(default, rename = "allWorkersAnswered")]
    pub all_workers_answered: bool,
    /// Whether this control plane's agent started so recently that a pool's node may not have checked in yet.
    #[serde(default, rename = "waitingForPoolNodes", skip_serializing_if = "std::ops::Not::not")]
    pub is_waiting_for_pool_nodes: bool,
    /// Another node's earlier report that a cluster exists, which this host has stored. It is a veto against
    /// initialising a new cluster.
    #[serde(default, rename = "rememberedVeto")]
    pub remembered_veto: Option<String>,
}

/// Whether a host belongs to one cluster, which is either Kubernetes or etcd.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Membership {
    /// The host has not joined a cluster, and has no cluster's data.
    Empty,
    /// The host has begun to initialise a new cluster, and has not finished.
    #[serde(rename = "founding")]
    Initialising,
    /// The host has joined a cluster or begun to, or has its data.
    #[serde(rename = "held")]
    Member,
}

/// What a node needs to know about the cluster before it has joined. It reveals no more than a bootstrap token could
/// read.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ClusterView {
    /// Those of the requested Nodes that exist.
    pub nodes: Vec<Node>,
    /// The settings that kubeadm gives to a joining kubelet, if they could be read.
    pub kubelet: Option<Kubelet>,
}

/// What only an administrator can read about a node.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeState {
    /// `None` if no labels and taints have been recorded for the Node.
    pub owned_keys: Option<OwnedKeys>,
    /// The config with which the kubelet runs. `None` if the API server cannot call the kubelet.
    pub live_kubelet_config: Option<serde_json::Value>,
}

/// A change to the caller's Node.
///
/// A control plane takes labels and taints that a kubelet may not set only if its own bundle has the same.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum NodeUpdate {
    /// Only asks whether the control plane would take these settings.
    ValidateSettings(NodeSettings),
    /// Records that these settings are joinwright's, and leaves the Node as it is.
    RecordSettings(NodeSettings),
    ApplySettings(NodeSettings),
    /// Only asks whether another node could take the caller's pods.
    ValidateDrain,
    /// Takes `remaining_pods` from the previous reply. The caller must have the turn.
    Drain(Option<Vec<String>>),
    Uncordon,
}

/// The reply to a request that is granted only if no running kubelet uses the caller's node name.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum GrantReply<T> {
    Granted(T),
    /// A kubelet used the name a moment ago, and may still be running.
    #[serde(rename = "held")]
    NameInUse {
        /// The `renewTime` of the Node's lease. If a later reply has another value, the kubelet is still running.
        #[serde(rename = "renewed")]
        renew_time: String,
        /// The Node's addresses.
        addresses: Vec<IpAddr>,
    },
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;
    use serde_json::{Value as Json, json};

    use super::*;

    /// Asserts that `T` reads `message`, and writes it back with the same names and values.
    fn assert_round_trip<T: Serialize + DeserializeOwned>(message: Json) {
        let parsed: T = serde_json::from_value(message.clone()).unwrap();
        assert_eq!(serde_json::to_value(parsed).unwrap(), message);
    }

    fn probe() -> Json {
        json!({"traffic": "8472/udp", "family": "IPv4"})
    }

    fn blocked_traffic() -> Json {
        json!({"probe": probe(), "isInbound": true, "isSure": true, "isUntilJoined": true, "rule": "dropped"})
    }

    #[test]
    fn check_ins_keep_their_json_names() {
        assert_round_trip::<CheckInRequest>(json!({
            "machine": {"boot": "b", "uptimeMs": 1, "hostName": "w1", "machineId": "m", "productUuid": "p", "mac": "a"},
            "isWaiting": true,
            "isCheck": true,
            "blocks": [blocked_traffic()],
            "hasJoined": true,
            "knows": ["cp1"],
        }));
        assert_round_trip::<CheckInReply>(json!({
            "unixTimeMs": 1,
            "settings": {"key": "value"},
            "isWaiting": true,
            "hasJoined": true,
            "clashes": [{
                "node": "w2",
                "address": "192.0.2.22",
                "shared": ["bundle", "address", "hostName", "machineId", "mac", "productUuid"],
            }],
            "isReinstalled": true,
            "absent": {"count": 1, "names": ["w3"]},
            "revokedKeys": ["k"],
            "reported": {"w2": [blocked_traffic()]},
        }));
    }

    #[test]
    fn probes_keep_their_json_names() {
        assert_round_trip::<ProbeRequest>(json!({"nonce": vec![7; 16], "probes": [probe()]}));
        assert_round_trip::<SentProbe>(
            json!({"probe": probe(), "source": "192.0.2.21", "reach": "open", "pathMtu": 1500, "largest": 1450}),
        );
        assert_round_trip::<SeenProbe>(
            json!({"probe": probe(), "error": "e", "sources": ["192.0.2.21"], "largest": 1450}),
        );
        assert_round_trip::<Vec<Reachability>>(
            json!(["refused", {"rejected": "192.0.2.1"}, "filtered", "hostDown", "noRoute", {"failed": "e"}]),
        );
    }

    #[test]
    fn membership_and_grants_keep_their_json_names() {
        assert_round_trip::<Vec<Membership>>(json!(["empty", "founding", "held"]));
        assert_round_trip::<MembershipState>(json!({
            "kubernetes": "empty",
            "etcd": "held",
            "hearsay": "w1 has joined it",
            "allWorkersAnswered": true,
            "rememberedVeto": "w2 has joined it",
        }));
        assert_round_trip::<Vec<GrantReply<bool>>>(
            json!([{"granted": true}, {"held": {"renewed": "t", "addresses": ["192.0.2.21"]}}]),
        );
    }
}
