//! Checks etcd's list of members against the bundle, and against this host's own data and settings.

use std::fmt::Display;

use joinwright_model::names::EtcdMode;
use joinwright_model::plan::EtcdMember;

use super::common::{advise_joining_restored_cluster, skip_until_etcd_starts};
use crate::checks::prelude::*;
use crate::etcd::cluster_status::ClusterStatus;
use crate::etcd::{Member, parse_urls};

pub const CHECK: Check = Check {
    id: "etcd.members",
    must_pass_in_bootstrap: Gate::BEFORE_AND_AFTER_KUBEADM,
    daemon_schedule: Schedule::EveryRun,
    title: "etcd's members match the bundle, and all have started",
    why: "This check compares etcd's list of members with the list in the node's bundle (the files that `joinwright \
          render` makes for it). Deleting a Node does not remove its etcd member, and the dead member still counts \
          towards the size of the quorum. When the member's host comes back without its data, kubeadm waits two \
          minutes and then reports an error about the host's own address. A learner (a new member that cannot vote \
          yet) that is left from a failed join blocks every later join. etcd also keeps the peer URL with which a \
          member was added, even if the member's config changes.",
    fix: "If the finding gives a command, run that. To replace a member:\n\
          1. On a host with a healthy member, run `joinwright-agent etcd repair`. It removes a member only if that \
          member does not answer and its host confirms that the data is gone. To remove any other member, run \
          `joinwright-agent etcd remove NAME`.\n\
          2. On the removed member's host, run `joinwright-agent etcd join` if etcd runs under systemd. For stacked \
          etcd, join the node again with kubeadm.",
    preconditions: &[Precondition::UsesEtcd],
    evaluate: |facts| skip_until_etcd_starts(facts, evaluate),
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let cluster = facts.etcd_cluster_status()?;
    let bundle_members = &facts.expected.etcd.members;

    let mut problems = Vec::new();
    problems.extend(Verdict::problem_or_unknown(check_stale_local_member(facts, &cluster)));
    problems.extend(check_local_peer_url(facts, &cluster));
    for bundle_member in bundle_members {
        problems.extend(check_bundle_member(facts, bundle_member, &cluster));
    }
    for member in cluster.members() {
        problems.extend(check_listed_member(member, bundle_members));
    }

    let labels = join(cluster.members().map(Member::label), ", ");
    let summary = format!("{}: {labels}", pluralise(cluster.member_statuses.len(), "member"));
    Ok(Verdict::pass(summary).or_worst_of(problems))
}

/// Reports a member that etcd still lists at this host's address, although the host has lost that member's data. This
/// happens after a reinstall.
fn check_stale_local_member(facts: &Facts, cluster: &ClusterStatus) -> FactResult<Option<Verdict>> {
    let stopped_local_member = cluster.member_statuses.iter().find(|status| {
        is_at_this_host(facts, &status.member) && status.member.has_started() && status.endpoint_status().is_none()
    });
    let Some(member) = stopped_local_member.map(|status| &status.member) else {
        return Ok(None);
    };
    let label = member.label();

    let data_report = facts.etcd_data_report()?;
    let has_its_data = data_report
        .locations
        .iter()
        .any(|data| data.stored_ids.member == member.id);
    if has_its_data {
        return Ok(None);
    }
    // The search may have missed the data, for example on a disk that is not mounted.
    if let Some(reason) = data_report.uncertainties.first() {
        return Err(FactError::explained_by_check(
            "etcd.data-dir",
            format!("cannot tell whether this host has the data of {label}: {reason}"),
        ));
    }

    let summary = format!("etcd still lists this host as {label}, but the host no longer has that member's data");
    let advice = match facts.expected.etcd.mode {
        EtcdMode::Systemd => "On this host, run `joinwright-agent etcd join --repair`.",
        _ => "On this host, run `joinwright-agent etcd repair`, and then join the node again.",
    };
    let evidence = format!(
        "the member is at {}; its write-ahead log is not in {}",
        join(&member.peer_urls, ", "),
        join(&data_report.searched, " or ")
    );
    Ok(Some(Verdict::fail(summary, advice).with_evidence(evidence)))
}

