//! Checks that the Node has the cluster file's labels and taints.

use super::{CONVERGE_ADVICE, not_fully_compared};
use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "drift.node",
    must_pass_in_bootstrap: &[Gate::AfterJoin],
    daemon_schedule: Schedule::EveryTenthRun,
    title: "The Node has the labels and taints in the cluster file",
    why: "A kubelet sets its Node's taints only when it registers. This check finds a label or a taint that the Node \
          lacks, and one that joinwright has set and the cluster file no longer has. For the second, it reads the \
          ConfigMap kube-system/joinwright-node-NAME through a control plane's agent. It ignores what others have set.",
    fix: CONVERGE_ADVICE,
    preconditions: &[
        Precondition::IsKubernetesNode,
        Precondition::HasBundle,
        Precondition::HasJoined,
    ],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let mut wanted = facts.wanted_node_settings()?;
    let has_record = facts.owned_node_keys()?.is_some();
    if !has_record {
        wanted = wanted.without_role_labels();
    }
    let differences = facts.compare_node(&wanted)?;
    if !differences.is_empty() {
        let summary = "the Node's labels or taints differ from the cluster file";
        return Ok(Verdict::warn(summary, CHECK.fix).with_evidence_lines(differences));
    }
    if facts.node_state()?.is_none() {
        return Ok(not_fully_compared(
            "no control plane's agent says which labels and taints joinwright has set, so those that have left the \
             cluster file cannot be found",
        ));
    }
    let pass = Verdict::pass("the Node has the cluster file's labels and taints");
    if has_record {
        return Ok(pass);
    }
    Ok(pass.with_evidence("there is no record of earlier ones, so those that have left the file were not looked for"))
}
