//! Packets on their way through the rules, in groups that the rules have treated alike so far.

use crate::firewall::rules::budget::{RulesetTooComplex, StepBudget};
use crate::firewall::rules::packet_set::PacketSet;
use crate::firewall::rules::rule_ref::RuleRef;

/// The marks that rules have put on packets, and whether the packets are exempt from connection tracking.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Marks {
    /// The packet's mark, or `None` if a rule has set it to a value that is not known.
    pub packet: Option<u128>,
    /// The connection's mark, or `None` if a rule has set it to a value that is not known.
    pub connection: Option<u128>,
    /// Whether a rule has exempted this packet from connection tracking.
    pub is_untracked: bool,
    /// Whether connection tracking missed an earlier packet of the same connection.
    pub was_untracked: bool,
}

/// Packets that the rules have treated alike so far.
#[derive(Debug, Clone)]
pub struct PacketGroup {
    pub packets: PacketSet,
    pub marks: Marks,
    /// The last rule on their way that may or may not have matched them.
    pub uncertain_rule: Option<RuleRef>,
    /// The index of the last chain of a firewalld zone that they entered.
    pub zone_chain: Option<usize>,
    /// Whether a rule of joinwright's has accepted them in the current base chain. Only `EvaluationMode::FindBans` sets
    /// this: it follows such packets further, to see whether a later rule would have dropped them.
    pub accepted_by_joinwright: bool,
}

impl PacketGroup {
    /// Packets that no rule has seen yet.
    pub fn new(packets: PacketSet) -> Self {
        Self {
            packets,
            marks: Marks {
                packet: Some(0),
                connection: Some(0),
                is_untracked: false,
                was_untracked: false,
            },
            uncertain_rule: None,
            zone_chain: None,
            accepted_by_joinwright: false,
        }
    }

    /// A copy that has `packets` in place of its own.
    pub fn with_packets(&self, packets: PacketSet) -> Self {
        Self { packets, ..*self }
    }

    fn can_merge_with(&self, other: &Self) -> bool {
        self.marks == other.marks
            && self.zone_chain == other.zone_chain
            && self.accepted_by_joinwright == other.accepted_by_joinwright
            && self.uncertain_rule.is_some() == other.uncertain_rule.is_some()
    }
}

/// Adds `new_groups` to `groups`. Groups that have been treated alike are merged, so that they stay few.
pub fn merge_into(
    groups: &mut Vec<PacketGroup>,
    new_groups: impl IntoIterator<Item = PacketGroup>,
    budget: &StepBudget,
) -> Result<(), RulesetTooComplex> {
    for new_group in new_groups {
        if new_group.packets.is_empty() {
            continue;
        }
        budget.spend(groups.len())?;
        match groups.iter_mut().find(|group| group.can_merge_with(&new_group)) {
            Some(group) => *group = new_group.with_packets(group.packets.union(&new_group.packets, budget)?),
            None => groups.push(new_group),
        }
    }
    Ok(())
}

/// Whether a rule that split `original` into `parts` left their state unchanged. Entering a firewalld zone does not
/// count as a change, if all the parts entered the same one. False if there are no parts.
pub fn are_unchanged(parts: &[PacketGroup], original: &PacketGroup) -> bool {
    let Some(first) = parts.first() else {
        return false;
    };
    parts.iter().all(|part| {
        part.marks == original.marks
            && part.accepted_by_joinwright == original.accepted_by_joinwright
            && part.zone_chain == first.zone_chain
    })
}

/// Packets that have no final verdict yet.
pub struct Undecided {
    /// Those that go on to the next rule.
    pub continuing: Vec<PacketGroup>,
    /// Those that leave the current chain by a `return`, or come back from a `goto`.
    pub returning: Vec<PacketGroup>,
}

impl Undecided {
    pub fn new(continuing: Vec<PacketGroup>) -> Self {
        Self {
            continuing,
            returning: Vec::new(),
        }
    }
}
