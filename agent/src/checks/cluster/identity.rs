use joinwright_common::x509::date;

use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "cluster.identity",
    gates: Gate::FROM_KUBEADM,
    schedule: Schedule::Frequent,
    title: "This is the cluster that the node joined",
    why: "A cluster that is initialised again from the same CA accepts the old cluster's kubelets. They register, find \
          that none of their pods exists, and delete those pods and their volumes. It shows in a cluster, and a Node, that \
          are both younger than the kubelet's first certificate.",
    fix: "To get the old cluster back, stop the kubelets, and restore etcd from a snapshot. To stay in the new one, run \
           `joinwright-agent reset` and then `joinwright-agent bootstrap` here.",
    preconditions: &[Precondition::Kubelet, Precondition::PostJoin],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    // Its first certificate is older than the cluster if it ran `kubeadm init` itself.
    if facts.expected.is_control_plane() {
        return Ok(Verdict::skip("on a control plane, the etcd checks show this"));
    }
    let Some(joined) = facts.join_time()? else {
        return Ok(Verdict::skip("the kubelet keeps no certificate that dates its join"));
    };
    let created = facts.creation_times()?;
    if created.cluster > *joined && created.node.is_none_or(|node| node > *joined) {
        let verdict = Verdict::fail(
            "the cluster has been replaced by a new one since this node joined",
            CHECK.fix,
        );
        let times = format!(
            "the node joined at {}, and the cluster was created at {}",
            date(*joined),
            date(created.cluster)
        );
        return Ok(verdict.because(times));
    }
    Ok(Verdict::pass(format!(
        "the node is in the cluster that was created at {}",
        date(created.cluster)
    )))
}

#[cfg(test)]
mod tests {
    use time::OffsetDateTime;

    use super::*;
    use crate::checks::fixture::*;
    use crate::kube::api::CreationTimes;

    #[test]
    fn only_a_cluster_and_a_node_that_are_both_younger_than_the_join_fail() {
        let at = |seconds| OffsetDateTime::from_unix_timestamp(seconds).unwrap();
        let verdict = |cluster, node: Option<i64>| {
            let times = CreationTimes {
                cluster: at(cluster),
                node: node.map(at),
            };
            judge(&given!(joined(worker()); join_time = Some(at(100)), creation_times = times))
        };
        says(verdict(50, Some(101)), Pass, "created at");
        // The first control plane's clock was ahead.
        says(verdict(500, Some(100)), Pass, "created at");
        says(verdict(500, Some(600)), Fail, "has been replaced");
        says(verdict(500, None), Fail, "has been replaced");
    }
}
