//! What the files say of each key of the cluster file, and what to believe where they differ.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use joinwright_common::diff::{showable, sounds_secret};
use joinwright_model::join;
use joinwright_model::report::Status::{Fail, Warn};
use joinwright_model::text_file::Place;
use serde_yaml::Value as Yaml;

use crate::import::findings::{DISAGREEMENT, Findings, PLACEHOLDER};
use crate::yaml::write::flow;

/// The way down from the top of the cluster file, or of a node.
pub type Key = Vec<String>;

pub fn key(dotted: &str) -> Key {
    dotted.split('.').map(str::to_owned).collect()
}

#[derive(Debug, Clone)]
pub struct Claim {
    pub value: Yaml,
    pub place: Place,
    /// It counts only where nothing else speaks.
    pub is_hint: bool,
}

#[derive(Debug, Default)]
pub struct Claims {
    by_key: BTreeMap<Key, Vec<Claim>>,
    /// Where to look for a value that no file gives.
    absences: BTreeMap<&'static str, String>,
}

pub fn is_placeholder(text: &str) -> bool {
    let is_bracketed = text
        .split('<')
        .skip(1)
        .any(|rest| rest.starts_with(char::is_alphabetic) && rest.contains('>'));
    let is_variable = text
        .split('$')
        .skip(1)
        .any(|rest| rest.starts_with(|it: char| it.is_ascii_uppercase() || "{(".contains(it)));
    is_bracketed
        || is_variable
        || text.contains("{{")
        || text.contains("{%")
        || text.to_ascii_uppercase().contains("CHANGEME")
}

fn any_text(value: &Yaml, fits: &impl Fn(&str) -> bool) -> bool {
    match value {
        Yaml::String(text) => fits(text),
        Yaml::Sequence(list) => list.iter().any(|item| any_text(item, fits)),
        Yaml::Mapping(map) => map.values().any(|item| any_text(item, fits)),
        _ => false,
    }
}

/// etcd's cluster token is a label.
fn may_be_secret(key: &Key, value: &Yaml) -> bool {
    let name = key.last().map_or("", String::as_str);
    let is_switch = value.is_bool() || ["true", "false"].iter().any(|word| value == word);
    let is_listed = |item: &Yaml| item["name"].as_str().is_some_and(sounds_secret);
    value.as_sequence().is_some_and(|list| list.iter().any(is_listed))
        || (sounds_secret(name) && !is_switch && *key != self::key("etcd.token"))
        || key
            .iter()
            .any(|part| ["extraEnvs", "staticPodURLHeader"].contains(&part.as_str()))
        || any_text(value, &|text| {
            showable(text.as_bytes()).as_deref() != Some(text) || (text.contains("://") && text.contains('?'))
        })
}

impl Claims {
    pub fn add(&mut self, key: Key, value: impl Into<Yaml>, place: &Place) {
        self.by_key.entry(key).or_default().push(Claim {
            value: value.into(),
            place: place.clone(),
            is_hint: false,
        });
    }

    pub fn say(&mut self, dotted: &str, value: impl Into<Yaml>, place: &Place) {
        self.add(key(dotted), value, place);
    }

    pub fn hint(&mut self, dotted: &str, value: impl Into<Yaml>, place: &Place) {
        self.by_key.entry(key(dotted)).or_default().push(Claim {
            value: value.into(),
            place: place.clone(),
            is_hint: true,
        });
    }

    pub fn explain_absence(&mut self, dotted: &'static str, why: String) {
        // It goes into a comment, which a line break would end.
        self.absences
            .entry(dotted)
            .or_insert(why.replace(char::is_control, " "));
    }

    pub fn why_absent(&self, dotted: &str) -> Option<String> {
        self.absences.get(dotted).cloned()
    }

    /// If any file says `close`, those that say `rough` mean the same.
    pub fn prefer(&mut self, dotted: &str, close: &str, rough: &str) {
        if let Some(claims) = self
            .by_key
            .get_mut(&key(dotted))
            .filter(|it| it.iter().any(|claim| claim.value == close))
        {
            claims.retain(|claim| claim.value != rough);
        }
    }

    /// Makes a claim of each hint that `conflicts` with one.
    pub fn promote(&mut self, dotted: &str, conflicts: impl Fn(&Yaml, &Yaml) -> bool) {
        let Some(claims) = self.by_key.get_mut(&key(dotted)) else {
            return;
        };
        let Some(firm) = claims.iter().find(|it| !it.is_hint).map(|it| it.value.clone()) else {
            return;
        };
        claims
            .iter_mut()
            .for_each(|claim| claim.is_hint &= !conflicts(&claim.value, &firm));
    }

    pub fn first(&self, dotted: &str) -> Option<&Claim> {
        self.by_key.get(&key(dotted))?.iter().min_by_key(|claim| claim.is_hint)
    }

    /// One claim for each key: the one that most files make, and of those the first. `owner` starts a key's label.
    pub fn settle(self, owner: &str, findings: &mut Findings) -> BTreeMap<Key, Claim> {
        let mut settled = BTreeMap::new();
        for (key, mut claims) in self.by_key {
            let label = format!("{owner}{}", key.join("."));
            claims.retain(|Claim { value, place, .. }| {
                if may_be_secret(&key, value) {
                    findings.left_out(place, format!("{label}, which may be secret"));
                } else if any_text(value, &is_placeholder) {
                    findings.add(PLACEHOLDER, Fail, place, format!("{label} is a placeholder"));
                } else {
                    return true;
                }
                false
            });
            let has_firm = claims.iter().any(|claim| !claim.is_hint);
            let mut by_value: BTreeMap<_, Vec<_>> = BTreeMap::new();
            for (order, claim) in claims.into_iter().filter(|claim| claim.is_hint != has_firm).enumerate() {
                by_value.entry(flow(&claim.value)).or_default().push((order, claim));
            }
            let mut ranked: Vec<_> = by_value.into_iter().collect();
            ranked.sort_by_key(|(_, claims)| (Reverse(claims.len()), claims[0].0));
            let Some(((shown, winners), others)) = ranked.split_first() else {
                continue;
            };
            for (other, claims) in others {
                let places = join(claims.iter().take(5).map(|(_, claim)| &claim.place), ", ");
                let what = format!(
                    "{label} is {other}, and {} has {shown}, which was taken",
                    winners[0].1.place
                );
                findings.add(DISAGREEMENT, if has_firm { Fail } else { Warn }, places, what);
            }
            settled.insert(key, winners[0].1.clone());
        }
        settled
    }
}
