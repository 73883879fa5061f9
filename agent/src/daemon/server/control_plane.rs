//! The requests that only a control plane serves, because they need the CA's key or admin access to the API server.
//!
//! For the calling node, a control plane reads Nodes, and labels or deletes the caller's Node. It also issues join
//! certificates: the client certificates with which kubelets join, in place of a bootstrap token.
//!
//! `peer` is the calling node, as this host's bundle describes it. `plan` is that bundle's description of the cluster.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use joinwright_model::join;
use joinwright_model::plan::{ClusterNode, Plan};
use rcgen::SubjectPublicKeyInfo;

use super::leases::LeaseTracker;
use super::refusal::Refusal;
use crate::facts::Facts;
use crate::kube::api::nodes;
use crate::kube::client::ApiClient;
use crate::kube::join_certificate;
use crate::kube::objects::{Lease, Node};
use crate::peer::identity::PeerIdentity;
use crate::peer::protocol::{ClusterView, GrantReply};
use crate::state::bootstrap::InProgress;

/// How many Nodes one request may ask for. A real caller asks for fewer.
const MAX_NODES_PER_REQUEST: usize = 256;

pub const API_REQUEST_FAILED: &str = "this control plane cannot query its API server";

/// A Node, and what is known of its lease.
struct ObservedNode {
    node: Node,
    lease: Lease,
    /// For how long the lease is known not to have been renewed.
    unrenewed_for: Duration,
}

impl ObservedNode {
    /// Whether a kubelet may still be running under this Node's name.
    fn may_be_in_use(&self) -> bool {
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

/// Checks that the caller may make these requests and that this host can serve them. Returns the caller's node.
///
/// The request must come from an address in the caller's certificate, and that certificate must match the bundle.
pub fn authorise<'a>(
    facts: &'a Facts,
    caller: &PeerIdentity,
    caller_address: IpAddr,
) -> Result<&'a ClusterNode, Refusal> {
    let expected = &facts.expected;
    let name = &caller.name;
    let plan = match expected.plan_from_bundle() {
        Some(plan) if expected.is_control_plane() => plan,
        _ => return Err(Refusal::unavailable("this host is not a control plane")),
    };

    if !caller.addresses.contains(&caller_address.to_canonical()) {
        return Err(Refusal::forbidden(format!(
            "the bundle of {name} is for {}, but the request comes from {caller_address}",
            join(&caller.addresses, " and ")
        )));
    }
    let peer = find_caller_in_bundle(plan, caller)?;

    let in_progress = InProgress::read(plan).map_err(|error| Refusal::unavailable(format!("{error:#}")))?;
    let is_kubeadm_unfinished = in_progress.kubeadm.is_some();
    if is_kubeadm_unfinished || !expected.has_joined() {
        return Err(Refusal::unavailable("this control plane has not joined yet"));
    }
    Ok(peer)
}

/// Returns the node that has the name, the roles and the addresses in the caller's certificate.
fn find_caller_in_bundle<'a>(plan: &'a Plan, caller: &PeerIdentity) -> Result<&'a ClusterNode, Refusal> {
    let name = &caller.name;
    let Some(peer) = plan.find_node(name) else {
        return Err(Refusal::unavailable(format!(
            "{name} is not in this control plane's bundle. Deliver the latest bundle there"
        )));
    };

    let addresses_match = peer.addresses.iter().all(|address| caller.addresses.contains(&address));
    if peer.roles != caller.roles || !addresses_match {
        return Err(Refusal::unavailable(format!(
            "{name} has other roles or addresses in this control plane's bundle. Deliver the latest bundle there"
        )));
    }
    Ok(peer)
}

