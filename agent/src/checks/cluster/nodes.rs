use std::collections::BTreeSet;

use crate::checks::prelude::*;

const MOST_NAMES: usize = 20;

pub const CHECK: Check = Check {
    id: "cluster.nodes",
    gates: Gate::FROM_KUBEADM,
    schedule: Schedule::SlowOnceSettled,
    title: "The cluster's Nodes are the cluster file's",
    why: "A Node that the file lacks is not let through the firewall, and is compared with no clone. It may also be a host \
          that joined under the wrong name.",
    fix: "Bootstrap the missing hosts. Add the others to the cluster file, or run `joinwright-agent node remove NAME`.",
    preconditions: &[Precondition::ControlPlane, Precondition::Bundle, Precondition::PostJoin],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let actual: BTreeSet<_> = facts.node_names()?.iter().map(String::as_str).collect();
    let planned = facts
        .expected
        .plan()
        .into_iter()
        .flat_map(|plan| plan.peers.iter().chain([&plan.node]));
    let planned: BTreeSet<_> = planned
        .filter(|it| it.roles.runs_kubelet())
        .map(|it| it.name.as_str())
        .collect();
    let problem = |names: Vec<&&str>, what: &str, advice: &str| {
        let more = if names.len() > MOST_NAMES { ", ..." } else { "" };
        let list = join(names.iter().take(MOST_NAMES), ", ");
        (!names.is_empty())
            .then(|| Verdict::warn(format!("{} {what}: {list}{more}", count(names.len(), "Node")), advice))
    };
    let problems = [
        problem(
            planned.difference(&actual).collect(),
            "yet to join",
            "Run `joinwright-agent bootstrap` there.",
        ),
        problem(
            actual.difference(&planned).collect(),
            "that the cluster file lacks",
            "Add them to it, or run `joinwright-agent node remove NAME`.",
        ),
    ];
    Ok(Verdict::pass(format!("{}, as planned", count(actual.len(), "Node"))).unless(problems.into_iter().flatten()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;

    #[test]
    fn both_directions_are_compared() {
        let with = |names: &[&str]| {
            judge(&given!(joined(founder()); node_names = names.iter().map(|it| it.to_string()).collect()))
        };
        says(with(&["w1", "cp1", "cp2"]), Pass, "3 Nodes");
        says(with(&["cp1", "cp2", "debian"]), Warn, "yet to join: w1");
        says(with(&["cp1", "cp2", "debian"]), Warn, "lacks: debian");
    }
}
