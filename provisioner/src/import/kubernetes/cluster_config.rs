//! Reads the cluster-wide configuration: kubeadm's ClusterConfiguration (v1beta2 to v1beta4), KubeletConfiguration and
//! KubeProxyConfiguration.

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
    let place = &document.place;
    let has_external_etcd = document.get("etcd.external").is_some();
    let etcd_mode = if has_external_etcd { "external" } else { "stacked" };

    let cluster = &mut state.cluster;
    cluster.add_fallback("network.serviceSubnet", vec![DEFAULT_SERVICE_SUBNET], place);
    cluster.add_fallback("name", DEFAULT_CLUSTER_NAME, place);
    cluster.add("etcd.mode", etcd_mode, place);
    cluster.add(HAS_CLUSTER_CONFIGURATION, true, place);

    for setting in non_default_settings(document) {
        read_cluster_setting(setting, state);
    }
}

/// Records one setting of a ClusterConfiguration. If the cluster file has no key of its own for the setting, it goes
/// under `kubeadm.clusterConfiguration`.
fn read_cluster_setting(setting: FlatSetting, state: &mut ImportState) {
    let ImportState { cluster, findings, .. } = state;
    let text = setting.item.text();
    let place = &setting.item.place;

    match setting.path.as_str() {
        "clusterName" => cluster.add("name", setting.value, place),
        "kubernetesVersion" => read_kubernetes_version(&setting.item, state),
        "controlPlaneEndpoint" => cluster.add_endpoint(text, place),
        "apiServer.certSANs" => cluster.add("kubernetes.extraSANs", setting.value, place),
        "imageRepository" if text == "k8s.gcr.io" => {
            let message = "k8s.gcr.io has no images for releases after 1.27";
            findings.add(KUBEADM_CONFIG, Warn, place, message);
        }
        "imageRepository" => cluster.add("kubernetes.imageRepository", setting.value, place),
        "networking.podSubnet" => cluster.add_subnets("network.podSubnet", text, place),
        "networking.serviceSubnet" => cluster.add_subnets("network.serviceSubnet", text, place),
        "etcd.external.caFile" => cluster.add("etcd.caFile", setting.value, place),
        "etcd.external.certFile" => cluster.add("etcd.certFile", setting.value, place),
        "etcd.external.keyFile" => cluster.add("etcd.keyFile", setting.value, place),
        "etcd.external.endpoints" => state.etcd_clients.push(EtcdClient {
            name: "kubeadm's config",
            urls: setting.item.items().iter().map(|url| url.text().to_owned()).collect(),
            place: place.clone(),
        }),
        "dns.type" | "useHyperKubeImage" => {
            let message = format!("{} does not exist in API versions after v1beta2", setting.path);
            findings.add(KUBEADM_CONFIG, Fail, place, message);
        }
        _ => cluster.add_at(setting.key_under("kubeadm.clusterConfiguration"), setting.value, place),
    }
}

fn read_kubernetes_version(item: &YamlItem, state: &mut ImportState) {
    if let Some(version) = Version::find_in(item.text()) {
        state
            .cluster
            .add("kubernetes.version", version.to_string(), &item.place);
    } else if is_placeholder(item.text()) {
        // It is recorded so that it is reported with the other placeholders.
        state.cluster.add("kubernetes.version", item.text(), &item.place);
    } else {
        let description = "kubernetesVersion, which is not an exact version";
        state.findings.add_left_out(&item.place, description);
    }
}

/// Records the settings of a KubeletConfiguration or KubeProxyConfiguration under the cluster file's key `section`.
pub fn read_component(input: &InputFile, document: &YamlItem, section: &str, state: &mut ImportState) {
    let ImportState { cluster, findings, .. } = state;
    let is_from_host = input.path_on_host.is_some();

    for setting in non_default_settings(document) {
        let place = &setting.item.place;
        match setting.path.as_str() {
            "clusterCIDR" => cluster.add_subnets("network.podSubnet", setting.item.text(), place),
            // kubeadm chooses these for each host, so one host's value must not be applied to all.
            "resolvConf" | "containerRuntimeEndpoint" if is_from_host => findings.add_left_out(place, &setting.path),
            _ => cluster.add_at(setting.key_under(section), setting.value, place),
        }
    }
}
