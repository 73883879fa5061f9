//! Removes etcd members: either a member that the user names, or the members that are provably gone.
//!
//! A member is provably gone if no voter hears from it and its host reports that it lacks the member's data. The module
//! `liveness` has the exact rules.
//!
//! A removal takes the cluster-wide lock on membership changes, and saves a snapshot. Just before each request to etcd,
//! it queries the cluster again and checks that the removal is still safe.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use joinwright_common::exit::Exit;
use joinwright_common::output::print_stderr;

use super::cluster::ManagedCluster;
use super::liveness::{LEARNER_GRACE_PERIOD, Liveness, SamplePair};
use super::lock::{LockHolder, LockPurpose, MembershipLock};
use super::removal_decision::reason_not_to_remove;
use crate::etcd::cluster_status::{ClusterStatus, MemberStatus};
use crate::etcd::snapshot::{SavedSnapshot, SnapshotSeries};
use crate::etcd::{Id, Member};
use crate::host::progress::report_progress;
use crate::retry::{Retry, RetryError};

/// The delay between the two samples that show whether a member still sends traffic. A member without a leader calls
/// an election within this time, which is twice etcd's default election timeout.
const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// How long a removal is retried. etcd itself refuses a change until the members have been connected for 5 s.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(20);
/// How long to wait for another removal to release the lock.
const LOCK_TIMEOUT: Duration = Duration::from_secs(90);

/// Assesses and removes members of one cluster.
pub struct MemberRemover<'a> {
    cluster: &'a ManagedCluster,
    /// Whether a member is removed only if it is provably gone.
    needs_proof: bool,
    /// When each member was first seen not to answer. A new learner's grace period, the time that it gets to start,
    /// counts from then.
    unresponsive_since: BTreeMap<Id, Instant>,
    /// The snapshot that was saved before the first removal.
    pub snapshot: Option<SavedSnapshot>,
    /// The members that have been removed so far.
    pub removed: Vec<Member>,
}

/// A cluster's status, and the conclusions about members that do not answer.
pub struct Assessment {
    pub status: ClusterStatus,
    /// The members that do not answer, learners first. The list is empty if the cluster had no quorum to begin with.
    pub unresponsive: Vec<(Member, Liveness)>,
}

impl<'a> MemberRemover<'a> {
    /// Creates a remover. With `needs_proof`, it removes only members that are provably gone, and otherwise any member.
    pub fn new(cluster: &'a ManagedCluster, needs_proof: bool) -> Self {
        Self {
            cluster,
            needs_proof,
            unresponsive_since: BTreeMap::new(),
            snapshot: None,
            removed: Vec::new(),
        }
    }

    /// Decides, for each member that does not answer and that `is_selected` accepts, whether it is alive or gone.
    ///
    /// If such a member is a learner in its grace period, this waits until the learner starts or the period ends.
    pub fn assess_unresponsive_members(&mut self, is_selected: impl Fn(&Member) -> bool) -> Result<Assessment> {
        let mut has_announced_wait = false;
        loop {
            let assessment = self.assess_once(&is_selected)?;
            let in_grace_period = assessment
                .unresponsive
                .iter()
                .find(|(_, liveness)| *liveness == Liveness::InGracePeriod);
            let Some((learner, _)) = in_grace_period else {
                return Ok(assessment);
            };

            if !has_announced_wait {
                let seconds = LEARNER_GRACE_PERIOD.as_secs();
                print_stderr(&format!(
                    "waiting up to {seconds} s for {} to start",
                    learner.label_with_urls()
                ));
                has_announced_wait = true;
            }
        }
    }

    /// Like `assess_unresponsive_members`, for only the member `id`.
    fn assess_member(&mut self, id: Id) -> Result<Assessment> {
        self.assess_unresponsive_members(|member| member.id == id)
    }

    /// Takes two samples of the cluster. Between them, it asks the unresponsive members' hosts what data they have.
    fn assess_once(&mut self, is_selected: impl Fn(&Member) -> bool) -> Result<Assessment> {
        let earlier = self.cluster.query_status()?;
        let mut candidates: Vec<&Member> = earlier
            .member_statuses
            .iter()
            .filter(|status| status.endpoint_status().is_none() && is_selected(&status.member))
            .map(|status| &status.member)
            .collect();
        // Learners sort first.
        candidates.sort_by_key(|member| !member.is_learner);
        if candidates.is_empty() || !earlier.has_quorum() {
            return Ok(Assessment {
                status: earlier,
                unresponsive: Vec::new(),
            });
        }

        let start = Instant::now();
        let mut reports = Vec::new();
        for member in candidates {
            reports.push((member.id, self.cluster.state_reader.request_data_report(member)));
        }
        sleep(SAMPLE_INTERVAL.saturating_sub(start.elapsed()));
        let later = self.cluster.refresh_status(&earlier)?;
        let samples = SamplePair { earlier, later };

        let mut unresponsive = Vec::new();
        for (id, report) in reports {
            let Some(target) = samples.later.find_by_id(id) else {
                continue;
            };
            let observed_for = self.unresponsive_since.entry(id).or_insert(start).elapsed();
            unresponsive.push((target.member.clone(), samples.liveness(target, &report, observed_for)));
        }
        Ok(Assessment {
            status: samples.later,
            unresponsive,
        })
    }

