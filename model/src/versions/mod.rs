//! Kubernetes and etcd versions, and what differs between kubeadm's releases.

/// What each release of kubeadm accepts, and what it requires of a host.
mod kubeadm;
/// Version numbers, and the range of versions that joinwright supports.
mod number;

pub use kubeadm::{HostRequirements, KubeadmApi, KubeadmRelease};
pub use number::{EtcdVersion, NEWEST_ETCD_MINOR, NEWEST_KUBERNETES_MINOR, OLDEST_KUBERNETES, Version};
