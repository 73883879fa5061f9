//! What differs between kubeadm's releases: the configuration that each accepts, and what each requires of a host.

use super::number::Version;

/// A version of kubeadm's configuration API.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KubeadmApi {
    V1beta3,
    V1beta4,
}

impl KubeadmApi {
    /// Returns the value for `apiVersion`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::V1beta3 => "kubeadm.k8s.io/v1beta3",
            Self::V1beta4 => "kubeadm.k8s.io/v1beta4",
        }
    }
}

/// The configuration API and the etcd versions that a release of kubeadm accepts.
#[derive(Debug, Clone, Copy)]
pub struct KubeadmRelease {
    /// The first version that this row applies to.
    since: Version,
    pub api: KubeadmApi,
    /// The oldest version of an external etcd that `kubeadm init` accepts. An etcd under systemd counts as external.
    pub min_etcd_version: Version,
}

/// kubeadm's releases, sorted by version. Each row applies until the next one.
const KUBEADM_RELEASES: &[KubeadmRelease] = {
    use KubeadmApi::{V1beta3, V1beta4};

    const fn row(since: Version, api: KubeadmApi, min_etcd_version: Version) -> KubeadmRelease {
        KubeadmRelease {
            since,
            api,
            min_etcd_version,
        }
    }

    &[
        row(Version::new(1, 30, 0), V1beta3, Version::new(3, 4, 13)),
        row(Version::new(1, 31, 0), V1beta4, Version::new(3, 5, 11)),
        row(Version::new(1, 31, 14), V1beta4, Version::new(3, 5, 24)),
        row(Version::new(1, 32, 0), V1beta4, Version::new(3, 5, 11)),
        row(Version::new(1, 32, 10), V1beta4, Version::new(3, 5, 24)),
        row(Version::new(1, 33, 0), V1beta4, Version::new(3, 5, 11)),
        row(Version::new(1, 33, 6), V1beta4, Version::new(3, 5, 24)),
        row(Version::new(1, 34, 0), V1beta4, Version::new(3, 5, 21)),
        row(Version::new(1, 34, 2), V1beta4, Version::new(3, 5, 24)),
    ]
};

impl KubeadmRelease {
    /// Returns the row for a Kubernetes version. A version that is older than the table gets the first row.
    pub fn for_version(kubernetes: Version) -> Self {
        let row = KUBEADM_RELEASES.iter().rfind(|row| row.since <= kubernetes);
        *row.unwrap_or(&KUBEADM_RELEASES[0])
    }

    /// Returns the phases of `kubeadm join` that add a stacked etcd member. If there are two, a feature gate decides
    /// which one runs.
    pub fn etcd_join_phases(kubeadm: Version) -> &'static [&'static str] {
        match kubeadm.minor {
            ..=30 => &["control-plane-join/etcd"],
            31..=34 => &["control-plane-join/etcd", "etcd-join"],
            _ => &["etcd-join"],
        }
    }

    /// Returns some of the flags that the kubelet of this version no longer has, and that an earlier one had.
    pub fn removed_kubelet_flags(kubernetes: Version) -> impl Iterator<Item = &'static str> {
        const REMOVED_IN_MINOR: [(u32, &str); 6] = [
            (31, "iptables-drop-bit"),
            (31, "iptables-masquerade-bit"),
            (31, "keep-terminated-pod-volumes"),
            (34, "cloud-config"),
            (34, "register-schedulable"),
            (35, "pod-infra-container-image"),
        ];
        let removed = REMOVED_IN_MINOR.into_iter();
        removed.filter_map(move |(minor, flag)| (minor <= kubernetes.minor).then_some(flag))
    }

    /// Whether kubeadm records the CRI socket in an annotation on the Node, and refuses to upgrade without it.
    pub fn annotates_cri_socket(kubeadm: Version) -> bool {
        kubeadm.minor <= 33
    }

    /// Whether the certificate with which the API server calls the kubelets is issued without a group. It then needs a
    /// ClusterRoleBinding, which only `kubeadm init` and `kubeadm upgrade apply` of such a release create.
    pub fn kubelet_client_needs_binding(kubeadm: Version) -> bool {
        match kubeadm.minor {
            ..=32 => false,
            33 => kubeadm.patch >= 12,
            34 => kubeadm.patch >= 8,
            35 => kubeadm.patch >= 5,
            36 => kubeadm.patch >= 1,
            _ => true,
        }
    }
}

