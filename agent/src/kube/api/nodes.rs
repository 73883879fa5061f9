//! Nodes, their leases and their events.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use joinwright_common::x509::date;
use joinwright_model::plan::Labels;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use time::OffsetDateTime;

use super::{find, items, list, text};
use crate::host::network::https::{Client, RequestError};

/// Agents send it to each other.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub machine_id: String,
    pub system_uuid: String,
    pub addresses: Vec<IpAddr>,
    pub ready: bool,
    pub labels: BTreeMap<String, String>,
    pub conditions: Vec<Condition>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

#[derive(Debug, Clone, Default)]
pub struct Lease {
    pub holder: String,
    /// By its holder's clock, which may be wrong: only a change of it means anything.
    pub renewed: String,
    /// How long one renewal lasts.
    pub duration: Duration,
}

impl Lease {
    /// A running kubelet renews within this time: a quarter of the duration, and half as much again to spare.
    pub fn longest_renewal_gap(&self) -> Duration {
        self.duration * 3 / 8
    }
}

pub struct Event {
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
    pub time: OffsetDateTime,
}

impl Node {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    pub fn lacking(&self, mut wanted: Labels) -> Labels {
        wanted.retain(|key, value| self.labels.get(key.as_str()).map(String::as_str) != Some(value.as_str()));
        wanted
    }
}

fn path(name: &str) -> String {
    format!("/api/v1/nodes/{name}")
}

pub async fn node(client: &Client, name: &str) -> Result<Option<Node>, RequestError> {
    let Some(node) = find(client, &path(name)).await? else {
        return Ok(None);
    };
    let (metadata, status) = (&node["metadata"], &node["status"]);
    let addresses = items(&status["addresses"]).filter(|item| item["type"] == "InternalIP");
    let conditions: Vec<_> = items(&status["conditions"])
        .filter_map(|it| Condition::deserialize(it).ok())
        .collect();
    Ok(Some(Node {
        name: name.to_owned(),
        uid: text(&metadata["uid"]),
        machine_id: text(&status["nodeInfo"]["machineID"]),
        system_uuid: text(&status["nodeInfo"]["systemUUID"]),
        addresses: addresses
            .filter_map(|item| item["address"].as_str()?.parse().ok())
            .collect(),
        ready: conditions
            .iter()
            .any(|condition| condition.kind == "Ready" && condition.status == "True"),
        labels: BTreeMap::deserialize(&metadata["labels"]).unwrap_or_default(),
        conditions,
    }))
}

/// As a table, which is a hundredth of the Nodes' size.
pub async fn names(client: &Client) -> Result<Vec<String>, RequestError> {
    let table = "application/json;as=Table;v=v1;g=meta.k8s.io";
    list(client, table, "/api/v1/nodes?includeObject=None&", |row| {
        Some(text(&row["cells"][0]))
    })
    .await
}

pub async fn lease(client: &Client, name: &str) -> Result<Option<Lease>, RequestError> {
    let lease = find(
        client,
        &format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{name}"),
    )
    .await?;
    Ok(lease.map(|lease| {
        let spec = &lease["spec"];
        // Never below the kubelet's default, and never so long that a wrong value holds the name for good.
        let seconds = spec["leaseDurationSeconds"].as_u64().unwrap_or_default().clamp(40, 600);
        Lease {
            holder: text(&spec["holderIdentity"]),
            renewed: text(&spec["renewTime"]),
            duration: Duration::from_secs(seconds),
        }
    }))
}

pub async fn patch(client: &Client, name: &str, patch: Json) -> Result<(), RequestError> {
    client.patch(&path(name), &patch).await?.json::<Json>().map(drop)
}

pub async fn label(client: &Client, name: &str, labels: &Labels) -> Result<(), RequestError> {
    patch(client, name, json!({"metadata": {"labels": labels}})).await
}

/// Only the Node that was looked at, not a later one of its name.
pub async fn delete(client: &Client, node: &Node) -> Result<(), RequestError> {
    let reply = client
        .delete(&path(&node.name), &json!({"preconditions": {"uid": node.uid}}))
        .await?;
    if reply.status == 404 {
        Ok(())
    } else {
        reply.json::<Json>().map(drop)
    }
}

pub async fn set_condition(client: &Client, node: &Node, condition: &Condition) -> Result<(), RequestError> {
    let (mut entry, now) = (json!(condition), date(OffsetDateTime::now_utc()));
    entry["lastHeartbeatTime"] = json!(now);
    if node
        .condition(&condition.kind)
        .is_none_or(|old| old.status != condition.status)
    {
        entry["lastTransitionTime"] = json!(now);
    }
    patch(
        client,
        &format!("{}/status", node.name),
        json!({"status": {"conditions": [entry]}}),
    )
    .await
}

pub async fn record(client: &Client, name: &str, event: &Event) -> Result<(), RequestError> {
    let body = json!({
        "metadata": {"name": format!("{name}.{:x}", event.time.unix_timestamp_nanos())},
        // The name stands for the id, as in the kubelet's events: `kubectl describe` looks for that.
        "involvedObject": {"kind": "Node", "name": name, "uid": name},
        "type": if event.is_warning { "Warning" } else { "Normal" },
        "reason": event.reason,
        "message": event.message,
        "source": {"component": "joinwright-agent", "host": name},
        "firstTimestamp": date(event.time),
        "lastTimestamp": date(event.time),
        "count": 1,
    });
    let reply = client.post("/api/v1/namespaces/default/events", &body).await?;
    // An earlier try has arrived.
    if reply.status == 409 {
        Ok(())
    } else {
        reply.json::<Json>().map(drop)
    }
}
