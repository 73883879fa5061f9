//! The result of evaluating a flow: which of its packets get through, and which rules stop the others.
//!
//! A flow is a set of connections that take the same path through the host. If the rules do not show whether a packet
//! matches, as with a rate limit, the evaluation follows both cases, and the result may be uncertain.

use std::rc::Rc;

use super::packet_group::PacketGroup;
use crate::firewall::rules::budget::{RulesetTooComplex, StepBudget};
use crate::firewall::rules::flow::FlowPhase;
use crate::firewall::rules::packet_set::PacketSet;
use crate::firewall::rules::ranges::Ranges;
use crate::firewall::rules::rule_ref::RuleRef;
use crate::firewall::rules::ruleset::StopReason;

/// How many rules are reported from one batch, which is a run of consecutive rules that were evaluated together.
const MAX_REPORTED_RULES: usize = 8;

/// Packets of a flow that are dropped, rejected or diverted (sent elsewhere, as by DNAT), and where that happens.
#[derive(Debug, Clone)]
pub struct BlockedPackets {
    pub packets: PacketSet,
    /// Which packet of each connection is blocked.
    pub phase: FlowPhase,
    pub reason: StopReason,
    /// The rule or the policy that blocks them.
    pub blocked_by: RuleRef,
    /// The rules that block them, if several were evaluated together. `blocked_by` and `reason` then describe the first
    /// of these rules.
    pub batch: Option<Rc<[BatchedRule]>>,
    /// The index of the base chain that they came through.
    pub base_chain: usize,
    /// The jumps that led from the base chain to the rule. For a policy, the `goto` or `return` that led to it, if any.
    pub jumps: Vec<RuleRef>,
    /// The index of the chain of their firewalld zone.
    pub zone_chain: Option<usize>,
    /// If they may get through after all: the rule whose unknown effect makes that possible.
    pub uncertain_rule: Option<RuleRef>,
    /// Whether they are blocked by a ban: a rule that blocks packets because of the other host's address.
    pub is_ban: bool,
    /// Whether a rule of joinwright's accepts them first, so that they never really reach this rule. Only
    /// `EvaluationMode::FindBans` follows such packets.
    pub is_bypassed_by_joinwright: bool,
}

/// One of several consecutive rules that do the same to different packets.
#[derive(Debug, Clone)]
pub struct BatchedRule {
    pub rule_ref: RuleRef,
    pub reason: StopReason,
    /// Every packet that the rule matches, including those that an earlier rule has already taken.
    pub matches: PacketSet,
}

impl BlockedPackets {
    /// A copy that has `packets` in place of its own.
    pub fn with_packets(&self, packets: PacketSet) -> Self {
        Self {
            packets,
            ..self.clone()
        }
    }

    /// Returns one entry for each rule that stops any of the `relevant` packets, up to `MAX_REPORTED_RULES`. Without a
    /// `batch`, there is at most one such rule.
    pub fn split_by_rule(&self, relevant: &PacketSet, budget: &StepBudget) -> Result<Vec<Self>, RulesetTooComplex> {
        let mut remaining = self.packets.intersection(relevant, budget)?;
        if remaining.is_empty() {
            return Ok(Vec::new());
        }
        let Some(batch) = &self.batch else {
            return Ok(vec![self.clone()]);
        };

        let mut blocked_sets = Vec::new();
        for rule in batch.iter() {
            if remaining.is_empty() || blocked_sets.len() == MAX_REPORTED_RULES {
                break;
            }
            if remaining.overlaps(&rule.matches, budget)? {
                remaining = remaining.difference(&rule.matches, budget)?;
                blocked_sets.push(self.narrow_to_rule(rule, budget)?);
            }
        }
        Ok(blocked_sets)
    }

    /// The packets that one rule of the batch stops.
    fn narrow_to_rule(&self, rule: &BatchedRule, budget: &StepBudget) -> Result<Self, RulesetTooComplex> {
        let mut blocked = self.with_packets(self.packets.intersection(&rule.matches, budget)?);
        blocked.blocked_by = rule.rule_ref;
        blocked.reason = rule.reason;
        blocked.batch = None;
        if self.is_at_uncertain_rule() {
            blocked.uncertain_rule = Some(rule.rule_ref);
        }
        Ok(blocked)
    }

    /// Whether the rule that stops the packets is itself the one whose effect is not known.
    fn is_at_uncertain_rule(&self) -> bool {
        self.uncertain_rule == Some(self.blocked_by)
    }
}

/// The packets of all of `blocked_sets` together.
pub fn all_blocked_packets<'a>(
    blocked_sets: impl IntoIterator<Item = &'a BlockedPackets>,
    budget: &StepBudget,
) -> Result<PacketSet, RulesetTooComplex> {
    let sets: Vec<_> = blocked_sets
        .into_iter()
        .map(|blocked| blocked.packets.clone())
        .collect();
    PacketSet::union_all(&sets, budget)
}

