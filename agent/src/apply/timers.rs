//! Plans the changes that turn joinwright's systemd timers on or off.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use joinwright_model::bundle::FileKind;
use joinwright_model::paths::{self, AGENT_PROGRAMS, FALLBACK_AGENT_DIR};
use joinwright_model::plan::Plan;

use super::change::{Change, UnitAction};
use super::change_set::ChangeSet;
use super::options::ApplyOptions;
use crate::etcd::snapshot::SNAPSHOT_TIMER_UNIT;
use crate::host::file_state::FileState;
use crate::host::{files, systemd};

/// A timer that a bundle may have.
struct Timer {
    unit: &'static str,
    timer_file: &'static str,
    service_file: &'static str,
    is_wanted: fn(&Plan) -> bool,
}

const SNAPSHOTS: Timer = Timer {
    unit: SNAPSHOT_TIMER_UNIT,
    timer_file: paths::SNAPSHOT_TIMER,
    service_file: paths::SNAPSHOT_SERVICE,
    is_wanted: |plan| plan.etcd.snapshots.is_some(),
};

const CERTIFICATE_RENEWAL: Timer = Timer {
    unit: paths::RENEWAL_TIMER_UNIT,
    timer_file: paths::RENEWAL_TIMER,
    service_file: paths::RENEWAL_SERVICE,
    is_wanted: |plan| plan.own_pool.is_some(),
};

const TIMERS: [Timer; 2] = [SNAPSHOTS, CERTIFICATE_RENEWAL];

impl Timer {
    /// The link that `systemctl enable` would create. It is planned as a file, so that `rollback` undoes it like any
    /// other file.
    fn enable_link(&self) -> String {
        format!("/etc/systemd/system/timers.target.wants/{}", self.unit)
    }

    fn will_be_enabled(&self, change_set: &ChangeSet) -> Result<bool> {
        match change_set.planned_state(&self.enable_link()) {
            Some(link) => Ok(*link != FileState::Absent),
            None => files::exists(&self.enable_link()),
        }
    }
}

/// Whether this is one of the timers' files. The node does not depend on them, so they may be removed at any time.
pub fn is_timer_file(path: &str) -> bool {
    TIMERS
        .iter()
        .any(|timer| [timer.service_file, timer.timer_file, &timer.enable_link()].contains(&path))
}

/// Plans to enable and start the timers that the node needs, and to disable and stop the others.
pub fn plan(node: &Plan, options: ApplyOptions, change_set: &mut ChangeSet) -> Result<()> {
    for timer in &TIMERS {
        let link = if (timer.is_wanted)(node) {
            FileState::Link {
                target: timer.timer_file.into(),
            }
        } else {
            FileState::Absent
        };
        change_set.plan_file(&timer.enable_link(), FileKind::Config, link)?;
    }

    // `bootstrap` installs the agent itself, so it needs no copy. Only `bootstrap` sets up a pool's node.
    if (SNAPSHOTS.is_wanted)(node) && !options.is_part_of_bootstrap {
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

/// Plans to start or stop each timer, so that it runs if and only if it is enabled after the planned changes.
pub fn plan_start_or_stop(change_set: &mut ChangeSet) -> Result<()> {
    if !systemd::is_running() {
        return Ok(());
    }

    let units = systemd::show_units(&TIMERS.map(|timer| timer.unit))?;
    for (timer, unit) in TIMERS.iter().zip(units) {
        let action = match (timer.will_be_enabled(change_set)?, unit.is_active()) {
            (true, false) => UnitAction::Start,
            (false, true) => UnitAction::Stop,
            _ => continue,
        };
        change_set.changes.push(Change::Unit {
            name: timer.unit,
            action,
        });
    }
    Ok(())
}
