//! Pods.

use serde_json::{Value as Json, json};

use super::{JSON, items, list, text};
use crate::host::network::https::{Client, RequestError};

#[derive(Debug, Clone, Default)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// The kind of its controller. A static pod's is `Node`.
    pub controller: Option<String>,
    pub has_ended: bool,
    pub is_ending: bool,
    pub has_local_data: bool,
    pub why_unready: Option<String>,
    pub port_names: Vec<String>,
}

impl std::fmt::Display for Pod {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}/{}", self.namespace, self.name)
    }
}

fn why_unready(status: &Json) -> Option<String> {
    let condition = |kind: &str| items(&status["conditions"]).find(|condition| condition["type"] == kind);
    if condition("Ready").is_some_and(|ready| ready["status"] == "True") {
        return None;
    }
    let containers = items(&status["initContainerStatuses"]).chain(items(&status["containerStatuses"]));
    let of_container = containers
        .filter(|container| container["ready"] != true)
        .map(|container| {
            let (name, state) = (text(&container["name"]), &container["state"]);
            match state["waiting"]["reason"]
                .as_str()
                .or(state["terminated"]["reason"].as_str())
            {
                Some(reason) => format!("its container {name} is in {reason}"),
                None => format!("its container {name} runs, and has not passed its readiness probe"),
            }
        });
    let of_pod = ["PodScheduled", "Ready"]
        .into_iter()
        .filter_map(|kind| condition(kind)?["message"].as_str());
    of_container
        .chain(of_pod.map(str::to_owned))
        .next()
        .or_else(|| Some(format!("it is {}", text(&status["phase"]))))
}

fn slim(pod: &Json) -> Option<Pod> {
    let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
    let ports = items(&spec["containers"])
        .chain(items(&spec["initContainers"]))
        .flat_map(|it| items(&it["ports"]));
    Some(Pod {
        namespace: text(&metadata["namespace"]),
        name: text(&metadata["name"]),
        uid: text(&metadata["uid"]),
        controller: items(&metadata["ownerReferences"])
            .find(|it| it["controller"] == true)
            .map(|it| text(&it["kind"])),
        has_ended: ["Succeeded", "Failed"]
            .iter()
            .any(|phase| pod["status"]["phase"] == *phase),
        is_ending: metadata["deletionTimestamp"].is_string(),
        has_local_data: items(&spec["volumes"]).any(|volume| volume["emptyDir"].is_object()),
        why_unready: why_unready(&pod["status"]),
        port_names: ports.map(|port| text(&port["name"])).collect(),
    })
}

pub async fn on_node(client: &Client, node: &str) -> Result<Vec<Pod>, RequestError> {
    list(
        client,
        JSON,
        &format!("/api/v1/pods?fieldSelector=spec.nodeName={node}&"),
        slim,
    )
    .await
}

pub async fn selected(client: &Client, namespace: &str, selector: &str) -> Result<Vec<Pod>, RequestError> {
    list(
        client,
        JSON,
        &format!("/api/v1/namespaces/{namespace}/pods?labelSelector={selector}&"),
        slim,
    )
    .await
}

/// Asks it to go, which its disruption budget may refuse.
pub async fn evict(client: &Client, Pod { namespace, name, .. }: &Pod) -> Result<(), RequestError> {
    let body =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"namespace": namespace, "name": name}});
    let reply = client
        .post(&format!("/api/v1/namespaces/{namespace}/pods/{name}/eviction"), &body)
        .await?;
    if reply.status == 404 {
        Ok(())
    } else {
        reply.json::<Json>().map(drop)
    }
}
