//! Checks that every etcd member that answers has a leader.

use super::common::{cluster_status_if_members_known, describe_endpoint, skip_until_etcd_starts};
use crate::checks::prelude::*;
use crate::etcd::cluster_status::{ClusterStatus, quorum_size};

pub const CHECK: Check = Check {
    id: "etcd.leader",
    must_pass_in_bootstrap: Gate::BEFORE_AND_AFTER_KUBEADM,
    daemon_schedule: Schedule::EveryRun,
    title: "Every etcd member that answers has a leader",
    why: "Without a leader, etcd accepts no writes. If one member has no leader while the others have one, that member is \
          cut off from them.",
    fix: "Start the members that are down, and open port 2380 between all members. If most members are permanently lost, \
          restore a snapshot with `joinwright-agent etcd restore`.",
    preconditions: &[Precondition::UsesEtcd],
    evaluate: |facts| skip_until_etcd_starts(facts, evaluate).map(Verdict::retryable),
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let endpoints = facts.etcd_endpoint_statuses()?;
    let cluster = cluster_status_if_members_known(facts)?;
    let leaderless_evidence: Vec<_> = endpoints
        .iter()
        .filter(|(_, status)| !status.has_leader)
        .map(|(url, status)| format!("{} has no leader", describe_endpoint(url, status)))
        .collect();

    if leaderless_evidence.len() == endpoints.len() {
        let mut verdict = Verdict::fail("etcd has no leader, and accepts no writes", CHECK.fix);
        if let Some(cluster) = &cluster {
            verdict = verdict.with_evidence(describe_answering_voters(cluster));
        }
        return Ok(verdict.with_evidence_lines(leaderless_evidence));
    }

    let summary = if let Some(cluster) = &cluster
        && let Some(leader_id) = cluster.leader_id
    {
        format!("{} is the leader", cluster.label(leader_id))
    } else {
        "etcd has a leader".to_owned()
    };
    Ok(Verdict::pass(summary).or_worst_of(leaderless_evidence.into_iter().map(cut_off_member)))
}

fn describe_answering_voters(cluster: &ClusterStatus) -> String {
    let voters = cluster.voters().count();
    let answering = cluster
        .voters()
        .filter(|voter| voter.endpoint_status().is_some())
        .count();
    format!(
        "{answering} of its {voters} voting members answer this host, and a quorum is {}",
        quorum_size(voters)
    )
}

fn cut_off_member(evidence: String) -> Verdict {
    let advice = "Open port 2380 between all members.";
    Verdict::fail("a member is cut off from etcd's leader", advice).with_evidence(evidence)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::etcd::fixtures::*;

    #[test]
    fn a_cluster_without_a_leader_is_distinguished_from_one_member_that_is_cut_off() {
        let members = voters(2);
        let check_with = |replies| evaluate(&given!(control_plane(); etcd_replies = replies));
        // etcd shows member ids in hex, so 11 is "b".
        assert_verdict(
            check_with(vec![healthy_reply(11, &members)]),
            Pass,
            "cp1 (b) is the leader",
        );
        assert_verdict(
            check_with(vec![healthy_reply(11, &members), leaderless_reply(12, &members)]),
            Fail,
            "cut off",
        );
        assert_verdict(
            check_with(vec![refused_reply(11), leaderless_reply(12, &members)]),
            Fail,
            "a quorum is 2",
        );
    }
}