/// Whether the member's peer URL is this host's. The bundle says which URL that is. Without a bundle, the URL is
/// compared with the host's addresses.
fn is_at_this_host(facts: &Facts, member: &Member) -> bool {
    match facts.expected.plan_from_bundle() {
        Some(plan) => plan
            .local_etcd_member()
            .is_some_and(|local| member.has_peer_url(&local.peer_url)),
        None => parse_urls(&member.peer_urls)
            .iter()
            .any(|url| facts.is_on_this_host(url)),
    }
}

/// Checks that etcd has stored the peer URLs with which this host's member is configured.
fn check_local_peer_url(facts: &Facts, cluster: &ClusterStatus) -> Option<Verdict> {
    const FLAG: &str = "initial-advertise-peer-urls";

    let local_etcd = facts.etcd_settings().ok()?.as_ref()?;
    let member_id = facts.etcd_data().ok()?.stored_ids?.member;
    let member = &cluster.find_by_id(member_id)?.member;
    let configured = local_etcd.config.get(FLAG)?;
    if local_etcd.urls(FLAG).iter().all(|url| member.has_peer_url(url)) {
        return None;
    }

    let evidence = format!(
        "etcd has {}; {} sets {}",
        join(&member.peer_urls, ", "),
        configured.location,
        configured.text
    );
    Some(peer_url_differs(member, "its config", &configured.text).with_evidence(evidence))
}

/// The failure for a member whose stored peer URL is not `wanted_url`. `source` says where that URL comes from, such as
/// "the bundle".
fn peer_url_differs(member: &Member, source: &str, wanted_url: impl Display) -> Verdict {
    let label = member.label();
    let id = member.id;
    Verdict::fail(
        format!("the peer URL that etcd has stored for {label} differs from {source}"),
        format!("If the host's address has changed, run `etcdctl member update {id} --peer-urls {wanted_url}`."),
    )
}

/// Checks that etcd lists a member of the bundle, with the same peer URL and name.
fn check_bundle_member(facts: &Facts, bundle_member: &EtcdMember, cluster: &ClusterStatus) -> Option<Verdict> {
    let EtcdMember {
        name, node, peer_url, ..
    } = bundle_member;

    if let Some(status) = cluster.find_by_peer_url(peer_url) {
        let member = &status.member;
        // A member has no name until it has started.
        if !member.has_started() || member.name == *name {
            return None;
        }
        return Some(Verdict::warn(
            format!(
                "the member at {peer_url} is {}, but the bundle calls it {name}",
                member.label()
            ),
            "In the cluster file, use the name that etcd has.",
        ));
    }

    if let Some(member) = cluster.members().find(|member| member.name == *name) {
        let evidence = format!("etcd has {}; the bundle has {peer_url}", join(&member.peer_urls, ", "));
        return Some(peer_url_differs(member, "the bundle", peer_url).with_evidence(evidence));
    }

    let expected = &facts.expected;
    let is_this_node = node.as_str() == expected.name;
    if let Ok(Some(marker)) = facts.etcd_restore() {
        let verdict = Verdict::fail_or_warn(
            is_this_node && expected.has_joined(),
            format!("{name} has not joined the restored etcd"),
            advise_joining_restored_cluster(&format!("On {node}")),
        );
        return Some(verdict.with_evidence(marker).explained_by_check("etcd.cluster-id"));
    }
    if expected.etcd.mode != EtcdMode::Stacked {
        return Some(Verdict::fail_or_warn(
            is_this_node,
            format!("{name} is in the bundle, but is not a member of etcd"),
            format!(
                "On {node}, run `joinwright-agent bootstrap BUNDLE`, or for etcd alone `joinwright-agent etcd join`."
            ),
        ));
    }
    // kubeadm adds a stacked member when its node joins, so it is normal that the member is missing until then.
    if is_this_node && expected.has_joined() {
        return Some(Verdict::fail(
            format!("{name} has joined the cluster, but is not a member of etcd"),
            "On this host, run `kubeadm reset`, and then join the node again.",
        ));
    }
    None
}

