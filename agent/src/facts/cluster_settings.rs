//! Reads kubeadm's configuration from the three places that should agree: the bundle, the cluster's ConfigMaps, and
//! this control plane's static pod manifests.

use joinwright_model::paths::KUBEADM_SETTINGS;
use serde_json::Value as Json;

use super::{FactResult, Facts};
use crate::host::network::https::HttpClient;
use crate::host::network::request_error::RequestError;
use crate::kube::api::get_stored_config;
use crate::kube::kubeadm::{parse_config_documents, read_static_pod};

/// The ConfigMap in kube-system, and the key in it, under which kubeadm stores one kind of document.
struct StoredDocument {
    kind: &'static str,
    config_map: &'static str,
    key: &'static str,
}

const STORED_DOCUMENTS: [StoredDocument; 3] = [
    StoredDocument {
        kind: "ClusterConfiguration",
        config_map: "kubeadm-config",
        key: "ClusterConfiguration",
    },
    StoredDocument {
        kind: "KubeletConfiguration",
        config_map: "kubelet-config",
        key: "kubelet",
    },
    StoredDocument {
        kind: "KubeProxyConfiguration",
        config_map: "kube-proxy",
        key: "config.conf",
    },
];

/// Each static pod, and the JSON pointer to its flags in a ClusterConfiguration.
const STATIC_PODS: [(&str, &str); 4] = [
    ("kube-apiserver", "/apiServer/extraArgs"),
    ("kube-controller-manager", "/controllerManager/extraArgs"),
    ("kube-scheduler", "/scheduler/extraArgs"),
    ("etcd", "/etcd/local/extraArgs"),
];

/// kubeadm's configuration, as the bundle, the cluster and this control plane have it.
#[derive(Default)]
pub struct ClusterSettings {
    /// Each document that both the bundle and the cluster have: first the bundle's, then the cluster's.
    pub bundled_and_live_documents: Vec<(Json, Json)>,
    /// The static pods that have a manifest on this host.
    pub static_pods: Vec<StaticPodCommand>,
}

/// The command line in the manifest of one of the control plane's static pods.
pub struct StaticPodCommand {
    pub name: &'static str,
    /// The JSON pointer to this pod's `extraArgs` in a ClusterConfiguration.
    pub extra_args_pointer: &'static str,
    pub command: Vec<String>,
}

pub fn read_cluster_settings(facts: &Facts) -> FactResult<ClusterSettings> {
    let bundled_documents = parse_config_documents(KUBEADM_SETTINGS, &facts.read_required_file(KUBEADM_SETTINGS)?)?;
    let document_pairs = facts.read_as_admin("kubeadm's ConfigMaps cannot be read", async |client| {
        pair_with_live_documents(client, &bundled_documents).await
    })?;
    Ok(ClusterSettings {
        bundled_and_live_documents: document_pairs,
        static_pods: read_static_pod_commands()?,
    })
}

async fn pair_with_live_documents(
    client: &HttpClient,
    bundled_documents: &[Json],
) -> Result<Vec<(Json, Json)>, RequestError> {
    let mut pairs = Vec::new();
    for StoredDocument { kind, config_map, key } in STORED_DOCUMENTS {
        if let Some(bundled) = bundled_documents.iter().find(|document| document["kind"] == kind)
            && let Some(live) = get_stored_config(client, config_map, key).await?
        {
            pairs.push((bundled.clone(), live));
        }
    }
    Ok(pairs)
}

fn read_static_pod_commands() -> FactResult<Vec<StaticPodCommand>> {
    let mut commands = Vec::new();
    for (name, extra_args_pointer) in STATIC_PODS {
        if let Some(pod) = read_static_pod(name)? {
            commands.push(StaticPodCommand {
                name,
                extra_args_pointer,
                command: pod.command_words(),
            });
        }
    }
    Ok(commands)
}
