//! Queries the HTTP paths that etcd serves even with its JSON gateway off: `/version`, `/metrics`, `/health`, and
//! `/members` on the peer port.

use joinwright_model::net::{Endpoint, EtcdUrl};
use joinwright_model::ports::ETCD_PEER;
use serde_json::Value as Json;
use time::OffsetDateTime;

use super::endpoint_status::{Alarm, EndpointStatus, predict_read_error};
use super::id::Id;
use super::member::Member;
use super::metrics::Metrics;
use crate::host::network::https::{Credentials, HttpClient};
use crate::host::network::request_error::RequestError;

/// What a member's peer port reports.
pub struct PeerPortMembers {
    pub cluster_id: Id,
    pub members: Vec<Member>,
}

/// What `/health` reports.
enum Health {
    Healthy,
    /// The string is etcd's reason, which etcd 3.4 leaves empty.
    Unhealthy(String),
}

/// Collects as much of an endpoint's status as is available without the gateway.
///
/// Returns `None` if the endpoint does not give its version, its metrics and its member's id.
pub async fn query_without_gateway(
    client: &HttpClient,
    url: &EtcdUrl,
    credentials: &Credentials,
) -> Option<EndpointStatus> {
    let (version, metrics, health, health_ignoring_nospace, peer_port_list) = tokio::join!(
        fetch_version(client),
        fetch_metrics(client),
        fetch_health(client, "/health"),
        fetch_health(client, "/health?exclude=NOSPACE"),
        fetch_members_from_peer_port(url, credentials),
    );
    let version = version?;
    let metrics = metrics?;
    let member_id = metrics.member_id?;

    let metric = |name| metrics.get(name).unwrap_or_default() as u64;
    let is_learner = metric("etcd_server_is_learner") == 1;
    let is_leader = metric("etcd_server_is_leader") == 1;
    let has_leader = metric("etcd_server_has_leader") == 1;

    // Ignore a list that lacks this member: it comes from another etcd on the same host, which owns the peer port.
    let peer_port_list = peer_port_list.filter(|list| list.members.iter().any(|member| member.id == member_id));

    Some(EndpointStatus {
        member_id,
        cluster_id: peer_port_list.as_ref().map(|list| list.cluster_id),
        version,
        is_learner,
        has_leader,
        leader_id: if is_leader { Some(member_id) } else { None },
        term: None,
        committed_index: metric("etcd_server_proposals_committed_total"),
        applied_index: metric("etcd_server_proposals_applied_total"),
        db_size: metric("etcd_mvcc_db_total_size_in_bytes"),
        db_size_in_use: metric("etcd_mvcc_db_total_size_in_use_in_bytes"),
        alarms: health.ok().and_then(alarms_from_health),
        // A learner, or a member without a leader, cannot serve a linearizable read.
        read_error: predict_read_error(is_learner, has_leader).or(read_error_from_health(health_ignoring_nospace)),
        members: peer_port_list.map(|list| list.members),
        metrics: Some(metrics),
        // The caller sets this to the error that it got from the gateway.
        gateway_error: None,
    })
}

/// Returns the alarms that `/health` shows, or `None` (unknown) if the member is unhealthy for another reason.
fn alarms_from_health(health: Health) -> Option<Vec<Alarm>> {
    match health {
        Health::Healthy => Some(Vec::new()),
        Health::Unhealthy(reason) => Some(vec![Alarm {
            name: reason.strip_prefix("ALARM ")?.to_owned(),
            member: None,
        }]),
    }
}

/// Returns why a linearizable read failed, if it did. `/health` shows that, because etcd makes such a read to answer.
fn read_error_from_health(health: Result<Health, RequestError>) -> Option<RequestError> {
    match health {
        Ok(Health::Healthy) => None,
        Ok(Health::Unhealthy(reason)) => {
            let message = format!("/health is false {reason}");
            Some(RequestError::Other(message.trim().to_owned()))
        }
        Err(error) => Some(error),
    }
}

async fn fetch_version(client: &HttpClient) -> Option<String> {
    let body: Json = client.get("/version").await.ok()?.json().ok()?;
    body["etcdserver"].as_str().map(str::to_owned)
}

async fn fetch_health(client: &HttpClient, path: &str) -> Result<Health, RequestError> {
    let response = client.get(path).await?;
    let body: Json = serde_json::from_str(&response.text()).unwrap_or_default();
    if body["health"] == "true" {
        return Ok(Health::Healthy);
    }
    let reason = body["reason"].as_str().unwrap_or_default();
    Ok(Health::Unhealthy(reason.to_owned()))
}

/// Fetches and parses `/metrics`.
pub async fn fetch_metrics(client: &HttpClient) -> Option<Metrics> {
    let response = client.get("/metrics").await.ok()?;
    if response.status != 200 {
        return None;
    }
    let server_time = OffsetDateTime::now_utc() + response.clock_offset.unwrap_or_default();
    Some(Metrics::parse(&response.text(), server_time))
}

/// Fetches the cluster's id and members from the default peer port of the host in `client_url`.
pub async fn fetch_members_from_peer_port(client_url: &EtcdUrl, credentials: &Credentials) -> Option<PeerPortMembers> {
    let endpoint = Endpoint {
        port: ETCD_PEER,
        ..client_url.endpoint.clone()
    };
    let client = HttpClient::connect(&endpoint, client_url.tls, credentials).await.ok()?;
    let response = client.get("/members").await.ok()?;
    Some(PeerPortMembers {
        cluster_id: Id::from_hex(response.header("x-etcd-cluster-id")?)?,
        members: response.json().ok()?,
    })
}
