//! Reads from the API server what a node needs to know about the cluster before it has joined.

use super::protocol::ClusterView;
use crate::host::network::https::HttpClient;
use crate::host::network::request_error::RequestError;
use crate::kube::api::{self, nodes};

impl ClusterView {
    /// Reads the Nodes `node_names`, without their labels and conditions, and the cluster's kubelet settings.
    pub async fn read(client: &HttpClient, node_names: &[String]) -> Result<Self, RequestError> {
        let mut nodes = Vec::new();
        for name in node_names {
            if let Some(mut node) = nodes::get_node(client, name).await? {
                node.labels.clear();
                node.conditions.clear();
                nodes.push(node);
            }
        }
        let kubelet = api::get_kubelet_config(client).await.ok();
        Ok(Self { nodes, kubelet })
    }
}
