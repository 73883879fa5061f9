//! Asking the other nodes what they are part of.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use joinwright_model::names::Role;
use joinwright_model::plan::{Peer, Plan};
use joinwright_model::ports::KUBELET;

use super::founding::PeerStateReply;
use super::protocol::STANDING;
use super::tls::Tls;
use super::visit::PeerClient;
use crate::host::network::https::RequestError;
use crate::host::network::probe::{Reach, probe};

const AT_ONCE: usize = 128;
/// Shorter than a request may take, since a control plane does this for a host that only runs etcd.
const FOR_ALL_WORKERS: Duration = Duration::from_secs(6);

async fn ask(tls: &Tls, plan: &Plan, peer: &Peer, relays: bool) -> PeerStateReply {
    let standing = PeerClient { tls, plan, peer }.call(STANDING, &relays).await;
    let address = peer.addresses.primary();
    let (must_answer, sign) = match &standing {
        _ if !peer.roles.only_worker() => (true, ""),
        Err(RequestError::Status(..)) => (true, ""),
        // It may have joined without the agent. Before a join, the kubelet does not get as far as listening.
        Err(RequestError::Connection(Reach::Refused)) if probe((address, KUBELET).into()).await == Reach::Open => {
            (true, "its kubelet is running; ")
        }
        _ => (false, ""),
    };
    let standing = standing.map_err(|trouble| format!("{sign}its agent at {address}: {trouble}"));
    PeerStateReply {
        node: peer.name.to_string(),
        must_answer,
        standing,
    }
}

/// Those that answer in time.
pub async fn of_workers(tls: &Tls, plan: &Plan) -> Vec<PeerStateReply> {
    let asks: Vec<_> = plan
        .peers
        .iter()
        .filter(|it| it.roles.only_worker())
        .map(|it| ask(tls, plan, it, false))
        .collect();
    stream::iter(asks)
        .buffer_unordered(AT_ONCE)
        .take_until(tokio::time::sleep(FOR_ALL_WORKERS))
        .collect()
        .await
}

pub async fn of_all(tls: &Tls, plan: &Plan) -> Vec<PeerStateReply> {
    // Only a control plane knows every worker.
    let relays = !plan.node.roles.has(Role::ControlPlane);
    let servers = plan
        .peers
        .iter()
        .filter(|peer| !peer.roles.only_worker())
        .map(|peer| ask(tls, plan, peer, relays));
    let (mut words, workers) = tokio::join!(futures_util::future::join_all(servers), of_workers(tls, plan));
    words.extend(workers);
    words
}

/// On a control plane, which knows every worker.
pub fn all_workers_answered(plan: &Plan, words: &[PeerStateReply]) -> bool {
    let answered: BTreeSet<_> = words
        .iter()
        .filter(|word| word.standing.is_ok())
        .map(|word| word.node.as_str())
        .collect();
    plan.peers
        .iter()
        .filter(|peer| peer.roles.only_worker())
        .all(|peer| answered.contains(peer.name.as_str()))
}

/// Whether every other node of the cluster has answered, if only to a control plane.
pub fn all_answered(plan: &Plan, words: &[PeerStateReply]) -> bool {
    let knows_of_the_workers = if plan.node.roles.has(Role::ControlPlane) {
        all_workers_answered(plan, words)
    } else {
        words.iter().any(|word| {
            word.standing
                .as_ref()
                .is_ok_and(|standing| standing.all_workers_answered)
        })
    };
    knows_of_the_workers && words.iter().all(|word| word.standing.is_ok())
}
