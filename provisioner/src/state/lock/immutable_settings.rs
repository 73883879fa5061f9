//! What has changed since the previous render, and joined nodes will refuse.

use std::collections::BTreeMap;

use joinwright_model::immutable::{self, Scope, Values};
use joinwright_model::names::{NodeName, Role};
use joinwright_model::plan::Plan;

use super::Lock;
use crate::node_list::some_of;

pub struct RefusedChange {
    /// Of the cluster file.
    pub key: &'static str,
    pub problem: String,
    pub advice: String,
}

impl Lock {
    /// The node's values at the previous render.
    fn values_of(&self, name: &NodeName) -> Option<Values> {
        let node = self.nodes.get(name)?;
        let (roles, address) = node.identity.split_once(" at ")?;
        let mut values = self.settings.clone();
        values.insert(immutable::ETCD_NAME.to_owned(), name.to_string());
        values.extend(node.settings.clone());
        values.insert(immutable::ROLES.to_owned(), roles.to_owned());
        values.insert(immutable::ADDRESS.to_owned(), address.to_owned());
        // A lock from before these were recorded does not say which members had names of their own.
        if !self.has_settings() {
            values.remove(immutable::ETCD_NAME);
        }
        Some(values)
    }

    /// Whether the render that wrote this lock recorded the settings that the next is compared with.
    pub fn has_settings(&self) -> bool {
        !self.settings.is_empty()
    }

    /// Compares the plans of all nodes with this lock. They are warnings, since nobody here knows which nodes have joined.
    pub fn refused_changes<'a>(&self, plans: impl Iterator<Item = &'a Plan>) -> Vec<RefusedChange> {
        let mut nodes_by_change: BTreeMap<(&str, String, &str), Vec<&NodeName>> = BTreeMap::new();
        let mut dropped: BTreeMap<_, _> = self.nodes.iter().collect();
        let mut new_by_address = BTreeMap::new();
        for plan in plans {
            let name = &plan.node.name;
            dropped.remove(name);
            let Some(old) = self.values_of(name) else {
                new_by_address.insert(plan.node.addresses.to_string(), name);
                continue;
            };
            for conflict in immutable::conflicts(&old, &plan.immutable_values()) {
                nodes_by_change
                    .entry((conflict.setting.key, conflict.to_string(), conflict.how()))
                    .or_default()
                    .push(name);
            }
        }
        let mut warnings = Vec::new();
        for ((key, change, how), nodes) in nodes_by_change {
            let how = if let [only] = nodes[..] {
                how.replace("NAME", only.as_str())
            } else {
                how.to_owned()
            };
            let nodes = some_of(nodes.into_iter());
            let problem = format!("{nodes} will refuse the new bundle, if joined: {change}");
            warnings.push(RefusedChange {
                key,
                problem,
                advice: how,
            });
        }
        for (name, node) in dropped {
            if let Some(new) = node
                .identity
                .split_once(" at ")
                .and_then(|(_, address)| new_by_address.get(address))
            {
                warnings.push(RefusedChange {
                    key: "nodes",
                    problem: format!("{new} has the address that {name} had: a host that has joined as {name} will refuse the new name"),
                    advice: format!(
                        "First run `joinwright-agent node remove {name}` on a control plane, and `joinwright-agent reset` on the host."
                    ),
                });
            }
            let roles = node.identity.split([' ', ',']).take_while(|word| *word != "at");
            if roles
                .filter_map(|role| role.parse::<Role>().ok())
                .any(|role| role != Role::Worker)
            {
                warnings.push(RefusedChange {
                    key: "nodes",
                    problem: format!(
                        "{name} has left the cluster file: while it runs an API server or an etcd member, the other \
                         servers will refuse their new bundles"
                    ),
                    advice: format!(
                        "If you have not yet, run `joinwright-agent node remove {name}` on a control plane; for etcd \
                         alone, `joinwright-agent etcd remove`."
                    ),
                });
            }
        }
        warnings
    }

    /// Keeps what the next render is compared with. A node's entry has only what differs from the shared one.
    pub fn record_settings<'a>(&mut self, plans: impl Iterator<Item = &'a Plan>) {
        self.settings.clear();
        for plan in plans {
            let mut own = plan.immutable_values();
            own.retain(|key, value| match key.as_str() {
                // The lock has these elsewhere.
                _ if immutable::setting(key).is_some_and(|setting| setting.scope == Scope::Locked) => false,
                immutable::ROLES | immutable::ADDRESS => false,
                immutable::ETCD_NAME => value != plan.node.name.as_str(),
                _ => self.settings.entry(key.clone()).or_insert_with(|| value.clone()) != value,
            });
            self.nodes.entry(plan.node.name.clone()).or_default().settings = own;
        }
    }
}
