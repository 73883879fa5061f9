//! Checks that a kubeadm document has an API version that kubeadm still accepts, and uses that version's syntax.

use joinwright_model::report::Status::Fail;

use crate::import::findings::KUBEADM_CONFIG;
use crate::import::state::ImportState;
use crate::import::state::keys::USES_V1BETA3;
use crate::import::yaml_item::YamlItem;

/// The fields that are a map up to v1beta3, and a list of names and values in v1beta4.
const EXTRA_ARGS_FIELDS: [&str; 5] = [
    "apiServer.extraArgs",
    "controllerManager.extraArgs",
    "scheduler.extraArgs",
    "etcd.local.extraArgs",
    "nodeRegistration.kubeletExtraArgs",
];

/// Reports an API version that kubeadm refuses, and `extraArgs` that have the syntax of another API version.
pub fn check(document: &YamlItem, state: &mut ImportState) {
    let ImportState { cluster, findings, .. } = state;
    let Some(version) = document.get("apiVersion") else {
        return;
    };

    match version.text() {
        "kubeadm.k8s.io/v1beta4" => {}
        // Whether kubeadm accepts v1beta3 depends on the cluster's version, which is not known yet.
        // So this only sets a flag, to be checked later.
        "kubeadm.k8s.io/v1beta3" => cluster.add_fallback(USES_V1BETA3, true, &version.location),
        "kubeadm.k8s.io/v1beta2" => {
            findings.add(
                KUBEADM_CONFIG,
                Fail,
                &version.location,
                "v1beta2 is refused since kubeadm 1.27",
            );
        }
        _ => {
            let message = "the apiVersion is not kubeadm.k8s.io/v1beta2, v1beta3 or v1beta4";
            findings.add(KUBEADM_CONFIG, Fail, &version.location, message);
        }
    }

    let needs_map = !version.text().ends_with("v1beta4");
    let needed_form = if needs_map {
        "a map"
    } else {
        "a list of names and values"
    };
    for field in EXTRA_ARGS_FIELDS {
        if let Some(arguments) = document.get(field)
            && arguments.is_map() != needs_map
        {
            let message = format!("in this API version, {field} must be {needed_form}");
            findings.add(KUBEADM_CONFIG, Fail, &arguments.location, message);
        }
    }
}
