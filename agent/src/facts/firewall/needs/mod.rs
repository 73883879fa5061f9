//! The port table, turned into this host's own traffic.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use joinwright_model::cni::CniName;
use joinwright_model::names::{Role, Roles};
use joinwright_model::net::{Family, HasFamily, unusable_because};
use joinwright_model::ports::{self, Group, Layout, Port, Traffic, When};

use crate::facts::expected::Expected;
use crate::facts::{Fact, Facts};
use crate::firewall::rules::flow::{Direction, Flow, Region};
use crate::firewall::rules::need::Need;
use crate::firewall::rules::opening::{Opening, Part};
use crate::firewall::rules::ranges::Ranges;
use crate::host::block_on;
use crate::host::network::cni_links;
use crate::host::network::cni_links::is_cni_link;
use crate::host::network::links::Links;
use crate::host::network::probe;

/// Calico's chains hold the cluster's own network policy, and open its tunnel to each node as that joins.
const OF_CALICO: &[&str] = &["cali-"];
/// kube-proxy takes the node ports that are in use, and rejects those with no pod behind them.
const SERVICES: &[&str] = &["KUBE-", "kube-proxy", "cali-"];
/// Stand-ins for whatever pods serve, and DNS.
const POD_TRAFFIC: [Traffic; 2] = [Traffic::Tcp(8080), Traffic::Udp(53)];

/// Makes needs from what the host is and where its routes lead.
pub struct FlowBuilder<'a> {
    expected: &'a Expected,
    links: &'a Links,
    layout: Layout,
    made: Vec<Need>,
}

/// The far end of a need. With no `nets`, it is not known.
#[derive(Default)]
pub struct Remote {
    pub nets: Vec<IpNet>,
    pub nodes: Vec<IpAddr>,
}

impl Remote {
    pub fn at(addresses: impl IntoIterator<Item = IpAddr>) -> Self {
        Self {
            nets: addresses.into_iter().map(IpNet::from).collect(),
            nodes: Vec::new(),
        }
    }
}

