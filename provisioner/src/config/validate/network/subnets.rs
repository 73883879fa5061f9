//! Checks the pod, service and node subnets: their sizes, their overlaps, and which nodes they contain.

use std::collections::BTreeSet;

use ipnet::IpNet;
use joinwright_model::net::{Family, HasFamily, subnets_overlap};
use joinwright_model::pluralise;
use serde_yaml::Mapping;

use crate::config::kubeadm_yaml::find_extra_arg;
use crate::config::parsed;
use crate::config::validate::node_entries::NodeEntries;
use crate::limits::{MAX_NODE_SUBNETS, MAX_NODES_WITHOUT_SUBNETS};
use crate::yaml::{Located, Problems};

/// Reports each of `subnets` that overlaps one of `other_subnets`.
pub fn check_no_overlap(subnets: &[Located<IpNet>], other_subnets: &[Located<IpNet>], problems: &mut Problems) {
    for subnet in subnets {
        for other in other_subnets {
            if subnets_overlap(subnet.value, other.value) {
                let message = format!("this subnet overlaps {}, which is {}", other.location.key, other.value);
                problems.add_error(&subnet.location, message, "Choose subnets that share no address.");
            }
        }
    }
}

/// Reports a pod or service subnet that contains the address of a node.
pub fn check_contains_no_node(subnet: &Located<IpNet>, nodes: &NodeEntries<'_>, problems: &mut Problems) {
    let mut contained = Vec::new();
    for node in &nodes.all {
        for address in node.parsed.address.items() {
            if subnet.contains(&address.value) {
                contained.push((node, address));
            }
        }
    }

    if let Some((node, address)) = contained.first() {
        let example = format!("{} at {}, line {}", node.name(), address.value, address.location.line);
        problems.add_error(
            &subnet.location,
            format!(
                "this subnet contains {} ({example})",
                pluralise(contained.len(), "node")
            ),
            "Choose a subnet that no host uses. Otherwise, traffic to these nodes is routed wrongly.",
        );
    }
}

/// Checks that the controller manager can split the pod subnet into blocks, with one block for each node.
pub fn check_pod_subnet_size(
    subnet: &Located<IpNet>,
    is_dual_stack: bool,
    nodes: &NodeEntries<'_>,
    pool_node_count: usize,
    cluster_configuration: &Mapping,
    problems: &mut Problems,
) {
    /// The controller manager splits a subnet into at most 2^16 blocks.
    const MAX_BLOCK_BITS: u8 = 16;

    if controller_manager_flag(cluster_configuration, "allocate-node-cidrs") == Some("false") {
        return;
    }
    let mask_size = node_cidr_mask_size(subnet.family(), is_dual_stack, cluster_configuration);
    let flag = mask_size_flag(subnet.family());
    let alternative = format!("or change `{flag}` under kubeadm.clusterConfiguration.controllerManager.extraArgs");

    let block_count = match mask_size.checked_sub(subnet.prefix_len()) {
        // The subnet is smaller than one block.
        None => 0,
        Some(block_bits @ ..=MAX_BLOCK_BITS) => 1_usize << block_bits,
        Some(_) => {
            problems.add_error(
                &subnet.location,
                format!("this subnet is too large: Kubernetes splits it into at most 65536 blocks of /{mask_size}"),
                format!("Use /{} or smaller, {alternative}.", mask_size - MAX_BLOCK_BITS),
            );
            return;
        }
    };

    // A node whose roles are invalid probably runs a kubelet.
    let listed_count = nodes
        .all
        .iter()
        .filter(|node| node.roles.as_ref().is_none_or(|roles| roles.runs_kubelet()))
        .count();
    let kubelet_count = listed_count + pool_node_count;
    if block_count < kubelet_count {
        let needed_block_bits = kubelet_count.next_power_of_two().ilog2();
        let needed_prefix_len = u32::from(mask_size).saturating_sub(needed_block_bits);
        let message = format!(
            "this subnet is too small: each node takes a /{mask_size}, so it has room for {}, not {kubelet_count}",
            pluralise(block_count, "node")
        );
        let advice = format!("Use /{needed_prefix_len} or larger, {alternative}.");
        problems.add_error(&subnet.location, message, advice);
    }
}

