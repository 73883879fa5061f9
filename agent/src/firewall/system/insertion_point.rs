//! Finds where in a firewall table to insert an accept rule, so that it takes effect before the blocking rule.
//!
//! The place is as late as possible, so that any ban still comes first. A ban is an administrator's rule that drops
//! packets because of the other host's address.

use anyhow::Result;

use super::nft_includes::file_and_includes;
use crate::firewall::evaluate::ban::{count_jumps_to, is_zone_target};
use crate::firewall::evaluate::flow_result::BlockedPackets;
use crate::firewall::joinwright_rules;
use crate::firewall::parse::{nft_file, ufw};
use crate::firewall::rules::placement::{PlacedRule, RuleLocation, RulePosition};
use crate::firewall::rules::rule_ref::RuleRef;
use crate::firewall::rules::ruleset::{Action, Backend, Chain, Rule, Table, TableOrigin};
use crate::firewall::rules::traffic_rule::TrafficRule;
use crate::host::files;

/// Where to insert a rule, both on the host and in the parsed table.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct InsertionPoint {
    /// The place on the host.
    pub location: RuleLocation,
    /// The index of the chain in the parsed table.
    pub chain: usize,
    /// The index that the new rule gets in that chain.
    pub index: usize,
}

/// The place for `rule` as a rich rule of the firewalld zone that blocks the packets.
///
/// If they are blocked by the zone's target (its verdict on packets that no rule matches), the rule goes last. If
/// another rule of the zone blocks them, it goes first.
pub fn in_firewalld_zone(
    table: &Table,
    zone: &str,
    blocked: &BlockedPackets,
    rule: &TrafficRule,
) -> Option<InsertionPoint> {
    let position = if is_zone_target(table, blocked.blocked_by.chain, blocked.zone_chain) {
        RulePosition::Last
    } else {
        RulePosition::First
    };
    let location = RuleLocation::Firewalld {
        zone: zone.to_owned(),
        // A table that is not from the kernel was built from firewalld's permanent configuration.
        permanent: table.origin != TableOrigin::Kernel,
        position,
    };
    at_start_or_end_of_chain(table, location, rule)
}

/// The place for `rule` when ufw blocks the packets.
///
/// It is among ufw's user rules where that is possible, and otherwise in ufw's `before.rules` or `after.rules`.
pub fn in_ufw(table: &Table, blocked: &BlockedPackets, rule: &TrafficRule) -> Result<Option<InsertionPoint>> {
    let user_rules = files::read_required(&ufw::rules_path("user", rule.family))?.text;
    let blocking_chain = &table.chains[blocked.blocked_by.chain].name;
    let is_blocked_before_user_rules = blocking_chain.contains("-before-") || blocking_chain.ends_with("-not-local");
    let position = if is_blocked_before_user_rules || blocking_chain.contains("-user-") {
        RulePosition::First
    } else {
        RulePosition::Last
    };

    let can_be_user_rule =
        rule.to_ufw().is_some() && !is_blocked_before_user_rules && !rule.conflicts_with_ufw_rule(&user_rules);
    if can_be_user_rule {
        return Ok(at_start_or_end_of_chain(table, RuleLocation::Ufw { position }, rule));
    }

    let before_or_after = if position == RulePosition::Last {
        "after"
    } else {
        "before"
    };
    let direction = table.chains[blocked.base_chain].name.to_lowercase();
    // A live rule is added by a command, and so has no file.
    let file = if table.origin == TableOrigin::Kernel {
        None
    } else {
        Some(ufw::rules_path(before_or_after, rule.family))
    };
    let location = RuleLocation::Iptables {
        backend: table.backend,
        family: rule.family,
        table: table.name.clone(),
        chain: format!("{}-{before_or_after}-{direction}", ufw::chain_prefix(rule.family)),
        file,
        position,
    };
    Ok(at_start_or_end_of_chain(table, location, rule))
}

/// The insertion point for a location whose position is `First` or `Last`. `None` if `table` has no chain for it.
fn at_start_or_end_of_chain(table: &Table, location: RuleLocation, rule: &TrafficRule) -> Option<InsertionPoint> {
    let placed = PlacedRule {
        location: location.clone(),
        rule: rule.clone(),
    };
    let chain = joinwright_rules::find_chain(table, &placed)?;
    let index = if *location.position() == RulePosition::Last {
        table.chains[chain].rules.len()
    } else {
        0
    };
    Some(InsertionPoint { location, chain, index })
}

