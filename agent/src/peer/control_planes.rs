//! Sends a request to the agents of all the control planes.
//!
//! A node asks them for what it has no permission to do itself, such as labelling its Node, or issuing the client
//! certificate with which its kubelet joins.

use anyhow::anyhow;
use futures_util::future::join_all;
use joinwright_model::names::Role;
use joinwright_model::plan::{ClusterNode, Plan};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::client::PeerClient;
use super::tls::AgentTls;
use crate::host::block_on;
use crate::host::network::request_error::RequestError;
use crate::retry::RetryError;

/// A client for the agents of the control planes in this host's bundle.
pub struct ControlPlanesClient<'a> {
    /// What this host's bundle says about its node and the cluster.
    pub plan: &'a Plan,
    pub tls: AgentTls,
    /// Whether to ask this node's own agent too, if this node is a control plane.
    pub includes_this_node: bool,
}

impl ControlPlanesClient<'_> {
    /// Sends the request to all the control planes concurrently, and returns the successful replies (at least one).
    ///
    /// If any control plane refuses (HTTP 403), the error is fatal, whatever the others reply. So a new bundle on one
    /// control plane is enough to revoke a node. If none replies successfully, the error is transient.
    pub fn request<T: DeserializeOwned>(&self, route: &str, body: &impl Serialize) -> Result<Vec<T>, RetryError> {
        let control_planes = self.nodes_to_ask();
        let requests = control_planes.iter().map(|peer| self.call(peer, route, body));
        let results = block_on(join_all(requests))?;
        Self::collect_replies(&control_planes, results)
    }

    /// Like [`Self::request`], but asks one control plane after another, until one replies or refuses.
    pub fn request_any<T: DeserializeOwned>(&self, route: &str, body: &impl Serialize) -> Result<T, RetryError> {
        let mut control_planes = self.nodes_to_ask();
        // A control plane starts with its own agent. The other nodes spread their requests.
        let first = match control_planes.iter().position(|peer| peer.name == self.plan.node.name) {
            Some(own_index) => own_index,
            None => self.plan.node.name.as_str().bytes().map(usize::from).sum::<usize>() % control_planes.len().max(1),
        };
        control_planes.rotate_left(first);

        let mut results = Vec::new();
        for peer in &control_planes {
            results.push(block_on(self.call(peer, route, body))?);
            if matches!(results.last(), Some(Ok(_) | Err(RequestError::Status(403, _)))) {
                break;
            }
        }
        Ok(Self::collect_replies(&control_planes, results)?.remove(0))
    }

    async fn call<T: DeserializeOwned>(
        &self,
        peer: &ClusterNode,
        route: &str,
        body: &impl Serialize,
    ) -> Result<T, RequestError> {
        let client = PeerClient {
            tls: &self.tls,
            plan: self.plan,
            peer,
        };
        client.call(route, body).await
    }

    /// Returns at least one reply, or else an error.
    fn collect_replies<T>(
        control_planes: &[&ClusterNode],
        results: Vec<Result<T, RequestError>>,
    ) -> Result<Vec<T>, RetryError> {
        let mut replies = Vec::new();
        let mut failures = Vec::new();
        for (control_plane, result) in control_planes.iter().zip(results) {
            let name = &control_plane.name;
            match result {
                Ok(reply) => replies.push(reply),
                Err(RequestError::Status(403, reason)) => {
                    return Err(RetryError::Fatal(anyhow!("{name} refuses the request: {reason}")));
                }
                Err(RequestError::Status(404, _)) => {
                    failures.push(format!(
                        "\n  - {name}: its agent is too old for this request. Upgrade it"
                    ));
                }
                Err(RequestError::Status(_, reason)) => failures.push(format!("\n  - {name}: {reason}")),
                Err(error) => failures.push(format!("\n  - {name}'s agent: {error}")),
            }
        }

        if !replies.is_empty() {
            return Ok(replies);
        }
        let reason = if failures.is_empty() {
            "the bundle names no other control plane".to_owned()
        } else {
            format!(
                "no control plane can handle this node's request yet{}",
                failures.concat()
            )
        };
        Err(RetryError::Transient(reason))
    }

    fn nodes_to_ask(&self) -> Vec<&ClusterNode> {
        let mut nodes: Vec<_> = self.plan.peers.iter().collect();
        if self.includes_this_node {
            nodes.push(&self.plan.node);
        }
        nodes.retain(|node| node.roles.has(Role::ControlPlane));
        nodes
    }
}
