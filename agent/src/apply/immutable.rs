//! Refuses a bundle that a joined node cannot take: one that changes an immutable setting, or that drops a running etcd
//! member, a control plane or a pool's node.
//!
//! A setting is *immutable* if it cannot simply be changed once the node has joined, such as the cluster's DNS domain.
//! `joinwright_model::immutable` lists them. A `Plan` is the node's desired state, as a bundle describes it.

use anyhow::{Result, bail};
use joinwright_model::immutable::{self, Conflict, ImmutableValues, Scope};
use joinwright_model::names::{EtcdMode, Role, Roles};
use joinwright_model::plan::Plan;

use super::join_state::LocalJoinState;
use super::options::ApplyOptions;
use super::{dropped_pool_nodes, dropped_servers, effective_values};
use crate::bundle::Bundle;
use crate::etcd::local::read_stored_ids_in;
use crate::etcd::wal::StoredIds;
use crate::facts::Facts;
use crate::facts::expected::ExpectedState;
use crate::host::mounts;
use crate::kube::kubeadm::runs_control_plane;

/// Fails if `bundle` has a change that this node cannot take. With `--force`, returns a note for each such change
/// instead.
///
/// `installed` is the last bundle that was applied on this host. It is ignored if it is for another cluster.
pub fn refuse_unsafe_changes(
    bundle: &Bundle,
    installed: Option<&Bundle>,
    join_state: &LocalJoinState,
    options: ApplyOptions,
) -> Result<Vec<String>> {
    let refusals = find_refusals(bundle, installed, join_state)?;
    if !refusals.is_empty() && !options.force {
        let name = &bundle.manifest.plan.node.name;
        bail!(
            "nothing was changed, because {name} has joined:{}",
            format_as_list(&refusals)
        );
    }

    let problems = refusals.iter().filter_map(|refusal| refusal.lines().next());
    Ok(problems
        .map(|problem| format!("--force overrides this: {problem}"))
        .collect())
}

/// Formats each refusal as an item of a list, with its lines of advice indented below it.
fn format_as_list(refusals: &[String]) -> String {
    let mut list = String::new();
    for refusal in refusals {
        list += "\n  - ";
        list += &refusal.replace('\n', "\n    ");
    }
    list
}

/// Returns the reasons to refuse. In each, the first line is the problem, and the other lines are advice.
fn find_refusals(bundle: &Bundle, installed: Option<&Bundle>, join_state: &LocalJoinState) -> Result<Vec<String>> {
    let plan = &bundle.manifest.plan;
    let ca_hash = &plan.kubernetes.ca_hash;
    let installed = installed.filter(|installed| installed.manifest.plan.kubernetes.ca_hash == *ca_hash);
    let old_plan = installed.map(|installed| &installed.manifest.plan);
    // The host is inspected with the settings that it runs with now, which are the installed bundle's.
    let current_bundle = installed.unwrap_or(bundle).clone();
    let phase_override = None;
    let facts = Facts::new(ExpectedState::from_bundle(current_bundle, phase_override));
    let is_kubelet_in_cluster = join_state
        .kubeconfig
        .as_ref()
        .is_some_and(|kubeconfig| kubeconfig.trusts_ca(ca_hash));

    let mut refusals = Vec::new();
    for conflict in find_conflicts(plan, old_plan, is_kubelet_in_cluster, &facts)? {
        let advice = conflict.advice().replace("NAME", plan.node.name.as_str());
        refusals.push(format!("{conflict}.\n{advice}"));
    }
    if let Some(old_plan) = old_plan
        && (is_kubelet_in_cluster || join_state.holds_etcd_data)
    {
        refusals.extend(dropped_servers::find_refusals(plan, old_plan, &facts)?);
        refusals.extend(dropped_pool_nodes::find_refusal(plan, old_plan, &facts));
    }
    Ok(refusals)
}

/// Returns the changes to immutable settings that are refused.
///
/// Only the settings that the bundle changes are considered, and their new values are compared with those in effect on
/// the host. So a bundle may undo an earlier edit that never took effect, or catch up with a change that the
/// administrator made by hand.
fn find_conflicts(
    plan: &Plan,
    old_plan: Option<&Plan>,
    is_kubelet_in_cluster: bool,
    facts: &Facts,
) -> Result<Vec<Conflict>> {
    let old_values = old_plan.map(Plan::immutable_values);
    let changed_values = find_changed_values(plan, old_values.as_ref());
    if changed_values.is_empty() {
        return Ok(Vec::new());
    }
    let member_data_dir = find_member_data_dir(plan, facts)?;
    let is_etcd_member = member_data_dir.is_some();
    if !is_kubelet_in_cluster && !is_etcd_member {
        return Ok(Vec::new());
    }

    // A setting that cannot be read from the host is taken to have the installed bundle's value.
    let mut current_values = old_values.unwrap_or_default();
    current_values.extend(effective_values::read(facts));
    let roles = current_roles(plan, old_plan, is_kubelet_in_cluster, is_etcd_member)?;
    current_values.insert(immutable::ROLES.to_owned(), immutable::roles_value(&roles));
    if let Some(data_dir) = member_data_dir {
        current_values.insert(plan.etcd_data_dir_setting_key().to_owned(), data_dir);
    }

    let mut conflicts = immutable::find_conflicts(&current_values, &changed_values);
    conflicts.retain(|conflict| match conflict.setting.scope {
        Scope::Kubelet => is_kubelet_in_cluster,
        Scope::EtcdMember => is_etcd_member,
        Scope::FixedAtFirstRender | Scope::Cluster | Scope::Node => true,
    });
    Ok(conflicts)
}

