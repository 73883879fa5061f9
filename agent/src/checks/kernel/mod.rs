//! Checks of the kernel and its settings, now and after a reboot.

mod sysctls;

checks! {
    ip_forward,
    bridge_netfilter,
    modules,
    version,
    config,
    cgroups,
    swap,
}
