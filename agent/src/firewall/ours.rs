//! Finding our own rules among those that a firewall lists.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use joinwright_model::net::Family;

use crate::firewall::parse::ipset::Ipsets;
use crate::firewall::parse::{iptables, ufw};
use crate::firewall::rules::flow::Direction;
use crate::firewall::rules::opening::{COMMENT, Opening, Part};
use crate::firewall::rules::packets::Spot;
use crate::firewall::rules::ranges::Ranges;
use crate::firewall::rules::ruleset::{Action, Backend, Key, Origin, Rule, Ruleset, Table};
use crate::firewall::rules::site::{Placed, Position, Site};

/// The addresses, protocol and ports of a rule. ufw and firewalld list our rules with no comment to know them by.
fn traffic(rule: &Rule) -> [Ranges; 5] {
    let keys = [
        Key::Source,
        Key::Destination,
        Key::Protocol,
        Key::SourcePort,
        Key::DestinationPort,
    ];
    // iptables leaves out a test for any address.
    let is_any = |values: &Ranges| matches!(values.spans(), [(0, last)] if *last >= u32::MAX.into());
    keys.map(|key| {
        Some(rule.listed(key))
            .filter(|values| !is_any(values))
            .unwrap_or_default()
    })
}

/// The chain of `table` that holds such a rule, if this is its table.
pub fn chain_for(table: &Table, placed: &Placed) -> Option<usize> {
    let Placed { site, opening } = placed;
    let is_live = table.origin == Origin::Kernel;
    let is_right_time = matches!(site, Site::Ufw { .. }) || site.is_for_boot() != is_live;
    if !is_right_time || !table.sees(opening.family) {
        return None;
    }
    match site {
        Site::Firewalld { .. } if opening.way != Direction::In || opening.part != Part::Requests => None,
        Site::Firewalld { zone, position, .. } => {
            let part = match position {
                _ if !is_live => "allow",
                Position::Last => "post",
                _ => "pre",
            };
            table
                .position(&format!("filter_IN_{zone}_{part}"))
                .or(table.position(&format!("IN_{zone}_{part}")))
        }
        Site::Ufw { .. } if matches!(table.origin, Origin::File(_)) => None,
        Site::Ufw { .. } => table.position(&format!("{}-user-{}", ufw::stem(opening.family), ufw::way(opening.way))),
        Site::Nftables {
            family,
            table: name,
            chain,
            ..
        } => {
            let is_here = table.backend == Backend::Nftables && table.family == *family && table.name == *name;
            table.position(chain).filter(|_| is_here)
        }
        Site::Iptables {
            backend,
            table: name,
            chain,
            ..
        } => table
            .position(chain)
            .filter(|_| table.backend == *backend && table.name == *name),
    }
}

fn bears_our_comment(rule: &Rule, placed: &Placed) -> bool {
    match placed.site {
        Site::Nftables { .. } => rule.comment == Some(placed.opening.nft_comment()),
        Site::Iptables { .. } => rule.comment.as_deref() == Some(COMMENT),
        Site::Firewalld { .. } | Site::Ufw { .. } => true,
    }
}

/// A line of `iptables-save` that is a rule of ours, however it is spelled.
pub struct IptablesLine {
    chain: String,
    traffic: [Ranges; 5],
}

impl IptablesLine {
    pub fn parse(line: &str, family: Family) -> Option<Self> {
        if !line.contains(COMMENT) {
            return None;
        }
        let chain = line
            .split_whitespace()
            .skip_while(|word| !word.starts_with('-'))
            .nth(1)?;
        let text = format!("*filter\n:{chain} -\n{line}");
        let tables = iptables::tables(&text, Backend::IptablesNft, &Origin::Kernel, family, &Ipsets::default()).ok()?;
        let rule = tables.first()?.chains.iter().find_map(|chain| chain.rules.first())?;
        let is_ours = rule.comment.as_deref() == Some(COMMENT) && rule.plain_action() == Some(Action::Accept);
        is_ours.then(|| Self {
            chain: chain.to_owned(),
            traffic: traffic(rule),
        })
    }

    pub fn is(&self, chain: &str, opening: &Opening) -> bool {
        self.chain == chain && self.traffic == traffic(&opening.as_rule())
    }
}

/// Where the rules of a ledger stand. That includes what a boot has loaded from its saved rules, and what the owner has
/// saved of its live ones.
pub fn find(rules: &Ruleset, owned: &BTreeSet<Placed>) -> BTreeMap<Placed, Vec<Spot>> {
    let mut by_chain = BTreeMap::<_, HashMap<_, Vec<Placed>>>::new();
    let loaded: Vec<_> = owned.iter().filter_map(Placed::live_twin).collect();
    let is_saved: BTreeSet<_> = loaded.iter().map(Placed::identity).collect();
    for (position, table) in rules.tables.iter().enumerate() {
        let unsaved = owned.iter().filter(|placed| !is_saved.contains(&placed.identity()));
        let saved_by_owner: Vec<_> = match &table.origin {
            Origin::File(path) => unsaved.filter_map(|placed| placed.saved_twin(path)).collect(),
            _ => Vec::new(),
        };
        for placed in owned.iter().chain(&loaded).chain(&saved_by_owner) {
            if let Some(chain) = chain_for(table, placed) {
                let by_traffic = by_chain.entry((position, chain)).or_default();
                by_traffic
                    .entry(traffic(&placed.opening.as_rule()))
                    .or_default()
                    .push(placed.clone());
            }
        }
    }
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for ((table, chain), by_traffic) in by_chain {
        let chain_rules = rules.tables[table].chains[chain].rules.iter().enumerate();
        for (index, rule) in chain_rules.filter(|(_, rule)| rule.plain_action() == Some(Action::Accept)) {
            let candidates = by_traffic.get(&traffic(rule)).into_iter().flatten();
            for placed in candidates.filter(|placed| bears_our_comment(rule, placed)) {
                found.entry(placed.clone()).or_default().push(Spot {
                    table,
                    chain,
                    rule: Some(index),
                });
            }
        }
    }
    found
}

impl Ruleset {
    pub fn mark_as_ours<'a>(&mut self, spots: impl IntoIterator<Item = &'a Spot>) {
        spots
            .into_iter()
            .for_each(|spot| self.edit(spot, |rule| rule.is_ours = true));
    }

    /// The rules keep their places, and do nothing.
    pub fn disable<'a>(&mut self, spots: impl IntoIterator<Item = &'a Spot>) {
        spots
            .into_iter()
            .for_each(|spot| self.edit(spot, |rule| rule.steps.clear()));
    }

    fn edit(&mut self, spot: &Spot, edit: impl FnOnce(&mut Rule)) {
        if let Some(index) = spot.rule {
            edit(&mut self.tables[spot.table].chains[spot.chain].rules[index]);
        }
    }

    pub fn has_rules_of_ours(&self) -> bool {
        self.tables
            .iter()
            .flat_map(|table| &table.chains)
            .flat_map(|chain| &chain.rules)
            .any(|rule| rule.is_ours)
    }
}
