//! Decides which programs a node needs, and which of the available packages provide them. It does no I/O.

use std::cmp::Reverse;
use std::fmt;

use anyhow::{Result, bail};
use joinwright_model::join;
use joinwright_model::names::Role;
use joinwright_model::packages::{Packages, VersionPrefix};
use joinwright_model::plan::Plan;
use joinwright_model::preflight;
use joinwright_model::versions::{HostRequirements, KubeadmRelease, Version};

use crate::keepalived;

/// How many of a package's versions to list in the error when none of them fits.
const MAX_LISTED_VERSIONS: usize = 6;

/// The programs that some release of kubeadm looks for, and that neither a minimal system nor Kubernetes' own packages
/// bring. Each has the names of its package in the Debian and RHEL families.
const PREFLIGHT_PACKAGES: [(&str, &[&str]); 5] = [
    ("conntrack", &["conntrack", "conntrack-tools"]),
    ("ethtool", &["ethtool"]),
    ("ip", &["iproute2", "iproute"]),
    ("socat", &["socat"]),
    ("tc", &["iproute2", "iproute-tc"]),
];

/// Stands in for a program's name in the requirement for the kernel's extra modules.
const KERNEL_MODULES: &str = "the kernel's extra modules";

/// A program that a node needs, and the versions of it that fit.
#[derive(Debug, Clone)]
pub struct Requirement {
    pub program: &'static str,
    /// The names that distributions give its package, with the preferred one first.
    package_names: Vec<String>,
    /// The release to install, such as `1.7` or `1.34.3`.
    release: Option<VersionPrefix>,
    min_version: Option<Version>,
    /// Like `min_version`, but an older version is installed if no repository has this one.
    preferred_min_version: Option<Version>,
    /// Marks the program as optional. It is installed only together with the program named here, and only if a
    /// repository offers it.
    pub optional_companion_of: Option<&'static str>,
    /// Whether the package is held, so that the host's own updates do not upgrade it.
    is_held: bool,
}

/// A package to install.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ChosenPackage {
    pub name: String,
    /// With `None`, the package manager chooses the version.
    version: Option<String>,
    is_held: bool,
}

impl ChosenPackage {
    /// Returns the name, followed by `separator` and the version if there is one.
    pub fn name_with_version(&self, separator: &str) -> String {
        match &self.version {
            Some(version) => format!("{}{separator}{version}", self.name),
            None => self.name.clone(),
        }
    }
}

/// Returns the names of the packages that are to be held against upgrades.
pub fn names_to_hold(packages: &[ChosenPackage]) -> Vec<&str> {
    packages
        .iter()
        .filter(|package| package.is_held)
        .map(|package| package.name.as_str())
        .collect()
}

/// Returns the programs that the node's roles need. An optional one comes after the program that it goes with.
pub fn for_node(plan: &Plan, settings: &Packages) -> Vec<Requirement> {
    let roles = &plan.node.roles;
    let kubernetes_release = Some(plan.kubernetes.version);

    let mut requirements = Vec::new();
    if roles.runs_kubelet() {
        requirements.extend([
            Requirement {
                preferred_min_version: Some(
                    HostRequirements::for_version(plan.kubernetes.version).recommended_containerd,
                ),
                ..Requirement::new("containerd", &["containerd.io", "containerd"])
                    .with_release(settings.containerd.as_ref())
            },
            Requirement::new("kubeadm", &["kubeadm"]).with_release(kubernetes_release),
            Requirement::new("kubelet", &["kubelet"]).with_release(kubernetes_release),
            // Without nft, the checks cannot read a table that kube-proxy or the network plugin creates.
            Requirement {
                optional_companion_of: Some("kubelet"),
                is_held: false,
                ..Requirement::new("nft", &["nftables"])
            },
        ]);
        requirements.extend(for_preflight_checks(plan));
    }
    if roles.has(Role::ControlPlane) {
        requirements.push(Requirement {
            optional_companion_of: Some("kubeadm"),
            ..Requirement::new("kubectl", &["kubectl"]).with_release(kubernetes_release)
        });
    }
    requirements.extend(for_virtual_ip(plan));
    if roles.has(Role::Etcd) {
        let min_version = Some(KubeadmRelease::for_version(plan.kubernetes.version).min_etcd_version);
        requirements.push(Requirement {
            min_version,
            ..Requirement::new("etcd", &["etcd-server", "etcd"]).with_release(plan.etcd.version)
        });
        requirements.push(Requirement {
            min_version,
            optional_companion_of: Some("etcd"),
            ..Requirement::new("etcdctl", &["etcd-client"]).with_release(plan.etcd.version)
        });
    }
    requirements
}

