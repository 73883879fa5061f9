//! Where a server is reached: a host with a port, and etcd's URLs.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use super::address::{parse_address, parse_decimal};
use crate::names::{DnsName, is_dotted_number};
use crate::{InvalidValue, port_numbers};

/// An IP address or a DNS name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Host {
    Address(IpAddr),
    Name(DnsName),
}

impl FromStr for Host {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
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
    /// Creates an endpoint whose host is an IP address.
    pub fn from_address(address: IpAddr, port: u16) -> Self {
        Self {
            host: Host::Address(address),
            port,
        }
    }

    /// Returns the host's IP address, or `None` if the host is a DNS name.
    pub fn address(&self) -> Option<IpAddr> {
        match self.host {
            Host::Address(address) => Some(address),
            Host::Name(_) => None,
        }
    }

    /// Whether the host is a loopback address or `localhost`.
    pub fn is_loopback(&self) -> bool {
        match &self.host {
            Host::Address(address) => address.is_loopback(),
            Host::Name(name) => name.as_str() == "localhost",
        }
    }

    /// Parses `HOST:PORT` or `HOST`. An IPv6 address must be in brackets.
    fn parse(text: &str, default_port: u16) -> Result<Self, InvalidValue> {
        if text.contains('@') {
            return Err(InvalidValue::new(
                "a user name or password is not allowed here",
                "Write only the host and its port.",
            ));
        }
        if text.parse::<Ipv6Addr>().is_ok() {
            return Err(InvalidValue::new(
                "without brackets, the last part of an IPv6 address could be a port",
                format!("Put the address in brackets, as in [2001:db8::10]:{default_port}."),
            ));
        }

        let (host, port) = split_host_and_port(text).ok_or_else(malformed_endpoint)?;
        let port = match port {
            Some(port) => parse_port(port)?,
            None => default_port,
        };
        Ok(Self {
            host: host.parse()?,
            port,
        })
    }
}

/// Splits off the port, if there is one, and removes an IPv6 address's brackets. Returns `None` for misplaced brackets.
fn split_host_and_port(text: &str) -> Option<(&str, Option<&str>)> {
    let Some(bracketed) = text.strip_prefix('[') else {
        return match text.split_once(':') {
            Some((host, port)) => Some((host, Some(port))),
            None => Some((text, None)),
        };
    };

    let (host, after_host) = bracketed.split_once(']')?;
    if !host.contains(':') {
        return None;
    }
    if after_host.is_empty() {
        return Some((host, None));
    }
    let port = after_host.strip_prefix(':')?;
    Some((host, Some(port)))
}

fn parse_port(text: &str) -> Result<u16, InvalidValue> {
    // This error does not quote the text, because it may include a secret path or query.
    if text.contains([':', '/', '?']) {
        return Err(malformed_endpoint());
    }
    match parse_decimal(text) {
        Some(port) if port != 0 => Ok(port),
        _ => Err(InvalidValue::new(
            format!("`{text}` is not a port"),
            "Use a number from 1 to 65535.",
        )),
    }
}

fn malformed_endpoint() -> InvalidValue {
    InvalidValue::new(
        "this is not a host and port",
        "Write HOST:PORT, with an IPv6 address in brackets.",
    )
}

/// Parses `HOST:PORT` or `HOST`. The default port is the API server's.
impl FromStr for Endpoint {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        if let Some((_, after_scheme)) = text.split_once("://") {
            // The advice leaves out the login and the query, which may be secret.
            let after_login = after_scheme.rsplit('@').next().unwrap_or_default();
            let host_and_port = after_login.split(['/', '?']).next().unwrap_or_default();
            return Err(InvalidValue::new(
                "this is a URL, not a host and port",
                format!("Write {host_and_port}."),
            ));
        }
        Self::parse(text, port_numbers::API_SERVER)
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

/// A client URL or a peer URL of etcd.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EtcdUrl {
    pub endpoint: Endpoint,
    /// Whether the scheme is https.
    pub tls: bool,
}

impl EtcdUrl {
    /// Creates the URL `https://ADDRESS:PORT`.
    pub fn https(address: IpAddr, port: u16) -> Self {
        Self {
            endpoint: Endpoint::from_address(address, port),
            tls: true,
        }
    }
}

/// Parses an http or https URL. The default port is etcd's client port.
impl FromStr for EtcdUrl {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let Some((scheme @ ("http" | "https"), after_scheme)) = text.split_once("://") else {
            return Err(InvalidValue::new(
                "this is not an etcd URL",
                "Write one such as https://198.51.100.5:2379.",
            ));
        };
        Ok(Self {
            endpoint: Endpoint::parse(after_scheme.trim_end_matches('/'), port_numbers::ETCD_CLIENT)?,
            tls: scheme == "https",
        })
    }
}

impl fmt::Display for EtcdUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.tls { "https" } else { "http" };
        write!(formatter, "{scheme}://{}", self.endpoint)
    }
}

serde_as_string!(Endpoint, EtcdUrl);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_never_quotes_a_password_or_a_query() {
        for text in [
            "https://u:hunter2@api",
            "https://u:a/hunter2@api:1",
            "u:hunter2@api",
            "https://api:1?hunter2",
        ] {
            let endpoint_error = text.parse::<Endpoint>().unwrap_err();
            let url_error = text.parse::<EtcdUrl>().unwrap_err();
            let errors = format!("{endpoint_error:?} {url_error:?}");
            assert!(!errors.contains("hunter2"), "{errors}");
        }
    }

    #[test]
    fn endpoints_are_displayed_in_canonical_form() {
        for (input, canonical) in [
            ("API.example", "api.example:6443"),
            ("10.0.0.1:443", "10.0.0.1:443"),
            ("[2001:DB8:0::1]", "[2001:db8::1]:6443"),
            ("[2001:db8::1]:8443", "[2001:db8::1]:8443"),
        ] {
            assert_eq!(input.parse::<Endpoint>().unwrap().to_string(), canonical);
        }

        let url: EtcdUrl = "https://e.example/".parse().unwrap();
        assert_eq!(url.to_string(), "https://e.example:2379");
    }

    #[test]
    fn malformed_endpoints_are_rejected() {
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
    }
}
