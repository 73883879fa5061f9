//! Reads what identifies this host: its name, the addresses to which that resolves, and its machine IDs.

use std::net::IpAddr;

use anyhow::Context;
use joinwright_common::sha256_hex;
use joinwright_model::names::DnsName;
use joinwright_model::net::{Endpoint, Host};
use joinwright_model::paths;
use joinwright_model::text_file::{FileLocation, TextFile};

use super::{FactResult, Facts};
use crate::host::network::tcp;
use crate::host::{block_on, files};
use crate::peer::protocol;
use crate::pool::machine_id::{DBUS_MACHINE_ID, MACHINE_ID};

/// The length of one clock tick, the unit of the times in /proc/PID/stat.
const MS_PER_TICK: u64 = 10;
/// The number of hex digits in a boot ID.
const BOOT_ID_LENGTH: usize = 32;

/// The host's current name, and the one that it will get at the next boot.
pub struct HostName {
    /// The name that the kernel has.
    pub live: String,
    /// The name in /etc/hostname, with its line.
    pub in_etc_hostname: Option<(FileLocation, String)>,
}

pub fn read_host_name(_: &Facts) -> FactResult<HostName> {
    let file = files::read_text(paths::HOSTNAME)?.unwrap_or_default();
    let live = nix::unistd::gethostname().context("cannot read the host name")?;
    let first_line = file.content_lines().next();
    Ok(HostName {
        live: live.to_string_lossy().into_owned(),
        in_etc_hostname: first_line.map(|(location, name)| (location, name.trim_end_matches('.').to_owned())),
    })
}

/// An address to which a name resolves, with its line in /etc/hosts if it comes from there.
pub type ResolvedAddress = (IpAddr, Option<FileLocation>);

/// The addresses to which the node's name and `localhost` resolve.
pub struct NameResolution {
    pub node_name: Vec<ResolvedAddress>,
    pub localhost: Vec<ResolvedAddress>,
}

pub fn resolve_local_names(facts: &Facts) -> FactResult<NameResolution> {
    let hosts_file = files::read_text(paths::HOSTS)?.unwrap_or_default();
    Ok(NameResolution {
        node_name: resolve(facts, &hosts_file, &facts.expected.name)?,
        localhost: resolve(facts, &hosts_file, "localhost")?,
    })
}

/// Looks `name` up in /etc/hosts, and asks the resolver if it is not there. A name that does not resolve has no
/// addresses.
fn resolve(facts: &Facts, hosts_file: &TextFile, name: &str) -> FactResult<Vec<ResolvedAddress>> {
    let listed = find_in_hosts_file(hosts_file, name);
    if !listed.is_empty() {
        return Ok(listed);
    }
    let Ok(dns_name) = name.parse::<DnsName>() else {
        return Ok(Vec::new());
    };

    // A DNS query sends packets, which the agent does only if the bundle is meant for this host.
    facts.ensure_host_has_bundle_address()?;
    let endpoint = Endpoint {
        host: Host::Name(dns_name),
        port: 0,
    };
    let addresses = block_on(tcp::resolve(&endpoint))?.unwrap_or_default();
    Ok(addresses.iter().map(|address| (address.ip(), None)).collect())
}

/// Returns the addresses that a hosts file has for `name`.
pub fn find_in_hosts_file(hosts_file: &TextFile, name: &str) -> Vec<ResolvedAddress> {
    let mut addresses = Vec::new();
    for (location, line) in hosts_file.content_lines() {
        let without_comment = line.split('#').next().unwrap_or_default();
        let mut words = without_comment.split_whitespace();
        if let Some(Ok(address)) = words.next().map(str::parse)
            && words.any(|word| word.eq_ignore_ascii_case(name))
        {
            addresses.push((address, Some(location)));
        }
    }
    addresses
}

/// The IDs that should be unique to this machine.
#[derive(Default)]
pub struct MachineIds {
    /// The content of /etc/machine-id.
    pub id: Option<String>,
    /// Whether a tmpfs is mounted over /etc/machine-id. systemd does that while it cannot store an ID.
    pub id_is_transient: bool,
    /// D-Bus's copy of the machine ID. If that is a separate file, systemd refills an empty /etc/machine-id from it.
    pub dbus_id: Option<String>,
    /// The firmware's UUID. Only root may read it, and not every machine has one.
    pub product_uuid: Option<String>,
}

pub fn read_machine_ids(_: &Facts) -> FactResult<MachineIds> {
    let mounts = files::read_required("/proc/self/mounts")?.text;
    Ok(MachineIds {
        id: files::read_value(MACHINE_ID)?,
        id_is_transient: mounts.contains(&format!(" {MACHINE_ID} tmpfs ")),
        dbus_id: files::read_value(DBUS_MACHINE_ID)?,
        product_uuid: files::read_value("/sys/class/dmi/id/product_uuid").unwrap_or(None),
    })
}

impl Facts {
    /// Returns the identifiers that this host sends to other agents, so that those can detect cloned machines.
    pub fn host_identifiers(&self) -> FactResult<protocol::HostIdentifiers> {
        let boot = read_current_boot()?;
        let ids = self.machine_ids()?;
        let links = self.links()?;
        let node_address = self
            .expected
            .addresses
            .first()
            .and_then(|address| links.find_address(*address));
        let mac = node_address.and_then(|address| links.macs.get(&address.interface));
        Ok(protocol::HostIdentifiers {
            boot_id: boot.id,
            uptime_ms: boot.uptime_ms,
            host_name: self.host_name()?.live.clone(),
            machine_id: ids.id.clone(),
            product_uuid: ids.product_uuid.clone(),
            mac: mac.cloned(),
        })
    }
}

struct CurrentBoot {
    /// An ID that differs between cloned machines, and changes at each boot. It is derived from the kernel's boot ID.
    id: String,
    uptime_ms: u64,
}

/// Identifies the current boot. The boot is taken to be the start of PID 1 rather than of the kernel, so that a system
/// container is treated as a machine.
fn read_current_boot() -> anyhow::Result<CurrentBoot> {
    const UNPARSABLE: &str = "cannot tell when this host booted";
    let init_stat = files::read_required("/proc/1/stat")?.text;
    let kernel_uptime = files::read_required("/proc/uptime")?.text;
    let init_start_ticks = parse_start_ticks(&init_stat).context(UNPARSABLE)?;
    let kernel_uptime_ms = parse_uptime_ms(&kernel_uptime).context(UNPARSABLE)?;

    let kernel_boot_id = files::read_required("/proc/sys/kernel/random/boot_id")?.text;
    let network_namespace = std::fs::read_link("/proc/self/ns/net")?;
    let digest = sha256_hex(format!("{kernel_boot_id} {init_start_ticks} {}", network_namespace.display()).as_bytes());

    Ok(CurrentBoot {
        id: digest[..BOOT_ID_LENGTH].to_owned(),
        uptime_ms: kernel_uptime_ms.saturating_sub(init_start_ticks * MS_PER_TICK),
    })
}

/// Takes `starttime` from a /proc/PID/stat. It is the 20th field after the program's name, which is in parentheses.
fn parse_start_ticks(stat: &str) -> Option<u64> {
    let fields = stat.rsplit(") ").next()?;
    fields.split(' ').nth(19)?.parse().ok()
}

/// Takes the kernel's uptime from /proc/uptime.
fn parse_uptime_ms(uptime: &str) -> Option<u64> {
    let seconds: f64 = uptime.split(' ').next()?.parse().ok()?;
    Some((seconds * 1000.0) as u64)
}
