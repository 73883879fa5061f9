//! Validates the etcd members that run on the nodes: their number, names and data directories.

use joinwright_model::names::{EtcdMode, Role};
use joinwright_model::paths::HostPath;

use crate::config::cluster::{EtcdMember, KubeadmSettings};
use crate::config::parsed;
use crate::config::validate::data_dir::{DEFAULT_SYSTEMD_DATA_DIR, KUBEADM_DATA_DIR, check_data_dir};
use crate::config::validate::duplicates::report_duplicates;
use crate::config::validate::node_entries::{NodeEntries, NodeEntry};
use crate::yaml::{Located, Location, Problems};

/// Returns the etcd member that runs on `node`, if any.
pub fn member_on(
    node: &NodeEntry<'_>,
    section: Option<&parsed::Etcd>,
    mode: Option<EtcdMode>,
    kubeadm: &KubeadmSettings,
) -> Option<EtcdMember> {
    let data_dir = match mode? {
        EtcdMode::Systemd if node.has_role(Role::Etcd) => {
            systemd_data_dir(node, section).map_or(DEFAULT_SYSTEMD_DATA_DIR, |path| path.as_str())
        }
        EtcdMode::Stacked if node.has_role(Role::ControlPlane) => stacked_data_dir(kubeadm).unwrap_or(KUBEADM_DATA_DIR),
        _ => return None,
    };
    let (name, _) = member_name(node)?;
    Some(EtcdMember {
        name: name.to_owned(),
        data_dir: data_dir.parse().ok()?,
    })
}

/// Returns the node's `etcd.name`, or else its `name`, with the location of that value.
fn member_name<'a>(node: &NodeEntry<'a>) -> Option<(&'a str, &'a Location)> {
    if let Some(name) = node.parsed.etcd.get().and_then(|etcd| etcd.name.located()) {
        return Some((&name.0, &name.location));
    }
    let name = node.parsed.name.located()?;
    Some((name.as_str(), &name.location))
}

/// Returns the node's own `etcd.dataDir`, or else the top-level one.
fn systemd_data_dir<'a>(node: &NodeEntry<'a>, section: Option<&'a parsed::Etcd>) -> Option<&'a Located<HostPath>> {
    let node_data_dir = node.parsed.etcd.get().and_then(|etcd| etcd.data_dir.located());
    node_data_dir.or_else(|| section?.data_dir.located())
}

/// Returns `etcd.local.dataDir` from the user's ClusterConfiguration.
fn stacked_data_dir(kubeadm: &KubeadmSettings) -> Option<&str> {
    kubeadm.cluster_configuration.get("etcd")?["local"]["dataDir"].as_str()
}

/// Checks which nodes have the role etcd, the members' names, and the number of members.
pub fn check_members(section: &parsed::Etcd, mode: EtcdMode, nodes: &NodeEntries<'_>, problems: &mut Problems) {
    for node in &nodes.all {
        check_etcd_role(node, mode, problems);
    }
    check_names_are_unique(nodes, problems);
    if nodes.all_roles_known {
        check_member_count(section, mode, nodes, problems);
    }
}

/// Rejects the role etcd unless etcd runs under systemd, and rejects an `etcd` section in a node without that role.
fn check_etcd_role(node: &NodeEntry<'_>, mode: EtcdMode, problems: &mut Problems) {
    let Some(roles) = &node.roles else { return };

    if roles.has(Role::Etcd)
        && mode != EtcdMode::Systemd
        && let Some(location) = node.parsed.roles.location()
    {
        problems.add_error(
            location,
            format!("the role etcd is for a member that runs under systemd, but etcd.mode is {mode}"),
            "Remove the role, or set `etcd.mode: systemd`.",
        );
    }
    if !roles.has(Role::Etcd)
        && let Some(location) = node.parsed.etcd.location()
    {
        problems.add_error(
            location,
            "the node does not have the role etcd",
            "Remove this key, or add the role.",
        );
    }
}

fn check_names_are_unique(nodes: &NodeEntries<'_>, problems: &mut Problems) {
    // If no node sets `etcd.name`, the members have the nodes' names, whose duplicates have already been reported.
    let sets_member_name = |node: &NodeEntry<'_>| node.parsed.etcd.get().is_some_and(|etcd| etcd.name.get().is_some());
    if !nodes.with_role(Role::Etcd).any(sets_member_name) {
        return;
    }

    let names = nodes
        .with_role(Role::Etcd)
        .filter_map(member_name)
        .map(|(name, location)| (name.to_lowercase(), location));
    report_duplicates(names, "etcd member name", "Give each member its own name.", problems);
}

/// Reports systemd mode without any member, and warns about an even number of members.
fn check_member_count(section: &parsed::Etcd, mode: EtcdMode, nodes: &NodeEntries<'_>, problems: &mut Problems) {
    let count = match mode {
        EtcdMode::Systemd => nodes.count_with_role(Role::Etcd),
        EtcdMode::Stacked => nodes.count_with_role(Role::ControlPlane),
        EtcdMode::External => return,
    };

    if count == 0
        && mode == EtcdMode::Systemd
        && let Some(location) = section.mode.location()
    {
        problems.add_error(
            location,
            "no node has the role etcd",
            "Give the role to one, three or five nodes.",
        );
    }
    if count > 0 && count % 2 == 0 {
        let message = format!(
            "an even number of etcd members: {count} members tolerate no more failures than {}",
            count - 1
        );
        problems.add_warning(&nodes.location, message, "Add or remove one member.");
    }
}

/// Checks the data directories that the cluster file sets for the members under systemd.
pub fn check_data_dirs(section: &parsed::Etcd, nodes: &NodeEntries<'_>, problems: &mut Problems) {
    for node in nodes.with_role(Role::Etcd) {
        let Some(path) = systemd_data_dir(node, Some(section)) else {
            continue;
        };
        let runs_kubelet = node.roles.as_ref().is_some_and(|roles| roles.runs_kubelet());

        if let Err(invalid) = check_data_dir(path) {
            problems.add_invalid(&path.location, invalid);
        } else if runs_kubelet && path.is_within(KUBEADM_DATA_DIR) {
            problems.add_warning(
                &path.location,
                format!("a plain `kubeadm reset` empties {KUBEADM_DATA_DIR}, even while etcd is running"),
                "Use another folder, or always run `kubeadm reset` with `--skip-phases remove-etcd-member`.",
            );
        }
    }
}
