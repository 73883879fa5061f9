//! etcd: its JSON gateway, its metrics, and the member that this host runs.

pub mod data_report;
pub mod gateway;
mod grpc_client;
pub mod local;
pub mod membership;
pub mod metrics;
pub mod roster;
#[cfg(test)]
pub mod samples;
pub mod snapshot;
pub mod view;
pub mod wal;

use std::fmt;

use joinwright_model::net::EtcdUrl;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A member's or a cluster's id. We write it in hex, as etcdctl and the logs do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(pub u64);

impl Id {
    pub fn from_hex(text: &str) -> Option<Self> {
        u64::from_str_radix(text, 16).ok().map(Self)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:x}", self.0)
    }
}

impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_hex(&String::deserialize(deserializer)?).ok_or_else(|| serde::de::Error::custom("not an id"))
    }
}

/// The gateway writes a 64-bit number as a decimal string, and the peer port as a number.
fn number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let value = serde_json::Value::deserialize(deserializer)?;
    value
        .as_u64()
        .or_else(|| value.as_str()?.parse().ok())
        .ok_or_else(|| serde::de::Error::custom("not a number"))
}

fn decimal_id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Id, D::Error> {
    number(deserializer).map(Id)
}

/// The gateway leaves out whatever is zero, false or empty.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Member {
    #[serde(rename = "ID", alias = "id", deserialize_with = "decimal_id")]
    pub id: Id,
    pub name: String,
    #[serde(rename = "peerURLs")]
    pub peer_urls: Vec<String>,
    /// Empty until the member has started once.
    #[serde(rename = "clientURLs")]
    pub client_urls: Vec<String>,
    #[serde(rename = "isLearner")]
    pub is_learner: bool,
}

/// Leaves out what is not a TCP URL.
pub fn parse_urls<T: AsRef<str>>(urls: impl IntoIterator<Item = T>) -> Vec<EtcdUrl> {
    urls.into_iter()
        .filter_map(|url| url.as_ref().trim().parse().ok())
        .collect()
}

impl Member {
    pub fn is_at(&self, peer_url: &EtcdUrl) -> bool {
        parse_urls(&self.peer_urls).contains(peer_url)
    }

    pub fn serves(&self, client_url: &EtcdUrl) -> bool {
        parse_urls(&self.client_urls).contains(client_url)
    }

    pub fn has_started(&self) -> bool {
        !self.client_urls.is_empty()
    }

    pub fn label(&self) -> String {
        match self.name.as_str() {
            "" => format!("the member {}", self.id),
            name => format!("{name} ({})", self.id),
        }
    }

    pub fn label_with_urls(&self) -> String {
        format!("{} at {}", self.label(), self.peer_urls.join(", "))
    }
}
