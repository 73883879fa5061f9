//! Reads the host's configuration files, and merges drop-in folders as systemd does.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use joinwright_common::durable;
use joinwright_common::files::{list_folder, none_if_missing, read_if_present};
use joinwright_model::text_file::TextFile;

/// The folders under which systemd and similar programs look for configuration, highest priority first.
const CONFIG_ROOTS: [&str; 5] = ["/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"];

/// Reads a text file, or returns `None` if it does not exist.
///
/// Bytes that are not UTF-8 are replaced, so the text must not be written back.
pub fn read_text(path: &str) -> Result<Option<TextFile>> {
    let bytes = read_if_present(Path::new(path))?;
    Ok(bytes.map(|bytes| TextFile::new(path, String::from_utf8_lossy(&bytes))))
}

/// Reads a file that holds one value, as those in /proc and /sys do, and trims it. Returns `None` if it does not exist.
pub fn read_value(path: &str) -> Result<Option<String>> {
    Ok(read_text(path)?.map(|file| file.text.trim().to_owned()))
}

/// Reads a text file that must exist.
pub fn read_required(path: &str) -> Result<TextFile> {
    read_text(path)?.with_context(|| format!("there is no {path}"))
}

/// Whether `path` exists. Unlike `Path::exists`, this returns an error if it cannot tell, as when permission is denied.
pub fn exists(path: &str) -> Result<bool> {
    let metadata = none_if_missing(Path::new(path).metadata()).with_context(|| format!("cannot look for {path}"))?;
    Ok(metadata.is_some())
}

/// Returns the time since a file was modified. A time in the future comes from a wrong clock, and gives `None`.
pub fn time_since_modified(path: &str) -> Option<Duration> {
    let modified = Path::new(path).metadata().ok()?.modified().ok()?;
    modified.elapsed().ok()
}

/// Returns the sorted names of a folder's entries. A folder that does not exist counts as empty.
pub fn list_names(folder: &str) -> Result<Vec<String>> {
    let entries = list_folder(Path::new(folder))?;
    Ok(entries.iter().map(|name| name.to_string_lossy().into_owned()).collect())
}

/// Renames a file or a folder, and syncs both parent folders.
pub fn rename(from: &str, to: &str) -> Result<()> {
    std::fs::rename(from, to)
        .and_then(|()| durable::sync_parent_folder(Path::new(to)))
        .and_then(|()| durable::sync_parent_folder(Path::new(from)))
        .with_context(|| format!("cannot move {from} to {to}"))
}

/// Returns the free space on the file system that has `path`, or will have it once it is created.
pub fn free_bytes(path: &Path) -> Result<u64> {
    let existing = path.ancestors().find(|path| path.exists()).unwrap_or(path);
    let disk = nix::sys::statvfs::statvfs(existing)?;
    Ok(disk.blocks_available().saturating_mul(disk.fragment_size()))
}

/// Returns the paths at which systemd and similar programs look for `name`, highest priority first.
pub fn search_paths(name: &str) -> Vec<String> {
    CONFIG_ROOTS.iter().map(|root| format!("{root}/{name}")).collect()
}

/// Reads the files in `folders` whose names end in `suffix`, sorted by name.
///
/// If two folders have a file of the same name, the earlier folder's is used. A symlink to /dev/null reads as an empty
/// file, and so masks the later folder's file.
pub fn read_drop_ins(folders: &[String], suffix: &str) -> Result<Vec<TextFile>> {
    let mut files_by_name = BTreeMap::new();
    for folder in folders {
        for name in list_names(folder)? {
            if !name.ends_with(suffix) || name.starts_with('.') || files_by_name.contains_key(&name) {
                continue;
            }
            let path = format!("{folder}/{name}");
            if Path::new(&path).is_dir() {
                continue;
            }
            if let Some(file) = read_text(&path)? {
                files_by_name.insert(name, file);
            }
        }
    }
    Ok(files_by_name.into_values().collect())
}

/// Reads the file `name` from the first search path that has it, followed by the drop-ins in `NAME.d/*.conf`.
pub fn read_with_drop_ins(name: &str) -> Result<Vec<TextFile>> {
    let mut files = Vec::new();
    for path in search_paths(name) {
        if let Some(main_file) = read_text(&path)? {
            files.push(main_file);
            break;
        }
    }
    let drop_in_folders = search_paths(&format!("{name}.d"));
    files.extend(read_drop_ins(&drop_in_folders, ".conf")?);
    Ok(files)
}

/// Returns the path that a symlink finally points to. Any other path, and a broken symlink, is returned unchanged.
pub fn resolve_symlink(path: &str) -> String {
    if Path::new(path).is_symlink()
        && let Ok(target) = Path::new(path).canonicalize()
    {
        return target.to_string_lossy().into_owned();
    }
    path.to_owned()
}
