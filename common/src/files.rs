//! Reads, lists and locks files, with limits on size and time so that the program does not hang on them.

use std::ffi::OsString;
use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::exit::Exit;
use crate::output::print_stderr;

/// The size limit for any file that joinwright reads into memory, in bytes.
pub const MAX_FILE_SIZE: u64 = 16 << 20;

const LOCK_TIMEOUT: Duration = Duration::from_secs(120);
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// Reads a whole file. A named pipe with no writer reads as empty, and an endless device fails at the size limit.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let too_large = || io::Error::other(format!("it is larger than the limit of {} MiB", MAX_FILE_SIZE >> 20));

    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    let file = OpenOptions::new()
        .read(true)
        .custom_flags(OFlag::O_NONBLOCK.bits())
        .open(path)?;
    let metadata = file.metadata()?;
    if metadata.len() > MAX_FILE_SIZE {
        return Err(too_large());
    }
    if metadata.file_type().is_fifo() {
        // If the pipe has a writer, the read must wait for its data.
        fcntl(&file, FcntlArg::F_SETFL(OFlag::empty()))?;
    }

    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    file.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_SIZE {
        return Err(too_large());
    }
    Ok(bytes)
}

/// Turns the error for a path that does not exist into `Ok(None)`, and keeps every other error.
pub fn none_if_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Reads a whole file, or returns `None` if it does not exist.
pub fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    none_if_missing(read(path)).with_context(|| format!("cannot read {}", path.display()))
}

/// Returns the sorted names of a folder's entries. A folder that does not exist counts as empty.
pub fn list_folder(folder: &Path) -> Result<Vec<OsString>> {
    let cannot_list = || format!("cannot list {}", folder.display());
    let Some(entries) = none_if_missing(folder.read_dir()).with_context(cannot_list)? else {
        return Ok(Vec::new());
    };

    let mut names = Vec::new();
    for entry in entries {
        names.push(entry.with_context(cannot_list)?.file_name());
    }
    names.sort();
    Ok(names)
}

/// Returns the folder that contains `path`, which is `.` for a bare file name.
pub fn parent_folder(path: &Path) -> &Path {
    match path.parent() {
        Some(parent) if !parent.as_os_str().is_empty() => parent,
        _ => Path::new("."),
    }
}

/// An exclusive advisory lock on a file or a folder. It is released when it is dropped or the process ends.
#[must_use]
pub struct FileLock {
    _file: File,
}

/// Locks an existing file or folder.
///
/// If another process has the lock, this prints a message and waits for up to `LOCK_TIMEOUT`.
pub fn wait_for_lock(path: &Path) -> Result<FileLock> {
    let cannot_lock = || format!("cannot lock {}", path.display());
    let file = File::open(path).with_context(cannot_lock)?;
    if try_lock(&file).with_context(cannot_lock)? {
        return Ok(FileLock { _file: file });
    }

    print_stderr(&format!("waiting for another run that has locked {}", path.display()));
    let waiting_since = Instant::now();
    while waiting_since.elapsed() <= LOCK_TIMEOUT {
        std::thread::sleep(LOCK_RETRY_INTERVAL);
        if try_lock(&file).with_context(cannot_lock)? {
            return Ok(FileLock { _file: file });
        }
    }
    let message = format!(
        "another run still has {} locked. Try again when it has finished.",
        path.display()
    );
    Err(Exit::Undetermined.error(message))
}

/// Takes the lock and returns true, or returns false if another process has it.
fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_a_pipe_or_an_endless_device_does_not_hang() {
        let folder = tempfile::tempdir().unwrap();
        let pipe = folder.path().join("pipe");
        nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
        assert_eq!(read(&pipe).unwrap(), b"");
        assert!(read(Path::new("/dev/zero")).unwrap_err().to_string().contains("16 MiB"));
    }
}
