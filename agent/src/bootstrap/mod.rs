//! From a bundle to a joined node. Each stage looks at how things are, so that it can be cut off anywhere.

mod etcd;
mod gate;
mod init;
mod join;
mod kubeadm;
mod labels;
pub mod result;
pub mod service;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use joinwright_common::output::tell;
use joinwright_model::plan::Plan;
use joinwright_model::report::Phase;

use crate::apply;
use crate::apply::packages;
use crate::apply::packages::Installation;
use crate::bundle::Bundle;
use crate::checks::Gate;
use crate::facts::Facts;
use crate::facts::expected::Expected;
use crate::host::progress::{fail_point, record};
use crate::host::systemd;
use crate::kube::kubeadm::{Kubeconfig, is_running};
use crate::retry::Retry;
use crate::retry::RetryError;
use crate::state::bootstrap::{Begun, InProgress};
use result::{Outcome, Stage};

#[derive(Debug, Clone, Copy)]
pub struct Options {
    pub deadline: Instant,
    pub ignores_silence: bool,
    pub may_repair: bool,
}

pub struct DryRun {
    pub changes: Vec<String>,
    pub diff: String,
    pub notes: Vec<String>,
}

pub struct Run<'a> {
    bundle: Bundle,
    options: Options,
    unfinished: InProgress,
    outcome: &'a mut Outcome,
}

/// Whether the kubelet has a certificate of its own, with which it registers the Node.
fn kubelet_is_in() -> Result<bool> {
    Ok(Kubeconfig::of_kubelet()?.is_some_and(|kubeconfig| kubeconfig.node_name().is_some()))
}

impl<'a> Run<'a> {
    pub fn new(bundle: Bundle, options: Options, outcome: &'a mut Outcome) -> Result<Self> {
        outcome.node = Some(bundle.manifest.plan.node.name.to_string());
        ensure!(
            systemd::is_running(),
            "systemd is not running, and the kubelet and the agent need it"
        );
        Ok(Self {
            unfinished: InProgress::read(&bundle.manifest.plan)?,
            bundle,
            options,
            outcome,
        })
    }

    fn plan(&self) -> &Plan {
        &self.bundle.manifest.plan
    }

    fn expected(&self, phase: Phase) -> Expected {
        Expected::from_bundle(self.bundle.clone(), Some(phase))
    }

    /// A fresh look, as at a host that has yet to join.
    fn facts(&self) -> Facts {
        Facts::new(self.expected(Phase::PreJoin))
    }

    fn enter(&mut self, stage: Stage) -> Result<()> {
        self.outcome.stage = stage;
        self.outcome.save()?;
        tell(&format!("== {}", stage.as_str()));
        fail_point(stage.as_str());
        Ok(())
    }

    fn did(&mut self, change: impl Into<String>) {
        let change = change.into();
        record(&change);
        self.outcome.changes.push(change);
    }

    fn note_kubeadm(&mut self, begun: Option<Begun>) -> Result<()> {
        self.unfinished.kubeadm = begun;
        self.unfinished.save()
    }

    fn time_left(&self) -> Duration {
        self.options.deadline.saturating_duration_since(Instant::now())
    }

