//! Parses the values that rules contain: numbers and their names, flags, ports and addresses.

use std::net::IpAddr;

use ipnet::IpNet;
use joinwright_model::net::{Family, HasFamily};

use crate::firewall::rules::condition::{address_type, conntrack_state};
use crate::firewall::rules::ranges::{self, Span};

/// The names that may stand for numbers in one kind of value.
pub type NamedNumbers = &'static [(&'static str, u128)];

#[rustfmt::skip]
pub const PROTOCOLS: NamedNumbers = &[
    ("ip", 0), ("hopopt", 0), ("icmp", 1), ("igmp", 2), ("ipencap", 4), ("ipv4", 4), ("tcp", 6), ("egp", 8),
    ("udp", 17), ("dccp", 33), ("ipv6", 41), ("ipv6-route", 43), ("ipv6-frag", 44), ("rsvp", 46), ("gre", 47),
    ("esp", 50), ("ah", 51), ("ipv6-icmp", 58), ("icmpv6", 58), ("ipv6-nonxt", 59), ("ipv6-opts", 60), ("eigrp", 88),
    ("ospf", 89), ("ipip", 94), ("pim", 103), ("comp", 108), ("ipcomp", 108), ("vrrp", 112), ("l2tp", 115),
    ("sctp", 132), ("mh", 135), ("mobility-header", 135), ("udplite", 136),
];

#[rustfmt::skip]
pub const CONNTRACK_STATES: NamedNumbers = &[
    ("invalid", conntrack_state::INVALID), ("established", conntrack_state::ESTABLISHED),
    ("related", conntrack_state::RELATED), ("new", conntrack_state::NEW), ("untracked", conntrack_state::UNTRACKED),
];

#[rustfmt::skip]
pub const TCP_FLAGS: NamedNumbers = &[
    ("none", 0), ("fin", 1), ("syn", 2), ("rst", 4), ("psh", 8), ("ack", 16), ("urg", 32), ("ecn", 64), ("cwr", 128),
    ("all", 63),
];

#[rustfmt::skip]
pub const ADDRESS_TYPES: NamedNumbers = &[
    ("unspec", 0), ("unicast", address_type::UNICAST), ("local", address_type::LOCAL), ("broadcast", 3), ("anycast", 4),
    ("multicast", 5), ("blackhole", 6), ("unreachable", 7), ("prohibit", 8),
];

/// The names of common ports. Only files that people wrote have them: nft and iptables list ports as numbers.
#[rustfmt::skip]
const PORT_NAMES: NamedNumbers = &[
    ("ftp", 21), ("ssh", 22), ("telnet", 23), ("smtp", 25), ("domain", 53), ("bootps", 67), ("bootpc", 68),
    ("http", 80), ("www", 80), ("ntp", 123), ("snmp", 161), ("bgp", 179), ("https", 443),
];

/// Parses a decimal number, or a hexadecimal one that starts with `0x`.
pub fn parse_number(text: &str) -> Option<u128> {
    match text.strip_prefix("0x") {
        Some(digits) => u128::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

/// Parses a number, or one of `names` in upper or lower case.
pub fn parse_number_or_name(text: &str, names: NamedNumbers) -> Option<u128> {
    if let Some(number) = parse_number(text) {
        return Some(number);
    }
    let (_, number) = names.iter().find(|(name, _)| name.eq_ignore_ascii_case(text))?;
    Some(*number)
}

/// Parses flags that are separated by commas, and returns all their bits.
pub fn parse_flags(list: &str, names: NamedNumbers) -> Option<u128> {
    let mut bits = 0;
    for flag in list.split(',') {
        bits |= parse_number_or_name(flag, names)?;
    }
    Some(bits)
}

/// Parses one port, or a range with `separator` between its ends. Either end of a range may be left out.
pub fn parse_ports(text: &str, separator: char) -> Option<Span> {
    if text.is_empty() {
        return None;
    }
    let (first, last) = text.split_once(separator).unwrap_or((text, text));
    Some((parse_port_or(first, 0)?, parse_port_or(last, u16::MAX.into())?))
}

/// Parses a port, or returns `default` if `text` is empty.
fn parse_port_or(text: &str, default: u128) -> Option<u128> {
    if text.is_empty() {
        return Some(default);
    }
    parse_number_or_name(text, PORT_NAMES)
}

/// Consecutive addresses of one family.
pub struct AddressRange {
    pub family: Family,
    pub span: Span,
}

/// Parses an address, a range `FIRST-LAST`, or a subnet. A subnet can have a prefix length or a mask.
pub fn parse_addresses(text: &str) -> Option<AddressRange> {
    if let Some((address, suffix)) = text.split_once('/') {
        let subnet = parse_subnet(address, suffix)?;
        return Some(AddressRange {
            family: subnet.family(),
            span: ranges::subnet_span(subnet),
        });
    }
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let first: IpAddr = first.parse().ok()?;
    let last: IpAddr = last.parse().ok()?;
    Some(AddressRange {
        family: first.family(),
        span: (ranges::address_to_number(first), ranges::address_to_number(last)),
    })
}

/// Like `parse_addresses`, without the family.
pub fn parse_address_span(text: &str) -> Option<Span> {
    Some(parse_addresses(text)?.span)
}

fn parse_subnet(address: &str, length_or_mask: &str) -> Option<IpNet> {
    let address: IpAddr = address.parse().ok()?;
    match length_or_mask.parse::<IpAddr>() {
        Ok(mask) => IpNet::with_netmask(address, mask).ok(),
        Err(_) => IpNet::new(address, length_or_mask.parse().ok()?).ok(),
    }
}
