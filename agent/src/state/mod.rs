//! The records that `apply` and `bootstrap` keep in /var/lib/joinwright.

/// Which steps of `bootstrap` have begun and not finished.
pub mod bootstrap;
/// The etcd data directories of the bundles that were installed earlier.
//@rename data_dir_history
pub mod history;
/// The undo logs, which `rollback` reads.
//@rename undo_log
pub mod log;
/// Deletes old undo logs, and the secrets in them.
pub mod pruning;
