//! Adds and removes etcd members.
//!
//! `join_decision`, `liveness` and `removal_decision` decide what is safe, and do no I/O. `join_executor` and
//! `removal_executor` query the cluster, take the membership lock, and carry those decisions out.

/// The cluster whose members are changed, and how to query it.
mod cluster;
/// What a join or a restore has to do with this host's member.
mod control;
/// Decides the next step of a join.
mod join_decision;
/// Joins this host's member to the cluster.
pub mod join_executor;
/// Decides whether a member that does not answer is gone.
pub mod liveness;
/// The lock that allows one membership change at a time.
pub mod lock;
/// Decides whether the cluster can do without a member.
pub mod removal_decision;
/// Removes members.
pub mod removal_executor;
/// Inspects, configures and starts a stacked member.
pub mod static_pod;
/// Inspects, configures and starts etcd.service on the host that joins.
pub mod unit;

pub use cluster::{ClusterStateReader, ManagedCluster, has_kubernetes_data};
pub use control::{MemberControl, mounted_data_dirs};
