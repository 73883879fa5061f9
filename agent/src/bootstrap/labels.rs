//! Gives this host's Node the labels that the bundle has for it.
//!
//! Kubernetes lets a kubelet set only certain labels. The control planes' agents are asked to set the others.

use joinwright_model::join;
use joinwright_model::plan::Labels;

use super::context::Bootstrap;
use crate::kube::drain::DrainProgress;
use crate::kube::node_settings::NodeSettings;
use crate::peer::protocol::{LABEL_NODE_ROUTE, NodeUpdate, UPDATE_NODE_ROUTE};
use crate::retry::RetryError;

/// Adds the labels that the Node lacks. Returns a transient error if any is still missing afterwards.
pub fn add_missing_to_node(bootstrap: &mut Bootstrap<'_>) -> Result<(), RetryError> {
    if !bootstrap.plan().node.roles.runs_kubelet() {
        return Ok(());
    }
    let missing = read_missing_labels(bootstrap)?;
    if missing.is_empty() {
        return Ok(());
    }

    set_labels(bootstrap, &missing)?;

    let still_missing = read_missing_labels(bootstrap)?;
    let added: Vec<_> = missing.keys().filter(|key| !still_missing.contains_key(key)).collect();
    if !added.is_empty() {
        bootstrap.record_change(format!("labelled the Node with {}", join(added, ", ")));
    }
    if !still_missing.is_empty() {
        return Err(RetryError::Transient(format!(
            "the control planes have not labelled this host's Node with {}. Deliver the latest bundles to the control \
             planes",
            join(still_missing.keys(), ", ")
        )));
    }
    Ok(())
}

/// Has a control plane record the bundle's labels and taints, so that `converge` removes them once they leave the
/// cluster file. If no control plane can do that now, the next `converge` does.
pub fn record_as_joinwrights(bootstrap: &Bootstrap<'_>) {
    let plan = bootstrap.plan();
    let facts = bootstrap.post_join_facts();
    if plan.node.roles.runs_kubelet()
        && let Ok(agents) = facts.expected.control_plane_agents()
    {
        let update = NodeUpdate::RecordSettings(NodeSettings::of(plan, &plan.node));
        let _ = agents.request_any::<DrainProgress>(UPDATE_NODE_ROUTE, &update);
    }
}

/// Reads the Node from the API server, and returns the bundle's labels that it lacks.
fn read_missing_labels(bootstrap: &Bootstrap<'_>) -> Result<Labels, RetryError> {
    let facts = bootstrap.post_join_facts();
    let plan = bootstrap.plan();

    // The outer error means that the request could not be made, and the inner one that it failed.
    match facts.own_node().map_err(|error| RetryError::Transient(error.reason))? {
        Ok(Some(node)) if node.addresses.contains(&plan.node.addresses.primary()) => {
            Ok(node.missing_labels(plan.labels_of(&plan.node)))
        }
        Ok(_) => Err(RetryError::Transient(
            "the kubelet has not registered this host's Node yet".to_owned(),
        )),
        Err(error) => Err(RetryError::Transient(format!("the Node cannot be read: {error}"))),
    }
}

/// Sets the labels. Those that a kubelet may set are set with its credentials, and the others through the control
/// planes' agents.
fn set_labels(bootstrap: &Bootstrap<'_>, labels: &Labels) -> Result<(), RetryError> {
    let facts = bootstrap.post_join_facts();

    // The request lists no labels, because each control plane takes them from its own bundle.
    if labels.keys().any(|key| !key.kubelet_may_set()) {
        facts
            .expected
            .control_plane_agents()?
            .request::<()>(LABEL_NODE_ROUTE, &())?;
    }

    let mut kubelet_labels = labels.clone();
    kubelet_labels.retain(|key, _| key.kubelet_may_set());
    if !kubelet_labels.is_empty() {
        let client = facts
            .kubelet_client()
            .map_err(|error| RetryError::Transient(error.reason))?;
        client
            .label_node(&facts.expected.name, &kubelet_labels)
            .map_err(|error| RetryError::Transient(error.to_string()))?;
    }
    Ok(())
}
