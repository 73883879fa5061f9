//! Reads and updates what is kept beside the cluster file between renders: `cluster.lock` and the secrets.

/// Fetches manifests, pins them in the lock file, and keeps copies.
pub mod downloads;
/// The lock file, `cluster.lock`, which records what earlier renders decided.
pub mod lock;
/// Opens a cluster file, and finds its lock file and its secrets.
pub mod project;
/// The cluster's CAs, keys, certificates and bootstrap token.
pub mod secrets;
