//! A client for the API server. Every change that the agent makes in Kubernetes goes through it.

use anyhow::{Result, anyhow};
use joinwright_model::net::Endpoint;
use joinwright_model::plan::Labels;
use serde_json::json;

use super::api::nodes::{self, Node};
use super::api::pods::{self, Pod};
use crate::host::block_on;
use crate::host::network::https::{Client, Credentials, RequestError};

/// An API server's address, and who to be there. Each call opens a connection of its own.
pub struct ApiClient {
    pub endpoint: Endpoint,
    pub credentials: Credentials,
}

impl ApiClient {
    /// Connects, and runs `requests`. The outer error is this host's own; the inner one is the server's or the network's.
    pub fn call<T>(
        &self,
        requests: impl AsyncFnOnce(&Client) -> Result<T, RequestError>,
    ) -> std::io::Result<Result<T, RequestError>> {
        block_on(async {
            let connection = Client::connect(&self.endpoint, true, &self.credentials).await?;
            requests(&connection).await
        })
    }

    /// Like `call`, with one error, whose message starts with `failure`.
    pub fn request<T>(
        &self,
        failure: &str,
        requests: impl AsyncFnOnce(&Client) -> Result<T, RequestError>,
    ) -> Result<T> {
        self.call(requests)?.map_err(|error| anyhow!("{failure}: {error}"))
    }

    pub fn cordon_node(&self, name: &str) -> Result<()> {
        let patch = json!({"spec": {"unschedulable": true}});
        self.request("the Node cannot be cordoned", async |client| {
            nodes::patch(client, name, patch).await
        })
    }

    pub fn label_node(&self, name: &str, labels: &Labels) -> Result<()> {
        self.request("the Node cannot be labelled", async |client| {
            nodes::label(client, name, labels).await
        })
    }

    pub fn annotate_node(&self, name: &str, key: &str, value: &str) -> Result<()> {
        let patch = json!({"metadata": {"annotations": {key: value}}});
        self.request("the Node cannot be annotated", async |client| {
            nodes::patch(client, name, patch).await
        })
    }

    /// Deletes this very Node, and not a later one of the same name.
    pub fn delete_node(&self, node: &Node) -> Result<()> {
        self.request("the Node cannot be deleted", async |client| {
            nodes::delete(client, node).await
        })
    }

    /// Evicts the pods that are not terminating already. Returns one line for each eviction that was refused.
    pub fn evict_pods(&self, pods: &[Pod]) -> Result<Vec<String>> {
        self.request("its pods cannot be evicted", async |client| {
            let mut refusals = Vec::new();
            for pod in pods.iter().filter(|pod| !pod.is_ending) {
                if let Err(error) = pods::evict(client, pod).await {
                    refusals.push(format!("{pod}: {error}"));
                }
            }
            Ok(refusals)
        })
    }
}
