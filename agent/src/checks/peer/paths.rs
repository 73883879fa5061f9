use joinwright_model::plan::Peer;
use joinwright_model::report::Status;

use crate::checks::prelude::*;
use crate::host::network::probe::Reach;
use crate::peer::protocol::Block;
use crate::peer::visit::{Path, State, Visit};

pub const CHECK: Check = Check {
    id: "peer.paths",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "Real packets pass between this node and its peers, on each port and in each direction",
    why: "A security group, a hypervisor or a switch filters where no host can see it. One agent watches a port while the \
          other sends to it, so this works before any service exists, and for UDP and IP-in-IP too. Where a packet does not \
          arrive, both ends judge their own rules; if neither blocks it, the cause lies between them. A running Calico \
          drops tunnel packets from a host that has not joined, so that direction is proved only after the join.",
    fix: "Open the port where the finding says. docs/ports.md has the table.",
    preconditions: &[Precondition::Bundle, Precondition::Peers],
    judge,
};

fn problem(facts: &Facts, peer: &Peer, visit: &Visit, path: &Path) -> Option<Verdict> {
    let (own, probe, name) = (facts.expected.name.as_str(), path.sent.probe, peer.name.as_str());
    let port = facts
        .expected
        .layout()
        .ports()
        .into_iter()
        .find(|port| port.traffic == probe.traffic)?;
    let (from, to) = if path.is_outward { (own, name) } else { (name, own) };
    let what = format!(
        "{} ({}) over {} from {from} to {to}",
        probe.traffic, port.purpose, probe.family
    );
    let how = match &path.state {
        State::Open | State::Mtu(_) => return None,
        State::Untried(why) => return Some(FactError::new(format!("{what} was not tried: {why}")).into()),
        State::Refused => format!("refused: a reset came back, and {to} never saw the connection"),
        State::Filtered(Reach::Filtered) => "filtered: nothing arrived".to_owned(),
        State::Filtered(reach) => reach.to_string(),
        State::RepliesLost => format!("filtered: it arrived, and {to}'s answer did not"),
    };
    let find = |blocks: &[Block], is_inbound| {
        blocks
            .iter()
            .find(|block| block.probe == probe && block.is_inbound == is_inbound)
            .cloned()
    };
    let ours = facts
        .blocks_towards(peer)
        .map(|blocks| find(&blocks, !path.is_outward))
        .map_err(|unread| unread.reason);
    let theirs = visit
        .blocks
        .as_ref()
        .map(|blocks| find(blocks, path.is_outward))
        .map_err(ToString::to_string);
    let (at_receiver, sender_has_joined) = if path.is_outward {
        (&theirs, facts.expected.has_joined())
    } else {
        (&ours, visit.greeting.welcome.has_joined)
    };
    if !sender_has_joined && matches!(at_receiver, Ok(Some(block)) if block.is_until_joined) {
        return None;
    }
    let planned = if path.is_outward {
        facts.expected.addresses.clone()
    } else {
        peer.addresses.iter().collect()
    };
    let odd_source = path.sent.source.filter(|source| !planned.contains(source));
    let ends = [(own, &ours), (name, &theirs)];
    let status = if port.is_optional { Status::Warn } else { Status::Fail };
    let culprit = ends
        .iter()
        .find_map(|(host, block)| Some((*host, block.as_ref().ok()?.as_ref().filter(|block| block.is_sure)?)));
    let verdict = match culprit {
        Some((host, block)) => {
            let own_check = if path.is_outward {
                "firewall.outbound"
            } else {
                "firewall.inbound"
            };
            let advice = format!("Allow it on {host}, where `joinwright-agent apply` can.");
            let verdict = Verdict::problem(status, format!("{what} is {}, on {host}", block.rule), advice);
            let is_peers_fault = host != own && !visit.greeting.welcome.has_joined && peer.roles.only_worker();
            Verdict {
                blocked_by: (host == own).then_some(own_check),
                is_peers_fault,
                ..verdict
            }
        }
        // The rules were judged for the node's address, so they clear nobody.
        None if let Some(source) = odd_source => Verdict::problem(
            status,
            format!("{what} is blocked, and {from} sends it from {source}, which is not its node address"),
            format!("Give {from}'s route to {to} its node address as `src`, or allow {source} too."),
        ),
        None => {
            let is_clear = ends.iter().all(|(_, block)| matches!(block, Ok(None)));
            let cause = if is_clear {
                "something between the hosts"
            } else {
                "one of the hosts, or something between them"
            };
            let advice =
                "Look at security groups, the hypervisor's firewall, switches and routers, and at tc and XDP programs.";
            Verdict::problem(status, format!("{what} is blocked by {cause}"), advice).citing(ends.map(
                |(host, block)| match block {
                    Ok(None) => format!("{host}'s own rules allow it"),
                    Ok(Some(block)) => format!("on {host} it may be {}", block.rule),
                    Err(why) => format!("{host}'s rules could not be read: {why}"),
                },
            ))
        }
    };
    Some(verdict.because(format!("{} from {from} to {to}: {how}", probe.traffic)))
}

fn judge(facts: &Facts) -> Fact<Verdict> {
    super::each(
        facts,
        "sending packets",
        "every path is open, to and from",
        |peer, visit| {
            visit
                .paths
                .iter()
                .filter_map(|path| problem(facts, peer, visit, path))
                .collect()
        },
    )
}

#[cfg(test)]
mod tests {
    use super::super::samples::after_visit;
    use super::*;
    use crate::checks::fixture::*;
    use crate::host::network::https::RequestError;

    #[test]
    fn the_network_is_blamed_only_if_both_hosts_are_cleared() {
        let lost = |blocks: Result<Vec<Block>, RequestError>| {
            judge(&after_visit(|visit| {
                (visit.paths[0].state, visit.blocks) = (State::Filtered(Reach::Filtered), blocks)
            }))
        };
        says(judge(&after_visit(|_| ())), Pass, "1 peer");
        says(
            lost(Ok(vec![])),
            Fail,
            "from w1 to cp1 is blocked by something between the hosts",
        );
        says(
            lost(Err(RequestError::Silent)),
            Fail,
            "one of the hosts, or something between them",
        );
    }
}
