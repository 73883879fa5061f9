//! Traffic that the cluster requires the firewall to let through, and how messages name the part that is blocked.

use std::net::IpAddr;

use ipnet::IpNet;
use joinwright_model::join;

use super::flow_result::BlockedPackets;
use crate::firewall::rules::flow::{CLIENT_ADDRESS_FIELD, Direction, Flow, FlowPhase, PacketRanges, SERVER_PORT_FIELD};
use crate::firewall::rules::ranges::{self, Ranges};
use crate::firewall::rules::traffic_rule::{TrafficRule, TrafficRuleKind};

/// How many addresses a message lists before it says "N more". If N would be 1, it lists that address instead.
const MAX_LISTED_ADDRESSES: usize = 3;

/// One kind of traffic that must get through this host's firewall, such as the connections to its kubelet.
#[derive(Debug, Clone)]
pub struct RequiredTraffic {
    /// Its name in messages, such as `10250/tcp (kubelet)`.
    pub label: String,
    /// The rule that would allow it, with the other hosts' addresses still to be filled in.
    pub allow_rule_template: TrafficRule,
    /// The other hosts' addresses. Empty if they are not known: the traffic then passes if any one address gets
    /// through.
    pub remotes: Vec<IpNet>,
    /// The addresses of the existing nodes, if `remotes` are subnets that also cover unused addresses.
    pub node_addresses: Vec<IpAddr>,
    /// For forwarded traffic, the pod subnet. A rule about only a few of its pods does not count as blocking.
    pub pod_subnet: Option<IpNet>,
    /// The connections that make up the traffic, grouped by the path that they take through the host.
    pub flows: Vec<Flow>,
    /// For traffic that is forwarded to pods: the same clients' connections to this host's NodePorts. If the
    /// administrator drops a client's connections to all of those, joinwright must not allow forwarding for it either.
    pub node_port_flows: Vec<Flow>,
    /// Whether a cluster can form without it.
    pub is_optional: bool,
}

/// A rule or a policy that blocks part of some required traffic, or may block it.
#[derive(Debug, Clone)]
pub struct BlockingRule {
    /// The rule, and the packets that it stops.
    pub blocked: BlockedPackets,
    /// The smallest ranges of clients, servers and ports that hold those packets.
    pub blocked_ranges: PacketRanges,
    /// Those of the traffic's `remotes` that it affects.
    pub remotes: Vec<IpNet>,
    /// Whether it only affects addresses that no node has yet.
    pub affects_only_unused_addresses: bool,
}

impl RequiredTraffic {
    /// The index in a `PacketRanges` of the other hosts' addresses: `CLIENT_ADDRESS_FIELD` or `SERVER_ADDRESS_FIELD`.
    pub fn remote_address_field(&self) -> usize {
        self.allow_rule_template.direction.remote_address_field()
    }

    /// The rule that allows the packets of `phase` between this host and `remote`.
    pub fn allow_rule_for(&self, remote: IpNet, phase: FlowPhase) -> TrafficRule {
        let mut rule = self.allow_rule_template.clone();
        if phase == FlowPhase::Reply {
            rule.kind = TrafficRuleKind::AllowReplies;
        }
        if self.remote_address_field() == CLIENT_ADDRESS_FIELD {
            rule.clients = Some(remote);
        } else {
            rule.servers = Some(remote);
        }
        rule
    }

    /// Names the part of the traffic that `blocking` stops, as in `10250/tcp (kubelet) from 198.51.100.11`.
    pub fn describe_blocked_part(&self, blocking: &BlockingRule) -> String {
        let traffic = self.describe_packets(blocking);
        let remotes = self.list_blocked_remotes(blocking);
        if remotes.is_empty() {
            return traffic;
        }
        match self.allow_rule_template.direction {
            Direction::In => format!("{traffic} from {}", join(remotes, ", ")),
            Direction::Out => format!("{traffic} to {}", join(remotes, ", ")),
            Direction::Forward | Direction::Loopback => traffic,
        }
    }

    /// The label, narrowed to what is blocked: the reply, the later packets, or one port of a range.
    fn describe_packets(&self, blocking: &BlockingRule) -> String {
        let label = &self.label;
        let is_port_range = self
            .allow_rule_template
            .ports
            .is_some_and(|(first, last)| first != last);
        match blocking.blocked.phase {
            FlowPhase::Reply => format!("the reply to {label}"),
            FlowPhase::LaterPackets => format!("all but the first packet of {label}"),
            FlowPhase::FirstPacket => match blocking.blocked_ranges.0[SERVER_PORT_FIELD].single_value() {
                Some(port) if is_port_range => format!("port {port} of {label}"),
                _ => label.clone(),
            },
        }
    }

    fn list_blocked_remotes(&self, blocking: &BlockingRule) -> Vec<String> {
        let blocked = &blocking.blocked_ranges.0[self.remote_address_field()];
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

    /// Names the `blocked` part of `subnet`. It names the whole subnet if at least half of it is blocked, including all
    /// its nodes. Otherwise it names the blocked nodes, or says "part of" the subnet if no node is blocked.
    fn name_blocked_addresses(&self, subnet: IpNet, blocked: &Ranges) -> Vec<String> {
        if subnet.prefix_len() == subnet.max_prefix_len() {
            return vec![subnet.addr().to_string()];
        }
        let (blocked_nodes, other_nodes): (Vec<&IpAddr>, Vec<&IpAddr>) = self
            .node_addresses
            .iter()
            .filter(|node| subnet.contains(*node))
            .partition(|node| blocked.contains(ranges::address_to_number(**node)));
        let addresses = Ranges::from_subnets([subnet]);
        let is_mostly_blocked = addresses.intersection(blocked).size() >= addresses.size() / 2;

        if is_mostly_blocked && other_nodes.is_empty() {
            vec![subnet.to_string()]
        } else if blocked_nodes.is_empty() {
            vec![format!("part of {subnet}")]
        } else {
            blocked_nodes.iter().map(ToString::to_string).collect()
        }
    }
}
