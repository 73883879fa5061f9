//! The keys under which `import` records the values that it finds in the input files.
//!
//! Most are keys of the cluster file. The constants here are internal keys: they are used to build the cluster file,
//! and are not written to it.

/// The path to a setting from the top of the cluster file, or from one of its nodes: `["etcd", "token"]`.
pub type Key = Vec<String>;

/// Splits a key such as `etcd.token` at its dots.
pub fn parse_key(dotted_key: &str) -> Key {
    dotted_key.split('.').map(str::to_owned).collect()
}

/// For a host: whether it has the role `control-plane`.
pub const IS_CONTROL_PLANE: &str = "control-plane";

/// For a host: whether it has the role `worker`.
pub const IS_WORKER: &str = "worker";

/// For a host: whether it runs an etcd member. It gets the role `etcd` only if systemd runs the members.
pub const IS_ETCD_MEMBER: &str = "etcd-member";

/// For a host: it has a kubelet's kubeconfig, so it is a worker unless it is a control plane.
pub const RUNS_KUBELET: &str = "runs-kubelet";

/// For a dual-stack host: its address in the second IP family.
pub const SECOND_ADDRESS: &str = "second-address";

/// For the cluster: a ClusterConfiguration was read.
pub const HAS_CLUSTER_CONFIGURATION: &str = "has-kubeadm-config";

/// For the cluster: one of kubeadm's documents has the API version v1beta3.
pub const USES_V1BETA3: &str = "uses-v1beta3";

/// For the cluster: an API server has flags that are not imported from its command line.
pub const HAS_UNIMPORTED_API_SERVER_FLAGS: &str = "api-server-flags";
