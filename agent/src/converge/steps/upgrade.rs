//! Installs the new kubeadm, and upgrades a control plane with it.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow};
use joinwright_model::names::EtcdMode;
use joinwright_model::{join, preflight};
use serde_json::json;
use tokio::sync::Notify;

use super::{cluster_settings, etcd, flag_trial, static_pods};
use crate::apply::packages::PackageUpgrade;
use crate::bootstrap::kubeadm::KubeadmOutput;
use crate::bootstrap::kubeadm_files;
use crate::converge::action::Action;
use crate::converge::context::Converge;
use crate::converge::health::{self, STEP_TIMEOUT};
use crate::converge::unfinished::Backup;
use crate::facts::Facts;
use crate::facts::drift::config_maps::configured_version;
use crate::facts::images::image_base_name;
use crate::host::exec;
use crate::host::progress::{fail_point, report_progress};
use crate::kube::api::{CLUSTER_CONFIG, KUBELET_CONFIG_MAP};
use crate::kube::json::{elements, string_or_empty};
use crate::kube::kubeadm::{Component, KUBELET_CONFIG, KUBELET_FLAGS, is_kubeadm_running};
use crate::kube::kubeadm_workspace::KubeadmWorkspace;
use crate::kube::manifest_diff::is_proxy_variable;
use crate::retry::RetryError;

const ACTION: Action = Action::UpgradeControlPlane;
/// kubeadm has a limit of its own for each component, and this only ends one that hangs.
const KUBEADM_TIMEOUT: Duration = Duration::from_secs(40 * 60);
/// These occur for a moment after a control plane has restarted, and kubeadm has then changed nothing.
const TRANSIENT_PREFLIGHT_ERRORS: [&str; 2] = ["[ERROR CreateJob]", "[ERROR ControlPlaneNodesReady]"];
const CRASH_WATCH_INTERVAL: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KubeadmUpgrade {
    /// On the first control plane, which also upgrades what belongs to the whole cluster.
    Apply,
    Node,
}

/// A static pod of the new version does not start. kubeadm itself would wait five minutes, and not say why.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct PodFailed {
    component: Component,
    message: String,
}

/// Also makes sure that the repositories have the kubelet, before the upgrade begins.
pub fn install_kubeadm(run: &mut Converge) -> Result<()> {
    let bundle = run.bundle.clone();
    let upgrade = PackageUpgrade::plan(&bundle, &["kubeadm", "kubelet"])?;
    let mut packages = upgrade.find_packages()?;
    packages.retain(|package| package.name == "kubeadm");
    run.unfinished.begin(Action::InstallKubeadm, Backup::default())?;
    upgrade.install(&packages)?;
    fail_point("in InstallKubeadm");
    run.unfinished.finish(Action::InstallKubeadm)
}

pub fn upgrade_control_plane(run: &mut Converge) -> Result<()> {
    if run.unfinished.backup(ACTION).is_none() {
        back_up(run)?;
    }
    // kubeadm needs a healthy control plane, which takes a moment after a reboot.
    match wait_for_pods(run).and_then(|()| upgrade_with_kubeadm(run)) {
        Ok(()) => run.unfinished.finish(ACTION),
        Err(error) => Err(undo(run, error)),
    }
}

fn components(run: &Converge) -> Vec<Component> {
    let stacked_etcd = (run.plan().etcd.mode == EtcdMode::Stacked).then_some(Component::Etcd);
    stacked_etcd.into_iter().chain(Component::KUBERNETES).collect()
}

/// Pulls the images. Until the first control plane is upgraded, it also tries the flags.
pub fn prepare(run: &mut Converge) -> Result<()> {
    let facts = run.facts();
    let list = KubeadmWorkspace::new(facts.require_kubeadm_settings()?)?.run(&["config", "images", "list"])?;
    let images: Vec<_> = list.lines().map(str::to_owned).collect();
    for image in &images {
        if image_base_name(image) == "etcd" {
            static_pods::check_etcd_image(&facts, image)?;
        }
        facts.connect_to_runtime()?.pull_missing_image(image)?;
    }

    if !is_cluster_upgraded(&facts)? {
        flag_trial::run(run, &images)?;
    }
    Ok(())
}

/// Records the step. On the first control plane, it also takes a snapshot.
fn back_up(run: &mut Converge) -> Result<()> {
    let facts = run.facts();
    let manifests = components(run).into_iter().map(Component::manifest_path);
    let mut backup = Backup::of(manifests.chain([KUBELET_CONFIG.to_owned(), KUBELET_FLAGS.to_owned()]))?;
    if !is_cluster_upgraded(&facts)? {
        etcd::save_snapshot(run)?;
        for drift in facts.config_map_drift()? {
            backup
                .documents
                .insert(drift.stored.kind.to_owned(), drift.live.clone());
        }
    }
    run.unfinished.begin(ACTION, backup)
}