    /// Fails if a join holds the membership lock.
    pub fn ensure_no_join_in_progress(&self, status: &ClusterStatus) -> Result<()> {
        match LockHolder::read(&self.cluster.client_for_live_voters(status))? {
            Some(holder) if holder.is_joining => bail!("a join is in progress: {holder}"),
            _ => Ok(()),
        }
    }

    /// Tries once to remove a member that is provably gone. `Ok(Err(reason))` means that the caller should try again.
    pub fn remove_if_gone(mut self, id: Id) -> Result<Result<Vec<Member>, String>> {
        let mut assessment = self.assess_member(id)?;
        Ok(match assessment.unresponsive.pop() {
            Some((member, Liveness::ProvablyGone(_))) => match self.remove(&[member]) {
                Ok(()) => Ok(self.removed),
                // A retry may succeed: a refusal changes nothing, and another host's join or repair will end.
                Err(error) => Err(format!("{error:#}")),
            },
            Some((
                member,
                Liveness::Alive(evidence) | Liveness::Joining(evidence) | Liveness::SilentButNotProvablyGone(evidence),
            )) => Err(format!(
                "{} is not provably gone: {}",
                member.label(),
                evidence.join("; ")
            )),
            Some((_, Liveness::InGracePeriod)) | None => Err(format!(
                "{} still answers, or its state cannot be determined",
                assessment.status.label(id)
            )),
        })
    }

    /// Removes members one at a time, under the lock and after one snapshot. Skips those that etcd no longer lists.
    pub fn remove(&mut self, members: &[Member]) -> Result<()> {
        let lock = self.wait_for_lock().context("nothing was removed")?;
        for member in members {
            let mut was_requested = false;
            if let Err(error) = self.remove_with_retries(member, &lock, &mut was_requested) {
                return Err(error.context(describe_failure(member, was_requested)));
            }
            if was_requested {
                report_progress(&format!("removed {} from etcd", member.label_with_urls()));
                self.removed.push(member.clone());
            }
        }
        Ok(())
    }

    /// Takes the membership lock. Waits if another removal holds it, and fails immediately if a join does.
    fn wait_for_lock(&self) -> Result<MembershipLock> {
        let result = Retry::within(LOCK_TIMEOUT).every(RETRY_INTERVAL).run(|| {
            let status = self.cluster.query_status()?;
            match self.cluster.try_lock(&status, LockPurpose::Removal)? {
                Ok(lock) => Ok(lock),
                Err(holder) if holder.is_joining => Err(anyhow!("a join is in progress: {holder}").into()),
                Err(holder) => Err(RetryError::Transient(holder.to_string())),
            }
        });
        result.map_err(|error| match error {
            RetryError::Transient(reason) => Exit::Undetermined.error(format!("{reason}. Try again")),
            RetryError::Fatal(error) => error,
        })
    }

    /// Repeats `try_to_remove` until it succeeds, fails for good, or has been retried for `REMOVAL_TIMEOUT`.
    fn remove_with_retries(&mut self, member: &Member, lock: &MembershipLock, was_requested: &mut bool) -> Result<()> {
        let result = Retry::after_first_failure(REMOVAL_TIMEOUT)
            .every(RETRY_INTERVAL)
            .quietly()
            .run(|| self.try_to_remove(member, lock, was_requested));
        result.map_err(|error| match error {
            RetryError::Transient(reason) => anyhow!(reason),
            RetryError::Fatal(error) => error,
        })
    }

