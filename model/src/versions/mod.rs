//! Kubernetes and etcd versions, and what differs between kubeadm's releases.

/// What each release of kubeadm accepts, and what it requires of a host.
mod kubeadm;
/// Version numbers, and the range of versions that joinwright supports.
mod number;

pub use kubeadm::{HostRequirements, KubeadmApi, KubeadmRelease};
pub use number::{
    EtcdVersion, FIRST_ETCD_SAFE_BEFORE_3_6, MAX_KUBELET_LAG, NEWEST_ETCD_MINOR, NEWEST_KUBERNETES_MINOR,
    OLDEST_KUBERNETES, Version,
};
