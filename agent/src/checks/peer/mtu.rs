//! Checks that full-size packets pass between this node and its peers.

use joinwright_model::plan::ClusterNode;

use super::common::{SummaryPhrases, check_each_peer, sender_and_receiver};
use crate::checks::prelude::*;
use crate::facts::expected::ExpectedState;
use crate::peer::probing::{PathResult, PathStatus, ProbeResult};

pub const CHECK: Check = Check {
    id: "peer.mtu",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "Full-size packets pass between this node and the other nodes",
    why: "If small packets arrive but large ones are dropped silently, ping works while TLS handshakes and pod \
          traffic hang. The nodes' agents send each other packets as large as the interface's MTU, over TCP and on \
          the port of the CNI's tunnel. The check passes if the network reports that a packet is too large, since the \
          kernel then adapts.",
    fix: "Give the interfaces the MTU that the network between them carries, or raise that network's MTU. Let ICMP's \
          \"fragmentation needed\" and \"packet too big\" through.",
    preconditions: &[Precondition::HasBundle, Precondition::HasPeers],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let phrases = SummaryPhrases {
        activity: "sending full-size packets",
        pass_prefix: "full-size packets pass, to and from",
    };
    check_each_peer(facts, phrases, |peer, result| check_peer(&facts.expected, peer, result))
}

fn check_peer(expected: &ExpectedState, peer: &ClusterNode, result: &ProbeResult) -> Vec<Verdict> {
    let mut problems = Vec::new();
    for path in &result.paths {
        problems.extend(check_path(expected, peer, path));
    }
    problems.extend(check_tcp(expected, peer, result));
    problems
}

/// Checks that a path (one port, in one direction) carries the sender's full-size packets, and the largest packets of
/// the CNI's tunnel.
fn check_path(expected: &ExpectedState, peer: &ClusterNode, path: &PathResult) -> Option<Verdict> {
    let (sender, receiver) = sender_and_receiver(expected, peer, path);
    let sent = &path.sender_report;

    match &path.status {
        PathStatus::SizeLimited(largest_received) => {
            let summary = format!(
                "the path from {sender} to {receiver} does not carry {sender}'s MTU: full-size packets are lost"
            );
            Some(Verdict::fail(summary, CHECK.fix).with_evidence(format!(
                "on {}, packets of {largest_received} bytes arrive, and those of {} do not",
                sent.probe.traffic, sent.largest_packet
            )))
        }
        PathStatus::Open => {
            let tunnel_packet_size = expected.cni?.required_node_mtu(sent.probe.family)?;
            let path_mtu = sent.path_mtu;
            if tunnel_packet_size <= path_mtu {
                return None;
            }
            Some(Verdict::fail(
                format!(
                    "network.cni.mtu makes packets of {tunnel_packet_size} bytes, but the MTU from {sender} to {receiver} is \
                     {path_mtu}"
                ),
                format!("Lower network.cni.mtu by {}.", tunnel_packet_size - path_mtu),
            ))
        }
        // peer.paths reports a path that is blocked, or was not tried.
        _ => None,
    }
}

/// Checks that TCP works with full-size packets on the connection between the two agents.
fn check_tcp(expected: &ExpectedState, peer: &ClusterNode, result: &ProbeResult) -> Option<Verdict> {
    match &result.full_size_tcp_works {
        Ok(true) => None,
        Ok(false) => {
            let summary = format!(
                "the path between {} and {} does not carry their MTU: full-size packets are lost",
                expected.name, peer.name
            );
            let evidence = "TCP works with small packets, and hangs with full-size ones";
            Some(Verdict::fail(summary, CHECK.fix).with_evidence(evidence))
        }
        Err(error) => {
            let reason = format!("full-size packets to {} were not tried: {error}", peer.name);
            Some(FactError::new(reason).into())
        }
    }
}
