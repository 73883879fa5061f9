//! Reads Node objects, as printed by `kubectl get nodes -o yaml` or `-o json`.
//!
//! A value that is recorded as a *fallback* is used only if no input file gives a definite one.

use joinwright_model::text_file::FileLocation;
use joinwright_model::versions::Version;

use crate::import::state::keys::{IS_CONTROL_PLANE, IS_WORKER};
use crate::import::state::{Candidates, Host, HostIndex, Hosts, ImportState};
use crate::import::yaml_item::YamlItem;

/// The keys of the label and the taint that mark a control plane.
const CONTROL_PLANE_KEYS: [&str; 2] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
];

/// Labels that are not imported, because the kubelet, kubeadm or `joinwright-agent bootstrap` sets them.
const AUTOMATIC_LABELS: [&str; 7] = [
    "kubernetes.io/arch",
    "kubernetes.io/os",
    "kubernetes.io/hostname",
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/os",
    "node.kubernetes.io/exclude-from-external-load-balancers",
    "node-role.kubernetes.io/worker",
];

/// Records a Node's name, addresses, roles, labels and taints, and what it shows of the cluster's version and CNI.
pub fn read(node: &YamlItem, state: &mut ImportState) {
    let Some(name) = node.get("metadata.name") else {
        state.findings.add_syntax_error(&node.location, "this Node has no name");
        return;
    };
    let hosts = &mut state.hosts;
    let host = record_host(&name, hosts);
    record_internal_addresses(host, node, hosts);

    let mut is_control_plane = false;
    if let Some(labels) = node.get("metadata.labels") {
        for (label, value) in labels.entries() {
            record_label(label, value.text(), &value.location, &mut hosts.all[host]);
        }
        is_control_plane = labels.entries().any(|(label, _)| CONTROL_PLANE_KEYS.contains(&label));
    }

    let taints = node.items_at("spec.taints");
    record_taints(host, &taints, hosts);

    let runs_workloads = !is_control_plane || !has_control_plane_taint(&taints);
    hosts.add_value(host, IS_CONTROL_PLANE, is_control_plane, &name.location);
    hosts.add_value(host, IS_WORKER, runs_workloads, &name.location);

    // A worker's kubelet may be older than the cluster, so only a control plane's version is used.
    if is_control_plane {
        record_kubelet_version(node, &mut state.cluster);
    }
    if let Some(annotations) = node.get("metadata.annotations") {
        record_cni(&annotations, &mut state.cluster);
    }
}

/// Finds or adds the host for the Node with this name.
fn record_host(name: &YamlItem, hosts: &mut Hosts) -> HostIndex {
    // Nodes with different names are different hosts, even if they share a short name or an address.
    let host = match hosts.find(name.text()) {
        Some(host) if hosts.display_name(host) == name.text() => host,
        _ => hosts.add(&name.location),
    };
    hosts.add_alias(host, name.text(), &name.location);
    hosts.add_value(host, "name", name.text(), &name.location);
    hosts.all[host].has_node_object = true;
    host
}

/// Records the Node's first InternalIP of each IP family.
fn record_internal_addresses(host: HostIndex, node: &YamlItem, hosts: &mut Hosts) {
    let internal_ips: Vec<_> = node
        .items_at("status.addresses")
        .iter()
        .filter(|entry| entry.text_at("type") == "InternalIP")
        .filter_map(|entry| entry.get("address"))
        .collect();
    let Some(first) = internal_ips.first() else {
        return;
    };

    let is_ipv6 = |address: &YamlItem| address.text().contains(':');
    let mut addresses = vec![first.text()];
    if let Some(second) = internal_ips.iter().find(|address| is_ipv6(address) != is_ipv6(first)) {
        addresses.push(second.text());
    }
    hosts.add_node_addresses(host, &addresses, &first.location);
}

/// Records a label of the host, unless it is one that every node with its roles gets anyway.
pub fn record_label(name: &str, value: &str, location: &FileLocation, host: &mut Host) {
    if !AUTOMATIC_LABELS.contains(&name) && !CONTROL_PLANE_KEYS.contains(&name) {
        host.values
            .add_with_key_parts(vec!["labels".into(), name.into()], value, location);
    }
}

/// Records the host's taints, except the control plane's taint and temporary ones.
pub fn record_taints(host: HostIndex, taints: &[YamlItem], hosts: &mut Hosts) {
    let mut custom_taints: Vec<_> = taints
        .iter()
        .filter(|taint| !is_control_plane_taint(taint) && !is_temporary_taint(taint))
        .map(format_taint)
        .collect();
    custom_taints.sort();
    if !custom_taints.is_empty() {
        hosts.add_value(host, "taints", custom_taints, &taints[0].location);
    }
}

/// Whether `taints` includes the one that keeps ordinary pods off a control plane.
pub fn has_control_plane_taint(taints: &[YamlItem]) -> bool {
    taints.iter().any(is_control_plane_taint)
}

fn is_control_plane_taint(taint: &YamlItem) -> bool {
    CONTROL_PLANE_KEYS.contains(&taint.text_at("key").as_str()) && taint.text_at("effect") == "NoSchedule"
}

fn is_temporary_taint(taint: &YamlItem) -> bool {
    joinwright_model::labels::Taint::is_temporary(&taint.text_at("key"))
}

/// Formats a taint as `kubectl taint` takes it.
fn format_taint(taint: &YamlItem) -> String {
    let key = taint.text_at("key");
    let value = taint.text_at("value");
    let effect = taint.text_at("effect");
    if value.is_empty() {
        format!("{key}:{effect}")
    } else {
        format!("{key}={value}:{effect}")
    }
}

/// Records the version of the Node's kubelet as a fallback for the cluster's version.
fn record_kubelet_version(node: &YamlItem, cluster: &mut Candidates) {
    let Some(item) = node.get("status.nodeInfo.kubeletVersion") else {
        return;
    };
    let version = match Version::find_in(item.text()) {
        Some(version) => version.to_string(),
        None => item.text().to_owned(),
    };
    cluster.add_fallback("kubernetes.version", version, &item.location);
}

/// Records the CNI plugin and its encapsulation, from the annotations that the plugin puts on each Node.
fn record_cni(annotations: &YamlItem, cluster: &mut Candidates) {
    let unknown_encapsulation = "";
    let mut record = |plugin: &str, encapsulation: &str, annotation: &YamlItem| {
        cluster.add("network.cni.name", plugin, &annotation.location);
        if !encapsulation.is_empty() {
            cluster.add_fallback("network.cni.encapsulation", encapsulation, &annotation.location);
        }
    };

    if let Some(annotation) = annotations.get_literal_key("flannel.alpha.coreos.com/backend-type") {
        record("flannel", annotation.text(), &annotation);
    } else if let Some(annotation) = annotations.get_literal_key("projectcalico.org/IPv4IPIPTunnelAddr") {
        record("calico", "ipip", &annotation);
    } else if let Some(annotation) = annotations.get_literal_key("projectcalico.org/IPv4VXLANTunnelAddr") {
        record("calico", "vxlan", &annotation);
    } else if let Some(annotation) = annotations.get_literal_key("projectcalico.org/IPv4Address") {
        record("calico", "none", &annotation);
    } else if let Some(annotation) = annotations.get_literal_key("network.cilium.io/ipv4-cilium-host") {
        record("cilium", unknown_encapsulation, &annotation);
    } else if let Some(annotation) = annotations.get_literal_key("io.cilium.network.ipv4-cilium-host") {
        record("cilium", unknown_encapsulation, &annotation);
    }
}
