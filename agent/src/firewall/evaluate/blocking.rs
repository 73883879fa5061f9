//! Finds the rules that block required traffic, and picks those that are worth reporting.
//!
//! They are of three kinds. A ban drops packets because of the other host's address. A default deny, such as a chain's
//! policy, drops whatever no rule has accepted. An uncertain rule, such as a rate limit, may or may not match.
//!
//! *Remotes* are the addresses or subnets at the other end of the traffic. A *flow* is a set of connections to test.

use ipnet::IpNet;

use super::flow_result::{BlockedPackets, all_blocked_packets};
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
    /// The rules that block this traffic. If a result has a `blocked.uncertain_rule`, that rule may or may not match.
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
        let remote_field = self.remote_address_field();
        let mut certain = Vec::new();
        let mut uncertain = Vec::new();
        for flow in &self.flows {
            let budget = &StepBudget::default();
            let result = ruleset.evaluate(flow, budget)?;
            if !result.certainly_passing(remote_field, budget)?.is_empty() {
                return Ok(Vec::new());
            }
            certain.extend(result.blocked);
            uncertain.extend(result.uncertain);
        }

        // If some packets may get through, it is not certain that everyone is blocked.
        let blocked_sets = if uncertain.is_empty() { certain } else { uncertain };
        let Some(widest) = blocked_sets
            .iter()
            .max_by_key(|blocked| blocked.packets.field_values(remote_field).size())
        else {
            return Ok(Vec::new());
        };
        // Several consecutive rules may each block some of these packets. Only the first of them is reported.
        let Some(blocked) = widest
            .split_by_rule(&PacketSet::All, &StepBudget::default())?
            .into_iter()
            .next()
        else {
            return Ok(Vec::new());
        };
        Ok(vec![BlockingRule {
            blocked_ranges: blocked.packets.bounds(),
            blocked,
            remotes: Vec::new(),
            affects_only_unused_addresses: false,
        }])
    }

    /// Finds the blocking rules for traffic whose other hosts are known. Returns the bans, then the default denies, and
    /// then the uncertain rules.
    fn rules_blocking_remotes(&self, ruleset: &Ruleset) -> Result<Vec<BlockingRule>, RulesetTooComplex> {
        let mut certain = Vec::new();
        let mut uncertain = Vec::new();
        for flow in &self.flows {
            let budget = &StepBudget::default();
            let result = ruleset.evaluate(flow, budget)?;
            // If a later ban would drop the same packets as a default deny, the ban is the rule to report.
            certain.extend(self.reveal_hidden_bans(result.blocked, flow, ruleset, budget)?);
            if !self.is_optional {
                uncertain.extend(result.uncertain);
            }
        }

        let certain = self.ignore_blocks_of_few_pods(certain);
        let uncertain = self.ignore_blocks_of_few_pods(uncertain);
        let (bans, default_denies) = certain.into_iter().partition(|blocked| blocked.is_ban);
        let mut rules = Vec::new();
        for blocked_sets in [bans, default_denies, uncertain] {
            rules.extend(self.select_significant(blocked_sets)?);
        }
        Ok(rules)
    }

    /// Removes from `blocked_sets` the clients that are blocked from just a few pods, and from nothing else.
    fn ignore_blocks_of_few_pods(&self, mut blocked_sets: Vec<BlockedPackets>) -> Vec<BlockedPackets> {
        let Some(pod_subnet) = self.pod_subnet else {
            return blocked_sets;
        };
        let pods = Ranges::from_subnets([pod_subnet]);
        let is_significant = |servers: &Ranges| !pods.is_superset(servers) || covers_large_part(servers, &pods);
        for blocked in &mut blocked_sets {
            blocked.packets = blocked.packets.filter_clients(is_significant);
        }
        blocked_sets.retain(|blocked| !blocked.packets.is_empty());
        blocked_sets
    }

    /// The rules in `blocked_sets` that block a node or a large part of a remote subnet. Each is listed once, and
    /// those that block a node come first.
    fn select_significant(&self, blocked_sets: Vec<BlockedPackets>) -> Result<Vec<BlockingRule>, RulesetTooComplex> {
        let budget = &StepBudget::default();
        let remote_field = self.remote_address_field();
        let nodes = Ranges::from_subnets(self.node_addresses.iter().copied());
        let blocked_addresses = all_blocked_packets(&blocked_sets, budget)?.field_values(remote_field);

        let mut blocked_remotes = self.remotes.clone();
        blocked_remotes.retain(|remote| is_significantly_blocked(*remote, &blocked_addresses, &nodes));
        let remote_addresses = Ranges::from_subnets(blocked_remotes.iter().copied());
        let node_addresses = remote_addresses.intersection(&nodes);

        let mut blocked_by_rule = Vec::new();
        // The list has a limit, so the nodes go first.
        for addresses in [node_addresses, remote_addresses] {
            let relevant = PacketSet::with_field_values(remote_field, &addresses);
            for blocked in &blocked_sets {
                for blocked_by_one_rule in blocked.split_by_rule(&relevant, budget)? {
                    merge_by_rule(&mut blocked_by_rule, blocked_by_one_rule, budget)?;
                }
            }
        }

        let to_blocking_rule = |blocked| self.to_blocking_rule(blocked, &blocked_remotes, &nodes);
        Ok(blocked_by_rule.into_iter().map(to_blocking_rule).collect())
    }

    fn to_blocking_rule(&self, blocked: BlockedPackets, blocked_remotes: &[IpNet], nodes: &Ranges) -> BlockingRule {
        let bounds = blocked.packets.bounds();
        let blocked_addresses = &bounds.0[self.remote_address_field()];
        let mut remotes = blocked_remotes.to_vec();
        remotes.retain(|remote| Ranges::from_subnets([*remote]).overlaps(blocked_addresses));
        let affects_only_unused_addresses = !nodes.is_empty() && !blocked_addresses.overlaps(nodes);
        BlockingRule {
            blocked,
            blocked_ranges: bounds,
            remotes,
            affects_only_unused_addresses,
        }
    }
}

