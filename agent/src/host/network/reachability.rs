//! The result of a TCP connection attempt: open, refused, filtered or unreachable.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How long a connection attempt waits for an answer.
///
/// That is enough for the kernel to resend the SYN twice, and to give up on ARP, which takes three seconds.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);

/// The result of a TCP connection attempt. Agents send it to each other, so its JSON must not change.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reachability {
    /// The port accepted the connection.
    Open,
    /// A TCP reset came back: the path is open, but nothing listens on the port.
    Refused,
    /// A firewall rejected the connection. The address is the sender of the ICMP error, if that is known.
    Rejected(Option<IpAddr>),
    /// Nothing came back within [`CONNECT_TIMEOUT`].
    Filtered,
    /// No host answers for the address on its own link, or a router has no route to it.
    HostDown,
    /// This host has no route to the address.
    NoRoute,
    /// The attempt failed on this host, for this reason. That says nothing about the path.
    Failed(String),
}

impl Reachability {
    /// Whether a firewall or a missing route stops the connection.
    pub fn is_blocked(&self) -> bool {
        matches!(self, Self::Rejected(_) | Self::Filtered | Self::NoRoute)
    }
}

impl fmt::Display for Reachability {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Open => write!(formatter, "open"),
            Self::Refused => write!(formatter, "refused: the host answers, but nothing listens on the port"),
            Self::Rejected(Some(firewall)) => write!(formatter, "filtered: a firewall at {firewall} rejects it"),
            Self::Rejected(None) => write!(formatter, "filtered: a firewall rejects it"),
            Self::Filtered => write!(formatter, "filtered: no answer in {} s", CONNECT_TIMEOUT.as_secs()),
            Self::HostDown => write!(formatter, "down: no host answers at that address"),
            Self::NoRoute => write!(formatter, "unreachable: there is no route to it"),
            Self::Failed(reason) => write!(formatter, "not tried: {reason}"),
        }
    }
}
