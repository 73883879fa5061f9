//! The definition of a check: its id, its documentation, when it runs, and the function that evaluates it.

use joinwright_model::names::Role;

use super::verdict::Verdict;
use crate::facts::expected::ExpectedState;
use crate::facts::{FactResult, Facts};

/// One check. `joinwright-agent explain` and docs/checks.md show its `title`, `why` and `fix`.
pub struct Check {
    /// `FAMILY.NAME`, such as `etcd.quorum`. A family is a group of related checks.
    pub id: &'static str,
    /// The points at which `bootstrap` runs this check. If it fails there, `bootstrap` waits or stops.
    pub must_pass_in_bootstrap: &'static [Gate],
    /// How often the agent's systemd service runs the check.
    pub daemon_schedule: Schedule,
    /// What is true when the check passes, in one line.
    pub title: &'static str,
    /// What goes wrong otherwise, and how the check finds out.
    pub why: &'static str,
    /// How to fix a failure. Many checks also use this text as the advice in their verdict.
    pub fix: &'static str,
    /// The check is skipped unless all of these are met.
    pub preconditions: &'static [Precondition],
    /// Evaluates the check against what has been read from the host and the cluster. An error means that something
    /// could not be read, and gives the status `unknown`.
    pub evaluate: fn(&Facts) -> FactResult<Verdict>,
}

impl Check {
    /// The part of the id before the dot.
    pub fn family(&self) -> &'static str {
        family_of(self.id)
    }

    /// Whether `name` is this check's id or its family.
    pub(super) fn has_id_or_family(&self, name: &str) -> bool {
        name == self.id || name == self.family()
    }

    /// Whether one of `names` is this check's id or its family.
    pub fn matches_any(&self, names: &[&'static str]) -> bool {
        names.iter().any(|name| self.has_id_or_family(name))
    }

    /// Why the check does not apply to this host, or `None` if it does.
    pub(super) fn skip_reason(&self, expected: &ExpectedState) -> Option<&'static str> {
        self.preconditions
            .iter()
            .find_map(|precondition| precondition.skip_reason(expected))
    }
}

/// The part of a check's id before the dot.
pub(super) fn family_of(check_id: &str) -> &str {
    check_id.split('.').next().unwrap_or_default()
}

/// A point at which `bootstrap` runs checks, and goes on only if they pass.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gate {
    /// Once the host is set up, before etcd or Kubernetes is touched.
    AfterHostSetup,
    /// Before this host's etcd member starts as part of a new cluster.
    BeforeEtcdInit,
    /// Before this host's etcd member joins a running cluster. The check `etcd.config` does not run here: the join
    /// overrides some of etcd's settings, and checks them itself.
    BeforeEtcdJoin,
    /// Before `kubeadm init` or `kubeadm join`.
    BeforeKubeadm,
    /// After the node has joined the Kubernetes cluster.
    AfterJoin,
}

impl Gate {
    /// `AfterHostSetup`, and the later gates that are not about etcd. For a check that needs no running cluster.
    pub const FROM_HOST_SETUP_ONWARDS: &[Self] = &[Self::AfterHostSetup, Self::BeforeKubeadm, Self::AfterJoin];
    /// `BeforeKubeadm` and the gate after it. For a check that queries etcd or the API server.
    pub const BEFORE_AND_AFTER_KUBEADM: &[Self] = &[Self::BeforeKubeadm, Self::AfterJoin];
}

/// How often the agent's systemd service runs a check. The service starts a run of checks at a fixed interval.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Schedule {
    /// In every run.
    EveryRun,
    /// In every run, but not before the node has joined.
    EveryRunOnceJoined,
    /// In every tenth run, or in every run while the check fails. For checks that start programs, probe other hosts or
    /// verify keys.
    EveryTenthRun,
    /// Like `EveryTenthRun`, but during the first ten runs a warning is also checked again in every run. Other nodes
    /// may still be joining then, so the warning may soon clear.
    EveryTenthRunButRecheckEarlyWarnings,
    /// The service does not run it. Commands such as `check` still do.
    Never,
}

impl Schedule {
    /// Whether the service normally runs the check only in every tenth run.
    pub fn is_slow(self) -> bool {
        matches!(self, Self::EveryTenthRun | Self::EveryTenthRunButRecheckEarlyWarnings)
    }
}

/// A condition that a host must meet for a check to apply to it. [`Self::describe`] says what each one means.
#[derive(Debug, Clone, Copy)]
pub enum Precondition {
    IsKubernetesNode,
    HasBundle,
    HasNotJoined,
    HasJoined,
    IsControlPlane,
    CniIsKnown,
    ApiEndpointIsKnown,
    UsesEtcd,
    RunsEtcd,
    HasPeers,
    HasVirtualIp,
    HasAddons,
    IsPoolNode,
}

impl Precondition {
    /// Completes the sentence "The check runs ...".
    pub fn describe(self) -> &'static str {
        match self {
            Self::IsKubernetesNode => "on control planes and workers",
            Self::HasBundle => "on hosts that have a bundle",
            Self::HasNotJoined => "before the join",
            Self::HasJoined => "after the join",
            Self::IsControlPlane => "on control planes",
            Self::CniIsKnown => "where the CNI is known",
            Self::ApiEndpointIsKnown => "where the API endpoint is known",
            Self::UsesEtcd => "on hosts that use etcd",
            Self::RunsEtcd => "on hosts that run etcd",
            Self::HasPeers => "in a cluster of several hosts",
            Self::HasVirtualIp => "with `kubernetes.virtualIP`",
            Self::HasAddons => "if `bootstrap` applies manifests",
            Self::IsPoolNode => "on the nodes of a pool",
        }
    }

    /// Why a check with this precondition is skipped, or `None` if the precondition is met.
    ///
    /// Without a bundle, the endpoints come from files on the host. If such a file is unreadable, a missing endpoint is
    /// no reason to skip: the check runs, and reports `unknown`.
    fn skip_reason(self, expected: &ExpectedState) -> Option<&'static str> {
        let all_files_read = expected.read_errors().is_empty();
        match self {
            Self::IsKubernetesNode if !expected.roles.runs_kubelet() => Some("this host runs no kubelet"),
            Self::HasBundle if !expected.has_bundle() => Some("there is no bundle to compare with"),
            Self::HasNotJoined if expected.has_joined() => Some("the node has joined"),
            Self::HasJoined if !expected.has_joined() => Some("the node has not joined"),
            Self::IsControlPlane if !expected.is_control_plane() => Some("this host is not a control plane"),
            Self::CniIsKnown if expected.cni.is_none() => Some("the CNI is not known; name it with --cni"),
            Self::ApiEndpointIsKnown if expected.endpoint.is_none() && all_files_read => {
                Some("the API endpoint is not known; name it with --endpoint")
            }
            Self::UsesEtcd
                if expected.etcd.endpoints.is_empty() && (all_files_read || !expected.is_control_plane()) =>
            {
                Some("this host has no etcd to talk to")
            }
            Self::RunsEtcd if expected.etcd.data_dir.is_none() && !expected.roles.has(Role::Etcd) => {
                Some("this host runs no etcd")
            }
            Self::HasPeers if expected.peers().is_empty() => Some("there is no other node"),
            Self::HasVirtualIp if expected.virtual_ip().is_none() => Some("the cluster has no virtual address"),
            Self::HasAddons if expected.plan_from_bundle().is_none_or(|plan| plan.addons.is_empty()) => {
                Some("the bundle has no manifest")
            }
            Self::IsPoolNode if !expected.is_pool_node() => Some("this host is in no pool"),
            _ => None,
        }
    }
}
