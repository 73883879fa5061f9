//! Checks that etcd has a quorum, and reports how many more members may fail.

use joinwright_model::net::EtcdUrl;

use super::common::{cluster_status_if_members_known, describe_endpoint, skip_until_etcd_starts};
use crate::checks::prelude::*;
use crate::etcd::cluster_status::MemberStatus;
use crate::etcd::endpoint_status::EndpointStatus;

pub const CHECK: Check = Check {
    id: "etcd.quorum",
    must_pass_in_bootstrap: Gate::BEFORE_AND_AFTER_KUBEADM,
    daemon_schedule: Schedule::EveryRun,
    title: "etcd has a quorum, and every voting member is part of it",
    why: "etcd accepts writes only while it has a quorum: a majority of its voting members. A member reports its \
          status and the list of members from its own memory, even without a quorum. So this check sends each voting \
          member a linearizable read, which succeeds only if a majority confirms it, and reports how many more \
          members may fail.",
    fix: "Bring the missing members back, or replace them, before you restart another.",
    preconditions: &[Precondition::UsesEtcd],
    evaluate: |facts| skip_until_etcd_starts(facts, evaluate).map(Verdict::retryable),
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let endpoints = facts.etcd_endpoint_statuses()?;
    let mut problems: Vec<_> = endpoints
        .iter()
        .filter(|(_, status)| !status.is_learner)
        .filter_map(|(url, status)| check_linearizable_read(url, status))
        .collect();

    let Some(cluster) = cluster_status_if_members_known(facts)? else {
        let has_quorum = endpoints.iter().any(|(_, status)| status.has_quorum());
        let prefix = if has_quorum { "etcd has a quorum, but " } else { "" };
        let unknown = Verdict::from(FactError::new(format!(
            "{prefix}no endpoint lists the members, so it is not known how many may fail"
        )));
        // `or_worst_of` drops `unknown` if there are problems, such as a failed read. So add it to those too.
        problems.push(unknown.clone());
        return Ok(unknown.or_worst_of(problems));
    };

    if cluster.voters().any(is_known_to_be_missing) {
        let verdict = Verdict::warn(cluster.describe_quorum(), CHECK.fix).with_evidence_lines(cluster.voter_problems());
        // "etcd" stands for the whole family of `etcd.*` checks.
        problems.push(verdict.explained_by_check("etcd"));
    }
    if !cluster.has_quorum() {
        problems.push(FactError::explained_by_check("etcd.leader", cluster.describe_quorum()).into());
    }
    Ok(Verdict::pass(cluster.describe_quorum())
        .with_evidence_lines(cluster.voter_problems())
        .or_worst_of(problems))
}

/// Reports an endpoint at which the linearizable read failed.
fn check_linearizable_read(url: &EtcdUrl, status: &EndpointStatus) -> Option<Verdict> {
    let read_error = status.read_error.as_ref()?;
    let summary = format!("{} serves no linearizable read", describe_endpoint(url, status));
    let advice = "Look at that member's log, its disk and its connection to the leader.";
    let verdict = Verdict::fail(summary, advice).with_evidence(format!("{url}: {read_error}"));

    if !status.has_leader {
        return Some(verdict.explained_by_check("etcd.leader"));
    }
    if status.alarms.iter().flatten().any(|alarm| alarm.name == "CORRUPT") {
        return Some(verdict.explained_by_check("etcd.alarms"));
    }
    Some(verdict)
}

/// Whether a voting member is known to be outside the quorum. A member that has started, but that this host did not
/// query, may be healthy and so does not count.
fn is_known_to_be_missing(voter: &MemberStatus) -> bool {
    let was_queried = voter.reply.is_some();
    !voter.is_live_voter() && (was_queried || !voter.member.has_started())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::etcd::fixtures::*;
    use crate::host::network::request_error::RequestError;

    #[test]
    fn only_a_member_that_serves_a_read_counts_towards_the_quorum() {
        let members = voters(3);
        let check_with = |replies| evaluate(&given!(control_plane(); etcd_replies = replies));
        assert_verdict(
            check_with(replies_with_live_members(&members, &[11, 12, 13])),
            Pass,
            "1 more may fail",
        );
        assert_verdict(
            check_with(replies_with_live_members(&members, &[11, 12])),
            Warn,
            "no more may fail",
        );
        assert_verdict(check_with(vec![healthy_reply(11, &members)]), Pass, "others not asked");

        let read_timed_out = edit_status(healthy_reply(11, &members), |status| {
            status.read_error = Some(RequestError::Timeout)
        });
        assert_verdict(
            check_with(vec![read_timed_out]),
            Fail,
            "cp1 (b) serves no linearizable read",
        );
    }
}
