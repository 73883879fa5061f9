//! The releases of the CNI plugins that `network.cni.install` takes. docs/addons.md lists them too.

use joinwright_model::cni::CniName;

use super::parsed::ManifestSource;

const FLANNEL_URLS: &[&str] = &["https://github.com/flannel-io/flannel/releases/download/v0.28.9/kube-flannel.yml"];
const CALICO_URLS: &[&str] = &[
    "https://raw.githubusercontent.com/projectcalico/calico/v3.32.2/manifests/v1_crd_projectcalico_org.yaml",
    "https://raw.githubusercontent.com/projectcalico/calico/v3.32.2/manifests/tigera-operator.yaml",
];

/// Cilium has no manifest, only this Helm chart.
pub const CILIUM_CHART: &str = "oci://quay.io/cilium/charts/cilium";
pub const CILIUM_RELEASE: &str = "1.20.2";

/// Returns upstream's manifests for a plugin, in the order in which to apply them.
pub fn upstream_manifests(plugin: CniName) -> Vec<ManifestSource> {
    let urls = match plugin {
        CniName::Flannel => FLANNEL_URLS,
        CniName::Calico => CALICO_URLS,
        CniName::CalicoEtcd | CniName::Cilium | CniName::None => &[],
    };
    let urls = urls.iter().filter_map(|url| url.parse().ok());
    urls.map(ManifestSource::Url).collect()
}
