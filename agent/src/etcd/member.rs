//! An entry of etcd's member list.

use joinwright_model::net::EtcdUrl;
use serde::Deserialize;

use super::gateway_json::deserialize_decimal_id;
use super::id::Id;

/// A member as etcd lists it. Every field has a default, because etcd's JSON omits what is zero, false or empty.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Member {
    #[serde(rename = "ID", alias = "id", deserialize_with = "deserialize_decimal_id")]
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

impl Member {
    pub fn has_peer_url(&self, peer_url: &EtcdUrl) -> bool {
        parse_urls(&self.peer_urls).contains(peer_url)
    }

    pub fn has_client_url(&self, client_url: &EtcdUrl) -> bool {
        parse_urls(&self.client_urls).contains(client_url)
    }

    /// Whether the member has ever started. It need not be running.
    pub fn has_started(&self) -> bool {
        !self.client_urls.is_empty()
    }

    /// Names the member in a message, as in "cp1 (8e9e05c52164694d)".
    pub fn label(&self) -> String {
        match self.name.as_str() {
            "" => format!("the member {}", self.id),
            name => format!("{name} ({})", self.id),
        }
    }

    /// Names the member and its peer URLs in a message.
    pub fn label_with_urls(&self) -> String {
        format!("{} at {}", self.label(), self.peer_urls.join(", "))
    }
}

/// Parses etcd URLs, and skips any that is not a TCP URL.
pub fn parse_urls<T: AsRef<str>>(urls: impl IntoIterator<Item = T>) -> Vec<EtcdUrl> {
    urls.into_iter()
        .filter_map(|url| url.as_ref().trim().parse().ok())
        .collect()
}
