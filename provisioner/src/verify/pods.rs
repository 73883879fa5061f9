//! Starts a pod on each node, and says why one does not start.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Instant;

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};
use joinwright_common::output::print_stderr;
use joinwright_model::plan::ClusterNode;
use k8s_openapi::api::core::v1::{Event, Node, Pod, ServiceAccount};
use kube::api::{ListParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::api::{ApiServer, RequestError, call};
use super::namespace::LIFETIME;
use super::probe::{MAX_CONCURRENT_REQUESTS, RETRY_PAUSE};
use super::result::{PathFailure, Test, TestResult};
use super::{Options, scripts};
use crate::progress;

/// The label that has the pod's name, by which a Service selects it.
pub const POD_LABEL: &str = "pod";
const NOBODY_WORKS: &str = "the namespace has no default ServiceAccount, so no controller manager is at work";

/// A pod that runs.
pub struct TestPod<'a> {
    pub name: String,
    pub node: &'a ClusterNode,
    pub addresses: Vec<IpAddr>,
}

/// Starts the pods. Returns those that run, in the order of their nodes, and the result of the test.
pub async fn start<'a>(
    nodes: &'a [ClusterNode],
    api: &ApiServer,
    namespace: &str,
    options: &Options,
) -> Result<(Vec<TestPod<'a>>, TestResult)> {
    print_stderr(&format!("== {}", Test::Pods.description()));
    let starter = PodStarter {
        api,
        namespace,
        image: &options.image,
        deadline: Instant::now() + options.start_timeout,
    };
    let mut nodes: Vec<_> = nodes.iter().collect();
    // Each pod needs another to call.
    if let [only_node] = nodes[..] {
        nodes.push(only_node);
    }

    let has_service_account = starter.wait_for_service_account().await;
    let creations = progress::track("pods", nodes.iter().enumerate()).map(async |(index, node)| {
        if !has_service_account {
            return Err(NOBODY_WORKS.to_owned());
        }
        starter.create(&pod_name(index), node).await
    });
    let creations: Vec<_> = stream::iter(creations)
        .buffered(MAX_CONCURRENT_REQUESTS)
        .collect()
        .await;
    let found = starter.wait_while_pending().await.context("cannot list the pods")?;
    let warnings = starter.latest_warnings().await;

    let mut running = Vec::new();
    let mut failures = Vec::new();
    for (index, (node, creation)) in nodes.iter().zip(creations).enumerate() {
        let name = pod_name(index);
        match creation.and_then(|()| addresses_if_running(found.get(&name), warnings.get(&name))) {
            Ok(addresses) => running.push(TestPod { name, node, addresses }),
            Err(error) => failures.push(PathFailure {
                path: format!("the pod on {}", node.name),
                nodes: vec![node.name.clone()],
                error,
            }),
        }
    }
    Ok((running, TestResult::from_paths(Test::Pods, nodes.len(), failures)))
}

fn pod_name(index: usize) -> String {
    format!("verify-{index}")
}

struct PodStarter<'a> {
    api: &'a ApiServer,
    namespace: &'a str,
    image: &'a str,
    deadline: Instant,
}

