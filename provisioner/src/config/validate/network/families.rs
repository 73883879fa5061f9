//! Determines whether the cluster uses IPv4, IPv6 or both, and checks that its subnets and nodes agree.

use std::collections::BTreeSet;

use ipnet::IpNet;
use joinwright_model::join;
use joinwright_model::net::{Family, PerFamily};

use crate::config::parsed;
use crate::config::validate::node_entries::NodeEntries;
use crate::yaml::{Field, List, Located, Problems};

/// Returns the cluster's IP families, with the primary one first.
///
/// `serviceSubnet` decides them. If that is not set, `podSubnet` does. If neither is set, the nodes' addresses do.
pub fn validate(section: &parsed::Network, nodes: &NodeEntries<'_>, problems: &mut Problems) -> Vec<Family> {
    let service_families = families_of_subnets(&section.service_subnet, problems);
    let pod_families = families_of_subnets(&section.pod_subnet, problems);

    if let Some(services) = &service_families
        && let Some(pods) = &pod_families
        && !are_same_families(services, pods)
    {
        let message = format!(
            "podSubnet has {}, but serviceSubnet has {}",
            join(&pods.value, " and "),
            join(&services.value, " and ")
        );
        let advice = "Give podSubnet and serviceSubnet the same IP families.";
        problems.add_error(&pods.location, message, advice);
    }

    let families = match service_families.or(pod_families) {
        Some(families) => families.value,
        None => families_of_most_nodes(nodes),
    };
    check_node_families(&families, nodes, problems);
    families
}

/// Returns the families of a list of subnets, in its order. Reports a list that is empty or repeats a family.
fn families_of_subnets(field: &Field<List<IpNet>>, problems: &mut Problems) -> Option<Located<Vec<Family>>> {
    let list = field.fully_valid_list()?;
    let subnets = problems.ok_or_report(&list.location, PerFamily::try_from(list.values()))?;
    Some(Located {
        value: subnets.families(),
        location: list.location.clone(),
    })
}

/// Returns the families that more than half of the nodes have, or IPv4 if there is no such family.
///
/// The primary family comes first. In a dual-stack cluster that is IPv4, unless every node lists its IPv6 address
/// first.
fn families_of_most_nodes(nodes: &NodeEntries<'_>) -> Vec<Family> {
    let node_addresses: Vec<_> = nodes.all.iter().filter_map(|node| node.addresses.as_ref()).collect();

    let mut families = Vec::new();
    for &family in Family::ALL {
        let with_family = node_addresses.iter().filter_map(|addresses| addresses.get(family));
        if 2 * with_family.count() > node_addresses.len() {
            families.push(family);
        }
    }

    if families.is_empty() {
        return vec![Family::V4];
    }
    if node_addresses.iter().all(|addresses| addresses.primary().is_ipv6()) {
        families.reverse();
    }
    families
}

/// Checks that every node has an address in each of the cluster's families, and in no other.
fn check_node_families(cluster_families: &[Family], nodes: &NodeEntries<'_>, problems: &mut Problems) {
    for node in &nodes.all {
        if let Some(addresses) = &node.addresses
            && let Some(location) = node.parsed.address.location()
            && !are_same_families(&addresses.families(), cluster_families)
        {
            let message = format!(
                "the node has {}, but the cluster uses {}",
                join(addresses.families(), " and "),
                join(cluster_families, " and ")
            );
            let advice = "Give every node, podSubnet and serviceSubnet the same IP families.";
            problems.add_error(location, message, advice);
        }
    }
}

/// Whether the two lists have the same families, in any order.
fn are_same_families(a: &[Family], b: &[Family]) -> bool {
    BTreeSet::from_iter(a) == BTreeSet::from_iter(b)
}
