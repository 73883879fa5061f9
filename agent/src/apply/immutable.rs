//! Refuses a bundle that changes what this node can no longer change, or that drops a server which is still in use.

use anyhow::{Result, bail};
use futures_util::future::join_all;
use joinwright_model::immutable::{self, Conflict, Scope};
use joinwright_model::join;
use joinwright_model::names::{EtcdMode, Role, Roles};
use joinwright_model::plan::{EtcdMember, Peer, Plan};
use joinwright_model::ports::API_SERVER;

use super::Options;
use super::guard::Standing;
use crate::bundle::Bundle;
use crate::etcd::local::stored_in;
use crate::facts::Facts;
use crate::facts::expected::Expected;
use crate::host::network::probe::{Reach, probe};
use crate::host::{block_on, mounts};
use crate::kube::kubeadm::runs_control_plane;
use crate::peer::protocol::{ClusterView, NODES};

/// `installed` is the last bundle that was applied here, of any cluster. With `--force`, returns what that overrides.
pub fn refuse(
    bundle: &Bundle,
    installed: Option<&Bundle>,
    standing: &Standing,
    options: Options,
) -> Result<Vec<String>> {
    let plan = &bundle.manifest.plan;
    let installed = installed.filter(|old| old.manifest.plan.kubernetes.ca_hash == plan.kubernetes.ca_hash);
    let old_plan = installed.map(|old| &old.manifest.plan);
    let facts = Facts::new(Expected::from_bundle(installed.unwrap_or(bundle).clone(), None));
    let has_kubelet = standing
        .kubeconfig
        .as_ref()
        .is_some_and(|it| it.trusts(&plan.kubernetes.ca_hash));
    let name = plan.node.name.as_str();

    let mut reasons = Vec::new();
    for conflict in conflicts(plan, old_plan, has_kubelet, &facts)? {
        reasons.push(format!("{conflict}.\n    {}", conflict.how().replace("NAME", name)));
    }
    if let Some(old_plan) = old_plan.filter(|_| has_kubelet || standing.holds_etcd_data) {
        reasons.extend(dropped_servers(plan, old_plan, &facts)?);
    }
    if !reasons.is_empty() && !options.force {
        bail!(
            "nothing was changed, because {name} has joined:\n  - {}",
            join(reasons, "\n  - ")
        );
    }
    Ok(reasons
        .iter()
        .filter_map(|reason| Some(format!("--force overrides this: {}", reason.lines().next()?)))
        .collect())
}

/// A setting is refused only if the bundle changes it, and then by what is in effect on the host. So an edit that an
/// earlier bundle brought can be undone, and a change that was made properly by hand can be recorded.
fn conflicts(plan: &Plan, old_plan: Option<&Plan>, has_kubelet: bool, facts: &Facts) -> Result<Vec<Conflict>> {
    let old = old_plan.map(Plan::immutable_values).unwrap_or_default();
    let mut changed = plan.immutable_values();
    changed.retain(|key, value| match old.get(key) {
        Some(old) => old != value,
        // On a host with no bundle yet, whatever else differs is drift, which this bundle does not bring.
        None if old_plan.is_none() => key == immutable::ROLES || key == plan.data_dir_key(),
        None => immutable::default_of(key) != Some(value),
    });
    // A worker's kubelet may lag behind the control planes by several minor versions.
    if !plan.node.roles.has(Role::ControlPlane) {
        let is_refused = immutable::conflicts(&old, &changed)
            .iter()
            .any(|it| it.setting.key == immutable::KUBERNETES_VERSION);
        changed.retain(|key, _| key != immutable::KUBERNETES_VERSION || is_refused);
    }
    if changed.is_empty() {
        return Ok(Vec::new());
    }
    let data_dir = member_data_dir(plan, facts)?;
    if !has_kubelet && data_dir.is_none() {
        return Ok(Vec::new());
    }
    let mut in_effect = old;
    in_effect.extend(super::effective_values::values(facts));
    let roles = running_roles(plan, old_plan, has_kubelet, data_dir.is_some())?;
    in_effect.insert(immutable::ROLES.to_owned(), immutable::roles_value(&roles));
    if let Some(folder) = &data_dir {
        in_effect.insert(plan.data_dir_key().to_owned(), folder.clone());
    }
    let mut found = immutable::conflicts(&in_effect, &changed);
    found.retain(|conflict| match conflict.setting.scope {
        Scope::Kubelet => has_kubelet,
        Scope::EtcdMember => data_dir.is_some(),
        Scope::Locked | Scope::Cluster | Scope::Node => true,
    });
    Ok(found)
}

