//! Tries to connect to each TCP port that this node must reach: on the other nodes, at the API endpoint and on etcd.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use futures_util::future::join_all;
use joinwright_model::ports::{BGP, PortCondition, Traffic};

use super::{FactResult, Facts};
use crate::host::block_on;
use crate::host::network::reachability::Reachability;
use crate::host::network::tcp;

/// The kind of host that a probed port is on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProbeTarget {
    ApiEndpoint,
    ControlPlaneOrEtcd,
    Worker,
}

/// The result of connecting to one TCP port that this node must reach.
pub struct PortProbe {
    /// The peer's node name, or the host part of the endpoint.
    pub host: String,
    pub target: ProbeTarget,
    /// What the port is for.
    pub purpose: &'static str,
    pub address: SocketAddr,
    pub reachability: Reachability,
}

/// A TCP port that is still to be probed. Its fields become those of a `PortProbe`.
struct RequiredPort {
    host: String,
    target: ProbeTarget,
    purpose: &'static str,
    address: SocketAddr,
}

/// Probes all required ports at the same time, each address and port only once.
pub fn probe_required_ports(facts: &Facts) -> FactResult<Vec<PortProbe>> {
    facts.ensure_host_has_bundle_address()?;

    let mut ports = peer_ports(facts);
    ports.extend(api_endpoint_ports(facts)?);
    ports.extend(etcd_endpoint_ports(facts)?);

    let mut seen = BTreeSet::new();
    ports.retain(|port| seen.insert(port.address));
    Ok(block_on(join_all(ports.into_iter().map(probe_port)))?)
}

async fn probe_port(port: RequiredPort) -> PortProbe {
    PortProbe {
        host: port.host,
        target: port.target,
        purpose: port.purpose,
        address: port.address,
        reachability: tcp::probe(port.address).await,
    }
}

/// Lists the TCP ports on a sample of the other nodes. Leaves out the agent's port, BGP, and optional ports.
fn peer_ports(facts: &Facts) -> Vec<RequiredPort> {
    let layout = facts.expected.port_layout();
    let mut ports = Vec::new();
    for peer in facts.sampled_peers() {
        let target = if peer.roles.is_worker_only() {
            ProbeTarget::Worker
        } else {
            ProbeTarget::ControlPlaneOrEtcd
        };
        for port in layout.ports_between(&facts.expected.roles, &peer.roles) {
            if let Traffic::Tcp(number) = port.traffic
                && port.condition != PortCondition::AgentPortKnown
                && number != BGP
                && !port.is_optional
            {
                ports.push(RequiredPort {
                    host: peer.name.to_string(),
                    target,
                    purpose: port.purpose,
                    address: SocketAddr::new(peer.addresses.primary(), number),
                });
            }
        }
    }
    ports
}

/// Lists the addresses of the API endpoint, if this node runs a kubelet.
fn api_endpoint_ports(facts: &Facts) -> FactResult<Vec<RequiredPort>> {
    let mut ports = Vec::new();
    // A name that does not resolve is skipped, because the check `network.endpoint` reports it.
    if let Some(endpoint) = &facts.expected.endpoint
        && facts.expected.roles.runs_kubelet()
        && let Ok(addresses) = facts.endpoint_addresses()?
    {
        for address in addresses {
            ports.push(RequiredPort {
                host: endpoint.host.to_string(),
                target: ProbeTarget::ApiEndpoint,
                purpose: "API endpoint",
                address: *address,
            });
        }
    }
    Ok(ports)
}

/// Lists the addresses of etcd's endpoints. Empty if the bundle lists etcd's members, since `peer_ports` covers those.
fn etcd_endpoint_ports(facts: &Facts) -> FactResult<Vec<RequiredPort>> {
    let etcd = &facts.expected.etcd;
    if !etcd.members.is_empty() {
        return Ok(Vec::new());
    }
    let mut ports = Vec::new();
    for url in &etcd.endpoints {
        // A name that does not resolve is skipped, because the check `etcd.reachable` reports it.
        for address in block_on(tcp::resolve(&url.endpoint))?.unwrap_or_default() {
            ports.push(RequiredPort {
                host: url.endpoint.host.to_string(),
                target: ProbeTarget::ControlPlaneOrEtcd,
                purpose: "etcd clients",
                address,
            });
        }
    }
    Ok(ports)
}
