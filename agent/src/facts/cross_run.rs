//! The state that outlives one run of the checks, in the agent's service and in `check --wait`.

use std::time::Duration;

use super::backoff::Backoff;
use super::etcd::terms;
use super::peer_probes::LastProbeResults;
use super::timeout::PendingReads;
use crate::etcd::endpoint_status;
use crate::host::network::request_error::RequestError;
use crate::kube::api;

/// What one run of the checks passes on to the next. Clones share the same state.
#[derive(Clone, Default)]
pub struct CrossRunState {
    /// The last successful probe of each other node.
    pub last_probe_results: LastProbeResults,
    /// The raft terms that earlier runs have seen.
    pub(super) etcd_terms: terms::TermHistory,
    /// The time between the service's runs. `None` outside the service.
    pub(super) service_interval: Option<Duration>,
    /// Pauses the service's queries to the API server while it is down.
    pub(super) api_backoff: Backoff<Result<api::ApiServerInfo, RequestError>>,
    /// Pauses the service's queries to etcd while it is down.
    pub(super) etcd_backoff: Backoff<Vec<endpoint_status::EndpointReply>>,
    /// The names of the facts (the data that checks evaluate) that are still being read, perhaps since an earlier run.
    pub(super) pending_reads: PendingReads,
}

impl CrossRunState {
    /// Makes the state for the service, which runs the checks once in every `interval`.
    pub fn for_service(interval: Duration) -> Self {
        Self {
            service_interval: Some(interval),
            ..Self::default()
        }
    }

    /// Makes the next run query the API server and etcd, even if they have been down.
    pub fn end_backoff_pauses(&self) {
        self.api_backoff.end_pause();
        self.etcd_backoff.end_pause();
    }
}
