//! Checks in with other agents: regularly sends them this host's ids, such as its machine-id and MAC address.
//!
//! Every node checks in with every control plane, which can therefore find hosts that are clones of each other. A
//! control plane's reply also tells this agent which agent keys are revoked.

use std::time::Duration;

use futures_util::future::join_all;
use joinwright_common::pki::random_bytes;
use joinwright_model::names::Role;
use joinwright_model::plan::ClusterNode;

use super::agent::AgentServer;
use super::state::ServerMode;
use crate::facts::peer_probes::sample_peers;
use crate::facts::{FactResult, Facts};
use crate::peer::client::PeerClient;
use crate::peer::protocol::{CheckInRequest, IdentityConflict};

const INTERVAL_BEFORE_JOIN: Duration = Duration::from_secs(15);
pub const INTERVAL_AFTER_JOIN: Duration = Duration::from_secs(60);
/// The pause after a failed check-in starts from this, and grows by half with each failure.
const BASE_RETRY_PAUSE: Duration = Duration::from_millis(500);
const MAX_RETRY_PAUSE: Duration = INTERVAL_BEFORE_JOIN;
/// Each pause is shortened at random by up to this fraction.
const MAX_JITTER_FRACTION: f64 = 0.25;
/// This agent checks in with every control plane and etcd member, and with at most this many workers.
const MAX_WORKER_PEERS: usize = 3;

/// The result of a check-in that succeeded.
struct CheckedIn {
    /// The other hosts that, according to the peer, have one of this host's ids.
    conflicts: Vec<IdentityConflict>,
    /// Whether this node has joined.
    has_joined: bool,
}

/// Keeps checking in with each of this node's peers. It only returns if there are none.
pub async fn check_in_forever(server: &AgentServer) {
    let peers = sample_peers(server.plan(), MAX_WORKER_PEERS);
    join_all(peers.into_iter().map(|peer| keep_checking_in_with(server, peer))).await;
}

async fn keep_checking_in_with(server: &AgentServer, peer: &ClusterNode) {
    let mut retry_pause = BASE_RETRY_PAUSE;
    let mut known_conflicts = Vec::new();
    loop {
        let pause = match check_in_once(server, peer).await {
            Some(checked_in) => {
                log_new_conflicts(peer, &checked_in.conflicts, &known_conflicts);
                known_conflicts = checked_in.conflicts;
                retry_pause = BASE_RETRY_PAUSE;
                if checked_in.has_joined {
                    INTERVAL_AFTER_JOIN
                } else {
                    INTERVAL_BEFORE_JOIN
                }
            }
            None => {
                retry_pause = (retry_pause * 3 / 2).min(MAX_RETRY_PAUSE);
                retry_pause
            }
        };
        tokio::time::sleep(with_jitter(pause)).await;
    }
}

/// Checks in with one peer. Returns `None` if the request cannot be built, or fails.
async fn check_in_once(server: &AgentServer, peer: &ClusterNode) -> Option<CheckedIn> {
    let mode = server.state.mode;
    let recipient = peer.clone();
    let firewall_read_lock = server.firewall_read_lock.lock().await;
    let (request, has_joined) = server
        .read_host_facts(move |facts| Ok((build_request(facts, &recipient, mode)?, facts.expected.has_joined())))
        .await
        .ok()?;
    drop(firewall_read_lock);

    let client = PeerClient {
        tls: &server.tls,
        plan: server.plan(),
        peer,
    };
    let (_connection, result) = client.send_check_in(&request).await.ok()?;
    let reply = result.reply;

    if peer.roles.has(Role::ControlPlane) {
        server.set_revoked_keys(peer, reply.revoked_keys);
    }
    Some(CheckedIn {
        conflicts: reply.conflicts,
        has_joined,
    })
}

/// Builds a check-in. Fails if this host lacks the bundle's address, as the bundle may then be another host's.
fn build_request(facts: &Facts, recipient: &ClusterNode, mode: ServerMode) -> FactResult<CheckInRequest> {
    facts.ensure_host_has_bundle_address()?;

    // Once kube-proxy runs, the firewall has too many rules to read at every check-in.
    let has_many_rules = facts.expected.has_joined() && facts.expected.roles.runs_kubelet();
    let blocked_by_firewall = if has_many_rules {
        Vec::new()
    } else {
        facts.blocked_traffic_with_peer(recipient).unwrap_or_default()
    };

    Ok(CheckInRequest {
        host_ids: facts.host_identifiers()?,
        // This tells the peer that the sender is a `check --wait` command, and not the service.
        is_waiting: mode == ServerMode::Temporary,
        blocked_traffic: blocked_by_firewall,
        ..CheckInRequest::default()
    })
}

fn log_new_conflicts(reporter: &ClusterNode, conflicts: &[IdentityConflict], known_conflicts: &[IdentityConflict]) {
    for conflict in conflicts {
        if !known_conflicts.contains(conflict) {
            log::warn!(
                "{} reports that this host and {} at {} have the same {:?}",
                reporter.name,
                conflict.node,
                conflict.address,
                conflict.shared
            );
        }
    }
}

/// Shortens `pause` by up to a quarter at random, so that nodes which booted together do not keep checking in together.
fn with_jitter(pause: Duration) -> Duration {
    const BYTE_VALUE_COUNT: f64 = 256.0;

    let random_fraction = random_bytes().map_or(0.0, |[byte]| f64::from(byte) / BYTE_VALUE_COUNT);
    pause.mul_f64(1.0 - MAX_JITTER_FRACTION * random_fraction)
}