/// A place in a table of plain nftables or iptables rules.
struct PlaceInChain {
    chain: usize,
    index: usize,
    position: RulePosition,
    /// The file to save the rule in. `None` for a live table.
    file: Option<String>,
}

/// The place for `rule` in a table that neither firewalld nor ufw manages.
///
/// The first choice is just before the blocking rule, in that rule's own chain. The second is before one of the jumps
/// that lead there. The last resort is the start or the end of the base chain.
pub fn in_unmanaged_table(table: &Table, blocked: &BlockedPackets, rule: &TrafficRule) -> InsertionPoint {
    let candidates = rules_to_insert_before(table, blocked);
    let place = candidates
        .iter()
        .rev()
        .find_map(|candidate| place_before(table, candidate))
        .unwrap_or_else(|| fallback_place(table, blocked.base_chain, &candidates[0]));

    let chain_name = table.chains[place.chain].name.clone();
    let location = match table.backend {
        Backend::Nftables => RuleLocation::Nftables {
            family: table.family.clone(),
            table: table.name.clone(),
            chain: chain_name,
            file: place.file,
            position: place.position,
        },
        backend => RuleLocation::Iptables {
            backend,
            family: rule.family,
            table: table.name.clone(),
            chain: chain_name,
            file: place.file,
            position: place.position,
        },
    };
    InsertionPoint {
        location,
        chain: place.chain,
        index: place.index,
    }
}

/// The rules on the blocked packets' path that a new rule could be inserted before, starting in the base chain. There
/// is always at least one, which may be the base chain's policy.
fn rules_to_insert_before(table: &Table, blocked: &BlockedPackets) -> Vec<RuleRef> {
    let mut path = blocked.jumps.clone();
    let is_blocked_by_rule = blocked.blocked_by.rule.is_some();
    if is_blocked_by_rule || path.is_empty() {
        path.push(blocked.blocked_by);
    }

    let usable_subchains = path[1..]
        .iter()
        .take_while(|step| may_add_rules_to(table, step.chain))
        .count();
    path.truncate(1 + usable_subchains);

    // A place in a subchain is only better than one before the jump if it comes after a possible ban.
    let last_useful = path.iter().rposition(|step| follows_possible_ban(table, step));
    path.truncate(1 + last_useful.unwrap_or(0));
    path
}

/// Whether joinwright may add a rule to a chain that is not a base chain.
fn may_add_rules_to(table: &Table, chain: usize) -> bool {
    let name = &table.chains[chain].name;
    let is_managed_by_docker = name.starts_with("DOCKER") && name != "DOCKER-USER";
    // An accept in a chain that several rules jump to would also let in what the other rules send there.
    count_jumps_to(table, chain) == 1 && needs_no_quoting(name) && !is_managed_by_docker
}

/// Whether the name of a table or a chain can go into a command or a file as it is.
pub fn needs_no_quoting(name: &str) -> bool {
    name.chars()
        .all(|character| character.is_ascii_alphanumeric() || "_-./".contains(character))
}

/// Whether an earlier rule of the same chain may be a ban, or is a rule of joinwright's.
fn follows_possible_ban(table: &Table, rule_ref: &RuleRef) -> bool {
    let earlier_rules = &table.chains[rule_ref.chain].rules[..rule_ref.rule.unwrap_or(0)];
    earlier_rules
        .iter()
        .any(|rule| rule.added_by_joinwright || may_be_ban(rule))
}

fn may_be_ban(rule: &Rule) -> bool {
    !rule.has_no_effect() && rule.sole_action() != Some(Action::Accept)
}

/// The place just before a rule or a policy. If log rules directly precede it, the place is before those where
/// possible, so that accepted packets are not logged as dropped.
///
/// The place is recorded by the text of the rule that follows it. Returns `None` if no such text identifies a rule.
fn place_before(table: &Table, rule_ref: &RuleRef) -> Option<PlaceInChain> {
    let chain = &table.chains[rule_ref.chain];
    if let Some(index) = first_log_rule_before(chain, rule_ref.rule)
        && let Some(place) = place_before_index(table, rule_ref.chain, index)
    {
        return Some(place);
    }
    place_before_index(table, rule_ref.chain, rule_ref.rule?)
}

