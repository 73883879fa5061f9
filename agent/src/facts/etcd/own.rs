//! This host's own member: its settings, its data and its disk.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Context;
use joinwright_common::files::if_present;
use joinwright_model::names::EtcdMode;
use joinwright_model::paths::SNAPSHOT_TIMER;
use nix::unistd::{Uid, User};

use crate::etcd::local::{Folders, Local, Runner};
use crate::etcd::wal::Stored;
use crate::facts::{Fact, FactError, Facts};
use crate::host::files;
use crate::host::mounts;
use crate::host::mounts::Mount;

/// `None` until it is installed.
pub fn settings(facts: &Facts) -> Fact<Option<Local>> {
    Ok(match facts.expected.etcd.mode {
        EtcdMode::Stacked => Local::of_pod()?,
        EtcdMode::Systemd => Local::of_installed_unit()?,
        EtcdMode::External => None,
    })
}

#[derive(Default)]
pub struct Data {
    pub folders: Folders,
    /// The names in the data directory.
    pub entries: Vec<String>,
    pub stored: Option<Stored>,
}

/// Those of the expected data directory. That the settings name another is etcd.config's to report.
pub fn folders(facts: &Facts) -> Option<Folders> {
    let folder = facts.expected.etcd.data_dir.as_ref()?.as_str();
    let configured = facts.etcd_settings().ok().and_then(|local| local.as_ref()?.folders());
    Some(
        configured
            .filter(|own| own.data == folder)
            .unwrap_or_else(|| Folders::within(folder)),
    )
}

pub fn data(facts: &Facts) -> Fact<Data> {
    let Some(folders) = folders(facts) else {
        return Ok(Data::default());
    };
    Ok(Data {
        entries: files::names(&folders.data)?,
        stored: folders.stored()?,
        folders,
    })
}

#[derive(Default)]
pub struct Home {
    /// `None` if there is no data directory.
    pub mode: Option<u32>,
    /// The user that etcd runs as.
    pub user: String,
    /// What etcd has to write and may not, with its owner.
    pub barred: Vec<(String, String)>,
    pub mount: Option<Mount>,
    pub missing_disk: Option<String>,
}

fn barred(folders: &Folders, user: &User) -> anyhow::Result<Vec<(String, String)>> {
    let Folders { data, log } = folders;
    let newest_log = files::names(log)?
        .into_iter()
        .rfind(|name| name.ends_with(".wal"))
        .map(|name| format!("{log}/{name}"));
    let paths = ["", "/member", "/member/snap", "/member/snap/db"].map(|rest| format!("{data}{rest}"));
    let mut found = Vec::new();
    for path in paths.into_iter().chain([log.clone()]).chain(newest_log) {
        let Some(file) = if_present(Path::new(&path).metadata()).with_context(|| format!("cannot look at {path}"))?
        else {
            continue;
        };
        let bit = [
            (file.uid() == user.uid.as_raw(), 0o200),
            (file.gid() == user.gid.as_raw(), 0o020),
        ];
        if file.mode() & bit.iter().find(|(applies, _)| *applies).map_or(0o002, |(_, bit)| *bit) == 0 {
            found.push((
                path,
                User::from_uid(Uid::from_raw(file.uid()))?.map_or(file.uid().to_string(), |owner| owner.name),
            ));
        }
    }
    Ok(found)
}

pub fn home(facts: &Facts) -> Fact<Home> {
    let folders = &facts.etcd_data()?.folders;
    let user = match facts.etcd_settings() {
        Ok(Some(Local {
            runner: Runner::Unit { user, .. },
            ..
        })) => user.clone(),
        _ => "root".to_owned(),
    };
    let account = User::from_name(&user)
        .map_err(FactError::new)?
        .filter(|account| !account.uid.is_root());
    Ok(Home {
        mode: if_present(Path::new(&folders.data).metadata())?.map(|folder| folder.mode() & 0o777),
        barred: account
            .map(|account| barred(folders, &account))
            .transpose()?
            .unwrap_or_default(),
        user,
        mount: mounts::holding(&folders.data)?,
        missing_disk: mounts::missing_under(&folders.data)?
            .map_or_else(|| mounts::missing_under(&folders.log), |why| Ok(Some(why)))?,
    })
}

/// How long each of some small synced appends takes, as etcd's log makes them, in a file that has no name.
pub fn sync_times(facts: &Facts) -> Fact<Vec<Duration>> {
    let log = Path::new(&facts.etcd_data()?.folders.log);
    let folder = log.ancestors().find(|folder| folder.is_dir()).unwrap_or(Path::new("/"));
    let measure = || -> std::io::Result<_> {
        let (mut file, start, mut times) = (tempfile::tempfile_in(folder)?, Instant::now(), Vec::new());
        while times.len() < 100 && start.elapsed() < Duration::from_secs(1) {
            file.write_all(&[0; 2300])?;
            let sync = Instant::now();
            file.sync_data()?;
            times.push(sync.elapsed());
        }
        Ok(times)
    };
    Ok(measure().with_context(|| format!("cannot time writes in {}", folder.display()))?)
}

/// For how long the timer has had the chance to save a snapshot, and none has come.
pub fn snapshot_silence(facts: &Facts) -> Fact<Duration> {
    let planned = facts
        .expected
        .etcd
        .snapshots
        .as_ref()
        .context("no snapshots are planned")?;
    let series = crate::etcd::snapshot::Series::of(&facts.expected.etcd, &facts.expected.name, "etcd");
    let own = files::names(planned.dir.as_str())?
        .into_iter()
        .filter(|name| series.has(name));
    let paths = own
        .map(|name| format!("{}/{name}", planned.dir))
        .chain([SNAPSHOT_TIMER.to_owned()]);
    // A date in the future is from a wrong clock, and says nothing.
    let ages = paths.filter_map(|path| Path::new(&path).metadata().ok()?.modified().ok()?.elapsed().ok());
    let uptime = Duration::from_millis(facts.as_machine()?.uptime_ms);
    Ok(ages.fold(uptime, Duration::min))
}
