//! Compares the cluster's Nodes with the nodes in the cluster file.

use std::collections::BTreeSet;

use joinwright_model::pool::{Pool, PoolName, are_too_many_silent};

use crate::checks::prelude::*;
use crate::facts::expected::ExpectedState;
use crate::kube::api::nodes::NodeSummary;

pub const CHECK: Check = Check {
    id: "cluster.nodes",
    must_pass_in_bootstrap: Gate::BEFORE_AND_AFTER_KUBEADM,
    // Every tenth run. A warning is also rechecked in each of the first ten runs, as nodes may still be joining.
    daemon_schedule: Schedule::EveryTenthRunButRecheckEarlyWarnings,
    title: "The cluster's Nodes match the cluster file",
    why: "This check compares the cluster's Nodes with the nodes in the cluster file (the YAML file that describes \
          the cluster), and warns of any that only one side has. If a Node is not in the cluster file, joinwright's \
          firewall rules do not let it through, and nothing checks whether it is a clone. Such a Node may also be a \
          host that joined under the wrong name. A pool's Nodes are expected. The check warns if a pool has more than \
          its `maxNodes`, or if over a fifth of its Nodes, and at least two, are not Ready.",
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
    let plan = facts.expected.require_plan()?;
    let others = in_cluster.difference(&in_bundle).copied();
    let (in_pools, not_in_bundle): (Vec<_>, Vec<_>) = others.partition(|name| plan.pool_of(name).is_some());
    if !not_in_bundle.is_empty() {
        problems.push(Verdict::warn(
            describe_nodes(&not_in_bundle, "not in the cluster file, as this host's bundle has it"),
            "If you have added such a node to the cluster file, deliver the latest bundle to this host. Otherwise add \
             it, or run `joinwright-agent node remove NAME`.",
        ));
    }

    let mut summary = format!("{}, as in the cluster file", pluralise(in_cluster.len(), "Node"));
    if !in_pools.is_empty() {
        summary += &format!(": {} of them in pools", in_pools.len());
        for pool in &plan.pools {
            problems.extend(check_pool(pool, facts.node_summaries()?));
        }
    }
    Ok(Verdict::pass(summary).or_worst_of(problems))
}

/// Warns if the pool has more Nodes than it should, or so many that are not Ready that none would be removed.
fn check_pool(pool: &Pool, nodes: &[NodeSummary]) -> Vec<Verdict> {
    let pool_name = &pool.identity.name;
    let is_member = |node: &&NodeSummary| PoolName::from_node_name(&node.name).as_ref() == Some(pool_name);
    let members: Vec<_> = nodes.iter().filter(is_member).collect();
    let not_ready: Vec<_> = members
        .iter()
        .filter(|node| !node.is_ready)
        .map(|node| node.name.as_str())
        .collect();

    let mut problems = Vec::new();
    if let Some(max_nodes) = pool.max_nodes.filter(|max_nodes| members.len() > *max_nodes) {
        problems.push(Verdict::warn(
            format!(
                "the pool {pool_name} has {} Nodes, and its maxNodes is {max_nodes}",
                members.len()
            ),
            "Raise `maxNodes`, or run `joinwright-agent node remove NAME` for some of them.",
        ));
    }
    if are_too_many_silent(not_ready.len(), members.len()) {
        problems.push(Verdict::warn(
            describe_nodes(
                &not_ready,
                &format!("of {} in the pool {pool_name} are not Ready", members.len()),
            ),
            "Look for a cause that they share, such as the network. While so many are silent, none is removed. Run \
             `joinwright-agent node remove NAME` for each that is gone for good.",
        ));
    }
    problems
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
    fn a_pools_nodes_are_expected_up_to_its_limit() {
        let check = |readiness: &[bool]| {
            let summary = |(number, is_ready): (usize, &bool)| NodeSummary {
                name: format!("web-{number:012}"),
                is_ready: *is_ready,
                address: None,
            };
            let summaries: Vec<_> = readiness.iter().enumerate().map(summary).collect();
            let mut names = ["cp1", "cp2", "w1"].map(String::from).to_vec();
            names.extend(summaries.iter().map(|node| node.name.clone()));
            evaluate(&given!(control_plane_with_pool(); node_names = names, node_summaries = summaries))
        };
        assert_verdict(check(&[true, true, false]), Pass, "3 of them in pools");
        assert_verdict(
            check(&[true, false, false]),
            Warn,
            "2 Nodes of 3 in the pool web are not Ready",
        );
        assert_verdict(check(&[true; 4]), Warn, "has 4 Nodes, and its maxNodes is 3");
    }

    #[test]
    fn missing_nodes_and_unknown_nodes_are_both_reported() {
        assert_verdict(check_with_nodes(&["w1", "cp1", "cp2"]), Pass, "3 Nodes");

        let w1_has_wrong_name = ["cp1", "cp2", "debian"];
        assert_verdict(check_with_nodes(&w1_has_wrong_name), Warn, "yet to join: w1");
        assert_verdict(check_with_nodes(&w1_has_wrong_name), Warn, "bundle has it: debian");
    }
}
