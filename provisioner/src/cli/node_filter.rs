//! The `--node` flag, which limits a command to some of the nodes.

use anyhow::Result;
use joinwright_common::exit::bad_input;
use joinwright_model::names::NodeName;
use joinwright_model::plan::ClusterNode;
use joinwright_model::{InvalidValue, closest_match, did_you_mean_or};

use crate::config::Cluster;

#[derive(clap::Args)]
pub struct NodeFilter {
    /// Only this node, or with pool-NAME this pool; may be repeated
    #[arg(long = "node", value_name = "NAME", value_delimiter = ',')]
    names: Vec<NodeName>,
}

impl NodeFilter {
    /// Fails if `--node` names a node that the cluster file does not have.
    pub fn validate(&self, cluster: &Cluster) -> Result<()> {
        let Some(unknown) = self.names.iter().find(|name| !cluster.has_bundle(name)) else {
            return Ok(());
        };
        let nodes = cluster.nodes_and_pool_templates();
        let known: Vec<_> = nodes.map(|node| node.identity.name.as_str()).collect();
        let problem = format!("the cluster file has no node `{unknown}`");
        let advice = did_you_mean_or(
            closest_match(unknown.as_str(), &known),
            "Use a name from its `nodes` list.",
        );
        Err(bad_input(InvalidValue::new(problem, advice)))
    }

    /// Like [`Self::validate`], but also accepts the names of `pool_nodes`.
    pub fn validate_with_pool_nodes(&self, cluster: &Cluster, pool_nodes: &[ClusterNode]) -> Result<()> {
        let mut names = self.names.clone();
        names.retain(|name| pool_nodes.iter().all(|node| node.name != *name));
        Self { names }.validate(cluster)
    }

    /// Whether the command may apply to a node of a pool.
    pub fn may_include_pool_nodes(&self, cluster: &Cluster) -> bool {
        let is_for_pool = |name| cluster.pool_with_bundle(&cluster.bundle_name_of(name)).is_some();
        !cluster.pools.is_empty() && (self.includes_all() || self.names.iter().any(is_for_pool))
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
