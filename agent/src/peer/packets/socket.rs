//! The raw sockets, header sizes and packet filters that the sender and the receiver of a probe both use.
//!
//! A probe tests whether one port or IP protocol is open from one node to another.

use std::io;

use joinwright_model::net::Family;
use socket2::{Domain, Protocol, SockFilter, Socket, Type};

use crate::peer::protocol::Probe;

pub const UDP_HEADER_BYTES: u32 = 8;

/// The start of each test datagram's payload. It is followed by the nonce, the random bytes that identify the test.
///
/// The prefix is a VXLAN header for a network that nobody uses, so that a running tunnel drops the datagram silently.
pub const PAYLOAD_PREFIX: [u8; 8] = [0x08, 0, 0, 0, 0xff, 0xff, 0xfe, 0];

/// The classic BPF instruction that ends a filter. Its operand is the number of bytes of the packet to keep.
const BPF_RETURN: u16 = 0x06;
pub const DROP_PACKET: SockFilter = SockFilter::new(BPF_RETURN, 0, 0, 0);
pub const KEEP_PACKET: SockFilter = SockFilter::new(BPF_RETURN, 0, 0, u32::MAX);

pub fn ip_header_bytes(family: Family) -> u32 {
    match family {
        Family::V4 => 20,
        Family::V6 => 40,
    }
}

pub fn socket_domain(family: Family) -> Domain {
    match family {
        Family::V4 => Domain::IPV4,
        Family::V6 => Domain::IPV6,
    }
}

/// Returns the probe's IP protocol number and, for TCP and UDP, its port.
pub fn protocol_and_port(probe: Probe) -> (u8, Option<u16>) {
    match probe.traffic.protocols_and_ports().first() {
        Some(&(protocol, Some((first_port, _)))) => (protocol, Some(first_port)),
        Some(&(protocol, None)) => (protocol, None),
        // This cannot happen, because all traffic has at least one protocol.
        None => (0, None),
    }
}

/// Opens a non-blocking raw socket for the probe's IP family and protocol.
pub fn open_raw_socket(probe: Probe) -> io::Result<Socket> {
    let (protocol, _) = protocol_and_port(probe);
    let protocol = Protocol::from(i32::from(protocol));
    Socket::new(socket_domain(probe.family), Type::RAW.nonblocking(), Some(protocol))
}
