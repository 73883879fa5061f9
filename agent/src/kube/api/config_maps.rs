//! Reads and replaces the configuration that kubeadm stores in ConfigMaps in kube-system.

use joinwright_model::plan::Kubelet;
use serde_json::{Value as Json, json};

use super::request::get_object;
use crate::host::network::https::HttpClient;
use crate::host::network::request_error::RequestError;
use crate::kube::json::to_yaml;

/// One of kubeadm's documents, and where the cluster stores it.
#[derive(Clone, Copy)]
pub struct StoredConfig {
    pub kind: &'static str,
    pub config_map: &'static str,
    key: &'static str,
}

pub const CLUSTER_CONFIG: StoredConfig = StoredConfig {
    kind: "ClusterConfiguration",
    config_map: "kubeadm-config",
    key: "ClusterConfiguration",
};
pub const KUBELET_CONFIG_MAP: StoredConfig = StoredConfig {
    kind: "KubeletConfiguration",
    config_map: "kubelet-config",
    key: "kubelet",
};
pub const KUBE_PROXY_CONFIG: StoredConfig = StoredConfig {
    kind: "KubeProxyConfiguration",
    config_map: "kube-proxy",
    key: "config.conf",
};

impl StoredConfig {
    fn path(self) -> String {
        format!("/api/v1/namespaces/kube-system/configmaps/{}", self.config_map)
    }

    /// Gets the document. Returns `None` if there is no such ConfigMap, and an empty document if it lacks the key.
    pub async fn get(self, client: &HttpClient) -> Result<Option<Json>, RequestError> {
        let Some(config_map) = get_object(client, &self.path()).await? else {
            return Ok(None);
        };
        let yaml = config_map["data"][self.key].as_str().unwrap_or("{}");
        // The parser's message is dropped, because it could quote a secret.
        let invalid = |_| RequestError::Other(format!("its ConfigMap {} is not valid YAML", self.config_map));
        serde_yaml::from_str(yaml).map(Some).map_err(invalid)
    }

    /// Replaces the document.
    pub async fn put(self, client: &HttpClient, document: &Json) -> Result<(), RequestError> {
        let patch = json!({"data": {self.key: to_yaml(document)}});
        client.patch(&self.path(), &patch).await?.json::<Json>().map(drop)
    }
}

/// Gets the kubelet configuration that kubeadm gives to every joining node.
pub async fn get_kubelet_config(client: &HttpClient) -> Result<Kubelet, RequestError> {
    let Some(document) = KUBELET_CONFIG_MAP.get(client).await? else {
        return Err(RequestError::Other("it has no ConfigMap kubelet-config".to_owned()));
    };
    serde_json::from_value(document)
        .map_err(|error| RequestError::Other(format!("its ConfigMap kubelet-config is unreadable: {error}")))
}
