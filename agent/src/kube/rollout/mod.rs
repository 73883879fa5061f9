//! The Lease kube-system/joinwright-converge, under which the nodes take turns in `converge`.
//!
//! Only the control planes' agents read and write it, for themselves and for the other nodes.

/// Reads and writes the Lease.
mod lease;
/// Decides whose turn it is.
mod state;

pub use lease::handle_request;
pub use state::{RolloutFailure, TurnReply, TurnRequest};
