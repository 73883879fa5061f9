//! Asks the link who has an address, with ARP or IPv6's neighbour discovery.
//!
//! The kernel's neighbour table keeps only one answer for each address. This collects them all.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddrV6};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::ifaddrs::getifaddrs;
use nix::sys::socket::{LinkAddr, bind};
use socket2::{Domain, Protocol, SockFilter, Socket, Type};

/// How long answers are collected after each round of requests.
const ROUND_TIME: Duration = Duration::from_millis(50);
/// More rounds are needed only while an address has no answer.
const MAX_ROUNDS: usize = 6;

const ETHERTYPE_ARP: u16 = 0x0806;
/// The start of an ARP packet for IPv4 over Ethernet: the two types, and the lengths of their addresses.
const ARP_HEADER: [u8; 6] = [0, 1, 0x08, 0, 6, 4];
const ARP_REQUEST: [u8; 2] = [0, 1];
const ARP_REPLY: [u8; 2] = [0, 2];
const ETHERNET_HEADER_BYTES: usize = 14;

const ETHERTYPE_IPV6: u16 = 0x86dd;
const NEXT_HEADER_OFFSET: usize = ETHERNET_HEADER_BYTES + 6;
const ICMPV6: u8 = 58;
const ICMPV6_OFFSET: usize = ETHERNET_HEADER_BYTES + 40;
const NEIGHBOUR_SOLICITATION: u8 = 135;
const NEIGHBOUR_ADVERTISEMENT: u8 = 136;
/// The type and the length, in units of 8 bytes, of the options that carry a MAC address.
const SOURCE_MAC_OPTION: [u8; 2] = [1, 1];
const TARGET_MAC_OPTION: [u8; 2] = [2, 1];
/// Hosts ignore neighbour discovery with any other hop limit.
const HOP_LIMIT: u32 = 255;

/// A classic BPF program that keeps a busy node's other traffic out of the socket. It loads the byte that would be the
/// ICMPv6 type, compares it, and returns either the whole packet or nothing.
const ONLY_ADVERTISEMENTS: [SockFilter; 4] = [
    SockFilter::new(0x30, 0, 0, ICMPV6_OFFSET as u32),
    SockFilter::new(0x15, 0, 1, NEIGHBOUR_ADVERTISEMENT as u32),
    SockFilter::new(0x06, 0, 0, u32::MAX),
    SockFilter::new(0x06, 0, 0, 0),
];

pub type Mac = [u8; 6];
/// The MAC addresses that have answered for each IP address.
pub type Answers = BTreeMap<IpAddr, BTreeSet<Mac>>;

/// Asks on `interface` for each of `targets`, which are of the family of `own_address`.
///
/// It ends early once every address in `awaited` has an answer.
pub fn ask(interface: &str, own_address: IpAddr, targets: &[IpAddr], awaited: &[IpAddr]) -> Result<Answers> {
    let link = find_link(interface)?;
    let own_mac = link.addr().with_context(|| format!("{interface} has no MAC address"))?;
    let cannot_ask = || format!("cannot ask the other hosts on {interface}");
    let mut socket = open_packet_socket(&link, own_address).with_context(cannot_ask)?;

    let mut answers = Answers::new();
    for _ in 0..MAX_ROUNDS {
        for &target in targets {
            send_request(&socket, &link, own_mac, own_address, target).with_context(cannot_ask)?;
        }
        let end = Instant::now() + ROUND_TIME;
        let mut packet = [0; 128];
        while Instant::now() < end {
            let Ok(length) = socket.read(&mut packet) else { continue };
            let answer = match own_address {
                IpAddr::V4(_) => parse_arp_reply(&packet[..length]),
                IpAddr::V6(_) => parse_advertisement(&packet[..length]),
            };
            if let Some((address, mac)) = answer.filter(|(address, _)| targets.contains(address)) {
                answers.entry(address).or_default().insert(mac);
            }
        }
        if awaited.iter().all(|address| answers.contains_key(address)) {
            break;
        }
    }
    Ok(answers)
}

