//! etcd's effective settings, each with the location at which it was set.

use std::collections::{BTreeMap, BTreeSet};

use super::problem::ConfigProblem;
use crate::text_file::LocatedText;

/// etcd's default for `heartbeat-interval`.
pub const DEFAULT_HEARTBEAT_MS: u64 = 100;
/// etcd's default for `election-timeout`.
pub const DEFAULT_ELECTION_TIMEOUT_MS: u64 = 1000;

/// The settings that an etcd member runs with.
///
/// Each setting is stored under the name of its flag, even if a variable or the config file sets it.
#[derive(Debug, Clone, Default)]
pub struct EtcdConfig {
    pub(super) values: BTreeMap<String, LocatedText>,
    /// The settings that are given on the command line.
    pub(super) command_line_flags: BTreeSet<String>,
    pub(super) is_from_file: bool,
    /// Whether a file with more settings could not be read. If so, a setting that seems unset may be set there.
    pub may_have_unread_settings: bool,
    /// The problems that were found while loading the settings. `find_problems` also returns the problems in their
    /// values.
    pub problems: Vec<ConfigProblem>,
    /// Mistakes that have no effect, such as a flag that is given twice with the same value. They do not matter on a
    /// running node.
    pub harmless_problems: Vec<ConfigProblem>,
}

impl EtcdConfig {
    /// Whether the settings come from a YAML config file, and not from flags and variables.
    pub fn is_from_file(&self) -> bool {
        self.is_from_file
    }

    /// Whether an environment variable for this setting would take effect.
    pub fn can_set_by_variable(&self, flag: &str) -> bool {
        !self.is_from_file && !self.command_line_flags.contains(flag)
    }

    /// Returns every setting that is given, as its flag's name and its value.
    pub fn settings(&self) -> impl Iterator<Item = (&str, &LocatedText)> {
        self.values.iter().map(|(flag, value)| (flag.as_str(), value))
    }

    /// Returns a setting's value with its location. An empty value counts as unset.
    pub fn get(&self, flag: &str) -> Option<&LocatedText> {
        self.values.get(flag).filter(|value| !value.text.is_empty())
    }

    /// Returns a setting's value. An empty value counts as unset.
    pub fn text(&self, flag: &str) -> Option<&str> {
        self.get(flag).map(|value| value.text.as_str())
    }

    /// Returns the items of a comma-separated setting.
    pub fn list(&self, flag: &str) -> Vec<&str> {
        match self.text(flag) {
            Some(text) => text.split(',').map(str::trim).collect(),
            None => Vec::new(),
        }
    }

    /// Returns the member's name.
    pub fn name(&self) -> &str {
        self.text("name").unwrap_or("default")
    }

    /// Returns the data directory, which may be relative to etcd's working directory.
    pub fn data_dir(&self) -> String {
        match self.text("data-dir") {
            Some(data_dir) => data_dir.to_owned(),
            None => format!("{}.etcd", self.name()),
        }
    }

    /// Returns the heartbeat interval, or `None` if it is set to something that is not a number.
    pub fn heartbeat_ms(&self) -> Option<u64> {
        self.number_or_default("heartbeat-interval", DEFAULT_HEARTBEAT_MS)
    }

    /// Returns the election timeout, or `None` if it is set to something that is not a number.
    pub(super) fn election_timeout_ms(&self) -> Option<u64> {
        self.number_or_default("election-timeout", DEFAULT_ELECTION_TIMEOUT_MS)
    }

    fn number_or_default(&self, flag: &str, default: u64) -> Option<u64> {
        match self.text(flag) {
            Some(text) => text.parse().ok(),
            None => Some(default),
        }
    }
}