pub fn everything(family: Family) -> IpNet {
    let zero = if family == Family::V4 {
        IpAddr::from(Ipv4Addr::UNSPECIFIED)
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    IpNet::new_assert(zero, 0)
}

impl<'a> FlowBuilder<'a> {
    pub fn new(expected: &'a Expected, links: &'a Links) -> Self {
        Self {
            expected,
            links,
            layout: expected.layout(),
            made: Vec::new(),
        }
    }

    pub fn finish(self) -> Vec<Need> {
        self.made
    }

    fn own(&self, family: Family) -> Vec<IpAddr> {
        let shown = self
            .links
            .addresses
            .iter()
            .filter(|own| own.up && !is_cni_link(&own.interface))
            .map(|own| own.net.addr());
        let all = match &self.expected.addresses[..] {
            [] => shown.filter(|address| unusable_because(*address).is_none()).collect(),
            known => known.to_vec(),
        };
        all.into_iter().filter(|address| address.family() == family).collect()
    }

    fn pods(&self, family: Family) -> Option<IpNet> {
        self.expected
            .pod_subnets
            .iter()
            .copied()
            .find(|net| net.family() == family)
    }

    /// Every address that could be another machine's.
    pub fn strangers(&self, family: Family) -> Ranges {
        let special = [
            "0.0.0.0/8",
            "127.0.0.0/8",
            "169.254.0.0/16",
            "224.0.0.0/3",
            "::/8",
            "fe80::/10",
            "ff00::/8",
        ];
        let taken = special
            .iter()
            .filter_map(|net| net.parse().ok())
            .chain(self.pods(family));
        let taken = taken.chain(self.links.addresses.iter().map(|own| own.net.addr().into()));
        Ranges::of_nets([everything(family)])
            .without(&Ranges::of_nets(taken.filter(|net: &IpNet| net.family() == family)))
    }

    /// The interface on the pods' side: their bridge, or one pod's own link.
    fn pod_interface(&self) -> String {
        let links = cni_links::made_by(self.layout.cni.name);
        links
            .iter()
            .find(|(_, kind)| *kind == "bridge")
            .or(links.first())
            .map_or("cni0", |(name, _)| name)
            .to_owned()
    }

    /// The far end's addresses, by the interface that leads to them.
    fn by_interface(&self, family: Family, nets: &[IpNet]) -> BTreeMap<String, Ranges> {
        let (own, mut found) = (self.own(family), BTreeMap::<_, Ranges>::new());
        let own_interfaces = || {
            own.iter()
                .filter_map(|address| Some(self.links.find(*address)?.interface.clone()))
        };
        if nets.is_empty() {
            return own_interfaces().map(|name| (name, self.strangers(family))).collect();
        }
        for net in nets {
            let interface = match self.links.route_to(net.addr()) {
                _ if self.pods(family) == Some(*net) => Some(self.pod_interface()),
                _ if own.iter().any(|address| net.contains(address)) => own_interfaces().next(),
                route => route
                    .map(|route| route.interface.clone())
                    .or_else(|| own_interfaces().next()),
            };
            let addresses = Ranges::of_nets([*net]).without(&Ranges::of_nets(own.iter().copied()));
            if let Some(interface) = interface.filter(|_| !addresses.is_empty()) {
                let known = found.entry(interface).or_default();
                *known = known.or(&addresses);
            }
        }
        found
    }

    /// Each end is its addresses and the interface that leads to them.
    pub fn flow(
        &self,
        way: Direction,
        family: Family,
        traffic: (u8, Option<(u16, u16)>),
        ends: [(Ranges, &str); 2],
    ) -> Flow {
        let ([(clients, from), (servers, to)], (first, last)) = (ends, traffic.1.unwrap_or_default());
        let has_pods = way == Direction::Forward || from == self.pod_interface();
        Flow {
            way,
            family,
            protocol: traffic.0,
            region: Region([clients, servers, Ranges::between(first.into(), last.into())]),
            client_interface: from.to_owned(),
            server_interface: to.to_owned(),
            bridges: self
                .links
                .bridges
                .iter()
                .filter(|name| !is_cni_link(name))
                .cloned()
                .collect(),
            is_translated: false,
            cni_backend: None,
            ignores: if first != last {
                SERVICES
            } else if has_pods {
                OF_CALICO
            } else {
                &[]
            },
        }
    }

    /// Traffic to or from a port on this host.
    pub fn add(&mut self, way: Direction, port: &Port, family: Family, mut far: Remote) {
        let is_known = !far.nets.is_empty();
        let own = self.own(family);
        far.nets.retain(|net| {
            net.family() == family
                && !own
                    .iter()
                    .any(|own| IpNet::from(*own) == *net && way != Direction::Loopback)
        });
        far.nodes.retain(|node| node.family() == family);
        if far.nets.is_empty() && (is_known || self.expected.has_bundle()) {
            return;
        }
        for traffic in port.traffic.parts() {
            let flow = |(interface, remote): (String, Ranges)| {
                let (near, remote) = ((Ranges::of_nets(own.iter().copied()), ""), (remote, interface.as_str()));
                self.flow(
                    way,
                    family,
                    traffic,
                    if way == Direction::In {
                        [remote, near]
                    } else {
                        [near, remote]
                    },
                )
            };
            let to_itself =
                |net: &IpNet| self.flow(way, family, traffic, [(); 2].map(|()| (Ranges::of_nets([*net]), "lo")));
            let mut flows: Vec<_> = match way {
                Direction::Loopback => far.nets.iter().map(to_itself).collect(),
                _ => self.by_interface(family, &far.nets).into_iter().map(flow).collect(),
            };
            if matches!(port.when, When::Tunnel(CniName::Calico, _)) {
                flows.iter_mut().for_each(|flow| flow.ignores = OF_CALICO);
            }
            let (protocol, ports) = (Some(traffic.0), traffic.1);
            let itself = if way == Direction::Loopback {
                " from this host to itself"
            } else {
                ""
            };
            self.made.push(Need {
                label: format!("{} ({}){itself}", Traffic::of(traffic.0, traffic.1), port.purpose),
                opening: Opening {
                    way,
                    family,
                    protocol,
                    ports,
                    clients: None,
                    servers: None,
                    part: Part::Requests,
                },
                remotes: far.nets.clone(),
                nodes: far.nodes.clone(),
                pods: None,
                flows,
                node_port_flows: Vec::new(),
                is_optional: port.is_optional,
            });
        }
    }

    /// The hosts of a group. Servers are named one by one; nodes at large, by their subnets.
    fn members(&self, group: Group) -> Remote {
        let Some(plan) = self.expected.plan() else {
            return Remote::default();
        };
        let peers = plan
            .peers
            .iter()
            .filter(|peer| group.includes(&peer.roles, &self.layout));
        let addresses: Vec<_> = peers.flat_map(|peer| peer.addresses.iter()).collect();
        if !matches!(group, Group::Nodes | Group::NodesAndClients | Group::Everyone) {
            return Remote::at(addresses);
        }
        let nets = plan.network.node_subnets.clone();
        let singles = nets
            .iter()
            .filter(|net| net.prefix_len() == net.max_prefix_len())
            .map(IpNet::addr);
        Remote {
            nodes: singles
                .chain(addresses)
                .collect::<std::collections::BTreeSet<_>>()
                .into_iter()
                .collect(),
            nets,
        }
    }

    fn table(&mut self, endpoint: &[IpAddr]) {
        let (roles, primary) = (&self.expected.roles, self.layout.families[0]);
        let has_plan = self.expected.has_bundle();
        for port in self.layout.ports() {
            let is_on_here = port.on.includes(roles, &self.layout);
            for family in port.families(&self.layout) {
                if is_on_here && port.from != Group::Itself {
                    self.add(Direction::In, &port, family, self.members(port.from));
                }
                if port.from.includes(roles, &self.layout) && !port.is_optional && (has_plan || port.on == Group::Nodes)
                {
                    self.add(Direction::Out, &port, family, self.members(port.on));
                }
            }
            if is_on_here && matches!(port.traffic, Traffic::Tcp(_)) && !port.is_optional && port.from != Group::Nodes {
                let own = self
                    .expected
                    .addresses
                    .first()
                    .copied()
                    .filter(|_| port.from != Group::Itself);
                self.add(
                    Direction::Loopback,
                    &port,
                    own.map_or(Family::V4, |own| own.family()),
                    Remote::at([own.unwrap_or(Ipv4Addr::LOCALHOST.into())]),
                );
            }
            if is_on_here && port.traffic == Traffic::Tcp(ports::API_SERVER) {
                // Pods call it through its Service, and a load balancer from the endpoint's address.
                let known = self.members(port.from).nets;
                let balancers = endpoint
                    .iter()
                    .filter(|address| has_plan && !known.iter().any(|net| net.contains(*address)));
                let nets: Vec<_> = balancers
                    .map(|address| IpNet::from(*address))
                    .chain(self.pods(primary))
                    .collect();
                if !nets.is_empty() {
                    self.add(
                        Direction::In,
                        &port,
                        primary,
                        Remote {
                            nets,
                            nodes: Vec::new(),
                        },
                    );
                }
            }
        }
    }

    fn extra_ports(&mut self) {
        let extras = self
            .expected
            .plan()
            .into_iter()
            .flat_map(|plan| &plan.firewall.extra_ports);
        for extra in extras {
            for family in Family::ALL
                .iter()
                .filter(|family| !self.own(**family).is_empty())
                .collect::<Vec<_>>()
            {
                let mut far = Remote {
                    nets: extra.from.clone(),
                    nodes: Vec::new(),
                };
                if far.nets.is_empty() {
                    far.nets = self
                        .members(Group::Everyone)
                        .nets
                        .into_iter()
                        .chain(self.pods(*family))
                        .collect();
                }
                self.add(
                    Direction::In,
                    &Port::other(extra.traffic, "firewall.extraPorts"),
                    *family,
                    far,
                );
            }
        }
    }

    /// The calls to this host's node ports, among the needs made so far.
    fn node_port_flows(&self, family: Family) -> Vec<Flow> {
        let range = self.layout.ports().into_iter().find_map(|port| match port.traffic {
            Traffic::TcpAndUdpRange(first, last) => Some((first, last)),
            _ => None,
        });
        let inbound = self
            .made
            .iter()
            .filter(|need| need.opening.way == Direction::In && need.opening.family == family);
        inbound
            .filter(|need| range.is_some() && need.opening.ports == range)
            .flat_map(|it| it.flows.clone())
            .collect()
    }

    fn forwarding(&mut self, pods: IpNet) {
        let (family, cni, near) = (pods.family(), self.layout.cni, self.pod_interface());
        let mut nodes = self.members(Group::Nodes);
        nodes.nets.retain(|net| net.family() == family);
        nodes.nodes.retain(|node| node.family() == family);
        let outward = self.by_interface(family, &nodes.nets);
        let Some(uplink) = outward
            .keys()
            .next()
            .cloned()
            .or_else(|| self.by_interface(family, &[]).into_keys().next())
        else {
            return;
        };
        let tunnel = cni_links::tunnel(cni, family).or_else(|| {
            self.links
                .interfaces
                .iter()
                .map(String::as_str)
                .find(|name| !self.expected.has_bundle() && cni_links::is_tunnel(name))
        });
        let (far, all_pods) = (tunnel.unwrap_or(&uplink), || Ranges::of_nets([pods]));
        let flows = |ends: Vec<[(Ranges, &str); 2]>| {
            let traffic = POD_TRAFFIC.iter().flat_map(|traffic| traffic.parts());
            let flow =
                |traffic, ends: &[(Ranges, &str); 2]| self.flow(Direction::Forward, family, traffic, ends.clone());
            traffic
                .flat_map(|traffic| ends.iter().map(move |ends| flow(traffic, ends)))
                .collect::<Vec<_>>()
        };
        let between_pods = flows(vec![
            [(all_pods(), &near), (all_pods(), far)],
            [(all_pods(), far), (all_pods(), &near)],
        ]);
        let others = Ranges::of_nets(nodes.nodes.iter().copied()).without(&Ranges::of_nets(self.own(family)));
        let to_nodes = flows(
            (!others.is_empty())
                .then(|| [(all_pods(), &*near), (others, &*uplink)])
                .into_iter()
                .collect(),
        );
        let from_nodes = flows(
            outward
                .iter()
                .map(|(name, nodes)| [(nodes.clone(), &**name), (all_pods(), &*near)])
                .collect(),
        );
        let through_services = from_nodes
            .iter()
            .map(|flow| Flow {
                is_translated: true,
                ..flow.clone()
            })
            .collect();
        let node_port_flows = self.node_port_flows(family);

        let opening = Opening {
            way: Direction::Forward,
            family,
            protocol: None,
            ports: None,
            clients: None,
            servers: None,
            part: Part::Requests,
        };
        let from_pods = |label: &str, flows| Need {
            label: format!("{family} traffic {label}"),
            opening: opening.clone(),
            remotes: vec![pods],
            nodes: Vec::new(),
            pods: Some(pods),
            flows,
            node_port_flows: Vec::new(),
            is_optional: false,
        };
        let to_pods = |label, flows, is_optional| Need {
            opening: Opening {
                servers: Some(pods),
                ..opening
            },
            remotes: nodes.nets.clone(),
            nodes: nodes.nodes.clone(),
            node_port_flows: node_port_flows.clone(),
            is_optional,
            ..from_pods(label, flows)
        };
        let mut needs = vec![
            from_pods("between pods", between_pods),
            from_pods("from pods to other nodes", to_nodes),
        ];
        if !nodes.nets.is_empty() {
            needs.extend(
                self.layout
                    .kube_proxy
                    .then(|| to_pods("to pods through node ports", through_services, true)),
            );
            // Through a tunnel, a node calls from an address in the pod subnet.
            needs.extend(
                (tunnel.is_none() && cni.name != CniName::None)
                    .then(|| to_pods("from other nodes to pods", from_nodes, false)),
            );
        }
        self.made.extend(needs);
    }

    /// What passes between this host and one other, in one direction.
    pub fn between(&mut self, way: Direction, roles: &Roles, addresses: &[IpAddr]) {
        let own = &self.expected.roles;
        for port in if way == Direction::In {
            self.layout.ports_between(roles, own)
        } else {
            self.layout.ports_between(own, roles)
        } {
            for family in port.families(&self.layout) {
                self.add(way, &port, family, Remote::at(addresses.iter().copied()));
            }
        }
    }
}

pub fn needs(facts: &Facts) -> Fact<Vec<Need>> {
    let (expected, links) = (&facts.expected, facts.links()?);
    if let Some(lacking) = expected.plan().and(
        expected
            .addresses
            .iter()
            .find(|address| links.find(**address).is_none()),
    ) {
        return Err(crate::facts::FactError::after(
            "identity.address",
            format!("this host lacks {lacking}"),
        ));
    }
    let mut maker = FlowBuilder::new(expected, links);
    // A name that does not resolve is another check's to report.
    let resolved = expected
        .endpoint
        .as_ref()
        .and_then(|_| facts.endpoint_addresses().ok()?.clone().ok());
    let mut called: Vec<_> = resolved
        .into_iter()
        .flatten()
        .map(|address| (address, "API endpoint"))
        .collect();
    called.retain(|(address, _)| expected.roles.runs_kubelet() && unusable_because(address.ip()).is_none());
    maker.table(&called.iter().map(|(address, _)| address.ip()).collect::<Vec<_>>());
    for url in expected
        .etcd
        .endpoints
        .iter()
        .filter(|_| expected.etcd.members.is_empty() && expected.roles.has(Role::ControlPlane))
    {
        let addresses = block_on(probe::resolve(&url.endpoint))?.into_iter().flatten();
        called.extend(
            addresses
                .filter(|address| !address.ip().is_loopback())
                .map(|address| (address, "etcd clients")),
        );
    }
    for (address, purpose) in called {
        maker.add(
            Direction::Out,
            &Port::other(Traffic::Tcp(address.port()), purpose),
            address.ip().family(),
            Remote::at([address.ip()]),
        );
    }
    maker.extra_ports();
    for pods in expected.pod_subnets.iter().filter(|_| expected.roles.runs_kubelet()) {
        maker.forwarding(*pods);
    }
    Ok(maker.finish())
}
