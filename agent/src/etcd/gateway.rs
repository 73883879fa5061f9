//! The requests that change something, through etcd's JSON gateway.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::select_ok;
use joinwright_model::net::EtcdUrl;
use serde_json::{Value as Json, json};

use super::Id;
use crate::host::block_on;
use crate::host::network::https::{Client, Credentials, RequestError};

/// Longer than etcd's own timeout with default settings, so that it gives its reason.
const PATIENCE: Duration = Duration::from_secs(10);

/// Voters of one cluster.
#[derive(Clone)]
pub struct Gateway {
    pub urls: Vec<EtcdUrl>,
    pub credentials: Credentials,
}

pub struct Lease(String);

pub(super) fn encode(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

fn settle(outcome: std::io::Result<Result<Json, RequestError>>) -> Result<Json, RequestError> {
    outcome.map_err(|error| RequestError::Other(error.to_string()))?
}

impl Gateway {
    async fn send(&self, url: &EtcdUrl, path: &str, body: &Json) -> Result<Json, RequestError> {
        let client = Client::connect(&url.endpoint, url.tls, &self.credentials).await?;
        let reply: Json = client
            .post_within(PATIENCE, &format!("/v3/{path}"), body)
            .await?
            .json()?;
        // A streaming call reports its error in the body.
        reply
            .get("error")
            .map_or(Ok(()), |error| Err(RequestError::Other(error["message"].to_string())))?;
        Ok(reply)
    }

    /// To the first voter, once: after a failure, the caller must look at what has happened.
    fn order(&self, path: &str, body: Json) -> Result<Json, RequestError> {
        let url = self
            .urls
            .first()
            .ok_or(RequestError::Other("no voter answers".to_owned()))?;
        settle(block_on(self.send(url, path, &body)))
    }

    /// To all at once, for a request that may be repeated.
    fn ask_any(&self, path: &str, body: Json) -> Result<Json, RequestError> {
        if self.urls.is_empty() {
            return self.order(path, body);
        }
        let attempts = self.urls.iter().map(|url| Box::pin(self.send(url, path, &body)));
        settle(block_on(async { select_ok(attempts).await.map(|(reply, _)| reply) }))
    }

    pub fn add_learner(&self, peer_url: &EtcdUrl) -> Result<(), RequestError> {
        self.order("cluster/member/add", json!({"peerURLs": [peer_url], "isLearner": true}))
            .map(drop)
    }

    pub fn promote(&self, member: Id) -> Result<(), RequestError> {
        self.order("cluster/member/promote", json!({"ID": member.0.to_string()}))
            .map(drop)
    }

    pub fn remove(&self, member: Id) -> Result<(), RequestError> {
        self.order("cluster/member/remove", json!({"ID": member.0.to_string()}))
            .map(drop)
    }

    /// Only the leader takes this.
    pub fn hand_lead_to(&self, member: Id) -> Result<(), RequestError> {
        self.order(
            "maintenance/transfer-leadership",
            json!({"targetID": member.0.to_string()}),
        )
        .map(drop)
    }

    pub fn grant(&self, lifetime: Duration) -> Result<Lease, RequestError> {
        let reply = self.order("lease/grant", json!({"TTL": lifetime.as_secs()}))?;
        reply["ID"]
            .as_str()
            .map(|id| Lease(id.to_owned()))
            .ok_or(RequestError::Other("it granted no lease".to_owned()))
    }

    pub fn renew(&self, lease: &Lease) -> Result<(), RequestError> {
        self.ask_any("lease/keepalive", json!({"ID": lease.0})).map(drop)
    }

    pub fn revoke(&self, lease: &Lease) -> Result<(), RequestError> {
        self.ask_any("lease/revoke", json!({"ID": lease.0})).map(drop)
    }

    /// Puts the key under the lease, unless it exists.
    pub fn put_if_absent(&self, key: &str, value: &str, lease: &Lease) -> Result<(), RequestError> {
        let is_absent = json!({"key": encode(key), "target": "CREATE", "result": "EQUAL", "create_revision": "0"});
        let put = json!({"request_put": {"key": encode(key), "value": encode(value), "lease": lease.0}});
        self.order("kv/txn", json!({"compare": [is_absent], "success": [put]}))
            .map(drop)
    }

    /// A key's value by a linearizable read, and whether it is under this lease.
    pub fn get(&self, key: &str, lease: Option<&Lease>) -> Result<Option<(Vec<u8>, bool)>, RequestError> {
        let reply = self.ask_any("kv/range", json!({"key": encode(key)}))?;
        Ok(reply["kvs"].get(0).map(|entry| {
            let value = BASE64_STANDARD
                .decode(entry["value"].as_str().unwrap_or_default())
                .unwrap_or_default();
            (value, lease.is_some_and(|lease| entry["lease"] == lease.0.as_str()))
        }))
    }
}
