//! The loop of `converge`: plan, wait for this node's turn, carry out the first step, and plan again.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use joinwright_common::exit::Exit;
use joinwright_common::output::{escape_control_characters, print_stderr};
use joinwright_model::join;

use super::action::Action;
use super::context::Converge;
use super::health::STEP_TIMEOUT;
use super::plan::{self, ConvergePlan, Step};
use super::refusals::Refused;
use super::turn::{self, Turn};
use super::{preconditions, steps};
use crate::etcd::cluster_status::bullet_list;
use crate::host::progress::{fail_point, report_progress};
use crate::host::{exec, systemd};
use crate::kube::rollout::{TurnReply, TurnRequest};
use crate::peer::protocol::NodeUpdate;
use crate::retry::{Retry, RetryError};
use crate::state;

/// A worker asks for its turn only after this long, so that control planes which were started with it get in first.
const CONTROL_PLANE_HEAD_START: Duration = Duration::from_secs(5);
/// A node that waits plans again this often, because other nodes may have done some of its steps.
const MAX_PLAN_AGE: Duration = Duration::from_secs(30);
/// How long the effect of a step may take to show, and a component that cannot be compared to come up.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(90);

/// Returns the plan. Fails as [`run`] would before its first step, or if too little can be read to say "no change".
pub fn dry_run(run: &Converge) -> Result<ConvergePlan> {
    let facts = run.facts();
    let mut plan = plan::build(run, &facts, &[], &[])?;
    if let Ok(reply) = turn::send(&facts.expected, &TurnRequest::Look) {
        require_current_bundle(run, &plan, &reply)?;
        plan.notes.extend(reply.failure.map(|failure| {
            let message = escape_control_characters(&failure.message);
            format!(
                "The last rollout stopped on {}, which has to go first: {message}",
                failure.node
            )
        }));
    }
    if plan.has(Action::UpgradeKubelet)
        && facts.needs_drain_for_upgrade().unwrap_or(false)
        && let Ok(progress) = run.update_node(&NodeUpdate::ValidateDrain)
    {
        plan.notes.extend(
            progress
                .reason
                .map(|reason| format!("The drain would have to wait, because {reason}.")),
        );
    }
    if plan.steps.is_empty() {
        require_agreement(&plan)?;
    }
    plan.notes.extend(
        plan.unknown
            .iter()
            .map(|reason| format!("The plan may lack steps, because {reason}.")),
    );
    plan.notes
        .extend(plan.left_to_user.iter().map(|difference| format!("{difference}.")));
    Ok(plan)
}

/// Brings the bundle into effect.
pub fn run(run: &mut Converge) -> Result<()> {
    run.unfinished.restore_lost_files()?;
    let mut progress = Progress {
        turn: Turn::new((*run.facts().expected).clone()),
        started: Instant::now(),
        done: Vec::new(),
        printed: Vec::new(),
        carried_over: Vec::new(),
        has_failed_step: false,
        has_paused: false,
        unhealthy_since: None,
    };
    let result = progress.carry_out_steps(run);

    let request = match &result {
        Ok(plan) if plan.unknown.is_empty() => TurnRequest::Finish,
        // A component is down or cannot be read, and this node's change may be the cause.
        Ok(plan) if !progress.done.is_empty() && progress.turn.is_held() => {
            TurnRequest::Fail(join(&plan.unknown, "; "))
        }
        Err(error) if progress.has_failed_step => TurnRequest::Fail(format!("{error:#}")),
        _ => TurnRequest::Pause,
    };
    // A node that has only waited leaves its earlier failure as it is, and an unhealthy one keeps its turn.
    let has_to_report =
        (progress.turn.is_held() && progress.unhealthy_since.is_none()) || !matches!(request, TurnRequest::Pause);
    if has_to_report
        && let Err(error) = progress.turn.end(&request)
        && !progress.done.is_empty()
    {
        run.add_note(format!(
            "The other nodes were not told that this turn has ended, because {error:#}"
        ));
    }
    if !progress.done.is_empty() {
        // The service then runs every check, so that `status` does not show the old differences.
        let _ = exec::run("systemctl", &["reload", systemd::AGENT_UNIT]);
    }
    require_agreement(&result?)?;
    state::record_agreement_with_bundle(run.plan())
}

/// Fails unless a plan without steps means that the node agrees with its bundle.
fn require_agreement(plan: &ConvergePlan) -> Result<()> {
    if !plan.left_to_user.is_empty() {
        bail!(
            "this node still differs from its bundle:{}",
            bullet_list(&plan.left_to_user)
        );
    }
    if !plan.unknown.is_empty() {
        return Err(Exit::Undetermined.error(format!(
            "it is not known whether the bundle is in effect:{}\nRun `joinwright-agent check`",
            bullet_list(&plan.unknown)
        )));
    }
    Ok(())
}

