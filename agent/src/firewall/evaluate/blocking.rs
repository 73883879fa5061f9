//! Finds the rules that block required traffic, and picks those that are worth reporting.
//!
//! They are of three kinds. A ban drops packets because of the other host's address. A default deny, such as a chain's
//! policy, drops whatever no rule has accepted. An uncertain rule, such as a rate limit, may or may not match.
//!
//! Here, a `stop` is a set of packets together with the rule that stops them, and `remotes` are the other hosts.

use ipnet::IpNet;

use super::flow_result::{StoppedPackets, all_stopped_packets};
use super::required_traffic::{BlockingRule, RequiredTraffic};
use crate::firewall::rules::budget::{RulesetTooComplex, StepBudget};
use crate::firewall::rules::packet_set::PacketSet;
use crate::firewall::rules::ranges::Ranges;
use crate::firewall::rules::ruleset::Ruleset;

/// How many rules are reported of each kind: bans, default denies and uncertain rules.
const MAX_BLOCKING_RULES: usize = 32;
/// This many addresses count as a large part of a subnet, however large the subnet is.
const LARGE_ADDRESS_COUNT: u128 = 128;

impl RequiredTraffic {
    /// The rules that block this traffic. If a result has a `stop.uncertain_rule`, it may or may not block the traffic.
    pub fn blocking_rules(&self, ruleset: &Ruleset) -> Result<Vec<BlockingRule>, RulesetTooComplex> {
        if self.remotes.is_empty() {
            self.rule_blocking_everyone(ruleset)
        } else {
            self.rules_blocking_remotes(ruleset)
        }
    }

    /// Finds the blocking rule for traffic whose other hosts are not known. Returns nothing if any address gets through
    /// for certain. Otherwise, returns the one rule that stops the most addresses.
    fn rule_blocking_everyone(&self, ruleset: &Ruleset) -> Result<Vec<BlockingRule>, RulesetTooComplex> {
        let remote_axis = self.remote_axis();
        let mut blocked = Vec::new();
        let mut uncertain = Vec::new();
        for flow in &self.flows {
            let budget = &StepBudget::default();
            let result = ruleset.evaluate(flow, budget)?;
            if !result.certainly_passing(remote_axis, budget)?.is_empty() {
                return Ok(Vec::new());
            }
            blocked.extend(result.blocked);
            uncertain.extend(result.uncertain);
        }

        // If some packets may get through, it is not certain that everyone is blocked.
        let stops = if uncertain.is_empty() { blocked } else { uncertain };
        let Some(widest) = stops
            .iter()
            .max_by_key(|stop| stop.packets.values_on(remote_axis).size())
        else {
            return Ok(Vec::new());
        };
        // One stop can stand for several consecutive rules. Only the first of them is reported.
        let Some(stop) = widest
            .split_by_rule(&PacketSet::All, &StepBudget::default())?
            .into_iter()
            .next()
        else {
            return Ok(Vec::new());
        };
        Ok(vec![BlockingRule {
            bounds: stop.packets.bounds(),
            stop,
            remotes: Vec::new(),
            affects_no_node: false,
        }])
    }

    /// Finds the blocking rules for traffic whose other hosts are known. Returns the bans, then the default denies, and
    /// then the uncertain rules.
    fn rules_blocking_remotes(&self, ruleset: &Ruleset) -> Result<Vec<BlockingRule>, RulesetTooComplex> {
        let mut blocked = Vec::new();
        let mut uncertain = Vec::new();
        for flow in &self.flows {
            let budget = &StepBudget::default();
            let result = ruleset.evaluate(flow, budget)?;
            blocked.extend(self.reveal_hidden_bans(result.blocked, flow, ruleset, budget)?);
            if !self.is_optional {
                uncertain.extend(result.uncertain);
            }
        }

        let blocked = self.ignore_blocks_of_few_pods(blocked);
        let uncertain = self.ignore_blocks_of_few_pods(uncertain);
        let (bans, default_denies) = blocked.into_iter().partition(|stop| stop.is_ban);
        let mut rules = Vec::new();
        for stops in [bans, default_denies, uncertain] {
            rules.extend(self.select_significant(stops)?);
        }
        Ok(rules)
    }

