//! Addresses, subnets and endpoints.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::names::{DnsName, is_dotted_number};
use crate::{Invalid, ports};

words! {
    Family, "IP family" {
        V4 = "IPv4",
        V6 = "IPv6",
    }
}

pub trait HasFamily {
    fn family(&self) -> Family;
}

impl HasFamily for IpAddr {
    fn family(&self) -> Family {
        if self.is_ipv4() { Family::V4 } else { Family::V6 }
    }
}

impl HasFamily for IpNet {
    fn family(&self) -> Family {
        self.addr().family()
    }
}

/// One value, or one for each IP family. The first is the cluster's primary family.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<T>", bound(deserialize = "T: HasFamily + Copy + Deserialize<'de>"))]
pub struct PerFamily<T>(Vec<T>);

impl<T: HasFamily + Copy> TryFrom<Vec<T>> for PerFamily<T> {
    type Error = Invalid;

    fn try_from(values: Vec<T>) -> Result<Self, Invalid> {
        let advice = "Give one value, or one for IPv4 and one for IPv6.";
        match values.as_slice() {
            [] => Err(Invalid::new("the list is empty", advice)),
            [_] => Ok(Self(values)),
            [first, second] if first.family() != second.family() => Ok(Self(values)),
            _ => Err(Invalid::new("there is more than one value for an IP family", advice)),
        }
    }
}

impl<T: HasFamily + Copy> PerFamily<T> {
    pub fn primary(&self) -> T {
        self.0[0]
    }

    pub fn get(&self, family: Family) -> Option<T> {
        self.iter().find(|value| value.family() == family)
    }

    pub fn iter(&self) -> impl Iterator<Item = T> {
        self.0.iter().copied()
    }

    pub fn families(&self) -> Vec<Family> {
        self.0.iter().map(T::family).collect()
    }

    pub fn with_primary(mut self, family: Family) -> Self {
        self.0.sort_by_key(|value| value.family() != family);
        self
    }
}

/// Comma-separated, as kubeadm and the kubelet take it.
impl<T: fmt::Display> fmt::Display for PerFamily<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&crate::join(&self.0, ","))
    }
}

/// Reads an address, refusing the spellings that programs disagree on.
pub fn parse_address(text: &str) -> Result<IpAddr, Invalid> {
    match text.parse::<IpAddr>() {
        Ok(address) if address.to_canonical() != address => Err(Invalid::new(
            "this is an IPv4 address written as IPv6",
            format!("Write {}.", address.to_canonical()),
        )),
        Ok(address) => Ok(address),
        Err(_) => Err(explain_bad_address(text)),
    }
}

fn explain_bad_address(text: &str) -> Invalid {
    if let Some((address, _)) = text
        .split_once('/')
        .filter(|(address, _)| address.parse::<IpAddr>().is_ok())
    {
        return Invalid::new("this is an address with a prefix length", format!("Write {address}."));
    }
    let parts: Option<Vec<u8>> = text.split('.').map(|part| part.parse().ok()).collect();
    match parts {
        Some(parts) if parts.len() == 4 && is_dotted_number(text) => Invalid::new(
            "a leading zero is ambiguous: some programs read it as octal",
            format!("If you mean {}, write that.", crate::join(parts, ".")),
        ),
        _ => Invalid::new(
            "this is not an IP address",
            "Write one such as 198.51.100.11 or 2001:db8::11.",
        ),
    }
}

/// Why other hosts could not reach a host at `address`, if so.
pub fn unusable_because(address: IpAddr) -> Option<&'static str> {
    match address {
        _ if address.is_loopback() => Some("a loopback address"),
        _ if address.is_unspecified() => Some("the unspecified address"),
        _ if address.is_multicast() => Some("a multicast address"),
        IpAddr::V4(v4) if v4.is_broadcast() => Some("the broadcast address"),
        IpAddr::V4(v4) if v4.is_link_local() => Some("a link-local address"),
        IpAddr::V6(v6) if v6.is_unicast_link_local() => Some("a link-local address"),
        _ => None,
    }
}