/// What a ruleset does with the packets of one flow.
#[derive(Debug, Clone, Default)]
pub struct FlowResult {
    /// The packets that may get through. Those that are not also in `uncertain` do so for certain.
    pub passing: PacketSet,
    /// The packets that are dropped or rejected for certain.
    pub blocked: Vec<BlockedPackets>,
    /// The packets that are diverted, or that are dropped or rejected in only some of the possible cases.
    pub uncertain: Vec<BlockedPackets>,
}

/// Packets that are not dropped or rejected in at least one of the possible cases.
struct PossiblyPassing {
    packets: PacketSet,
    uncertain_rule: Option<RuleRef>,
}

impl FlowResult {
    /// Sorts `blocked_sets` into certain and uncertain ones. Where a rule may or may not match, both cases were
    /// followed, so a packet can be both in `passing` and in `blocked_sets`. It is blocked for certain only if no case
    /// lets it through.
    pub(super) fn new(
        passing: Vec<PacketGroup>,
        blocked_sets: Vec<BlockedPackets>,
        budget: &StepBudget,
    ) -> Result<Self, RulesetTooComplex> {
        let mut result = Self::default();
        let mut possibly_passing = Vec::new();
        for group in &passing {
            possibly_passing.push(PossiblyPassing {
                packets: group.packets.clone(),
                uncertain_rule: group.uncertain_rule,
            });
        }

        let (diverted, mut dropped): (Vec<_>, Vec<_>) = blocked_sets
            .into_iter()
            .partition(|blocked| blocked.reason == StopReason::Diverted);
        for mut blocked in diverted {
            blocked.uncertain_rule = Some(blocked.blocked_by);
            possibly_passing.push(PossiblyPassing {
                packets: blocked.packets.clone(),
                uncertain_rule: blocked.uncertain_rule,
            });
            result.uncertain.push(blocked);
        }

        // Of two rules that stop the same packets, the one that does so for certain is reported first.
        dropped.sort_by_key(BlockedPackets::is_at_uncertain_rule);
        for blocked in dropped {
            result.add_dropped(blocked, &possibly_passing, budget)?;
        }

        let passing_sets: Vec<_> = passing.into_iter().map(|group| group.packets).collect();
        result.passing = PacketSet::union_all(&passing_sets, budget)?;
        Ok(result)
    }

    /// Adds packets that are dropped or rejected. Those that are also in `possibly_passing` go to `uncertain`, and the
    /// rest to `self.blocked`.
    fn add_dropped(
        &mut self,
        mut blocked: BlockedPackets,
        possibly_passing: &[PossiblyPassing],
        budget: &StepBudget,
    ) -> Result<(), RulesetTooComplex> {
        budget.spend(possibly_passing.len())?;
        for other_case in possibly_passing {
            let in_both = blocked.packets.intersection(&other_case.packets, budget)?;
            if in_both.is_empty() {
                continue;
            }
            blocked.packets = blocked.packets.difference(&in_both, budget)?;
            let mut uncertain = blocked.with_packets(in_both);
            uncertain.uncertain_rule = blocked
                .uncertain_rule
                .or(other_case.uncertain_rule)
                .or(Some(blocked.blocked_by));
            self.uncertain.push(uncertain);
        }
        if !blocked.packets.is_empty() {
            blocked.uncertain_rule = None;
            self.blocked.push(blocked);
        }
        Ok(())
    }

    /// The addresses that have passing packets and no uncertain ones. `address_field` is `CLIENT_ADDRESS_FIELD` or
    /// `SERVER_ADDRESS_FIELD`.
    pub fn certainly_passing(&self, address_field: usize, budget: &StepBudget) -> Result<Ranges, RulesetTooComplex> {
        let uncertain = all_blocked_packets(&self.uncertain, budget)?.field_values(address_field);
        Ok(self.passing.field_values(address_field).difference(&uncertain))
    }
}

#[cfg(test)]
mod tests {
    use crate::firewall::test_fixtures::{filter_table, inbound_verdict};

    #[test]
    fn an_unknown_match_makes_the_result_uncertain_only_if_it_changes_the_verdict() {
        let limited = "-m limit --limit 3/min";
        for (lines, expected) in [
            (format!("-A INPUT {limited} -j LOG"), "open"),
            (format!("-A INPUT {limited} -j ACCEPT"), "open"),
            (format!("-A INPUT -p udp {limited} -j DROP"), "open"),
            (
                format!("-A INPUT {limited} -j REJECT\n-A INPUT -j DROP"),
                "dropped by iptables-nft table filter, chain INPUT, rule 2",
            ),
            (
                format!("-A INPUT {limited} -j DROP"),
                "uncertain: iptables-nft table filter, chain INPUT, rule 1",
            ),
            (
                format!(":INPUT DROP\n:log -\n-A INPUT {limited} -j ACCEPT\n-A INPUT {limited} -j log"),
                "uncertain: iptables-nft table filter, chain INPUT, rule 1",
            ),
            ("-A INPUT -j NFQUEUE --queue-num 1".to_owned(), "uncertain"),
        ] {
            let verdict = inbound_verdict(&filter_table(&lines), 22);
            assert!(verdict.starts_with(expected), "{lines}: {verdict}");
        }
    }
}