    /// Removes from `stops` the clients that are only kept from reaching a few pods.
    fn ignore_blocks_of_few_pods(&self, mut stops: Vec<StoppedPackets>) -> Vec<StoppedPackets> {
        let Some(pod_subnet) = self.pod_subnet else {
            return stops;
        };
        let pods = Ranges::from_subnets([pod_subnet]);
        let is_significant = |servers: &Ranges| !pods.is_superset(servers) || covers_large_part(servers, &pods);
        for stop in &mut stops {
            stop.packets = stop.packets.filter_clients(is_significant);
        }
        stops.retain(|stop| !stop.packets.is_empty());
        stops
    }

    /// The rules in `stops` that block a node or a large part of a remote subnet. Each is listed once, and those that
    /// block a node come first.
    fn select_significant(&self, stops: Vec<StoppedPackets>) -> Result<Vec<BlockingRule>, RulesetTooComplex> {
        let budget = &StepBudget::default();
        let remote_axis = self.remote_axis();
        let nodes = Ranges::from_subnets(self.nodes.iter().copied());
        let stopped_addresses = all_stopped_packets(&stops, budget)?.values_on(remote_axis);

        let mut blocked_remotes = self.remotes.clone();
        blocked_remotes.retain(|remote| is_significantly_blocked(*remote, &stopped_addresses, &nodes));
        let remote_addresses = Ranges::from_subnets(blocked_remotes.iter().copied());
        let node_addresses = remote_addresses.intersection(&nodes);

        let mut stops_by_rule = Vec::new();
        // The list has a limit, so the nodes go first.
        for addresses in [node_addresses, remote_addresses] {
            let relevant = PacketSet::with_values_on(remote_axis, &addresses);
            for stop in &stops {
                for single_rule_stop in stop.split_by_rule(&relevant, budget)? {
                    merge_by_rule(&mut stops_by_rule, single_rule_stop, budget)?;
                }
            }
        }

        let to_blocking_rule = |stop| self.to_blocking_rule(stop, &blocked_remotes, &nodes);
        Ok(stops_by_rule.into_iter().map(to_blocking_rule).collect())
    }

    fn to_blocking_rule(&self, stop: StoppedPackets, blocked_remotes: &[IpNet], nodes: &Ranges) -> BlockingRule {
        let bounds = stop.packets.bounds();
        let stopped_addresses = &bounds.0[self.remote_axis()];
        let mut remotes = blocked_remotes.to_vec();
        remotes.retain(|remote| Ranges::from_subnets([*remote]).overlaps(stopped_addresses));
        let affects_no_node = !nodes.is_empty() && !stopped_addresses.overlaps(nodes);
        BlockingRule {
            stop,
            bounds,
            remotes,
            affects_no_node,
        }
    }
}

/// Whether `addresses` covers at least half of `whole`, or at least `LARGE_ADDRESS_COUNT` of its addresses. A ban on a
/// few single hosts covers less.
fn covers_large_part(addresses: &Ranges, whole: &Ranges) -> bool {
    let half = whole.size().div_ceil(2);
    addresses.intersection(whole).size() >= half.min(LARGE_ADDRESS_COUNT)
}

/// Whether `stopped_addresses` has a node in `remote`, or a large part of `remote`.
fn is_significantly_blocked(remote: IpNet, stopped_addresses: &Ranges, nodes: &Ranges) -> bool {
    let remote = Ranges::from_subnets([remote]);
    remote.intersection(stopped_addresses).overlaps(nodes) || covers_large_part(stopped_addresses, &remote)
}

/// Adds the packets of `stop` to the entry of `stops` that has the same rule, phase and zone. If there is no such
/// entry, appends `stop`, unless the list is full.
fn merge_by_rule(
    stops: &mut Vec<StoppedPackets>,
    stop: StoppedPackets,
    budget: &StepBudget,
) -> Result<(), RulesetTooComplex> {
    let is_same_rule = |other: &StoppedPackets| {
        other.stopped_at == stop.stopped_at && other.phase == stop.phase && other.zone_chain == stop.zone_chain
    };
    if let Some(existing) = stops.iter_mut().find(|other| is_same_rule(other)) {
        existing.packets = existing.packets.union(&stop.packets, budget)?;
    } else if stops.len() < MAX_BLOCKING_RULES {
        stops.push(stop);
    }
    Ok(())
}
