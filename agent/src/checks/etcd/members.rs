use joinwright_model::names::EtcdMode;
use joinwright_model::plan::EtcdMember;

use crate::checks::prelude::*;
use crate::etcd::roster::ClusterStatus;
use crate::etcd::{Member, parse_urls};

pub const CHECK: Check = Check {
    id: "etcd.members",
    gates: Gate::FROM_KUBEADM,
    schedule: Schedule::Frequent,
    title: "etcd's members are the planned ones, and all have started",
    why: "Deleting a Node leaves its etcd member behind. The dead member counts against the quorum, and when the host comes \
          back without its data, kubeadm waits two minutes and blames the host's own address. A learner that is left over \
          blocks every join. etcd keeps a member's first peer URL, whatever its config says later.",
    fix: "`joinwright-agent etcd repair` removes a member that is provably gone, and `etcd remove` any other. Then join \
           again: with `joinwright-agent etcd join` under systemd, and with kubeadm for a stacked member.",
    preconditions: &[Precondition::Etcd],
    judge: |facts| super::once_started(facts, judge),
};

fn moved(member: &Member, than: &str, peer_url: impl std::fmt::Display) -> Verdict {
    Verdict::fail(
        format!("etcd has another peer URL for {} than {than}", member.label()),
        format!(
            "If the host has moved, run `etcdctl member update {} --peer-urls {peer_url}`.",
            member.id
        ),
    )
}

/// This host's earlier life: listed at its address, and not the member whose data it holds.
fn stale(facts: &Facts, roster: &ClusterStatus) -> Fact<Option<Verdict>> {
    let expected = &facts.expected;
    let is_own = |member: &Member| match expected.plan() {
        Some(plan) => plan.own_member().is_some_and(|own| member.is_at(&own.peer_url)),
        None => parse_urls(&member.peer_urls).iter().any(|url| facts.is_here(url)),
    };
    let own = roster
        .seats
        .iter()
        .find(|seat| is_own(&seat.member) && seat.member.has_started() && seat.view().is_none());
    let Some(member) = own.map(|seat| &seat.member) else {
        return Ok(None);
    };
    let testimony = facts.etcd_testimony()?;
    if testimony
        .holdings
        .iter()
        .any(|holding| holding.stored.member == member.id)
    {
        return Ok(None);
    }
    if let Some(doubt) = testimony.doubts.first() {
        return Err(FactError::after(
            "etcd.data-dir",
            format!(
                "whether this host holds {}'s data cannot be told: {doubt}",
                member.label()
            ),
        ));
    }
    let advice = match expected.etcd.mode {
        EtcdMode::Systemd => "Run `joinwright-agent etcd join --repair` here.",
        _ => "Run `joinwright-agent etcd repair` here, and then join.",
    };
    let summary = format!(
        "etcd still lists this host as {}, and the host no longer has that member's data",
        member.label()
    );
    let evidence = format!(
        "the member is at {}; its log is not in {}",
        join(&member.peer_urls, ", "),
        join(&testimony.searched, " or ")
    );
    Ok(Some(Verdict::fail(summary, advice).because(evidence)))
}

fn reconfigured(facts: &Facts, roster: &ClusterStatus) -> Option<Verdict> {
    let local = facts.etcd_settings().ok()?.as_ref()?;
    let (member, configured) = (
        &roster.seat(facts.etcd_data().ok()?.stored?.member)?.member,
        local.config.get("initial-advertise-peer-urls")?,
    );
    let urls = local.urls("initial-advertise-peer-urls");
    (!urls.iter().all(|url| member.is_at(url))).then(|| {
        let evidence = format!(
            "stored: {}; {} sets {}",
            join(&member.peer_urls, ", "),
            configured.place,
            configured.text
        );
        moved(member, "its config", &configured.text).because(evidence)
    })
}

