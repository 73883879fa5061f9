//! Describes the traffic that the firewall must allow for a port, as a list of flows. A flow has the addresses at both
//! ends, and the interfaces that the packets pass.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use joinwright_model::cni::CniName;
use joinwright_model::net::{Family, HasFamily, describe_unusable_address};
use joinwright_model::plan::Plan;
use joinwright_model::ports::{API_SERVER, ClusterPort, HostGroup, PortCondition, PortLayout, TCP, Traffic};

use crate::facts::expected::ExpectedState;
use crate::firewall::evaluate::required_traffic::RequiredTraffic;
use crate::firewall::rules::calico;
use crate::firewall::rules::flow::{Direction, Flow, PacketRanges};
use crate::firewall::rules::ranges::Ranges;
use crate::firewall::rules::traffic_rule::{TrafficRule, TrafficRuleKind};
use crate::host::network::cni_links::{self, is_cni_link};
use crate::host::network::links::Links;

/// The table and the chains that are not evaluated for pod traffic and for Calico's tunnel. They are Calico's own: they
/// hold the cluster's network policy, and open the tunnel to each node once Calico runs there.
const CALICO_CHAIN_PREFIXES: &[&str] = &[calico::CHAIN_PREFIX, calico::TABLE];
/// The tables and chains that are not evaluated for a range of ports, such as the NodePorts. In them, kube-proxy
/// redirects the NodePorts that are in use, and rejects those that have no pod behind them.
const SERVICE_CHAIN_PREFIXES: &[&str] = &["KUBE-", "kube-proxy", calico::CHAIN_PREFIX, calico::TABLE];
/// The addresses that no other host sends from: unspecified, loopback, link-local, multicast and reserved ones.
const SPECIAL_SUBNETS: [&str; 7] = [
    "0.0.0.0/8",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "224.0.0.0/3",
    "::/8",
    "fe80::/10",
    "ff00::/8",
];

/// An IP protocol number, with the first and the last port if the protocol has ports.
pub type ProtocolAndPorts = (u8, Option<(u16, u16)>);

/// The other hosts that take part in some traffic.
#[derive(Default)]
pub(super) struct RemoteHosts {
    /// Their subnets or single addresses. It is empty if they are not known.
    pub subnets: Vec<IpNet>,
    /// The addresses of the current nodes in `subnets`. Only filled in if `subnets` are the cluster's node subnets.
    pub nodes: Vec<IpAddr>,
}

impl RemoteHosts {
    pub fn from_subnets(subnets: Vec<IpNet>) -> Self {
        Self {
            subnets,
            nodes: Vec::new(),
        }
    }

    pub fn from_addresses(addresses: impl IntoIterator<Item = IpAddr>) -> Self {
        Self::from_subnets(addresses.into_iter().map(IpNet::from).collect())
    }

    /// Drops the addresses of the other IP family.
    pub fn retain_family(&mut self, family: Family) {
        self.subnets.retain(|subnet| subnet.family() == family);
        self.nodes.retain(|node| node.family() == family);
    }
}

/// The clients or the servers of a flow.
#[derive(Clone)]
pub struct FlowEnd {
    addresses: Ranges,
    /// The interface that leads to them. It is empty for this host itself.
    interface: String,
}

impl FlowEnd {
    /// Addresses that this host reaches through `interface`.
    pub fn via_interface(interface: &str, addresses: Ranges) -> Self {
        Self {
            addresses,
            interface: interface.to_owned(),
        }
    }

    /// Addresses of this host.
    pub fn local(addresses: impl IntoIterator<Item = IpAddr>) -> Self {
        let no_interface = "";
        Self::via_interface(no_interface, Ranges::from_subnets(addresses))
    }
}

/// Builds the list of traffic that the firewall must allow, from this host's addresses and routes.
pub struct FlowBuilder<'a> {
    pub(super) expected: &'a ExpectedState,
    pub(super) links: &'a Links,
    /// The cluster's settings, such as its CNI, that decide which ports are needed.
    pub(super) layout: PortLayout,
    /// The traffic that has been added so far.
    pub(super) required: Vec<RequiredTraffic>,
}

impl<'a> FlowBuilder<'a> {
    pub fn new(expected: &'a ExpectedState, links: &'a Links) -> Self {
        Self {
            expected,
            links,
            layout: expected.port_layout(),
            required: Vec::new(),
        }
    }

    /// Returns the traffic that has been added.
    pub fn finish(self) -> Vec<RequiredTraffic> {
        self.required
    }

