//! Inspects the pods that a node needs in order to work: the static pods, kube-proxy and the network plugin's pod.

use std::time::{Duration, SystemTime};

use joinwright_model::static_pod::StaticPod;
use joinwright_model::text_file::TextFile;

use super::crashes::{Crash, find_crash};
use super::lasting_errors::find_lasting_error;
use super::manifests::Manifest;
use super::stuck::find_start_error;
use super::{list_wanted_pods, pod_folder, without_namespace};
use crate::facts::runtime::runtime_does_not_answer;
use crate::facts::{FactResult, Facts};
use crate::host::cri::{CriClient, Pod};
use crate::host::files;
use crate::logs::Failure;

pub const KUBE_PROXY: &str = "kube-proxy";
/// The DaemonSets of kube-proxy and of the common network plugins, each with its main container.
const DAEMON_SETS: [(&str, &str); 8] = [
    (KUBE_PROXY, KUBE_PROXY),
    ("kube-flannel-ds", "kube-flannel"),
    ("kube-flannel", "kube-flannel"),
    ("calico-node", "calico-node"),
    ("canal", "calico-node"),
    ("cilium", "cilium-agent"),
    ("kube-router", "kube-router"),
    ("weave-net", "weave"),
];
const DAEMON_SET_NAMESPACES: [&str; 4] = ["kube-system", "kube-flannel", "calico-system", "cilium"];
/// A pod that logs no error may take this long to start, after the kubelet has started or its manifest has changed.
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// A container that refuses its config ends within this time.
const MIN_TIME_RUNNING: Duration = Duration::from_secs(2);
/// From this many restarts on, a container for which the kubelet backs off is in a crash loop.
const CRASH_LOOP_RESTARTS: u32 = 2;

pub struct SystemPod {
    /// The name of its manifest's pod or of its DaemonSet, such as `kube-apiserver` or `kube-proxy`.
    pub component: String,
    /// `None` for the pod of a DaemonSet.
    pub manifest_path: Option<String>,
    pub state: PodState,
}

#[derive(Debug, Clone)]
pub enum PodState {
    Running,
    /// It does not run yet, and has had no lasting error.
    Starting,
    /// It should have started by now, and there is no error that says why it has not.
    NotRunning,
    /// The kubelet cannot give it a volume, a sandbox or an image.
    CannotStart(Failure),
    Crashed {
        failure: Failure,
        time: SystemTime,
        is_loop: bool,
    },
    /// It runs, and keeps logging that it cannot do its work.
    NotWorking(Failure),
}

/// Returns the DaemonSet of a pod, if it is one of [`DAEMON_SETS`]. The pod's name ends in five random characters.
pub fn daemon_set_of(pod_name: &str) -> Option<&str> {
    // An error about a volume names the pod without its namespace.
    let namespace = pod_name.split_once('/').map(|(namespace, _)| namespace);
    let (daemon_set, suffix) = without_namespace(pod_name).rsplit_once('-')?;
    let is_known = main_container_of(daemon_set).is_some()
        && suffix.len() == 5
        && namespace.is_none_or(|namespace| DAEMON_SET_NAMESPACES.contains(&namespace));
    is_known.then_some(daemon_set)
}

fn main_container_of(daemon_set: &str) -> Option<&'static str> {
    let (_, container) = DAEMON_SETS.iter().find(|(name, _)| *name == daemon_set)?;
    Some(container)
}

/// Whether the network plugin's pod on this node has only just started, or is about to.
pub fn is_network_plugin_starting(facts: &Facts) -> FactResult<bool> {
    let plugin_pods = facts.pods()?.iter();
    for pod in plugin_pods.filter(|pod| daemon_set_of(&pod.name).is_some_and(|name| name != KUBE_PROXY)) {
        if matches!(state_without_error(facts, pod.last_progress)?, PodState::Starting) {
            return Ok(true);
        }
    }
    Ok(false)
}

pub fn is_system_pod(facts: &Facts, pod_name: &str) -> FactResult<bool> {
    let mut manifests = facts.manifests()?.iter();
    Ok(daemon_set_of(pod_name).is_some()
        || manifests.any(|manifest| manifest.describes(pod_name, &facts.expected.name)))
}

