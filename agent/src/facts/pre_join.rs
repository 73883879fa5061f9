//! Reads what a node that has not joined can learn about the cluster, with the bootstrap token or from the agent on a
//! control plane.

use anyhow::Context;
use joinwright_model::paths::BOOTSTRAP_TOKEN;
use joinwright_model::plan::Kubelet;

use super::{FactError, FactResult, Facts};
use crate::host::network::https::Credentials;
use crate::host::network::request_error::RequestError;
use crate::kube::api::{KUBELET_CONFIG_MAP, nodes};
use crate::kube::objects::Node;
use crate::peer::protocol::{ClusterView, NODES_ROUTE};
use crate::retry::RetryError;

impl Facts {
    /// Gets the whole KubeletConfiguration that kubeadm gives to a joining node. This needs the join certificate.
    pub fn get_stored_kubelet_config(&self) -> FactResult<Option<serde_json::Value>> {
        let certificate = self
            .expected
            .join_certificate
            .clone()
            .context("there is no join certificate")?;
        let api_client = self.api_endpoint_client(self.certificate_credentials(certificate))?;
        let config = api_client.call(async |client| KUBELET_CONFIG_MAP.get(client).await)?;
        config.map_err(FactError::new)
    }

    /// Whether the bundle has a bootstrap token.
    pub fn has_bootstrap_token(&self) -> bool {
        self.expected
            .bundle()
            .is_some_and(|bundle| bundle.manifest.file(BOOTSTRAP_TOKEN).is_some())
    }
}

/// Tests whether the API server lets the bootstrap token read a Node, as `kubeadm join` will need to.
///
/// The inner error comes from the API server or the network. The outer one means that the test could not be made.
pub fn try_bootstrap_token(facts: &Facts) -> FactResult<Result<(), RequestError>> {
    facts.require_api_server()?;
    let api_client = facts.api_endpoint_client(token_credentials(facts))?;
    let node = api_client.call(async |client| nodes::get_node(client, &facts.expected.name).await)?;
    Ok(node.map(|_| ()))
}

/// Gets the cluster view: the Node objects of this host and of a sample of the other nodes, and the cluster's kubelet
/// configuration.
///
/// If the bundle has a bootstrap token, that is tried first, because a cluster that is joined by hand may run no
/// agents. Otherwise, or if the token fails, the control planes' agents are asked.
pub fn get_cluster_view(facts: &Facts) -> FactResult<ClusterView> {
    facts.require_api_server()?;
    let names = node_names_to_look_up(facts);

    if facts.has_bootstrap_token() {
        let api_client = facts.api_endpoint_client(token_credentials(facts))?;
        if let Ok(view) = api_client.call(async |client| ClusterView::read(client, &names).await)? {
            return Ok(view);
        }
    }

    let reason = match request_view_from_agents(facts, &names) {
        Ok(view) => return Ok(view),
        // The reason may be a list with a line for each control plane. It is put on one line below.
        Err(RetryError::Transient(reason)) => reason,
        Err(RetryError::Fatal(error)) => format!("{error:#}"),
    };
    Err(FactError::explained_by_check(
        "join.token",
        format!("the Nodes cannot be read: {}", reason.replace("\n  -", ";")),
    ))
}

/// Returns the Nodes in the cluster view, except this host's.
pub fn get_other_nodes(facts: &Facts) -> FactResult<Vec<Node>> {
    let nodes = &facts.cluster_view()?.nodes;
    let others = nodes.iter().filter(|node| node.name != facts.expected.name);
    Ok(others.cloned().collect())
}

/// Returns the kubelet configuration that kubeadm gives to every joining node.
pub fn get_cluster_kubelet_config(facts: &Facts) -> FactResult<Kubelet> {
    let config = facts.cluster_view()?.kubelet.clone();
    config.ok_or_else(|| FactError::new("the cluster's ConfigMap kubelet-config cannot be read"))
}

fn token_credentials(facts: &Facts) -> FactResult<Credentials> {
    let token_file = facts.read_required_file(BOOTSTRAP_TOKEN)?;
    Ok(Credentials {
        token: Some(String::from_utf8_lossy(&token_file).trim().to_owned()),
        ..facts.anonymous_credentials()?
    })
}

/// Returns this node's name, and the names of a sample of the other nodes that run a kubelet.
fn node_names_to_look_up(facts: &Facts) -> Vec<String> {
    let mut names = Vec::new();
    for peer in facts.sampled_peers() {
        if peer.roles.runs_kubelet() {
            names.push(peer.name.to_string());
        }
    }
    names.push(facts.expected.name.clone());
    names
}

/// Asks the agents on all control planes, and returns the first of their replies.
fn request_view_from_agents(facts: &Facts, names: &[String]) -> Result<ClusterView, RetryError> {
    let mut views = facts
        .expected
        .control_plane_agents()?
        .request::<ClusterView>(NODES_ROUTE, &names)?;
    // `request` fails unless there is at least one reply.
    Ok(views.swap_remove(0))
}
