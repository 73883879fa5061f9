//! This node's agent, as the others see it. `run` serves it, and so does a `check` that waits.

mod check_in;
mod control_plane;
mod leases;
mod listener;
pub mod registry;
mod routes;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use joinwright_model::plan::{Peer, Plan};
use tokio::net::TcpListener;

use super::checker::ReportCache;
use crate::bundle::Bundle;
use crate::facts::Facts;
use crate::facts::expected::Expected;
use crate::host::block_on;
use crate::host::network::links::Links;
use crate::peer::tls::{Identity, Tls};
use registry::PeerRegistry;

const RETRY: Duration = Duration::from_millis(500);
/// How long a finished check stays for peers that have not had their turn.
const LINGER: Duration = Duration::from_secs(10);

/// What outlives a change of bundle.
#[derive(Default)]
pub struct Memory {
    roll: PeerRegistry,
    /// By the node whose bundle lists them. A worker's has no such list, and learns the control planes'.
    revoked_keys: BTreeMap<String, BTreeSet<String>>,
    own: Option<routes::Own>,
    is_listening: bool,
    /// Peers that serve only while they wait, and those whose checks have got all that they need from us.
    waiting: BTreeSet<String>,
    satisfied: BTreeSet<String>,
}

#[derive(Clone)]
pub struct Shared {
    memory: Arc<Mutex<Memory>>,
    started: Instant,
    /// It stands in for the service.
    is_waiting: bool,
    leases: leases::LeaseTracker,
    pub board: ReportCache,
}

/// The agent for one bundle.
pub struct Agent {
    bundle: Bundle,
    tls: Tls,
    shared: Shared,
    /// One reading of the firewall at a time, which may be large.
    reading_rules: tokio::sync::Mutex<()>,
}

impl Shared {
    pub fn new(is_waiting: bool) -> Self {
        Self {
            memory: Arc::default(),
            started: Instant::now(),
            is_waiting,
            leases: Default::default(),
            board: ReportCache::default(),
        }
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps serving until every waiting peer has had its turn. `also_waiting` are those that our own visits found.
    pub fn linger(&self, also_waiting: Vec<String>) {
        let start = Instant::now();
        self.memory().waiting.extend(also_waiting);
        let is_needed = |memory: &Memory| memory.is_listening && !memory.waiting.is_subset(&memory.satisfied);
        while is_needed(&self.memory()) && start.elapsed() < LINGER {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

impl Agent {
    pub fn new(bundle: Bundle, shared: &Shared) -> Result<Arc<Self>> {
        let tls = Tls::load(&bundle).context("cannot serve")?;
        let agent = Self {
            bundle,
            tls,
            shared: shared.clone(),
            reading_rules: Default::default(),
        };
        shared.memory().revoked_keys.retain(|source, _| agent.knows(source));
        if !agent.plan().node.roles.only_worker() {
            agent.revoke(
                &agent.plan().node,
                agent.plan().revoked_agent_keys.iter().cloned().collect(),
            );
        }
        Ok(Arc::new(agent))
    }

    fn plan(&self) -> &Plan {
        &self.bundle.manifest.plan
    }

    fn knows(&self, name: &str) -> bool {
        self.plan().find(name).is_some()
    }

    /// Replaces that node's earlier list, so that a rollback there takes a revocation back.
    fn revoke(&self, source: &Peer, keys: BTreeSet<String>) {
        let mut memory = self.shared.memory();
        memory.roll.retain(|entry| !keys.contains(&entry.identity.key));
        memory.revoked_keys.insert(source.name.to_string(), keys);
    }

    /// Until it knows what has been revoked, a worker serves only the nodes in its own bundle.
    fn admits(&self, caller: &Identity) -> Result<(), routes::Refusal> {
        let lists = &self.shared.memory().revoked_keys;
        if lists.values().any(|keys| keys.contains(&caller.key)) {
            Err((http::StatusCode::FORBIDDEN, "this certificate has been revoked".into()))
        } else if lists.is_empty() && !caller.is_operator && !self.knows(&caller.name) {
            Err((
                http::StatusCode::SERVICE_UNAVAILABLE,
                "it has not heard from a control plane yet".into(),
            ))
        } else {
            Ok(())
        }
    }

    /// Reads the host afresh, off the thread that serves.
    async fn look<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl FnOnce(&Facts) -> crate::facts::Fact<T> + Send + 'static,
    ) -> Result<T, String> {
        let bundle = self.bundle.clone();
        let looked = tokio::task::spawn_blocking(move || read(&Facts::new(Expected::from_bundle(bundle, None)))).await;
        looked
            .map_err(|error| error.to_string())?
            .map_err(|unread| unread.reason)
    }

    async fn listen(&self) -> Result<TcpListener> {
        let address = SocketAddr::new(self.plan().node.addresses.primary(), self.plan().agent.port);
        // With ip_nonlocal_bind, binding alone would not show that the bundle is this host's.
        Links::read()?
            .find(address.ip())
            .with_context(|| format!("this host lacks {}", address.ip()))?;
        let listener = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address}"))?;
        log::info!("serving {} on {address}", self.plan().node.name);
        self.shared.memory().is_listening = true;
        Ok(listener)
    }

    /// Never returns. It waits for the node's address, and for the port while another agent has it. `tried` is told of
    /// the first attempt.
    pub async fn serve(self: Arc<Self>, tried: impl FnOnce()) {
        let mut attempt = self
            .listen()
            .await
            .inspect_err(|error| log::warn!("waiting, because {error:#}"));
        tried();
        let listener = loop {
            match attempt {
                Ok(listener) => break listener,
                Err(_) => tokio::time::sleep(RETRY).await,
            }
            attempt = self.listen().await;
        };
        tokio::join!(listener::accept(&self, listener), check_in::keep_up(&self));
    }
}

/// Serves on a thread of its own until the program ends, unless the service does. Without the key it cannot.
pub fn stand_in(bundle: Bundle) -> Option<Shared> {
    let (shared, (tried, first_try)) = (Shared::new(true), mpsc::channel());
    let agent = Agent::new(bundle, &shared).ok()?;
    std::thread::Builder::new()
        .spawn(move || block_on(agent.serve(move || tried.send(()).unwrap_or_default())))
        .ok()?;
    first_try.recv().ok().map(|()| shared)
}
