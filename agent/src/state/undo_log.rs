//! The undo logs, which record the state of the host before each apply that changed something.
//!
//! A log is written before the apply's first change. It is *open* while an apply or a rollback is under way or was
//! interrupted, and *closed* once the apply has finished. The file's name says which, so that a log can be closed or
//! reopened even on a full disk.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use joinwright_common::durable;
use joinwright_model::bundle::{FileKind, FileMode};
use serde::{Deserialize, Serialize};

use crate::bundle::{Bundle, INSTALLED_MANIFEST};
use crate::firewall::rules::placement::PlacedRule;
use crate::host::file_state::{FileAccess, FileState};
use crate::host::{files, versioned_json};

pub(super) const FOLDER: &str = "/var/lib/joinwright/undo";
const FORMAT: u32 = 1;
const OPEN_SUFFIX: &str = ".open.json";
const CLOSED_SUFFIX: &str = ".json";

/// The previous state of everything that one apply changed.
///
/// A new field needs a default, so that older logs can still be read.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct UndoLog {
    format: u32,
    pub files: Vec<FileRecord>,
    pub folders: Vec<FolderRecord>,
    /// The sysctls' keys and their old values, in the order in which to restore them.
    pub sysctls: Vec<(String, String)>,
    /// The old host name, if the apply changed it.
    pub host_name: Option<String>,
    /// The swap areas that the apply turned off.
    pub swap_areas: Vec<String>,
    pub added_etcd_user: bool,
    pub restarted_containerd: bool,
    pub firewall_added: Vec<PlacedRule>,
    pub firewall_removed: Vec<PlacedRule>,
    /// The paths of private keys that have been removed from the host, by this apply or afterwards. Their copies were
    /// deleted from this log, so a rollback cannot restore them.
    pub removed_keys: Vec<String>,
    /// The file that the log was read from. For a new log, only the number is meaningful.
    #[serde(skip)]
    file: UndoLogFile,
}

/// A file that an apply changed.
#[derive(Serialize, Deserialize)]
pub struct FileRecord {
    pub path: String,
    pub kind: FileKind,
    pub before: FileState,
    /// The fingerprints of what the apply wrote, oldest first, by which a rollback detects later edits. There may be
    /// several if the apply was resumed.
    pub written: Vec<String>,
}

/// A folder that an apply created or changed.
#[derive(Serialize, Deserialize)]
pub struct FolderRecord {
    pub path: String,
    /// The old owner and mode, or `None` if the folder did not exist.
    pub before: Option<FileAccess>,
}

/// The name of an undo log's file, such as `000007.open.json`. Older logs sort first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct UndoLogFile {
    number: u64,
    pub is_open: bool,
}

impl UndoLogFile {
    /// Returns the files of all undo logs, with the oldest first.
    pub fn list() -> Result<Vec<Self>> {
        let names = files::list_names(FOLDER)?;
        let mut log_files: Vec<_> = names.iter().filter_map(|name| Self::parse(name)).collect();
        log_files.sort_unstable();
        Ok(log_files)
    }

    fn newest() -> Result<Option<Self>> {
        Ok(Self::list()?.pop())
    }

    fn parse(name: &str) -> Option<Self> {
        let number = name.strip_suffix(OPEN_SUFFIX).or(name.strip_suffix(CLOSED_SUFFIX))?;
        Some(Self {
            number: number.parse().ok()?,
            is_open: name.ends_with(OPEN_SUFFIX),
        })
    }

    pub fn path(self) -> PathBuf {
        if self.is_open {
            self.open_path()
        } else {
            self.closed_path()
        }
    }

    fn open_path(self) -> PathBuf {
        format!("{FOLDER}/{:06}{OPEN_SUFFIX}", self.number).into()
    }

    fn closed_path(self) -> PathBuf {
        format!("{FOLDER}/{:06}{CLOSED_SUFFIX}", self.number).into()
    }

    /// Reads the log. Returns `None` if the file does not exist.
    pub fn read(self) -> Result<Option<UndoLog>> {
        let undo_log = versioned_json::read::<UndoLog>(self.path(), FORMAT)?;
        Ok(undo_log.map(|undo_log| UndoLog { file: self, ..undo_log }))
    }
}

impl UndoLog {
    /// Reads the newest log, whether it is open or closed.
    pub fn latest() -> Result<Option<Self>> {
        match UndoLogFile::newest()? {
            Some(file) => file.read(),
            None => Ok(None),
        }
    }