    fn until<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Result<T, RetryError>) -> Result<T> {
        Retry::until(self.options.deadline)
            .run(|| attempt(self))
            .map_err(RetryError::into_resumable_error)
    }

    fn plan_apply(&self) -> Result<apply::Work> {
        apply::apply(
            self.bundle.clone(),
            apply::Options {
                dry_run: true,
                is_part_of_bootstrap: true,
                ..Default::default()
            },
        )
    }

    fn install_packages(&mut self) -> Result<()> {
        let bundle = self.bundle.clone();
        let installation = Installation::plan(&bundle)?;
        if installation.is_none() && !packages::is_begun()? {
            return Ok(());
        }
        self.enter(Stage::Packages)?;
        // A host that would refuse the bundle gets no packages either.
        self.plan_apply()?;
        self.did(match installation {
            Some(installation) => installation.perform(self.options.deadline)?,
            None => packages::give_up(self.plan()).map(|()| packages::GIVE_UP.to_owned())?,
        });
        Ok(())
    }

    /// What `run` would do, as far as this host alone shows.
    pub fn foresee(&self) -> Result<DryRun> {
        let (work, roles) = (self.plan_apply()?, &self.plan().node.roles);
        let giving_up = packages::is_begun()?.then(|| packages::GIVE_UP.to_owned());
        let mut changes = Vec::from_iter(Installation::plan(&self.bundle)?.map(|it| it.describe()).or(giving_up));
        changes.extend(work.changes.iter().map(ToString::to_string));
        changes.extend(service::plan(self)?.iter().map(service::Step::describe));
        changes.extend(
            (!self.is_joined()?)
                .then(|| format!("join the cluster as {}", joinwright_model::join(roles.iter(), " and "))),
        );
        Ok(DryRun {
            changes,
            diff: work.diff(),
            notes: work.notes,
        })
    }

    fn apply(&mut self) -> Result<()> {
        let work = apply::apply(
            self.bundle.clone(),
            apply::Options {
                is_part_of_bootstrap: true,
                ..Default::default()
            },
        )?;
        if !work.changes.is_empty() {
            tell(&format!(
                "made {}",
                joinwright_model::count(work.changes.len(), "change")
            ));
        }
        work.notes.iter().for_each(|note| tell(&format!("note: {note}")));
        self.outcome.notes.clone_from(&work.notes);
        self.outcome
            .changes
            .extend(work.changes.iter().map(ToString::to_string));
        Ok(())
    }

    fn is_joined(&self) -> Result<bool> {
        let InProgress { etcd, kubeadm, .. } = self.unfinished;
        let has_joined = Expected::from_bundle(self.bundle.clone(), None).has_joined();
        Ok(etcd.is_none()
            && kubeadm.is_none()
            && has_joined
            && (!self.plan().node.roles.runs_kubelet() || kubelet_is_in()?))
    }

    /// Finishes, or clears up after, a kubeadm that we started.
    fn resume(&mut self) -> Result<()> {
        // It may be ours, whose parent was killed.
        self.until(|_| {
            if is_running(&["init", "join", "reset"])? {
                Err(RetryError::Transient("kubeadm is running here".into()))
            } else {
                Ok(())
            }
        })?;
        let Some(begun) = self.unfinished.kubeadm else {
            return Ok(());
        };
        self.enter(Stage::Kubeadm)?;
        kubeadm::remove_torn_files(self)?;
        if begun == Begun::Founding {
            init::resume(self)
        } else {
            join::resume(self)
        }
    }

    pub fn run(&mut self) -> Result<()> {
        self.install_packages()?;
        self.enter(Stage::Apply)?;
        self.apply()?;
        self.enter(Stage::Service)?;
        for step in service::plan(self)? {
            step.perform()?;
            self.did(step.describe());
        }
        self.resume()?;
        if !self.is_joined()? {
            self.enter(Stage::Host)?;
            self.until(|run| run.pass_gate(Gate::Host, run.expected(Phase::PreJoin)))?;
            etcd::bring_up(self)?;
            if self.plan().node.roles.runs_kubelet() {
                self.enter(Stage::Kubeadm)?;
                if !init::unless_it_exists(self)? {
                    join::run(self)?;
                }
            }
        }
        crate::peer::vetoes::forget()?;
        self.enter(Stage::Verify)?;
        self.until(|run| {
            let labelled = labels::complete(run);
            let checked = run.pass_gate(Gate::Joined, run.expected(Phase::PostJoin));
            match (labelled, checked) {
                (_, Err(stop @ RetryError::Fatal(_))) => Err(stop),
                (labelled, checked) => labelled.and(checked),
            }
        })
    }
}
