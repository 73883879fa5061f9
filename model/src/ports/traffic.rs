//! Network traffic as a firewall rule matches it: a port, a range of ports, or an IP protocol that has no ports.

use std::fmt;
use std::str::FromStr;

use crate::InvalidValue;
use crate::net::parse_decimal;

/// The IP protocol number of TCP.
pub const TCP: u8 = 6;
/// The IP protocol number of UDP.
pub const UDP: u8 = 17;
/// The IP protocol number of VRRP, which keepalived speaks.
pub(super) const VRRP: u8 = 112;

/// A protocol with its destination ports. A range includes its first and its last port.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Traffic {
    Tcp(u16),
    Udp(u16),
    TcpRange(u16, u16),
    UdpRange(u16, u16),
    TcpAndUdpRange(u16, u16),
    /// All traffic with this IP protocol number.
    IpProtocol(u8),
}

impl Traffic {
    /// Creates the traffic for an IP protocol number and, for TCP or UDP, the first and last port.
    pub fn new(protocol: u8, ports: Option<(u16, u16)>) -> Self {
        let Some((first, last)) = ports else {
            return Self::IpProtocol(protocol);
        };
        match protocol {
            TCP if first == last => Self::Tcp(first),
            TCP => Self::TcpRange(first, last),
            UDP if first == last => Self::Udp(first),
            UDP => Self::UdpRange(first, last),
            _ => Self::IpProtocol(protocol),
        }
    }

    /// Whether this includes TCP traffic to `port`.
    pub fn includes_tcp_port(self, port: u16) -> bool {
        let contains_port = |(first, last)| (first..=last).contains(&port);
        self.protocols_and_ports()
            .iter()
            .any(|(protocol, range)| *protocol == TCP && range.is_some_and(contains_port))
    }

    /// Returns the number of each IP protocol in this traffic, with its first and last port if it has ports.
    pub fn protocols_and_ports(self) -> Vec<(u8, Option<(u16, u16)>)> {
        match self {
            Self::Tcp(port) => vec![(TCP, Some((port, port)))],
            Self::Udp(port) => vec![(UDP, Some((port, port)))],
            Self::TcpRange(first, last) => vec![(TCP, Some((first, last)))],
            Self::UdpRange(first, last) => vec![(UDP, Some((first, last)))],
            Self::TcpAndUdpRange(first, last) => vec![(TCP, Some((first, last))), (UDP, Some((first, last)))],
            Self::IpProtocol(number) => vec![(number, None)],
        }
    }
}

impl fmt::Display for Traffic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(port) => write!(formatter, "{port}/tcp"),
            Self::Udp(port) => write!(formatter, "{port}/udp"),
            Self::TcpRange(first, last) => write!(formatter, "{first}-{last}/tcp"),
            Self::UdpRange(first, last) => write!(formatter, "{first}-{last}/udp"),
            Self::TcpAndUdpRange(first, last) => write!(formatter, "{first}-{last}/tcp and udp"),
            Self::IpProtocol(number) => write!(formatter, "IP protocol {number}"),
        }
    }
}

impl FromStr for Traffic {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let text = text.trim().to_ascii_lowercase();
        if text == "vrrp" {
            return Ok(Self::IpProtocol(VRRP));
        }

        let traffic = match text.strip_prefix("ip protocol ") {
            Some(number) => parse_ip_protocol(number),
            None => parse_ports(&text),
        };
        traffic.ok_or_else(|| {
            InvalidValue::new(
                "this is not a port, a range of ports or an IP protocol",
                "Write one such as 9100, 53/udp, 8000-8010/tcp, vrrp or `IP protocol 50`.",
            )
        })
    }
}

serde_as_string!(Traffic);

/// Parses an IP protocol number other than 0. TCP and UDP are rejected too, because they must be given with ports.
fn parse_ip_protocol(text: &str) -> Option<Traffic> {
    match parse_decimal(text)? {
        0 | TCP | UDP => None,
        number => Some(Traffic::IpProtocol(number)),
    }
}

/// Parses a port or a range with an optional protocol, such as `9100` or `8000-8010/udp`. The default is TCP.
fn parse_ports(text: &str) -> Option<Traffic> {
    let (range, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
    let (first, last) = range.split_once(['-', ':']).unwrap_or((range, range));
    let first: u16 = parse_decimal(first.trim())?;
    let last: u16 = parse_decimal(last.trim())?;
    if first == 0 || first > last {
        return None;
    }

    match protocol.trim() {
        "tcp" => Some(Traffic::new(TCP, Some((first, last)))),
        "udp" => Some(Traffic::new(UDP, Some((first, last)))),
        "tcp and udp" => Some(Traffic::TcpAndUdpRange(first, last)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_stored_in_canonical_form() {
        for (input, canonical) in [
            ("9100", "9100/tcp"),
            ("53/UDP", "53/udp"),
            ("80:90", "80-90/tcp"),
            ("VRRP", "IP protocol 112"),
        ] {
            let traffic: Traffic = input.parse().unwrap();
            assert_eq!(traffic.to_string(), canonical);
            assert_eq!(canonical.parse(), Ok(traffic));
        }
    }

    #[test]
    fn invalid_traffic_is_rejected() {
        for bad in ["", "0", "65536", "90-80", "080", "1/sctp", "IP protocol 6", "22; drop"] {
            assert!(bad.parse::<Traffic>().is_err(), "{bad}");
        }
    }
}
