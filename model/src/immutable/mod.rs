//! The settings that a node cannot take once it has joined.
//!
//! The lock, `render`, `apply` and the comparison between peers all read this one table. A key of the cluster file that
//! is not in it may change at any time.

use std::collections::BTreeMap;
use std::fmt;

use crate::join;
use crate::names::{Role, Roles};
use crate::plan::Plan;
use crate::versions::{EtcdVersion, Version};

/// Values of the table's settings, by key. A setting that does not apply, or is not known, is left out.
pub type Values = BTreeMap<String, String>;

/// The value of a setting that the cluster file does not give, and that has no default.
pub const UNSET: &str = "unset";

pub const ROLES: &str = "roles";
pub const ADDRESS: &str = "address";
pub const KUBERNETES_VERSION: &str = "kubernetes.version";
pub const ETCD_VERSION: &str = "etcd.version";
pub const ETCD_NAME: &str = "etcd.name";
pub const ETCD_DATA_DIR: &str = "etcd.dataDir";
pub const ETCD_WAL_DIR: &str = "etcd.settings.wal-dir";
pub const STACKED_DATA_DIR: &str = "kubeadm.clusterConfiguration.etcd.local.dataDir";
pub const STACKED_WAL_DIR: &str = "kubeadm.clusterConfiguration.etcd.local.extraArgs.wal-dir";
pub const STACKED_IMAGE_TAG: &str = "kubeadm.clusterConfiguration.etcd.local.imageTag";
pub const DNS_DOMAIN: &str = "kubeadm.clusterConfiguration.networking.dnsDomain";
pub const ETCD_PREFIX: &str = "kubeadm.clusterConfiguration.apiServer.extraArgs.etcd-prefix";
pub const ENCRYPTION: &str = "kubeadm.clusterConfiguration.apiServer.extraArgs.encryption-provider-config";
pub const CGROUP_DRIVER: &str = "kubeletConfiguration.cgroupDriver";
pub const CLUSTER_DOMAIN: &str = "kubeletConfiguration.clusterDomain";
pub const CPU_MANAGER_POLICY: &str = "kubeletConfiguration.cpuManagerPolicy";
pub const MEMORY_MANAGER_POLICY: &str = "kubeletConfiguration.memoryManagerPolicy";
pub const STATIC_POD_PATH: &str = "kubeletConfiguration.staticPodPath";

/// The value of one of kubeadm's or etcd's own settings, where the cluster file does not give it.
pub fn default_of(key: &str) -> Option<&'static str> {
    match key {
        DNS_DOMAIN | CLUSTER_DOMAIN => Some("cluster.local"),
        ETCD_PREFIX => Some("/registry"),
        CPU_MANAGER_POLICY => Some("none"),
        MEMORY_MANAGER_POLICY => Some("None"),
        STATIC_POD_PATH => Some("/etc/kubernetes/manifests"),
        ENCRYPTION | ETCD_WAL_DIR | STACKED_WAL_DIR | STACKED_IMAGE_TAG => Some(UNSET),
        _ => None,
    }
}

/// What a setting belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// The whole cluster, for good: `render` refuses to contradict the lock.
    Locked,
    /// The whole cluster: nodes that differ in it do not work together.
    Cluster,
    /// One node, whatever it runs.
    Node,
    /// A node's kubelet. It is free until that has joined.
    Kubelet,
    /// A node's etcd member. It is free while the host holds no data for it.
    EtcdMember,
}

/// Which changes are refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Refused {
    AnyChange,
    Removal,
    DowngradeOrSkippedMinor,
    /// Gaining or losing the CA keys or a vote in etcd, or losing the kubelet.
    RoleChange,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Setting {
    /// As the cluster file has it.
    pub key: &'static str,
    pub scope: Scope,
    refused: Refused,
    /// What the change would break.
    pub why: &'static str,
    /// How to do it properly.
    how: &'static str,
}

const NEW_CLUSTER: &str = "Undo the edit; another value needs a new cluster.";
const REJOIN: &str = "Undo the edit, or let the node leave first: run `joinwright-agent node remove NAME` on another control \
                      plane and `joinwright-agent reset` on the node, and then deliver this bundle.";
const MOVE_DATA: &str = "Undo the edit, or move the data first, on one member at a time: stop etcd, move the folder, \
                         deliver this bundle with `joinwright-agent apply`, and start etcd.";
