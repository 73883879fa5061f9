//! Everything about etcd: its types, the clients that query and change it, and the member that this host runs.

/// Reads the file format of etcd's database.
mod bolt;
/// The status of the cluster, worked out from the endpoints' replies.
pub mod cluster_status;
/// Reads a member's data directory, and moves old data aside.
pub mod data_dir;
/// A host's report of the etcd data that it has.
pub mod data_report;
/// Reads the keys and the members from a database file or a snapshot.
pub mod database;
/// The status that one endpoint reports.
pub mod endpoint_status;
/// Members and replies for tests.
#[cfg(test)]
pub mod fixtures;
/// The client for etcd's JSON gateway: membership changes, leases and keys.
pub mod gateway;
/// How the JSON gateway encodes numbers and bytes.
mod gateway_json;
/// The gRPC client, for the status request and a linearizable read.
mod grpc_client;
/// The id of a member or a cluster.
mod id;
/// Reads the settings of the member that this host runs.
pub mod local;
/// An entry of etcd's member list.
mod member;
/// Adds and removes members.
pub mod membership;
/// Parses `/metrics`.
pub mod metrics;
/// Queries endpoints for their status.
pub mod query;
/// Queries an endpoint without the JSON gateway.
mod query_http;
/// The key that says that the cluster was restored from a snapshot.
pub mod restore_marker;
/// Saves snapshots, and deletes old ones.
pub mod snapshot;
/// Decodes and verifies a snapshot as it arrives.
mod snapshot_decoder;
/// Parses the start of a write-ahead log.
pub mod wal;

pub use id::Id;
pub use member::{Member, parse_urls};
