//! Checks that no second kubelet renews this node's Lease.

use crate::checks::prelude::*;
use crate::logs::kubelet::LEASE_CONFLICT_MESSAGE;

pub const CHECK: Check = Check {
    id: "identity.lease",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "Only this host's kubelet renews the node's lease",
    why: "Two kubelets with the same name both renew one Lease (the Node's heartbeat), so the Node looks alive even \
          if one of them dies. The lease does not show which kubelet wrote it, but each kubelet logs a conflict if \
          the other has written it since its own last renewal. This check counts those conflicts in the last two \
          minutes of the kubelet's journal. To find the second host, watch the Node's address in `kubectl get nodes \
          -o wide`.",
    fix: "Find the second host, and run `joinwright-agent reset` on it. The Node's address alternates between those of \
          the two hosts.",
    preconditions: &[
        Precondition::IsKubernetesNode,
        Precondition::HasJoined,
        Precondition::ApiEndpointIsKnown,
    ],
    evaluate,
};

/// The check fails at this many conflicts in two minutes. Two kubelets conflict at nearly every renewal, which is every
/// 10 s. A slow API server causes only an occasional conflict.
const FAIL_AT_CONFLICTS: usize = 4;

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let mut problems = Vec::new();
    problems.extend(Verdict::problem_or_unknown(check_holder(facts)));
    problems.extend(Verdict::problem_or_unknown(check_conflicts(facts)));
    Ok(Verdict::pass("the node's lease has no other holder").or_worst_of(problems))
}

fn check_holder(facts: &Facts) -> FactResult<Option<Verdict>> {
    if let Some(lease) = facts.node_lease()?
        && lease.holder != facts.expected.name
    {
        let evidence = format!("its holder is {:?}", lease.holder);
        return Ok(Some(lease_is_shared(facts).with_evidence(evidence)));
    }
    Ok(None)
}

fn check_conflicts(facts: &Facts) -> FactResult<Option<Verdict>> {
    let conflicts = facts.kubelet_errors()?.lease_conflicts;
    if conflicts < FAIL_AT_CONFLICTS {
        return Ok(None);
    }
    let evidence = format!("the kubelet logged {conflicts} times in two minutes: {LEASE_CONFLICT_MESSAGE}");
    // The cause may be over: a second host that has been reset, or etcd members from before a restore.
    Ok(Some(lease_is_shared(facts).with_evidence(evidence).retryable()))
}

fn lease_is_shared(facts: &Facts) -> Verdict {
    let summary = format!("something else renews the lease of {}", facts.expected.name);
    Verdict::fail(summary, CHECK.fix).explained_by_check("identity.unique")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::kube::objects::Lease;

    fn check_with(holder: &str, conflicts: usize) -> FactResult<Verdict> {
        let node_lease = Lease {
            holder: holder.into(),
            ..Lease::default()
        };
        let errors = crate::logs::kubelet::KubeletErrors {
            lease_conflicts: conflicts,
            ..Default::default()
        };
        evaluate(&given!(joined(worker()); node_lease = Some(node_lease), kubelet_errors = errors))
    }

    #[test]
    fn many_conflicts_or_another_holder_fail() {
        assert_verdict(check_with("w1", 1), Pass, "no other holder");
        assert_verdict(check_with("w1", 11), Fail, "logged 11 times");
        assert_verdict(check_with("other", 0), Fail, "its holder is \"other\"");
    }
}
