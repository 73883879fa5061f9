//! Checks that the host's network configuration suits the cluster.

mod default_route;
mod endpoint;
mod manager;
mod proxy;
mod resolv_conf;
mod subnets;

pub const CHECKS: &[super::Check] = &[
    subnets::CHECK,
    default_route::CHECK,
    endpoint::CHECK,
    resolv_conf::CHECK,
    proxy::CHECK,
    manager::CHECK,
];
