//! What a node that has not joined can learn of the cluster: from a control plane's agent, or with the bootstrap token.

use joinwright_model::paths::BOOTSTRAP_TOKEN;
use joinwright_model::plan::Kubelet;

use super::{Fact, FactError, Facts};
use crate::host::network::https::{Credentials, RequestError};
use crate::kube::api;
use crate::kube::api::Node;
use crate::peer::protocol::{ClusterView, NODES};
use crate::retry::RetryError;

impl Facts {
    pub fn has_token(&self) -> bool {
        self.expected
            .bundle()
            .is_some_and(|bundle| bundle.manifest.file(BOOTSTRAP_TOKEN).is_some())
    }

    fn with_token(&self) -> Fact<Credentials> {
        let token = String::from_utf8_lossy(&self.bundled(BOOTSTRAP_TOKEN)?)
            .trim()
            .to_owned();
        Ok(Credentials {
            token: Some(token),
            ..self.anonymous()?
        })
    }

    /// This node, and the peers that it is compared with.
    fn node_names_to_look_up(&self) -> Vec<String> {
        let peers = self
            .sampled_peers()
            .into_iter()
            .filter(|peer| peer.roles.runs_kubelet());
        peers
            .map(|peer| peer.name.to_string())
            .chain([self.expected.name.clone()])
            .collect()
    }
}

/// Whether the API server lets the token read a Node, as kubeadm will.
pub fn token_answer(facts: &Facts) -> Fact<Result<(), RequestError>> {
    facts.running_api()?;
    facts.ask_api(facts.with_token(), async |client| {
        api::node(client, &facts.expected.name).await.map(drop)
    })
}

pub fn cluster_view(facts: &Facts) -> Fact<ClusterView> {
    facts.running_api()?;
    let names = facts.node_names_to_look_up();
    // A control plane's agent needs no secret that expires, but a cluster that is joined by hand may run none.
    if facts.has_token()
        && let Ok(view) = facts.ask_api(facts.with_token(), async |client| {
            ClusterView::read(client, &names).await
        })?
    {
        return Ok(view);
    }
    let views = match facts.expected.control_planes() {
        Ok(control_planes) => control_planes.ask::<ClusterView>(NODES, &names),
        Err(error) => Err(error.into()),
    };
    let reason = match views {
        Ok(mut views) => return Ok(views.swap_remove(0)),
        Err(RetryError::Transient(reason)) => reason,
        Err(RetryError::Fatal(error)) => format!("{error:#}"),
    };
    Err(FactError::after(
        "join.token",
        format!("the Nodes cannot be read: {}", reason.replace("\n  -", ";")),
    ))
}

pub fn other_nodes(facts: &Facts) -> Fact<Vec<Node>> {
    Ok(facts
        .cluster_view()?
        .nodes
        .iter()
        .filter(|node| node.name != facts.expected.name)
        .cloned()
        .collect())
}

pub fn shared_kubelet(facts: &Facts) -> Fact<Kubelet> {
    facts
        .cluster_view()?
        .kubelet
        .clone()
        .ok_or_else(|| FactError::new("the cluster's kubelet-config cannot be read"))
}
