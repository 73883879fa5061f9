//! The host's firewall rules, and whether other hosts' ports can be reached from it.

mod boot_rules;
mod rules;

checks! {
    inbound,
    outbound,
    forward,
    backends,
    etcd_exposure,
    reachable,
}
