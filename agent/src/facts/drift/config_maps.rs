//! Compares the ConfigMaps in which kubeadm stores the cluster's settings with the bundle. Nodes that join or upgrade
//! take their settings from there.

use joinwright_model::immutable::{self, ImmutableSetting};
use joinwright_model::names::Role;
use joinwright_model::net::Endpoint;
use joinwright_model::ports;
use joinwright_model::versions::Version;
use serde_json::{Value as Json, json};

use super::kubelet::keep_host_settings;
use crate::facts::expected::ExpectedState;
use crate::facts::post_join::read_as_kubelet;
use crate::facts::{FactError, FactResult, Facts};
use crate::kube::api::{CLUSTER_CONFIG, KUBE_PROXY_CONFIG, KUBELET_CONFIG_MAP, StoredConfig};
use crate::kube::config_diff::{all_differing_paths, differing_paths};
use crate::kube::json::set_at;

const ENDPOINT_KEY: &str = "controlPlaneEndpoint";
const CANNOT_READ: &str = "kubeadm's ConfigMaps cannot be read";

pub struct ConfigMapDrift {
    pub stored: StoredConfig,
    /// The document that the ConfigMap should have. For the ClusterConfiguration, it lacks kubeadm's defaults.
    pub wanted: Json,
    pub live: Json,
    /// The dotted paths of the settings that differ.
    pub changed_settings: Vec<String>,
}

impl ConfigMapDrift {
    pub fn differences(&self) -> impl Iterator<Item = String> {
        self.changed_settings
            .iter()
            .map(|path| format!("the cluster's {} differs in {path}", self.stored.kind))
    }

    /// Finds a setting that differs, and that a running cluster cannot change.
    pub fn find_immutable_setting(&self) -> Option<&'static ImmutableSetting> {
        let find = |path: &String| find_immutable_setting(self.stored.kind, path);
        self.changed_settings.iter().find_map(find)
    }
}

/// Looks up a setting of one of kubeadm's documents in the table of immutable settings.
pub fn find_immutable_setting(kind: &str, path: &str) -> Option<&'static ImmutableSetting> {
    let key = match (kind, path) {
        ("KubeletConfiguration", _) => format!("kubeletConfiguration.{path}"),
        (_, ENDPOINT_KEY) => "kubernetes.endpoint".to_owned(),
        (_, "networking.podSubnet" | "networking.serviceSubnet") => path.replace("networking", "network"),
        _ => format!("kubeadm.clusterConfiguration.{path}"),
    };
    immutable::find_setting(&key).filter(|setting| setting.refuses_any_change())
}

/// Returns the Kubernetes version in a ClusterConfiguration.
pub fn configured_version(cluster_config: &Json) -> Option<Version> {
    Version::find_in(cluster_config["kubernetesVersion"].as_str()?)
}

/// Returns one entry for each ConfigMap that the cluster has, with the ClusterConfiguration first.
pub fn compare(facts: &Facts) -> FactResult<Vec<ConfigMapDrift>> {
    let settings = facts.require_kubeadm_settings()?;
    let get = |stored: StoredConfig| facts.read_as_admin(CANNOT_READ, async |client| stored.get(client).await);

    let live = get(CLUSTER_CONFIG)?.ok_or(FactError::new("the cluster has no ConfigMap kubeadm-config"))?;
    let mut changed_settings = differing_paths(&settings.cluster, &live);
    if has_equivalent_endpoint(&facts.expected, &live) {
        changed_settings.retain(|path| path != ENDPOINT_KEY);
    }
    if facts.expected.require_plan()?.is_from_first_release() {
        changed_settings.retain(|path| !path.ends_with(".disabled"));
    }
    let wanted = settings.cluster.clone();
    let mut drift = vec![ConfigMapDrift {
        stored: CLUSTER_CONFIG,
        wanted,
        live,
        changed_settings,
    }];

    if let Some(live) = get(KUBELET_CONFIG_MAP)? {
        drift.push(compare_kubelet_config(facts, live)?);
    }
    if facts.expected.require_plan()?.kubernetes.kube_proxy
        && let Some(live) = get(KUBE_PROXY_CONFIG)?
    {
        drift.push(compare_kube_proxy_config(&settings.kube_proxy, live)?);
    }
    Ok(drift)
}

/// Compares the ConfigMap kubelet-config, which a worker may read too.
pub fn compare_as_kubelet(facts: &Facts) -> FactResult<ConfigMapDrift> {
    let live = read_as_kubelet(facts, CANNOT_READ, async |client| KUBELET_CONFIG_MAP.get(client).await)?;
    compare_kubelet_config(
        facts,
        live.ok_or(FactError::new("the cluster has no ConfigMap kubelet-config"))?,
    )
}

