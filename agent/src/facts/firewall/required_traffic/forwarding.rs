//! Describes the traffic that the firewall must let this host forward to and from its pods.
//!
//! A `Flow` is a set of connections that take the same path through the host. Its two ends are its clients and servers.

use std::collections::BTreeMap;

use ipnet::IpNet;
use joinwright_model::cni::CniName;
use joinwright_model::net::{Family, HasFamily};
use joinwright_model::ports::{HostGroup, NODE_PORTS, TCP, Traffic, UDP};

use super::builder::{FlowBuilder, FlowEnd, ProtocolAndPorts, RemoteHosts};
use crate::firewall::evaluate::required_traffic::RequiredTraffic;
use crate::firewall::rules::flow::{Direction, Flow, SERVER_PORT_FIELD};
use crate::firewall::rules::ranges::Ranges;
use crate::firewall::rules::traffic_rule::{TrafficRule, TrafficRuleKind};
use crate::host::network::cni_links;

/// The sample packets with which the rules are tested: TCP to an arbitrary port of a pod, and DNS.
const EXAMPLE_POD_TRAFFIC: [ProtocolAndPorts; 2] = [(TCP, Some((8080, 8080))), (UDP, Some((53, 53)))];

/// Two ends between which this host forwards packets.
struct ForwardedPath {
    clients: FlowEnd,
    servers: FlowEnd,
}

impl ForwardedPath {
    fn new(clients: &FlowEnd, servers: &FlowEnd) -> Self {
        Self {
            clients: clients.clone(),
            servers: servers.clone(),
        }
    }
}

/// The paths from the clients behind each interface to `servers`.
fn paths_to(servers: &FlowEnd, clients_by_interface: BTreeMap<String, Ranges>) -> Vec<ForwardedPath> {
    let clients = clients_by_interface.into_iter();
    clients
        .map(|(interface, addresses)| ForwardedPath::new(&FlowEnd::via_interface(&interface, addresses), servers))
        .collect()
}

