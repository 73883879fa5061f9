//! The host's own rules, and what lies between it and the others.

mod backends;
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