pub fn parse_subnet(text: &str) -> Result<IpNet, Invalid> {
    let advice = "Write a subnet such as 10.244.0.0/16 or fd00:10:244::/56.";
    let (address, length) = text
        .split_once('/')
        .ok_or_else(|| Invalid::new("the prefix length is missing", advice))?;
    let address = parse_address(address)?;
    let subnet = parse_decimal(length)
        .and_then(|length| IpNet::new(address, length).ok())
        .ok_or_else(|| {
            Invalid::new(
                format!("`{length}` is not a prefix length for {}", address.family()),
                advice,
            )
        })?;
    if subnet.trunc() != subnet {
        let advice = format!("If you mean {}, write that.", subnet.trunc());
        return Err(Invalid::new("the address is not the first of its subnet", advice));
    }
    Ok(subnet)
}

pub fn overlap(a: IpNet, b: IpNet) -> bool {
    a.contains(&b) || b.contains(&a)
}

/// Digits alone: no sign and no leading zero.
pub fn parse_decimal<T: FromStr + ToString>(text: &str) -> Option<T> {
    text.parse().ok().filter(|number: &T| number.to_string() == text)
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Host {
    Address(IpAddr),
    Name(DnsName),
}

impl FromStr for Host {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.contains(':') || is_dotted_number(text) {
            parse_address(text).map(Self::Address)
        } else {
            text.parse().map(Self::Name)
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(formatter),
            Self::Name(name) => name.fmt(formatter),
        }
    }
}

/// A host and a TCP port.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Endpoint {
    pub host: Host,
    pub port: u16,
}

impl Endpoint {
    pub fn at(address: IpAddr, port: u16) -> Self {
        Self {
            host: Host::Address(address),
            port,
        }
    }

    pub fn address(&self) -> Option<IpAddr> {
        match self.host {
            Host::Address(address) => Some(address),
            Host::Name(_) => None,
        }
    }

    pub fn is_loopback(&self) -> bool {
        match &self.host {
            Host::Address(address) => address.is_loopback(),
            Host::Name(name) => name.as_str() == "localhost",
        }
    }

    fn parse(text: &str, default_port: u16) -> Result<Self, Invalid> {
        let shape = || {
            Invalid::new(
                "this is not a host and port",
                "Write HOST:PORT, with an IPv6 address in brackets.",
            )
        };
        if text.contains('@') {
            return Err(Invalid::new(
                "this has a login, which cannot stand here",
                "Write only the host and its port.",
            ));
        }
        let (host, port) = if let Some(rest) = text.strip_prefix('[') {
            match rest
                .split_once(']')
                .filter(|(host, _)| host.contains(':'))
                .ok_or_else(shape)?
            {
                (host, "") => (host, None),
                (host, port) => (host, Some(port.strip_prefix(':').ok_or_else(shape)?)),
            }
        } else if text.parse::<Ipv6Addr>().is_ok() {
            let advice = format!("Put the address in brackets, as in [2001:db8::10]:{default_port}.");
            return Err(Invalid::new(
                "the last part could be a port or belong to the address",
                advice,
            ));
        } else {
            text.split_once(':')
                .map_or((text, None), |(host, port)| (host, Some(port)))
        };
        let port = match port {
            None => default_port,
            Some(port) if port.contains([':', '/', '?']) => return Err(shape()),
            Some(port) => parse_decimal(port)
                .filter(|port| *port != 0)
                .ok_or_else(|| Invalid::new(format!("`{port}` is not a port"), "Use a number from 1 to 65535."))?,
        };
        Ok(Self {
            host: host.parse()?,
            port,
        })
    }
}

/// Without a port, the API server's is meant.
impl FromStr for Endpoint {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if let Some((_, rest)) = text.split_once("://") {
            // A login or a query may be secret.
            let bare = rest
                .rsplit('@')
                .next()
                .and_then(|it| it.split(['/', '?']).next())
                .unwrap_or_default();
            return Err(Invalid::new(
                "this is a URL, not a host and port",
                format!("Write {bare}."),
            ));
        }
        Self::parse(text, ports::API_SERVER)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host {
            Host::Address(IpAddr::V6(address)) => write!(formatter, "[{address}]:{}", self.port),
            _ => write!(formatter, "{}:{}", self.host, self.port),
        }
    }
}