/// Returns the prefix length of the block that each node gets from the pod subnet.
fn node_cidr_mask_size(family: Family, is_dual_stack: bool, cluster_configuration: &Mapping) -> u8 {
    let mut configured = controller_manager_flag(cluster_configuration, mask_size_flag(family));
    if configured.is_none() && !is_dual_stack {
        configured = controller_manager_flag(cluster_configuration, "node-cidr-mask-size");
    }
    let kubernetes_default = match family {
        Family::V4 => 24,
        Family::V6 => 64,
    };
    configured
        .and_then(|size| size.parse().ok())
        .unwrap_or(kubernetes_default)
}

fn mask_size_flag(family: Family) -> &'static str {
    match family {
        Family::V4 => "node-cidr-mask-size-ipv4",
        Family::V6 => "node-cidr-mask-size-ipv6",
    }
}

fn controller_manager_flag<'a>(cluster_configuration: &'a Mapping, flag: &str) -> Option<&'a str> {
    find_extra_arg(cluster_configuration.get("controllerManager")?, flag)
}

/// Checks kubeadm's limits on the size of a service subnet.
pub fn check_service_subnet_size(subnet: &Located<IpNet>, problems: &mut Problems) {
    /// The cluster's DNS Service takes the tenth address, so the subnet needs 16 addresses.
    const MIN_HOST_BITS: u8 = 4;
    const MAX_HOST_BITS: u8 = 20;

    let address_bits = subnet.max_prefix_len();
    let host_bits = address_bits - subnet.prefix_len();
    if !(MIN_HOST_BITS..=MAX_HOST_BITS).contains(&host_bits) {
        let advice = format!(
            "Use a prefix length from /{} to /{}.",
            address_bits - MAX_HOST_BITS,
            address_bits - MIN_HOST_BITS
        );
        let message = "kubeadm refuses a service subnet of this size";
        problems.add_error(&subnet.location, message, advice);
    }
}

/// Returns `network.nodeSubnets`, sorted, and checks that they contain every node. The default is one /32 or /128 for
/// each address of a node.
pub fn validate_node_subnets(
    section: &Located<parsed::Network>,
    nodes: &NodeEntries<'_>,
    problems: &mut Problems,
) -> Vec<IpNet> {
    if section.node_subnets.is_absent() {
        if nodes.all.len() > MAX_NODES_WITHOUT_SUBNETS {
            problems.add_error(
                &section.location.for_missing_key("nodeSubnets"),
                format!("this key is required with more than {MAX_NODES_WITHOUT_SUBNETS} nodes"),
                "List the subnets that contain the nodes' addresses.",
            );
        }
        let subnets: BTreeSet<_> = nodes.addresses().map(|address| IpNet::from(address.value)).collect();
        return subnets.into_iter().collect();
    }

    let Some(list) = section.node_subnets.fully_valid_list() else {
        return Vec::new();
    };
    let subnets = BTreeSet::from_iter(list.values());
    if subnets.len() > MAX_NODE_SUBNETS {
        let message = format!("the list exceeds the limit of {MAX_NODE_SUBNETS} subnets");
        problems.add_error(&list.location, message, "Use wider subnets.");
        return Vec::new();
    }

    let line = list.location.line;
    for address in nodes.addresses() {
        if !subnets.iter().any(|subnet| subnet.contains(&address.value)) {
            problems.add_error(
                &address.location,
                format!("this address is outside network.nodeSubnets on line {line}"),
                "Correct the address, or add its subnet to network.nodeSubnets.",
            );
        }
    }
    subnets.into_iter().collect()
}

/// Returns `network.adminSubnets`, sorted.
pub fn validate_admin_subnets(section: &parsed::Network, problems: &mut Problems) -> Vec<IpNet> {
    let items = section.admin_subnets.items();
    if let Some(excess) = items.get(MAX_NODE_SUBNETS) {
        let message = format!("the list exceeds the limit of {MAX_NODE_SUBNETS} subnets");
        problems.add_error(&excess.location, message, "Use wider subnets.");
    }
    let subnets: BTreeSet<_> = items.iter().map(|subnet| subnet.0).collect();
    subnets.into_iter().collect()
}
