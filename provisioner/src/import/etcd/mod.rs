//! Checks the etcd members and clients in the imported files, and records what they mean for the cluster file.
//!
//! This runs after all files have been read, because it compares the members with each other.

/// Checks each member's settings, and compares the members.
mod checks;
/// Compares each client's endpoints with the members.
mod clients;
/// Records the members' hosts and settings for the cluster file.
mod members;
/// Helpers for etcd's URLs.
mod urls;

use std::mem::take;

use super::state::{EtcdMember, ImportState};

/// Checks the etcd members and clients in `state`, and replaces them with values for the cluster file.
pub fn check_and_record(state: &mut ImportState) {
    let members = take(&mut state.etcd_members);
    let clients = take(&mut state.etcd_clients);

    for member in &members {
        checks::check_settings(member, &mut state.findings);
    }
    checks::compare_initial_clusters(&members, &mut state.findings);
    checks::compare_custom_settings(&members, &mut state.findings);
    for member in members.iter().filter(|member| !member.is_static_pod()) {
        checks::check_advertised_urls(member, &mut state.findings);
    }

    let mut member_hosts = members::record_all(&members, state);
    if members.iter().any(EtcdMember::is_static_pod) {
        // With stacked etcd, kubeadm gives each API server only its own host's member, so no full list is expected.
        member_hosts.clear();
    }

    for client in &clients {
        clients::check_endpoints(client, &member_hosts, state);
        if members.is_empty() {
            clients::record_external_etcd(client, &mut state.cluster);
        }
    }
}
