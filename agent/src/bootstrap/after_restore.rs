//! Brings a node that had joined into a cluster whose etcd was restored on another host. Its other pods keep running.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use joinwright_model::names::EtcdMode;
use joinwright_model::report::Phase;

use super::context::Bootstrap;
use super::result::Stage;
use crate::etcd::cluster_status::ClusterStatus;
use crate::etcd::data_dir::move_old_data_aside;
use crate::etcd::membership::join_executor::MemberJoin;
use crate::etcd::restore_marker::RestoreMarker;
use crate::etcd::{Id, Member};
use crate::facts::Facts;
use crate::facts::etcd::data_request::request_data_report;
use crate::host::progress::fail_point;
use crate::host::{exec, files};
use crate::kube::control_plane;
use crate::kube::kubeadm::Component;
use crate::retry::RetryError;

/// Returns the restore that this host's member has yet to join, or has not finished joining.
///
/// With `--repair`, the error is transient while no quorum answers, since the restore may still be running.
fn find_restore_to_join(bootstrap: &Bootstrap<'_>) -> Result<Option<RestoreMarker>, RetryError> {
    let Some(own_member) = bootstrap.plan().local_etcd_member() else {
        return Ok(None);
    };
    let facts = bootstrap.post_join_facts();
    // Data that cannot be read is no use to any cluster.
    let stored_ids = facts.etcd_data().ok().and_then(|data| data.stored_ids);
    let has_systemd_data = bootstrap.plan().etcd.mode == EtcdMode::Systemd && stored_ids.is_some();
    if bootstrap.unfinished_operations.etcd.is_some() || !(has_systemd_data || bootstrap.is_fully_joined()?) {
        return Ok(None);
    }

    let (marker, cluster) = match (facts.etcd_restore(), facts.etcd_cluster_status()) {
        (Ok(Some(marker)), Ok(cluster)) => (marker, cluster),
        (Ok(None), Ok(cluster)) if cluster.has_quorum() => {
            if bootstrap.options.may_repair && cluster.find_by_peer_url(&own_member.peer_url).is_none() {
                require_no_running_restore(&facts, &cluster)?;
            }
            return Ok(None);
        }
        // With the JSON gateway off, no restore can be seen.
        (_, Err(_)) if is_gateway_off(&facts) => return Ok(None),
        _ if !bootstrap.options.may_repair => return Ok(None),
        _ => {
            let reason = "etcd has no quorum, or has split. See `joinwright-agent etcd status`";
            return Err(RetryError::Transient(reason.to_owned()));
        }
    };
    let has_restored_data = stored_ids.is_some_and(|ids| ids.cluster == marker.cluster_id);
    let needs_join = match cluster.find_by_peer_url(&own_member.peer_url) {
        Some(listed) => listed.member.is_learner || (bootstrap.options.may_repair && lacks_last_step(&facts)),
        // With the restored cluster's data, this is a member that was removed on purpose.
        None => !has_restored_data,
    };
    if !needs_join {
        return Ok(None);
    }
    if let Some(ids) = stored_ids {
        require_older_data(&facts, ids.cluster, marker)?;
    }
    Ok(Some(marker.clone()))
}

/// A restored member has a quorum before it has its marker.
fn require_no_running_restore(facts: &Facts, cluster: &ClusterStatus) -> Result<(), RetryError> {
    let is_restoring = |member: &&Member| request_data_report(facts, member).is_ok_and(|report| report.is_restoring);
    match cluster.members().find(is_restoring) {
        Some(member) => Err(RetryError::Transient(format!(
            "the restore on {} has not finished",
            member.name
        ))),
        None => Ok(()),
    }
}

fn is_gateway_off(facts: &Facts) -> bool {
    let statuses = facts.etcd_endpoint_statuses().unwrap_or_default();
    statuses.iter().any(|(_, status)| status.gateway_error.is_some())
}

/// Whether a member under systemd still has the list of members with which it joined.
fn lacks_last_step(facts: &Facts) -> bool {
    let state = facts.etcd_member_control().and_then(|member| member.read_state());
    state.is_ok_and(|state| {
        let has_join_list = state
            .initial_cluster_override
            .as_ref()
            .is_some_and(|list| *list != state.self_only_initial_cluster());
        !state.is_static_pod && has_join_list
    })
}

