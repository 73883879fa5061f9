//! The state that the stages of one `bootstrap` run share, and the operations that several of them need.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use joinwright_common::output::print_stderr;
use joinwright_model::plan::Plan;
use joinwright_model::pluralise;
use joinwright_model::report::Phase;

use super::result::{BootstrapResult, Stage};
use crate::apply;
use crate::bundle::Bundle;
use crate::facts::Facts;
use crate::facts::expected::ExpectedState;
use crate::host::progress::{fail_point, report_progress};
use crate::host::systemd;
use crate::kube::kubeconfig::Kubeconfig;
use crate::retry::{Retry, RetryError};
use crate::state::bootstrap::{InProgress, Operation};

/// The command line's settings for a run.
#[derive(Debug, Clone)]
pub struct Options {
    /// When to stop waiting and give up.
    pub deadline: Instant,
    /// `--found`: initialise the cluster even if other nodes do not answer. A report of an existing cluster still
    /// prevents that.
    pub ignores_unreachable_nodes: bool,
    /// `--repair`: on a reinstalled host, remove the etcd member that the earlier installation left. After a restore of
    /// etcd, join the restored cluster.
    pub may_repair: bool,
    /// `--restore`: the snapshot from which to bring the cluster back.
    pub snapshot: Option<PathBuf>,
}

/// One run of `bootstrap`.
pub struct Bootstrap<'a> {
    pub(super) bundle: Bundle,
    pub(super) options: Options,
    /// The etcd and kubeadm operations that were started on this host and have not finished, as stored on disk.
    pub(super) unfinished_operations: InProgress,
    /// What the run has done so far. The caller owns this, so that it can be reported even if the run fails.
    pub(super) result: &'a mut BootstrapResult,
}

impl<'a> Bootstrap<'a> {
    /// Prepares a run, and reads what an earlier run left unfinished.
    pub fn new(bundle: Bundle, options: Options, result: &'a mut BootstrapResult) -> Result<Self> {
        let plan = &bundle.manifest.plan;
        // A pool's host has no name yet.
        if plan.pool_without_node().is_none() {
            result.node = Some(plan.node.name.to_string());
        }
        ensure!(
            systemd::is_running(),
            "systemd is not running, and the kubelet and the agent need it"
        );
        Ok(Self {
            unfinished_operations: InProgress::read(plan)?,
            bundle,
            options,
            result,
        })
    }

    /// Replaces a pool's bundle with that of this host's node.
    pub(super) fn set_bundle(&mut self, bundle: Bundle) {
        self.result.node = Some(bundle.manifest.plan.node.name.to_string());
        self.bundle = bundle;
    }

    pub(super) fn plan(&self) -> &Plan {
        &self.bundle.manifest.plan
    }

    /// Returns what the bundle expects of this host, on the assumption that the host is in `phase`.
    pub(super) fn expected(&self, phase: Phase) -> ExpectedState {
        ExpectedState::from_bundle(self.bundle.clone(), Some(phase))
    }

    /// Returns a new reader of this host's state, with nothing cached. It assumes that the host has not joined.
    pub(super) fn pre_join_facts(&self) -> Facts {
        Facts::new(self.expected(Phase::PreJoin))
    }

    /// Returns a new reader of this host's state, with nothing cached. It assumes that the host has joined.
    pub(super) fn post_join_facts(&self) -> Facts {
        Facts::new(self.expected(Phase::PostJoin))
    }

    /// Whether this host has joined the bundle's cluster, with no etcd or kubeadm operation left unfinished.
    pub fn is_fully_joined(&self) -> Result<bool> {
        // With no phase assumed, it is detected from the host.
        let assumed_phase = None;
        let has_joined = ExpectedState::from_bundle(self.bundle.clone(), assumed_phase).has_joined();
        if self.unfinished_operations.etcd.is_some() || self.unfinished_operations.kubeadm.is_some() || !has_joined {
            return Ok(false);
        }
        if !self.plan().node.roles.runs_kubelet() {
            return Ok(true);
        }
        kubelet_has_certificate()
    }

    /// Prints the stage's name, and saves it in the result file.
    pub(super) fn enter_stage(&mut self, stage: Stage) -> Result<()> {
        if self.result.is_part_of_converge {
            return Ok(());
        }
        self.result.stage = stage;
        self.result.save()?;
        print_stderr(&format!("== {}", stage.as_str()));
        // Tests can kill the process here, to simulate a power cut.
        fail_point(stage.as_str());
        Ok(())
    }

    /// Prints and logs a change that was made, and adds it to the result.
    pub(super) fn record_change(&mut self, change: impl Into<String>) {
        let change = change.into();
        report_progress(&change);
        self.result.changes.push(change);
    }

    /// Prints something that is left for the user to do, and adds it to the result.
    pub(super) fn add_note(&mut self, note: String) {
        print_stderr(&format!("note: {note}"));
        self.result.notes.push(note);
    }

    /// Records on disk which kubeadm command is in progress, so that the next run can resume after a power cut.
    pub(super) fn set_kubeadm_in_progress(&mut self, operation: Option<Operation>) -> Result<()> {
        self.unfinished_operations.kubeadm = operation;
        self.unfinished_operations.is_on_restored_etcd &= operation == Some(Operation::Init);
        self.unfinished_operations.save()
    }

    pub(super) fn time_left(&self) -> Duration {
        self.options.deadline.saturating_duration_since(Instant::now())
    }

    /// Repeats `attempt` until it succeeds, fails with a fatal error, or the run's deadline passes.
    pub(super) fn retry<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Result<T, RetryError>) -> Result<T> {
        Retry::until(self.options.deadline)
            .run(|| attempt(self))
            .map_err(RetryError::into_resumable_error)
    }

    /// Does what the `apply` command does. Prints its changes and notes, and adds them to the result.
    pub(super) fn apply_bundle(&mut self) -> Result<()> {
        let options = apply::ApplyOptions {
            is_part_of_bootstrap: true,
            is_part_of_converge: self.result.is_part_of_converge,
            ..Default::default()
        };
        let applied = apply::apply(self.bundle.clone(), options)?;

        if !applied.changes.is_empty() {
            print_stderr(&format!("made {}:", pluralise(applied.changes.len(), "change")));
        }
        for change in &applied.changes {
            // This cannot print a secret: a change's description names a file, and never quotes its content.
            print_stderr(&format!("  {change}"));
            self.result.changes.push(change.to_string());
        }
        for note in &applied.notes {
            print_stderr(&format!("note: {note}"));
        }
        self.result.notes = applied.notes;
        Ok(())
    }
}

/// Whether the kubelet has its own client certificate, with which it registers the Node.
pub fn kubelet_has_certificate() -> Result<bool> {
    Ok(Kubeconfig::read_for_kubelet()?.is_some_and(|kubeconfig| kubeconfig.node_name().is_some()))
}
