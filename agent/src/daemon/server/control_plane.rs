//! The requests that only a control plane serves, because they need the CA's key or admin access to the API server.
//!
//! For the calling node, a control plane reads Nodes, and labels or deletes the caller's Node. It also issues join
//! certificates: the client certificates with which kubelets join, in place of a bootstrap token.
//!
//! `peer` is the calling node, which `callers` has authorised.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use joinwright_model::join;
use joinwright_model::plan::ClusterNode;
use rcgen::SubjectPublicKeyInfo;

use super::callers::Caller;
use super::leases::LeaseTracker;
use super::refusal::Refusal;
use crate::facts::Facts;
use crate::host::network::https::HttpClient;
use crate::host::network::request_error::RequestError;
use crate::kube::api::nodes;
use crate::kube::client::ApiClient;
use crate::kube::join_certificate;
use crate::kube::objects::{Lease, Node};
use crate::peer::protocol::{ClusterView, GrantReply};

/// How many Nodes one request may ask for. A real caller asks for fewer.
const MAX_NODES_PER_REQUEST: usize = 256;

const API_REQUEST_FAILED: &str = "this control plane cannot query its API server";

/// A Node, and what is known of its lease.
pub struct ObservedNode {
    pub node: Node,
    pub lease: Lease,
    /// For how long the lease is known not to have been renewed.
    unrenewed_for: Duration,
}

impl ObservedNode {
    /// Whether a kubelet may still be running under this Node's name.
    pub fn may_be_in_use(&self) -> bool {
        match self.node.condition("Ready").map(|ready| ready.status.as_str()) {
            Some("True") => true,
            // The node controller has already waited for the lease to expire, so one missed renewal is enough.
            Some("Unknown") => self.unrenewed_for < self.lease.max_renewal_interval(),
            _ => self.unrenewed_for < self.lease.duration,
        }
    }

    /// Builds the reply that tells the caller that its node name may still be in use.
    fn into_name_in_use_reply<T>(self) -> GrantReply<T> {
        GrantReply::NameInUse {
            renew_time: self.lease.renew_time,
            addresses: self.node.addresses,
        }
    }
}

/// Issues a join certificate to `peer`, unless a kubelet may still use its name. `public_key` is hex-encoded DER.
pub fn issue_join_certificate(
    facts: &Facts,
    peer: &ClusterNode,
    public_key: &str,
    leases: &LeaseTracker,
) -> Result<GrantReply<String>, Refusal> {
    let public_key = parse_public_key(public_key)?;

    if let Some(observed) = observe_node(facts, peer.name.as_str(), leases)?
        && observed.may_be_in_use()
    {
        return Ok(observed.into_name_in_use_reply());
    }

    let certificate = join_certificate::issue(peer.name.as_str(), &public_key)
        .map_err(|error| Refusal::unavailable(format!("{error:#}")))?;
    log::info!("issued a join certificate to {}", peer.name);
    Ok(GrantReply::Granted(certificate))
}

pub fn parse_public_key(hex_der: &str) -> Result<SubjectPublicKeyInfo, Refusal> {
    let der = hex::decode(hex_der).unwrap_or_default();
    SubjectPublicKeyInfo::from_der(&der).map_err(|_| Refusal::bad_request("the request has no valid public key"))
}

/// Reads the requested Nodes. Only the caller's name and those in this host's bundle are looked up, and each only once.
pub fn read_nodes(
    facts: &Facts,
    peer: &ClusterNode,
    requested_names: BTreeSet<String>,
) -> Result<ClusterView, Refusal> {
    let names: Vec<_> = requested_names
        .into_iter()
        .filter(|name| name == peer.name.as_str() || facts.expected.find_node(name).is_some())
        .collect();
    if names.len() > MAX_NODES_PER_REQUEST {
        return Err(Refusal::bad_request(format!(
            "at most {MAX_NODES_PER_REQUEST} Nodes may be asked for"
        )));
    }

    request(facts, async |client| ClusterView::read(client, &names).await)
}

