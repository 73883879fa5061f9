//! Checks on a worker that the cluster has not been initialised again since the worker joined.

use joinwright_common::x509::format_timestamp;

use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "cluster.identity",
    must_pass_in_bootstrap: Gate::BEFORE_AND_AFTER_KUBEADM,
    daemon_schedule: Schedule::EveryRun,
    title: "The running cluster is still the one that this node joined",
    why: "If `kubeadm init` is run again with the same CA, the new, empty cluster accepts the old cluster's kubelets. \
          They register, find that none of their pods exists, and delete those pods and their volumes. This check \
          fails if both the cluster and this node's Node were created after the kubelet's first certificate. On a \
          control plane its result is always `skip`, because the `etcd` checks show the same problem.",
    fix: "To get the old cluster back, stop the kubelets, and restore etcd from a snapshot. To stay in the new one, \
          run `joinwright-agent reset` and then `joinwright-agent bootstrap BUNDLE` on this host.",
    preconditions: &[Precondition::IsKubernetesNode, Precondition::HasJoined],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    // On the control plane that ran `kubeadm init`, the kubelet's first certificate is always older than the cluster.
    if facts.expected.is_control_plane() {
        return Ok(Verdict::skip("on a control plane, the etcd checks show this"));
    }
    let Some(joined_at) = *facts.join_time()? else {
        return Ok(Verdict::skip(
            "the kubelet has no certificate that shows when the node joined",
        ));
    };

    let created_at = facts.creation_times()?;
    // The cluster's time alone proves nothing, since the first control plane's clock may have been ahead.
    let cluster_is_newer = created_at.cluster > joined_at;
    let node_is_newer_or_missing = created_at.node.is_none_or(|time| time > joined_at);
    if cluster_is_newer && node_is_newer_or_missing {
        let summary = "the cluster has been replaced by a new one since this node joined";
        return Ok(Verdict::fail(summary, CHECK.fix).with_evidence(format!(
            "the node joined at {}, and the cluster was created at {}",
            format_timestamp(joined_at),
            format_timestamp(created_at.cluster)
        )));
    }
    Ok(Verdict::pass(format!(
        "the node is in the cluster that was created at {}",
        format_timestamp(created_at.cluster)
    )))
}

#[cfg(test)]
mod tests {
    use time::OffsetDateTime;

    use super::*;
    use crate::checks::fixture::*;
    use crate::kube::api::CreationTimes;

    /// Evaluates the check on a worker that joined at second 100.
    fn check_with(cluster_created_at: i64, node_created_at: Option<i64>) -> FactResult<Verdict> {
        let at = |seconds| OffsetDateTime::from_unix_timestamp(seconds).unwrap();
        let times = CreationTimes {
            cluster: at(cluster_created_at),
            node: node_created_at.map(at),
        };
        evaluate(&given!(joined(worker()); join_time = Some(at(100)), creation_times = times))
    }

    #[test]
    fn it_fails_only_if_both_the_cluster_and_the_node_are_newer_than_the_join() {
        assert_verdict(check_with(50, Some(101)), Pass, "created at");
        // The first control plane's clock was ahead.
        assert_verdict(check_with(500, Some(100)), Pass, "created at");
        assert_verdict(check_with(500, Some(600)), Fail, "has been replaced");
        assert_verdict(check_with(500, None), Fail, "has been replaced");
    }
}
