//! Traffic that must get through, and whether the rules let it.

use std::net::IpAddr;

use ipnet::IpNet;
use joinwright_model::join;

use super::outcome::{Stop, packets_of};
use crate::firewall::rules::budget::{Budget, TooIntricate};
use crate::firewall::rules::flow::{CLIENTS, Direction, Flow, Leg, PORTS, Region};
use crate::firewall::rules::opening::{Opening, Part};
use crate::firewall::rules::packet_set::PacketSet;
use crate::firewall::rules::ranges;
use crate::firewall::rules::ranges::Ranges;
use crate::firewall::rules::ruleset::Ruleset;

/// How many bans are named, and how many other rules.
const MAX_OBSTACLES: usize = 32;

#[derive(Debug, Clone)]
pub struct Need {
    /// Such as `10250/tcp (kubelet)`.
    pub label: String,
    /// What would let it through, with the far end left out.
    pub opening: Opening,
    /// The far end. Where that is not known this is empty, and any one address that gets through will do.
    pub remotes: Vec<IpNet>,
    /// Where `remotes` are subnets with room to grow: the nodes that are in them today.
    pub nodes: Vec<IpAddr>,
    /// For forwarding. A rule about a few pods is no obstacle.
    pub pods: Option<IpNet>,
    pub flows: Vec<Flow>,
    /// For forwarding to pods: the same clients calling the node ports. One that is banned there is not forwarded.
    pub node_port_flows: Vec<Flow>,
    /// A cluster forms without it.
    pub is_optional: bool,
}

/// Part of a need that one rule stops, or may stop.
#[derive(Debug, Clone)]
pub struct Obstacle {
    pub stop: Stop,
    /// The smallest region that holds the stop's packets.
    pub region: Region,
    /// Those of the need's remotes that it concerns.
    pub remotes: Vec<IpNet>,
    /// It only concerns addresses that no node has yet.
    pub spares_the_nodes: bool,
}

/// More than the few addresses that a ban or an exception takes out of a subnet.
fn is_much(part: &Ranges, whole: &Ranges) -> bool {
    part.and(whole).size() >= whole.size().div_ceil(2).min(128)
}

impl Need {
    pub fn far_axis(&self) -> usize {
        self.opening.way.far_axis()
    }

    pub fn opening_for(&self, remote: IpNet, leg: Leg) -> Opening {
        let mut opening = Opening {
            part: if leg == Leg::Reply {
                Part::Replies
            } else {
                Part::Requests
            },
            ..self.opening
        };
        *(if self.far_axis() == CLIENTS {
            &mut opening.clients
        } else {
            &mut opening.servers
        }) = Some(remote);
        opening
    }

    /// Leaves out what only keeps a client from a few pods.
    fn without_few_pods(&self, stops: Vec<Stop>) -> Vec<Stop> {
        let Some(pods) = self.pods.map(|pods| Ranges::of_nets([pods])) else {
            return stops;
        };
        let matters = |servers: &Ranges| !pods.covers(servers) || is_much(servers, &pods);
        let narrowed = stops
            .into_iter()
            .map(|stop| stop.with(stop.packets.filter_clients(matters)));
        narrowed.filter(|stop| !stop.packets.is_empty()).collect()
    }

    /// Those of `stops` that matter, one for each rule. Rules that stop a node come first.
    fn weigh(&self, stops: Vec<Stop>) -> Result<Vec<Obstacle>, TooIntricate> {
        let budget = &Budget::default();
        let axis = self.far_axis();
        let nodes = Ranges::of_nets(self.nodes.iter().copied());
        let stopped = packets_of(&stops, budget)?.values(axis);
        let is_shut = |net: &IpNet| {
            let net = Ranges::of_nets([*net]);
            net.and(&stopped).overlaps(&nodes) || is_much(&stopped, &net)
        };
        let shut: Vec<_> = self.remotes.iter().copied().filter(is_shut).collect();
        let shut_addresses = Ranges::of_nets(shut.iter().copied());
        let mut by_rule = Vec::<Stop>::new();
        for addresses in [shut_addresses.and(&nodes), shut_addresses] {
            let wanted = PacketSet::along(axis, &addresses);
            for stop in &stops {
                for stop in stop.by_rule(&wanted, budget)? {
                    let is_full = by_rule.len() == MAX_OBSTACLES;
                    match by_rule
                        .iter_mut()
                        .find(|it| (it.spot, it.leg, it.zone) == (stop.spot, stop.leg, stop.zone))
                    {
                        Some(known) => known.packets = known.packets.or(&stop.packets, budget)?,
                        None if is_full => {}
                        None => by_rule.push(stop),
                    }
                }
            }
        }
        let obstacle = |stop: Stop| {
            let region = stop.packets.bounds();
            let own = &region.0[axis];
            let remotes = shut
                .iter()
                .copied()
                .filter(|net| Ranges::of_nets([*net]).overlaps(own))
                .collect();
            let spares_the_nodes = !nodes.is_empty() && !own.overlaps(&nodes);
            Obstacle {
                stop,
                region,
                remotes,
                spares_the_nodes,
            }
        };
        Ok(by_rule.into_iter().map(obstacle).collect())
    }

