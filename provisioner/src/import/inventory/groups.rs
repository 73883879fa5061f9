//! An Ansible inventory: its nested groups, its hosts, and the precedence that decides each host's variables.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use joinwright_model::text_file::{FileLocation, LocatedText};

use super::ranges::{self, ExpandedPattern};
use crate::import::input::ansible::VariablesScope;
use crate::limits::{MAX_NESTING_DEPTH, MAX_NODES};

/// The group that contains every host and every other group.
const GROUP_ALL: &str = "all";

/// The variable that orders groups of the same depth. The group with the higher number wins.
const GROUP_PRIORITY: &str = "ansible_group_priority";
const DEFAULT_GROUP_PRIORITY: i64 = 1;

/// The depth of a group whose only parent is `all`.
const TOP_LEVEL_DEPTH: usize = 1;

/// Variables by name. A value inside a map has a dotted name, such as `loadbalancer_apiserver.port`.
pub type Variables = BTreeMap<String, LocatedText>;

/// The variables from the files in `group_vars` and `host_vars`.
pub type VariablesByScope<'a> = BTreeMap<VariablesScope<'a>, Variables>;

/// The groups and hosts that the inventory files of one folder define.
#[derive(Default)]
pub struct Inventory {
    groups: BTreeMap<String, Group>,
    hosts: BTreeMap<String, InventoryHost>,
}

#[derive(Default)]
struct Group {
    /// The variables that the inventory file itself sets for the group.
    variables: Variables,
    parents: BTreeSet<String>,
}

/// A host as the inventory files list it.
struct InventoryHost {
    /// Where the host is first listed.
    location: FileLocation,
    /// The groups that list the host directly.
    groups: BTreeSet<String>,
    /// The variables that the inventory file itself sets for the host.
    variables: Variables,
}

/// A host with all its groups, direct or not, and the variables that apply to it.
pub struct ResolvedHost<'a> {
    pub name: &'a str,
    pub location: &'a FileLocation,
    pub groups: Vec<&'a str>,
    pub variables: Variables,
}

impl Inventory {
    /// Returns a mutable reference to a group's variables, and adds the group if it is new.
    pub fn group_variables(&mut self, group: &str) -> &mut Variables {
        &mut self.groups.entry(group.to_owned()).or_default().variables
    }

    /// Puts the group `child` into the group `parent`. Fails if that would make a cycle.
    pub fn add_child_group(&mut self, parent: &str, child: &str) -> Result<(), String> {
        if child == GROUP_ALL || self.with_ancestors(vec![parent]).contains(child) {
            return Err(format!("the group {child} would contain itself"));
        }
        let group = self.groups.entry(child.to_owned()).or_default();
        group.parents.insert(parent.to_owned());
        Ok(())
    }

    /// Adds the hosts that `pattern` names to `group`, and sets `variables` for each.
    ///
    /// The pattern may have ranges and a port, as in `w[01:20]:2222`. Fails if it is invalid, or gives too many hosts.
    pub fn add_hosts(
        &mut self,
        pattern: &str,
        group: &str,
        variables: &Variables,
        location: &FileLocation,
    ) -> Result<(), String> {
        let ExpandedPattern { names, port } = ranges::expand(pattern)?;
        let new_hosts = names.iter().filter(|name| !self.hosts.contains_key(*name)).count();
        if self.hosts.len() + new_hosts > MAX_NODES {
            return Err(format!("the inventory exceeds the limit of {MAX_NODES} hosts"));
        }

        for name in names {
            // Ansible uses the pattern's port only where the host is first listed.
            let host = self
                .hosts
                .entry(name)
                .or_insert_with(|| InventoryHost::new(port, location));
            host.groups.insert(group.to_owned());
            host.variables.extend(variables.clone());
        }
        Ok(())
    }

    /// Whether the inventory has the host or group that `scope` names. A group needs at least one host or child group.
    pub fn contains(&self, scope: VariablesScope<'_>) -> bool {
        match scope {
            VariablesScope::Host(name) => self.hosts.contains_key(name),
            VariablesScope::Group(_) if self.hosts.is_empty() => false,
            VariablesScope::Group(name) => {
                name == GROUP_ALL
                    || self.hosts.values().any(|host| host.groups.contains(name))
                    || self.groups.values().any(|group| group.parents.contains(name))
            }
        }
    }

