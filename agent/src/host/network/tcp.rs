//! Resolves names, probes TCP ports and opens TCP connections. If a connection fails, it works out why.

use std::io::{self, IoSliceMut};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::time::Duration;

use joinwright_model::net::{Endpoint, Host};
use nix::errno::Errno;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, setsockopt, sockopt};
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpSocket, TcpStream, lookup_host};
use tokio::time::timeout;

use super::reachability::{CONNECT_TIMEOUT, Reachability};

const DNS_TIMEOUT: Duration = Duration::from_secs(6);
const MAX_RESOLVED_ADDRESSES: usize = 8;

// The ICMP type "destination unreachable", and its codes that routers use for a host that they cannot reach.
const ICMP_UNREACHABLE: u8 = 3;
const ICMP_NET_UNREACHABLE: u8 = 0;
const ICMP_HOST_UNREACHABLE: u8 = 1;
const ICMPV6_UNREACHABLE: u8 = 1;
const ICMPV6_NO_ROUTE: u8 = 0;
const ICMPV6_ADDRESS_UNREACHABLE: u8 = 3;

/// Returns the addresses of `endpoint`, or the reason why its name does not resolve.
pub async fn resolve(endpoint: &Endpoint) -> Result<Vec<SocketAddr>, String> {
    let name = match &endpoint.host {
        Host::Address(address) => return Ok(vec![SocketAddr::new(*address, endpoint.port)]),
        Host::Name(name) => name.as_str(),
    };
    match timeout(DNS_TIMEOUT, lookup_host((name, endpoint.port))).await {
        Ok(Ok(addresses)) => Ok(addresses.take(MAX_RESOLVED_ADDRESSES).collect()),
        Ok(Err(error)) => {
            let message = error.to_string();
            let reason = message.trim_start_matches("failed to lookup address information: ");
            Err(reason.to_owned())
        }
        Err(_elapsed) => Err("the name servers do not answer".to_owned()),
    }
}

/// Tests whether `target` answers a SYN, without completing the connection.
///
/// A reset is sent in place of the handshake's last ACK, so the program on the port never sees the connection.
/// Otherwise a TLS server would log each probe as a failed handshake.
pub async fn probe(target: SocketAddr) -> Reachability {
    // The probe gets its own thread, so that other tasks cannot delay the reset.
    match tokio::task::spawn_blocking(move || connect_and_reset(target)).await {
        Ok(Ok(reachability)) => reachability,
        Ok(Err(error)) => Reachability::Failed(error.to_string()),
        Err(task_error) => Reachability::Failed(io::Error::from(task_error).to_string()),
    }
}

fn connect_and_reset(target: SocketAddr) -> io::Result<Reachability> {
    let socket = new_socket(target)?;
    // Hold back the handshake's last ACK: without quick ACKs, Linux delays it by 200 ms to send it with the first data.
    socket.set_tcp_quickack(false)?;
    // With a linger time of zero, closing the socket sends a reset.
    socket.set_linger(Some(Duration::ZERO))?;
    match socket.connect_timeout(&target.into(), CONNECT_TIMEOUT) {
        Ok(()) => Ok(Reachability::Open),
        Err(error) => Ok(classify_failure(&socket, target, &error)),
    }
}

/// Opens a TCP connection to `target`, from the address `source` if one is given.
///
/// `max_segment_size` (the MSS) limits how much data both ends put in one packet.
pub async fn connect(
    source: Option<IpAddr>,
    target: SocketAddr,
    max_segment_size: Option<u32>,
) -> Result<TcpStream, Reachability> {
    let local_failure = |error: io::Error| Reachability::Failed(error.to_string());
    let socket = new_nonblocking_socket(source, target, max_segment_size).map_err(local_failure)?;
    // tokio gets a clone, because the socket's error queue is still needed after a failure.
    let tokio_socket = TcpSocket::from_std_stream(socket.try_clone().map_err(local_failure)?.into());

    let error = match timeout(CONNECT_TIMEOUT, tokio_socket.connect(target)).await {
        Ok(Ok(stream)) => return Ok(stream),
        Ok(Err(error)) => error,
        Err(elapsed) => elapsed.into(),
    };
    Err(classify_failure(&socket, target, &error))
}

fn new_nonblocking_socket(
    source: Option<IpAddr>,
    target: SocketAddr,
    max_segment_size: Option<u32>,
) -> io::Result<Socket> {
    let socket = new_socket(target)?;
    socket.set_nonblocking(true)?;
    if let Some(source) = source {
        socket.bind(&SocketAddr::new(source, 0).into())?;
    }
    if let Some(size) = max_segment_size {
        socket.set_tcp_mss(size)?;
    }
    Ok(socket)
}

