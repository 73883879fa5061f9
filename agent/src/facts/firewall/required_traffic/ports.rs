//! Describes the traffic that the firewall must allow to and from this host itself. It comes from `firewall.extraPorts`
//! and from the port table in `joinwright_model::ports`, which lists every port that a cluster uses.
//!
//! `self.expected` says what this host should be, and `self.layout` has the settings that select the table's rows.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::IpNet;
use joinwright_model::names::Roles;
use joinwright_model::net::{Family, HasFamily};
use joinwright_model::ports::{API_SERVER, ClusterPort, HostGroup, Traffic};

use super::builder::{FlowBuilder, RemoteHosts};
use crate::firewall::rules::flow::Direction;

impl FlowBuilder<'_> {
    /// Adds the traffic of every port in the port table on which this host listens, or to which it connects.
    pub(super) fn add_standard_ports(&mut self, api_endpoint_addresses: &[SocketAddr]) {
        let roles = &self.expected.roles;
        for port in self.layout.ports() {
            // Only a bundle says that the cluster's administrator wants such a port open.
            if port.may_be_unused && !self.expected.has_bundle() {
                continue;
            }
            let listens_here = port.listeners.includes(roles, &self.layout);
            let needs_inbound = listens_here && port.clients != HostGroup::SameHost;
            // Without a bundle the other hosts' roles are not known, so only the ports that every node has count.
            let needs_outbound = port.clients.includes(roles, &self.layout)
                && !port.is_optional
                && (self.expected.has_bundle() || port.listeners == HostGroup::Nodes);
            for family in port.families(&self.layout) {
                if needs_inbound {
                    self.add_port(Direction::In, &port, family, self.hosts_in(port.clients));
                }
                if needs_inbound && port.clients == HostGroup::NodesAndPods {
                    let pods = RemoteHosts::from_subnets(Vec::from_iter(self.pod_subnet(family)));
                    self.add_port(Direction::In, &port, family, pods);
                }
                if needs_outbound {
                    self.add_port(Direction::Out, &port, family, self.hosts_in(port.listeners));
                }
            }

            // A host does not connect to itself on a node-to-node port, such as Calico's BGP.
            let has_local_clients =
                matches!(port.traffic, Traffic::Tcp(_)) && !port.is_optional && port.clients != HostGroup::Nodes;
            if listens_here && has_local_clients {
                self.add_loopback(&port);
            }
            if listens_here && port.traffic == Traffic::Tcp(API_SERVER) {
                self.add_other_api_server_clients(&port, api_endpoint_addresses);
            }
        }
    }

    /// Adds this host's connections to one of its own ports. They go to the node's address, or to localhost if no other
    /// host uses the port.
    fn add_loopback(&mut self, port: &ClusterPort) {
        let address = match self.expected.addresses.first() {
            Some(&node_address) if port.clients != HostGroup::SameHost => node_address,
            _ => IpAddr::from(Ipv4Addr::LOCALHOST),
        };
        let remote = RemoteHosts::from_addresses([address]);
        self.add_port(Direction::Loopback, port, address.family(), remote);
    }

    /// Adds the API server's clients that are not nodes. A load balancer connects from the endpoint's address, and pods
    /// connect through the `kubernetes` Service.
    fn add_other_api_server_clients(&mut self, port: &ClusterPort, api_endpoint_addresses: &[SocketAddr]) {
        let primary_family = self.layout.families[0];
        let mut clients = Vec::new();
        if self.expected.has_bundle() {
            let node_subnets = self.hosts_in(port.clients).subnets;
            for address in api_endpoint_addresses.iter().map(SocketAddr::ip) {
                if !node_subnets.iter().any(|subnet| subnet.contains(&address)) {
                    clients.push(IpNet::from(address));
                }
            }
        }
        clients.extend(self.pod_subnet(primary_family));

        if !clients.is_empty() {
            self.add_port(Direction::In, port, primary_family, RemoteHosts::from_subnets(clients));
        }
    }

    /// Adds this host's TCP connections to `servers`. `purpose` names them in messages.
    pub(super) fn add_connections_to(&mut self, servers: &[SocketAddr], purpose: &'static str) {
        for server in servers {
            let port = ClusterPort::custom(Traffic::Tcp(server.port()), purpose);
            let remote = RemoteHosts::from_addresses([server.ip()]);
            self.add_port(Direction::Out, &port, server.ip().family(), remote);
        }
    }

    /// On a pool's dual-stack node, adds the control planes' call back to its second address. The table has the agent's
    /// port only for the primary one.
    pub(super) fn add_call_back(&mut self) {
        let Some(plan) = self.expected.plan_from_bundle().filter(|plan| plan.own_pool.is_some()) else {
            return;
        };
        let port = ClusterPort {
            is_optional: true,
            ..ClusterPort::custom(Traffic::Tcp(plan.agent.port), "joinwright agent")
        };
        for family in plan.node.addresses.families().into_iter().skip(1) {
            self.add_port(Direction::In, &port, family, self.hosts_in(HostGroup::ControlPlanes));
        }
    }

    /// Adds the connections from `network.adminSubnets` to the agent and, on a control plane, to the API server.
    pub(super) fn add_admin_access(&mut self) {
        let Some(plan) = self.expected.plan_from_bundle() else {
            return;
        };
        let mut numbers = vec![plan.agent.port];
        if self.expected.is_control_plane() {
            numbers.push(API_SERVER);
        }
        for number in numbers {
            let port = ClusterPort {
                is_optional: true,
                ..ClusterPort::custom(Traffic::Tcp(number), "network.adminSubnets")
            };
            for family in plan.node.addresses.families() {
                let admins = RemoteHosts::from_subnets(plan.network.admin_subnets.clone());
                self.add_port(Direction::In, &port, family, admins);
            }
        }
    }

    /// Adds the ports of the cluster file's `firewall.extraPorts`. An entry without `from` is open to the cluster's
    /// hosts and pods.
    pub(super) fn add_extra_ports(&mut self) {
        let Some(plan) = self.expected.plan_from_bundle() else {
            return;
        };
        for extra_port in &plan.firewall.extra_ports {
            let port = ClusterPort::custom(extra_port.traffic, "firewall.extraPorts");
            for &family in Family::ALL {
                if self.local_addresses(family).is_empty() {
                    continue;
                }
                let mut sources = extra_port.from.clone();
                if sources.is_empty() {
                    sources = self.hosts_in(HostGroup::AllHosts).subnets;
                    sources.extend(self.pod_subnet(family));
                }
                self.add_port(Direction::In, &port, family, RemoteHosts::from_subnets(sources));
            }
        }
    }

    /// Adds the traffic in one direction between this host and a peer with these roles and addresses.
    pub fn add_traffic_with_peer(&mut self, direction: Direction, peer_roles: &Roles, peer_addresses: &[IpAddr]) {
        let local_roles = &self.expected.roles;
        let ports = if direction == Direction::In {
            self.layout.ports_between(peer_roles, local_roles)
        } else {
            self.layout.ports_between(local_roles, peer_roles)
        };
        for port in ports {
            for family in port.families(&self.layout) {
                let peer = RemoteHosts::from_addresses(peer_addresses.iter().copied());
                self.add_port(direction, &port, family, peer);
            }
        }
    }
}
