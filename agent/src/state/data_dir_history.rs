//! Remembers the etcd data directories of the bundles that were installed earlier, which may still have etcd's data.
//!
//! Each undo log, which `apply` writes for `rollback`, has the manifest of the bundle that was replaced. Before a log
//! is deleted, that bundle's data directory is saved in a separate file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use joinwright_common::durable;
use joinwright_model::bundle::FileMode;
use serde::{Deserialize, Serialize};

use super::undo_log::UndoLog;
use crate::host::versioned_json;

const PATH: &str = "/var/lib/joinwright/etcd-data-dirs.json";
const FORMAT: u32 = 1;

/// The etcd data directories of earlier bundles.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct DataDirHistory {
    format: u32,
    /// The directories of each cluster, by the hash of its CA.
    by_ca_hash: BTreeMap<String, BTreeSet<String>>,
}

impl DataDirHistory {
    fn read() -> Result<Self> {
        Ok(versioned_json::read(PATH, FORMAT)?.unwrap_or(Self {
            format: FORMAT,
            ..Self::default()
        }))
    }

    /// Adds the data directory of the bundle that the log's apply replaced. Returns whether the directory was new.
    fn add(&mut self, undo_log: &UndoLog) -> bool {
        let Some(bundle) = undo_log.previous_bundle() else {
            return false;
        };
        let plan = &bundle.manifest.plan;
        let Some(data_dir) = &plan.etcd.data_dir else {
            return false;
        };
        let data_dirs = self.by_ca_hash.entry(plan.kubernetes.ca_hash.clone()).or_default();
        data_dirs.insert(data_dir.to_string())
    }
}

/// Saves the data directory from an undo log that is about to be deleted. `undo_log` is `None` if it is unreadable.
pub fn save_data_dir(undo_log: Option<&UndoLog>) -> Result<()> {
    let mut history = DataDirHistory::read()?;
    if let Some(undo_log) = undo_log
        && history.add(undo_log)
    {
        let json = serde_json::to_vec_pretty(&history)?;
        durable::write(Path::new(PATH), &json, FileMode::PUBLIC, None)?;
    }
    Ok(())
}

/// Returns the etcd data directories in the earlier bundles of the cluster with this CA. Unreadable files are skipped.
pub fn earlier_data_dirs(ca_hash: &str) -> BTreeSet<String> {
    let mut history = DataDirHistory::read().unwrap_or_default();
    for undo_log in UndoLog::all_readable() {
        history.add(&undo_log);
    }
    history.by_ca_hash.remove(ca_hash).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::stored_samples::read_whole;

    #[test]
    fn a_stored_history_is_read_whole() {
        let history: DataDirHistory = read_whole(include_bytes!("../../tests/stored/etcd-data-dirs-1.json"));
        assert!(history.by_ca_hash.values().any(|dirs| dirs.contains("/opt/first")));
    }
}
