//! What becomes of a TCP connection attempt.

use std::fmt;
use std::io::{self, IoSliceMut};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::time::Duration;

use joinwright_model::net::{Endpoint, Host};
use nix::errno::Errno;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, setsockopt, sockopt};
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;

/// Long enough for two more SYNs, and for the kernel to give up on ARP, which takes three seconds.
pub const PATIENCE: Duration = Duration::from_secs(4);

/// Agents send it to each other.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reach {
    Open,
    /// A reset came back: the path is open, and nothing listens.
    Refused,
    /// A firewall at this address answered with an ICMP error.
    Rejected(Option<IpAddr>),
    Filtered,
    /// Nobody answers for the address on its own link, or a router knows no way to it.
    HostDown,
    NoRoute,
    Failed(String),
}

impl Reach {
    pub fn is_blocked(&self) -> bool {
        matches!(self, Self::Rejected(_) | Self::Filtered | Self::NoRoute)
    }
}

impl fmt::Display for Reach {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Open => write!(formatter, "open"),
            Self::Refused => write!(formatter, "refused: the host answers, and nothing listens on the port"),
            Self::Rejected(Some(by)) => write!(formatter, "filtered: a firewall at {by} rejects it"),
            Self::Rejected(None) => write!(formatter, "filtered: a firewall rejects it"),
            Self::Filtered => write!(formatter, "filtered: no answer in {} s", PATIENCE.as_secs()),
            Self::HostDown => write!(formatter, "down: no host answers at that address"),
            Self::NoRoute => write!(formatter, "unreachable: there is no route to it"),
            Self::Failed(why) => write!(formatter, "not tried: {why}"),
        }
    }
}

pub async fn resolve(endpoint: &Endpoint) -> Result<Vec<SocketAddr>, String> {
    let name = match &endpoint.host {
        Host::Address(address) => return Ok(vec![SocketAddr::new(*address, endpoint.port)]),
        Host::Name(name) => name.as_str(),
    };
    match timeout(Duration::from_secs(6), tokio::net::lookup_host((name, endpoint.port))).await {
        Ok(Ok(addresses)) => Ok(addresses.take(8).collect()),
        Ok(Err(error)) => Err(error
            .to_string()
            .trim_start_matches("failed to lookup address information: ")
            .to_owned()),
        Err(_) => Err("the name servers do not answer".to_owned()),
    }
}

/// Whether the port answers a SYN. The handshake is reset in place of its last ACK, so the program on the port never
/// sees a connection. A TLS server would log each one that closes without a word.
pub async fn probe(target: SocketAddr) -> Reach {
    // On a thread of its own, so that no other work delays the reset.
    let probed = tokio::task::spawn_blocking(move || half_open(target)).await;
    probed
        .unwrap_or_else(|error| Err(error.into()))
        .unwrap_or_else(|error| Reach::Failed(error.to_string()))
}

fn half_open(target: SocketAddr) -> io::Result<Reach> {
    let socket = new_socket(target)?;
    // Linux then holds the last ACK back for 200 ms, to send it with the first data.
    socket.set_tcp_quickack(false)?;
    // Closing then sends a reset.
    socket.set_linger(Some(Duration::ZERO))?;
    match socket.connect_timeout(&target.into(), PATIENCE) {
        Ok(()) => Ok(Reach::Open),
        Err(error) => why_not_open(&socket, target, error),
    }
}

/// `largest_segment` limits what both ends put in one packet.
pub async fn open(
    source: Option<IpAddr>,
    target: SocketAddr,
    largest_segment: Option<u32>,
) -> Result<TcpStream, Reach> {
    connect(source, target, largest_segment)
        .await
        .unwrap_or_else(|error| Err(Reach::Failed(error.to_string())))
}