    /// Returns each host with its groups, and with its variables merged as Ansible would merge them.
    pub fn resolve_hosts<'a>(
        &'a self,
        file_variables: &'a VariablesByScope<'a>,
    ) -> impl Iterator<Item = ResolvedHost<'a>> {
        let depths = self.group_depths();
        self.hosts.iter().map(move |(name, host)| {
            let groups = self.groups_by_precedence(host, &depths);
            ResolvedHost {
                name,
                location: &host.location,
                variables: self.merge_variables(name, host, &groups, file_variables),
                groups,
            }
        })
    }

    /// Returns all groups of a host, from the lowest precedence to the highest: by depth, then priority, then name.
    fn groups_by_precedence<'a>(&'a self, host: &'a InventoryHost, depths: &HashMap<&str, usize>) -> Vec<&'a str> {
        let mut direct_groups: Vec<_> = host.groups.iter().map(String::as_str).collect();
        direct_groups.push(GROUP_ALL);

        let mut groups = Vec::from_iter(self.with_ancestors(direct_groups));
        groups.sort_by_key(|&group| {
            let depth = depths.get(group).copied().unwrap_or(TOP_LEVEL_DEPTH);
            let priority = self.group_priority(group).unwrap_or(DEFAULT_GROUP_PRIORITY);
            (depth, priority, group)
        });
        groups
    }

    fn group_priority(&self, group: &str) -> Option<i64> {
        let priority = self.groups.get(group)?.variables.get(GROUP_PRIORITY)?;
        priority.text.parse().ok()
    }

    /// Merges a host's variables. A later source overrides an earlier one:
    ///
    /// 1. its groups' variables in the inventory
    /// 2. `group_vars`
    /// 3. its own variables in the inventory
    /// 4. `host_vars`
    fn merge_variables(
        &self,
        name: &str,
        host: &InventoryHost,
        groups: &[&str],
        file_variables: &VariablesByScope<'_>,
    ) -> Variables {
        let mut merged = Variables::new();
        for &group in groups {
            if let Some(group) = self.groups.get(group) {
                merged.extend(group.variables.clone());
            }
        }
        for &group in groups {
            if let Some(variables) = file_variables.get(&VariablesScope::Group(group)) {
                merged.extend(variables.clone());
            }
        }
        merged.extend(host.variables.clone());
        if let Some(variables) = file_variables.get(&VariablesScope::Host(name)) {
            merged.extend(variables.clone());
        }

        merged.remove(GROUP_PRIORITY);
        merged
    }

    /// Returns `groups`, and every group that contains one of them, directly or not.
    fn with_ancestors<'a>(&'a self, groups: Vec<&'a str>) -> BTreeSet<&'a str> {
        let mut found = BTreeSet::new();
        let mut pending = groups;
        while let Some(name) = pending.pop() {
            let is_new = found.insert(name);
            if is_new && let Some(group) = self.groups.get(name) {
                pending.extend(group.parents.iter().map(String::as_str));
            }
        }
        found
    }

    /// Returns each group's depth: the length of the longest chain of parents from it up to `all`.
    fn group_depths(&self) -> HashMap<&str, usize> {
        let mut depths = HashMap::from([(GROUP_ALL, 0)]);
        // Each pass gets at least one more level of nesting right.
        for _ in 0..MAX_NESTING_DEPTH {
            for (name, group) in self.groups.iter().filter(|(name, _)| *name != GROUP_ALL) {
                let depth_of = |parent: &String| depths.get(parent.as_str()).copied().unwrap_or(TOP_LEVEL_DEPTH);
                let deepest_parent = group.parents.iter().map(depth_of).max().unwrap_or(0);
                depths.insert(name, deepest_parent + 1);
            }
        }
        depths
    }
}

impl InventoryHost {
    fn new(ssh_port: Option<&str>, location: &FileLocation) -> Self {
        let mut variables = Variables::new();
        if let Some(port) = ssh_port {
            let value = LocatedText {
                text: port.to_owned(),
                location: location.clone(),
            };
            variables.insert("ansible_port".to_owned(), value);
        }
        Self {
            location: location.clone(),
            groups: BTreeSet::new(),
            variables,
        }
    }
}
