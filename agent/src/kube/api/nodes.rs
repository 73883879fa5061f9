//! Reads Nodes and their Leases.

use std::net::IpAddr;

use joinwright_model::versions::Version;

use super::request::{TABLE_MEDIA_TYPE, get_object, list_objects, list_table_rows};
use crate::host::network::https::HttpClient;
use crate::host::network::request_error::RequestError;
use crate::kube::json::{elements, string_or_empty};
use crate::kube::objects::{Lease, Node};

const NODE_LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

/// The URL path of the Node `name`.
pub fn node_path(name: &str) -> String {
    format!("/api/v1/nodes/{name}")
}

/// Gets the Node `name`. Returns `None` if it does not exist.
pub async fn get_node(client: &HttpClient, name: &str) -> Result<Option<Node>, RequestError> {
    let object = get_object(client, &node_path(name)).await?;
    Ok(object.map(|object| Node::from_json(name, &object)))
}

/// Lists the names of all Nodes. It asks for a table, which is a hundredth of the size of the Nodes themselves.
pub async fn list_names(client: &HttpClient) -> Result<Vec<String>, RequestError> {
    // The paging parameters are appended after the `&`.
    let path = "/api/v1/nodes?includeObject=None&";
    list_table_rows(client, path, |row| Some(string_or_empty(&row["cells"][0]))).await
}

/// Lists the names of at most `limit` Nodes that have the role worker.
pub async fn list_some_workers(client: &HttpClient, limit: usize) -> Result<Vec<String>, RequestError> {
    let path = format!("/api/v1/nodes?includeObject=None&labelSelector=node-role.kubernetes.io/worker&limit={limit}");
    let table: serde_json::Value = client.get_with_accept(TABLE_MEDIA_TYPE, &path).await?.json()?;
    Ok(elements(&table["rows"])
        .map(|row| string_or_empty(&row["cells"][0]))
        .collect())
}

/// A row of `kubectl get nodes`.
pub struct NodeRow {
    pub name: String,
    pub is_ready: bool,
    pub kubelet_version: Version,
}

/// Lists each Node's state and version, from the same table.
pub async fn list_rows(client: &HttpClient) -> Result<Vec<NodeRow>, RequestError> {
    let parse = |row: &serde_json::Value| {
        let cell = |index: usize| string_or_empty(&row["cells"][index]);
        Some(NodeRow {
            name: cell(0),
            is_ready: cell(1).starts_with("Ready"),
            kubelet_version: Version::find_in(&cell(4))?,
        })
    };
    list_table_rows(client, "/api/v1/nodes?includeObject=None&", parse).await
}

/// A Node's name, state and primary address.
#[derive(Debug, Clone)]
pub struct NodeSummary {
    pub name: String,
    pub is_ready: bool,
    pub address: Option<IpAddr>,
}

/// Lists a summary of each Node, from the same table.
pub async fn list_summaries(client: &HttpClient) -> Result<Vec<NodeSummary>, RequestError> {
    let mut summaries = Vec::new();
    for_each_summary(client, |summary| summaries.push(summary)).await?;
    Ok(summaries)
}

/// Like [`list_summaries`], but keeps none of them.
pub async fn for_each_summary(client: &HttpClient, mut visit: impl FnMut(NodeSummary)) -> Result<(), RequestError> {
    let parse = |row: &serde_json::Value| {
        let cell = |index: usize| string_or_empty(&row["cells"][index]);
        visit(NodeSummary {
            name: cell(0),
            is_ready: cell(1).starts_with("Ready"),
            address: cell(5).parse().ok(),
        });
        Some(())
    };
    list_table_rows(client, "/api/v1/nodes?includeObject=None&", parse)
        .await
        .map(drop)
}

/// Passes the Lease of each Node to `visit`, with the Node's name.
pub async fn for_each_lease(client: &HttpClient, mut visit: impl FnMut(&str, Lease)) -> Result<(), RequestError> {
    let parse = |object: &serde_json::Value| {
        visit(&string_or_empty(&object["metadata"]["name"]), Lease::from_json(object));
        Some(())
    };
    list_objects(client, &format!("{NODE_LEASES}?"), parse).await.map(drop)
}

/// Gets the Lease of the Node `name`. Returns `None` if it does not exist.
pub async fn get_lease(client: &HttpClient, name: &str) -> Result<Option<Lease>, RequestError> {
    let path = format!("{NODE_LEASES}/{name}");
    let object = get_object(client, &path).await?;
    Ok(object.as_ref().map(Lease::from_json))
}
