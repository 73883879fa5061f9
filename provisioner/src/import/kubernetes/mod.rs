//! Reads Kubernetes documents.

pub mod kubeadm;
pub mod nodes;
