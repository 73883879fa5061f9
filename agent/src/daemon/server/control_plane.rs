//! What a control plane does for another node: let it in, label it, and take it out.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use http::StatusCode;
use joinwright_model::join;
use joinwright_model::plan::Peer;
use rcgen::SubjectPublicKeyInfo;

use super::leases::LeaseTracker;
use super::routes::Refusal;
use crate::facts::Facts;
use crate::kube::api::nodes;
use crate::kube::api::nodes::{Lease, Node};
use crate::kube::client::ApiClient;
use crate::peer::protocol::{Claim, ClusterView};
use crate::peer::tls::Identity;
use crate::state::bootstrap::InProgress;

/// More than the servers and the workers that any node compares itself with.
const MAX_NODES_ASKED: usize = 256;

fn not_yet(reason: impl ToString) -> Refusal {
    (StatusCode::SERVICE_UNAVAILABLE, reason.to_string())
}

fn never(reason: impl ToString) -> Refusal {
    (StatusCode::FORBIDDEN, reason.to_string())
}

/// The caller's entry in the plan, if its certificate and its address are that node's.
pub fn vet<'a>(facts: &'a Facts, caller: &Identity, address: IpAddr) -> Result<&'a Peer, Refusal> {
    let (expected, name) = (&facts.expected, &caller.name);
    let plan = expected
        .plan()
        .filter(|_| expected.is_control_plane())
        .ok_or_else(|| not_yet("it is no control plane"))?;
    if !caller.addresses.contains(&address.to_canonical()) {
        return Err(never(format!(
            "the bundle of {name} is for {}, and the call comes from {address}",
            join(&caller.addresses, " and ")
        )));
    }
    if !caller.roles.runs_kubelet() {
        return Err(never(format!("{name} runs no kubelet")));
    }
    let is_caller =
        |peer: &&Peer| peer.roles == caller.roles && peer.addresses.iter().all(|it| caller.addresses.contains(&it));
    let peer = plan.find(name).filter(is_caller);
    let peer = peer.ok_or_else(|| not_yet(format!("its bundle does not have {name} so. Apply its current one")))?;
    match InProgress::read(plan)
        .map_err(|error| not_yet(format!("{error:#}")))?
        .kubeadm
    {
        None if expected.has_joined() => Ok(peer),
        _ => Err(not_yet("it has not joined yet")),
    }
}

fn admin_client(facts: &Facts) -> Result<ApiClient, Refusal> {
    facts.admin_client().map_err(|unread| not_yet(unread.reason))
}

fn look_up(facts: &Facts, peer: &Peer) -> Result<Option<(Node, Lease)>, Refusal> {
    let name = peer.name.as_str();
    let found = admin_client(facts)?.request("its API server cannot be asked", async |client| {
        let Some(node) = nodes::node(client, name).await? else {
            return Ok(None);
        };
        Ok(Some((node, nodes::lease(client, name).await?.unwrap_or_default())))
    });
    found.map_err(not_yet)
}

/// The Node, its lease, and for how long that is known not to have been renewed.
fn observe(facts: &Facts, peer: &Peer, leases: &LeaseTracker) -> Result<Option<(Node, Lease, Duration)>, Refusal> {
    let name = peer.name.as_str();
    let Some((node, lease)) = look_up(facts, peer).inspect_err(|_| leases.forget(name))? else {
        return Ok(None);
    };
    let unrenewed_for = leases.observe(name, &lease, Instant::now());
    Ok(Some((node, lease, unrenewed_for)))
}

/// Whether a kubelet may still be running under this Node's name.
fn may_be_in_use(node: &Node, lease: &Lease, unrenewed_for: Duration) -> bool {
    match node.condition("Ready").map(|ready| ready.status.as_str()) {
        Some("True") => true,
        // The node controller has already waited out the lease.
        Some("Unknown") => unrenewed_for < lease.longest_renewal_gap(),
        _ => unrenewed_for < lease.duration,
    }
}

fn held<T>(node: Node, lease: Lease) -> Claim<T> {
    Claim::Held {
        renewed: lease.renewed,
        addresses: node.addresses,
    }
}

fn is_at(node: &Node, peer: &Peer) -> bool {
    node.addresses.contains(&peer.addresses.primary())
}

pub fn pass(facts: &Facts, peer: &Peer, key: String, leases: &LeaseTracker) -> Result<Claim<String>, Refusal> {
    let key = hex::decode(key)
        .ok()
        .and_then(|der| SubjectPublicKeyInfo::from_der(&der).ok());
    let key = key.ok_or((StatusCode::BAD_REQUEST, "the request is not a public key".to_owned()))?;
    if let Some((node, lease, unrenewed_for)) = observe(facts, peer, leases)?
        && may_be_in_use(&node, &lease, unrenewed_for)
    {
        return Ok(held(node, lease));
    }
    let certificate =
        crate::kube::pass::issue(peer.name.as_str(), &key).map_err(|error| not_yet(format!("{error:#}")))?;
    log::info!("gave {} a pass to join", peer.name);
    Ok(Claim::Granted(certificate))
}

/// Only names of this host's plan are looked up, each once.
pub fn nodes(facts: &Facts, _: &Peer, asked: BTreeSet<String>) -> Result<ClusterView, Refusal> {
    let is_planned = |name: &String| facts.expected.find_node(name).is_some();
    let names: Vec<_> = asked.into_iter().filter(is_planned).collect();
    if names.len() > MAX_NODES_ASKED {
        return Err((
            StatusCode::BAD_REQUEST,
            format!("at most {MAX_NODES_ASKED} Nodes may be asked for"),
        ));
    }
    let view = admin_client(facts)?.request("its API server cannot be asked", async |client| {
        ClusterView::read(client, &names).await
    });
    view.map_err(not_yet)
}

/// From this host's plan, not the caller's word: a kubelet must not choose the labels that it is barred from.
pub fn label(facts: &Facts, peer: &Peer, (): ()) -> Result<(), Refusal> {
    let found = look_up(facts, peer)?.filter(|(node, _)| is_at(node, peer));
    let (node, _) = found.ok_or_else(|| not_yet(format!("it sees no Node {} at that address", peer.name)))?;
    let labels = node.lacking(
        facts
            .expected
            .plan()
            .map(|plan| plan.labels_of(peer))
            .unwrap_or_default(),
    );
    if !labels.is_empty() {
        admin_client(facts)?.label_node(&node.name, &labels).map_err(not_yet)?;
        log::info!("labelled {} with {}", peer.name, join(labels.keys(), ", "));
    }
    Ok(())
}

pub fn leave(facts: &Facts, peer: &Peer, machine_id: String, leases: &LeaseTracker) -> Result<Claim<bool>, Refusal> {
    let Some((node, lease, unrenewed_for)) = observe(facts, peer, leases)? else {
        return Ok(Claim::Granted(false));
    };
    if !is_at(&node, peer) || node.machine_id != machine_id {
        return Err(never(format!(
            "the Node {} is another machine's, at {}",
            node.name,
            join(&node.addresses, " and ")
        )));
    }
    if unrenewed_for < lease.longest_renewal_gap() {
        return Ok(held(node, lease));
    }
    admin_client(facts)?.delete_node(&node).map_err(not_yet)?;
    log::info!("deleted the Node {}, whose host is leaving", peer.name);
    Ok(Claim::Granted(true))
}
