//! Collects consecutive rules that have the same effect, such as a long list of bans, to evaluate them together. A ban
//! drops packets because of the other host's address.
//!
//! A `PacketGroup` holds packets that the rules have treated alike so far. Removing the matched packets from it rule by
//! rule would take quadratic time. A batch first builds the union of what its rules match, and removes that in one
//! step.

use super::ban::{is_zone_target, unconditional_drop_or_reject};
use super::flow_result::BatchedRule;
use super::matcher::Matcher;
use super::packet_group::PacketGroup;
use crate::firewall::rules::budget::{RulesetTooComplex, StepBudget};
use crate::firewall::rules::condition::Condition;
use crate::firewall::rules::packet_set::PacketSet;
use crate::firewall::rules::rule_ref::RuleRef;
use crate::firewall::rules::ruleset::{Action, StopReason, Table};

/// What the rules of a batch do with a packet. It is the same whichever of them matches first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BatchEffect {
    Accept,
    /// Records that a rule of joinwright's accepts the packet, and passes the packet to the next rule. Only
    /// `EvaluationMode::FindBans` uses this, to find the bans that such a rule bypasses.
    RecordAcceptAndContinue,
    Return,
    /// Drops or rejects the packet because of the other host's address.
    Ban,
    /// Sends the packet elsewhere, as DNAT or NFQUEUE does.
    Divert,
}

/// A rule that has nothing but conditions and an action, or one entry of a verdict map. Only these can join a batch.
pub struct SimpleRule<C> {
    pub rule_ref: RuleRef,
    /// An iterator over the conditions.
    pub conditions: C,
    pub action: Action,
}

impl<'c, C: Iterator<Item = &'c Condition> + Clone> SimpleRule<C> {
    /// The effect that the rule has on `groups`, or `None` if it has to be evaluated by itself.
    pub fn batch_effect(&self, table: &Table, matcher: &Matcher<'_>, groups: &[PacketGroup]) -> Option<BatchEffect> {
        match self.action {
            Action::Accept => return Some(BatchEffect::Accept),
            Action::Return => return Some(BatchEffect::Return),
            _ => {}
        }
        if self.stop_reason(table)? == StopReason::Diverted {
            Some(BatchEffect::Divert)
        } else if groups.iter().all(|group| self.is_ban_for(group, table, matcher)) {
            Some(BatchEffect::Ban)
        } else {
            None
        }
    }

    /// How the rule stops the packets that it matches, by itself or through a chain that stops every packet.
    fn stop_reason(&self, table: &Table) -> Option<StopReason> {
        match self.action {
            Action::Stop(reason) => Some(reason),
            Action::Jump(chain) | Action::Goto(chain) => unconditional_drop_or_reject(table, chain),
            Action::Accept | Action::Return | Action::Continue => None,
        }
    }

    /// Whether the rule, which drops or rejects, is a ban for the packets of `group`. A firewalld zone's target (its
    /// default verdict) is not a ban.
    fn is_ban_for(&self, group: &PacketGroup, table: &Table, matcher: &Matcher<'_>) -> bool {
        let mut conditions = self.conditions.clone();
        conditions.any(|condition| matcher.selects_by_remote_address(condition, group))
            && !is_zone_target(table, self.rule_ref.chain, group.zone_chain)
    }
}

/// Consecutive rules with one effect, which has not been applied to the packets yet.
#[derive(Default)]
pub struct Batch {
    /// `None` while the batch is empty.
    pub effect: Option<BatchEffect>,
    /// One list for each group of packets that reaches the batch, in the order of the groups. A list has the rules that
    /// may match some of that group's packets.
    pub rules_by_group: Vec<Vec<BatchedRule>>,
}

impl Batch {
    /// Adds `rule`, unless it is uncertain which packets it matches. Returns whether it was added.
    ///
    /// If the batch is not empty, its rules must have been added with the same `effect` and `groups`.
    pub fn try_add<'c>(
        &mut self,
        rule: &SimpleRule<impl Iterator<Item = &'c Condition> + Clone>,
        effect: BatchEffect,
        table: &Table,
        matcher: &Matcher<'_>,
        groups: &[PacketGroup],
    ) -> Result<bool, RulesetTooComplex> {
        let mut matches_by_group = Vec::new();
        for group in groups {
            let matches = matcher.match_all(rule.conditions.clone(), group)?;
            let is_uncertain = matches.possible.is_some();
            if is_uncertain {
                return Ok(false);
            }
            matches_by_group.push(matches.certain);
        }

        // The reason is only read for a rule that stops packets, so any value will do for other rules.
        let reason = rule.stop_reason(table).unwrap_or(StopReason::Dropped);
        self.effect = Some(effect);
        self.rules_by_group.resize_with(groups.len(), Vec::new);
        for (rules, matches) in self.rules_by_group.iter_mut().zip(matches_by_group) {
            if !matches.is_empty() {
                rules.push(BatchedRule {
                    rule_ref: rule.rule_ref,
                    reason,
                    matches,
                });
            }
        }
        Ok(true)
    }
}

/// The packets that match any of `rules`.
pub fn matched_by_any(rules: &[BatchedRule], budget: &StepBudget) -> Result<PacketSet, RulesetTooComplex> {
    let sets: Vec<_> = rules.iter().map(|rule| rule.matches.clone()).collect();
    PacketSet::union_all(&sets, budget)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::firewall::test_fixtures::{filter_table, flow_between_pods, pod_address};

    /// A pod's address, in an order that jumps around the subnet as `number` rises.
    fn scattered_address(number: usize) -> String {
        const LARGE_PRIME: usize = 7919;
        const ADDRESS_COUNT: usize = 60_000;
        pod_address(number * LARGE_PRIME % ADDRESS_COUNT)
    }

    fn address_pair(number: usize) -> String {
        format!("-s {} -d {}", pod_address(number * 2), scattered_address(number))
    }

    /// Staying within the budget shows that the work is not quadratic.
    #[test]
    fn long_lists_of_bans_stay_within_the_budget() {
        let generators: [fn(usize) -> String; 5] = [
            |number| format!("-A FORWARD {} -j DROP", address_pair(number)),
            |number| format!("-A FORWARD {0} -j LOG\n-A FORWARD {0} -j logged", address_pair(number)),
            |number| format!("-A FORWARD -s 10.244.0.1 -d {} -j REJECT", pod_address(number * 2)),
            |number| format!("-A FORWARD -s {} -j DROP", scattered_address(number)),
            |number| format!("-A FORWARD -d {} -j DROP", scattered_address(number)),
        ];
        for generate_ban in generators {
            let bans: Vec<_> = (0..20_000).map(generate_ban).collect();
            let example = &bans[1];
            let logging_chain = ":logged -\n-A logged -j LOG\n-A logged -j DROP";
            let ruleset = filter_table(&format!("{logging_chain}\n{}", bans.join("\n")));

            let result = ruleset
                .evaluate(&flow_between_pods(), &StepBudget::default())
                .expect(example);

            assert!(!result.blocked.is_empty(), "{example}");
            assert!(result.blocked.iter().all(|blocked| blocked.is_ban), "{example}");
            assert!(!result.passing.is_empty(), "{example}");
            assert!(result.uncertain.is_empty(), "{example}");
        }
    }
}
