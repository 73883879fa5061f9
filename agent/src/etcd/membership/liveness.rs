//! Decides whether an etcd member that does not answer is alive, or provably gone.
//!
//! A member is provably gone only if no voter receives raft messages from it, and its own host reports that it has no
//! data for it. The one exception is a learner that never started: even without such a report, it counts as gone once
//! it has had [`LEARNER_GRACE_PERIOD`] to start.

use std::time::Duration;

use joinwright_model::join;

use crate::etcd::cluster_status::{ClusterStatus, MemberStatus};
use crate::etcd::data_report::EtcdDataReport;
use crate::etcd::{Id, Member};

/// How long a learner gets to start, if its host gives no conclusive report.
pub const LEARNER_GRACE_PERIOD: Duration = Duration::from_secs(30);

/// The conclusion about a member that does not answer. The strings are the evidence, for the user.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Liveness {
    Alive(Vec<String>),
    /// `kubeadm join` is running on its host.
    Joining(Vec<String>),
    /// It is a learner that has not started, and [`LEARNER_GRACE_PERIOD`] has not passed yet.
    InGracePeriod,
    /// There is no sign of life, but no proof that it is gone either.
    SilentButNotProvablyGone(Vec<String>),
    /// It is provably gone, so `etcd repair` may remove it.
    ProvablyGone(Vec<String>),
}

/// Two samples of the cluster's status, a moment apart, whose byte counters show which members still send traffic.
///
/// Taking a sample causes such traffic: its linearizable reads make the leader contact every member, and each member
/// that is reached replies.
pub struct SamplePair {
    pub earlier: ClusterStatus,
    pub later: ClusterStatus,
}

impl SamplePair {
    /// Decides whether `target`, a member in the later sample, is alive or gone.
    ///
    /// `report` comes from the host at the member's peer address, or says why there is none. `observed_for` is the time
    /// since the caller first saw that the member does not answer.
    pub fn liveness(
        &self,
        target: &MemberStatus,
        report: &Result<EtcdDataReport, String>,
        observed_for: Duration,
    ) -> Liveness {
        let id = target.member.id;
        let mut evidence = Vec::from_iter(target.describe_problem());

        if target.endpoint_status().is_some() || has_answered(&self.earlier, id) {
            return Liveness::Alive(evidence);
        }
        if let Some(voter) = self.find_voter_receiving_from(id) {
            evidence.push(format!("{} still receives raft messages from it", voter.member.label()));
            return Liveness::Alive(evidence);
        }
        if self.later.leader_id == Some(id) {
            evidence.push("the other members report it as their leader".to_owned());
            return Liveness::Alive(evidence);
        }
        if let Some(reason) = self.reason_samples_are_inconclusive(id) {
            evidence.push(reason);
            return Liveness::SilentButNotProvablyGone(evidence);
        }

        evidence.push("no voter receives raft messages from it".to_owned());
        liveness_from_report(&target.member, report, observed_for, evidence)
    }

    /// Whether `voter` received raft messages from `sender` between the samples. `None` if its metrics are missing.
    fn has_received(&self, voter: Id, sender: Id) -> Option<bool> {
        let before = self.earlier.find_by_id(voter)?.endpoint_status()?.metrics.as_ref()?;
        let after = self.later.find_by_id(voter)?.endpoint_status()?.metrics.as_ref()?;
        Some(before.received_bytes.get(&sender) != after.received_bytes.get(&sender))
    }

    fn find_voter_receiving_from(&self, sender: Id) -> Option<&MemberStatus> {
        self.later
            .voters()
            .find(|voter| self.has_received(voter.member.id, sender) == Some(true))
    }

