//! Works out the traffic that this host's firewall has to let through, with the addresses and interfaces involved.

/// `FlowBuilder`, which turns a port and the other hosts' addresses into flows.
mod builder;
/// The pod traffic that this host forwards.
mod forwarding;
/// The traffic of the port table, and of `firewall.extraPorts`.
mod ports;

use std::net::SocketAddr;

use joinwright_model::names::Role;
use joinwright_model::net::describe_unusable_address;

use crate::facts::expected::Expected;
use crate::facts::{Fact, FactError, Facts};
use crate::firewall::evaluate::required_traffic::RequiredTraffic;
use crate::host::block_on;
use crate::host::network::tcp;
pub use builder::{FlowBuilder, FlowEnd};

/// Lists all the traffic that the cluster requires on this host.
pub fn list_required_traffic(facts: &Facts) -> Fact<Vec<RequiredTraffic>> {
    let expected = &facts.expected;
    let links = facts.links()?;
    if expected.has_bundle()
        && let Some(missing) = expected
            .addresses
            .iter()
            .find(|address| links.find_address(**address).is_none())
    {
        let reason = format!("this host does not have the address {missing}");
        return Err(FactError::blocked_by("identity.address", reason));
    }

    let api_addresses = api_endpoint_addresses(facts);
    let etcd_addresses = resolve_external_etcd(expected)?;

    let mut builder = FlowBuilder::new(expected, links);
    builder.add_port_table(&api_addresses);
    builder.add_connections_to(&api_addresses, "API endpoint");
    builder.add_connections_to(&etcd_addresses, "etcd clients");
    builder.add_extra_ports();
    if expected.roles.runs_kubelet() {
        for &pods in &expected.pod_subnets {
            builder.add_forwarding(pods);
        }
    }
    Ok(builder.finish())
}

/// The addresses at which this host's kubelet reaches the API endpoint. There are none if the endpoint's name does not
/// resolve, which another check reports.
fn api_endpoint_addresses(facts: &Facts) -> Vec<SocketAddr> {
    if facts.expected.endpoint.is_none() {
        return Vec::new();
    }
    let Ok(Ok(resolved)) = facts.endpoint_addresses() else {
        return Vec::new();
    };
    if !facts.expected.roles.runs_kubelet() {
        return Vec::new();
    }
    let mut addresses = resolved.clone();
    addresses.retain(|address| describe_unusable_address(address.ip()).is_none());
    addresses
}

/// The addresses of the etcd that this control plane uses, if its members are not hosts of the cluster. A name that
/// does not resolve is left out.
fn resolve_external_etcd(expected: &Expected) -> Fact<Vec<SocketAddr>> {
    let mut addresses = Vec::new();
    if !expected.etcd.members.is_empty() || !expected.roles.has(Role::ControlPlane) {
        return Ok(addresses);
    }
    for url in &expected.etcd.endpoints {
        if let Ok(resolved) = block_on(tcp::resolve(&url.endpoint))? {
            addresses.extend(resolved);
        }
    }
    addresses.retain(|address| !address.ip().is_loopback());
    Ok(addresses)
}
