//! Flushes files and folders to disk.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::files::parent_folder;
use crate::parallel;

/// With more paths than this, it is faster to sync each filesystem once than to sync each path.
pub(super) const MAX_SEPARATE_SYNCS: usize = 200;
/// How many syncs run at the same time. Concurrent syncs share one flush of the disk.
const SYNC_THREADS: usize = 8;

/// Syncs the folder that contains `path`, which makes the creation, renaming or deletion of `path` durable.
pub fn sync_parent_folder(path: &Path) -> io::Result<()> {
    sync_path(parent_folder(path))
}

/// Syncs many files or folders.
pub(super) fn sync_paths(paths: BTreeSet<PathBuf>) -> Result<()> {
    #[cfg(target_os = "linux")]
    if paths.len() > MAX_SEPARATE_SYNCS {
        return sync_filesystems(&paths);
    }

    let paths = Vec::from_iter(paths);
    parallel::map(&paths, SYNC_THREADS, |path| {
        sync_path(path).with_context(|| cannot_sync(path))
    })?;
    Ok(())
}

fn sync_path(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Calls `syncfs` once for each filesystem that has any of the paths.
#[cfg(target_os = "linux")]
fn sync_filesystems(paths: &BTreeSet<PathBuf>) -> Result<()> {
    use std::os::unix::fs::MetadataExt;

    let mut synced_devices = BTreeSet::new();
    for path in paths {
        let context = || cannot_sync(path);
        let file = File::open(path).with_context(context)?;
        let device = file.metadata().with_context(context)?.dev();
        if synced_devices.insert(device) {
            nix::unistd::syncfs(&file)
                .map_err(io::Error::from)
                .with_context(context)?;
        }
    }
    Ok(())
}

/// Returns the context for an error while syncing `path`.
pub(super) fn cannot_sync(path: &Path) -> String {
    format!("cannot sync {}", path.display())
}
