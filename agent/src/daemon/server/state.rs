//! The state of the agent's server that is kept when a new bundle is loaded.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::leases::LeaseTracker;
use super::pools::PoolState;
use super::registry::PeerRegistry;
use crate::daemon::checker::ReportCache;

/// The longest time that `check --wait` keeps serving after its own checks have finished, for peers that still need it.
const WAITING_PEERS_TIMEOUT: Duration = Duration::from_secs(10);
const WAITING_PEERS_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Which command runs the server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ServerMode {
    /// The systemd service.
    Service,
    /// `check --wait`, which serves only until its checks pass.
    Temporary,
}

/// The server's state. Clones share the same data.
#[derive(Clone)]
pub struct ServerState {
    pub(super) mode: ServerMode,
    /// The times in the peer registry count from here.
    pub(super) started_at: Instant,
    /// When each Node's lease was last seen to be renewed.
    pub(super) leases: LeaseTracker,
    /// Held while a request to enrol is handled. Each takes a thread and a connection, so they take turns.
    pub(super) enrolment_lock: Arc<tokio::sync::Mutex<()>>,
    /// The latest report of the checks.
    pub reports: ReportCache,
    mutable: Arc<Mutex<MutableState>>,
}

/// The part of the state that is guarded by one lock.
#[derive(Default)]
pub struct MutableState {
    /// The hosts that have checked in here, which means that they have sent this agent their identifiers, such as
    /// the machine-id.
    pub registry: PeerRegistry,
    /// The revoked agent keys, by the name of the node whose bundle lists them. An agent key identifies an agent to the
    /// others. A worker's bundle has no such list, so a worker learns them from the control planes.
    pub revoked_keys_by_source: BTreeMap<String, BTreeSet<String>>,
    pub pools: PoolState,
    pub local_host: Option<LocalHostSnapshot>,
    /// Whether the server has bound its port.
    pub is_listening: bool,
    /// The peers that are running `check --wait` with a temporary server.
    pub waiting_peers: BTreeSet<String>,
    /// The peers whose checks have got all that they need from this agent.
    pub fully_served_peers: BTreeSet<String>,
}

/// What was last read from this host in order to answer a check-in.
#[derive(Clone)]
pub struct LocalHostSnapshot {
    pub read_at: Instant,
    pub boot_id: String,
    pub has_joined: bool,
}

impl ServerState {
    pub fn new(mode: ServerMode) -> Self {
        Self {
            mode,
            started_at: Instant::now(),
            leases: LeaseTracker::default(),
            enrolment_lock: Arc::default(),
            reports: ReportCache::default(),
            mutable: Arc::default(),
        }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, MutableState> {
        self.mutable.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Blocks until each peer that runs `check --wait` has got what it needs from this server, or until a timeout.
    ///
    /// `more_waiting_peers` adds the peers that this host's own checks found to be running `check --wait`.
    pub fn wait_until_peers_are_served(&self, more_waiting_peers: Vec<String>) {
        let started_at = Instant::now();
        self.lock().waiting_peers.extend(more_waiting_peers);
        while self.is_needed_by_a_peer() && started_at.elapsed() < WAITING_PEERS_TIMEOUT {
            std::thread::sleep(WAITING_PEERS_POLL_INTERVAL);
        }
    }

    fn is_needed_by_a_peer(&self) -> bool {
        let state = self.lock();
        state.is_listening && !state.waiting_peers.is_subset(&state.fully_served_peers)
    }
}