/// Whether `addresses` covers at least half of `whole`, or at least `LARGE_ADDRESS_COUNT` of its addresses. A ban on a
/// few single hosts covers less.
fn covers_large_part(addresses: &Ranges, whole: &Ranges) -> bool {
    let half = whole.size().div_ceil(2);
    addresses.intersection(whole).size() >= half.min(LARGE_ADDRESS_COUNT)
}

/// Whether `blocked_addresses` has a node in `remote`, or a large part of `remote`.
fn is_significantly_blocked(remote: IpNet, blocked_addresses: &Ranges, nodes: &Ranges) -> bool {
    let remote = Ranges::from_subnets([remote]);
    remote.intersection(blocked_addresses).overlaps(nodes) || covers_large_part(blocked_addresses, &remote)
}

/// Adds the packets of `blocked` to the entry of `blocked_sets` that has the same rule, firewalld zone and phase (first
/// packet, reply or later packet). If there is no such entry, appends `blocked`, unless the list is full.
fn merge_by_rule(
    blocked_sets: &mut Vec<BlockedPackets>,
    blocked: BlockedPackets,
    budget: &StepBudget,
) -> Result<(), RulesetTooComplex> {
    let is_same_rule = |other: &BlockedPackets| {
        other.blocked_by == blocked.blocked_by && other.phase == blocked.phase && other.zone_chain == blocked.zone_chain
    };
    if let Some(existing) = blocked_sets.iter_mut().find(|other| is_same_rule(other)) {
        existing.packets = existing.packets.union(&blocked.packets, budget)?;
    } else if blocked_sets.len() < MAX_BLOCKING_RULES {
        blocked_sets.push(blocked);
    }
    Ok(())
}
