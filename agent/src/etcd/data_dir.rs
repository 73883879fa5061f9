//! Reads the data directory of an etcd member on this host, and moves old data aside.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};

use super::snapshot::file_timestamp;
use super::wal::{self, StoredIds};
use crate::host::files;

/// How much of a WAL file is read to find its metadata record.
const WAL_HEADER_BYTES: u64 = 4096;

/// Where a member keeps its data. Both are paths on the host, even if etcd runs in a container.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct DataDirs {
    /// etcd's `data-dir`.
    pub data: String,
    /// The directory of the write-ahead log (WAL).
    pub wal: String,
}

impl DataDirs {
    /// The directories of a member that does not set `wal-dir`.
    pub fn with_default_wal(data_dir: &str) -> Self {
        Self {
            data: data_dir.to_owned(),
            wal: format!("{data_dir}/member/wal"),
        }
    }

    pub fn member_dir(&self) -> String {
        format!("{}/member", self.data)
    }

    pub fn database_file(&self) -> String {
        format!("{}/member/snap/db", self.data)
    }

    /// Whether `wal-dir` puts the WAL outside the member's directory.
    pub fn has_separate_wal(&self) -> bool {
        !Path::new(&self.wal).starts_with(self.member_dir())
    }

    /// Returns the path of the newest WAL file, if there is one.
    pub fn newest_wal_file(&self) -> Result<Option<String>> {
        let newest = files::list_names(&self.wal)?
            .into_iter()
            .rfind(|name| name.ends_with(".wal"));
        Ok(newest.map(|name| format!("{}/{name}", self.wal)))
    }

    /// Reads the cluster's and the member's id from the WAL. `None` means no WAL, so etcd would start as a new member.
    pub fn read_stored_ids(&self) -> Result<Option<StoredIds>> {
        let Some(path) = self.newest_wal_file()? else {
            return Ok(None);
        };

        let mut header = Vec::new();
        File::open(&path)
            .and_then(|file| file.take(WAL_HEADER_BYTES).read_to_end(&mut header))
            .with_context(|| format!("cannot read {path}"))?;

        let ids = wal::parse_ids(&header).with_context(|| format!("{path} is not a valid etcd write-ahead log"))?;
        Ok(Some(ids))
    }

    /// Returns a lower bound for the member's raft index, from the names of its WAL and snapshot files.
    pub fn raft_index_lower_bound(&self) -> Result<u64> {
        let mut names = files::list_names(&self.wal)?;
        names.extend(files::list_names(&format!("{}/member/snap", self.data))?);

        let indexes = names.iter().filter_map(|name| raft_index_in_file_name(name));
        Ok(indexes.max().unwrap_or(0))
    }
}

/// Parses the index out of `SEQUENCE-INDEX.wal` or `TERM-INDEX.snap`.
fn raft_index_in_file_name(name: &str) -> Option<u64> {
    let index = name.split(['-', '.']).nth(1)?;
    u64::from_str_radix(index, 16).ok()
}

/// Lists the directories in which an earlier start of etcd has left files.
///
/// A separate WAL directory is listed last, and so is moved last. If the move is interrupted, the WAL is still in
/// place, which shows the next run that the host still has old data.
pub fn list_old_data(dirs: &DataDirs) -> Result<Vec<String>> {
    let member_dir = dirs.member_dir();
    let has_separate_wal = dirs.has_separate_wal() && !files::list_names(&dirs.wal)?.is_empty();

    let mut paths = Vec::new();
    if files::exists(&member_dir)? {
        paths.push(member_dir);
    }
    if has_separate_wal {
        paths.push(dirs.wal.clone());
    }
    Ok(paths)
}

/// Renames each directory of old data to `NAME.aside-TIME`, which keeps it on the same disk. Returns the new paths.
pub fn move_old_data_aside(dirs: &DataDirs) -> Result<Vec<String>> {
    list_old_data(dirs)?.iter().map(|path| move_aside(path)).collect()
}

/// Renames one directory to `NAME.aside-TIME`, and returns the new path.
pub fn move_aside(path: &str) -> Result<String> {
    let new_path = format!("{path}.aside-{}", file_timestamp());
    files::rename(path, &new_path)?;
    Ok(new_path)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_wal_directory_whose_name_starts_with_member_is_separate() {
        let folder = tempfile::tempdir().unwrap();
        let data = folder.path().display().to_string();
        let member = format!("{data}/member");
        let wal = format!("{data}/member-wal");
        fs::create_dir(&member).unwrap();
        fs::create_dir(&wal).unwrap();
        fs::write(format!("{wal}/0.wal"), "").unwrap();

        let dirs = DataDirs { data, wal: wal.clone() };
        assert_eq!(list_old_data(&dirs).unwrap(), [member, wal]);
    }
}
