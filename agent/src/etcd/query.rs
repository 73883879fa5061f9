//! Queries etcd endpoints for their status, their member list and a linearizable read.
//!
//! The status and the read go over gRPC where that works, and otherwise through etcd's JSON gateway. If the gateway is
//! off, `query_http` collects what etcd's plain HTTP paths show.

use futures_util::future::join_all;
use joinwright_model::net::EtcdUrl;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::endpoint_status::{Alarm, EndpointReply, EndpointStatus, predict_read_error};
use super::gateway_json::{deserialize_decimal_id, deserialize_u64, to_base64};
use super::grpc_client::{GrpcClient, StatusResponse};
use super::id::Id;
use super::member::Member;
use super::query_http::{fetch_members_from_peer_port, fetch_metrics, query_without_gateway};
use crate::host::block_on;
use crate::host::network::https::{Credentials, HttpClient};
use crate::host::network::request_error::RequestError;

const MEMBER_LIST_PATH: &str = "/v3/cluster/member/list";
/// The key that is read to prove a quorum. It need not exist.
const HEALTH_KEY: &str = "health";

/// etcd's response to a status request, in the gateway's JSON form.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawStatus {
    header: RawHeader,
    version: String,
    /// Zero if the member knows no leader.
    #[serde(default, deserialize_with = "deserialize_u64")]
    leader: u64,
    #[serde(default, deserialize_with = "deserialize_u64")]
    raft_term: u64,
    #[serde(default, deserialize_with = "deserialize_u64")]
    raft_index: u64,
    #[serde(default, deserialize_with = "deserialize_u64")]
    raft_applied_index: u64,
    #[serde(default, deserialize_with = "deserialize_u64")]
    db_size: u64,
    #[serde(default, deserialize_with = "deserialize_u64")]
    db_size_in_use: u64,
    #[serde(default)]
    errors: Vec<String>,
    #[serde(default)]
    is_learner: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawHeader {
    #[serde(deserialize_with = "deserialize_decimal_id")]
    cluster_id: Id,
    #[serde(deserialize_with = "deserialize_decimal_id")]
    member_id: Id,
}

#[derive(Deserialize)]
struct MemberList {
    members: Vec<Member>,
}

impl From<StatusResponse> for RawStatus {
    fn from(response: StatusResponse) -> Self {
        Self {
            header: RawHeader {
                cluster_id: Id(response.header.cluster_id),
                member_id: Id(response.header.member_id),
            },
            version: response.version,
            leader: response.leader,
            raft_term: response.raft_term,
            raft_index: response.raft_index,
            raft_applied_index: response.raft_applied_index,
            db_size: response.db_size,
            db_size_in_use: response.db_size_in_use,
            errors: response.errors,
            is_learner: response.is_learner,
        }
    }
}

/// Queries all the endpoints concurrently. Returns one reply for each, in the same order.
pub fn query_endpoints(urls: &[EtcdUrl], credentials: &Credentials) -> std::io::Result<Vec<EndpointReply>> {
    let queries = urls.iter().map(|url| async move {
        EndpointReply {
            url: url.clone(),
            status: query_endpoint(url, credentials).await,
        }
    });
    block_on(join_all(queries))
}

async fn query_endpoint(url: &EtcdUrl, credentials: &Credentials) -> Result<EndpointStatus, RequestError> {
    let client = HttpClient::connect(&url.endpoint, url.tls, credentials).await?;

    // Test whether the gateway is on. The member list is used for that, because etcd does not log that request.
    let gateway_probe = match client.post(MEMBER_LIST_PATH, &json!({})).await {
        Err(RequestError::Closed) => return Err(explain_closed_connection(url, credentials).await),
        result => result?,
    };

    if url.tls
        && gateway_probe.status == 200
        && let Some(grpc) = GrpcClient::connect(&url.endpoint, client.address, credentials).await
        && let Ok(response) = grpc.status().await
    {
        return complete_status(&client, Some(&grpc), response.into()).await;
    }

    match client.post("/v3/maintenance/status", &json!({})).await?.json() {
        Ok(raw_status) => complete_status(&client, None, raw_status).await,
        Err(gateway_error @ RequestError::Status(..)) => {
            let Some(mut status) = query_without_gateway(&client, url, credentials).await else {
                return Err(gateway_error);
            };
            status.gateway_error = Some(gateway_error);
            Ok(status)
        }
        Err(error) => Err(error),
    }
}

