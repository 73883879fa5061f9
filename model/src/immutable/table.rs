//! The table of immutable settings: for each, which changes are refused, why, and what to do instead.

use super::keys;

/// A setting that cannot be changed freely once a node has joined.
#[derive(Debug, PartialEq, Eq)]
pub struct ImmutableSetting {
    /// The setting's path in the cluster file.
    pub key: &'static str,
    pub scope: Scope,
    pub(super) refused: RefusedChanges,
    /// What a change would break, worded to follow a colon in a message.
    pub reason: &'static str,
    /// How to make the change safely. `NAME` is a placeholder for the node's name.
    pub(super) advice: &'static str,
}

/// What a setting applies to. This decides when the setting becomes immutable.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// The whole cluster, permanently. `render` records the value in the cluster's lock file, and refuses any other.
    FixedAtFirstRender,
    /// The whole cluster. Nodes with different values do not work together.
    Cluster,
    /// One node, whatever its roles are.
    Node,
    /// A node's kubelet. The setting may change until the kubelet has joined.
    Kubelet,
    /// A node's etcd member. The setting may change while the host has no data for that member.
    EtcdMember,
}

/// Which changes to a setting are refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum RefusedChanges {
    All,
    /// Unsetting it. Setting it, or changing its value, is allowed.
    Removal,
    /// Unsetting it, or changing its value. Setting it is allowed.
    AllOnceSet,
    DowngradeOrSkippedMinor,
    /// Adding or removing the etcd role. For a node with a kubelet, also adding or removing the control-plane role, or
    /// losing the kubelet.
    UnsafeRoleChange,
}

impl ImmutableSetting {
    /// Whether all nodes of a cluster must have the same value.
    pub fn is_cluster_wide(&self) -> bool {
        matches!(self.scope, Scope::FixedAtFirstRender | Scope::Cluster)
    }

    /// Whether every change is refused, as opposed to only some, such as a downgrade.
    pub fn refuses_any_change(&self) -> bool {
        self.refused == RefusedChanges::All
    }
}

/// Returns the immutable setting with this key, or `None` if the key may change at any time.
pub fn find_setting(key: &str) -> Option<&'static ImmutableSetting> {
    IMMUTABLE_SETTINGS.iter().find(|setting| setting.key == key)
}

/// Whether `key` is an immutable setting that must be the same on all nodes.
pub(crate) fn is_cluster_wide(key: &str) -> bool {
    find_setting(key).is_some_and(ImmutableSetting::is_cluster_wide)
}

// The numbered lists below copy the format of `numbered_steps`, because a constant cannot call that function.
// A "bundle" is the set of files that `render` produces for one node.

const NEW_CLUSTER_ADVICE: &str = "Undo the edit in the cluster file. Another value needs a new cluster.";

pub(super) const REJOIN_ADVICE: &str = "Undo the edit, or remove the node and join it again:\n\
    1. On another control plane, run `joinwright-agent node remove NAME`.\n\
    2. On NAME, run `joinwright-agent reset`.\n\
    3. Deliver the new bundle to NAME.";

pub(super) const ADD_ETCD_ROLE_ADVICE: &str = "Undo the edit, or add an etcd member to the running node:\n\
    1. On NAME, run `joinwright-agent apply --force` with the new bundle.\n\
    2. On NAME, run `joinwright-agent etcd join`.";

pub(super) const REMOVE_ETCD_ROLE_ADVICE: &str = "Undo the edit, or remove the node's etcd member first:\n\
    1. On NAME, run `joinwright-agent etcd remove NAME`.\n\
    2. On NAME, run `systemctl disable --now etcd`.";

const MOVE_DATA_ADVICE: &str = "Undo the edit, or move the data first, on one member at a time:\n\
    1. On NAME, stop etcd and move its data directory to the new path.\n\
    2. On NAME, run `joinwright-agent apply` with the new bundle.\n\
    3. On NAME, start etcd.";

const MOVE_WAL_ADVICE: &str = "Undo the edit, or move the write-ahead log first, on one member at a time:\n\
    1. On NAME, stop etcd and move the log's folder to the new path.\n\
    2. On NAME, run `joinwright-agent apply --force` with the new bundle.\n\
    3. On NAME, start etcd.";

const UPGRADE_ETCD_ADVICE: &str =
    "Upgrade one minor version at a time. To downgrade, first follow etcd's own downgrade procedure.";

/// Creates the row for a setting that the lock file records.
const fn lock_file_row(key: &'static str, reason: &'static str) -> ImmutableSetting {
    ImmutableSetting {
        key,
        scope: Scope::FixedAtFirstRender,
        refused: RefusedChanges::All,
        reason,
        advice: NEW_CLUSTER_ADVICE,
    }
}

