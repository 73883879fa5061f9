//! Kubernetes: the API server, kubeadm's files and the kubelet's settings.

/// Applies the manifests of the CNI plugin and of `addons`.
pub mod addons;
/// Requests that read from the API server.
pub mod api;
/// The client for the API server, and the requests that change Nodes and pods.
pub mod client;
/// Compares kubeadm's configuration in the bundle with the cluster's.
pub mod config_diff;
/// Restarts this host's control plane.
pub mod control_plane;
/// Cordons, drains and uncordons a Node for `converge`.
pub mod drain;
/// The records of the hosts that are enrolled in pools.
pub mod enrolments;
/// The kubelet's thresholds for evicting pods.
pub mod eviction;
/// The short-lived certificate with which a node joins.
pub mod join_certificate;
/// Shortcuts for reading untyped JSON.
pub mod json;
/// The files that kubeadm writes on this host, and its running processes.
pub mod kubeadm;
/// The certificates that kubeadm issues and renews.
pub mod kubeadm_certificates;
/// Has kubeadm generate files from the bundle's settings, in a temporary folder.
pub mod kubeadm_workspace;
/// Reads kubeconfig files.
pub mod kubeconfig;
/// Compares and rewrites the flags in the kubelet's kubeadm-flags.env.
pub mod kubelet_flags;
/// Compares a static pod's manifest with the one that it should have.
pub mod manifest_diff;
/// A Node's labels and taints, and the record of those that joinwright has set.
pub mod node_settings;
/// The parts of Nodes, pods and Services that the agent uses.
pub mod objects;
/// The Lease under which the nodes take turns in `converge`.
pub mod rollout;
/// Approves the kubelets' requests for serving certificates.
pub mod serving_certificates;
