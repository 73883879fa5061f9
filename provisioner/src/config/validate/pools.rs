//! Validates `pools`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use ipnet::IpNet;
use joinwright_model::cni::CniName;
use joinwright_model::join;
use joinwright_model::names::{Role, Roles};
use joinwright_model::net::{Family, PerFamily, describe_unusable_address, subnets_overlap};
use joinwright_model::plan::{ClusterNode, Network};
use joinwright_model::pool::{PoolIdentity, PoolName};

use super::duplicates::report_duplicates;
use super::kubeadm::{self, kubelet_flags};
use super::node_entries::NodeEntries;
use super::nodes::{validate_labels, validate_listed_taints};
use crate::config::cluster::{File, Node, Pool};
use crate::config::parsed::{self, ClusterFile};
use crate::limits::MAX_POOLS;
use crate::yaml::{Located, Problems};

const DEFAULT_REMOVE_SILENT_AFTER: Duration = Duration::from_secs(24 * 3600);
const DEFAULT_CREDENTIAL_VERSION: u32 = 1;

/// Returns the valid pools, sorted by name.
///
/// If the file has no `network.nodeSubnets`, the pools' subnets are added to the default that `network` has for it.
pub fn validate(
    file: &ClusterFile,
    entries: &NodeEntries<'_>,
    mut network: Option<&mut Network>,
    files: &[File],
    problems: &mut Problems,
) -> Vec<Pool> {
    let items = file.pools.items();
    if let Some(excess) = items.get(MAX_POOLS) {
        let message = format!("the list exceeds the limit of {MAX_POOLS} pools");
        problems.add_error(&excess.location, message, "Use fewer pools.");
        return Vec::new();
    }
    check_names(items, entries, problems);

    let has_node_subnets = file.network.get().is_some_and(|section| section.node_subnets.is_set());
    let mut pools = Vec::new();
    for item in items {
        let mut subnets = None;
        if let Some(network) = network.as_deref_mut() {
            check_cni(item, network, problems);
            subnets = validate_subnets(item, network, has_node_subnets, problems);
            if !has_node_subnets {
                network.node_subnets.extend(subnets.iter().flat_map(PerFamily::iter));
                network.node_subnets.sort();
                network.node_subnets.dedup();
            }
        }
        pools.extend(build_pool(item, subnets, file, files, problems));
    }
    pools.sort_by(|a, b| a.identity.name.cmp(&b.identity.name));
    pools
}

/// Adds up the pools' `maxNodes`. A pool without that limit counts as empty.
pub fn sum_max_nodes(file: &ClusterFile) -> usize {
    let limits = file.pools.items().iter().filter_map(|item| item.max_nodes.get());
    limits.map(|count| count.0).sum()
}

/// Checks that each pool has its own name, and that no listed node has the name of a pool's bundle or of its nodes.
fn check_names(items: &[Located<parsed::Pool>], entries: &NodeEntries<'_>, problems: &mut Problems) {
    let names: Vec<_> = items.iter().filter_map(|item| item.name.located()).collect();
    report_duplicates(
        names.iter().map(|name| (&name.value, &name.location)),
        "name",
        "Give each pool its own name. Names are not case-sensitive.",
        problems,
    );

    let bundle_names: Vec<_> = names.iter().map(|name| name.bundle_name()).collect();
    for node in entries.all.iter().filter_map(|entry| entry.parsed.name.located()) {
        let pool_of_node = PoolName::from_node_name(node.as_str());
        for (pool, bundle_name) in names.iter().zip(&bundle_names) {
            let message = if node.value == *bundle_name {
                format!("this is the name of the bundle of the pool {}", pool.value)
            } else if pool_of_node.as_ref() == Some(&pool.value) {
                format!("names of this form are for the nodes of the pool {}", pool.value)
            } else {
                continue;
            };
            problems.add_error(&node.location, message, "Rename the node or the pool.");
        }
    }
}

fn check_cni(item: &Located<parsed::Pool>, network: &Network, problems: &mut Problems) {
    if network.cni.name == CniName::CalicoEtcd {
        problems.add_error(
            &item.location,
            "with the CNI calico-etcd, each worker needs a key to etcd, which a pool's bundle must not hold",
            "List the workers in `nodes`, or use another CNI.",
        );
    }
}

