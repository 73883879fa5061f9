//! Reads the state of this node's pods from the container runtime and from logs, so it needs no API server.

/// Tells from a container's runs whether it keeps failing.
mod crashes;
/// Finds the errors of a component that runs, but does not work.
mod lasting_errors;
/// Reads the manifests of the static pods.
pub mod manifests;
/// Finds the pods that the kubelet cannot start.
pub mod stuck;
/// Inspects the static pods, kube-proxy and the network plugin's pod.
pub mod system;

use std::net::IpAddr;
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::runtime::runtime_does_not_answer;
use super::{FactResult, Facts};
use crate::host::cri::Pod;
use crate::host::files;
use crate::kube::kubeadm::manifest_path;
use crate::logs::{Failure, container};

const RECENT_ERROR_AGE: Duration = Duration::from_secs(30);

pub fn list_addresses(facts: &Facts) -> FactResult<Vec<(String, IpAddr)>> {
    let pods = facts.pods()?;
    let runtime = facts.connect_to_runtime()?;
    let mut addresses = Vec::new();
    for pod in pods {
        let Some(sandbox_id) = &pod.ready_sandbox_id else {
            continue;
        };
        for address in runtime.sandbox_addresses(sandbox_id).map_err(runtime_does_not_answer)? {
            addresses.extend(address.parse().ok().map(|address| (pod.name.clone(), address)));
        }
    }
    Ok(addresses)
}

/// Returns the latest error that this host's running API server has logged in the last seconds.
pub fn find_api_server_error(facts: &Facts) -> FactResult<Option<Failure>> {
    let mut containers = facts
        .pods()?
        .iter()
        .filter(|pod| pod.name.starts_with("kube-system/"))
        .flat_map(|pod| &pod.containers);
    let Some(api_server) = containers.find(|found| found.name == "kube-apiserver" && found.is_running) else {
        return Ok(None);
    };
    let Some(status) = facts.connect_to_runtime()?.container_status(&api_server.id)? else {
        return Ok(None);
    };
    let errors = container::read_errors_since(&status.log_path, SystemTime::now() - RECENT_ERROR_AGE)?;
    let manifests: Vec<_> = files::read_text(&manifest_path("kube-apiserver"))?
        .into_iter()
        .collect();
    Ok(errors
        .last()
        .map(|(_, line)| Failure::new(line.text().as_str(), &manifests)))
}

/// Returns the folder that the kubelet keeps for a pod, from before it starts until it is deleted.
pub(super) fn pod_folder(facts: &Facts, uid: &str) -> FactResult<String> {
    Ok(format!("{}/pods/{uid}", facts.kubelet_config()?.root_dir))
}

/// Lists the pods that the kubelet is meant to run, as far as the runtime or the kubelet's errors name them.
///
/// The runtime does not know a pod that has never had a sandbox, and still knows one that has just been deleted.
fn list_wanted_pods(facts: &Facts) -> FactResult<Vec<Pod>> {
    let errors_by_uid = &facts.kubelet_errors()?.by_pod_uid;
    let mut pods = facts.pods()?.clone();
    for (uid, errors) in errors_by_uid {
        if !pods.iter().any(|pod| pod.uid == *uid) {
            pods.push(Pod {
                uid: uid.clone(),
                name: errors.name.clone(),
                ..Pod::default()
            });
        }
    }

    let mut wanted_pods = Vec::new();
    for pod in pods {
        let start_error = errors_by_uid.get(&pod.uid).and_then(|errors| errors.start.as_ref());
        let cannot_create_folder = start_error
            .is_some_and(|error| error.text.contains("mkdir ") && error.is_newer_than(stuck::RETRY_INTERVAL));
        if cannot_create_folder || Path::new(&pod_folder(facts, &pod.uid)?).exists() {
            wanted_pods.push(pod);
        }
    }
    Ok(wanted_pods)
}

/// Returns the last part of `NAMESPACE/NAME`.
fn without_namespace(pod_name: &str) -> &str {
    pod_name.rsplit('/').next().unwrap_or(pod_name)
}
