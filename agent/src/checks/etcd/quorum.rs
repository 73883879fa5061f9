use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "etcd.quorum",
    gates: Gate::FROM_KUBEADM,
    schedule: Schedule::Frequent,
    title: "A read proves a quorum, and no voter is missing from it",
    why: "A member answers its status and lists the members from its own memory. Only a linearizable read shows that a \
          majority stands behind it now. Each voter is asked for one, which also tells how many more may fail.",
    fix: "Bring the missing members back, or replace them, before you restart another.",
    preconditions: &[Precondition::Etcd],
    judge: |facts| super::once_started(facts, judge).map(Verdict::awaited),
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let views = facts.etcd_views()?;
    let unserved = views
        .iter()
        .filter(|(_, view)| !view.is_learner)
        .filter_map(|(url, view)| {
            let is_corrupt = view.alarms.iter().flatten().any(|alarm| alarm.name == "CORRUPT");
            let cause = [(!view.has_leader, "etcd.leader"), (is_corrupt, "etcd.alarms")]
                .into_iter()
                .find(|(is, _)| *is);
            let advice = "Look at its log, its disk and its link to the leader.";
            let verdict = Verdict::fail(format!("{} serves no linearizable read", super::who(url, view)), advice);
            Some(Verdict {
                blocked_by: cause.map(|(_, check)| check),
                ..verdict.because(format!("{url}: {}", view.read_trouble.as_ref()?))
            })
        });
    let Some(roster) = super::roster_if_listed(facts)? else {
        let proved = if views.iter().any(|(_, view)| view.has_quorum()) {
            "a quorum holds, but "
        } else {
            ""
        };
        let unknown = Verdict::from(FactError::new(format!(
            "{proved}the members are not listed, so how many may fail is not known"
        )));
        return Ok(unknown.clone().unless(unserved.chain([unknown])));
    };
    let is_missing = |seat: &crate::etcd::roster::MemberStatus| {
        !seat.is_live() && (seat.answer.is_some() || !seat.member.has_started())
    };
    let weakened = roster.voters().any(is_missing).then(|| Verdict {
        blocked_by: Some("etcd"),
        ..Verdict::warn(roster.describe_quorum(), CHECK.fix).citing(roster.troubles())
    });
    let unproved = (!roster.has_quorum()).then(|| FactError::after("etcd.leader", roster.describe_quorum()).into());
    Ok(Verdict::pass(roster.describe_quorum())
        .citing(roster.troubles())
        .unless(unserved.chain(weakened).chain(unproved)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::etcd::samples::*;
    use crate::host::network::https::RequestError;

    #[test]
    fn only_a_read_proves_it() {
        says(
            judge(&given!(control_plane(); etcd = answers(&voters(3), &[11, 12, 13]))),
            Pass,
            "1 more may fail",
        );
        says(
            judge(&given!(control_plane(); etcd = answers(&voters(3), &[11, 12]))),
            Warn,
            "no more may fail",
        );
        says(
            judge(&given!(control_plane(); etcd = vec![up(11, &voters(3))])),
            Pass,
            "others not asked",
        );
        let stuck = changed(up(11, &voters(3)), |view| {
            view.read_trouble = Some(RequestError::Silent)
        });
        says(
            judge(&given!(control_plane(); etcd = vec![stuck])),
            Fail,
            "cp1 (b) serves no linearizable read",
        );
    }
}
