//! The names that rules use for numbers.

use std::net::IpAddr;

use ipnet::IpNet;
use joinwright_model::net::{Family, HasFamily};

use crate::firewall::rules::ranges;
use crate::firewall::rules::ruleset::{LOCAL, UNICAST, state};

type Names = &'static [(&'static str, u128)];

#[rustfmt::skip]
pub const PROTOCOLS: Names = &[
    ("ip", 0), ("hopopt", 0), ("icmp", 1), ("igmp", 2), ("ipencap", 4), ("ipv4", 4), ("tcp", 6), ("egp", 8), ("udp", 17),
    ("dccp", 33), ("ipv6", 41), ("ipv6-route", 43), ("ipv6-frag", 44), ("rsvp", 46), ("gre", 47), ("esp", 50), ("ah", 51),
    ("ipv6-icmp", 58), ("icmpv6", 58), ("ipv6-nonxt", 59), ("ipv6-opts", 60), ("eigrp", 88), ("ospf", 89), ("ipip", 94),
    ("pim", 103), ("comp", 108), ("ipcomp", 108), ("vrrp", 112), ("l2tp", 115), ("sctp", 132), ("mh", 135),
    ("mobility-header", 135), ("udplite", 136),
];
#[rustfmt::skip]
pub const STATES: Names = &[
    ("invalid", state::INVALID), ("established", state::ESTABLISHED), ("related", state::RELATED), ("new", state::NEW),
    ("untracked", state::UNTRACKED),
];
#[rustfmt::skip]
pub const TCP_FLAGS: Names = &[
    ("none", 0), ("fin", 1), ("syn", 2), ("rst", 4), ("psh", 8), ("ack", 16), ("urg", 32), ("ecn", 64), ("cwr", 128),
    ("all", 63),
];
#[rustfmt::skip]
pub const ADDRESS_TYPES: Names = &[
    ("unspec", 0), ("unicast", UNICAST), ("local", LOCAL), ("broadcast", 3), ("anycast", 4), ("multicast", 5),
    ("blackhole", 6), ("unreachable", 7), ("prohibit", 8),
];
/// Only files that people typed hold these: both programs list ports as numbers.
#[rustfmt::skip]
const SERVICES: Names = &[
    ("ftp", 21), ("ssh", 22), ("telnet", 23), ("smtp", 25), ("domain", 53), ("bootps", 67), ("bootpc", 68), ("http", 80),
    ("www", 80), ("ntp", 123), ("snmp", 161), ("bgp", 179), ("https", 443),
];

pub fn plain_number(text: &str) -> Option<u128> {
    text.strip_prefix("0x")
        .map_or_else(|| text.parse().ok(), |hex| u128::from_str_radix(hex, 16).ok())
}

/// A number, or one of `names` in any case.
pub fn number(text: &str, names: &[(&str, u128)]) -> Option<u128> {
    plain_number(text).or_else(|| {
        names
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(text))
            .map(|named| named.1)
    })
}

/// Flags with commas between them.
pub fn bits(list: &str, names: Names) -> Option<u128> {
    list.split(',')
        .try_fold(0, |bits, name| Some(bits | number(name, names)?))
}

/// One port, or a range of which either end may be left out.
pub fn ports(text: &str, separator: char) -> Option<(u128, u128)> {
    let end = |text: &str, default| {
        if text.is_empty() {
            Some(default)
        } else {
            number(text, SERVICES)
        }
    };
    let (first, last) = text.split_once(separator).unwrap_or((text, text));
    end(first, 0).zip(end(last, 65535)).filter(|_| !text.is_empty())
}

/// An address, a subnet with a length or a mask, or `FIRST-LAST`.
pub fn addresses(text: &str) -> Option<(Family, (u128, u128))> {
    let address = |text: &str| text.parse::<IpAddr>().ok();
    if let Some((net, length)) = text.split_once('/') {
        let net = match address(length) {
            Some(mask) => IpNet::with_netmask(address(net)?, mask),
            None => IpNet::new(address(net)?, length.parse().ok()?),
        };
        return net.ok().map(|net| (net.family(), ranges::span(net)));
    }
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let (first, last) = (address(first)?, address(last)?);
    Some((first.family(), (ranges::number(first), ranges::number(last))))
}
