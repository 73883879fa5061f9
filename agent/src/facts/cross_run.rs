//! The state that outlives one run of the checks, in the service and in `check --wait`.

use std::time::Duration;

use super::backoff::Backoff;
use super::etcd::terms;
use super::peers::LastProbeResults;
use super::timeout::PendingReads;
use crate::etcd::view;
use crate::host::network::request_error::RequestError;
use crate::kube::api;

/// What one run of the checks passes on to the next. Clones share the same state.
#[derive(Clone, Default)]
//@rename CrossRunState
pub struct Memory {
    //@rename last_probe_results
    pub peers: LastProbeResults,
    /// The raft terms that earlier runs have seen.
    //@rename etcd_terms
    pub(super) terms: terms::Memory,
    /// The time between the service's runs. `None` in a command.
    //@rename service_interval
    pub(super) interval: Option<Duration>,
    pub(super) api_backoff: Backoff<Result<api::Server, RequestError>>,
    //@rename etcd_backoff
    pub(super) etcd: Backoff<Vec<view::Answer>>,
    pub(super) pending_reads: PendingReads,
}

impl Memory {
    /// Makes the state for the service, which runs the checks once in every `interval`.
    //@rename for_service
    pub fn of_service(interval: Duration) -> Self {
        Self {
            interval: Some(interval),
            ..Self::default()
        }
    }

    /// Makes the next run query the API server and etcd, even if they have been down.
    //@rename end_backoff_pauses
    pub fn end_pauses(&self) {
        self.api_backoff.end_pause();
        self.etcd.end_pause();
    }
}
