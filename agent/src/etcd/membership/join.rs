//! Bringing this host's member under systemd into a running cluster.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use joinwright_common::exit::Exit;
use joinwright_model::names::EtcdMode;

use super::Cluster;
use super::join_decision::{Joiner, Step};
use super::lock::{Holder, Lock};
use super::remove::Remover;
use super::unit::{OwnUnit, set_aside};
use crate::etcd::Id;
use crate::etcd::roster::ClusterStatus;
use crate::host::progress::{fail_point, record};
use crate::retry::{Retry, RetryError};

const RETRY: Duration = Duration::from_millis(250);

/// A whole join takes fewer steps, so more mean that something is undoing them.
const MAX_STEPS_IN_A_ROW: usize = 14;

pub struct Join<'a> {
    cluster: &'a Cluster,
    pub unit: OwnUnit,
    may_repair: bool,
    lock: Option<Lock>,
    pub changes: Vec<String>,
}

enum Progress {
    Made,
    Waiting(String),
    Done(Id),
}

impl<'a> Join<'a> {
    pub fn new(cluster: &'a Cluster, may_repair: bool) -> Result<Self> {
        let etcd = &cluster.etcd;
        let is_planned = etcd.mode == EtcdMode::Systemd && etcd.data_dir.is_some();
        ensure!(
            is_planned || cluster.bundle.is_none(),
            "this host has no member under systemd. A stacked member joins with `kubeadm join`"
        );
        Ok(Self {
            cluster,
            unit: OwnUnit::read(cluster)?,
            may_repair,
            lock: None,
            changes: Vec::new(),
        })
    }

    fn refuse_stale(&self, roster: &ClusterStatus, id: Id) -> Result<()> {
        let advice = "Run this with --repair, which removes that member first";
        ensure!(
            self.may_repair,
            "etcd still lists this host as {}, whose data it no longer has. {advice}",
            roster.label(id)
        );
        Ok(())
    }

    /// What `run` would do, as things stand.
    pub fn preview(&self) -> Result<Vec<String>> {
        let (roster, host) = (self.cluster.look()?, self.unit.state()?);
        let (step, mut steps) = (host.next_step(&roster), Vec::new());
        let own = roster.at(&host.peer_url).filter(|_| !matches!(step, Step::Stale(_)));
        match &step {
            Step::Refuse(reason) => bail!("{reason}"),
            Step::GiveWay(reason) => return Err(Exit::Undetermined.error(format!("it would wait, because {reason}"))),
            Step::Stale(id) => steps.push(
                self.refuse_stale(&roster, *id)
                    .map(|()| format!("remove {}", roster.label(*id)))?,
            ),
            _ => {}
        }
        let clears = host.has_files && (own.is_none() || step == Step::SetAside);
        steps.extend(clears.then(|| format!("stop etcd, and move the old data in {} aside", self.unit.folders.data)));
        steps.extend(own.is_none().then(|| format!("add {} as a learner", host.peer_url)));
        let starts = own.is_none() || matches!(step, Step::SetAside | Step::Start { .. });
        steps.extend(starts.then(|| "enable and start etcd".to_owned()));
        steps.extend(
            own.is_none_or(|seat| seat.member.is_learner)
                .then(|| "promote it once it has caught up".to_owned()),
        );
        steps.extend((step == Step::Seal).then(|| "keep etcd from starting here without its data".to_owned()));
        Ok(steps)
    }

    fn did(&mut self, change: String) -> Progress {
        record(&change);
        self.changes.push(change);
        fail_point(self.changes.len());
        Progress::Made
    }

    fn repair(&mut self, roster: &ClusterStatus, id: Id) -> Result<Progress> {
        self.refuse_stale(roster, id)?;
        match Remover::new(self.cluster, true).remove_if_gone(id)? {
            Ok(removed) => self
                .changes
                .extend(removed.iter().map(|member| format!("removed {}", member.label()))),
            Err(reason) => return Ok(Progress::Waiting(reason)),
        }
        fail_point(self.changes.len());
        Ok(Progress::Made)
    }

