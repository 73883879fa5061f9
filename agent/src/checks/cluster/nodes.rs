//! Compares the cluster's Nodes with the nodes in the cluster file.

use std::collections::BTreeSet;

use joinwright_model::plan::Plan;
use joinwright_model::pool::{PoolName, are_too_many_silent};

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
          its `maxNodes`, if one is not enrolled, or if over a fifth of them, and at least two, are not Ready.",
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
        problems.extend(check_pools(facts, plan)?);
    }
    Ok(Verdict::pass(summary).or_worst_of(problems))
}

/// Warns of a pool that has more Nodes than it should, of Nodes that are not enrolled, and of so many Nodes that are not
/// Ready that none would be removed.
fn check_pools(facts: &Facts, plan: &Plan) -> FactResult<Vec<Verdict>> {
    let mut members: Vec<_> = facts.node_summaries()?.iter().collect();
    members.retain(|node| plan.pool_of(&node.name).is_some());
    // These are read after the Nodes, because a host enrols before it has one.
    let enrolled = facts.enrolled_names()?;

    let mut problems = Vec::new();
    let mut not_ready_problems = Vec::new();
    for pool in &plan.pools {
        let name = &pool.identity.name;
        let mut own = members.clone();
        own.retain(|node| PoolName::from_node_name(&node.name).as_ref() == Some(name));
        if let Some(max_nodes) = pool.max_nodes.filter(|max_nodes| own.len() > *max_nodes) {
            problems.push(Verdict::warn(
                format!(
                    "the pool {name} has {} Nodes, and its maxNodes is {max_nodes}",
                    own.len()
                ),
                "Raise `maxNodes`, or run `joinwright-agent node remove NAME` for some of them.",
            ));
        }
        not_ready_problems.extend(check_readiness(&own, &format!("the pool {name}")));
    }
    if not_ready_problems.is_empty() {
        not_ready_problems.extend(check_readiness(&members, "all pools"));
    }
    problems.append(&mut not_ready_problems);

    let names = members.iter().map(|node| node.name.as_str());
    let not_enrolled: Vec<_> = names.filter(|name| !enrolled.contains(*name)).collect();
    if !not_enrolled.is_empty() {
        problems.push(Verdict::warn(
            describe_nodes(&not_enrolled, "of a pool, but not enrolled"),
            "On each such host, `joinwright-agent check` says how to enrol it again. If you do not know the host, someone \
             else has a kubelet's certificate for this cluster.",
        ));
    }
    Ok(problems)
}

fn check_readiness(nodes: &[&NodeSummary], group: &str) -> Option<Verdict> {
    let not_ready = nodes.iter().filter(|node| !node.is_ready);
    let not_ready: Vec<_> = not_ready.map(|node| node.name.as_str()).collect();
    if !are_too_many_silent(not_ready.len(), nodes.len()) {
        return None;
    }
    Some(Verdict::warn(
        describe_nodes(&not_ready, &format!("of {} in {group} are not Ready", nodes.len())),
        "Look for a cause that they share, such as the network. While so many are silent, none is removed. Run \
         `joinwright-agent node remove NAME` for each that is gone for good.",
    ))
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

    /// Checks a cluster with the pools `web` and `db`. Each of their Nodes is a pool's name, and whether it is Ready. The
    /// first `enrolled_count` are enrolled.
    fn check_with_pools(nodes: &[(&str, bool)], enrolled_count: usize) -> FactResult<Verdict> {
        let summary = |(number, (pool, is_ready)): (usize, &(&str, bool))| NodeSummary {
            name: format!("{pool}-{number:012}"),
            is_ready: *is_ready,
            address: None,
        };
        let summaries: Vec<_> = nodes.iter().enumerate().map(summary).collect();
        let mut names: Vec<_> = summaries.iter().map(|node| node.name.clone()).collect();
        let enrolled = names.iter().take(enrolled_count).cloned().collect();
        names.extend(["cp1", "cp2", "w1"].map(String::from));

        let expected = with_plan(control_plane_with_pool(), |plan| {
            plan.pools.push(plan.pools[0].clone());
            plan.pools[1].identity.name = "db".parse().unwrap();
        });
        evaluate(&given!(expected; node_names = names, node_summaries = summaries, enrolled_names = enrolled))
    }

    #[test]
    fn a_pools_nodes_are_expected_if_they_are_enrolled_and_within_its_limit() {
        let [up, down] = [("web", true), ("web", false)];
        assert_verdict(check_with_pools(&[up, up, down], 3), Pass, "3 of them in pools");
        assert_verdict(check_with_pools(&[up, up], 1), Warn, "not enrolled: web-000000000001");
        assert_verdict(
            check_with_pools(&[up; 4], 4),
            Warn,
            "has 4 Nodes, and its maxNodes is 3",
        );
        assert_verdict(
            check_with_pools(&[up, down, down], 3),
            Warn,
            "2 Nodes of 3 in the pool web are not Ready",
        );
        assert_verdict(
            check_with_pools(&[up, down, ("db", false)], 3),
            Warn,
            "2 Nodes of 3 in all pools",
        );
    }

    #[test]
    fn missing_nodes_and_unknown_nodes_are_both_reported() {
        assert_verdict(check_with_nodes(&["w1", "cp1", "cp2"]), Pass, "3 Nodes");

        let w1_has_wrong_name = ["cp1", "cp2", "debian"];
        assert_verdict(check_with_nodes(&w1_has_wrong_name), Warn, "yet to join: w1");
        assert_verdict(check_with_nodes(&w1_has_wrong_name), Warn, "bundle has it: debian");
    }
}
