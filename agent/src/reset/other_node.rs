//! Plans `node remove`, which runs on a control plane and takes another node out of the cluster.
//!
//! It drains the node, removes its etcd member, and deletes its Node. The node's host may be dead.

use std::time::Duration;

use anyhow::{Result, ensure};
use joinwright_common::exit::{Exit, bad_input};
use joinwright_model::names::{EtcdMode, NodeName};
use joinwright_model::pool::PoolName;
use joinwright_model::{closest_match, did_you_mean_or, join, pluralise};

use super::plan::{ChangeOutcome, RemovalPlan};
use crate::etcd::cluster_status::{ClusterStatus, MemberStatus};
use crate::etcd::{Member, parse_urls};
use crate::facts::Facts;
use crate::kube::api::{nodes, pods};
use crate::kube::enrolments::Enrolment;
use crate::kube::objects::{Node, Pod};
use crate::retry::{Retry, RetryError};

/// Builds the plan, and changes nothing.
///
/// Without `drain_timeout` the node is not drained, and its pods are deleted together with the Node.
pub fn build_plan(facts: &Facts, name: &NodeName, drain_timeout: Option<Duration>) -> Result<RemovalPlan> {
    let expected = &facts.expected;
    ensure!(
        expected.is_control_plane() && expected.has_joined(),
        "this host is not a control plane that has joined the cluster. Run `node remove` on one that has"
    );
    ensure!(
        expected.name != name.as_str(),
        "{name} is this host. Run `node remove` on another control plane, or run `joinwright-agent reset` on this host"
    );

    let mut plan = RemovalPlan::default();
    let (node, pods) = read_node_and_evictable_pods(facts, name.as_str())?;

    if let Some(node) = &node
        && let Some(timeout) = drain_timeout
    {
        if node.ready {
            let description = format!("cordon {name}, and evict {}", pluralise(pods.len(), "pod"));
            let facts = facts.clone();
            let name = name.clone();
            plan.add_skippable(description, move || drain(&facts, name.as_str(), timeout));
        } else {
            plan.notes.push(format!(
                "{name} is not Ready, so it cannot be drained. Make sure that its pods have stopped."
            ));
        }
    }
    add_notes_on_lost_pods(&pods, &mut plan);

    let is_pool_node = expected.find_node(name.as_str()).is_none() && PoolName::from_node_name(name.as_str()).is_some();
    if !is_pool_node {
        plan_member_removal(facts, name, node.as_ref(), &mut plan)?;
    }

    if let Some(node) = node {
        let description = format!("delete the Node {name}, at {}", join(&node.addresses, " and "));
        let facts = facts.clone();
        plan.add(description, move || facts.admin_client()?.delete_node(&node));
    }

    if is_pool_node {
        plan_ending_enrolment(facts, name, &mut plan)?;
    }

    if plan.changes.is_empty() {
        ensure_node_is_in_bundle(facts, name)?;
    } else if is_pool_node {
        plan.notes.push(format!(
            "If {name} is still running, run `joinwright-agent reset` on it."
        ));
    } else {
        plan.notes.push(format!(
            "If {name} is still running, run `joinwright-agent reset` on it. Unless it will join again, remove it from \
             the cluster file, render, and deliver the new bundles to the control planes."
        ));
    }
    Ok(plan)
}

/// Adds the removal of a pool node's record to `plan`, if it has one.
fn plan_ending_enrolment(facts: &Facts, name: &NodeName, plan: &mut RemovalPlan) -> Result<()> {
    let api = facts.admin_client()?;
    let find = async |client: &_| Enrolment::find(client, name.as_str()).await;
    if let Some(enrolment) = api.request("its enrolment cannot be read", find)? {
        plan.add(
            format!("free the place of {name} in the pool {}", enrolment.pool),
            move || {
                api.request("its enrolment cannot be removed", async |client| {
                    enrolment.remove(client).await
                })
            },
        );
    }
    Ok(())
}

/// Reads the Node, and the pods on it that a drain evicts. Static pods and those of a DaemonSet are not evicted.
fn read_node_and_evictable_pods(facts: &Facts, name: &str) -> Result<(Option<Node>, Vec<Pod>)> {
    let api = facts.admin_client()?;
    let (node, mut pods) = api.request("the Node cannot be read", async |client| {
        let node = nodes::get_node(client, name).await?;
        let pods = pods::list_on_node(client, name).await?;
        Ok((node, pods))
    })?;

    pods.retain(Pod::is_evicted_by_drain);
    Ok((node, pods))
}

/// Warns of the pods that nothing recreates on another node, and of those that lose data.
fn add_notes_on_lost_pods(pods: &[Pod], plan: &mut RemovalPlan) {
    let without_controller = join(pods.iter().filter(|pod| pod.controller_kind.is_none()), ", ");
    if !without_controller.is_empty() {
        plan.notes.push(format!(
            "These pods have no controller, so nothing will start them again: {without_controller}."
        ));
    }

    let with_local_data = join(pods.iter().filter(|pod| pod.has_empty_dir_volume), ", ");
    if !with_local_data.is_empty() {
        plan.notes
            .push(format!("These pods lose their emptyDir volumes: {with_local_data}."));
    }
}

