//! Writes the imported settings as YAML with comments, and records which key each line holds.
//!
//! A `Key` is the path to a setting, such as `["etcd", "token"]`. A `Draft` holds all the imported settings.

use super::settings::{Draft, DraftPart, Setting};
use crate::import::state::keys::Key;
use crate::yaml::MISSING_PLACEHOLDER;
use crate::yaml::write::flow_style;

/// The order of keys within any map. Keys that are not listed follow in alphabetical order.
const KEY_ORDER: [&str; 12] = [
    "apiVersion",
    "name",
    "version",
    "endpoint",
    "kubernetes",
    "network",
    "mode",
    "address",
    "roles",
    "etcd",
    "nodes",
    "kubeadm",
];

/// The key that a line holds. A line that opens a map, such as `network:`, holds that map's key.
pub struct LineKey {
    /// Whether the key belongs to the whole cluster or to one node.
    pub part: DraftPart,
    pub key: Key,
}

/// The text of a cluster file, with the key of each line, so that a validation error can be traced to its setting.
#[derive(Default)]
pub struct ClusterFileText {
    pub text: String,
    line_keys: Vec<LineKey>,
}

impl ClusterFileText {
    /// Writes the cluster-wide settings, then the nodes, and last the section `kubeadm`.
    pub fn write(draft: &Draft) -> Self {
        let cluster_settings = || draft.cluster.by_key.iter();
        let mut output = Self::default();

        output.write_settings(
            DraftPart::Cluster,
            cluster_settings().filter(|(key, _)| key[0] != "kubeadm"),
        );
        if !draft.nodes.is_empty() {
            output.write_line("nodes:", DraftPart::Cluster, &["nodes".to_owned()]);
        }
        for (index, node) in draft.nodes.iter().enumerate() {
            output.write_settings(DraftPart::Node(index), node.by_key.iter());
        }
        output.write_settings(
            DraftPart::Cluster,
            cluster_settings().filter(|(key, _)| key[0] == "kubeadm"),
        );
        output
    }

    /// Returns the key in a line. Lines are counted from 1.
    pub fn key_in_line(&self, line: usize) -> Option<&LineKey> {
        self.line_keys.get(line.checked_sub(1)?)
    }

    /// Writes settings as nested maps. A node's settings become one item of the list `nodes`.
    fn write_settings<'a>(&mut self, part: DraftPart, settings: impl Iterator<Item = (&'a Key, &'a Setting)>) {
        let mut settings: Vec<_> = settings.collect();
        settings.sort_by_cached_key(|&(key, _)| sort_order(key));

        let mut is_first_line = true;
        let mut previous_key: &[String] = &[];
        for (key, setting) in settings {
            // The maps that this key shares with the previous one are open already.
            let value_depth = key.len() - 1;
            let first_new_depth = common_prefix_length(key, previous_key).min(value_depth);

            for depth in first_new_depth..=value_depth {
                let margin = match part {
                    DraftPart::Cluster => "",
                    DraftPart::Node(_) if is_first_line => "  - ",
                    DraftPart::Node(_) => "    ",
                };
                let indent = "  ".repeat(depth);
                let name = flow_style(&key[depth].as_str().into());
                let line = if depth == value_depth {
                    format!("{margin}{indent}{name}: {}", format_value(setting))
                } else {
                    format!("{margin}{indent}{name}:")
                };
                self.write_line(&line, part, &key[..=depth]);
                is_first_line = false;
            }
            previous_key = key;
        }
    }

    fn write_line(&mut self, line: &str, part: DraftPart, key: &[String]) {
        self.text.push_str(line);
        self.text.push('\n');
        self.line_keys.push(LineKey {
            part,
            key: key.to_vec(),
        });
    }
}

/// Returns a sort key that puts each level of nesting in the order of `KEY_ORDER`.
fn sort_order(key: &Key) -> Vec<(usize, &str)> {
    let mut order = Vec::new();
    for name in key {
        let position = KEY_ORDER.iter().position(|listed| listed == name);
        order.push((position.unwrap_or(KEY_ORDER.len()), name.as_str()));
    }
    order
}

fn common_prefix_length(first: &[String], second: &[String]) -> usize {
    first.iter().zip(second).take_while(|(a, b)| a == b).count()
}

/// Returns a setting's value on one line, followed by its comment if it has one.
fn format_value(setting: &Setting) -> String {
    // `flow_style` would put the placeholder in quotes.
    let value = if setting.is_missing() {
        MISSING_PLACEHOLDER.to_owned()
    } else {
        flow_style(&setting.value)
    };
    match &setting.comment {
        Some(comment) => format!("{value}  # {comment}"),
        None => value,
    }
}
