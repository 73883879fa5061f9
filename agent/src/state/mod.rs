//! The records that `apply`, `bootstrap`, `converge` and `etcd restore` keep in /var/lib/joinwright.

/// Which steps of `bootstrap` have begun and not finished.
pub mod bootstrap;
/// The etcd data directories of the bundles that were installed earlier.
pub mod data_dir_history;
/// Deletes old undo logs, and the secrets in them.
pub mod pruning;
/// How far a restore of etcd has come.
pub mod restore;
/// The undo logs, which `rollback` reads.
pub mod undo_log;

use std::path::Path;

use anyhow::Result;
use joinwright_common::durable;
use joinwright_model::bundle::FileMode;
use joinwright_model::plan::Plan;

/// The file with the steps of `converge` that have begun and not finished.
pub const UNFINISHED_CONVERGE_PATH: &str = "/var/lib/joinwright/converge.json";
/// An empty file on a node of an adopted cluster, once it has agreed with its bundle.
pub const HAS_CONVERGED_PATH: &str = "/var/lib/joinwright/has-converged";

/// From now on, `converge` may remove settings from this node that the cluster file lacks.
pub fn record_agreement_with_bundle(plan: &Plan) -> Result<()> {
    let path = Path::new(HAS_CONVERGED_PATH);
    if !plan.is_adopted() || path.exists() {
        return Ok(());
    }
    let owner = None;
    durable::write(path, b"", FileMode::PRIVATE, owner)
}