    /// Adds the traffic between this host and `remote`. `port` is on this host, unless `direction` is `Out`.
    ///
    /// Without a bundle, an empty `remote` means that the other hosts are not known, so the traffic is added for any
    /// address. In every other case, nothing is added unless `remote` has another host of this IP family.
    pub(super) fn add_port(
        &mut self,
        direction: Direction,
        port: &ClusterPort,
        family: Family,
        mut remote: RemoteHosts,
    ) {
        let is_remote_unknown = remote.subnets.is_empty() && !self.expected.has_bundle();
        remote.retain_family(family);
        if direction != Direction::Loopback {
            let local_addresses: Vec<_> = self.local_addresses(family).into_iter().map(IpNet::from).collect();
            remote.subnets.retain(|subnet| !local_addresses.contains(subnet));
        }
        if remote.subnets.is_empty() && !is_remote_unknown {
            return;
        }

        for (protocol, ports) in port.traffic.protocols_and_ports() {
            let mut flows = self.flows_with_remote(direction, family, (protocol, ports), &remote.subnets);
            if matches!(port.condition, PortCondition::Tunnel(CniName::Calico, _)) {
                for flow in &mut flows {
                    flow.ignored_chain_prefixes = CALICO_CHAIN_PREFIXES;
                }
            }

            let mut label = format!("{} ({})", Traffic::new(protocol, ports), port.purpose);
            if direction == Direction::Loopback {
                label += " from this host to itself";
            }
            self.required.push(RequiredTraffic {
                label,
                allow_rule_template: TrafficRule {
                    direction,
                    family,
                    protocol: Some(protocol),
                    ports,
                    clients: None,
                    servers: None,
                    kind: TrafficRuleKind::AllowRequests,
                },
                remotes: remote.subnets.clone(),
                node_addresses: remote.nodes.clone(),
                pod_subnet: None,
                flows,
                node_port_flows: Vec::new(),
                is_optional: port.is_optional,
            });
        }
    }

    /// The flows between this host and `remote_subnets`: one for each interface that leads to some of them.
    pub(super) fn flows_with_remote(
        &self,
        direction: Direction,
        family: Family,
        traffic: ProtocolAndPorts,
        remote_subnets: &[IpNet],
    ) -> Vec<Flow> {
        let mut flows = Vec::new();
        if direction == Direction::Loopback {
            for &address in remote_subnets {
                let end = FlowEnd::via_interface("lo", Ranges::from_subnets([address]));
                flows.push(self.build_flow(direction, family, traffic, end.clone(), end));
            }
            return flows;
        }

        let mut local_addresses = self.local_addresses(family);
        if direction == Direction::In && traffic == (TCP, Some((API_SERVER, API_SERVER))) {
            let virtual_ip = self.expected.plan_from_bundle().and_then(Plan::own_virtual_ip);
            local_addresses.extend(virtual_ip.filter(|address| address.family() == family));
        }
        for (interface, addresses) in self.group_by_interface(family, remote_subnets) {
            let local = FlowEnd::local(local_addresses.iter().copied());
            let remote = FlowEnd { addresses, interface };
            flows.push(match direction {
                Direction::In => self.build_flow(direction, family, traffic, remote, local),
                _ => self.build_flow(direction, family, traffic, local, remote),
            });
        }
        flows
    }

    /// The flow from `clients` to `servers`.
    pub fn build_flow(
        &self,
        direction: Direction,
        family: Family,
        (protocol, ports): ProtocolAndPorts,
        clients: FlowEnd,
        servers: FlowEnd,
    ) -> Flow {
        let (first_port, last_port) = ports.unwrap_or_default();
        let is_pod_traffic = direction == Direction::Forward || clients.interface == self.pod_interface();
        let ignored_chain_prefixes = if first_port != last_port {
            SERVICE_CHAIN_PREFIXES
        } else if is_pod_traffic {
            CALICO_CHAIN_PREFIXES
        } else {
            &[]
        };
        let server_ports = Ranges::between(first_port.into(), last_port.into());
        let host_bridges = self.links.bridges.iter().filter(|name| !is_cni_link(name));

        Flow {
            direction,
            family,
            protocol,
            ranges: PacketRanges([clients.addresses, servers.addresses, server_ports]),
            client_interface: clients.interface,
            server_interface: servers.interface,
            bridges: host_bridges.cloned().collect(),
            is_after_dnat: false,
            has_original_ports: false,
            iptables_backend_of_cni: None,
            ignored_chain_prefixes,
        }
    }