/// Checks that a member which etcd lists is in the bundle, has started, and votes.
fn check_listed_member(member: &Member, bundle_members: &[EtcdMember]) -> Option<Verdict> {
    let label = member.label_with_urls();
    let remove_command = format!("`joinwright-agent etcd remove {}`", member.id);
    // `bundle_members` is empty without a bundle, and for an external etcd. Then every member counts as expected.
    let is_expected = bundle_members.is_empty()
        || bundle_members
            .iter()
            .any(|bundle_member| member.has_peer_url(&bundle_member.peer_url) || member.name == bundle_member.name);

    if member.is_learner && !member.has_started() {
        return Some(Verdict::fail_or_warn(
            !is_expected,
            format!("{label} is a learner that has not started, which keeps other members from joining"),
            "If its join was abandoned, run `joinwright-agent etcd repair`.",
        ));
    }
    if !is_expected {
        return Some(Verdict::fail(
            format!("etcd has {label}, which is not in the bundle"),
            format!(
                "If it is gone for good, run {remove_command}. If it is new, deliver the latest bundle to this host."
            ),
        ));
    }
    if member.is_learner {
        return Some(Verdict::warn(
            format!("{label} is a learner, which keeps other members from joining"),
            format!("Finish its join, or run {remove_command}."),
        ));
    }
    if !member.has_started() {
        let verdict = Verdict::warn(
            format!("{label} has never started, but counts towards the size of the quorum"),
            format!("Start it, or run {remove_command}."),
        );
        return Some(verdict.explained_by_check("etcd.reachable"));
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::etcd::data_report::EtcdDataReport;
    use crate::etcd::fixtures::*;

    /// Evaluates the check on cp2, where no etcd data is found. etcd lists cp1 and `second_member`.
    /// `search_error` is a reason why the search may have missed data. Ids are printed in hex, so 11 is `b`.
    fn check_with(second_member: Option<Member>, search_error: Option<&str>) -> FactResult<Verdict> {
        let mut members = vec![member("cp1", 11)];
        members.extend(second_member);
        let data_report = EtcdDataReport {
            uncertainties: search_error.into_iter().map(Into::into).collect(),
            ..EtcdDataReport::default()
        };
        let replies = vec![healthy_reply(11, &members), refused_reply(12)];
        evaluate(&given!(control_plane(); etcd_replies = replies, etcd_data_report = data_report))
    }

    #[test]
    fn a_reinstalled_control_plane_reports_the_id_of_its_stale_member() {
        assert_verdict(check_with(None, None), Pass, "1 member: cp1 (b)");
        assert_verdict(
            check_with(Some(member("cp2", 12)), None),
            Fail,
            "still lists this host as cp2 (c)",
        );
        assert_verdict(
            check_with(Some(member("cp2", 12)), Some("not mounted")),
            Unknown,
            "not mounted",
        );
    }

    #[test]
    fn a_changed_peer_url_an_unknown_member_and_a_learner_are_reported() {
        assert_verdict(
            check_with(Some(member("cp2", 99)), None),
            Fail,
            "etcd has https://192.0.2.99:2380; the bundle has https://192.0.2.12:2380",
        );
        assert_verdict(
            check_with(Some(member("old", 99)), None),
            Fail,
            "old (63) at https://192.0.2.99:2380, which is not in the bundle",
        );
        assert_verdict(check_with(Some(unstarted_learner(12)), None), Warn, "etcd repair");
    }
}
