//! Joins this host's etcd member to a running cluster.
//!
//! It repeatedly reads the state of the cluster and the host, and carries out the step that `join_decision` picks.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow, bail, ensure};
use joinwright_common::exit::Exit;
use joinwright_model::names::EtcdMode;

use super::cluster::ManagedCluster;
use super::control::MemberControl;
use super::join_decision::{JoinStep, JoiningHost};
use super::lock::MembershipLock;
use super::removal_executor::MemberRemover;
use super::unit::EtcdUnit;
use crate::etcd::Id;
use crate::etcd::cluster_status::{ClusterStatus, bullet_list};
use crate::etcd::data_dir::move_old_data_aside;
use crate::host::progress::{fail_point, report_progress};
use crate::retry::{Retry, RetryError};

const RETRY_INTERVAL: Duration = Duration::from_millis(250);
const CRASH_CHECK_INTERVAL: Duration = Duration::from_secs(3);

/// The most steps that may be taken without a wait. A whole join needs fewer, so reaching this limit means that
/// something keeps undoing the steps.
const MAX_STEPS_IN_A_ROW: usize = 14;

/// One run of a join.
pub struct MemberJoin<'a> {
    cluster: &'a ManagedCluster,
    pub member: Box<dyn MemberControl>,
    /// Whether `--repair` was given, which allows removing this host's old member if its data is lost.
    may_repair: bool,
    /// The cluster-wide lock on membership changes, while this join holds it.
    lock: Option<MembershipLock>,
    /// A line for each change made so far.
    pub changes: Vec<String>,
}

/// The result of one step.
enum StepResult {
    /// The next step can follow immediately.
    Continue,
    /// The join has to wait, for this reason.
    Wait(String),
    /// This host's member votes, under this id.
    Done(Id),
}

impl<'a> MemberJoin<'a> {
    /// Prepares a join, and changes nothing. Fails if this host's etcd.service is missing or misconfigured.
    pub fn new(cluster: &'a ManagedCluster, may_repair: bool) -> Result<Self> {
        let has_systemd_member = cluster.etcd.mode == EtcdMode::Systemd && cluster.etcd.data_dir.is_some();
        ensure!(
            has_systemd_member || cluster.bundle.is_none(),
            "this host's bundle has no etcd member under systemd. A stacked member joins with `kubeadm join`"
        );
        Ok(Self::of_member(cluster, Box::new(EtcdUnit::read(cluster)?), may_repair))
    }

    /// Prepares the join of a member that may also be a static pod.
    pub fn of_member(cluster: &'a ManagedCluster, member: Box<dyn MemberControl>, may_repair: bool) -> Self {
        Self {
            cluster,
            member,
            may_repair,
            lock: None,
            changes: Vec::new(),
        }
    }

    /// Lists the changes that `run` would make from the current state.
    pub fn dry_run(&self) -> Result<Vec<String>> {
        let status = self.cluster.query_status()?;
        let host = self.member.read_state()?;
        let step = host.next_step(&status);

        let mut changes = Vec::new();
        let mut listed_member = status.find_by_peer_url(&host.peer_url);
        match &step {
            JoinStep::Refuse(reason) => bail!("{reason}"),
            JoinStep::WaitForCluster(reason) => {
                return Err(Exit::Undetermined.error(format!("the join would wait, because {reason}")));
            }
            JoinStep::RemoveStaleMember(id) => {
                self.require_repair_flag(&status, *id)?;
                changes.push(format!("remove {}", status.label(*id)));
                listed_member = None;
            }
            _ => {}
        }

        let adds_learner = listed_member.is_none();
        let is_before_start = matches!(
            step,
            JoinStep::MoveDataAside | JoinStep::SetInitialCluster(_) | JoinStep::StartEtcd
        );
        if host.has_data_files && (adds_learner || step == JoinStep::MoveDataAside) {
            changes.push(format!(
                "stop etcd, and move the old data in {} aside",
                self.member.dirs().data
            ));
        }
        if adds_learner {
            changes.push(format!("add {} as a learner", host.peer_url));
        }
        if adds_learner || is_before_start {
            changes.push("enable and start etcd".to_owned());
        }
        if listed_member.is_none_or(|listed| listed.member.is_learner) {
            changes.push("promote the learner once it has caught up".to_owned());
        }
        if step == JoinStep::PreventStartWithoutData {
            changes.push("configure etcd not to start without its data".to_owned());
        }
        Ok(changes)
    }

