//! Checks of the kernel and its settings, now and after a reboot.

mod bridge_netfilter;
mod cgroups;
mod config;
mod ip_forward;
mod modules;
mod swap;
mod sysctls;
mod version;

pub const CHECKS: &[super::Check] = &[
    ip_forward::CHECK,
    bridge_netfilter::CHECK,
    modules::CHECK,
    version::CHECK,
    config::CHECK,
    cgroups::CHECK,
    swap::CHECK,
];