const ADD_ETCD_ROLE: &str = "Undo the edit; or to give the running node a member, run `joinwright-agent apply --force` and \
                             then `joinwright-agent etcd join` on it.";
const DROP_ETCD_ROLE: &str = "Undo the edit, or on the node first run `joinwright-agent etcd remove NAME` and `systemctl \
                              disable --now etcd`.";
const UPGRADE_ETCD: &str = "Upgrade one minor version at a time. To go back, follow etcd's own procedure first.";

const fn locked(key: &'static str, why: &'static str) -> Setting {
    Setting {
        key,
        scope: Scope::Locked,
        refused: Refused::AnyChange,
        why,
        how: NEW_CLUSTER,
    }
}

const fn fixed(key: &'static str, scope: Scope, why: &'static str, how: &'static str) -> Setting {
    Setting {
        key,
        scope,
        refused: Refused::AnyChange,
        why,
        how,
    }
}

pub const SETTINGS: &[Setting] = &[
    locked("name", "the secrets and every kubeconfig carry it"),
    locked("CA", "every certificate in the cluster comes from it"),
    locked("kubernetes.adopted", "it decides whether any node runs `kubeadm init`"),
    locked("kubernetes.founder", "a second node would run `kubeadm init`"),
    locked(
        "kubernetes.endpoint",
        "every kubeconfig and the API servers' certificates carry it",
    ),
    locked("network.podSubnet", "each Node keeps the part of it that it was given"),
    locked("network.serviceSubnet", "each Service keeps its address"),
    locked(
        "etcd.mode",
        "the API servers would look for the cluster's data in another etcd",
    ),
    locked("etcd.token", "etcd's cluster id comes from it"),
    fixed(
        "network.cni",
        Scope::Cluster,
        "the running plugin's ports would be closed, and pods on different nodes would lose each other",
        "Undo the edit, or migrate the cluster by the plugin's own procedure, with `joinwright-agent apply --force` \
         on each node.",
    ),
    fixed(
        DNS_DOMAIN,
        Scope::Cluster,
        "running pods, the API servers' certificates and service-account tokens carry it",
        NEW_CLUSTER,
    ),
    fixed(
        ETCD_PREFIX,
        Scope::Cluster,
        "the API servers would find an empty cluster",
        NEW_CLUSTER,
    ),
    Setting {
        key: ENCRYPTION,
        scope: Scope::Node,
        refused: Refused::Removal,
        why: "the API server could not read the Secrets that are stored encrypted",
        how: "Undo the edit, or decrypt them first, and then run `joinwright-agent apply --force`.",
    },
    Setting {
        key: KUBERNETES_VERSION,
        scope: Scope::Kubelet,
        refused: Refused::DowngradeOrSkippedMinor,
        why: "Kubernetes supports neither a downgrade nor skipping a minor version",
        how: "Set the version that runs, or a later one of the same or the next minor version.",
    },
    Setting {
        key: ROLES,
        scope: Scope::Node,
        refused: Refused::RoleChange,
        why: "what runs on the node, its keys and its vote in etcd would no longer match its roles",
        how: REJOIN,
    },
    fixed(
        ADDRESS,
        Scope::Node,
        "its Node, its certificates and its etcd member have the old address",
        REJOIN,
    ),
    fixed(
        CGROUP_DRIVER,
        Scope::Kubelet,
        "the kubelet would lose track of the running pods",
        REJOIN,
    ),
    fixed(
        CLUSTER_DOMAIN,
        Scope::Kubelet,
        "new pods would look up Services in another domain",
        REJOIN,
    ),
    fixed(
        CPU_MANAGER_POLICY,
        Scope::Kubelet,
        "the kubelet does not start on the old policy's state file",
        REJOIN,
    ),
    fixed(
        MEMORY_MANAGER_POLICY,
        Scope::Kubelet,
        "the kubelet does not start on the old policy's state file",
        REJOIN,
    ),
    fixed(
        STATIC_POD_PATH,
        Scope::Kubelet,
        "the kubelet would stop the control plane's static pods",
        REJOIN,
    ),
    fixed(
        ETCD_NAME,
        Scope::EtcdMember,
        "the other members know it by the old name",
        REJOIN,
    ),
    fixed(
        ETCD_DATA_DIR,
        Scope::EtcdMember,
        "etcd would start without its data",
        MOVE_DATA,
    ),
    fixed(
        ETCD_WAL_DIR,
        Scope::EtcdMember,
        "etcd would start without its write-ahead log",
        "Undo the edit, or move the log first, on one member at a time: stop etcd, move the folder, run \
         `joinwright-agent apply --force`, and start etcd.",
    ),
    fixed(
        STACKED_DATA_DIR,
        Scope::EtcdMember,
        "etcd would start without its data",
        REJOIN,
    ),
    fixed(
        STACKED_WAL_DIR,
        Scope::EtcdMember,
        "etcd would start without its write-ahead log",
        REJOIN,
    ),
    Setting {
        key: ETCD_VERSION,
        scope: Scope::EtcdMember,
        refused: Refused::DowngradeOrSkippedMinor,
        why: "etcd reads only the data of its own minor version and the one before",
        how: UPGRADE_ETCD,
    },
    Setting {
        key: STACKED_IMAGE_TAG,
        scope: Scope::EtcdMember,
        refused: Refused::DowngradeOrSkippedMinor,
        why: "etcd reads only the data of its own minor version and the one before",
        how: UPGRADE_ETCD,
    },
];

