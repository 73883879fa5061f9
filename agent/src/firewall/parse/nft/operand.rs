//! Parses the expressions that an nftables rule compares, such as `ip saddr` or `meta mark & 0x1`.
//!
//! The agent evaluates the parsed rules against simulated packets, to predict whether the firewall lets them through.
//!
//! Reading a field often implies a condition: `tcp dport` only matches TCP. nft adds such conditions by itself, and
//! leaves them out of what it prints. The functions here push these conditions onto their argument `implied`.

use joinwright_model::net::Family;
use serde_json::Value as Json;

use super::json::{has_flag, list_items, parse_constant, parse_span, tag_and_body, text};
use crate::firewall::parse::values::{
    ADDRESS_TYPES, CONNTRACK_STATES, NamedNumbers, PROTOCOLS, TCP_FLAGS, parse_number_or_name,
};
use crate::firewall::rules::condition::{Condition, Expression, InterfaceSide, PacketField};
use crate::firewall::rules::ruleset::{TCP, Table};

/// The values of `meta nfproto`, as IP versions.
const NETFILTER_PROTOCOLS: NamedNumbers = &[("ipv4", 4), ("ipv6", 6)];
/// The values of `meta protocol` and `ether type`, as IP versions. 0 stands for the types that are not IP.
const ETHER_TYPES: NamedNumbers = &[("ip", 4), ("ip6", 6), ("arp", 0), ("vlan", 0)];
/// The values of `meta pkttype`. Every simulated packet has the type `host`.
const PACKET_TYPES: NamedNumbers = &[
    ("host", PACKET_TYPE_HOST),
    ("unicast", PACKET_TYPE_HOST),
    ("broadcast", 1),
    ("multicast", 2),
    ("other", 3),
];
/// The one bit of `ct status` that is modelled. A test of any other bit becomes `Condition::Unknown`.
const CONNTRACK_STATUSES: NamedNumbers = &[("dnat", 1)];
/// The values of `ct direction`.
const CONNTRACK_DIRECTIONS: NamedNumbers = &[("original", 0), ("reply", 1)];

/// The packet type of a unicast to this host.
const PACKET_TYPE_HOST: u128 = 0;
/// The value of an expression for which nft's test `exists` is true.
const EXISTS: u128 = 1;
/// The value of an expression for which nft's test `missing` is true.
const MISSING: u128 = 0;
/// The character that ends a pattern for interface names.
const NFT_WILDCARD: char = '*';

/// The left side of a comparison.
pub enum Operand {
    /// A number, with the names that nft may print for its values, such as `tcp` for 6.
    Numeric(Expression, NamedNumbers),
    Interface(InterfaceSide),
    Concatenation(Vec<Operand>),
}

impl Operand {
    const UNKNOWN: Self = Self::Numeric(Expression::Unknown, &[]);

    fn constant(number: u128) -> Self {
        Self::Numeric(Expression::Number(number), &[])
    }

    fn field(field: PacketField) -> Self {
        Self::field_with_names(field, &[])
    }

    fn field_with_names(field: PacketField, names: NamedNumbers) -> Self {
        Self::Numeric(Expression::Field(field), names)
    }

    /// The condition that the operand equals one of `elements`, each of which may be a range.
    pub fn is_one_of(&self, elements: &[&Json]) -> Condition {
        match self {
            Self::Numeric(expression, names) => match_numbers(expression, names, elements),
            Self::Interface(side) => Condition::Any(elements.iter().map(|name| match_interface(*side, name)).collect()),
            Self::Concatenation(operands) => Condition::Any(
                elements
                    .iter()
                    .map(|element| match_concatenation(operands, element))
                    .collect(),
            ),
        }
    }
}

