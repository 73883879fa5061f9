//! Rules for subnets, IP families and the CNI.

use std::collections::BTreeSet;

use ipnet::IpNet;
use joinwright_model::cni::{Cni, CniName, Encapsulation};
use joinwright_model::net::{Family, HasFamily, PerFamily, overlap};
use joinwright_model::plan::Network;
use joinwright_model::{count, join};
use serde_yaml::Mapping;

use super::kubeadm::extra_arg;
use super::nodes::Hosts;
use crate::config::parsed;
use crate::limits::{MOST_NODE_SUBNETS, MOST_NODES_WITHOUT_SUBNETS};
use crate::yaml::{At, Either, Field, List, Place, Problems};

/// The pod or the service subnets.
struct Range {
    key: &'static str,
    defaults: [&'static str; 2],
}

const PODS: Range = Range {
    key: "podSubnet",
    defaults: ["10.244.0.0/16", "fd00:10:244::/56"],
};
const SERVICES: Range = Range {
    key: "serviceSubnet",
    defaults: ["10.96.0.0/12", "fd00:10:96::/112"],
};

impl Range {
    /// The typed subnets, or the defaults for these families.
    fn subnets(&self, typed: &Field<List<IpNet>>, families: &[Family], network: &Place) -> Vec<At<IpNet>> {
        if !typed.is_absent() {
            return typed.items().to_vec();
        }
        let defaults = self.defaults.iter().filter_map(|text| {
            Some(At {
                value: text.parse::<IpNet>().ok()?,
                place: network.child(self.key, network.line, Some(text)),
            })
        });
        defaults.filter(|subnet| families.contains(&subnet.family())).collect()
    }
}

pub fn validate(
    section: &Field<parsed::Network>,
    hosts: &Hosts<'_>,
    cluster_config: &Mapping,
    problems: &mut Problems,
) -> Option<Network> {
    let nothing = parsed::Network::default();
    let (typed, place) = match section {
        Field::Given(given) => (&given.value, given.place.clone()),
        Field::Absent => (
            &nothing,
            Place {
                line: hosts.place.line,
                key: "network".to_owned(),
                value: None,
            },
        ),
        Field::Broken => return None,
    };
    let mut families_of = |field: &Field<List<IpNet>>| {
        let list = field.at().filter(|list| list.whole)?;
        Some((
            problems
                .accept(&list.place, PerFamily::try_from(list.values()))?
                .families(),
            list.place.clone(),
        ))
    };
    let (service_families, pod_families) = (families_of(&typed.service_subnet), families_of(&typed.pod_subnet));
    if let (Some((services, _)), Some((pods, place))) = (&service_families, &pod_families)
        && sorted(services) != sorted(pods)
    {
        let message = format!(
            "pods have {}, but Services have {}",
            join(pods, " and "),
            join(services, " and ")
        );
        problems.error(place, message, "Give podSubnet and serviceSubnet the same IP families.");
    }
    let families = service_families
        .or(pod_families)
        .map_or_else(|| families_of_nodes(hosts), |(families, _)| families);
    check_node_families(&families, hosts, problems);

    let pods = PODS.subnets(&typed.pod_subnet, &families, &place);
    let services = SERVICES.subnets(&typed.service_subnet, &families, &place);
    check_overlaps(&pods, &services, typed.node_subnets.items(), hosts, problems);
    for subnet in &pods {
        check_pod_room(subnet, families.len() == 2, hosts, cluster_config, problems);
    }
    for subnet in &services {
        check_service_room(subnet, problems);
    }
    let node_subnets = node_subnets(&typed.node_subnets, hosts, &place, problems);
    let cni = cni(&typed.cni, &families, problems);
    let finish = |subnets: Vec<At<IpNet>>| {
        let subnets = PerFamily::try_from(subnets.iter().map(|at| at.value).collect::<Vec<_>>()).ok()?;
        Some(subnets.with_primary(*families.first()?))
    };
    Some(Network {
        pod_subnets: finish(pods)?,
        service_subnets: finish(services)?,
        node_subnets,
        cni: cni?,
    })
}

fn sorted(families: &[Family]) -> BTreeSet<Family> {
    families.iter().copied().collect()
}

/// The families that most nodes have. IPv6 is primary only if every node lists it first.
fn families_of_nodes(hosts: &Hosts<'_>) -> Vec<Family> {
    let lists: Vec<_> = hosts.all.iter().filter_map(|host| host.addresses.as_ref()).collect();
    let common = |family: &Family| 2 * lists.iter().filter(|list| list.get(*family).is_some()).count() > lists.len();
    let mut families: Vec<_> = Family::ALL.iter().copied().filter(common).collect();
    if lists.iter().all(|list| list.primary().is_ipv6()) {
        families.reverse();
    }
    if families.is_empty() {
        vec![Family::V4]
    } else {
        families
    }
}

fn check_node_families(families: &[Family], hosts: &Hosts<'_>, problems: &mut Problems) {
    for host in &hosts.all {
        let (Some(addresses), Some(place)) = (&host.addresses, host.typed.address.place()) else {
            continue;
        };
        if sorted(&addresses.families()) != sorted(families) {
            let (has, wanted) = (join(addresses.families(), " and "), join(families, " and "));
            let advice = "Give every node, podSubnet and serviceSubnet the same IP families.";
            problems.error(
                place,
                format!("the node has {has}, but the cluster uses {wanted}"),
                advice,
            );
        }
    }
}

fn check_overlaps(
    pods: &[At<IpNet>],
    services: &[At<IpNet>],
    nodes: &[At<IpNet>],
    hosts: &Hosts<'_>,
    problems: &mut Problems,
) {
    for (subnets, others) in [(pods, services), (pods, nodes), (services, nodes)] {
        for subnet in subnets {
            for other in others.iter().filter(|other| overlap(subnet.value, other.value)) {
                let message = format!("it overlaps {}, which is {}", other.place.key, other.value);
                problems.error(&subnet.place, message, "Choose subnets that share no address.");
            }
        }
    }
    for subnet in pods.iter().chain(services) {
        let addresses = hosts
            .all
            .iter()
            .flat_map(|host| host.typed.address.items().iter().map(move |at| (host, at)));
        let inside: Vec<_> = addresses
            .filter(|(_, address)| subnet.contains(&address.value))
            .collect();
        if let Some((host, address)) = inside.first() {
            let first = format!("{} at {}, line {}", host.name(), address.value, address.place.line);
            let message = format!("it contains {} ({first})", count(inside.len(), "node"));
            problems.error(
                &subnet.place,
                message,
                "Choose a subnet that no host uses, or traffic to these nodes goes astray.",
            );
        }
    }
}

/// The controller manager cuts the pod subnet into one block for each node.
fn check_pod_room(subnet: &At<IpNet>, dual_stack: bool, hosts: &Hosts<'_>, config: &Mapping, problems: &mut Problems) {
    let argument = |name: &str| extra_arg(config.get("controllerManager")?, name);
    if argument("allocate-node-cidrs") == Some("false") {
        return;
    }
    let (flag, default) = match subnet.family() {
        Family::V4 => ("node-cidr-mask-size-ipv4", 24),
        Family::V6 => ("node-cidr-mask-size-ipv6", 64),
    };
    let typed = argument(flag).or_else(|| argument("node-cidr-mask-size").filter(|_| !dual_stack));
    let block: u8 = typed.and_then(|size| size.parse().ok()).unwrap_or(default);
    let other_way = format!("or change `{flag}` under kubeadm.clusterConfiguration.controllerManager.extraArgs");
    let nodes = hosts
        .all
        .iter()
        .filter(|host| host.roles.as_ref().is_none_or(|roles| roles.runs_kubelet()))
        .count();
    let spare_bits = block.checked_sub(subnet.prefix_len());
    if spare_bits.is_some_and(|bits| bits > 16) {
        let message = format!("Kubernetes cuts a subnet into at most 65536 blocks, and this has more of /{block}");
        problems.error(
            &subnet.place,
            message,
            format!("Use /{} or smaller, {other_way}.", block - 16),
        );
        return;
    }
    let room = spare_bits.map_or(0, |bits| 1_usize << bits);
    if room < nodes {
        let needed = u32::from(block).saturating_sub(nodes.next_power_of_two().ilog2());
        let message = format!(
            "too small: at a /{block} each it has room for {}, not {nodes}",
            count(room, "node")
        );
        problems.error(&subnet.place, message, format!("Use /{needed} or larger, {other_way}."));
    }
}

/// kubeadm's limits. The cluster's DNS takes the tenth address.
fn check_service_room(subnet: &At<IpNet>, problems: &mut Problems) {
    let longest = subnet.max_prefix_len();
    if !(4..=20).contains(&(longest - subnet.prefix_len())) {
        let advice = format!("Use a prefix length from /{} to /{}.", longest - 20, longest - 4);
        problems.error(&subnet.place, "kubeadm refuses a service subnet of this size", advice);
    }
}

fn node_subnets(typed: &Field<List<IpNet>>, hosts: &Hosts<'_>, network: &Place, problems: &mut Problems) -> Vec<IpNet> {
    let addresses = hosts.all.iter().flat_map(|host| host.typed.address.items());
    if typed.is_absent() {
        if hosts.all.len() > MOST_NODES_WITHOUT_SUBNETS {
            let message = format!("this key is required with more than {MOST_NODES_WITHOUT_SUBNETS} nodes");
            problems.error(
                &network.child("nodeSubnets", network.line, None),
                message,
                "List the subnets that hold the nodes.",
            );
        }
        return addresses
            .map(|address| IpNet::from(address.value))
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect();
    }
    let Some(list) = typed.at().filter(|list| list.whole) else {
        return Vec::new();
    };
    let subnets: BTreeSet<_> = list.values().into_iter().collect();
    if subnets.len() > MOST_NODE_SUBNETS {
        problems.error(
            &list.place,
            format!("the list passes the limit of {MOST_NODE_SUBNETS}"),
            "Use wider subnets.",
        );
        return Vec::new();
    }
    for address in addresses.filter(|address| !subnets.iter().any(|subnet| subnet.contains(&address.value))) {
        let message = format!("it lies outside network.nodeSubnets on line {}", list.place.line);
        problems.error(&address.place, message, "Correct the address, or add its subnet there.");
    }
    subnets.into_iter().collect()
}

pub fn cni_name(section: &Field<parsed::Network>) -> Option<At<CniName>> {
    let typed = section.get()?.cni.at()?;
    match &typed.value {
        Either::Short(name) => Some(At {
            value: *name,
            place: typed.place.clone(),
        }),
        Either::Long(long) => long.name.at().cloned(),
    }
}

fn cni(typed: &Field<Either<CniName, parsed::Cni>>, families: &[Family], problems: &mut Problems) -> Option<Cni> {
    let stock = |name: CniName| match Cni::from(name) {
        // IP-in-IP carries IPv4 alone; Calico routes IPv6 without a tunnel.
        cni if cni.encapsulation == Encapsulation::Ipip && !families.contains(&Family::V4) => Cni {
            encapsulation: Encapsulation::None,
            ..cni
        },
        cni => cni,
    };
    let long = match typed.get() {
        None => return typed.is_absent().then(|| stock(CniName::Flannel)),
        Some(Either::Short(name)) => return Some(stock(*name)),
        Some(Either::Long(long)) => long,
    };
    let mut cni = stock(*long.name.get()?);
    if let Some(given) = long.encapsulation.at() {
        let possible = cni
            .name
            .encapsulations()
            .iter()
            .filter(|way| **way != Encapsulation::Ipip || families.contains(&Family::V4));
        if !possible.clone().any(|way| *way == given.value) {
            let message = format!("{} cannot use this with {}", cni.name, join(families, " and "));
            problems.error(&given.place, message, format!("Use one of: {}.", join(possible, ", ")));
        }
        cni.encapsulation = given.value;
    }
    if let Some(mtu) = long.mtu.at() {
        if mtu.value.0 < 1280 && families.contains(&Family::V6) {
            problems.error(&mtu.place, "IPv6 does not work below 1280", "Raise it.");
        }
        cni.mtu = Some(mtu.value.0);
    }
    Some(cni)
}
