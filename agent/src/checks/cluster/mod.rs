//! Checks of the running Kubernetes cluster, and of this node's place in it.

mod api;
mod api_server;
pub mod before_init;
mod cni;
mod identity;
mod kubelet;
mod node;
mod nodes;
mod services;

pub const CHECKS: &[super::Check] = &[
    api::CHECK,
    api_server::CHECK,
    identity::CHECK,
    kubelet::CHECK,
    cni::CHECK,
    node::CHECK,
    nodes::CHECK,
    services::CHECK,
];
