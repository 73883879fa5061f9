//! Probes on the wire.
//!
//! The receiving end listens with a raw socket, which gets a copy of what the firewall has let in and binds no port.
//! So it is never in the way of etcd or kubeadm, and works beside whatever holds the port already.

use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr, UdpSocket};

use joinwright_model::cni::Cni;
use joinwright_model::net::Family;
use joinwright_model::ports::{BGP, Traffic};
use socket2::{Domain, Protocol, SockFilter, Socket, Type};

use super::protocol::{Probe, Seen, Sent};
use crate::firewall::rules::ruleset::{TCP, UDP};
use crate::host::network::probe;
use crate::host::network::probe::Reach;

/// A VXLAN header for a network that nobody uses, so that a running tunnel drops the probe without complaint.
const PREFIX: [u8; 8] = [0x08, 0, 0, 0, 0xff, 0xff, 0xfe, 0];
/// Below a full packet, these show roughly where a path's limit lies.
const SIZES: [u32; 8] = [128, 576, 1280, 1400, 1450, 1500, 4000, 8900];
const MOST_SOURCES: usize = 32;
/// Ends a packet filter, and keeps that many bytes.
const RETURN: u16 = 0x06;

fn header_size(family: Family) -> u32 {
    if family == Family::V4 { 20 } else { 40 }
}

fn domain(family: Family) -> Domain {
    if family == Family::V4 {
        Domain::IPV4
    } else {
        Domain::IPV6
    }
}

/// The protocol and port.
fn parts(probe: Probe) -> (u8, Option<u16>) {
    probe
        .traffic
        .parts()
        .first()
        .map_or((0, None), |(protocol, ports)| (*protocol, ports.map(|ports| ports.0)))
}

fn raw_socket(probe: Probe) -> io::Result<Socket> {
    Socket::new(
        domain(probe.family),
        Type::RAW.nonblocking(),
        Some(Protocol::from(i32::from(parts(probe).0))),
    )
}

/// Keeps a busy node's other packets in the kernel.
fn filter(probe: Probe, nonce: &[u8; 16]) -> Vec<SockFilter> {
    // Classic BPF. X is where the transport header starts: an IPv6 raw socket starts there already.
    const LOAD_X: u16 = 0x01;
    const LOAD_X_WITH_HEADER_LENGTH: u16 = 0xb1;
    const LOAD_WORD: u16 = 0x40;
    const LOAD_HALF: u16 = 0x48;
    const LOAD_BYTE: u16 = 0x50;
    const AND: u16 = 0x54;
    const SKIP_IF_EQUAL: u16 = 0x15;
    let step = |code, value| SockFilter::new(code, 0, 0, value);
    let require = |load, at, mask, wanted| {
        [
            step(load, at),
            step(AND, mask),
            SockFilter::new(SKIP_IF_EQUAL, 1, 0, wanted),
            step(RETURN, 0),
        ]
    };
    let ((protocol, port), [a, b, c, d, ..]) = (parts(probe), *nonce);
    let mut program = vec![step(
        if probe.family == Family::V4 {
            LOAD_X_WITH_HEADER_LENGTH
        } else {
            LOAD_X
        },
        0,
    )];
    program.extend(
        port.into_iter()
            .flat_map(|port| require(LOAD_HALF, 2, u32::MAX, port.into())),
    );
    program.extend(match protocol {
        // SYN without ACK.
        TCP => require(LOAD_BYTE, 13, 0x12, 0x02),
        UDP => require(LOAD_WORD, 16, u32::MAX, u32::from_be_bytes([a, b, c, d])),
        _ => require(LOAD_WORD, 8, u32::MAX, u32::from_be_bytes([a, b, c, d])),
    });
    program.push(step(RETURN, u32::MAX));
    program
}

pub struct Watcher {
    /// A raw socket, in the type that has `recv_from`.
    socket: Option<UdpSocket>,
    nonce: [u8; 16],
    seen: Seen,
}

impl Watcher {
    pub fn start(probe: Probe, nonce: [u8; 16]) -> Self {
        let socket = raw_socket(probe).and_then(|mut socket| {
            socket.attach_filter(&filter(probe, &nonce))?;
            // What came before the filter was in place.
            while socket.read(&mut [0]).is_ok() {}
            Ok(UdpSocket::from(socket))
        });
        let error = socket
            .as_ref()
            .err()
            .map(|error| format!("cannot watch for it: {error}"));
        Self {
            socket: socket.ok(),
            nonce,
            seen: Seen {
                probe,
                error,
                sources: Default::default(),
                largest: 0,
            },
        }
    }

