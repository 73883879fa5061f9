//! Checks of the etcd cluster, and of the member that runs on this host.

mod common;

// Each name is a module that defines one check. The report lists them in this order.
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
