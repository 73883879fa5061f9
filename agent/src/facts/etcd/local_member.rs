//! Reads the facts about this host's etcd member: its settings, its data, its disk and its snapshots.

use std::ffi::CString;
use std::fs::Metadata;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use joinwright_common::files::none_if_missing;
use joinwright_model::names::EtcdMode;
use joinwright_model::paths::SNAPSHOT_TIMER;
use nix::unistd::{Gid, Uid, User, getgrouplist};

use crate::etcd::data_dir::DataDirs;
use crate::etcd::local::{LocalMember, Supervisor};
use crate::etcd::snapshot::SnapshotSeries;
use crate::etcd::wal::StoredIds;
use crate::facts::{FactError, FactResult, Facts};
use crate::host::files;
use crate::host::mounts::{self, Mount};

/// The disk test stops after this many writes, or after [`MAX_DISK_TEST_DURATION`].
const MAX_DISK_TEST_WRITES: usize = 100;
const MAX_DISK_TEST_DURATION: Duration = Duration::from_secs(1);
/// About the size of one of etcd's appends to its write-ahead log.
const DISK_TEST_WRITE_BYTES: usize = 2300;

/// What the member's data directory contains.
#[derive(Default)]
pub struct DataDirContents {
    pub dirs: DataDirs,
    /// The names of the files and directories in the data directory.
    pub entries: Vec<String>,
    /// The ids in the write-ahead log, or `None` if there is no data.
    pub stored_ids: Option<StoredIds>,
}

/// The permissions of the member's data directory, and the disk that it is on.
#[derive(Default)]
pub struct DataDirStorage {
    /// The directory's permission bits, or `None` if it does not exist.
    pub mode: Option<u32>,
    /// The user that etcd runs as.
    pub user: String,
    /// Each path that etcd needs to write but has no permission for, with the name of its owner.
    pub unwritable_paths: Vec<(String, String)>,
    pub mount: Option<Mount>,
    /// Why the data or the write-ahead log may not be visible, such as a disk that is not mounted.
    pub reason_data_may_be_hidden: Option<String>,
}

/// Reads the member's settings. Returns `None` if etcd is external, or its unit or static pod is not installed yet.
pub fn read_settings(facts: &Facts) -> FactResult<Option<LocalMember>> {
    Ok(match facts.expected.etcd.mode {
        EtcdMode::Stacked => LocalMember::from_static_pod()?,
        EtcdMode::Systemd => LocalMember::from_installed_unit()?,
        EtcdMode::External => None,
    })
}

/// Returns the expected data directory and its WAL directory, or `None` if this host is not expected to have one.
///
/// If etcd's settings name another data directory, they are ignored here. The check `etcd.config` reports the mismatch.
pub fn expected_data_dirs(facts: &Facts) -> Option<DataDirs> {
    let data_dir = facts.expected.etcd.data_dir.as_ref()?.as_str();
    let configured_dirs = facts
        .etcd_settings()
        .ok()
        .and_then(|member| member.as_ref()?.data_dirs());
    match configured_dirs {
        Some(dirs) if dirs.data == data_dir => Some(dirs),
        _ => Some(DataDirs::with_default_wal(data_dir)),
    }
}

/// Reads the expected data directory. The result is empty if this host is not expected to have one.
pub fn read_data_dir(facts: &Facts) -> FactResult<DataDirContents> {
    let Some(dirs) = expected_data_dirs(facts) else {
        return Ok(DataDirContents::default());
    };
    Ok(DataDirContents {
        entries: files::list_names(&dirs.data)?,
        stored_ids: dirs.read_stored_ids()?,
        dirs,
    })
}

/// Reads the data directory's permissions, and finds its disk.
pub fn read_storage(facts: &Facts) -> FactResult<DataDirStorage> {
    let dirs = &facts.etcd_data()?.dirs;
    let user = etcd_user_name(facts);
    let account = User::from_name(&user).map_err(FactError::new)?;

    let metadata = none_if_missing(Path::new(&dirs.data).metadata())?;
    let unwritable = match account {
        Some(account) if !account.uid.is_root() => find_unwritable_paths(dirs, &account)?,
        _ => Vec::new(),
    };
    let mount = mounts::find_mount(&dirs.data)?;
    let reason_data_may_be_hidden = match mounts::reason_data_may_be_hidden(&dirs.data)? {
        Some(reason) => Some(reason),
        None => mounts::reason_data_may_be_hidden(&dirs.wal)?,
    };

    Ok(DataDirStorage {
        mode: metadata.map(|metadata| metadata.mode() & 0o777),
        user,
        unwritable_paths: unwritable,
        mount,
        reason_data_may_be_hidden,
    })
}