/// Whether `kubeadm upgrade apply` has got as far as raising the version in the cluster's ClusterConfiguration.
fn is_cluster_upgraded(facts: &Facts) -> Result<bool> {
    let live = facts.read_as_admin("the cluster's version cannot be read", async |client| {
        CLUSTER_CONFIG.get(client).await
    })?;
    Ok(configured_version(&live.unwrap_or_default()) >= facts.expected.version)
}

/// Waits until kubeadm has ended, and each static pod works.
pub fn wait_for_pods(run: &Converge) -> Result<()> {
    health::wait(|| match is_kubeadm_running(&["upgrade"])? {
        true => Err(RetryError::Transient("kubeadm is running on this host".into())),
        false => Ok(()),
    })?;
    for component in components(run) {
        static_pods::wait_for_new_pod(run, component, SystemTime::UNIX_EPOCH, Instant::now() + STEP_TIMEOUT).map_err(
            // A pod that is only slow, or waits for other nodes, is no reason to go back to the old version.
            |error| match run.facts().find_pod_failure(component.name(), SystemTime::UNIX_EPOCH) {
                Some(_) => anyhow!(PodFailed {
                    component,
                    message: format!("{error:#}")
                }),
                None => error,
            },
        )?;
    }
    Ok(())
}

fn upgrade_with_kubeadm(run: &Converge) -> Result<()> {
    let facts = run.facts();
    let is_first = run
        .unfinished
        .backup(ACTION)
        .is_some_and(|backup| !backup.documents.is_empty());
    if is_first && !is_cluster_upgraded(&facts)? {
        cluster_settings::announce_change(run)?;
        upload_settings_with_old_version(run, &facts)?;
    }
    let _membership_lock = if run.plan().etcd.mode == EtcdMode::Stacked {
        etcd::lock_membership(run)?
    } else {
        None
    };
    let kind = if is_first {
        KubeadmUpgrade::Apply
    } else {
        KubeadmUpgrade::Node
    };
    health::wait(|| {
        run_kubeadm_upgrade(run, kind).map_err(|error| {
            let text = error.to_string();
            match text
                .lines()
                .find(|line| TRANSIENT_PREFLIGHT_ERRORS.iter().any(|name| line.contains(name)))
            {
                Some(line) => RetryError::Transient(format!("kubeadm's preflight says {}", line.trim())),
                None => RetryError::Fatal(error),
            }
        })
    })?;
    wait_for_pods(run)
}

/// `kubeadm upgrade` takes its settings from the ConfigMaps. So a flag that only one of the two versions knows can be
/// added or removed together with the upgrade.
fn upload_settings_with_old_version(run: &Converge, facts: &Facts) -> Result<()> {
    if facts.expected.waiver("drift.settings").is_some() {
        return Ok(());
    }
    for drift in facts
        .config_map_drift()?
        .iter()
        .filter(|drift| !drift.changed_settings.is_empty())
    {
        if drift.stored.kind == CLUSTER_CONFIG.kind {
            let mut document = drift.wanted.clone();
            document["kubernetesVersion"] = json!(drift.live["kubernetesVersion"]);
            cluster_settings::put_cluster_config(facts, &document)?;
        } else if drift.stored.kind == KUBELET_CONFIG_MAP.kind {
            cluster_settings::put(run, KUBELET_CONFIG_MAP, &drift.wanted)?;
        }
    }
    Ok(())
}

/// Undoes what can be undone, and returns the error with what is left.
///
/// If kubeadm has failed by itself, it has restored what it could.
fn undo(run: &mut Converge, error: anyhow::Error) -> anyhow::Error {
    let failed_component = error.downcast_ref::<PodFailed>().map(|failure| failure.component);
    let result = failed_component.map_or(Ok(()), |component| restore_pods(run, component));
    match result
        .and_then(|()| restore_config_maps(run))
        .and_then(|()| settle_record(run))
    {
        Ok(what_is_left) => anyhow!("{error:#}\n{what_is_left}"),
        Err(second) => anyhow!("{error:#}\nUndoing the upgrade did not succeed either: {second:#}"),
    }
}

/// Keeps the step recorded, so that it is repeated, only if part of it is in effect. Returns what to tell the user.
fn settle_record(run: &mut Converge) -> Result<&'static str> {
    let backup = run.unfinished.backup(ACTION).context("the step is not recorded")?;
    let mut is_partly_done = !backup.documents.is_empty() && is_cluster_upgraded(&run.facts())?;
    for component in Component::KUBERNETES {
        is_partly_done |= backup.has_changed(&component.manifest_path())?;
    }
    if is_partly_done {
        return Ok("The upgrade is partly done, and the next `converge` runs kubeadm again");
    }
    let has_etcd_changed =
        run.plan().etcd.mode == EtcdMode::Stacked && backup.has_changed(&Component::Etcd.manifest_path())?;
    run.unfinished.finish(ACTION)?;
    Ok(if has_etcd_changed {
        "The step was undone, except that etcd keeps its new version"
    } else {
        "The step was undone"
    })
}

