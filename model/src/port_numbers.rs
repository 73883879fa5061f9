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
/// The default of `agent.port`.
pub const AGENT: u16 = 10290;
/// The default port of `agent.metrics`, which listens on loopback.
pub const METRICS: u16 = 10291;
