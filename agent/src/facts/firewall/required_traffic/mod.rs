//! Works out the traffic that this host's firewall has to let through, with the addresses and interfaces involved.

/// `FlowBuilder`, which turns a port and the other hosts' addresses into flows: sets of connections that take the same
/// path through this host.
mod builder;
/// The pod traffic that this host forwards.
mod forwarding;
/// The traffic to the cluster's standard ports, and to `firewall.extraPorts`.
mod ports;

use std::net::SocketAddr;

use joinwright_model::names::Role;
use joinwright_model::net::describe_unusable_address;

use crate::facts::{FactError, FactResult, Facts};
use crate::firewall::evaluate::required_traffic::RequiredTraffic;
use crate::host::block_on;
use crate::host::network::tcp;
pub use builder::{FlowBuilder, FlowEnd};

/// Lists all the traffic that the cluster requires on this host.
pub fn list_required_traffic(facts: &Facts) -> FactResult<Vec<RequiredTraffic>> {
    let expected = &facts.expected;
    let links = facts.links()?;
    if expected.has_bundle()
        && let Some(missing) = expected
            .addresses
            .iter()
            .find(|address| links.find_address(**address).is_none())
    {
        let reason = format!("this host does not have the address {missing}");
        return Err(FactError::explained_by_check("identity.address", reason));
    }

    let api_addresses = api_endpoint_addresses(facts);
    let external_etcd = facts.external_etcd()?;

    let mut builder = FlowBuilder::new(expected, links);
    builder.add_standard_ports(&api_addresses);
    builder.add_connections_to(&api_addresses, "API endpoint");
    builder.add_connections_to(&external_etcd.addresses, "etcd clients");
    builder.add_call_back();
    builder.add_admin_access();
    builder.add_extra_ports();
    if expected.roles.runs_kubelet() {
        for &pod_subnet in &expected.pod_subnets {
            builder.add_forwarding(pod_subnet);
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

/// The addresses of an external etcd, whose members are not hosts of this cluster.
#[derive(Default)]
pub struct ExternalEtcd {
    pub addresses: Vec<SocketAddr>,
    /// Whether a member is missing from `addresses`, because its name does not resolve.
    pub has_unresolved_name: bool,
}

/// Looks up the addresses of an external etcd's members. There are none if this host uses no external etcd.
pub fn resolve_external_etcd(facts: &Facts) -> FactResult<ExternalEtcd> {
    let expected = &facts.expected;
    let mut etcd = ExternalEtcd::default();
    let has_own_etcd_members = !expected.etcd.members.is_empty();
    if has_own_etcd_members || !expected.roles.has(Role::ControlPlane) {
        return Ok(etcd);
    }
    for url in &expected.etcd.endpoints {
        match block_on(tcp::resolve(&url.endpoint))? {
            Ok(resolved) => etcd.addresses.extend(resolved),
            Err(_) => etcd.has_unresolved_name = true,
        }
    }
    etcd.addresses.retain(|address| !address.ip().is_loopback());
    Ok(etcd)
}
