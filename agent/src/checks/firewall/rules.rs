//! Finds the firewall rules that block required traffic, for the inbound, outbound and forward checks.
//!
//! It evaluates both the live rules and those that the host will load at its next boot. A "ban" is a rule that blocks
//! packets because of the other host's address.

use std::collections::BTreeMap;

use joinwright_model::ports::FirewallMode;
use joinwright_model::report::Status;

use super::boot_rules::BootRules;
use crate::checks::prelude::*;
use crate::firewall::evaluate::required_traffic::{BlockingRule, RequiredTraffic};
use crate::firewall::rules::budget::StepBudget;
use crate::firewall::rules::flow::Direction;
use crate::firewall::rules::packet_set::PacketSet;
use crate::firewall::rules::ruleset::Ruleset;

/// The general advice on how to fix a problem, which all three checks share.
pub const FIX: &str = "Run `joinwright-agent apply BUNDLE` on this host. It allows the traffic for the cluster's \
                       addresses in the host's firewall, now and for the next boot. It never overrides a rule of \
                       yours that blocks a particular address, so remove such a rule yourself. docs/firewall.md says \
                       which rules it adds, and what it cannot open.";

/// Starts a summary that is only about the rules for the next boot.
const AFTER_REBOOT: &str = "after a reboot, ";
/// A summary about the live rules has no prefix.
const NO_PREFIX: &str = "";

/// Checks the required traffic that goes in one of `directions`.
pub fn check_required_traffic(facts: &Facts, directions: &[Direction]) -> FactResult<Verdict> {
    let required: Vec<&RequiredTraffic> = facts
        .required_traffic()?
        .iter()
        .filter(|traffic| directions.contains(&traffic.allow_rule_template.direction))
        .collect();
    if required.is_empty() {
        return Ok(Verdict::skip("no such traffic is known for this host"));
    }
    let live_rules = facts.live_firewall_rules()?;
    let boot_rules = BootRules::read(facts)?;

    let mut blocked_traffic = BlockedTrafficByRule::default();
    for traffic in &required {
        blocked_traffic.add_rules_blocking(facts, traffic, live_rules, boot_rules.ruleset())?;
    }
    let mut problems = blocked_traffic.to_problems(facts);

    let mut ban_warning = warn_of_bypassed_ban(facts, &required, live_rules, NO_PREFIX)?;
    if ban_warning.is_none()
        && let Some(ruleset) = boot_rules.ruleset()
    {
        ban_warning = warn_of_bypassed_ban(facts, &required, ruleset, AFTER_REBOOT)?;
    }
    problems.extend(ban_warning);

    let live_tables = pluralise(live_rules.tables.len(), "live table");
    let summary = if matches!(boot_rules, BootRules::Skipped) {
        format!("no rule in {live_tables} blocks this traffic; only `check` reads the rules for the next boot")
    } else {
        format!("no rule blocks this traffic, in {live_tables} or in the rules for the next boot")
    };
    problems.extend(boot_rules.into_problem());
    Ok(Verdict::pass(summary).or_worst_of(problems))
}

/// When traffic is blocked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum BlockedWhen {
    NowAndAfterReboot,
    /// It is blocked now, and nothing is known about the next boot. Either the rules for the next boot were not read,
    /// or no known systemd unit loads any.
    Now,
    /// It is blocked now, and the rules for the next boot allow it.
    OnlyUntilReboot,
    OnlyAfterReboot,
}

/// A rule that blocks traffic, or may block it. Each one is reported as one problem.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct ReportedRule {
    when: BlockedWhen,
    /// False if the result depends on a rule whose effect is not known.
    is_certain: bool,
    /// Says how and by what the traffic is stopped, as in "dropped by ...".
    description: String,
}

/// All the traffic that one rule blocks.
#[derive(Default)]
struct BlockedTraffic {
    /// One description for each kind of traffic. An essential kind comes first, if there is one.
    descriptions: Vec<String>,
    /// Whether the cluster's current nodes cannot work without some of this traffic.
    is_essential: bool,
    /// Whether the rule is a ban.
    is_blocked_by_ban: bool,
}