/// Returns the `User=` of etcd's unit, or root if there is no readable unit.
fn etcd_user_name(facts: &Facts) -> String {
    if let Ok(Some(member)) = facts.etcd_settings()
        && let Supervisor::Unit { user, .. } = &member.supervisor
    {
        return user.clone();
    }
    "root".to_owned()
}

/// Returns each existing path that etcd needs to write but `user` has no permission for, with the name of its owner.
fn find_unwritable_paths(dirs: &DataDirs, user: &User) -> Result<Vec<(String, String)>> {
    let mut paths = vec![
        dirs.data.clone(),
        format!("{}/member", dirs.data),
        format!("{}/member/snap", dirs.data),
        format!("{}/member/snap/db", dirs.data),
        dirs.wal.clone(),
    ];
    paths.extend(dirs.newest_wal_file()?);

    let groups = getgrouplist(&CString::new(user.name.as_str())?, user.gid)?;
    let mut unwritable = Vec::new();
    for path in paths {
        let metadata =
            none_if_missing(Path::new(&path).metadata()).with_context(|| format!("cannot inspect {path}"))?;
        if let Some(metadata) = metadata
            && !may_write(user, &groups, &metadata)
        {
            let owner = User::from_uid(Uid::from_raw(metadata.uid()))?;
            let owner_name = owner.map_or(metadata.uid().to_string(), |owner| owner.name);
            unwritable.push((path, owner_name));
        }
    }
    Ok(unwritable)
}

/// Whether a file's mode lets `user` write it, as its owner, through one of its `groups`, or as anyone else.
fn may_write(user: &User, groups: &[Gid], file: &Metadata) -> bool {
    let write_bit = if file.uid() == user.uid.as_raw() {
        0o200
    } else if groups.contains(&Gid::from_raw(file.gid())) {
        0o020
    } else {
        0o002
    };
    file.mode() & write_bit != 0
}

/// Tests the disk of the write-ahead log with small appends like etcd's. Returns how long each sync took.
pub fn measure_sync_times(facts: &Facts) -> FactResult<Vec<Duration>> {
    let wal_dir = Path::new(&facts.etcd_data()?.dirs.wal);
    let existing_dir = wal_dir.ancestors().find(|dir| dir.is_dir()).unwrap_or(Path::new("/"));
    let times = time_synced_appends(existing_dir)
        .with_context(|| format!("cannot time writes in {}", existing_dir.display()))?;
    Ok(times)
}

/// Appends to a temporary file in `dir`, and times each sync. The file has no name, so nothing is left behind.
fn time_synced_appends(dir: &Path) -> std::io::Result<Vec<Duration>> {
    let mut file = tempfile::tempfile_in(dir)?;
    let test_start = Instant::now();
    let mut times = Vec::new();
    while times.len() < MAX_DISK_TEST_WRITES && test_start.elapsed() < MAX_DISK_TEST_DURATION {
        file.write_all(&[0; DISK_TEST_WRITE_BYTES])?;
        let sync_start = Instant::now();
        file.sync_data()?;
        times.push(sync_start.elapsed());
    }
    Ok(times)
}

/// Returns how long the snapshot timer has gone without saving a snapshot.
///
/// This is the age of the newest snapshot. Until there is one, it is the uptime or the age of the timer's unit file,
/// whichever is less.
pub fn time_without_snapshot(facts: &Facts) -> FactResult<Duration> {
    let etcd = &facts.expected.etcd;
    let settings = etcd.snapshots.as_ref().context("no snapshots are scheduled")?;
    let file_name_prefix = "etcd";
    let series = SnapshotSeries::new(etcd, &facts.expected.name, file_name_prefix);

    let mut paths = Vec::new();
    for name in files::list_names(settings.dir.as_str())? {
        if series.includes(&name) {
            paths.push(format!("{}/{name}", settings.dir));
        }
    }
    if let Some(age) = paths.iter().filter_map(|path| files::time_since_modified(path)).min() {
        return Ok(age);
    }
    let uptime = Duration::from_millis(facts.host_identifiers()?.uptime_ms);
    Ok(files::time_since_modified(SNAPSHOT_TIMER).map_or(uptime, |age| age.min(uptime)))
}