/// Cordons the Node, evicts its pods, and waits until they are gone. Stops with a note if the Node becomes not Ready.
fn drain(facts: &Facts, name: &str, timeout: Duration) -> Result<ChangeOutcome> {
    facts.admin_client()?.cordon_node(name)?;
    let retry = Retry::within(timeout).every(Duration::from_secs(1));

    // Only the pods that exist now are evicted. A pod that tolerates the cordon may be recreated on the same node, and
    // the drain would never end.
    let (_, original_pods) = read_node_and_evictable_pods(facts, name)?;
    let original_uids: Vec<_> = original_pods.into_iter().map(|pod| pod.uid).collect();

    match retry.run(|| evict_remaining_pods(facts, name, &original_uids)) {
        Ok(outcome) => Ok(outcome),
        Err(RetryError::Fatal(error)) => Err(error),
        Err(RetryError::Transient(reason)) => Err(Exit::Undetermined.error(format!(
            "{name} is cordoned, but was not drained in time: {reason}\nRun `node remove` again, or pass --no-drain"
        ))),
    }
}

/// Evicts the pods with these UIDs that are still on the node. Returns a transient error until they are all gone.
fn evict_remaining_pods(facts: &Facts, name: &str, uids: &[String]) -> Result<ChangeOutcome, RetryError> {
    let (node, mut pods) = read_node_and_evictable_pods(facts, name)?;
    pods.retain(|pod| uids.contains(&pod.uid));
    if pods.is_empty() {
        return Ok(ChangeOutcome::Done);
    }
    if !node.is_some_and(|node| node.ready) {
        return Ok(ChangeOutcome::Skipped(format!(
            "{name} is no longer Ready, so its remaining pods are deleted together with the Node."
        )));
    }

    let refusals = facts.admin_client()?.evict_pods(&pods)?;
    let reason = match refusals.into_iter().next() {
        Some(refusal) => refusal,
        None => format!("these pods have not terminated yet: {}", join(&pods, ", ")),
    };
    Err(RetryError::Transient(reason))
}

/// Adds the removal of the node's etcd member to `plan`, if it has one. An external etcd's members are never changed.
fn plan_member_removal(facts: &Facts, name: &NodeName, node: Option<&Node>, plan: &mut RemovalPlan) -> Result<()> {
    let expected = &facts.expected;
    let is_worker_in_bundle = expected
        .find_node(name.as_str())
        .is_some_and(|peer| peer.roles.is_worker_only());
    if expected.etcd.mode == EtcdMode::External || is_worker_in_bundle {
        return Ok(());
    }

    let cluster = expected.etcd_cluster()?;
    let status = cluster.query_status()?;
    if let Some(member) = find_member(facts, &status, name, node) {
        plan.add_member_removal(cluster, &status, member)?;
    }
    Ok(())
}

/// Finds the node's etcd member. It tries the peer URL in the bundle first, then the node's name, and then the Node's
/// address.
fn find_member<'a>(
    facts: &Facts,
    status: &'a ClusterStatus,
    name: &NodeName,
    node: Option<&Node>,
) -> Option<&'a MemberStatus> {
    let etcd = &facts.expected.etcd;
    if let Some(bundle_member) = etcd.members.iter().find(|member| member.node == *name)
        && let Some(listed) = status.find_by_peer_url(&bundle_member.peer_url)
    {
        return Some(listed);
    }

    let candidates = || {
        let members = status.member_statuses.iter();
        members.filter(|listed| !belongs_to_known_node(facts, &listed.member))
    };
    if let Some(listed) = candidates().find(|listed| listed.member.name == name.as_str()) {
        return Some(listed);
    }

    // A stacked member always has its node's name. So a member that only matches by address belongs to another node,
    // which has reused that address.
    if etcd.mode == EtcdMode::Stacked {
        return None;
    }
    let node = node?;
    candidates().find(|listed| runs_on_node(listed, node))
}

/// Whether the member runs on this host, or is one that the bundle assigns to a node.
fn belongs_to_known_node(facts: &Facts, member: &Member) -> bool {
    let is_on_this_host = parse_urls(&member.peer_urls)
        .iter()
        .any(|url| facts.is_on_this_host(url));
    let bundle_members = &facts.expected.etcd.members;
    is_on_this_host || bundle_members.iter().any(|known| member.has_peer_url(&known.peer_url))
}

/// Whether the member runs on the Node's host, judging by its address.
fn runs_on_node(listed: &MemberStatus, node: &Node) -> bool {
    // If the member answers while the Node is not Ready, another host may have taken over the address.
    let member_answers = listed.endpoint_status().is_some();
    if member_answers && !node.ready {
        return false;
    }
    parse_urls(&listed.member.peer_urls)
        .into_iter()
        .filter_map(|url| url.endpoint.address())
        .any(|address| node.addresses.contains(&address))
}

/// Fails if the bundle has no such node. It is called when there is nothing to remove, so an unknown name is probably a
/// typo.
fn ensure_node_is_in_bundle(facts: &Facts, name: &NodeName) -> Result<()> {
    if facts.expected.find_node(name.as_str()).is_some() {
        return Ok(());
    }
    let node_names: Vec<_> = facts.node_names()?.iter().map(String::as_str).collect();
    let advice = did_you_mean_or(
        closest_match(name.as_str(), &node_names),
        "`kubectl get nodes` lists the Nodes.",
    );
    Err(bad_input(format!(
        "the cluster has no Node and no etcd member named {name}. {advice}"
    )))
}
