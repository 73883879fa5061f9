//! Helpers that the etcd checks share.

use joinwright_model::names::EtcdMode;
use joinwright_model::net::EtcdUrl;

use crate::checks::prelude::*;
use crate::etcd::cluster_status::{ClusterStatus, ClusterStatusError};
use crate::etcd::endpoint_status::{EndpointReply, EndpointStatus};
use crate::etcd::metrics::Metrics;
use crate::facts::expected::ExpectedState;
use crate::host::network::reachability::Reachability;
use crate::host::network::request_error::RequestError;

/// The advice for a member that is not part of a restored cluster. `place` is, for example, "On cp2".
pub fn advise_joining_restored_cluster(place: &str) -> String {
    format!("{place}, run `joinwright-agent bootstrap BUNDLE --repair`, which moves any old data aside and joins it.")
}

/// Evaluates a check of the running etcd cluster, or skips it while etcd is down and not yet meant to be up.
pub fn skip_until_etcd_starts(facts: &Facts, check: fn(&Facts) -> FactResult<Verdict>) -> FactResult<Verdict> {
    if facts.expected.etcd.endpoints.is_empty() {
        return Err(FactError::explained_by_check(
            "host.discovery",
            "etcd's endpoints are not known",
        ));
    }
    if may_start_later(&facts.expected) && facts.etcd_replies()?.iter().all(is_down) {
        return Ok(Verdict::skip("etcd has not been started yet"));
    }
    check(facts)
}

/// Whether it is normal that etcd is not running: `kubeadm init` has yet to start it, or this host runs only etcd and
/// has not joined.
fn may_start_later(expected: &ExpectedState) -> bool {
    match expected.etcd.mode {
        EtcdMode::Stacked => expected.is_about_to_init(),
        EtcdMode::Systemd => expected.has_bundle() && !expected.has_joined() && !expected.roles.runs_kubelet(),
        EtcdMode::External => false,
    }
}

/// Whether nothing listens at the endpoint, or its host is down.
fn is_down(reply: &EndpointReply) -> bool {
    matches!(
        reply.status,
        Err(RequestError::Connection(Reachability::Refused | Reachability::HostDown))
    )
}

/// The cluster's status, or `None` if no endpoint lists the members. Returns an error if no endpoint answers, or if the
/// endpoints belong to different clusters.
pub fn cluster_status_if_members_known(facts: &Facts) -> FactResult<Option<ClusterStatus>> {
    match ClusterStatus::from_replies(facts.etcd_replies()?) {
        Ok(cluster) => Ok(Some(cluster)),
        Err(ClusterStatusError::NoMemberList) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Names the member at an endpoint, for a message: by its name and id if they are known, and otherwise by the URL.
pub fn describe_endpoint(url: &EtcdUrl, status: &EndpointStatus) -> String {
    let mut members = status.members.iter().flatten();
    match members.find(|member| member.id == status.member_id) {
        Some(member) => member.label(),
        None => url.to_string(),
    }
}

/// The metrics of an endpoint, or an error if it does not serve them.
pub fn require_metrics<'a>(url: &EtcdUrl, status: &'a EndpointStatus) -> FactResult<&'a Metrics> {
    status
        .metrics
        .as_ref()
        .ok_or_else(|| FactError::new(format!("cannot read /metrics from {url}")))
}

/// Formats a time that is given in seconds as milliseconds, with at most one decimal.
pub fn format_as_ms(seconds: f64) -> String {
    let tenths_of_ms = (seconds * 10_000.0).round();
    format!("{} ms", tenths_of_ms / 10.0)
}
