//! Telling the chains that ban addresses from those that close ports by default.

use std::collections::HashSet;

use ipnet::IpNet;
use joinwright_model::net::HasFamily;

use super::naming::zone_of;
use crate::firewall::rules::budget::{Budget, TooIntricate};
use crate::firewall::rules::ranges::Ranges;
use crate::firewall::rules::ruleset::{Action, Fate, ICMP, Key, Rule, Step, Table, Test, Value};

fn tests_port(test: &Test) -> bool {
    match test {
        Test::In(Value::Of(Key::DestinationPort), _) => true,
        Test::All(tests) | Test::Any(tests) => tests.iter().any(tests_port),
        _ => false,
    }
}

/// Whether sending an address to this chain bans it. It does not if the chain allows some ports, as a zone does.
pub fn is_blocklist(table: &Table, chain: usize, budget: &Budget) -> Result<bool, TooIntricate> {
    let start = match zone_of(table, chain) {
        Some("drop" | "block") => return Ok(true),
        // A zone's ports are in its input chain.
        Some(zone) => table
            .position(&format!("filter_IN_{zone}"))
            .or(table.position(&format!("IN_{zone}"))),
        None => None,
    };
    // A zone with the default target answers pings, and one whose owner chose DROP or REJECT does not.
    let answers_pings =
        |rule: &Rule| rule.plain_action() == Some(Action::Accept) && rule.listed(Key::Protocol).contains(ICMP);
    if start.is_some_and(|zone| table.chains[zone].rules.iter().any(answers_pings)) {
        return Ok(false);
    }
    let mut pending = vec![start.unwrap_or(chain)];
    let mut seen = HashSet::new();
    while let Some(chain) = pending.pop() {
        if !seen.insert(chain) {
            continue;
        }
        budget.spend(table.chains[chain].rules.len())?;
        for rule in table.chains[chain].rules.iter().filter(|rule| !rule.is_ours) {
            let actions = match rule.steps.last() {
                Some(Step::Do(action)) => vec![(None, *action)],
                Some(Step::Choose(arms)) => arms.iter().map(|(test, action)| (Some(test), *action)).collect(),
                _ => Vec::new(),
            };
            for (arm, action) in actions {
                match action {
                    Action::Accept if rule.tests().chain(arm).any(tests_port) => return Ok(false),
                    Action::Jump(next) | Action::Goto(next) => pending.push(next),
                    _ => {}
                }
            }
        }
    }
    Ok(true)
}

/// How many rules of the table send packets to this chain.
pub fn count_callers(table: &Table, chain: usize) -> usize {
    let calls = |action: &Action| matches!(action, Action::Jump(to) | Action::Goto(to) if *to == chain);
    let count = |step: &Step| match step {
        Step::Do(action) => usize::from(calls(action)),
        Step::Choose(arms) => usize::from(arms.iter().any(|(_, action)| calls(action))),
        _ => 0,
    };
    table
        .chains
        .iter()
        .flat_map(|chain| &chain.rules)
        .flat_map(|rule| &rule.steps)
        .map(count)
        .sum()
}

/// How every packet ends that enters a chain which only logs and then drops or rejects.
pub fn only_fate(table: &Table, chain: usize) -> Option<Fate> {
    const MAX_LOG_RULES: usize = 8;
    let rule = table.chains[chain]
        .rules
        .iter()
        .take(MAX_LOG_RULES)
        .find(|rule| !rule.does_nothing())?;
    match rule.steps[..] {
        [Step::Do(Action::End(fate))] if fate != Fate::Diverted && zone_of(table, chain).is_none() => Some(fate),
        _ => None,
    }
}

/// Whether a drop in `chain` is the target of a firewalld zone. Since firewalld 2.0 that follows the jump to the zone.
pub fn is_zone_target(table: &Table, chain: usize, zone: Option<usize>) -> bool {
    zone.is_some_and(|zone| zone == chain || table.chains[chain].name.ends_with("_POLICIES"))
}

/// The chain and index of a rich rule that bans some pods in a firewalld zone other than `trusted`.
pub fn ban_on_pods(table: &Table, pods: IpNet) -> Option<(usize, usize)> {
    let addresses = Ranges::of_nets([pods]);
    let bans_pods = |rule: &Rule| {
        let sources = rule.listed(Key::Source);
        matches!(rule.plain_action(), Some(Action::End(Fate::Dropped | Fate::Rejected)))
            && sources.overlaps(&addresses)
            && !sources.covers(&Ranges::everyone(pods.family()))
    };
    let is_of_another_zone = |name: &str| {
        let part = name.strip_prefix("filter_").unwrap_or(name).strip_prefix("IN_");
        part.is_some_and(|part| !part.starts_with("trusted_") && !part.starts_with("policy_"))
    };
    let mut chains = table
        .chains
        .iter()
        .enumerate()
        .filter(|(_, chain)| is_of_another_zone(&chain.name));
    chains.find_map(|(position, chain)| Some((position, chain.rules.iter().position(bans_pods)?)))
}