    /// Returns why the samples do not prove that `target` is cut off from every voter, or `None` if they do.
    fn reason_samples_are_inconclusive(&self, target: Id) -> Option<String> {
        let has_stable_leader = self.later.leader_id.is_some() && self.later.leader_id == self.earlier.leader_id;
        if !has_stable_leader {
            return Some("the leader has just changed".to_owned());
        }

        for voter in self.later.voters() {
            let id = voter.member.id;
            // Every other voter that is alive must have given its metrics. A dead voter receives nothing anyway.
            if id != target && self.shows_sign_of_life(id) && self.has_received(id, target).is_none() {
                let problem = voter
                    .describe_problem()
                    .unwrap_or_else(|| format!("{} did not return its metrics", voter.member.label()));
                return Some(format!(
                    "not every voter can report whether it is still connected: {problem}"
                ));
            }
        }
        None
    }

    /// Whether a voter is the leader, sends raft messages, or answers this host.
    fn shows_sign_of_life(&self, voter: Id) -> bool {
        self.later.leader_id == Some(voter)
            || self.find_voter_receiving_from(voter).is_some()
            || has_answered(&self.later, voter)
    }
}

fn has_answered(sample: &ClusterStatus, id: Id) -> bool {
    sample
        .find_by_id(id)
        .is_some_and(|member| member.endpoint_status().is_some())
}

