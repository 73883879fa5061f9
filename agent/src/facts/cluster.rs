//! The rest of the cluster, as seen from here.

use std::net::SocketAddr;

use anyhow::Context;
use futures_util::future::join_all;
use joinwright_model::net::Endpoint;
use joinwright_model::paths::CLUSTER_CA;
use joinwright_model::plan::Peer;
use joinwright_model::ports::{API_SERVER, BGP, Traffic, When};

use super::{Fact, FactError, Facts};
use crate::host::block_on;
use crate::host::network::https::{Client, Credentials, RequestError};
use crate::host::network::probe;
use crate::host::network::probe::Reach;
use crate::host::systemd::flag;
use crate::kube::api;
use crate::kube::api::{Node, Server};
use crate::kube::client::ApiClient;
use crate::kube::kubeadm::{ADMIN_KUBECONFIG, Kubeconfig, static_pod};

/// A control plane knows every worker, and one check must not cost more as the cluster grows.
pub const MOST_WORKERS: usize = 64;

impl Facts {
    fn endpoint(&self) -> Fact<&Endpoint> {
        self.may_talk()?;
        self.expected
            .endpoint
            .as_ref()
            .ok_or_else(|| FactError::after("host.discovery", "the API endpoint is not known"))
    }

    pub(super) fn sampled_peers(&self) -> Vec<&Peer> {
        self.expected
            .plan()
            .map(|plan| super::peers::partners(plan, MOST_WORKERS))
            .unwrap_or_default()
    }

    /// Enough to verify the server, where the host knows its cluster's CA.
    pub(super) fn anonymous(&self) -> Fact<Credentials> {
        let authority = match self.expected.bundle() {
            Some(_) => Some(self.bundled(CLUSTER_CA)?),
            None if self.expected.has_joined() => Kubeconfig::of_kubelet()?.map(|own| own.authority()).transpose()?,
            None => None,
        };
        Ok(Credentials {
            authority,
            ..Credentials::default()
        })
    }

    /// Whether the endpoint leads to the API server that this host is to run, with no load balancer between.
    pub fn endpoint_is_own_api_server(&self) -> Fact<bool> {
        let links = self.links()?;
        let is_own = |address: &SocketAddr| address.port() == API_SERVER && links.find(address.ip()).is_some();
        Ok(self.endpoint_addresses()?.iter().flatten().any(is_own))
    }

    pub(super) fn as_kubelet(&self) -> Fact<Credentials> {
        let kubeconfig = Kubeconfig::of_kubelet()?.context("the kubelet has no kubeconfig")?;
        Ok(Credentials {
            identity: Some(kubeconfig.identity()?),
            ..self.anonymous()?
        })
    }

    pub(super) fn bundled(&self, path: &str) -> Fact<Vec<u8>> {
        self.expected
            .read(path)?
            .ok_or_else(|| FactError::after("drift.files", format!("there is no {path}")))
    }

    /// The API server, for a check that cannot do without it.
    pub fn running_api(&self) -> Fact<&Server> {
        let api = self.api()?.as_ref();
        api.map_err(|trouble| FactError::after("cluster.api", format!("the API server cannot be asked: {trouble}")))
    }

    /// A client for the API endpoint, with the kubelet's credentials.
    pub fn kubelet_client(&self) -> Fact<ApiClient> {
        self.endpoint_client(self.as_kubelet())
    }

    /// A client for this control plane's own API server, with kubeadm's admin.conf.
    pub fn admin_client(&self) -> Fact<ApiClient> {
        let admin =
            Kubeconfig::read(ADMIN_KUBECONFIG)?.with_context(|| format!("there is no usable {ADMIN_KUBECONFIG}"))?;
        let credentials = Credentials {
            identity: Some(admin.identity()?),
            ..self.anonymous()?
        };
        self.local_client(Ok(credentials)).map_err(|unread| FactError {
            blocked_by: unread.blocked_by.or(Some("cluster.api-server")),
            ..unread
        })
    }

    fn endpoint_client(&self, credentials: Fact<Credentials>) -> Fact<ApiClient> {
        Ok(ApiClient {
            endpoint: self.endpoint()?.clone(),
            credentials: credentials?,
        })
    }

    /// A client for this control plane's own API server, with no load balancer in between.
    fn local_client(&self, credentials: Fact<Credentials>) -> Fact<ApiClient> {
        self.may_talk()?;
        let flags = static_pod("kube-apiserver")?
            .context("this host has no manifest for an API server")?
            .words();
        let address = flag(&flags, "advertise-address")
            .and_then(|text| text.parse().ok())
            .context("the API server's manifest has no advertise-address")?;
        let port = flag(&flags, "secure-port")
            .and_then(|text| text.parse().ok())
            .unwrap_or(API_SERVER);
        Ok(ApiClient {
            endpoint: Endpoint::at(address, port),
            credentials: credentials?,
        })
    }

