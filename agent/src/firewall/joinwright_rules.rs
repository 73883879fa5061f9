//! Finds the rules that joinwright added among all those that a firewall lists.
//!
//! A live rule is in the kernel. A saved rule is in a file that is loaded at boot. A `PlacedRule` is a rule of
//! joinwright's together with its location, such as an iptables chain or a firewalld zone.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use joinwright_model::net::Family;

use super::parse::ipset::Ipsets;
use super::parse::{iptables, ufw};
use super::rules::condition::PacketField;
use super::rules::flow::Direction;
use super::rules::placement::{PlacedRule, RuleLocation, RulePosition};
use super::rules::ranges::Ranges;
use super::rules::rule_ref::RuleRef;
use super::rules::ruleset::{Action, Backend, Rule, Ruleset, Table, TableOrigin};
use super::rules::traffic_rule::{RULE_COMMENT, TrafficRule, TrafficRuleKind};

/// The addresses, protocol and ports that a rule matches. Each is empty if the rule does not restrict it.
///
/// Rules are recognised by these values, because ufw and firewalld do not pass joinwright's comment on to the kernel.
#[derive(PartialEq, Eq, Hash)]
struct MatchedTraffic([Ranges; 6]);

impl MatchedTraffic {
    fn from_rule(rule: &Rule) -> Self {
        let fields = [
            PacketField::Source,
            PacketField::Destination,
            PacketField::Protocol,
            PacketField::SourcePort,
            PacketField::DestinationPort,
            PacketField::OriginalDestinationPort,
        ];
        Self(fields.map(|field| listed_values_unless_any(rule, field)))
    }
}

/// The values that `rule` lists for `field`. A match on every address counts as an empty list, because iptables does
/// not print such a match.
fn listed_values_unless_any(rule: &Rule, field: PacketField) -> Ranges {
    let values = rule.listed_values(field);
    match values.spans() {
        [(0, last)] if *last >= u32::MAX.into() => Ranges::default(),
        _ => values,
    }
}

/// The index of the chain in `table` that would hold `placed`. `None` if the rule does not belong in this table.
pub fn find_chain(table: &Table, placed: &PlacedRule) -> Option<usize> {
    let rule = &placed.rule;
    let is_live_table = table.origin == TableOrigin::Kernel;
    let is_live_rule = !placed.location.is_for_boot();
    let is_both_live_and_saved = matches!(placed.location, RuleLocation::Ufw { .. });
    if is_live_rule != is_live_table && !is_both_live_and_saved {
        return None;
    }
    if !table.handles_family(rule.family) {
        return None;
    }

    match &placed.location {
        RuleLocation::Firewalld { zone, position, .. }
            if rule.direction == Direction::In && rule.kind == TrafficRuleKind::AllowRequests =>
        {
            find_rich_rule_chain(table, zone, position)
        }
        // ufw's rules are looked for in the kernel and in ufw's own files, not in a file that another unit loads.
        RuleLocation::Ufw { .. } if !matches!(table.origin, TableOrigin::File(_)) => {
            let prefix = ufw::chain_prefix(rule.family);
            table.chain_index(&format!("{prefix}-user-{}", ufw::chain_suffix(rule.direction)))
        }
        RuleLocation::Nftables {
            family,
            table: name,
            chain,
            ..
        } if table.backend == Backend::Nftables && table.family == *family && table.name == *name => {
            table.chain_index(chain)
        }
        RuleLocation::Iptables {
            backend,
            table: name,
            chain,
            ..
        } if table.backend == *backend && table.name == *name => table.chain_index(chain),
        _ => None,
    }
}

/// The index of the chain that holds joinwright's rich rules in a firewalld zone.
fn find_rich_rule_chain(table: &Table, zone: &str, position: &RulePosition) -> Option<usize> {
    // A table that is built from firewalld's files has all of a zone's rules in one chain. In the kernel, a rich rule
    // is in `_post` if its priority is positive, and in `_pre` if it is negative.
    let suffix = if table.origin != TableOrigin::Kernel {
        "allow"
    } else if *position == RulePosition::Last {
        "post"
    } else {
        "pre"
    };
    table
        .chain_index(&format!("filter_IN_{zone}_{suffix}"))
        .or(table.chain_index(&format!("IN_{zone}_{suffix}")))
}

/// Whether `rule` has the comment that `placed` was added with. Always true for ufw and firewalld, whose rules have no
/// comment in the kernel.
fn has_expected_comment(rule: &Rule, placed: &PlacedRule) -> bool {
    match placed.location {
        RuleLocation::Nftables { .. } => rule.comment == Some(placed.rule.nft_comment()),
        RuleLocation::Iptables { .. } => rule.comment.as_deref() == Some(RULE_COMMENT),
        RuleLocation::Firewalld { .. } | RuleLocation::Ufw { .. } => true,
    }
}

