//! Making the host agree with a bundle, as a transaction: plan every change, log how to undo it, then make it.

mod adoption;
mod change;
mod effective_values;
mod firewall;
mod fixes;
mod guard;
mod immutable;
mod install;
pub mod packages;
mod snapshot_timer;
mod undo;
mod undo_record;

use anyhow::{Context, Result};

use crate::bundle::Bundle;
use crate::facts::Facts;
use crate::facts::expected::Expected;
use crate::host::entry;
use crate::host::progress::fail_point;
use crate::host::systemd;
use crate::host::turn;
use crate::state::history;
use crate::state::log;
use crate::state::log::Log;
pub use change::Change;
pub use guard::Standing;

#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    pub dry_run: bool,
    pub force: bool,
    pub restart_runtime: bool,
    /// The caller goes on to install the agent.
    pub is_part_of_bootstrap: bool,
}

/// What is to be done, in order, and what is left to the user.
#[derive(Default)]
pub struct Work {
    pub changes: Vec<Change>,
    pub notes: Vec<String>,
}

impl Work {
    pub fn diff(&self) -> String {
        self.changes.iter().map(Change::diff).collect()
    }

    /// Puts the changes in the order of their stages. `resumed` work may have been cut off before its reload.
    fn finish(&mut self, resumed: bool) {
        if systemd::is_running() && (resumed || self.changes.iter().any(Change::concerns_systemd)) {
            self.changes.push(Change::ReloadUnits);
        }
        self.changes.sort_by_key(Change::stage);
    }
}

fn perform(changes: &[Change]) -> Result<()> {
    for (step, change) in changes.iter().enumerate() {
        fail_point(step);
        change.perform()?;
        ::log::info!("{change}");
    }
    fail_point(changes.len());
    Ok(())
}

/// Replaces a file's content outside any transaction. Its owner and mode stay.
pub fn edit_now(path: &str, content: Vec<u8>) -> Result<()> {
    entry::Entry::read(path)?.edited(content).write(path.as_ref())
}

pub fn apply(bundle: Bundle, options: Options) -> Result<Work> {
    guard::is_this_host(&bundle.manifest.plan)?;
    let _turn = turn::take(options.dry_run)?;
    // Applying a bundle is how a damaged copy of the last one is mended.
    let installed = Bundle::installed().ok().flatten();
    let standing = Standing::read(&bundle.manifest.plan)?;
    let overridden = immutable::refuse(&bundle, installed.as_ref(), &standing, options)?;
    let mut work = Work {
        notes: overridden,
        ..Work::default()
    };
    let refusals = [
        guard::refusals(&bundle, installed.as_ref(), &standing),
        adoption::refusals(&bundle, installed.as_ref())?,
        install::plan(&bundle, installed.as_ref(), &standing, options, &mut work)?,
    ];
    guard::refuse(&refusals.concat(), options)?;
    let (facts, mut log) = (
        Facts::new(Expected::from_bundle(bundle, None)),
        Log::unfinished_or_new()?,
    );
    install::delete_unneeded_keys(&facts, &mut work)?;
    fixes::plan(&facts, &standing, options, &mut work)?;
    firewall::plan(&facts, &log.firewall_added, options.force, &mut work);
    snapshot_timer::enable(facts.expected.etcd.snapshots.is_some(), &mut work)?;
    if facts.expected.etcd.snapshots.is_some() && !options.is_part_of_bootstrap {
        snapshot_timer::provide_program(&mut work)?;
    }
    snapshot_timer::follow(&mut work)?;

    // Its new settings may be in place already, with only the restart missing.
    let is_planned = work
        .changes
        .iter()
        .any(|change| matches!(change, Change::RestartContainerd));
    if log.is_resumed() && log.restarted_containerd && !is_planned && standing.kubeconfig.is_none() {
        work.changes.push(Change::RestartContainerd);
    }

    work.finish(log.is_resumed());
    if options.dry_run || (work.changes.is_empty() && !log.is_resumed()) {
        if !options.dry_run {
            log::prune();
        }
        return Ok(work);
    }
    work.changes.iter().try_for_each(|change| log.record(change))?;
    log.save().context("nothing was changed")?;
    perform(&work.changes)
        .context("the apply stopped part way; run it again to finish, or run `joinwright-agent rollback`")?;
    log.close()?;
    Ok(work)
}

pub fn rollback(options: Options) -> Result<Work> {
    let _turn = turn::take(options.dry_run)?;
    let Some(mut log) = Log::latest()? else {
        return Ok(Work::default());
    };
    let mut work = Work::default();
    let refusals = undo::plan(&log, &mut work)?;
    guard::refuse(&refusals, options)?;
    if let Some(earlier) = history::bundle_before(&log) {
        let standing = Standing::read(&earlier.manifest.plan)?;
        work.notes.extend(immutable::refuse(
            &earlier,
            Bundle::installed().ok().flatten().as_ref(),
            &standing,
            options,
        )?);
    }
    snapshot_timer::follow(&mut work)?;
    work.finish(log.is_resumed());
    if !options.dry_run {
        log.reopen()?;
        log.clear_staged_files();
        perform(&work.changes).context("the rollback stopped part way; run it again to finish")?;
        log.remove()?;
    }
    Ok(work)
}
