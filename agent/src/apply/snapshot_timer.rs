//! The timer that takes snapshots of etcd.

use std::path::Path;

use anyhow::{Context, Result};
use joinwright_model::bundle::Kind;
use joinwright_model::paths::{AGENT_PROGRAMS, SNAPSHOT_SERVICE, SNAPSHOT_TIMER, SPARE_AGENT_FOLDER};

use super::{Change, Work};
use crate::etcd::snapshot::TIMER;
use crate::host::entry::Entry;
use crate::host::{files, systemd};

/// What `systemctl enable` would make. As a plain change of a file, it is logged and undone like any other.
const LINK: &str = "/etc/systemd/system/timers.target.wants/joinwright-etcd-snapshot.timer";

/// The node does not run on these, so they may go at any time.
pub fn is_its_file(path: &str) -> bool {
    [SNAPSHOT_SERVICE, SNAPSHOT_TIMER, LINK].contains(&path)
}

pub fn enable(is_wanted: bool, work: &mut Work) -> Result<()> {
    work.put(
        LINK,
        Kind::Config,
        if is_wanted {
            Entry::Link {
                target: SNAPSHOT_TIMER.into(),
            }
        } else {
            Entry::Absent
        },
    )
}

/// Whoever runs `apply` from a download folder has not installed the program that the timer starts.
pub fn provide_program(work: &mut Work) -> Result<()> {
    if AGENT_PROGRAMS.iter().any(|path| Path::new(path).exists()) {
        return Ok(());
    }
    let path = format!("{SPARE_AGENT_FOLDER}/joinwright-agent");
    let own = std::fs::read("/proc/self/exe").context("cannot read this program")?;
    if !std::fs::read(&path).is_ok_and(|copy| copy == own) {
        work.changes.push(Change::CopyProgram { path, content: own });
    }
    Ok(())
}

/// Has it run exactly if it will be enabled after `work`.
pub fn follow(work: &mut Work) -> Result<()> {
    let planned = work.changes.iter().find_map(|change| match change {
        Change::File { path, new, .. } if path == LINK => Some(*new != Entry::Absent),
        _ => None,
    });
    let on = planned.map_or_else(|| files::exists(LINK), Ok)?;
    if systemd::is_running() && systemd::units(&[TIMER])?.iter().any(|unit| unit.is_active() != on) {
        work.changes.push(Change::Timer { on });
    }
    Ok(())
}
