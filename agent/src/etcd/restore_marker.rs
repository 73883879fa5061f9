//! The key in etcd that says that the cluster was restored from a snapshot.
//!
//! A restore gives etcd a new cluster id. If members with the old id come back, this key shows which side is right.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use anyhow::{Context, Result};
use joinwright_model::net::EtcdUrl;
use serde::{Deserialize, Serialize};

use super::database::Database;
use super::endpoint_status::{EndpointReply, successful_replies};
use super::gateway::Gateway;
use super::id::Id;
use crate::host::network::https::Credentials;

const KEY: &str = "/joinwright/restore";
pub const FORMAT: u32 = 1;

/// The key's value.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RestoreMarker {
    pub format: u32,
    /// The restored cluster. A marker with another id than its cluster's only came along in a snapshot.
    pub cluster_id: Id,
    /// The node on which the restore ran.
    pub node: String,
    /// In UTC, as RFC 3339 with whole seconds, so a later time sorts later.
    pub restored_at: String,
    pub snapshot_sha256: String,
}

impl fmt::Display for RestoreMarker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "etcd was restored on {} at {}", self.node, self.restored_at)
    }
}

impl RestoreMarker {
    pub fn write(&self, url: &EtcdUrl, credentials: &Credentials) -> Result<()> {
        Ok(Gateway::for_endpoint(url, credentials).put(KEY, &serde_json::to_string(self)?)?)
    }

    /// Asks each cluster that has a quorum among `replies` for its marker, and returns the latest.
    pub fn read_latest(replies: &[EndpointReply], credentials: &Credentials) -> Result<Option<Self>> {
        let mut asked_clusters = BTreeSet::new();
        let mut markers = Vec::new();
        for (url, status) in successful_replies(replies) {
            if let Some(cluster_id) = status.cluster_id
                && status.has_quorum()
                && status.gateway_error.is_none()
                && asked_clusters.insert(cluster_id)
            {
                let value = Gateway::for_endpoint(url, credentials).get(KEY);
                let value = value.with_context(|| format!("cannot read {KEY} from {url}"))?;
                markers.extend(value.and_then(|value| Self::parse(&value.bytes, cluster_id)));
            }
        }
        Ok(markers.into_iter().max_by(|a, b| a.restored_at.cmp(&b.restored_at)))
    }

    /// Reads the marker from the database file of a member of `cluster_id`.
    pub fn read_from_database(path: &Path, cluster_id: Id) -> Result<Option<Self>> {
        let mut marker = None;
        Database::open(path)?.read_history(|change| {
            if change.key == KEY {
                marker = change.value.and_then(|value| Self::parse(&value, cluster_id));
            }
        })?;
        Ok(marker)
    }

    fn parse(json: &[u8], cluster_id: Id) -> Option<Self> {
        let marker: Self = serde_json::from_slice(json).ok()?;
        (marker.cluster_id == cluster_id).then_some(marker)
    }

    /// Whether the reply is from a member that is not part of the restored cluster.
    pub fn is_from_old_member(&self, reply: &EndpointReply) -> bool {
        let cluster_id = reply.status.as_ref().ok().and_then(|status| status.cluster_id);
        cluster_id.is_some_and(|id| id != self.cluster_id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_marker_counts_only_in_its_own_cluster() {
        let stored = include_bytes!("../../tests/stored/restore-marker-1.json");
        let marker = RestoreMarker::parse(stored, Id(0xb2)).unwrap();
        assert_eq!(marker.to_string(), "etcd was restored on cp1 at 2030-01-02T03:04:05Z");
        assert_eq!(RestoreMarker::parse(stored, Id(0xa1)), None);
    }
}
