//! Prints the result of a render, as text or as JSON.

use std::collections::BTreeSet;

use anyhow::Result;
use joinwright_common::output::{print_stderr, with_schema_version};
use joinwright_model::names::NodeName;
use joinwright_model::pluralise;
use serde::Serialize;

use super::Arguments;
use crate::config::Cluster;
use crate::node_list;
use crate::output::summary::ChangeSummary;

/// What the command prints.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RenderResult<'a> {
    pub changed: bool,
    /// The lock file's count of the renders that have changed a bundle.
    pub generation: u64,
    pub output_dir: String,
    #[serde(rename = "needApply")]
    pub need_delivery: &'a BTreeSet<NodeName>,
    pub removed: &'a BTreeSet<NodeName>,
    pub notes: &'a [String],
    /// Only with `--diff`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<ChangeSummary>,
    /// Only with `--diff`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
}

impl RenderResult<'_> {
    /// Prints the result on stdout, and the notes on stderr.
    pub fn print(&self, arguments: &Arguments, cluster: &Cluster, bundle_count: usize) -> Result<()> {
        arguments.output.print_result(&with_schema_version(self), || {
            self.to_text(cluster, bundle_count, arguments.no_secrets)
        })?;
        for note in self.notes {
            print_stderr(&format!("note: {note}"));
        }
        Ok(())
    }

    fn to_text(&self, cluster: &Cluster, bundle_count: usize, has_placeholders: bool) -> String {
        let bundles = pluralise(bundle_count, "bundle");
        let folder = &self.output_dir;
        let mut text = if !self.changed {
            format!("No change: {bundles} in {folder}\n")
        } else if let (Some(summary), Some(diff)) = (&self.summary, &self.diff) {
            format!("{}{diff}Nothing was written.\n", summary.to_text())
        } else if has_placeholders {
            format!("Rendered {bundles} into {folder}, with placeholders for secrets\n")
        } else {
            format!("Rendered {bundles} into {folder} (generation {})\n", self.generation)
        };

        if !self.removed.is_empty() {
            let nodes = node_list::abbreviate(self.removed.iter());
            text += &format!("No longer in the cluster: {nodes}\n");
        }
        let is_pool = |name: &&NodeName| cluster.pool_with_bundle(name).is_some();
        let (pools, nodes): (Vec<_>, Vec<_>) = self.need_delivery.iter().partition(is_pool);
        if !nodes.is_empty() {
            let nodes = node_list::abbreviate(nodes.into_iter());
            let command = if self.generation > 1 {
                "`joinwright-agent converge` (before the join, `bootstrap`)"
            } else {
                "`joinwright-agent bootstrap`"
            };
            text += &format!("Run {command} with the new bundle on: {nodes}\n");
        }
        if !pools.is_empty() {
            let pools = node_list::abbreviate(pools.into_iter());
            text += &format!(
                "New bundle and seed for: {pools}. `joinwright status` shows whether their nodes need `converge`.\n"
            );
        }
        text
    }
}
