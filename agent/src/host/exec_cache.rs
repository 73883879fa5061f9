//! Caches the output of slow programs, for as long as the program and its input files do not change.
//!
//! The service and the commands share the cache through a file in /run.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use joinwright_common::durable;
use joinwright_model::bundle::FileMode;
use joinwright_model::paths::STATE_DIR;
use serde::{Deserialize, Serialize};

use super::exec;

/// This is also the service's `RuntimeDirectory`, which systemd deletes when the service stops.
const CACHE_DIR: &str = "/run/joinwright-agent";
const CACHE_FILE: &str = "/run/joinwright-agent/answers-1.json";
const ELF_MAGIC: &[u8; 4] = b"\x7fELF";

/// The cached outputs, by command line.
type Cache = BTreeMap<String, CachedOutput>;

/// A file's path and, if the file exists, its device, inode and ctime (seconds and nanoseconds).
type FileStamp = (String, Option<(u64, u64, i64, i64)>);

#[derive(Serialize, Deserialize)]
struct CachedOutput {
    /// The stamps that the program and its input files had. The output is valid while they stay the same.
    stamps: Vec<FileStamp>,
    text: String,
}

/// Returns a program's standard output, from the cache if possible.
///
/// The output must depend on nothing but the program, its arguments and `input_files`.
pub fn output(name: &str, arguments: &[&str], input_files: &[String]) -> Result<String> {
    let Some(executable) = exec::find_executable(name).filter(|path| is_cacheable_binary(path)) else {
        return exec::output(name, arguments);
    };
    let mut stamps = vec![read_stamp(&executable)];
    for path in input_files {
        stamps.push(read_stamp(Path::new(path)));
    }

    let command_line = format!("{name} {arguments:?}");
    if let Some(cached) = lock_cache().get(&command_line)
        && cached.stamps == stamps
    {
        return Ok(cached.text.clone());
    }

    let text = exec::output(name, arguments)?;
    let cached = CachedOutput {
        stamps,
        text: text.clone(),
    };
    let mut cache = lock_cache();
    cache.insert(command_line, cached);
    // On a host that joinwright does not manage, `check` leaves nothing behind.
    if Path::new(STATE_DIR).is_dir() {
        // A failure, as without root, is harmless: the next command only takes longer.
        let _ = write_cache_file(&cache);
    }
    Ok(text)
}

/// Locks this process's cache. On first use, it is loaded from the cache file.
fn lock_cache() -> MutexGuard<'static, Cache> {
    static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(|| Mutex::new(read_cache_file().unwrap_or_default()));
    CACHE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn read_cache_file() -> Option<Cache> {
    let json = std::fs::read(CACHE_FILE).ok()?;
    serde_json::from_slice(&json).ok()
}

fn write_cache_file(cache: &Cache) -> Result<()> {
    durable::create_folder_with_parents(Path::new(CACHE_DIR), FileMode::PRIVATE_FOLDER)?;
    let json = serde_json::to_vec(cache)?;
    let owner = None;
    durable::write(Path::new(CACHE_FILE), &json, FileMode::PRIVATE, owner)
}

fn read_stamp(path: &Path) -> FileStamp {
    let metadata = path.metadata().ok();
    let inode_and_ctime = metadata.map(|file| (file.dev(), file.ino(), file.ctime(), file.ctime_nsec()));
    (path.display().to_string(), inode_and_ctime)
}

/// Whether `path` is an ELF binary, and not a symlink to a binary with another name.
///
/// Only such a binary's output is cached. A script, or a launcher such as snap's, stays the same when the program
/// behind it changes.
fn is_cacheable_binary(path: &Path) -> bool {
    let mut magic = [0; 4];
    let read_result = File::open(path).and_then(|mut file| file.read_exact(&mut magic));
    if read_result.is_err() || magic != *ELF_MAGIC {
        return false;
    }
    path.canonicalize()
        .is_ok_and(|target| target.file_name() == path.file_name())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn output_is_cached_until_an_input_file_changes() {
        let folder = tempfile::tempdir().unwrap();
        let input = folder.path().join("config");
        let random_uuid = || output("cat", &["/proc/sys/kernel/random/uuid"], &[input.display().to_string()]).unwrap();

        let first = random_uuid();
        assert_eq!(random_uuid(), first);

        std::fs::write(&input, "").unwrap();
        assert_ne!(random_uuid(), first);
    }

    #[test]
    fn a_script_or_a_launcher_is_not_cached() {
        let folder = tempfile::tempdir().unwrap();
        let cat = exec::find_executable("cat").unwrap();

        let script = folder.path().join("script");
        std::fs::write(&script, "#!/bin/sh\n").unwrap();
        assert!(!is_cacheable_binary(&script));

        let launcher = folder.path().join("kubelet");
        symlink(&cat, &launcher).unwrap();
        assert!(!is_cacheable_binary(&launcher));

        let link_with_same_name = folder.path().join("cat");
        symlink(&cat, &link_with_same_name).unwrap();
        assert!(is_cacheable_binary(&link_with_same_name));
    }
}
