//! A fake result of probing a peer, for the unit tests of the peer checks.

use joinwright_model::net::Family;
use joinwright_model::ports::Traffic;

use crate::checks::fixture::{links, worker};
use crate::facts::Facts;
use crate::facts::peer_probes::{PeerProbes, ProbedPeer};
use crate::peer::probing::{CheckInResult, PathResult, PathStatus, ProbeResult};
use crate::peer::protocol::{Probe, SentProbe};

/// The facts of w1, which has no firewall, after it has probed cp1. The result has no problem until `change` edits it.
pub fn facts_after_probe(change: impl FnOnce(&mut ProbeResult)) -> Facts {
    let mut result = successful_result();
    change(&mut result);

    let cp1 = ProbedPeer {
        peer: worker().peers()[0].clone(),
        result: Ok(result),
    };
    let probes = PeerProbes {
        peers: vec![cp1],
        local_agent: None,
    };
    let interfaces = links(&["eth0 192.0.2.21/24"], &[]);
    given!(worker(); peer_probes = probes, live_firewall_rules = Default::default(), links = interfaces)
}

/// A result with one open path: Flannel's VXLAN port, from w1 to cp1.
fn successful_result() -> ProbeResult {
    let sent = SentProbe {
        probe: Probe {
            traffic: Traffic::Udp(8472),
            family: Family::V4,
        },
        source: None,
        // UDP packets are sent without waiting for an answer.
        reachability: None,
        path_mtu: 1500,
        largest_packet: 1500,
    };
    ProbeResult {
        check_in: CheckInResult {
            reply: Default::default(),
            key_fingerprint: String::new(),
            clock_offset: time::Duration::ZERO,
        },
        paths: vec![PathResult {
            is_outbound: true,
            sender_report: sent,
            status: PathStatus::Open,
        }],
        full_size_tcp_works: Ok(true),
        blocked_traffic: Ok(Vec::new()),
    }
}