/// What the kubeadm and the kubelet of a Kubernetes version require of a host.
#[derive(Debug, Clone, Copy)]
pub struct HostRequirements {
    /// The first minor version that this row applies to.
    since_minor: u32,
    /// kubeadm's preflight checks fail if one of these programs is missing.
    pub programs: &'static [&'static str],
    /// kubeadm warns if one of these programs is missing.
    pub recommended_programs: &'static [&'static str],
    /// kubeadm's preflight checks fail on a kernel that is older than this major and minor version.
    pub oldest_kernel: (u32, u32),
    /// kubeadm warns on a kernel that is older than this major and minor version.
    pub recommended_kernel: (u32, u32),
    /// Whether a host with cgroup v1 gets a warning.
    pub warns_of_cgroup_v1: bool,
    /// Whether a host with cgroup v1 is refused by default.
    pub refuses_cgroup_v1: bool,
    /// Whether the kubelet uses the container runtime's cgroup driver, if the runtime reports one.
    pub uses_runtime_cgroup_driver: bool,
    /// The oldest release of containerd that its makers list for this version. The patch number is left at 0, because
    /// distributions add fixes without raising it.
    pub recommended_containerd: Version,
}

/// The requirements, sorted by version. Each row lists what changed since the row before.
const HOST_REQUIREMENTS: &[HostRequirements] = {
    let v1_30 = HostRequirements {
        since_minor: 30,
        programs: &["conntrack", "crictl", "ip", "iptables", "mount", "nsenter"],
        recommended_programs: &["ebtables", "ethtool", "socat", "tc", "touch"],
        oldest_kernel: (3, 10),
        recommended_kernel: (3, 10),
        warns_of_cgroup_v1: false,
        refuses_cgroup_v1: false,
        uses_runtime_cgroup_driver: false,
        recommended_containerd: Version::new(1, 6, 0),
    };
    let v1_31 = HostRequirements {
        since_minor: 31,
        programs: &["conntrack", "ip", "iptables", "mount", "nsenter"],
        recommended_programs: &["crictl", "ethtool", "tc", "touch"],
        uses_runtime_cgroup_driver: true,
        ..v1_30
    };
    let v1_32 = HostRequirements {
        since_minor: 32,
        programs: &["ip", "iptables", "mount", "nsenter"],
        recommended_programs: &["ethtool", "tc", "touch"],
        oldest_kernel: (4, 19),
        recommended_kernel: (4, 19),
        warns_of_cgroup_v1: true,
        ..v1_31
    };
    let v1_33 = HostRequirements {
        since_minor: 33,
        programs: &["cp", "losetup", "mount"],
        recommended_programs: &[],
        ..v1_32
    };
    let v1_34 = HostRequirements {
        since_minor: 34,
        // From this release on, an old kernel only gets a warning.
        oldest_kernel: (0, 0),
        recommended_kernel: (5, 4),
        ..v1_33
    };
    let v1_35 = HostRequirements {
        since_minor: 35,
        refuses_cgroup_v1: true,
        recommended_containerd: Version::new(1, 7, 0),
        ..v1_34
    };
    let v1_36 = HostRequirements {
        since_minor: 36,
        recommended_containerd: Version::new(2, 2, 0),
        ..v1_35
    };
    &[v1_30, v1_31, v1_32, v1_33, v1_34, v1_35, v1_36]
};

impl HostRequirements {
    /// Returns the row for a Kubernetes version. A version that is older than the table gets the first row.
    pub fn for_version(kubernetes: Version) -> Self {
        let row = HOST_REQUIREMENTS
            .iter()
            .rfind(|row| row.since_minor <= kubernetes.minor);
        *row.unwrap_or(&HOST_REQUIREMENTS[0])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kubeadm_table_distinguishes_patch_releases() {
        let release = |version: &str| KubeadmRelease::for_version(version.parse().unwrap());
        assert_eq!(release("1.30.14").api, KubeadmApi::V1beta3);
        assert_eq!(release("1.31.0").api, KubeadmApi::V1beta4);
        assert_eq!(release("1.99.0").api, KubeadmApi::V1beta4);
        assert_eq!(release("1.32.9").min_etcd_version, Version::new(3, 5, 11));
        assert_eq!(release("1.32.10").min_etcd_version, Version::new(3, 5, 24));
    }

    #[test]
    fn the_kubelet_client_needs_a_binding_from_one_patch_release_of_each_minor() {
        let needs_binding = |version: &str| KubeadmRelease::kubelet_client_needs_binding(version.parse().unwrap());
        for (before, from) in [
            ("1.32.13", "1.37.0"),
            ("1.33.11", "1.33.12"),
            ("1.34.7", "1.34.8"),
            ("1.35.4", "1.35.5"),
            ("1.36.0", "1.36.1"),
        ] {
            assert!(!needs_binding(before) && needs_binding(from), "{before} {from}");
        }
    }
}
