//! The host's firewall rules, and whether other hosts' ports can be reached from it.

mod backends;
mod boot_rules;
mod etcd_exposure;
mod reachable;
mod rules;

pub const CHECKS: &[super::Check] = &[
    rules::INBOUND,
    rules::OUTBOUND,
    rules::FORWARD,
    backends::CHECK,
    etcd_exposure::CHECK,
    reachable::CHECK,
];
