//! Validates the names, addresses and roles in `nodes`, and lets the rules of other sections look nodes up.

use std::collections::HashMap;
use std::net::IpAddr;

use joinwright_model::names::{Role, Roles};
use joinwright_model::net::{PerFamily, describe_unusable_address};

use super::duplicates::report_duplicates;
use crate::config::parsed;
use crate::limits::{MAX_CONTROL_PLANES_OR_ETCD_NODES, MAX_NODES};
use crate::yaml::{Field, List, Located, Location, Problems};

/// One item of `nodes`, which may be only partly valid.
pub struct NodeEntry<'a> {
    pub parsed: &'a Located<parsed::Node>,
    /// `None` if the addresses are missing or invalid.
    pub addresses: Option<PerFamily<IpAddr>>,
    /// `None` if the roles are missing or invalid.
    pub roles: Option<Roles>,
}

impl<'a> NodeEntry<'a> {
    fn validate(node: &'a Located<parsed::Node>, problems: &mut Problems) -> Self {
        let addresses = validate_addresses(node, problems);
        let roles = validate_roles(node, problems);
        if roles.as_ref().is_some_and(|roles| !roles.runs_kubelet()) {
            reject_kubelet_settings(node, problems);
        }
        Self {
            parsed: node,
            addresses,
            roles,
        }
    }

    /// Whether the node's roles are valid and include `role`.
    pub fn has_role(&self, role: Role) -> bool {
        self.roles.as_ref().is_some_and(|roles| roles.has(role))
    }

    /// Returns the node's name. If it has no valid name, returns its place in the cluster file instead, such as
    /// `nodes[2]`.
    pub fn name(&self) -> &str {
        match self.parsed.name.get() {
            Some(name) => name.as_str(),
            None => &self.parsed.location.key,
        }
    }
}

/// The items of `nodes`. There are none if the list is missing, invalid or too long.
#[derive(Default)]
pub struct NodeEntries<'a> {
    /// The entries, in the order of the cluster file.
    pub all: Vec<NodeEntry<'a>>,
    /// The location of the key `nodes`.
    pub location: Location,
    /// False if some node's roles could not be read. A count of the nodes with a role may then be too low.
    pub all_roles_known: bool,
    index_by_address: HashMap<IpAddr, usize>,
}

impl<'a> NodeEntries<'a> {
    /// Validates each node's addresses and roles, and then the list as a whole.
    pub fn validate(nodes: &'a Field<List<parsed::Node>>, problems: &mut Problems) -> Self {
        let Some(list) = nodes.located() else {
            return Self::default();
        };
        if list.items.len() > MAX_NODES {
            let message = format!("{} nodes exceed the limit of {MAX_NODES}", list.items.len());
            problems.add_error(&list.location, message, "Split them into several clusters.");
            return Self::default();
        }

        let mut all = Vec::new();
        let mut index_by_address = HashMap::new();
        for (index, node) in list.items.iter().enumerate() {
            all.push(NodeEntry::validate(node, problems));
            for address in node.address.items() {
                index_by_address.insert(address.value, index);
            }
        }

        let entries = Self {
            all_roles_known: list.all_items_valid && all.iter().all(|node| node.roles.is_some()),
            all,
            location: list.location.clone(),
            index_by_address,
        };
        entries.check_names_and_addresses_are_unique(problems);
        entries.check_role_counts(problems);
        entries
    }

    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &NodeEntry<'a>> {
        self.all.iter().filter(move |node| node.has_role(role))
    }

    pub fn count_with_role(&self, role: Role) -> usize {
        self.with_role(role).count()
    }

    /// Returns every node address that could be parsed.
    pub fn addresses(&self) -> impl Iterator<Item = &Located<IpAddr>> {
        self.all.iter().flat_map(|node| node.parsed.address.items())
    }

    pub fn find_by_address(&self, address: IpAddr) -> Option<&NodeEntry<'a>> {
        self.index_by_address.get(&address).map(|index| &self.all[*index])
    }

    /// Returns the first node whose address appears in `text`, alone or in a list of URLs.
    pub fn find_by_address_in_text(&self, text: &str) -> Option<&NodeEntry<'a>> {
        let is_address_character = |c: char| c.is_ascii_hexdigit() || matches!(c, '.' | ':');
        text.split(|c| !is_address_character(c))
            .filter_map(parse_address_with_optional_port)
            .find_map(|address| self.find_by_address(address))
    }

    fn check_names_and_addresses_are_unique(&self, problems: &mut Problems) {
        let names = self.all.iter().filter_map(|node| node.parsed.name.located());
        report_duplicates(
            names.map(|name| (&name.value, &name.location)),
            "name",
            "Give each node its own name. Names are not case-sensitive.",
            problems,
        );
        report_duplicates(
            self.addresses().map(|address| (address.value, &address.location)),
            "address",
            "Give each node its own address.",
            problems,
        );
    }

    fn check_role_counts(&self, problems: &mut Problems) {
        if self.all_roles_known && self.count_with_role(Role::ControlPlane) == 0 {
            problems.add_error(
                &self.location,
                "there is no control plane",
                "Give a node the role `control-plane`.",
            );
        }
        for role in [Role::ControlPlane, Role::Etcd] {
            let count = self.count_with_role(role);
            if count > MAX_CONTROL_PLANES_OR_ETCD_NODES {
                problems.add_error(
                    &self.location,
                    format!(
                        "{count} nodes with the role {role} exceed the limit of {MAX_CONTROL_PLANES_OR_ETCD_NODES}"
                    ),
                    "Three or five are usual. Make the other nodes workers.",
                );
            }
        }
    }
}

/// Parses an IP address, or an IPv4 address that is followed by `:PORT`.
fn parse_address_with_optional_port(text: &str) -> Option<IpAddr> {
    if let Ok(address) = text.parse() {
        return Some(address);
    }
    let (address, _port) = text.split_once(':')?;
    address.parse().ok()
}

/// Checks that other nodes can reach each address, and that there is at most one per IP family.
fn validate_addresses(node: &parsed::Node, problems: &mut Problems) -> Option<PerFamily<IpAddr>> {
    for address in node.address.items() {
        if let Some(address_type) = describe_unusable_address(address.value) {
            problems.add_error(
                &address.location,
                format!("this is {address_type}"),
                "Use the address at which the other nodes reach this node.",
            );
        }
    }
    let list = node.address.fully_valid_list()?;
    problems.ok_or_report(&list.location, PerFamily::try_from(list.values()))
}

fn validate_roles(node: &parsed::Node, problems: &mut Problems) -> Option<Roles> {
    let list = node.roles.fully_valid_list()?;
    if list.items.is_empty() {
        problems.add_error(
            &list.location,
            "the node has no role",
            "Give it one or more of control-plane, etcd and worker.",
        );
        return None;
    }
    Some(list.values().into_iter().collect())
}

/// Reports the settings that cannot apply to a node that runs only etcd, and so has no kubelet.
fn reject_kubelet_settings(node: &parsed::Node, problems: &mut Problems) {
    let mut reject = |location: Option<&Location>| {
        if let Some(location) = location {
            problems.add_error(
                location,
                "this needs a kubelet, but the node has only the role etcd",
                "Remove this key, or add the role `worker`.",
            );
        }
    };
    reject(node.labels.location());
    reject(node.taints.location());
    reject(node.kubelet_configuration.location());
    reject(node.kubelet_extra_args.location());
}
