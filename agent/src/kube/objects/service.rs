//! A Service that selects pods.

use joinwright_model::join;
use serde_json::Value as Json;

use crate::kube::json::{elements, string_or_empty};

/// The parts of a Service that decide which pods become its endpoints.
#[derive(Debug, Clone, Default)]
pub struct Service {
    pub namespace: String,
    pub name: String,
    /// The label selector, written as `key=value,key=value`.
    pub selector: String,
    /// Its `publishNotReadyAddresses`: whether pods that are not Ready become endpoints too.
    pub publishes_not_ready_addresses: bool,
    /// The target ports that it gives by name rather than by number.
    pub named_target_ports: Vec<String>,
}

impl Service {
    /// Parses a Service. Returns `None` if it has no selector or is of type `ExternalName`, since it then selects no
    /// pods.
    pub fn from_json(object: &Json) -> Option<Self> {
        let metadata = &object["metadata"];
        let spec = &object["spec"];

        let selector = spec["selector"].as_object()?;
        if selector.is_empty() || spec["type"] == "ExternalName" {
            return None;
        }
        let requirements = selector
            .iter()
            .map(|(key, value)| format!("{key}={}", string_or_empty(value)));
        let port_names = elements(&spec["ports"]).filter_map(|port| port["targetPort"].as_str());

        Some(Self {
            namespace: string_or_empty(&metadata["namespace"]),
            name: string_or_empty(&metadata["name"]),
            selector: join(requirements, ","),
            publishes_not_ready_addresses: spec["publishNotReadyAddresses"] == true,
            named_target_ports: port_names.map(str::to_owned).collect(),
        })
    }

    /// Whether both Services have the same selector in the same namespace.
    pub fn selects_same_pods_as(&self, other: &Self) -> bool {
        self.namespace == other.namespace && self.selector == other.selector
    }
}
