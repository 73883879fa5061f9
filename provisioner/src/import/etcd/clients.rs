//! Checks and records the etcd endpoints that clients such as the API server and Calico are configured with.

use std::collections::BTreeSet;

use joinwright_model::report::Status::{Fail, Warn};
use joinwright_model::{join, pluralise};

use super::urls::non_local_host_in_url;
use crate::import::findings::{ETCD_CLIENTS, PLACEHOLDER};
use crate::import::state::{Candidates, EtcdClient, HostIndex, ImportState, is_placeholder};

/// Reports a client whose endpoints are unfilled placeholders, or do not match the hosts of etcd's members.
///
/// Nothing is compared if `member_hosts` is empty, or if the client has only local endpoints.
pub fn check_endpoints(client: &EtcdClient, member_hosts: &BTreeSet<HostIndex>, state: &mut ImportState) {
    let ImportState { hosts, findings, .. } = state;
    if client.urls.iter().any(|url| is_placeholder(url)) {
        findings.add(
            PLACEHOLDER,
            Fail,
            &client.location,
            "etcd's endpoints are a placeholder",
        );
        return;
    }

    let endpoints: Vec<_> = client
        .urls
        .iter()
        .filter_map(|url| non_local_host_in_url(url))
        .collect();
    if endpoints.is_empty() || member_hosts.is_empty() {
        return;
    }

    let mut listed_members = BTreeSet::new();
    let mut non_members = Vec::new();
    for endpoint in endpoints {
        if let Some(index) = hosts.find(&endpoint)
            && member_hosts.contains(&index)
        {
            listed_members.insert(index);
        } else {
            non_members.push(endpoint);
        }
    }

    if !non_members.is_empty() {
        // This is only a warning: the endpoint may be a load balancer, or a name that no imported file resolves.
        let message = format!(
            "{} connects to {}, which is not an etcd member in the imported files",
            client.name,
            join(non_members, ", ")
        );
        findings.add(ETCD_CLIENTS, Warn, &client.location, message);
    } else if listed_members != *member_hosts {
        let unlisted = member_hosts
            .difference(&listed_members)
            .map(|&index| hosts.display_name(index));
        let message = format!(
            "{} lists {} of the {}, and lacks {}",
            client.name,
            listed_members.len(),
            pluralise(member_hosts.len(), "member"),
            join(unlisted, ", ")
        );
        findings.add(ETCD_CLIENTS, Fail, &client.location, message);
    }
}

/// Records the client's endpoints as those of an external etcd. Call it if no member's files were imported.
///
/// Calico is skipped, because it may have an etcd of its own. A client with only local endpoints is skipped too.
///
/// `cluster` collects candidate values for the cluster file's keys. A fallback is used only if a key gets no other.
pub fn record_external_etcd(client: &EtcdClient, cluster: &mut Candidates) {
    let has_remote_endpoint = client.urls.iter().any(|url| non_local_host_in_url(url).is_some());
    if client.name.contains("Calico") || !has_remote_endpoint {
        return;
    }

    let mut urls = client.urls.clone();
    urls.sort();
    cluster.add("etcd.endpoints", urls, &client.location);
    cluster.add_fallback("etcd.mode", "external", &client.location);
}
