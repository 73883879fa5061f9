//! Reads the host's network interfaces, their addresses, and its routes.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;

use anyhow::{Context, Result};
use ipnet::IpNet;
use joinwright_model::net::describe_unusable_address;
use nix::ifaddrs::{self, getifaddrs};
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;

use crate::host::files;

// Flags from linux/route.h, linux/ipv6_route.h and linux/if_addr.h.
const RTF_REJECT: u32 = 0x200;
const RTF_ADDRCONF: u32 = 0x4_0000;
const RTF_LOCAL_OR_ANYCAST: u32 = 0x8010_0000;
const IFA_F_TEMPORARY: u32 = 0x1;
const IFA_F_DADFAILED: u32 = 0x8;

const MAX_DESCRIBED_ADDRESSES: usize = 20;

/// The host's network interfaces (links), with their addresses and routes.
#[derive(Debug, Clone, Default)]
pub struct Links {
    /// The names of all interfaces, sorted.
    pub interfaces: Vec<String>,
    /// The names of the interfaces that are bridges.
    pub bridges: Vec<String>,
    /// The MAC address of each interface that has one, in hex without colons, by the interface's name.
    pub macs: BTreeMap<String, String>,
    pub addresses: Vec<InterfaceAddress>,
    pub routes: Vec<Route>,
}

/// An IP address of one of the host's interfaces.
#[derive(Debug, Clone)]
pub struct InterfaceAddress {
    pub interface: String,
    /// The address, with its prefix length.
    pub net: IpNet,
    /// Whether the interface is up.
    pub is_up: bool,
    /// Whether IPv6 duplicate address detection found that another host uses the address.
    pub is_duplicate: bool,
    /// Whether this is an IPv6 privacy address, which is replaced after some hours.
    pub is_temporary: bool,
}

/// An entry of the kernel's routing table.
#[derive(Debug, Clone)]
pub struct Route {
    pub destination: IpNet,
    pub gateway: Option<IpAddr>,
    pub interface: String,
    /// Whether this is a blackhole or unreachable route.
    pub discards_packets: bool,
    /// Whether the kernel learnt the route from an IPv6 router advertisement.
    pub is_from_router_advertisement: bool,
}

impl fmt::Display for Route {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.discards_packets {
            return write!(formatter, "{} (discarded)", self.destination);
        }
        match self.gateway {
            Some(gateway) => write!(formatter, "{} via {gateway} on {}", self.destination, self.interface),
            None => write!(formatter, "{} on {}", self.destination, self.interface),
        }
    }
}

impl Links {
    /// Reads the current state from the kernel.
    pub fn read() -> Result<Self> {
        let ipv6_flags = BTreeMap::from_iter(read_proc_table("/proc/net/if_inet6", parse_ipv6_flags)?);

        let mut links = Self::default();
        for entry in getifaddrs().context("cannot list the network interfaces")? {
            links.add_entry(&entry, &ipv6_flags);
        }
        links.interfaces.sort();
        links.interfaces.dedup();
        links.bridges = links
            .interfaces
            .iter()
            .filter(|name| is_bridge(name))
            .cloned()
            .collect();

        let ipv4_routes = read_proc_table("/proc/net/route", parse_ipv4_route)?;
        let ipv6_routes = read_proc_table("/proc/net/ipv6_route", parse_ipv6_route)?;
        links.routes = [ipv4_routes, ipv6_routes].concat();
        Ok(links)
    }

    /// Adds one entry from `getifaddrs`, which has one IP address or the MAC address of an interface.
    fn add_entry(&mut self, entry: &ifaddrs::InterfaceAddress, ipv6_flags: &BTreeMap<IpAddr, u32>) {
        // For an IPv4 address, the name may include a label, as in `eth0:1`.
        let interface = entry.interface_name.split(':').next().unwrap_or_default();

        if let Some(net) = address_with_prefix(entry) {
            let flags = ipv6_flags.get(&net.addr()).copied().unwrap_or_default();
            self.addresses.push(InterfaceAddress {
                interface: interface.to_owned(),
                net,
                is_up: entry.flags.contains(InterfaceFlags::IFF_UP),
                is_duplicate: flags & IFA_F_DADFAILED != 0,
                is_temporary: flags & IFA_F_TEMPORARY != 0,
            });
        }
        if let Some(mac) = mac_address(entry) {
            self.macs.insert(interface.to_owned(), hex::encode(mac));
        }
        self.interfaces.push(interface.to_owned());
    }

    /// Finds `address` among the host's addresses.
    pub fn find_address(&self, address: IpAddr) -> Option<&InterfaceAddress> {
        self.addresses.iter().find(|local| local.net.addr() == address)
    }

    /// Describes the first few addresses that other hosts could reach, each as in "198.51.100.11 on eth0".
    pub fn describe_addresses(&self) -> Vec<String> {
        self.addresses
            .iter()
            .filter(|address| describe_unusable_address(address.net.addr()).is_none())
            .take(MAX_DESCRIBED_ADDRESSES)
            .map(|address| format!("{} on {}", address.net.addr(), address.interface))
            .collect()
    }

    /// Returns the most specific route to `address`, ignoring routes that discard packets.
    pub fn route_to(&self, address: IpAddr) -> Option<&Route> {
        self.routes
            .iter()
            // Of equally specific routes, the first counts, and `max_by_key` returns the last.
            .rev()
            .filter(|route| !route.discards_packets && route.destination.contains(&address))
            .max_by_key(|route| route.destination.prefix_len())
    }

