//! Parses the output of `ipset save`, and turns an iptables match on one of those sets into a condition.

use std::collections::HashMap;

use super::values::{PROTOCOLS, parse_address_span, parse_number, parse_number_or_name};
use crate::firewall::rules::condition::{Condition, PacketField};

/// The host's ipsets, by name.
#[derive(Debug, Default)]
pub struct Ipsets(HashMap<String, Ipset>);

#[derive(Debug)]
struct Ipset {
    /// What each entry is made of, such as `ip,port`.
    data_types: String,
    /// Such as `192.0.2.21,tcp:80`.
    entries: Vec<String>,
}

impl Ipsets {
    /// Parses `saved`, the output of `ipset save`. `rules` is the text of the iptables rules that use the sets.
    ///
    /// A set is left out if its entries alone do not show what it matches. That is so if it has a mask or a `nomatch`
    /// entry, and also if `rules` add to it. A match on such a set becomes `Condition::Unknown`.
    pub fn parse(saved: &str, rules: &str) -> Self {
        let mut sets = HashMap::new();
        for line in saved.lines() {
            let words: Vec<_> = line.split_whitespace().collect();
            match words.as_slice() {
                ["create", name, set_type, options @ ..] if !options.iter().any(|option| option.ends_with("mask")) => {
                    let (_, data_types) = set_type.split_once(':').unwrap_or_default();
                    let set = Ipset {
                        data_types: data_types.to_owned(),
                        entries: Vec::new(),
                    };
                    sets.insert((*name).to_owned(), set);
                }
                ["add", name, entry, options @ ..] => {
                    if options.contains(&"nomatch") {
                        sets.remove(*name);
                    } else if let Some(set) = sets.get_mut(*name) {
                        set.entries.push((*entry).to_owned());
                    }
                }
                _ => {}
            }
        }
        sets.retain(|name, _| !rules.contains(&format!("--add-set {name} ")));
        Self(sets)
    }

    /// The condition for `--match-set NAME SIDES`. `sides`, such as `dst,dst`, says for each part of an entry whether
    /// it is compared with the packet's source or its destination.
    pub fn to_condition(&self, name: &str, sides: &str) -> Condition {
        let Some(set) = self.0.get(name) else {
            return Condition::Unknown;
        };
        let data_types: Vec<_> = set.data_types.split(',').collect();
        let sides: Vec<_> = sides.split(',').collect();
        // The kernel matches nothing if the rule gives fewer sides than an entry has parts.
        if set.entries.is_empty() || sides.len() < data_types.len() {
            return Condition::Always(false);
        }

        if let [data_type] = data_types[..] {
            let entries: Vec<_> = set.entries.iter().map(String::as_str).collect();
            return match_any_value(data_type, sides[0], &entries);
        }
        let entries = set.entries.iter().map(|entry| match_entry(entry, &data_types, &sides));
        Condition::Any(entries.collect())
    }
}

/// Matches the packets that agree with every part of one entry.
fn match_entry(entry: &str, data_types: &[&str], sides: &[&str]) -> Condition {
    let mut parts = Vec::new();
    for ((value, data_type), side) in entry.split(',').zip(data_types).zip(sides) {
        parts.push(match_any_value(data_type, side, &[value]));
    }
    Condition::All(parts)
}

/// Matches the packets that have one of `values` as their source or destination, depending on `side`.
fn match_any_value(data_type: &str, side: &str, values: &[&str]) -> Condition {
    let is_source = side == "src";
    match data_type {
        "ip" | "net" => {
            let field = if is_source {
                PacketField::Source
            } else {
                PacketField::Destination
            };
            match values.iter().map(|value| parse_address_span(value)).collect() {
                Some(addresses) => field.within(addresses),
                None => Condition::Unknown,
            }
        }
        "port" => {
            let field = if is_source {
                PacketField::SourcePort
            } else {
                PacketField::DestinationPort
            };
            Condition::Any(values.iter().map(|value| match_port(field, value)).collect())
        }
        _ => Condition::Unknown,
    }
}

/// Matches a port such as `80`, or a protocol and a port such as `tcp:80`.
fn match_port(field: PacketField, value: &str) -> Condition {
    let (protocol, port) = value.split_once(':').unwrap_or(("", value));
    let has_protocol = match parse_number_or_name(protocol, PROTOCOLS) {
        Some(protocol) => PacketField::Protocol.equals(protocol),
        None => Condition::Always(true),
    };
    let has_port = match parse_number(port) {
        Some(port) => field.equals(port),
        None => Condition::Unknown,
    };
    Condition::All(vec![has_protocol, has_port])
}

#[cfg(test)]
mod tests {
    use crate::firewall::test_fixtures::{inbound_verdict, iptables_ruleset};

    const SAVED: &str = "create nodes hash:net family inet\nadd nodes 192.0.2.0/28\n\
                         create ports hash:ip,port\nadd ports 192.0.2.21,tcp:80";

    fn verdict(lines: &str) -> String {
        inbound_verdict(&iptables_ruleset(&format!("*filter\n{lines}\nCOMMIT"), SAVED), 80)
    }

    #[test]
    fn a_match_on_a_set_uses_its_entries() {
        let matching = "-A INPUT -m set --match-set nodes src -m set --match-set ports dst,dst -j DROP";
        assert!(verdict(matching).starts_with("dropped"));

        let not_matching =
            "-A INPUT -m set ! --match-set nodes src -j DROP\n-A INPUT -m set --match-set ports src,dst -j DROP";
        assert_eq!(verdict(not_matching), "open");
    }

    #[test]
    fn a_match_on_a_set_that_rules_add_to_is_uncertain() {
        let lines = "-A INPUT -j SET --add-set nodes src\n-A INPUT -m set --match-set nodes dst -j DROP";
        assert!(verdict(lines).starts_with("uncertain"));
    }

    #[test]
    fn a_match_on_an_unreadable_set_is_uncertain() {
        assert!(verdict("-A INPUT -m set --match-set unreadable src -j DROP").starts_with("uncertain"));
    }
}
