//! A rule that joinwright adds to let some of the cluster's traffic through, in a form that suits every firewall.

use std::fmt;

use ipnet::IpNet;
use joinwright_model::net::{Family, subnets_overlap};
use serde::{Deserialize, Serialize};

use super::condition::{Condition, PacketField, conntrack_state};
use super::flow::{Direction, PacketRanges};
use super::packet_set::PacketSet;
use super::ranges::Ranges;
use super::ruleset::{Action, Rule, Statement, TCP, UDP};

/// The comment that marks joinwright's rules, wherever a rule can have one.
pub const RULE_COMMENT: &str = "joinwright";

/// A rule of joinwright's: the traffic that it matches, and what it does with it. A field that is `None` matches
/// anything.
///
/// It is stored as JSON on hosts, so a new field needs `#[serde(default)]`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TrafficRule {
    #[serde(rename = "way")]
    pub direction: Direction,
    pub family: Family,
    /// The IP protocol number.
    pub protocol: Option<u8>,
    /// The first and the last of the servers' ports.
    pub ports: Option<(u16, u16)>,
    pub clients: Option<IpNet>,
    pub servers: Option<IpNet>,
    #[serde(rename = "part")]
    pub kind: TrafficRuleKind,
}

/// What a `TrafficRule` does with the traffic between its clients and servers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum TrafficRuleKind {
    /// Rejects traffic that a wider rule of joinwright's would let through. Only firewalld needs this: trusting the pod
    /// subnet there would also open etcd's ports to the pods.
    #[serde(rename = "exception")]
    RejectRequests,
    /// Accepts the packets from the clients to the servers.
    #[serde(rename = "requests")]
    AllowRequests,
    /// Like `AllowRequests`, but only for connections whose destination has been translated, as kube-proxy does for a
    /// NodePort. The rule's ports are those before the translation. So the clients reach nothing else in the pods.
    #[serde(rename = "dnatRequests")]
    AllowDnatRequests,
    /// Accepts the servers' replies on established connections.
    #[serde(rename = "replies")]
    AllowReplies,
}

/// Formats a subnet, leaving out the prefix length if it is a single address.
pub(super) fn format_subnet(subnet: IpNet) -> String {
    if subnet.prefix_len() == subnet.max_prefix_len() {
        subnet.addr().to_string()
    } else {
        subnet.to_string()
    }
}

/// Whether two values of a field have something in common, where `None` matches anything.
fn fields_overlap<T>(left: Option<T>, right: Option<T>, values_overlap: impl Fn(T, T) -> bool) -> bool {
    match (left, right) {
        (Some(left), Some(right)) => values_overlap(left, right),
        _ => true,
    }
}

fn port_ranges_overlap((left_first, left_last): (u16, u16), (right_first, right_last): (u16, u16)) -> bool {
    left_first <= right_last && right_first <= left_last
}

