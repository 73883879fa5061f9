//! What a control plane's agent does for the pools.

/// Repeatedly reads the pools' nodes, and removes silent ones.
pub mod cleanup;
/// Answers a host that asks to enrol.
mod enrol;
/// What is known about the other hosts, so that an enrolment need not list them.
mod index;
/// Reads the records, the Nodes and their leases.
mod listing;
/// Decides which silent node to remove.
mod silence;

use std::time::Duration;

use http::StatusCode;
use joinwright_common::pki::{CertificateAuthority, Subject};
use joinwright_common::x509::fingerprint;
use joinwright_model::paths::{POOL_CA_CERT, POOL_CA_KEY};
use joinwright_model::plan::ClusterNode;
use joinwright_model::pool::Pool;
use rcgen::{PublicKeyData, SubjectPublicKeyInfo};

use super::agent::AgentServer;
use super::callers::{Caller, require_control_plane};
use super::check_in_sender::INTERVAL_AFTER_JOIN;
use super::control_plane::{parse_public_key, request};
use super::refusal::Refusal;
use crate::facts::Facts;
use crate::kube::api::nodes;
use crate::kube::enrolments::Enrolment;
use crate::kube::join_certificate::read_ca;
use crate::peer::identity::{PeerIdentity, PeerKind};
pub(super) use enrol::Applicant;

/// Once the agent has run for this long, every running node has checked in with it.
const TIME_TO_CHECK_IN: Duration = INTERVAL_AFTER_JOIN.saturating_add(Duration::from_secs(5));

/// What the agent remembers about the pools. It is all read anew after a restart.
#[derive(Default)]
pub struct PoolState {
    index: index::HostIndex,
    silences: silence::SilenceTracker,
}

impl PoolState {
    /// Returns about how many hosts are enrolled in all pools.
    pub fn node_count(&self) -> usize {
        self.index.enrolled_count()
    }
}

/// Refuses a pool's node that has been removed, whose certificate is still valid. Only a control plane can tell.
///
/// While the API server does not answer, every node is accepted, so that the agents can still help to find the cause.
pub(super) async fn refuse_removed_node(server: &AgentServer, caller: &PeerIdentity) -> Result<(), Refusal> {
    let is_accepted_without_asking = {
        let index = &server.state.lock().pools.index;
        index.unknown_nodes.is_none() || index.is_enrolled(&caller.name, &caller.addresses)
    };
    if caller.kind != PeerKind::PoolNode || is_accepted_without_asking {
        return Ok(());
    }
    let Some(node) = caller.to_worker(server.plan()) else {
        return Ok(());
    };

    // Another control plane may have just enrolled it.
    let _lock = server.state.enrolment_lock.lock().await;
    let key_fingerprint = caller.key_fingerprint.clone();
    match server
        .run_blocking(move |facts| require_enrolment(facts, &node, &key_fingerprint))
        .await
    {
        Ok(enrolment) => server.state.lock().pools.index.add_enrolment(&enrolment),
        Err(refusal) if refusal.status == StatusCode::FORBIDDEN => return Err(refusal),
        Err(_api_server_error) => {}
    }
    Ok(())
}

/// Returns the record of a pool's node whose agent has the key `key_fingerprint`. Refuses a node that has none.
pub(super) fn require_enrolment(
    facts: &Facts,
    node: &ClusterNode,
    key_fingerprint: &str,
) -> Result<Enrolment, Refusal> {
    match request(facts, async |client| {
        Enrolment::get(client, node.addresses.primary()).await
    })? {
        Some(enrolment) if enrolment.node == *node && enrolment.key == key_fingerprint => Ok(enrolment),
        _ => Err(Refusal::forbidden(format!(
            "{} is no longer enrolled in its pool",
            node.name
        ))),
    }
}

/// Returns the name of a pool's node that has checked in here, or `None` if a running one would have by now.
pub(super) fn any_checked_in_node(server: &AgentServer) -> Result<Option<String>, Refusal> {
    let state = server.state.lock();
    if let Some(host) = state
        .registry
        .hosts()
        .find(|host| host.identity.kind == PeerKind::PoolNode)
    {
        return Ok(Some(host.identity.name.clone()));
    }
    if !server.plan().pools.is_empty() && server.state.started_at.elapsed() < TIME_TO_CHECK_IN {
        return Err(Refusal::unavailable(format!(
            "it waits until {} s after its start for a pool's node to check in",
            TIME_TO_CHECK_IN.as_secs()
        )));
    }
    Ok(None)
}

/// Lists the enrolled hosts, for `joinwright status`.
pub(super) fn list_nodes(facts: &Facts) -> Result<Vec<ClusterNode>, Refusal> {
    request(facts, async |client| {
        Enrolment::list(client, |enrolment| enrolment.node).await
    })
}

/// Issues a new certificate for the key that the caller has enrolled with.
pub(super) fn renew(facts: &Facts, caller: &Caller, public_key: &str) -> Result<String, Refusal> {
    let public_key = parse_public_key(public_key)?;
    let name = &caller.node.name;
    let pool = require_control_plane(facts)?.pool_of(name.as_str());
    match (pool, &caller.enrolment) {
        (Some(pool), Some(enrolment)) if enrolment.key == fingerprint(&public_key.subject_public_key_info()) => {
            let chain = issue_certificate(&read_pool_ca()?, pool, &caller.node, &public_key)?;
            log::info!("renewed the agent's certificate of {name}");
            Ok(chain)
        }
        _ => Err(Refusal::forbidden(format!("{name} has not enrolled with this key"))),
    }
}

/// Ends the caller's enrolment. While its Node exists that is refused, because the Node would no longer count towards
/// `maxNodes`.
pub(super) fn leave(facts: &Facts, caller: &Caller) -> Result<(), Refusal> {
    let name = &caller.node.name;
    if request(facts, async |client| nodes::get_node(client, name.as_str()).await)?.is_some() {
        return Err(Refusal::forbidden(format!("the Node {name} still exists")));
    }
    if let Some(enrolment) = &caller.enrolment {
        request(facts, async |client| enrolment.remove(client).await)?;
        log::info!("{name} has left the pool {}", enrolment.pool);
    }
    Ok(())
}

fn read_pool_ca() -> Result<CertificateAuthority, Refusal> {
    read_ca(POOL_CA_CERT, POOL_CA_KEY).map_err(|error| Refusal::unavailable(format!("{error:#}")))
}

/// Returns the certificate for the agent of `node`, followed by the pools' CA, in PEM.
fn issue_certificate(
    ca: &CertificateAuthority,
    pool: &Pool,
    node: &ClusterNode,
    public_key: &SubjectPublicKeyInfo,
) -> Result<String, Refusal> {
    let validity = Duration::from_secs(pool.certificate_validity_seconds);
    let certificate = ca
        .sign_public_key(&Subject::for_agent(node), public_key, validity)
        .map_err(|error| Refusal::unavailable(format!("{error:#}")))?;
    Ok(certificate + &String::from_utf8_lossy(&ca.files.public))
}
