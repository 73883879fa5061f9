//! Finding our own rules among those that a firewall lists.

use std::collections::{BTreeMap, HashMap};

use super::flow::Way;
use super::opening::{COMMENT, Part};
use super::packets::Spot;
use super::ranges::Ranges;
use super::ruleset::{Action, Backend, Key, Origin, Rule, Ruleset, Table};
use super::site::{Placed, Position, Site};
use super::ufw;

/// The addresses, protocol and ports of a rule. ufw and firewalld list our rules with no comment to know them by.
fn traffic(rule: &Rule) -> [Ranges; 5] {
    let keys = [Key::Source, Key::Destination, Key::Protocol, Key::SourcePort, Key::DestinationPort];
    // iptables leaves out a test for any address.
    let is_any = |values: &Ranges| matches!(values.spans(), [(0, last)] if *last >= u32::MAX.into());
    keys.map(|key| Some(rule.listed(key)).filter(|values| !is_any(values)).unwrap_or_default())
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
        Site::Firewalld { .. } if opening.way != Way::In || opening.part != Part::Requests => None,
        Site::Firewalld { zone, position, .. } => {
            let part = match position {
                _ if !is_live => "allow",
                Position::Last => "post",
                _ => "pre",
            };
            table.position(&format!("filter_IN_{zone}_{part}")).or(table.position(&format!("IN_{zone}_{part}")))
        }
        Site::Ufw { .. } if matches!(table.origin, Origin::File(_)) => None,
        Site::Ufw { .. } => {
            let way = match opening.way {
                Way::In | Way::Loopback => "input",
                Way::Out => "output",
                Way::Forward => "forward",
            };
            table.position(&format!("{}-user-{way}", ufw::stem(opening.family)))
        }
        Site::Nftables { family, table: name, chain, .. } => {
            let is_here = table.backend == Backend::Nftables && table.family == *family && table.name == *name;
            table.position(chain).filter(|_| is_here)
        }
        Site::Iptables { backend, table: name, chain, .. } => {
            table.position(chain).filter(|_| table.backend == *backend && table.name == *name)
        }
    }
}

fn bears_our_comment(rule: &Rule, placed: &Placed) -> bool {
    match placed.site {
        Site::Nftables { .. } => rule.comment == Some(placed.opening.nft_comment()),
        Site::Iptables { .. } => rule.comment.as_deref() == Some(COMMENT),
        Site::Firewalld { .. } | Site::Ufw { .. } => true,
    }
}

/// Where the rules of a ledger stand, and those that a boot has loaded from its saved ones.
pub fn find<'a>(rules: &Ruleset, owned: impl IntoIterator<Item = &'a Placed>) -> BTreeMap<Placed, Vec<Spot>> {
    let mut by_chain = BTreeMap::<_, HashMap<_, Vec<Placed>>>::new();
    for placed in owned.into_iter().flat_map(|placed| placed.live_twin().into_iter().chain([placed.clone()])) {
        for (position, table) in rules.tables.iter().enumerate() {
            if let Some(chain) = chain_for(table, &placed) {
                let by_traffic = by_chain.entry((position, chain)).or_default();
                by_traffic.entry(traffic(&placed.opening.as_rule())).or_default().push(placed.clone());
            }
        }
    }
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for ((table, chain), by_traffic) in by_chain {
        let chain_rules = rules.tables[table].chains[chain].rules.iter().enumerate();
        for (index, rule) in chain_rules.filter(|(_, rule)| rule.plain_action() == Some(Action::Accept)) {
            let candidates = by_traffic.get(&traffic(rule)).into_iter().flatten();
            for placed in candidates.filter(|placed| bears_our_comment(rule, placed)) {
                found.entry(placed.clone()).or_default().push(Spot { table, chain, rule: Some(index) });
            }
        }
    }
    found
}

impl Ruleset {
    pub fn mark_as_ours<'a>(&mut self, spots: impl IntoIterator<Item = &'a Spot>) {
        spots.into_iter().for_each(|spot| self.edit(spot, |rule| rule.is_ours = true));
    }

    /// The rules keep their places, and do nothing.
    pub fn disable<'a>(&mut self, spots: impl IntoIterator<Item = &'a Spot>) {
        spots.into_iter().for_each(|spot| self.edit(spot, |rule| rule.steps.clear()));
    }

    fn edit(&mut self, spot: &Spot, edit: impl FnOnce(&mut Rule)) {
        if let Some(index) = spot.rule {
            edit(&mut self.tables[spot.table].chains[spot.chain].rules[index]);
        }
    }

    pub fn has_rules_of_ours(&self) -> bool {
        self.tables.iter().flat_map(|table| &table.chains).flat_map(|chain| &chain.rules).any(|rule| rule.is_ours)
    }
}
