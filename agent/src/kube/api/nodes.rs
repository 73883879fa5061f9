//! Reads Nodes and their Leases.

use joinwright_model::versions::Version;

use super::request::{get_object, list_table_rows};
use crate::host::network::https::HttpClient;
use crate::host::network::request_error::RequestError;
use crate::kube::json::string_or_empty;
use crate::kube::objects::{Lease, Node};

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

/// Gets the Lease of the Node `name`. Returns `None` if it does not exist.
pub async fn get_lease(client: &HttpClient, name: &str) -> Result<Option<Lease>, RequestError> {
    let path = format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{name}");
    let object = get_object(client, &path).await?;
    Ok(object.as_ref().map(Lease::from_json))
}
