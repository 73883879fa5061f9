//! What is known of the bundles that were installed here before.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use joinwright_common::durable;
use joinwright_model::bundle::Mode;
use serde::{Deserialize, Serialize};

use super::log::Log;
use crate::bundle::{Bundle, INSTALLED};
use crate::host::stored;

const DATA_DIRS: &str = "/var/lib/joinwright/etcd-data-dirs.json";
const FORMAT: u32 = 1;

/// etcd's data directories in the bundles whose undo logs have been deleted. They may still hold a member's data.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct DataDirs {
    format: u32,
    by_ca_hash: BTreeMap<String, BTreeSet<String>>,
}

impl DataDirs {
    fn read() -> Result<Self> {
        Ok(stored::read(DATA_DIRS, FORMAT)?.unwrap_or(Self {
            format: FORMAT,
            ..Self::default()
        }))
    }

    /// Returns whether any was new.
    fn add(&mut self, logs: &[Log]) -> bool {
        let mut has_grown = false;
        for bundle in logs.iter().filter_map(bundle_before) {
            let plan = &bundle.manifest.plan;
            if let Some(folder) = &plan.etcd.data_dir {
                let folders = self.by_ca_hash.entry(plan.kubernetes.ca_hash.clone()).or_default();
                has_grown |= folders.insert(folder.to_string());
            }
        }
        has_grown
    }
}

/// The one that this log's apply replaced.
pub fn bundle_before(log: &Log) -> Option<Bundle> {
    let record = log.files.iter().find(|record| record.path == INSTALLED)?;
    Bundle::without_files(record.before.content()?).ok()
}

/// Saves the data directories that these logs name, before the logs are deleted.
pub fn keep_data_dirs(logs: &[Log]) -> Result<()> {
    let mut known = DataDirs::read()?;
    if known.add(logs) {
        durable::write(
            Path::new(DATA_DIRS),
            &serde_json::to_vec_pretty(&known)?,
            Mode::PUBLIC,
            None,
        )?;
    }
    Ok(())
}

/// etcd's data directories in the earlier bundles of the cluster with this CA. A record that cannot be read is left out.
pub fn earlier_data_dirs(ca_hash: &str) -> BTreeSet<String> {
    let mut known = DataDirs::read().unwrap_or_default();
    known.add(&Log::all_readable());
    known.by_ca_hash.remove(ca_hash).unwrap_or_default()
}