impl TrafficRule {
    /// Whether the two rules are of the same kind, and match some of the same packets.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.direction == other.direction
            && self.family == other.family
            && self.kind == other.kind
            && fields_overlap(self.protocol, other.protocol, |left, right| left == right)
            && fields_overlap(self.ports, other.ports, port_ranges_overlap)
            && fields_overlap(self.clients, other.clients, subnets_overlap)
            && fields_overlap(self.servers, other.servers, subnets_overlap)
    }

    /// The packets between the rule's clients and its servers, on any port.
    pub fn packets_on_any_port(&self) -> PacketSet {
        let clients = self.subnet_to_addresses(self.clients);
        let servers = self.subnet_to_addresses(self.servers);
        let any_port = Ranges::between(0, u128::MAX);
        PacketSet::from_ranges(&PacketRanges([clients, servers, any_port]))
    }

    fn subnet_to_addresses(&self, subnet: Option<IpNet>) -> Ranges {
        match subnet {
            Some(subnet) => Ranges::from_subnets([subnet]),
            None => Ranges::all_addresses(self.family),
        }
    }

    /// The fewest subnets that together cover `addresses`, as values for `clients` or `servers`. `None` stands for
    /// every address.
    fn addresses_to_subnets(&self, addresses: &Ranges) -> Vec<Option<IpNet>> {
        let to_field = |subnet: IpNet| if subnet.prefix_len() == 0 { None } else { Some(subnet) };
        addresses.subnets(self.family).map(to_field).collect()
    }

    /// Copies of this rule, one for each pair of a client subnet and a server subnet, that together cover the addresses
    /// of `packets`. They are made lazily, because there can be very many.
    pub fn copies_covering(&self, packets: &PacketSet) -> impl Iterator<Item = Self> {
        packets
            .address_pairs()
            .flat_map(move |PacketRanges([clients, servers, _])| {
                let client_subnets = self.addresses_to_subnets(&clients);
                let server_subnets = self.addresses_to_subnets(&servers);
                client_subnets
                    .into_iter()
                    .flat_map(move |client_subnet| self.copies_for_client(client_subnet, server_subnets.clone()))
            })
    }

    fn copies_for_client(
        &self,
        clients: Option<IpNet>,
        server_subnets: Vec<Option<IpNet>>,
    ) -> impl Iterator<Item = Self> {
        server_subnets.into_iter().map(move |servers| Self {
            clients,
            servers,
            ..*self
        })
    }

    /// Whether the rule matches replies, in which the servers' address and port are the source.
    pub(super) fn is_for_replies(&self) -> bool {
        self.kind == TrafficRuleKind::AllowReplies
    }

    /// The source of the packets that the rule matches.
    pub(super) fn source(&self) -> Option<IpNet> {
        if self.is_for_replies() {
            self.servers
        } else {
            self.clients
        }
    }

    /// The destination of the packets that the rule matches.
    pub(super) fn destination(&self) -> Option<IpNet> {
        if self.is_for_replies() {
            self.clients
        } else {
            self.servers
        }
    }

    /// `tcp`, `udp`, or the number of any other protocol.
    pub(super) fn protocol_name(&self) -> Option<String> {
        Some(match self.protocol? {
            TCP => "tcp".to_owned(),
            UDP => "udp".to_owned(),
            other => other.to_string(),
        })
    }

    /// The one port, or the first and the last with `separator` between them.
    pub(super) fn format_ports(&self, separator: char) -> Option<String> {
        let (first, last) = self.ports?;
        if first == last {
            Some(first.to_string())
        } else {
            Some(format!("{first}{separator}{last}"))
        }
    }

    /// Converts this to a rule of a `Ruleset`, so that its effect can be evaluated before it is added to the firewall.
    /// The result always accepts, even for `RejectRequests`.
    pub fn to_ruleset_rule(&self) -> Rule {
        let mut conditions = vec![Condition::is_family(self.family)];
        if let Some(source) = self.source() {
            conditions.push(PacketField::Source.within(Ranges::from_subnets([source])));
        }
        if let Some(destination) = self.destination() {
            conditions.push(PacketField::Destination.within(Ranges::from_subnets([destination])));
        }
        if let Some(protocol) = self.protocol {
            conditions.push(PacketField::Protocol.equals(protocol));
        }
        if let Some((first, last)) = self.ports {
            let field = match self.kind {
                TrafficRuleKind::AllowReplies => PacketField::SourcePort,
                TrafficRuleKind::AllowDnatRequests => PacketField::OriginalDestinationPort,
                _ => PacketField::DestinationPort,
            };
            conditions.push(field.within(Ranges::between(first.into(), last.into())));
        }
        if self.is_for_replies() {
            conditions.push(PacketField::ConnectionState.equals(conntrack_state::ESTABLISHED));
        }
        if self.kind == TrafficRuleKind::AllowDnatRequests {
            conditions.push(PacketField::IsDnat.equals(true));
        }

        let mut statements: Vec<_> = conditions.into_iter().map(Statement::Match).collect();
        statements.push(Statement::Verdict(Action::Accept));
        Rule {
            statements,
            added_by_joinwright: true,
            ..Rule::default()
        }
    }
}

/// Names the traffic for messages, as in `replies to 10250/tcp from 192.0.2.11`.
impl fmt::Display for TrafficRule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            TrafficRuleKind::RejectRequests => write!(formatter, "a rule that blocks ")?,
            TrafficRuleKind::AllowRequests => {}
            TrafficRuleKind::AllowDnatRequests => write!(formatter, "NodePort ")?,
            TrafficRuleKind::AllowReplies => write!(formatter, "replies to ")?,
        }
        match (self.format_ports('-'), self.protocol_name()) {
            (Some(ports), Some(protocol)) => write!(formatter, "{ports}/{protocol}")?,
            (None, Some(protocol)) => write!(formatter, "IP protocol {protocol}")?,
            (_, None) => write!(formatter, "forwarding")?,
        }
        if let Some(clients) = self.clients {
            write!(formatter, " from {}", format_subnet(clients))?;
        }
        if let Some(servers) = self.servers {
            write!(formatter, " to {}", format_subnet(servers))?;
        }
        Ok(())
    }
}