/// Every immutable setting.
pub const IMMUTABLE_SETTINGS: &[ImmutableSetting] = &[
    lock_file_row("name", "the secrets and every kubeconfig contain the cluster's name"),
    lock_file_row("CA", "the cluster's certificates are signed by the existing CA"),
    lock_file_row("kubernetes.adopted", "it decides whether any node runs `kubeadm init`"),
    lock_file_row("kubernetes.founder", "a second node would run `kubeadm init`"),
    lock_file_row(
        "kubernetes.endpoint",
        "every kubeconfig and the API servers' certificates contain the endpoint",
    ),
    lock_file_row("network.podSubnet", "each Node keeps the pod CIDR that it was assigned"),
    lock_file_row("network.serviceSubnet", "each Service keeps its cluster IP"),
    lock_file_row(
        "etcd.mode",
        "the API servers would look for the cluster's data in another etcd",
    ),
    lock_file_row("etcd.token", "etcd derives its cluster id from the token"),
    ImmutableSetting {
        key: "network.cni",
        scope: Scope::Cluster,
        refused: RefusedChanges::All,
        reason: "the running plugin's ports would be closed, and pods on different nodes could not reach each other",
        advice: "Undo the edit, or follow the plugin's own migration procedure and run \
                 `joinwright-agent apply --force` with the new bundle on each node.",
    },
    ImmutableSetting {
        key: keys::DNS_DOMAIN,
        scope: Scope::Cluster,
        refused: RefusedChanges::All,
        reason: "running pods, the API servers' certificates and service-account tokens use the old domain",
        advice: NEW_CLUSTER_ADVICE,
    },
    ImmutableSetting {
        key: keys::ETCD_PREFIX,
        scope: Scope::Cluster,
        refused: RefusedChanges::All,
        reason: "the API servers would find an empty cluster",
        advice: NEW_CLUSTER_ADVICE,
    },
    ImmutableSetting {
        key: keys::ENCRYPTION_PROVIDER_CONFIG,
        scope: Scope::Node,
        refused: RefusedChanges::Removal,
        reason: "the API server could not read the Secrets that are stored encrypted",
        advice: "Undo the edit, or decrypt the Secrets first and then run `joinwright-agent apply --force` on NAME.",
    },
    ImmutableSetting {
        key: keys::VIRTUAL_IP,
        scope: Scope::Node,
        refused: RefusedChanges::AllOnceSet,
        reason: "the nodes reach the API server at that address",
        advice: "Undo the edit, or first make the endpoint lead to the API servers in another way, and then run \
                 `joinwright-agent apply --force` with the new bundle on NAME.",
    },
    ImmutableSetting {
        key: keys::KUBERNETES_VERSION,
        scope: Scope::Kubelet,
        refused: RefusedChanges::DowngradeOrSkippedMinor,
        reason: "Kubernetes supports neither a downgrade nor skipping a minor version",
        advice: "Set the version that is running, a later patch release of it, or the next minor version.",
    },
    ImmutableSetting {
        key: keys::ROLES,
        scope: Scope::Node,
        refused: RefusedChanges::UnsafeRoleChange,
        reason: "the node's running components, keys and etcd membership would no longer match its roles",
        advice: REJOIN_ADVICE,
    },
    ImmutableSetting {
        key: keys::ADDRESS,
        scope: Scope::Node,
        refused: RefusedChanges::All,
        reason: "the Node, its certificates and its etcd member have the old address",
        advice: REJOIN_ADVICE,
    },
    ImmutableSetting {
        key: keys::CGROUP_DRIVER,
        scope: Scope::Kubelet,
        refused: RefusedChanges::All,
        reason: "the kubelet would lose track of the running pods",
        advice: REJOIN_ADVICE,
    },
    ImmutableSetting {
        key: keys::CLUSTER_DOMAIN,
        scope: Scope::Kubelet,
        refused: RefusedChanges::All,
        reason: "new pods would look up Services in another domain",
        advice: REJOIN_ADVICE,
    },
    ImmutableSetting {
        key: keys::CPU_MANAGER_POLICY,
        scope: Scope::Kubelet,
        refused: RefusedChanges::All,
        reason: "the kubelet refuses to start with the old policy's state file",
        advice: REJOIN_ADVICE,
    },
    ImmutableSetting {
        key: keys::MEMORY_MANAGER_POLICY,
        scope: Scope::Kubelet,
        refused: RefusedChanges::All,
        reason: "the kubelet refuses to start with the old policy's state file",
        advice: REJOIN_ADVICE,
    },
    ImmutableSetting {
        key: keys::STATIC_POD_PATH,
        scope: Scope::Kubelet,
        refused: RefusedChanges::All,
        reason: "the kubelet would stop the control plane's static pods",
        advice: REJOIN_ADVICE,
    },
    ImmutableSetting {
        key: keys::ETCD_NAME,
        scope: Scope::EtcdMember,
        refused: RefusedChanges::All,
        reason: "the other etcd members know this member by its old name",
        advice: REJOIN_ADVICE,
    },
    ImmutableSetting {
        key: keys::ETCD_DATA_DIR,
        scope: Scope::EtcdMember,
        refused: RefusedChanges::All,
        reason: "etcd would start without its data",
        advice: MOVE_DATA_ADVICE,
    },
    ImmutableSetting {
        key: keys::ETCD_WAL_DIR,
        scope: Scope::EtcdMember,
        refused: RefusedChanges::All,
        reason: "etcd would start without its write-ahead log",
        advice: MOVE_WAL_ADVICE,
    },
    ImmutableSetting {
        key: keys::STACKED_ETCD_DATA_DIR,
        scope: Scope::EtcdMember,
        refused: RefusedChanges::All,
        reason: "etcd would start without its data",
        advice: REJOIN_ADVICE,
    },
    ImmutableSetting {
        key: keys::STACKED_ETCD_WAL_DIR,
        scope: Scope::EtcdMember,
        refused: RefusedChanges::All,
        reason: "etcd would start without its write-ahead log",
        advice: REJOIN_ADVICE,
    },
    ImmutableSetting {
        key: keys::ETCD_VERSION,
        scope: Scope::EtcdMember,
        refused: RefusedChanges::DowngradeOrSkippedMinor,
        reason: "etcd can only read data from its own minor version and the one before",
        advice: UPGRADE_ETCD_ADVICE,
    },
    ImmutableSetting {
        key: keys::STACKED_ETCD_IMAGE_TAG,
        scope: Scope::EtcdMember,
        refused: RefusedChanges::DowngradeOrSkippedMinor,
        reason: "etcd can only read data from its own minor version and the one before",
        advice: UPGRADE_ETCD_ADVICE,
    },
];
