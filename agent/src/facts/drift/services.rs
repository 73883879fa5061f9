//! Finds out whether etcd under systemd, containerd and kube-proxy still run with files that have changed since.

use std::path::Path;
use std::time::Duration;

use joinwright_model::names::Role;
use joinwright_model::paths::{ETCD_CONF, ETCD_PKI, ETCD_UNIT, PROXY_DROP_IN, PROXY_ENV, REGISTRY_MIRRORS};

use super::START_MARGIN;
use crate::etcd::local;
use crate::facts::pods::pod_folder;
use crate::facts::pods::system::{KUBE_PROXY, daemon_set_of};
use crate::facts::runtime::containerd_config_path;
use crate::facts::{FactResult, Facts};
use crate::host::file_state::FileState;
use crate::host::files;
use crate::host::systemd::Unit;
use crate::state::undo_log::UndoLogFile;

/// The differences of each service.
#[derive(Default)]
pub struct ServiceDrift {
    pub etcd: Vec<String>,
    pub containerd: Vec<String>,
    pub kube_proxy: Vec<String>,
}

/// The bundle's files that etcd reads only when it starts.
pub fn etcd_files() -> [String; 3] {
    [ETCD_CONF.to_owned(), ETCD_UNIT.to_owned(), format!("{ETCD_PKI}/ca.crt")]
}

pub fn compare(facts: &Facts) -> FactResult<ServiceDrift> {
    let mut drift = ServiceDrift::default();
    if facts.expected.roles.has(Role::Etcd) {
        let uptime = local::find_unit()?.as_ref().and_then(Unit::time_active);
        drift.etcd = facts.describe_changed_files("etcd", uptime.unwrap_or_default(), &etcd_files())?;
    }
    if facts.expected.roles.runs_kubelet() {
        if let Some(uptime) = facts.units()?.get("containerd.service").and_then(Unit::time_active) {
            drift.containerd = facts.describe_changed_files("containerd", uptime, &facts.containerd_files()?)?;
            if was_removed_within(PROXY_DROP_IN, uptime)? {
                drift
                    .containerd
                    .push(format!("{PROXY_DROP_IN} has been removed since containerd started"));
            }
        }
        // The check `runtime.cri` reports a runtime that cannot be asked.
        drift.kube_proxy.extend(compare_kube_proxy(facts).ok().flatten());
    }
    Ok(drift)
}

/// A removed file has no time, so this looks at the undo logs of the recent runs of `apply`.
fn was_removed_within(path: &str, time: Duration) -> FactResult<bool> {
    if Path::new(path).exists() {
        return Ok(false);
    }
    let is_recent = |log: &UndoLogFile| {
        files::time_since_modified(&log.path().to_string_lossy()).is_some_and(|age| age + START_MARGIN < time)
    };
    let mut logs = UndoLogFile::list()?
        .into_iter()
        .filter(is_recent)
        .filter_map(|log| log.read().ok()?);
    Ok(logs.any(|log| {
        log.files
            .iter()
            .any(|record| record.path == path && record.before != FileState::Absent)
    }))
}

/// The kubelet updates the files of a ConfigMap in a running pod, and kube-proxy does not read them again.
fn compare_kube_proxy(facts: &Facts) -> FactResult<Option<String>> {
    let pods = facts.pods()?.iter();
    for pod in pods.filter(|pod| daemon_set_of(&pod.name) == Some(KUBE_PROXY)) {
        let path = format!(
            "{}/volumes/kubernetes.io~configmap/kube-proxy/config.conf",
            pod_folder(facts, &pod.uid)?
        );
        if pod.containers.iter().any(|container| container.is_running)
            && let Ok(metadata) = Path::new(&path).metadata()
            && pod
                .last_progress
                .is_some_and(|started| metadata.modified().is_ok_and(|written| written > started))
        {
            return Ok(Some(format!(
                "the ConfigMap kube-proxy has changed since {} started",
                pod.name
            )));
        }
    }
    Ok(None)
}

impl Facts {
    /// Returns the files through which the bundle's proxy and registry mirrors reach containerd.
    pub fn containerd_files(&self) -> FactResult<Vec<String>> {
        let has = |path: &str| {
            self.expected
                .bundle_files()
                .iter()
                .any(|file| file.path.is_within(path))
        };
        let mut paths = Vec::new();
        if has(PROXY_DROP_IN) {
            paths.extend([PROXY_ENV.to_owned(), PROXY_DROP_IN.to_owned()]);
        }
        if has(REGISTRY_MIRRORS)
            && let Some(unit) = self.units()?.get("containerd.service")
        {
            paths.push(containerd_config_path(&unit.command()?).to_owned());
        }
        Ok(paths)
    }
}
