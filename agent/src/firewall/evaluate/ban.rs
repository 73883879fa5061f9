//! Inspects chains to tell a ban from a default deny.
//!
//! A ban drops packets because of the other host's address, and joinwright never overrides one. A default deny, such as
//! a chain's policy or a final reject, closes whatever no rule has opened, and joinwright opens ports in it.

use std::collections::HashSet;

use ipnet::IpNet;
use joinwright_model::net::HasFamily;

use super::firewalld_chains::{is_input_chain_of_untrusted_zone, zone_input_chain, zone_name};
use crate::firewall::rules::budget::{RulesetTooComplex, StepBudget};
use crate::firewall::rules::condition::{Condition, Expression, ICMP, PacketField};
use crate::firewall::rules::ranges::Ranges;
use crate::firewall::rules::ruleset::{Action, Rule, Statement, StopReason, Table};

/// How many rules at the start of a chain are searched for the first one that does more than log.
const MAX_LOG_RULES: usize = 8;

/// Whether `chain` is a blocklist, so that a rule which sends an address there bans that address. A chain that allows
/// some ports, as most firewalld zones do, is not a blocklist.
pub fn is_blocklist(table: &Table, chain: usize, budget: &StepBudget) -> Result<bool, RulesetTooComplex> {
    let mut start = chain;
    if let Some(zone) = zone_name(table, chain) {
        if zone == "drop" || zone == "block" {
            return Ok(true);
        }
        // A zone's ports are in its input chain, even if `chain` is the one for forwarding.
        if let Some(input_chain) = zone_input_chain(table, zone) {
            // A zone with the target `default` answers pings. If the administrator chose DROP or REJECT, it does not.
            if table.chains[input_chain].rules.iter().any(accepts_pings) {
                return Ok(false);
            }
            start = input_chain;
        }
    }
    Ok(!allows_some_port(table, start, budget)?)
}

fn accepts_pings(rule: &Rule) -> bool {
    rule.sole_action() == Some(Action::Accept) && rule.listed_values(PacketField::Protocol).contains(ICMP)
}

/// Whether a rule of the administrator's accepts a port, in the chain `start` or in any chain that it leads to.
fn allows_some_port(table: &Table, start: usize, budget: &StepBudget) -> Result<bool, RulesetTooComplex> {
    let mut pending = vec![start];
    let mut visited = HashSet::new();
    while let Some(chain) = pending.pop() {
        if !visited.insert(chain) {
            continue;
        }
        let rules = &table.chains[chain].rules;
        budget.spend(rules.len())?;
        for rule in rules.iter().filter(|rule| !rule.added_by_joinwright) {
            for (map_key, action) in final_actions(rule) {
                match action {
                    Action::Accept if rule.conditions().chain(map_key).any(tests_port) => return Ok(true),
                    Action::Jump(target) | Action::Goto(target) => pending.push(target),
                    _ => {}
                }
            }
        }
    }
    Ok(false)
}

/// The actions that `rule` can end in. Each one from a verdict map comes with the condition of its entry.
fn final_actions(rule: &Rule) -> Vec<(Option<&Condition>, Action)> {
    match rule.statements.last() {
        Some(Statement::Verdict(action)) => vec![(None, *action)],
        Some(Statement::VerdictMap(entries)) => entries.iter().map(|(key, action)| (Some(key), *action)).collect(),
        _ => Vec::new(),
    }
}

/// Whether `condition` lists destination ports.
fn tests_port(condition: &Condition) -> bool {
    match condition {
        Condition::In(Expression::Field(PacketField::DestinationPort), _) => true,
        Condition::All(parts) | Condition::Any(parts) => parts.iter().any(tests_port),
        _ => false,
    }
}

/// How many rules of `table` send packets to `chain`.
pub fn count_jumps_to(table: &Table, chain: usize) -> usize {
    let statements = table.all_rules().flat_map(|rule| &rule.statements);
    statements.filter(|statement| jumps_to(statement, chain)).count()
}

