//! A host's report of the etcd data that it has. Agents send this report to each other.

use serde::{Deserialize, Serialize};

use super::wal::StoredIds;

/// The result of searching a host for etcd data.
///
/// No field about data has a serde default, because a field that is missing from a reply would then read as "no data".
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EtcdDataReport {
    /// The data directories that have a write-ahead log.
    #[serde(rename = "holdings")]
    pub locations: Vec<DataLocation>,
    /// Reasons why the search may have missed data, such as a disk that is not mounted.
    #[serde(rename = "doubts")]
    pub uncertainties: Vec<String>,
    /// Where the host searched, for use in messages.
    pub searched: Vec<String>,
    /// Whether `kubeadm join` is running on the host.
    pub is_joining: bool,
    /// Whether a restore from a snapshot has begun on the host, and has not finished.
    #[serde(default)]
    pub is_restoring: bool,
}

/// A data directory, and the ids of the cluster and the member that its data belongs to.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DataLocation {
    pub folder: String,
    #[serde(flatten)]
    pub stored_ids: StoredIds,
}
