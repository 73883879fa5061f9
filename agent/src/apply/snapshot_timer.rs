//! Plans the changes that turn the systemd timer for etcd's snapshots on or off.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use joinwright_model::bundle::FileKind;
use joinwright_model::paths::{AGENT_PROGRAMS, FALLBACK_AGENT_DIR, SNAPSHOT_SERVICE, SNAPSHOT_TIMER};

use super::change::{Change, UnitAction};
use super::change_set::ChangeSet;
use super::options::ApplyOptions;
use crate::etcd::snapshot::SNAPSHOT_TIMER_UNIT;
use crate::host::file_state::FileState;
use crate::host::{files, systemd};

/// The link that `systemctl enable` would create. It is planned as a file, so that `rollback` undoes it like any other
/// file.
const ENABLE_LINK: &str = "/etc/systemd/system/timers.target.wants/joinwright-etcd-snapshot.timer";

/// Whether this is one of the timer's files. The node does not depend on them, so they may be removed at any time.
pub fn is_timer_file(path: &str) -> bool {
    [SNAPSHOT_SERVICE, SNAPSHOT_TIMER, ENABLE_LINK].contains(&path)
}

/// Plans to enable and start the timer if `is_wanted`, and otherwise to disable and stop it.
pub fn plan(is_wanted: bool, options: ApplyOptions, change_set: &mut ChangeSet) -> Result<()> {
    let link = if is_wanted {
        FileState::Link {
            target: SNAPSHOT_TIMER.into(),
        }
    } else {
        FileState::Absent
    };
    change_set.plan_file(ENABLE_LINK, FileKind::Config, link)?;

    // `bootstrap` installs the agent itself, so it needs no copy.
    if is_wanted && !options.is_part_of_bootstrap {
        plan_agent_copy(change_set)?;
    }
    plan_start_or_stop(change_set)
}

/// Plans a copy of this program for the timer to run, unless the agent is installed.
///
/// The copy is needed when someone runs `apply` straight from a download folder.
fn plan_agent_copy(change_set: &mut ChangeSet) -> Result<()> {
    if AGENT_PROGRAMS.iter().any(|path| Path::new(path).exists()) {
        return Ok(());
    }

    let path = format!("{FALLBACK_AGENT_DIR}/joinwright-agent");
    let content = fs::read("/proc/self/exe").context("cannot read this program's own executable")?;
    let is_up_to_date = fs::read(&path).is_ok_and(|copy| copy == content);
    if !is_up_to_date {
        change_set.changes.push(Change::CopyAgent { path, content });
    }
    Ok(())
}

/// Plans to start or stop the timer, so that it runs if and only if it is enabled after the planned changes.
pub fn plan_start_or_stop(change_set: &mut ChangeSet) -> Result<()> {
    let should_run = will_be_enabled(change_set)?;
    if !systemd::is_running() {
        return Ok(());
    }

    let units = systemd::show_units(&[SNAPSHOT_TIMER_UNIT])?;
    if units.iter().any(|unit| unit.is_active() != should_run) {
        let action = if should_run {
            UnitAction::Start
        } else {
            UnitAction::Stop
        };
        change_set.changes.push(Change::Unit {
            name: SNAPSHOT_TIMER_UNIT,
            action,
        });
    }
    Ok(())
}

fn will_be_enabled(change_set: &ChangeSet) -> Result<bool> {
    match change_set.planned_state(ENABLE_LINK) {
        Some(link) => Ok(*link != FileState::Absent),
        None => files::exists(ENABLE_LINK),
    }
}