fn jumps_to(statement: &Statement, chain: usize) -> bool {
    let is_jump = |action: &Action| *action == Action::Jump(chain) || *action == Action::Goto(chain);
    match statement {
        Statement::Verdict(action) => is_jump(action),
        Statement::VerdictMap(entries) => entries.iter().any(|(_, action)| is_jump(action)),
        _ => false,
    }
}

/// Returns `Dropped` or `Rejected` if `chain` does that to every packet, perhaps after logging it. Returns `None` for
/// any other chain, and for the chain of a firewalld zone.
pub fn unconditional_drop_or_reject(table: &Table, chain: usize) -> Option<StopReason> {
    let mut first_rules = table.chains[chain].rules.iter().take(MAX_LOG_RULES);
    let rule = first_rules.find(|rule| !rule.has_no_effect())?;
    let [Statement::Verdict(Action::Stop(reason))] = rule.statements[..] else {
        return None;
    };
    if reason == StopReason::Diverted || zone_name(table, chain).is_some() {
        return None;
    }
    Some(reason)
}

/// Whether a drop in `chain` is the target of the firewalld zone that starts at `zone_chain`. A zone's target is its
/// verdict on the packets that none of its rules match.
///
/// The target is in the zone's own chain or, since firewalld 2.0, in a `_POLICIES` chain, after the jump to the zone.
pub fn is_zone_target(table: &Table, chain: usize, zone_chain: Option<usize>) -> bool {
    zone_chain.is_some_and(|zone_chain| zone_chain == chain || table.chains[chain].name.ends_with("_POLICIES"))
}

/// Finds a firewalld rich rule that bans some of the `pods`, in any zone other than `trusted`. Returns the index of the
/// chain and the index of the rule.
pub fn find_ban_on_pods(table: &Table, pods: IpNet) -> Option<(usize, usize)> {
    let pod_addresses = Ranges::from_subnets([pods]);
    let all_addresses = Ranges::all_addresses(pods.family());
    for (chain_index, chain) in table.chains.iter().enumerate() {
        if !is_input_chain_of_untrusted_zone(&chain.name) {
            continue;
        }
        for (rule_index, rule) in chain.rules.iter().enumerate() {
            let sources = rule.listed_values(PacketField::Source);
            if drops_or_rejects(rule) && sources.overlaps(&pod_addresses) && !sources.is_superset(&all_addresses) {
                return Some((chain_index, rule_index));
            }
        }
    }
    None
}

fn drops_or_rejects(rule: &Rule) -> bool {
    matches!(
        rule.sole_action(),
        Some(Action::Stop(StopReason::Dropped | StopReason::Rejected))
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::firewall::test_fixtures::{filter_table, inbound_flow};

    #[test]
    fn a_drop_is_a_ban_if_the_other_hosts_address_leads_to_it() {
        let lan_chain = ":lan -\n-A INPUT -s 192.0.2.0/24 -j lan\n-A lan -m conntrack --ctstate ESTABLISHED -j ACCEPT";
        let lan_without_ports = format!("{lan_chain}\n-A lan -j DROP");
        let lan_with_ssh = format!("{lan_chain}\n-A lan -p tcp --dport 22 -j ACCEPT\n-A lan -j DROP");
        for (lines, is_ban) in [
            ("-A INPUT -s 192.0.2.11 -j DROP", true),
            ("-A INPUT -s 192.0.0.0/8 -p tcp --dport 80 -j REJECT", true),
            ("-A INPUT ! -s 198.51.100.0/24 -j DROP", true),
            (lan_without_ports.as_str(), true),
            (lan_with_ssh.as_str(), false),
            (":INPUT DROP", false),
            ("-A INPUT -s 0.0.0.0/0 -j DROP", false),
            ("-A INPUT -i eth0 -d 192.0.2.21 -p tcp --dport 80 -j DROP", false),
        ] {
            let result = filter_table(lines).evaluate(&inbound_flow(80), &StepBudget::default());
            assert_eq!(result.unwrap().blocked[0].is_ban, is_ban, "{lines}");
        }
    }
}
