//! Finds this cluster's etcd data on this host outside the data directory that the bundle names.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

use super::known_dirs::{DEFAULT_DATA_DIRS, earlier_data_dirs};
use crate::etcd::data_dir::DataDirs;
use crate::etcd::data_report::DataLocation;
use crate::facts::{FactResult, Facts};

/// Returns the first other directory that has this cluster's data, as after a change of `etcd.dataDir`.
pub fn find_misplaced_data(facts: &Facts) -> FactResult<Option<DataLocation>> {
    let current_data = facts.etcd_data()?;
    let Some(plan) = facts.expected.plan_from_bundle() else {
        return Ok(None);
    };

    let used_dirs = dirs_used_by_this_cluster(facts);
    for dir in used_dirs.iter().map(String::as_str).chain(DEFAULT_DATA_DIRS) {
        if is_same_data_dir(dir, &current_data.dirs.data) {
            continue;
        }
        // A directory that cannot be read is no evidence either way.
        let Ok(Some(ids)) = DataDirs::with_default_wal(dir).read_stored_ids() else {
            continue;
        };

        let status_with_quorum = facts.etcd_cluster_status().ok().filter(|status| status.has_quorum());
        // Compare with the best evidence available: this host's current data, then the running cluster, then the
        // bundle.
        let is_from_this_cluster = if let Some(current_ids) = current_data.stored_ids {
            ids == current_ids
        } else if let Some(status) = status_with_quorum {
            status.cluster_id == Some(ids.cluster) && status.find_by_id(ids.member).is_some()
        } else {
            plan.etcd.initial_cluster_id == Some(ids.cluster.to_string()) || used_dirs.contains(dir)
        };
        if is_from_this_cluster {
            return Ok(Some(DataLocation {
                folder: dir.to_owned(),
                stored_ids: ids,
            }));
        }
    }
    Ok(None)
}

/// Returns the data directories of earlier bundles and, on a joined node, the one in etcd's current settings.
fn dirs_used_by_this_cluster(facts: &Facts) -> BTreeSet<String> {
    let configured_dirs = facts
        .etcd_settings()
        .ok()
        .and_then(|settings| settings.as_ref()?.data_dirs());
    let mut dirs = earlier_data_dirs(facts);

    // Before a join, these settings may come from the systemd unit of etcd's package, whose data is not this cluster's.
    if let Some(configured) = configured_dirs
        && facts.expected.has_joined()
    {
        dirs.insert(configured.data);
    }
    dirs
}

/// Whether two paths lead to the same data, as through a symlink or a bind mount. Also true if neither has data.
fn is_same_data_dir(first: &str, second: &str) -> bool {
    member_dir_inode(first) == member_dir_inode(second)
}

/// Returns the device and the inode of the `member` directory in a data directory.
fn member_dir_inode(data_dir: &str) -> Option<(u64, u64)> {
    let metadata = std::fs::metadata(format!("{data_dir}/member")).ok()?;
    Some((metadata.dev(), metadata.ino()))
}