    /// An obstacle whose stop has a doubt is one that we cannot be sure of.
    pub fn obstacles(&self, ruleset: &Ruleset) -> Result<Vec<Obstacle>, TooIntricate> {
        let mut blocked = Vec::new();
        let mut unsure = Vec::new();
        for flow in &self.flows {
            let budget = &Budget::default();
            let outcome = ruleset.judge(flow, budget)?;
            if !self.remotes.is_empty() {
                blocked.extend(self.with_hidden_bans(outcome.blocked, flow, ruleset, budget)?);
            } else if outcome.surely_passing(self.far_axis(), budget)?.is_empty() {
                blocked.extend(outcome.blocked);
            } else {
                return Ok(Vec::new());
            }
            unsure.extend(outcome.unsure);
        }
        if self.remotes.is_empty() {
            let stops = if unsure.is_empty() { blocked } else { unsure };
            let Some(widest) = stops
                .iter()
                .max_by_key(|stop| stop.packets.values(self.far_axis()).size())
            else {
                return Ok(Vec::new());
            };
            let first_rule = widest.by_rule(&PacketSet::All, &Budget::default())?.into_iter().take(1);
            let obstacle = |stop: Stop| Obstacle {
                region: stop.packets.bounds(),
                stop,
                remotes: Vec::new(),
                spares_the_nodes: false,
            };
            return Ok(first_rule.map(obstacle).collect());
        }
        unsure.retain(|_| !self.is_optional);
        let (bans, defaults) = self.without_few_pods(blocked).into_iter().partition(|stop| stop.is_ban);
        Ok([
            self.weigh(bans)?,
            self.weigh(defaults)?,
            self.weigh(self.without_few_pods(unsure))?,
        ]
        .concat())
    }

    /// Such as `10250/tcp (kubelet) from 198.51.100.11`.
    pub fn describe(&self, obstacle: &Obstacle) -> String {
        const MOST_SHOWN: usize = 3;
        let (axis, region) = (self.far_axis(), &obstacle.region);
        let shown = |net: &IpNet| {
            let is_whole = region.0[axis].size() >= Ranges::of_nets([*net]).size() / 2;
            let stopped = self
                .nodes
                .iter()
                .filter(|node| net.contains(*node) && region.0[axis].contains(ranges::number(**node)));
            match stopped.map(ToString::to_string).collect::<Vec<_>>() {
                _ if net.prefix_len() == net.max_prefix_len() => vec![net.addr().to_string()],
                nodes if is_whole && nodes.len() == self.nodes.iter().filter(|node| net.contains(*node)).count() => {
                    vec![net.to_string()]
                }
                nodes if nodes.is_empty() => vec![format!("part of {net}")],
                nodes => nodes,
            }
        };
        let mut remotes: Vec<_> = obstacle.remotes.iter().flat_map(shown).collect();
        if remotes.len() > MOST_SHOWN + 1 {
            let more = remotes.split_off(MOST_SHOWN).len();
            remotes.push(format!("{more} more"));
        }
        let remotes = match self.opening.way {
            Direction::Forward | Direction::Loopback => String::new(),
            _ if remotes.is_empty() => String::new(),
            Direction::In => format!(" from {}", join(remotes, ", ")),
            Direction::Out => format!(" to {}", join(remotes, ", ")),
        };
        let port = region.0[PORTS]
            .only_value()
            .filter(|_| self.opening.ports.is_some_and(|(first, last)| first != last));
        let lead = match (obstacle.stop.leg, port) {
            (Leg::Reply, _) => "the reply to ".to_owned(),
            (Leg::Later, _) => "all but the first packet of ".to_owned(),
            (Leg::First, port) => port.map(|port| format!("port {port} of ")).unwrap_or_default(),
        };
        format!("{lead}{}{remotes}", self.label)
    }
}