fn planned_problem(facts: &Facts, planned: &EtcdMember, roster: &ClusterStatus) -> Option<Verdict> {
    let (
        expected,
        EtcdMember {
            name, node, peer_url, ..
        },
    ) = (&facts.expected, planned);
    let is_own = node.as_str() == expected.name;
    match (
        roster.at(peer_url).map(|seat| &seat.member),
        roster.members().find(|member| member.name == *name),
    ) {
        (Some(member), _) if member.has_started() && member.name != *name => Some(Verdict::warn(
            format!("the member at {peer_url} is {}, not {name}", member.label()),
            "Use that name in the cluster file.",
        )),
        (Some(_), _) => None,
        (None, Some(member)) => Some(moved(member, "the plan", peer_url).because(format!(
            "stored: {}; planned: {peer_url}",
            join(&member.peer_urls, ", ")
        ))),
        // kubeadm adds a stacked member as its node joins.
        (None, None) if expected.etcd.mode == EtcdMode::Stacked => (is_own && expected.has_joined()).then(|| {
            Verdict::fail(
                format!("{name} has joined, and is not a member of etcd"),
                "Run `kubeadm reset`, and join again.",
            )
        }),
        (None, None) => Some(Verdict::fail_or_warn(
            is_own,
            format!("{name} is planned, and is not a member of etcd"),
            format!("On {node}, run `joinwright-agent bootstrap`, or for etcd alone `etcd join`."),
        )),
    }
}

fn listed_problem(member: &Member, plan: &[EtcdMember]) -> Option<Verdict> {
    let (at, remove) = (
        member.label_with_urls(),
        format!("`joinwright-agent etcd remove {}`", member.id),
    );
    let is_planned = plan.is_empty()
        || plan
            .iter()
            .any(|planned| member.is_at(&planned.peer_url) || member.name == planned.name);
    match (member.is_learner, member.has_started()) {
        (true, false) => Some(Verdict::fail_or_warn(
            !is_planned,
            format!("{at} is a learner that has not started, and no other member can join meanwhile"),
            "If its join was given up, run `joinwright-agent etcd repair`.",
        )),
        _ if !is_planned => Some(Verdict::fail(
            format!("etcd has {at}, which is not in the plan"),
            format!("If it is gone for good, run {remove}. If it is new, apply a bundle that knows it."),
        )),
        (true, true) => Some(Verdict::warn(
            format!("{at} is a learner, and no other member can join meanwhile"),
            format!("Finish its join, or run {remove}."),
        )),
        (false, false) => Some(Verdict {
            blocked_by: Some("etcd.reachable"),
            ..Verdict::warn(
                format!("{at} has never started, and counts against the quorum"),
                format!("Start it, or run {remove}."),
            )
        }),
        (false, true) => None,
    }
}

fn judge(facts: &Facts) -> Fact<Verdict> {
    let (roster, plan) = (facts.roster()?, &facts.expected.etcd.members);
    let own = Verdict::of_part(stale(facts, &roster))
        .into_iter()
        .chain(reconfigured(facts, &roster));
    let planned = plan
        .iter()
        .filter_map(|planned| planned_problem(facts, planned, &roster));
    let problems = own
        .chain(planned)
        .chain(roster.members().filter_map(|member| listed_problem(member, plan)));
    let labels = join(roster.members().map(Member::label), ", ");
    Ok(Verdict::pass(format!("{}: {labels}", count(roster.seats.len(), "member"))).unless(problems))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::etcd::data_report::EtcdDataReport;
    use crate::etcd::samples::*;

    fn with(other: Option<Member>, doubt: Option<&str>) -> Fact<Verdict> {
        let members: Vec<_> = [member("cp1", 11)].into_iter().chain(other).collect();
        let testimony = EtcdDataReport {
            doubts: doubt.into_iter().map(Into::into).collect(),
            ..EtcdDataReport::default()
        };
        judge(&given!(control_plane(); etcd = vec![up(11, &members), refused(12)], etcd_testimony = testimony))
    }

    #[test]
    fn a_reinstalled_control_plane_is_told_its_stale_members_id() {
        says(with(None, None), Pass, "1 member: cp1 (b)");
        says(
            with(Some(member("cp2", 12)), None),
            Fail,
            "still lists this host as cp2 (c)",
        );
        says(
            with(Some(member("cp2", 12)), Some("not mounted")),
            Unknown,
            "not mounted",
        );
    }

    #[test]
    fn a_moved_member_a_stranger_and_a_learner_are_named() {
        says(
            with(Some(member("cp2", 99)), None),
            Fail,
            "stored: https://192.0.2.99:2380; planned: https://192.0.2.12:2380",
        );
        says(
            with(Some(member("old", 99)), None),
            Fail,
            "old (63) at https://192.0.2.99:2380, which is not in the plan",
        );
        says(with(Some(unstarted_learner(12)), None), Warn, "etcd repair");
    }
}
