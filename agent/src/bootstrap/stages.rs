//! Runs the stages of `bootstrap` in order, or lists what they would change.
//!
//! A `Gate` is a point at which `bootstrap` runs checks, and goes on only if they pass.

use anyhow::Result;
use joinwright_model::report::Phase;

use super::context::Bootstrap;
use super::restore::RestorePlan;
use super::result::Stage;
use super::{
    addons, after_restore, enrol, etcd, gate, init, join, kubeadm_files, labels, rehearsal, restored_control_plane,
    service,
};
use crate::apply::change_set::ChangeSet;
use crate::apply::packages::{self, Installation};
use crate::apply::{self};
use crate::checks::Gate;
use crate::facts::pods::system::PodState;
use crate::kube::kubeadm::is_kubeadm_running;
use crate::peer::vetoes;
use crate::restore::interrupted;
use crate::retry::RetryError;
use crate::state::bootstrap::Operation;

/// What a run would change.
pub struct DryRun {
    /// One line for each change.
    pub changes: Vec<String>,
    /// The changes to files, with secrets hidden.
    pub diff: String,
    /// What would be left for the user to do.
    pub notes: Vec<String>,
}

/// Runs every stage. A node that has already joined skips those that start etcd or run kubeadm.
pub fn run(bootstrap: &mut Bootstrap<'_>) -> Result<()> {
    let enrolment = enrol::begin(bootstrap)?;
    if let Some(change) = interrupted::give_up_if_obsolete(&bootstrap.expected(Phase::PreJoin))? {
        bootstrap.record_change(change);
    }
    let restore = RestorePlan::make(bootstrap)?;
    if let Some(restore) = &restore {
        restore.print_summary();
    }
    install_bundle(bootstrap)?;
    let is_new_restore = restore.as_ref().map_or(Ok(false), RestorePlan::announce)?;
    if let Some(enrolment) = enrolment {
        enrolment.finish(bootstrap)?;
    }

    bootstrap.enter_stage(Stage::Service)?;
    for change in service::plan_changes(bootstrap)? {
        change.perform()?;
        bootstrap.record_change(change.describe());
    }

    // If an earlier run was killed, the kubeadm that it started may still be running.
    bootstrap.retry(|_| require_no_running_kubeadm())?;
    // The files of an unfinished restore would fail these checks, which have passed before it began.
    if is_new_restore {
        check_host(bootstrap)?;
    }
    match restore {
        Some(restore) => restore.run(bootstrap)?,
        None => join_unless_joined(bootstrap)?,
    }

    // A veto is a stored report that a cluster exists, which forbids this host to initialise another. The host has
    // joined by now, so its vetoes no longer matter.
    vetoes::delete_file()?;

    addons::apply_missing(bootstrap)?;

    bootstrap.enter_stage(Stage::Verify)?;
    bootstrap.retry(label_and_verify)?;
    labels::record_as_joinwrights(bootstrap);
    Ok(())
}

fn join_unless_joined(bootstrap: &mut Bootstrap<'_>) -> Result<()> {
    let had_unfinished_kubeadm = bootstrap.unfinished_operations.kubeadm.is_some();
    resume_unfinished_kubeadm(bootstrap)?;
    after_restore::join_restored_etcd(bootstrap)?;
    if !bootstrap.is_fully_joined()? {
        return init_or_join(bootstrap);
    }
    bootstrap.result.was_already_joined = !had_unfinished_kubeadm;
    after_restore::register_missing_node(bootstrap)
}

/// Installs the packages that the host lacks, and does what `apply` does.
pub fn install_bundle(bootstrap: &mut Bootstrap<'_>) -> Result<()> {
    install_packages(bootstrap)?;
    bootstrap.enter_stage(Stage::Apply)?;
    bootstrap.apply_bundle()
}

/// Lists what [`install_bundle`] would change. The second value has the changes of `apply` alone.
pub fn plan_installing_bundle(bootstrap: &Bootstrap<'_>) -> Result<(Vec<String>, ChangeSet)> {
    let planned_apply = dry_run_apply(bootstrap)?;
    let has_unfinished_installation = packages::has_unfinished_installation()?;

    let mut changes = Vec::new();
    if let Some(installation) = Installation::plan(&bootstrap.bundle)? {
        changes.push(installation.describe());
    } else if has_unfinished_installation {
        changes.push(packages::ABANDON_INSTALLATION_DESCRIPTION.to_owned());
    }
    for change in &planned_apply.changes {
        changes.push(change.to_string());
    }
    Ok((changes, planned_apply))
}

/// Lists what [`run`] would change, as far as that can be told without asking other hosts.
pub fn dry_run(bootstrap: &mut Bootstrap<'_>) -> Result<DryRun> {
    let enrolment = enrol::begin_dry_run(bootstrap)?;
    let restore = RestorePlan::make(bootstrap)?;
    let (mut changes, planned_apply) = plan_installing_bundle(bootstrap)?;
    changes.extend(enrolment);
    for change in service::plan_changes(bootstrap)? {
        changes.push(change.describe());
    }
    if bootstrap.options.may_repair {
        changes.extend(after_restore::list_changes(bootstrap));
    }
    if restore.is_some() {
        changes.push("restore etcd from the snapshot, as a new cluster of one member".to_owned());
    }
    if !bootstrap.is_fully_joined()? {
        let roles = joinwright_model::join(bootstrap.plan().node.roles.iter(), " and ");
        changes.push(format!("join the cluster as {roles}"));
    }
    changes.extend(addons::list_missing(bootstrap));

    Ok(DryRun {
        changes,
        diff: planned_apply.diff(),
        notes: [
            restore.map(|restore| restore.summary()).unwrap_or_default(),
            planned_apply.notes,
        ]
        .concat(),
    })
}

