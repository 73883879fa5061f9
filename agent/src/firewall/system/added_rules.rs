//! The record of the firewall rules that joinwright added. joinwright never removes a rule that is not in this record.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::firewall::joinwright_rules;
use crate::firewall::rules::placement::PlacedRule;
use crate::firewall::rules::ruleset::Ruleset;
use crate::host::versioned_json;

/// The file that holds the record.
pub const ADDED_RULES_FILE: &str = "/var/lib/joinwright/firewall.json";
/// The version of the file's format.
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct AddedRulesFile {
    format: u32,
    rules: BTreeSet<PlacedRule>,
}

/// Reads the recorded rules. There are none if the file does not exist.
pub fn read() -> Result<BTreeSet<PlacedRule>> {
    let file = versioned_json::read::<AddedRulesFile>(ADDED_RULES_FILE, FORMAT)?;
    Ok(file.map(|file| file.rules).unwrap_or_default())
}

/// The content of a file that records `rules`.
pub fn to_json(rules: &BTreeSet<PlacedRule>) -> Result<Vec<u8>> {
    let file = AddedRulesFile {
        format: FORMAT,
        rules: rules.clone(),
    };
    Ok(serde_json::to_vec_pretty(&file)?)
}

/// Marks the rules of `ruleset` that joinwright added. If the record is damaged, this marks none, and leaves it to
/// `apply` to report the damage.
pub fn mark_recorded_rules(ruleset: &mut Ruleset) {
    let recorded = read().unwrap_or_default();
    let found = joinwright_rules::find(ruleset, &recorded);
    ruleset.mark_added_by_joinwright(found.values().flatten());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::stored_samples::assert_nothing_is_lost;

    #[test]
    fn a_stored_file_of_format_1_can_be_read() {
        let content = include_bytes!("../../../tests/stored/firewall-1.json");
        let file: AddedRulesFile = versioned_json::parse(content, FORMAT).unwrap();
        let descriptions: Vec<_> = file
            .rules
            .iter()
            .map(|placed| format!("{}: {}", placed.location, placed.rule))
            .collect();
        let expected = [
            "firewalld's permanent zone trusted: a rule that blocks 2379-2380/tcp from 10.244.0.0/16",
            "ufw: forwarding from 10.244.0.0/16",
            "/etc/nftables.conf, for nftables table inet filter, chain output: replies to 10250/tcp from 192.0.2.11",
            "iptables-nft table filter, chain OUTPUT: IP protocol 4 to 192.0.2.0/24",
        ];
        assert_eq!(descriptions, expected);
    }

    #[test]
    fn a_stored_file_with_rule_positions_is_read_whole() {
        let content = include_bytes!("../../../tests/stored/firewall-1-extended.json");
        let file: AddedRulesFile = versioned_json::parse(content, FORMAT).unwrap();
        assert_eq!(file.rules.len(), 5);

        // The rules are a set, so each is compared on its own.
        let stored: serde_json::Value = serde_json::from_slice(content).unwrap();
        for rule in stored["rules"].as_array().unwrap() {
            let parsed = file.rules.get(&PlacedRule::deserialize(rule).unwrap()).unwrap();
            assert_nothing_is_lost(rule.to_string().as_bytes(), parsed);
        }
    }
}