/// Returns the programs with which a control plane holds the virtual address. They follow the host's own updates.
pub fn for_virtual_ip(plan: &Plan) -> Vec<Requirement> {
    if plan.own_virtual_ip().is_none() {
        return Vec::new();
    }
    let to_requirement = |program| Requirement {
        is_held: false,
        ..Requirement::new(program, &[program])
    };
    keepalived::PROGRAMS.map(to_requirement).into()
}

/// Returns the programs that kubeadm's preflight checks look for. Those that it only warns about are optional.
fn for_preflight_checks(plan: &Plan) -> Vec<Requirement> {
    let host = HostRequirements::for_version(plan.kubernetes.version);
    let mut requirements = Vec::new();
    for (program, package_names) in PREFLIGHT_PACKAGES {
        let mut requirement = Requirement::new(program, package_names);
        requirement.is_held = false;
        if host.programs.contains(&program) && !plan.ignores_preflight_error(&preflight::program_exists(program)) {
            requirements.push(requirement);
        } else if host.programs.contains(&program) || host.recommended_programs.contains(&program) {
            requirement.optional_companion_of = Some("kubeadm");
            requirements.push(requirement);
        }
    }
    requirements
}

/// Requires the package with the running kernel's extra modules. It is not held, so it follows the kernel's updates.
pub fn for_kernel_modules(package_name: &str) -> Requirement {
    Requirement {
        is_held: false,
        ..Requirement::new(KERNEL_MODULES, &[package_name])
    }
}

impl Requirement {
    /// Requires any version of a program, whose package is then held.
    fn new(program: &'static str, package_names: &[&str]) -> Self {
        Self {
            program,
            package_names: package_names.iter().map(ToString::to_string).collect(),
            release: None,
            min_version: None,
            preferred_min_version: None,
            optional_companion_of: None,
            is_held: true,
        }
    }

    /// Restricts the program to `release`, if that is set.
    fn with_release(mut self, release: Option<impl ToString>) -> Self {
        self.release = release.and_then(|release| release.to_string().parse().ok());
        self
    }

    /// Whether only some versions fit.
    pub fn restricts_version(&self) -> bool {
        self.release.is_some() || self.min_version.is_some()
    }

    /// Whether a version of the program, or of its package, fits.
    pub fn is_met_by(&self, version: &str) -> bool {
        let is_in_release = self.release.as_ref().is_none_or(|release| release.matches(version));
        is_in_release && self.min_version.is_none_or(|minimum| is_at_least(version, minimum))
    }

    /// Tries `package_names` in order, and chooses the newest fitting version of the first package that has any. A
    /// package that has the preferred version comes before all others. It skips pre-releases.
    ///
    /// If none fits, it returns `None` for an optional program, and fails for any other.
    pub fn choose_package(
        &self,
        mut available_versions: impl FnMut(&str) -> Result<Vec<String>>,
    ) -> Result<Option<ChosenPackage>> {
        let is_preferred = |version: &str| {
            self.preferred_min_version
                .is_none_or(|minimum| is_at_least(version, minimum))
        };

        let mut second_choice = None;
        let mut unfit_versions = Vec::new();
        for name in &self.package_names {
            let mut versions = available_versions(name)?;
            versions.sort_by_key(|version| Reverse(version_numbers(version)));
            versions.dedup();

            let newest_fitting = versions
                .iter()
                .find(|version| !is_pre_release(version) && self.is_met_by(version));
            let Some(version) = newest_fitting else {
                unfit_versions.extend(versions.into_iter().take(MAX_LISTED_VERSIONS));
                continue;
            };
            // Left to itself, the package manager may take an older version, as apt does beside one from backports.
            let must_avoid_older = is_preferred(version) && !versions.iter().all(|version| is_preferred(version));
            let package = ChosenPackage {
                name: name.clone(),
                version: (self.restricts_version() || must_avoid_older).then(|| version.clone()),
                is_held: self.is_held,
            };
            if is_preferred(version) {
                return Ok(Some(package));
            }
            second_choice.get_or_insert(package);
        }

        if second_choice.is_some() || self.optional_companion_of.is_some() {
            return Ok(second_choice);
        }
        if self.program == KERNEL_MODULES {
            bail!(
                "the running kernel lacks modules that the node needs, and no repository offers {}. Mirrors drop the \
                 packages of older kernels, so update the kernel together with its extra modules, and reboot",
                join(&self.package_names, " or ")
            );
        }
        let mut problem = format!("no repository offers {self}");
        if !unfit_versions.is_empty() {
            problem += &format!(", only {}", join(unfit_versions, ", "));
        }
        bail!("{problem}. Add one that does to `packages.repositories` in the cluster file")
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let program = self.program;
        match (&self.release, self.min_version) {
            (Some(release), Some(minimum)) if release.matches(&minimum.to_string()) => {
                write!(formatter, "{program} {release} ({minimum} or later)")
            }
            (Some(release), _) => write!(formatter, "{program} {release}"),
            (None, Some(minimum)) => write!(formatter, "{program} {minimum} or later"),
            (None, None) => formatter.write_str(program),
        }
    }
}