/// Creates a TCP socket that keeps ICMP errors in its error queue.
///
/// A TCP reset and an ICMP "port unreachable" give the same errno, so only the error queue tells them apart.
fn new_socket(target: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(target), Type::STREAM, None)?;
    match target {
        SocketAddr::V4(_) => setsockopt(&socket, sockopt::Ipv4RecvErr, &true)?,
        SocketAddr::V6(_) => setsockopt(&socket, sockopt::Ipv6RecvErr, &true)?,
    }
    Ok(socket)
}

/// Works out why connecting `socket` failed: from the ICMP error if one came back, and otherwise from `error`.
fn classify_failure(socket: &Socket, target: SocketAddr, error: &io::Error) -> Reachability {
    if let Some(icmp_error) = IcmpUnreachable::read(socket) {
        return icmp_error.classify(target.ip());
    }
    if error.kind() == io::ErrorKind::TimedOut {
        return Reachability::Filtered;
    }
    match error.raw_os_error().map(Errno::from_raw) {
        Some(Errno::ECONNREFUSED) => Reachability::Refused,
        Some(Errno::EHOSTUNREACH) => Reachability::HostDown,
        Some(Errno::ENETUNREACH | Errno::EINVAL | Errno::EADDRNOTAVAIL) => Reachability::NoRoute,
        Some(Errno::EACCES | Errno::EPERM) => Reachability::Rejected(None),
        _ => Reachability::Failed(error.to_string()),
    }
}

/// An ICMP or ICMPv6 "destination unreachable" error.
struct IcmpUnreachable {
    sender: Option<IpAddr>,
    /// Whether the code says that the host is unreachable, and not, for example, that the port is prohibited.
    ///
    /// "No route" counts too: where each host announces its own route, a router has none for a host that is off.
    is_host_unreachable: bool,
}

impl IcmpUnreachable {
    /// Takes the first entry from the socket's error queue, if it is such an error.
    fn read(socket: &Socket) -> Option<Self> {
        let mut data = [0; 128];
        let mut buffers = [IoSliceMut::new(&mut data)];
        let mut control = vec![0; 256];
        let flags = MsgFlags::MSG_ERRQUEUE | MsgFlags::MSG_DONTWAIT;
        let entry = recvmsg::<SockaddrStorage>(socket.as_raw_fd(), &mut buffers, Some(&mut control), flags).ok()?;
        entry.cmsgs().ok()?.find_map(Self::from_control_message)
    }

    fn from_control_message(message: ControlMessageOwned) -> Option<Self> {
        match message {
            ControlMessageOwned::Ipv4RecvErr(error, sender) if error.ee_type == ICMP_UNREACHABLE => Some(Self {
                sender: sender.map(|sender| IpAddr::from(sender.sin_addr.s_addr.to_ne_bytes())),
                is_host_unreachable: matches!(error.ee_code, ICMP_NET_UNREACHABLE | ICMP_HOST_UNREACHABLE),
            }),
            ControlMessageOwned::Ipv6RecvErr(error, sender) if error.ee_type == ICMPV6_UNREACHABLE => Some(Self {
                sender: sender.map(|sender| IpAddr::from(sender.sin6_addr.s6_addr)),
                is_host_unreachable: matches!(error.ee_code, ICMPV6_NO_ROUTE | ICMPV6_ADDRESS_UNREACHABLE),
            }),
            _ => None,
        }
    }

    fn classify(&self, target: IpAddr) -> Reachability {
        // If the target itself sent the error, it is up, and its firewall rejected the connection.
        if self.is_host_unreachable && self.sender != Some(target) {
            Reachability::HostDown
        } else {
            Reachability::Rejected(self.sender)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::block_on;

    #[test]
    fn a_port_with_a_listener_is_open_and_one_without_is_refused() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        assert_eq!(
            block_on(probe(listener.local_addr().unwrap())).unwrap(),
            Reachability::Open
        );

        let bound_only = TcpSocket::new_v4().unwrap();
        bound_only.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        assert_eq!(
            block_on(probe(bound_only.local_addr().unwrap())).unwrap(),
            Reachability::Refused
        );
    }

    #[test]
    fn the_program_on_the_port_never_sees_a_probe() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        assert_eq!(block_on(probe(address)).unwrap(), Reachability::Open);

        let client = std::net::TcpStream::connect(address).unwrap();
        let (_, first_accepted) = listener.accept().unwrap();
        assert_eq!(first_accepted, client.local_addr().unwrap());
    }
}
