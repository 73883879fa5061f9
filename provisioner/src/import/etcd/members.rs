//! Records what the imported etcd members mean for the cluster file: etcd's mode, token and settings, and each member's
//! host, name and data directory.
//!
//! A value that is recorded as a *fallback* is used only if no input file gives a definite one.

use std::collections::BTreeSet;

use joinwright_model::text_file::LocatedText;

use super::urls::{ADVERTISE_CLIENT_URLS_FLAG, ADVERTISE_PEER_URLS_FLAG, non_local_host_in_url};
use crate::import::state::keys::{IS_CONTROL_PLANE, IS_ETCD_MEMBER};
use crate::import::state::{Candidates, EtcdLauncher, EtcdMember, HostIndex, Hosts, ImportState};

const TOKEN_FLAG: &str = "initial-cluster-token";

/// etcd's default for `initial-cluster-token`.
const DEFAULT_TOKEN: &str = "etcd-cluster";

/// kubeadm's default data directory for stacked etcd.
const DEFAULT_STACKED_DATA_DIR: &str = "/var/lib/etcd";

/// The flags for the TLS files that joinwright renders. Each also exists with the prefix `peer-`.
const RENDERED_TLS_FLAGS: [&str; 3] = ["cert-file", "key-file", "trusted-ca-file"];

/// Records `members`, and the further members that they list in `initial-cluster`. Returns the hosts of all of them.
pub fn record_all(members: &[EtcdMember], state: &mut ImportState) -> BTreeSet<HostIndex> {
    let imported_hosts: BTreeSet<_> = members.iter().map(|member| record_member(member, state)).collect();
    let listed_hosts = record_members_without_files(members, &imported_hosts, &mut state.hosts);
    imported_hosts.union(&listed_hosts).copied().collect()
}

/// Records one member, and returns its host.
fn record_member(member: &EtcdMember, state: &mut ImportState) -> HostIndex {
    let location = member.location_of("name");
    let aliases = host_aliases(member);
    let aliases: Vec<_> = aliases.iter().map(String::as_str).collect();
    let host = state
        .hosts
        .find_or_add_for_file(&member.input, &aliases, &member.location_of(ADVERTISE_PEER_URLS_FLAG))
        .unwrap_or_else(|| state.hosts.add(&location));
    state.hosts.add_value(host, IS_ETCD_MEMBER, true, &location);

    if let EtcdLauncher::StaticPod { host_data_dir } = &member.launcher {
        state.cluster.add("etcd.mode", "stacked", &location);
        // kubeadm runs a stacked member on a control plane, and names it after the node.
        state.hosts.add_fallback(host, IS_CONTROL_PLANE, true, &location);
        state.hosts.add_alias(host, member.config.name(), &location);
        if let Some(data_dir) = host_data_dir.as_deref()
            && data_dir != DEFAULT_STACKED_DATA_DIR
        {
            let key = "kubeadm.clusterConfiguration.etcd.local.dataDir";
            state.cluster.add(key, data_dir, &member.location_of("data-dir"));
        }
    } else {
        state.cluster.add("etcd.mode", "systemd", &location);
        record_name_and_data_dir(member, &mut state.hosts.all[host].values);
        record_token(member, &mut state.cluster);
        record_custom_settings(member, &aliases, state);
    }
    host
}

/// Returns the names and addresses that the member's URLs give for its own host.
fn host_aliases(member: &EtcdMember) -> Vec<String> {
    let mut urls = Vec::new();
    for flag in [ADVERTISE_PEER_URLS_FLAG, ADVERTISE_CLIENT_URLS_FLAG, "listen-peer-urls"] {
        if let Some(&url) = member.config.list(flag).first() {
            urls.push(url);
        }
    }
    for (name, url) in member.initial_cluster() {
        if name == member.config.name() {
            urls.push(url);
        }
    }
    urls.into_iter().filter_map(non_local_host_in_url).collect()
}

fn record_name_and_data_dir(member: &EtcdMember, host_values: &mut Candidates) {
    match member.name() {
        Ok(name) => host_values.add("etcd.name", name, &member.location_of("name")),
        Err(hint) => host_values.add_missing_value_hint("etcd.name", &hint),
    }
    match member.data_dir() {
        Ok(data_dir) => host_values.add("etcd.dataDir", data_dir, &member.location_of("data-dir")),
        Err(hint) => host_values.add_missing_value_hint("etcd.dataDir", &hint),
    }
}

/// Records the member's cluster token. If the member sets none, etcd's default is assumed.
///
/// Nothing is assumed if the member's unit reads a file that was not imported, because that file may set the token.
fn record_token(member: &EtcdMember, cluster: &mut Candidates) {
    let has_unit = matches!(member.launcher, EtcdLauncher::SystemdUnit { .. });
    if let Some(token) = member.config.get(TOKEN_FLAG) {
        cluster.add("etcd.token", token.text.as_str(), &token.location);
    } else if has_unit && let Err(hint) = member.ensure_value_is_known(TOKEN_FLAG) {
        cluster.add_missing_value_hint("etcd.token", &hint);
    } else {
        cluster.add_fallback("etcd.token", DEFAULT_TOKEN, &member.location_of("name"));
    }
}

/// Records the member's other flags under `etcd.settings`, which applies to all members.
///
/// Paths of files, and values that contain one of `host_aliases`, are left out. They belong to this member alone, and
/// would otherwise be reported as a disagreement between the members.
fn record_custom_settings(member: &EtcdMember, host_aliases: &[&str], state: &mut ImportState) {
    let ImportState { cluster, findings, .. } = state;
    for (flag, LocatedText { text, location }) in member.custom_settings() {
        if RENDERED_TLS_FLAGS.contains(&flag.trim_start_matches("peer-")) {
            findings.warn_not_imported(
                location,
                format!("etcd's {flag}, because joinwright renders its own TLS files"),
            );
            continue;
        }
        if flag.ends_with("-file") || host_aliases.iter().any(|alias| text.contains(alias)) {
            findings.warn_not_imported(
                location,
                format!("etcd's {flag}, because its value is specific to this host"),
            );
            continue;
        }

        let value = if flag == "wal-dir" {
            member.absolute_path(text)
        } else {
            Ok(text.clone())
        };
        match value {
            Ok(value) => {
                cluster.add_with_key_parts(vec!["etcd".into(), "settings".into(), flag.into()], value, location)
            }
            Err(reason) => findings.warn_not_imported(location, format!("etcd's {flag}, because {reason}")),
        }
    }
}

/// Records the members that appear in another member's `initial-cluster`, but whose own files were not imported.
/// Returns their hosts.
fn record_members_without_files(
    members: &[EtcdMember],
    imported_hosts: &BTreeSet<HostIndex>,
    hosts: &mut Hosts,
) -> BTreeSet<HostIndex> {
    let mut listed_hosts = BTreeSet::new();
    for member in members.iter().filter(|member| !member.is_static_pod()) {
        let location = member.location_of("initial-cluster");
        for (name, url) in member.initial_cluster() {
            let Some(alias) = non_local_host_in_url(url) else {
                continue;
            };
            if members.iter().any(|imported| imported.config.name() == name) {
                continue;
            }

            let host = hosts.find_or_add(&alias, &location);
            if !imported_hosts.contains(&host) {
                hosts.add_value(host, IS_ETCD_MEMBER, true, &location);
                hosts.add_value(host, "etcd.name", name, &location);
                listed_hosts.insert(host);
            }
        }
    }
    listed_hosts
}