/// Finds out why an endpoint closed the connection without a response.
///
/// etcd does that when a client uses the wrong one of http and https, so this tries the other scheme, without
/// credentials.
async fn explain_closed_connection(url: &EtcdUrl, credentials: &Credentials) -> RequestError {
    let with_other_scheme = match HttpClient::connect(&url.endpoint, !url.tls, &Credentials::default()).await {
        Ok(client) => client.get("/version").await,
        Err(error) => Err(error),
    };
    match with_other_scheme {
        Ok(response) if url.tls && response.status == 200 => return RequestError::NotTls,
        Ok(_) | Err(RequestError::ClientCertificate(_)) if !url.tls => return RequestError::OnlyTls,
        _ => {}
    }

    // The scheme was not the cause. If etcd lists the URL as a client URL, it serves only gRPC there.
    if let Some(list) = fetch_members_from_peer_port(url, credentials).await
        && list.members.iter().any(|member| member.has_client_url(url))
    {
        return RequestError::OnlyGrpc;
    }
    RequestError::Closed
}

/// Adds the result of a linearizable read, the member list and the metrics to a status response.
async fn complete_status(
    client: &HttpClient,
    grpc: Option<&GrpcClient>,
    raw: RawStatus,
) -> Result<EndpointStatus, RequestError> {
    let (read_and_list, metrics) = tokio::join!(read_then_list_members(client, grpc, &raw), fetch_metrics(client));
    let (read_error, members) = read_and_list?;

    let has_leader = raw.leader != 0;
    Ok(EndpointStatus {
        member_id: raw.header.member_id,
        cluster_id: Some(raw.header.cluster_id),
        version: raw.version,
        is_learner: raw.is_learner,
        has_leader,
        leader_id: if has_leader { Some(Id(raw.leader)) } else { None },
        term: Some(raw.raft_term),
        committed_index: raw.raft_index,
        applied_index: raw.raft_applied_index,
        db_size: raw.db_size,
        db_size_in_use: raw.db_size_in_use,
        alarms: Some(raw.errors.iter().filter_map(|error| Alarm::parse(error)).collect()),
        read_error,
        members,
        metrics,
        gateway_error: None,
    })
}

/// Makes a linearizable read, and then lists the members. Returns the read's error, if any, and the list.
///
/// The order matters: a member answers the list from its local state, which the read brings up to date.
async fn read_then_list_members(
    client: &HttpClient,
    grpc: Option<&GrpcClient>,
    raw: &RawStatus,
) -> Result<(Option<RequestError>, Option<Vec<Member>>), RequestError> {
    let read_error = match predict_read_error(raw.is_learner, raw.leader != 0) {
        Some(error) => Some(error),
        None => linearizable_read(client, grpc).await.err(),
    };
    // etcd does not serve the member list on a learner.
    if raw.is_learner {
        return Ok((read_error, None));
    }

    let list: MemberList = client.post(MEMBER_LIST_PATH, &json!({})).await?.json()?;
    Ok((read_error, Some(list.members)))
}

async fn linearizable_read(client: &HttpClient, grpc: Option<&GrpcClient>) -> Result<(), RequestError> {
    if let Some(grpc) = grpc {
        return grpc.linearizable_read(HEALTH_KEY).await;
    }
    let request = json!({"key": to_base64(HEALTH_KEY), "count_only": true});
    client.post("/v3/kv/range", &request).await?.json::<Json>()?;
    Ok(())
}