pub fn inspect_system_pods(facts: &Facts) -> FactResult<Vec<SystemPod>> {
    let pods = list_wanted_pods(facts)?;
    let runtime = facts.connect_to_runtime()?;
    let mut system_pods = Vec::new();

    for manifest in facts.manifests()? {
        if manifest.name.is_empty() || !manifest.always_restarts {
            continue;
        }
        // After an edit, the old pod exists for a while beside the new one.
        let own_pods = pods
            .iter()
            .filter(|pod| manifest.describes(&pod.name, &facts.expected.name));
        let state = match own_pods.max_by_key(|pod| (pod.ready_sandbox_id.is_some(), pod.last_progress)) {
            Some(pod) => inspect(facts, &runtime, pod, Some(manifest))?,
            None => state_without_error(facts, Some(manifest.modified))?,
        };
        system_pods.push(SystemPod {
            component: manifest.name.clone(),
            manifest_path: Some(manifest.file.path.clone()),
            state,
        });
    }

    for pod in &pods {
        if let Some(daemon_set) = daemon_set_of(&pod.name) {
            system_pods.push(SystemPod {
                component: daemon_set.to_owned(),
                manifest_path: None,
                state: inspect(facts, &runtime, pod, None)?,
            });
        }
    }
    let plans_kube_proxy = facts
        .expected
        .plan_from_bundle()
        .is_some_and(|plan| plan.kubernetes.kube_proxy);
    if plans_kube_proxy && !system_pods.iter().any(|pod| pod.component == KUBE_PROXY) {
        system_pods.push(SystemPod {
            component: KUBE_PROXY.to_owned(),
            manifest_path: None,
            state: state_without_error(facts, last_pod_change(facts)?)?,
        });
    }
    Ok(system_pods)
}

fn inspect(facts: &Facts, runtime: &CriClient, pod: &Pod, manifest: Option<&Manifest>) -> FactResult<PodState> {
    let errors = facts.kubelet_errors()?.by_pod_uid.get(&pod.uid);
    let folder = pod_folder(facts, &pod.uid)?;
    let config_files = || read_config_files(&folder, manifest);

    let back_off = errors.and_then(|errors| errors.back_off.as_ref());
    if let Some(crash) = find_crash(runtime, pod, back_off).map_err(runtime_does_not_answer)?
        && !crash.may_be_from_a_reboot(kubelet_uptime(facts)?)
    {
        return describe_crash(&crash, &config_files(), manifest);
    }
    if let Some(errors) = errors
        && let Some(stuck_pod) = find_start_error(pod, errors, is_kubelet_starting(facts)?)
    {
        let failure = Failure::new(stuck_pod.error.as_str(), &config_files());
        return Ok(PodState::CannotStart(failure));
    }

    // An init container runs too, while the pod does not work yet.
    let main_container = daemon_set_of(&pod.name).and_then(main_container_of);
    let mut running = pod.containers.iter().filter(|container| container.is_running);
    let Some(container) = running.find(|container| main_container.is_none_or(|name| name == container.name)) else {
        let last_change = match manifest {
            Some(manifest) => Some(manifest.modified),
            None => last_pod_change(facts)?,
        };
        return state_without_error(facts, pod.last_progress.max(last_change));
    };
    if pod
        .last_progress
        .is_some_and(|time| time.elapsed().is_ok_and(|age| age < MIN_TIME_RUNNING))
    {
        return Ok(PodState::Starting);
    }
    let log_path = || Ok(runtime.container_status(&container.id)?.map(|status| status.log_path));
    Ok(match find_lasting_error(&container.name, log_path)? {
        Some(error) => PodState::NotWorking(Failure::new(error.as_str(), &config_files())),
        None => PodState::Running,
    })
}

fn describe_crash(crash: &Crash, config_files: &[TextFile], manifest: Option<&Manifest>) -> FactResult<PodState> {
    let mut failure = crash.read_failure(config_files)?;
    if let Some(manifest) = manifest {
        failure
            .details
            .extend(describe_unmounted_path(manifest, &failure.message));
    }
    Ok(PodState::Crashed {
        failure,
        time: crash.failed_run.finished.unwrap_or_else(SystemTime::now),
        is_loop: crash.is_backing_off && crash.container.restarts >= CRASH_LOOP_RESTARTS,
    })
}

/// Returns when the kubelet last added or deleted a pod, as it does when it replaces the pod of a DaemonSet.
fn last_pod_change(facts: &Facts) -> FactResult<Option<SystemTime>> {
    let metadata = std::fs::metadata(pod_folder(facts, "")?);
    Ok(metadata.and_then(|metadata| metadata.modified()).ok())
}