async fn connect(
    source: Option<IpAddr>,
    target: SocketAddr,
    largest_segment: Option<u32>,
) -> io::Result<Result<TcpStream, Reach>> {
    let socket = new_socket(target)?;
    socket.set_nonblocking(true)?;
    if let Some(source) = source {
        socket.bind(&SocketAddr::new(source, 0).into())?;
    }
    if let Some(size) = largest_segment {
        socket.set_tcp_mss(size)?;
    }
    let connecting = TcpSocket::from_std_stream(socket.try_clone()?.into()).connect(target);
    match timeout(PATIENCE, connecting)
        .await
        .unwrap_or_else(|elapsed| Err(elapsed.into()))
    {
        Ok(stream) => Ok(Ok(stream)),
        Err(error) => why_not_open(&socket, target, error).map(Err),
    }
}

fn new_socket(target: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(target), Type::STREAM, None)?;
    // A reset and an ICMP "port unreachable" give the same errno. Only the error queue tells them apart.
    match target {
        SocketAddr::V4(_) => setsockopt(&socket, sockopt::Ipv4RecvErr, &true)?,
        SocketAddr::V6(_) => setsockopt(&socket, sockopt::Ipv6RecvErr, &true)?,
    }
    Ok(socket)
}

/// Returns `error` if it says nothing about the path.
fn why_not_open(socket: &Socket, target: SocketAddr, error: io::Error) -> io::Result<Reach> {
    if let Some(reach) = icmp_verdict(socket, target.ip()) {
        return Ok(reach);
    }
    match error.raw_os_error().map(Errno::from_raw) {
        _ if error.kind() == io::ErrorKind::TimedOut => Ok(Reach::Filtered),
        Some(Errno::ECONNREFUSED) => Ok(Reach::Refused),
        Some(Errno::EHOSTUNREACH) => Ok(Reach::HostDown),
        Some(Errno::ENETUNREACH | Errno::EINVAL | Errno::EADDRNOTAVAIL) => Ok(Reach::NoRoute),
        Some(Errno::EACCES | Errno::EPERM) => Ok(Reach::Rejected(None)),
        _ => Err(error),
    }
}

fn icmp_verdict(socket: &Socket, target: IpAddr) -> Option<Reach> {
    let (mut data, mut control) = ([0; 128], vec![0; 256]);
    let mut buffers = [IoSliceMut::new(&mut data)];
    let flags = MsgFlags::MSG_ERRQUEUE | MsgFlags::MSG_DONTWAIT;
    let message = recvmsg::<SockaddrStorage>(socket.as_raw_fd(), &mut buffers, Some(&mut control), flags).ok()?;
    let (code, sender, no_route, no_host) = message.cmsgs().ok()?.find_map(|message| match message {
        ControlMessageOwned::Ipv4RecvErr(error, from) if error.ee_type == 3 => Some((
            error.ee_code,
            from.map(|from| IpAddr::from(from.sin_addr.s_addr.to_ne_bytes())),
            0,
            1,
        )),
        ControlMessageOwned::Ipv6RecvErr(error, from) if error.ee_type == 1 => Some((
            error.ee_code,
            from.map(|from| IpAddr::from(from.sin6_addr.s6_addr)),
            0,
            3,
        )),
        _ => None,
    })?;
    // A host that says of itself that it is unreachable is up, and its firewall speaks.
    Some(match code {
        _ if sender == Some(target) => Reach::Rejected(sender),
        // Where each host announces its own route, a router has none for a host that is off.
        _ if code == no_route || code == no_host => Reach::HostDown,
        _ => Reach::Rejected(sender),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::block_on;

    #[test]
    fn a_listener_is_open_and_a_bare_port_is_refused() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let bound = TcpSocket::new_v4().unwrap();
        bound.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        assert_eq!(block_on(probe(listener.local_addr().unwrap())).unwrap(), Reach::Open);
        assert_eq!(block_on(probe(bound.local_addr().unwrap())).unwrap(), Reach::Refused);
    }

    #[test]
    fn the_program_on_the_port_never_sees_a_probe() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        assert_eq!(block_on(probe(address)).unwrap(), Reach::Open);
        let client = std::net::TcpStream::connect(address).unwrap();
        assert_eq!(listener.accept().unwrap().1, client.local_addr().unwrap());
    }
}