pub fn setting(key: &str) -> Option<&'static Setting> {
    SETTINGS.iter().find(|setting| setting.key == key)
}

impl Setting {
    /// Whether all nodes of a cluster must have the same value.
    pub fn is_cluster_wide(&self) -> bool {
        matches!(self.scope, Scope::Locked | Scope::Cluster)
    }

    pub fn refuses_any_change(&self) -> bool {
        self.refused == Refused::AnyChange
    }

    fn refuses(&self, old: &str, new: &str) -> bool {
        match self.refused {
            Refused::AnyChange => old != new,
            Refused::Removal => old != UNSET && new == UNSET,
            Refused::DowngradeOrSkippedMinor => is_downgrade_or_skips_a_minor(old, new),
            Refused::RoleChange => how_to_change_roles(old, new).is_some(),
        }
    }
}

/// The minor version, and the patch release if the text has one.
fn release(text: &str) -> Option<(u32, Option<u32>)> {
    let whole = Version::find_in(text).map(|version| (version.minor, Some(version.patch)));
    whole.or_else(|| text.parse::<EtcdVersion>().ok().map(|series| (series.minor, None)))
}

fn is_downgrade_or_skips_a_minor(old: &str, new: &str) -> bool {
    let Some(((old_minor, old_patch), (new_minor, new_patch))) = release(old).zip(release(new)) else {
        return false;
    };
    if old_minor == new_minor {
        return old_patch.zip(new_patch).is_some_and(|(old, new)| new < old);
    }
    new_minor.checked_sub(old_minor) != Some(1)
}

/// The value of the setting `roles`.
pub fn roles_value(roles: &Roles) -> String {
    join(roles.iter(), ",")
}

/// How to make a change of roles, if it is a refused one.
fn how_to_change_roles(old: &str, new: &str) -> Option<&'static str> {
    let parse = |text: &str| text.split(',').filter_map(|role| role.parse().ok()).collect::<Roles>();
    let (old, new) = (parse(old), parse(new));
    // A host that runs only etcd may still join Kubernetes, in any role.
    if old.runs_kubelet() && (old.has(Role::ControlPlane) != new.has(Role::ControlPlane) || !new.runs_kubelet()) {
        return Some(REJOIN);
    }
    match (old.has(Role::Etcd), new.has(Role::Etcd)) {
        (false, true) => Some(ADD_ETCD_ROLE),
        (true, false) => Some(DROP_ETCD_ROLE),
        _ => None,
    }
}

/// A change that the table refuses.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Conflict {
    pub setting: &'static Setting,
    pub old: String,
    pub new: String,
}

impl Conflict {
    /// How to make the change properly. `NAME` stands for the node's name.
    pub fn how(&self) -> &'static str {
        match self.setting.refused {
            Refused::RoleChange => how_to_change_roles(&self.old, &self.new).unwrap_or(self.setting.how),
            _ => self.setting.how,
        }
    }
}

