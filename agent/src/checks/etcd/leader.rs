use crate::checks::prelude::*;
use crate::etcd::roster::quorum_of;

pub const CHECK: Check = Check {
    id: "etcd.leader",
    gates: Gate::FROM_KUBEADM,
    schedule: Schedule::Frequent,
    title: "Every member that answers knows a leader",
    why: "Without a leader etcd takes no writes. A member without one, while the others have theirs, is cut off from its \
          peers.",
    fix: "Start the missing members, and open port 2380 between all of them. If most are gone for good, restore a snapshot.",
    preconditions: &[Precondition::Etcd],
    judge: |facts| super::once_started(facts, judge).map(Verdict::awaited),
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let (views, roster) = (facts.etcd_views()?, super::roster_if_listed(facts)?);
    let leaderless = views.iter().filter(|(_, view)| !view.has_leader);
    let leaderless = leaderless.map(|(url, view)| format!("{} knows no leader", super::who(url, view)));
    if views.iter().all(|(_, view)| !view.has_leader) {
        let quorum = roster.map(|roster| {
            let (voters, answering) = (
                roster.voters().count(),
                roster.voters().filter(|seat| seat.view().is_some()).count(),
            );
            format!(
                "{answering} of its {voters} voting members answer here, and a quorum is {}",
                quorum_of(voters)
            )
        });
        return Ok(Verdict::fail("etcd has no leader, and takes no writes", CHECK.fix)
            .citing(quorum)
            .citing(leaderless));
    }
    let leader = roster
        .and_then(|roster| Some(roster.label(roster.leader?)))
        .unwrap_or("a member".to_owned());
    let cut_off = leaderless.map(|evidence| {
        Verdict::fail(
            "a member is cut off from etcd's leader",
            "Open port 2380 between all members.",
        )
        .because(evidence)
    });
    Ok(Verdict::pass(format!("{leader} leads")).unless(cut_off))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::etcd::samples::*;

    #[test]
    fn no_leader_is_told_from_one_member_cut_off() {
        let both = voters(2);
        says(
            judge(&given!(control_plane(); etcd = vec![up(11, &both)])),
            Pass,
            "cp1 (b) leads",
        );
        says(
            judge(&given!(control_plane(); etcd = vec![up(11, &both), leaderless(12, &both)])),
            Fail,
            "cut off",
        );
        says(
            judge(&given!(control_plane(); etcd = vec![refused(11), leaderless(12, &both)])),
            Fail,
            "a quorum is 2",
        );
    }
}
