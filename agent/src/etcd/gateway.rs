//! A client for etcd's JSON gateway, the HTTP form of its gRPC API.
//!
//! It has only the requests for changing members, and for joinwright's own keys.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::select_ok;
use joinwright_model::net::EtcdUrl;
use serde_json::{Value as Json, json};

use super::cluster_status::ClusterStatus;
use super::gateway_json::to_base64;
use super::id::Id;
use crate::host::block_on;
use crate::host::network::https::{Credentials, HttpClient};
use crate::host::network::request_error::RequestError;

/// Longer than etcd's own request timeout with default settings, so that etcd's error arrives first.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Sends requests to the live voters of one cluster.
#[derive(Clone)]
pub struct Gateway {
    /// The voters' client URLs, with the leader's first.
    urls: Vec<EtcdUrl>,
    credentials: Credentials,
}

/// The id of a lease, as the gateway writes it.
#[derive(PartialEq, Eq)]
pub struct LeaseId(String);

/// What etcd has stored under a key.
pub struct StoredValue {
    pub bytes: Vec<u8>,
    /// The lease to which the key is attached.
    pub lease: Option<LeaseId>,
}

impl Gateway {
    /// Creates a client for the live voters. Changes go to the leader, which knows best whether a change is safe.
    pub fn new(status: &ClusterStatus, credentials: &Credentials) -> Self {
        let mut voters: Vec<_> = status.live_voters().collect();
        // Put the leader first: its sort key is `false`, which sorts before `true`.
        voters.sort_by_key(|voter| Some(voter.member.id) != status.leader_id);
        Self {
            urls: voters.iter().filter_map(|voter| voter.url()).cloned().collect(),
            credentials: credentials.clone(),
        }
    }

    pub fn for_endpoint(url: &EtcdUrl, credentials: &Credentials) -> Self {
        Self {
            urls: vec![url.clone()],
            credentials: credentials.clone(),
        }
    }

    pub fn add_learner(&self, peer_url: &EtcdUrl) -> Result<(), RequestError> {
        self.send_once("cluster/member/add", json!({"peerURLs": [peer_url], "isLearner": true}))?;
        Ok(())
    }

    pub fn promote_learner(&self, member: Id) -> Result<(), RequestError> {
        self.send_once("cluster/member/promote", json!({"ID": member.0.to_string()}))?;
        Ok(())
    }

    pub fn remove_member(&self, member: Id) -> Result<(), RequestError> {
        self.send_once("cluster/member/remove", json!({"ID": member.0.to_string()}))?;
        Ok(())
    }

    /// Makes `member` the leader. Only the current leader accepts this request.
    pub fn transfer_leadership(&self, member: Id) -> Result<(), RequestError> {
        let request = json!({"targetID": member.0.to_string()});
        self.send_once("maintenance/transfer-leadership", request)?;
        Ok(())
    }

    pub fn grant_lease(&self, ttl: Duration) -> Result<LeaseId, RequestError> {
        let response = self.send_once("lease/grant", json!({"TTL": ttl.as_secs()}))?;
        match response["ID"].as_str() {
            Some(id) => Ok(LeaseId(id.to_owned())),
            None => Err(RequestError::Other("etcd did not grant a lease".to_owned())),
        }
    }

    pub fn renew_lease(&self, lease: &LeaseId) -> Result<(), RequestError> {
        self.send_to_all("lease/keepalive", json!({"ID": lease.0}))?;
        Ok(())
    }

    pub fn revoke_lease(&self, lease: &LeaseId) -> Result<(), RequestError> {
        self.send_to_all("lease/revoke", json!({"ID": lease.0}))?;
        Ok(())
    }

    pub fn put(&self, key: &str, value: &str) -> Result<(), RequestError> {
        self.send_once("kv/put", json!({"key": to_base64(key), "value": to_base64(value)}))?;
        Ok(())
    }

    /// Creates a key that is attached to `lease`. If the key exists, this succeeds and changes nothing.
    pub fn put_if_absent(&self, key: &str, value: &str, lease: &LeaseId) -> Result<(), RequestError> {
        let is_absent = json!({"key": to_base64(key), "target": "CREATE", "result": "EQUAL", "create_revision": "0"});
        let put = json!({"request_put": {"key": to_base64(key), "value": to_base64(value), "lease": lease.0}});
        self.send_once("kv/txn", json!({"compare": [is_absent], "success": [put]}))?;
        Ok(())
    }

    /// Makes a linearizable read of a key. Returns `None` if the key does not exist.
    pub fn get(&self, key: &str) -> Result<Option<StoredValue>, RequestError> {
        let response = self.send_to_all("kv/range", json!({"key": to_base64(key)}))?;
        let Some(entry) = response["kvs"].get(0) else {
            return Ok(None);
        };
        let encoded_value = entry["value"].as_str().unwrap_or_default();
        Ok(Some(StoredValue {
            bytes: BASE64_STANDARD.decode(encoded_value).unwrap_or_default(),
            lease: entry["lease"].as_str().map(|id| LeaseId(id.to_owned())),
        }))
    }

    /// Sends a request to the first voter only, with no retry.
    ///
    /// A request that fails may still have taken effect, so the caller must query the cluster before it tries again.
    fn send_once(&self, path: &str, body: Json) -> Result<Json, RequestError> {
        let url = self.urls.first().ok_or_else(no_voter_error)?;
        block_on(self.send(url, path, &body)).map_err(runtime_error)?
    }

    /// Sends a request that is safe to repeat to all voters concurrently, and returns the first success.
    fn send_to_all(&self, path: &str, body: Json) -> Result<Json, RequestError> {
        if self.urls.is_empty() {
            return Err(no_voter_error());
        }
        let requests = self.urls.iter().map(|url| Box::pin(self.send(url, path, &body)));
        let first_success = async { select_ok(requests).await.map(|(response, _)| response) };
        block_on(first_success).map_err(runtime_error)?
    }

    async fn send(&self, url: &EtcdUrl, path: &str, body: &Json) -> Result<Json, RequestError> {
        let client = HttpClient::connect(&url.endpoint, url.tls, &self.credentials).await?;
        let full_path = format!("/v3/{path}");
        let response: Json = client.post_with_timeout(TIMEOUT, &full_path, body).await?.json()?;

        // A streaming call reports its error in the body.
        if let Some(error) = response.get("error") {
            return Err(RequestError::Other(error["message"].to_string()));
        }
        Ok(response)
    }
}

fn no_voter_error() -> RequestError {
    RequestError::Other("no voter answers".to_owned())
}

/// Converts a failure to start the async runtime.
fn runtime_error(error: std::io::Error) -> RequestError {
    RequestError::Other(error.to_string())
}
