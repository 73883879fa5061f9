//! Taking another node out, from a control plane. Its host may be dead.

use std::time::Duration;

use anyhow::{Result, ensure};
use joinwright_common::exit::{Exit, bad_input};
use joinwright_model::names::{EtcdMode, NodeName};
use joinwright_model::{closest, count, join, suggest};

use super::Departure;
use crate::etcd::parse_urls;
use crate::etcd::roster::{ClusterStatus, MemberStatus};
use crate::facts::Facts;
use crate::kube::api::nodes;
use crate::kube::api::nodes::Node;
use crate::kube::api::pods;
use crate::kube::api::pods::Pod;
use crate::retry::{Retry, RetryError};

fn names<'a>(pods: impl IntoIterator<Item = &'a Pod>) -> String {
    join(pods, ", ")
}

/// The Node, and the pods that a drain moves. Those of a DaemonSet and static ones belong to their node.
fn look(facts: &Facts, name: &str) -> Result<(Option<Node>, Vec<Pod>)> {
    let (node, mut pods) = facts
        .admin_client()?
        .request("the Node cannot be read", async |client| {
            Ok((nodes::node(client, name).await?, pods::on_node(client, name).await?))
        })?;
    pods.retain(|pod| !pod.has_ended && !matches!(pod.controller.as_deref(), Some("DaemonSet" | "Node")));
    Ok((node, pods))
}

/// Evicts the Node's pods, and waits until they are gone. Returns a note for the user if some had to be left.
fn drain(facts: &Facts, name: &str, timeout: Duration) -> Result<Option<String>> {
    facts.admin_client()?.cordon_node(name)?;
    let retry = Retry::within(timeout).every(Duration::from_secs(1));
    // A pod that tolerates the cordon may come back, and is not evicted again.
    let (_, first_pods) = look(facts, name)?;
    let first_uids: Vec<_> = first_pods.into_iter().map(|pod| pod.uid).collect();
    let drained = retry.run(|| {
        let (node, mut pods) = look(facts, name)?;
        pods.retain(|pod| first_uids.contains(&pod.uid));
        if pods.is_empty() {
            return Ok(None);
        }
        if !node.is_some_and(|node| node.ready) {
            return Ok(Some(format!(
                "{name} is no longer Ready, so the rest of its pods go with the Node."
            )));
        }
        let refusals = facts.admin_client()?.evict_pods(&pods)?;
        Err(RetryError::Transient(match refusals.into_iter().next() {
            Some(refusal) => refusal,
            None => format!("pods have yet to end: {}", names(&pods)),
        }))
    });
    drained.map_err(|error| match error {
        RetryError::Fatal(error) => error,
        RetryError::Transient(reason) => Exit::Undetermined.error(format!(
            "{name} is cordoned, and not drained in time. Run this again, or pass --no-drain. {reason}"
        )),
    })
}

/// By the plan, or else by its name or its Node's address. A member that the plan gives to another node is not it.
fn member_of<'a>(
    facts: &Facts,
    roster: &'a ClusterStatus,
    name: &NodeName,
    node: Option<&Node>,
) -> Option<&'a MemberStatus> {
    let planned = &facts.expected.etcd.members;
    if let Some(seat) = planned
        .iter()
        .find(|member| member.node == *name)
        .and_then(|member| roster.at(&member.peer_url))
    {
        return Some(seat);
    }
    let is_free = |seat: &&MemberStatus| {
        let is_own = parse_urls(&seat.member.peer_urls).iter().any(|url| facts.is_here(url));
        !is_own && planned.iter().all(|member| !seat.member.is_at(&member.peer_url))
    };
    let is_on_node = |seat: &&MemberStatus| {
        let mut addresses = parse_urls(&seat.member.peer_urls)
            .into_iter()
            .filter_map(|url| url.endpoint.address());
        // A stacked member has its node's name, so one with another is a later node's at the same address.
        facts.expected.etcd.mode != EtcdMode::Stacked
            && seat.view().is_none_or(|_| node.is_some_and(|node| node.ready))
            && addresses.any(|address| node.is_some_and(|node| node.addresses.contains(&address)))
    };
    let free = || roster.seats.iter().filter(is_free);
    free()
        .find(|seat| seat.member.name == name.as_str())
        .or_else(|| free().find(is_on_node))
}

fn refuse_unknown(facts: &Facts, name: &NodeName) -> Result<()> {
    if facts.expected.find_node(name.as_str()).is_some() {
        return Ok(());
    }
    let known: Vec<_> = facts.node_names()?.iter().map(String::as_str).collect();
    let advice = suggest(closest(name.as_str(), &known), "`kubectl get nodes` lists them.");
    Err(bad_input(format!(
        "the cluster has no Node and no etcd member {name}. {advice}"
    )))
}

/// Without `drain_within`, its pods go with the Node.
pub fn plan(facts: &Facts, name: &NodeName, drain_within: Option<Duration>) -> Result<Departure> {
    let (expected, mut departure) = (&facts.expected, Departure::default());
    ensure!(
        expected.is_control_plane() && expected.has_joined(),
        "this host is not a control plane that has joined"
    );
    ensure!(
        expected.name != name.as_str(),
        "{name} is this host. Run this on another control plane, or `joinwright-agent reset` here"
    );
    let (node, pods) = look(facts, name.as_str())?;
    match (&node, drain_within) {
        (Some(node), Some(patience)) if node.ready => {
            let (facts, name) = (facts.clone(), name.clone());
            departure.may(
                format!("cordon {name}, and evict {}", count(pods.len(), "pod")),
                move || drain(&facts, name.as_str(), patience),
            );
        }
        (Some(_), Some(_)) => departure.notes.push(format!(
            "{name} is not Ready, so it cannot be drained. Be sure that its pods have stopped."
        )),
        _ => {}
    }
    let losses = [
        (
            names(pods.iter().filter(|pod| pod.controller.is_none())),
            "Nothing will start these pods again",
        ),
        (
            names(pods.iter().filter(|pod| pod.has_local_data)),
            "These pods lose their emptyDir volumes",
        ),
    ];
    departure.notes.extend(
        losses
            .iter()
            .filter(|(names, _)| !names.is_empty())
            .map(|(names, loss)| format!("{loss}: {names}.")),
    );
    let is_planned_worker = expected
        .find_node(name.as_str())
        .is_some_and(|it| it.roles.only_worker());
    if expected.etcd.mode != EtcdMode::External && !is_planned_worker {
        let cluster = expected.etcd_cluster()?;
        let roster = cluster.look()?;
        if let Some(seat) = member_of(facts, &roster, name, node.as_ref()) {
            departure.remove_member(cluster, &roster, seat)?;
        }
    }
    if let Some(node) = node {
        let (facts, words) = (
            facts.clone(),
            format!("delete the Node {name}, at {}", join(&node.addresses, " and ")),
        );
        departure.will(words, move || facts.admin_client()?.delete_node(&node));
    }
    if departure.steps.is_empty() {
        refuse_unknown(facts, name)?;
    } else {
        departure.notes.push(format!(
            "If {name} is alive, run `joinwright-agent reset` there. Unless it is to come back, take it out of the cluster file and apply the control planes."
        ));
    }
    Ok(departure)
}