/// Returns the numbers in a package's version, without the epoch. For `1:3.5.30-10`, they are 3, 5, 30 and 10.
fn version_numbers(version: &str) -> Vec<u64> {
    let without_epoch = version.split_once(':').map_or(version, |(_, rest)| rest);
    without_epoch
        .split(|character: char| !character.is_ascii_digit())
        .filter_map(|number| number.parse().ok())
        .collect()
}

fn is_at_least(version: &str, minimum: Version) -> bool {
    let minimum_numbers = [minimum.major, minimum.minor, minimum.patch].map(u64::from);
    version_numbers(version) >= minimum_numbers.to_vec()
}

fn is_pre_release(version: &str) -> bool {
    ["~alpha", "~beta", "~rc"].iter().any(|marker| version.contains(marker))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Chooses an etcd of at least 3.5.24, where only the second package name has `available` versions.
    fn choose_etcd_version(release: Option<&str>, available: &[&str]) -> Result<String> {
        let requirement = Requirement {
            release: release.map(|release| release.parse().unwrap()),
            min_version: Some(Version::new(3, 5, 24)),
            ..Requirement::new("etcd", &["etcd-server", "etcd"])
        };
        let package = requirement.choose_package(|name| match name {
            "etcd" => Ok(available.iter().map(ToString::to_string).collect()),
            _ => Ok(Vec::new()),
        })?;
        Ok(package.unwrap().version.unwrap())
    }

    #[test]
    fn the_newest_version_that_fits_is_chosen() {
        let available = ["3.5.9-1", "1:3.5.30-10", "1:3.5.30-9", "3.6.1-1", "3.7.0~rc1-1"];
        assert_eq!(choose_etcd_version(Some("3.5"), &available).unwrap(), "1:3.5.30-10");
        assert_eq!(choose_etcd_version(None, &available).unwrap(), "3.6.1-1");
    }

    /// Chooses containerd for a Kubernetes version that prefers 2.2, from Docker's versions and the distribution's.
    fn choose_containerd(from_docker: &[&str], from_distribution: &[&str]) -> String {
        let requirement = Requirement {
            preferred_min_version: Some(Version::new(2, 2, 0)),
            ..Requirement::new("containerd", &["containerd.io", "containerd"])
        };
        let package = requirement.choose_package(|name| {
            let versions = if name == "containerd" {
                from_distribution
            } else {
                from_docker
            };
            Ok(versions.iter().map(ToString::to_string).collect())
        });
        package.unwrap().unwrap().name_with_version("=")
    }

    #[test]
    fn a_containerd_that_suits_kubernetes_is_chosen_if_any_repository_has_one() {
        assert_eq!(choose_containerd(&["2.2.1-1"], &["2.3.0-1"]), "containerd.io");
        assert_eq!(choose_containerd(&["1.6.32-3"], &["2.2.1-1"]), "containerd");
        assert_eq!(
            choose_containerd(&[], &["1.7.24-6", "2.2.1-1~bpo13"]),
            "containerd=2.2.1-1~bpo13"
        );
        assert_eq!(choose_containerd(&["1.6.32-3"], &["1.7.24-6"]), "containerd.io");
    }

    #[test]
    fn an_etcd_that_is_too_old_for_kubeadm_is_not_chosen() {
        let error = choose_etcd_version(None, &["3.5.16-4"]).unwrap_err().to_string();
        assert!(error.contains("offers etcd 3.5.24 or later, only 3.5.16-4."), "{error}");
    }
}
