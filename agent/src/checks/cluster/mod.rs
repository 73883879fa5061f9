//! Checks of the running Kubernetes cluster, and of this node's place in it.

pub mod before_init;

checks! {
    keepalived,
    virtual_ip,
    api,
    api_server,
    identity,
    kubelet,
    cni,
    node,
    nodes,
    services,
}
