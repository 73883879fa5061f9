//! Validates the `kubernetes` section: the version, the API endpoint, and the founder (the control plane that runs
//! `kubeadm init`).

use std::net::IpAddr;

use joinwright_model::names::Role;
use joinwright_model::net::{Endpoint, HasFamily, Host, describe_unusable_address};
use joinwright_model::plan::Network;
use joinwright_model::ports;
use joinwright_model::versions::{NEWEST_KUBERNETES_MINOR, OLDEST_KUBERNETES, Version};

use super::node_entries::{NodeEntries, NodeEntry};
use crate::config::parsed;
use crate::yaml::{Located, Location, Problems};

/// Returns the Kubernetes version, if it is supported. A version that is too new for joinwright to know only gets a
/// warning.
pub fn validate_version(section: Option<&parsed::Kubernetes>, problems: &mut Problems) -> Option<Version> {
    let version = section?.version.located()?;
    if version.value < OLDEST_KUBERNETES || version.major != 1 {
        let advice = format!("Use Kubernetes 1.{} or a later 1.x.", OLDEST_KUBERNETES.minor);
        problems.add_error(&version.location, "this Kubernetes version is not supported", advice);
        return None;
    }
    if version.minor > NEWEST_KUBERNETES_MINOR {
        problems.add_warning(
            &version.location,
            format!("this is newer than 1.{NEWEST_KUBERNETES_MINOR}, the newest minor version that joinwright knows"),
            format!(
                "The kubeadm configs are rendered as for 1.{NEWEST_KUBERNETES_MINOR}. Check them with `kubeadm config \
                 validate`."
            ),
        );
    }
    Some(version.value)
}

/// Checks `kubernetes.founder`, which names the control plane that runs `kubeadm init`.
pub fn check_founder(section: Option<&parsed::Kubernetes>, nodes: &NodeEntries<'_>, problems: &mut Problems) {
    let Some(section) = section else { return };
    let Some(founder) = section.founder.located() else {
        return;
    };
    // An adopted cluster is one that was initialised without joinwright.
    if section.adopted.is_true() {
        problems.add_error(
            &founder.location,
            "an adopted cluster is already initialised, so no node runs `kubeadm init`",
            "Remove this key.",
        );
        return;
    }

    // A node whose name or roles are invalid could be the founder.
    let all_names_known = nodes.all.iter().all(|node| node.parsed.name.get().is_some());
    if !nodes.all_roles_known || !all_names_known {
        return;
    }
    let mut control_planes = nodes.with_role(Role::ControlPlane);
    if !control_planes.any(|node| node.name() == founder.as_str()) {
        problems.add_error(
            &founder.location,
            "no control plane has this name",
            "Name the control plane that runs `kubeadm init`. If it has left the cluster, remove this key: the lock \
             file records the founder.",
        );
    }
}

/// Returns the API endpoint. Without `kubernetes.endpoint`, that is the virtual address, or else the address of
/// the only control plane.
pub fn validate_endpoint(
    section: Option<&Located<parsed::Kubernetes>>,
    nodes: &NodeEntries<'_>,
    network: Option<&Network>,
    problems: &mut Problems,
) -> Option<Endpoint> {
    let section = section?;
    if let Some(endpoint) = section.endpoint.located() {
        check_endpoint(endpoint, nodes, network, problems);
        return Some(endpoint.value.clone());
    }

    let virtual_ip = section.virtual_ip.get();
    if let Some(parsed::VirtualIp::Address(address)) = virtual_ip {
        return Some(Endpoint::from_address(*address, ports::API_SERVER));
    }

    let control_plane_count = nodes.count_with_role(Role::ControlPlane);
    let has_virtual_ip = section.virtual_ip.is_set() && !matches!(virtual_ip, Some(parsed::VirtualIp::Off));
    if control_plane_count > 1 && section.endpoint.is_absent() && !has_virtual_ip {
        problems.add_error(
            &section.location.for_missing_key("endpoint"),
            format!("{control_plane_count} control planes need one endpoint in front of them"),
            "Set it to your load balancer, as HOST:PORT. Or set `kubernetes.virtualIP` to an unused address in their \
             subnet.",
        );
    }

    let control_plane = nodes.with_role(Role::ControlPlane).next()?;
    let primary_family = network?.service_subnets.primary().family();
    let address = control_plane.addresses.as_ref()?.get(primary_family)?;
    Some(Endpoint::from_address(address, ports::API_SERVER))
}

fn check_endpoint(
    endpoint: &Located<Endpoint>,
    nodes: &NodeEntries<'_>,
    network: Option<&Network>,
    problems: &mut Problems,
) {
    if let Host::Address(address) = endpoint.host {
        check_endpoint_address(address, &endpoint.location, network, problems);
    }
    if endpoint.is_loopback() && nodes.all.len() > 1 {
        problems.add_warning(
            &endpoint.location,
            "this is a loopback address, so each node would connect to itself",
            "It works only if every node runs a proxy to the API servers.",
        );
    }

    let endpoint_node = match &endpoint.host {
        Host::Name(name) => nodes.all.iter().find(|node| node.name() == name.as_str()),
        Host::Address(address) => nodes.find_by_address(*address),
    };
    if let Some(node) = endpoint_node {
        check_endpoint_on_node(endpoint, node, nodes, problems);
    }
}

/// Checks that a node can reach the endpoint's IP address before it has joined.
fn check_endpoint_address(address: IpAddr, location: &Location, network: Option<&Network>, problems: &mut Problems) {
    let advice = "Use a name or address that every node can reach before it has joined.";

    if let Some(network) = network {
        let mut cluster_subnets = network.pod_subnets.iter().chain(network.service_subnets.iter());
        if let Some(subnet) = cluster_subnets.find(|subnet| subnet.contains(&address)) {
            let message = format!("this address is inside the pod or service subnet {subnet}");
            problems.add_error(location, message, advice);
        }
        if network.pod_subnets.get(address.family()).is_none() {
            let message = format!("no node has an {} address in the cluster file", address.family());
            problems.add_warning(location, message, advice);
        }
    }

    // Loopback is allowed, because a proxy on every node is a known way to balance the load.
    if !address.is_loopback()
        && let Some(address_type) = describe_unusable_address(address)
    {
        problems.add_error(location, format!("this is {address_type}"), advice);
    }
}

/// Warns about an endpoint that is the name or address of `node`, if that looks like a mistake.
fn check_endpoint_on_node(
    endpoint: &Located<Endpoint>,
    node: &NodeEntry<'_>,
    nodes: &NodeEntries<'_>,
    problems: &mut Problems,
) {
    let name = node.name();
    let is_api_server = node.has_role(Role::ControlPlane) && endpoint.port == ports::API_SERVER;

    if node.roles.is_some() && !is_api_server {
        problems.add_warning(
            &endpoint.location,
            format!("no API server listens on port {} of {name}", endpoint.port),
            "It works only if you run a load balancer on that port.",
        );
    } else if nodes.count_with_role(Role::ControlPlane) > 1 {
        problems.add_warning(
            &endpoint.location,
            format!("this is {name}'s own address, so the other control planes cannot take over if {name} fails"),
            "Use a load balancer, a virtual address, or a DNS name that you can move.",
        );
    }
}
