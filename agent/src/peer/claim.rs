//! Asking the control planes' agents for what only they may do.

use anyhow::{Context, Result, anyhow};
use futures_util::future::join_all;
use joinwright_model::names::Role;
use joinwright_model::{join, plan::Peer};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::protocol::Claim;
use super::tls::Tls;
use super::visit::PeerClient;
use crate::host::block_on;
use crate::host::network::https::RequestError;
use crate::retry::RetryError;
use joinwright_model::plan::Plan;

/// The agents on the control planes, which do for a node what it may not do itself.
pub struct ControlPlanes<'a> {
    pub plan: &'a Plan,
    pub tls: Tls,
    /// Whether to ask this node's own agent too, if it is a control plane.
    pub includes_this_node: bool,
}

impl ControlPlanes<'_> {
    /// Asks all of them at once. One refusal outweighs any answer, so that one control plane with a new bundle can revoke.
    pub fn ask<T: DeserializeOwned>(&self, route: &str, body: &impl Serialize) -> Result<Vec<T>, RetryError> {
        let plan = self.plan;
        let tls = &self.tls;
        let is_asked = |peer: &&Peer| peer.roles.has(Role::ControlPlane);
        let ask = async |peer| (peer, PeerClient { tls, plan, peer }.call(route, body).await);
        let (mut answers, mut troubles) = (Vec::new(), Vec::new());
        let own = Some(&plan.node).filter(|_| self.includes_this_node);
        for (Peer { name, .. }, answer) in block_on(join_all(plan.peers.iter().chain(own).filter(is_asked).map(ask)))? {
            match answer {
                Ok(answer) => answers.push(answer),
                Err(RequestError::Status(403, why)) => return Err(anyhow!("{name} refuses: {why}").into()),
                Err(RequestError::Status(_, why)) => troubles.push(format!("\n  - {name}: {why}")),
                Err(trouble) => troubles.push(format!("\n  - {name}'s agent: {trouble}")),
            }
        }
        match answers.is_empty() {
            true if troubles.is_empty() => Err(RetryError::Transient(
                "the bundle names no other control plane".to_owned(),
            )),
            true => Err(RetryError::Transient(format!(
                "no control plane can serve this node yet{}",
                troubles.concat()
            ))),
            false => Ok(answers),
        }
    }
}

/// Tells a name whose holder has just gone from one that is in use. It needs no clock.
#[derive(Default)]
pub struct LeaseObserver {
    seen: Option<String>,
}

impl LeaseObserver {
    pub fn settle<T>(&mut self, name: &str, mut claims: Vec<Claim<T>>) -> Result<T, RetryError> {
        claims.sort_by_key(|claim| matches!(claim, Claim::Held { .. }));
        let (renewed, addresses) = match claims.pop().context("no control plane has answered")? {
            Claim::Granted(granted) => return Ok(granted),
            Claim::Held { renewed, addresses } => (renewed, join(addresses, " and ")),
        };
        if *self.seen.get_or_insert_with(|| renewed.clone()) != renewed {
            return Err(anyhow!(
                "a live machine holds the name {name}: its Node is at {addresses}, and its lease is being renewed"
            )
            .into());
        }
        Err(RetryError::Transient(format!(
            "the Node {name} was in use a moment ago, and the cluster has yet to see that it has stopped"
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renewed_lease_stops_a_claim_and_an_old_one_only_delays_it() {
        let (mut claimant, held) = (LeaseObserver::default(), |at: &str| Claim::Held {
            renewed: at.into(),
            addresses: vec![],
        });
        assert!(matches!(
            claimant.settle("n", vec![held("1"), Claim::Granted(())]),
            Err(RetryError::Transient(_))
        ));
        assert!(matches!(
            claimant.settle("n", vec![held("1")]),
            Err(RetryError::Transient(_))
        ));
        assert!(matches!(
            claimant.settle("n", vec![held("2")]),
            Err(RetryError::Fatal(_))
        ));
        assert!(claimant.settle("n", vec![Claim::Granted(())]).is_ok());
    }
}
