//! What a step needs from the rest of the cluster: that it can do without this node, and has gone first where it must.
//!
//! A node waits for these without its turn, because another node may need a turn to meet them.

use joinwright_model::join;
use joinwright_model::names::{EtcdMode, Role};
use joinwright_model::net::Endpoint;
use joinwright_model::plan::ClusterNode;
use joinwright_model::ports::API_SERVER;

use super::action::Action;
use super::context::Converge;
use super::refusals::etcd_versions;
use super::upgrade_rules;
use crate::etcd::cluster_status::{ClusterStatus, quorum_size};
use crate::facts::drift::config_maps;
use crate::facts::drift::versions::is_etcd_at;
use crate::facts::{FactResult, Facts};
use crate::kube::api::{self, nodes};
use crate::kube::client::ApiClient;
use crate::kube::kubeadm::Component;
use crate::peer::protocol::NodeUpdate;
use crate::retry::RetryError;

type FindReasonToWait = fn(&Facts) -> FactResult<Option<String>>;

/// Returns a transient error with the reason to wait, if there is one.
pub fn require(run: &Converge, facts: &Facts, action: Action) -> Result<(), RetryError> {
    let reason = match action {
        Action::SetLabelsAndTaints => {
            run.update_node(&NodeUpdate::ValidateSettings(facts.wanted_node_settings()?))?
                .reason
        }
        _ => find_reason_to_wait(facts, action).unwrap_or_else(|error| Some(error.reason)),
    };
    reason.map_or(Ok(()), |reason| Err(RetryError::Transient(reason)))?;
    if action == Action::UpgradeKubelet && facts.needs_drain_for_upgrade()? {
        if run.unfinished.backup(action).is_none()
            && let Ok(Some(failure)) = facts.kubelet_failure()
        {
            return Err(RetryError::Transient(format!(
                "the node cannot be drained while its kubelet is down: {failure}"
            )));
        }
        let reason = run.update_node(&NodeUpdate::ValidateDrain)?.reason;
        reason.map_or(Ok(()), |reason| Err(RetryError::Transient(reason)))?;
    }
    Ok(())
}

fn find_reason_to_wait(facts: &Facts, action: Action) -> FactResult<Option<String>> {
    let is_stacked = facts.expected.etcd.mode == EtcdMode::Stacked;
    let conditions: &[FindReasonToWait] = match action {
        Action::RestartEtcd | Action::UpgradeEtcd => &[etcd_needs_this_member],
        Action::ReplacePod(Component::Etcd) => &[etcd_needs_this_member, no_other_api_server_is_ready],
        Action::ReplacePod(_) => &[no_other_api_server_is_ready],
        Action::UpgradeControlPlane if is_stacked => &[
            own_api_server_is_not_ready,
            etcd_needs_this_member,
            no_other_api_server_is_ready,
        ],
        Action::UpgradeControlPlane => &[
            own_api_server_is_not_ready,
            etcd_is_not_upgraded,
            no_other_api_server_is_ready,
        ],
        Action::PrepareUpgrade | Action::UploadSettings | Action::ChangeKubeProxy | Action::ApplyAddons => {
            &[own_api_server_is_not_ready]
        }
        Action::UpgradeKubelet if !facts.expected.is_control_plane() => &[an_api_server_is_older],
        // A new kubelet may restart the static pods.
        Action::UpgradeKubelet if is_stacked => &[
            an_api_server_is_older,
            etcd_needs_this_member,
            no_other_api_server_is_ready,
        ],
        Action::UpgradeKubelet => &[an_api_server_is_older, no_other_api_server_is_ready],
        Action::RestartKubelet if !facts.expected.is_control_plane() => &[shared_settings_are_not_uploaded],
        _ => &[],
    };
    for condition in conditions {
        if let Some(reason) = condition(facts)? {
            return Ok(Some(reason));
        }
    }
    Ok(None)
}

fn etcd_needs_this_member(facts: &Facts) -> FactResult<Option<String>> {
    let status = facts.etcd_cluster_status()?;
    let own = facts.expected.require_plan()?.local_etcd_member();
    let own = own.and_then(|member| status.find_by_peer_url(&member.peer_url));
    let live_others = status
        .live_voters()
        .filter(|voter| own.is_none_or(|own| own.member.id != voter.member.id));
    if can_restart_member(&status, live_others.count()) {
        return Ok(None);
    }
    Ok(Some(format!(
        "etcd would have no quorum without this host's member: {}",
        join(status.voter_problems(), "; ")
    )))
}

