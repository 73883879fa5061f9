//! Checks that no other machine in the cluster is a clone of this one.
//!
//! Each agent reports its host's identifiers to the control planes' agents. Their reply (`CheckInReply`) lists any
//! other machine that shares one of them.

use std::collections::BTreeMap;

use joinwright_model::report::Status;

use crate::checks::prelude::*;
use crate::facts::expected::ExpectedState;
use crate::peer::protocol::{CheckInReply, IdentityConflict, SharedIdentifier};

pub const CHECK: Check = Check {
    id: "peer.unique",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "No other agent has this host's name, machine-id, product UUID, MAC or address",
    why: "Two hosts that are cloned from one image can share ids that must be unique, which breaks the pod network or \
          makes them share a Node. If both start together, the API server shows that only after both have joined. So \
          every agent sends its host's ids to the control planes' agents, which compare them all. Before this node \
          joins, the result stays `unknown` until every node in the cluster file (the YAML file that describes the \
          cluster) has sent its ids. Two machines that claim to be the same node count as clones if they ran at the \
          same time; otherwise the later one counts as a reinstall. Of a host's MAC addresses, only that of the \
          interface with the node's address is compared.",
    fix: "Give the clone its own value of whatever the finding names, or turn it off; the agents forget it five \
          minutes later. Change a MAC or product UUID in the hypervisor. To change the machine-id, on the clone:\n\
          1. Remove /etc/machine-id and /var/lib/dbus/machine-id.\n\
          2. Run `systemd-machine-id-setup`.\n\
          3. Reboot.",
    preconditions: &[Precondition::HasBundle, Precondition::HasPeers],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let expected = &facts.expected;
    let probes = facts.peer_probes()?;

    let mut replies: Vec<&CheckInReply> = probes
        .peers
        .iter()
        .filter_map(|peer_probe| peer_probe.result.as_ref().ok())
        .map(|result| &result.check_in.reply)
        .collect();
    // Only a control plane's bundle lists every node.
    let has_probed_every_node =
        expected.is_control_plane() && expected.has_bundle() && replies.len() == expected.peers().len();
    if let Some(local_agent) = &probes.local_agent {
        replies.push(&local_agent.reply);
    }

    // Several agents may report the same conflict.
    let conflicts: BTreeMap<_, _> = replies
        .iter()
        .flat_map(|reply| &reply.conflicts)
        .map(|conflict| ((&conflict.node, &conflict.shared), conflict))
        .collect();
    let mut problems: Vec<_> = conflicts
        .values()
        .map(|conflict| conflict_problem(expected, conflict))
        .collect();
    if !has_probed_every_node {
        problems.extend(check_all_nodes_were_compared(expected, &replies));
    }

    let mut pass = Verdict::pass("no node whose agent has reported is a clone of this one");
    if replies.iter().any(|reply| reply.is_reinstalled) {
        pass = pass.with_evidence("this host was reinstalled: the machine that had its name was gone before it booted");
    }
    Ok(pass.or_worst_of(problems))
}

/// Reports another machine that has some of this host's identifiers.
fn conflict_problem(expected: &ExpectedState, conflict: &IdentityConflict) -> Verdict {
    let other_machine = if conflict.node == expected.name {
        "another running machine"
    } else {
        &conflict.node
    };
    let identifiers = &conflict.shared;
    let summary = format!(
        "{} and {other_machine} ({}) have the same {}",
        expected.name,
        conflict.address,
        join(identifiers.iter().copied().map(identifier_name), ", ")
    );
    let advice = join(identifiers.iter().copied().map(advice_for_identifier), " ");

    match identifiers.as_slice() {
        // Some mainboards all ship with the same UUID, and Kubernetes runs on them.
        [SharedIdentifier::ProductUuid] => Verdict::warn(summary, advice),
        [SharedIdentifier::HostName] => Verdict::fail(summary, advice).explained_by_check("identity.hostname"),
        _ => Verdict::fail(summary, advice),
    }
}

fn identifier_name(identifier: SharedIdentifier) -> &'static str {
    match identifier {
        SharedIdentifier::Bundle => "bundle",
        SharedIdentifier::Address => "address",
        SharedIdentifier::HostName => "host name",
        SharedIdentifier::MachineId => "machine-id",
        SharedIdentifier::Mac => "MAC",
        SharedIdentifier::ProductUuid => "product UUID",
        SharedIdentifier::Other => "identity",
    }
}

fn advice_for_identifier(identifier: SharedIdentifier) -> &'static str {
    match identifier {
        SharedIdentifier::Bundle => "Turn one machine off, or give it a node of its own in the cluster file.",
        SharedIdentifier::Address => "Give each machine its own address.",
        SharedIdentifier::HostName => "Run `joinwright-agent apply` on each machine, with its own bundle.",
        SharedIdentifier::MachineId => {
            "On the clone, remove /etc/machine-id and /var/lib/dbus/machine-id, run `systemd-machine-id-setup`, and reboot."
        }
        SharedIdentifier::Mac => "Give the clone its own MAC in the hypervisor.",
        SharedIdentifier::ProductUuid => "Give the clone its own UUID in the hypervisor.",
        SharedIdentifier::Other => "Look at the report of the other machine.",
    }
}

/// Gives an `unknown` unless a control plane has compared this host with every node. After the join, the nodes that
/// have not reported to that control plane are ignored.
fn check_all_nodes_were_compared(expected: &ExpectedState, replies: &[&CheckInReply]) -> Option<Verdict> {
    // In `absent`, each control plane lists the nodes that have not reported to it. The shortest list counts.
    let Some(unreported) = replies
        .iter()
        .filter_map(|reply| reply.absent.as_ref())
        .min_by_key(|nodes| nodes.count)
    else {
        let reason =
            "comparing this host with every node needs the agent of a control plane that has its current bundle";
        return Some(FactError::explained_by_check("peer.agents", reason).into());
    };
    if unreported.count == 0 || expected.has_joined() {
        return None;
    }

    let is_list_truncated = unreported.count > unreported.names.len();
    let summary = format!(
        "this host has not been compared with {}: {}{}",
        pluralise(unreported.count, "node"),
        unreported.names.join(", "),
        if is_list_truncated { ", ..." } else { "" }
    );
    let advice = "Start the agents of those nodes, or remove the nodes from the cluster file.";
    Some(Verdict::problem(Status::Unknown, summary, advice).explained_by_check("peer.agents"))
}
