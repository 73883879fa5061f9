//! Chooses how to get traffic past one blocking rule, depending on the program that manages that rule.
//!
//! A *ban* is a rule of the administrator's that blocks a host by its address. A table is *unmanaged* if it was made
//! with nft or iptables directly, and not through firewalld or ufw.

use ipnet::IpNet;
use joinwright_model::cni::CniName;
use joinwright_model::net::HasFamily;
use joinwright_model::ports::{ETCD_CLIENT, ETCD_PEER, HostGroup};

use crate::facts::expected::ExpectedState;
use crate::facts::{FactResult, Facts};
use crate::firewall::evaluate::ban::find_ban_on_pods;
use crate::firewall::evaluate::describe::FirewallManager;
use crate::firewall::evaluate::flow_result::BlockedPackets;
use crate::firewall::rules::condition::PacketField;
use crate::firewall::rules::flow::Direction;
use crate::firewall::rules::placement::{PlacedRule, RuleLocation, RulePosition};
use crate::firewall::rules::ranges::Ranges;
use crate::firewall::rules::ruleset::{Chain, Ruleset, TCP, Table, TableOrigin};
use crate::firewall::rules::traffic_rule::{TrafficRule, TrafficRuleKind};
use crate::firewall::system::insertion_point::{self, InsertionPoint, needs_no_quoting};
use crate::host::systemd::Unit;

/// The prefixes of the chains that kube-proxy, Calico and Cilium generate.
const GENERATED_CHAIN_PREFIXES: [&str; 3] = ["KUBE-", "cali-", "CILIUM_"];
/// The nftables tables of kube-proxy and Calico.
const GENERATED_TABLES: [&str; 2] = ["kube-proxy", "calico"];

/// A way to get traffic past a blocking rule.
#[derive(Clone)]
pub enum FirewallFix {
    /// Insert the allow rule at this point of the blocking rule's table.
    InsertRule(InsertionPoint),
    /// Add these rules, which make the pod subnet a source of firewalld's zone `trusted`.
    TrustPods(Vec<PlacedRule>),
}

/// Chooses how to add `rule` so that it takes effect before the rule or policy that blocks the `blocked` packets.
///
/// Returns `None` if joinwright cannot add it, and the administrator has to.
pub fn choose_fix(
    facts: &Facts,
    ruleset: &Ruleset,
    blocked: &BlockedPackets,
    rule: &TrafficRule,
) -> FactResult<Option<FirewallFix>> {
    let table = &ruleset.tables[blocked.blocked_by.table];
    let fix = match ruleset.manager_of_blocking_rule(blocked) {
        FirewallManager::Firewalld { zone: Some(zone) } => choose_firewalld_fix(facts, table, zone, blocked, rule),
        // The blocking rule belongs to a firewalld policy, or is built in.
        FirewallManager::Firewalld { zone: None } => None,
        FirewallManager::Ufw => insertion_point::in_ufw(table, blocked, rule)?.map(FirewallFix::InsertRule),
        FirewallManager::Unmanaged if may_edit_unmanaged_table(table, blocked) => {
            let point = insertion_point::in_unmanaged_table(table, blocked, rule);
            Some(FirewallFix::InsertRule(point))
        }
        FirewallManager::Unmanaged => None,
    };
    Ok(fix)
}

fn may_edit_unmanaged_table(table: &Table, blocked: &BlockedPackets) -> bool {
    // A program that generates the chain would wipe joinwright's rule when it next regenerates it.
    if is_generated_by_program(table, &table.chains[blocked.blocked_by.chain]) {
        return false;
    }
    // An accept in a NAT chain would skip the translations that follow it.
    let base_chain = &table.chains[blocked.base_chain];
    if base_chain.base.as_ref().is_some_and(|base| base.is_nat) {
        return false;
    }
    needs_no_quoting(&table.name) && needs_no_quoting(&base_chain.name)
}

fn is_generated_by_program(table: &Table, chain: &Chain) -> bool {
    let has_generated_name = GENERATED_CHAIN_PREFIXES
        .iter()
        .any(|prefix| chain.name.starts_with(prefix));
    has_generated_name
        || table.is_owned_by_process
        || GENERATED_TABLES.contains(&table.name.as_str())
        || matches!(table.origin, TableOrigin::UfwFiles | TableOrigin::FirewalldFiles)
}

