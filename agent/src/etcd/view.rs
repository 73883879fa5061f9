//! What one endpoint says of itself and of its cluster.

use joinwright_model::net::{Endpoint, EtcdUrl};
use joinwright_model::ports::ETCD_PEER;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::gateway::encode;
use super::grpc_client::{Rpc, StatusResponse};
use super::metrics::Metrics;
use super::{Id, Member, decimal_id, number};
use crate::host::network::https::{Client, Credentials, RequestError};

/// Asks each endpoint at once.
pub fn ask(urls: &[EtcdUrl], credentials: &Credentials) -> std::io::Result<Vec<Answer>> {
    crate::host::block_on(futures_util::future::join_all(
        urls.iter().map(|url| Answer::of(url, credentials)),
    ))
}

#[derive(Debug, Clone)]
pub struct Answer {
    pub url: EtcdUrl,
    pub view: Result<View, RequestError>,
}

/// What is `None` here is unknown, mostly because the gateway is off.
#[derive(Debug, Clone, Default)]
pub struct View {
    pub member: Id,
    pub cluster: Option<Id>,
    pub version: String,
    pub is_learner: bool,
    pub has_leader: bool,
    pub leader: Option<Id>,
    pub term: Option<u64>,
    pub committed: u64,
    pub applied: u64,
    pub size: u64,
    pub size_in_use: u64,
    pub alarms: Option<Vec<Alarm>>,
    /// Why it served no linearizable read.
    pub read_trouble: Option<RequestError>,
    /// As of that read. A learner does not list them.
    pub members: Option<Vec<Member>>,
    pub metrics: Option<Metrics>,
    pub gateway_trouble: Option<RequestError>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Alarm {
    /// Such as NOSPACE.
    pub name: String,
    pub member: Option<Id>,
}

impl Alarm {
    /// From one of a status's errors, such as `memberID:123 alarm:NOSPACE`.
    fn parse(error: &str) -> Option<Self> {
        let field = |name: &str| error.split_once(name)?.1.split_whitespace().next();
        let member = field("memberID:").and_then(|id| id.parse().ok()).map(Id);
        Some(Self {
            name: field("alarm:")?.to_owned(),
            member,
        })
    }
}

impl View {
    /// Whether it has just proved that it is part of a quorum.
    pub fn has_quorum(&self) -> bool {
        self.read_trouble.is_none()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Header {
    #[serde(deserialize_with = "decimal_id")]
    cluster_id: Id,
    #[serde(deserialize_with = "decimal_id")]
    member_id: Id,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    header: Header,
    version: String,
    #[serde(default, deserialize_with = "number")]
    leader: u64,
    #[serde(default, deserialize_with = "number")]
    raft_term: u64,
    #[serde(default, deserialize_with = "number")]
    raft_index: u64,
    #[serde(default, deserialize_with = "number")]
    raft_applied_index: u64,
    #[serde(default, deserialize_with = "number")]
    db_size: u64,
    #[serde(default, deserialize_with = "number")]
    db_size_in_use: u64,
    #[serde(default)]
    errors: Vec<String>,
    #[serde(default)]
    is_learner: bool,
}

impl From<StatusResponse> for Status {
    fn from(status: StatusResponse) -> Self {
        Self {
            header: Header {
                cluster_id: Id(status.header.cluster_id),
                member_id: Id(status.header.member_id),
            },
            version: status.version,
            leader: status.leader,
            raft_term: status.raft_term,
            raft_index: status.raft_index,
            raft_applied_index: status.raft_applied_index,
            db_size: status.db_size,
            db_size_in_use: status.db_size_in_use,
            errors: status.errors,
            is_learner: status.is_learner,
        }
    }
}

impl Answer {
    pub async fn of(url: &EtcdUrl, credentials: &Credentials) -> Self {
        Self {
            url: url.clone(),
            view: view(url, credentials).await,
        }
    }
}

/// etcd hangs up on the wrong scheme without a word, so the other one is tried, with no credentials.
async fn why_closed(url: &EtcdUrl, credentials: &Credentials) -> RequestError {
    let other = async {
        Client::connect(&url.endpoint, !url.tls, &Credentials::default())
            .await?
            .get("/version")
            .await
    };
    match (url.tls, other.await) {
        (true, Ok(reply)) if reply.status == 200 => RequestError::NotTls,
        (false, Ok(_) | Err(RequestError::ClientCertificate(_))) => RequestError::OnlyTls,
        _ if from_peer_port(url, credentials)
            .await
            .is_some_and(|(_, all)| all.iter().any(|it| it.serves(url))) =>
        {
            RequestError::OnlyGrpc
        }
        _ => RequestError::Closed,
    }
}

async fn view(url: &EtcdUrl, credentials: &Credentials) -> Result<View, RequestError> {
    let client = Client::connect(&url.endpoint, url.tls, credentials).await?;
    // Shows whether the gateway is on, with a call that etcd does not log.
    let listed = match client.post("/v3/cluster/member/list", &json!({})).await {
        Err(RequestError::Closed) => return Err(why_closed(url, credentials).await),
        reply => reply?,
    };
    if url.tls
        && listed.status == 200
        && let Some(rpc) = Rpc::connect(&url.endpoint, client.address, credentials).await
        && let Ok(status) = rpc.status().await
    {
        return through_gateway(&client, Some(&rpc), status.into()).await;
    }
    match client.post("/v3/maintenance/status", &json!({})).await?.json() {
        Ok(status) => through_gateway(&client, None, status).await,
        Err(trouble @ RequestError::Status(..)) => match without_gateway(&client, url, credentials).await {
            Some(view) => Ok(View {
                gateway_trouble: Some(trouble),
                ..view
            }),
            None => Err(trouble),
        },
        Err(trouble) => Err(trouble),
    }
}

async fn metrics(client: &Client) -> Option<Metrics> {
    let reply = client.get("/metrics").await.ok().filter(|reply| reply.status == 200)?;
    Some(Metrics::parse(
        &reply.text(),
        time::OffsetDateTime::now_utc() + reply.clock_lead.unwrap_or_default(),
    ))
}

fn why_no_read(is_learner: bool, has_leader: bool) -> Option<RequestError> {
    let reason = if is_learner {
        Some("it is a learner")
    } else {
        (!has_leader).then_some("it knows no leader")
    };
    reason.map(|reason| RequestError::Other(reason.to_owned()))
}

async fn through_gateway(client: &Client, rpc: Option<&Rpc>, status: Status) -> Result<View, RequestError> {
    #[derive(Deserialize)]
    struct List {
        members: Vec<Member>,
    }
    let leader = (status.leader != 0).then_some(Id(status.leader));
    let read = async {
        if let Some(rpc) = rpc {
            return rpc.read("health").await;
        }
        let reply = client
            .post("/v3/kv/range", &json!({"key": encode("health"), "count_only": true}))
            .await?;
        reply.json::<Json>().map(drop)
    };
    // In this order, because a list is answered from the member's own state, which the read brings up to date.
    let read_then_list = async {
        let read_trouble = match why_no_read(status.is_learner, leader.is_some()) {
            None => read.await.err(),
            trouble => trouble,
        };
        let members = match status.is_learner {
            true => None,
            false => Some(
                client
                    .post("/v3/cluster/member/list", &json!({}))
                    .await?
                    .json::<List>()?
                    .members,
            ),
        };
        Ok::<_, RequestError>((read_trouble, members))
    };
    let (listed, metrics) = tokio::join!(read_then_list, metrics(client));
    let (read_trouble, members) = listed?;
    Ok(View {
        member: status.header.member_id,
        cluster: Some(status.header.cluster_id),
        version: status.version,
        is_learner: status.is_learner,
        has_leader: leader.is_some(),
        leader,
        term: Some(status.raft_term),
        committed: status.raft_index,
        applied: status.raft_applied_index,
        size: status.db_size,
        size_in_use: status.db_size_in_use,
        alarms: Some(status.errors.iter().filter_map(|error| Alarm::parse(error)).collect()),
        read_trouble,
        members,
        metrics,
        gateway_trouble: None,
    })
}

/// `None` if it is healthy; else the reason, which 3.4 leaves empty.
async fn complaint(client: &Client, query: &str) -> Result<Option<String>, RequestError> {
    let health: Json = serde_json::from_str(&client.get(&format!("/health{query}")).await?.text()).unwrap_or_default();
    Ok((health["health"] != "true").then(|| health["reason"].as_str().unwrap_or_default().to_owned()))
}

/// The cluster's id and members, from the usual peer port of the same host.
async fn from_peer_port(url: &EtcdUrl, credentials: &Credentials) -> Option<(Id, Vec<Member>)> {
    let endpoint = Endpoint {
        port: ETCD_PEER,
        ..url.endpoint.clone()
    };
    let reply = Client::connect(&endpoint, url.tls, credentials)
        .await
        .ok()?
        .get("/members")
        .await
        .ok()?;
    Some((Id::from_hex(reply.header("x-etcd-cluster-id")?)?, reply.json().ok()?))
}

async fn without_gateway(client: &Client, url: &EtcdUrl, credentials: &Credentials) -> Option<View> {
    let (version, metrics, health, read, listed) = tokio::join!(
        client.get("/version"),
        metrics(client),
        complaint(client, ""),
        complaint(client, "?exclude=NOSPACE"),
        from_peer_port(url, credentials),
    );
    let (version, metrics) = (
        version.ok()?.json::<Json>().ok()?["etcdserver"].as_str()?.to_owned(),
        metrics?,
    );
    let (member, number) = (metrics.member?, |name| metrics.get(name).unwrap_or_default() as u64);
    let (is_learner, has_leader) = (
        number("etcd_server_is_learner") == 1,
        number("etcd_server_has_leader") == 1,
    );
    let alarm = |name: &str| {
        vec![Alarm {
            name: name.to_owned(),
            member: None,
        }]
    };
    let alarms = match (health, &read) {
        (Ok(None), _) => Some(Vec::new()),
        (Ok(Some(reason)), _) if reason.starts_with("ALARM ") => reason.strip_prefix("ALARM ").map(alarm),
        _ => None,
    };
    let unhealthy = |reason| RequestError::Other(format!("/health is false {reason}").trim().to_owned());
    let (cluster, members) = listed
        .filter(|(_, members)| members.iter().any(|own| own.id == member))
        .unzip();
    Some(View {
        member,
        cluster,
        version,
        is_learner,
        has_leader,
        leader: (number("etcd_server_is_leader") == 1).then_some(member),
        term: None,
        committed: number("etcd_server_proposals_committed_total"),
        applied: number("etcd_server_proposals_applied_total"),
        size: number("etcd_mvcc_db_total_size_in_bytes"),
        size_in_use: number("etcd_mvcc_db_total_size_in_use_in_bytes"),
        alarms,
        read_trouble: why_no_read(is_learner, has_leader).or(read.map_or_else(Some, |reason| reason.map(unhealthy))),
        members,
        metrics: Some(metrics),
        gateway_trouble: None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alarms_are_told_from_other_errors() {
        let alarm = Alarm {
            name: "NOSPACE".into(),
            member: Some(Id(255)),
        };
        for spelling in ["memberID:255 alarm:NOSPACE ", "memberID:255  alarm:NOSPACE"] {
            assert_eq!(Alarm::parse(spelling).as_ref(), Some(&alarm));
        }
        assert_eq!(Alarm::parse("etcdserver: no leader"), None);
    }
}
