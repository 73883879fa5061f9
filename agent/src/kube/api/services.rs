//! Finds the Services that have a selector but no ready endpoint.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use super::pods;
use super::request::list_objects;
use crate::host::network::https::HttpClient;
use crate::host::network::request_error::RequestError;
use crate::kube::json::{elements, string_or_empty};
use crate::kube::objects::{Pod, Service};

/// The pods are looked up for at most this many Services without endpoints.
const MAX_EXAMINED_SERVICES: usize = 200;

/// The result of searching the cluster for Services without endpoints.
#[derive(Debug, Clone, Default)]
pub struct ServiceScan {
    /// The number of Services that have a selector.
    pub total: usize,
    pub without_endpoints: Vec<ServiceWithoutEndpoints>,
    /// The number of further Services without endpoints, beyond `MAX_EXAMINED_SERVICES`.
    pub unexamined: usize,
}

/// A Service without a ready endpoint.
#[derive(Debug, Clone, Default)]
pub struct ServiceWithoutEndpoints {
    pub service: Service,
    /// The pods that its selector matches.
    pub pods: Vec<Pod>,
    /// The name of another Service that has endpoints for the same pods, because it sets `publishNotReadyAddresses`.
    pub service_publishing_not_ready: Option<String>,
}

/// An EndpointSlice with at least one ready endpoint.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ReadySlice {
    namespace: String,
    service_name: String,
    has_ports: bool,
}

impl ReadySlice {
    /// Parses an EndpointSlice. Returns `None` if none of its endpoints is ready.
    fn from_json(object: &Json) -> Option<Self> {
        // Kubernetes treats a missing `ready` as true.
        let is_ready = elements(&object["endpoints"]).any(|endpoint| endpoint["conditions"]["ready"] != false);
        if !is_ready {
            return None;
        }
        let metadata = &object["metadata"];
        Some(Self {
            namespace: string_or_empty(&metadata["namespace"]),
            service_name: string_or_empty(&metadata["labels"]["kubernetes.io/service-name"]),
            has_ports: elements(&object["ports"]).next().is_some(),
        })
    }
}

/// Lists all Services and EndpointSlices, and looks up the pods of each Service that has no ready endpoint.
pub async fn scan(client: &HttpClient) -> Result<ServiceScan, RequestError> {
    // `Service::from_json` leaves out the Services that have no selector or are of type `ExternalName`.
    let services = list_objects(client, "/api/v1/services?", Service::from_json).await?;
    let slices_path = "/apis/discovery.k8s.io/v1/endpointslices?";
    let slices = BTreeSet::from_iter(list_objects(client, slices_path, ReadySlice::from_json).await?);

    let mut without_endpoints = services.iter().filter(|service| !has_endpoints(service, &slices));
    let mut examined = Vec::new();
    for service in without_endpoints.by_ref().take(MAX_EXAMINED_SERVICES) {
        let publishing_not_ready = services.iter().find(|other| {
            other.publishes_not_ready_addresses && other.selects_same_pods_as(service) && has_endpoints(other, &slices)
        });
        examined.push(ServiceWithoutEndpoints {
            service: service.clone(),
            pods: pods::list_by_selector(client, &service.namespace, &service.selector).await?,
            service_publishing_not_ready: publishing_not_ready.map(|other| other.name.clone()),
        });
    }

    Ok(ServiceScan {
        total: services.len(),
        without_endpoints: examined,
        unexamined: without_endpoints.count(),
    })
}

/// Whether the Service has a ready endpoint. If the Service gives a target port by name, only a slice with ports
/// counts, because a slice has none when its pods lack that name.
fn has_endpoints(service: &Service, slices: &BTreeSet<ReadySlice>) -> bool {
    let has_slice = |has_ports: bool| {
        slices.contains(&ReadySlice {
            namespace: service.namespace.clone(),
            service_name: service.name.clone(),
            has_ports,
        })
    };
    let has_slice_with_ports = has_slice(true);
    let has_slice_without_ports = has_slice(false);
    has_slice_with_ports || (service.named_target_ports.is_empty() && has_slice_without_ports)
}
