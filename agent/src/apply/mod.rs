//! `apply` and `rollback`: make the host agree with a bundle, and undo that.
//!
//! An apply is a transaction. It first plans every change, then writes how to undo them to the undo log, and only then
//! makes them. So a refusal leaves the host untouched, and an interrupted run can be finished or rolled back.

/// Refuses to take over an etcd member that would not work with the bundle's files.
mod adoption;
/// Compares the certificates and keys on the host with the bundle's.
mod certificates;
/// One change to the host.
pub mod change;
/// The changes and notes that planning collects.
pub mod change_set;
/// Finds the pools' nodes that a new bundle would shut out.
mod dropped_pool_nodes;
/// Finds the running etcd members and control planes that a new bundle leaves out.
mod dropped_servers;
/// Reads the host's current values of the settings that are fixed once it has joined.
mod effective_values;
/// Plans the firewall rules.
mod firewall;
/// Plans the fixes to the host's own settings, such as sysctls and swap.
mod fixes;
/// Refuses a bundle that is for another host or cluster, or is older than the installed one.
mod guard;
/// Refuses a bundle that changes an immutable setting: one that is fixed once the node has joined.
mod immutable;
/// Plans the installation of the bundle's files.
mod install;
/// Whether this host has joined a cluster.
mod join_state;
/// Plans keepalived, which holds the virtual address.
mod keepalived;
/// Plans the removal of files and keys that the host does not need any more.
mod obsolete_files;
/// The flags of `apply` and `rollback`.
mod options;
/// Installs containerd, Kubernetes and etcd, for `bootstrap`.
pub mod packages;
/// Makes the planned changes.
pub mod perform;
/// Plans the systemd timers for etcd's snapshots, and for renewing a pool node's certificate.
mod timers;
/// Plans a rollback from an undo log.
mod undo;
/// Records in the undo log how to undo a change.
mod undo_record;

use anyhow::{Context, Result};

use change::Change;
use change_set::ChangeSet;
use join_state::LocalJoinState;
pub use options::ApplyOptions;

use crate::bundle::Bundle;
use crate::facts::Facts;
use crate::facts::expected::ExpectedState;
use crate::host::locks;
use crate::state::pruning;
use crate::state::undo_log::UndoLog;

/// Makes the host agree with `bundle`. Returns the changes that it made, or would make in a dry run.
pub fn apply(bundle: Bundle, options: ApplyOptions) -> Result<ChangeSet> {
    guard::ensure_bundle_is_for_this_host(&bundle.manifest.plan)?;
    let _lock = locks::lock_host(options.dry_run)?;
    // An installed bundle that cannot be read is ignored, because `apply` is the way to replace it.
    let installed = Bundle::read_installed().ok().flatten();
    let join_state = LocalJoinState::read(&bundle.manifest.plan)?;

    let mut change_set = ChangeSet::default();
    let override_notes = immutable::refuse_unsafe_changes(&bundle, installed.as_ref(), &join_state, options)?;
    change_set.notes.extend(override_notes);

    let mut refusals = guard::find_refusals(&bundle, installed.as_ref(), &join_state);
    refusals.extend(adoption::find_refusals(&bundle, installed.as_ref())?);
    let install_refusals = install::plan(&bundle, installed.as_ref(), &join_state, options, &mut change_set)?;
    refusals.extend(install_refusals);
    guard::refuse_unless_forced(&refusals, options)?;

    // `Facts` reads the host's state on demand. With `None`, the host's files decide whether the node has joined.
    let facts = Facts::new(ExpectedState::from_bundle(bundle, None));
    let mut undo_log = UndoLog::resume_or_create()?;
    let keepalived_refusals = keepalived::plan(&facts, undo_log.is_unfinished(), &mut change_set)?;
    guard::refuse_unless_forced(&keepalived_refusals, options)?;
    obsolete_files::plan_removing_unneeded_keys(&facts, &mut change_set)?;
    fixes::plan(&facts, &join_state, options, &mut change_set)?;
    if change_set.leaves_containerd_restart && !options.is_part_of_converge {
        let note = "containerd's new settings take effect once you run `systemctl restart containerd`.";
        change_set.notes.push(note.to_owned());
    }
    firewall::plan(&facts, &undo_log, options.force, &mut change_set);
    timers::plan(facts.expected.require_plan()?, options, &mut change_set)?;
    plan_missed_containerd_restart(&undo_log, &join_state, &mut change_set);
    change_set.finish_planning(undo_log.is_unfinished());

    if options.dry_run {
        return Ok(change_set);
    }
    if !change_set.changes.is_empty() || undo_log.is_unfinished() {
        record_and_perform(&change_set.changes, &mut undo_log)?;
    }
    pruning::prune_undo_logs();
    Ok(change_set)
}

/// Plans a restart of containerd that an interrupted apply may have missed, unless the kubelet has joined.
///
/// That apply may have written containerd's new settings already, and then nothing else shows that a restart is due.
fn plan_missed_containerd_restart(undo_log: &UndoLog, join_state: &LocalJoinState, change_set: &mut ChangeSet) {
    let may_have_been_missed = undo_log.is_unfinished() && undo_log.restarted_containerd;
    let is_planned = change_set
        .changes
        .iter()
        .any(|change| matches!(change, Change::RestartContainerd));
    if may_have_been_missed && !is_planned && !join_state.has_kubelet_joined() {
        change_set.changes.push(Change::RestartContainerd);
    }
}

/// Saves how to undo all of `changes`, then makes them, and then marks the undo log as finished.
fn record_and_perform(changes: &[Change], undo_log: &mut UndoLog) -> Result<()> {
    for change in changes {
        undo_record::record(undo_log, change)?;
    }
    undo_log.save().context("nothing was changed")?;
    perform::perform_all(changes)
        .context("the apply stopped part way; run it again to finish, or run `joinwright-agent rollback`")?;
    undo_log.close()
}

/// Undoes the last apply that changed something. Returns the changes that it made, or would make in a dry run.
pub fn rollback(options: ApplyOptions) -> Result<ChangeSet> {
    let _lock = locks::lock_host(options.dry_run)?;
    let mut change_set = ChangeSet::default();
    let Some(mut undo_log) = UndoLog::latest()? else {
        return Ok(change_set);
    };

    let refusals = undo::plan(&undo_log, &mut change_set)?;
    guard::refuse_unless_forced(&refusals, options)?;
    // Going back to the previous bundle must not change an immutable setting either.
    if let Some(previous) = undo_log.previous_bundle() {
        let join_state = LocalJoinState::read(&previous.manifest.plan)?;
        let installed = Bundle::read_installed().ok().flatten();
        let override_notes = immutable::refuse_unsafe_changes(&previous, installed.as_ref(), &join_state, options)?;
        change_set.notes.extend(override_notes);
    }
    timers::plan_start_or_stop(&mut change_set)?;
    firewall::node_ports::plan_unit_action(&mut change_set)?;
    keepalived::plan_unit_action(undo_log.is_unfinished(), &mut change_set)?;
    change_set.finish_planning(undo_log.is_unfinished());

    if !options.dry_run {
        undo_log.reopen()?;
        undo_log.remove_leftover_temporary_files();
        perform::perform_all(&change_set.changes).context("the rollback stopped part way; run it again to finish")?;
        undo_log.delete()?;
    }
    Ok(change_set)
}
