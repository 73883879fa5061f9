//! The names of kubeadm's preflight checks, and which of them a node's kubeadm is told to ignore.

use std::collections::BTreeSet;

use crate::plan::Plan;

/// Stands for every check. kubeadm refuses a list that has other names beside it.
pub const ALL: &str = "all";
pub const NUM_CPU: &str = "NumCPU";
pub const MEMORY: &str = "Mem";
/// Covers the kernel's version, its build options and the cgroups.
pub const SYSTEM_VERIFICATION: &str = "SystemVerification";

/// The checks with a fixed name, in any release from 1.30 to 1.37.
#[rustfmt::skip]
pub const FIXED_NAMES: &[&str] = &[
    ALL, "ContainerRuntimeVersion", "CRI", "ExternalEtcdClientCertificates", "ExternalEtcdVersion", "Firewalld",
    "Hostname", "HTTPProxy", "HTTPProxyCIDR", "ImagePull", "IsPrivilegedUser", "KubeletVersion", "KubernetesVersion",
    MEMORY, NUM_CPU, "Swap", SYSTEM_VERIFICATION,
    // Those of `kubeadm upgrade apply`.
    "ControlPlaneNodesReady", "CoreDNSMigration", "CoreDNSUnsupportedPlugins", "CreateJob", "StaticPodManifest",
];

/// The starts of the names that end with a path, a program, a port or a service, such as `Port-6443`.
#[rustfmt::skip]
pub const NAME_PREFIXES: &[&str] = &[
    "DirAvailable-", "FileAvailable-", "FileContent-", "FileExisting-", "Port-", "Service-",
];

/// The ids of the agent's checks, each with a preflight check that looks for the same fault.
const SAME_FAULT: &[(&str, &str)] = &[
    ("host.cpus", NUM_CPU),
    ("host.memory", MEMORY),
    ("kernel.cgroups", SYSTEM_VERIFICATION),
    ("kernel.config", SYSTEM_VERIFICATION),
    ("kernel.ip-forward", "FileContent--proc-sys-net-ipv4-ip_forward"),
    (
        "kernel.ip-forward",
        "FileContent--proc-sys-net-ipv6-conf-default-forwarding",
    ),
    ("kernel.swap", "Swap"),
    ("kernel.version", SYSTEM_VERIFICATION),
];

/// Returns the name of the check that `program` is installed.
pub fn program_exists(program: &str) -> String {
    format!("FileExisting-{program}")
}

/// Returns the name of the check that the folder at `path` is empty.
pub fn folder_is_empty(path: &str) -> String {
    format!("DirAvailable-{}", path.replace('/', "-"))
}

impl Plan {
    /// Returns kubeadm's `ignorePreflightErrors`: the cluster file's list, and the counterparts of the waived checks.
    /// Without those, kubeadm would refuse a fault that the user has accepted.
    pub fn ignored_preflight_errors(&self) -> BTreeSet<&str> {
        let mut names: BTreeSet<_> = self
            .kubernetes
            .ignore_preflight_errors
            .iter()
            .map(String::as_str)
            .collect();
        if names.contains(ALL) {
            return BTreeSet::from([ALL]);
        }
        for (check_id, name) in SAME_FAULT {
            if self.agent.waive.contains_key(*check_id) {
                names.insert(name);
            }
        }
        names
    }

    /// Whether kubeadm goes on if the preflight check `name` fails. Like kubeadm, it ignores case.
    pub fn ignores_preflight_error(&self, name: &str) -> bool {
        let ignored = self.ignored_preflight_errors();
        ignored.contains(ALL) || ignored.iter().any(|other| other.eq_ignore_ascii_case(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::check_ids;

    #[test]
    fn every_check_with_a_counterpart_exists() {
        for (check_id, _) in SAME_FAULT {
            assert!(check_ids().any(|id| id == *check_id), "{check_id}");
        }
    }
}
