//! Passes packets through one base chain, and through the chains that it jumps to.
//!
//! For each drop, it records whether a ban or a default deny caused it. A ban drops packets because of the other host's
//! address. A default deny, such as a chain's policy, drops whatever no rule has accepted.
//!
//! Packets travel in groups: a `PacketGroup` holds those that the rules have treated alike so far. The `budget` limits
//! the number of evaluation steps, and exceeding it gives `RulesetTooComplex`.

use std::collections::HashMap;
use std::mem;

use super::ban::{is_blocklist, is_zone_target};
use super::batch::{Batch, BatchEffect, SimpleRule, matched_by_any};
use super::firewalld_chains::zone_name;
use super::flow_result::BlockedPackets;
use super::matcher::Matcher;
use super::packet_group::{PacketGroup, Undecided, are_unchanged, merge_into};
use crate::firewall::rules::budget::RulesetTooComplex;
use crate::firewall::rules::condition::Condition;
use crate::firewall::rules::rule_ref::RuleRef;
use crate::firewall::rules::ruleset::{Action, Rule, Statement, StopReason, Table};

/// How deep jumps may nest. A file of rules can hold a loop, which the kernel would refuse to load.
const MAX_JUMP_DEPTH: usize = 64;

/// What an evaluation is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EvaluationMode {
    /// Treats packets as the kernel would.
    LikeKernel,
    /// Searches for bans. Packets go on past a default deny, and past a rule of joinwright's that accepts them,
    /// so that they reach any ban which comes later.
    FindBans,
}

/// A rule that has matched some packets.
#[derive(Clone, Copy)]
struct MatchedRule {
    rule_ref: RuleRef,
    /// Whether it selected them by the other host's address.
    by_remote_address: bool,
}

/// One pass of some packets through one base chain.
pub struct Traversal<'a> {
    table: &'a Table,
    table_index: usize,
    base_chain: usize,
    matcher: Matcher<'a>,
    mode: EvaluationMode,
    /// Receives the packets that are dropped, rejected or diverted (as by DNAT or NFQUEUE).
    blocked_sets: &'a mut Vec<BlockedPackets>,
    accepted: Vec<PacketGroup>,
    /// Packets that left the base chain before its end and so go to its policy, each with the rule at which they left.
    left_early: Vec<(RuleRef, PacketGroup)>,
    /// The jumps that led to the current chain.
    jumps: Vec<RuleRef>,
    /// Whether one of those jumps sent the packets to a blocklist chain because of their address. Every drop from there
    /// on is a ban.
    is_within_ban: bool,
    /// The answer of `is_blocklist` for each chain that it was asked about.
    blocklist_cache: HashMap<usize, bool>,
}

impl<'a> Traversal<'a> {
    pub fn new(
        table: &'a Table,
        table_index: usize,
        base_chain: usize,
        matcher: Matcher<'a>,
        mode: EvaluationMode,
        blocked_sets: &'a mut Vec<BlockedPackets>,
    ) -> Self {
        Self {
            table,
            table_index,
            base_chain,
            matcher,
            mode,
            blocked_sets,
            accepted: Vec::new(),
            left_early: Vec::new(),
            jumps: Vec::new(),
            is_within_ban: false,
            blocklist_cache: HashMap::new(),
        }
    }

    /// Passes `groups` through the base chain and its policy. Returns the packets that are accepted.
    pub fn run(mut self, groups: Vec<PacketGroup>, policy_drops: bool) -> Result<Vec<PacketGroup>, RulesetTooComplex> {
        let reached_end = self.run_chain(self.base_chain, groups)?;
        for (left_at, group) in mem::take(&mut self.left_early) {
            self.apply_policy(group, vec![left_at], policy_drops);
        }
        for group in reached_end {
            self.apply_policy(group, Vec::new(), policy_drops);
        }
        Ok(self.accepted)
    }

