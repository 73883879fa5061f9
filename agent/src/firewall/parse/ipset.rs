//! The sets that iptables rules name, from the text that `ipset save` prints.

use std::collections::HashMap;

use super::values;
use crate::firewall::rules::ruleset::{Key, Test};

#[derive(Debug, Default)]
pub struct Ipsets(HashMap<String, Set>);

#[derive(Debug, Default)]
struct Set {
    /// What an entry is made of, such as `ip,port`.
    parts: String,
    entries: Vec<String>,
}

impl Ipsets {
    /// A set that `rules` add to, or that has exceptions, is left out, and so is unknown.
    pub fn parse(saved: &str, rules: &str) -> Self {
        let mut sets = HashMap::new();
        for line in saved.lines() {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["create", name, kind, ref options @ ..] if !options.iter().any(|it| it.ends_with("mask")) => {
                    let parts = kind.split_once(':').unwrap_or_default().1.to_owned();
                    sets.insert(
                        name.to_owned(),
                        Set {
                            parts,
                            entries: Vec::new(),
                        },
                    );
                }
                ["add", name, _, ref options @ ..] if options.contains(&"nomatch") => drop(sets.remove(name)),
                ["add", name, entry, ..] => sets
                    .get_mut(name)
                    .into_iter()
                    .for_each(|set| set.entries.push(entry.into())),
                _ => {}
            }
        }
        sets.retain(|name, _| !rules.contains(&format!("--add-set {name} ")));
        Self(sets)
    }

    /// `sides` says for each part whether it is the packet's source or its destination, as in `dst,dst`.
    pub fn test(&self, name: &str, sides: &str) -> Test {
        let Some(set) = self.0.get(name) else {
            return Test::Unknown;
        };
        let part = |kind: &str, side: &str, values: &[&str]| {
            let (address, port) = match side {
                "src" => (Key::Source, Key::SourcePort),
                _ => (Key::Destination, Key::DestinationPort),
            };
            let one_port = |value: &&str| {
                let (protocol, number) = value.split_once(':').unwrap_or(("", value));
                let protocol =
                    values::number(protocol, values::PROTOCOLS).map_or(Test::Always(true), |it| Key::Protocol.is(it));
                Test::All(vec![
                    protocol,
                    values::plain_number(number).map_or(Test::Unknown, |number| port.is(number)),
                ])
            };
            match kind {
                "ip" | "net" => {
                    let spans = values.iter().map(|value| Some(values::addresses(value)?.1));
                    spans
                        .collect::<Option<_>>()
                        .map_or(Test::Unknown, |spans| address.within(spans))
                }
                "port" => Test::Any(values.iter().map(one_port).collect()),
                _ => Test::Unknown,
            }
        };
        let shape: Vec<_> = set.parts.split(',').zip(sides.split(',')).collect();
        match shape[..] {
            _ if set.entries.is_empty() || shape.len() < set.parts.split(',').count() => Test::Always(false),
            [(kind, side)] => part(kind, side, &set.entries.iter().map(String::as_str).collect::<Vec<_>>()),
            _ => {
                let entry = |entry: &String| {
                    Test::All(
                        shape
                            .iter()
                            .zip(entry.split(','))
                            .map(|((kind, side), it)| part(kind, side, &[it]))
                            .collect(),
                    )
                };
                Test::Any(set.entries.iter().map(entry).collect())
            }
        }
    }
}
