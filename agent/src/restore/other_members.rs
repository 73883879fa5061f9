//! Finds out whether the cluster still has a quorum, and what has become of the other members.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use joinwright_model::names::EtcdMode;
use joinwright_model::net::EtcdUrl;
use joinwright_model::numbered_steps;
use joinwright_model::plan::EtcdMember;

use super::contents::{Contents, uid};
use super::snapshot::Snapshot;
use crate::etcd::Member;
use crate::etcd::cluster_status::{bullet_list, quorum_size};
use crate::etcd::endpoint_status::{EndpointReply, successful_replies};
use crate::etcd::gateway::Gateway;
use crate::etcd::query::query_endpoints;
use crate::facts::Facts;
use crate::facts::etcd::data_request::request_data_report;
use crate::facts::expected::ExpectedState;
use crate::host::network::reachability::Reachability;
use crate::host::network::request_error::RequestError;
use crate::retry::{Retry, RetryError};

/// Members that answer get this long to elect a leader.
const ELECTION_TIME: Duration = Duration::from_secs(5);

/// What is known of another member's data.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MemberData {
    Present,
    /// Its host's agent confirms that there is none.
    Gone,
    /// Its host's agent does not answer, or cannot tell.
    Unknown,
}

pub struct OtherMember {
    pub node: String,
    pub data: MemberData,
}

/// Fails if etcd has a quorum or may have one, or if another host is restoring too. Returns the other members.
///
/// `snapshot` only makes the error more exact.
pub fn require_lost_quorum(expected: &ExpectedState, snapshot: Option<&Snapshot>) -> Result<Vec<OtherMember>> {
    let facts = Facts::new(expected.clone());
    facts.ensure_host_has_bundle_address()?;
    let replies = wait_for_election(&facts, &expected.etcd.endpoints)?;
    if let Some(url) = find_quorum(&replies) {
        bail!(describe_quorum(&facts, url, snapshot));
    }
    require_no_doubts(replies.iter().filter(|reply| has_unexpected_error(reply)))?;
    if facts.is_api_server_ready() {
        bail!(
            "an API server is ready at the cluster's endpoint, so etcd has a quorum, although this host does not reach \
             it. See `joinwright-agent etcd status`"
        );
    }

    let members = &expected.etcd.members;
    let mut others = Vec::new();
    let mut possibly_running = Vec::new();
    for member in members {
        let reply = replies.iter().find(|reply| reply.url == member.client_url);
        let reply = reply.context("a member is not among etcd's endpoints")?;
        let mut data = MemberData::Unknown;
        if member.node.as_str() != expected.name {
            data = ask_for_data(&facts, member, reply)?;
            let node = member.node.to_string();
            others.push(OtherMember { node, data });
        }
        if may_be_running(reply, data) {
            possibly_running.push(reply);
        }
    }
    // So many members may well have a quorum, and only be overloaded or behind a firewall.
    if possibly_running.len() >= quorum_size(members.len()) {
        require_no_doubts(possibly_running.into_iter())?;
    }
    Ok(others)
}

/// Fails if any of the replies is an error.
fn require_no_doubts<'a>(replies: impl Iterator<Item = &'a EndpointReply>) -> Result<()> {
    let describe = |reply: &EndpointReply| Some(format!("{}: {}", reply.url, reply.status.as_ref().err()?));
    let doubts: Vec<_> = replies.filter_map(describe).collect();
    if !doubts.is_empty() {
        bail!(
            "this host cannot tell whether etcd has a quorum. Correct these errors, or stop etcd there:{}",
            bullet_list(doubts)
        );
    }
    Ok(())
}

fn may_be_running(reply: &EndpointReply, data: MemberData) -> bool {
    match &reply.status {
        Err(RequestError::Connection(reachability)) => reachability.is_blocked() && data == MemberData::Present,
        _ => data != MemberData::Gone,
    }
}

