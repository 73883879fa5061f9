//! Reads the configuration that kubeadm stores in ConfigMaps in kube-system.

use joinwright_model::plan::Kubelet;
use serde_json::Value as Json;

use super::request::get_object;
use crate::host::network::https::HttpClient;
use crate::host::network::request_error::RequestError;

/// Gets the YAML document under `key` in the ConfigMap `name`. Returns `None` if there is no such ConfigMap, and an
/// empty document if it has no such key.
pub async fn get_stored_config(client: &HttpClient, name: &str, key: &str) -> Result<Option<Json>, RequestError> {
    let path = format!("/api/v1/namespaces/kube-system/configmaps/{name}");
    let Some(config_map) = get_object(client, &path).await? else {
        return Ok(None);
    };
    let yaml = config_map["data"][key].as_str().unwrap_or("{}");
    match serde_yaml::from_str(yaml) {
        Ok(document) => Ok(Some(document)),
        // The parser's message is dropped, because it could quote a secret.
        Err(_) => Err(RequestError::Other(format!("its ConfigMap {name} is not valid YAML"))),
    }
}

/// Gets the kubelet configuration that kubeadm gives to every joining node.
pub async fn get_kubelet_config(client: &HttpClient) -> Result<Kubelet, RequestError> {
    let Some(document) = get_stored_config(client, "kubelet-config", "kubelet").await? else {
        return Err(RequestError::Other("it has no ConfigMap kubelet-config".to_owned()));
    };
    serde_json::from_value(document)
        .map_err(|error| RequestError::Other(format!("its ConfigMap kubelet-config is unreadable: {error}")))
}
