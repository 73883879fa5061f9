//! Rules for the API endpoint and the founder.

use joinwright_model::names::{Role, Roles};
use joinwright_model::net::{Endpoint, HasFamily, Host, unusable_because};
use joinwright_model::plan::Network;
use joinwright_model::ports;

use super::nodes::Hosts;
use crate::config::parsed;
use crate::yaml::{At, Problems};

pub fn validate(
    kubernetes: &At<parsed::Kubernetes>,
    hosts: &Hosts<'_>,
    network: Option<&Network>,
    problems: &mut Problems,
) -> Option<Endpoint> {
    check_founder(kubernetes, hosts, problems);
    if let Some(endpoint) = kubernetes.endpoint.at() {
        check_given(endpoint, hosts, network, problems);
        return Some(endpoint.value.clone());
    }
    let control_planes = hosts.count(Role::ControlPlane);
    if control_planes > 1 && kubernetes.endpoint.is_absent() {
        problems.error(
            &kubernetes.place.child("endpoint", kubernetes.place.line, None),
            format!("{control_planes} control planes need one endpoint in front of them"),
            "Set it to your load balancer or virtual address, as HOST:PORT.",
        );
    }
    let addresses = hosts.with_role(Role::ControlPlane).next()?.addresses.as_ref()?;
    Some(Endpoint::at(
        addresses.get(network?.service_subnets.primary().family())?,
        ports::API_SERVER,
    ))
}

fn check_founder(kubernetes: &parsed::Kubernetes, hosts: &Hosts<'_>, problems: &mut Problems) {
    let Some(founder) = kubernetes.founder.at() else { return };
    if kubernetes.adopted.get() == Some(&true) {
        return problems.error(
            &founder.place,
            "an adopted cluster has been founded already",
            "Remove this key.",
        );
    }
    let names_known = hosts.all.iter().all(|host| host.typed.name.get().is_some());
    if hosts.roles_known
        && names_known
        && !hosts
            .with_role(Role::ControlPlane)
            .any(|host| host.name() == founder.as_str())
    {
        let advice = "Name one of them. If the founder has left the cluster, remove this key: the lock remembers it.";
        problems.error(&founder.place, "no control plane has this name", advice);
    }
}

fn check_given(endpoint: &At<Endpoint>, hosts: &Hosts<'_>, network: Option<&Network>, problems: &mut Problems) {
    let place = &endpoint.place;
    let advice = "Use a name or address that every node can reach before it has joined.";
    let owner = match &endpoint.host {
        Host::Name(name) => hosts.all.iter().find(|host| host.name() == name.as_str()),
        Host::Address(address) => {
            let mut ranges = network
                .into_iter()
                .flat_map(|network| network.pod_subnets.iter().chain(network.service_subnets.iter()));
            if let Some(subnet) = ranges.find(|subnet| subnet.contains(address)) {
                problems.error(
                    place,
                    format!("it lies inside the cluster's own subnet {subnet}"),
                    advice,
                );
            }
            // A proxy on every node's loopback is a known way to balance; the rest can never work.
            if let Some(kind) = unusable_because(*address).filter(|_| !address.is_loopback()) {
                problems.error(place, format!("this is {kind}"), advice);
            }
            if network.is_some_and(|network| network.pod_subnets.get(address.family()).is_none()) {
                problems.warn(
                    place,
                    format!("no node has an {} address in this file", address.family()),
                    advice,
                );
            }
            hosts.owner_of(*address)
        }
    };
    if endpoint.is_loopback() && hosts.all.len() > 1 {
        problems.warn(
            place,
            "on each node this leads to the node itself",
            "It works only with a proxy on every node.",
        );
    }
    let serves_api = |roles: &Roles| roles.has(Role::ControlPlane) && endpoint.port == ports::API_SERVER;
    if let Some(owner) = owner.filter(|owner| owner.roles.as_ref().is_some_and(|roles| !serves_api(roles))) {
        let message = format!("no API server listens on port {} of {}", endpoint.port, owner.name());
        problems.warn(place, message, "It works only if a load balancer of yours does.");
    } else if let Some(owner) = owner.filter(|_| hosts.count(Role::ControlPlane) > 1) {
        let message = format!(
            "all control planes stand behind {}'s own address, so the API goes down with it",
            owner.name()
        );
        problems.warn(
            place,
            message,
            "Use a load balancer, a virtual address, or a DNS name that you can move.",
        );
    }
}
