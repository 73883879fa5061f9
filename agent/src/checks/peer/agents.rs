//! Checks that the agents of the other nodes answer, and explains why one does not.

use joinwright_model::plan::ClusterNode;
use joinwright_model::ports::Traffic;
use joinwright_model::report::Status;

use crate::checks::prelude::*;
use crate::facts::peer_probes::PeerProbes;
use crate::host::network::reachability::Reachability;
use crate::host::network::request_error::RequestError;
use crate::peer::protocol::BlockedTraffic;
use crate::pool::bootstrap_again_advice;

pub const CHECK: Check = Check {
    id: "peer.agents",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "The other nodes' agents answer",
    why: "The `peer` checks test the network between nodes and look for cloned hosts, so they need `joinwright-agent` \
          running at the other end. Every node contacts all control planes and etcd members. A worker also contacts \
          up to three other workers, and a control plane contacts up to eight workers. If an agent is not running, \
          the result is `unknown`.",
    fix: "Start the agent on the node that the finding names. If that node has not joined, run `joinwright-agent \
          bootstrap BUNDLE` there. If it has joined, run `systemctl enable --now joinwright-agent`. For a one-off \
          test, run `joinwright-agent check --wait 5m`, which answers other agents while it waits. If you run no \
          agents, pass `--skip peer` to `joinwright-agent check`.",
    preconditions: &[Precondition::HasBundle, Precondition::HasPeers],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let probes = facts.peer_probes()?;

    let mut problems = Vec::new();
    for peer_probe in &probes.peers {
        let peer = &peer_probe.peer;
        match &peer_probe.result {
            Ok(result) if is_revoked(probes, &result.check_in.key_fingerprint) => problems.push(revoked_peer(peer)),
            Ok(_) => {}
            Err(error) => problems.push(explain_failed_probe(facts, probes, peer, error)),
        }
    }

    let names = join(probes.peers.iter().map(|peer_probe| &peer_probe.peer.name), ", ");
    Ok(Verdict::pass(format!("the agents of {names} answer")).or_worst_of(problems))
}

/// Whether any peer lists this key as revoked in its reply to the check-in, the request that probes its agent.
fn is_revoked(probes: &PeerProbes, key_fingerprint: &str) -> bool {
    probes
        .peers
        .iter()
        .filter_map(|peer_probe| peer_probe.result.as_ref().ok())
        .any(|result| result.check_in.reply.revoked_keys.contains(key_fingerprint))
}

fn revoked_peer(peer: &ClusterNode) -> Verdict {
    let name = &peer.name;
    let advice = format!("Deliver the latest bundles to this host and to {name}.");
    Verdict::fail(format!("{name}'s certificate has been revoked"), advice).only_warn_in_bootstrap()
}

fn agent_port(facts: &Facts) -> u16 {
    facts.expected.port_layout().agent_port.unwrap_or_default()
}

fn explain_failed_probe(facts: &Facts, probes: &PeerProbes, peer: &ClusterNode, error: &RequestError) -> Verdict {
    let name = &peer.name;
    let port = agent_port(facts);
    match error {
        RequestError::Connection(reachability) if reachability.is_blocked() => {
            explain_blocked_port(facts, probes, peer, reachability)
        }
        // No bundle revokes the certificate of a pool's node. Its enrolment ends instead.
        RequestError::Status(403, reason) if facts.expected.is_pool_node() => {
            Verdict::fail(format!("{name} refuses this host: {reason}"), bootstrap_again_advice())
                .explained_by_check("identity.enrolment")
        }
        RequestError::Status(403, _) => Verdict::fail(
            format!("{name} says that this host's certificate has been revoked"),
            "Deliver this node's latest bundle to this host.",
        ),
        RequestError::UnknownCa | RequestError::ServerCertificate(_) | RequestError::NotTls => {
            let summary = format!("the server on port {port} of {name} is not its agent: {error}");
            Verdict::fail(summary, format!("Deliver the latest bundle to {name}.")).only_warn_in_bootstrap()
        }
        RequestError::ClientCertificate(_) => {
            let summary = format!("{name}'s agent does not accept this host: {error}");
            let advice = "Compare the clocks of both hosts, and deliver the latest bundles to them.";
            // This counts as the peer's problem, because the pki checks fail if this host's certificate is at fault.
            Verdict::fail(summary, advice)
                .explained_by_check("pki")
                .only_warn_in_bootstrap()
        }
        _ => {
            let advice = "On that node, run `joinwright-agent bootstrap BUNDLE`, or if it has joined, \
                          `systemctl enable --now joinwright-agent`.";
            Verdict::problem(Status::Unknown, format!("{name}'s agent is not up"), advice)
                .with_evidence(format!("{}, port {port}: {error}", peer.addresses.primary()))
        }
    }
}

