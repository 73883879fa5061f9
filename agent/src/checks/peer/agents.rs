use joinwright_model::ports::Traffic;
use joinwright_model::report::Status;

use crate::checks::prelude::*;
use crate::facts::peers::{Meeting, Meetings};
use crate::host::network::https::RequestError;
use crate::host::network::probe::Reach;

pub const CHECK: Check = Check {
    id: "peer.agents",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "The other nodes' agents answer",
    why: "The other peer checks need an agent at the far end. A node visits every control plane and etcd member, and up to \
          three neighbours; a control plane visits up to eight workers. An agent that is not up is unknown, never a pass.",
    fix: "On the node that is named, run `joinwright-agent bootstrap`, or `systemctl enable --now joinwright-agent`, or \
           `joinwright-agent check --wait 5m`, which serves while it waits. Without agents, pass `--skip peer`.",
    preconditions: &[Precondition::Bundle, Precondition::Peers],
    judge,
};

fn filtered(facts: &Facts, meetings: &Meetings, meeting: &Meeting, port: u16, reach: &Reach) -> Verdict {
    let name = &meeting.peer.name;
    let on_port = |blocks: &[crate::peer::protocol::Block], is_inbound| {
        let mut blocks = blocks
            .iter()
            .filter(|block| block.is_sure && block.is_inbound == is_inbound);
        blocks
            .find(|block| block.probe.traffic == Traffic::Tcp(port))
            .map(|block| block.rule.clone())
    };
    let reported = meetings
        .own
        .as_ref()
        .and_then(|own| own.welcome.reported.get(name.as_str()));
    let advice = format!("Open {port}/tcp to this node. On {name}, `joinwright-agent check` names its own rules.");
    if let Some(rule) = facts
        .blocks_towards(&meeting.peer)
        .ok()
        .and_then(|own| on_port(&own, false))
    {
        let verdict = Verdict::fail(
            format!("the agent's port {port} on {name} is {rule}, on this host"),
            advice,
        );
        return Verdict {
            blocked_by: Some("firewall.outbound"),
            ..verdict
        };
    }
    let verdict = match reported.zip(reported.and_then(|blocks| on_port(blocks, true))) {
        Some((blocks, rule)) => {
            let others = blocks
                .iter()
                .filter(|block| block.is_inbound && block.probe.traffic != Traffic::Tcp(port));
            Verdict::fail(
                format!("the agent's port {port} is {rule}, on {name}"),
                format!("Allow it on {name}."),
            )
            .citing(others.map(|block| format!("there, {} is {}", block.probe.traffic, block.rule)))
        }
        // Silence is also what a host that is off gives, behind a router.
        None if *reach == Reach::Filtered => Verdict::problem(
            Status::Unknown,
            format!("{name} is off, or its agent's port {port} is filtered"),
            advice,
        ),
        None if *reach != Reach::NoRoute && facts.may_be_new(&meeting.peer) => {
            let advice = format!("If {name} is new, run `joinwright-agent bootstrap` there, which opens it. {advice}");
            Verdict::problem(
                Status::Unknown,
                format!("the agent's port {port} on {name} is {reach}"),
                advice,
            )
        }
        None => Verdict::fail(format!("the agent's port {port} on {name} is {reach}"), advice),
    };
    // Whatever a step needs of that agent, the step itself waits for.
    verdict.peers_fault_if(*reach != Reach::NoRoute)
}

fn judge(facts: &Facts) -> Fact<Verdict> {
    let (meetings, port) = (
        facts.meetings()?,
        facts.expected.layout().agent_port.unwrap_or_default(),
    );
    let welcomes = || {
        meetings
            .others
            .iter()
            .filter_map(|meeting| Some(&meeting.visit.as_ref().ok()?.greeting.welcome))
    };
    let problem = |meeting: &Meeting| {
        let name = &meeting.peer.name;
        let not_up = |why: &dyn std::fmt::Display| {
            let advice = "There, run `joinwright-agent bootstrap`, or if it has joined, `systemctl enable --now joinwright-agent`.";
            Verdict::problem(Status::Unknown, format!("{name}'s agent is not up"), advice)
                .because(format!("{}, port {port}: {why}", meeting.peer.addresses.primary()))
        };
        let apply_there = format!("Apply {name}'s current bundle there.");
        Some(match &meeting.visit {
            Ok(visit) if welcomes().any(|welcome| welcome.revoked_keys.contains(&visit.greeting.key)) => Verdict::fail(
                format!("{name}'s certificate has been revoked"),
                format!("Apply the current bundles, here and on {name}."),
            )
            .peers_fault_if(true),
            Ok(_) => return None,
            Err(RequestError::Connection(reach)) if reach.is_blocked() => {
                filtered(facts, meetings, meeting, port, reach)
            }
            Err(RequestError::Status(403, _)) => Verdict::fail(
                format!("{name} says that this host's certificate has been revoked"),
                "Apply this node's current bundle.",
            ),
            Err(
                trouble @ (RequestError::OtherAuthority | RequestError::ServerCertificate(_) | RequestError::NotTls),
            ) => Verdict::fail(
                format!("what answers on port {port} of {name} is not its agent: {trouble}"),
                apply_there,
            )
            .peers_fault_if(true),
            Err(trouble @ RequestError::ClientCertificate(_)) => Verdict {
                blocked_by: Some("pki"),
                // If this host's certificate is at fault, the pki checks say so.
                is_peers_fault: true,
                ..Verdict::fail(
                    format!("{name}'s agent does not serve this host: {trouble}"),
                    "Compare both clocks, and apply the current bundles.",
                )
            },
            Err(trouble) => not_up(trouble),
        })
    };
    let names = join(meetings.others.iter().map(|meeting| &meeting.peer.name), ", ");
    Ok(Verdict::pass(format!("the agents of {names} answer")).unless(meetings.others.iter().filter_map(problem)))
}
