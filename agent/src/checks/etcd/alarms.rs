//! Checks that etcd has no active alarm, such as NOSPACE.

use std::collections::BTreeSet;

use joinwright_model::numbered_steps;

use super::common::skip_until_etcd_starts;
use crate::checks::prelude::*;
use crate::etcd::endpoint_status::Alarm;

pub const CHECK: Check = Check {
    id: "etcd.alarms",
    must_pass_in_bootstrap: Gate::BEFORE_AND_AFTER_KUBEADM,
    daemon_schedule: Schedule::EveryRun,
    title: "etcd has no alarm raised",
    why: "etcd raises the alarm NOSPACE when its database reaches the quota, and then accepts only reads and deletes. \
          Freeing space does not clear the alarm: someone has to disarm it. It raises CORRUPT when the members' data \
          differ, and then accepts neither reads nor writes.",
    fix: "For CORRUPT, follow the steps in the finding, which replace the corrupt member. For NOSPACE:\n\
          1. On any member, run `etcdctl compact REVISION`, with the revision that `etcdctl endpoint status -w json` \
          shows.\n\
          2. On each member, one at a time, run `etcdctl defrag`.\n\
          3. On any member, run `etcdctl alarm disarm`.",
    preconditions: &[Precondition::UsesEtcd],
    evaluate: |facts| skip_until_etcd_starts(facts, evaluate),
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let endpoints = facts.etcd_endpoint_statuses()?;

    // Alarms are cluster-wide, but a member that is cut off from the leader may still report an alarm that has been
    // cleared. So ignore the members without a leader, unless that is all of them.
    let any_has_leader = endpoints.iter().any(|(_, status)| status.has_leader);
    let alarm_lists: Vec<_> = endpoints
        .iter()
        .filter(|(_, status)| status.has_leader || !any_has_leader)
        .filter_map(|(_, status)| status.alarms.as_ref())
        .collect();
    if alarm_lists.is_empty() {
        return Err(FactError::explained_by_check(
            "etcd",
            "etcd's JSON gateway is off, and its /health does not say whether an alarm is raised",
        ));
    }

    let alarms: BTreeSet<_> = alarm_lists.into_iter().flatten().collect();
    let problems = alarms.into_iter().map(|alarm| alarm_problem(facts, alarm));
    Ok(Verdict::pass("no alarm is raised").or_worst_of(problems))
}

fn alarm_problem(facts: &Facts, alarm: &Alarm) -> Verdict {
    let summary = format!("etcd has raised the alarm {}", alarm.name);
    let verdict = match alarm.name.as_str() {
        "NOSPACE" => Verdict::fail(format!("{summary}, and accepts no writes"), no_space_advice()),
        "CORRUPT" => Verdict::fail(format!("{summary}, and serves no keys"), corrupt_advice()),
        _ => Verdict::fail(summary, "See `etcdctl alarm list`."),
    };

    let Some(member_id) = alarm.member else {
        return verdict;
    };
    let member = match facts.etcd_cluster_status() {
        Ok(cluster) => cluster.label(member_id),
        Err(_) => member_id.to_string(),
    };
    verdict.with_evidence(format!("the alarm is raised for {member}"))
}

fn no_space_advice() -> String {
    numbered_steps(
        "To free space and clear the alarm:",
        [
            "On any member, run `etcdctl compact REVISION`, with the revision that `etcdctl endpoint status -w json` shows.",
            "On each member, one at a time, run `etcdctl defrag`.",
            "On any member, run `etcdctl alarm disarm`. Freeing space does not clear the alarm.",
        ],
    )
}

fn corrupt_advice() -> String {
    numbered_steps(
        "To replace the corrupt member:",
        [
            "On a healthy member, take a snapshot.",
            "On the corrupt member, stop etcd.",
            "On a healthy member, run `etcdctl alarm disarm`.",
            "On a healthy member, remove the corrupt one with `joinwright-agent etcd remove`.",
            "Join the removed host again, as a new member.",
        ],
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::etcd::Id;
    use crate::etcd::fixtures::*;

    /// Runs the check on a reply from cp1 (member id 11). The only other member is cp2 (id 12, or `c` in hex).
    fn check_with_alarms(alarms: Option<Vec<Alarm>>) -> FactResult<Verdict> {
        let replies = vec![edit_status(healthy_reply(11, &voters(2)), |status| {
            status.alarms = alarms
        })];
        evaluate(&given!(control_plane(); etcd_replies = replies))
    }

    #[test]
    fn an_alarm_fails_and_names_its_member() {
        let alarm = Alarm {
            name: "CORRUPT".into(),
            member: Some(Id(12)),
        };
        assert_verdict(check_with_alarms(Some(vec![alarm])), Fail, "raised for cp2 (c)");
    }

    #[test]
    fn unreadable_alarms_do_not_pass() {
        assert_verdict(check_with_alarms(None), Unknown, "gateway is off");
    }
}
