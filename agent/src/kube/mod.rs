//! Kubernetes: the API server, kubeadm's files and the kubelet's settings.

/// Applies the manifests of the CNI plugin and of `addons`.
pub mod addons;
/// Requests that read from the API server.
pub mod api;
/// The client for the API server, and the requests that change Nodes and pods.
pub mod client;
/// Compares kubeadm's configuration in the bundle with the cluster's.
pub mod config_diff;
/// The kubelet's thresholds for evicting pods.
pub mod eviction;
/// The short-lived certificate with which a node joins.
pub mod join_certificate;
/// Shortcuts for reading untyped JSON.
mod json;
/// The files that kubeadm writes on this host, and its running processes.
pub mod kubeadm;
/// Reads kubeconfig files.
pub mod kubeconfig;
/// The parts of Nodes, pods and Services that the agent uses.
pub mod objects;
/// Approves the kubelets' requests for serving certificates.
pub mod serving_certificates;
