//! Builds the validated nodes from the items of `nodes`, and validates their labels and taints.

use std::collections::BTreeMap;

use joinwright_model::labels::{LabelKey, LabelValue, Taint, TaintEffect};
use joinwright_model::names::{EtcdMode, Role};
use joinwright_model::plan::{ClusterNode, Network};

use super::duplicates::report_duplicates;
use super::kubeadm::kubelet_flags;
use super::node_entries::{NodeEntries, NodeEntry};
use super::{etcd, kubeadm, ssh};
use crate::config::cluster::{File, KubeadmSettings, Node};
use crate::config::parsed::{self, ClusterFile};
use crate::yaml::{Field, List, Map, Problems, ShortOrLong};

/// Returns the nodes, sorted by name. Returns `None` if the network is invalid, or if a node lacks a valid name,
/// address or role. The nodes' other settings are checked even then.
pub fn validate(
    file: &ClusterFile,
    entries: &NodeEntries<'_>,
    network: Option<&Network>,
    etcd_mode: Option<EtcdMode>,
    kubeadm_settings: &KubeadmSettings,
    files: &[File],
    problems: &mut Problems,
) -> Option<Vec<Node>> {
    let shared_flags = kubelet_flags::validate(&file.kubelet_extra_args, problems);
    let mut nodes = Vec::new();
    for entry in &entries.all {
        let labels = validate_labels(&entry.parsed.labels, problems);
        let taints = validate_taints(entry, problems);
        let kubelet_patch = kubeadm::validate_kubelet_patch(&entry.parsed.kubelet_configuration, problems);
        let kubelet_extra_args = kubelet_flags::for_node(entry, &shared_flags, files, problems);
        if let Some(identity) = node_identity(entry, network) {
            nodes.push(Node {
                identity,
                labels,
                taints,
                kubelet_patch,
                kubelet_extra_args,
                etcd_member: etcd::member_on(entry, file.etcd.get(), etcd_mode, kubeadm_settings),
                ssh: ssh::merge(entry.parsed.ssh.get(), file.ssh.get()),
            });
        }
    }

    if nodes.len() < entries.all.len() {
        return None;
    }
    nodes.sort_by(|a, b| a.identity.name.cmp(&b.identity.name));
    Some(nodes)
}

/// Returns the node's name, roles and addresses. The address in the cluster's primary IP family comes first.
fn node_identity(entry: &NodeEntry<'_>, network: Option<&Network>) -> Option<ClusterNode> {
    let primary_family = *network?.service_subnets.families().first()?;
    Some(ClusterNode {
        name: entry.parsed.name.get()?.clone(),
        addresses: entry.addresses.clone()?.with_primary(primary_family),
        roles: entry.roles.clone()?,
    })
}

/// Returns the labels of a node or a pool.
pub fn validate_labels(
    field: &Field<Map<parsed::NodeLabelValue>>,
    problems: &mut Problems,
) -> BTreeMap<LabelKey, LabelValue> {
    let mut labels = BTreeMap::new();
    for (key, value) in field.entries() {
        let Some(key) = problems.ok_or_report(&value.location, key.parse::<LabelKey>()) else {
            continue;
        };
        if key.as_str() == "kubernetes.io/hostname" {
            problems.add_error(&value.location, "this label comes from the node's name", "Remove it.");
        }
        labels.insert(key, value.0.clone());
    }
    labels
}

/// What must differ between two taints of one node.
fn key_and_effect(taint: &Taint) -> (LabelKey, TaintEffect) {
    (taint.key.clone(), taint.effect)
}

/// Returns the taints that the cluster file lists for a node or a pool.
pub fn validate_listed_taints(
    field: &Field<List<ShortOrLong<Taint, parsed::Taint>>>,
    problems: &mut Problems,
) -> Vec<Taint> {
    let mut taints = Vec::new();
    let mut keys_and_effects = Vec::new();
    for item in field.items() {
        if let Some(taint) = to_taint(item) {
            keys_and_effects.push((key_and_effect(&taint), &item.location));
            taints.push(taint);
        }
    }
    report_duplicates(keys_and_effects, "key and effect", "Keep one of the two.", problems);
    taints
}

/// Returns the node's taints, sorted. A control plane also gets kubeadm's taint, unless it is a worker too.
fn validate_taints(entry: &NodeEntry<'_>, problems: &mut Problems) -> Vec<Taint> {
    let field = &entry.parsed.taints;
    let mut taints = validate_listed_taints(field, problems);
    if entry.has_role(Role::ControlPlane) && !entry.has_role(Role::Worker) {
        if let Some(list) = field.located()
            && list.is_empty_in_file()
        {
            problems.add_warning(
                &list.location,
                "an empty list does not remove the control plane's taint",
                "To run workloads on this node, add the role `worker`.",
            );
        }

        let control_plane_taint = Taint::control_plane();
        let is_listed = taints
            .iter()
            .any(|taint| key_and_effect(taint) == key_and_effect(&control_plane_taint));
        if !is_listed {
            taints.push(control_plane_taint);
        }
    }
    taints.sort();
    taints
}

/// Converts either form of a taint. Returns `None` if the long form lacks a valid key or effect.
fn to_taint(item: &ShortOrLong<Taint, parsed::Taint>) -> Option<Taint> {
    match item {
        ShortOrLong::Short(taint) => Some(taint.clone()),
        ShortOrLong::Long(taint) => Some(Taint {
            key: taint.key.get()?.clone(),
            value: taint.value.get().cloned().unwrap_or_default(),
            effect: *taint.effect.get()?,
        }),
    }
}