/// With one or two voters, every restart interrupts etcd. It is allowed if all are live, since waiting gains nothing.
fn can_restart_member(status: &ClusterStatus, live_others: usize) -> bool {
    let voters = status.voters().count();
    live_others >= quorum_size(voters) || status.live_voters().count() == voters
}

fn etcd_is_not_upgraded(facts: &Facts) -> FactResult<Option<String>> {
    let plan = facts.expected.require_plan()?;
    if !facts.etcd_cluster_status()?.has_quorum() {
        return Ok(Some("etcd has no quorum".into()));
    }
    let members = etcd_versions(facts);
    if let Some(wanted) = plan.etcd.version
        && let Some(older) = members
            .iter()
            .find(|member| !is_etcd_at(**member, wanted) && !wanted.is_older_than(**member))
    {
        return Ok(Some(format!(
            "etcd goes first, and a member is still at {older}. Run `converge` on each etcd host"
        )));
    }
    Ok(upgrade_rules::check_etcd_is_new_enough(
        &members,
        plan.kubernetes.version,
    ))
}

/// Makes a client for one control plane's API server, with no load balancer in between.
fn client_for(facts: &Facts, control_plane: &ClusterNode) -> FactResult<ApiClient> {
    let endpoint = Endpoint::from_address(control_plane.addresses.primary(), API_SERVER);
    Ok(ApiClient {
        endpoint,
        credentials: facts.kubelet_credentials()?,
    })
}

/// Returns `None` if the control plane's API server is ready.
fn find_api_server_problem(facts: &Facts, control_plane: &ClusterNode) -> FactResult<Option<String>> {
    Ok(
        match client_for(facts, control_plane)?.call(api::get_failed_readiness_checks)? {
            Ok(failed_checks) => (!failed_checks.is_empty()).then(|| join(failed_checks, ", ")),
            Err(error) => Some(error.to_string()),
        },
    )
}

/// It takes a moment after a reboot.
pub fn own_api_server_is_not_ready(facts: &Facts) -> FactResult<Option<String>> {
    let problem = find_api_server_problem(facts, &facts.expected.require_plan()?.node)?;
    Ok(problem.map(|problem| format!("this host's API server is not ready: {problem}")))
}

fn no_other_api_server_is_ready(facts: &Facts) -> FactResult<Option<String>> {
    let mut problems = Vec::new();
    for peer in facts
        .expected
        .peers()
        .iter()
        .filter(|peer| peer.roles.has(Role::ControlPlane))
    {
        let Some(problem) = find_api_server_problem(facts, peer)? else {
            return Ok(None);
        };
        // One that has not joined yet is not waited for.
        let node = facts.read_as_admin("its Node cannot be read", async |client| {
            nodes::get_node(client, peer.name.as_str()).await
        })?;
        if node.is_some() {
            problems.push(format!("{}: {problem}", peer.name));
        }
    }
    Ok((!problems.is_empty()).then(|| format!("no other API server is ready to take over ({})", join(problems, "; "))))
}

/// A kubelet must never be newer than an API server. One that does not answer is not waited for.
fn an_api_server_is_older(facts: &Facts) -> FactResult<Option<String>> {
    let plan = facts.expected.require_plan()?;
    let mut clients = Vec::new();
    for control_plane in plan.control_planes() {
        clients.push((control_plane.name.to_string(), client_for(facts, control_plane)?));
    }
    clients.push((plan.kubernetes.endpoint.to_string(), facts.kubelet_client()?));
    let mut has_answer = false;
    for (name, client) in clients {
        let Some(version) = client
            .call(api::get_server_info)?
            .ok()
            .and_then(|server| server.version)
        else {
            continue;
        };
        if version < plan.kubernetes.version {
            return Ok(Some(format!(
                "the API servers go first, and {name} is still at {version}"
            )));
        }
        has_answer = true;
    }
    Ok((!has_answer).then(|| "no API server reports its version".to_owned()))
}

/// A control plane uploads the shared settings once its own kubelet works with them.
fn shared_settings_are_not_uploaded(facts: &Facts) -> FactResult<Option<String>> {
    if facts.expected.waiver("drift.settings").is_some() {
        return Ok(None);
    }
    let in_cluster = config_maps::compare_as_kubelet(facts)?.changed_settings;
    let on_host = &facts.kubelet_drift()?.changed_settings;
    Ok(in_cluster.iter().find(|path| on_host.contains(path)).map(|path| {
        format!("the control planes go first, and the cluster does not have this bundle's kubelet setting {path} yet")
    }))
}
