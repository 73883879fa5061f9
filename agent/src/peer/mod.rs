//! The protocol that agents use with each other, and its client side. The server is in `daemon`.

/// The call back to a host that enrols in a pool.
pub mod callback;
/// The client for one other node's agent.
pub mod client;
/// Reads from the API server what a node needs to know before it joins.
mod cluster_view;
/// One TLS connection to another agent.
pub mod connection;
/// Sends a request to all the control planes' agents.
pub mod control_planes;
/// The routes with which a host enrols in a pool.
pub mod enrolment;
/// The node that an agent's certificate identifies.
pub mod identity;
/// Decides, from the other nodes' replies, whether a new cluster may be initialised.
pub mod init_decision;
/// Waits until no running kubelet uses this node's name.
pub mod lease_observer;
/// Asks the other nodes whether they belong to a cluster.
pub mod membership_query;
/// Sends the test packets of a probe, and watches for them.
pub mod packets;
/// Tests the network paths between this node and another.
pub mod probing;
/// The HTTP routes, and the types of their requests and replies.
pub mod protocol;
/// Loads this agent's TLS certificate and CA.
pub mod tls;
/// Stores reports that a cluster already exists. Such a report (a veto) forbids initialising a new one.
pub mod vetoes;