/// Keeps an outdated control plane from taking the cluster's settings back.
fn require_current_bundle(run: &Converge, plan: &ConvergePlan, reply: &TurnReply) -> Result<()> {
    let generation = run.bundle.manifest.generation;
    let would_change_cluster = plan.has(Action::UploadSettings) || plan.has(Action::ChangeKubeProxy);
    if would_change_cluster && generation < reply.settings_generation {
        bail!(
            "this bundle (generation {generation}) is older than the cluster's settings (generation {}). Use the \
             latest one",
            reply.settings_generation
        );
    }
    Ok(())
}

/// What one run has done so far.
struct Progress {
    turn: Turn,
    started: Instant,
    done: Vec<Action>,
    /// The steps that have been shown as part of a plan.
    printed: Vec<Action>,
    /// See [`plan::build`].
    carried_over: Vec<Action>,
    /// Whether the error that ends the run stops the other nodes too.
    has_failed_step: bool,
    /// Whether it has told the lease that it has to wait, which withdraws this node's earlier failure.
    has_paused: bool,
    /// Set while it waits for its own health, and keeps its turn.
    unhealthy_since: Option<Instant>,
}

impl Progress {
    /// Returns the last plan, which has no steps.
    fn carry_out_steps(&mut self, run: &mut Converge) -> Result<ConvergePlan> {
        loop {
            let plan = self.plan_when_settled(run)?;
            for note in &plan.notes {
                run.add_note(note.clone());
            }
            if plan.steps.is_empty() {
                return Ok(plan);
            }
            self.print_new_steps(&plan);
            if let Some(step) = self.wait_for_next_step(run, &plan)? {
                self.carry_out(run, &plan, step)?;
            }
        }
    }

    /// Plans. It waits for a while if the last step's effect does not show yet, or if there is nothing to do but some
    /// of the node's state cannot be read.
    fn plan_when_settled(&mut self, run: &Converge) -> Result<ConvergePlan> {
        let mut last_plan = ConvergePlan::default();
        let deadline = Instant::now() + SETTLE_TIMEOUT;
        let deadline = if self.done.is_empty() {
            deadline.min(run.deadline)
        } else {
            deadline
        };
        let result = Retry::until(deadline).run(|| {
            last_plan = plan::build(run, &run.facts(), &self.done, &self.carried_over)?;
            match last_plan.steps.first() {
                Some(step) if self.done.contains(&step.action) => Err(RetryError::Transient(join(&step.reasons, "; "))),
                None if !last_plan.unknown.is_empty() => Err(RetryError::Transient(join(&last_plan.unknown, "; "))),
                _ => Ok(()),
            }
        });
        match (result, last_plan.steps.first()) {
            (Err(RetryError::Fatal(error)), _) => {
                // The workers would otherwise wait for a control plane that refuses the bundle.
                self.has_failed_step = !run.plan().node.roles.is_worker_only() && error.is::<Refused>();
                Err(error)
            }
            (Err(RetryError::Transient(reasons)), Some(step)) => {
                self.has_failed_step = true;
                Err(anyhow!(
                    "the step \"{}\" has had no effect: {reasons}",
                    step.description
                ))
            }
            _ => Ok(last_plan),
        }
    }

    fn print_new_steps(&mut self, plan: &ConvergePlan) {
        if plan.steps.iter().all(|step| self.printed.contains(&step.action)) {
            return;
        }
        print_stderr(if self.printed.is_empty() {
            "Plan:"
        } else {
            "The plan is now:"
        });
        for description in plan.describe_steps() {
            print_stderr(&format!("  {}", escape_control_characters(&description)));
        }
        self.printed.extend(plan.steps.iter().map(|step| step.action));
    }