/// Explains why the connection to a peer's agent is blocked. It names the firewall rule if either host has found one.
fn explain_blocked_port(
    facts: &Facts,
    probes: &PeerProbes,
    peer: &ClusterNode,
    reachability: &Reachability,
) -> Verdict {
    let name = &peer.name;
    let port = agent_port(facts);
    let advice = format!(
        "Open {port}/tcp to this node. On {name}, `joinwright-agent check` names the firewall rules that block it."
    );

    if let Ok(blocked_locally) = facts.blocked_traffic_with_peer(peer)
        && let Some(blocked) = blocked_locally
            .iter()
            .find(|blocked| !blocked.is_inbound && certainly_blocks_port(blocked, port))
    {
        let summary = format!("the agent's port {port} on {name} is {}, on this host", blocked.rule);
        return Verdict::fail(summary, advice).explained_by_check("firewall.outbound");
    }

    let summary = format!("the agent's port {port} on {name} is {reachability}");
    let has_route = *reachability != Reachability::NoRoute;
    let verdict = if let Some(verdict) = check_rules_reported_by_peer(probes, peer, port) {
        verdict
    } else if *reachability == Reachability::Filtered {
        // Silence does not prove that there is a firewall: a host that is off and behind a router looks the same.
        let summary = format!("{name} is off, or its agent's port {port} is filtered");
        Verdict::problem(Status::Unknown, summary, advice)
    } else if has_route && facts.peer_may_be_new(peer) {
        let advice =
            format!("If {name} is new, run `joinwright-agent bootstrap BUNDLE` there, which opens the port. {advice}");
        Verdict::problem(Status::Unknown, summary, advice)
    } else {
        Verdict::fail(summary, advice)
    };
    // A blocked agent need not stop `bootstrap`, because any step that needs the agent waits for it. A missing route
    // does stop `bootstrap`.
    verdict.only_warn_in_bootstrap_if(has_route)
}

/// Finds a firewall rule on the peer that blocks its agent's port. This node cannot connect to ask, but the peer
/// reports what its firewall blocks whenever it connects to this node's agent.
fn check_rules_reported_by_peer(probes: &PeerProbes, peer: &ClusterNode, port: u16) -> Option<Verdict> {
    let name = &peer.name;
    let local_agent_reply = &probes.local_agent.as_ref()?.reply;
    let blocked_on_peer = local_agent_reply.blocked_traffic_by_node.get(name.as_str())?;
    let blocked_agent_port = blocked_on_peer
        .iter()
        .find(|blocked| blocked.is_inbound && certainly_blocks_port(blocked, port))?;

    let summary = format!("the agent's port {port} is {}, on {name}", blocked_agent_port.rule);
    let other_blocked_ports = blocked_on_peer
        .iter()
        .filter(|blocked| blocked.is_inbound && blocked.probe.traffic != Traffic::Tcp(port))
        .map(|blocked| format!("on {name}, {} is {}", blocked.probe.traffic, blocked.rule));
    Some(Verdict::fail(summary, format!("Allow it on {name}.")).with_evidence_lines(other_blocked_ports))
}

fn certainly_blocks_port(blocked: &BlockedTraffic, tcp_port: u16) -> bool {
    blocked.is_certain && blocked.probe.traffic == Traffic::Tcp(tcp_port)
}
