//! Deletes old undo logs, so that they neither pile up nor keep copies of secrets for long.
//!
//! An undo log has the old contents of the files that one `apply` changed, so that `rollback` can restore them. It is
//! *closed* once that apply has finished. Only closed logs are pruned.

use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::data_dir_history;
use super::undo_log::{FOLDER, FileRecord, UndoLog, UndoLogFile};
use crate::host::file_state::FileState;
use crate::host::files;

const MAX_CLOSED_LOGS: usize = 10;
/// How long a closed log may keep a key or a token.
const MAX_SECRET_AGE: Duration = Duration::from_secs(7 * 24 * 3600);
/// The bit of a file's mode that lets everyone read it.
const WORLD_READABLE: u32 = 0o004;

/// Deletes all but the newest `MAX_CLOSED_LOGS` closed logs, and any that has kept a secret for too long. The remaining
/// logs lose their copies of private keys that the host does not have any more.
///
/// A failure is only logged. It is no reason for the command to fail, and the next apply tries again.
pub fn prune_undo_logs() {
    if let Err(error) = try_prune() {
        log::warn!("cannot delete the old undo logs in {FOLDER}: {error:#}");
    }
}

fn try_prune() -> Result<()> {
    let mut closed_files = UndoLogFile::list()?;
    closed_files.retain(|file| !file.is_open);

    // Logs are rolled back newest first, so deleting a log makes all older logs useless. They are deleted too.
    let mut first_kept = closed_files.len().saturating_sub(MAX_CLOSED_LOGS);
    let mut kept_logs = Vec::new();
    for (index, &file) in closed_files.iter().enumerate().skip(first_kept) {
        let undo_log = file.read().ok().flatten();
        // An unreadable log may have a secret too.
        let may_have_secret = undo_log
            .as_ref()
            .is_none_or(|undo_log| undo_log.files.iter().any(has_secret));
        if may_have_secret && is_too_old_for_secrets(file)? {
            first_kept = index + 1;
            kept_logs.clear();
        } else {
            kept_logs.extend(undo_log);
        }
    }

    for file in &closed_files[..first_kept] {
        let undo_log = file.read().ok().flatten();
        // The log may be the last record of an earlier etcd data directory, which may still have data.
        data_dir_history::save_data_dir(undo_log.as_ref())?;
        FileState::Absent.write(&file.path())?;
    }
    for undo_log in &mut kept_logs {
        delete_copies_of_removed_keys(undo_log)?;
    }
    Ok(())
}

/// Whether the log was written more than `MAX_SECRET_AGE` ago.
///
/// A date that far in the future also counts. Otherwise a log that was written under a wrong clock might never expire.
fn is_too_old_for_secrets(file: UndoLogFile) -> Result<bool> {
    let modified = file.path().metadata()?.modified()?;
    let time_difference = match SystemTime::now().duration_since(modified) {
        Ok(age) => age,
        Err(in_future) => in_future.duration(),
    };
    Ok(time_difference > MAX_SECRET_AGE)
}

/// Rewrites a closed log without its copies of the private keys that have been removed from the host.
fn delete_copies_of_removed_keys(undo_log: &mut UndoLog) -> Result<()> {
    let removed_paths: Vec<_> = undo_log
        .files
        .extract_if(.., |record| is_removed_key(record))
        .map(|record| record.path)
        .collect();
    if removed_paths.is_empty() {
        return Ok(());
    }
    undo_log.removed_keys.extend(removed_paths);
    undo_log.save_closed()
}

/// Whether the record has a copy of a private key that its apply removed, or whose file is gone by now.
fn is_removed_key(record: &FileRecord) -> bool {
    if !record.kind.is_credential() || !has_private_key(record) {
        return false;
    }
    // `written` has the fingerprints of what the apply wrote, oldest first.
    let was_removed_by_apply = record.written.last() == Some(&FileState::Absent.fingerprint());
    was_removed_by_apply || matches!(files::exists(&record.path), Ok(false))
}

/// Whether the record has a copy of a private key, or of a file that not everyone may read.
///
/// The second case covers kubeadm's config, which may have a token.
fn has_secret(record: &FileRecord) -> bool {
    let was_private = matches!(&record.before, FileState::File { access, .. } if access.mode.0 & WORLD_READABLE == 0);
    was_private || has_private_key(record)
}

fn has_private_key(record: &FileRecord) -> bool {
    let Some(content) = record.before.content() else {
        return false;
    };
    memchr::memmem::find(content, b"PRIVATE KEY-----").is_some()
}