fn restore_pods(run: &Converge, failed_component: Component) -> Result<()> {
    report_progress(&format!(
        "undoing the step, because {} does not work",
        failed_component.name()
    ));
    // An etcd that has started with the new version may have changed its data, and stays.
    let etcd_manifest = Component::Etcd.manifest_path();
    run.unfinished.restore(ACTION, |path| {
        path != etcd_manifest || failed_component == Component::Etcd
    })?;
    components(run)
        .into_iter()
        .try_for_each(|component| static_pods::wait_for_restored_pod(run, component))
}

fn restore_config_maps(run: &Converge) -> Result<()> {
    let facts = run.facts();
    let documents = &run
        .unfinished
        .backup(ACTION)
        .context("the step is not recorded")?
        .documents;
    if documents.is_empty() || is_cluster_upgraded(&facts)? {
        return Ok(());
    }
    if let Some(document) = documents.get(CLUSTER_CONFIG.kind) {
        cluster_settings::put_cluster_config(&facts, document)?;
    }
    match documents.get(KUBELET_CONFIG_MAP.kind) {
        Some(document) => cluster_settings::put(run, KUBELET_CONFIG_MAP, document),
        None => Ok(()),
    }
}

/// Runs `kubeadm upgrade` with this node's patches. It is stopped if a static pod keeps crashing.
pub fn run_kubeadm_upgrade(run: &Converge, kind: KubeadmUpgrade) -> Result<()> {
    let plan = run.plan();
    let workspace = KubeadmWorkspace::new(run.facts().require_kubeadm_settings()?)?.with_patches(&run.bundle)?;
    let version = format!("v{}", plan.kubernetes.version);
    let patches = workspace.patches_flag();
    let mut ignored = plan.ignored_preflight_errors();
    // These fail if there is no CoreDNS, although kubeadm knows that it is disabled.
    if kind == KubeadmUpgrade::Apply
        && !ignored.contains(preflight::ALL)
        && !cluster_settings::is_addon_enabled(&run.facts(), "coredns", "dns")?
    {
        ignored.extend(["CoreDNSMigration", "CoreDNSUnsupportedPlugins"]);
    }
    let ignored = format!("--ignore-preflight-errors={}", join(ignored, ","));
    let arguments = match kind {
        KubeadmUpgrade::Apply => vec!["upgrade", "apply", &version, "--yes", &patches, &ignored],
        KubeadmUpgrade::Node => vec!["upgrade", "node", &patches, &ignored],
    };

    let mut output = KubeadmOutput::new();
    let pod_has_failed = &Notify::new();
    let (kubeadm_runs, kubeadm_has_ended) = mpsc::channel();
    let (succeeded, failed_pod) = std::thread::scope(|scope| {
        let watcher = scope.spawn(move || watch_pods(run, &kubeadm_has_ended).inspect(|_| pod_has_failed.notify_one()));
        let stop = async {
            let _ = tokio::time::timeout(KUBEADM_TIMEOUT, pod_has_failed.notified()).await;
        };
        let succeeded = exec::run_streaming_until(stop, &proxy_variables(), "kubeadm", &arguments, |line| {
            output.add_line(line)
        });
        drop(kubeadm_runs);
        (succeeded, watcher.join().ok().flatten())
    });
    kubeadm_files::sync_to_disk();
    match (succeeded?, failed_pod) {
        (Some(true), _) => Ok(()),
        (_, Some(failure)) => Err(failure.into()),
        _ => Err(anyhow!(
            "`kubeadm upgrade {}` failed. Its last lines:\n  {}",
            arguments[1],
            output.format_last_lines()
        )),
    }
}

/// Returns the first static pod that fails, or `None` once the sender is dropped.
fn watch_pods(run: &Converge, kubeadm_has_ended: &mpsc::Receiver<()>) -> Option<PodFailed> {
    let since = SystemTime::now();
    while kubeadm_has_ended.recv_timeout(CRASH_WATCH_INTERVAL) == Err(RecvTimeoutError::Timeout) {
        let facts = run.facts();
        for component in components(run) {
            if let Some(failure) = facts.find_pod_failure(component.name(), since) {
                return Some(PodFailed {
                    component,
                    message: format!("{failure:#}"),
                });
            }
        }
    }
    None
}

/// kubeadm copies its own proxy variables into the manifests. So it gets those of the join, and none of this process.
fn proxy_variables() -> Vec<(String, String)> {
    let own_names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let mut variables: Vec<_> = own_names.map(|name| (name, String::new())).collect();
    let manifest = Component::Scheduler.read_manifest().unwrap_or_default();
    for variable in elements(&manifest["spec"]["containers"][0]["env"]) {
        variables.push((string_or_empty(&variable["name"]), string_or_empty(&variable["value"])));
    }
    variables.retain(|(name, _)| is_proxy_variable(name));
    variables
}
