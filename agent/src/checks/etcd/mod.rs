//! The etcd cluster, and this host's own member.

mod alarms;
mod churn;
mod clients;
mod cluster_id;
mod config;
mod data_dir;
mod fsync;
mod lag;
mod leader;
mod members;
mod quorum;
mod reachable;
mod round_trip;
mod size;
mod snapshots;
mod version;

pub const CHECKS: &[super::Check] = &[
    config::CHECK,
    data_dir::CHECK,
    reachable::CHECK,
    cluster_id::CHECK,
    leader::CHECK,
    quorum::CHECK,
    members::CHECK,
    version::CHECK,
    alarms::CHECK,
    size::CHECK,
    lag::CHECK,
    churn::CHECK,
    fsync::CHECK,
    round_trip::CHECK,
    clients::CHECK,
    snapshots::CHECK,
];

use joinwright_model::names::EtcdMode;
use joinwright_model::net::EtcdUrl;

use super::prelude::*;
use crate::etcd::metrics::Metrics;
use crate::etcd::roster::{ClusterStatus, NoClusterStatus};
use crate::etcd::view::View;
use crate::host::network::https::RequestError;
use crate::host::network::probe::Reach;

/// Judges the running cluster, or skips while etcd is not meant to run yet: kubeadm has still to start it, or this host
/// is only a member to be.
fn once_started(facts: &Facts, judge: fn(&Facts) -> Fact<Verdict>) -> Fact<Verdict> {
    let expected = &facts.expected;
    if expected.etcd.endpoints.is_empty() {
        return Err(FactError::after("host.discovery", "etcd's endpoints are not known"));
    }
    let starts_later = match expected.etcd.mode {
        EtcdMode::Stacked => expected.is_about_to_found(),
        EtcdMode::Systemd if !expected.has_bundle() => false,
        EtcdMode::Systemd => !expected.has_joined() && !expected.roles.runs_kubelet(),
        EtcdMode::External => false,
    };
    let is_absent = |view: &Result<View, RequestError>| {
        matches!(view, Err(RequestError::Connection(Reach::Refused | Reach::HostDown)))
    };
    if starts_later && facts.etcd()?.iter().all(|answer| is_absent(&answer.view)) {
        return Ok(Verdict::skip("etcd has not been started yet"));
    }
    judge(facts)
}

/// For a check that can do without the list of members, but not with a split cluster.
fn roster_if_listed(facts: &Facts) -> Fact<Option<ClusterStatus>> {
    match ClusterStatus::of(facts.etcd()?) {
        Err(NoClusterStatus::Unlisted) => Ok(None),
        roster => Ok(Some(roster?)),
    }
}

/// The member behind an endpoint, by name if that is known.
fn who(url: &EtcdUrl, view: &View) -> String {
    let listed = view.members.iter().flatten().find(|member| member.id == view.member);
    listed.map_or_else(|| url.to_string(), |member| member.label())
}

fn metrics<'a>(url: &EtcdUrl, view: &'a View) -> Fact<&'a Metrics> {
    view.metrics
        .as_ref()
        .ok_or_else(|| FactError::new(format!("{url} does not give its /metrics")))
}

fn milliseconds(seconds: f64) -> String {
    format!("{} ms", (seconds * 10_000.0).round() / 10.0)
}
