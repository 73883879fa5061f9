//! Creates folders with exact permissions, whatever the umask is.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use joinwright_model::bundle::FileMode;

use super::sync::{cannot_sync, sync_parent_folder};

/// Creates one folder with exactly `mode`. It fails if the folder exists, and it does not sync.
pub fn create_folder(folder: &Path, mode: FileMode) -> Result<()> {
    let cannot_create = || format!("cannot make the folder {}", folder.display());
    DirBuilder::new()
        .mode(mode.0)
        .create(folder)
        .with_context(cannot_create)?;
    // The umask may have cleared some of the bits.
    set_mode(folder, mode).with_context(cannot_create)
}

/// Creates `folder` with `mode` if it is missing, and any missing parents with mode 0755. Each is synced to disk.
pub fn create_folder_with_parents(folder: &Path, mode: FileMode) -> Result<()> {
    for missing in missing_folders(folder) {
        let is_parent = missing != folder;
        create_folder(missing, if is_parent { FileMode::PUBLIC_FOLDER } else { mode })?;
        sync_parent_folder(missing).with_context(|| cannot_sync(missing))?;
    }
    Ok(())
}

/// Sets the permission bits of a file or a folder.
pub fn set_mode(path: &Path, mode: FileMode) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode.0))
}

/// Returns the folders that must be created for `folder` to exist, the outermost first.
pub fn missing_folders(folder: &Path) -> Vec<&Path> {
    let mut missing: Vec<_> = folder
        .ancestors()
        .take_while(|ancestor| !ancestor.as_os_str().is_empty() && !ancestor.is_dir())
        .collect();
    missing.reverse();
    missing
}