    /// Accepts or drops `group`. `jumps` has the `goto` or `return` that led to the policy, if one did.
    fn apply_policy(&mut self, group: PacketGroup, jumps: Vec<RuleRef>, policy_drops: bool) {
        if !policy_drops {
            self.accepted.push(group);
            return;
        }
        let policy = RuleRef {
            table: self.table_index,
            chain: self.base_chain,
            rule: None,
        };
        let mut blocked = self.new_blocked_packets(group, StopReason::Dropped, policy);
        blocked.jumps = jumps;
        self.blocked_sets.push(blocked);
    }

    /// Builds the record that `group` is blocked by `rule_ref`. The caller sets `is_ban` if that rule is a ban.
    fn new_blocked_packets(&self, group: PacketGroup, reason: StopReason, rule_ref: RuleRef) -> BlockedPackets {
        BlockedPackets {
            packets: group.packets,
            phase: self.matcher.phase,
            reason,
            blocked_by: rule_ref,
            batch: None,
            base_chain: self.base_chain,
            jumps: self.jumps.clone(),
            zone_chain: group.zone_chain,
            uncertain_rule: group.uncertain_rule,
            is_ban: false,
            is_bypassed_by_joinwright: group.accepted_by_joinwright,
        }
    }

    /// Passes `groups` through the rules of `chain`. Returns the packets that come back from it without a verdict.
    fn run_chain(&mut self, chain: usize, mut groups: Vec<PacketGroup>) -> Result<Vec<PacketGroup>, RulesetTooComplex> {
        let table = self.table;
        if self.matcher.flow.skips_table_or_chain(&table.chains[chain].name) {
            return Ok(groups);
        }
        if self.jumps.len() > MAX_JUMP_DEPTH {
            return Err(RulesetTooComplex);
        }
        if zone_name(table, chain).is_some() {
            for group in &mut groups {
                group.zone_chain = Some(chain);
            }
        }

        let mut undecided = Undecided::new(groups);
        let mut batch = Batch::default();
        for (index, rule) in table.chains[chain].rules.iter().enumerate() {
            if undecided.continuing.is_empty() {
                break;
            }
            let rule_ref = RuleRef {
                table: self.table_index,
                chain,
                rule: Some(index),
            };
            self.batch_or_run_rule(rule, rule_ref, &mut batch, &mut undecided)?;
        }
        self.flush_batch(&mut batch, &mut undecided)?;

        merge_into(&mut undecided.returning, undecided.continuing, self.matcher.budget)?;
        Ok(undecided.returning)
    }

    /// Handles the next rule of a chain. A rule that cannot affect the packets is skipped. Any other rule joins the
    /// batch (the consecutive rules with the same effect, which are evaluated together) or else runs by itself.
    fn batch_or_run_rule(
        &mut self,
        rule: &Rule,
        rule_ref: RuleRef,
        batch: &mut Batch,
        undecided: &mut Undecided,
    ) -> Result<(), RulesetTooComplex> {
        let budget = self.matcher.budget;
        budget.spend(undecided.continuing.len())?;
        if rule.has_no_effect() || self.matcher.matches_nothing(rule.conditions(), &undecided.continuing) {
            return Ok(());
        }

        if let Some(action) = rule.sole_action() {
            let simple_rule = SimpleRule {
                rule_ref,
                conditions: rule.conditions(),
                action,
            };
            if self.try_to_batch(&simple_rule, batch, undecided)? {
                return Ok(());
            }
        }

        self.flush_batch(batch, undecided)?;
        for group in mem::take(&mut undecided.continuing) {
            let after_rule = self.run_rule(rule, rule_ref, group)?;
            merge_into(&mut undecided.continuing, after_rule.continuing, budget)?;
            self.leave_chain(rule_ref, after_rule.returning, undecided)?;
        }
        Ok(())
    }