/// Returns the pool's subnets, with that of the cluster's primary IP family first.
fn validate_subnets(
    item: &parsed::Pool,
    network: &Network,
    has_node_subnets: bool,
    problems: &mut Problems,
) -> Option<PerFamily<IpNet>> {
    for subnet in item.subnet.items() {
        check_subnet(subnet, network, has_node_subnets, problems);
    }

    let list = item.subnet.fully_valid_list()?;
    let families = network.service_subnets.families();
    let subnets = problems.ok_or_report(&list.location, PerFamily::try_from(list.values()))?;
    let subnets = subnets.with_primary(families[0]);
    if subnets.families() != families {
        problems.add_error(
            &list.location,
            format!("the cluster uses {}", join(&families, " and ")),
            "Give the pool one subnet for each IP family of the cluster.",
        );
        return None;
    }
    Some(subnets)
}

fn check_subnet(subnet: &Located<IpNet>, network: &Network, has_node_subnets: bool, problems: &mut Problems) {
    let advice = "Use the subnet in which the other nodes reach the pool's hosts.";
    for (key, others) in [
        ("network.podSubnet", &network.pod_subnets),
        ("network.serviceSubnet", &network.service_subnets),
    ] {
        if let Some(other) = others.iter().find(|other| subnets_overlap(subnet.value, *other)) {
            let message = format!("this subnet overlaps {key}, which is {other}");
            problems.add_error(&subnet.location, message, advice);
            return;
        }
    }
    if let Some(address_type) = describe_unusable_address(subnet.addr()) {
        problems.add_error(
            &subnet.location,
            format!("this subnet starts with {address_type}"),
            advice,
        );
        return;
    }

    // If `nodeSubnets` has an error of its own, the list is empty.
    let node_subnets = IpNet::aggregate(&network.node_subnets);
    if has_node_subnets && !node_subnets.is_empty() && !node_subnets.iter().any(|outer| outer.contains(&subnet.value)) {
        problems.add_error(
            &subnet.location,
            "this subnet is not inside network.nodeSubnets, so the other nodes' firewalls would block its hosts",
            "Correct it, or add it to network.nodeSubnets.",
        );
    }
}

/// Returns `None` if the pool lacks a valid name or subnet. Its other settings are checked even then.
fn build_pool(
    item: &parsed::Pool,
    subnets: Option<PerFamily<IpNet>>,
    file: &ClusterFile,
    files: &[File],
    problems: &mut Problems,
) -> Option<Pool> {
    let labels = validate_labels(&item.labels, problems);
    let mut taints = validate_listed_taints(&item.taints, problems);
    taints.sort();
    let kubelet_patch = kubeadm::validate_kubelet_patch(&item.kubelet_configuration, problems);
    let shared_flags = kubelet_flags::validate(&file.kubelet_extra_args, problems);
    let roles = Roles::from_iter([Role::Worker]);
    let kubelet_extra_args = kubelet_flags::for_roles(&item.kubelet_extra_args, &roles, &shared_flags, files, problems);

    let identity = PoolIdentity {
        name: item.name.get()?.clone(),
        subnets: subnets?,
    };
    let placeholders: Vec<_> = identity.subnets.families().into_iter().map(placeholder).collect();
    let credential_version = item.credential_version.get().map(|version| version.0);
    Some(Pool {
        template: Node {
            identity: ClusterNode::worker(identity.name.bundle_name(), placeholders.try_into().ok()?),
            labels,
            taints,
            kubelet_patch,
            kubelet_extra_args,
            etcd_member: None,
            ssh: Default::default(),
        },
        identity,
        max_nodes: item.max_nodes.get().map(|count| count.0),
        remove_silent_after: match item.remove_silent_after.get() {
            Some(setting) => setting.0,
            None => Some(DEFAULT_REMOVE_SILENT_AFTER),
        },
        credential_version: credential_version.unwrap_or(DEFAULT_CREDENTIAL_VERSION),
        is_closed: item.closed.is_true(),
    })
}

/// The address that a pool's bundle has in place of a host's.
fn placeholder(family: Family) -> IpAddr {
    match family {
        Family::V4 => Ipv4Addr::UNSPECIFIED.into(),
        Family::V6 => Ipv6Addr::UNSPECIFIED.into(),
    }
}
