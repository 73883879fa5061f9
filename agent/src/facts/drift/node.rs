//! Compares this host's Node with the labels and taints in the bundle.

use serde_json::Value as Json;

use crate::facts::post_join::read_as_kubelet;
use crate::facts::{FactError, FactResult, Facts};
use crate::host::network::https::HttpClient;
use crate::host::network::request_error::RequestError;
use crate::kube::api::nodes::node_path;
use crate::kube::api::request::get_object;
use crate::kube::json::string_or_empty;
use crate::kube::node_settings::{NodeSettings, OwnedKeys};
use crate::peer::protocol::{NODE_STATE_ROUTE, NodeState};

pub fn get_own_node_object(facts: &Facts) -> FactResult<Json> {
    let path = node_path(&facts.expected.name);
    let node = read_as_kubelet(facts, "the Node cannot be read", async |client| {
        get_object(client, &path).await
    })?;
    node.ok_or(FactError::explained_by_check(
        "identity.unique",
        "the Node does not exist",
    ))
}

/// Reads, as an administrator, what `node`'s own kubelet may not.
pub async fn get_node_state(client: &HttpClient, node: &Json) -> Result<NodeState, RequestError> {
    let owned_keys = OwnedKeys::get(client, node).await?;
    let path = format!(
        "{}/proxy/configz",
        node_path(&string_or_empty(&node["metadata"]["name"]))
    );
    let configz = get_object(client, &path).await.ok().flatten();
    let live_kubelet_config = configz.and_then(|configz| configz.get("kubeletconfig").cloned());
    Ok(NodeState {
        owned_keys,
        live_kubelet_config,
    })
}

pub fn read_node_state(facts: &Facts) -> FactResult<Option<NodeState>> {
    let node = facts.own_node_object()?;
    if facts.expected.is_control_plane()
        && let Ok(state) = facts.read_as_admin("", async |client| get_node_state(client, node).await)
    {
        return Ok(Some(state));
    }
    Ok(facts
        .expected
        .control_plane_agents()?
        .request_any(NODE_STATE_ROUTE, &())
        .ok())
}

impl Facts {
    pub fn wanted_node_settings(&self) -> FactResult<NodeSettings> {
        let plan = self.expected.require_plan()?;
        Ok(NodeSettings::of(plan, &plan.node))
    }

    /// Returns which labels and taints joinwright has set, if there is a record that can be read.
    pub fn owned_node_keys(&self) -> FactResult<Option<&OwnedKeys>> {
        Ok(self.node_state()?.as_ref().and_then(|state| state.owned_keys.as_ref()))
    }

    /// Describes how the Node's labels and taints differ from `wanted`.
    pub fn compare_node(&self, wanted: &NodeSettings) -> FactResult<Vec<String>> {
        let owned = self.owned_node_keys()?.cloned().unwrap_or_default();
        let (differences, _patch) = wanted.compare(self.own_node_object()?, &owned);
        Ok(differences)
    }
}
