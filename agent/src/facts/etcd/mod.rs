//! What etcd's endpoints say.

pub mod clients;
pub mod data_request;
mod membership;
pub mod other_data;
pub mod own;
pub mod terms;
pub mod testimony;

use joinwright_model::net::EtcdUrl;
use joinwright_model::paths::HostPath;

use super::{Fact, FactError, Facts};
use crate::etcd::parse_urls;
use crate::etcd::roster::{ClusterStatus, NoClusterStatus, views};
use crate::etcd::view::ask;
use crate::etcd::view::{Answer, View};
use crate::host::network::https::Credentials;

/// No etcd has this many, and a list that claims so must not start a flood of connections.
const MOST_MEMBERS: usize = 64;

pub fn answers(facts: &Facts) -> Fact<Vec<Answer>> {
    facts.memory.etcd.ask(
        facts.memory.interval,
        |answers| views(answers).is_empty(),
        || ask_all(facts),
    )
}

fn ask_all(facts: &Facts) -> Fact<Vec<Answer>> {
    facts.may_talk()?;
    let credentials = facts.etcd_credentials()?;
    let mut answers = ask(&facts.expected.etcd.endpoints, &credentials)?;
    // Without a plan, the members that this host's own member has stored are the host's own config.
    let known = views(&answers);
    let own = known
        .iter()
        .find(|(url, _)| !facts.expected.has_bundle() && (url.endpoint.is_loopback() || facts.is_here(url)));
    let others = own
        .and_then(|(_, view)| view.members.as_ref())
        .into_iter()
        .flatten()
        .take(MOST_MEMBERS);
    let others = others.filter(|member| known.iter().all(|(_, view)| view.member != member.id));
    let others = others.filter(|member| answers.iter().all(|answer| !member.serves(&answer.url)));
    let more: Vec<_> = others
        .filter_map(|member| {
            parse_urls(&member.client_urls)
                .into_iter()
                .find(|url| !url.endpoint.is_loopback())
        })
        .collect();
    answers.extend(ask(&more, &credentials)?);
    Ok(answers)
}

impl From<NoClusterStatus> for FactError {
    fn from(why: NoClusterStatus) -> Self {
        Self::after(
            if matches!(why, NoClusterStatus::Split(_)) {
                "etcd.cluster-id"
            } else {
                "etcd.reachable"
            },
            why,
        )
    }
}

impl Facts {
    pub fn etcd_credentials(&self) -> Fact<Credentials> {
        let etcd = &self.expected.etcd;
        let read = |path: &Option<HostPath>| path.as_ref().map(|path| self.bundled(path.as_str())).transpose();
        let identity = read(&etcd.client.cert)?
            .zip(read(&etcd.client.key)?)
            .map(|(cert, key)| [cert, key].join(&b'\n'));
        let credentials = Credentials {
            authority: read(&etcd.client.ca)?,
            identity,
            token: None,
        };
        if credentials.authority.is_none() && etcd.endpoints.iter().any(|url| url.tls) {
            return Err(FactError::new(
                "no CA is named for etcd, so its certificates cannot be verified",
            ));
        }
        Ok(credentials)
    }

    /// Whether the URL has an address that only this host has.
    pub fn is_here(&self, url: &EtcdUrl) -> bool {
        let address = url.endpoint.address().filter(|address| !address.is_loopback());
        address.is_some_and(|address| self.links().is_ok_and(|links| links.find(address).is_some()))
    }

    /// The endpoints that answered; at least one.
    pub fn etcd_views(&self) -> Fact<Vec<(&EtcdUrl, &View)>> {
        Some(views(self.etcd()?))
            .filter(|views| !views.is_empty())
            .ok_or(NoClusterStatus::Silent.into())
    }

    pub fn roster(&self) -> Fact<ClusterStatus> {
        Ok(ClusterStatus::of(self.etcd()?)?)
    }
}
