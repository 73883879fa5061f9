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
/// Variables of this type are called `stop`.
#[derive(Debug, Clone)]
pub struct StoppedPackets {
    pub packets: PacketSet,
    /// Which packet of each connection is stopped.
    pub phase: FlowPhase,
    pub reason: StopReason,
    /// The rule or the policy that stops them.
    pub stopped_at: RuleRef,
    /// The rules that stop them, if several were evaluated together. `stopped_at` and `reason` then describe the first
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
    /// Whether they are stopped by a ban: a rule that blocks packets because of the other host's address.
    pub is_ban: bool,
    /// Whether a rule of joinwright's accepts them first, so that they never really reach this rule. Only
    /// `EvaluationMode::FindBans` follows such packets.
    pub is_accepted_earlier: bool,
}

/// One of several consecutive rules that do the same to different packets.
#[derive(Debug, Clone)]
pub struct BatchedRule {
    pub rule_ref: RuleRef,
    pub reason: StopReason,
    /// Every packet that the rule matches, including those that an earlier rule has already taken.
    pub matches: PacketSet,
}

impl StoppedPackets {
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

        let mut stops = Vec::new();
        for rule in batch.iter() {
            if remaining.is_empty() || stops.len() == MAX_REPORTED_RULES {
                break;
            }
            if remaining.overlaps(&rule.matches, budget)? {
                remaining = remaining.difference(&rule.matches, budget)?;
                stops.push(self.narrow_to_rule(rule, budget)?);
            }
        }
        Ok(stops)
    }

    /// The packets that one rule of the batch stops.
    fn narrow_to_rule(&self, rule: &BatchedRule, budget: &StepBudget) -> Result<Self, RulesetTooComplex> {
        let mut stop = self.with_packets(self.packets.intersection(&rule.matches, budget)?);
        stop.stopped_at = rule.rule_ref;
        stop.reason = rule.reason;
        stop.batch = None;
        if self.is_at_uncertain_rule() {
            stop.uncertain_rule = Some(rule.rule_ref);
        }
        Ok(stop)
    }

    /// Whether the rule that stops the packets is itself the one whose effect is not known.
    fn is_at_uncertain_rule(&self) -> bool {
        self.uncertain_rule == Some(self.stopped_at)
    }
}

/// The packets of all of `stops` together.
pub fn all_stopped_packets<'a>(
    stops: impl IntoIterator<Item = &'a StoppedPackets>,
    budget: &StepBudget,
) -> Result<PacketSet, RulesetTooComplex> {
    let sets: Vec<_> = stops.into_iter().map(|stop| stop.packets.clone()).collect();
    PacketSet::union_all(&sets, budget)
}

/// What a ruleset does with the packets of one flow.
#[derive(Debug, Clone, Default)]
pub struct FlowResult {
    /// The packets that may get through. Those that are not also in `uncertain` do so for certain.
    pub passing: PacketSet,
    /// The packets that are dropped or rejected for certain.
    pub blocked: Vec<StoppedPackets>,
    /// The packets that are diverted, or that are dropped or rejected in only some of the possible cases.
    pub uncertain: Vec<StoppedPackets>,
}

/// Packets that are not dropped or rejected in at least one of the possible cases.
struct NotBlocked {
    packets: PacketSet,
    uncertain_rule: Option<RuleRef>,
}

impl FlowResult {
    /// Sorts `stops` into certain and uncertain ones. Where a rule may or may not match, both cases were followed, so a
    /// packet can be both in `passing` and in `stops`. It is blocked for certain only if no case lets it through.
    pub(super) fn new(
        passing: Vec<PacketGroup>,
        stops: Vec<StoppedPackets>,
        budget: &StepBudget,
    ) -> Result<Self, RulesetTooComplex> {
        let mut result = Self::default();
        let mut not_blocked = Vec::new();
        for group in &passing {
            not_blocked.push(NotBlocked {
                packets: group.packets.clone(),
                uncertain_rule: group.uncertain_rule,
            });
        }

        let (diverted, mut dropped): (Vec<_>, Vec<_>) =
            stops.into_iter().partition(|stop| stop.reason == StopReason::Diverted);
        for mut stop in diverted {
            stop.uncertain_rule = Some(stop.stopped_at);
            not_blocked.push(NotBlocked {
                packets: stop.packets.clone(),
                uncertain_rule: stop.uncertain_rule,
            });
            result.uncertain.push(stop);
        }

        // Of two rules that stop the same packets, the one that does so for certain is reported first.
        dropped.sort_by_key(StoppedPackets::is_at_uncertain_rule);
        for stop in dropped {
            result.add_dropped(stop, &not_blocked, budget)?;
        }

        let passing_sets: Vec<_> = passing.into_iter().map(|group| group.packets).collect();
        result.passing = PacketSet::union_all(&passing_sets, budget)?;
        Ok(result)
    }

    /// Adds packets that are dropped or rejected. Those that are also in `not_blocked` go to `uncertain`, and the rest
    /// to `blocked`.
    fn add_dropped(
        &mut self,
        mut stop: StoppedPackets,
        not_blocked: &[NotBlocked],
        budget: &StepBudget,
    ) -> Result<(), RulesetTooComplex> {
        budget.spend(not_blocked.len())?;
        for other_case in not_blocked {
            let in_both = stop.packets.intersection(&other_case.packets, budget)?;
            if in_both.is_empty() {
                continue;
            }
            stop.packets = stop.packets.difference(&in_both, budget)?;
            let mut uncertain = stop.with_packets(in_both);
            uncertain.uncertain_rule = stop
                .uncertain_rule
                .or(other_case.uncertain_rule)
                .or(Some(stop.stopped_at));
            self.uncertain.push(uncertain);
        }
        if !stop.packets.is_empty() {
            stop.uncertain_rule = None;
            self.blocked.push(stop);
        }
        Ok(())
    }

    /// The addresses that have passing packets and no uncertain ones. `axis` is `CLIENT_AXIS` for the clients'
    /// addresses, or `SERVER_AXIS` for the servers'.
    pub fn certainly_passing(&self, axis: usize, budget: &StepBudget) -> Result<Ranges, RulesetTooComplex> {
        let uncertain = all_stopped_packets(&self.uncertain, budget)?.values_on(axis);
        Ok(self.passing.values_on(axis).difference(&uncertain))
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
