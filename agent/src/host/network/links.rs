//! The host's interfaces, addresses and routes.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result};
use ipnet::IpNet;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;

use crate::host::files;

#[derive(Debug, Clone, Default)]
pub struct Links {
    pub interfaces: Vec<String>,
    pub bridges: Vec<String>,
    pub macs: BTreeMap<String, String>,
    pub addresses: Vec<Address>,
    pub routes: Vec<Route>,
}

#[derive(Debug, Clone)]
pub struct Address {
    pub interface: String,
    /// The address, with its prefix length.
    pub net: IpNet,
    pub up: bool,
    /// IPv6's duplicate address detection heard another host use it.
    pub duplicate: bool,
}

#[derive(Debug, Clone)]
pub struct Route {
    pub to: IpNet,
    pub via: Option<IpAddr>,
    pub interface: String,
    /// A blackhole or unreachable route.
    pub discards: bool,
    /// The kernel learnt it from a router advertisement.
    pub advertised: bool,
}

impl fmt::Display for Route {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.via {
            _ if self.discards => write!(formatter, "{} (discarded)", self.to),
            Some(via) => write!(formatter, "{} via {via} on {}", self.to, self.interface),
            None => write!(formatter, "{} on {}", self.to, self.interface),
        }
    }
}

// From linux/route.h, linux/ipv6_route.h and linux/if_addr.h.
const RTF_REJECT: u32 = 0x200;
const RTF_ADDRCONF: u32 = 0x4_0000;
const RTF_LOCAL_OR_ANYCAST: u32 = 0x8010_0000;
const IFA_F_DADFAILED: u32 = 0x8;

fn hex(field: &str) -> Option<u32> {
    u32::from_str_radix(field, 16).ok()
}

/// As /proc/net writes one: in the host's byte order.
pub fn hex_v4(field: &str) -> Option<Ipv4Addr> {
    hex(field).map(|bits| bits.to_ne_bytes().into())
}

fn hex_v6(field: &str) -> Option<Ipv6Addr> {
    u128::from_str_radix(field, 16).ok().map(Ipv6Addr::from)
}

fn route_v4(line: &str) -> Option<Route> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let &[interface, to, via, flags, _, _, _, mask, ..] = fields.as_slice() else {
        return None;
    };
    Some(Route {
        to: IpNet::with_netmask(hex_v4(to)?.into(), hex_v4(mask)?.into()).ok()?,
        via: hex_v4(via).filter(|via| !via.is_unspecified()).map(IpAddr::from),
        interface: interface.to_owned(),
        discards: interface == "*" || hex(flags)? & RTF_REJECT != 0,
        advertised: false,
    })
}

fn route_v6(line: &str) -> Option<Route> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let &[to, length, _, _, via, _, _, _, flags, interface] = fields.as_slice() else {
        return None;
    };
    let flags = hex(flags).filter(|flags| flags & RTF_LOCAL_OR_ANYCAST == 0)?;
    Some(Route {
        to: IpNet::new(hex_v6(to)?.into(), hex(length)?.try_into().ok()?).ok()?,
        via: hex_v6(via).filter(|via| !via.is_unspecified()).map(IpAddr::from),
        interface: interface.to_owned(),
        discards: interface == "lo" || flags & RTF_REJECT != 0,
        advertised: flags & RTF_ADDRCONF != 0,
    })
}

fn ip(address: Option<SockaddrStorage>) -> Option<IpAddr> {
    let address = address?;
    address
        .as_sockaddr_in()
        .map(|v4| v4.ip().into())
        .or_else(|| address.as_sockaddr_in6().map(|v6| v6.ip().into()))
}

impl Links {
    pub fn read() -> Result<Self> {
        let table = |path| Ok::<_, anyhow::Error>(files::text(path)?.unwrap_or_default().text);
        let duplicate = |line: &str| {
            let fields: Vec<_> = line.split_whitespace().collect();
            (hex(fields.get(4)?)? & IFA_F_DADFAILED != 0).then(|| hex_v6(fields[0]).map(IpAddr::from))?
        };
        let duplicates: Vec<_> = table("/proc/net/if_inet6")?.lines().filter_map(duplicate).collect();
        let mut links = Self::default();
        for entry in nix::ifaddrs::getifaddrs().context("cannot list the network interfaces")? {
            // An IPv4 address may carry a label, such as eth0:1.
            let interface = entry.interface_name.split(':').next().unwrap_or_default().to_owned();
            let net = ip(entry.address)
                .zip(ip(entry.netmask))
                .and_then(|(ip, mask)| IpNet::with_netmask(ip, mask).ok());
            if let Some(net) = net {
                let (up, duplicate) = (
                    entry.flags.contains(InterfaceFlags::IFF_UP),
                    duplicates.contains(&net.addr()),
                );
                links.addresses.push(Address {
                    interface: interface.clone(),
                    net,
                    up,
                    duplicate,
                });
            }
            let mac = entry
                .address
                .and_then(|address| address.as_link_addr()?.addr())
                .filter(|mac| *mac != [0; 6]);
            links.macs.extend(
                mac.filter(|_| entry.flags.contains(InterfaceFlags::IFF_BROADCAST))
                    .map(|mac| (interface.clone(), ::hex::encode(mac))),
            );
            links.interfaces.push(interface);
        }
        links.interfaces.sort();
        links.interfaces.dedup();
        let is_bridge = |name: &&String| std::path::Path::new(&format!("/sys/class/net/{name}/bridge")).exists();
        links.bridges = links.interfaces.iter().filter(is_bridge).cloned().collect();
        links
            .routes
            .extend(table("/proc/net/route")?.lines().filter_map(route_v4));
        links
            .routes
            .extend(table("/proc/net/ipv6_route")?.lines().filter_map(route_v6));
        Ok(links)
    }

    pub fn find(&self, address: IpAddr) -> Option<&Address> {
        self.addresses.iter().find(|own| own.net.addr() == address)
    }

    /// Those that other hosts could reach, as "198.51.100.11 on eth0".
    pub fn describe_addresses(&self) -> Vec<String> {
        let usable = |own: &&Address| joinwright_model::net::unusable_because(own.net.addr()).is_none();
        let addresses = self.addresses.iter().filter(usable).take(20);
        addresses
            .map(|own| format!("{} on {}", own.net.addr(), own.interface))
            .collect()
    }

    pub fn route_to(&self, address: IpAddr) -> Option<&Route> {
        let usable = self
            .routes
            .iter()
            .rev()
            .filter(|route| !route.discards && route.to.contains(&address));
        usable.max_by_key(|route| route.to.prefix_len())
    }

    pub fn default_routes(&self) -> impl Iterator<Item = &Route> {
        self.routes
            .iter()
            .filter(|route| route.to.prefix_len() == 0 && !route.discards)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_catch_all_is_no_default_route() {
        let zero = "0".repeat(32);
        let catch_all = format!("{zero} 00 {zero} 00 {zero} ffffffff 00000001 00000000 00200200 lo");
        let advertised = format!(
            "{zero} 00 {zero} 00 fe80{:028x} 00000400 00000001 00000000 00450003 eth0",
            1
        );
        let links = Links {
            routes: [catch_all, advertised]
                .iter()
                .filter_map(|line| route_v6(line))
                .collect(),
            ..Links::default()
        };
        let found: Vec<_> = links
            .default_routes()
            .map(|route| (route.to_string(), route.advertised))
            .collect();
        assert_eq!(found, [("::/0 via fe80::1 on eth0".to_owned(), true)]);
    }
}
