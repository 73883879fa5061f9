//! The undo logs: one for each apply that changed something, written before its first change.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use joinwright_common::durable;
use joinwright_model::bundle::{Kind, Mode};
use serde::{Deserialize, Serialize};

use crate::firewall::rules::site::Placed;
use crate::host::entry::{Access, Entry};
use crate::host::files;
use crate::host::stored;

const FOLDER: &str = "/var/lib/joinwright/undo";
const FORMAT: u32 = 1;
/// A log's state is in its name, because a rename works on a full disk.
const OPEN: &str = ".open.json";
const CLOSED: &str = ".json";
const MAX_LOGS: usize = 10;
/// How long a finished apply's log may keep a key or a token.
const MAX_SECRET_AGE: Duration = Duration::from_secs(7 * 24 * 3600);

/// How things were before. A new field needs a default, so that older logs still open.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Log {
    format: u32,
    pub files: Vec<FileRecord>,
    pub folders: Vec<FolderRecord>,
    /// In the order in which to set them again.
    pub sysctls: Vec<(String, String)>,
    pub host_name: Option<String>,
    pub swap_areas: Vec<String>,
    pub added_etcd_user: bool,
    pub restarted_containerd: bool,
    pub firewall_added: Vec<Placed>,
    pub firewall_removed: Vec<Placed>,
    /// The private keys that this apply, a later one or a reset took off the host. No copy is kept, so they cannot be restored.
    pub removed_keys: Vec<String>,
    #[serde(skip)]
    number: u64,
    #[serde(skip)]
    is_open: bool,
}

#[derive(Serialize, Deserialize)]
pub struct FileRecord {
    pub path: String,
    pub kind: Kind,
    pub before: Entry,
    /// The fingerprints of what we put there.
    pub written: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct FolderRecord {
    pub path: String,
    pub before: Option<Access>,
}

impl FileRecord {
    fn held_private_key(&self) -> bool {
        self.before
            .content()
            .is_some_and(|content| memchr::memmem::find(content, b"PRIVATE KEY-----").is_some())
    }

    /// A file that not everyone may read counts too, as kubeadm's config with its token.
    fn held_secret(&self) -> bool {
        self.held_private_key() || matches!(&self.before, Entry::File { access, .. } if access.mode.0 & 0o004 == 0)
    }

    fn is_removed_key(&self) -> bool {
        let is_gone = || {
            self.written.last() == Some(&Entry::Absent.fingerprint()) || matches!(files::exists(&self.path), Ok(false))
        };
        self.kind.is_credential() && self.held_private_key() && is_gone()
    }
}

impl Log {
    fn path(&self, ending: &str) -> PathBuf {
        path_of(self.number, ending)
    }

    /// Each log's number, and whether it is open; oldest first.
    fn list() -> Result<Vec<(u64, bool)>> {
        let parse = |name: &String| {
            Some((
                name.strip_suffix(OPEN).or(name.strip_suffix(CLOSED))?.parse().ok()?,
                name.ends_with(OPEN),
            ))
        };
        let mut logs: Vec<_> = files::names(FOLDER)?.iter().filter_map(parse).collect();
        logs.sort_unstable();
        Ok(logs)
    }

    fn newest() -> Result<Option<(u64, bool)>> {
        Ok(Self::list()?.pop())
    }

    fn read(number: u64, is_open: bool) -> Result<Option<Self>> {
        let path = path_of(number, if is_open { OPEN } else { CLOSED });
        Ok(stored::read(path, FORMAT)?.map(|log| Self { number, is_open, ..log }))
    }

    pub fn latest() -> Result<Option<Self>> {
        let Some((number, is_open)) = Self::newest()? else {
            return Ok(None);
        };
        Self::read(number, is_open)
    }

    pub fn all_readable() -> Vec<Self> {
        let logs = Self::list().unwrap_or_default().into_iter();
        logs.filter_map(|(number, is_open)| Self::read(number, is_open).ok().flatten())
            .collect()
    }

    /// An apply that was cut off keeps its log, since only that knows how things were.
    pub fn unfinished_or_new() -> Result<Self> {
        match Self::newest()? {
            Some((_, true)) => Self::latest()?.context("the undo log has gone"),
            newest => Ok(Self {
                format: FORMAT,
                number: newest.map_or(1, |(number, _)| number.saturating_add(1)),
                ..Self::default()
            }),
        }
    }

    pub fn is_resumed(&self) -> bool {
        self.is_open
    }

