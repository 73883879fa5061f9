//! Checking in with the other agents, so that a control plane can compare every node with every other.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use joinwright_common::pki::random;
use joinwright_model::names::Role;
use joinwright_model::plan::Peer;

use super::Agent;
use crate::facts::peers::partners;
use crate::peer::protocol::{Clash, Hello};
use crate::peer::visit::PeerClient;

const BEFORE_THE_JOIN: Duration = Duration::from_secs(15);
const AFTER_THE_JOIN: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const NEIGHBOURS: usize = 3;

/// Returns what it clashes with, and whether this node has joined.
async fn check_in(agent: &Arc<Agent>, peer: &Peer) -> Option<(Vec<Clash>, bool)> {
    let (towards, is_waiting, turn) = (peer.clone(), agent.shared.is_waiting, agent.reading_rules.lock().await);
    let (hello, has_joined) = (agent.look(move |facts| {
        facts.may_talk()?;
        let has_joined = facts.expected.has_joined();
        // kube-proxy's rules are too many to read as a routine.
        let has_many_rules = has_joined && facts.expected.roles.runs_kubelet();
        let blocks = if has_many_rules {
            Vec::new()
        } else {
            facts.blocks_towards(&towards).unwrap_or_default()
        };
        Ok((
            Hello {
                machine: facts.as_machine()?,
                is_waiting,
                blocks,
                ..Hello::default()
            },
            has_joined,
        ))
    }))
    .await
    .ok()?;
    drop(turn);
    let (_, greeting) = PeerClient {
        tls: &agent.tls,
        plan: agent.plan(),
        peer,
    }
    .greet(&hello)
    .await
    .ok()?;
    if peer.roles.has(Role::ControlPlane) {
        agent.revoke(peer, greeting.welcome.revoked_keys);
    }
    Some((greeting.welcome.clashes, has_joined))
}

async fn keep_up_with(agent: &Arc<Agent>, peer: &Peer) {
    let (mut retry, mut told) = (FIRST_RETRY, Vec::new());
    loop {
        let pause = match check_in(agent, peer).await {
            Some((clashes, has_joined)) => {
                for Clash { node, address, shared } in clashes.iter().filter(|clash| !told.contains(*clash)) {
                    log::warn!(
                        "{} finds that this host and {node} at {address} share: {shared:?}",
                        peer.name
                    );
                }
                (retry, told) = (FIRST_RETRY, clashes);
                if has_joined { AFTER_THE_JOIN } else { BEFORE_THE_JOIN }
            }
            None => {
                retry = (retry * 3 / 2).min(BEFORE_THE_JOIN);
                retry
            }
        };
        // So that nodes which booted together do not call together for ever.
        let spread = random().map_or(0.0, |[byte]| f64::from(byte) / 1024.0);
        tokio::time::sleep(pause.mul_f64(1.0 - spread)).await;
    }
}

pub async fn keep_up(agent: &Arc<Agent>) {
    join_all(
        partners(agent.plan(), NEIGHBOURS)
            .into_iter()
            .map(|peer| keep_up_with(agent, peer)),
    )
    .await;
}