    pub fn seen(&mut self) -> Seen {
        let (mut packet, seen) = (vec![0; 1 << 16], &mut self.seen);
        let unseen_header = if seen.probe.family == Family::V4 {
            0
        } else {
            header_size(Family::V6)
        };
        // Bounded, because SYNs to a busy port may never stop.
        for _ in 0..4096 {
            let Some(Ok((length, from))) = self.socket.as_ref().map(|socket| socket.recv_from(&mut packet)) else {
                break;
            };
            if parts(seen.probe).0 == TCP {
                seen.sources
                    .extend((seen.sources.len() < MOST_SOURCES).then(|| from.ip()));
            } else if packet[..length.min(128)].windows(16).any(|bytes| bytes == self.nonce) {
                seen.largest = seen.largest.max(length as u32 + unseen_header);
            }
        }
        seen.clone()
    }
}

/// The source address and the MTU that the kernel has for this destination.
fn route(to: IpAddr, family: Family) -> io::Result<(IpAddr, u32)> {
    let socket = UdpSocket::from(Socket::new(domain(family), Type::DGRAM, None)?);
    socket.connect((to, 9))?;
    let mtu = if family == Family::V4 {
        rustix::net::sockopt::ip_mtu(&socket)
    } else {
        rustix::net::sockopt::ipv6_mtu(&socket)
    };
    Ok((socket.local_addr()?.ip(), mtu?.min(65_000)))
}

fn send_datagrams(probe: Probe, [from, to]: [IpAddr; 2], nonce: &[u8; 16], largest: u32) -> io::Result<()> {
    let (socket, port, headers) = match probe.traffic {
        Traffic::Udp(port) => (
            Socket::new(domain(probe.family), Type::DGRAM.nonblocking(), None)?,
            port,
            8,
        ),
        _ => (raw_socket(probe)?, 0, 0),
    };
    socket.bind(&SocketAddr::new(from, 0).into())?;
    for size in SIZES.into_iter().filter(|size| *size < largest).chain([largest]) {
        let mut payload = [&PREFIX[..], nonce].concat();
        payload.resize(
            size.saturating_sub(header_size(probe.family) + headers).max(24) as usize,
            0,
        );
        // This host's own firewall may refuse it, which the other end's silence shows as well.
        let _ = socket.send_to(&payload, &SocketAddr::new(to, port).into());
    }
    Ok(())
}

/// Sends a connection's first packet and ignores the answer, so that the program on the port never hears of it.
fn knock(family: Family, [from, to]: [IpAddr; 2], port: u16) -> io::Result<()> {
    let socket = Socket::new(domain(family), Type::STREAM.nonblocking(), None)?;
    socket.attach_filter(&[SockFilter::new(RETURN, 0, 0, 0)])?;
    socket.bind(&SocketAddr::new(from, 0).into())?;
    let _ = socket.connect(&SocketAddr::new(to, port).into());
    Ok(())
}

/// As the real traffic goes: tunnels and BGP from the node's address, and the rest from where the kernel chooses.
/// A tunnel's packets are as large as the path allows, unless the cluster file limits the pods' MTU.
pub async fn send(probe: Probe, ends: [IpAddr; 2], nonce: &[u8; 16], cni: Cni) -> Sent {
    let mut sent = Sent {
        probe,
        source: Some(ends[0]),
        reach: None,
        path_mtu: 0,
        largest: 0,
    };
    let Ok((chosen, path_mtu)) = route(ends[1], probe.family) else {
        return Sent {
            reach: Some(Reach::NoRoute),
            ..sent
        };
    };
    (sent.path_mtu, sent.largest) = (
        path_mtu,
        cni.largest_packet(probe.family).unwrap_or(path_mtu).min(path_mtu),
    );
    let outcome = match probe.traffic {
        Traffic::Tcp(BGP) => knock(probe.family, ends, BGP),
        Traffic::Tcp(port) => {
            return Sent {
                source: Some(chosen),
                reach: Some(probe::probe(SocketAddr::new(ends[1], port)).await),
                ..sent
            };
        }
        _ => send_datagrams(probe, ends, nonce, sent.largest),
    };
    Sent {
        reach: outcome.err().map(|error| Reach::Failed(error.to_string())),
        ..sent
    }
}
