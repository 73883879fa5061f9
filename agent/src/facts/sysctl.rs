//! Reads the sysctls for IP forwarding and bridge netfilter, and everything that sets them at boot.

use std::collections::BTreeMap;

use joinwright_model::kernel::bridge_sysctl;
use joinwright_model::net::Family;
use joinwright_model::systemd::{Setting, last_setting, parse_boolean};
use joinwright_model::text_file::{FileLocation, TextFile};

use super::network_managers::Networkd;
use super::{FactError, FactResult, Facts};
use crate::firewall::system::boot_rules::read_variable;
use crate::host::files;
use crate::host::kernel_modules::KERNEL_COMMAND_LINE;
use crate::host::sysctl::{IP_FORWARD, SysctlConfig, SysctlFile, SysctlLine, forwarding_keys, to_proc_sys_path};
use crate::host::systemd::Unit;

/// The current values of the sysctls, and what sets them at boot.
#[derive(Default)]
pub struct Sysctls {
    /// The interface that has the node's IPv4 address, or else the one with the default route.
    pub interface: Option<String>,
    /// Whether each sysctl is on, by its path below /proc/sys. A sysctl that the kernel does not have is left out.
    pub live: BTreeMap<String, bool>,
    /// Everything that sets the sysctls at boot.
    pub boot_config: SysctlConfig,
    /// The error, if systemd-networkd's settings could not be read and so are missing from `boot_config`. For example,
    /// only root may read the files that netplan writes.
    pub networkd_error: Option<FactError>,
}

pub fn read_sysctls(facts: &Facts) -> FactResult<Sysctls> {
    let interface = facts.node_interface()?;
    Ok(Sysctls {
        live: read_live_values(interface.as_deref())?,
        boot_config: read_sources(facts, interface.as_deref())?,
        networkd_error: facts.networkd().err(),
        interface,
    })
}

/// Reads the current value of a sysctl, by its path below /proc/sys. Returns `None` if the kernel does not have it.
pub fn read_live_sysctl(key: &str) -> anyhow::Result<Option<String>> {
    files::read_value(&format!("/proc/sys/{key}"))
}

fn read_live_values(interface: Option<&str>) -> FactResult<BTreeMap<String, bool>> {
    let mut values = BTreeMap::new();
    for family in Family::ALL {
        let mut keys = forwarding_keys(*family, interface);
        keys.push(to_proc_sys_path(bridge_sysctl(*family)));
        for key in keys {
            if let Some(value) = read_live_sysctl(&key)? {
                values.insert(key, value != "0");
            }
        }
    }
    Ok(values)
}

fn read_sources(facts: &Facts, interface: Option<&str>) -> FactResult<SysctlConfig> {
    let kernel_parameters = facts.kernel_command_line()?;
    let sysctl_d_files = files::read_drop_ins(&files::search_paths("sysctl.d"), ".conf")?;
    Ok(SysctlConfig {
        command_line: sysctls_in_kernel_parameters(kernel_parameters),
        drop_ins: sysctl_d_files.into_iter().map(follow_link).collect(),
        systemd_sysctl_is_masked: facts.units()?.is_in_state("systemd-sysctl.service", Unit::is_masked),
        sysctl_conf: files::read_text("/etc/sysctl.conf")?.map(follow_link),
        ufw: read_ufw_sysctl_file(facts)?,
        networkd: match facts.networkd() {
            Ok(Some(networkd)) => sysctls_set_by_networkd(networkd, interface),
            _ => Vec::new(),
        },
        ignored_lines: Default::default(),
    })
}

/// Parses the kernel parameters of the form `sysctl.KEY=VALUE`.
fn sysctls_in_kernel_parameters(parameters: &[String]) -> Vec<SysctlLine> {
    parameters
        .iter()
        .filter_map(|parameter| parameter.strip_prefix("sysctl.").or(parameter.strip_prefix("sysctl/")))
        .filter_map(|assignment| SysctlLine::parse(assignment, FileLocation::whole_file(KERNEL_COMMAND_LINE)))
        .collect()
}

/// If the file was read through a symbolic link, replaces its path with the real path and records the link.
fn follow_link(mut file: TextFile) -> SysctlFile {
    let real_path = files::resolve_symlink(&file.path);
    if real_path == file.path {
        return SysctlFile { file, symlink: None };
    }
    let link = std::mem::replace(&mut file.path, real_path);
    SysctlFile {
        file,
        symlink: Some(link),
    }
}

/// Reads the sysctl file that ufw loads, if ufw starts at boot.
fn read_ufw_sysctl_file(facts: &Facts) -> FactResult<Option<SysctlFile>> {
    if !facts.ufw_starts_at_boot()? {
        return Ok(None);
    }
    let path = read_variable("/etc/default/ufw", "IPT_SYSCTL")?;
    Ok(files::read_text(&path)?.map(follow_link))
}

/// Translates systemd-networkd's forwarding settings into the sysctls that they set.
fn sysctls_set_by_networkd(networkd: &Networkd, interface: Option<&str>) -> Vec<SysctlLine> {
    // `forwarding_keys` lists the global key first and, if it is given an interface, that interface's IPv4 key last.
    let ipv6_forward = &forwarding_keys(Family::V6, None)[0];
    let mut lines = Vec::new();

    // systemd 256 replaced IPForward= with one switch for each IP family.
    if networkd.version >= 256 {
        lines.extend(switch_as_sysctl(&networkd.networkd_conf, "IPv4Forwarding", IP_FORWARD));
        lines.extend(switch_as_sysctl(
            &networkd.networkd_conf,
            "IPv6Forwarding",
            ipv6_forward,
        ));
        if interface.is_some()
            && let Some(interface_key) = forwarding_keys(Family::V4, interface).last()
        {
            let settings = &networkd.node_interface_settings;
            lines.extend(switch_as_sysctl(settings, "IPv4Forwarding", interface_key));
        }
    } else if let Some(setting) = last_setting(&networkd.node_interface_settings, "Network", "IPForward") {
        // IPForward= turns the global sysctls on, and never turns them off.
        for (family, key) in [("ipv4", IP_FORWARD), ("ipv6", ipv6_forward)] {
            if setting.value == family || parse_boolean(&setting.value) == Some(true) {
                let is_on = true;
                lines.push(sysctl_line(key, is_on, setting));
            }
        }
    }
    lines
}

/// Translates networkd's boolean setting `name` into the sysctl `key`. Returns `None` if it is not set, or is invalid.
fn switch_as_sysctl(settings: &[Setting], name: &str, key: &str) -> Option<SysctlLine> {
    let setting = last_setting(settings, "Network", name)?;
    Some(sysctl_line(key, parse_boolean(&setting.value)?, setting))
}

fn sysctl_line(key: &str, is_on: bool, set_by: &Setting) -> SysctlLine {
    SysctlLine {
        key: key.to_owned(),
        value: Some(u8::from(is_on).to_string()),
        location: set_by.location.clone(),
        symlink: None,
        text: format!("{}={}", set_by.key, set_by.value),
    }
}