impl fmt::Display for Conflict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            setting: Setting { key, why, .. },
            old,
            new,
        } = self;
        let [old, new] = [old, new].map(|value| value.trim_end_matches(" with none"));
        write!(formatter, "{key} cannot change from {old} to {new}: {why}")
    }
}

/// The refused changes from `old` to `new`, in the table's order. A setting that either lacks is not compared.
pub fn conflicts(old: &Values, new: &Values) -> Vec<Conflict> {
    let conflict = |setting: &'static Setting| {
        let (old, new) = old.get(setting.key).zip(new.get(setting.key))?;
        setting.refuses(old, new).then(|| Conflict {
            setting,
            old: old.clone(),
            new: new.clone(),
        })
    };
    SETTINGS.iter().filter_map(conflict).collect()
}

impl Plan {
    /// The key under which the cluster file sets this node's etcd data directory.
    pub fn data_dir_key(&self) -> &'static str {
        if self.etcd.mode == crate::names::EtcdMode::Stacked {
            STACKED_DATA_DIR
        } else {
            ETCD_DATA_DIR
        }
    }

    /// This node's values of the table's settings.
    pub fn immutable_values(&self) -> Values {
        let mut values = self.shared_settings();
        values.retain(|key, _| setting(key).is_some_and(Setting::is_cluster_wide));
        values.extend(self.immutable.clone());
        let mut set = |key: &str, value: String| values.insert(key.to_owned(), value);
        set(ROLES, roles_value(&self.node.roles));
        set(ADDRESS, self.node.addresses.to_string());
        if self.node.roles.runs_kubelet() {
            set(KUBERNETES_VERSION, self.kubernetes.version.to_string());
            set(CGROUP_DRIVER, self.kubernetes.kubelet.cgroup_driver.clone());
        }
        if let Some(folder) = &self.etcd.data_dir {
            set(self.data_dir_key(), folder.to_string());
        }
        if let Some(member) = self.own_member() {
            set(ETCD_NAME, member.name.clone());
            if let Some(version) = self.etcd.version {
                set(ETCD_VERSION, version.to_string());
            }
        }
        values
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_refuses_only_what_a_node_cannot_take() {
        for (key, old, new, is_refused) in [
            (KUBERNETES_VERSION, "1.34.3", "1.34.4", false),
            (KUBERNETES_VERSION, "1.34.3", "1.35.0", false),
            (KUBERNETES_VERSION, "1.34.3", "1.34.2", true),
            (KUBERNETES_VERSION, "1.34.3", "1.33.9", true),
            (KUBERNETES_VERSION, "1.34.3", "1.36.0", true),
            (ETCD_VERSION, "3.5", "3.5.1", false),
            (ETCD_VERSION, "3.5.30", "3.5", false),
            (ETCD_VERSION, "3.5.30", "3.6", false),
            (ETCD_VERSION, "3.4", "3.6", true),
            (ETCD_VERSION, "3.6.1", "3.5", true),
            (STACKED_IMAGE_TAG, "3.5.21-0", "v3.6.4-0", false),
            (STACKED_IMAGE_TAG, "3.6.4-0", "3.5.21-0", true),
            (ENCRYPTION, UNSET, "/a", false),
            (ENCRYPTION, "/a", "/b", false),
            (ENCRYPTION, "/a", UNSET, true),
            (ROLES, "control-plane", "control-plane,worker", false),
            (ROLES, "control-plane,etcd,worker", "control-plane,etcd", false),
            (ROLES, "etcd", "control-plane,etcd", false),
            (ROLES, "etcd", "etcd,worker", false),
            (ROLES, "control-plane", "worker", true),
            (ROLES, "worker", "control-plane,worker", true),
            (ROLES, "worker", "etcd,worker", true),
            (ROLES, "control-plane,etcd", "control-plane", true),
            (ROLES, "etcd,worker", "etcd", true),
            (ETCD_DATA_DIR, "/a", "/a", false),
            (ETCD_DATA_DIR, "/a", "/b", true),
        ] {
            let values = |value: &str| Values::from([(key.to_owned(), value.to_owned())]);
            assert_eq!(
                !conflicts(&values(old), &values(new)).is_empty(),
                is_refused,
                "{key}: {old} to {new}"
            );
            assert_eq!(conflicts(&Values::new(), &values(new)), [], "{key}");
        }
    }
}