impl BlockedTraffic {
    fn add(&mut self, traffic: &RequiredTraffic, blocking: &BlockingRule) {
        let description = traffic.describe_blocked_part(blocking);
        let is_essential = !traffic.is_optional && !blocking.affects_only_unused_addresses;
        if is_essential && !self.is_essential {
            self.descriptions.insert(0, description);
        } else {
            self.descriptions.push(description);
        }
        self.is_essential |= is_essential;
        self.is_blocked_by_ban |= blocking.blocked.is_ban;
    }
}

/// The blocked traffic, grouped by the rule that blocks it.
#[derive(Default)]
struct BlockedTrafficByRule {
    /// The rules in the order in which they were found.
    rules: Vec<ReportedRule>,
    traffic: BTreeMap<ReportedRule, BlockedTraffic>,
}

impl BlockedTrafficByRule {
    /// Records the rules that block `traffic`.
    ///
    /// These are normally the live rules. The rules for the next boot are recorded instead in two cases: no live rule
    /// blocks the traffic, or only the rules for the next boot block it for certain.
    fn add_rules_blocking(
        &mut self,
        facts: &Facts,
        traffic: &RequiredTraffic,
        live_rules: &Ruleset,
        boot_rules: Option<&Ruleset>,
    ) -> FactResult<()> {
        let blocking_now = facts.blocking_rules(traffic, live_rules)?;
        let Some(boot_rules) = boot_rules else {
            self.add(traffic, &blocking_now, live_rules, BlockedWhen::Now);
            return Ok(());
        };
        let blocking_after_reboot = facts.blocking_rules(traffic, boot_rules)?;
        let is_blocked_now = blocking_now.iter().any(is_certain);
        let is_blocked_after_reboot = blocking_after_reboot.iter().any(is_certain);

        if blocking_now.is_empty() || (is_blocked_after_reboot && !is_blocked_now) {
            self.add(
                traffic,
                &blocking_after_reboot,
                boot_rules,
                BlockedWhen::OnlyAfterReboot,
            );
            return Ok(());
        }
        let when = if is_blocked_after_reboot {
            BlockedWhen::NowAndAfterReboot
        } else if has_any_rule(boot_rules) {
            BlockedWhen::OnlyUntilReboot
        } else {
            BlockedWhen::Now
        };
        self.add(traffic, &blocking_now, live_rules, when);
        Ok(())
    }

    fn add(
        &mut self,
        traffic: &RequiredTraffic,
        blocking_rules: &[BlockingRule],
        ruleset: &Ruleset,
        when: BlockedWhen,
    ) {
        for blocking in blocking_rules {
            let rule = ReportedRule {
                when,
                is_certain: is_certain(blocking),
                description: describe_blocking_rule(ruleset, blocking),
            };
            if !self.traffic.contains_key(&rule) {
                self.rules.push(rule.clone());
            }
            self.traffic.entry(rule).or_default().add(traffic, blocking);
        }
    }

    fn to_problems(&self, facts: &Facts) -> Vec<Verdict> {
        let to_problem = |rule| problem_for_rule(facts, rule, &self.traffic[rule]);
        self.rules.iter().map(to_problem).collect()
    }
}

fn is_certain(blocking: &BlockingRule) -> bool {
    blocking.blocked.uncertain_rule.is_none()
}

fn has_any_rule(ruleset: &Ruleset) -> bool {
    let mut chains = ruleset.tables.iter().flat_map(|table| &table.chains);
    chains.any(|chain| !chain.rules.is_empty())
}

