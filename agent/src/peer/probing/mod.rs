//! Tests the network paths between this node and another, with the help of that node's agent.
//!
//! Each port and direction gets one probe: one agent sends test packets while the other watches for them.

/// Chooses the probes between two nodes, and sends them.
mod probe_list;
/// The results, and how the sender's and the receiver's reports combine into the status of a path.
mod result;
/// The steps of probing a peer.
mod run;

pub use probe_list::{probes_between, send_probes};
pub use result::{CheckInResult, PathResult, PathStatus, ProbeResult};
