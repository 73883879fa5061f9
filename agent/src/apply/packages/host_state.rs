//! Finds out which package manager the host has, and which of the required programs it lacks.

use std::path::Path;

use anyhow::Result;
use joinwright_model::report::Phase;
use joinwright_model::systemd::parse_environment_file;
use joinwright_model::versions::Version;

use super::apt::Apt;
use super::dnf::Dnf;
use super::manager::PackageManager;
use super::requirements::{self, Requirement};
use crate::bundle::Bundle;
use crate::facts::Facts;
use crate::facts::expected::ExpectedState;
use crate::facts::kernel_modules::ModuleState;
use crate::facts::runtime::KNOWN_CRI_SOCKETS;
use crate::host::cri::has_runtime_besides_containerd;
use crate::host::{exec, exec_cache, files, systemd};

/// Returns the package manager of the host's distribution, or `None` if the distribution is not supported.
///
/// It goes by os-release and not by the installed programs, because a Debian host can have dnf, and a RHEL host can
/// have apt.
pub fn find_package_manager() -> Result<Option<&'static dyn PackageManager>> {
    let in_etc = files::read_text("/etc/os-release")?;
    let in_usr = files::read_text("/usr/lib/os-release")?;
    let os_release = in_etc.or(in_usr).unwrap_or_default();

    for variable in parse_environment_file(&os_release) {
        if variable.key != "ID" && variable.key != "ID_LIKE" {
            continue;
        }
        for distribution in variable.value.split(' ') {
            match distribution {
                "debian" | "ubuntu" => return Ok(Some(&Apt)),
                "rhel" | "centos" | "fedora" => return Ok(Some(&Dnf)),
                _ => {}
            }
        }
    }
    Ok(None)
}

/// Whether the program is missing, or has the wrong version and may be replaced.
///
/// A program that did not come from a package is never replaced, and neither is a running etcd. The checks report their
/// wrong versions instead.
pub fn needs_installing(requirement: &Requirement, manager: &dyn PackageManager) -> Result<bool> {
    let name = requirement.program;
    let Some(path) = exec::find_executable(name) else {
        // containerd is not needed if the host has another container runtime.
        return Ok(name != "containerd" || !has_other_runtime());
    };
    if !requirement.restricts_version() {
        return Ok(false);
    }

    let Some(version) = read_version(name) else {
        return Ok(false);
    };
    if requirement.is_met_by(&version.to_string()) {
        return Ok(false);
    }
    let real_path = path.canonicalize().unwrap_or(path);
    if !manager.is_from_package(&real_path.display().to_string()) {
        return Ok(false);
    }
    Ok(name != "etcd" || !is_etcd_running()?)
}

/// Returns the requirement for the running kernel's extra modules, if it lacks a module that the node needs and the
/// distribution has such a package.
pub fn find_missing_kernel_modules(bundle: &Bundle, manager: &dyn PackageManager) -> Result<Option<Requirement>> {
    let facts = Facts::new(ExpectedState::from_bundle(bundle.clone(), Some(Phase::PreJoin)));
    if !facts.expected.roles.runs_kubelet() || facts.expected.waiver("kernel.modules").is_some() {
        return Ok(None);
    }
    let Some(package_name) = manager.kernel_modules_package(facts.kernel_release()?) else {
        return Ok(None);
    };

    let mut modules = facts.kernel_modules()?.iter().chain(facts.netfilter_modules()?);
    if !modules.any(|module| module.state == ModuleState::Missing) {
        return Ok(None);
    }
    Ok(Some(requirements::for_kernel_modules(&package_name)))
}

/// Whether the host has CRI-O, cri-dockerd or the socket of any container runtime.
fn has_other_runtime() -> bool {
    has_runtime_besides_containerd() || KNOWN_CRI_SOCKETS.iter().any(|path| Path::new(path).exists())
}

/// Runs an installed program to get its version.
pub fn read_version(name: &str) -> Option<Version> {
    let arguments: &[&str] = match name {
        "kubeadm" => &["version", "--output=short"],
        "kubectl" => &["version", "--client"],
        "etcdctl" => &["version"],
        _ => &["--version"],
    };
    let no_input_files = &[];
    let output = exec_cache::output(name, arguments, no_input_files).ok()?;
    Version::find_in(&output)
}

fn is_etcd_running() -> Result<bool> {
    Ok(systemd::show_units(&["etcd.service"])?
        .iter()
        .any(systemd::Unit::is_active))
}
