//! Checks, before the join, that no other Node has this host's machine-id or product UUID.

use crate::checks::cluster::before_init::skip_before_init;
use crate::checks::prelude::*;
use crate::facts::identity::MachineIds;
use crate::kube::objects::Node;
use crate::pool::machine_id::replacement_advice;

pub const CHECK: Check = Check {
    id: "identity.clone",
    must_pass_in_bootstrap: Gate::BEFORE_AND_AFTER_KUBEADM,
    daemon_schedule: Schedule::EveryRun,
    title: "No other Node has this host's machine-id or product UUID",
    why: "Hosts that are cloned from an image with a machine-id get the same MAC address on their tunnel interfaces, \
          and pod traffic between them is lost. This check compares the host's ids with those of every control \
          plane's Node, and of some workers' Nodes. On a control plane, that is up to 64 workers. On a worker, it is \
          the few that are listed in the node's bundle (the files that `joinwright render` makes for it).",
    fix: "If the product UUID is shared, change it in the hypervisor. If the machine-id is shared, on this host:\n\
          1. Remove /etc/machine-id and /var/lib/dbus/machine-id.\n\
          2. Run `systemd-machine-id-setup`.\n\
          3. Reboot.",
    preconditions: &[
        Precondition::IsKubernetesNode,
        Precondition::HasBundle,
        Precondition::HasNotJoined,
    ],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    if let Some(skip) = skip_before_init(facts)? {
        return Ok(skip);
    }
    let host_ids = facts.machine_ids()?;
    let nodes = facts.other_nodes()?;

    let problems = nodes
        .iter()
        .filter_map(|node| compare_ids(&facts.expected.name, host_ids, node));
    let summary = format!(
        "this host's ids differ from those of the {} compared",
        pluralise(nodes.len(), "Node")
    );
    Ok(Verdict::pass(summary).or_worst_of(problems))
}

/// Compares the ids of this host, which is called `name`, with those of another Node.
fn compare_ids(name: &str, host_ids: &MachineIds, node: &Node) -> Option<Verdict> {
    let both_hosts = format!("{name} and {} ({})", node.name, join(&node.addresses, ", "));
    if is_same_id(host_ids.id.as_deref(), &node.machine_id) {
        let summary = format!("{both_hosts} have the same machine-id: one is a clone of the other");
        return Some(Verdict::fail(summary, replacement_advice(name)));
    }
    // This is only a warning, because all mainboards of some models have the same UUID, and Kubernetes runs on them.
    if is_same_id(host_ids.product_uuid.as_deref(), &node.system_uuid) {
        let summary = format!("{both_hosts} have the same product UUID");
        return Some(Verdict::warn(
            summary,
            format!("Give {name} its own UUID in the hypervisor."),
        ));
    }
    None
}

/// Whether both ids are known, and equal.
fn is_same_id(host_id: Option<&str>, node_id: &str) -> bool {
    !node_id.is_empty() && host_id.is_some_and(|id| id.eq_ignore_ascii_case(node_id))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;

    /// Evaluates the check on a host with the machine-id `a` and the product UUID `b`. The arguments are the ids of the
    /// other Node.
    fn check_against_node(machine_id: &str, system_uuid: &str) -> FactResult<Verdict> {
        let node = Node {
            name: "cp1".into(),
            machine_id: machine_id.into(),
            system_uuid: system_uuid.into(),
            ..Node::default()
        };
        let ids = MachineIds {
            id: Some("a".into()),
            product_uuid: Some("b".into()),
            ..MachineIds::default()
        };
        evaluate(&given!(worker(); machine_ids = ids, other_nodes = vec![node]))
    }

    #[test]
    fn a_shared_machine_id_fails_and_a_shared_uuid_warns() {
        assert_verdict(check_against_node("a", "x"), Fail, "w1 and cp1");
        assert_verdict(check_against_node("x", "B"), Warn, "same product UUID");
        assert_verdict(check_against_node("x", "y"), Pass, "1 Node");
    }
}
