//! Services that lead nowhere.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use super::pods;
use super::pods::Pod;
use super::{JSON, items, list, text};
use crate::host::network::https::{Client, RequestError};

/// The pods of more are not looked up.
const MOST_EMPTY: usize = 200;

#[derive(Debug, Clone, Default)]
pub struct Service {
    pub namespace: String,
    pub name: String,
    pub selector: String,
    pub takes_unready: bool,
    /// Its target ports that are names.
    pub port_names: Vec<String>,
}

/// A Service without a ready endpoint.
#[derive(Debug, Clone, Default)]
pub struct Empty {
    pub service: Service,
    pub pods: Vec<Pod>,
    /// A Service for the same pods that publishes them even when they are not Ready.
    pub twin: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Services {
    pub all: usize,
    pub empty: Vec<Empty>,
    pub unexamined: usize,
}

fn with_selector(service: &Json) -> Option<Service> {
    let (metadata, spec) = (&service["metadata"], &service["spec"]);
    let selector = spec["selector"]
        .as_object()
        .filter(|it| !it.is_empty() && spec["type"] != "ExternalName")?;
    Some(Service {
        namespace: text(&metadata["namespace"]),
        name: text(&metadata["name"]),
        selector: joinwright_model::join(
            selector.iter().map(|(key, value)| format!("{key}={}", text(value))),
            ",",
        ),
        takes_unready: spec["publishNotReadyAddresses"] == true,
        port_names: items(&spec["ports"])
            .filter_map(|port| port["targetPort"].as_str())
            .map(str::to_owned)
            .collect(),
    })
}

/// The Service that this slice gives a ready endpoint. One with ports needs a port too.
fn served(slice: &Json) -> Option<(String, String, bool)> {
    let metadata = &slice["metadata"];
    let name = text(&metadata["labels"]["kubernetes.io/service-name"]);
    let is_served = items(&slice["endpoints"]).any(|endpoint| endpoint["conditions"]["ready"] != false);
    is_served.then(|| {
        (
            text(&metadata["namespace"]),
            name,
            items(&slice["ports"]).next().is_some(),
        )
    })
}

pub async fn survey(client: &Client) -> Result<Services, RequestError> {
    let all = list(client, JSON, "/api/v1/services?", with_selector).await?;
    let served = BTreeSet::from_iter(list(client, JSON, "/apis/discovery.k8s.io/v1/endpointslices?", served).await?);
    let is_served = |it: &Service| {
        let has = |has_ports| served.contains(&(it.namespace.clone(), it.name.clone(), has_ports));
        has(true) || (it.port_names.is_empty() && has(false))
    };
    let (mut unserved, mut empty) = (all.iter().filter(|service| !is_served(service)), Vec::new());
    for service in unserved.by_ref().take(MOST_EMPTY) {
        let is_twin = |other: &&Service| {
            other.takes_unready && (&other.namespace, &other.selector) == (&service.namespace, &service.selector)
        };
        let twin = all
            .iter()
            .filter(is_twin)
            .find(|twin| is_served(twin))
            .map(|twin| twin.name.clone());
        let pods = pods::selected(client, &service.namespace, &service.selector).await?;
        empty.push(Empty {
            service: service.clone(),
            pods,
            twin,
        });
    }
    Ok(Services {
        all: all.len(),
        empty,
        unexamined: unserved.count(),
    })
}
