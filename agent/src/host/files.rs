//! The host's configuration files.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use joinwright_common::files::{if_present, list, read_if_present};
use joinwright_model::text_file::TextFile;

/// `None` if there is no such file. Bytes that are not UTF-8 are replaced, so the text is not for writing back.
pub fn text(path: &str) -> Result<Option<TextFile>> {
    Ok(read_if_present(Path::new(path))?.map(|bytes| TextFile::new(path, String::from_utf8_lossy(&bytes))))
}

/// A file that holds one value, as those in /proc and /sys do.
pub fn value(path: &str) -> Result<Option<String>> {
    Ok(text(path)?.map(|file| file.text.trim().to_owned()))
}

pub fn required(path: &str) -> Result<TextFile> {
    text(path)?.with_context(|| format!("there is no {path}"))
}

/// Unlike `Path::exists`, does not take "may not look" for "no".
pub fn exists(path: &str) -> Result<bool> {
    Ok(if_present(Path::new(path).metadata())
        .with_context(|| format!("cannot look for {path}"))?
        .is_some())
}

pub fn names(folder: &str) -> Result<Vec<String>> {
    Ok(list(Path::new(folder))?
        .iter()
        .map(|name| name.to_string_lossy().into_owned())
        .collect())
}

/// The folders that systemd and its kin search for `name`, the one that wins first.
pub fn search_path(name: &str) -> Vec<String> {
    ["/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"]
        .iter()
        .map(|top| format!("{top}/{name}"))
        .collect()
}

/// The files with this ending, in the order of their names. Of two with one name, the earlier folder's counts.
/// A link to /dev/null reads as empty, which is how it masks.
pub fn merged(folders: &[String], ending: &str) -> Result<Vec<TextFile>> {
    let mut found = BTreeMap::new();
    for folder in folders {
        for name in names(folder)?
            .into_iter()
            .filter(|name| name.ends_with(ending) && !name.starts_with('.'))
        {
            let path = format!("{folder}/{name}");
            if !found.contains_key(&name) && !Path::new(&path).is_dir() {
                found.extend(text(&path)?.map(|file| (name, file)));
            }
        }
    }
    Ok(found.into_values().collect())
}

/// A main file from the first folder that has it, then its drop-ins.
pub fn with_drop_ins(name: &str) -> Result<Vec<TextFile>> {
    let main = search_path(name)
        .iter()
        .find_map(|path| text(path).transpose())
        .transpose()?;
    Ok(main
        .into_iter()
        .chain(merged(&search_path(&format!("{name}.d")), ".conf")?)
        .collect())
}

/// Where a link leads; any other path as it is.
pub fn real_path(path: &str) -> String {
    let real = Path::new(path)
        .canonicalize()
        .ok()
        .filter(|_| Path::new(path).is_symlink());
    real.map_or_else(|| path.to_owned(), |real| real.to_string_lossy().into_owned())
}
