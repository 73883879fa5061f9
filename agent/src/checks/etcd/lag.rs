//! Checks that no etcd member is far behind in applying the raft log.

use super::common::skip_until_etcd_starts;
use crate::checks::prelude::*;
use crate::etcd::cluster_status::{MAX_LAG_ENTRIES, MemberStatus};

pub const CHECK: Check = Check {
    id: "etcd.lag",
    must_pass_in_bootstrap: Gate::BEFORE_AND_AFTER_KUBEADM,
    daemon_schedule: Schedule::EveryRun,
    title: "No etcd member lags behind",
    why: "This check warns if a member is more than 1000 raft entries (writes) behind. Such a member delays the reads \
          of the API server that uses it. It would also be slow to take over if another member failed.",
    fix: "If the member has just started, wait. Otherwise look at its disk, its CPU and its connection to the leader.",
    preconditions: &[Precondition::UsesEtcd],
    evaluate: |facts| skip_until_etcd_starts(facts, evaluate),
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let cluster = facts.etcd_cluster_status()?;

    let mut lags = Vec::new();
    let mut problems = Vec::new();
    for member_status in &cluster.member_statuses {
        if let Some(lag) = cluster.lag(member_status) {
            lags.push(lag);
            if lag > MAX_LAG_ENTRIES {
                problems.push(lag_problem(member_status, lag));
            }
        }
    }

    let Some(largest_lag) = lags.iter().max() else {
        return Err(FactError::explained_by_check("etcd.reachable", "no member answers"));
    };
    let summary = format!("the members that answer are at most {largest_lag} entries behind");
    Ok(Verdict::pass(summary).or_worst_of(problems))
}

fn lag_problem(member_status: &MemberStatus, lag: u64) -> Verdict {
    let summary = format!("{} is {lag} entries behind", member_status.member.label());
    let verdict = Verdict::warn(summary, CHECK.fix);
    if member_status.endpoint_status().is_some_and(|status| !status.has_leader) {
        verdict.explained_by_check("etcd.leader")
    } else {
        verdict
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::etcd::endpoint_status::EndpointReply;
    use crate::etcd::fixtures::*;

    /// The reply of one of two voters: cp1 has the id 11, and cp2 has the id 12 (`c` in hex).
    fn reply_at_index(member_id: u8, index: u64) -> EndpointReply {
        edit_status(healthy_reply(member_id, &voters(2)), |status| {
            status.committed_index = index;
            status.applied_index = index;
        })
    }

    #[test]
    fn lag_is_counted_from_the_highest_committed_index() {
        let check_with_cp2_at = |index| {
            let replies = vec![reply_at_index(11, 5000), reply_at_index(12, index)];
            evaluate(&given!(control_plane(); etcd_replies = replies))
        };
        assert_verdict(check_with_cp2_at(4000), Pass, "at most 1000");
        assert_verdict(check_with_cp2_at(3999), Warn, "cp2 (c) is 1001 entries behind");
    }
}
