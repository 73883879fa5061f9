//! Reads the cluster-wide configuration: kubeadm's ClusterConfiguration (v1beta2 to v1beta4), KubeletConfiguration and
//! KubeProxyConfiguration.
//!
//! A value that is recorded as a *fallback* is used only if no input file gives a definite one.

use joinwright_model::report::Status::{Fail, Warn};
use joinwright_model::versions::Version;

use super::flatten::{FlatSetting, non_default_settings};
use crate::import::findings::KUBEADM_CONFIG;
use crate::import::input::InputFile;
use crate::import::state::keys::HAS_CLUSTER_CONFIGURATION;
use crate::import::state::{EtcdClient, ImportState, is_placeholder};
use crate::import::yaml_item::YamlItem;

const DEFAULT_CLUSTER_NAME: &str = "kubernetes";
const DEFAULT_SERVICE_SUBNET: &str = "10.96.0.0/12";

/// Records the settings of a ClusterConfiguration, and kubeadm's defaults for the name and the service subnet.
pub fn read_cluster_configuration(document: &YamlItem, state: &mut ImportState) {
    let location = &document.location;
    let has_external_etcd = document.get("etcd.external").is_some();
    let etcd_mode = if has_external_etcd { "external" } else { "stacked" };

    let cluster = &mut state.cluster;
    cluster.add_fallback("network.serviceSubnet", vec![DEFAULT_SERVICE_SUBNET], location);
    cluster.add_fallback("name", DEFAULT_CLUSTER_NAME, location);
    cluster.add("etcd.mode", etcd_mode, location);
    cluster.add(HAS_CLUSTER_CONFIGURATION, true, location);

    for setting in non_default_settings(document) {
        read_cluster_setting(setting, state);
    }
}

/// Records one setting of a ClusterConfiguration. If the cluster file has no key of its own for the setting, it goes
/// under `kubeadm.clusterConfiguration`.
fn read_cluster_setting(setting: FlatSetting, state: &mut ImportState) {
    let ImportState { cluster, findings, .. } = state;
    let text = setting.item.text();
    let location = &setting.item.location;

    match setting.path.as_str() {
        "clusterName" => cluster.add("name", setting.value, location),
        "kubernetesVersion" => read_kubernetes_version(&setting.item, state),
        "controlPlaneEndpoint" => cluster.add_endpoint(text, location),
        "apiServer.certSANs" => cluster.add("kubernetes.extraSANs", setting.value, location),
        "imageRepository" if text == "k8s.gcr.io" => {
            let message = "k8s.gcr.io has no images for releases after 1.27";
            findings.add(KUBEADM_CONFIG, Warn, location, message);
        }
        "imageRepository" => cluster.add("kubernetes.imageRepository", setting.value, location),
        "networking.podSubnet" => cluster.add_subnets("network.podSubnet", text, location),
        "networking.serviceSubnet" => cluster.add_subnets("network.serviceSubnet", text, location),
        "etcd.external.caFile" => cluster.add("etcd.caFile", setting.value, location),
        "etcd.external.certFile" => cluster.add("etcd.certFile", setting.value, location),
        "etcd.external.keyFile" => cluster.add("etcd.keyFile", setting.value, location),
        "etcd.external.endpoints" => state.etcd_clients.push(EtcdClient {
            name: "kubeadm's config",
            urls: setting.item.items().iter().map(|url| url.text().to_owned()).collect(),
            location: location.clone(),
        }),
        "dns.type" | "useHyperKubeImage" => {
            let message = format!("{} does not exist in API versions after v1beta2", setting.path);
            findings.add(KUBEADM_CONFIG, Fail, location, message);
        }
        _ => cluster.add_with_key_parts(
            setting.key_under("kubeadm.clusterConfiguration"),
            setting.value,
            location,
        ),
    }
}

fn read_kubernetes_version(item: &YamlItem, state: &mut ImportState) {
    if let Some(version) = Version::find_in(item.text()) {
        state
            .cluster
            .add("kubernetes.version", version.to_string(), &item.location);
    } else if is_placeholder(item.text()) {
        // It is recorded so that it is reported with the other placeholders.
        state.cluster.add("kubernetes.version", item.text(), &item.location);
    } else {
        let description = "kubernetesVersion, which is not an exact version";
        state.findings.warn_not_imported(&item.location, description);
    }
}

/// Records the settings of a KubeletConfiguration or KubeProxyConfiguration under the cluster file's key `section`.
pub fn read_component_configuration(input: &InputFile, document: &YamlItem, section: &str, state: &mut ImportState) {
    let ImportState { cluster, findings, .. } = state;
    let is_from_host = input.path_on_host.is_some();

    for setting in non_default_settings(document) {
        let location = &setting.item.location;
        match setting.path.as_str() {
            "clusterCIDR" => cluster.add_subnets("network.podSubnet", setting.item.text(), location),
            // kubeadm chooses these for each host, so one host's value must not be applied to all.
            "resolvConf" | "containerRuntimeEndpoint" if is_from_host => {
                findings.warn_not_imported(location, &setting.path)
            }
            _ => cluster.add_with_key_parts(setting.key_under(section), setting.value, location),
        }
    }
}
