//! Reading and locking files without hanging on them.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::exit::Exit;
use crate::output::tell;

/// No file that joinwright reads whole is larger.
pub const LARGEST_FILE: u64 = 16 << 20;

/// Reads a whole file. A pipe with no writer reads as empty, and an endless device is refused.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let too_large = || io::Error::other(format!("it is larger than the limit of {} MiB", LARGEST_FILE >> 20));
    let file = OpenOptions::new()
        .read(true)
        .custom_flags(OFlag::O_NONBLOCK.bits())
        .open(path)?;
    let metadata = file.metadata()?;
    if metadata.len() > LARGEST_FILE {
        return Err(too_large());
    }
    if metadata.file_type().is_fifo() {
        fcntl(&file, FcntlArg::F_SETFL(OFlag::empty()))?;
    }
    let mut bytes = Vec::new();
    file.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST_FILE {
        Err(too_large())
    } else {
        Ok(bytes)
    }
}

/// Turns "there is no such file" into `None`, and keeps every other error.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) => Err(error),
    }
}

pub fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    if_present(read(path)).with_context(|| format!("cannot read {}", path.display()))
}

/// The names in a folder, sorted. A missing folder is empty.
pub fn list(folder: &Path) -> Result<Vec<std::ffi::OsString>> {
    let names = || -> io::Result<Vec<_>> {
        let entries = if_present(folder.read_dir())?.into_iter().flatten();
        entries.map(|entry| entry.map(|entry| entry.file_name())).collect()
    };
    let mut names = names().with_context(|| format!("cannot list {}", folder.display()))?;
    names.sort();
    Ok(names)
}

/// The folder that holds `path`; `.` for a bare name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// Keeps other runs out until it is dropped, or the process dies.
#[must_use]
pub struct Turn {
    _held: File,
}

pub fn wait_for_turn(path: &Path) -> Result<Turn> {
    const PATIENCE: Duration = Duration::from_secs(120);
    let cannot = || format!("cannot lock {}", path.display());
    let file = File::open(path).with_context(cannot)?;
    let mut waiting_since = None;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(Turn { _held: file }),
            Err(TryLockError::Error(error)) => return Err(error).with_context(cannot),
            Err(TryLockError::WouldBlock) => {}
        }
        let since = waiting_since.get_or_insert_with(|| {
            tell(&format!("waiting for another run that has locked {}", path.display()));
            Instant::now()
        });
        if since.elapsed() > PATIENCE {
            return Err(Exit::Undetermined.error(format!("another run still holds {}. Try again.", path.display())));
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn special_files_do_not_hang() {
        let folder = tempfile::tempdir().unwrap();
        let pipe = folder.path().join("pipe");
        nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
        assert_eq!(read(&pipe).unwrap(), b"");
        assert!(read(Path::new("/dev/zero")).unwrap_err().to_string().contains("16 MiB"));
    }
}