    /// Joins the cluster, and returns the member's id once it votes. This never creates a new cluster.
    pub fn run(&mut self, timeout: Duration) -> Result<Id> {
        // Tests can kill the process here and after each change. They choose the point by the number of changes made.
        let changes_made = 0;
        fail_point(changes_made);
        let start = SystemTime::now();
        let mut last_crash_check = Instant::now();
        Retry::within(timeout)
            .every(RETRY_INTERVAL)
            .run(|| {
                let result = self.take_steps_until_wait();
                if result.is_err() && last_crash_check.elapsed() >= CRASH_CHECK_INTERVAL {
                    last_crash_check = Instant::now();
                    if let Some(failure) = self.member.find_crash_loop(start) {
                        return Err(anyhow!("etcd.service keeps crashing: {failure}").into());
                    }
                }
                result
            })
            .map_err(RetryError::into_resumable_error)
    }

    /// Takes steps until the member votes, or until one has to wait.
    fn take_steps_until_wait(&mut self) -> Result<Id, RetryError> {
        for _ in 0..MAX_STEPS_IN_A_ROW {
            match self.take_next_step()? {
                StepResult::Done(id) => return Ok(id),
                StepResult::Wait(reason) => return Err(RetryError::Transient(reason)),
                StepResult::Continue => {}
            }
        }
        Err(anyhow!("etcd keeps stopping after it is started. Read `journalctl -u etcd`").into())
    }

    /// Reads the current state, and takes one step.
    fn take_next_step(&mut self) -> Result<StepResult> {
        // `next_step` needs the cluster to be read before the host.
        let status = match self.cluster.query_status() {
            Ok(status) => status,
            Err(error) => return Ok(StepResult::Wait(format!("{error:#}"))),
        };
        let host = self.member.read_state()?;
        let step = host.next_step(&status);

        if !needs_lock(&step, &status, &host) {
            self.lock = None;
        } else if !self.holds_lock() {
            // The step was decided without the lock, so it is dropped and decided again under the lock.
            return Ok(self.try_lock(&status));
        }
        self.execute(step, &status, &host)
    }

    /// Whether etcd confirms that this join holds the membership lock.
    fn holds_lock(&self) -> bool {
        self.lock.as_ref().is_some_and(|lock| lock.is_held().unwrap_or(false))
    }

    fn try_lock(&mut self, status: &ClusterStatus) -> StepResult {
        // Dropping an earlier lock revokes its lease, which would otherwise block the new attempt.
        self.lock = None;
        match self.cluster.try_lock_for_join(status) {
            Ok(lock) => {
                self.lock = Some(lock);
                StepResult::Continue
            }
            Err(reason) => StepResult::Wait(reason),
        }
    }

    fn execute(&mut self, step: JoinStep, status: &ClusterStatus, host: &JoiningHost) -> Result<StepResult> {
        Ok(match step {
            JoinStep::Refuse(reason) => bail!(reason),
            JoinStep::RemoveStaleMember(id) => self.remove_stale_member(status, id)?,
            JoinStep::WaitForCluster(reason) | JoinStep::WaitForMember(reason) => StepResult::Wait(reason),
            JoinStep::MoveDataAside => self.move_data_aside(host)?,
            JoinStep::AddLearner => self.add_learner(status, host),
            JoinStep::SetInitialCluster(all_members) => {
                self.member.set_initial_cluster(&all_members)?;
                self.record_change("set etcd to start as a member of the existing cluster".to_owned())
            }
            JoinStep::StartEtcd => {
                self.member.enable_and_start()?;
                self.record_change("enabled and started etcd".to_owned())
            }
            JoinStep::Promote(id) => self.promote(status, id),
            JoinStep::PreventStartWithoutData => {
                self.member.set_initial_cluster(&host.self_only_initial_cluster())?;
                self.record_change("configured etcd not to start without its data".to_owned())
            }
            JoinStep::Done(id) => StepResult::Done(id),
        })
    }

