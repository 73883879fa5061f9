//! Checks of the host's firewall rules, and of whether this host can reach the ports of other hosts.

mod boot_rules;
mod rules;

// Declares these modules, each with one check, and lists their checks in `CHECKS`.
checks! {
    inbound,
    outbound,
    forward,
    backends,
    etcd_exposure,
    node_ports,
    reachable,
}
