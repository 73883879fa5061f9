//! Tests faults that need a live cluster. They share one cluster, with stacked etcd and CAs that kubeadm generated.

mod cluster;
/// One test for each fault in faults.rs, on a worker that is about to join.
mod gallery;
/// Faults that involve the cluster, such as a cloned node or an expired token.
mod incidents;
mod joined;
