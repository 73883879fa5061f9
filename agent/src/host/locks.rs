//! The two file locks that keep commands from changing this host at the same time.
//!
//! The files to lock are in /run, so that they can be created even when the disk is full. Only root can open them, so
//! that no other user can hold a lock.

use std::fs::{File, OpenOptions, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use joinwright_common::files::{FileLock, wait_for_lock};
use joinwright_model::bundle::FileMode;

use super::user::is_root;

const HOST_LOCK: &str = "/run/joinwright.lock";
const BOOTSTRAP_LOCK: &str = "/run/joinwright-bootstrap.lock";

/// Takes the host lock, which is held for one set of changes, such as an `apply`. A dry run takes no lock.
pub fn lock_host(dry_run: bool) -> Result<Option<FileLock>> {
    if dry_run {
        return Ok(None);
    }
    let lock = acquire(HOST_LOCK, "Run the command with sudo, or with --dry-run.")?;
    Ok(Some(lock))
}

/// Takes the bootstrap lock, which is held for the whole of a `bootstrap`, a `converge` or a `reset`.
///
/// It is a separate lock because `bootstrap` takes and releases the host lock many times.
pub fn lock_bootstrap() -> Result<FileLock> {
    acquire(BOOTSTRAP_LOCK, "Run the command with sudo.")
}

/// Whether a command holds the bootstrap lock.
pub fn is_bootstrap_locked() -> bool {
    let Ok(file) = File::open(BOOTSTRAP_LOCK) else {
        return false;
    };
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
}

/// Creates the lock file if it is missing, and waits for the lock.
fn acquire(path: &str, advice_if_not_root: &str) -> Result<FileLock> {
    if !is_root() {
        bail!("only root can change the host. {advice_if_not_root}");
    }
    OpenOptions::new()
        .append(true)
        .create(true)
        .mode(FileMode::PRIVATE.0)
        .open(path)
        .with_context(|| format!("cannot create {path}"))?;
    wait_for_lock(Path::new(path))
}
