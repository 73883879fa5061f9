//! Finds the rules that block required traffic, and picks those that are worth reporting.

use ipnet::IpNet;

use super::need::{Need, Obstacle};
use super::outcome::{Stop, packets_of};
use crate::firewall::rules::budget::{Budget, TooIntricate};
use crate::firewall::rules::packet_set::PacketSet;
use crate::firewall::rules::ranges::Ranges;
use crate::firewall::rules::ruleset::Ruleset;

/// How many rules are reported of each kind: bans, defaults, and rules whose effect is uncertain.
const MAX_BLOCKING_RULES: usize = 32;
/// This many addresses count as a large part of a subnet, however large the subnet is.
const LARGE_ADDRESS_COUNT: u128 = 128;

impl Need {
    /// The rules that block this traffic. Those whose stop has an `uncertain_rule` may or may not block it.
    //@rename blocking_rules
    pub fn obstacles(&self, ruleset: &Ruleset) -> Result<Vec<Obstacle>, TooIntricate> {
        if self.remotes.is_empty() {
            self.rule_blocking_everyone(ruleset)
        } else {
            self.rules_blocking_remotes(ruleset)
        }
    }

    /// For traffic whose other hosts are not known. Returns nothing if any address gets through for certain, and
    /// otherwise the one rule that stops the most addresses.
    fn rule_blocking_everyone(&self, ruleset: &Ruleset) -> Result<Vec<Obstacle>, TooIntricate> {
        let axis = self.far_axis();
        let mut blocked = Vec::new();
        let mut uncertain = Vec::new();
        for flow in &self.flows {
            let budget = &Budget::default();
            let result = ruleset.judge(flow, budget)?;
            if !result.surely_passing(axis, budget)?.is_empty() {
                return Ok(Vec::new());
            }
            blocked.extend(result.blocked);
            uncertain.extend(result.unsure);
        }

        // If some packets may get through, it is not certain that everyone is blocked.
        let stops = if uncertain.is_empty() { blocked } else { uncertain };
        let Some(widest) = stops.iter().max_by_key(|stop| stop.packets.values(axis).size()) else {
            return Ok(Vec::new());
        };
        let Some(stop) = widest.by_rule(&PacketSet::All, &Budget::default())?.into_iter().next() else {
            return Ok(Vec::new());
        };
        Ok(vec![Obstacle {
            region: stop.packets.bounds(),
            stop,
            remotes: Vec::new(),
            spares_the_nodes: false,
        }])
    }

    /// For traffic whose other hosts are known. Returns the bans, then the defaults, and then the uncertain rules.
    fn rules_blocking_remotes(&self, ruleset: &Ruleset) -> Result<Vec<Obstacle>, TooIntricate> {
        let mut blocked = Vec::new();
        let mut uncertain = Vec::new();
        for flow in &self.flows {
            let budget = &Budget::default();
            let result = ruleset.judge(flow, budget)?;
            blocked.extend(self.reveal_hidden_bans(result.blocked, flow, ruleset, budget)?);
            if !self.is_optional {
                uncertain.extend(result.unsure);
            }
        }

        let blocked = self.ignore_blocks_of_few_pods(blocked);
        let uncertain = self.ignore_blocks_of_few_pods(uncertain);
        let (bans, defaults) = blocked.into_iter().partition(|stop| stop.is_ban);
        let mut rules = Vec::new();
        for stops in [bans, defaults, uncertain] {
            rules.extend(self.select_significant(stops)?);
        }
        Ok(rules)
    }

    /// Removes from `stops` the clients that are only kept from reaching a few pods.
    fn ignore_blocks_of_few_pods(&self, mut stops: Vec<Stop>) -> Vec<Stop> {
        let Some(pod_subnet) = self.pods else {
            return stops;
        };
        let pods = Ranges::of_nets([pod_subnet]);
        let is_significant = |servers: &Ranges| !pods.is_superset(servers) || covers_large_part(servers, &pods);
        for stop in &mut stops {
            stop.packets = stop.packets.filter_clients(is_significant);
        }
        stops.retain(|stop| !stop.packets.is_empty());
        stops
    }

    /// The rules behind `stops` that matter, each one once. Rules that stop a node come first.
    fn select_significant(&self, stops: Vec<Stop>) -> Result<Vec<Obstacle>, TooIntricate> {
        let budget = &Budget::default();
        let axis = self.far_axis();
        let nodes = Ranges::of_nets(self.nodes.iter().copied());
        let stopped_addresses = packets_of(&stops, budget)?.values(axis);

        let mut blocked_remotes = self.remotes.clone();
        blocked_remotes.retain(|remote| is_significantly_blocked(*remote, &stopped_addresses, &nodes));
        let remote_addresses = Ranges::of_nets(blocked_remotes.iter().copied());
        let node_addresses = remote_addresses.intersection(&nodes);

        let mut stops_by_rule = Vec::new();
        for addresses in [node_addresses, remote_addresses] {
            let relevant = PacketSet::along(axis, &addresses);
            for stop in &stops {
                for single_rule_stop in stop.by_rule(&relevant, budget)? {
                    merge_by_rule(&mut stops_by_rule, single_rule_stop, budget)?;
                }
            }
        }

        let to_blocking_rule = |stop| self.to_blocking_rule(stop, &blocked_remotes, &nodes);
        Ok(stops_by_rule.into_iter().map(to_blocking_rule).collect())
    }

    fn to_blocking_rule(&self, stop: Stop, blocked_remotes: &[IpNet], nodes: &Ranges) -> Obstacle {
        let bounds = stop.packets.bounds();
        let stopped_addresses = &bounds.0[self.far_axis()];
        let mut remotes = blocked_remotes.to_vec();
        remotes.retain(|remote| Ranges::of_nets([*remote]).overlaps(stopped_addresses));
        let affects_no_node = !nodes.is_empty() && !stopped_addresses.overlaps(nodes);
        Obstacle {
            stop,
            region: bounds,
            remotes,
            spares_the_nodes: affects_no_node,
        }
    }
}

/// Whether `addresses` has more of `whole` than the few addresses that a ban or an exception takes out of a subnet.
fn covers_large_part(addresses: &Ranges, whole: &Ranges) -> bool {
    let half = whole.size().div_ceil(2);
    addresses.intersection(whole).size() >= half.min(LARGE_ADDRESS_COUNT)
}

/// Whether `stopped_addresses` has a node in `remote`, or a large part of `remote`.
fn is_significantly_blocked(remote: IpNet, stopped_addresses: &Ranges, nodes: &Ranges) -> bool {
    let remote = Ranges::of_nets([remote]);
    remote.intersection(stopped_addresses).overlaps(nodes) || covers_large_part(stopped_addresses, &remote)
}

/// Adds the packets of `stop` to the entry for the same rule, phase and zone, or else to a new entry if there is room.
fn merge_by_rule(stops: &mut Vec<Stop>, stop: Stop, budget: &Budget) -> Result<(), TooIntricate> {
    let is_same_rule = |other: &Stop| other.spot == stop.spot && other.leg == stop.leg && other.zone == stop.zone;
    if let Some(existing) = stops.iter_mut().find(|other| is_same_rule(other)) {
        existing.packets = existing.packets.or(&stop.packets, budget)?;
    } else if stops.len() < MAX_BLOCKING_RULES {
        stops.push(stop);
    }
    Ok(())
}
