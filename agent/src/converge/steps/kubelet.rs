//! Writes the kubelet's settings and restarts it, and drains the node and upgrades it.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use joinwright_model::names::Role;

use super::upgrade::{KubeadmUpgrade, run_kubeadm_upgrade, wait_for_pods};
use crate::apply::packages::PackageUpgrade;
use crate::converge::action::Action;
use crate::converge::context::Converge;
use crate::converge::health::{self, KubeletExpectation};
use crate::converge::unfinished::Backup;
use crate::facts::Facts;
use crate::facts::unit_failures::read_runtime_files;
use crate::host::file_state::FileState;
use crate::host::files;
use crate::host::progress::{fail_point, report_progress};
use crate::host::systemd::Unit;
use crate::kube::json::to_yaml;
use crate::kube::kubeadm::{KUBELET_CONFIG, KUBELET_FLAGS};
use crate::kube::kubelet_flags;
use crate::peer::protocol::NodeUpdate;
use crate::retry::{Retry, RetryError};

const UNIT: &str = "kubelet.service";
const CONTAINERD_UNIT: &str = "containerd.service";

/// The node is as it was, so this does not stop the other nodes.
#[derive(Debug, thiserror::Error)]
#[error("the node was not drained in time, and is back in service: {0}")]
pub struct DrainTimedOut(String);

/// The pods keep running.
pub fn restart(run: &mut Converge) -> Result<()> {
    let facts = run.facts();
    let expectation = KubeletExpectation::before(run, Action::RestartKubelet);
    let backup = Backup::of([KUBELET_CONFIG, KUBELET_FLAGS])?
        .with_readiness(expectation.was_ready)
        .with_replaced_files(&facts.kubelet_drift()?.user_files, uptime(&facts, UNIT)?)?;
    let restart = |run: &Converge| expectation.wait(run, health::restart_unit(UNIT)?);
    let change = |run: &Converge| {
        write_settings(&facts)?;
        fail_point("in RestartKubelet");
        restart(run)
    };
    run.change_or_undo(Action::RestartKubelet, backup, change, restart)
}

/// The pods keep running.
pub fn restart_containerd(run: &mut Converge) -> Result<()> {
    let facts = run.facts();
    let expectation = KubeletExpectation::before(run, Action::RestartContainerd);
    let uptime = uptime(&facts, CONTAINERD_UNIT)?;
    let backup = Backup::default()
        .with_readiness(expectation.was_ready)
        .with_replaced_files(&facts.containerd_files()?, uptime)?;
    let restart = |run: &Converge| {
        let since = health::restart_unit(CONTAINERD_UNIT)?;
        health::wait(|| {
            health::require_running_unit(CONTAINERD_UNIT, since, read_runtime_files)?;
            run.facts().runtime().map(drop).map_err(health::transient)
        })?;
        expectation.wait(run, health::restart_unit(UNIT)?)
    };
    run.change_or_undo(Action::RestartContainerd, backup, restart, restart)
}

fn uptime(facts: &Facts, unit: &str) -> Result<Duration> {
    Ok(facts.units()?.get(unit).and_then(Unit::time_active).unwrap_or_default())
}

fn write_settings(facts: &Facts) -> Result<()> {
    let write = |path: &str, text: String| {
        FileState::read(path)?
            .with_content(text.into_bytes())
            .write(Path::new(path))
    };
    let drift = facts.kubelet_drift()?;
    if !drift.changed_settings.is_empty() && drift.config_path == KUBELET_CONFIG {
        write(KUBELET_CONFIG, to_yaml(&drift.wanted_config))?;
    }
    let flags_file = files::read_text(KUBELET_FLAGS)?.unwrap_or_default();
    let plan = facts.expected.require_plan()?;
    if !kubelet_flags::compare(&flags_file, plan).is_empty() {
        write(KUBELET_FLAGS, kubelet_flags::rewrite(&flags_file, plan))?;
    }
    Ok(())
}

/// This is not undone once the package is installed, because a kubelet cannot be downgraded in place. The Node then
/// stays cordoned.
pub fn upgrade(run: &mut Converge) -> Result<()> {
    let facts = run.facts();
    let bundle = run.bundle.clone();
    let version = run.plan().kubernetes.version;
    let package_upgrade = PackageUpgrade::plan(&bundle, &["kubelet", "kubectl"])?;
    let packages = package_upgrade.find_packages()?;
    if facts.needs_drain_for_upgrade()? {
        drain(run)?;
    }

    let mut expectation = KubeletExpectation::before(run, Action::UpgradeKubelet);
    expectation.version = Some(version);
    run.unfinished.begin(
        Action::UpgradeKubelet,
        Backup::of([KUBELET_CONFIG, KUBELET_FLAGS])?.with_readiness(expectation.was_ready),
    )?;
    // kubeadm removes the flags that the new kubelet refuses. On a control plane, it has already run.
    if !run.plan().node.roles.has(Role::ControlPlane) {
        run_kubeadm_upgrade(run, KubeadmUpgrade::Node)?;
    }
    let facts = run.facts();
    if facts.expected.waiver("drift.kubelet").is_none() {
        write_settings(&facts)?;
    }
    package_upgrade.install(&packages)?;
    fail_point("in UpgradeKubelet");
    expectation.wait(run, health::restart_unit(UNIT)?)?;
    // A new kubelet may restart the static pods.
    if run.plan().node.roles.has(Role::ControlPlane) {
        wait_for_pods(run)?;
    }
    run.unfinished.finish(Action::UpgradeKubelet)
}

fn drain(run: &Converge) -> Result<()> {
    report_progress("draining the node");
    let mut remaining_pods = None;
    let result = Retry::until(run.deadline).run(|| {
        let progress = run.update_node(&NodeUpdate::Drain(remaining_pods.clone()))?;
        fail_point("in Drain");
        remaining_pods = progress.remaining_pods;
        progress
            .reason
            .map_or(Ok(()), |reason| Err(RetryError::Transient(reason)))
    });
    match result {
        Ok(()) => Ok(()),
        Err(RetryError::Fatal(error)) => Err(error),
        Err(RetryError::Transient(reason)) => {
            super::update_node(run, &NodeUpdate::Uncordon)
                .with_context(|| format!("it was not drained in time: {reason}"))?;
            Err(DrainTimedOut(reason).into())
        }
    }
}