    fn require_repair_flag(&self, status: &ClusterStatus, stale_id: Id) -> Result<()> {
        ensure!(
            self.may_repair,
            "etcd still lists this host as {}, but the host no longer has that member's data. Run this again with \
             --repair, which removes that member first",
            status.label(stale_id)
        );
        Ok(())
    }

    fn remove_stale_member(&mut self, status: &ClusterStatus, id: Id) -> Result<StepResult> {
        self.require_repair_flag(status, id)?;

        // The member is removed only if it is provably gone. That it does not answer is not enough.
        let needs_proof = true;
        let removed = match MemberRemover::new(self.cluster, needs_proof).remove_if_gone(id)? {
            Ok(removed) => removed,
            Err(reason) => return Ok(StepResult::Wait(reason)),
        };

        // The removal has been printed already.
        for member in removed {
            self.changes.push(format!("removed {}", member.label()));
        }
        fail_point(self.changes.len());
        Ok(StepResult::Continue)
    }

    fn move_data_aside(&mut self, host: &JoiningHost) -> Result<StepResult> {
        // `initial-cluster` is overridden first, so that etcd cannot create a new cluster once its data is gone.
        self.member.set_initial_cluster(&host.self_only_initial_cluster())?;
        self.member.disable_and_stop()?;

        let new_paths = move_old_data_aside(self.member.dirs())?;
        let change = if new_paths.is_empty() {
            "stopped etcd".to_owned()
        } else {
            format!("moved the old data to {}", new_paths.join(" and "))
        };
        Ok(self.record_change(change))
    }

    fn add_learner(&mut self, status: &ClusterStatus, host: &JoiningHost) -> StepResult {
        match self.cluster.client_for_live_voters(status).add_learner(&host.peer_url) {
            Ok(()) => self.record_change(format!("added {} as a learner", host.peer_url)),
            Err(error) => {
                // Release the lock. The cause may be a dead voter, and removing that voter needs the lock.
                self.lock = None;
                let problems = bullet_list(status.voter_problems());
                StepResult::Wait(format!("etcd does not accept a new member yet: {error}{problems}"))
            }
        }
    }

    fn promote(&mut self, status: &ClusterStatus, id: Id) -> StepResult {
        match self.cluster.client_for_live_voters(status).promote_learner(id) {
            Ok(()) => self.record_change(format!("promoted {}", status.label(id))),
            Err(error) => StepResult::Wait(format!("etcd does not accept the promotion yet: {error}")),
        }
    }

    /// Prints and logs a change that has been made, and adds it to `changes`.
    fn record_change(&mut self, change: String) -> StepResult {
        report_progress(&change);
        self.changes.push(change);
        fail_point(self.changes.len());
        StepResult::Continue
    }
}

/// Whether the join must hold the membership lock for a step.
///
/// Once this host's member is a voter, no membership change is left, so no step needs the lock. The removal of a stale
/// member takes the lock itself. A join that waits for the cluster must not hold the lock, or it would block the change
/// that it waits for.
fn needs_lock(step: &JoinStep, status: &ClusterStatus, host: &JoiningHost) -> bool {
    let is_voter = status
        .find_by_peer_url(&host.peer_url)
        .is_some_and(|listed| !listed.member.is_learner);
    let is_step_without_lock = matches!(
        step,
        JoinStep::Refuse(_) | JoinStep::RemoveStaleMember(_) | JoinStep::WaitForCluster(_)
    );
    !is_voter && !is_step_without_lock
}
