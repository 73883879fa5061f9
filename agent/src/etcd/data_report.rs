//! What a host reports of the etcd data that it holds. Agents send this to each other.

use serde::{Deserialize, Serialize};

use super::wal::Stored;

/// What a host holds of etcd's data. No field has a default, since a missing one would read as "nothing".
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EtcdDataReport {
    pub holdings: Vec<Holding>,
    /// Why there may be more.
    pub doubts: Vec<String>,
    pub searched: Vec<String>,
    /// `kubeadm join` is running.
    pub is_joining: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Holding {
    pub folder: String,
    #[serde(flatten)]
    pub stored: Stored,
}
