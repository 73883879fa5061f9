//! Unpacks a snapshot beside etcd's data, and later moves the result into place.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;
use joinwright_common::durable;
use joinwright_common::files::{none_if_missing, parent_folder};
use joinwright_model::bundle::FileMode;

use super::snapshot::{Snapshot, is_member_database, verified_hash};
use super::tool::RestoreTool;
use crate::etcd::Id;
use crate::etcd::data_dir::{DataDirs, move_aside};
use crate::etcd::local::{LocalMember, Supervisor};
use crate::etcd::snapshot::{MIN_FREE_BYTES, file_timestamp};
use crate::host::{exec, files};

/// More than any etcd can write in a second.
const REVISIONS_PER_SECOND: u64 = 100_000;
/// The rise that etcd's guide recommends. It is used if this host's clock is behind.
const FALLBACK_REVISION_BUMP: u64 = 1_000_000_000;

/// Fails unless there is room for the restored data beside the old.
pub fn require_free_space(snapshot: &Snapshot, dirs: &DataDirs) -> Result<()> {
    // The margin also covers the write-ahead log, for which etcd reserves 128 MB.
    for (dir, needed) in [
        (&dirs.data, snapshot.bytes + MIN_FREE_BYTES),
        (&dirs.wal, MIN_FREE_BYTES),
    ] {
        let free = files::free_bytes(Path::new(dir))?;
        ensure!(
            free >= needed,
            "the disk of {dir} is too full: {} are free, and the restore needs {}, because it keeps the old data",
            HumanBytes(free),
            HumanBytes(needed)
        );
    }
    Ok(())
}

/// The folders in which the restored data waits. Each is on the same disk as its destination.
pub struct Staging<'a>(pub &'a DataDirs);

impl Staging<'_> {
    fn folder(&self) -> String {
        format!("{}/joinwright-restore", self.0.data)
    }

    fn separate_wal(&self) -> String {
        format!("{}.joinwright-restore", self.0.wal)
    }

    fn dirs(&self) -> DataDirs {
        DataDirs::with_default_wal(&format!("{}/data", self.folder()))
    }

    /// Has `tool` turn the snapshot into the data of a new cluster, whose only member is `member`. Returns its id.
    pub fn unpack(&self, snapshot: &Snapshot, tool: &RestoreTool, member: &LocalMember) -> Result<Id> {
        self.delete()?;
        for folder in [&self.0.data, &self.folder()] {
            durable::create_folder_with_parents(Path::new(folder), FileMode::PRIVATE_FOLDER)?;
        }
        tool.restore(&snapshot.path, &self.folder(), &restore_flags(snapshot, tool, member)?)?;
        if is_member_database(&snapshot.path) {
            ensure!(
                verified_hash(&snapshot.path)? == snapshot.sha256,
                "{} has changed while it was copied",
                snapshot.path.display()
            );
        }

        let staged = self.dirs();
        let ids = staged
            .read_stored_ids()?
            .context("the restored data has no write-ahead log")?;
        if let Supervisor::Unit { user, .. } = &member.supervisor {
            let owner = format!("{user}:");
            exec::run("chown", &["-R", &owner, &staged.member_dir()])?;
            exec::run("chown", &[&owner, &self.0.data])?;
        }
        if self.0.has_separate_wal() {
            let destination = self.separate_wal();
            durable::create_folder_with_parents(parent_folder(Path::new(&destination)), FileMode::PRIVATE_FOLDER)?;
            // Unlike a rename, `mv` can cross file systems.
            exec::run("mv", &["-T", &staged.wal, &destination])?;
            nix::unistd::syncfs(File::open(&destination)?)?;
        }
        nix::unistd::syncfs(File::open(self.folder())?)?;
        Ok(ids.cluster)
    }

    /// Moves into place what is still waiting. etcd must be stopped.
    pub fn install(&self) -> Result<()> {
        for (staged, destination) in [
            (self.dirs().member_dir(), self.0.member_dir()),
            (self.separate_wal(), self.0.wal.clone()),
        ] {
            if !files::exists(&staged)? {
                continue;
            }
            // Someone may have started etcd since the old data was moved.
            if !files::list_names(&destination)?.is_empty() {
                move_aside(&destination)?;
            }
            files::rename(&staged, &destination)?;
        }
        self.delete()
    }

    pub fn delete(&self) -> Result<()> {
        for folder in [self.folder(), self.separate_wal()] {
            none_if_missing(fs::remove_dir_all(&folder)).with_context(|| format!("cannot delete {folder}"))?;
        }
        Ok(())
    }
}

fn restore_flags(snapshot: &Snapshot, tool: &RestoreTool, member: &LocalMember) -> Result<Vec<String>> {
    let name = member.config.name();
    let peer_url = member.peer_url()?;
    let mut flags = vec![
        format!("--name={name}"),
        format!("--initial-advertise-peer-urls={peer_url}"),
        format!("--initial-cluster={name}={peer_url}"),
        // A new token gives a new cluster id, so that no old member can connect.
        format!("--initial-cluster-token=restored-{}", file_timestamp()),
    ];
    if tool.can_raise_revision {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let bump = revision_bump(snapshot.contents.revision, since_1970);
        flags.extend([format!("--bump-revision={bump}"), "--mark-compacted".to_owned()]);
    }
    if is_member_database(&snapshot.path) {
        flags.push("--skip-hash-check".to_owned());
    }
    Ok(flags)
}

/// Returns how much to add to the snapshot's revision, so that it ends above every revision that a client has seen.
///
/// A fixed amount would not do: a second restore of the same snapshot would end below the first one's later writes.
/// So the new revision comes from the clock.
fn revision_bump(snapshot_revision: u64, since_1970: Duration) -> u64 {
    let wanted_revision = since_1970.as_secs().saturating_mul(REVISIONS_PER_SECOND);
    match wanted_revision.saturating_sub(snapshot_revision) {
        0 => FALLBACK_REVISION_BUMP,
        bump => bump,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn restored_revision(snapshot_revision: u64, seconds: u64) -> u64 {
        snapshot_revision + revision_bump(snapshot_revision, Duration::from_secs(1_900_000_000 + seconds))
    }

    #[test]
    fn each_restore_ends_above_the_writes_that_followed_the_one_before() {
        let writes_in_a_minute = 60 * 50_000;
        let after_first = restored_revision(500, 0) + writes_in_a_minute;
        let after_second = restored_revision(after_first, 60) + writes_in_a_minute;
        assert!(restored_revision(500, 60) > after_first);
        assert!(restored_revision(500, 120) > after_second);
    }

    #[test]
    fn a_clock_that_is_behind_still_raises_the_revision() {
        assert_eq!(revision_bump(500, Duration::ZERO), FALLBACK_REVISION_BUMP);
    }
}
