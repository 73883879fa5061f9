//! Asks the other nodes' agents whether their hosts belong to a cluster. From the replies, `init_decision` decides
//! whether this host may initialise a new one.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use joinwright_model::names::Role;
use joinwright_model::plan::{ClusterNode, Plan};
use joinwright_model::ports::KUBELET;

use super::client::PeerClient;
use super::enrolment::ANY_POOL_NODE_ROUTE;
use super::init_decision::MembershipReply;
use super::protocol::MEMBERSHIP_ROUTE;
use super::tls::AgentTls;
use crate::host::network::reachability::Reachability;
use crate::host::network::request_error::RequestError;
use crate::host::network::tcp;

const MAX_CONCURRENT_REQUESTS: usize = 128;
/// The time limit for asking all the workers.
///
/// A control plane may ask its workers on behalf of a host that only runs etcd. So this must be shorter than the
/// timeout of that host's request.
const WORKERS_TIMEOUT: Duration = Duration::from_secs(6);

/// Asks every other node in this host's bundle, concurrently.
///
/// The result has an entry for each control plane and etcd member, followed by the entries from `ask_workers`.
pub async fn ask_all(tls: &AgentTls, plan: &Plan) -> Vec<MembershipReply> {
    // Only a control plane's bundle lists every worker. Any other host needs the control planes to ask them.
    let should_ask_workers = !plan.node.roles.has(Role::ControlPlane);
    let requests = plan
        .peers
        .iter()
        .filter(|peer| !peer.roles.is_worker_only())
        .map(|peer| ask_node(tls, plan, peer, should_ask_workers));

    let (mut replies, worker_replies) = tokio::join!(join_all(requests), ask_workers(tls, plan));
    replies.extend(worker_replies);
    replies
}

/// Asks the workers in this host's bundle. A worker whose request is unfinished at the time limit has no entry.
pub async fn ask_workers(tls: &AgentTls, plan: &Plan) -> Vec<MembershipReply> {
    // A worker answers only for itself.
    let should_ask_workers = false;
    let requests: Vec<_> = plan
        .peers
        .iter()
        .filter(|peer| peer.roles.is_worker_only())
        .map(|peer| ask_node(tls, plan, peer, should_ask_workers))
        .collect();
    stream::iter(requests)
        .buffer_unordered(MAX_CONCURRENT_REQUESTS)
        .take_until(tokio::time::sleep(WORKERS_TIMEOUT))
        .collect()
        .await
}

/// Asks one node. With `should_ask_workers`, a control plane also asks its workers, and passes on what they report.
async fn ask_node(tls: &AgentTls, plan: &Plan, peer: &ClusterNode, should_ask_workers: bool) -> MembershipReply {
    let result = PeerClient { tls, plan, peer }
        .call(MEMBERSHIP_ROUTE, &should_ask_workers)
        .await;
    let address = peer.addresses.primary();

    // Initialising normally does not wait for a worker's answer. It does if the worker's agent replies with an error,
    // or if its kubelet listens while no agent runs. A kubelet listens only once it has joined, so that worker may have
    // been joined by hand.
    let is_worker = peer.roles.is_worker_only();
    let agent_replied_with_error = matches!(result, Err(RequestError::Status(..)));
    let agent_is_not_running = matches!(result, Err(RequestError::Connection(Reachability::Refused)));
    let has_kubelet_without_agent =
        is_worker && agent_is_not_running && tcp::probe(SocketAddr::new(address, KUBELET)).await == Reachability::Open;

    let describe_error = |error: RequestError| {
        if has_kubelet_without_agent {
            format!("its kubelet is running; its agent at {address}: {error}")
        } else {
            format!("its agent at {address}: {error}")
        }
    };
    MembershipReply {
        node: peer.name.to_string(),
        must_answer: !is_worker || agent_replied_with_error || has_kubelet_without_agent,
        membership: result.map_err(describe_error),
    }
}

/// Asks this control plane's own agent for a pool's node that has checked in. No bundle lists those nodes.
pub async fn ask_for_pool_node(tls: &AgentTls, plan: &Plan) -> Result<Option<String>, RequestError> {
    if plan.pools.is_empty() {
        return Ok(None);
    }
    let peer = &plan.node;
    PeerClient { tls, plan, peer }.call(ANY_POOL_NODE_ROUTE, &()).await
}

/// Whether every worker in `plan` has answered. Only a control plane's plan has all the listed workers.
pub fn all_workers_answered(plan: &Plan, replies: &[MembershipReply]) -> bool {
    let answered_nodes: BTreeSet<_> = replies
        .iter()
        .filter(|reply| reply.membership.is_ok())
        .map(|reply| reply.node.as_str())
        .collect();
    let mut workers = plan.peers.iter().filter(|peer| peer.roles.is_worker_only());
    workers.all(|worker| answered_nodes.contains(worker.name.as_str()))
}

/// Whether every other listed node has answered: to this host or, for the workers, to a control plane.
pub fn all_answered(plan: &Plan, replies: &[MembershipReply]) -> bool {
    let workers_answered = if plan.node.roles.has(Role::ControlPlane) {
        all_workers_answered(plan, replies)
    } else {
        replies.iter().any(says_all_workers_answered)
    };
    workers_answered && replies.iter().all(|reply| reply.membership.is_ok())
}

fn says_all_workers_answered(reply: &MembershipReply) -> bool {
    reply
        .membership
        .as_ref()
        .is_ok_and(|membership| membership.all_workers_answered)
}
