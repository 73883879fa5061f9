//! Plans the part of `reset` that changes the cluster: removing this host's etcd member, and deleting its Node.

use std::time::Duration;

use anyhow::{Result, ensure};
use joinwright_common::exit::Exit;
use joinwright_model::numbered_steps;
use joinwright_model::paths::AGENT_CERT;

use super::cleanup::has_managed_etcd_member;
use super::plan::{ChangeOutcome, RemovalPlan};
use crate::etcd::cluster_status::{ClusterStatus, MemberStatus};
use crate::etcd::membership::ManagedCluster;
use crate::etcd::parse_urls;
use crate::etcd::wal::StoredIds;
use crate::facts::Facts;
use crate::host::{exec, files};
use crate::kube::kubeconfig::Kubeconfig;
use crate::peer::enrolment::LEAVE_POOL_ROUTE;
use crate::peer::lease_observer::LeaseObserver;
use crate::peer::protocol::DELETE_NODE_ROUTE;
use crate::retry::{Retry, RetryError};

/// How long to keep asking the control planes to delete the Node.
const DELETE_NODE_TIMEOUT: Duration = Duration::from_secs(45);

/// Adds the removal of this host's etcd member and Node to `plan`, or a note that says why they stay.
///
/// `facts` reads the host's actual state, and `facts.expected` says what the host should be.
pub fn plan_leaving(facts: &Facts, plan: &mut RemovalPlan) -> Result<()> {
    let expected = &facts.expected;
    let name = &expected.name;
    let kubelet_node_name = Kubeconfig::read_for_kubelet()?.and_then(|kubeconfig| kubeconfig.node_name());

    // A cloned host, for example, lacks the node's address.
    if let Err(error) = facts.ensure_host_has_bundle_address() {
        plan.notes.push(format!(
            "Nothing is changed in the cluster, since this host may not be {name}: {}.",
            error.reason
        ));
        return Ok(());
    }

    if has_managed_etcd_member(expected) {
        let is_last_member = plan_member_removal(facts, plan)?;
        if is_last_member {
            return Ok(());
        }
    }

    if let Some(kubelet_node_name) = kubelet_node_name {
        plan_node_deletion(facts, &kubelet_node_name, plan);
    }
    if expected.is_pool_node() && files::exists(AGENT_CERT)? {
        let facts = facts.clone();
        plan.add_skippable(format!("free the place of {name} in its pool"), move || {
            leave_pool(&facts)
        });
    }
    Ok(())
}

fn plan_node_deletion(facts: &Facts, kubelet_node_name: &str, plan: &mut RemovalPlan) {
    let expected = &facts.expected;
    let name = &expected.name;
    if expected.has_bundle() && expected.has_joined() && kubelet_node_name == name {
        let facts = facts.clone();
        let description = format!("delete the Node {name}, unless it belongs to another host");
        plan.add_skippable(description, move || delete_node(&facts));
    } else {
        plan.notes.push(format!(
            "The Node {kubelet_node_name} stays in the cluster. Unless it belongs to another host, run \
             `joinwright-agent node remove {kubelet_node_name}` on a control plane."
        ));
    }
}

/// Asks a control plane to end this node's enrolment. If none does, that happens once the node has been silent for long.
fn leave_pool(facts: &Facts) -> Result<ChangeOutcome> {
    let result = match facts.expected.control_plane_agents() {
        Ok(control_planes) => control_planes.request_any(LEAVE_POOL_ROUTE, &()),
        Err(error) => Err(error.into()),
    };
    let reason = match result {
        Ok(()) => return Ok(ChangeOutcome::Done),
        Err(RetryError::Fatal(error)) => format!("{error:#}"),
        Err(RetryError::Transient(reason)) => reason,
    };
    Ok(ChangeOutcome::Skipped(format!(
        "No place in the pool was freed: {reason}"
    )))
}

