//! Reads the installed versions of kubeadm and the kubelet, and decides which Kubernetes version the checks assume.

use anyhow::Context;
use joinwright_model::versions::{HostRequirements, NEWEST_KUBERNETES_MINOR, Version};

use super::{FactResult, Facts};
use crate::host::{exec, exec_cache};

pub fn read_kubeadm_version(_: &Facts) -> FactResult<Option<Version>> {
    read_version("kubeadm", &["version", "--output=short"])
}

pub fn read_kubelet_version(_: &Facts) -> FactResult<Option<Version>> {
    read_version("kubelet", &["--version"])
}

/// Runs the program `name` to get its version. Returns `None` if it is not installed.
fn read_version(name: &str, arguments: &[&str]) -> FactResult<Option<Version>> {
    if exec::find_executable(name).is_none() {
        return Ok(None);
    }
    // The output is cached. It depends on no file other than the program itself.
    let input_files = [];
    let output = exec_cache::output(name, arguments, &input_files)?;
    let version = Version::find_in(&output).with_context(|| format!("{name} did not print its version"))?;
    Ok(Some(version))
}

impl Facts {
    /// Returns the Kubernetes version whose requirements apply to this host. If none is known, it is the newest that
    /// joinwright supports.
    ///
    /// On a joined node the installed kubelet's version comes first, because the cluster may have been upgraded since
    /// the bundle was rendered.
    pub fn kubernetes_version(&self) -> Version {
        let known = if self.expected.has_joined() {
            self.installed_version().or(self.expected.version)
        } else {
            self.expected.version.or_else(|| self.installed_version())
        };
        known.unwrap_or(Version::new(1, NEWEST_KUBERNETES_MINOR, 0))
    }

    /// Returns what [`Self::kubernetes_version`] requires of a host.
    pub fn host_requirements(&self) -> HostRequirements {
        HostRequirements::for_version(self.kubernetes_version())
    }

    fn installed_version(&self) -> Option<Version> {
        *self.kubelet_version().ok()?
    }
}
