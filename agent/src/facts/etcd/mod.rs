//! Facts about the etcd cluster, and about the member and the etcd data on this host.

/// The lists of etcd endpoints that programs on this host use.
pub mod clients;
/// Asks a member's host which etcd data it has.
pub mod data_request;
/// Searches this host for etcd data, and reports what it finds.
pub mod data_search;
/// The replies of etcd's endpoints.
mod endpoints;
/// The directories, other than the configured one, in which a host may have etcd data.
mod known_dirs;
/// The settings, data, disk and snapshots of this host's member.
pub mod local_member;
/// Supplies `etcd::membership` with the facts that it needs to add and remove members.
mod membership;
/// Finds this cluster's data outside the bundle's data directory.
pub mod misplaced_data;
/// How fast the raft term rises.
pub mod terms;

pub use endpoints::{all_endpoint_replies, endpoint_replies, read_restore_marker};
