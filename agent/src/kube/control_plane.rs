//! Restarts this host's control plane without the API server, and leaves every other pod running.

use anyhow::{Context, Result};

use super::kubeadm::Component;
use crate::host::cri::CriClient;
use crate::host::exec;
use crate::host::progress::fail_point;

/// Stops etcd's and Kubernetes' static pods. The kubelet then starts those that have a manifest, with no back-off.
///
/// Removing a manifest is not enough, because a kubelet that has never reached an API server stops no pod.
pub fn restart(node_name: &str, runtime_socket: &str) -> Result<()> {
    let runtime = CriClient::connect(runtime_socket)?;
    // A running kubelet could start a pod again before it has noticed that the manifest is gone.
    exec::run("systemctl", &["stop", "kubelet.service"])?;
    fail_point("kubelet stopped");
    let removal = remove_pods(&runtime, node_name);
    start_kubelet()?;
    removal.context("the container runtime cannot stop the control plane")
}

pub fn start_kubelet() -> Result<()> {
    exec::run("systemctl", &["start", "kubelet.service"])
}

fn remove_pods(runtime: &CriClient, node_name: &str) -> Result<()> {
    let pods = runtime.list_pods()?;
    for component in Component::KUBERNETES.into_iter().chain([Component::Etcd]) {
        let name = format!("kube-system/{}-{node_name}", component.name());
        for pod in pods.iter().filter(|pod| pod.name == name) {
            for id in &pod.sandbox_ids {
                runtime.remove_sandbox(id)?;
            }
        }
    }
    Ok(())
}
