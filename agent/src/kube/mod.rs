//! Kubernetes: the API server, kubeadm's files and the kubelet's settings.

pub mod api;
pub mod client;
pub mod eviction;
pub mod kubeadm;
pub mod pass;
pub mod settings;