/// Describes the blocking rule. If a rule whose effect is not known may let the packets through, that rule is named
/// too.
fn describe_blocking_rule(ruleset: &Ruleset, blocking: &BlockingRule) -> String {
    let description = ruleset.describe_how_blocked(&blocking.blocked);
    match blocking.blocked.uncertain_rule {
        Some(uncertain_rule) if uncertain_rule != blocking.blocked.blocked_by => {
            format!(
                "{description}; that depends on {}",
                ruleset.describe_rule(uncertain_rule)
            )
        }
        _ => description,
    }
}

/// The problem for one rule. Its summary names the first kind of traffic that it blocks, and its evidence the others.
fn problem_for_rule(facts: &Facts, rule: &ReportedRule, blocked: &BlockedTraffic) -> Verdict {
    let first = &blocked.descriptions[0];
    let others = &blocked.descriptions[1..];
    let subject = if others.is_empty() {
        first.clone()
    } else {
        format!("{first} and {} more", others.len())
    };
    let evidence = others.iter().map(|traffic| format!("the same for {traffic}"));
    let stopped_by = &rule.description;

    if !rule.is_certain {
        let prefix = if rule.when == BlockedWhen::OnlyAfterReboot {
            AFTER_REBOOT
        } else {
            NO_PREFIX
        };
        let summary = format!("{prefix}{subject} may be {stopped_by}");
        let advice = "Allow the cluster's traffic before that rule, or rely on the check peer.paths, which sends real \
                      packets.";
        return Verdict::problem(Status::Unknown, summary, advice).with_evidence_lines(evidence);
    }

    let verb = if others.is_empty() { "is" } else { "are" };
    let summary = match rule.when {
        BlockedWhen::NowAndAfterReboot => format!("{subject} {verb} {stopped_by}, now and after a reboot"),
        BlockedWhen::Now => format!("{subject} {verb} {stopped_by}"),
        BlockedWhen::OnlyUntilReboot => format!("{subject} {verb} {stopped_by}; only the permanent rules allow it"),
        BlockedWhen::OnlyAfterReboot => {
            format!("{subject} {verb} allowed only at runtime, and after a reboot will be {stopped_by}")
        }
    };
    Verdict::fail_or_warn(blocked.is_essential, summary, advice_for(facts, blocked)).with_evidence_lines(evidence)
}

fn advice_for(facts: &Facts, blocked: &BlockedTraffic) -> String {
    if blocked.is_blocked_by_ban {
        return "That rule bans an address, and `apply` leaves bans in force. Lift the ban, or allow the cluster's \
                addresses before it, at runtime and permanently."
            .to_owned();
    }
    match facts.expected.plan_from_bundle().map(|plan| plan.firewall.mode) {
        // In this mode, `apply` opens the ports that the cluster needs.
        Some(FirewallMode::Open) => facts
            .expected
            .advise_manual_fix_or_apply("Allow the traffic in that firewall"),
        _ => "Allow the traffic in that firewall, at runtime and permanently.".to_owned(),
    }
}

/// Warns of the first ban that has no effect because a rule that `apply` added accepts the packets earlier.
fn warn_of_bypassed_ban(
    facts: &Facts,
    required: &[&RequiredTraffic],
    ruleset: &Ruleset,
    summary_prefix: &str,
) -> FactResult<Option<Verdict>> {
    for traffic in required {
        let bans = traffic.bypassed_bans(ruleset).map_err(FactError::new)?;
        let Some(ban) = bans.first() else { continue };
        // The ban may stand for several rules that were evaluated together. The message names the first that applies.
        let single_rules = ban
            .split_by_rule(&PacketSet::All, &StepBudget::default())
            .map_err(FactError::new)?;
        let summary = format!(
            "{summary_prefix}a rule that `apply` added allows {} for a banned address, whose packets should be {}",
            traffic.label,
            ruleset.describe_how_blocked(single_rules.first().unwrap_or(ban))
        );
        let advice = facts
            .expected
            .advise_manual_fix_or_apply("Move the ban before joinwright's rule, in the same chain");
        return Ok(Some(Verdict::warn(summary, advice)));
    }
    Ok(None)
}