/// Adds the labels that the caller's Node lacks.
///
/// The labels never come from the request. Otherwise a node could choose labels that its kubelet is not allowed to set.
pub fn label_node(facts: &Facts, caller: &Caller) -> Result<(), Refusal> {
    let peer = &caller.node;
    let node = match read_node_and_lease(facts, peer.name.as_str())? {
        Some((node, _)) if has_address_of(&node, peer) => node,
        _ => {
            return Err(Refusal::unavailable(format!(
                "this control plane finds no Node {} with the address {}",
                peer.name,
                peer.addresses.primary()
            )));
        }
    };

    let missing_labels = node.missing_labels(caller.settings.labels.clone());
    if !missing_labels.is_empty() {
        admin_client(facts)?
            .label_node(&node.name, &missing_labels)
            .map_err(Refusal::unavailable)?;
        log::info!("labelled {} with {}", peer.name, join(missing_labels.keys(), ", "));
    }
    Ok(())
}

/// Deletes the caller's Node, if it has the caller's address and machine-id and its lease is not being renewed.
///
/// A granted reply says whether there was a Node to delete.
pub fn delete_node(
    facts: &Facts,
    peer: &ClusterNode,
    machine_id: &str,
    leases: &LeaseTracker,
) -> Result<GrantReply<bool>, Refusal> {
    let Some(observed) = observe_node(facts, peer.name.as_str(), leases)? else {
        return Ok(GrantReply::Granted(false));
    };

    let node = &observed.node;
    if !has_address_of(node, peer) || node.machine_id != machine_id {
        return Err(Refusal::forbidden(format!(
            "the Node {} belongs to another host, at {}",
            node.name,
            join(&node.addresses, " and ")
        )));
    }
    if observed.unrenewed_for < observed.lease.max_renewal_interval() {
        return Ok(observed.into_name_in_use_reply());
    }

    admin_client(facts)?.delete_node(node).map_err(Refusal::unavailable)?;
    log::info!("deleted the Node {}, whose host is leaving the cluster", peer.name);
    Ok(GrantReply::Granted(true))
}

/// Reads a Node and its lease, and records the lease in `leases`. Returns `None` if there is no such Node.
pub fn observe_node(facts: &Facts, name: &str, leases: &LeaseTracker) -> Result<Option<ObservedNode>, Refusal> {
    // If the API server is down, a running kubelet cannot renew its lease either, so the count starts again.
    let found = read_node_and_lease(facts, name).inspect_err(|_| leases.forget(name))?;
    let Some((node, lease)) = found else {
        return Ok(None);
    };
    let unrenewed_for = leases.observe(name, &lease, Instant::now());
    Ok(Some(ObservedNode {
        node,
        lease,
        unrenewed_for,
    }))
}

fn read_node_and_lease(facts: &Facts, name: &str) -> Result<Option<(Node, Lease)>, Refusal> {
    request(facts, async |client| {
        let Some(node) = nodes::get_node(client, name).await? else {
            return Ok(None);
        };
        let lease = nodes::get_lease(client, name).await?.unwrap_or_default();
        Ok(Some((node, lease)))
    })
}

/// Whether the Node has the primary address of `peer`.
pub fn has_address_of(node: &Node, peer: &ClusterNode) -> bool {
    node.addresses.contains(&peer.addresses.primary())
}

pub fn admin_client(facts: &Facts) -> Result<ApiClient, Refusal> {
    facts.admin_client().map_err(|error| Refusal::unavailable(error.reason))
}

/// Runs `requests` against this control plane's own API server, as its administrator.
pub fn request<T>(
    facts: &Facts,
    requests: impl AsyncFnOnce(&HttpClient) -> Result<T, RequestError>,
) -> Result<T, Refusal> {
    let result = admin_client(facts)?.request(API_REQUEST_FAILED, requests);
    result.map_err(Refusal::unavailable)
}