/// Returns the state of a pod that does not run and has no error. `last_change` is when it may have begun to start.
fn state_without_error(facts: &Facts, last_change: Option<SystemTime>) -> FactResult<PodState> {
    let Some(kubelet_uptime) = kubelet_uptime(facts)? else {
        return Ok(PodState::NotRunning);
    };
    let has_just_changed = last_change.is_some_and(|time| time.elapsed().is_ok_and(|age| age < START_TIMEOUT));
    Ok(if has_just_changed || kubelet_uptime < START_TIMEOUT {
        PodState::Starting
    } else {
        PodState::NotRunning
    })
}

pub fn is_kubelet_starting(facts: &Facts) -> FactResult<bool> {
    Ok(kubelet_uptime(facts)?.is_some_and(|uptime| uptime < START_TIMEOUT))
}

fn kubelet_uptime(facts: &Facts) -> FactResult<Option<Duration>> {
    Ok(facts
        .units()?
        .get("kubelet.service")
        .and_then(|unit| unit.time_active()))
}

/// Returns the absolute paths in a pod's flags.
fn paths_in_flags(pod: &StaticPod) -> impl Iterator<Item = &str> {
    let values = pod.command.iter().filter_map(|word| Some(word.text.split_once('=')?.1));
    values.filter(|value| value.starts_with('/'))
}

/// Reads the files that configure a pod: its manifest and the configs that it names, or else its ConfigMap volumes.
/// One that cannot be read is left out, since they only add detail.
fn read_config_files(pod_folder: &str, manifest: Option<&Manifest>) -> Vec<TextFile> {
    let Some(manifest) = manifest else {
        let volumes_folder = format!("{pod_folder}/volumes/kubernetes.io~configmap");
        let volumes = files::list_names(&volumes_folder).unwrap_or_default();
        let folders: Vec<_> = volumes.iter().map(|name| format!("{volumes_folder}/{name}")).collect();
        return files::read_drop_ins(&folders, "").unwrap_or_default();
    };

    let pod = StaticPod::parse(&manifest.file, &manifest.name).unwrap_or_default();
    let is_config = |path: &&str| {
        [".yaml", ".yml", ".json", ".conf"]
            .iter()
            .any(|suffix| path.ends_with(suffix))
    };
    let mut host_paths: Vec<_> = paths_in_flags(&pod)
        .filter(is_config)
        .filter_map(|path| pod.to_host_path(path))
        .collect();
    host_paths.sort();
    host_paths.dedup();
    let configs = host_paths.iter().filter_map(|path| files::read_required(path).ok());
    [manifest.file.clone()].into_iter().chain(configs).collect()
}

/// Says so if `message` is about a path in the pod's flags that no volume brings into the container.
fn describe_unmounted_path(manifest: &Manifest, message: &str) -> Option<String> {
    let pod = StaticPod::parse(&manifest.file, &manifest.name).ok()?;
    let path = paths_in_flags(&pod).find(|path| message.contains(path) && pod.to_host_path(path).is_none())?;
    Some(format!(
        "the pod has no hostPath volume for {path}, so it cannot see the host's file"
    ))
}

impl Facts {
    /// Returns why the pod cannot start, or keeps crashing since `since` for a reason that waiting does not remove.
    pub fn find_pod_failure(&self, name: &str, since: SystemTime) -> Option<anyhow::Error> {
        let mut pods = self.system_pods().ok()?.iter();
        match &pods.find(|pod| pod.component == name)?.state {
            PodState::CannotStart(failure) if !failure.is_connection_error => {
                Some(anyhow::anyhow!("{name} cannot start: {failure}"))
            }
            PodState::Crashed {
                failure,
                time,
                is_loop: true,
            } if *time >= since && !failure.is_connection_error => {
                Some(anyhow::anyhow!("{name} keeps crashing: {failure}"))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_known_daemon_sets_are_system_pods() {
        assert_eq!(daemon_set_of("kube-system/kube-proxy-x7k2p"), Some("kube-proxy"));
        assert_eq!(daemon_set_of("kube-flannel-ds-x7k2p"), Some("kube-flannel-ds"));
        assert_eq!(daemon_set_of("shop/kube-proxy-x7k2p"), None);
        assert_eq!(daemon_set_of("kube-system/cilium-operator-5d9f-x7k2p"), None);
    }
}
