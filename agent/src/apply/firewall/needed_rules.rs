//! Tells which of joinwright's firewall rules the bundle still needs, and which are obsolete.

use std::collections::BTreeSet;

use ipnet::IpNet;
use joinwright_model::ports::API_SERVER;

use super::choose::rule_blocking_pods_from_etcd;
use crate::facts::{FactResult, Facts};
use crate::firewall::evaluate::required_traffic::RequiredTraffic;
use crate::firewall::rules::flow::{Direction, FlowPhase};
use crate::firewall::rules::placement::PlacedRule;
use crate::firewall::rules::traffic_rule::TrafficRule;

/// Every rule that the bundle may need on this host, whether or not the firewall blocks that traffic.
pub struct NeededRules {
    rules: BTreeSet<TrafficRule>,
    api_endpoint_resolves: bool,
    external_etcd_resolves: bool,
}

impl NeededRules {
    /// Works out the rules from the traffic that the bundle requires.
    pub fn new(facts: &Facts) -> FactResult<Self> {
        let mut rules = BTreeSet::new();
        for traffic in facts.required_traffic()? {
            rules.extend(rules_for_requests_and_replies(traffic, &traffic.remotes));
        }
        for &pods in &facts.expected.pod_subnets {
            rules.extend(rule_blocking_pods_from_etcd(&facts.expected, pods));
        }
        Ok(Self {
            rules,
            api_endpoint_resolves: facts.endpoint_addresses().is_ok_and(Result::is_ok),
            external_etcd_resolves: !facts.external_etcd()?.has_unresolved_name,
        })
    }

    /// Whether the bundle no longer needs `placed`, a rule that an earlier `apply` added. It may be for an old address.
    ///
    /// If the administrator blocks part of a subnet, joinwright adds narrower rules for the rest of it. Those are not
    /// in `self.rules`, so they always count as obsolete. `apply` adds them again if they are still needed.
    pub fn is_obsolete(&self, placed: &PlacedRule) -> bool {
        let rule = &placed.rule;
        if self.rules.contains(rule) {
            return false;
        }
        !self.may_be_for_unresolved_name(rule)
    }

    /// Whether `rule` may be for the API endpoint or an external etcd whose DNS name does not resolve now.
    ///
    /// Such a rule is kept, because its address may still be in use.
    fn may_be_for_unresolved_name(&self, rule: &TrafficRule) -> bool {
        let is_outbound = rule.direction == Direction::Out;
        let api_server_port_range = (API_SERVER, API_SERVER);
        let is_for_api_server = rule.ports == Some(api_server_port_range);
        if !self.api_endpoint_resolves && (is_outbound || is_for_api_server) {
            return true;
        }
        !self.external_etcd_resolves && is_outbound
    }
}

/// For each of `remotes`, the rule that allows the requests of `traffic`, and the one that allows its replies.
pub fn rules_for_requests_and_replies(traffic: &RequiredTraffic, remotes: &[IpNet]) -> Vec<TrafficRule> {
    let mut rules = Vec::new();
    for &remote in remotes {
        rules.push(traffic.allow_rule_for(remote, FlowPhase::FirstPacket));
        rules.push(traffic.allow_rule_for(remote, FlowPhase::Reply));
    }
    rules
}