    /// Waits until a step may begin, and returns it. Returns `None` if the plan may be out of date by then.
    fn wait_for_next_step<'a>(&mut self, run: &Converge, plan: &'a ConvergePlan) -> Result<Option<&'a Step>> {
        let first = &plan.steps[0];
        let needs_turn = match first.action {
            Action::UpdateAgent | Action::RenewKubeletCertificate => false,
            // On its own, this is what `apply` does, and restarts nothing.
            Action::InstallBundle => plan.steps.len() > 1,
            _ => true,
        };
        if !needs_turn {
            return Ok(Some(first));
        }
        let planned_at = Instant::now();
        let result = Retry::until(run.deadline).run(|| {
            if planned_at.elapsed() > MAX_PLAN_AGE && Instant::now() < run.deadline {
                return Ok(None);
            }
            self.try_to_begin(run, plan)
        });
        result.map_err(RetryError::into_resumable_error)
    }

    fn try_to_begin<'a>(&mut self, run: &Converge, plan: &'a ConvergePlan) -> Result<Option<&'a Step>, RetryError> {
        let had_turn = self.turn.is_held();
        if run.plan().node.roles.is_worker_only() && self.started.elapsed() < CONTROL_PLANE_HEAD_START {
            return Err(RetryError::Transient("the control planes go first".into()));
        }
        let precondition = self.require_preconditions(run, plan);
        let keeps_turn = had_turn && precondition.is_err() && self.must_keep_turn(run, plan)?;
        if !keeps_turn {
            self.unhealthy_since = None;
        }
        // A node whose failed step was undone must not block the nodes for which it now has to wait.
        let withdraws_failure = !self.has_paused && run.unfinished.actions().next().is_none();
        let request = match &precondition {
            Ok(()) => TurnRequest::Take,
            Err(_) if keeps_turn => TurnRequest::Renew,
            Err(_) if had_turn || withdraws_failure => TurnRequest::Pause,
            Err(_) => TurnRequest::Look,
        };
        let reply = match self.turn.send(&request) {
            Ok(reply) => reply,
            Err(error @ RetryError::Transient(_)) => return self.find_repair(run, plan).map(Some).ok_or(error),
            Err(error) => return Err(error),
        };
        self.has_paused |= matches!(request, TurnRequest::Pause);
        require_current_bundle(run, plan, &reply)?;
        self.turn.require_no_failure(&reply)?;
        if precondition.is_err() || !reply.has_turn {
            std::thread::sleep(
                Duration::from_secs(reply.pause_seconds).min(run.deadline.saturating_duration_since(Instant::now())),
            );
            precondition?;
            return Err(RetryError::Transient(reply.reason));
        }
        // The node that had the turn before may have changed the cluster, so a new turn begins with a new plan.
        Ok(had_turn.then(|| &plan.steps[0]))
    }

    /// A node that has to wait keeps its turn while it is unhealthy, because its change may be the cause and must
    /// not reach the next node. Fails if that lasts too long.
    fn must_keep_turn(&mut self, run: &Converge, plan: &ConvergePlan) -> Result<bool> {
        let facts = run.facts();
        let mut problems = plan.unknown.clone();
        if facts.expected.is_control_plane() {
            problems.extend(preconditions::own_api_server_is_not_ready(&facts)?);
        }
        if problems.is_empty() {
            return Ok(false);
        }
        if self.unhealthy_since.get_or_insert_with(Instant::now).elapsed() > STEP_TIMEOUT {
            self.has_failed_step = true;
            bail!("this node has not become healthy: {}", join(problems, "; "));
        }
        Ok(true)
    }

    /// With no API server to keep the lease, only what is down already may change. A probe also fails while another
    /// node restarts its etcd member, so a step with no surer cause waits for that to pass.
    fn find_repair<'a>(&self, run: &Converge, plan: &'a ConvergePlan) -> Option<&'a Step> {
        let has_sure_cause = |action| {
            matches!(action, Action::InstallBundle | Action::RenewCertificates)
                || run.unfinished.backup(action).is_some()
        };
        let step = plan.steps.iter().find(|step| step.is_repair)?;
        (has_sure_cause(step.action) || self.turn.is_held() || self.turn.is_cluster_down()).then_some(step)
    }

    /// A worker waits until it can do all of its steps in one turn. A control plane goes as far as it can.
    fn require_preconditions(&self, run: &Converge, plan: &ConvergePlan) -> Result<(), RetryError> {
        let is_worker = run.plan().node.roles.is_worker_only();
        let count = if is_worker && !self.turn.is_held() {
            plan.steps.len()
        } else {
            1
        };
        // Only settings that are known to work on this node may reach the whole cluster.
        if plan.steps[0].action == Action::UploadSettings && !plan.unknown.is_empty() {
            return Err(RetryError::Transient(join(&plan.unknown, "; ")));
        }
        let facts = run.facts();
        let mut steps = plan.steps[..count].iter().filter(|step| !step.is_repair);
        steps.try_for_each(|step| preconditions::require(run, &facts, step.action))
    }

    fn carry_out(&mut self, run: &mut Converge, plan: &ConvergePlan, step: &Step) -> Result<()> {
        report_progress(&format!("== {}", step.description));
        // Tests can kill the process here, to simulate a power cut.
        fail_point(format!("before {:?}", step.action));
        if let Err(error) = steps::carry_out(run, step) {
            self.has_failed_step = !error.is::<steps::DrainTimedOut>();
            let exit = if self.has_failed_step {
                Exit::Failed
            } else {
                Exit::Undetermined
            };
            return Err(exit.error(format!("cannot {}: {error:#}", step.description)));
        }
        run.changes.push(step.description.clone());
        self.done.push(step.action);
        self.carried_over.retain(|action| *action != step.action);
        if step.action == Action::InstallBundle && plan.has(Action::RestartContainerd) {
            self.carried_over.push(Action::RestartContainerd);
        }
        Ok(())
    }
}
