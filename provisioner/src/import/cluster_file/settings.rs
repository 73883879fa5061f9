//! The settings of the cluster file, after one value has been chosen for each key and before they are written as YAML.

use std::collections::BTreeMap;

use joinwright_model::report::Status::{Fail, Warn};
use joinwright_model::text_file::FileLocation;
use serde_yaml::Value as Yaml;

use crate::import::findings::{ASSUMED, Findings, MISSING};
use crate::import::state::Candidate;
use crate::import::state::keys::{Key, parse_key};
use crate::yaml::MISSING_PLACEHOLDER;

/// All settings of the cluster file.
pub struct Draft {
    /// The settings that are not under `nodes`.
    pub cluster: Settings,
    pub nodes: Vec<Settings>,
}

/// One part of a `Draft`.
#[derive(Clone, Copy)]
pub enum DraftPart {
    Cluster,
    /// The node at this position in `Draft::nodes`.
    Node(usize),
}

impl Draft {
    pub fn part(&self, part: DraftPart) -> &Settings {
        match part {
            DraftPart::Cluster => &self.cluster,
            DraftPart::Node(index) => &self.nodes[index],
        }
    }

    pub fn part_mut(&mut self, part: DraftPart) -> &mut Settings {
        match part {
            DraftPart::Cluster => &mut self.cluster,
            DraftPart::Node(index) => &mut self.nodes[index],
        }
    }
}

/// The value of one key.
pub struct Setting {
    pub value: Yaml,
    /// The file and line that the value came from. It is `None` for a value that `import` filled in.
    pub location: Option<FileLocation>,
    /// A comment to write after the value.
    pub comment: Option<String>,
}

impl Setting {
    /// Whether the value is `<missing>`.
    pub fn is_missing(&self) -> bool {
        self.value == MISSING_PLACEHOLDER
    }
}

/// The settings of the cluster, or of one node. Most methods take a dotted key, such as `etcd.token`.
pub struct Settings {
    pub by_key: BTreeMap<Key, Setting>,
}

impl Settings {
    /// Creates the settings from the value that was chosen for each key among those in the input files.
    pub fn from_chosen(chosen: BTreeMap<Key, Candidate>) -> Self {
        let mut by_key = BTreeMap::new();
        for (key, candidate) in chosen {
            let setting = Setting {
                value: candidate.value,
                location: Some(candidate.location),
                comment: None,
            };
            by_key.insert(key, setting);
        }
        Self { by_key }
    }

    pub fn get(&self, dotted_key: &str) -> Option<&Setting> {
        self.by_key.get(&parse_key(dotted_key))
    }

    pub fn get_mut(&mut self, dotted_key: &str) -> Option<&mut Setting> {
        self.by_key.get_mut(&parse_key(dotted_key))
    }

    /// Returns a key's value, if it is a string.
    pub fn text(&self, dotted_key: &str) -> Option<&str> {
        self.get(dotted_key)?.value.as_str()
    }

    /// Sets a value that does not come from an input file.
    pub fn set(&mut self, dotted_key: &str, value: impl Into<Yaml>, comment: Option<&str>) {
        let setting = Setting {
            value: value.into(),
            location: None,
            comment: comment.map(str::to_owned),
        };
        self.by_key.insert(parse_key(dotted_key), setting);
    }

    pub fn remove(&mut self, dotted_key: &str) -> Option<Setting> {
        self.by_key.remove(&parse_key(dotted_key))
    }

    /// Removes a key and all keys below it.
    pub fn remove_subtree(&mut self, dotted_key: &str) {
        let prefix = parse_key(dotted_key);
        self.by_key.retain(|key, _| !key.starts_with(&prefix));
    }

    /// If a key has no value, marks it `<missing>` and reports it. `hint` tells the user what to fill in.
    pub fn write_placeholder_if_unset(&mut self, dotted_key: &str, hint: &str, findings: &mut Findings) {
        let no_key_prefix = "";
        self.write_node_placeholder_if_unset(no_key_prefix, dotted_key, hint, findings);
    }

    /// Like `write_placeholder_if_unset`, but the finding has `key_prefix`, such as `cp1's `, before the key.
    pub fn write_node_placeholder_if_unset(
        &mut self,
        key_prefix: &str,
        dotted_key: &str,
        hint: &str,
        findings: &mut Findings,
    ) {
        if self.get(dotted_key).is_none() {
            findings.add(MISSING, Fail, format!("{key_prefix}{dotted_key}"), hint);
            self.set(dotted_key, MISSING_PLACEHOLDER, Some(hint));
        }
    }

    /// If a key has no value, sets it to `value` and warns of the assumption. `reason` is written after "because".
    pub fn assume_if_unset(&mut self, dotted_key: &str, value: &str, reason: &str, findings: &mut Findings) {
        if self.get(dotted_key).is_none() {
            findings.add(ASSUMED, Warn, dotted_key, format!("{value}, because {reason}"));
            self.set(dotted_key, value, Some(&format!("assumed, because {reason}")));
        }
    }
}
