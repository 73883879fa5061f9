//! Models the kernel's forwarding and bridge sysctls, and what happens to them when a loader (systemd-sysctl or
//! procps's `sysctl`) writes the lines of its files.

use std::collections::{BTreeMap, BTreeSet};

use joinwright_model::kernel::bridge_sysctl;
use joinwright_model::net::Family;

use super::keys::{IP_FORWARD, IPV4_ALL_FORWARDING, IPV6_ALL_FORWARDING, forwarding_keys, to_proc_sys_path};
use super::line::SysctlLine;
use crate::host::pattern::matches_pattern;

/// The prefix that every key starts with.
const ANY_PREFIX: &str = "";

/// Whether a sysctl is on, and which line is responsible for that.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SysctlValue {
    pub is_on: bool,
    /// The line that set the value last, or `None` if it has the kernel's default.
    pub set_by: Option<SysctlLine>,
}

/// The values of the forwarding and bridge sysctls. Lines for any other key are ignored.
#[derive(Debug, Clone)]
pub struct SysctlValues {
    by_key: BTreeMap<String, SysctlValue>,
}

impl SysctlValues {
    /// Returns the kernel's defaults: forwarding is off, and bridged traffic is filtered.
    ///
    /// `interface` is the network interface whose own IPv4 forwarding key is modelled too.
    pub(super) fn kernel_defaults(interface: Option<&str>) -> Self {
        let mut by_key = BTreeMap::new();
        for &family in Family::ALL {
            for key in forwarding_keys(family, interface) {
                by_key.insert(
                    key,
                    SysctlValue {
                        is_on: false,
                        set_by: None,
                    },
                );
            }
            by_key.insert(
                to_proc_sys_path(bridge_sysctl(family)),
                SysctlValue {
                    is_on: true,
                    set_by: None,
                },
            );
        }
        Self { by_key }
    }

    /// Returns the value of `key`. A key that is not modelled is off.
    pub fn get(&self, key: &str) -> SysctlValue {
        self.by_key.get(key).cloned().unwrap_or(SysctlValue {
            is_on: false,
            set_by: None,
        })
    }

    /// Writes `lines` as systemd-sysctl does. A pattern skips every key that one of the lines names explicitly.
    pub(super) fn load_as_systemd(&mut self, lines: &[SysctlLine]) {
        self.load_prefix_as_systemd(lines, ANY_PREFIX);
    }

    /// Like `load_as_systemd`, but writes only the keys that start with `prefix`, as `systemd-sysctl --prefix` does.
    pub(super) fn load_prefix_as_systemd(&mut self, lines: &[SysctlLine], prefix: &str) {
        let explicit_keys = lines.iter().map(|line| line.key.as_str()).collect();
        self.write_lines(lines, prefix, &explicit_keys);
    }

    /// Writes `lines` as procps's `sysctl` does.
    ///
    /// Unlike systemd-sysctl, it compares keys as they are spelled. So a pattern does not skip a key that a line spells
    /// with an extra separator, as in `net//ipv4/ip_forward`.
    pub(super) fn load_as_procps(&mut self, lines: &[SysctlLine]) {
        let explicit_keys = lines
            .iter()
            .filter(|line| !line.has_extra_separators())
            .map(|line| line.key.as_str())
            .collect();
        self.write_lines(lines, ANY_PREFIX, &explicit_keys);
    }

    /// Writes each line to the keys below `prefix` that it matches. Patterns do not match `explicit_keys`.
    fn write_lines(&mut self, lines: &[SysctlLine], prefix: &str, explicit_keys: &BTreeSet<&str>) {
        let mut keys: Vec<_> = self.by_key.keys().cloned().collect();
        // This key is another name for `IP_FORWARD`, so it has no entry of its own.
        keys.push(IPV4_ALL_FORWARDING.to_owned());
        keys.retain(|key| key.starts_with(prefix));

        for line in lines {
            for key in &keys {
                let is_match = if line.is_pattern() {
                    !explicit_keys.contains(key.as_str()) && matches_pattern(&line.key, key)
                } else {
                    *key == line.key
                };
                if is_match {
                    self.write(key, line);
                }
            }
        }
    }

    /// Writes the value of `line` to `key`. A value that the kernel would reject changes nothing.
    fn write(&mut self, key: &str, line: &SysctlLine) {
        let key = if key == IPV4_ALL_FORWARDING { IP_FORWARD } else { key };
        let Some(new_number) = line.number() else { return };
        let Some(old_value) = self.by_key.get(key) else { return };
        let old_number = old_value.set_by.as_ref().and_then(SysctlLine::number).unwrap_or(0);

        // The kernel copies a global value to every interface: for IPv4 when it changes, and for IPv6 on every write.
        let copied_to_prefix = match key {
            IP_FORWARD if new_number != old_number => Some("net/ipv4/"),
            IPV6_ALL_FORWARDING => Some("net/ipv6/"),
            _ => None,
        };
        for (other_key, value) in &mut self.by_key {
            if other_key == key || copied_to_prefix.is_some_and(|prefix| other_key.starts_with(prefix)) {
                *value = SysctlValue {
                    is_on: new_number != 0,
                    set_by: Some(line.clone()),
                };
            }
        }
    }
}