/// Issues a join certificate to `peer`, unless a kubelet may still use its name. `public_key` is hex-encoded DER.
pub fn issue_join_certificate(
    facts: &Facts,
    peer: &ClusterNode,
    public_key: &str,
    leases: &LeaseTracker,
) -> Result<GrantReply<String>, Refusal> {
    let public_key =
        parse_public_key(public_key).ok_or_else(|| Refusal::bad_request("the request is not a public key"))?;

    if let Some(observed) = observe_node(facts, peer, leases)?
        && observed.may_be_in_use()
    {
        return Ok(observed.into_name_in_use_reply());
    }

    let certificate = join_certificate::issue(peer.name.as_str(), &public_key)
        .map_err(|error| Refusal::unavailable(format!("{error:#}")))?;
    log::info!("issued a join certificate to {}", peer.name);
    Ok(GrantReply::Granted(certificate))
}

fn parse_public_key(hex_der: &str) -> Option<SubjectPublicKeyInfo> {
    let der = hex::decode(hex_der).ok()?;
    SubjectPublicKeyInfo::from_der(&der).ok()
}

/// Reads the requested Nodes. Only names that are in this host's bundle are looked up, and each only once.
pub fn read_nodes(facts: &Facts, requested_names: BTreeSet<String>) -> Result<ClusterView, Refusal> {
    let names: Vec<_> = requested_names
        .into_iter()
        .filter(|name| facts.expected.find_node(name).is_some())
        .collect();
    if names.len() > MAX_NODES_PER_REQUEST {
        return Err(Refusal::bad_request(format!(
            "at most {MAX_NODES_PER_REQUEST} Nodes may be asked for"
        )));
    }

    admin_client(facts)?
        .request(API_REQUEST_FAILED, async |client| {
            ClusterView::read(client, &names).await
        })
        .map_err(Refusal::unavailable)
}

/// Adds the labels that the caller's Node lacks.
///
/// The labels come from this host's bundle and never from the request. Otherwise a node could choose labels that its
/// kubelet is not allowed to set.
pub fn label_node(facts: &Facts, peer: &ClusterNode) -> Result<(), Refusal> {
    let node = match read_node_and_lease(facts, peer)? {
        Some((node, _)) if has_address_of(&node, peer) => node,
        _ => {
            return Err(Refusal::unavailable(format!(
                "this control plane finds no Node {} with the address {}",
                peer.name,
                peer.addresses.primary()
            )));
        }
    };

    let wanted_labels = facts.expected.plan_from_bundle().map(|plan| plan.labels_of(peer));
    let missing_labels = node.missing_labels(wanted_labels.unwrap_or_default());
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
    let Some(observed) = observe_node(facts, peer, leases)? else {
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

/// Reads the peer's Node and lease, and records the lease in `leases`. Returns `None` if there is no such Node.
fn observe_node(facts: &Facts, peer: &ClusterNode, leases: &LeaseTracker) -> Result<Option<ObservedNode>, Refusal> {
    let name = peer.name.as_str();
    // If the API server is down, a running kubelet cannot renew its lease either, so the count starts again.
    let found = read_node_and_lease(facts, peer).inspect_err(|_| leases.forget(name))?;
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

fn read_node_and_lease(facts: &Facts, peer: &ClusterNode) -> Result<Option<(Node, Lease)>, Refusal> {
    let name = peer.name.as_str();
    let found = admin_client(facts)?.request(API_REQUEST_FAILED, async |client| {
        let Some(node) = nodes::get_node(client, name).await? else {
            return Ok(None);
        };
        let lease = nodes::get_lease(client, name).await?.unwrap_or_default();
        Ok(Some((node, lease)))
    });
    found.map_err(Refusal::unavailable)
}

/// Whether the Node has the primary address that the bundle has for `peer`.
pub fn has_address_of(node: &Node, peer: &ClusterNode) -> bool {
    node.addresses.contains(&peer.addresses.primary())
}

pub fn admin_client(facts: &Facts) -> Result<ApiClient, Refusal> {
    facts.admin_client().map_err(|error| Refusal::unavailable(error.reason))
}