fn compare_kubelet_config(facts: &Facts, live: Json) -> FactResult<ConfigMapDrift> {
    let explicit = &facts.require_kubeadm_settings()?.kubelet;
    let mut wanted = facts.shared_kubelet_config()?.clone();
    keep_host_settings(&mut wanted, &live, &[explicit]);
    // A node that joins takes its cgroup driver from here, so it is compared.
    wanted["cgroupDriver"] = explicit["cgroupDriver"].clone();
    let changed_settings = all_differing_paths(&wanted, &live);
    Ok(ConfigMapDrift {
        stored: KUBELET_CONFIG_MAP,
        wanted,
        live,
        changed_settings,
    })
}

/// `explicit` is what the cluster file sets, or null.
fn compare_kube_proxy_config(explicit: &Json, live: Json) -> FactResult<ConfigMapDrift> {
    let mut wanted = if explicit.is_null() {
        json!({})
    } else {
        explicit.clone()
    };
    // kubeadm sets these, unless the cluster file does.
    for key in ["apiVersion", "kind", "bindAddress", "clusterCIDR"] {
        if wanted[key].is_null() {
            wanted[key] = live[key].clone();
        }
    }
    if wanted["clientConnection"]["kubeconfig"].is_null() {
        set_at(
            &mut wanted,
            &["clientConnection", "kubeconfig"],
            live["clientConnection"]["kubeconfig"].clone(),
        )?;
    }
    if wanted["mode"].is_null() && live["mode"] == "iptables" {
        wanted["mode"] = live["mode"].clone();
    }
    let changed_settings = all_differing_paths(&wanted, &live);
    Ok(ConfigMapDrift {
        stored: KUBE_PROXY_CONFIG,
        wanted,
        live,
        changed_settings,
    })
}

/// Whether the cluster's endpoint means the same as the bundle's, even if it is written differently.
///
/// A cluster that joinwright did not create may leave out the port. If it has only one control plane, it may also leave
/// out the whole endpoint, and use that control plane's address.
fn has_equivalent_endpoint(expected: &ExpectedState, live_config: &Json) -> bool {
    let live_endpoint = match live_config[ENDPOINT_KEY].as_str() {
        Some(text) if !text.is_empty() => text.parse().ok(),
        _ => default_endpoint(expected),
    };
    live_endpoint.is_some() && live_endpoint == expected.endpoint
}

/// The endpoint of a cluster that sets none: this node's API server, if this is the only control plane.
fn default_endpoint(expected: &ExpectedState) -> Option<Endpoint> {
    if expected.peers().iter().any(|peer| peer.roles.has(Role::ControlPlane)) {
        return None;
    }
    let address = expected.addresses.first()?;
    Some(Endpoint::from_address(*address, ports::API_SERVER))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;

    #[test]
    fn the_cluster_may_omit_the_default_port_and_with_one_control_plane_the_endpoint() {
        let without_port = json!({ENDPOINT_KEY: "api.example"});
        let other_port = json!({ENDPOINT_KEY: "api.example:8443"});
        assert!(has_equivalent_endpoint(&first_control_plane(), &without_port));
        assert!(!has_equivalent_endpoint(&first_control_plane(), &other_port));

        let with_second_control_plane = ExpectedState {
            endpoint: "192.0.2.11".parse().ok(),
            ..first_control_plane()
        };
        assert!(!has_equivalent_endpoint(&with_second_control_plane, &json!({})));
        // Without a bundle, the node knows of no other nodes.
        let without_peers = without_bundle(with_second_control_plane);
        assert!(has_equivalent_endpoint(&without_peers, &json!({})));
    }

    #[test]
    fn a_removed_setting_of_kube_proxy_differs_and_kubeadms_own_do_not() {
        let live = json!({
            "kind": "KubeProxyConfiguration", "bindAddress": "0.0.0.0", "clusterCIDR": "10.244.0.0/16", "mode": "ipvs",
            "clientConnection": {"kubeconfig": "/k", "qps": 0}, "configSyncPeriod": "0s", "oomScoreAdj": null,
            "conntrack": {"maxPerCore": 0, "min": null},
        });
        assert!(compare_kube_proxy_config(&json!({"clientConnection": "text"}), live.clone()).is_err());
        let same = json!({"mode": "ipvs", "conntrack": {"maxPerCore": 0}});
        assert_eq!(
            compare_kube_proxy_config(&same, live.clone()).unwrap().changed_settings,
            [""; 0]
        );
        assert_eq!(
            compare_kube_proxy_config(&Json::Null, live).unwrap().changed_settings,
            ["conntrack.maxPerCore", "mode"]
        );
    }
}
