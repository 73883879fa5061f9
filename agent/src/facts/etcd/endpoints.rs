//! Queries etcd's endpoints with this host's credentials, and gives the checks the results.

use std::collections::BTreeSet;

use joinwright_model::join;
use joinwright_model::names::EtcdMode;
use joinwright_model::net::EtcdUrl;
use joinwright_model::paths::HostPath;

use crate::etcd::cluster_status::{ClusterStatus, ClusterStatusError};
use crate::etcd::endpoint_status::{EndpointReply, EndpointStatus, successful_replies};
use crate::etcd::parse_urls;
use crate::etcd::query::query_endpoints;
use crate::etcd::restore_marker::RestoreMarker;
use crate::facts::{FactError, FactResult, Facts};
use crate::host::network::https::Credentials;

/// The most members that are queried, so that a wrong member list cannot start a flood of connections.
const MAX_MEMBERS: usize = 64;

/// Returns the reply of each endpoint. While none answers, the agent's service asks less often, and reuses the last
/// result.
pub fn all_endpoint_replies(facts: &Facts) -> FactResult<Vec<EndpointReply>> {
    let is_down = |replies: &Vec<EndpointReply>| successful_replies(replies).is_empty();
    facts
        .cross_run
        .etcd_backoff
        .query_unless_paused(facts.cross_run.service_interval, is_down, || query_all_members(facts))
}

pub fn read_restore_marker(facts: &Facts) -> FactResult<Option<RestoreMarker>> {
    Ok(RestoreMarker::read_latest(
        facts.all_etcd_replies()?,
        &facts.etcd_credentials()?,
    )?)
}

/// Leaves out the members from before a restore, so that they hold up no other node. `etcd.cluster-id` reports them.
pub fn endpoint_replies(facts: &Facts) -> FactResult<Vec<EndpointReply>> {
    let mut replies = facts.all_etcd_replies()?.clone();
    if let Some(marker) = facts.restore_with_old_members() {
        replies.retain(|reply| !marker.is_from_old_member(reply));
    }
    Ok(replies)
}

fn query_all_members(facts: &Facts) -> FactResult<Vec<EndpointReply>> {
    facts.ensure_host_has_bundle_address()?;
    let credentials = facts.etcd_credentials()?;
    let mut replies = query_endpoints(&facts.expected.etcd.endpoints, &credentials)?;

    let more_urls = discover_endpoints(facts, &replies);
    replies.extend(query_endpoints(&more_urls, &credentials)?);
    Ok(replies)
}

/// On a host without a bundle, returns a client URL for each member that has not been queried yet.
///
/// The agent contacts only addresses from the bundle or from the host's own configuration. So the URLs come only from
/// the member list that this host's own member has stored.
fn discover_endpoints(facts: &Facts, replies: &[EndpointReply]) -> Vec<EtcdUrl> {
    if facts.expected.has_bundle() {
        return Vec::new();
    }
    let answering = successful_replies(replies);
    let local_endpoint = answering.iter().find(|(url, _)| facts.is_loopback_or_on_this_host(url));
    let Some(members) = local_endpoint.and_then(|(_, status)| status.members.as_ref()) else {
        return Vec::new();
    };

    let mut urls = Vec::new();
    for member in members.iter().take(MAX_MEMBERS) {
        let has_answered = answering.iter().any(|(_, status)| status.member_id == member.id);
        let was_queried = replies.iter().any(|reply| member.has_client_url(&reply.url));
        if !has_answered && !was_queried {
            let client_urls = parse_urls(&member.client_urls);
            urls.extend(client_urls.into_iter().find(|url| !url.endpoint.is_loopback()));
        }
    }
    urls
}

impl From<ClusterStatusError> for FactError {
    fn from(error: ClusterStatusError) -> Self {
        let reporting_check = match error {
            ClusterStatusError::DifferentClusters(_) => "etcd.cluster-id",
            ClusterStatusError::NoReply | ClusterStatusError::NoMemberList => "etcd.reachable",
        };
        Self::explained_by_check(reporting_check, error)
    }
}

