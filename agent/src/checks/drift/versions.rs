//! Checks that this node runs the cluster file's versions of Kubernetes and etcd.

use super::CONVERGE_ADVICE;
use crate::checks::prelude::*;
use crate::facts::drift::versions::{Program, VersionDrift};

pub const CHECK: Check = Check {
    id: "drift.versions",
    must_pass_in_bootstrap: &[Gate::AfterJoin],
    daemon_schedule: Schedule::EveryTenthRun,
    title: "The node runs the versions in the cluster file",
    why: "A raised version in the cluster file has no effect on a joined node until that node is upgraded. This check \
          compares `kubernetes.version` with the static pods' images, with the version that the kubelet reports, and \
          on a control plane with kubeadm's minor version. It compares `etcd.version` with this host's etcd member.",
    fix: "To upgrade, run `joinwright-agent converge` on each node. If the node is newer than the cluster file, as \
          after an upgrade by hand, set its version in the cluster file, render, and deliver the new bundles.",
    preconditions: &[Precondition::HasBundle, Precondition::HasJoined],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let problems = facts.version_drift()?.iter().map(to_verdict);
    Ok(Verdict::pass("the node runs the cluster file's versions").or_worst_of(problems))
}

fn to_verdict(drift: &VersionDrift) -> Verdict {
    if !drift.is_newer {
        return Verdict::warn("the node is older than the cluster file", CONVERGE_ADVICE).with_evidence(drift);
    }
    let key = if drift.program == Program::Etcd {
        "etcd.version"
    } else {
        "kubernetes.version"
    };
    let advice = format!(
        "Set `{key}` to {} in the cluster file, render, and deliver the new bundles.",
        drift.running
    );
    Verdict::warn("the node is newer than the cluster file", advice).with_evidence(drift)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;

    #[test]
    fn a_node_that_was_upgraded_by_hand_is_not_told_to_converge() {
        let drift = VersionDrift {
            program: Program::Kubelet,
            running: "1.35.1".parse().unwrap(),
            wanted: "1.34.3".into(),
            is_newer: true,
        };
        let facts = given!(joined(worker()); version_drift = vec![drift]);
        assert_verdict(evaluate(&facts), Warn, "Set `kubernetes.version` to 1.35.1");
    }
}
