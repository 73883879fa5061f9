//! One change to this host at a time.

use std::fs::{File, OpenOptions, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use joinwright_common::files::{Turn, wait_for_turn};
use joinwright_model::bundle::Mode;

/// In /run, so that it can be made on a full disk; private, so that no other user can hold it.
const LOCK: &str = "/run/joinwright.lock";
const LONG_LOCK: &str = "/run/joinwright-bootstrap.lock";

/// A dry run needs none.
pub fn take(dry_run: bool) -> Result<Option<Turn>> {
    (!dry_run)
        .then(|| lock(LOCK, "with sudo, or with --dry-run"))
        .transpose()
}

/// Held for all of `bootstrap`, which takes the other turn many times, and of `reset`.
pub fn take_long() -> Result<Turn> {
    lock(LONG_LOCK, "with sudo")
}

pub fn is_long_taken() -> bool {
    File::open(LONG_LOCK).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

fn lock(path: &str, how: &str) -> Result<Turn> {
    if !super::is_root() {
        bail!("only root can change the host. Run it {how}.");
    }
    let made = OpenOptions::new()
        .append(true)
        .create(true)
        .mode(Mode::PRIVATE.0)
        .open(path);
    made.with_context(|| format!("cannot make {path}"))?;
    wait_for_turn(Path::new(path))
}
