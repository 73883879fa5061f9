//! Checks that the host's network configuration suits the cluster.

checks! {
    subnets,
    default_route,
    endpoint,
    resolv_conf,
    proxy,
    manager,
}
