//! On a control plane, keeps reading the pools' nodes. It removes silent ones, and corrects each pool's stored size.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use joinwright_common::output::escape_control_characters;
use joinwright_model::pool::PoolName;

use super::index::EnrolledHosts;
use super::listing::{Listing, RecordVersion, Sighting};
use crate::daemon::server::agent::AgentServer;
use crate::daemon::server::callers::require_joined;
use crate::daemon::server::control_plane::{admin_client, request};
use crate::daemon::server::refusal::Refusal;
use crate::daemon::server::short_hash::ShortHash;
use crate::facts::Facts;
use crate::kube::api::nodes::{self, NodeSummary};
use crate::kube::enrolments::{Enrolment, PoolSize};
use crate::peer::identity::PeerKind;

const MIN_PAUSE: Duration = Duration::from_secs(20);
/// The pause is this many times as long as a round took, so that a large cluster's long lists are read less often.
const PAUSE_FACTOR: u32 = 30;
const MAX_PAUSE: Duration = Duration::from_secs(300);
/// No host can enrol until a round has succeeded, so one that fails is soon tried again.
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(3);
/// A pool's size is corrected only if it has been wrong in the same way for this long, which no enrolment takes.
const MISCOUNT_DELAY: Duration = Duration::from_secs(60);

/// A stored size that differs from the number of records.
struct Miscount {
    stored: PoolSize,
    counted: usize,
    since: Instant,
}

/// What one round passes on to the next.
struct Cleanup {
    server: Arc<AgentServer>,
    miscounts: BTreeMap<PoolName, Miscount>,
    /// What the last round logged, which is not repeated.
    last_message: Option<String>,
}

/// Never returns. It does nothing unless this is a control plane of a cluster with pools.
pub async fn run(server: Arc<AgentServer>) {
    if server.plan().pools.is_empty() {
        return std::future::pending().await;
    }

    let cleanup = Arc::new(tokio::sync::Mutex::new(Cleanup {
        server: server.clone(),
        miscounts: BTreeMap::new(),
        last_message: None,
    }));
    loop {
        let started_at = Instant::now();
        let mut round = cleanup.clone().lock_owned().await;
        let pause = match server.run_blocking(move |facts| round.run_and_log(facts)).await {
            Ok(()) => (started_at.elapsed() * PAUSE_FACTOR).clamp(MIN_PAUSE, MAX_PAUSE),
            Err(_) => PAUSE_AFTER_ERROR.max(started_at.elapsed()),
        };
        tokio::time::sleep(pause).await;
    }
}

impl Cleanup {
    fn run_and_log(&mut self, facts: &Facts) -> Result<(), Refusal> {
        let result = self.run_round(facts);
        let (level, message) = match &result {
            Ok(None) => (log::Level::Info, None),
            Ok(Some(reason)) => (
                log::Level::Warn,
                Some(format!("removing no silent Node, because {reason}")),
            ),
            // It is no warning, because this is usual before the join, and the checks report an API server that is down.
            Err(refusal) => (
                log::Level::Info,
                Some(format!("cannot look after the pools: {}", refusal.reason)),
            ),
        };
        if message != self.last_message
            && let Some(message) = &message
        {
            log::log!(level, "{}", escape_control_characters(message));
        }
        self.last_message = message;
        result.map(drop)
    }

    /// Returns why a silent node is kept, if one is.
    fn run_round(&mut self, facts: &Facts) -> Result<Option<String>, Refusal> {
        let server = self.server.clone();
        let sightings = self
            .read_cluster(facts)
            .inspect_err(|_| server.state.lock().pools.silences.pause())?;

        let decision = {
            let silences = &mut server.state.lock().pools.silences;
            silences.decide(server.plan(), &sightings, Instant::now())
        };
        for name in &decision.remove {
            if let Some(sighting) = sightings.iter().find(|sighting| sighting.name == *name) {
                remove_if_still_silent(facts, sighting)?;
            }
        }
        Ok(decision.reason_to_wait)
    }

