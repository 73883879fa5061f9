//! Takes a node out of its cluster, either from a control plane (`node remove`) or on the node itself (`reset`).
//!
//! Each command first builds a [`RemovalPlan`], which is shown to the user before anything is changed.

/// Runs `kubeadm reset` and moves etcd's data aside. `bootstrap` uses this too, to undo an unfinished join.
pub mod cleanup;
/// Plans how this host leaves the cluster: its etcd member is removed, and its Node is deleted.
mod leave_cluster;
/// Plans the deletion of what the CNI plugin and kube-proxy leave on this host.
mod network;
/// Plans `node remove`.
pub mod other_node;
/// The list of changes that a command is about to make.
mod plan;
/// Plans `reset`.
pub mod this_node;

pub use plan::{ChangeOutcome, PlannedChange, RemovalPlan};
