//! Lists pods, by node or by label.
//!
//! Each path ends in `&`, because `list_objects` appends the parameters for paging.

use super::request::list_objects;
use crate::host::network::https::HttpClient;
use crate::host::network::request_error::RequestError;
use crate::kube::objects::Pod;

/// Lists the pods of all namespaces that are bound to the Node `node_name`.
pub async fn list_on_node(client: &HttpClient, node_name: &str) -> Result<Vec<Pod>, RequestError> {
    let path = format!("/api/v1/pods?fieldSelector=spec.nodeName={node_name}&");
    list_objects(client, &path, |object| Some(Pod::from_json(object))).await
}

/// Lists the pods in `namespace` that match a label selector.
pub async fn list_by_selector(client: &HttpClient, namespace: &str, selector: &str) -> Result<Vec<Pod>, RequestError> {
    let path = format!("/api/v1/namespaces/{namespace}/pods?labelSelector={selector}&");
    list_objects(client, &path, |object| Some(Pod::from_json(object))).await
}
