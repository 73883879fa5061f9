//! Groups the changes of all nodes by setting and by file, and formats them.

use std::collections::{BTreeMap, BTreeSet};

use joinwright_model::names::NodeName;
use serde::Serialize;

use super::node_changes::{NodeChanges, ValueChange};
use crate::node_list;

/// What `render --diff` prints before the diffs, and the field `summary` of its JSON.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ChangeSummary {
    settings: Vec<ChangedSetting>,
    pub(super) added_nodes: BTreeSet<NodeName>,
    pub(super) removed_nodes: BTreeSet<NodeName>,
    /// The nodes that have no usable previous bundle in the output folder. `settings` may lack some of their changes.
    pub(super) uncompared_nodes: BTreeSet<NodeName>,
    other_files: Vec<ChangedFile>,
    /// The number of nodes in the cluster file.
    #[serde(skip)]
    node_count: usize,
}

/// A setting that changes in the same way on one or more nodes.
#[derive(Serialize)]
struct ChangedSetting {
    key: String,
    /// The old and new values. `None` if they are left out, for example because they could hold a secret.
    #[serde(flatten)]
    values: Option<ValueChange>,
    nodes: Vec<NodeName>,
}

/// A file with a difference that no listed setting accounts for.
#[derive(Serialize)]
struct ChangedFile {
    file: String,
    /// Empty for a file that belongs to no single node.
    nodes: Vec<NodeName>,
}

impl ChangeSummary {
    pub(super) fn new(node_count: usize) -> Self {
        Self {
            node_count,
            ..Self::default()
        }
    }

    /// Adds the nodes' changes, with one entry for all the nodes that share a change.
    pub(super) fn add_node_changes(&mut self, changes_by_node: BTreeMap<NodeName, NodeChanges>) {
        let mut nodes_by_setting: BTreeMap<_, Vec<NodeName>> = BTreeMap::new();
        let mut nodes_by_file: BTreeMap<_, Vec<NodeName>> = BTreeMap::new();
        for (node, changes) in changes_by_node {
            for setting in changes.settings {
                nodes_by_setting.entry(setting).or_default().push(node.clone());
            }
            for file in changes.other_files {
                nodes_by_file.entry(file).or_default().push(node.clone());
            }
        }

        for ((key, values), nodes) in nodes_by_setting {
            self.settings.push(ChangedSetting { key, values, nodes });
        }
        for (file, nodes) in nodes_by_file {
            self.other_files.push(ChangedFile { file, nodes });
        }
    }

    /// Adds a changed file that belongs to no single node.
    pub fn add_shared_file(&mut self, file: String) {
        let nodes = Vec::new();
        self.other_files.push(ChangedFile { file, nodes });
    }

    /// Whether the summary lists nothing.
    pub fn is_empty(&self) -> bool {
        self.settings.is_empty()
            && self.added_nodes.is_empty()
            && self.removed_nodes.is_empty()
            && self.uncompared_nodes.is_empty()
            && self.other_files.is_empty()
    }

    /// Formats the summary. It ends with an empty line, unless it lists nothing.
    pub fn to_text(&self) -> String {
        let mut text = String::new();
        if !self.settings.is_empty() {
            text += "Settings that change:\n";
        }
        for ChangedSetting { key, values, nodes } in &self.settings {
            let nodes = self.describe_nodes(nodes.iter());
            text += &match values {
                Some(ValueChange { old, new }) => format!("  {key}: {old} -> {new} ({nodes})\n"),
                None => format!("  {key}: {nodes}\n"),
            };
        }

        for (label, nodes) in [
            ("Nodes added", &self.added_nodes),
            ("Nodes removed", &self.removed_nodes),
        ] {
            if !nodes.is_empty() {
                text += &format!("{label}: {}\n", node_list::abbreviate(nodes.iter()));
            }
        }
        if !self.uncompared_nodes.is_empty() {
            text += &format!(
                "More may change on {}: the output folder has no intact previous bundle to compare with.\n",
                self.describe_nodes(self.uncompared_nodes.iter())
            );
        }

        if !self.other_files.is_empty() {
            text += "Other changes, by file:\n";
        }
        for ChangedFile { file, nodes } in &self.other_files {
            if nodes.is_empty() {
                text += &format!("  {file}\n");
            } else {
                text += &format!("  {file}: {}\n", self.describe_nodes(nodes.iter()));
            }
        }

        if !text.is_empty() {
            text += "\n";
        }
        text
    }

    fn describe_nodes<'a>(&self, nodes: impl ExactSizeIterator<Item = &'a NodeName>) -> String {
        if nodes.len() == self.node_count && self.node_count > 1 {
            format!("all {} nodes", self.node_count)
        } else {
            node_list::abbreviate(nodes)
        }
    }
}