    pub(super) fn ask_as_kubelet<T>(
        &self,
        ask: impl AsyncFnOnce(&Client) -> Result<T, RequestError>,
    ) -> Fact<Result<T, RequestError>> {
        self.ask_api(self.as_kubelet(), ask)
    }

    pub(super) fn ask_own_api<T>(
        &self,
        credentials: Fact<Credentials>,
        ask: impl AsyncFnOnce(&Client) -> Result<T, RequestError>,
    ) -> Fact<Result<T, RequestError>> {
        Ok(self.local_client(credentials)?.call(ask)?)
    }

    /// Reads with kubeadm's admin.conf. `failure` begins the error.
    pub(super) fn administer<T>(
        &self,
        failure: &str,
        ask: impl AsyncFnOnce(&Client) -> Result<T, RequestError>,
    ) -> Fact<T> {
        let answer = self.admin_client()?.request(failure, ask);
        answer.map_err(|error| FactError::after("cluster.api-server", error))
    }

    pub(super) fn ask_api<T>(
        &self,
        credentials: Fact<Credentials>,
        ask: impl AsyncFnOnce(&Client) -> Result<T, RequestError>,
    ) -> Fact<Result<T, RequestError>> {
        Ok(self.endpoint_client(credentials)?.call(ask)?)
    }
}

pub fn endpoint_addresses(facts: &Facts) -> Fact<Result<Vec<SocketAddr>, String>> {
    Ok(block_on(probe::resolve(facts.endpoint()?))?)
}

pub fn api(facts: &Facts) -> Fact<Result<Server, RequestError>> {
    facts.memory.api.ask(facts.memory.interval, Result::is_err, || {
        facts.ask_api(facts.anonymous(), api::server)
    })
}

pub fn own_node(facts: &Facts) -> Fact<Result<Option<Node>, RequestError>> {
    facts.running_api()?;
    let name = &facts.expected.name;
    let credentials = match &facts.expected.pass {
        _ if facts.expected.has_joined() => facts.as_kubelet(),
        Some(pass) => Ok(Credentials {
            identity: Some(pass.clone()),
            ..facts.anonymous()?
        }),
        None => {
            return Ok(Ok(facts
                .cluster_view()?
                .nodes
                .iter()
                .find(|node| node.name == *name)
                .cloned()));
        }
    };
    facts.ask_api(credentials, async |client| api::node(client, name).await)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Endpoint,
    Server,
    Worker,
}

/// One TCP port that this node must reach.
pub struct Path {
    pub host: String,
    pub target: Target,
    pub purpose: &'static str,
    pub address: SocketAddr,
    pub reach: Reach,
}

pub fn paths(facts: &Facts) -> Fact<Vec<Path>> {
    facts.may_talk()?;
    let (expected, layout) = (&facts.expected, facts.expected.layout());
    let mut wanted = Vec::new();
    for peer in facts.sampled_peers() {
        let target = if peer.roles.only_worker() {
            Target::Worker
        } else {
            Target::Server
        };
        for port in layout.ports_between(&expected.roles, &peer.roles) {
            if let Traffic::Tcp(number) = port.traffic
                && port.when != When::Agent
                && number != BGP
                && !port.is_optional
            {
                wanted.push((
                    peer.name.to_string(),
                    target,
                    port.purpose,
                    SocketAddr::new(peer.addresses.primary(), number),
                ));
            }
        }
    }
    // A name that does not resolve is network.endpoint's to report, or etcd.reachable's.
    if let Some(endpoint) = expected.endpoint.as_ref().filter(|_| expected.roles.runs_kubelet()) {
        let addresses = facts.endpoint_addresses()?.iter().flatten();
        wanted.extend(addresses.map(|address| (endpoint.host.to_string(), Target::Endpoint, "API endpoint", *address)));
    }
    for url in expected
        .etcd
        .endpoints
        .iter()
        .filter(|_| expected.etcd.members.is_empty())
    {
        let addresses = block_on(probe::resolve(&url.endpoint))?.into_iter().flatten();
        wanted
            .extend(addresses.map(|address| (url.endpoint.host.to_string(), Target::Server, "etcd clients", address)));
    }
    let mut seen = std::collections::BTreeSet::new();
    wanted.retain(|(.., address)| seen.insert(*address));
    let probes = wanted.into_iter().map(async |(host, target, purpose, address)| Path {
        host,
        target,
        purpose,
        address,
        reach: probe::probe(address).await,
    });
    Ok(block_on(join_all(probes))?)
}