    /// `None` if we hold it, and held it when we last looked.
    fn need_lock(&mut self, roster: &ClusterStatus) -> Option<Progress> {
        if self.lock.as_ref().is_some_and(|lock| lock.is_held().unwrap_or(false)) {
            return None;
        }
        self.lock = None;
        Some(
            match Lock::take(
                self.cluster.gateway(roster),
                &Holder::new(&self.cluster.node_name, true),
            ) {
                Ok(Ok(lock)) => {
                    self.lock = Some(lock);
                    Progress::Made
                }
                Ok(Err(holder)) => Progress::Waiting(holder.to_string()),
                Err(error) => Progress::Waiting(format!("{error:#}")),
            },
        )
    }

    fn set_aside(&mut self, host: &Joiner) -> Result<Progress> {
        self.unit.set_initial_cluster(&host.sealed_cluster())?;
        self.unit.stop()?;
        Ok(match set_aside(&self.unit.folders)? {
            moved if moved.is_empty() => self.did("stopped etcd".to_owned()),
            moved => self.did(format!("moved the old data to {}", moved.join(" and "))),
        })
    }

    fn advance(&mut self) -> Result<Progress> {
        let roster = match self.cluster.look() {
            Ok(roster) => roster,
            Err(error) => return Ok(Progress::Waiting(format!("{error:#}"))),
        };
        let (host, gateway) = (self.unit.state()?, self.cluster.gateway(&roster));
        let step = host.next_step(&roster);
        let is_voter = roster.at(&host.peer_url).is_some_and(|seat| !seat.member.is_learner);
        if is_voter || matches!(step, Step::Refuse(_) | Step::Stale(_) | Step::GiveWay(_)) {
            self.lock = None;
        } else if let Some(progress) = self.need_lock(&roster) {
            return Ok(progress);
        }
        let refused = |trouble| Progress::Waiting(format!("etcd does not take the change yet: {trouble}"));
        Ok(match step {
            Step::Refuse(reason) => bail!(reason),
            Step::Stale(id) => self.repair(&roster, id)?,
            Step::GiveWay(reason) | Step::Wait(reason) => Progress::Waiting(reason),
            Step::SetAside => self.set_aside(&host)?,
            Step::Add => match gateway.add_learner(&host.peer_url) {
                Ok(()) => self.did(format!("added {} as a learner", host.peer_url)),
                Err(trouble) => {
                    // A dead voter can be the cause, and its repair needs the lock.
                    self.lock = None;
                    let troubles: String = roster.troubles().map(|line| format!("\n  - {line}")).collect();
                    Progress::Waiting(format!("etcd does not take a new member yet: {trouble}{troubles}"))
                }
            },
            Step::Start {
                initial_cluster: Some(list),
            } => {
                self.unit.set_initial_cluster(&list)?;
                self.did("set etcd to start as a member of the existing cluster".to_owned())
            }
            Step::Start { initial_cluster: None } => {
                self.unit.start()?;
                self.did("enabled and started etcd".to_owned())
            }
            Step::Promote(id) => gateway
                .promote(id)
                .map_or_else(refused, |()| self.did(format!("promoted {}", roster.label(id)))),
            Step::Seal => {
                self.unit.set_initial_cluster(&host.sealed_cluster())?;
                self.did("kept etcd from starting here without its data".to_owned())
            }
            Step::Done(id) => Progress::Done(id),
        })
    }

    /// Returns the member's id once it votes. It never founds a cluster.
    pub fn run(&mut self, timeout: Duration) -> Result<Id> {
        fail_point(0);
        Retry::within(timeout)
            .every(RETRY)
            .run(|| self.advance_until_blocked())
            .map_err(RetryError::into_resumable_error)
    }

    /// Takes steps until the member votes, or until one has to wait.
    fn advance_until_blocked(&mut self) -> Result<Id, RetryError> {
        for _ in 0..MAX_STEPS_IN_A_ROW {
            match self.advance()? {
                Progress::Done(id) => return Ok(id),
                Progress::Waiting(reason) => return Err(RetryError::Transient(reason)),
                Progress::Made => {}
            }
        }
        Err(anyhow::anyhow!("etcd does not stay started. Read `journalctl -u etcd`").into())
    }
}