/// The condition that `expression` is in one of `elements`. An element that cannot be parsed may or may not match.
fn match_numbers(expression: &Expression, names: NamedNumbers, elements: &[&Json]) -> Condition {
    let spans: Vec<_> = elements
        .iter()
        .filter_map(|element| parse_span(element, names))
        .collect();
    let all_parsed = spans.len() == elements.len();
    let is_listed = expression.clone().within(spans.into_iter().collect());
    if all_parsed {
        is_listed
    } else {
        Condition::Any(vec![is_listed, Condition::Unknown])
    }
}

fn match_interface(side: InterfaceSide, name: &Json) -> Condition {
    match name.as_str() {
        Some(pattern) => Condition::interface(side, pattern, NFT_WILDCARD),
        None => Condition::Unknown,
    }
}

fn match_concatenation(operands: &[Operand], element: &Json) -> Condition {
    let Some(parts) = element.get("concat") else {
        return Condition::Unknown;
    };
    let pairs = operands.iter().zip(list_items(parts));
    Condition::All(pairs.map(|(operand, part)| operand.is_one_of(&[part])).collect())
}

/// Parses an expression of a rule in `table`.
pub fn parse_operand(json: &Json, table: &Table, implied: &mut Vec<Condition>) -> Operand {
    let Some((tag, body)) = tag_and_body(json) else {
        return parse_constant(json, &[]).map_or(Operand::UNKNOWN, Operand::constant);
    };
    match tag {
        "payload" => parse_payload(text(&body["protocol"]), text(&body["field"]), implied),
        "meta" => parse_meta(text(&body["key"]), table),
        "ct" => parse_conntrack(body, implied),
        "fib" => parse_route_lookup(body),
        "concat" => {
            let parts = list_items(body).iter().map(|part| parse_operand(part, table, implied));
            Operand::Concatenation(parts.collect())
        }
        "tcp option" => {
            implied.push(PacketField::Protocol.equals(TCP));
            Operand::UNKNOWN
        }
        // No simulated packet has an extension header. So reading a field of one fails, and `exists` is false.
        "exthdr" if body.get("field").is_some() => {
            implied.push(Condition::Always(false));
            Operand::UNKNOWN
        }
        "exthdr" => Operand::constant(MISSING),
        "&" => parse_bitwise(|left, right| left & right, body, table, implied),
        "|" => parse_bitwise(|left, right| left | right, body, table, implied),
        "^" => parse_bitwise(|left, right| left ^ right, body, table, implied),
        _ => Operand::UNKNOWN,
    }
}

/// Like `parse_operand`, where only a number makes sense.
pub fn parse_expression(json: &Json, table: &Table, implied: &mut Vec<Condition>) -> Expression {
    match parse_operand(json, table, implied) {
        Operand::Numeric(expression, _) => expression,
        Operand::Interface(_) | Operand::Concatenation(_) => Expression::Unknown,
    }
}

/// Applies `operation` to `operands` from left to right. The later operands may use the first one's named values, as in
/// `tcp flags & syn`.
fn parse_bitwise(
    operation: fn(u128, u128) -> u128,
    operands: &Json,
    table: &Table,
    implied: &mut Vec<Condition>,
) -> Operand {
    let Some((first, rest)) = list_items(operands).split_first() else {
        return Operand::UNKNOWN;
    };
    let Operand::Numeric(mut expression, names) = parse_operand(first, table, implied) else {
        return Operand::UNKNOWN;
    };
    for json in rest {
        let right = match parse_constant(json, names) {
            Some(number) => Expression::Number(number),
            None => parse_expression(json, table, implied),
        };
        expression = Expression::bitwise(operation, expression, right);
    }
    Operand::Numeric(expression, names)
}

/// Adds the conditions under which a packet has `header`, such as `ip6` or `tcp`.
pub fn add_conditions_for_protocol_header(header: &str, implied: &mut Vec<Condition>) {
    match header {
        "ip" | "icmp" | "igmp" => implied.push(Condition::is_family(Family::V4)),
        "ip6" | "icmpv6" => implied.push(Condition::is_family(Family::V6)),
        "arp" => implied.push(Condition::Always(false)),
        _ => {}
    }
    // `ip` is also the name of protocol 0, which is not what it means here.
    if header != "ip"
        && let Some(protocol) = parse_number_or_name(header, PROTOCOLS)
    {
        implied.push(PacketField::Protocol.equals(protocol));
    }
}

