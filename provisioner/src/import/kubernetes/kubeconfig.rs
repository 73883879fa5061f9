//! Reads a kubeconfig, to learn the cluster's endpoint and whether its host runs a kubelet. No credential is read.
//!
//! A value that is recorded as a *fallback* is used only if no input file gives a definite one.

use crate::import::input::InputFile;
use crate::import::state::ImportState;
use crate::import::state::keys::RUNS_KUBELET;
use crate::import::yaml_item::YamlItem;

/// The user name in the kubeconfig that a kubelet writes after TLS bootstrap.
const BOOTSTRAPPED_KUBELET_USER: &str = "default-auth";

/// Records what the kubeconfig shows, judging by the names of its users.
pub fn read(input: &InputFile, document: &YamlItem, state: &mut ImportState) {
    let users: Vec<_> = document
        .items_at("users")
        .iter()
        .map(|user| user.text_at("name"))
        .collect();

    let no_host_aliases = &[];
    if users.iter().any(|user| is_kubelet(user))
        && let Some(host) = state
            .hosts
            .find_or_add_for_file(input, no_host_aliases, &document.location)
    {
        state.hosts.add_fallback(host, RUNS_KUBELET, true, &document.location);
    }

    if users.iter().any(|user| uses_cluster_endpoint(user))
        && let [cluster] = document.items_at("clusters").as_slice()
        && let Some(server) = cluster.get("cluster.server")
    {
        let endpoint = server.text().trim_start_matches("https://").trim_end_matches('/');
        state.cluster.add_fallback_endpoint(endpoint, &server.location);
    }
}

fn is_kubelet(user: &str) -> bool {
    user.starts_with("system:node:") || user == BOOTSTRAPPED_KUBELET_USER
}

/// Whether this user's kubeconfig points at the cluster's endpoint, as an administrator's or a joined kubelet's does.
///
/// The components of a control plane may connect to that host's own address instead.
fn uses_cluster_endpoint(user: &str) -> bool {
    user.ends_with("-admin") || user == BOOTSTRAPPED_KUBELET_USER
}
