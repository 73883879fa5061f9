//! Records which steps of `bootstrap` have begun on this host and not finished.
//!
//! Without this record, `bootstrap` could not distinguish the leftovers of its own interrupted run from someone else's
//! setup.

use std::path::Path;

use anyhow::Result;
use joinwright_common::durable;
use joinwright_model::bundle::FileMode;
use joinwright_model::plan::Plan;
use serde::{Deserialize, Serialize};

use crate::host::versioned_json;

/// The file in which `InProgress` is stored.
pub const IN_PROGRESS_PATH: &str = "/var/lib/joinwright/bootstrap.json";
/// The file with the result of the last `bootstrap`.
pub const RESULT_PATH: &str = "/var/lib/joinwright/result.json";
const FORMAT: u32 = 1;

/// How this host becomes part of a Kubernetes or etcd cluster.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    /// Initialising a new cluster.
    #[serde(rename = "founding")]
    Init,
    /// Joining an existing cluster.
    #[serde(rename = "joining")]
    Join,
}

/// The operations that `bootstrap` has begun and not finished.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InProgress {
    format: u32,
    /// Identifies the cluster that the operations are for.
    ca_hash: String,
    /// Set while `bootstrap` is starting the etcd member that runs under systemd.
    pub etcd: Option<Operation>,
    /// Set while `kubeadm init` or `kubeadm join` has begun and not finished.
    pub kubeadm: Option<Operation>,
    /// Whether that `kubeadm init` only starts a control plane on a restored etcd.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_on_restored_etcd: bool,
}

impl InProgress {
    /// Reads the operations in progress for the cluster that `plan` describes. Those for another cluster are ignored.
    pub fn read(plan: &Plan) -> Result<Self> {
        let ca_hash = &plan.kubernetes.ca_hash;
        match versioned_json::read::<Self>(IN_PROGRESS_PATH, FORMAT)? {
            Some(record) if record.ca_hash == *ca_hash => Ok(record),
            _ => Ok(Self {
                format: FORMAT,
                ca_hash: ca_hash.clone(),
                etcd: None,
                kubeadm: None,
                is_on_restored_etcd: false,
            }),
        }
    }

    /// Writes the record, or deletes it if nothing is in progress.
    pub fn save(&self) -> Result<()> {
        if self.etcd.is_none() && self.kubeadm.is_none() {
            return durable::remove(Path::new(IN_PROGRESS_PATH));
        }
        let owner = None;
        durable::write(
            Path::new(IN_PROGRESS_PATH),
            &serde_json::to_vec_pretty(self)?,
            FileMode::PUBLIC,
            owner,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::stored_samples::read_whole;

    #[test]
    fn a_record_of_format_1_can_be_read() {
        let json = include_bytes!("../../tests/stored/bootstrap-1.json");
        let record: InProgress = versioned_json::parse(json, FORMAT).unwrap();
        assert_eq!(record.etcd, Some(Operation::Init));
        assert_eq!(record.kubeadm, Some(Operation::Join));
    }

    #[test]
    fn a_record_of_an_init_on_a_restored_etcd_is_read_whole() {
        let record: InProgress = read_whole(include_bytes!("../../tests/stored/bootstrap-1-extended.json"));
        assert!(record.is_on_restored_etcd);
    }
}