/// Parses a field of a header, such as `tcp dport`.
fn parse_payload(header: &str, field: &str, implied: &mut Vec<Condition>) -> Operand {
    add_conditions_for_protocol_header(header, implied);
    match (header, field) {
        ("ip" | "ip6", "saddr") => Operand::field(PacketField::Source),
        ("ip" | "ip6", "daddr") => Operand::field(PacketField::Destination),
        ("ip", "protocol") | ("ip6", "nexthdr") => Operand::field_with_names(PacketField::Protocol, PROTOCOLS),
        (_, "sport") => Operand::field(PacketField::SourcePort),
        (_, "dport") => Operand::field(PacketField::DestinationPort),
        ("tcp", "flags") => Operand::field_with_names(PacketField::TcpFlags, TCP_FLAGS),
        ("ether", "type") => Operand::field_with_names(PacketField::IpVersion, ETHER_TYPES),
        _ => Operand::UNKNOWN,
    }
}

/// Parses `meta KEY`.
fn parse_meta(key: &str, table: &Table) -> Operand {
    let is_ip_table = table.family != "netdev" && table.family != "bridge";
    match key {
        "iif" | "iifname" => Operand::Interface(InterfaceSide::In),
        "oif" | "oifname" => Operand::Interface(InterfaceSide::Out),
        "l4proto" => Operand::field_with_names(PacketField::Protocol, PROTOCOLS),
        "nfproto" if is_ip_table => Operand::field_with_names(PacketField::IpVersion, NETFILTER_PROTOCOLS),
        "protocol" => Operand::field_with_names(PacketField::IpVersion, ETHER_TYPES),
        "mark" => Operand::field(PacketField::Mark),
        "pkttype" => Operand::Numeric(Expression::Number(PACKET_TYPE_HOST), PACKET_TYPES),
        _ => Operand::UNKNOWN,
    }
}

/// Parses `ct KEY`, such as `ct state` or `ct original ip saddr`.
fn parse_conntrack(body: &Json, implied: &mut Vec<Condition>) -> Operand {
    let key = text(&body["key"]);
    if key == "state" {
        return Operand::field_with_names(PacketField::ConnectionState, CONNTRACK_STATES);
    }

    implied.push(Condition::is_tracked());
    let (header, field) = key.split_once(' ').unwrap_or(("", key));
    add_conditions_for_protocol_header(header, implied);
    let is_original = body["dir"] == "original";
    match field {
        "status" => Operand::field_with_names(PacketField::IsDnat, CONNTRACK_STATUSES),
        "mark" => Operand::field(PacketField::ConnectionMark),
        "direction" => Operand::field_with_names(PacketField::IsReply, CONNTRACK_DIRECTIONS),
        "protocol" => Operand::field_with_names(PacketField::Protocol, PROTOCOLS),
        "saddr" if is_original && !header.is_empty() => Operand::field(PacketField::OriginalSource),
        "daddr" if is_original && !header.is_empty() => Operand::field(PacketField::OriginalDestination),
        "proto-dst" if is_original => Operand::field(PacketField::OriginalDestinationPort),
        _ => Operand::UNKNOWN,
    }
}

/// Parses a `fib` expression, such as `fib daddr type`.
fn parse_route_lookup(body: &Json) -> Operand {
    let is_for_source = has_flag(&body["flags"], "saddr");
    match text(&body["result"]) {
        "type" if is_for_source => Operand::field_with_names(PacketField::SourceType, ADDRESS_TYPES),
        "type" => Operand::field_with_names(PacketField::DestinationType, ADDRESS_TYPES),
        // Every simulated packet arrives on the interface that leads back to its source, so such a route exists.
        "oif" | "check" if is_for_source => Operand::constant(EXISTS),
        _ => Operand::UNKNOWN,
    }
}
