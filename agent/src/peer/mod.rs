//! The protocol that agents use with each other, and its client side. The server is in `daemon`.

/// Sends a request to all the control planes' agents.
//@rename control_planes
pub mod claim;
/// The client for one other node's agent.
pub mod client;
/// Reads from the API server what a node needs to know before it joins.
mod cluster_view;
/// One TLS connection to another agent.
pub mod connection;
/// Decides, from the other nodes' replies, whether a new cluster may be initialised.
//@rename init_decision
pub mod founding;
/// The node that an agent's certificate identifies.
pub mod identity;
/// Waits until no running kubelet uses this node's name.
pub mod lease_observer;
/// The routes, and the types of their requests and replies.
pub mod protocol;
/// Asks the other nodes whether they belong to a cluster.
//@rename membership_query
pub mod standing;
/// Loads this agent's TLS certificate and CA.
pub mod tls;
/// Stores reports of an existing cluster on disk.
pub mod vetoes;
/// Tests the network paths between this node and another.
//@rename probing
pub mod visit;
/// Sends the test packets of a probe, and watches for them.
//@rename packets
pub mod wire;
