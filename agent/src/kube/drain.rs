//! Cordons, drains and uncordons a Node for `converge`.

use anyhow::Result;
use joinwright_model::join;
use joinwright_model::plan::Converge;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::api::nodes::node_path;
use super::api::pods;
use super::client::ApiClient;
use super::json::string_or_empty;
use super::objects::Pod;

/// Marks a Node that `converge` has cordoned. It uncordons no other.
const CORDON_ANNOTATION: &str = "joinwright/cordoned-by-converge";

/// What is left to do of a drain.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DrainProgress {
    /// The UIDs of the pods that still have to go. `None` if the drain could not begin.
    pub remaining_pods: Option<Vec<String>>,
    /// Why the drain is not finished. `None` if it is.
    pub reason: Option<String>,
}

pub fn is_cordoned_by_converge(node: &Json) -> bool {
    node["metadata"]["annotations"][CORDON_ANNOTATION].is_string()
}

/// Cordons the Node, and asks for the eviction of its pods once. A PodDisruptionBudget may refuse that.
///
/// `remaining_pods` comes from the previous call. Only those pods are evicted, because a pod that tolerates the cordon
/// may be created on the Node again and again.
pub fn drain(
    api: &ApiClient,
    settings: Converge,
    node: &Json,
    remaining_pods: Option<&[String]>,
) -> Result<DrainProgress> {
    let name = string_or_empty(&node["metadata"]["name"]);
    let list_pods = || -> Result<Vec<Pod>> {
        let mut pods = api.request("its pods cannot be listed", async |client| {
            pods::list_on_node(client, &name).await
        })?;
        pods.retain(|pod| pod.is_evicted_by_drain() && remaining_pods.is_none_or(|uids| uids.contains(&pod.uid)));
        Ok(pods)
    };
    if let Some(reason) = describe_pods_that_must_stay(&list_pods()?, settings) {
        return Ok(DrainProgress {
            remaining_pods: None,
            reason: Some(reason),
        });
    }
    if node["spec"]["unschedulable"] != true {
        let metadata = json!({
            "annotations": {CORDON_ANNOTATION: "true"},
            "resourceVersion": node["metadata"]["resourceVersion"],
        });
        patch(
            api,
            &name,
            &json!({"metadata": metadata, "spec": {"unschedulable": true}}),
        )?;
    }

    // A pod may have arrived before the cordon.
    let pods = list_pods()?;
    let mut reason = describe_pods_that_must_stay(&pods, settings);
    if reason.is_none() && !pods.is_empty() {
        let first_refusal = api.evict_pods(&pods)?.into_iter().next();
        reason = first_refusal.or(Some(format!(
            "these pods have not terminated yet: {}",
            join(&pods, ", ")
        )));
    }
    let remaining_pods = Some(pods.into_iter().map(|pod| pod.uid).collect());
    Ok(DrainProgress { remaining_pods, reason })
}

/// Names the pods whose eviction would lose something. `kubectl drain` refuses the same ones.
pub fn describe_pods_that_must_stay(pods: &[Pod], settings: Converge) -> Option<String> {
    let names =
        |has_loss: fn(&&Pod) -> bool| join(pods.iter().filter(|pod| !pod.is_terminating).filter(has_loss), ", ");
    let without_controller = names(|pod| pod.controller_kind.is_none());
    if !without_controller.is_empty() {
        return Some(format!(
            "nothing would start these pods again, so delete them yourself if they may go: {without_controller}"
        ));
    }
    let with_data = names(|pod| pod.has_empty_dir_volume);
    (!with_data.is_empty() && !settings.delete_empty_dir_data).then(|| {
        format!(
            "a drain would delete the emptyDir volumes of {with_data}. If their data may go, set \
             `converge.deleteEmptyDirData: true` in the cluster file"
        )
    })
}

/// Uncordons the Node, if `converge` has cordoned it.
pub fn uncordon(api: &ApiClient, node: &Json) -> Result<()> {
    if !is_cordoned_by_converge(node) {
        return Ok(());
    }
    let body = json!({"metadata": {"annotations": {CORDON_ANNOTATION: null}}, "spec": {"unschedulable": null}});
    patch(api, &string_or_empty(&node["metadata"]["name"]), &body)
}

fn patch(api: &ApiClient, name: &str, body: &Json) -> Result<()> {
    api.request("the Node cannot be changed", async |client| {
        client.patch(&node_path(name), body).await?.json::<Json>().map(drop)
    })
}
