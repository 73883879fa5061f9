//! Works out the rules that keep the NodePorts as closed as the firewall's input rules say, and reads the installed ones.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use joinwright_model::net::{HasFamily, describe_unusable_address};
use joinwright_model::plan::{KubeProxyMode, Plan};
use joinwright_model::ports::{NODE_PORTS, TCP, UDP};

use super::required_traffic::{FlowBuilder, FlowEnd};
use crate::facts::{FactError, FactResult, Facts};
use crate::firewall::node_port_filter::{self, ENABLE_LINK, FilterRule, RULES_FILE, TABLE};
use crate::firewall::rules::budget::{RulesetTooComplex, StepBudget};
use crate::firewall::rules::flow::{Direction, PacketRanges};
use crate::firewall::rules::packet_set::PacketSet;
use crate::firewall::rules::ranges::Ranges;
use crate::firewall::rules::ruleset::Ruleset;
use crate::firewall::system::insertion_point::needs_no_quoting;
use crate::firewall::system::netfilter;
use crate::host::files;
use crate::host::network::links::Links;

/// The wanted and the actual state of the table that filters the NodePorts.
#[derive(Debug, Clone, Default)]
pub struct NodePortFilter {
    /// The rules file that the host needs. It needs none if its firewall leaves the NodePorts open anyway.
    pub wanted: Option<String>,
    pub installed: Option<String>,
    pub is_loaded: bool,
    pub is_enabled: bool,
    /// Whether a client that the input rules keep out would reach a NodePort without the table.
    pub is_bypassed_without_table: bool,
}

pub fn read_filter(facts: &Facts) -> FactResult<NodePortFilter> {
    let plan = facts.expected.require_plan()?;
    let mut filter = NodePortFilter {
        installed: files::read_text(RULES_FILE)?.map(|file| file.text),
        is_loaded: netfilter::list_tables()?.iter().any(|table| table.name == TABLE),
        is_enabled: files::exists(ENABLE_LINK)?,
        ..NodePortFilter::default()
    };
    // With IPVS, a NodePort's packets do pass the input rules. A bundle that states no mode may be for IPVS.
    let bypasses_input_rules = plan
        .kubernetes
        .kube_proxy_mode
        .is_some_and(|mode| mode != KubeProxyMode::Ipvs);
    if !plan.node.roles.runs_kubelet() || !bypasses_input_rules {
        return Ok(filter);
    }

    facts.ensure_host_has_bundle_address()?;
    let links = facts.links()?;
    let live_rules = facts.live_firewall_rules()?;
    let administrators_rules = without_joinwright_rules(live_rules);
    let builder = FlowBuilder::new(&facts.expected, links);
    let mut rules = Vec::new();
    for pod_subnet in plan.network.pod_subnets.iter() {
        let new_rules =
            rules_for_family(plan, links, &builder, &administrators_rules, pod_subnet).map_err(FactError::new)?;
        for rule in &new_rules {
            filter.is_bypassed_without_table |=
                is_forwarded(rule, &builder, live_rules, pod_subnet).map_err(FactError::new)?;
        }
        rules.extend(new_rules);
    }
    if !rules.is_empty() {
        filter.wanted = Some(node_port_filter::rules_file(&rules));
    }
    Ok(filter)
}

/// The result is then the same before and after `apply` has added or removed its own rules.
fn without_joinwright_rules(ruleset: &Ruleset) -> Ruleset {
    let mut ruleset = ruleset.clone();
    for chain in ruleset.tables.iter_mut().flat_map(|table| &mut table.chains) {
        chain.rules.retain(|rule| !rule.added_by_joinwright);
    }
    ruleset
}

fn rules_for_family(
    plan: &Plan,
    links: &Links,
    builder: &FlowBuilder<'_>,
    ruleset: &Ruleset,
    pod_subnet: IpNet,
) -> Result<Vec<FilterRule>, RulesetTooComplex> {
    let family = pod_subnet.family();
    let mut rules = Vec::new();
    for (interface, addresses) in outside_interfaces(plan, links, pod_subnet) {
        for protocol in [TCP, UDP] {
            let everyone = FlowEnd::via_interface(interface, Ranges::all_addresses(family));
            let traffic = (protocol, Some(NODE_PORTS));
            let this_host = FlowEnd::local(addresses.iter().copied());
            let flow = builder.build_flow(Direction::In, family, traffic, everyone, this_host);
            let allowed = allowed_by_cluster_file(plan, pod_subnet, protocol)?;
            rules.extend(node_port_filter::rules_for(ruleset, &flow, &allowed)?);
        }
    }
    Ok(rules)
}

/// Returns the node's own interface and those of the default routes, each with its addresses in the pod subnet's family.
fn outside_interfaces<'a>(plan: &Plan, links: &'a Links, pod_subnet: IpNet) -> BTreeMap<&'a str, Vec<IpAddr>> {
    let family = pod_subnet.family();
    let own = plan.node.addresses.get(family);
    let own_interface = own.and_then(|address| Some(links.find_address(address)?.interface.as_str()));
    let default_routes = links
        .default_routes()
        .filter(|route| route.destination.family() == family);
    let uplinks = default_routes.map(|route| route.interface.as_str());

    let mut interfaces = BTreeMap::new();
    for interface in uplinks.chain(own_interface).filter(|name| needs_no_quoting(name)) {
        let assigned = links.addresses.iter().filter(|local| local.interface == interface);
        // The virtual address always counts, so that the rules do not change when it moves.
        let virtual_ip = plan.own_virtual_ip().filter(|_| Some(interface) == own_interface);
        let mut addresses: Vec<_> = assigned.map(|local| local.net.addr()).chain(virtual_ip).collect();
        addresses.retain(|address| address.family() == family && describe_unusable_address(*address).is_none());
        if !addresses.is_empty() {
            interfaces.insert(interface, addresses);
        }
    }
    interfaces
}

/// The connections of the nodes and the pods, and those that `firewall.extraPorts` lists.
fn allowed_by_cluster_file(plan: &Plan, pod_subnet: IpNet, protocol: u8) -> Result<PacketSet, RulesetTooComplex> {
    let family = pod_subnet.family();
    let connections = |clients: &[IpNet], (first, last): (u16, u16)| {
        let clients = Ranges::from_subnets(clients.iter().copied().filter(|subnet| subnet.family() == family));
        let ports = Ranges::between(first.into(), last.into());
        PacketSet::from_ranges(&PacketRanges([clients, Ranges::all_addresses(family), ports]))
    };

    let mut sets = vec![
        connections(&plan.network.node_subnets, NODE_PORTS),
        connections(&[pod_subnet], NODE_PORTS),
    ];
    for port in &plan.firewall.extra_ports {
        let ranges = port
            .traffic
            .protocols_and_ports()
            .into_iter()
            .filter(|(number, _)| *number == protocol);
        sets.extend(ranges.filter_map(|(_, range)| Some(connections(&port.from, range?))));
    }
    PacketSet::union_all(&sets, &StepBudget::default())
}

/// Whether the firewall may forward a NodePort's connection from a client that `rule` drops.
fn is_forwarded(
    rule: &FilterRule,
    builder: &FlowBuilder<'_>,
    ruleset: &Ruleset,
    pod_subnet: IpNet,
) -> Result<bool, RulesetTooComplex> {
    let dropped = builder.possible_remote_addresses(rule.family).difference(&rule.allowed);
    let flow = builder.flow_after_node_port(FlowEnd::via_interface(&rule.interface, dropped), pod_subnet);
    Ok(!ruleset.evaluate(&flow, &StepBudget::default())?.passing.is_empty())
}
