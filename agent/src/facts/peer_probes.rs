//! Chooses a sample of the other nodes (the peers), contacts their agents, and probes the ports between them and this
//! host.
//!
//! A *check-in* is a request in which this host tells an agent about itself. The reply describes that agent's host.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use joinwright_model::names::NodeName;
use joinwright_model::plan::{ClusterNode, Plan};
use tokio::time::{Instant, timeout_at};

use super::{FactError, FactResult, Facts};
use crate::host::block_on;
use crate::host::network::reachability::Reachability;
use crate::host::network::request_error::RequestError;
use crate::peer::client::PeerClient;
use crate::peer::probing::{CheckInResult, ProbeResult};
use crate::peer::protocol::CheckInRequest;

/// How many workers' ports and Nodes are checked. A control plane's bundle lists every worker, and a check must not
/// cost more as the cluster grows.
const MAX_SAMPLED_WORKERS: usize = 64;
/// How many workers' agents are contacted. A few are enough, since every worker probes the control planes itself.
const MAX_PROBED_WORKERS: usize = 8;
const MAX_CONCURRENT_PEERS: usize = 20;
/// The time limit for probing all peers. It is a little shorter than the limit for reading a fact.
const TIMEOUT: Duration = Duration::from_secs(22);

/// The results of contacting the agents.
pub struct PeerProbes {
    pub peers: Vec<ProbedPeer>,
    /// The reply of the agent on this host, if one is serving. It knows which other nodes' agents have contacted it.
    pub local_agent: Option<CheckInResult>,
}

/// A peer, and the result of probing it.
pub struct ProbedPeer {
    pub peer: ClusterNode,
    pub result: Result<ProbeResult, RequestError>,
}

/// Returns every control plane and etcd member among the peers, and at most `max_workers` workers. Workers whose names
/// sort after this node's name are preferred, so that different nodes sample different workers.
pub fn sample_peers(plan: &Plan, max_workers: usize) -> Vec<&ClusterNode> {
    let (mut workers, mut sample): (Vec<_>, Vec<_>) = plan.peers.iter().partition(|peer| peer.roles.is_worker_only());
    // `false` sorts first, so the workers with earlier names move to the end.
    workers.sort_by_key(|worker| worker.name < plan.node.name);
    sample.extend(workers.into_iter().take(max_workers));
    sample
}

impl Facts {
    /// Returns the peers whose ports and Nodes are checked. Empty without a bundle.
    pub(super) fn sampled_peers(&self) -> Vec<&ClusterNode> {
        match self.expected.plan_from_bundle() {
            Some(plan) => sample_peers(plan, MAX_SAMPLED_WORKERS),
            None => Vec::new(),
        }
    }

    /// Whether `peer` may not have joined yet, while this node has. It is normal for a new host to be unreachable,
    /// because its firewall stays closed until `apply` has run there.
    pub fn peer_may_be_new(&self, peer: &ClusterNode) -> bool {
        if !self.expected.has_joined() {
            return false;
        }
        // Only a control plane can list the Nodes.
        if self.expected.is_control_plane()
            && let Ok(node_names) = self.node_names()
        {
            return !node_names.iter().any(|name| name == peer.name.as_str());
        }
        true
    }
}

/// Probes a sample of the peers concurrently, and contacts the agent on this host.
pub fn probe_peers(facts: &Facts) -> FactResult<PeerProbes> {
    // Set the deadline first, so that it passes before the caller's timeout, which is already running.
    let deadline = Instant::now() + TIMEOUT;
    facts.ensure_host_has_bundle_address()?;
    let plan = facts.expected.require_plan()?;
    let tls = facts
        .expected
        .agent_tls()
        .map_err(|error| FactError::explained_by_check("pki", format!("{error:#}")))?;

    let peers = sample_peers(plan, MAX_PROBED_WORKERS);
    let check_in = CheckInRequest {
        host_ids: facts.host_identifiers()?,
        // Tells the peer that this is not the periodic check-in.
        is_check: true,
        has_joined: facts.expected.has_joined(),
        probed_nodes: peers.iter().map(|peer| peer.name.to_string()).collect(),
        ..CheckInRequest::default()
    };
    let client_for = |peer| PeerClient { tls: &tls, plan, peer };
    let mut probes = Vec::new();
    for peer in peers {
        let peer_check_in = CheckInRequest {
            blocked_traffic: facts.blocked_traffic_with_peer(peer).unwrap_or_default(),
            ..check_in.clone()
        };
        probes.push(probe_peer(facts, client_for(peer), peer_check_in, deadline));
    }

    let all_probes = stream::iter(probes).buffered(MAX_CONCURRENT_PEERS).collect();
    let own_agent_client = client_for(&plan.node);
    let (probed_peers, local_reply) =
        block_on(async { tokio::join!(all_probes, own_agent_client.send_check_in(&check_in)) })?;
    Ok(PeerProbes {
        peers: probed_peers,
        local_agent: local_reply.ok().map(|(_connection, reply)| reply),
    })
}

async fn probe_peer(facts: &Facts, client: PeerClient<'_>, check_in: CheckInRequest, deadline: Instant) -> ProbedPeer {
    let mut result = timeout_at(deadline, client.probe(&check_in))
        .await
        .unwrap_or(Err(RequestError::Timeout));
    // The agent's service reports the current state, and so never reuses an earlier result.
    if !facts.is_read_by_service() {
        result = facts.cross_run.last_probe_results.record_or_reuse(client.peer, result);
    }
    ProbedPeer {
        peer: client.peer.clone(),
        result,
    }
}

/// The last successful probe of each peer, during one `check --wait`. Clones share the same results.
///
/// A peer that does not run the agent's service replies only while its own `check --wait` runs, and then sets
/// `is_waiting` in its reply. That command may finish before this host's does.
#[derive(Clone, Default)]
pub struct LastProbeResults(Arc<Mutex<BTreeMap<NodeName, ProbeResult>>>);

impl LastProbeResults {
    /// Returns the names of the peers that replied from a `check --wait`, rather than from the service.
    pub fn peers_running_check_wait(&self) -> Vec<String> {
        self.results()
            .iter()
            .filter(|(_, result)| result.check_in.reply.is_waiting)
            .map(|(name, _)| name.to_string())
            .collect()
    }

    /// Records a successful result. If the peer has stopped listening because its `check --wait` has finished, returns
    /// the last successful result in place of the error.
    fn record_or_reuse(
        &self,
        peer: &ClusterNode,
        result: Result<ProbeResult, RequestError>,
    ) -> Result<ProbeResult, RequestError> {
        let mut results = self.results();
        match &result {
            Ok(success) => {
                results.insert(peer.name.clone(), success.clone());
            }
            Err(RequestError::Connection(Reachability::Refused) | RequestError::Closed) => {
                if let Some(earlier) = results.get(&peer.name)
                    && earlier.check_in.reply.is_waiting
                {
                    return Ok(earlier.clone());
                }
            }
            Err(_) => {}
        }
        result
    }

    fn results(&self) -> MutexGuard<'_, BTreeMap<NodeName, ProbeResult>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
