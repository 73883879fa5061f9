//! The TCP ports that the code refers to by name. Other crates import them from `ports`.

/// The API server's port.
pub const API_SERVER: u16 = 6443;
/// The kubelet's API port.
pub const KUBELET: u16 = 10250;
/// The port on which etcd serves clients.
pub const ETCD_CLIENT: u16 = 2379;
/// The port on which etcd's members connect to each other.
pub const ETCD_PEER: u16 = 2380;
/// Calico's BGP port. A probe must never complete a connection to it, because a BGP router treats a second connection
/// from its neighbour as a restart of that neighbour.
pub const BGP: u16 = 179;
/// The first and the last port of NodePort Services.
pub const NODE_PORTS: (u16, u16) = (30000, 32767);
/// The default port on which joinwright's agents listen for each other. `agent.port` changes it.
pub const DEFAULT_AGENT_PORT: u16 = 10290;
/// The default port on which the agent serves metrics, on loopback. `agent.metrics` changes it.
pub const DEFAULT_METRICS_PORT: u16 = 10291;
