//! Kubernetes: the API server, kubeadm's files and the kubelet's settings.

/// Requests that read from the API server.
pub mod api;
/// The client for the API server, and every request that changes something there.
pub mod client;
/// The kubelet's thresholds for evicting pods.
pub mod eviction;
/// Shortcuts for reading untyped JSON.
mod json;
/// The files that kubeadm writes on this host, and its running processes.
pub mod kubeadm;
/// Reads kubeconfig files.
pub mod kubeconfig;
/// The parts of Nodes, pods and Services that the agent uses.
pub mod objects;
/// The short-lived certificate with which a node joins.
//@rename join_certificate
pub mod pass;
/// Compares kubeadm's configuration in the bundle with the cluster's.
//@rename config_diff
pub mod settings;