fn find_link(interface: &str) -> Result<LinkAddr> {
    let entries = getifaddrs()?.filter(|entry| entry.interface_name == interface);
    let mut links = entries.filter_map(|entry| entry.address?.as_link_addr().copied());
    links
        .find(|link| link.hatype() == nix::libc::ARPHRD_ETHER)
        .with_context(|| format!("{interface} is not an Ethernet interface"))
}

/// Opens a socket that gets the answers before the firewall does, which drops those from one of this host's addresses.
fn open_packet_socket(link: &LinkAddr, own_address: IpAddr) -> io::Result<Socket> {
    let ethertype = if own_address.is_ipv4() {
        ETHERTYPE_ARP
    } else {
        ETHERTYPE_IPV6
    };
    let socket = Socket::new(Domain::PACKET, Type::RAW, Some(i32::from(ethertype.to_be()).into()))?;
    if own_address.is_ipv6() {
        socket.attach_filter(&ONLY_ADVERTISEMENTS)?;
    }
    bind(socket.as_raw_fd(), link)?;
    socket.set_read_timeout(Some(ROUND_TIME / 5))?;
    Ok(socket)
}

fn send_request(
    socket: &Socket,
    link: &LinkAddr,
    own_mac: Mac,
    own_address: IpAddr,
    target: IpAddr,
) -> io::Result<usize> {
    match (own_address, target) {
        (IpAddr::V4(own_address), IpAddr::V4(target)) => {
            let broadcast = [0xff; 6];
            let unknown_mac = [0; 6];
            #[rustfmt::skip]
            let frame: [&[u8]; 9] = [
                &broadcast, &own_mac, &ETHERTYPE_ARP.to_be_bytes(),
                &ARP_HEADER, &ARP_REQUEST, &own_mac, &own_address.octets(), &unknown_mac, &target.octets(),
            ];
            socket.send(&frame.concat())
        }
        (_, IpAddr::V6(target)) => {
            // The kernel fills in the checksum.
            let header = [NEIGHBOUR_SOLICITATION, 0, 0, 0, 0, 0, 0, 0];
            let packet: [&[u8]; 4] = [&header, &target.octets(), &SOURCE_MAC_OPTION, &own_mac];
            let [.., high, low] = target.segments();
            let solicited_node_group = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00 | high, low);
            let destination = SocketAddrV6::new(solicited_node_group, 0, 0, link.ifindex() as u32);
            let icmp_socket = Socket::new(Domain::IPV6, Type::RAW, Some(Protocol::ICMPV6))?;
            icmp_socket.set_multicast_hops_v6(HOP_LIMIT)?;
            icmp_socket.set_multicast_loop_v6(false)?;
            icmp_socket.send_to(&packet.concat(), &destination.into())
        }
        (IpAddr::V6(_), IpAddr::V4(_)) => Err(io::ErrorKind::InvalidInput.into()),
    }
}

fn parse_arp_reply(frame: &[u8]) -> Option<(IpAddr, Mac)> {
    let fields = frame
        .get(ETHERNET_HEADER_BYTES..)?
        .strip_prefix(&ARP_HEADER)?
        .strip_prefix(&ARP_REPLY)?;
    let (mac, rest) = fields.split_first_chunk::<6>()?;
    Some((Ipv4Addr::from(*rest.first_chunk::<4>()?).into(), *mac))
}

fn parse_advertisement(frame: &[u8]) -> Option<(IpAddr, Mac)> {
    if frame.get(NEXT_HEADER_OFFSET) != Some(&ICMPV6) {
        return None;
    }
    let packet = frame.get(ICMPV6_OFFSET..)?;
    let ([NEIGHBOUR_ADVERTISEMENT, ..], fields) = packet.split_first_chunk::<8>()? else {
        return None;
    };
    let (target, options) = fields.split_first_chunk::<16>()?;
    let mac = options.strip_prefix(&TARGET_MAC_OPTION)?.first_chunk::<6>()?;
    Some((Ipv6Addr::from(*target).into(), *mac))
}
