//! Refuses a plan before anything is changed: one that changes an immutable setting, or an upgrade that cannot work.

use anyhow::{Result, bail};
use joinwright_model::immutable::{self, ImmutableSetting};
use joinwright_model::names::EtcdMode;
use joinwright_model::report::{Phase, Status};
use joinwright_model::versions::Version;

use super::action::Action;
use super::context::Converge;
use super::plan::ConvergePlan;
use super::{adoption, upgrade_rules};
use crate::apply::packages::{PackageUpgrade, read_version};
use crate::checks::{self, runner};
use crate::etcd::cluster_status::bullet_list;
use crate::facts::Facts;
use crate::facts::drift::config_maps::{configured_version, find_immutable_setting};
use crate::facts::drift::versions::Program;
use crate::facts::expected::ExpectedState;
use crate::kube::api::nodes;
use crate::kube::kubeadm::Component;
use crate::kube::manifest_diff::{command, flags};

/// The checks whose result depends on the version of Kubernetes that the host is to run.
const HOST_CHECKS: [&str; 5] = [
    "host.programs",
    "kernel.cgroups",
    "kernel.config",
    "kernel.version",
    "runtime.containerd-release",
];

/// The flags in which kubeadm puts an immutable setting.
const IMMUTABLE_FLAGS: [(&str, &str); 6] = [
    ("--cluster-cidr", "network.podSubnet"),
    ("--data-dir", immutable::STACKED_ETCD_DATA_DIR),
    ("--etcd-prefix", immutable::ETCD_PREFIX),
    ("--name", immutable::ETCD_NAME),
    ("--service-cluster-ip-range", "network.serviceSubnet"),
    ("--wal-dir", immutable::STACKED_ETCD_WAL_DIR),
];

/// The reasons why the cluster cannot take a bundle, as opposed to one that is merely outdated.
#[derive(Debug, thiserror::Error)]
#[error("the bundle cannot be brought into effect:{}", bullet_list(.0))]
pub struct Refused(Vec<String>);

/// Fails with every reason to refuse. Adds to the plan's notes what only deserves a warning.
pub fn check(run: &Converge, facts: &Facts, plan: &mut ConvergePlan) -> Result<()> {
    if let Some(reason) = find_newer_control_plane(facts).or_else(|| find_downgrade(run, facts, plan)) {
        bail!(reason);
    }
    let mut refusals = find_immutable_changes(facts, plan);
    refusals.extend(adoption::check(run.plan(), facts, plan));
    if plan.has(Action::UpgradeControlPlane) || plan.has(Action::UpgradeKubelet) {
        refusals.extend(check_kubernetes_upgrade(run, facts, plan));
    }
    if plan.has(Action::UpgradeEtcd) {
        refusals.extend(
            PackageUpgrade::plan(&run.bundle, &["etcd"])
                .err()
                .map(|error| error.to_string()),
        );
        if let Some(version) = run.plan().etcd.version {
            refusals.extend(upgrade_rules::check_etcd_path(&etcd_versions(facts), version.minor));
        }
    }
    if !refusals.is_empty() {
        bail!(Refused(refusals));
    }
    Ok(())
}

/// Returns the versions of the etcd members that answer.
pub fn etcd_versions(facts: &Facts) -> Vec<Version> {
    let statuses = facts.etcd_endpoint_statuses().unwrap_or_default();
    statuses
        .iter()
        .filter_map(|(_, status)| Version::find_in(&status.version))
        .collect()
}

/// `apply` compares a bundle with the previous one. This also finds a difference that was there from the start, as on
/// an adopted cluster, or that `apply --force` has let in.
fn find_immutable_changes(facts: &Facts, plan: &ConvergePlan) -> Vec<String> {
    let mut settings: Vec<&ImmutableSetting> = Vec::new();
    let mut refusals = Vec::new();
    if plan.has(Action::UploadSettings) || plan.has(Action::UpgradeControlPlane) {
        settings.extend(
            facts
                .config_map_drift()
                .into_iter()
                .flatten()
                .filter_map(|drift| drift.find_immutable_setting()),
        );
    }
    if (plan.has(Action::RestartKubelet) || plan.has(Action::UpgradeKubelet))
        && let Ok(drift) = facts.kubelet_drift()
    {
        let paths = drift.changed_settings.iter();
        settings.extend(paths.filter_map(|path| find_immutable_setting("KubeletConfiguration", path)));
        if drift
            .differences
            .iter()
            .any(|difference| difference.contains("--root-dir"))
        {
            refusals.push(
                "the kubelet's --root-dir cannot change, because the pods' volumes are there. In `kubeletExtraArgs`, \
                 set it to the value that is in effect"
                    .to_owned(),
            );
        }
    }
    // With the waiver, a pod is only restarted, and keeps its manifest.
    let writes_manifests = facts.expected.waiver("drift.control-plane").is_none();
    if writes_manifests
        && plan
            .steps
            .iter()
            .any(|step| matches!(step.action, Action::ReplacePod(_)))
    {
        for pod in facts.static_pod_drift().into_iter().flatten() {
            let wanted = flags(&command(&pod.wanted));
            let current = flags(&command(&pod.current));
            let changed = IMMUTABLE_FLAGS
                .iter()
                .filter(|(flag, _)| wanted.get(*flag) != current.get(*flag));
            settings.extend(changed.filter_map(|(_, key)| immutable::find_setting(key)));
        }
    }
    if (writes_manifests && plan.has(Action::ReplacePod(Component::ApiServer))) || plan.has(Action::UpgradeControlPlane)
    {
        let current = Component::ApiServer
            .read_manifest()
            .map(|manifest| flags(&command(&manifest)))
            .unwrap_or_default();
        let wanted = facts.expected.plan_from_bundle().map(|plan| &plan.immutable);
        let wanted = |key| wanted.and_then(|values| values.get(key)).map(String::as_str);
        if current.contains_key("--encryption-provider-config")
            && wanted(immutable::ENCRYPTION_PROVIDER_CONFIG) == Some(immutable::UNSET)
        {
            refusals.push(
                "the API server would lose --encryption-provider-config, and could not read the Secrets that are \
                 stored encrypted. Put that flag in the cluster file, or decrypt the Secrets and remove it from the \
                 manifest yourself"
                    .to_owned(),
            );
        }
        let prefix = current
            .get("--etcd-prefix")
            .and_then(|values| values.last())
            .map(String::as_str);
        if wanted(immutable::ETCD_PREFIX)
            .is_some_and(|wanted| Some(wanted) != prefix.or(immutable::default_value(immutable::ETCD_PREFIX)))
        {
            settings.extend(immutable::find_setting(immutable::ETCD_PREFIX));
        }
    }
    settings.sort_by_key(|setting| setting.key);
    settings.dedup();
    for ImmutableSetting { key, reason, .. } in settings {
        refusals.push(format!(
            "{key} cannot change: {reason}. In the cluster file, set it to the value that is in effect"
        ));
    }
    refusals
}