    /// Sends `groups` back to the calling chain or, if the current chain is the base chain, to its policy.
    fn leave_chain(
        &mut self,
        left_at: RuleRef,
        groups: Vec<PacketGroup>,
        undecided: &mut Undecided,
    ) -> Result<(), RulesetTooComplex> {
        if self.jumps.is_empty() {
            self.left_early.extend(groups.into_iter().map(|group| (left_at, group)));
            return Ok(());
        }
        merge_into(&mut undecided.returning, groups, self.matcher.budget)
    }

    /// Whether packets that this rule accepts are followed further, to see whether the rule bypasses a ban.
    fn continues_after_accept(&self, rule_ref: RuleRef) -> bool {
        let rules = &self.table.chains[rule_ref.chain].rules;
        self.mode == EvaluationMode::FindBans && rule_ref.rule.is_some_and(|index| rules[index].added_by_joinwright)
    }

    /// Adds `rule` to the batch. If the batch has another effect, it is flushed first. Returns false if the rule has to
    /// be evaluated by itself.
    fn try_to_batch<'c>(
        &mut self,
        rule: &SimpleRule<impl Iterator<Item = &'c Condition> + Clone>,
        batch: &mut Batch,
        undecided: &mut Undecided,
    ) -> Result<bool, RulesetTooComplex> {
        let effect = match rule.batch_effect(self.table, &self.matcher, &undecided.continuing) {
            Some(BatchEffect::Accept) if self.continues_after_accept(rule.rule_ref) => {
                BatchEffect::RecordAcceptAndContinue
            }
            Some(effect) => effect,
            None => return Ok(false),
        };
        if batch.effect != Some(effect) {
            self.flush_batch(batch, undecided)?;
        }
        batch.try_add(rule, effect, self.table, &self.matcher, &undecided.continuing)
    }

    /// Applies the batch's effect to the packets that its rules match, and empties the batch.
    fn flush_batch(&mut self, batch: &mut Batch, undecided: &mut Undecided) -> Result<(), RulesetTooComplex> {
        let batch = mem::take(batch);
        let Some(effect) = batch.effect else {
            return Ok(());
        };
        let budget = self.matcher.budget;
        let groups = mem::take(&mut undecided.continuing);
        for (group, rules) in groups.into_iter().zip(batch.rules_by_group) {
            let matches = matched_by_any(&rules, budget)?;
            let mut matched = group.with_packets(group.packets.intersection(&matches, budget)?);
            if matched.packets.is_empty() {
                merge_into(&mut undecided.continuing, [group], budget)?;
                continue;
            }
            let unmatched = group.with_packets(group.packets.difference(&matches, budget)?);
            merge_into(&mut undecided.continuing, [unmatched], budget)?;

            // Some packets matched, so there is at least one rule.
            let first_rule = &rules[0];
            match effect {
                BatchEffect::Accept => self.accepted.push(matched),
                BatchEffect::RecordAcceptAndContinue => {
                    matched.accepted_by_joinwright = true;
                    merge_into(&mut undecided.continuing, [matched], budget)?;
                }
                BatchEffect::Return => self.leave_chain(first_rule.rule_ref, vec![matched], undecided)?,
                BatchEffect::Ban | BatchEffect::Divert => {
                    let mut blocked = self.new_blocked_packets(matched, first_rule.reason, first_rule.rule_ref);
                    blocked.is_ban = effect == BatchEffect::Ban;
                    blocked.batch = Some(rules.into());
                    self.blocked_sets.push(blocked);
                }
            }
        }
        Ok(())
    }

    /// Passes `group` through one rule.
    fn run_rule(&mut self, rule: &Rule, rule_ref: RuleRef, group: PacketGroup) -> Result<Undecided, RulesetTooComplex> {
        let decided_before = self.decided_count();
        let by_remote_address = rule
            .conditions()
            .any(|condition| self.matcher.selects_by_remote_address(condition, &group));
        let matched_rule = MatchedRule {
            rule_ref,
            by_remote_address,
        };

        let split = self.matcher.split(&group, rule.conditions(), rule_ref)?;
        let mut within_rule = split.matched;
        let mut after_rule = Undecided::new(split.unmatched);
        for statement in rule.statements_after_conditions() {
            for matched in mem::take(&mut within_rule) {
                self.run_statement(statement, matched_rule, matched, &mut within_rule, &mut after_rule)?;
            }
        }
        merge_into(&mut after_rule.continuing, within_rule, self.matcher.budget)?;

        // If the rule did nothing to any packet, it does not matter whether it matched. The group goes on as it came,
        // so that this rule does not make the result uncertain.
        let all_continue = self.decided_count() == decided_before && after_rule.returning.is_empty();
        if all_continue && are_unchanged(&after_rule.continuing, &group) {
            let zone_chain = after_rule.continuing[0].zone_chain;
            after_rule.continuing = vec![PacketGroup { zone_chain, ..group }];
        }
        Ok(after_rule)
    }

    /// How many groups have reached a verdict or the policy so far.
    fn decided_count(&self) -> usize {
        self.blocked_sets.len() + self.accepted.len() + self.left_early.len()
    }

    /// Applies one statement to `group`. Packets that go on to the rule's next statement are added to `within_rule`,
    /// and those that leave the rule without a final verdict to `after_rule`.
    fn run_statement(
        &mut self,
        statement: &Statement,
        rule: MatchedRule,
        mut group: PacketGroup,
        within_rule: &mut Vec<PacketGroup>,
        after_rule: &mut Undecided,
    ) -> Result<(), RulesetTooComplex> {
        let matcher = &self.matcher;
        match statement {
            Statement::Match(condition) => {
                let split = matcher.split(&group, [condition], rule.rule_ref)?;
                merge_into(within_rule, split.matched, matcher.budget)?;
                merge_into(&mut after_rule.continuing, split.unmatched, matcher.budget)?;
            }
            Statement::SetMark(expression) => {
                group.marks.packet = matcher.fixed_value(expression, &group);
                within_rule.push(group);
            }
            Statement::SetConnectionMark(expression) => {
                if matcher.is_past_conntrack && !group.marks.is_untracked {
                    group.marks.connection = matcher.fixed_value(expression, &group);
                }
                within_rule.push(group);
            }
            Statement::NoTrack => {
                if !matcher.is_past_conntrack {
                    group.marks.is_untracked = true;
                }
                within_rule.push(group);
            }
            Statement::Verdict(action) => self.run_action(*action, rule, group, after_rule)?,
            Statement::VerdictMap(entries) => self.run_verdict_map(entries, rule, group, after_rule)?,
        }
        Ok(())
    }

    /// Passes `group` through the entries of a verdict map, much as if each were a rule.
    fn run_verdict_map(
        &mut self,
        entries: &[(Condition, Action)],
        rule: MatchedRule,
        group: PacketGroup,
        after_rule: &mut Undecided,
    ) -> Result<(), RulesetTooComplex> {
        let budget = self.matcher.budget;
        budget.spend(entries.len())?;

        let mut undecided = Undecided::new(vec![group]);
        let mut batch = Batch::default();
        for (condition, action) in entries {
            let entry = SimpleRule {
                rule_ref: rule.rule_ref,
                conditions: std::iter::once(condition),
                action: *action,
            };
            if self
                .matcher
                .matches_nothing(entry.conditions.clone(), &undecided.continuing)
            {
                continue;
            }
            if self.try_to_batch(&entry, &mut batch, &mut undecided)? {
                continue;
            }

            self.flush_batch(&mut batch, &mut undecided)?;
            for group in mem::take(&mut undecided.continuing) {
                let mut matched_entry = rule;
                matched_entry.by_remote_address =
                    rule.by_remote_address || self.matcher.selects_by_remote_address(condition, &group);
                let split = self.matcher.split(&group, [condition], rule.rule_ref)?;
                merge_into(&mut undecided.continuing, split.unmatched, budget)?;
                for matched in split.matched {
                    self.run_action(*action, matched_entry, matched, after_rule)?;
                }
            }
        }
        self.flush_batch(&mut batch, &mut undecided)?;

        merge_into(&mut after_rule.returning, undecided.returning, budget)?;
        merge_into(&mut after_rule.continuing, undecided.continuing, budget)
    }

    /// Applies `action` to `group`. Packets that are left without a final verdict are added to `after_rule`.
    fn run_action(
        &mut self,
        action: Action,
        rule: MatchedRule,
        mut group: PacketGroup,
        after_rule: &mut Undecided,
    ) -> Result<(), RulesetTooComplex> {
        let budget = self.matcher.budget;
        match action {
            Action::Accept if self.continues_after_accept(rule.rule_ref) => {
                group.accepted_by_joinwright = true;
                merge_into(&mut after_rule.continuing, [group], budget)?;
            }
            Action::Accept => self.accepted.push(group),
            Action::Stop(StopReason::Diverted) => {
                let blocked = self.new_blocked_packets(group, StopReason::Diverted, rule.rule_ref);
                self.blocked_sets.push(blocked);
            }
            Action::Stop(reason) => self.drop_or_reject(reason, rule, group, after_rule)?,
            Action::Jump(chain) => {
                let came_back = self.enter_chain(chain, rule, group)?;
                merge_into(&mut after_rule.continuing, came_back, budget)?;
            }
            Action::Goto(chain) => {
                let came_back = self.enter_chain(chain, rule, group)?;
                merge_into(&mut after_rule.returning, came_back, budget)?;
            }
            Action::Return => merge_into(&mut after_rule.returning, [group], budget)?,
            Action::Continue => merge_into(&mut after_rule.continuing, [group], budget)?,
        }
        Ok(())
    }

    /// Stops `group`, and records whether a ban or a default deny did that. In `FindBans` mode, the packets go on past
    /// a default deny.
    fn drop_or_reject(
        &mut self,
        reason: StopReason,
        rule: MatchedRule,
        group: PacketGroup,
        after_rule: &mut Undecided,
    ) -> Result<(), RulesetTooComplex> {
        let is_at_zone_target = is_zone_target(self.table, rule.rule_ref.chain, group.zone_chain);
        let is_ban = if self.is_within_ban {
            true
        } else if is_at_zone_target && let Some(zone_chain) = group.zone_chain {
            // A firewalld zone's target is its final verdict. It is only a ban if the zone is a blocklist.
            rule.by_remote_address && self.is_blocklist(zone_chain)?
        } else {
            rule.by_remote_address
        };

        // A zone's target stops packets even in `FindBans` mode, because they never go on to another zone's bans.
        if self.mode == EvaluationMode::FindBans && !is_ban && !is_at_zone_target {
            return merge_into(&mut after_rule.continuing, [group], self.matcher.budget);
        }
        let mut blocked = self.new_blocked_packets(group, reason, rule.rule_ref);
        blocked.is_ban = is_ban;
        self.blocked_sets.push(blocked);
        Ok(())
    }

    /// Follows a `jump` or `goto` from `rule` to `chain`. Returns the packets that come back without a verdict.
    fn enter_chain(
        &mut self,
        chain: usize,
        rule: MatchedRule,
        group: PacketGroup,
    ) -> Result<Vec<PacketGroup>, RulesetTooComplex> {
        let was_within_ban = self.is_within_ban;
        self.is_within_ban = was_within_ban || (rule.by_remote_address && self.is_blocklist(chain)?);
        self.jumps.push(rule.rule_ref);

        let came_back = self.run_chain(chain, vec![group]);

        self.jumps.pop();
        self.is_within_ban = was_within_ban;
        came_back
    }

    /// Whether a rule that sends an address to `chain` bans that address. The answer is cached.
    fn is_blocklist(&mut self, chain: usize) -> Result<bool, RulesetTooComplex> {
        if let Some(cached) = self.blocklist_cache.get(&chain) {
            return Ok(*cached);
        }
        let answer = is_blocklist(self.table, chain, self.matcher.budget)?;
        self.blocklist_cache.insert(chain, answer);
        Ok(answer)
    }
}