    /// Reads the records and the Nodes, and brings the index and the pools' sizes up to date with them.
    fn read_cluster(&mut self, facts: &Facts) -> Result<Vec<Sighting>, Refusal> {
        let server = self.server.clone();
        require_joined(facts, server.plan())?;
        let listed_at = Instant::now();
        let listing = request(facts, async |client| Listing::read(client, server.plan()).await)?;

        let node_names: BTreeSet<_> = listing.node_names().collect();
        server.state.leases.retain(|name| node_names.contains(name));
        self.update_index(listing.enrolled, listing.nodes_without_record, listed_at);
        self.correct_sizes(facts, &listing.record_counts)?;

        let mut sightings = listing.sightings;
        let state = server.state.lock();
        for sighting in &mut sightings {
            let host = state.registry.hosts_named(&sighting.name).first();
            sighting.last_check_in_at = host.map(|host| server.state.started_at + host.checked_in_at);
        }
        Ok(sightings)
    }

    fn update_index(&self, enrolled: EnrolledHosts, nodes_without_record: Vec<NodeSummary>, listed_at: Instant) {
        let unknown_nodes = nodes_without_record
            .into_iter()
            .filter(|node| !self.server.is_in_bundle(&node.name))
            .filter_map(|node| Some((node.address?, node.name)))
            .collect();

        let state = &mut *self.server.state.lock();
        let index = &mut state.pools.index;
        index.unknown_nodes = Some(unknown_nodes);
        index.set_enrolled(enrolled, Instant::now());
        // Forget the removed hosts' check-ins. A host that has enrolled since the listing is not in the index yet.
        state.registry.retain(|host| {
            let identity = &host.identity;
            let is_recent = self.server.state.started_at + host.checked_in_at >= listed_at;
            identity.kind != PeerKind::PoolNode || is_recent || index.is_enrolled(&identity.name, &identity.addresses)
        });
    }

    /// Corrects a size that is wrong because an agent was interrupted, or because someone has deleted a record.
    fn correct_sizes(&mut self, facts: &Facts, record_counts: &BTreeMap<PoolName, usize>) -> Result<(), Refusal> {
        let mut earlier = std::mem::take(&mut self.miscounts);
        request(facts, async |client| {
            for pool in self.server.plan().pools.iter().map(|pool| &pool.identity.name) {
                let stored = PoolSize::get(client, pool).await?;
                let counted = record_counts.get(pool).copied().unwrap_or_default();
                if !stored.is_stored() {
                    // Otherwise each request about an empty pool would have to count its records.
                    stored.replace(client, pool, stored.hosts).await?;
                }
                if stored.hosts == counted {
                    continue;
                }
                let since = match earlier.remove(pool) {
                    Some(miscount) if miscount.stored == stored && miscount.counted == counted => miscount.since,
                    _ => Instant::now(),
                };
                if since.elapsed() >= MISCOUNT_DELAY && stored.replace(client, pool, counted).await? {
                    log::info!(
                        "corrected the size of the pool {pool} from {} to {counted}",
                        stored.hosts
                    );
                }
                self.miscounts.insert(pool.clone(), Miscount { stored, counted, since });
            }
            Ok(())
        })
    }
}

/// Deletes a node's Node and its record, unless its kubelet has shown itself or its record has changed since the sighting.
fn remove_if_still_silent(facts: &Facts, sighting: &Sighting) -> Result<(), Refusal> {
    let name = &sighting.name;
    let (enrolment, node, lease) = request(facts, async |client| {
        let enrolment = match sighting.record {
            Some(record) => Enrolment::get(client, record.address).await?,
            None => None,
        };
        let lease = nodes::get_lease(client, name).await?.unwrap_or_default();
        Ok((enrolment, nodes::get_node(client, name).await?, lease))
    })?;
    if enrolment.as_ref().map(RecordVersion::of) != sighting.record {
        return Ok(());
    }
    if let Some(node) = node {
        if !sighting.has_node || ShortHash::of(&lease.renew_time) != sighting.renew_time {
            return Ok(());
        }
        admin_client(facts)?.delete_node(&node).map_err(Refusal::unavailable)?;
        log::info!("deleted the Node {name}, which was silent for longer than its pool allows");
    }
    if let Some(enrolment) = enrolment {
        request(facts, async |client| enrolment.remove(client).await)?;
        log::info!("removed the silent node {name} from the pool {}", enrolment.pool);
    }
    Ok(())
}
