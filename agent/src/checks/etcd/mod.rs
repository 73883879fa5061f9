//! Checks of the etcd cluster, and of the member that runs on this host.

mod alarms;
mod churn;
mod clients;
mod cluster_id;
mod common;
mod config;
mod data_dir;
mod fsync;
mod lag;
mod leader;
mod members;
mod quorum;
mod reachable;
mod round_trip;
mod size;
mod snapshots;
mod version;

pub const CHECKS: &[super::Check] = &[
    config::CHECK,
    data_dir::CHECK,
    reachable::CHECK,
    cluster_id::CHECK,
    leader::CHECK,
    quorum::CHECK,
    members::CHECK,
    version::CHECK,
    alarms::CHECK,
    size::CHECK,
    lag::CHECK,
    churn::CHECK,
    fsync::CHECK,
    round_trip::CHECK,
    clients::CHECK,
    snapshots::CHECK,
];
