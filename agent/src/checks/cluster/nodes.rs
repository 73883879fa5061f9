//! Compares the cluster's Nodes with the nodes in the cluster file.

use std::collections::BTreeSet;

use crate::checks::prelude::*;
use crate::facts::expected::ExpectedState;

pub const CHECK: Check = Check {
    id: "cluster.nodes",
    must_pass_in_bootstrap: Gate::BEFORE_AND_AFTER_KUBEADM,
    // Every tenth run. A warning is also rechecked in each of the first ten runs, as nodes may still be joining.
    daemon_schedule: Schedule::EveryTenthRunButRecheckEarlyWarnings,
    title: "The cluster's Nodes match the cluster file",
    why: "This check compares the cluster's Nodes with the nodes in the cluster file (the YAML file that describes \
          the cluster), and warns of any that only one side has. If a Node is not in the cluster file, joinwright's \
          firewall rules do not let it through, and nothing checks whether it is a clone. Such a Node may also be a \
          host that joined under the wrong name.",
    fix: "On each host that has not joined, run `joinwright-agent bootstrap BUNDLE`. If a Node is not in the cluster \
          file, add it there, or remove it by running `joinwright-agent node remove NAME` on a control plane.",
    preconditions: &[
        Precondition::IsControlPlane,
        Precondition::HasBundle,
        Precondition::HasJoined,
    ],
    evaluate,
};

const MAX_NAMES_SHOWN: usize = 20;

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let in_cluster: BTreeSet<_> = facts.node_names()?.iter().map(String::as_str).collect();
    let in_bundle = kubernetes_nodes_in_bundle(&facts.expected);

    let mut problems = Vec::new();
    let not_joined: Vec<_> = in_bundle.difference(&in_cluster).copied().collect();
    if !not_joined.is_empty() {
        problems.push(Verdict::warn(
            describe_nodes(&not_joined, "yet to join"),
            "Run `joinwright-agent bootstrap BUNDLE` on each host that has not joined.",
        ));
    }
    let not_in_bundle: Vec<_> = in_cluster.difference(&in_bundle).copied().collect();
    if !not_in_bundle.is_empty() {
        problems.push(Verdict::warn(
            describe_nodes(&not_in_bundle, "not in the cluster file"),
            "Add each unknown Node to the cluster file, or run `joinwright-agent node remove NAME`.",
        ));
    }

    let summary = format!("{}, as in the cluster file", pluralise(in_cluster.len(), "Node"));
    Ok(Verdict::pass(summary).or_worst_of(problems))
}

/// The names of the bundle's nodes that run a kubelet, including this one.
fn kubernetes_nodes_in_bundle(expected: &ExpectedState) -> BTreeSet<&str> {
    let Some(plan) = expected.plan_from_bundle() else {
        return BTreeSet::new();
    };
    plan.peers
        .iter()
        .chain([&plan.node])
        .filter(|node| node.roles.runs_kubelet())
        .map(|node| node.name.as_str())
        .collect()
}

/// Counts and lists Nodes for a summary, as in "2 Nodes yet to join: w1, w2".
fn describe_nodes(names: &[&str], description: &str) -> String {
    let shown = join(names.iter().take(MAX_NAMES_SHOWN), ", ");
    let ellipsis = if names.len() > MAX_NAMES_SHOWN { ", ..." } else { "" };
    format!("{} {description}: {shown}{ellipsis}", pluralise(names.len(), "Node"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;

    fn check_with_nodes(names: &[&str]) -> FactResult<Verdict> {
        let names = names.iter().map(ToString::to_string).collect();
        evaluate(&given!(joined(first_control_plane()); node_names = names))
    }

    #[test]
    fn missing_nodes_and_unknown_nodes_are_both_reported() {
        assert_verdict(check_with_nodes(&["w1", "cp1", "cp2"]), Pass, "3 Nodes");

        let w1_has_wrong_name = ["cp1", "cp2", "debian"];
        assert_verdict(check_with_nodes(&w1_has_wrong_name), Warn, "yet to join: w1");
        assert_verdict(
            check_with_nodes(&w1_has_wrong_name),
            Warn,
            "not in the cluster file: debian",
        );
    }
}