/// Fails if this host's data is from a later restore than `running`, whose cluster is then the outdated one.
fn require_older_data(facts: &Facts, own_cluster: Id, running: &RestoreMarker) -> Result<()> {
    let database = facts.etcd_data()?.dirs.database_file();
    if let Ok(Some(own)) = RestoreMarker::read_from_database(Path::new(&database), own_cluster)
        && own.restored_at > running.restored_at
    {
        bail!(
            "{own}, and this host has that data. But the members that have a quorum are from the earlier restore at \
             {}. Start the later cluster's members, and run this command on the others",
            running.restored_at
        );
    }
    Ok(())
}

/// Lists what [`join_restored_etcd`] would change.
pub fn list_changes(bootstrap: &Bootstrap<'_>) -> Option<String> {
    let marker = find_restore_to_join(bootstrap).ok()??;
    Some(format!(
        "move this host's etcd data aside, and join the restored cluster: {marker}"
    ))
}

/// Replaces this host's member with a new one in the restored cluster, if it is not part of that yet.
pub fn join_restored_etcd(bootstrap: &mut Bootstrap<'_>) -> Result<()> {
    let Some(marker) = bootstrap.retry(|bootstrap| find_restore_to_join(bootstrap))? else {
        return Ok(());
    };
    ensure!(
        bootstrap.options.may_repair,
        "{marker}, and this host's member has not joined it. Run `bootstrap` again with --repair, which moves the old \
         data aside"
    );
    bootstrap.enter_stage(Stage::Etcd)?;
    let facts = bootstrap.post_join_facts();
    let member = facts.etcd_member_control()?;
    // Stop at once, and not only when it is this member's turn to join, so that it serves no more old data.
    let stored_cluster = member.dirs().read_stored_ids().ok().flatten().map(|ids| ids.cluster);
    if stored_cluster != Some(marker.cluster_id) {
        member.disable_and_stop()?;
        bootstrap.record_change(format!("stopped this host's member, because {marker}"));
        fail_point("etcd stopped");
        // Stopping a stacked member restarts the control plane anyway.
        if bootstrap.plan().etcd.mode == EtcdMode::Systemd && files::exists(&Component::ApiServer.manifest_path())? {
            control_plane::restart(&facts.expected.name, facts.runtime_socket()?)?;
            bootstrap.record_change("restarted the control plane");
        }
        for path in move_old_data_aside(member.dirs())? {
            bootstrap.record_change(format!("moved the old data to {path}"));
        }
    }

    let cluster = bootstrap.expected(Phase::PostJoin).etcd_cluster()?;
    let mut join = MemberJoin::of_member(&cluster, member, bootstrap.options.may_repair);
    let join_result = join.run(bootstrap.time_left());
    bootstrap.result.changes.append(&mut join.changes);
    join_result?;
    bootstrap.retry(
        |bootstrap| match bootstrap.post_join_facts().describe_old_members_of_api_server() {
            Some(reason) => Err(RetryError::Transient(reason)),
            None => Ok(()),
        },
    )
}

/// With `--repair`, restarts the kubelet if the cluster has no Node for it, as when it joined after the snapshot. A
/// kubelet registers only when it starts.
pub fn register_missing_node(bootstrap: &mut Bootstrap<'_>) -> Result<()> {
    if !bootstrap.options.may_repair || !bootstrap.plan().node.roles.runs_kubelet() {
        return Ok(());
    }
    let is_missing = bootstrap.retry(|bootstrap| {
        let facts = bootstrap.post_join_facts();
        let unreadable = |reason: String| RetryError::Transient(format!("the Node cannot be read: {reason}"));
        let node = facts.own_node().map_err(|error| unreadable(error.reason))?;
        Ok(node.as_ref().map_err(|error| unreadable(error.to_string()))?.is_none())
    })?;
    if is_missing {
        exec::run("systemctl", &["restart", "kubelet.service"])?;
        bootstrap.record_change("restarted the kubelet, so that it registers its Node again");
    }
    Ok(())
}