    pub fn save(&self) -> Result<()> {
        durable::make_folders(Path::new(FOLDER), Mode::PRIVATE_FOLDER)?;
        durable::write(&self.path(OPEN), &serde_json::to_vec_pretty(self)?, Mode::PRIVATE, None)
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        let (from, to) = (self.path(from), self.path(to));
        fs::rename(&from, &to)
            .and_then(|()| durable::sync_folder_of(&to))
            .with_context(|| format!("cannot rename {}", from.display()))
    }

    pub fn close(&self) -> Result<()> {
        self.rename(OPEN, CLOSED)?;
        prune();
        Ok(())
    }

    /// Rewrites a closed log without the keys that have been taken off the host.
    fn forget_removed_keys(&mut self) -> Result<()> {
        let removed: Vec<_> = self
            .files
            .extract_if(.., |record| record.is_removed_key())
            .map(|it| it.path)
            .collect();
        if removed.is_empty() {
            return Ok(());
        }
        self.removed_keys.extend(removed);
        durable::write(
            &self.path(CLOSED),
            &serde_json::to_vec_pretty(self)?,
            Mode::PRIVATE,
            None,
        )
    }

    pub fn reopen(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_open, true) {
            Ok(())
        } else {
            self.rename(CLOSED, OPEN)
        }
    }

    pub fn remove(&self) -> Result<()> {
        Entry::Absent.write(&self.path(OPEN))
    }

    /// What a killed run had not yet put in place.
    pub fn clear_staged_files(&self) {
        for record in &self.files {
            let _ = fs::remove_file(durable::staging_path(Path::new(&record.path)));
        }
    }
}

fn path_of(number: u64, ending: &str) -> PathBuf {
    format!("{FOLDER}/{number:06}{ending}").into()
}

/// A date far in the future counts as old, or a clock that was wrong once would keep the file for good.
fn is_too_old_for_secrets(path: &Path) -> Result<bool> {
    let written = path.metadata()?.modified()?;
    Ok(SystemTime::now()
        .duration_since(written)
        .unwrap_or_else(|ahead| ahead.duration())
        > MAX_SECRET_AGE)
}

/// Deletes the finished logs that are too many, or have kept a secret for too long. The next apply tries again after a
/// failure, which is no reason to fail this one.
pub fn prune() {
    if let Err(error) = try_prune() {
        ::log::warn!("cannot prune {FOLDER}: {error:#}");
    }
}

fn try_prune() -> Result<()> {
    let closed: Vec<_> = Log::list()?
        .into_iter()
        .filter(|(_, is_open)| !is_open)
        .map(|(number, _)| number)
        .collect();
    // Logs are undone newest first, so those before a deleted one are of no use.
    let mut first_kept = closed.len().saturating_sub(MAX_LOGS);
    let mut kept = Vec::new();
    for (index, &number) in closed.iter().enumerate().skip(first_kept) {
        let log = Log::read(number, false).ok().flatten();
        let may_hold_secret = log
            .as_ref()
            .is_none_or(|log| log.files.iter().any(FileRecord::held_secret));
        if may_hold_secret && is_too_old_for_secrets(&path_of(number, CLOSED))? {
            first_kept = index + 1;
            kept.clear();
        } else {
            kept.extend(log);
        }
    }
    for &number in &closed[..first_kept] {
        super::history::keep_data_dirs(Log::read(number, false).ok().flatten().as_slice())?;
        Entry::Absent.write(&path_of(number, CLOSED))?;
    }
    kept.iter_mut().try_for_each(Log::forget_removed_keys)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_of_format_1_opens() {
        let log: Log = stored::parse(include_bytes!("../../tests/stored/undo-1.json"), FORMAT).unwrap();
        let before: Vec<_> = log
            .files
            .iter()
            .map(|record| record.before.fingerprint()[..5].to_owned())
            .collect();
        assert_eq!(before, ["sha25", "link:", "absen"]);
        assert_eq!(
            (log.files[0].before.content(), log.host_name.as_deref()),
            (Some(&b"debian\n"[..]), Some("debian"))
        );
        assert_eq!((log.folders.len(), log.sysctls.len(), log.swap_areas.len()), (2, 1, 1));
        assert!(log.added_etcd_user && log.restarted_containerd);
        assert_eq!((log.firewall_added.len(), log.firewall_removed.len()), (1, 1));
    }

    #[test]
    fn a_later_format_is_refused() {
        assert!(
            stored::parse::<Log>(br#"{"format": 2, "files": 1}"#, FORMAT)
                .err()
                .unwrap()
                .to_string()
                .contains("format 2")
        );
    }
}
