//! Restores etcd from a snapshot, as a cluster of one member on this host. The other members then join it.
//!
//! `etcd restore` uses this on a surviving member, and `bootstrap --restore` on a reinstalled host.

/// What a snapshot, or a member's database, holds of the Kubernetes cluster.
mod contents;
/// Decides whether a snapshot is this cluster's.
mod identity;
/// Resumes or gives up a restore that was interrupted.
pub mod interrupted;
/// Asks the other members whether a restore is safe.
pub mod other_members;
/// Says what a restore will do, and what will be lost.
pub mod plan;
/// Carries out the steps.
mod run;
/// Verifies a snapshot.
mod snapshot;
/// Unpacks the snapshot beside etcd's data, and moves it into place.
mod staging;
/// Finds and runs etcd's own restore tool.
mod tool;

pub use run::Restore;
pub use snapshot::Snapshot;
pub use staging::require_free_space;
pub use tool::RestoreTool;
