//! Refuses a bundle that is for another host, cluster or node name, or that is older than the installed one.

use anyhow::{Result, bail};
use joinwright_model::names::EtcdMode;
use joinwright_model::paths::KUBELET_KUBECONFIG;
use joinwright_model::plan::Plan;

use super::join_state::LocalJoinState;
use super::options::ApplyOptions;
use crate::bundle::Bundle;
use crate::etcd::local::read_stored_ids_in;
use crate::host::network::links::Links;
use crate::pool::{describe_host_addresses, new_address_advice};

/// Fails unless this host has the primary address of the bundle's node.
///
/// `--force` does not override this, because every file in a bundle is made for that address.
pub fn ensure_bundle_is_for_this_host(plan: &Plan) -> Result<()> {
    let links = Links::read()?;
    let name = &plan.node.name;
    let address = plan.node.addresses.primary();
    if links.find_address(address).is_some() {
        return Ok(());
    }

    let matching_peer = plan
        .peers
        .iter()
        .find(|peer| links.find_address(peer.addresses.primary()).is_some());
    let advice = match matching_peer {
        _ if plan.own_pool.is_some() => format!("{}\n", new_address_advice(name.as_str())),
        Some(peer) => format!("This host is {}: use that bundle. ", peer.name),
        None => format!("Check the address of {name} in the cluster file. "),
    };
    let host_addresses = describe_host_addresses(&links);
    bail!("the bundle is for {name} at {address}, but this host has {host_addresses}. {advice}Nothing was changed.")
}

/// Returns the reasons why `bundle` does not fit what this host has joined or installed. `--force` overrides them.
pub fn find_refusals(bundle: &Bundle, installed: Option<&Bundle>, join_state: &LocalJoinState) -> Vec<String> {
    let plan = &bundle.manifest.plan;
    let installed_for_same_cluster =
        installed.filter(|installed| installed.manifest.plan.kubernetes.ca_hash == plan.kubernetes.ca_hash);

    let mut refusals = Vec::new();
    refusals.extend(kubelet_refusal(plan, join_state));
    match installed_for_same_cluster {
        Some(installed) => refusals.extend(older_bundle_refusal(bundle, installed)),
        None => refusals.extend(etcd_data_refusal(plan)),
    }
    refusals
}

/// Returns a reason to refuse if the kubelet has joined another cluster, or has joined the bundle's cluster under
/// another name.
fn kubelet_refusal(plan: &Plan, join_state: &LocalJoinState) -> Option<String> {
    let kubeconfig = join_state.kubeconfig.as_ref()?;
    if !kubeconfig.trusts_ca(&plan.kubernetes.ca_hash) {
        return Some(format!(
            "{KUBELET_KUBECONFIG} shows that this host has joined another cluster, at {}; to leave that cluster, run \
             `kubeadm reset` on this host, with `--skip-phases=remove-etcd-member` if etcd runs under systemd",
            kubeconfig.server
        ));
    }

    let joined_name = kubeconfig.node_name()?;
    if joined_name == plan.node.name.as_str() {
        return None;
    }
    Some(format!(
        "this host has joined as {joined_name}, and the bundle would rename it to {}",
        plan.node.name
    ))
}

/// Returns a reason to refuse if etcd is to run under systemd, and its data directory has another etcd cluster's data.
fn etcd_data_refusal(plan: &Plan) -> Option<String> {
    let data_dir = plan.etcd.data_dir.as_ref()?;
    let expected_cluster_id = plan.etcd.initial_cluster_id.as_ref()?;
    if plan.etcd.mode != EtcdMode::Systemd {
        return None;
    }
    let Ok(Some(stored_ids)) = read_stored_ids_in(data_dir.as_str()) else {
        return None;
    };

    let cluster_id = stored_ids.cluster.to_string();
    if cluster_id == *expected_cluster_id {
        return None;
    }
    Some(format!(
        "{data_dir} holds the data of another etcd cluster, {cluster_id}; stop that etcd and move its data aside"
    ))
}

/// Returns a reason to refuse if `installed` is a newer bundle for the same node.
///
/// A bundle's generation is a counter that rises with each render that changes the bundle.
fn older_bundle_refusal(bundle: &Bundle, installed: &Bundle) -> Option<String> {
    let is_same_node = installed.manifest.plan.node.name == bundle.manifest.plan.node.name;
    let generation = bundle.manifest.generation;
    let installed_generation = installed.manifest.generation;
    if is_same_node && installed_generation > generation {
        return Some(format!(
            "the bundle (generation {generation}) is older than the installed one (generation {installed_generation})"
        ));
    }
    None
}

/// Fails with a list of `refusals`, unless there are none or `--force` is set.
pub fn refuse_unless_forced(refusals: &[String], options: ApplyOptions) -> Result<()> {
    if refusals.is_empty() || options.force {
        return Ok(());
    }
    bail!(
        "nothing was changed, because:\n  - {}\nTo go ahead anyway, run `joinwright-agent apply` or `rollback` with \
         --force.",
        refusals.join("\n  - ")
    )
}
