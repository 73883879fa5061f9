//! Tests faults that need a live cluster. They share one cluster, with stacked etcd and CAs that kubeadm generated.

mod cluster;
mod gallery;
mod incidents;
mod joined;
