//! A port, a range of ports, or an IP protocol that has none.

use std::fmt;
use std::str::FromStr;

use crate::Invalid;
use crate::net::parse_decimal;

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Traffic {
    Tcp(u16),
    Udp(u16),
    TcpRange(u16, u16),
    UdpRange(u16, u16),
    TcpAndUdpRange(u16, u16),
    IpProtocol(u8),
}

impl Traffic {
    pub fn of(protocol: u8, ports: Option<(u16, u16)>) -> Self {
        match (protocol, ports) {
            (TCP, Some((first, last))) if first == last => Self::Tcp(first),
            (TCP, Some((first, last))) => Self::TcpRange(first, last),
            (UDP, Some((first, last))) if first == last => Self::Udp(first),
            (UDP, Some((first, last))) => Self::UdpRange(first, last),
            _ => Self::IpProtocol(protocol),
        }
    }

    /// Each protocol's number, with its first and last port.
    pub fn parts(self) -> Vec<(u8, Option<(u16, u16)>)> {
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
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim().to_ascii_lowercase();
        let port = |text: &str| parse_decimal::<u16>(text.trim()).filter(|port| *port != 0);
        let read = || {
            if let Some(number) = text.strip_prefix("ip protocol ").or((text == "vrrp").then_some("112")) {
                return parse_decimal(number)
                    .filter(|number| ![0, TCP, UDP].contains(number))
                    .map(Self::IpProtocol);
            }
            let (ports, protocol) = text.split_once('/').unwrap_or((&text, "tcp"));
            let (first, last) = ports.split_once(['-', ':']).unwrap_or((ports, ports));
            let (first, last) = port(first).zip(port(last)).filter(|(first, last)| first <= last)?;
            match protocol.trim() {
                "tcp" => Some(Self::of(TCP, Some((first, last)))),
                "udp" => Some(Self::of(UDP, Some((first, last)))),
                "tcp and udp" => Some(Self::TcpAndUdpRange(first, last)),
                _ => None,
            }
        };
        let advice = "Write one such as 9100, 53/udp, 8000-8010/tcp, vrrp or `IP protocol 50`.";
        read().ok_or_else(|| Invalid::new("this is not a port, a range of ports or an IP protocol", advice))
    }
}

stored_as_text!(Traffic);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_have_one_stored_form() {
        for (typed, stored) in [
            ("9100", "9100/tcp"),
            ("53/UDP", "53/udp"),
            ("80:90", "80-90/tcp"),
            ("VRRP", "IP protocol 112"),
        ] {
            let traffic: Traffic = typed.parse().unwrap();
            assert_eq!((traffic.to_string().as_str(), stored.parse()), (stored, Ok(traffic)));
        }
        for bad in ["", "0", "65536", "90-80", "080", "1/sctp", "IP protocol 6", "22; drop"] {
            assert!(bad.parse::<Traffic>().is_err(), "{bad}");
        }
    }
}