impl PodStarter<'_> {
    /// The API server admits no pod until the controller manager has created the namespace's ServiceAccount.
    async fn wait_for_service_account(&self) -> bool {
        let accounts: Api<ServiceAccount> = Api::namespaced(self.api.client.clone(), self.namespace);
        while call(accounts.get("default")).await.is_err() {
            if Instant::now() > self.deadline {
                return false;
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        true
    }

    async fn create(&self, name: &str, node: &ClusterNode) -> Result<(), String> {
        let nodes: Api<Node> = Api::all(self.api.client.clone());
        if let Ok(None) = call(nodes.get_metadata_opt(node.name.as_str())).await {
            return Err("the cluster has no Node of this name".to_owned());
        }

        let pod = self.pod(name, node).map_err(|error| error.to_string())?;
        loop {
            match call(self.api.pods(self.namespace).create(&PostParams::default(), &pod)).await {
                Ok(_) | Err(RequestError { status: Some(409), .. }) => return Ok(()),
                // Such a refusal, as by an admission policy, would only be repeated.
                Err(
                    error @ RequestError {
                        status: Some(400..=422),
                        ..
                    },
                ) => return Err(error.to_string()),
                Err(error) if Instant::now() > self.deadline => return Err(error.to_string()),
                Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
            }
        }
    }

    fn pod(&self, name: &str, node: &ClusterNode) -> serde_json::Result<Pod> {
        // Unlike `nodeName`, this goes through the scheduler.
        let on_node = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node.name]}]});
        serde_json::from_value(json!({
            "metadata": {"name": name, "labels": {POD_LABEL: name}},
            "spec": {
                "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on_node]}}},
                "tolerations": [{"operator": "Exists"}],
                "restartPolicy": "Never",
                "activeDeadlineSeconds": LIFETIME.as_secs(),
                "terminationGracePeriodSeconds": 0,
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "volumes": [{"name": "www", "emptyDir": {}}],
                "containers": [{
                    "name": "busybox",
                    "image": self.image,
                    "imagePullPolicy": "IfNotPresent",
                    "command": scripts::command(&scripts::web_server(name)),
                    "terminationMessagePolicy": "FallbackToLogsOnError",
                    "volumeMounts": [{"name": "www", "mountPath": scripts::WEB_ROOT}],
                    "securityContext": {
                        "allowPrivilegeEscalation": false,
                        "readOnlyRootFilesystem": true,
                        "capabilities": {"drop": ["ALL"], "add": ["NET_RAW"]},
                    },
                }],
            },
        }))
    }

    /// Waits until no pod is pending, or until the deadline. Returns the pods by name.
    async fn wait_while_pending(&self) -> Result<BTreeMap<String, Pod>, RequestError> {
        let pods = self.api.pods(self.namespace);
        let first_pending = ListParams::default().fields("status.phase=Pending").limit(1);
        while Instant::now() < self.deadline
            && !call(pods.list_metadata(&first_pending))
                .await
                .is_ok_and(|list| list.items.is_empty())
        {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        let list = call(pods.list(&ListParams::default())).await?;
        Ok(list.into_iter().map(|pod| (pod.name_any(), pod)).collect())
    }

    /// Returns the message of each pod's latest warning, by the pod's name. A sandbox's failure shows only there.
    async fn latest_warnings(&self) -> BTreeMap<String, String> {
        let api: Api<Event> = Api::namespaced(self.api.client.clone(), self.namespace);
        let list = call(api.list(&ListParams::default().fields("type=Warning"))).await;
        let mut events = list.map(|list| list.items).unwrap_or_default();
        events.sort_by_key(|event| event.last_timestamp.clone());
        let messages = events
            .into_iter()
            .filter_map(|event| event.involved_object.name.zip(event.message));
        messages.collect()
    }
}

/// Returns a running pod's addresses, or the best explanation of why it does not run.
fn addresses_if_running(pod: Option<&Pod>, latest_warning: Option<&String>) -> Result<Vec<IpAddr>, String> {
    let pod = pod.ok_or("the pod was deleted")?;
    let status = pod.status.clone().unwrap_or_default();
    let addresses = status
        .pod_ips
        .iter()
        .flatten()
        .filter_map(|address| address.ip.parse().ok());
    let addresses: Vec<_> = addresses.collect();
    if status.phase.as_deref() == Some("Running") && !addresses.is_empty() {
        return Ok(addresses);
    }

    let container = status.container_statuses.into_iter().flatten().next();
    let state = container.and_then(|container| container.state).unwrap_or_default();
    let messages = [
        state.terminated.and_then(|state| state.message.or(state.reason)),
        state.waiting.clone().and_then(|state| state.message),
        status.message,
        latest_warning.cloned(),
    ];
    if let Some(message) = messages.into_iter().flatten().next() {
        return Err(message.trim().to_owned());
    }
    let is_scheduled = pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some());
    Err(match state.waiting {
        Some(_) => "its container is still being created, perhaps because the image is still being pulled".to_owned(),
        None if is_scheduled => "the node's kubelet has not picked it up".to_owned(),
        None => "no scheduler has placed it".to_owned(),
    })
}
