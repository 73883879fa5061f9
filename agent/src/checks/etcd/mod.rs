//! Checks of the etcd cluster, and of the member that runs on this host.

mod common;

checks! {
    config,
    data_dir,
    reachable,
    cluster_id,
    leader,
    quorum,
    members,
    version,
    alarms,
    size,
    lag,
    churn,
    fsync,
    round_trip,
    clients,
    snapshots,
}
