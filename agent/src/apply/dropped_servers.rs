//! Finds the etcd members and control planes that a new bundle drops although they still run.
//!
//! A bundle drops a server if the installed bundle lists it and the new one does not. Such a bundle is refused, because
//! applying it would close this host's ports to them.

use anyhow::Result;
use futures_util::future::join_all;
use joinwright_model::names::Role;
use joinwright_model::numbered_steps;
use joinwright_model::plan::{ClusterNode, EtcdMember, Plan};
use joinwright_model::ports::API_SERVER;

use crate::facts::Facts;
use crate::host::block_on;
use crate::host::network::reachability::Reachability;
use crate::host::network::tcp::probe;
use crate::peer::protocol::{ClusterView, NODES_ROUTE};

/// Returns a reason to refuse for each running server that is in `old_plan` and not in `plan`.
///
/// `plan` is the settings in the new bundle, and `old_plan` those in the installed one. In each reason, the first line
/// is the problem, and the other lines are advice.
pub fn find_refusals(plan: &Plan, old_plan: &Plan, facts: &Facts) -> Result<Vec<String>> {
    let live_members = find_dropped_live_members(plan, old_plan, facts);
    let mut refusals: Vec<_> = live_members.iter().copied().map(etcd_member_refusal).collect();

    // A control plane that is refused as an etcd member is not reported a second time.
    let mut control_planes = find_dropped_control_planes(plan, old_plan);
    control_planes.retain(|peer| live_members.iter().all(|member| member.node != peer.name));
    // A host without the bundle's address sends no probes: the bundle may be meant for another network.
    if control_planes.is_empty() || facts.ensure_host_has_bundle_address().is_err() {
        return Ok(refusals);
    }

    let probes = control_planes
        .iter()
        .map(|peer| probe((peer.addresses.primary(), API_SERVER).into()));
    let probe_results = block_on(join_all(probes))?;
    for (peer, probe_result) in control_planes.into_iter().zip(probe_results) {
        let name = peer.name.as_str();
        if probe_result == Reachability::Open && may_still_have_node_object(name, facts) {
            refusals.push(control_plane_refusal(name));
        }
    }
    Ok(refusals)
}

/// Returns the other nodes' etcd members that the bundle drops, and that are live.
fn find_dropped_live_members<'a>(plan: &Plan, old_plan: &'a Plan, facts: &Facts) -> Vec<&'a EtcdMember> {
    // The bundle of a node that does not talk to etcd lists no members, so there is nothing to compare.
    if plan.etcd.members.is_empty() {
        return Vec::new();
    }

    let mut live_members = Vec::new();
    for old_member in &old_plan.etcd.members {
        let is_this_node = old_member.node == old_plan.node.name;
        let mut new_members = plan.etcd.members.iter();
        let is_kept = new_members.any(|member| member.peer_url == old_member.peer_url);
        if !is_this_node && !is_kept && is_live(old_member, facts) {
            live_members.push(old_member);
        }
    }
    live_members
}

/// Whether the member replies, and is in etcd's member list. If the list cannot be read, a reply is enough.
fn is_live(member: &EtcdMember, facts: &Facts) -> bool {
    let Ok(replies) = facts.etcd_replies() else {
        return false;
    };
    let has_replied = replies
        .iter()
        .any(|reply| reply.url == member.client_url && reply.status.is_ok());
    if !has_replied {
        return false;
    }

    match facts.etcd_cluster_status() {
        Ok(status) => status.find_by_peer_url(&member.peer_url).is_some(),
        Err(_) => true,
    }
}

/// Returns the other control planes in `old_plan` that `plan` does not list as control planes at the same address.
fn find_dropped_control_planes<'a>(plan: &Plan, old_plan: &'a Plan) -> Vec<&'a ClusterNode> {
    old_plan
        .peers
        .iter()
        .filter(|peer| peer.roles.has(Role::ControlPlane) && !is_still_a_control_plane(peer, plan))
        .collect()
}

fn is_still_a_control_plane(old_peer: &ClusterNode, plan: &Plan) -> bool {
    let Some(new_peer) = plan.find_node(old_peer.name.as_str()) else {
        return false;
    };
    new_peer.roles.has(Role::ControlPlane) && new_peer.addresses.primary() == old_peer.addresses.primary()
}

/// Whether the cluster may still have a Node with this name.
fn may_still_have_node_object(name: &str, facts: &Facts) -> bool {
    // A worker asks the control planes' agents instead of listing the Nodes itself.
    if facts.expected.roles.is_worker_only() {
        return is_reported_by_a_control_plane(name, facts);
    }
    match facts.node_names() {
        Ok(node_names) => node_names.iter().any(|node_name| node_name == name),
        // A host that only runs etcd cannot list the Nodes.
        Err(_) => true,
    }
}

/// Whether any control plane's agent reports a Node with this name. An agent whose own bundle has already dropped the
/// node does not report it.
fn is_reported_by_a_control_plane(name: &str, facts: &Facts) -> bool {
    let Ok(control_planes) = facts.expected.control_plane_agents() else {
        return false;
    };
    let Ok(replies) = control_planes.request::<ClusterView>(NODES_ROUTE, &[name]) else {
        return false;
    };
    replies.iter().any(|reply| !reply.nodes.is_empty())
}

fn etcd_member_refusal(member: &EtcdMember) -> String {
    let name = &member.name;
    let node = &member.node;
    format!(
        "the bundle drops {name} at {}, which is a live member of etcd.\n\
         Undo the edit, or first run `joinwright-agent node remove {node}` on a control plane. To remove only the etcd \
         member, run `joinwright-agent etcd remove {name}` instead.",
        member.peer_url
    )
}

fn control_plane_refusal(name: &str) -> String {
    let advice = numbered_steps(
        "Undo the edit, or remove the node first:",
        [
            format!("On another control plane, run `joinwright-agent node remove {name}`."),
            format!("On {name}, run `joinwright-agent reset`."),
        ],
    );
    format!("the bundle drops the control plane {name}, whose API server is running.\n{advice}")
}
