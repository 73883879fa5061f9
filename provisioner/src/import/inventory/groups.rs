//! Groups within groups, and which variable wins on a host.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use joinwright_model::text_file::{Located, Place};

use crate::import::findings::Findings;
use crate::limits::{DEEPEST_NESTING, MOST_NODES};

/// A map's values stand under dotted names.
pub type Variables = BTreeMap<String, Located>;

#[derive(Default)]
pub struct Group {
    pub variables: Variables,
    parents: BTreeSet<String>,
}

struct Entry {
    place: Place,
    groups: BTreeSet<String>,
    variables: Variables,
}

#[derive(Default)]
pub struct Inventory {
    groups: BTreeMap<String, Group>,
    hosts: BTreeMap<String, Entry>,
}

pub struct Host<'a> {
    pub name: &'a str,
    pub place: &'a Place,
    pub groups: Vec<&'a str>,
    pub variables: Variables,
}

impl Inventory {
    pub fn group(&mut self, name: &str) -> &mut Group {
        self.groups.entry(name.to_owned()).or_default()
    }

    pub fn has(&self, is_host: bool, name: &str) -> bool {
        let mut groups = self
            .hosts
            .values()
            .flat_map(|it| &it.groups)
            .chain(self.groups.values().flat_map(|it| &it.parents));
        if is_host {
            self.hosts.contains_key(name)
        } else {
            !self.hosts.is_empty() && (name == "all" || groups.any(|it| it == name))
        }
    }

    /// The groups above these, and these themselves.
    fn lineage<'a>(&'a self, groups: impl IntoIterator<Item = &'a str>) -> BTreeSet<&'a str> {
        let (mut found, mut next): (_, Vec<_>) = (BTreeSet::new(), groups.into_iter().collect());
        while let Some(name) = next.pop() {
            if found.insert(name) {
                next.extend(
                    self.groups
                        .get(name)
                        .iter()
                        .flat_map(|group| &group.parents)
                        .map(String::as_str),
                );
            }
        }
        found
    }

    pub fn nest(&mut self, child: &str, parent: &str, place: &Place, findings: &mut Findings) {
        if child == "all" || self.lineage([parent]).contains(child) {
            return findings.syntax(place, format!("the group {child} would lie within itself"));
        }
        self.group(child).parents.insert(parent.to_owned());
    }

    /// `pattern` may have ranges and a port.
    pub fn add_hosts(
        &mut self,
        pattern: &str,
        group: &str,
        variables: &Variables,
        place: &Place,
        findings: &mut Findings,
    ) {
        let (names, port) = match super::ranges::expand(pattern) {
            Ok(expanded) => expanded,
            Err(why) => return findings.syntax(place, why),
        };
        if self.hosts.len() + names.iter().filter(|name| !self.hosts.contains_key(*name)).count() > MOST_NODES {
            return findings.syntax(place, format!("the inventory passes the limit of {MOST_NODES} hosts"));
        }
        for name in names {
            // Ansible takes the port only where it first meets the host.
            let entry = self.hosts.entry(name).or_insert_with(|| {
                let port = port.map(|port| {
                    (
                        "ansible_port".to_owned(),
                        Located {
                            text: port.to_owned(),
                            place: place.clone(),
                        },
                    )
                });
                Entry {
                    place: place.clone(),
                    groups: BTreeSet::new(),
                    variables: port.into_iter().collect(),
                }
            });
            entry.groups.insert(group.to_owned());
            entry.variables.extend(variables.clone());
        }
    }

    /// By the longest way up to `all`.
    fn depths(&self) -> HashMap<&str, usize> {
        let mut depths = HashMap::from([("all", 0)]);
        for _ in 0..DEEPEST_NESTING {
            for (name, group) in self.groups.iter().filter(|(name, _)| *name != "all") {
                let above = group
                    .parents
                    .iter()
                    .map(|parent| depths.get(parent.as_str()).copied().unwrap_or(1))
                    .max();
                depths.insert(name, above.unwrap_or(0) + 1);
            }
        }
        depths
    }

    /// `from_files` has group_vars and host_vars, by whether the name is a host's.
    pub fn hosts<'a>(&'a self, from_files: &'a BTreeMap<(bool, &'a str), Variables>) -> impl Iterator<Item = Host<'a>> {
        let depths = self.depths();
        self.hosts.iter().map(move |(name, entry)| {
            let mut groups: Vec<_> = self
                .lineage(entry.groups.iter().map(String::as_str).chain(["all"]))
                .into_iter()
                .collect();
            let inline = |group: &str| self.groups.get(group).map(|it| &it.variables);
            let priority = |group| inline(group)?.get("ansible_group_priority")?.text.parse::<i64>().ok();
            groups.sort_by_key(|group| {
                (
                    depths.get(group).copied().unwrap_or(1),
                    priority(group).unwrap_or(1),
                    *group,
                )
            });
            let layers = (groups.iter().filter_map(|group| inline(group)))
                .chain(groups.iter().filter_map(|group| from_files.get(&(false, *group))))
                .chain([&entry.variables])
                .chain(from_files.get(&(true, name.as_str())));
            let mut variables: Variables = layers
                .flatten()
                .map(|(name, value)| (name.clone(), value.clone()))
                .collect();
            variables.remove("ansible_group_priority");
            Host {
                name,
                place: &entry.place,
                groups,
                variables,
            }
        })
    }
}
