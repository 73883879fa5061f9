//! Watches for the test packets of one probe, with which another node tests whether a port or IP protocol is open.
//!
//! It uses a raw socket, which gets a copy of the packets that the firewall has let in, and binds no port. So it never
//! gets in the way of etcd or kubeadm, and works even if a program already listens on the port.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::net::{IpAddr, UdpSocket};

use joinwright_model::net::Family;
use joinwright_model::ports::{TCP, UDP};
use socket2::SockFilter;

use super::socket::{
    DROP_PACKET, KEEP_PACKET, PAYLOAD_PREFIX, UDP_HEADER_BYTES, ip_header_bytes, open_raw_socket, protocol_and_port,
};
use crate::peer::protocol::{Probe, SeenProbe};

/// The most TCP source addresses that are reported.
const MAX_SOURCES: usize = 32;
/// The most packets that are read for one report. On a busy port, the SYNs may never stop.
const MAX_PACKETS_PER_REPORT: usize = 4096;
const MAX_PACKET_BYTES: usize = 1 << 16;
/// How many bytes at the start of a packet are searched for the nonce.
const NONCE_SEARCH_BYTES: usize = 128;

/// Collects the packets of one probe, from `start` until the watcher is dropped.
pub struct PacketWatcher {
    /// The raw socket, or `None` if it could not be opened. It is held as a `UdpSocket` for that type's `recv_from`.
    socket: Option<UdpSocket>,
    /// The random bytes by which the probe's datagrams are recognised.
    nonce: [u8; 16],
    seen: SeenProbe,
}

impl PacketWatcher {
    /// Starts watching. If that fails, the reports carry the error.
    pub fn start(probe: Probe, nonce: [u8; 16]) -> Self {
        let mut seen = SeenProbe {
            probe,
            error: None,
            sources: BTreeSet::new(),
            largest_packet: 0,
        };
        let socket = match open_filtered_socket(probe, &nonce) {
            Ok(socket) => Some(socket),
            Err(error) => {
                seen.error = Some(format!("the receiving agent cannot watch for it: {error}"));
                None
            }
        };
        Self { socket, nonce, seen }
    }

    /// Reads the packets that are waiting, without blocking, and reports all that has arrived since the start.
    pub fn report(&mut self) -> SeenProbe {
        let mut buffer = vec![0; MAX_PACKET_BYTES];
        for _ in 0..MAX_PACKETS_PER_REPORT {
            let Some(socket) = &self.socket else { break };
            let Ok((length, sender)) = socket.recv_from(&mut buffer) else {
                break;
            };
            self.add_packet(&buffer[..length], sender.ip());
        }
        self.seen.clone()
    }

    fn add_packet(&mut self, packet: &[u8], source: IpAddr) {
        let probe = self.seen.probe;
        let (protocol, _) = protocol_and_port(probe);
        if protocol == TCP {
            if self.seen.sources.len() < MAX_SOURCES {
                self.seen.sources.insert(source);
            }
        } else if contains_nonce(packet, &self.nonce) {
            // A raw socket returns the IP header for IPv4, but not for IPv6.
            let size = match probe.family {
                Family::V4 => packet.len() as u32,
                Family::V6 => packet.len() as u32 + ip_header_bytes(Family::V6),
            };
            self.seen.largest_packet = self.seen.largest_packet.max(size);
        }
    }
}

fn contains_nonce(packet: &[u8], nonce: &[u8; 16]) -> bool {
    let start = &packet[..packet.len().min(NONCE_SEARCH_BYTES)];
    start.windows(nonce.len()).any(|bytes| bytes == nonce)
}

fn open_filtered_socket(probe: Probe, nonce: &[u8; 16]) -> io::Result<UdpSocket> {
    let mut socket = open_raw_socket(probe)?;
    socket.attach_filter(&build_filter(probe, nonce))?;
    // Discard the packets that arrived before the filter was attached.
    while socket.read(&mut [0]).is_ok() {}
    Ok(UdpSocket::from(socket))
}

// Classic BPF instructions. The loads read at an offset from the register X.
const BPF_SET_X: u16 = 0x01;
const BPF_SET_X_TO_IPV4_HEADER_LENGTH: u16 = 0xb1;
const BPF_LOAD_U32: u16 = 0x40;
const BPF_LOAD_U16: u16 = 0x48;
const BPF_LOAD_U8: u16 = 0x50;
const BPF_AND: u16 = 0x54;
const BPF_JUMP_IF_EQUAL: u16 = 0x15;

// Offsets from the end of the IP header.
const DESTINATION_PORT_OFFSET: u32 = 2;
const TCP_FLAGS_OFFSET: u32 = 13;
const RAW_NONCE_OFFSET: u32 = PAYLOAD_PREFIX.len() as u32;
const UDP_NONCE_OFFSET: u32 = UDP_HEADER_BYTES + RAW_NONCE_OFFSET;

const TCP_SYN: u32 = 0x02;
const TCP_ACK: u32 = 0x10;
const ALL_BITS: u32 = u32::MAX;

/// Builds a BPF filter that accepts only the probe's packets, so that a busy node's other traffic stays in the kernel.
///
/// For TCP, it accepts SYNs without an ACK. For other protocols, it compares the first four bytes of the nonce.
fn build_filter(probe: Probe, nonce: &[u8; 16]) -> Vec<SockFilter> {
    // X is set to the end of the IP header. On an IPv6 raw socket, the packet already starts there.
    let set_x = match probe.family {
        Family::V4 => BPF_SET_X_TO_IPV4_HEADER_LENGTH,
        Family::V6 => BPF_SET_X,
    };
    let mut filter = vec![SockFilter::new(set_x, 0, 0, 0)];

    let (protocol, port) = protocol_and_port(probe);
    if let Some(port) = port {
        filter.extend(drop_unless_equal(
            BPF_LOAD_U16,
            DESTINATION_PORT_OFFSET,
            ALL_BITS,
            port.into(),
        ));
    }

    let nonce_start = u32::from_be_bytes([nonce[0], nonce[1], nonce[2], nonce[3]]);
    filter.extend(match protocol {
        TCP => drop_unless_equal(BPF_LOAD_U8, TCP_FLAGS_OFFSET, TCP_SYN | TCP_ACK, TCP_SYN),
        UDP => drop_unless_equal(BPF_LOAD_U32, UDP_NONCE_OFFSET, ALL_BITS, nonce_start),
        _ => drop_unless_equal(BPF_LOAD_U32, RAW_NONCE_OFFSET, ALL_BITS, nonce_start),
    });
    filter.push(KEEP_PACKET);
    filter
}

/// Returns the instructions that drop a packet unless the bits `mask` of the value at `offset` equal `expected`.
fn drop_unless_equal(load_instruction: u16, offset: u32, mask: u32, expected: u32) -> [SockFilter; 4] {
    [
        SockFilter::new(load_instruction, 0, 0, offset),
        SockFilter::new(BPF_AND, 0, 0, mask),
        // If they are equal, skip one instruction.
        SockFilter::new(BPF_JUMP_IF_EQUAL, 1, 0, expected),
        DROP_PACKET,
    ]
}
