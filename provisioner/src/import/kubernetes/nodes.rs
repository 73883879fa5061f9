//! `kubectl get nodes`.

use joinwright_model::versions::Version;

use crate::import::Knowledge;
use crate::import::state::hosts::{CONTROL_PLANE, WORKER};
use crate::import::yaml_item::Item;

const ROLES: [&str; 2] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
];
/// The kubelet, kubeadm or bootstrap sets these by itself.
#[rustfmt::skip]
const OWN_LABELS: [&str; 7] = [
    "kubernetes.io/arch", "kubernetes.io/os", "kubernetes.io/hostname", "beta.kubernetes.io/arch", "beta.kubernetes.io/os",
    "node.kubernetes.io/exclude-from-external-load-balancers", "node-role.kubernetes.io/worker",
];
/// They tell of a passing state.
const OWN_TAINTS: [&str; 3] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cilium.io/",
];
/// The annotation by which a plugin shows, the plugin, and its encapsulation.
const PLUGINS: [(&str, &str, &str); 6] = [
    ("flannel.alpha.coreos.com/backend-type", "flannel", ""),
    ("projectcalico.org/IPv4IPIPTunnelAddr", "calico", "ipip"),
    ("projectcalico.org/IPv4VXLANTunnelAddr", "calico", "vxlan"),
    ("projectcalico.org/IPv4Address", "calico", "none"),
    ("network.cilium.io/ipv4-cilium-host", "cilium", ""),
    ("io.cilium.network.ipv4-cilium-host", "cilium", ""),
];

pub fn read_label(index: usize, key: &str, value: &str, item: &Item, known: &mut Knowledge) {
    if !OWN_LABELS.contains(&key) && !ROLES.contains(&key) {
        known.hosts.all[index]
            .claims
            .add(vec!["labels".into(), key.into()], value, &item.place);
    }
}

/// Returns whether one of them keeps pods off a control plane.
pub fn read_taints(index: usize, taints: &[Item], known: &mut Knowledge) -> bool {
    let is_role =
        |taint: &Item| ROLES.contains(&taint.text_of("key").as_str()) && taint.text_of("effect") == "NoSchedule";
    let own = taints
        .iter()
        .filter(|it| !is_role(it) && !OWN_TAINTS.iter().any(|start| it.text_of("key").starts_with(start)));
    let shown = |taint: &Item| {
        let [key, value, effect] = ["key", "value", "effect"].map(|field| taint.text_of(field));
        format!("{key}{}{value}:{effect}", if value.is_empty() { "" } else { "=" })
    };
    let mut own: Vec<_> = own.map(shown).collect();
    own.sort();
    if !own.is_empty() {
        known.hosts.say(index, "taints", own, &taints[0].place);
    }
    taints.iter().any(is_role)
}

pub fn read(node: &Item, known: &mut Knowledge) {
    let Some(name) = node.get("metadata.name") else {
        return known.findings.syntax(&node.place, "this Node has no name");
    };
    // Two Nodes are two hosts, whatever else they share.
    let same = known
        .hosts
        .find(name.text())
        .filter(|index| known.hosts.label(*index) == name.text());
    let index = same.unwrap_or_else(|| known.hosts.add(&name.place));
    known.hosts.call(index, name.text(), &name.place);
    known.hosts.say(index, "name", name.text(), &name.place);
    known.hosts.all[index].is_registered = true;

    let internal = node
        .list("status.addresses")
        .into_iter()
        .filter(|it| it.text_of("type") == "InternalIP");
    let mut addresses: Vec<_> = internal.filter_map(|it| it.get("address")).collect();
    if let Some(first) = addresses.first().cloned() {
        let other = addresses
            .drain(..)
            .find(|it| it.text().contains(':') != first.text().contains(':'));
        let texts: Vec<_> = [&first].into_iter().chain(&other).map(Item::text).collect();
        known.hosts.place_at(index, &texts, &first.place);
    }
    let labels = node.get("metadata.labels");
    let labels: Vec<_> = labels.iter().flat_map(Item::entries).collect();
    labels
        .iter()
        .for_each(|(key, value)| read_label(index, key, value.text(), value, known));
    let is_control_plane = labels.iter().any(|(key, _)| ROLES.contains(key));
    let is_closed = read_taints(index, &node.list("spec.taints"), known);
    known.hosts.say(index, CONTROL_PLANE, is_control_plane, &name.place);
    known
        .hosts
        .say(index, WORKER, !is_control_plane || !is_closed, &name.place);

    // A worker's kubelet may be older than the cluster.
    if let Some(item) = node.get("status.nodeInfo.kubeletVersion").filter(|_| is_control_plane) {
        let version = Version::find_in(item.text()).map_or(item.text().to_owned(), |it| it.to_string());
        known.cluster.hint("kubernetes.version", version, &item.place);
    }
    let annotations = node.get("metadata.annotations");
    let found = PLUGINS
        .iter()
        .find_map(|(key, plugin, kind)| Some((annotations.as_ref()?.field(key)?, *plugin, *kind)));
    if let Some((item, plugin, encapsulation)) = found {
        known.cluster.say("network.cni.name", plugin, &item.place);
        let encapsulation = if plugin == "flannel" {
            item.text()
        } else {
            encapsulation
        };
        if !encapsulation.is_empty() {
            known
                .cluster
                .hint("network.cni.encapsulation", encapsulation, &item.place);
        }
    }
}
