//! Checks of the kernel and its settings, now and after a reboot.

/// Helpers that `ip_forward` and `bridge_netfilter` share.
mod sysctls;

// Declares these modules, each with one check, and lists their checks in `CHECKS`.
checks! {
    ip_forward,
    bridge_netfilter,
    modules,
    version,
    config,
    cgroups,
    swap,
}
