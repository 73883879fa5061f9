//! Versions, and what differs between them: one table for kubeadm, one for etcd.

use std::fmt;
use std::str::FromStr;

use crate::Invalid;
use crate::net::parse_decimal;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
}

impl Version {
    pub const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self { major, minor, patch }
    }

    /// The first version in what a program says of itself, such as `Kubernetes v1.34.3+k3s1`.
    pub fn find_in(text: &str) -> Option<Self> {
        let mut numbers = text.split(|c: char| !c.is_ascii_digit() && c != '.');
        numbers.find_map(|number| number.parse().ok())
    }
}

fn numbers(text: &str) -> Option<Vec<u32>> {
    text.strip_prefix(['v', 'V'])
        .unwrap_or(text)
        .split('.')
        .map(parse_decimal)
        .collect()
}

impl FromStr for Version {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match numbers(text).as_deref() {
            Some(&[major, minor, patch]) => Ok(Self { major, minor, patch }),
            Some(&[major, minor]) => Err(Invalid::new(
                format!("{major}.{minor} does not say which patch release"),
                format!("Write all three numbers, such as {major}.{minor}.3."),
            )),
            _ => Err(Invalid::new(
                "this is not a release number",
                "Write three numbers, such as 1.34.3.",
            )),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KubeadmApi {
    V1beta3,
    V1beta4,
}

impl KubeadmApi {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::V1beta3 => "kubeadm.k8s.io/v1beta3",
            Self::V1beta4 => "kubeadm.k8s.io/v1beta4",
        }
    }
}

/// What the kubeadm of a Kubernetes release takes.
#[derive(Debug, Clone, Copy)]
pub struct Kubeadm {
    since: Version,
    pub api: KubeadmApi,
    /// `kubeadm init` refuses an older etcd that it does not run itself.
    pub oldest_etcd: Version,
}

pub const OLDEST_KUBERNETES: Version = Version::new(1, 30, 0);
pub const NEWEST_KUBERNETES_MINOR: u32 = 37;

const KUBEADM: &[Kubeadm] = {
    const fn row(minor: u32, patch: u32, api: KubeadmApi, etcd_minor: u32, etcd_patch: u32) -> Kubeadm {
        Kubeadm {
            since: Version::new(1, minor, patch),
            api,
            oldest_etcd: Version::new(3, etcd_minor, etcd_patch),
        }
    }
    use KubeadmApi::{V1beta3, V1beta4};
    &[
        row(30, 0, V1beta3, 4, 13),
        row(31, 0, V1beta4, 5, 11),
        row(31, 14, V1beta4, 5, 24),
        row(32, 0, V1beta4, 5, 11),
        row(32, 10, V1beta4, 5, 24),
        row(33, 0, V1beta4, 5, 11),
        row(33, 6, V1beta4, 5, 24),
        row(34, 0, V1beta4, 5, 21),
        row(34, 2, V1beta4, 5, 24),
    ]
};

impl Kubeadm {
    /// The phases of `kubeadm join` that add a stacked member. Where there are two, a feature gate chooses.
    pub fn etcd_join_phases(kubeadm: Version) -> &'static [&'static str] {
        match kubeadm.minor {
            ..=30 => &["control-plane-join/etcd"],
            31..=34 => &["control-plane-join/etcd", "etcd-join"],
            _ => &["etcd-join"],
        }
    }

    /// Whether it keeps the runtime's socket in an annotation of the Node, without which it refuses to upgrade.
    pub fn annotates_socket(kubeadm: Version) -> bool {
        kubeadm.minor <= 33
    }

    pub fn of(kubernetes: Version) -> Self {
        *KUBEADM
            .iter()
            .rfind(|row| row.since <= kubernetes)
            .unwrap_or(&KUBEADM[0])
    }
}

/// What the kubeadm and kubelet of a Kubernetes release ask of a host.
#[derive(Debug, Clone, Copy)]
pub struct HostNeeds {
    since_minor: u32,
    /// kubeadm stops without these programs.
    pub programs: &'static [&'static str],
    /// kubeadm warns without these.
    pub optional_programs: &'static [&'static str],
    /// kubeadm stops on an older kernel.
    pub oldest_kernel: (u32, u32),
    /// kubeadm warns on an older kernel.
    pub advised_kernel: (u32, u32),
    pub warns_of_cgroup_v1: bool,
    pub refuses_cgroup_v1: bool,
    /// The kubelet takes its cgroup driver from a runtime that tells it.
    pub asks_runtime_for_driver: bool,
}