/// Uses the host's report to decide whether a member is gone, once no voter is found to receive messages from it.
///
/// `evidence` is what is known so far, and becomes the start of the result's evidence.
fn liveness_from_report(
    member: &Member,
    report: &Result<EtcdDataReport, String>,
    observed_for: Duration,
    mut evidence: Vec<String>,
) -> Liveness {
    if let Ok(report) = report {
        if report.is_joining {
            evidence.push("`kubeadm join` is running on its host".to_owned());
            return Liveness::Joining(evidence);
        }
        if let Some(location) = report
            .locations
            .iter()
            .find(|location| location.stored_ids.member == member.id)
        {
            evidence.push(format!("its host still holds its data, in {}", location.folder));
            return Liveness::SilentButNotProvablyGone(evidence);
        }
    }

    if !member.has_started() && !member.is_learner {
        evidence.push("it was added as a voter, and may be about to start".to_owned());
        return Liveness::SilentButNotProvablyGone(evidence);
    }

    let reason_unproven = match report {
        Err(error) => format!("cannot ask its host whether it still has the data: {error}"),
        Ok(report) => match report.uncertainties.first() {
            Some(uncertainty) => format!("its host cannot tell whether it still has the data: {uncertainty}"),
            None => {
                evidence.push(format!(
                    "its host reports no data for it in {}",
                    join(&report.searched, " or ")
                ));
                return Liveness::ProvablyGone(evidence);
            }
        },
    };
    if member.has_started() {
        evidence.push(reason_unproven);
        return Liveness::SilentButNotProvablyGone(evidence);
    }

    // Only a learner that never started is left. It has no vote and no data.
    if observed_for < LEARNER_GRACE_PERIOD {
        return Liveness::InGracePeriod;
    }
    let seconds = LEARNER_GRACE_PERIOD.as_secs();
    evidence.push(format!("it is a learner, and did not start within {seconds} s"));
    Liveness::ProvablyGone(evidence)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::etcd::data_report::DataLocation;
    use crate::etcd::fixtures::*;
    use crate::etcd::wal::StoredIds;

    type ReportResult = Result<EtcdDataReport, String>;

    /// Builds two samples, between which the leader receives raft messages from `sender_ids`.
    fn sample_pair(members: &[Member], live_ids: &[u8], sender_ids: &[u8]) -> SamplePair {
        let mut replies = replies_with_live_members(members, live_ids);
        replies[0] = edit_metrics(replies[0].clone(), |metrics| {
            metrics.received_bytes = sender_ids.iter().map(|id| (Id((*id).into()), 1.0)).collect();
        });
        SamplePair {
            earlier: build_cluster_status(members, live_ids),
            later: ClusterStatus::from_replies(&replies).unwrap(),
        }
    }

    /// Samples of two live voters and the member 99, which has never started.
    fn with_unstarted_member(is_learner: bool) -> SamplePair {
        let mut members = voters(2);
        members.push(Member {
            is_learner,
            ..unstarted_learner(99)
        });
        sample_pair(&members, &[11, 12], &[12])
    }

    fn decide(pair: &SamplePair, id: u64, report: ReportResult, observed_seconds: u64) -> Liveness {
        let target = pair.later.find_by_id(Id(id)).unwrap();
        pair.liveness(target, &report, Duration::from_secs(observed_seconds))
    }

    fn no_report() -> ReportResult {
        Err("down".into())
    }

    fn no_data() -> ReportResult {
        Ok(EtcdDataReport::default())
    }

    fn data_of(member_id: u64) -> ReportResult {
        let location = DataLocation {
            folder: "/d".into(),
            stored_ids: StoredIds {
                cluster: Id(0xc1),
                member: Id(member_id),
            },
        };
        Ok(EtcdDataReport {
            locations: vec![location],
            ..EtcdDataReport::default()
        })
    }

    #[test]
    fn a_member_is_gone_only_if_its_host_is_sure_that_it_has_no_data() {
        let pair = sample_pair(&voters(3), &[11, 12], &[12]);
        let given = |report| decide(&pair, 13, report, 999);
        let unmounted = EtcdDataReport {
            uncertainties: vec!["not mounted".into()],
            ..EtcdDataReport::default()
        };
        let joining = EtcdDataReport {
            is_joining: true,
            ..EtcdDataReport::default()
        };

        assert!(matches!(given(no_data()), Liveness::ProvablyGone(_)));
        assert!(matches!(given(data_of(99)), Liveness::ProvablyGone(_)));
        assert!(matches!(given(data_of(13)), Liveness::SilentButNotProvablyGone(_)));
        assert!(matches!(given(Ok(unmounted)), Liveness::SilentButNotProvablyGone(_)));
        assert!(matches!(given(no_report()), Liveness::SilentButNotProvablyGone(_)));
        assert!(matches!(given(Ok(joining)), Liveness::Joining(_)));
    }

    #[test]
    fn a_member_that_sends_raft_messages_is_alive_whatever_its_host_reports() {
        let pair = sample_pair(&voters(3), &[11, 12], &[12, 13]);
        assert!(matches!(decide(&pair, 13, no_data(), 0), Liveness::Alive(_)));
    }

    #[test]
    fn a_voter_that_cannot_be_queried_prevents_the_proof_only_if_it_is_alive() {
        let with_14_alive = sample_pair(&voters(5), &[11, 12, 13], &[12, 13, 14]);
        let liveness = decide(&with_14_alive, 15, no_data(), 0);
        assert!(
            matches!(liveness, Liveness::SilentButNotProvablyGone(evidence) if evidence.concat().contains("not every voter"))
        );

        let with_14_dead = sample_pair(&voters(5), &[11, 12, 13], &[12, 13]);
        assert!(matches!(
            decide(&with_14_dead, 15, no_data(), 0),
            Liveness::ProvablyGone(_)
        ));
    }

    #[test]
    fn a_learner_that_never_started_is_gone_after_the_grace_period_or_a_report() {
        let is_learner = true;
        let pair = with_unstarted_member(is_learner);
        assert_eq!(decide(&pair, 99, no_report(), 29), Liveness::InGracePeriod);
        assert!(matches!(decide(&pair, 99, no_report(), 30), Liveness::ProvablyGone(_)));
        assert!(matches!(decide(&pair, 99, no_data(), 0), Liveness::ProvablyGone(_)));
    }

    #[test]
    fn a_voter_that_never_started_is_not_provably_gone() {
        let is_learner = false;
        let pair = with_unstarted_member(is_learner);
        assert!(matches!(
            decide(&pair, 99, no_data(), 30),
            Liveness::SilentButNotProvablyGone(_)
        ));
    }
}
