use std::collections::BTreeMap;

use joinwright_model::report::Status;

use crate::checks::prelude::*;
use crate::peer::protocol::{Clash, Shared, Welcome};

pub const CHECK: Check = Check {
    id: "peer.unique",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "No other agent has this host's name, machine-id, product UUID, MAC or address",
    why: "Clones that start together are invisible to the API server until both have joined. Every agent checks in with the \
          control planes, which compare them all. So that both clones are told, this stays unknown before the join until \
          every node in the cluster file has checked in. Two machines with one bundle are clones if they ran at the same \
          time; otherwise the later is a reinstall. Only the MAC of the node's own interface counts.",
    fix: "Remove /etc/machine-id and /var/lib/dbus/machine-id, run `systemd-machine-id-setup`, and reboot. Change a MAC \
           or product UUID in the hypervisor. A machine that has been turned off is forgotten after five minutes.",
    preconditions: &[Precondition::Bundle, Precondition::Peers],
    judge,
};

fn told(facts: &Facts, clash: &Clash) -> Verdict {
    let (words, steps): (Vec<_>, Vec<_>) = (clash.shared.iter())
        .map(|shared| match shared {
            Shared::Bundle => ("bundle", "Turn one off, or give it a node of its own in the cluster file."),
            Shared::Address => ("address", "Give each its own address."),
            Shared::HostName => ("host name", "Run `joinwright-agent apply` on each, with its own bundle."),
            Shared::MachineId => (
                "machine-id",
                "On the clone, remove /etc/machine-id and /var/lib/dbus/machine-id, run `systemd-machine-id-setup`, and reboot.",
            ),
            Shared::Mac => ("MAC", "Give the clone its own MAC in the hypervisor."),
            Shared::ProductUuid => ("product UUID", "Give the clone its own UUID in the hypervisor."),
            Shared::Other => ("identity", "Look at the other's report."),
        })
        .unzip();
    let other = if clash.node == facts.expected.name {
        "another running machine"
    } else {
        &clash.node
    };
    let summary = format!(
        "{} and {other} ({}) have the same {}",
        facts.expected.name,
        clash.address,
        join(words, ", ")
    );
    // Some boards all ship with one UUID, and Kubernetes runs on them.
    let verdict = Verdict::fail_or_warn(clash.shared != [Shared::ProductUuid], summary, join(steps, " "));
    Verdict {
        blocked_by: (clash.shared == [Shared::HostName]).then_some("identity.hostname"),
        ..verdict
    }
}

fn judge(facts: &Facts) -> Fact<Verdict> {
    let (meetings, expected) = (facts.meetings()?, &facts.expected);
    let visits = meetings
        .others
        .iter()
        .filter_map(|meeting| Some(&meeting.visit.as_ref().ok()?.greeting));
    let welcomes: Vec<&Welcome> = visits
        .clone()
        .chain(&meetings.own)
        .map(|greeting| &greeting.welcome)
        .collect();
    let clashes: BTreeMap<_, _> = welcomes
        .iter()
        .flat_map(|welcome| &welcome.clashes)
        .map(|it| ((&it.node, &it.shared), it))
        .collect();
    let has_met_all =
        expected.is_control_plane() && expected.plan().is_some_and(|plan| plan.peers.len() == visits.count());
    let gap = match welcomes
        .iter()
        .filter_map(|welcome| welcome.absent.as_ref())
        .min_by_key(|absent| absent.count)
    {
        _ if has_met_all => None,
        Some(absent) if absent.count == 0 || expected.has_joined() => None,
        Some(absent) => {
            let more = if absent.count > absent.names.len() { ", ..." } else { "" };
            let summary = format!(
                "it has not been compared with {}: {}{more}",
                count(absent.count, "node"),
                absent.names.join(", ")
            );
            let advice = "Start their agents, or take them out of the cluster file.";
            Some(Verdict {
                blocked_by: Some("peer.agents"),
                ..Verdict::problem(Status::Unknown, summary, advice)
            })
        }
        None => Some(
            FactError::after(
                "peer.agents",
                "comparing it with every node needs the agent of a control plane that has its current bundle",
            )
            .into(),
        ),
    };
    let reinstalled = welcomes.iter().any(|welcome| welcome.is_reinstalled);
    let fine = Verdict::pass("no node that has checked in is a clone of this one").citing(
        reinstalled.then_some("this host was reinstalled: the machine that had its name was gone before it booted"),
    );
    Ok(fine.unless(clashes.values().map(|clash| told(facts, clash)).chain(gap)))
}
