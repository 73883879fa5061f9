use joinwright_model::plan::Peer;

use crate::checks::prelude::*;
use crate::peer::visit::{Path, State, Visit};

pub const CHECK: Check = Check {
    id: "peer.mtu",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "Full-size packets pass between this node and its peers",
    why: "Where small packets pass and large ones vanish, ping works, and TLS handshakes and pod traffic hang. A nonce is \
          exchanged in full-size packets over TCP, and on the tunnel's port. A path that says when a packet is too large \
          passes, since the kernel then adapts.",
    fix: "Give the interfaces the MTU that the path carries, or raise the path's. Let ICMP's \"fragmentation needed\" and \
           \"packet too big\" through.",
    preconditions: &[Precondition::Bundle, Precondition::Peers],
    judge,
};

fn tunnel_problem(facts: &Facts, peer: &Peer, path: &Path) -> Option<Verdict> {
    let (own, name, sent) = (facts.expected.name.as_str(), peer.name.as_str(), &path.sent);
    let (from, to) = if path.is_outward { (own, name) } else { (name, own) };
    let needed = facts.expected.cni.and_then(|cni| cni.largest_packet(sent.probe.family));
    match (&path.state, needed) {
        (State::Mtu(arrived), _) => Some(
            Verdict::fail(
                format!("the path from {from} to {to} does not carry {from}'s MTU: full-size packets vanish"),
                CHECK.fix,
            )
            .because(format!(
                "on {}, packets of {arrived} bytes arrive, and those of {} do not",
                sent.probe.traffic, sent.largest
            )),
        ),
        (State::Open, Some(needed)) if needed > sent.path_mtu => Some(Verdict::fail(
            format!(
                "network.cni.mtu makes packets of {needed} bytes, and the MTU from {from} to {to} is {}",
                sent.path_mtu
            ),
            format!("Lower it by {}.", needed - sent.path_mtu),
        )),
        _ => None,
    }
}

fn problems(facts: &Facts, peer: &Peer, visit: &Visit) -> Vec<Verdict> {
    let (own, name) = (&facts.expected.name, &peer.name);
    let of_tcp = match &visit.carries_full_tcp {
        Ok(true) => None,
        Ok(false) => Some(
            Verdict::fail(
                format!("the path between {own} and {name} does not carry their MTU: full-size packets vanish"),
                CHECK.fix,
            )
            .because("TCP works with small packets, and hangs with full-size ones"),
        ),
        Err(trouble) => Some(FactError::new(format!("full-size packets to {name} were not tried: {trouble}")).into()),
    };
    visit
        .paths
        .iter()
        .filter_map(|path| tunnel_problem(facts, peer, path))
        .chain(of_tcp)
        .collect()
}

fn judge(facts: &Facts) -> Fact<Verdict> {
    super::each(
        facts,
        "sending full-size packets",
        "full-size packets pass, to and from",
        |peer, visit| problems(facts, peer, visit),
    )
}