/// A client or peer URL of etcd.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EtcdUrl {
    pub endpoint: Endpoint,
    pub tls: bool,
}

impl EtcdUrl {
    pub fn https(address: IpAddr, port: u16) -> Self {
        Self {
            endpoint: Endpoint::at(address, port),
            tls: true,
        }
    }
}

impl FromStr for EtcdUrl {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (tls, rest) = match text.split_once("://") {
            Some(("https", rest)) => (true, rest),
            Some(("http", rest)) => (false, rest),
            _ => {
                return Err(Invalid::new(
                    "this is not an etcd URL",
                    "Write one such as https://198.51.100.5:2379.",
                ));
            }
        };
        Ok(Self {
            endpoint: Endpoint::parse(rest.trim_end_matches('/'), ports::ETCD_CLIENT)?,
            tls,
        })
    }
}

impl fmt::Display for EtcdUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{}://{}",
            if self.tls { "https" } else { "http" },
            self.endpoint
        )
    }
}

stored_as_text!(Endpoint, EtcdUrl);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_never_quotes_a_login() {
        for text in [
            "https://u:hunter2@api",
            "https://u:a/hunter2@api:1",
            "u:hunter2@api",
            "https://api:1?hunter2",
        ] {
            let errors = format!(
                "{:?}",
                [
                    text.parse::<Endpoint>().unwrap_err(),
                    text.parse::<EtcdUrl>().unwrap_err()
                ]
            );
            assert!(!errors.contains("hunter2"), "{errors}");
        }
    }

    #[test]
    fn ambiguous_addresses_get_the_likely_one() {
        assert_eq!(
            parse_address("10.0.0.02").unwrap_err().advice,
            "If you mean 10.0.0.2, write that."
        );
        assert_eq!(parse_address("::ffff:10.0.0.2").unwrap_err().advice, "Write 10.0.0.2.");
        assert_eq!(parse_address("10.0.0.2/24").unwrap_err().advice, "Write 10.0.0.2.");
        assert_eq!(
            parse_subnet("10.244.1.0/16").unwrap_err().advice,
            "If you mean 10.244.0.0/16, write that."
        );
        assert!(parse_subnet("010.0.0.0/8").unwrap_err().problem.contains("octal"));
        assert!(
            parse_subnet("10.0.0.0/33")
                .unwrap_err()
                .problem
                .contains("prefix length")
        );
    }

    #[test]
    fn endpoints_have_one_spelling() {
        for (typed, written) in [
            ("API.example", "api.example:6443"),
            ("10.0.0.1:443", "10.0.0.1:443"),
            ("[2001:DB8:0::1]", "[2001:db8::1]:6443"),
            ("[2001:db8::1]:8443", "[2001:db8::1]:8443"),
        ] {
            assert_eq!(typed.parse::<Endpoint>().unwrap().to_string(), written);
        }
        for bad in [
            "2001:db8::1:6443",
            "a:0",
            "a:65536",
            "a:",
            "10.0.0.02:6443",
            "https://a",
            "[a]:1",
            "a:1/x",
            "",
        ] {
            assert!(bad.parse::<Endpoint>().is_err(), "{bad}");
        }
        assert_eq!(
            "https://e.example/".parse::<EtcdUrl>().unwrap().to_string(),
            "https://e.example:2379"
        );
    }

    #[test]
    fn a_stored_list_is_validated() {
        assert!(serde_json::from_str::<PerFamily<IpAddr>>("[]").is_err());
        assert!(serde_json::from_str::<PerFamily<IpAddr>>(r#"["10.0.0.1", "10.0.0.2"]"#).is_err());
        let both: PerFamily<IpAddr> = serde_json::from_str(r#"["10.0.0.1", "fd00::1"]"#).unwrap();
        assert_eq!(both.with_primary(Family::V6).to_string(), "fd00::1,10.0.0.1");
    }
}
