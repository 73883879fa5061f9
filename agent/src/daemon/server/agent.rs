//! The agent's server for one bundle: its certificates, which callers it accepts, and how it reads facts about the
//! host.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use joinwright_model::plan::{ClusterNode, Plan};

use super::callers::accept_node;
use super::refusal::Refusal;
use super::state::ServerState;
use crate::bundle::Bundle;
use crate::facts::expected::ExpectedState;
use crate::facts::{FactResult, Facts};
use crate::peer::identity::{PeerIdentity, PeerKind};
use crate::peer::tls::AgentTls;

/// The server for one bundle. A new bundle gets a new server, which takes over the same [`ServerState`].
pub struct AgentServer {
    pub bundle: Bundle,
    pub(super) tls: AgentTls,
    pub(super) state: ServerState,
    /// Held while the firewall's rules are read. They may be large, so only one task reads them at a time.
    pub(super) firewall_read_lock: tokio::sync::Mutex<()>,
}

impl AgentServer {
    /// Loads the certificates, and brings the revoked keys in `state` up to date with `bundle`.
    pub fn new(bundle: Bundle, state: &ServerState) -> Result<Arc<Self>> {
        let tls = AgentTls::load(&bundle).context("cannot start the agent's server")?;
        let server = Self {
            bundle,
            tls,
            state: state.clone(),
            firewall_read_lock: Default::default(),
        };

        state
            .lock()
            .revoked_keys_by_source
            .retain(|source, _| server.is_in_bundle(source));
        let plan = server.plan();
        if !plan.node.roles.is_worker_only() {
            server.set_revoked_keys(&plan.node, plan.revoked_agent_keys.iter().cloned().collect());
        }
        Ok(Arc::new(server))
    }

    pub(super) fn plan(&self) -> &Plan {
        &self.bundle.manifest.plan
    }

    /// Whether this host's bundle has a node with this name.
    pub(super) fn is_in_bundle(&self, node_name: &str) -> bool {
        self.plan().find_node(node_name).is_some()
    }

    /// Returns the node with this name: from the bundle, or else from the certificate of an agent that has checked in.
    pub fn find_node(&self, name: &str) -> Option<ClusterNode> {
        if let Some(listed) = self.plan().find_node(name) {
            return Some(listed.clone());
        }
        let state = self.state.lock();
        let mut hosts = state.registry.hosts_named(name).iter();
        hosts.find_map(|host| accept_node(self.plan(), &host.identity, host.address).ok())
    }

    /// Stores the fingerprints of the agents' TLS keys that the bundle of the node `source` revokes. Hosts that use
    /// those keys are removed from the registry, which lists the hosts that have identified themselves to this agent.
    ///
    /// The list replaces the earlier list from `source`, so that rolling back its bundle also undoes a revocation.
    pub(super) fn set_revoked_keys(&self, source: &ClusterNode, keys: BTreeSet<String>) {
        let mut state = self.state.lock();
        state
            .registry
            .retain(|host| !keys.contains(&host.identity.key_fingerprint));
        state.revoked_keys_by_source.insert(source.name.to_string(), keys);
    }

    /// Refuses a caller whose key is revoked.
    ///
    /// A worker learns the revoked keys from the control planes. Until then, it serves only the nodes in its own bundle
    /// and the operator (`joinwright status`).
    pub(super) fn authorise(&self, caller: &PeerIdentity) -> Result<(), Refusal> {
        let state = self.state.lock();
        let revocation_lists = &state.revoked_keys_by_source;
        if revocation_lists
            .values()
            .any(|keys| keys.contains(&caller.key_fingerprint))
        {
            return Err(Refusal::forbidden(match &caller.kind {
                PeerKind::PoolCredential(pool) => format!(
                    "this credential of the pool {pool} has been revoked. Unless the pool is closed or gone, use its \
                     latest bundle or seed"
                ),
                _ => "this certificate has been revoked".to_owned(),
            }));
        }
        if revocation_lists.is_empty() && caller.kind != PeerKind::Operator && !self.is_in_bundle(&caller.name) {
            return Err(Refusal::unavailable(
                "this worker has not heard from a control plane yet, so it only answers the nodes in its own bundle",
            ));
        }
        Ok(())
    }

    /// Like [`Self::read_host_facts`], for a handler that refuses a request by itself.
    pub(super) async fn run_blocking<T: Send + 'static>(
        &self,
        handler: impl FnOnce(&Facts) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        self.read_host_facts(|facts| Ok(handler(facts))).await?
    }

    /// Calls `read` with fresh `Facts` about this host, on a blocking thread so that other requests are still served.
    pub(super) async fn read_host_facts<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Facts) -> FactResult<T> + Send + 'static,
    ) -> Result<T, Refusal> {
        let bundle = self.bundle.clone();
        let task = tokio::task::spawn_blocking(move || {
            // With no phase given, the host's files decide whether the node has joined.
            let expected = ExpectedState::from_bundle(bundle, None);
            read(&Facts::new(expected))
        });
        let fact = task.await.map_err(Refusal::internal_error)?;
        fact.map_err(|error| Refusal::internal_error(error.reason))
    }
}
