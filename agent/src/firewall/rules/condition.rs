//! The conditions by which a rule matches packets, in one form for all firewalls.
//!
//! The agent evaluates them against simulated packets, to predict what a firewall lets through.

use std::sync::Arc;

use joinwright_model::net::Family;

use super::ranges::Ranges;

/// The IP protocol number of ICMP.
pub const ICMP: u128 = 1;

/// The character that ends a pattern for interface names in iptables, as in `eth+`.
pub const IPTABLES_WILDCARD: char = '+';

/// The kernel's numbers for the types of address that the simulated packets have.
pub mod address_type {
    /// An address of another host.
    pub const UNICAST: u128 = 1;
    /// An address of this host.
    pub const LOCAL: u128 = 2;
}

/// The kernel's bits for the state of a connection.
pub mod conntrack_state {
    pub const INVALID: u128 = 1;
    pub const ESTABLISHED: u128 = 2;
    pub const RELATED: u128 = 4;
    pub const NEW: u128 = 8;
    pub const UNTRACKED: u128 = 64;
}

/// A test that a packet passes or fails.
#[derive(Debug, Clone)]
pub enum Condition {
    /// The answer is the same for every simulated packet.
    Always(bool),
    /// The answer depends on something that the rules do not show, such as a rate limit or a socket's owner.
    Unknown,
    Not(Box<Condition>),
    All(Vec<Condition>),
    Any(Vec<Condition>),
    /// The expression has one of these values.
    In(Expression, Arc<Ranges>),
    /// The interface has this name or, with `is_prefix`, a name that starts with it.
    Interface {
        side: InterfaceSide,
        name: String,
        is_prefix: bool,
    },
}

/// Whether a rule tests the interface on which a packet arrives, or the one by which it leaves.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InterfaceSide {
    In,
    Out,
}

/// A number that a rule compares, or stores in a mark.
#[derive(Debug, Clone)]
pub enum Expression {
    Field(PacketField),
    Number(u128),
    /// The operation `&`, `|` or `^`, and its two operands.
    Bitwise(fn(u128, u128) -> u128, Box<[Expression; 2]>),
    /// Something that the evaluation does not model.
    Unknown,
}

/// A property of a packet, or of its connection, that rules can read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PacketField {
    /// 4 or 6.
    IpVersion,
    Protocol,
    Source,
    Destination,
    SourcePort,
    DestinationPort,
    TcpFlags,
    /// One of the numbers in `address_type`.
    SourceType,
    /// One of the numbers in `address_type`.
    DestinationType,
    Mark,
    /// One of the bits in `conntrack_state`.
    ConnectionState,

    // The remaining fields exist only for a tracked connection.
    ConnectionMark,
    /// 1 if the connection's destination was translated (DNAT), and otherwise 0.
    IsDnat,
    /// 1 if the packet goes from the server to the client, and otherwise 0.
    IsReply,
    /// The source address of the connection's first packet.
    OriginalSource,
    /// The destination address of the connection's first packet, before any translation.
    OriginalDestination,
    /// The destination port of the connection's first packet, before any translation.
    OriginalDestinationPort,
}

impl Condition {
    /// The opposite condition if `negate` is true, and otherwise the same one.
    pub fn negated_if(self, negate: bool) -> Self {
        if negate { Self::Not(Box::new(self)) } else { self }
    }

    /// Matches the packets of one address family.
    pub fn is_family(family: Family) -> Self {
        let version: u8 = if family == Family::V4 { 4 } else { 6 };
        PacketField::IpVersion.equals(version)
    }

    /// Matches the packets that belong to a tracked connection. No simulated packet has the state `RELATED`.
    pub fn is_tracked() -> Self {
        Expression::Field(PacketField::ConnectionState)
            .has_any_bit_of(conntrack_state::NEW | conntrack_state::ESTABLISHED)
    }

    /// Matches an interface by name. A `pattern` that ends in `wildcard` matches every name that starts with the rest.
    pub fn interface(side: InterfaceSide, pattern: &str, wildcard: char) -> Self {
        let prefix = pattern.strip_suffix(wildcard);
        Self::Interface {
            side,
            name: prefix.unwrap_or(pattern).to_owned(),
            is_prefix: prefix.is_some(),
        }
    }
}

impl Expression {
    pub fn bitwise(operation: fn(u128, u128) -> u128, left: Self, right: Self) -> Self {
        Self::Bitwise(operation, Box::new([left, right]))
    }

    /// The expression `self & mask`.
    pub fn masked(self, mask: u128) -> Self {
        Self::bitwise(|value, mask| value & mask, self, Self::Number(mask))
    }

    /// The condition `self == number`.
    pub fn equals(self, number: u128) -> Condition {
        self.within(Ranges::single(number))
    }

    /// The condition that the expression has one of `values`.
    pub fn within(self, values: Ranges) -> Condition {
        Condition::In(self, Arc::new(values))
    }

    /// The condition `self & mask != 0`.
    pub fn has_any_bit_of(self, mask: u128) -> Condition {
        Condition::Not(Box::new(self.masked(mask).equals(0)))
    }
}

impl PacketField {
    /// The condition that this field has the value `number`.
    pub fn equals(self, number: impl Into<u128>) -> Condition {
        Expression::Field(self).equals(number.into())
    }

    /// The condition that this field has one of `values`.
    pub fn within(self, values: Ranges) -> Condition {
        Expression::Field(self).within(values)
    }
}
