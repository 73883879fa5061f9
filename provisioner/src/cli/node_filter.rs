//! The `--node` flag, which limits a command to some of the nodes.

use anyhow::Result;
use joinwright_common::exit::bad_input;
use joinwright_model::names::NodeName;
use joinwright_model::{InvalidValue, closest_match, did_you_mean_or};

use crate::config::Cluster;

#[derive(clap::Args)]
pub struct NodeFilter {
    /// Only this node; may be repeated
    #[arg(long = "node", value_name = "NAME", value_delimiter = ',')]
    names: Vec<NodeName>,
}

impl NodeFilter {
    /// Fails if `--node` names a node that the cluster file does not have.
    pub fn validate(&self, cluster: &Cluster) -> Result<()> {
        let Some(unknown) = self.names.iter().find(|name| cluster.node(name).is_none()) else {
            return Ok(());
        };
        let known: Vec<_> = cluster.nodes.iter().map(|node| node.identity.name.as_str()).collect();
        let problem = format!("the cluster file has no node `{unknown}`");
        let advice = did_you_mean_or(
            closest_match(unknown.as_str(), &known),
            "Use a name from its `nodes` list.",
        );
        Err(bad_input(InvalidValue::new(problem, advice)))
    }

    /// Whether `--node` was left out, which selects every node.
    pub fn includes_all(&self) -> bool {
        self.names.is_empty()
    }

    /// Whether the command applies to this node.
    pub fn includes(&self, node: &NodeName) -> bool {
        self.includes_all() || self.names.contains(node)
    }
}
