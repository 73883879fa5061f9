//! The keys and default values of the immutable settings, which cannot be changed once a node has joined.
//!
//! Each key is the setting's path in the cluster file. Keys and values are stored in bundles and in `cluster.lock`
//! (the record of earlier renders), and agents exchange them, so their spelling must not change.

use std::collections::BTreeMap;

use crate::join;
use crate::names::Roles;

/// The values of immutable settings, by key. A setting is left out if it does not apply or its value is not known.
pub type ImmutableValues = BTreeMap<String, String>;

/// The value of a setting that is not in the cluster file and has no default.
pub const UNSET: &str = "unset";

pub const ROLES: &str = "roles";
pub const ADDRESS: &str = "address";
pub const KUBERNETES_VERSION: &str = "kubernetes.version";
pub const VIRTUAL_IP: &str = "kubernetes.virtualIP";
pub const ETCD_VERSION: &str = "etcd.version";
pub const ETCD_NAME: &str = "etcd.name";
pub const ETCD_DATA_DIR: &str = "etcd.dataDir";
pub const ETCD_WAL_DIR: &str = "etcd.settings.wal-dir";
pub const STACKED_ETCD_DATA_DIR: &str = "kubeadm.clusterConfiguration.etcd.local.dataDir";
pub const STACKED_ETCD_WAL_DIR: &str = "kubeadm.clusterConfiguration.etcd.local.extraArgs.wal-dir";
pub const STACKED_ETCD_IMAGE_TAG: &str = "kubeadm.clusterConfiguration.etcd.local.imageTag";
pub const DNS_DOMAIN: &str = "kubeadm.clusterConfiguration.networking.dnsDomain";
pub const ETCD_PREFIX: &str = "kubeadm.clusterConfiguration.apiServer.extraArgs.etcd-prefix";
pub const ENCRYPTION_PROVIDER_CONFIG: &str =
    "kubeadm.clusterConfiguration.apiServer.extraArgs.encryption-provider-config";
pub const CGROUP_DRIVER: &str = "kubeletConfiguration.cgroupDriver";
pub const CLUSTER_DOMAIN: &str = "kubeletConfiguration.clusterDomain";
pub const CPU_MANAGER_POLICY: &str = "kubeletConfiguration.cpuManagerPolicy";
pub const MEMORY_MANAGER_POLICY: &str = "kubeletConfiguration.memoryManagerPolicy";
pub const STATIC_POD_PATH: &str = "kubeletConfiguration.staticPodPath";

/// Returns the value that kubeadm or etcd uses for a setting if the cluster file does not set it.
pub fn default_value(key: &str) -> Option<&'static str> {
    match key {
        DNS_DOMAIN | CLUSTER_DOMAIN => Some("cluster.local"),
        ETCD_PREFIX => Some("/registry"),
        CPU_MANAGER_POLICY => Some("none"),
        MEMORY_MANAGER_POLICY => Some("None"),
        STATIC_POD_PATH => Some("/etc/kubernetes/manifests"),
        VIRTUAL_IP | ENCRYPTION_PROVIDER_CONFIG | ETCD_WAL_DIR | STACKED_ETCD_WAL_DIR | STACKED_ETCD_IMAGE_TAG => {
            Some(UNSET)
        }
        _ => None,
    }
}

/// Formats a node's roles as the value of the setting `roles`, such as `control-plane,etcd`.
pub fn roles_value(roles: &Roles) -> String {
    join(roles.iter(), ",")
}

/// Parses the value of the setting `roles`, skipping unknown roles.
pub(super) fn parse_roles_value(value: &str) -> Roles {
    value.split(',').filter_map(|role| role.parse().ok()).collect()
}
