//! Validates the `network` section, and fills in its default subnets.

/// Validates `network.cni`.
mod cni;
/// Determines whether the cluster uses IPv4, IPv6 or both.
mod families;
/// Checks the sizes of the subnets, and which addresses they contain.
mod subnets;

use ipnet::IpNet;
use joinwright_model::net::{Family, HasFamily, PerFamily};
use joinwright_model::plan::Network;
use serde_yaml::Mapping;

use super::node_entries::NodeEntries;
use crate::config::parsed;
use crate::yaml::{Field, List, Located, Location, Problems};

/// The default subnets of one key, for IPv4 and IPv6.
struct DefaultSubnets {
    key: &'static str,
    subnets: [&'static str; 2],
}

const DEFAULT_POD_SUBNETS: DefaultSubnets = DefaultSubnets {
    key: "podSubnet",
    subnets: ["10.244.0.0/16", "fd00:10:244::/56"],
};

const DEFAULT_SERVICE_SUBNETS: DefaultSubnets = DefaultSubnets {
    key: "serviceSubnet",
    subnets: ["10.96.0.0/12", "fd00:10:96::/112"],
};

/// Returns the cluster's network. `cluster_configuration` is the user's ClusterConfiguration, which may change the size
/// of each node's pod subnet. The pod subnet must also have room for `pool_node_count` nodes of pools.
pub fn validate(
    field: &Field<parsed::Network>,
    nodes: &NodeEntries<'_>,
    pool_node_count: usize,
    cluster_configuration: &Mapping,
    problems: &mut Problems,
) -> Option<Network> {
    let section = match field {
        Field::Valid(section) => section,
        Field::Absent => &empty_section(nodes),
        Field::Invalid => return None,
    };

    let families = families::validate(section, nodes, problems);
    let location = &section.location;
    let pod_subnets = subnets_or_defaults(&section.pod_subnet, &DEFAULT_POD_SUBNETS, &families, location);
    let service_subnets = subnets_or_defaults(&section.service_subnet, &DEFAULT_SERVICE_SUBNETS, &families, location);

    subnets::check_no_overlap(&pod_subnets, &service_subnets, problems);
    subnets::check_no_overlap(&pod_subnets, section.node_subnets.items(), problems);
    subnets::check_no_overlap(&service_subnets, section.node_subnets.items(), problems);
    for subnet in pod_subnets.iter().chain(&service_subnets) {
        subnets::check_contains_no_node(subnet, nodes, problems);
    }

    let is_dual_stack = families.len() == 2;
    for subnet in &pod_subnets {
        subnets::check_pod_subnet_size(
            subnet,
            is_dual_stack,
            nodes,
            pool_node_count,
            cluster_configuration,
            problems,
        );
    }
    for subnet in &service_subnets {
        subnets::check_service_subnet_size(subnet, problems);
    }

    let node_subnets = subnets::validate_node_subnets(section, nodes, problems);
    let admin_subnets = subnets::validate_admin_subnets(section, problems);
    let cni = cni::validate(&section.cni, &families, problems);
    let primary_family = *families.first()?;
    Some(Network {
        pod_subnets: one_per_family(&pod_subnets)?.with_primary(primary_family),
        service_subnets: one_per_family(&service_subnets)?.with_primary(primary_family),
        node_subnets,
        admin_subnets,
        cni: cni?,
        // The caller sets this, once it has validated the manifests.
        installs_cni: false,
    })
}

/// Returns an empty `network` section, for a cluster file that has none. Problems with the default subnets are then
/// reported on the line of the key `nodes`.
fn empty_section(nodes: &NodeEntries<'_>) -> Located<parsed::Network> {
    Located {
        value: parsed::Network::default(),
        location: Location {
            line: nodes.location.line,
            key: "network".to_owned(),
            value: None,
        },
    }
}

/// Returns the subnets in `field`, or the defaults for `families` if it is absent.
fn subnets_or_defaults(
    field: &Field<List<IpNet>>,
    defaults: &DefaultSubnets,
    families: &[Family],
    section_location: &Location,
) -> Vec<Located<IpNet>> {
    if field.is_set() {
        return field.items().to_vec();
    }

    let mut subnets = Vec::new();
    for text in defaults.subnets {
        if let Ok(value) = text.parse::<IpNet>()
            && families.contains(&value.family())
        {
            let location = section_location.child(defaults.key, section_location.line, Some(text));
            subnets.push(Located { value, location });
        }
    }
    subnets
}

/// Arranges the subnets by IP family. Returns `None` if there is no subnet, or if two have the same family. That error
/// has already been reported.
fn one_per_family(subnets: &[Located<IpNet>]) -> Option<PerFamily<IpNet>> {
    let subnets: Vec<_> = subnets.iter().map(|subnet| subnet.value).collect();
    PerFamily::try_from(subnets).ok()
}
