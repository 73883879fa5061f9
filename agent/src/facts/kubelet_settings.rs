//! Reads the KubeletConfiguration that the cluster file has for this node, and the one that kubeadm has written.

use std::time::Duration;

use joinwright_model::paths::{KUBEADM_SETTINGS, KUBELET_PATCH};
use serde_json::Value as Json;

use super::{FactError, FactResult, Facts};
use crate::host::files;
use crate::host::systemd::{Unit, flag_value};
use crate::kube::kubeadm::{KUBELET_CONFIG, KUBELET_FLAGS, parse_config_documents};

/// The two times that are compared come from different clocks, and the kubelet does not read its file at once.
const RESTART_MARGIN: Duration = Duration::from_secs(2);

/// Three KubeletConfigurations. One that does not exist is null.
pub struct KubeletSettings {
    /// The bundle's settings for all nodes.
    pub shared: Json,
    /// The bundle's settings for this node alone, which take precedence.
    pub own: Json,
    /// The kubelet's config file. Drop-ins and flags are left out, because kubeadm does not write them from the above.
    pub in_config_file: Json,
    pub config_path: String,
    /// Whether the config file was written after the running kubelet had read it.
    pub needs_restart: bool,
    /// The same, for the file with the flags that kubeadm gives the kubelet.
    pub has_newer_flags: bool,
}

pub fn read_kubelet_settings(facts: &Facts) -> FactResult<KubeletSettings> {
    let config_path = flag_value(&facts.kubelet_config()?.command, "config").unwrap_or(KUBELET_CONFIG);
    let Some(config_file) = files::read_text(config_path)? else {
        return Err(FactError::explained_by_check(
            "cluster.kubelet",
            format!("there is no {config_path}"),
        ));
    };
    let kubelet_uptime = facts.units()?.get("kubelet.service").and_then(Unit::time_active);
    let is_newer_than_kubelet = |path| {
        let ages = files::time_since_modified(path).zip(kubelet_uptime);
        ages.is_some_and(|(file_age, kubelet_uptime)| file_age + RESTART_MARGIN < kubelet_uptime)
    };
    Ok(KubeletSettings {
        needs_restart: is_newer_than_kubelet(config_path),
        has_newer_flags: is_newer_than_kubelet(KUBELET_FLAGS),
        shared: read_from_bundle(facts, KUBEADM_SETTINGS)?,
        own: read_from_bundle(facts, KUBELET_PATCH)?,
        in_config_file: find_kubelet_configuration(config_path, config_file.text.as_bytes())?,
        config_path: config_path.to_owned(),
    })
}

fn read_from_bundle(facts: &Facts, path: &str) -> FactResult<Json> {
    if !facts
        .expected
        .bundle_files()
        .iter()
        .any(|file| file.path.as_str() == path)
    {
        return Ok(Json::Null);
    }
    find_kubelet_configuration(path, &facts.read_required_file(path)?)
}

fn find_kubelet_configuration(path: &str, content: &[u8]) -> FactResult<Json> {
    let mut documents = parse_config_documents(path, content)?.into_iter();
    Ok(documents
        .find(|document| document["kind"] == "KubeletConfiguration")
        .unwrap_or_default())
}