    /// Returns the default routes of both IP families, ignoring routes that discard packets.
    pub fn default_routes(&self) -> impl Iterator<Item = &Route> {
        self.routes
            .iter()
            .filter(|route| route.destination.prefix_len() == 0 && !route.discards_packets)
    }
}

fn is_bridge(interface: &str) -> bool {
    Path::new(&format!("/sys/class/net/{interface}/bridge")).exists()
}

fn address_with_prefix(entry: &ifaddrs::InterfaceAddress) -> Option<IpNet> {
    let address = to_ip_address(entry.address?)?;
    let netmask = to_ip_address(entry.netmask?)?;
    IpNet::with_netmask(address, netmask).ok()
}

fn to_ip_address(address: SockaddrStorage) -> Option<IpAddr> {
    if let Some(ipv4) = address.as_sockaddr_in() {
        return Some(ipv4.ip().into());
    }
    Some(address.as_sockaddr_in6()?.ip().into())
}

/// Returns the entry's MAC address, if it has one and the interface supports broadcast, as Ethernet does.
fn mac_address(entry: &ifaddrs::InterfaceAddress) -> Option<[u8; 6]> {
    let mac = entry.address?.as_link_addr()?.addr()?;
    if mac == [0; 6] || !entry.flags.contains(InterfaceFlags::IFF_BROADCAST) {
        return None;
    }
    Some(mac)
}

/// Reads a file in /proc/net, and returns what `parse_line` accepts. A file that does not exist counts as empty.
fn read_proc_table<T>(path: &str, parse_line: fn(&str) -> Option<T>) -> Result<Vec<T>> {
    let file = files::read_text(path)?.unwrap_or_default();
    Ok(file.text.lines().filter_map(parse_line).collect())
}

/// Parses a line of /proc/net/if_inet6, and returns its address and flags.
fn parse_ipv6_flags(line: &str) -> Option<(IpAddr, u32)> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let &[address, _, _, _, flags, ..] = fields.as_slice() else {
        return None;
    };
    Some((parse_hex_ipv6(address)?.into(), parse_hex(flags)?))
}

/// Parses a line of /proc/net/route.
fn parse_ipv4_route(line: &str) -> Option<Route> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let &[interface, destination, gateway, flags, _, _, _, netmask, ..] = fields.as_slice() else {
        return None;
    };
    let destination = parse_hex_ipv4(destination)?;
    let netmask = parse_hex_ipv4(netmask)?;
    let gateway = parse_hex_ipv4(gateway).filter(|gateway| !gateway.is_unspecified());
    Some(Route {
        destination: IpNet::with_netmask(destination.into(), netmask.into()).ok()?,
        gateway: gateway.map(IpAddr::from),
        interface: interface.to_owned(),
        discards_packets: interface == "*" || parse_hex(flags)? & RTF_REJECT != 0,
        is_from_router_advertisement: false,
    })
}

/// Parses a line of /proc/net/ipv6_route. Returns `None` for the routes to the host's own and anycast addresses.
fn parse_ipv6_route(line: &str) -> Option<Route> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let &[destination, prefix_length, _, _, gateway, _, _, _, flags, interface] = fields.as_slice() else {
        return None;
    };
    let flags = parse_hex(flags)?;
    if flags & RTF_LOCAL_OR_ANYCAST != 0 {
        return None;
    }
    let destination = parse_hex_ipv6(destination)?;
    let prefix_length = u8::try_from(parse_hex(prefix_length)?).ok()?;
    let gateway = parse_hex_ipv6(gateway).filter(|gateway| !gateway.is_unspecified());
    Some(Route {
        destination: IpNet::new(destination.into(), prefix_length).ok()?,
        gateway: gateway.map(IpAddr::from),
        interface: interface.to_owned(),
        discards_packets: interface == "lo" || flags & RTF_REJECT != 0,
        is_from_router_advertisement: flags & RTF_ADDRCONF != 0,
    })
}

fn parse_hex(field: &str) -> Option<u32> {
    u32::from_str_radix(field, 16).ok()
}

/// Parses an IPv4 address as /proc/net prints it: eight hex digits, in the host's byte order.
pub fn parse_hex_ipv4(field: &str) -> Option<Ipv4Addr> {
    parse_hex(field).map(|bits| bits.to_ne_bytes().into())
}

fn parse_hex_ipv6(field: &str) -> Option<Ipv6Addr> {
    u128::from_str_radix(field, 16).ok().map(Ipv6Addr::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_unreachable_ipv6_route_is_not_a_default_route() {
        let zero = "0".repeat(32);
        let router = format!("fe80{:028x}", 1);
        let lines = [
            format!("{zero} 00 {zero} 00 {zero} ffffffff 00000001 00000000 00200200 lo"),
            format!("{zero} 00 {zero} 00 {router} 00000400 00000001 00000000 00450003 eth0"),
        ];
        let links = Links {
            routes: lines.iter().filter_map(|line| parse_ipv6_route(line)).collect(),
            ..Links::default()
        };

        let default_routes: Vec<_> = links.default_routes().collect();
        assert_eq!(default_routes.len(), 1);
        assert_eq!(default_routes[0].to_string(), "::/0 via fe80::1 on eth0");
        assert!(default_routes[0].is_from_router_advertisement);
    }
}
