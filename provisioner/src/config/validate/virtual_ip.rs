//! Validates `kubernetes.virtualIP`, the address that keepalived moves between the control planes.

use std::net::IpAddr;

use ipnet::IpNet;
use joinwright_model::InvalidValue;
use joinwright_model::names::Role;
use joinwright_model::net::{Endpoint, Family, HasFamily, describe_unusable_address};
use joinwright_model::plan::Network;
use joinwright_model::ports::API_SERVER;

use super::node_entries::NodeEntries;
use crate::config::parsed::{self, VirtualIp};
use crate::yaml::{Located, Problems};

/// Returns the virtual address, if the cluster has one.
pub fn validate(
    section: Option<&parsed::Kubernetes>,
    nodes: &NodeEntries<'_>,
    network: Option<&Network>,
    problems: &mut Problems,
) -> Option<IpAddr> {
    let section = section?;
    let setting = section.virtual_ip.located()?;
    let endpoint = section.endpoint.located();
    let address = match setting.value {
        VirtualIp::Off => return None,
        VirtualIp::Address(address) => address,
        VirtualIp::SameAsEndpoint => {
            let address = endpoint.and_then(|endpoint| endpoint.address());
            if address.is_none() && !section.endpoint.is_invalid() {
                problems.add_error(
                    &setting.location,
                    "`true` means the address in kubernetes.endpoint, which has none",
                    "Write the virtual address itself here.",
                );
            }
            address?
        }
    };

    if let Some(endpoint) = endpoint {
        check_endpoint(endpoint, address, problems);
    }
    problems.ok_or_report(&setting.location, check_address(address, nodes, network?))?;
    Some(address)
}

fn check_endpoint(endpoint: &Located<Endpoint>, virtual_ip: IpAddr, problems: &mut Problems) {
    if endpoint.address().is_some_and(|address| address != virtual_ip) {
        problems.add_warning(
            &endpoint.location,
            format!("this is not the virtual address, {virtual_ip}"),
            "It works only if something forwards this address to the API servers.",
        );
    } else if endpoint.port != API_SERVER {
        problems.add_warning(
            &endpoint.location,
            format!("the API servers listen on port {API_SERVER} of the virtual address"),
            "Another port works only if you run a load balancer on each control plane.",
        );
    }
}

/// Checks that `address` is unused, and in the one subnet that all control planes share.
fn check_address(address: IpAddr, nodes: &NodeEntries<'_>, network: &Network) -> Result<(), InvalidValue> {
    let invalid = |problem: String| InvalidValue::new(problem, "Use an unused address in the control planes' subnet.");
    if let Some(address_type) = describe_unusable_address(address) {
        return Err(invalid(format!("the virtual address is {address_type}")));
    }
    if let Some(node) = nodes.find_by_address(address) {
        return Err(invalid(format!("{address} is {}'s own address", node.name())));
    }
    let mut cluster_subnets = network.pod_subnets.iter().chain(network.service_subnets.iter());
    if let Some(subnet) = cluster_subnets.find(|subnet| subnet.contains(&address)) {
        return Err(invalid(format!(
            "{address} is inside the pod or service subnet {subnet}"
        )));
    }

    // With nested subnets, the widest is the one that can hold all control planes.
    let listed = network.node_subnets.iter().filter(|subnet| subnet.contains(&address));
    let are_subnets_known = network.node_subnets.iter().any(|subnet| !is_one_address(subnet));
    let subnet = match listed.min_by_key(|subnet| subnet.prefix_len()) {
        Some(subnet) => *subnet,
        None if are_subnets_known => {
            return Err(invalid(format!(
                "{address} is outside the control planes' subnet in network.nodeSubnets"
            )));
        }
        None => usual_subnet_of(address),
    };
    if address.family() == Family::V4 && [subnet.network(), subnet.broadcast()].contains(&address) {
        return Err(invalid(format!("{address} is the first or last address of {subnet}")));
    }

    for node in nodes.with_role(Role::ControlPlane) {
        if let Some(addresses) = &node.addresses
            && !addresses.iter().any(|own| subnet.contains(&own))
        {
            return Err(InvalidValue::new(
                format!(
                    "{address} is in the subnet {subnet}, and the control plane {} is not",
                    node.name()
                ),
                "keepalived can move an address only within one subnet. If they do share a wider one, put it in \
                 network.nodeSubnets. Otherwise use a load balancer.",
            ));
        }
    }
    Ok(())
}

fn is_one_address(subnet: &IpNet) -> bool {
    subnet.prefix_len() == subnet.max_prefix_len()
}

/// The subnet that is assumed without `network.nodeSubnets`. On each host, the agent compares with the real one.
fn usual_subnet_of(address: IpAddr) -> IpNet {
    let prefix_length = if address.family() == Family::V4 { 24 } else { 64 };
    IpNet::new_assert(address, prefix_length).trunc()
}
