//! Changing etcd's members. `rules::etcd` decides; this looks, takes the lock and acts.

pub mod join;
pub mod joining;
pub mod lock;
pub mod removal;
pub mod remove;
pub mod unit;

use anyhow::{Result, anyhow, bail};
use joinwright_model::names::EtcdMode;

use super::gateway::Gateway;
use super::roster::{NoRoster, Roster, Seat};
use super::view::Answer;
use crate::facts::Facts;
use crate::facts::etcd::ask;
use crate::facts::expected::Expected;
use crate::host::network::https::Credentials;

/// An etcd whose members are ours to change.
pub struct Cluster {
    pub expected: Expected,
    credentials: Credentials,
}

/// The roster, or an error that says what each endpoint did.
pub fn roster_of(answers: &[Answer]) -> Result<Roster> {
    Roster::of(answers).map_err(|why| {
        let troubles = answers
            .iter()
            .filter_map(|answer| Some(format!("{}: {}", answer.url, answer.view.as_ref().err()?)));
        let lines = if let NoRoster::Split(lines) = &why {
            lines.clone()
        } else {
            troubles.collect()
        };
        anyhow!(
            "{why}{}",
            lines.iter().map(|line| format!("\n  - {line}")).collect::<String>()
        )
    })
}

impl Cluster {
    pub fn new(expected: Expected) -> Result<Self> {
        if expected.etcd.mode == EtcdMode::External {
            bail!("this host's etcd is external, and its members are for whoever runs it to change");
        }
        Ok(Self {
            credentials: Facts::new(expected.clone()).etcd_credentials()?,
            expected,
        })
    }

    fn facts(&self) -> Facts {
        Facts::new(self.expected.clone())
    }

    /// It takes seconds if a member is silent.
    pub fn look(&self) -> Result<Roster> {
        let roster = roster_of(self.facts().etcd()?)?;
        if let Some(trouble) = roster.voters().find_map(|seat| seat.view()?.gateway_trouble.as_ref()) {
            bail!("etcd's JSON gateway is off or closed to this host ({trouble}). Use etcdctl to change its members");
        }
        Ok(roster)
    }

    /// The lock, for a join that kubeadm makes. The error is why it must wait.
    pub fn turn_to_join(&self) -> Result<lock::Lock, String> {
        let holder = lock::Holder::new(&self.expected.name, true);
        let taken = self
            .look()
            .and_then(|roster| lock::Lock::take(self.gateway(&roster), &holder));
        taken
            .map_err(|error| format!("{error:#}"))?
            .map_err(|other| other.to_string())
    }

    /// Whether Kubernetes has stored anything here, under its usual prefix.
    pub fn holds_kubernetes(facts: &Facts) -> Result<bool> {
        let cluster = Self {
            credentials: facts.etcd_credentials()?,
            expected: (*facts.expected).clone(),
        };
        Ok(cluster
            .gateway(&roster_of(facts.etcd()?)?)
            .get("/registry/namespaces/kube-system", None)?
            .is_some())
    }

    /// Asks only those that answered, so that what it says is fresh when it returns.
    fn look_again(&self, earlier: &Roster) -> Result<Roster> {
        let (answered, silent): (Vec<_>, Vec<_>) = earlier
            .seats
            .iter()
            .filter_map(|seat| seat.answer.clone())
            .partition(|answer| answer.view.is_ok());
        let urls: Vec<_> = answered.into_iter().map(|answer| answer.url).collect();
        let now = roster_of(&[ask(&urls, &self.credentials)?, silent].concat())?;
        if now.cluster == earlier.cluster {
            Ok(now)
        } else {
            bail!("the endpoints now belong to another cluster")
        }
    }

    /// The live voters, with the leader first: it knows best whether a change is safe.
    fn gateway(&self, roster: &Roster) -> Gateway {
        let mut live: Vec<_> = roster.live().collect();
        live.sort_by_key(|seat| Some(seat.member.id) != roster.leader);
        Gateway {
            urls: live.into_iter().filter_map(Seat::url).cloned().collect(),
            credentials: self.credentials.clone(),
        }
    }
}
