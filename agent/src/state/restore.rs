//! Records how far a restore of etcd has come on this host, so that the next run can resume it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use joinwright_common::durable;
use joinwright_common::x509::format_timestamp;
use joinwright_model::bundle::FileMode;
use joinwright_model::paths::STATE_DIR;
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use crate::etcd::Id;
use crate::host::versioned_json;

pub const UNFINISHED_RESTORE_PATH: &str = "/var/lib/joinwright/restore.json";
const FORMAT: u32 = 1;

/// The steps of a restore, in order. Each may be repeated.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RestoreStep {
    /// etcd's tool unpacks the snapshot beside the old data, which is not touched.
    Unpacking,
    /// etcd is stopped, and its data is moved aside.
    Replacing,
    /// The unpacked data is moved into place.
    Installing,
    /// etcd and the control plane are started.
    Starting,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UnfinishedRestore {
    format: u32,
    pub snapshot: PathBuf,
    pub snapshot_sha256: String,
    /// As RFC 3339, in UTC.
    pub started_at: String,
    pub step: RestoreStep,
    /// Whether this restore, or an unfinished one that it has replaced, has got past unpacking.
    pub has_changed_etcd: bool,
    /// The id of the restored cluster, once the snapshot is unpacked.
    pub cluster_id: Option<Id>,
    /// What will be left for the user to do.
    pub notes: Vec<String>,
}

impl UnfinishedRestore {
    pub fn new(snapshot: &Path, snapshot_sha256: &str, notes: Vec<String>) -> Self {
        Self {
            format: FORMAT,
            snapshot: snapshot.to_owned(),
            snapshot_sha256: snapshot_sha256.to_owned(),
            started_at: format_timestamp(OffsetDateTime::now_utc()),
            step: RestoreStep::Unpacking,
            has_changed_etcd: false,
            cluster_id: None,
            notes,
        }
    }

    pub fn describe(&self) -> String {
        format!(
            "the restore of {} has not finished on this host",
            self.snapshot.display()
        )
    }

    pub fn read() -> Result<Option<Self>> {
        versioned_json::read(UNFINISHED_RESTORE_PATH, FORMAT)
    }

    pub fn save(&self) -> Result<()> {
        durable::create_folder_with_parents(Path::new(STATE_DIR), FileMode::PUBLIC_FOLDER)?;
        let json = serde_json::to_vec_pretty(self)?;
        let owner = None;
        durable::write(Path::new(UNFINISHED_RESTORE_PATH), &json, FileMode::PUBLIC, owner)
    }

    pub fn delete() -> Result<()> {
        durable::remove(Path::new(UNFINISHED_RESTORE_PATH))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens_whole() {
        let stored = include_str!("../../tests/stored/restore-1.json");
        let restore: UnfinishedRestore = versioned_json::parse(stored.as_bytes(), FORMAT).unwrap();
        assert_eq!(serde_json::to_string_pretty(&restore).unwrap(), stored.trim_end());
    }
}
