//! Gives a clone a machine-id of its own, unless its address would change with it.

use std::net::IpAddr;
use std::path::Path;

use anyhow::Result;
use joinwright_common::durable;
use joinwright_common::pki::random_bytes;
use joinwright_model::bundle::FileMode;
use joinwright_model::net::PerFamily;
use joinwright_model::numbered_steps;

use crate::host::network::links::{InterfaceAddress, Links};
use crate::host::{exec, files, systemd};

pub const MACHINE_ID: &str = "/etc/machine-id";
pub const DBUS_MACHINE_ID: &str = "/var/lib/dbus/machine-id";
const READ_ONLY: FileMode = FileMode(0o444);

/// These keep the machine-id that they read at their start. journald names its folder after it, and udev derives the
/// MAC addresses of the CNI's interfaces from it.
const UNITS_TO_RESTART: [&str; 2] = ["systemd-journald.service", "systemd-udevd.service"];

/// The type of a DHCP client id that is a MAC address, in hex.
const MAC_CLIENT_ID_TYPE: &str = "01";

/// Returns why the machine-id of a host with these node addresses cannot safely be replaced, if there is a reason.
pub fn reason_to_keep(addresses: &PerFamily<IpAddr>) -> Result<Option<String>> {
    if files::read_required("/proc/cmdline")?
        .text
        .contains("systemd.machine_id=")
    {
        return Ok(Some("the kernel's command line sets it".to_owned()));
    }
    let is_mounted = files::read_required("/proc/self/mounts")?
        .text
        .contains(&format!(" {MACHINE_ID} "));
    if is_mounted || Path::new(MACHINE_ID).is_symlink() {
        return Ok(Some(format!("{MACHINE_ID} is a mount point or a link")));
    }

    let links = Links::read()?;
    for address in addresses.iter().filter_map(|address| links.find_address(address)) {
        if let Some(dependency) = find_dependency(address)? {
            return Ok(Some(format!(
                "the host could lose the address {}: {dependency}",
                address.net.addr()
            )));
        }
    }
    Ok(None)
}

/// Returns how the address may depend on the machine-id.
fn find_dependency(address: &InterfaceAddress) -> Result<Option<String>> {
    let interface = &address.interface;
    // An address from DHCP or from a router has a limited lifetime.
    let text = address.net.addr().to_string();
    let dynamic = exec::output("ip", &["address", "show", "dev", interface, "dynamic", "to", &text]);
    let may_be_dynamic = !dynamic.is_ok_and(|listed| listed.is_empty());

    let uevent = files::read_value(&format!("/sys/class/net/{interface}/uevent"))?.unwrap_or_default();
    if may_be_dynamic
        && uevent
            .lines()
            .any(|line| ["DEVTYPE=bond", "DEVTYPE=bridge"].contains(&line))
    {
        return Ok(Some(format!(
            "udev derives the MAC address of {interface} from the machine-id"
        )));
    }
    if let IpAddr::V6(v6) = address.net.addr() {
        // An address that is made from the MAC address has these bytes in the middle of its second half.
        let is_from_mac = v6.octets()[11..13] == [0xff, 0xfe];
        if may_be_dynamic && !is_from_mac {
            return Ok(Some(
                "DHCPv6 and stable privacy addresses use the machine-id".to_owned(),
            ));
        }
        return Ok(None);
    }

    let index = files::read_value(&format!("/sys/class/net/{interface}/ifindex"))?.unwrap_or_default();
    if let Some(lease) = files::read_value(&format!("/run/systemd/netif/leases/{index}"))?
        && !has_mac_as_client_id(&lease, "CLIENTID=")
    {
        return Ok(Some(
            "systemd-networkd derives its DHCP client id from the machine-id, unless it has `ClientIdentifier=mac`"
                .to_owned(),
        ));
    }
    // This fails if NetworkManager is not installed or not running.
    let arguments = ["--get-values", "DHCP4", "device", "show", interface];
    let lease = exec::output("nmcli", &arguments).unwrap_or_default();
    if lease.contains("ip_address") && !has_mac_as_client_id(&lease, "dhcp_client_identifier = ") {
        return Ok(Some(
            "NetworkManager may derive its DHCP client id from the machine-id, unless `ipv4.dhcp-client-id` is `mac`"
                .to_owned(),
        ));
    }
    Ok(None)
}

fn has_mac_as_client_id(lease: &str, key: &str) -> bool {
    lease.contains(&format!("{key}{MAC_CLIENT_ID_TYPE}"))
}

/// Writes a random machine-id, and restarts the services that would keep using the old one.
pub fn replace() -> Result<()> {
    let content = hex::encode(random_bytes::<16>()?) + "\n";
    let owner = None;
    // D-Bus's file is usually a link to the other.
    if Path::new(DBUS_MACHINE_ID)
        .symlink_metadata()
        .is_ok_and(|file| file.is_file())
    {
        durable::write(Path::new(DBUS_MACHINE_ID), content.as_bytes(), READ_ONLY, owner)?;
    }
    durable::write(Path::new(MACHINE_ID), content.as_bytes(), READ_ONLY, owner)?;

    for (name, unit) in UNITS_TO_RESTART.iter().zip(systemd::show_units(&UNITS_TO_RESTART)?) {
        if unit.is_active() {
            exec::run("systemctl", &["restart", name])?;
        }
    }
    Ok(())
}

/// The steps with which the user replaces the machine-id of the host `name`.
pub fn replacement_advice(name: &str) -> String {
    numbered_steps(
        &format!("To get a new machine-id, on {name}:"),
        [
            "Remove /etc/machine-id and /var/lib/dbus/machine-id.",
            "Run `systemd-machine-id-setup`.",
            "Reboot.",
        ],
    )
}
