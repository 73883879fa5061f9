//! Which programs a node needs, and which of the offered packages bring them. Pure.

use anyhow::{Result, bail};
use joinwright_model::join;
use joinwright_model::names::Role;
use joinwright_model::packages::{Packages, Release};
use joinwright_model::plan::Plan;
use joinwright_model::versions::{Kubeadm, Version};

#[derive(Debug, Clone)]
pub struct Need {
    pub program: &'static str,
    /// The names that distributions give its package, the preferred one first.
    pub names: &'static [&'static str],
    pub release: Option<Release>,
    pub oldest: Option<Version>,
    /// The program with which it comes, if it is on offer. The node runs without it.
    pub beside: Option<&'static str>,
    pub is_held: bool,
}

/// Without a version, the package manager chooses.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Choice {
    pub name: &'static str,
    pub version: Option<String>,
    pub is_held: bool,
}

pub fn of(plan: &Plan, packages: &Packages) -> Vec<Need> {
    let (roles, kubernetes) = (&plan.node.roles, plan.kubernetes.version);
    let need = |program, names, release: Option<String>| Need {
        program,
        names,
        release: release.and_then(|release| release.parse().ok()),
        oldest: None,
        beside: None,
        is_held: true,
    };
    let (planned, mut needs) = (|| Some(kubernetes.to_string()), Vec::new());
    if roles.runs_kubelet() {
        needs.push(need(
            "containerd",
            &["containerd.io", "containerd"],
            packages.containerd.as_ref().map(Release::to_string),
        ));
        needs.extend([
            need("kubeadm", &["kubeadm"], planned()),
            need("kubelet", &["kubelet"], planned()),
        ]);
        // Without it, the checks cannot read a table that kube-proxy or the network plugin makes.
        needs.push(Need {
            beside: Some("kubelet"),
            is_held: false,
            ..need("nft", &["nftables"], None)
        });
    }
    if roles.has(Role::ControlPlane) {
        needs.push(Need {
            beside: Some("kubeadm"),
            ..need("kubectl", &["kubectl"], planned())
        });
    }
    if roles.has(Role::Etcd) {
        let (release, oldest) = (
            plan.etcd.version.map(|it| it.to_string()),
            Some(Kubeadm::of(kubernetes).oldest_etcd),
        );
        needs.push(Need {
            oldest,
            ..need("etcd", &["etcd-server", "etcd"], release.clone())
        });
        needs.push(Need {
            oldest,
            beside: Some("etcd"),
            ..need("etcdctl", &["etcd-client"], release)
        });
    }
    needs
}

pub fn held(choices: &[Choice]) -> Vec<&'static str> {
    choices.iter().filter(|it| it.is_held).map(|it| it.name).collect()
}

fn numbers(version: &str) -> Vec<u64> {
    let upstream = version.split_once(':').map_or(version, |(_, rest)| rest);
    upstream
        .split(|c: char| !c.is_ascii_digit())
        .filter_map(|number| number.parse().ok())
        .collect()
}

impl Need {
    pub fn is_met_by(&self, version: &str) -> bool {
        let is_new_enough =
            |oldest: Version| numbers(version) >= [oldest.major, oldest.minor, oldest.patch].map(u64::from).to_vec();
        self.release.as_ref().is_none_or(|release| release.includes(version)) && self.oldest.is_none_or(is_new_enough)
    }

    /// `offers` gives the versions of a package. `None` if the node goes without it.
    pub fn choose(&self, mut offers: impl FnMut(&str) -> Result<Vec<String>>) -> Result<Option<Choice>> {
        let mut others = Vec::new();
        for &name in self.names {
            let mut offered = offers(name)?;
            offered.sort_by_key(|version| std::cmp::Reverse(numbers(version)));
            offered.dedup();
            let is_final = |version: &&String| !["~alpha", "~beta", "~rc"].iter().any(|word| version.contains(word));
            if let Some(newest) = offered.iter().filter(is_final).find(|version| self.is_met_by(version)) {
                let is_pinned = self.release.is_some() || self.oldest.is_some();
                return Ok(Some(Choice {
                    name,
                    version: is_pinned.then(|| newest.clone()),
                    is_held: self.is_held,
                }));
            }
            others.extend(offered.into_iter().take(6));
        }
        let others = if others.is_empty() {
            String::new()
        } else {
            format!(", only {}", join(others, ", "))
        };
        if self.beside.is_none() {
            bail!("no repository offers {self}{others}. Name one that does in `packages.repositories`");
        }
        Ok(None)
    }
}

impl std::fmt::Display for Need {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.release, self.oldest) {
            (Some(release), Some(oldest)) if release.includes(&oldest.to_string()) => {
                write!(formatter, "{} {release}, from {oldest} on", self.program)
            }
            (Some(release), _) => write!(formatter, "{} {release}", self.program),
            (None, Some(oldest)) => write!(formatter, "{} {oldest} or later", self.program),
            (None, None) => formatter.write_str(self.program),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(release: Option<&str>, offered: &[&str]) -> Result<String, String> {
        let (release, oldest) = (release.map(|it| it.parse().unwrap()), Some(Version::new(3, 5, 24)));
        let need = Need {
            program: "etcd",
            names: &["etcd-server", "etcd"],
            release,
            oldest,
            beside: None,
            is_held: true,
        };
        let offers = |name: &str| {
            Ok(offered
                .iter()
                .filter(|_| name == "etcd")
                .map(|it| it.to_string())
                .collect())
        };
        need.choose(offers)
            .map(|it| it.unwrap().version.unwrap())
            .map_err(|error| error.to_string())
    }

    #[test]
    fn the_newest_release_that_fits_is_chosen() {
        let offered = ["3.5.9-1", "1:3.5.30-10", "1:3.5.30-9", "3.6.1-1", "3.7.0~rc1-1"];
        assert_eq!(chosen(Some("3.5"), &offered).unwrap(), "1:3.5.30-10");
        assert_eq!(chosen(None, &offered).unwrap(), "3.6.1-1");
    }

    #[test]
    fn an_etcd_that_kubeadm_refuses_is_not() {
        assert!(
            chosen(None, &["3.5.16-4"])
                .unwrap_err()
                .contains("offers etcd 3.5.24 or later, only 3.5.16-4.")
        );
    }
}
