//! Chooses a sample of the other nodes, contacts their agents, and probes the ports between them and this host.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use joinwright_model::names::NodeName;
use joinwright_model::plan::{Peer, Plan};
use tokio::time::{Instant, timeout_at};

use super::{Fact, FactError, Facts};
use crate::host::block_on;
use crate::host::network::reachability::Reach;
use crate::host::network::request_error::RequestError;
use crate::peer::client::PeerClient;
use crate::peer::protocol::Hello;
use crate::peer::visit::{Greeting, Visit};

/// How many workers' ports and Nodes are checked. A control plane's bundle lists every worker, and a check must not
/// cost more as the cluster grows.
const MAX_SAMPLED_WORKERS: usize = 64;
/// How many workers' agents are contacted. A few are enough, since every worker probes the control planes itself.
const MAX_PROBED_WORKERS: usize = 8;
const MAX_CONCURRENT_PEERS: usize = 20;
/// The time limit for probing all peers. It is a little shorter than the limit for reading a fact.
const TIMEOUT: Duration = Duration::from_secs(22);

/// The results of contacting the agents.
//@rename PeerProbes
pub struct Meetings {
    //@rename peers
    pub others: Vec<Meeting>,
    /// The reply of the agent on this host, if one is serving. It knows which nodes have checked in here.
    //@rename local_agent
    pub own: Option<Greeting>,
}

/// A peer, and the result of probing it.
//@rename ProbedPeer
pub struct Meeting {
    pub peer: Peer,
    //@rename result
    pub visit: Result<Visit, RequestError>,
}

/// Returns every control plane and etcd member among the peers, and at most `max_workers` workers. It takes the workers
/// whose names follow this node's first, so that different nodes sample different workers.
//@rename sample_peers
pub fn partners(plan: &Plan, max_workers: usize) -> Vec<&Peer> {
    let (mut workers, mut sample): (Vec<_>, Vec<_>) = plan.peers.iter().partition(|peer| peer.roles.only_worker());
    workers.sort_by_key(|worker| worker.name < plan.node.name);
    sample.extend(workers.into_iter().take(max_workers));
    sample
}

impl Facts {
    /// Returns the peers whose ports and Nodes are checked. Empty without a bundle.
    pub(super) fn sampled_peers(&self) -> Vec<&Peer> {
        match self.expected.plan() {
            Some(plan) => partners(plan, MAX_SAMPLED_WORKERS),
            None => Vec::new(),
        }
    }

    /// Whether this node has joined and cannot confirm that `peer` has. A new host may be unreachable with nothing
    /// wrong, because its firewall stays closed until `apply` has run there.
    //@rename peer_may_be_new
    pub fn may_be_new(&self, peer: &Peer) -> bool {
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
pub fn probe_peers(facts: &Facts) -> Fact<Meetings> {
    // The time counts from here, because the timeout for reading this fact has started too.
    let deadline = Instant::now() + TIMEOUT;
    facts.may_talk()?;
    let plan = facts.expected.require_plan()?;
    let tls = facts
        .expected
        .agent_tls()
        .map_err(|error| FactError::after("pki", format!("{error:#}")))?;

    let peers = partners(plan, MAX_PROBED_WORKERS);
    let hello = Hello {
        machine: facts.as_machine()?,
        is_check: true,
        has_joined: facts.expected.has_joined(),
        knows: peers.iter().map(|peer| peer.name.to_string()).collect(),
        ..Hello::default()
    };
    let client_for = |peer| PeerClient { tls: &tls, plan, peer };
    let mut probes = Vec::new();
    for peer in peers {
        let peer_hello = Hello {
            blocks: facts.blocks_towards(peer).unwrap_or_default(),
            ..hello.clone()
        };
        probes.push(probe_peer(facts, client_for(peer), peer_hello, deadline));
    }

    let all_probes = stream::iter(probes).buffered(MAX_CONCURRENT_PEERS).collect();
    let local_client = client_for(&plan.node);
    let (probed_peers, local_reply) = block_on(async { tokio::join!(all_probes, local_client.greet(&hello)) })?;
    Ok(Meetings {
        others: probed_peers,
        own: local_reply.ok().map(|(_connection, reply)| reply),
    })
}

async fn probe_peer(facts: &Facts, client: PeerClient<'_>, hello: Hello, deadline: Instant) -> Meeting {
    let mut result = timeout_at(deadline, client.visit(&hello))
        .await
        .unwrap_or(Err(RequestError::Silent));
    // The service reports the current state, and so never reuses an earlier result.
    if !facts.is_the_services() {
        result = facts.memory.peers.record_or_reuse(client.peer, result);
    }
    Meeting {
        peer: client.peer.clone(),
        visit: result,
    }
}

/// The last successful probe of each peer, during one `check --wait`. Clones share the same results.
///
/// A peer without the service replies only while its own `check --wait` runs, and that may finish before this one.
#[derive(Clone, Default)]
pub struct LastProbeResults(Arc<Mutex<BTreeMap<NodeName, Visit>>>);

impl LastProbeResults {
    /// Returns the names of the peers that replied from a `check --wait`, rather than from the service.
    //@rename waiting_peers
    pub fn waiting(&self) -> Vec<String> {
        self.results()
            .iter()
            .filter(|(_, result)| result.greeting.welcome.is_waiting)
            .map(|(name, _)| name.to_string())
            .collect()
    }

    /// Records a successful result. If the peer has stopped listening because its `check --wait` has finished, returns
    /// the last successful result in place of the error.
    fn record_or_reuse(&self, peer: &Peer, result: Result<Visit, RequestError>) -> Result<Visit, RequestError> {
        let mut results = self.results();
        match &result {
            Ok(success) => {
                results.insert(peer.name.clone(), success.clone());
            }
            Err(RequestError::Connection(Reach::Refused) | RequestError::Closed) => {
                if let Some(earlier) = results.get(&peer.name)
                    && earlier.greeting.welcome.is_waiting
                {
                    return Ok(earlier.clone());
                }
            }
            Err(_) => {}
        }
        result
    }

    fn results(&self) -> MutexGuard<'_, BTreeMap<NodeName, Visit>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