    /// Makes one attempt to remove a member. Sets `was_requested` just before it sends the request to etcd.
    fn try_to_remove(
        &mut self,
        member: &Member,
        lock: &MembershipLock,
        was_requested: &mut bool,
    ) -> Result<(), RetryError> {
        let status = self.verify_removal_is_safe(member.id)?;
        let Some(target) = status.find_by_id(member.id) else {
            return Ok(());
        };

        if self.snapshot.is_none() {
            self.save_snapshot(&status)?;
            // A snapshot takes time, in which the cluster may have changed.
            return self.try_to_remove(member, lock, was_requested);
        }
        if status.leader_id == Some(member.id) {
            let reason_to_retry = self.transfer_leadership(&status, target)?;
            return Err(RetryError::Transient(reason_to_retry));
        }
        if !lock.is_held()? {
            return Err(anyhow!("the membership lock has expired").into());
        }

        *was_requested = true;
        let result = self.cluster.client_for_live_voters(&status).remove_member(member.id);
        result.map_err(|error| RetryError::Transient(format!("etcd does not accept the removal: {error}")))
    }

    /// Queries the cluster again, and returns its status if the member may be removed or is no longer listed.
    fn verify_removal_is_safe(&mut self, id: Id) -> Result<ClusterStatus, RetryError> {
        let Assessment { status, unresponsive } = if self.needs_proof {
            self.assess_member(id)?
        } else {
            // The first query waits for dead members to time out, so its replies are stale. The second leaves them out.
            let earlier = self.cluster.query_status()?;
            Assessment {
                status: self.cluster.refresh_status(&earlier)?,
                unresponsive: Vec::new(),
            }
        };

        let Some(target) = status.find_by_id(id) else {
            // Without a quorum, the member list may be out of date.
            if !status.has_quorum() {
                return Err(RetryError::Transient("etcd has no quorum".to_owned()));
            }
            return Ok(status);
        };

        let missing_proof = if self.needs_proof {
            reason_proof_is_missing(target, unresponsive.first().map(|(_, liveness)| liveness))?
        } else {
            None
        };
        match reason_not_to_remove(&status, target).or(missing_proof) {
            Some(reason) => Err(RetryError::Transient(reason)),
            None => Ok(status),
        }
    }

    /// Saves a snapshot from the live voter that has applied the most entries.
    fn save_snapshot(&mut self, status: &ClusterStatus) -> Result<()> {
        let (url, endpoint) = status
            .most_recent_live_voter()
            .context("there is no live voter to take a snapshot from")?;

        let series = SnapshotSeries::new(&self.cluster.etcd, &self.cluster.node_name, "before-removal");
        let snapshot = series.save(url, endpoint, &self.cluster.credentials)?;
        print_stderr(&format!("saved and verified {}", snapshot.path.display()));
        self.snapshot = Some(snapshot);
        Ok(())
    }

    /// Moves the leadership from the member that is to be removed to the live voter with the least lag.
    ///
    /// The next attempt's queries then prove that the remaining voters reach each other without the old leader.
    ///
    /// Returns a reason to retry, even after a successful transfer. It becomes the error if no time is left to retry.
    fn transfer_leadership(&self, status: &ClusterStatus, leader: &MemberStatus) -> Result<String> {
        let successor = status
            .live_voters()
            .filter(|voter| voter.member.id != leader.member.id)
            .min_by_key(|voter| status.lag(voter))
            .context("no other live voter can become the leader")?;

        let leader_label = leader.member.label();
        match self
            .cluster
            .client_for_live_voters(status)
            .transfer_leadership(successor.member.id)
        {
            Ok(()) => {
                report_progress(&format!("transferred leadership to {}", successor.member.label()));
                Ok(format!("{leader_label} keeps becoming the leader again"))
            }
            Err(error) => Ok(format!("{leader_label} does not transfer its leadership: {error}")),
        }
    }
}

/// Returns why `target` is no longer provably gone, or `None` if the proof still holds. Fails if the member is alive.
///
/// `liveness` is `None` if the member was not assessed, because it answered or there was no quorum.
fn reason_proof_is_missing(target: &MemberStatus, liveness: Option<&Liveness>) -> Result<Option<String>> {
    let label = target.member.label();
    let reason = match liveness {
        Some(Liveness::ProvablyGone(_)) => return Ok(None),
        Some(Liveness::SilentButNotProvablyGone(evidence) | Liveness::Joining(evidence)) => evidence.join("; "),
        None if target.endpoint_status().is_none() => "its state cannot be determined".to_owned(),
        _ => bail!("{label} is alive after all"),
    };
    Ok(Some(format!("{label} is no longer provably gone: {reason}")))
}

/// Describes the outcome of a failed removal. A request that was sent may have taken effect despite the error.
fn describe_failure(member: &Member, was_requested: bool) -> String {
    let label = member.label();
    if was_requested {
        format!("the removal of {label} is not confirmed; `joinwright-agent etcd status` shows the current members")
    } else {
        format!("{label} was not removed")
    }
}
