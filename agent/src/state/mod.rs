//! The records that `apply`, `bootstrap` and `converge` keep in /var/lib/joinwright.

/// Which steps of `bootstrap` have begun and not finished.
pub mod bootstrap;
/// The etcd data directories of the bundles that were installed earlier.
pub mod data_dir_history;
/// Deletes old undo logs, and the secrets in them.
pub mod pruning;
/// The undo logs, which `rollback` reads.
pub mod undo_log;

/// The file with the steps of `converge` that have begun and not finished.
pub const UNFINISHED_CONVERGE_PATH: &str = "/var/lib/joinwright/converge.json";
/// An empty file on a node of an adopted cluster, once `converge` has found that it agrees with its bundle.
pub const HAS_CONVERGED_PATH: &str = "/var/lib/joinwright/has-converged";
