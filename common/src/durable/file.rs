//! Writes or deletes one file atomically. The change is on disk when the function returns.

use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result};
use joinwright_model::bundle::FileMode;

use super::staging::{cannot_write, staging_path, write_staging_file};
use super::sync::sync_parent_folder;
use crate::files::none_if_missing;

const SELINUX_LABEL_ATTRIBUTE: &str = "security.selinux";

/// Creates or replaces the file at `path`. `owner` is a user id and a group id.
pub fn write(path: &Path, content: &[u8], mode: FileMode, owner: Option<(u32, u32)>) -> Result<()> {
    let result = stage_and_rename(path, content, mode, owner);
    if result.is_err() {
        let _ = fs::remove_file(staging_path(path));
    }
    result.with_context(|| cannot_write(path))
}

fn stage_and_rename(path: &Path, content: &[u8], mode: FileMode, owner: Option<(u32, u32)>) -> io::Result<()> {
    let staged_path = staging_path(path);
    let staged_file = write_staging_file(path, content, mode, owner)?;

    // A new file inherits its folder's SELinux label, which is the wrong one for /etc/hosts and /etc/hostname.
    if let Ok(Some(old_label)) = xattr::get(path, SELINUX_LABEL_ATTRIBUTE) {
        let _ = xattr::set(&staged_path, SELINUX_LABEL_ATTRIBUTE, &old_label);
    }

    staged_file.sync_all()?;
    fs::rename(&staged_path, path)?;
    sync_parent_folder(path)
}

/// Deletes the file at `path`, if it exists.
pub fn remove(path: &Path) -> Result<()> {
    let result = fs::remove_file(path).and_then(|()| sync_parent_folder(path));
    none_if_missing(result).with_context(|| format!("cannot delete {}", path.display()))?;
    Ok(())
}
