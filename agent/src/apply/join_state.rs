//! Reads whether this host has joined a cluster, with its kubelet or as an etcd member.

use anyhow::Result;
use joinwright_model::plan::Plan;

use crate::etcd::local::read_stored_ids_in;
use crate::kube::kubeconfig::Kubeconfig;

/// Whether this host has joined a cluster. That cluster need not be the bundle's.
pub struct LocalJoinState {
    /// The kubelet's kubeconfig, which exists once the kubelet has joined.
    pub kubeconfig: Option<Kubeconfig>,
    /// Whether the bundle's etcd data directory has data. An unreadable directory counts as having data.
    pub holds_etcd_data: bool,
}

impl LocalJoinState {
    /// Reads the state from the host. `plan` only says where etcd's data directory is.
    pub fn read(plan: &Plan) -> Result<Self> {
        let holds_etcd_data = match &plan.etcd.data_dir {
            Some(data_dir) => !matches!(read_stored_ids_in(data_dir.as_str()), Ok(None)),
            None => false,
        };
        Ok(Self {
            kubeconfig: Kubeconfig::read_for_kubelet()?,
            holds_etcd_data,
        })
    }

    /// Whether the kubelet has joined a cluster.
    pub fn has_kubelet_joined(&self) -> bool {
        self.kubeconfig.is_some()
    }

    /// Whether the kubelet or an etcd member has joined a cluster.
    pub fn has_joined(&self) -> bool {
        self.has_kubelet_joined() || self.holds_etcd_data
    }
}
