//! Answers a check-in: a request in which another agent sends its host's ids, such as its machine-id and MAC address.
//!
//! The caller is added to the registry of hosts that have checked in. The reply names the other hosts that have the
//! same ids. It also has this host's time and settings, which the caller compares with its own.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use joinwright_model::names::Role;
use joinwright_model::plan::Plan;
use time::OffsetDateTime;

use super::agent::AgentServer;
use super::refusal::Refusal;
use super::registry::{PeerRegistry, RegisteredHost};
use super::state::{LocalHostSnapshot, ServerMode};
use crate::peer::identity::{PeerIdentity, PeerKind};
use crate::peer::protocol::{BlockedTraffic, CheckInReply, CheckInRequest, NodesNotCheckedIn};

/// How long this host's own ids are cached for periodic check-ins, of which hundreds may arrive in a second.
const MAX_SNAPSHOT_AGE: Duration = Duration::from_secs(1);
/// How many of the nodes that have not checked in are named in a reply.
const MAX_MISSING_NAMES: usize = 5;
/// A reply lists the traffic that other hosts' firewalls block for at most this many hosts.
const MAX_HOSTS_WITH_BLOCKED_TRAFFIC: usize = 64;

/// Registers the caller, and builds the reply.
pub async fn answer(
    server: &AgentServer,
    caller: &PeerIdentity,
    caller_address: IpAddr,
    request: CheckInRequest,
) -> Result<CheckInReply, Refusal> {
    // The plan is what this host's bundle says about the node and the cluster.
    let plan = server.plan();
    // For a request from one of the caller's checks, read this host's ids afresh. A periodic one may use cached ids.
    let local_host = match recent_snapshot(server) {
        Some(snapshot) if !request.is_check => snapshot,
        _ => register_local_host(server).await?,
    };
    let is_control_plane = plan.node.roles.has(Role::ControlPlane);
    let is_from_this_host = request.host_ids.boot_id == local_host.boot_id;
    // If this host's bundle lacks a node that the caller knows, the bundle is outdated. This host then cannot tell
    // reliably which nodes have not checked in.
    let knows_caller = server.is_in_bundle(&caller.name) || plan.pool_of(&caller.name).is_some();
    let knows_callers_nodes = knows_caller && request.probed_nodes.iter().all(|name| server.is_in_bundle(name));

    let mut state = server.state.lock();
    let registration = state.registry.check_in(RegisteredHost {
        identity: caller.clone(),
        host_ids: request.host_ids.into(),
        address: caller_address,
        blocked_traffic: request.blocked_traffic,
        checked_in_at: server.state.started_at.elapsed(),
    });
    // Here and in the reply, `is_waiting` means that the sender is `joinwright-agent check --wait`, which runs a
    // temporary server in place of the agent's service.
    if request.is_waiting {
        state.waiting_peers.insert(caller.name.clone());
    }

    let mut reply = CheckInReply {
        unix_time_ms: (OffsetDateTime::now_utc().unix_timestamp_nanos() / 1_000_000) as i64,
        settings: plan.cluster_wide_settings(),
        is_waiting: server.state.mode == ServerMode::Temporary,
        has_joined: local_host.has_joined,
        conflicts: registration.conflicts,
        is_reinstalled: registration.is_reinstalled,
        absent: None,
        revoked_keys: BTreeSet::new(),
        blocked_traffic_by_node: BTreeMap::new(),
    };
    if is_control_plane {
        reply.revoked_keys = plan.revoked_agent_keys.iter().cloned().collect();
        // A caller that has joined ignores the nodes that have not checked in, so an outdated list does no harm there.
        if request.is_check && (knows_callers_nodes || request.has_joined) {
            reply.absent = Some(find_nodes_not_checked_in(plan, &state.registry));
        }
    }
    if is_from_this_host {
        reply.blocked_traffic_by_node = blocked_traffic_by_node(&state.registry);
    }
    Ok(reply)
}

/// Returns what was last read from this host, unless that is older than `MAX_SNAPSHOT_AGE`.
fn recent_snapshot(server: &AgentServer) -> Option<LocalHostSnapshot> {
    let snapshot = server.state.lock().local_host.clone();
    snapshot.filter(|snapshot| snapshot.read_at.elapsed() < MAX_SNAPSHOT_AGE)
}

/// Reads this host's ids and registers this host, so that callers are compared with this host too.
async fn register_local_host(server: &AgentServer) -> Result<LocalHostSnapshot, Refusal> {
    let (host_ids, has_joined) = server
        .read_host_facts(|facts| Ok((facts.host_identifiers()?, facts.expected.has_joined())))
        .await?;
    let snapshot = LocalHostSnapshot {
        read_at: Instant::now(),
        boot_id: host_ids.boot_id.clone(),
        has_joined,
    };

    let node = &server.plan().node;
    let identity = PeerIdentity {
        name: node.name.to_string(),
        addresses: node.addresses.iter().collect(),
        roles: node.roles.clone(),
        key_fingerprint: String::new(),
        kind: PeerKind::ListedNode,
    };

    let mut state = server.state.lock();
    state.registry.check_in(RegisteredHost {
        identity,
        host_ids: host_ids.into(),
        address: node.addresses.primary(),
        blocked_traffic: Vec::new(),
        checked_in_at: server.state.started_at.elapsed(),
    });
    state.local_host = Some(snapshot.clone());
    Ok(snapshot)
}

/// Counts the nodes in the bundle that have not checked in here, and names the first few.
fn find_nodes_not_checked_in(plan: &Plan, registry: &PeerRegistry) -> NodesNotCheckedIn {
    let missing_names = plan
        .peers
        .iter()
        .map(|peer| peer.name.as_str())
        .filter(|name| !registry.contains(name));
    NodesNotCheckedIn {
        count: missing_names.clone().count(),
        names: missing_names.take(MAX_MISSING_NAMES).map(str::to_owned).collect(),
    }
}

/// Returns the traffic that other nodes have reported as blocked by their own firewalls.
fn blocked_traffic_by_node(registry: &PeerRegistry) -> BTreeMap<String, Vec<BlockedTraffic>> {
    registry
        .hosts()
        .filter(|host| !host.blocked_traffic.is_empty())
        .take(MAX_HOSTS_WITH_BLOCKED_TRAFFIC)
        .map(|host| (host.identity.name.clone(), host.blocked_traffic.clone()))
        .collect()
}
