//! The cluster's settings: in the bundle, in kubeadm's ConfigMaps, and in this control plane's manifests.

use joinwright_model::paths::KUBEADM_SETTINGS;
use serde_json::Value as Json;

use super::{Fact, Facts};
use crate::kube::api::stored_settings;
use crate::kube::kubeadm::{documents, static_pod};

/// A document's kind, its ConfigMap, and its key there.
const STORED: [(&str, &str, &str); 3] = [
    ("ClusterConfiguration", "kubeadm-config", "ClusterConfiguration"),
    ("KubeletConfiguration", "kubelet-config", "kubelet"),
    ("KubeProxyConfiguration", "kube-proxy", "config.conf"),
];
/// Each static pod, and where a ClusterConfiguration has its flags.
const PODS: [(&str, &str); 4] = [
    ("kube-apiserver", "/apiServer/extraArgs"),
    ("kube-controller-manager", "/controllerManager/extraArgs"),
    ("kube-scheduler", "/scheduler/extraArgs"),
    ("etcd", "/etcd/local/extraArgs"),
];

#[derive(Default)]
pub struct Settings {
    /// Each as planned, and as the cluster has it.
    pub documents: Vec<(Json, Json)>,
    pub pods: Vec<Pod>,
}

pub struct Pod {
    pub name: &'static str,
    pub pointer: &'static str,
    pub command: Vec<String>,
}

pub fn settings(facts: &Facts) -> Fact<Settings> {
    let planned = documents(KUBEADM_SETTINGS, &facts.bundled(KUBEADM_SETTINGS)?)?;
    let documents = facts.administer("kubeadm's ConfigMaps cannot be read", async |client| {
        let mut pairs = Vec::new();
        for (kind, name, key) in STORED {
            if let Some(planned) = planned.iter().find(|document| document["kind"] == kind) {
                pairs.extend(
                    stored_settings(client, name, key)
                        .await?
                        .map(|live| (planned.clone(), live)),
                );
            }
        }
        Ok(pairs)
    })?;
    let mut pods = Vec::new();
    for (name, pointer) in PODS {
        pods.extend(static_pod(name)?.map(|pod| Pod {
            name,
            pointer,
            command: pod.words(),
        }));
    }
    Ok(Settings { documents, pods })
}