    /// Reads all logs, with the oldest first, and skips those that are unreadable.
    pub fn all_readable() -> Vec<Self> {
        let log_files = UndoLogFile::list().unwrap_or_default();
        log_files
            .into_iter()
            .filter_map(|file| file.read().ok().flatten())
            .collect()
    }

    /// Returns the log for the next apply: the open log of an interrupted run, or else a new one that is not saved yet.
    ///
    /// An interrupted run's log is continued, because no other log has the host's state from before that run.
    pub fn resume_or_create() -> Result<Self> {
        let number = match UndoLogFile::newest()? {
            Some(newest) if newest.is_open => return Self::latest()?.context("the undo log has disappeared"),
            Some(newest) => newest.number.saturating_add(1),
            None => 1,
        };
        Ok(Self {
            format: FORMAT,
            file: UndoLogFile { number, is_open: false },
            ..Self::default()
        })
    }

    /// Whether the log was open when it was read, or has been reopened since.
    pub fn is_unfinished(&self) -> bool {
        self.file.is_open
    }

    /// Returns the bundle that this log's apply replaced, without the contents of its files.
    pub fn previous_bundle(&self) -> Option<Bundle> {
        let record = self.files.iter().find(|record| record.path == INSTALLED_MANIFEST)?;
        Bundle::from_manifest_json(record.before.content()?).ok()
    }

    /// Writes the log as an open one.
    pub fn save(&self) -> Result<()> {
        durable::create_folder_with_parents(Path::new(FOLDER), FileMode::PRIVATE_FOLDER)?;
        self.write_to(&self.file.open_path())
    }

    /// Overwrites the file of a closed log.
    pub(super) fn save_closed(&self) -> Result<()> {
        self.write_to(&self.file.closed_path())
    }

    fn write_to(&self, path: &Path) -> Result<()> {
        let owner = None;
        durable::write(path, &serde_json::to_vec_pretty(self)?, FileMode::PRIVATE, owner)
    }

    /// Marks the apply as finished.
    pub fn close(&self) -> Result<()> {
        rename(&self.file.open_path(), &self.file.closed_path())
    }

    /// Marks the log as open, before a rollback's first change.
    pub fn reopen(&mut self) -> Result<()> {
        if self.file.is_open {
            return Ok(());
        }
        self.file.is_open = true;
        rename(&self.file.closed_path(), &self.file.open_path())
    }

    /// Deletes an open log, after a rollback's last change.
    pub fn delete(&self) -> Result<()> {
        FileState::Absent.write(&self.file.open_path())
    }

    /// Deletes the temporary files that an interrupted run had written and not yet renamed into place.
    pub fn remove_leftover_temporary_files(&self) {
        for record in &self.files {
            let _ = fs::remove_file(durable::staging_path(Path::new(&record.path)));
        }
    }
}

fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to)
        .and_then(|()| durable::sync_parent_folder(to))
        .with_context(|| format!("cannot rename {}", from.display()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::stored_samples::read_whole;

    #[test]
    fn a_log_of_format_1_can_be_read() {
        let json = include_bytes!("../../tests/stored/undo-1.json");
        let undo_log: UndoLog = versioned_json::parse(json, FORMAT).unwrap();

        let fingerprint_starts: Vec<_> = undo_log
            .files
            .iter()
            .map(|record| record.before.fingerprint()[..5].to_owned())
            .collect();
        assert_eq!(fingerprint_starts, ["sha25", "link:", "absen"]);
        assert_eq!(undo_log.files[0].before.content(), Some(&b"debian\n"[..]));
        assert_eq!(undo_log.host_name.as_deref(), Some("debian"));
        assert_eq!(undo_log.folders.len(), 2);
        assert_eq!(undo_log.sysctls.len(), 1);
        assert_eq!(undo_log.swap_areas.len(), 1);
        assert!(undo_log.added_etcd_user);
        assert!(undo_log.restarted_containerd);
        assert_eq!(undo_log.firewall_added.len(), 1);
        assert_eq!(undo_log.firewall_removed.len(), 1);
    }

    #[test]
    fn a_later_format_is_refused() {
        let result = versioned_json::parse::<UndoLog>(br#"{"format": 2, "files": 1}"#, FORMAT);
        let error = result.err().unwrap().to_string();
        assert!(error.contains("format 2"), "{error}");
    }

    #[test]
    fn a_log_with_removed_keys_and_rule_positions_is_read_whole() {
        let undo_log: UndoLog = read_whole(include_bytes!("../../tests/stored/undo-1-extended.json"));
        assert_eq!(undo_log.removed_keys, ["/etc/kubernetes/pki/ca.key"]);
    }
}
