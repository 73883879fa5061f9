//! Finds the cluster's traffic that gets through today, and would be blocked after an edit to joinwright's rules.
//!
//! On a joined node, `apply` must not close a port that another node reaches.

use super::needed_rules::rules_for_requests_and_replies;
use super::simulation::definitely_blocking_rules;
use crate::facts::{FactError, FactResult, Facts};
use crate::firewall::evaluate::flow_result::all_blocked_packets;
use crate::firewall::evaluate::required_traffic::{BlockingRule, RequiredTraffic};
use crate::firewall::rules::budget::{RulesetTooComplex, StepBudget};
use crate::firewall::rules::packet_set::PacketSet;
use crate::firewall::rules::placement::PlacedRule;
use crate::firewall::rules::ranges::Ranges;
use crate::firewall::rules::ruleset::Ruleset;
use crate::firewall::rules::traffic_rule::TrafficRule;

/// Traffic between this host and other nodes that an edit would block.
pub struct LostTraffic {
    /// The rules that would allow the traffic.
    allow_rules: Vec<TrafficRule>,
    /// Tells the user why the edit is not made, and what to do.
    pub note: String,
}

impl LostTraffic {
    fn new(traffic: &RequiredTraffic, blocking: &BlockingRule, edited: &Ruleset) -> Self {
        let note = format!(
            "Without a rule that joinwright added, {} would be {}. This node has joined, so joinwright's rule stays, \
             and overrides the blocking rule. Allow the cluster's addresses before the blocking rule, and run \
             `joinwright-agent apply BUNDLE` again. To block the traffic anyway, pass --force.",
            traffic.describe_blocked_part(blocking),
            edited.describe_how_blocked(&blocking.blocked)
        );
        Self {
            allow_rules: rules_for_requests_and_replies(traffic, &blocking.remotes),
            note,
        }
    }

    /// Whether `placed`, one of joinwright's rules, matches some of this traffic. If so, it must not be added, moved or
    /// removed.
    pub fn is_matched_by(&self, placed: &PlacedRule) -> bool {
        self.allow_rules.iter().any(|rule| rule.overlaps(&placed.rule))
    }
}

/// Finds the traffic with existing nodes that the ruleset `current` lets through and the ruleset `edited` blocks.
pub fn find_lost_traffic(facts: &Facts, current: &Ruleset, edited: &Ruleset) -> FactResult<Vec<LostTraffic>> {
    let mut lost = Vec::new();
    for traffic in facts.required_traffic()? {
        let blocking_after = definitely_blocking_rules(facts, edited, traffic)?;
        if blocking_after.is_empty() {
            continue;
        }
        let blocking_before = definitely_blocking_rules(facts, current, traffic)?;
        for blocking in newly_blocking_rules(traffic, &blocking_before, &blocking_after).map_err(FactError::new)? {
            lost.push(LostTraffic::new(traffic, blocking, edited));
        }
    }
    Ok(lost)
}

/// Returns the rules in `after` that block packets of an existing node which got through before.
///
/// `before` and `after` are the rules that block `traffic` before and after the edit.
fn newly_blocking_rules<'a>(
    traffic: &RequiredTraffic,
    before: &[BlockingRule],
    after: &'a [BlockingRule],
) -> Result<Vec<&'a BlockingRule>, RulesetTooComplex> {
    let budget = StepBudget::default();
    let already_blocked = all_blocked_packets(before.iter().map(|blocking| &blocking.blocked), &budget)?;
    // `node_addresses` narrows a subnet down to the nodes that exist in it. If it is empty, every packet counts.
    let node_packets = if traffic.node_addresses.is_empty() {
        PacketSet::All
    } else {
        PacketSet::with_field_values(
            traffic.remote_address_field(),
            &Ranges::from_subnets(traffic.node_addresses.iter().copied()),
        )
    };

    let mut found = Vec::new();
    for blocking in after {
        let newly_blocked = blocking.blocked.packets.difference(&already_blocked, &budget)?;
        if newly_blocked.overlaps(&node_packets, &budget)? {
            found.push(blocking);
        }
    }
    Ok(found)
}