impl Facts {
    /// Reads the CA, the client certificate and the key with which this host connects to etcd.
    pub fn etcd_credentials(&self) -> FactResult<Credentials> {
        let etcd = &self.expected.etcd;
        let read = |path: &Option<HostPath>| {
            path.as_ref()
                .map(|path| self.read_required_file(path.as_str()))
                .transpose()
        };
        let certificate = read(&etcd.client.cert)?;
        let key = read(&etcd.client.key)?;
        let ca = read(&etcd.client.ca)?;

        if ca.is_none() && etcd.endpoints.iter().any(|url| url.tls) {
            return Err(FactError::new(
                "no CA is configured for etcd, so its certificates cannot be verified",
            ));
        }
        Ok(Credentials {
            ca_pem: ca,
            client_pem: certificate
                .zip(key)
                .map(|(certificate, key)| [certificate, key].join(&b'\n')),
            token: None,
        })
    }

    /// Returns the latest restore, if members from before it still answer.
    pub fn restore_with_old_members(&self) -> Option<&RestoreMarker> {
        let statuses = successful_replies(self.all_etcd_replies().ok()?);
        let cluster_ids: BTreeSet<_> = statuses.iter().filter_map(|(_, status)| status.cluster_id).collect();
        if cluster_ids.len() < 2 {
            return None;
        }
        self.etcd_restore().ok()?.as_ref()
    }

    /// Names the nodes whose members answer with the data from before the latest restore.
    pub fn old_etcd_members(&self) -> Vec<String> {
        let Some((marker, replies)) = self.restore_with_old_members().zip(self.all_etcd_replies().ok()) else {
            return Vec::new();
        };
        let name = |url: &EtcdUrl| {
            let member = self
                .expected
                .etcd
                .members
                .iter()
                .find(|member| member.client_url == *url);
            member.map_or(url.to_string(), |member| member.node.to_string())
        };
        let old_replies = replies.iter().filter(|reply| marker.is_from_old_member(reply));
        old_replies.map(|reply| name(&reply.url)).collect()
    }

    /// Says why this host's API server cannot work yet, if it also sends requests to members from before a restore.
    pub fn describe_old_members_of_api_server(&self) -> Option<String> {
        let uses_every_member = self.expected.is_control_plane() && self.expected.etcd.mode == EtcdMode::Systemd;
        let old_members = self.old_etcd_members();
        (uses_every_member && !old_members.is_empty()).then(|| {
            format!(
                "the API servers stall while the etcd from before the restore still runs on {}. Run `joinwright-agent \
                 bootstrap BUNDLE --repair` there",
                join(old_members, " and ")
            )
        })
    }

    /// Whether the URL has an IP address that only this host has. A loopback address does not count.
    pub fn is_on_this_host(&self, url: &EtcdUrl) -> bool {
        let Some(address) = url.endpoint.address() else {
            return false;
        };
        !address.is_loopback() && self.links().is_ok_and(|links| links.find_address(address).is_some())
    }

    /// Whether a connection to the URL stays on this host: its address is a loopback address or belongs to this host.
    pub fn is_loopback_or_on_this_host(&self, url: &EtcdUrl) -> bool {
        url.endpoint.is_loopback() || self.is_on_this_host(url)
    }

    /// Returns the URL and the status of each endpoint that answered. Fails if none did.
    pub fn etcd_endpoint_statuses(&self) -> FactResult<Vec<(&EtcdUrl, &EndpointStatus)>> {
        let statuses = successful_replies(self.etcd_replies()?);
        if statuses.is_empty() {
            return Err(ClusterStatusError::NoReply.into());
        }
        Ok(statuses)
    }

    /// Returns the status of the etcd cluster as a whole.
    pub fn etcd_cluster_status(&self) -> FactResult<ClusterStatus> {
        Ok(ClusterStatus::from_replies(self.etcd_replies()?)?)
    }
}