impl FlowBuilder<'_> {
    /// Adds the forwarded traffic of one pod subnet. Call `add_standard_ports` first, because this reuses its flows to
    /// the NodePorts.
    pub(super) fn add_forwarding(&mut self, pod_subnet: IpNet) {
        let family = pod_subnet.family();
        let mut cluster_nodes = self.hosts_in(HostGroup::Nodes);
        cluster_nodes.retain_family(family);
        let nodes_by_interface = self.group_by_interface(family, &cluster_nodes.subnets);
        let Some(uplink) = self.find_uplink(family, &nodes_by_interface) else {
            return;
        };
        let tunnel = self.find_tunnel(family);

        let local_pods = FlowEnd::via_interface(self.pod_interface(), Ranges::from_subnets([pod_subnet]));
        let remote_pods =
            FlowEnd::via_interface(tunnel.as_ref().unwrap_or(&uplink), Ranges::from_subnets([pod_subnet]));
        let between_pods = [
            ForwardedPath::new(&local_pods, &remote_pods),
            ForwardedPath::new(&remote_pods, &local_pods),
        ];
        self.add_traffic_from_pods("between pods", pod_subnet, &between_pods);

        let mut to_nodes = Vec::new();
        let local_addresses = Ranges::from_subnets(self.local_addresses(family));
        let other_nodes = Ranges::from_subnets(cluster_nodes.nodes.iter().copied()).difference(&local_addresses);
        if !other_nodes.is_empty() {
            to_nodes.push(ForwardedPath::new(
                &local_pods,
                &FlowEnd::via_interface(&uplink, other_nodes),
            ));
        }
        self.add_traffic_from_pods("from pods to other nodes", pod_subnet, &to_nodes);

        if cluster_nodes.subnets.is_empty() {
            return;
        }
        let from_nodes = paths_to(&local_pods, nodes_by_interface);

        if self.layout.kube_proxy {
            let traffic = self.node_port_traffic("to pods through NodePorts", pod_subnet, &cluster_nodes, &from_nodes);
            self.required.push(traffic);
            self.add_outside_node_port_clients(pod_subnet, &local_pods, &cluster_nodes);
        }
        // Through a tunnel, a node connects from an address in the pod subnet, which counts as traffic between pods.
        if tunnel.is_none() && self.layout.cni.name != CniName::None {
            let traffic = self.traffic_to_pods("from other nodes to pods", pod_subnet, &cluster_nodes, &from_nodes);
            self.required.push(traffic);
        }
    }

    /// Adds the forwarding that the clients outside `cluster_nodes` need, to which `firewall.extraPorts` opens a NodePort.
    fn add_outside_node_port_clients(&mut self, pod_subnet: IpNet, local_pods: &FlowEnd, cluster_nodes: &RemoteHosts) {
        let Some(plan) = self.expected.plan_from_bundle() else {
            return;
        };
        let family = pod_subnet.family();
        let is_outside = |subnet: &IpNet| {
            let mut inside = cluster_nodes.subnets.iter().chain([&pod_subnet]);
            subnet.family() == family && !inside.any(|known| known.contains(subnet))
        };
        for port in &plan.firewall.extra_ports {
            let clients = RemoteHosts::from_subnets(port.from.iter().copied().filter(is_outside).collect());
            for (protocol, ports) in port.traffic.protocols_and_ports() {
                let Some((first, last)) = ports else { continue };
                let ports = (first.max(NODE_PORTS.0), last.min(NODE_PORTS.1));
                if ports.0 <= ports.1 && !clients.subnets.is_empty() {
                    let traffic = self.traffic_through_node_ports(protocol, ports, &clients, pod_subnet, local_pods);
                    self.required.push(traffic);
                }
            }
        }
    }

    /// Builds the traffic from `clients` through some NodePorts. The rules that would allow it match only those ports.
    fn traffic_through_node_ports(
        &self,
        protocol: u8,
        ports: (u16, u16),
        clients: &RemoteHosts,
        pod_subnet: IpNet,
        local_pods: &FlowEnd,
    ) -> RequiredTraffic {
        let family = pod_subnet.family();
        let paths = paths_to(local_pods, self.group_by_interface(family, &clients.subnets));
        let description = format!(
            "to pods through the NodePort {} in firewall.extraPorts",
            Traffic::new(protocol, Some(ports))
        );
        let mut traffic = self.node_port_traffic(&description, pod_subnet, clients, &paths);
        traffic.allow_rule_template = TrafficRule {
            protocol: Some(protocol),
            ports: Some(ports),
            kind: TrafficRuleKind::AllowDnatRequests,
            ..traffic.allow_rule_template
        };
        // The pod's port is arbitrary, so the example takes the NodePort's.
        traffic.flows.retain(|flow| flow.protocol == protocol);
        for flow in &mut traffic.flows {
            flow.ranges.0[SERVER_PORT_FIELD] = Ranges::between(ports.0.into(), ports.1.into());
            flow.has_original_ports = true;
        }
        traffic.node_port_flows =
            self.flows_with_remote(Direction::In, family, (protocol, Some(ports)), &clients.subnets);
        traffic
    }

    /// Like `traffic_to_pods`, after kube-proxy has replaced the destination with a pod's address.
    fn node_port_traffic(
        &self,
        description: &str,
        pod_subnet: IpNet,
        sources: &RemoteHosts,
        paths: &[ForwardedPath],
    ) -> RequiredTraffic {
        let mut traffic = self.traffic_to_pods(description, pod_subnet, sources, paths);
        // A cluster can form without NodePorts.
        traffic.is_optional = true;
        for flow in &mut traffic.flows {
            flow.is_after_dnat = true;
        }
        traffic
    }

    /// Returns the flow of the connections that `clients` make to a NodePort, on their way to a pod on this host.
    pub fn flow_after_node_port(&self, clients: FlowEnd, pod_subnet: IpNet) -> Flow {
        let pods = FlowEnd::via_interface(self.pod_interface(), Ranges::from_subnets([pod_subnet]));
        Flow {
            is_after_dnat: true,
            ..self.build_flow(
                Direction::Forward,
                pod_subnet.family(),
                EXAMPLE_POD_TRAFFIC[0],
                clients,
                pods,
            )
        }
    }

    /// An interface that leads to other nodes, or failing that, one that has an address of this node.
    fn find_uplink(&self, family: Family, nodes_by_interface: &BTreeMap<String, Ranges>) -> Option<String> {
        match nodes_by_interface.keys().next() {
            Some(interface) => Some(interface.clone()),
            // Given no subnets, this lists the interfaces that have an address of this node.
            None => self.group_by_interface(family, &[]).into_keys().next(),
        }
    }

    /// The interface of the CNI's tunnel to the other nodes. Without a bundle, any tunnel that the host has counts.
    fn find_tunnel(&self, family: Family) -> Option<String> {
        if let Some(tunnel) = cni_links::tunnel_name(self.layout.cni, family) {
            return Some(tunnel.to_owned());
        }
        if self.expected.has_bundle() {
            return None;
        }
        let mut interfaces = self.links.interfaces.iter();
        interfaces.find(|name| cni_links::is_tunnel(name)).cloned()
    }

    fn add_traffic_from_pods(&mut self, description: &str, pod_subnet: IpNet, paths: &[ForwardedPath]) {
        let traffic = self.traffic_from_pods(description, pod_subnet, paths);
        self.required.push(traffic);
    }

    /// Builds the traffic along `paths`. The rule that would allow it accepts everything from the pod subnet.
    fn traffic_from_pods(&self, description: &str, pod_subnet: IpNet, paths: &[ForwardedPath]) -> RequiredTraffic {
        let family = pod_subnet.family();
        RequiredTraffic {
            label: format!("{family} traffic {description}"),
            allow_rule_template: TrafficRule {
                direction: Direction::Forward,
                family,
                protocol: None,
                ports: None,
                clients: None,
                servers: None,
                kind: TrafficRuleKind::AllowRequests,
            },
            remotes: vec![pod_subnet],
            node_addresses: Vec::new(),
            pod_subnet: Some(pod_subnet),
            flows: self.example_flows(family, paths),
            node_port_flows: Vec::new(),
            is_optional: false,
        }
    }

    /// Builds the traffic along `paths`. The rules that would allow it accept everything from the subnets of `sources`
    /// to the pod subnet.
    fn traffic_to_pods(
        &self,
        description: &str,
        pod_subnet: IpNet,
        sources: &RemoteHosts,
        paths: &[ForwardedPath],
    ) -> RequiredTraffic {
        let mut traffic = self.traffic_from_pods(description, pod_subnet, paths);
        traffic.allow_rule_template.servers = Some(pod_subnet);
        traffic.remotes = sources.subnets.clone();
        traffic.node_addresses = sources.nodes.clone();
        traffic.node_port_flows = self.node_port_flows(pod_subnet.family());
        traffic
    }

    /// One flow for each example of pod traffic along each of `paths`.
    fn example_flows(&self, family: Family, paths: &[ForwardedPath]) -> Vec<Flow> {
        let mut flows = Vec::new();
        for traffic in EXAMPLE_POD_TRAFFIC {
            for ForwardedPath { clients, servers } in paths {
                flows.push(self.build_flow(Direction::Forward, family, traffic, clients.clone(), servers.clone()));
            }
        }
        flows
    }

    /// The flows to this host's NodePorts, among the traffic that has been added so far.
    fn node_port_flows(&self, family: Family) -> Vec<Flow> {
        let mut flows = Vec::new();
        for traffic in &self.required {
            let rule = &traffic.allow_rule_template;
            if rule.direction == Direction::In && rule.family == family && rule.ports == Some(NODE_PORTS) {
                flows.extend(traffic.flows.iter().cloned());
            }
        }
        flows
    }
}
