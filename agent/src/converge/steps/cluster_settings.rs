//! Updates the ConfigMaps kubeadm-config and kubelet-config.

use anyhow::Result;
use joinwright_model::versions::KubeadmApi;
use serde_json::Value as Json;

use crate::converge::context::Converge;
use crate::converge::{health, turn};
use crate::facts::Facts;
use crate::kube::api::request::get_object;
use crate::kube::api::{CLUSTER_CONFIG, KUBELET_CONFIG_MAP, StoredConfig};
use crate::kube::kubeadm_workspace::KubeadmWorkspace;
use crate::kube::rollout::TurnRequest;

/// kubeadm's add-ons, each with the section of the ClusterConfiguration that configures it.
const ADDONS: [(&str, &str); 2] = [("coredns", "dns"), ("kube-proxy", "proxy")];

pub fn upload(run: &Converge) -> Result<()> {
    announce_change(run)?;
    let facts = run.facts();
    for drift in facts
        .config_map_drift()?
        .iter()
        .filter(|drift| !drift.changed_settings.is_empty())
    {
        if drift.stored.kind == CLUSTER_CONFIG.kind {
            // They go first, because only the ConfigMap shows that they are out of date.
            update_addons(&facts, &drift.changed_settings)?;
            put_cluster_config(&facts, &drift.wanted)?;
        } else if drift.stored.kind == KUBELET_CONFIG_MAP.kind {
            put(run, KUBELET_CONFIG_MAP, &drift.wanted)?;
        }
    }
    Ok(())
}

/// Makes the workers wait for every control plane, and keeps one with an older bundle from undoing the change.
pub fn announce_change(run: &Converge) -> Result<()> {
    let request = TurnRequest::ChangeClusterSettings(run.bundle.manifest.generation);
    health::wait(|| turn::send(&run.facts().expected, &request)).map(drop)
}

/// Has kubeadm upload a ClusterConfiguration, so that it is stored with kubeadm's defaults and in its usual form.
pub fn put_cluster_config(facts: &Facts, document: &Json) -> Result<()> {
    let mut settings = facts.require_kubeadm_settings()?.clone();
    settings.init["apiVersion"] = document["apiVersion"].clone();
    settings.cluster = document.clone();
    KubeadmWorkspace::new(&settings)?
        .run(&["init", "phase", "upload-config", "kubeadm"])
        .map(drop)
}

pub fn put(run: &Converge, stored: StoredConfig, document: &Json) -> Result<()> {
    let error_prefix = format!("the ConfigMap {} cannot be written", stored.config_map);
    health::wait(|| {
        let client = run.facts().admin_client()?;
        client
            .request(&error_prefix, async |client| stored.put(client, document).await)
            .map_err(health::transient)
    })
}

/// Installs CoreDNS and kube-proxy again if their settings or their images' repository have changed.
fn update_addons(facts: &Facts, changed_settings: &[String]) -> Result<()> {
    let settings = facts.require_kubeadm_settings()?;
    for (addon, section) in ADDONS {
        let has_changed = |path: &String| path == "imageRepository" || path.split('.').next() == Some(section);
        if changed_settings.iter().any(has_changed) && is_addon_enabled(facts, addon, section)? {
            KubeadmWorkspace::new(settings)?.run(&["init", "phase", "addon", addon])?;
        }
    }
    Ok(())
}

/// Kubernetes 1.30's config cannot mark an add-on as disabled. There, only one that is installed counts.
pub fn is_addon_enabled(facts: &Facts, addon: &str, section: &str) -> Result<bool> {
    let config = &facts.require_kubeadm_settings()?.cluster;
    if config["apiVersion"] != KubeadmApi::V1beta3.as_str() {
        return Ok(config[section]["disabled"] != true);
    }
    let path = format!("/api/v1/namespaces/kube-system/configmaps/{addon}");
    Ok(facts
        .read_as_admin("its ConfigMap cannot be read", async |client| {
            get_object(client, &path).await
        })?
        .is_some())
}
