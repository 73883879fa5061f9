//! The client for the API server, and the requests with which the agent changes Nodes and pods.

use anyhow::{Result, anyhow};
use joinwright_common::x509::format_timestamp;
use joinwright_model::net::Endpoint;
use joinwright_model::plan::Labels;
use serde_json::{Value as Json, json};
use time::OffsetDateTime;

use super::api::nodes::node_path;
use super::objects::{Condition, Event, Node, Pod};
use crate::host::block_on;
use crate::host::network::https::{Credentials, HttpClient, HttpResponse};
use crate::host::network::request_error::RequestError;

/// An API server's address, and the credentials to use there. Each call opens a new connection.
pub struct ApiClient {
    pub endpoint: Endpoint,
    pub credentials: Credentials,
}

impl ApiClient {
    /// Connects, and runs `requests`. The outer error is a failure on this host. The inner one comes from the server or
    /// the network.
    pub fn call<T>(
        &self,
        requests: impl AsyncFnOnce(&HttpClient) -> Result<T, RequestError>,
    ) -> std::io::Result<Result<T, RequestError>> {
        block_on(async {
            let use_tls = true;
            let waits_if_busy = true;
            let connection =
                HttpClient::connect_with(&self.endpoint, use_tls, &self.credentials, waits_if_busy).await?;
            requests(&connection).await
        })
    }

    /// Like [`Self::call`], but with a single error. The message of a failed request starts with `error_prefix`.
    pub fn request<T>(
        &self,
        error_prefix: &str,
        requests: impl AsyncFnOnce(&HttpClient) -> Result<T, RequestError>,
    ) -> Result<T> {
        self.call(requests)?.map_err(|error| anyhow!("{error_prefix}: {error}"))
    }

    /// Marks the Node as unschedulable.
    pub fn cordon_node(&self, name: &str) -> Result<()> {
        let patch = json!({"spec": {"unschedulable": true}});
        self.patch_node("the Node cannot be cordoned", name, &patch)
    }

    /// Sets these labels on the Node, and keeps its other labels.
    pub fn label_node(&self, name: &str, labels: &Labels) -> Result<()> {
        let patch = json!({"metadata": {"labels": labels}});
        self.patch_node("the Node cannot be labelled", name, &patch)
    }

    /// Sets one annotation on the Node.
    pub fn annotate_node(&self, name: &str, key: &str, value: &str) -> Result<()> {
        let patch = json!({"metadata": {"annotations": {key: value}}});
        self.patch_node("the Node cannot be annotated", name, &patch)
    }

    fn patch_node(&self, error_prefix: &str, name: &str, patch: &Json) -> Result<()> {
        self.request(error_prefix, async |client| {
            require_success(&client.patch(&node_path(name), patch).await?)
        })
    }

    /// Deletes the Node if it still exists. Its UID must match, so that a newer Node of the same name is not deleted.
    pub fn delete_node(&self, node: &Node) -> Result<()> {
        let options = json!({"preconditions": {"uid": node.uid}});
        self.request("the Node cannot be deleted", async |client| {
            let reply = client.delete(&node_path(&node.name), &options).await?;
            if reply.status == 404 {
                return Ok(());
            }
            require_success(&reply)
        })
    }

    /// Evicts the pods that are not terminating already. Returns one line for each eviction that was refused.
    pub fn evict_pods(&self, pods: &[Pod]) -> Result<Vec<String>> {
        self.request("its pods cannot be evicted", async |client| {
            let mut refusals = Vec::new();
            for pod in pods.iter().filter(|pod| !pod.is_terminating) {
                if let Err(error) = evict_pod(client, pod).await {
                    refusals.push(format!("{pod}: {error}"));
                }
            }
            Ok(refusals)
        })
    }
}

/// Evicts the pod if it still exists. Its PodDisruptionBudget may refuse that.
async fn evict_pod(client: &HttpClient, pod: &Pod) -> Result<(), RequestError> {
    let path = format!("/api/v1/namespaces/{}/pods/{}/eviction", pod.namespace, pod.name);
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": pod.namespace, "name": pod.name},
    });
    let reply = client.post(&path, &eviction).await?;
    if reply.status == 404 {
        return Ok(());
    }
    require_success(&reply)
}

/// Adds or updates a condition in the Node's status. Its `lastTransitionTime` changes only if its status does.
pub async fn set_node_condition(client: &HttpClient, node: &Node, condition: &Condition) -> Result<(), RequestError> {
    let now = format_timestamp(OffsetDateTime::now_utc());
    let mut entry = json!(condition);
    entry["lastHeartbeatTime"] = json!(now);
    let previous = node.condition(&condition.kind);
    if previous.is_none_or(|previous| previous.status != condition.status) {
        entry["lastTransitionTime"] = json!(now);
    }

    let path = format!("{}/status", node_path(&node.name));
    let patch = json!({"status": {"conditions": [entry]}});
    require_success(&client.patch(&path, &patch).await?)
}

/// Creates an Event about the Node. The Event is named after its time, so a retry does not create a second one.
pub async fn create_node_event(client: &HttpClient, node_name: &str, event: &Event) -> Result<(), RequestError> {
    let body = json!({
        "metadata": {"name": format!("{node_name}.{:x}", event.time.unix_timestamp_nanos())},
        // The UID is the node's name, as in the kubelet's Events, because `kubectl describe` searches for that.
        "involvedObject": {"kind": "Node", "name": node_name, "uid": node_name},
        "type": if event.is_warning { "Warning" } else { "Normal" },
        "reason": event.reason,
        "message": event.message,
        "source": {"component": "joinwright-agent", "host": node_name},
        "firstTimestamp": format_timestamp(event.time),
        "lastTimestamp": format_timestamp(event.time),
        "count": 1,
    });
    let reply = client.post("/api/v1/namespaces/default/events", &body).await?;
    // A conflict means that an earlier attempt has created it.
    if reply.status == 409 {
        return Ok(());
    }
    require_success(&reply)
}

/// Fails unless the reply has a success status and a JSON body.
fn require_success(reply: &HttpResponse) -> Result<(), RequestError> {
    reply.json::<Json>()?;
    Ok(())
}