/// Finds the `recorded` rules, which are those that joinwright has added, in `ruleset`. Returns every place at which
/// each one occurs.
///
/// It also finds two kinds of copy: a live rule that was loaded at boot from a saved one, and a saved rule that the
/// administrator made by dumping the live rules to a file.
pub fn find(ruleset: &Ruleset, recorded: &BTreeSet<PlacedRule>) -> BTreeMap<PlacedRule, Vec<RuleRef>> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for ((table, chain), expected) in expected_rules_by_chain(ruleset, recorded) {
        for (index, rule) in ruleset.tables[table].chains[chain].rules.iter().enumerate() {
            if rule.sole_action() != Some(Action::Accept) {
                continue;
            }
            let Some(candidates) = expected.get(&MatchedTraffic::from_rule(rule)) else {
                continue;
            };
            for placed in candidates.iter().filter(|placed| has_expected_comment(rule, placed)) {
                found.entry(placed.clone()).or_default().push(RuleRef {
                    table,
                    chain,
                    rule: Some(index),
                });
            }
        }
    }
    found
}

/// The rules of joinwright's that one chain may hold, by the traffic that they match.
type ExpectedRules = HashMap<MatchedTraffic, Vec<PlacedRule>>;

/// The `recorded` rules and their possible copies, by the indexes of the table and the chain that would hold them.
fn expected_rules_by_chain(
    ruleset: &Ruleset,
    recorded: &BTreeSet<PlacedRule>,
) -> BTreeMap<(usize, usize), ExpectedRules> {
    let live_copies: Vec<_> = recorded.iter().filter_map(PlacedRule::live_copy).collect();
    let saved_by_joinwright: BTreeSet<_> = live_copies.iter().map(PlacedRule::without_position).collect();

    let mut by_chain = BTreeMap::<_, ExpectedRules>::new();
    for (table_index, table) in ruleset.tables.iter().enumerate() {
        let saved_by_administrator = match &table.origin {
            TableOrigin::File(path) => recorded
                .iter()
                .filter(|placed| !saved_by_joinwright.contains(&placed.without_position()))
                .filter_map(|placed| placed.saved_copy(path))
                .collect(),
            _ => Vec::new(),
        };
        for placed in recorded.iter().chain(&live_copies).chain(&saved_by_administrator) {
            if let Some(chain_index) = find_chain(table, placed) {
                let traffic = MatchedTraffic::from_rule(&placed.rule.to_ruleset_rule());
                let expected = by_chain.entry((table_index, chain_index)).or_default();
                expected.entry(traffic).or_default().push(placed.clone());
            }
        }
    }
    by_chain
}

/// A rule of joinwright's, parsed from a line of `iptables-save`. The same rule can be spelled in several ways.
pub struct SavedIptablesRule {
    chain: String,
    traffic: MatchedTraffic,
}

impl SavedIptablesRule {
    /// Returns `None` unless `line` is an accept rule with joinwright's comment.
    pub fn parse(line: &str, family: Family) -> Option<Self> {
        if !line.contains(RULE_COMMENT) {
            return None;
        }
        // The chain follows the first option, such as `-A`. Counters may come before that.
        let chain = line
            .split_whitespace()
            .skip_while(|word| !word.starts_with('-'))
            .nth(1)?;

        // The parser takes whole tables, so the line is wrapped in one.
        let text = format!("*filter\n:{chain} -\n{line}");
        let tables = iptables::parse_tables(
            &text,
            Backend::IptablesNft,
            &TableOrigin::Kernel,
            family,
            &Ipsets::default(),
        )
        .ok()?;
        let rule = tables.first()?.all_rules().next()?;
        if rule.comment.as_deref() != Some(RULE_COMMENT) || rule.sole_action() != Some(Action::Accept) {
            return None;
        }
        Some(Self {
            chain: chain.to_owned(),
            traffic: MatchedTraffic::from_rule(rule),
        })
    }

    /// Whether this is `rule`, in `chain`.
    pub fn is_same_as(&self, chain: &str, rule: &TrafficRule) -> bool {
        self.chain == chain && self.traffic == MatchedTraffic::from_rule(&rule.to_ruleset_rule())
    }
}

impl Ruleset {
    /// Records that joinwright added these rules.
    pub fn mark_added_by_joinwright<'a>(&mut self, rules: impl IntoIterator<Item = &'a RuleRef>) {
        for rule_ref in rules {
            if let Some(rule) = self.rule_mut(rule_ref) {
                rule.added_by_joinwright = true;
            }
        }
    }

    /// Makes these rules do nothing. They keep their places, so that every `RuleRef` stays valid.
    pub fn disable<'a>(&mut self, rules: impl IntoIterator<Item = &'a RuleRef>) {
        for rule_ref in rules {
            if let Some(rule) = self.rule_mut(rule_ref) {
                rule.statements.clear();
            }
        }
    }

    /// Returns `None` if `rule_ref` stands for a chain's policy.
    fn rule_mut(&mut self, rule_ref: &RuleRef) -> Option<&mut Rule> {
        let index = rule_ref.rule?;
        Some(&mut self.tables[rule_ref.table].chains[rule_ref.chain].rules[index])
    }
}
