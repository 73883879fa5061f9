//! The record of the firewall rules that are ours, which alone we may remove.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::firewall::rules::ours;
use crate::firewall::rules::ruleset::Ruleset;
use crate::firewall::rules::site::Placed;
use crate::host::stored;

pub const LEDGER: &str = "/var/lib/joinwright/firewall.json";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Ledger {
    format: u32,
    rules: BTreeSet<Placed>,
}

pub fn read() -> Result<BTreeSet<Placed>> {
    Ok(stored::read::<Ledger>(LEDGER, FORMAT)?
        .map(|ledger| ledger.rules)
        .unwrap_or_default())
}

pub fn to_json(rules: &BTreeSet<Placed>) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec_pretty(&Ledger {
        format: FORMAT,
        rules: rules.clone(),
    })?)
}

/// Marks the rules that are ours. A damaged ledger marks none, and is for `apply` to report.
pub fn marked(mut rules: Ruleset) -> Ruleset {
    let found = ours::find(&rules, &read().unwrap_or_default());
    rules.mark_as_ours(found.values().flatten());
    rules
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ledger_of_format_1_opens() {
        let ledger: Ledger = stored::parse(include_bytes!("../../../tests/stored/firewall-1.json"), FORMAT).unwrap();
        let shown: Vec<_> = ledger
            .rules
            .iter()
            .map(|rule| format!("{}: {}", rule.site, rule.opening))
            .collect();
        let wanted = [
            "firewalld's permanent zone trusted: a rule that blocks 2379-2380/tcp from 10.244.0.0/16",
            "ufw: forwarding from 10.244.0.0/16",
            "/etc/nftables.conf, for nftables table inet filter, chain output: replies to 10250/tcp from 192.0.2.11",
            "iptables-nft table filter, chain OUTPUT: IP protocol 4 to 192.0.2.0/24",
        ];
        assert_eq!(shown, wanted);
    }
}