/// Queries the endpoints until one has a quorum, but only while several answer and so may be holding an election.
fn wait_for_election(facts: &Facts, urls: &[EtcdUrl]) -> Result<Vec<EndpointReply>> {
    let credentials = facts.etcd_credentials()?;
    let mut replies = Vec::new();
    let result = Retry::after_first_failure(ELECTION_TIME).quietly().run(|| {
        replies = query_endpoints(urls, &credentials)?;
        let is_listening = |reply: &&EndpointReply| !matches!(reply.status, Err(RequestError::Connection(_)));
        if find_quorum(&replies).is_none() && replies.iter().filter(is_listening).count() > 1 {
            return Err(RetryError::Transient("etcd has no leader".to_owned()));
        }
        Ok(())
    });
    match result {
        Err(RetryError::Fatal(error)) => Err(error),
        _ => Ok(replies),
    }
}

/// A member that knows a leader counts even if it serves no read, as when it is slow or has raised an alarm.
fn find_quorum(replies: &[EndpointReply]) -> Option<&EtcdUrl> {
    let mut endpoints = successful_replies(replies).into_iter();
    endpoints.find(|(_, status)| status.has_leader).map(|(url, _)| url)
}

fn describe_quorum(facts: &Facts, url: &EtcdUrl, snapshot: Option<&Snapshot>) -> String {
    let stop_command = if facts.expected.etcd.mode == EtcdMode::Stacked {
        "mkdir -p /etc/kubernetes/stopped && mv /etc/kubernetes/manifests/etcd.yaml /etc/kubernetes/stopped/"
    } else {
        "systemctl disable --now etcd"
    };
    let mut goal = format!(
        "etcd has a quorum, at {url}. A dead member needs no restore: run `joinwright-agent bootstrap BUNDLE --repair` \
         on its host. To give up the running cluster's data anyway:"
    );
    let mut hosts = "every member";
    if snapshot.is_some_and(|snapshot| holds_another_cluster(facts, url, &snapshot.contents)) {
        goal = format!(
            "etcd has a quorum at {url}, but not with the snapshot's cluster in it. A member may have started again \
             without its data. To give up what it holds now:"
        );
        hosts = "each member that has a leader";
    }
    let steps = [
        format!("On {hosts}, run `{stop_command}`."),
        "On this host, run this command again.".to_owned(),
    ];
    numbered_steps(&goal, steps)
}

fn holds_another_cluster(facts: &Facts, url: &EtcdUrl, snapshot: &Contents) -> bool {
    let Ok(credentials) = facts.etcd_credentials() else {
        return false;
    };
    match Gateway::for_endpoint(url, &credentials).get(&snapshot.cluster_uid_key) {
        Ok(Some(namespace)) => uid(&namespace.bytes) != snapshot.cluster_uid,
        Ok(None) => true,
        Err(_) => false,
    }
}

/// Whether a working member could be behind the reply's error, such as a certificate that this host refuses.
fn has_unexpected_error(reply: &EndpointReply) -> bool {
    match &reply.status {
        Err(RequestError::Connection(Reachability::Failed(_))) => true,
        // A member that has started without a quorum accepts connections, and never replies.
        Ok(_) | Err(RequestError::Connection(_) | RequestError::Timeout | RequestError::Closed) => false,
        Err(_) => true,
    }
}

fn ask_for_data(facts: &Facts, member: &EtcdMember, reply: &EndpointReply) -> Result<MemberData> {
    let listed_member = Member {
        peer_urls: vec![member.peer_url.to_string()],
        ..Member::default()
    };
    Ok(match request_data_report(facts, &listed_member) {
        Ok(report) if report.is_restoring => bail!(
            "a restore has begun on {}, and two would give two clusters. Finish that one, and then run \
             `joinwright-agent bootstrap BUNDLE --repair` on this host. If it cannot be finished, run \
             `joinwright-agent reset --local` there",
            member.node
        ),
        _ if reply.status.is_ok() => MemberData::Present,
        Ok(report) if !report.locations.is_empty() => MemberData::Present,
        Ok(report) if report.uncertainties.is_empty() => MemberData::Gone,
        _ => MemberData::Unknown,
    })
}
