//! A pod, and the explanation of why it is not Ready.

use std::fmt;

use serde_json::Value as Json;

use crate::kube::json::{elements, string_or_empty};

/// The parts of a pod that the agent uses. It is displayed as `namespace/name`.
#[derive(Debug, Clone, Default)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// The kind of its controller, such as `DaemonSet`. For a static pod it is `Node`.
    pub controller_kind: Option<String>,
    /// Whether its phase is `Succeeded` or `Failed`.
    pub has_finished: bool,
    /// Whether it is being deleted.
    pub is_terminating: bool,
    /// Whether it has an `emptyDir` volume.
    pub has_empty_dir_volume: bool,
    /// Why it is not Ready, such as "it is Pending". `None` if it is Ready.
    pub not_ready_reason: Option<String>,
    /// The names of its containers' ports.
    pub port_names: Vec<String>,
}

impl fmt::Display for Pod {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.namespace, self.name)
    }
}

impl Pod {
    /// Whether a drain evicts it. Static pods, whose controller is the Node, and those of a DaemonSet stay.
    pub fn is_evicted_by_drain(&self) -> bool {
        !self.has_finished && !matches!(self.controller_kind.as_deref(), Some("DaemonSet" | "Node"))
    }

    pub fn from_json(object: &Json) -> Self {
        let metadata = &object["metadata"];
        let spec = &object["spec"];
        let status = &object["status"];

        let controller = elements(&metadata["ownerReferences"]).find(|owner| owner["controller"] == true);
        let containers = elements(&spec["containers"]).chain(elements(&spec["initContainers"]));
        let ports = containers.flat_map(|container| elements(&container["ports"]));

        Self {
            namespace: string_or_empty(&metadata["namespace"]),
            name: string_or_empty(&metadata["name"]),
            uid: string_or_empty(&metadata["uid"]),
            controller_kind: controller.map(|owner| string_or_empty(&owner["kind"])),
            has_finished: status["phase"] == "Succeeded" || status["phase"] == "Failed",
            is_terminating: metadata["deletionTimestamp"].is_string(),
            has_empty_dir_volume: elements(&spec["volumes"]).any(|volume| volume["emptyDir"].is_object()),
            not_ready_reason: explain_not_ready(status),
            port_names: ports.map(|port| string_or_empty(&port["name"])).collect(),
        }
    }
}

/// Explains why a pod with this `status` is not Ready, by the most specific cause that the status has. Returns `None`
/// if the pod is Ready.
fn explain_not_ready(status: &Json) -> Option<String> {
    if find_condition(status, "Ready").is_some_and(|ready| ready["status"] == "True") {
        return None;
    }

    let mut containers = elements(&status["initContainerStatuses"]).chain(elements(&status["containerStatuses"]));
    if let Some(container) = containers.find(|container| container["ready"] != true) {
        return Some(explain_container_not_ready(container));
    }

    for kind in ["PodScheduled", "Ready"] {
        if let Some(condition) = find_condition(status, kind)
            && let Some(message) = condition["message"].as_str()
        {
            return Some(message.to_owned());
        }
    }
    Some(format!("it is {}", string_or_empty(&status["phase"])))
}

fn explain_container_not_ready(container: &Json) -> String {
    let name = string_or_empty(&container["name"]);
    let waiting_reason = container["state"]["waiting"]["reason"].as_str();
    let terminated_reason = container["state"]["terminated"]["reason"].as_str();
    match waiting_reason.or(terminated_reason) {
        Some(reason) => format!("its container {name} is in {reason}"),
        None => format!("its container {name} runs, and has not passed its readiness probe"),
    }
}

fn find_condition<'a>(status: &'a Json, kind: &str) -> Option<&'a Json> {
    elements(&status["conditions"]).find(|condition| condition["type"] == kind)
}
