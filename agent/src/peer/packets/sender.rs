//! Sends the test packets of one probe, in the way that the real traffic would travel.
//!
//! A probe tests whether one port or IP protocol is open to another node. Its datagrams carry a nonce, by which the
//! receiving agent recognises them.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};

use joinwright_model::cni::Cni;
use joinwright_model::net::Family;
use joinwright_model::ports::{BGP, Traffic};
use socket2::{Socket, Type};

use super::socket::{DROP_PACKET, PAYLOAD_PREFIX, UDP_HEADER_BYTES, ip_header_bytes, open_raw_socket, socket_domain};
use crate::host::network::reachability::Reachability;
use crate::host::network::tcp;
use crate::peer::protocol::{Probe, SentProbe};

/// The sizes of the datagrams that are sent before the largest one. They show roughly where a path's size limit is.
const SMALLER_PACKET_SIZES: [u32; 8] = [128, 576, 1280, 1400, 1450, 1500, 4000, 8900];
/// Keeps a packet below IP's size limit, even on an interface such as loopback.
const MAX_MTU: u32 = 65_000;

/// The two ends of a probe.
#[derive(Clone, Copy)]
pub struct ProbeAddresses {
    /// This node's address.
    pub source: IpAddr,
    pub destination: IpAddr,
}

/// Sends one probe, and reports what was sent.
///
/// The source address is that of the real traffic: the node's address for tunnels and BGP, and the kernel's choice for
/// other TCP connections. The largest tunnel packet has the size of the path's MTU. If the cluster file sets the pods'
/// MTU, the packet is also limited to that plus the tunnel's headers.
pub async fn send_probe(probe: Probe, addresses: ProbeAddresses, nonce: &[u8; 16], cni: Cni) -> SentProbe {
    let mut sent = SentProbe {
        probe,
        source: Some(addresses.source),
        reachability: None,
        path_mtu: 0,
        largest_packet: 0,
    };
    let Ok(route) = look_up_route(addresses.destination, probe.family) else {
        sent.reachability = Some(Reachability::NoRoute);
        return sent;
    };
    sent.path_mtu = route.mtu;
    sent.largest_packet = cni.required_node_mtu(probe.family).unwrap_or(route.mtu).min(route.mtu);

    let result = match probe.traffic {
        // BGP gets only a SYN, because a completed connection would restart a running BGP session.
        Traffic::Tcp(BGP) => send_syn_only(probe.family, addresses, BGP),
        Traffic::Tcp(port) => {
            sent.source = Some(route.source);
            sent.reachability = Some(tcp::probe(SocketAddr::new(addresses.destination, port)).await);
            return sent;
        }
        _ => send_datagrams(probe, addresses, nonce, sent.largest_packet),
    };
    if let Err(error) = result {
        sent.reachability = Some(Reachability::Failed(error.to_string()));
    }
    sent
}

/// The source address and the MTU that the kernel uses for a destination.
struct KernelRoute {
    source: IpAddr,
    mtu: u32,
}

fn look_up_route(destination: IpAddr, family: Family) -> io::Result<KernelRoute> {
    const DISCARD_PORT: u16 = 9;

    // Connecting a UDP socket selects a route, and sends nothing.
    let socket = UdpSocket::from(Socket::new(socket_domain(family), Type::DGRAM, None)?);
    socket.connect((destination, DISCARD_PORT))?;
    let mtu = match family {
        Family::V4 => rustix::net::sockopt::ip_mtu(&socket),
        Family::V6 => rustix::net::sockopt::ipv6_mtu(&socket),
    };
    Ok(KernelRoute {
        source: socket.local_addr()?.ip(),
        mtu: mtu?.min(MAX_MTU),
    })
}

/// Sends UDP or raw IP packets with the nonce, in growing sizes up to `largest_size`. Sizes include all headers.
fn send_datagrams(probe: Probe, addresses: ProbeAddresses, nonce: &[u8; 16], largest_size: u32) -> io::Result<()> {
    let mut header_bytes = ip_header_bytes(probe.family);
    let mut destination = SocketAddr::new(addresses.destination, 0);
    let socket = if let Traffic::Udp(port) = probe.traffic {
        header_bytes += UDP_HEADER_BYTES;
        destination.set_port(port);
        Socket::new(socket_domain(probe.family), Type::DGRAM.nonblocking(), None)?
    } else {
        open_raw_socket(probe)?
    };
    socket.bind(&SocketAddr::new(addresses.source, 0).into())?;

    let smaller_sizes = SMALLER_PACKET_SIZES.into_iter().filter(|size| *size < largest_size);
    for size in smaller_sizes.chain([largest_size]) {
        let payload = build_payload(nonce, size.saturating_sub(header_bytes) as usize);
        // This host's own firewall may refuse the packet. The receiver's report shows that too, as nothing arrives.
        let _ = socket.send_to(&payload, &destination.into());
    }
    Ok(())
}

/// Returns the prefix and the nonce, padded with zeros to at least `length` bytes.
fn build_payload(nonce: &[u8; 16], length: usize) -> Vec<u8> {
    let mut payload = [&PAYLOAD_PREFIX[..], nonce].concat();
    payload.resize(length.max(payload.len()), 0);
    payload
}

/// Sends a TCP SYN and drops the answer, so that the program on the port never sees a connection.
fn send_syn_only(family: Family, addresses: ProbeAddresses, port: u16) -> io::Result<()> {
    let socket = Socket::new(socket_domain(family), Type::STREAM.nonblocking(), None)?;
    socket.attach_filter(&[DROP_PACKET])?;
    socket.bind(&SocketAddr::new(addresses.source, 0).into())?;
    let _ = socket.connect(&SocketAddr::new(addresses.destination, port).into());
    Ok(())
}