/// Returns the immutable settings that the bundle changes, with their new values. `old_values` are those of the
/// installed bundle, if there is one.
fn find_changed_values(plan: &Plan, old_values: Option<&ImmutableValues>) -> ImmutableValues {
    let mut changed_values = plan.immutable_values();
    match old_values {
        Some(old_values) => changed_values.retain(|key, new_value| match old_values.get(key) {
            Some(old_value) => old_value != new_value,
            None => immutable::default_value(key) != Some(new_value),
        }),
        // On a host with no bundle yet, only the roles and etcd's data directory are compared. Any other difference was
        // there before, and is not caused by this bundle.
        None => changed_values.retain(|key, _| key == immutable::ROLES || key == plan.etcd_data_dir_setting_key()),
    }

    // A worker's kubelet may lag several minor versions behind the bundle. So on a worker, the new version is compared
    // with the kubelet's only if the step from the installed bundle's version is not allowed.
    if !plan.node.roles.has(Role::ControlPlane) {
        let is_version_step_refused = old_values.is_some_and(|old_values| {
            immutable::find_conflicts(old_values, &changed_values)
                .iter()
                .any(|conflict| conflict.setting.key == immutable::KUBERNETES_VERSION)
        });
        if !is_version_step_refused {
            changed_values.remove(immutable::KUBERNETES_VERSION);
        }
    }
    changed_values
}

/// Returns the roles that the node has, judged by what runs on the host.
fn current_roles(
    plan: &Plan,
    old_plan: Option<&Plan>,
    is_kubelet_in_cluster: bool,
    is_etcd_member: bool,
) -> Result<Roles> {
    let old_roles = &old_plan.unwrap_or(plan).node.roles;
    let is_control_plane = is_kubelet_in_cluster && runs_control_plane()?;
    // A node whose etcd member has been removed may keep the role, to join etcd again, or may drop it.
    let keeps_etcd_role = old_roles.has(Role::Etcd) && plan.node.roles.has(Role::Etcd);

    let mut roles = Vec::new();
    if is_control_plane {
        roles.push(Role::ControlPlane);
    }
    if plan.etcd.mode == EtcdMode::Systemd && (is_etcd_member || keeps_etcd_role) {
        roles.push(Role::Etcd);
    }
    if is_kubelet_in_cluster && (!is_control_plane || old_roles.has(Role::Worker)) {
        roles.push(Role::Worker);
    }
    Ok(roles.into_iter().collect())
}

/// Returns the directory in which this host has an etcd member's data, unless that member has been removed from etcd.
///
/// It tries the directory in etcd's own configuration, then the installed bundle's, and then the new bundle's.
fn find_member_data_dir(plan: &Plan, facts: &Facts) -> Result<Option<String>> {
    let installed_dir = facts.expected.etcd.data_dir.as_ref().map(ToString::to_string);
    let new_dir = plan.etcd.data_dir.as_ref().map(ToString::to_string);
    if installed_dir.is_none() && new_dir.is_none() {
        return Ok(None);
    }

    let mut candidates = Vec::new();
    if let Ok(Some(member)) = facts.etcd_settings()
        && let Some(configured_dirs) = member.data_dirs()
    {
        candidates.push(configured_dirs.data);
    }
    candidates.extend(installed_dir);
    candidates.extend(new_dir.clone());

    for data_dir in candidates {
        // A directory that cannot be read may have data.
        let Ok(stored_ids) = read_stored_ids_in(&data_dir) else {
            return Ok(Some(data_dir));
        };
        if let Some(stored_ids) = stored_ids {
            if is_removed_from_etcd(&stored_ids, facts) {
                return Ok(None);
            }
            return Ok(Some(data_dir));
        }
        // An old directory may also have data if its disk is not mounted.
        let is_new_dir = Some(&data_dir) == new_dir.as_ref();
        if !is_new_dir && mounts::reason_data_may_be_hidden(&data_dir)?.is_some() {
            return Ok(Some(data_dir));
        }
    }
    Ok(None)
}

/// Whether the member with these ids has been removed: its etcd cluster has a quorum, and does not list it.
fn is_removed_from_etcd(stored_ids: &StoredIds, facts: &Facts) -> bool {
    let Ok(status) = facts.etcd_cluster_status() else {
        return false;
    };
    status.has_quorum()
        && status.cluster_id == Some(stored_ids.cluster)
        && status.find_by_id(stored_ids.member).is_none()
}
