//! Traffic that the cluster requires the firewall to let through, and how messages name the part that is blocked.

use std::net::IpAddr;

use ipnet::IpNet;
use joinwright_model::join;

use super::outcome::Stop;
use crate::firewall::rules::flow::{CLIENTS, Direction, Flow, Leg, PORTS, Region};
use crate::firewall::rules::opening::{Opening, Part};
use crate::firewall::rules::ranges::{self, Ranges};

/// How many addresses a message lists before it counts the rest. If only one is left, that is listed too.
const MAX_LISTED_ADDRESSES: usize = 3;

/// One kind of traffic that must get through this host's firewall, such as the connections to its kubelet.
#[derive(Debug, Clone)]
//@rename RequiredTraffic
pub struct Need {
    /// Its name in messages, such as `10250/tcp (kubelet)`.
    pub label: String,
    /// The rule that would allow it, without the other hosts' addresses.
    //@rename rule_template
    pub opening: Opening,
    /// The other hosts' addresses. If they are not known, this is empty, and any one address that gets through will do.
    pub remotes: Vec<IpNet>,
    /// If `remotes` are subnets with room for more nodes: the addresses of the nodes that are in them today.
    pub nodes: Vec<IpAddr>,
    /// For forwarded traffic, the pod subnet. A rule about only a few of its pods does not count as blocking.
    //@rename pod_subnet
    pub pods: Option<IpNet>,
    /// The flows that make up the traffic.
    pub flows: Vec<Flow>,
    /// For traffic that is forwarded to pods: the same clients' connections to this host's node ports. A client that is
    /// banned from those is not to be forwarded either.
    pub node_port_flows: Vec<Flow>,
    /// Whether a cluster can form without it.
    pub is_optional: bool,
}

/// A rule or a policy that blocks part of some required traffic, or may block it.
#[derive(Debug, Clone)]
//@rename BlockingRule
pub struct Obstacle {
    /// The rule, and the packets that it stops.
    pub stop: Stop,
    /// The smallest ranges that hold those packets.
    //@rename bounds
    pub region: Region,
    /// Those of the traffic's `remotes` that it affects.
    pub remotes: Vec<IpNet>,
    /// Whether it only affects addresses that no node has yet.
    //@rename affects_no_node
    pub spares_the_nodes: bool,
}

impl Need {
    /// The axis that has the other hosts' addresses.
    //@rename remote_axis
    pub fn far_axis(&self) -> usize {
        self.opening.way.far_axis()
    }

    /// The rule that allows the packets of `phase` between this host and `remote`.
    //@rename allow_rule_for
    pub fn opening_for(&self, remote: IpNet, phase: Leg) -> Opening {
        let mut rule = self.opening.clone();
        rule.part = if phase == Leg::Reply {
            Part::Replies
        } else {
            Part::Requests
        };
        if self.far_axis() == CLIENTS {
            rule.clients = Some(remote);
        } else {
            rule.servers = Some(remote);
        }
        rule
    }

    /// Names the part of the traffic that `blocking` stops, as in `10250/tcp (kubelet) from 198.51.100.11`.
    //@rename describe_blocked_part
    pub fn describe(&self, blocking: &Obstacle) -> String {
        let traffic = self.describe_packets(blocking);
        let remotes = self.list_blocked_remotes(blocking);
        if remotes.is_empty() {
            return traffic;
        }
        match self.opening.way {
            Direction::In => format!("{traffic} from {}", join(remotes, ", ")),
            Direction::Out => format!("{traffic} to {}", join(remotes, ", ")),
            Direction::Forward | Direction::Loopback => traffic,
        }
    }

    /// The label, narrowed to the phase or the single port that is blocked.
    fn describe_packets(&self, blocking: &Obstacle) -> String {
        let label = &self.label;
        let is_port_range = self.opening.ports.is_some_and(|(first, last)| first != last);
        match blocking.stop.leg {
            Leg::Reply => format!("the reply to {label}"),
            Leg::Later => format!("all but the first packet of {label}"),
            Leg::First => match blocking.region.0[PORTS].single_value() {
                Some(port) if is_port_range => format!("port {port} of {label}"),
                _ => label.clone(),
            },
        }
    }

    fn list_blocked_remotes(&self, blocking: &Obstacle) -> Vec<String> {
        let blocked = &blocking.region.0[self.far_axis()];
        let mut names = Vec::new();
        for subnet in &blocking.remotes {
            names.extend(self.name_blocked_addresses(*subnet, blocked));
        }
        if names.len() > MAX_LISTED_ADDRESSES + 1 {
            let unlisted = names.split_off(MAX_LISTED_ADDRESSES);
            names.push(format!("{} more", unlisted.len()));
        }
        names
    }

    /// Names what is `blocked` of `subnet`: the whole subnet, the nodes in it, or just "part of" it.
    fn name_blocked_addresses(&self, subnet: IpNet, blocked: &Ranges) -> Vec<String> {
        if subnet.prefix_len() == subnet.max_prefix_len() {
            return vec![subnet.addr().to_string()];
        }
        let (blocked_nodes, other_nodes): (Vec<&IpAddr>, Vec<&IpAddr>) = self
            .nodes
            .iter()
            .filter(|node| subnet.contains(*node))
            .partition(|node| blocked.contains(ranges::number(**node)));
        let is_mostly_blocked = blocked.size() >= Ranges::of_nets([subnet]).size() / 2;

        if is_mostly_blocked && other_nodes.is_empty() {
            vec![subnet.to_string()]
        } else if blocked_nodes.is_empty() {
            vec![format!("part of {subnet}")]
        } else {
            blocked_nodes.iter().map(ToString::to_string).collect()
        }
    }
}