    /// Returns the hosts of `group`. Without a bundle they are not known, and the result is empty.
    ///
    /// The result has single addresses for control planes and etcd members, and the node subnets for a group that
    /// includes the workers.
    pub(super) fn hosts_in(&self, group: HostGroup) -> RemoteHosts {
        let Some(plan) = self.expected.plan_from_bundle() else {
            return RemoteHosts::default();
        };
        let peer_addresses = plan
            .peers
            .iter()
            .filter(|peer| group.includes(&peer.roles, &self.layout))
            .flat_map(|peer| peer.addresses.iter());
        if !matches!(
            group,
            HostGroup::Nodes | HostGroup::NodesAndPods | HostGroup::NodesAndOutsideClients | HostGroup::AllHosts
        ) {
            return RemoteHosts::from_addresses(peer_addresses);
        }

        let subnets = plan.network.node_subnets.clone();
        let mut nodes: BTreeSet<_> = peer_addresses.collect();
        // A subnet of one address is a node too, even if the bundle does not list it as a peer.
        for subnet in &subnets {
            if subnet.prefix_len() == subnet.max_prefix_len() {
                nodes.insert(subnet.addr());
            }
        }
        RemoteHosts {
            subnets,
            nodes: nodes.into_iter().collect(),
        }
    }

    /// This node's addresses of `family`. If they are not known, returns every address of the host that could be a
    /// node's address.
    pub(super) fn local_addresses(&self, family: Family) -> Vec<IpAddr> {
        let mut addresses = self.expected.addresses.to_vec();
        if addresses.is_empty() {
            for candidate in &self.links.addresses {
                let address = candidate.net.addr();
                if candidate.is_up && !is_cni_link(&candidate.interface) && describe_unusable_address(address).is_none()
                {
                    addresses.push(address);
                }
            }
        }
        addresses.retain(|address| address.family() == family);
        addresses
    }

    /// Every address that another host could have: all but the special ones, the pods' and this host's own.
    pub fn possible_remote_addresses(&self, family: Family) -> Ranges {
        let mut excluded: Vec<IpNet> = SPECIAL_SUBNETS
            .iter()
            .filter_map(|subnet| subnet.parse().ok())
            .collect();
        excluded.extend(self.pod_subnet(family));
        excluded.extend(self.links.addresses.iter().map(|local| IpNet::from(local.net.addr())));
        excluded.retain(|subnet| subnet.family() == family);
        Ranges::all_addresses(family).difference(&Ranges::from_subnets(excluded))
    }

    pub(super) fn pod_subnet(&self, family: Family) -> Option<IpNet> {
        let mut subnets = self.expected.pod_subnets.iter().copied();
        subnets.find(|subnet| subnet.family() == family)
    }

    /// The interface that leads to this host's pods: the CNI's bridge, or else an example of one pod's interface.
    pub(super) fn pod_interface(&self) -> &'static str {
        let cni_interfaces = cni_links::example_links(self.layout.cni.name);
        let bridge = cni_interfaces.iter().find(|(_, kind)| *kind == "bridge");
        match bridge.or(cni_interfaces.first()) {
            Some((name, _)) => name,
            None => "cni0",
        }
    }

    /// Groups the addresses of `subnets` by the interface that leads to them. This node's own addresses are left out.
    ///
    /// If `subnets` is empty, each interface that has an address of this node gets `possible_remote_addresses`.
    pub(super) fn group_by_interface(&self, family: Family, subnets: &[IpNet]) -> BTreeMap<String, Ranges> {
        let local_addresses = self.local_addresses(family);
        let node_interfaces: Vec<&str> = local_addresses
            .iter()
            .filter_map(|address| self.links.find_address(*address))
            .map(|local| local.interface.as_str())
            .collect();

        let mut groups = BTreeMap::<String, Ranges>::new();
        if subnets.is_empty() {
            for interface in node_interfaces {
                groups.insert(interface.to_owned(), self.possible_remote_addresses(family));
            }
            return groups;
        }

        let primary_interface = node_interfaces.first().copied();
        let local_ranges = Ranges::from_subnets(local_addresses.iter().copied());
        for &subnet in subnets {
            let interface = if self.pod_subnet(family) == Some(subnet) {
                Some(self.pod_interface())
            } else if local_addresses.iter().any(|address| subnet.contains(address)) {
                primary_interface
            } else {
                let route = self.links.route_to(subnet.addr());
                route.map(|route| route.interface.as_str()).or(primary_interface)
            };

            let addresses = Ranges::from_subnets([subnet]).difference(&local_ranges);
            if let Some(interface) = interface
                && !addresses.is_empty()
            {
                let group = groups.entry(interface.to_owned()).or_default();
                *group = group.union(&addresses);
            }
        }
        groups
    }
}
