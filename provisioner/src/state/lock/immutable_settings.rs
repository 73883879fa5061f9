//! Records the immutable settings in the lock file, `cluster.lock`, and warns when a later render changes any of them.
//!
//! An immutable setting cannot be changed once a node has joined: the node's agent refuses the newly rendered files
//! (its bundle). The provisioner only warns, because it does not know which nodes have joined.

use std::collections::BTreeMap;

use joinwright_model::immutable::{self, ImmutableValues, Scope};
use joinwright_model::names::{NodeName, Role};
use joinwright_model::numbered_steps;
use joinwright_model::plan::Plan;

use super::file::{LockFile, NodeRecord};
use crate::node_list;

/// A change to the cluster file that joined nodes will refuse.
pub struct RefusedChange {
    /// The key in the cluster file that changed.
    pub key: &'static str,
    pub problem: String,
    pub advice: String,
}

/// One change to an immutable setting, which several nodes may share.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SettingChange {
    key: &'static str,
    description: String,
    /// What the user should do. `NAME` in this text stands for the node's name.
    advice: String,
}

impl LockFile {
    /// Whether the lock file records the immutable settings. A lock file from an earlier release does not.
    pub fn has_immutable_settings(&self) -> bool {
        !self.settings.is_empty()
    }

    /// Records the immutable settings from each node's `Plan` (its computed settings), for the next render to compare
    /// with.
    ///
    /// To keep the file small, the first node that has a setting provides the cluster-wide value. A node's own record
    /// holds only the values that differ from the cluster-wide ones.
    pub fn record_immutable_settings<'a>(&mut self, plans: impl Iterator<Item = &'a Plan>) {
        self.settings.clear();
        for plan in plans {
            let mut overrides = ImmutableValues::new();
            for (key, value) in plan.immutable_values() {
                if has_own_field(&key) {
                    continue;
                }
                let shared_value = if key == immutable::ETCD_NAME {
                    // A member has its node's name unless the cluster file gives it another.
                    plan.node.name.as_str()
                } else {
                    self.settings.entry(key.clone()).or_insert_with(|| value.clone())
                };
                if value != shared_value {
                    overrides.insert(key, value);
                }
            }
            self.nodes.entry(plan.node.name.clone()).or_default().settings = overrides;
        }
    }

    /// The node's immutable settings at the last render. `None` if that render did not have the node.
    pub fn immutable_settings_of(&self, name: &NodeName) -> Option<ImmutableValues> {
        let record = self.nodes.get(name)?;

        let mut values = self.settings.clone();
        values.insert(immutable::ETCD_NAME.to_owned(), name.to_string());
        values.extend(record.settings.clone());
        // A pool's record has neither.
        if let Some((roles, addresses)) = record.roles_and_addresses() {
            values.insert(immutable::ROLES.to_owned(), roles.to_owned());
            values.insert(immutable::ADDRESS.to_owned(), addresses.to_owned());
        }
        // A lock file from an earlier release does not record etcd's member names, so leave the name out.
        if !self.has_immutable_settings() {
            values.remove(immutable::ETCD_NAME);
        }
        Some(values)
    }

    /// Compares all nodes' new settings (their plans) with the last render, and lists the changes that joined nodes
    /// will refuse.
    pub fn refused_changes<'a>(&self, plans: impl Iterator<Item = &'a Plan>) -> Vec<RefusedChange> {
        let mut nodes_by_change: BTreeMap<SettingChange, Vec<&NodeName>> = BTreeMap::new();
        let mut removed_nodes: BTreeMap<&NodeName, &NodeRecord> = self.nodes.iter().collect();
        let mut added_nodes_by_address = BTreeMap::new();
        for plan in plans {
            let name = &plan.node.name;
            removed_nodes.remove(name);
            let Some(old_values) = self.immutable_settings_of(name) else {
                added_nodes_by_address.insert(plan.node.addresses.to_string(), name);
                continue;
            };
            for conflict in immutable::find_conflicts(&old_values, &plan.immutable_values()) {
                let change = SettingChange {
                    key: conflict.setting.key,
                    description: conflict.to_string(),
                    advice: conflict.advice().to_owned(),
                };
                nodes_by_change.entry(change).or_default().push(name);
            }
        }

        let mut refused = Vec::new();
        for (change, nodes) in nodes_by_change {
            refused.push(changed_setting_warning(change, nodes));
        }
        for (name, record) in removed_nodes {
            let Some((roles, addresses)) = record.roles_and_addresses() else {
                continue;
            };
            if let Some(new_name) = added_nodes_by_address.get(addresses) {
                refused.push(renamed_node_warning(name, new_name));
            }
            if has_control_plane_or_etcd(roles) {
                refused.push(removed_control_plane_or_etcd_warning(name));
            }
        }
        refused
    }
}

/// Whether the lock file stores this setting outside its `settings` maps. That holds for a node's roles and address,
/// and for the cluster-wide values that are fixed at the first render.
fn has_own_field(key: &str) -> bool {
    let is_fixed_by_first_render =
        immutable::find_setting(key).is_some_and(|setting| setting.scope == Scope::FixedAtFirstRender);
    is_fixed_by_first_render || key == immutable::ROLES || key == immutable::ADDRESS
}

/// Whether `roles`, a comma-separated list, has any role other than worker.
fn has_control_plane_or_etcd(roles: &str) -> bool {
    roles
        .split(',')
        .filter_map(|role| role.parse::<Role>().ok())
        .any(|role| role != Role::Worker)
}

fn changed_setting_warning(change: SettingChange, nodes: Vec<&NodeName>) -> RefusedChange {
    let advice = match nodes[..] {
        [only_node] => change.advice.replace("NAME", only_node.as_str()),
        _ => change.advice,
    };
    let nodes = node_list::abbreviate(nodes.into_iter());
    RefusedChange {
        key: change.key,
        problem: format!("{nodes} will refuse the new bundle, if joined: {}", change.description),
        advice,
    }
}

fn renamed_node_warning(old_name: &NodeName, new_name: &NodeName) -> RefusedChange {
    RefusedChange {
        key: "nodes",
        problem: format!(
            "{new_name} has the address that {old_name} had: a host that has joined as {old_name} will refuse the new \
             name"
        ),
        advice: numbered_steps(
            "Before you deliver the new bundle:",
            [
                format!("On a control plane, run `joinwright-agent node remove {old_name}`."),
                format!("On {old_name}, run `joinwright-agent reset`."),
            ],
        ),
    }
}

fn removed_control_plane_or_etcd_warning(name: &NodeName) -> RefusedChange {
    RefusedChange {
        key: "nodes",
        problem: format!(
            "{name} is no longer in the cluster file: while it runs an API server or an etcd member, the other \
             control planes and etcd hosts will refuse their new bundles"
        ),
        advice: format!(
            "Unless you have removed it already, run `joinwright-agent node remove {name}` on a control plane. If it \
             runs only etcd, use `joinwright-agent etcd remove` instead."
        ),
    }
}
