//! Finds out whether the cluster still has a quorum, and what has become of the other members.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use joinwright_model::names::EtcdMode;
use joinwright_model::net::EtcdUrl;
use joinwright_model::numbered_steps;

use crate::etcd::cluster_status::bullet_list;
use crate::etcd::database::Database;
use crate::etcd::endpoint_status::{EndpointReply, successful_replies};
use crate::etcd::query::query_endpoints;
use crate::etcd::{Member, parse_urls};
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
pub fn require_lost_quorum(expected: &ExpectedState) -> Result<Vec<OtherMember>> {
    let facts = Facts::new(expected.clone());
    facts.ensure_host_has_bundle_address()?;
    let members = list_members(&facts)?;
    let mut urls = expected.etcd.endpoints.clone();
    for url in members.iter().flat_map(|member| parse_urls(&member.client_urls)) {
        if !urls.contains(&url) {
            urls.push(url);
        }
    }

    let replies = wait_for_election(&facts, &urls)?;
    if let Some(url) = find_quorum(&replies) {
        bail!(describe_quorum(expected, url));
    }
    let doubts: Vec<_> = replies.iter().filter_map(describe_doubt).collect();
    if !doubts.is_empty() {
        bail!(
            "this host cannot tell whether etcd has a quorum. Correct these errors, or stop etcd there:{}",
            bullet_list(doubts)
        );
    }
    if facts.is_api_server_ready() {
        bail!(
            "an API server is ready at the cluster's endpoint, so etcd has a quorum, although this host does not reach \
             it. See `joinwright-agent etcd status`"
        );
    }

    let is_local = |member: &Member| {
        parse_urls(&member.peer_urls)
            .iter()
            .any(|url| facts.is_on_this_host(url))
    };
    let others = members.iter().filter(|member| !is_local(member));
    others.map(|member| ask_member(&facts, member, &replies)).collect()
}

/// Returns the bundle's members, each named after its node. Without a bundle, this host's database lists them.
fn list_members(facts: &Facts) -> Result<Vec<Member>> {
    if !facts.expected.has_bundle() {
        let path = facts.etcd_member_control()?.dirs().database_file();
        return Database::open(Path::new(&path))
            .and_then(|database| database.members())
            .map_err(|error| {
                error.context(format!(
                    "there is no bundle, and {path} does not list the other members"
                ))
            });
    }
    let members = facts.expected.etcd.members.iter().map(|member| Member {
        name: member.node.to_string(),
        peer_urls: vec![member.peer_url.to_string()],
        client_urls: vec![member.client_url.to_string()],
        ..Member::default()
    });
    Ok(members.collect())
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

fn describe_quorum(expected: &ExpectedState, url: &EtcdUrl) -> String {
    let stop_command = if expected.etcd.mode == EtcdMode::Stacked {
        "mkdir -p /etc/kubernetes/stopped && mv /etc/kubernetes/manifests/etcd.yaml /etc/kubernetes/stopped/"
    } else {
        "systemctl disable --now etcd"
    };
    numbered_steps(
        &format!(
            "etcd has a quorum, at {url}. A dead member needs no restore: run `joinwright-agent bootstrap BUNDLE \
             --repair` on its host. To give up the running cluster's data anyway:"
        ),
        [
            format!("On every member, run `{stop_command}`."),
            "On this host, run this command again.".to_owned(),
        ],
    )
}

/// Describes an error behind which a working member could be, such as a certificate that this host refuses.
fn describe_doubt(reply: &EndpointReply) -> Option<String> {
    let error = reply.status.as_ref().err()?;
    let is_silent = match error {
        RequestError::Connection(Reachability::Failed(_)) => false,
        // A member that has started without a quorum accepts connections, and never replies.
        RequestError::Connection(_) | RequestError::Timeout | RequestError::Closed => true,
        _ => false,
    };
    (!is_silent).then(|| format!("{}: {error}", reply.url))
}

fn ask_member(facts: &Facts, member: &Member, replies: &[EndpointReply]) -> Result<OtherMember> {
    let node = member.name.clone();
    let answers = successful_replies(replies)
        .iter()
        .any(|(url, _)| member.has_client_url(url));
    let data = match request_data_report(facts, member) {
        Ok(report) if report.is_restoring => bail!(
            "a restore has begun on {node}, and two would give two clusters. Finish that one, and then run \
             `joinwright-agent bootstrap BUNDLE --repair` on this host"
        ),
        _ if answers => MemberData::Present,
        Ok(report) if !report.locations.is_empty() => MemberData::Present,
        Ok(report) if report.uncertainties.is_empty() => MemberData::Gone,
        _ => MemberData::Unknown,
    };
    Ok(OtherMember { node, data })
}