fn choose_firewalld_fix(
    facts: &Facts,
    table: &Table,
    zone: &str,
    blocked: &BlockedPackets,
    rule: &TrafficRule,
) -> Option<FirewallFix> {
    let clients = rule.clients?;
    let firewalld_can_express_rule = rule.to_firewalld(&RulePosition::Last).is_some();
    if !firewalld_can_express_rule {
        return None;
    }

    if rule.direction == Direction::In {
        insertion_point::in_firewalld_zone(table, zone, blocked, rule).map(FirewallFix::InsertRule)
    } else {
        // The only other kind of rule that firewalld can express allows forwarding from the pod subnet.
        trust_pods(facts, table, clients, rule)
    }
}

/// Returns the fix that adds `pods` as a source to firewalld's zone `trusted`. That is firewalld's way to express
/// `rule`, which allows forwarding from the pods.
///
/// `None` if the administrator has banned some of the pods, or has put some of them into a zone. A source can be in
/// only one zone, and the administrator's choice takes precedence.
fn trust_pods(facts: &Facts, table: &Table, pods: IpNet, rule: &TrafficRule) -> Option<FirewallFix> {
    if overlaps_source_of_any_zone(table, pods) || find_ban_on_pods(table, pods).is_some() {
        return None;
    }

    // A table that is not from the kernel was built from firewalld's permanent configuration, so the fix goes there.
    let permanent = table.origin != TableOrigin::Kernel;
    let mut rules = Vec::new();
    if let Some(etcd_rule) = rule_blocking_pods_from_etcd(&facts.expected, pods) {
        rules.push(in_trusted_zone(etcd_rule, permanent));
    }
    rules.push(in_trusted_zone(rule.clone(), permanent));
    // When firewalld starts, it copies the permanent source into its runtime configuration. Record that copy as
    // joinwright's too.
    if permanent && is_firewalld_stopped(facts) {
        let copy_is_permanent = false;
        rules.push(in_trusted_zone(rule.clone(), copy_is_permanent));
    }
    Some(FirewallFix::TrustPods(rules))
}

/// Whether a rule of the administrator's sends packets from some of the `pods` to a zone.
fn overlaps_source_of_any_zone(table: &Table, pods: IpNet) -> bool {
    let pod_addresses = Ranges::from_subnets([pods]);
    table
        .chains
        .iter()
        .filter(|chain| may_select_zone(chain))
        .flat_map(|chain| &chain.rules)
        .any(|rule| !rule.added_by_joinwright && rule.listed_values(PacketField::Source).overlaps(&pod_addresses))
}

/// Whether `chain` is one of those in which firewalld decides on a packet's zone.
fn may_select_zone(chain: &Chain) -> bool {
    chain.base.is_some() || chain.name.contains("_ZONES") || chain.name.ends_with("_POLICIES")
}

fn in_trusted_zone(rule: TrafficRule, permanent: bool) -> PlacedRule {
    let location = RuleLocation::Firewalld {
        zone: "trusted".to_owned(),
        permanent,
        position: RulePosition::FirstWithoutBanCheck,
    };
    PlacedRule { location, rule }
}

fn is_firewalld_stopped(facts: &Facts) -> bool {
    facts
        .units()
        .is_ok_and(|units| !units.is_in_state("firewalld.service", Unit::is_active))
}

/// The rule that blocks `pods` from etcd's ports, which trusting the pods would otherwise open to them.
///
/// `None` if this host runs no etcd, or if the CNI is calico-etcd, whose pods are clients of etcd.
pub fn rule_blocking_pods_from_etcd(expected: &ExpectedState, pods: IpNet) -> Option<TrafficRule> {
    let layout = expected.port_layout();
    let runs_etcd = HostGroup::EtcdMembers.includes(&expected.roles, &layout);
    if !runs_etcd || layout.cni.name == CniName::CalicoEtcd {
        return None;
    }
    Some(TrafficRule {
        direction: Direction::In,
        family: pods.family(),
        protocol: Some(TCP),
        ports: Some((ETCD_CLIENT, ETCD_PEER)),
        clients: Some(pods),
        servers: None,
        kind: TrafficRuleKind::RejectRequests,
    })
}