/// Finds the run of rules that only log or count directly before the rule at `index`, and returns the index at which
/// the run starts. An `index` of `None` stands for the chain's policy. joinwright's own rules are skipped.
fn first_log_rule_before(chain: &Chain, index: Option<usize>) -> Option<usize> {
    let earlier_rules = &chain.rules[..index.unwrap_or(chain.rules.len())];
    let mut first_log_rule = None;
    for (earlier_index, rule) in earlier_rules.iter().enumerate().rev() {
        if rule.added_by_joinwright {
            continue;
        }
        if !rule.has_no_effect() {
            break;
        }
        first_log_rule = Some(earlier_index);
    }
    first_log_rule
}

/// The place just before the rule at `index`. It is recorded by that rule's text, so this returns `None` if the text
/// does not identify the rule.
fn place_before_index(table: &Table, chain_index: usize, index: usize) -> Option<PlaceInChain> {
    let chain = &table.chains[chain_index];
    let (text, file) = match &table.origin {
        _ if table.backend != Backend::Nftables => (unique_iptables_text(chain, index)?, source_file(table)),
        TableOrigin::File(main_file) => file_and_includes(main_file).into_iter().find_map(|path| {
            let line = unique_line_in_nft_file(&path, table, chain, index)?;
            Some((line, Some(path)))
        })?,
        _ => (unique_nft_text(chain, index)?, None),
    };
    Some(PlaceInChain {
        chain: chain_index,
        index,
        position: RulePosition::Before(text),
        file,
    })
}

/// The text of the iptables rule at `index`, or `None` if an earlier rule has the same text. Also `None` unless the
/// rule was added with `-A`, because only then does the order of the lines match the order of the rules.
fn unique_iptables_text(chain: &Chain, index: usize) -> Option<String> {
    let text = &chain.rules[index].text;
    // Counters may come before the option.
    let mut first_words = text.split_whitespace().take(2);
    let is_appended = first_words.any(|word| word == "-A" || word == "--append");
    if !is_appended || chain.rules[..index].iter().any(|earlier| earlier.text == *text) {
        return None;
    }
    Some(text.clone())
}

/// The text of the live nftables rule at `index`, or `None` if an earlier rule has the same text.
fn unique_nft_text(chain: &Chain, index: usize) -> Option<String> {
    let text = chain.rules[index].text_without_counters();
    if chain.rules[..index]
        .iter()
        .any(|earlier| earlier.text_without_counters() == text)
    {
        return None;
    }
    Some(text)
}

/// The line of the file at `path` on which the rule at `index` starts, unless an earlier line of the chain is the same.
///
/// Rules are matched to lines by counting, so the file must have one line for each of the administrator's rules.
fn unique_line_in_nft_file(path: &str, table: &Table, chain: &Chain, index: usize) -> Option<String> {
    let file = files::read_required(path).ok()?;
    let full_chain_name = format!("{} {} {}", table.family, table.name, chain.name);
    let lines = nft_file::administrators_rules(file.text.as_bytes(), &full_chain_name)?;
    if lines.len() != count_administrators_rules(&chain.rules) {
        return None;
    }

    let line_index = count_administrators_rules(&chain.rules[..index]);
    let line = lines.get(line_index)?;
    if lines[..line_index].contains(line) {
        return None;
    }
    Some(String::from_utf8_lossy(line).into_owned())
}

fn count_administrators_rules(rules: &[Rule]) -> usize {
    rules.iter().filter(|rule| !rule.added_by_joinwright).count()
}

/// The place to use when no rule can be found again by its text. `first_step` is the rule or the policy in the base
/// chain that the new rule has to precede.
fn fallback_place(table: &Table, base_chain: usize, first_step: &RuleRef) -> PlaceInChain {
    let (index, position) = match first_step.rule {
        Some(_) => (0, RulePosition::First),
        None => (table.chains[base_chain].rules.len(), RulePosition::Last),
    };
    PlaceInChain {
        chain: base_chain,
        index,
        position,
        file: source_file(table),
    }
}

/// The nftables or iptables file that `table` was read from.
fn source_file(table: &Table) -> Option<String> {
    match &table.origin {
        TableOrigin::File(path) => Some(path.clone()),
        _ => None,
    }
}
