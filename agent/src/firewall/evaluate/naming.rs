//! A rule in the terms of whoever manages it.

use super::outcome::Stop;
use crate::firewall::parse::ufw;
use crate::firewall::rules::packets::Spot;
use crate::firewall::rules::ruleset::{Backend, Fate, Origin, Ruleset, Table};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Manager<'a> {
    /// With no zone, a policy or firewalld's own frame decides.
    Firewalld {
        zone: Option<&'a str>,
    },
    Ufw,
    Nobody,
}

/// The zone or policy that a chain of firewalld's is named after, with any ending such as `_deny`.
fn subject(chain: &str) -> Option<&str> {
    let chain = chain.strip_prefix("filter_").unwrap_or(chain);
    ["IN_", "FWD_", "FWDI_", "OUT_"]
        .iter()
        .find_map(|start| chain.strip_prefix(start))
}

/// The zone whose rules start at this chain.
pub fn zone_of(table: &Table, chain: usize) -> Option<&str> {
    let name = &table.chains[chain].name;
    // The iptables backend does not mark policies, and this one is on every host.
    let zone = subject(name).filter(|zone| !zone.starts_with("policy_") && *zone != "allow-host-ipv6")?;
    table.position(&format!("{name}_allow")).map(|_| zone)
}

impl Ruleset {
    pub fn manager(&self, stop: &Stop) -> Manager<'_> {
        let table = &self.tables[stop.spot.table];
        let chain = table.chains[stop.spot.chain].name.as_str();
        let zone = stop.zone.and_then(|chain| zone_of(table, chain));
        let is_of_ufw = chain.starts_with("ufw") || stop.spot.rule.is_none();
        if table.name == "firewalld" || zone.is_some() {
            Manager::Firewalld {
                zone: zone.filter(|_| !chain.contains("_policy_")),
            }
        } else if is_of_ufw && ufw::runs(table) && !matches!(table.origin, Origin::File(_)) {
            Manager::Ufw
        } else {
            Manager::Nobody
        }
    }

    /// The table, chain and rule.
    pub fn locate(&self, spot: Spot) -> String {
        let table = &self.tables[spot.table];
        let chain = &table.chains[spot.chain];
        let place = match (&table.origin, table.backend) {
            (Origin::FirewalldFiles, Backend::Nftables) => "firewalld's permanent settings".to_owned(),
            (_, Backend::Nftables) => format!("nftables table {} {}, chain {}", table.family, table.name, chain.name),
            (_, backend) => {
                let program = backend.name().replace("ip", &table.family);
                format!("{program} table {}, chain {}", table.name, chain.name)
            }
        };
        let rule = match spot.rule.map(|index| (index, &chain.rules[index])) {
            None => "policy drop".to_owned(),
            Some((_, rule)) if table.origin == Origin::FirewalldFiles => rule.text.clone(),
            Some((index, rule)) => {
                let number = match rule.handle.filter(|_| table.origin == Origin::Kernel) {
                    Some(handle) => format!("handle {handle}"),
                    None => format!("rule {}", index + 1),
                };
                if rule.text.is_empty() {
                    number
                } else {
                    format!("{number} `{}`", shortened(&rule.text))
                }
            }
        };
        let file = if let Origin::File(path) = &table.origin {
            format!(", from {path}")
        } else {
            String::new()
        };
        format!("{place}, {rule}{file}")
    }

    /// Such as "rejected by firewalld zone public (nftables table ...)".
    pub fn describe(&self, stop: &Stop) -> String {
        let (table, place) = (&self.tables[stop.spot.table], self.locate(stop.spot));
        let chain = &table.chains[stop.spot.chain];
        let who = match self.manager(stop) {
            Manager::Firewalld { zone: Some(zone) } => format!("firewalld zone {zone} ({place})"),
            Manager::Firewalld { zone: None } => match subject(&chain.name).and_then(|it| it.strip_prefix("policy_")) {
                Some(policy) => {
                    let bare = ["_pre", "_deny", "_post"]
                        .iter()
                        .find_map(|ending| policy.strip_suffix(ending));
                    format!("firewalld policy {} ({place})", bare.unwrap_or(policy))
                }
                None => format!("firewalld ({place})"),
            },
            Manager::Ufw => {
                let rule = stop.spot.rule.map(|index| chain.rules[index].text.as_str());
                format!(
                    "{} ({place})",
                    ufw::in_its_words(&table.chains[stop.base].name, &chain.name, rule)
                )
            }
            Manager::Nobody => place,
        };
        let verb = match stop.fate {
            Fate::Dropped => "dropped",
            Fate::Rejected => "rejected",
            Fate::Diverted => "diverted",
        };
        format!("{verb} by {who}")
    }
}

/// A rule may hold a long set.
fn shortened(text: &str) -> String {
    const LONGEST: usize = 200;
    text.char_indices()
        .nth(LONGEST)
        .map_or_else(|| text.to_owned(), |(at, _)| format!("{} ...", &text[..at]))
}
