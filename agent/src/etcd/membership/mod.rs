//! Changing etcd's members. `rules::etcd` decides; this looks, takes the lock and acts.

pub mod join;
pub mod join_decision;
pub mod lock;
pub mod removal;
pub mod remove;
pub mod unit;

use anyhow::{Result, anyhow, bail};

use super::Member;
use super::data_report::EtcdDataReport;
use super::gateway::Gateway;
use super::roster::{ClusterStatus, MemberStatus, NoClusterStatus};
use super::view::Answer;
use super::view::ask;
use crate::bundle::Bundle;
use crate::host::network::https::Credentials;
use joinwright_model::net::EtcdUrl;
use joinwright_model::plan::Etcd;

/// Gives the current state of the cluster and of this host. Nothing is cached between calls.
pub trait Observer {
    /// Asks each etcd endpoint for its status.
    fn ask_endpoints(&self) -> Result<Vec<Answer>>;
    /// Asks the agent on the member's host which etcd data that host holds. The error says why it cannot be asked.
    fn data_report(&self, member: &Member) -> Result<EtcdDataReport, String>;
    /// Whether the URL has an address that only this host has.
    fn is_on_this_host(&self, url: &EtcdUrl) -> bool;
}

/// An etcd cluster whose members this host may change.
pub struct Cluster {
    /// This host's node.
    pub node_name: String,
    pub etcd: Etcd,
    pub bundle: Option<Bundle>,
    pub credentials: Credentials,
    pub observer: Box<dyn Observer>,
}

/// The roster, or an error that says what each endpoint did.
pub fn roster_of(answers: &[Answer]) -> Result<ClusterStatus> {
    ClusterStatus::of(answers).map_err(|why| {
        let troubles = answers
            .iter()
            .filter_map(|answer| Some(format!("{}: {}", answer.url, answer.view.as_ref().err()?)));
        let lines = if let NoClusterStatus::Split(lines) = &why {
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
    /// It takes seconds if a member is silent.
    pub fn look(&self) -> Result<ClusterStatus> {
        let roster = roster_of(&self.observer.ask_endpoints()?)?;
        if let Some(trouble) = roster.voters().find_map(|seat| seat.view()?.gateway_trouble.as_ref()) {
            bail!("etcd's JSON gateway is off or closed to this host ({trouble}). Use etcdctl to change its members");
        }
        Ok(roster)
    }

    /// The lock, for a join that kubeadm makes. The error is why it must wait.
    pub fn turn_to_join(&self) -> Result<lock::Lock, String> {
        let holder = lock::Holder::new(&self.node_name, true);
        let taken = self
            .look()
            .and_then(|roster| lock::Lock::take(self.gateway(&roster), &holder));
        taken
            .map_err(|error| format!("{error:#}"))?
            .map_err(|other| other.to_string())
    }

    fn gateway(&self, roster: &ClusterStatus) -> Gateway {
        gateway(roster, &self.credentials)
    }

    /// Asks only those that answered, so that what it says is fresh when it returns.
    fn look_again(&self, earlier: &ClusterStatus) -> Result<ClusterStatus> {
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
}

/// The live voters, with the leader first: it knows best whether a change is safe.
fn gateway(roster: &ClusterStatus, credentials: &Credentials) -> Gateway {
    let mut live: Vec<_> = roster.live().collect();
    live.sort_by_key(|seat| Some(seat.member.id) != roster.leader);
    Gateway {
        urls: live.into_iter().filter_map(MemberStatus::url).cloned().collect(),
        credentials: credentials.clone(),
    }
}

/// Whether Kubernetes has stored anything in this etcd, under its usual prefix.
pub fn holds_kubernetes(answers: &[Answer], credentials: &Credentials) -> Result<bool> {
    let gateway = gateway(&roster_of(answers)?, credentials);
    Ok(gateway.get("/registry/namespaces/kube-system", None)?.is_some())
}