const HOST_NEEDS: &[HostNeeds] = {
    let v30 = HostNeeds {
        since_minor: 30,
        programs: &["conntrack", "crictl", "ip", "iptables", "mount", "nsenter"],
        optional_programs: &["ebtables", "ethtool", "socat", "tc", "touch"],
        oldest_kernel: (3, 10),
        advised_kernel: (3, 10),
        warns_of_cgroup_v1: false,
        refuses_cgroup_v1: false,
        asks_runtime_for_driver: false,
    };
    let v31 = HostNeeds {
        since_minor: 31,
        programs: &["conntrack", "ip", "iptables", "mount", "nsenter"],
        optional_programs: &["crictl", "ethtool", "tc", "touch"],
        asks_runtime_for_driver: true,
        ..v30
    };
    let v32 = HostNeeds {
        since_minor: 32,
        programs: &["ip", "iptables", "mount", "nsenter"],
        optional_programs: &["ethtool", "tc", "touch"],
        oldest_kernel: (4, 19),
        advised_kernel: (4, 19),
        warns_of_cgroup_v1: true,
        ..v31
    };
    let v33 = HostNeeds {
        since_minor: 33,
        programs: &["cp", "losetup", "mount"],
        optional_programs: &[],
        ..v32
    };
    let v34 = HostNeeds {
        since_minor: 34,
        oldest_kernel: (0, 0),
        advised_kernel: (5, 4),
        ..v33
    };
    let v35 = HostNeeds {
        since_minor: 35,
        refuses_cgroup_v1: true,
        ..v34
    };
    &[v30, v31, v32, v33, v34, v35]
};

impl HostNeeds {
    pub fn of(kubernetes: Version) -> Self {
        *HOST_NEEDS
            .iter()
            .rfind(|row| row.since_minor <= kubernetes.minor)
            .unwrap_or(&HOST_NEEDS[0])
    }
}

/// An etcd 3 release, or a whole minor series: the rendered files do not depend on the patch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct EtcdVersion {
    pub minor: u32,
    pub patch: Option<u32>,
}

const OLDEST_ETCD_MINOR: u32 = 4;
pub const NEWEST_ETCD_MINOR: u32 = 7;

impl EtcdVersion {
    pub fn is_older_than(self, other: Version) -> bool {
        Version::new(3, self.minor, self.patch.unwrap_or(u32::MAX)) < other
    }
}

impl FromStr for EtcdVersion {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match numbers(text).as_deref() {
            Some(&[3, minor]) if minor >= OLDEST_ETCD_MINOR => Ok(Self { minor, patch: None }),
            Some(&[3, minor, patch]) if minor >= OLDEST_ETCD_MINOR => Ok(Self {
                minor,
                patch: Some(patch),
            }),
            _ => Err(Invalid::new(
                "this is not a supported etcd version",
                "Use 3.4 or a later 3.x, such as 3.5.30.",
            )),
        }
    }
}

impl fmt::Display for EtcdVersion {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "3.{}", self.minor)?;
        self.patch.map_or(Ok(()), |patch| write!(formatter, ".{patch}"))
    }
}

stored_as_text!(Version, EtcdVersion);

/// Every server flag of etcd, with the first and last minor version that has it.
pub fn etcd_flags() -> impl Iterator<Item = (&'static str, std::ops::RangeInclusive<u32>)> {
    include_str!("../etcd/flags.txt")
        .lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(|line| {
            let mut fields = line.split(' ');
            let (name, first, last) = (
                fields.next()?,
                fields.next()?.parse().ok()?,
                fields.next()?.parse().ok()?,
            );
            Some((name, first..=last))
        })
}

/// Whether the flag takes a value only after `=`.
pub(crate) fn is_etcd_switch(flag: &str) -> bool {
    include_str!("../etcd/flags.txt")
        .lines()
        .any(|line| line.ends_with(" switch") && line.split(' ').next() == Some(flag))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_minor_alone_is_never_shortened() {
        assert_eq!(
            "1.30".parse::<Version>().unwrap_err().problem,
            "1.30 does not say which patch release"
        );
        assert_eq!("v1.34.3".parse(), Ok(Version::new(1, 34, 3)));
    }

    #[test]
    fn the_kubeadm_table_follows_patch_releases() {
        let of = |version: &str| Kubeadm::of(version.parse().unwrap());
        assert_eq!(of("1.30.14").api, KubeadmApi::V1beta3);
        assert_eq!(of("1.31.0").api, KubeadmApi::V1beta4);
        assert_eq!(of("1.99.0").api, KubeadmApi::V1beta4);
        assert_eq!(of("1.32.9").oldest_etcd, Version::new(3, 5, 11));
        assert_eq!(of("1.32.10").oldest_etcd, Version::new(3, 5, 24));
    }

    #[test]
    fn every_row_of_the_etcd_table_is_read() {
        assert_eq!(
            etcd_flags().count(),
            include_str!("../etcd/flags.txt").lines().count() - 1
        );
        assert!(etcd_flags().any(|flag| flag == ("enable-v2", 4..=5)));
    }
}
