//! What a control plane does for a node's `converge`, because that node's own credentials are not enough.
//!
//! `peer` is the calling node, which `callers` has authorised.

use joinwright_model::names::Role;
use joinwright_model::plan::{ClusterNode, Plan};
use serde_json::Value as Json;

use super::callers::Caller;
use super::control_plane::{admin_client, has_address_of, request};
use super::refusal::Refusal;
use crate::facts::Facts;
use crate::facts::drift::node::get_node_state;
use crate::host::network::https::HttpClient;
use crate::host::network::request_error::RequestError;
use crate::kube::api::nodes::{list_some_workers, node_path};
use crate::kube::api::pods;
use crate::kube::api::request::get_object;
use crate::kube::drain::{self, DrainProgress};
use crate::kube::json::elements;
use crate::kube::node_settings::NodeSettings;
use crate::kube::objects::{Node, Pod};
use crate::kube::rollout::{self, TurnReply, TurnRequest};
use crate::peer::protocol::{NodeState, NodeUpdate};

/// The search for a worker that is in service looks at no more Nodes than this.
const MAX_WORKERS_READ: usize = 200;

fn own_plan(facts: &Facts) -> Result<&Plan, Refusal> {
    facts.expected.require_plan().map_err(Refusal::unavailable)
}

pub fn handle_turn(
    facts: &Facts,
    peer: &ClusterNode,
    turn_request: &TurnRequest,
    pool_node_count: usize,
) -> Result<TurnReply, Refusal> {
    let plan = own_plan(facts)?;
    request(facts, async |client| {
        rollout::handle_request(client, plan, pool_node_count, peer, turn_request).await
    })
}

pub fn read_node_state(facts: &Facts, peer: &ClusterNode) -> Result<NodeState, Refusal> {
    let node = read_node(facts, peer)?;
    let mut state = request(facts, async |client| get_node_state(client, &node).await)?;
    // The API server has asked the Node's first address, and a kubelet could put another host's there.
    let first_address = elements(&node["status"]["addresses"]).find(|address| address["type"] == "InternalIP");
    if first_address.is_none_or(|first| first["address"] != peer.addresses.primary().to_string()) {
        state.live_kubelet_config = None;
    }
    Ok(state)
}

pub fn update_node(facts: &Facts, caller: &Caller, update: &NodeUpdate) -> Result<DrainProgress, Refusal> {
    let peer = &caller.node;
    let node = read_node(facts, peer)?;
    match update {
        NodeUpdate::ValidateSettings(settings) => require_same_settings(caller, settings)?,
        NodeUpdate::RecordSettings(settings) => {
            require_same_settings(caller, settings)?;
            request(facts, async |client| settings.record(client, &node).await)?;
        }
        NodeUpdate::ApplySettings(settings) => {
            require_same_settings(caller, settings)?;
            request(facts, async |client| settings.apply(client, &node).await)?;
            log::info!("updated the labels and taints of {}", peer.name);
        }
        NodeUpdate::ValidateDrain => {
            let plan = own_plan(facts)?;
            let reason = request(facts, async |client| {
                find_reason_not_to_drain(client, plan, peer, &node).await
            })?;
            return Ok(DrainProgress {
                reason,
                ..DrainProgress::default()
            });
        }
        NodeUpdate::Drain(remaining_pods) => {
            // The number only matters for granting a turn.
            let pool_node_count = 0;
            if !handle_turn(facts, peer, &TurnRequest::Renew, pool_node_count)?.has_turn {
                return Err(Refusal::forbidden(format!("it is not the turn of {}", peer.name)));
            }
            let settings = own_plan(facts)?.converge;
            return drain::drain(&admin_client(facts)?, settings, &node, remaining_pods.as_deref())
                .map_err(Refusal::unavailable);
        }
        NodeUpdate::Uncordon => drain::uncordon(&admin_client(facts)?, &node).map_err(Refusal::unavailable)?,
    }
    Ok(DrainProgress::default())
}

fn read_node(facts: &Facts, peer: &ClusterNode) -> Result<Json, Refusal> {
    let name = peer.name.as_str();
    match request(facts, async |client| get_object(client, &node_path(name)).await)? {
        Some(node) if has_address_of(&Node::from_json(name, &node), peer) => Ok(node),
        _ => Err(Refusal::unavailable(format!(
            "this control plane finds no Node {name} with the address {}",
            peer.addresses.primary()
        ))),
    }
}

/// Keeps a node from choosing its own taints, or the labels that its kubelet is not allowed to set.
fn require_same_settings(caller: &Caller, requested: &NodeSettings) -> Result<(), Refusal> {
    if caller.settings.restricted() != requested.restricted() {
        return Err(Refusal::unavailable(format!(
            "its bundle has other labels or taints for {}. Run `converge` with the latest bundles on both",
            caller.node.name
        )));
    }
    Ok(())
}

/// Says so if a pod must stay, or if this is a worker with pods to evict and none of the other workers could take them.
async fn find_reason_not_to_drain(
    client: &HttpClient,
    plan: &Plan,
    peer: &ClusterNode,
    node: &Json,
) -> Result<Option<String>, RequestError> {
    let mut pods = pods::list_on_node(client, peer.name.as_str()).await?;
    pods.retain(Pod::is_evicted_by_drain);
    let mut reason = drain::describe_pods_that_must_stay(&pods, plan.converge);
    let has_begun = drain::is_cordoned_by_converge(node);
    if reason.is_some() || pods.is_empty() || has_begun || !peer.roles.has(Role::Worker) {
        return Ok(reason);
    }

    let nodes = plan.peers.iter().chain([&plan.node]);
    let listed_workers = nodes.filter(|node| node.roles.has(Role::Worker));
    let mut workers: Vec<_> = listed_workers.map(|node| node.name.to_string()).collect();
    if !plan.pools.is_empty() {
        let names = list_some_workers(client, MAX_WORKERS_READ).await?;
        workers.extend(names.into_iter().filter(|name| plan.pool_of(name).is_some()));
    }
    workers.retain(|name| name != peer.name.as_str());

    for name in workers.iter().take(MAX_WORKERS_READ) {
        let Some(other) = get_object(client, &node_path(name)).await? else {
            continue;
        };
        if Node::from_json(name, &other).ready && other["spec"]["unschedulable"] != true {
            return Ok(None);
        }
        reason = Some(format!(
            "no other worker can take its pods: {name} is cordoned or not Ready"
        ));
    }
    Ok(reason)
}
