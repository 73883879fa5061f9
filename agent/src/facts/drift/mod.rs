//! How the running node differs from its bundle. The `drift` checks report this, and `converge` plans from it.
//!
//! The bundle need not be installed yet. A difference never shows the value of a setting, which may be secret.

/// The names and the dates of kubeadm's certificates.
pub mod certificates;
/// The ConfigMaps in which kubeadm stores the cluster's settings.
pub mod config_maps;
/// The kubelet's config and flags.
pub mod kubelet;
/// The Node's labels and taints.
pub mod node;
/// etcd under systemd, and containerd.
pub mod services;
/// The control plane's static pods.
pub mod static_pods;
/// The versions of Kubernetes and etcd.
pub mod versions;

use std::time::Duration;

use anyhow::Context;
use joinwright_model::bundle::FileKind;

use super::{FactError, FactResult, Facts};
use crate::bundle::Bundle;
use crate::host::files;
use crate::kube::kubeadm_workspace::KubeadmSettings;

/// A file's time and a start time come from different clocks, and a program does not read its files at once.
const START_MARGIN: Duration = Duration::from_secs(1);

pub fn read_kubeadm_settings(facts: &Facts) -> FactResult<Option<KubeadmSettings>> {
    KubeadmSettings::read(facts.bundle()?).map_err(|error| FactError::explained_by_check("drift.files", error))
}

impl Facts {
    fn bundle(&self) -> FactResult<&Bundle> {
        Ok(self.expected.bundle().context("there is no bundle")?)
    }

    pub fn require_kubeadm_settings(&self) -> FactResult<&KubeadmSettings> {
        let settings = self.kubeadm_settings()?.as_ref();
        Ok(settings.context("the bundle has no settings for kubeadm. Render it again")?)
    }

    /// Returns the paths of the bundle's files that come from the cluster file's `files`.
    fn user_files(&self) -> impl Iterator<Item = &str> {
        let files = self.expected.bundle_files().iter();
        let own = files.filter(|file| matches!(file.kind, FileKind::Custom | FileKind::CustomSecret));
        own.map(|file| file.path.as_str())
    }

    /// Describes each of `paths` that has changed since `program` started, or that the bundle is about to change.
    fn describe_changed_files(&self, program: &str, uptime: Duration, paths: &[String]) -> FactResult<Vec<String>> {
        let mut differences = Vec::new();
        for path in paths {
            if self.bundle()?.would_change(path)? {
                differences.push(format!("the bundle changes {path}, which {program} reads"));
            } else if files::time_since_modified(path).is_some_and(|age| age + START_MARGIN < uptime) {
                differences.push(format!("{path} has been written since {program} started"));
            }
        }
        Ok(differences)
    }
}
