//! Finds the nodes that `verify` tests.

use std::net::IpAddr;

use anyhow::{Context, Result};
use joinwright_model::net::PerFamily;
use joinwright_model::plan::ClusterNode;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::ListParams;

use super::api::{ApiServer, call};
use crate::config::Cluster;

const NODES_PER_PAGE: u32 = 200;

/// Returns the listed nodes that run a kubelet, and then the pools' Nodes.
pub async fn list(cluster: &Cluster, api: &ApiServer) -> Result<Vec<ClusterNode>> {
    let mut nodes: Vec<_> = cluster.nodes.iter().map(|node| node.identity.clone()).collect();
    nodes.retain(|node| node.roles.runs_kubelet());
    if cluster.pools.is_empty() {
        return Ok(nodes);
    }

    let node_api = Api::<Node>::all(api.client.clone());
    let mut parameters = ListParams::default().limit(NODES_PER_PAGE);
    loop {
        let page = call(node_api.list(&parameters))
            .await
            .context("cannot list the Nodes")?;
        let workers = page.items.into_iter().filter_map(to_worker);
        nodes.extend(workers.filter(|node| cluster.is_pool_node(&node.name)));

        parameters.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if parameters.continue_token.is_none() {
            return Ok(nodes);
        }
    }
}

/// Returns `None` for a Node whose kubelet has not reported its addresses yet.
fn to_worker(node: Node) -> Option<ClusterNode> {
    let reported = node.status?.addresses?;
    let internal = reported.iter().filter(|address| address.type_ == "InternalIP");
    let addresses: Vec<IpAddr> = internal.filter_map(|address| address.address.parse().ok()).collect();
    Some(ClusterNode::worker(
        node.metadata.name?.parse().ok()?,
        PerFamily::try_from(addresses).ok()?,
    ))
}