/// Returns what `apply` would do, or the error with which it would refuse the bundle.
fn dry_run_apply(bootstrap: &Bootstrap<'_>) -> Result<ChangeSet> {
    let options = apply::ApplyOptions {
        dry_run: true,
        is_part_of_bootstrap: true,
        is_part_of_converge: bootstrap.result.is_part_of_converge,
        ..Default::default()
    };
    apply::apply(bootstrap.bundle.clone(), options)
}

/// Installs the packages that the host lacks, or abandons an unfinished installation that is not needed any more.
fn install_packages(bootstrap: &mut Bootstrap<'_>) -> Result<()> {
    let bundle = bootstrap.bundle.clone();
    let installation = Installation::plan(&bundle)?;
    if installation.is_none() && !packages::has_unfinished_installation()? {
        return Ok(());
    }

    bootstrap.enter_stage(Stage::Packages)?;
    // If `apply` is going to refuse the bundle, stop before any package is installed.
    dry_run_apply(bootstrap)?;

    let change = match installation {
        Some(installation) => installation.perform(bootstrap.options.deadline)?,
        None => {
            packages::abandon_unfinished_installation(bootstrap.plan())?;
            packages::ABANDON_INSTALLATION_DESCRIPTION.to_owned()
        }
    };
    bootstrap.record_change(change);
    Ok(())
}

/// Finishes or undoes a `kubeadm init` or `kubeadm join` that an earlier run started and did not finish.
fn resume_unfinished_kubeadm(bootstrap: &mut Bootstrap<'_>) -> Result<()> {
    let Some(operation) = bootstrap.unfinished_operations.kubeadm else {
        return Ok(());
    };
    bootstrap.enter_stage(Stage::Kubeadm)?;
    kubeadm_files::delete_incomplete(bootstrap)?;
    match operation {
        Operation::Init if bootstrap.unfinished_operations.is_on_restored_etcd => {
            restored_control_plane::start(bootstrap)
        }
        Operation::Init => init::resume(bootstrap),
        Operation::Join => join::finish_or_undo(bootstrap),
    }
}

fn require_no_running_kubeadm() -> Result<(), RetryError> {
    if is_kubeadm_running(&["init", "join", "reset"])? {
        return Err(RetryError::Transient("kubeadm is running on this host".into()));
    }
    Ok(())
}

/// Runs the checks that need no cluster, and tries out the container runtime.
fn check_host(bootstrap: &mut Bootstrap<'_>) -> Result<()> {
    bootstrap.enter_stage(Stage::Host)?;
    bootstrap.retry(|bootstrap| gate::check(bootstrap, Gate::AfterHostSetup, &bootstrap.expected(Phase::PreJoin)))?;
    if bootstrap.plan().node.roles.runs_kubelet() {
        rehearsal::try_runtime(bootstrap)?;
    }
    Ok(())
}

/// Checks the host, starts its etcd member, and then runs `kubeadm init` or `kubeadm join`.
fn init_or_join(bootstrap: &mut Bootstrap<'_>) -> Result<()> {
    check_host(bootstrap)?;
    etcd::start_member(bootstrap)?;
    if !bootstrap.plan().node.roles.runs_kubelet() {
        return Ok(());
    }
    if restored_control_plane::is_needed(bootstrap)? {
        return restored_control_plane::start(bootstrap);
    }

    bootstrap.enter_stage(Stage::Kubeadm)?;
    if init::should_run(bootstrap)? {
        rehearsal::try_kubelet_config(bootstrap, rehearsal::initial_kubelet_config(bootstrap)?)?;
        let skipped_phases = [];
        init::run(bootstrap, &skipped_phases)
    } else {
        join::run(bootstrap)
    }
}

/// Labels the Node and runs the final checks. The checks run even if labelling fails. A fatal error from the checks is
/// returned in preference to an error from labelling.
fn label_and_verify(bootstrap: &mut Bootstrap<'_>) -> Result<(), RetryError> {
    let label_result = labels::add_missing_to_node(bootstrap);
    // This is read first, so that the checks see each pod that has started.
    let start_result = require_started_pods(bootstrap);
    let check_result = gate::check(bootstrap, Gate::AfterJoin, &bootstrap.expected(Phase::PostJoin));
    if matches!(check_result, Err(RetryError::Fatal(_))) {
        return check_result;
    }
    label_result?;
    check_result?;
    start_result
}

/// Returns a transient error while a system pod is starting. The checks pass then, although the pod may yet crash.
///
/// This ends by itself, because a pod counts as starting for only two minutes.
fn require_started_pods(bootstrap: &Bootstrap<'_>) -> Result<(), RetryError> {
    if !bootstrap.plan().node.roles.runs_kubelet() || bootstrap.plan().agent.waive.contains_key("pods.system") {
        return Ok(());
    }
    let facts = bootstrap.post_join_facts();
    let mut pods = facts.system_pods().into_iter().flatten();
    match pods.find(|pod| matches!(pod.state, PodState::Starting)) {
        Some(pod) => Err(RetryError::Transient(format!("{} is starting", pod.component))),
        None => Ok(()),
    }
}
