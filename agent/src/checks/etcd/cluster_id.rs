//! Checks that all etcd endpoints belong to the same etcd cluster.

use joinwright_model::numbered_steps;

use super::common::{advise_joining_restored_cluster, skip_until_etcd_starts};
use crate::checks::prelude::*;
use crate::etcd::cluster_status::{ClusterStatus, ClusterStatusError};
use crate::etcd::restore_marker::RestoreMarker;

pub const CHECK: Check = Check {
    id: "etcd.cluster-id",
    must_pass_in_bootstrap: Gate::BEFORE_AND_AFTER_KUBEADM,
    daemon_schedule: Schedule::EveryRun,
    title: "All endpoints belong to one etcd cluster",
    why: "If etcd has split into two clusters, the API servers see different Kubernetes objects. A member starts a \
          separate cluster if its `initial-cluster` or `initial-cluster-token` differs from the others', or if its \
          data directory has old data. If etcd began with a single member, that member also starts a separate cluster \
          when it loses its data. The new cluster then even has the old cluster's id. After a restore from a \
          snapshot, this check names each member that still answers with the old data.",
    fix: "After a restore, run `joinwright-agent bootstrap BUNDLE --repair` on each member that the finding names. \
          Otherwise find the member that lacks your data; it may be the one that has a leader. To join it to the other \
          cluster:\n\
          1. On one member of each cluster, run `joinwright-agent etcd snapshot`.\n\
          2. On the member that lacks your data, stop etcd and move its data aside.\n\
          3. On the same host, run `joinwright-agent etcd join --repair`. For stacked etcd, run `kubeadm reset` \
          instead, and join the node again.",
    preconditions: &[Precondition::UsesEtcd],
    evaluate: |facts| skip_until_etcd_starts(facts, evaluate),
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    if let Some(marker) = facts.restore_with_old_members() {
        return report_old_members(facts, marker);
    }
    let endpoints = facts.etcd_endpoint_statuses()?;

    if let Err(error) = ClusterStatus::from_replies(facts.etcd_replies()?)
        && let ClusterStatusError::DifferentClusters(evidence) = &error
    {
        let mut verdict = Verdict::fail(&error, rejoin_advice()).with_evidence_lines(evidence);
        if let Some(id) = &facts.expected.etcd.initial_cluster_id {
            verdict = verdict.with_evidence(format!("the initial members in the bundle give the cluster id {id}"));
        }
        return Ok(verdict);
    }

    let mut cluster_ids = Vec::new();
    for (url, status) in endpoints {
        let Some(id) = status.cluster_id else {
            return Err(FactError::new(format!(
                "{url} has its JSON gateway off, and its peer port does not report its cluster id"
            )));
        };
        cluster_ids.push(id);
    }
    // `endpoints` is never empty, and differing ids were reported above.
    let id = cluster_ids[0];
    Ok(Verdict::pass(format!("every endpoint that answers is in cluster {id}")))
}

/// Reports the members that answer with the data from before a restore.
fn report_old_members(facts: &Facts, marker: &RestoreMarker) -> FactResult<Verdict> {
    let names = facts.old_etcd_members();
    let mut old_replies = facts
        .all_etcd_replies()?
        .iter()
        .filter(|reply| marker.is_from_old_member(reply));
    let has_quorum = old_replies.any(|reply| reply.status.as_ref().is_ok_and(|status| status.has_leader));
    // Without a quorum, the old members accept no write, so no node can join them by mistake.
    let affects_this_node =
        has_quorum || names.contains(&facts.expected.name) || facts.describe_old_members_of_api_server().is_some();
    let names = join(names, " and ");
    let summary = if has_quorum {
        format!("the etcd from before the restore has a quorum on {names}, so API servers may read and write old data")
    } else {
        format!("the etcd from before the restore still runs on {names}")
    };
    Ok(
        Verdict::fail(summary, advise_joining_restored_cluster(&format!("On {names}")))
            .with_evidence(marker)
            .retryable()
            .only_warn_in_bootstrap_if(!affects_this_node),
    )
}

fn rejoin_advice() -> String {
    numbered_steps(
        "Find the member that lacks your data; it may be the one that has a leader. To join it to the other cluster:",
        [
            "On one member of each cluster, take a snapshot.",
            "On the member that lacks your data, stop etcd and move its data aside.",
            "On the same host, run `joinwright-agent etcd join --repair`. For a stacked member, run `kubeadm reset` \
             instead, and join the node again.",
        ],
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::etcd::Id;
    use crate::etcd::fixtures::*;

    fn check_with_second_id(cluster_id: Option<Id>) -> FactResult<Verdict> {
        let replies = vec![
            healthy_reply(11, &[]),
            edit_status(healthy_reply(12, &[]), |status| status.cluster_id = cluster_id),
        ];
        evaluate(&given!(control_plane(); etcd_replies = replies))
    }

    #[test]
    fn another_cluster_id_fails_and_a_missing_one_is_unknown() {
        assert_verdict(
            check_with_second_id(Some(Id(0xbad))),
            Fail,
            "192.0.2.12:2379 is in cluster bad",
        );
        assert_verdict(check_with_second_id(None), Unknown, "does not report its cluster id");
    }
}
