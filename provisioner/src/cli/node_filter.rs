//! Choosing nodes on the command line.

use anyhow::Result;
use joinwright_common::exit::bad_input;
use joinwright_model::names::NodeName;
use joinwright_model::{Invalid, closest, suggest};

use crate::config::Cluster;

#[derive(clap::Args)]
pub struct Chosen {
    /// Only this node; may be repeated
    #[arg(long = "node", value_name = "NAME", value_delimiter = ',')]
    names: Vec<NodeName>,
}

impl Chosen {
    pub fn check(&self, cluster: &Cluster) -> Result<()> {
        let Some(unknown) = self.names.iter().find(|name| cluster.node(name).is_none()) else {
            return Ok(());
        };
        let known: Vec<_> = cluster.nodes.iter().map(|node| node.peer.name.as_str()).collect();
        let advice = suggest(closest(unknown.as_str(), &known), "See `nodes`.");
        Err(bad_input(Invalid::new(
            format!("the cluster file has no node `{unknown}`"),
            advice,
        )))
    }

    pub fn is_all(&self) -> bool {
        self.names.is_empty()
    }

    pub fn has(&self, node: &NodeName) -> bool {
        self.is_all() || self.names.contains(node)
    }
}