/// Adds the removal of this host's etcd member to `plan`, if etcd lists one.
///
/// Returns whether that member is the last voter. The last voter cannot be removed, and resetting its host ends the
/// cluster.
fn plan_member_removal(facts: &Facts, plan: &mut RemovalPlan) -> Result<bool> {
    let stored_ids = match facts.etcd_data() {
        Ok(data) => data.stored_ids,
        Err(error) => return Err(cannot_leave_etcd(facts, &error.into())),
    };
    let (cluster, status) = match read_etcd_status(facts) {
        Ok(cluster_and_status) => cluster_and_status,
        // A host that has no etcd data can be reset without etcd's help.
        Err(_) if stored_ids.is_none() => return Ok(false),
        Err(error) => return Err(cannot_leave_etcd(facts, &error)),
    };

    let Some(local_member) = find_local_member(facts, &status, stored_ids) else {
        return Ok(false);
    };
    if !local_member.member.is_learner && status.voters().count() == 1 {
        plan.notes
            .push("This host has etcd's last member, so resetting it ends the cluster.".to_owned());
        return Ok(true);
    }
    plan.add_member_removal(cluster, &status, local_member)?;
    Ok(false)
}

/// Asks etcd for its members. Fails if it has no quorum, without which no member can be removed.
fn read_etcd_status(facts: &Facts) -> Result<(ManagedCluster, ClusterStatus)> {
    let cluster = facts.expected.etcd_cluster()?;
    let status = cluster.query_status()?;
    ensure!(status.has_quorum(), "etcd has no quorum");
    Ok((cluster, status))
}

/// Finds this host's etcd member. It must have this host's address. A voter must also match the ids in this host's etcd
/// data.
///
/// The data alone is not enough, because a cloned host has the original's data, though not its address.
fn find_local_member<'a>(
    facts: &Facts,
    status: &'a ClusterStatus,
    stored_ids: Option<StoredIds>,
) -> Option<&'a MemberStatus> {
    status.member_statuses.iter().find(|listed| {
        let member = &listed.member;
        let has_its_data =
            stored_ids.is_some_and(|ids| ids.member == member.id && Some(ids.cluster) == status.cluster_id);
        (has_its_data || member.is_learner)
            && parse_urls(&member.peer_urls)
                .iter()
                .any(|url| facts.is_on_this_host(url))
    })
}

/// Builds the error for a member that cannot be removed. It keeps the exit code of `cause`.
fn cannot_leave_etcd(facts: &Facts, cause: &anyhow::Error) -> anyhow::Error {
    let name = &facts.expected.name;
    let advice = numbered_steps(
        "To reset this host anyway:",
        [
            format!("On {name}, run `joinwright-agent reset --local`."),
            format!("On another control plane, run `joinwright-agent node remove {name}`."),
        ],
    );
    Exit::from_error(cause).error(format!(
        "nothing was changed, because this host's etcd member cannot be removed: {cause:#}\n{advice}"
    ))
}

/// Stops the kubelet, and asks the control planes' agents to delete the Node.
///
/// If the Node's lease is still being renewed after the kubelet has stopped, another host uses the same name, and the
/// Node stays.
fn delete_node(facts: &Facts) -> Result<ChangeOutcome> {
    exec::run("systemctl", &["stop", "kubelet.service"])?;

    let name = &facts.expected.name;
    let machine_id = facts.machine_ids()?.id.clone().unwrap_or_default();
    let mut lease_observer = LeaseObserver::default();
    let retry = Retry::within(DELETE_NODE_TIMEOUT)
        .every(Duration::from_secs(1))
        .quietly();
    let deletion = retry.run(|| {
        let replies = facts
            .expected
            .control_plane_agents()?
            .request(DELETE_NODE_ROUTE, &machine_id)?;
        // The `bool` says whether there was a Node to delete.
        lease_observer.granted_unless_name_in_use::<bool>(name, replies)
    });

    Ok(match deletion {
        Ok(_) => ChangeOutcome::Done,
        Err(RetryError::Fatal(error)) => {
            ChangeOutcome::Skipped(format!("The Node {name} stays in the cluster, because {error:#}."))
        }
        Err(RetryError::Transient(reason)) => ChangeOutcome::Skipped(format!(
            "The Node {name} stays in the cluster until you run `joinwright-agent node remove {name}` on a control \
             plane, because {reason}"
        )),
    })
}
