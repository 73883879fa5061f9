//! The hidden temporary files next to a file that is being replaced: its new content, and a backup of its old content.
//!
//! Their names are the same on every run, so a run can clean up what a killed run left behind.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use joinwright_model::bundle::FileMode;

use crate::files::none_if_missing;

const STAGING_SUFFIX: &str = ".joinwright-new";
const BACKUP_SUFFIX: &str = ".joinwright-old";

/// Returns the path to which the new content of `path` is written, before it is renamed to `path`.
pub fn staging_path(path: &Path) -> PathBuf {
    hidden_sibling(path, STAGING_SUFFIX)
}

/// Returns the path at which a `Batch` keeps the old content of `path` until its commit has succeeded.
pub(super) fn backup_path(path: &Path) -> PathBuf {
    hidden_sibling(path, BACKUP_SUFFIX)
}

fn hidden_sibling(path: &Path, suffix: &str) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    path.with_file_name(format!(".{name}{suffix}"))
}

/// Returns the temporary files that a killed process may have left next to `path`.
pub fn temporary_paths(path: &Path) -> [PathBuf; 2] {
    [staging_path(path), backup_path(path)]
}

/// Whether `path` is one of the `temporary_paths` of some file.
pub fn is_temporary(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with('.') && (name.ends_with(STAGING_SUFFIX) || name.ends_with(BACKUP_SUFFIX))
}

/// Writes `content` to the staging path of `path`, without syncing it. `owner` is a user id and a group id.
///
/// The file is private until it has its content and its owner.
pub(super) fn write_staging_file(
    path: &Path,
    content: &[u8],
    mode: FileMode,
    owner: Option<(u32, u32)>,
) -> io::Result<File> {
    let staged_path = staging_path(path);
    let mut file = match create_private_file(&staged_path) {
        Ok(file) => file,
        Err(_) => {
            // A killed run may have left the file behind.
            none_if_missing(fs::remove_file(&staged_path))?;
            create_private_file(&staged_path)?
        }
    };

    file.write_all(content)?;
    if let Some((user, group)) = owner {
        fchown(&file, Some(user), Some(group))?;
    }
    file.set_permissions(Permissions::from_mode(mode.0))?;
    Ok(file)
}

fn create_private_file(path: &Path) -> io::Result<File> {
    OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(FileMode::PRIVATE.0)
        .open(path)
}

/// Returns the context for an error while writing `path`.
pub(super) fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