/// An older bundle would take a control plane, or the cluster's ConfigMaps, back to its own version.
fn find_newer_control_plane(facts: &Facts) -> Option<String> {
    if !facts.expected.is_control_plane() {
        return None;
    }
    let wanted = facts.expected.version?;
    let pods = facts.version_drift().into_iter().flatten();
    let pods = pods
        .filter(|drift| matches!(drift.program, Program::StaticPod(_)))
        .map(|drift| drift.running);
    let configured = facts
        .config_map_drift()
        .ok()
        .and_then(|drift| configured_version(&drift.first()?.live));
    let newest = pods.chain(configured).max().filter(|newest| *newest > wanted)?;
    Some(format!(
        "the cluster is at {newest}, and this bundle has {wanted}. Use a bundle whose `kubernetes.version` is {newest}"
    ))
}

/// An interrupted upgrade is repeated with the bundle's version, which may have been lowered since.
fn find_downgrade(run: &Converge, facts: &Facts, plan: &ConvergePlan) -> Option<String> {
    let node = run.plan();
    let installed_kubelet = facts.kubelet_version().ok().copied().flatten();
    let upgrades = [
        (
            Action::UpgradeKubelet,
            "kubernetes.version",
            installed_kubelet,
            Some(node.kubernetes.version.minor),
        ),
        (
            Action::UpgradeEtcd,
            "etcd.version",
            read_version("etcd"),
            node.etcd.version.map(|version| version.minor),
        ),
    ];
    upgrades.into_iter().find_map(|(action, key, installed, wanted_minor)| {
        let installed = installed?;
        (plan.has(action) && installed.minor > wanted_minor?).then(|| {
            format!("an earlier run has installed {installed}, and that cannot be undone. Set `{key}` to it again")
        })
    })
}

fn check_kubernetes_upgrade(run: &Converge, facts: &Facts, plan: &mut ConvergePlan) -> Vec<String> {
    let node = run.plan();
    let target = node.kubernetes.version;
    let mut refusals = Vec::new();
    refusals.extend(
        PackageUpgrade::plan(&run.bundle, &["kubeadm", "kubelet"])
            .err()
            .map(|error| error.to_string()),
    );
    if let Ok(running) = facts.running_kubelet_version() {
        refusals.extend(upgrade_rules::check_own_kubelet(running, target));
    }
    refusals.extend(upgrade_rules::check_kubelet_flags(
        node.kubernetes.kubelet_extra_args.keys(),
        target,
    ));

    if plan.has(Action::UpgradeControlPlane) {
        match facts.read_as_admin("the Nodes cannot be listed", nodes::list_rows) {
            Ok(rows) => refusals.extend(upgrade_rules::check_skew(&rows, target)),
            Err(error) => plan.unknown.push(error.reason),
        }
        // With `etcd.version`, the members are upgraded first.
        if node.etcd.mode != EtcdMode::Stacked && node.etcd.version.is_none() {
            refusals.extend(upgrade_rules::check_etcd_is_new_enough(&etcd_versions(facts), target));
        }
    }

    // Before the join, these checks judge the host by the bundle's version and not by the kubelet's.
    let new_host = Facts::new(ExpectedState::from_bundle(run.bundle.clone(), Some(Phase::PreJoin)));
    let host_checks: Vec<_> = checks::all().filter(|check| check.matches_any(&HOST_CHECKS)).collect();
    for finding in runner::run_checks(&new_host, &host_checks).findings {
        let text = format!(
            "For Kubernetes {target}, {}: {}. {}",
            finding.id,
            finding.summary,
            finding.advice.unwrap_or_default()
        );
        match finding.status {
            Status::Fail => refusals.push(text),
            Status::Warn | Status::Unknown => plan.notes.push(text),
            Status::Pass | Status::Skip => {}
        }
    }
    refusals
}
