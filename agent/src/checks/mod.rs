//! The checks. Each judges what is expected against the facts, and does no I/O of its own.

#[cfg(test)]
#[macro_use]
pub mod fixture;

mod cluster;
mod drift;
mod etcd;
mod firewall;
mod host;
mod identity;
mod join;
mod kernel;
mod network;
mod peer;
mod pki;
mod runtime;
pub mod survey;
mod verdict;

use joinwright_model::Invalid;
use joinwright_model::names::Role;

use crate::facts::expected::Expected;
use crate::facts::{Fact, Facts};
pub use verdict::Verdict;

mod prelude {
    pub use joinwright_model::{count, join};

    pub use super::{Check, Gate, Precondition, Schedule, Verdict};
    pub use crate::facts::{Fact, FactError, Facts};
}

pub struct Check {
    pub id: &'static str,
    /// The stages of `bootstrap` that wait for this check, or stop if it fails.
    pub gates: &'static [Gate],
    /// How often the service runs it.
    pub schedule: Schedule,
    /// What holds when it passes, in one line.
    pub title: &'static str,
    pub why: &'static str,
    pub fix: &'static str,
    pub preconditions: &'static [Precondition],
    pub judge: fn(&Facts) -> Fact<Verdict>,
}

/// A point at which `bootstrap` runs checks, and goes on only if they pass.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gate {
    /// Once the host is set up, before etcd or Kubernetes is touched.
    Host,
    /// Before this host's etcd member starts as part of a new cluster.
    EtcdInit,
    /// Before this host's etcd member joins a cluster. The join checks etcd's settings itself, as it overrides some.
    EtcdJoin,
    /// Before `kubeadm init` or `kubeadm join`.
    Kubeadm,
    /// After the join.
    Joined,
}

impl Gate {
    /// The gates of a check that needs no running cluster.
    pub const FROM_HOST: &[Self] = &[Self::Host, Self::Kubeadm, Self::Joined];
    /// The gates of a check that asks etcd or the API server.
    pub const FROM_KUBEADM: &[Self] = &[Self::Kubeadm, Self::Joined];
}

/// How often the service runs a check.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Schedule {
    /// At every interval.
    Frequent,
    /// At every interval, but not before the node has joined.
    FrequentOnceJoined,
    /// At every tenth interval, or at every one while it fails. For checks that start programs, probe other hosts or
    /// verify keys.
    Slow,
    /// Like `Slow`, but a warning is checked at each of the first ten intervals, while other nodes may be joining.
    SlowOnceSettled,
    Never,
}

impl Schedule {
    pub fn is_slow(self) -> bool {
        matches!(self, Self::Slow | Self::SlowOnceSettled)
    }
}

/// What must be so for a check to apply.
#[derive(Debug, Clone, Copy)]
pub enum Precondition {
    Kubelet,
    Bundle,
    PreJoin,
    PostJoin,
    ControlPlane,
    Cni,
    Endpoint,
    Etcd,
    EtcdMember,
    Peers,
}

impl Precondition {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Kubelet => "on control planes and workers",
            Self::Bundle => "with a bundle",
            Self::PreJoin => "before the join",
            Self::PostJoin => "after the join",
            Self::ControlPlane => "on control planes",
            Self::Cni => "where the CNI is known",
            Self::Endpoint => "where the API endpoint is known",
            Self::Etcd => "on hosts that use etcd",
            Self::EtcdMember => "on hosts that run etcd",
            Self::Peers => "in a cluster of several hosts",
        }
    }

    /// Why a check is left out, if this is not so. What could not be read is no reason: that gives `unknown`.
    pub fn lacking(self, expected: &Expected) -> Option<&'static str> {
        let all_read = expected.read_errors().is_empty();
        match self {
            Self::Kubelet if !expected.roles.runs_kubelet() => Some("this host runs no kubelet"),
            Self::Bundle if !expected.has_bundle() => Some("there is no bundle to compare with"),
            Self::PreJoin if expected.has_joined() => Some("the node has joined"),
            Self::PostJoin if !expected.has_joined() => Some("the node has not joined"),
            Self::ControlPlane if !expected.is_control_plane() => Some("this host is no control plane"),
            Self::Cni if expected.cni.is_none() => Some("the CNI is not known; name it with --cni"),
            Self::Endpoint if expected.endpoint.is_none() && all_read => {
                Some("the API endpoint is not known; name it with --endpoint")
            }
            Self::Etcd if expected.etcd.endpoints.is_empty() && (all_read || !expected.is_control_plane()) => {
                Some("this host has no etcd to talk to")
            }
            Self::EtcdMember if expected.etcd.data_dir.is_none() && !expected.roles.has(Role::Etcd) => {
                Some("this host runs no etcd")
            }
            Self::Peers if expected.peers().is_empty() => Some("there is no other node"),
            _ => None,
        }
    }
}

/// In the order of the report: from the host itself out to the cluster.
pub fn all() -> impl Iterator<Item = &'static Check> {
    let families = [
        identity::CHECKS,
        kernel::CHECKS,
        host::CHECKS,
        network::CHECKS,
        runtime::CHECKS,
        drift::CHECKS,
        pki::CHECKS,
        firewall::CHECKS,
        peer::CHECKS,
        cluster::CHECKS,
        etcd::CHECKS,
        join::CHECKS,
    ];
    families.into_iter().flatten()
}

impl Check {
    /// Whether one of these ids or families names it.
    pub fn is_among(&self, names: &[&'static str]) -> bool {
        names.iter().any(|name| Selector(name).picks(self))
    }

    pub fn family(&self) -> &'static str {
        self.id.split('.').next().unwrap_or_default()
    }
}

/// A check's id, or a family.
#[derive(Debug, Clone, Copy)]
pub struct Selector(&'static str);

impl Selector {
    pub fn picks(self, check: &Check) -> bool {
        self.0 == check.id || self.0 == check.family()
    }
}

impl std::str::FromStr for Selector {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let known: Vec<_> = all().flat_map(|check| [check.id, check.family()]).collect();
        let found = known
            .iter()
            .find(|name| name.eq_ignore_ascii_case(text.trim()))
            .copied()
            .map(Self);
        found.ok_or_else(|| {
            let by_name = || all().map(|check| check.id).find(|id| id.ends_with(&format!(".{text}")));
            let near = joinwright_model::closest(text, &known).or_else(by_name);
            let advice = joinwright_model::suggest(near, "`joinwright-agent explain` lists them.");
            Invalid::new("there is no such check or family", advice)
        })
    }
}

#[cfg(test)]
mod tests {
    use joinwright_model::report::Status;

    use super::*;

    #[test]
    fn ids_are_unique() {
        let ids: std::collections::BTreeSet<_> = all().map(|check| check.id).collect();
        assert_eq!(ids.len(), all().count());
    }

    #[test]
    fn no_check_passes_without_a_fact() {
        for expected in [
            fixture::worker(),
            fixture::control_plane(),
            fixture::joined(fixture::control_plane()),
        ] {
            let facts = Facts::blind(expected);
            for check in all().filter(|check| {
                check
                    .preconditions
                    .iter()
                    .all(|needs| needs.lacking(&facts.expected).is_none())
            }) {
                let status = (check.judge)(&facts).map_or(Status::Unknown, |verdict| verdict.status);
                assert!(
                    matches!(status, Status::Unknown | Status::Skip),
                    "{} gives {status}",
                    check.id
                );
            }
        }
    }
}