fn running_roles(plan: &Plan, old_plan: Option<&Plan>, has_kubelet: bool, is_member: bool) -> Result<Roles> {
    let old_roles = &old_plan.unwrap_or(plan).node.roles;
    let is_control_plane = has_kubelet && runs_control_plane()?;
    let is_worker = has_kubelet && (!is_control_plane || old_roles.has(Role::Worker));
    // A node whose member has been removed may keep the role, to join again, or drop it.
    let keeps_etcd_role = old_roles.has(Role::Etcd) && plan.node.roles.has(Role::Etcd);
    let has_etcd_role = plan.etcd.mode == EtcdMode::Systemd && (is_member || keeps_etcd_role);
    let roles = [
        (Role::ControlPlane, is_control_plane),
        (Role::Etcd, has_etcd_role),
        (Role::Worker, is_worker),
    ];
    Ok(roles
        .into_iter()
        .filter(|(_, runs)| *runs)
        .map(|(role, _)| role)
        .collect())
}

/// Where this host has the data of an etcd member that has not been removed.
fn member_data_dir(plan: &Plan, facts: &Facts) -> Result<Option<String>> {
    let installed = facts.expected.etcd.data_dir.as_ref().map(ToString::to_string);
    let planned = plan.etcd.data_dir.as_ref().map(ToString::to_string);
    if installed.is_none() && planned.is_none() {
        return Ok(None);
    }
    let configured = facts
        .etcd_settings()
        .ok()
        .and_then(|local| Some(local.as_ref()?.folders()?.data));
    for folder in [configured, installed, planned.clone()].into_iter().flatten() {
        let stored = match stored_in(&folder) {
            Ok(Some(stored)) => stored,
            // Data that cannot be read, or whose disk is not mounted, is data all the same.
            Err(_) => return Ok(Some(folder)),
            Ok(None) if Some(&folder) != planned.as_ref() && mounts::missing_under(&folder)?.is_some() => {
                return Ok(Some(folder));
            }
            Ok(None) => continue,
        };
        let roster = facts
            .roster()
            .ok()
            .filter(|roster| roster.has_quorum() && roster.cluster == Some(stored.cluster));
        let is_removed = roster.is_some_and(|roster| roster.seat(stored.member).is_none());
        return Ok((!is_removed).then_some(folder));
    }
    Ok(None)
}

/// etcd members and control planes that the bundle drops, and that still run. Their ports here would be closed to them.
fn dropped_servers(plan: &Plan, old_plan: &Plan, facts: &Facts) -> Result<Vec<String>> {
    let is_kept = |old: &EtcdMember| plan.etcd.members.iter().any(|member| member.peer_url == old.peer_url);
    let is_live = |member: &EtcdMember| {
        let answers = facts
            .etcd()
            .into_iter()
            .flatten()
            .any(|it| it.url == member.client_url && it.view.is_ok());
        answers
            && facts
                .roster()
                .map_or(true, |roster| roster.at(&member.peer_url).is_some())
    };
    // A node that no longer talks to etcd has no list to compare.
    let others = old_plan
        .etcd
        .members
        .iter()
        .filter(|member| member.node != old_plan.node.name && !plan.etcd.members.is_empty());
    let members: Vec<_> = others.filter(|member| !is_kept(member) && is_live(member)).collect();
    let mut reasons = Vec::new();
    for EtcdMember {
        name, node, peer_url, ..
    } in &members
    {
        reasons.push(format!(
            "the bundle drops {name} at {peer_url}, which is a live member of etcd.\n    Undo the edit, or first run \
             `joinwright-agent node remove {node}` on a control plane; for etcd alone, `joinwright-agent etcd remove {name}`."
        ));
    }

    let is_still_a_control_plane = |old: &Peer| {
        let new = plan.find(old.name.as_str());
        new.is_some_and(|new| new.roles.has(Role::ControlPlane) && new.addresses.primary() == old.addresses.primary())
    };
    let dropped: Vec<_> = (old_plan.peers.iter())
        .filter(|peer| peer.roles.has(Role::ControlPlane) && !is_still_a_control_plane(peer))
        .filter(|peer| members.iter().all(|member| member.node != peer.name))
        .collect();
    if dropped.is_empty() || facts.may_talk().is_err() {
        return Ok(reasons);
    }
    let probes = block_on(join_all(
        dropped
            .iter()
            .map(|peer| probe((peer.addresses.primary(), API_SERVER).into())),
    ))?;
    for (Peer { name, .. }, reach) in dropped.into_iter().zip(probes) {
        if reach == Reach::Open && may_still_be_a_node(name.as_str(), facts) {
            reasons.push(format!(
                "the bundle drops the control plane {name}, whose API server is running.\n    Undo the edit, or first run \
                 `joinwright-agent node remove {name}` on another control plane, and `joinwright-agent reset` on {name}."
            ));
        }
    }
    Ok(reasons)
}

fn may_still_be_a_node(name: &str, facts: &Facts) -> bool {
    if facts.expected.roles.only_worker() {
        // A control plane that has taken the same change no longer knows it.
        let Ok(control_planes) = facts.expected.control_planes() else {
            return false;
        };
        let views = control_planes.ask::<ClusterView>(NODES, &[name]);
        return views.is_ok_and(|views| views.iter().any(|view| !view.nodes.is_empty()));
    }
    // A host that only runs etcd cannot list the Nodes.
    facts
        .node_names()
        .map_or(true, |nodes| nodes.iter().any(|node| node == name))
}
