//! The state that the steps of one `converge` run share.

use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use joinwright_common::output::print_stderr;
use joinwright_model::plan::Plan;
use joinwright_model::report::Phase;

use super::action::Action;
use super::unfinished::{Backup, UnfinishedSteps};
use crate::bootstrap::{self, Bootstrap, BootstrapResult};
use crate::bundle::Bundle;
use crate::facts::Facts;
use crate::facts::expected::ExpectedState;
use crate::host::progress::{fail_point, report_progress};
use crate::kube::drain::DrainProgress;
use crate::peer::protocol::{NodeUpdate, UPDATE_NODE_ROUTE};
use crate::retry::RetryError;

/// One run of `converge`.
pub struct Converge {
    pub(super) bundle: Bundle,
    /// When to stop waiting for other nodes.
    pub(super) deadline: Instant,
    pub(super) unfinished: UnfinishedSteps,
    /// One line for each step that was carried out.
    pub changes: Vec<String>,
    /// What is left for the user to know or do.
    pub notes: Vec<String>,
}

impl Converge {
    /// Fails unless this host has joined.
    pub fn new(bundle: Bundle, deadline: Instant) -> Result<Self> {
        ensure!(
            !bundle.manifest.plan.is_from_first_release(),
            "this bundle is from an earlier release, and lacks settings that `converge` needs. Render it again"
        );
        let run = Self {
            bundle,
            deadline,
            unfinished: UnfinishedSteps::read()?,
            changes: Vec::new(),
            notes: Vec::new(),
        };
        run.with_bootstrap(|bootstrap| {
            if !bootstrap.is_fully_joined()? {
                // This names the cause if the bundle is another host's.
                bootstrap::plan_installing_bundle(bootstrap)?;
            }
            ensure!(
                bootstrap.is_fully_joined()?,
                "this host has not joined. Run `joinwright-agent bootstrap BUNDLE`"
            );
            Ok(())
        })?;
        Ok(run)
    }

    pub fn plan(&self) -> &Plan {
        &self.bundle.manifest.plan
    }

    /// Returns a new reader of this host's state, with nothing cached.
    pub(super) fn facts(&self) -> Facts {
        Facts::new(ExpectedState::from_bundle(self.bundle.clone(), Some(Phase::PostJoin)))
    }

    pub(super) fn add_note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            print_stderr(&format!("note: {note}"));
            self.notes.push(note);
        }
    }

    /// Runs a part of `bootstrap`. Returns its result, and its notes.
    pub(super) fn with_bootstrap<T>(
        &self,
        part: impl FnOnce(&mut Bootstrap<'_>) -> Result<T>,
    ) -> Result<(T, Vec<String>)> {
        let options = bootstrap::Options {
            // A step that has begun gets its time, however long this node has waited for its turn.
            deadline: Instant::now() + super::health::STEP_TIMEOUT,
            ignores_unreachable_nodes: false,
            may_repair: false,
            snapshot: None,
        };
        let mut result = BootstrapResult::start();
        result.is_part_of_converge = true;
        let value = part(&mut Bootstrap::new(self.bundle.clone(), options, &mut result)?)?;
        Ok((value, result.notes))
    }

    /// Has a control plane's agent change this host's Node.
    pub(super) fn update_node(&self, update: &NodeUpdate) -> Result<DrainProgress, RetryError> {
        self.facts()
            .expected
            .control_plane_agents()?
            .request_any(UPDATE_NODE_ROUTE, update)
    }

    /// Stores `backup`, and runs `change`. If that fails, it restores the files and runs `recover`.
    ///
    /// After an interruption, the first run's backup counts.
    pub(super) fn change_or_undo(
        &mut self,
        action: Action,
        backup: Backup,
        change: impl FnOnce(&Self) -> Result<()>,
        recover: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<()> {
        self.unfinished.begin(action, backup)?;
        let Err(error) = change(self) else {
            return self.unfinished.finish(action);
        };
        report_progress(&format!("undoing the step, because {error:#}"));
        self.unfinished.restore(action, |_| true)?;
        fail_point("restored");
        let recovery = recover(self);
        self.unfinished.finish(action)?;
        Err(match recovery {
            Ok(()) => anyhow!("{error:#}\nThe step was undone"),
            Err(second) => anyhow!("{error:#}\nThe step's files were restored, but that did not help: {second:#}"),
        })
    }
}
