//! Works out which of joinwright's rules to add to one ruleset, and which to remove from it. The ruleset is either the
//! live one, or the one for the next boot.
//!
//! Rules that are obsolete or in the wrong place are disabled in a copy of the ruleset. A simulation on that copy then
//! *chooses* the rules that have to be added for the cluster's traffic to get through.
//!
//! A rule is *obsolete* if the bundle does not need it any more. A *ban* is a rule of the administrator's that blocks a
//! host by its address, and joinwright's rules must not bypass it.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use super::lost_traffic::{LostTraffic, find_lost_traffic};
use super::needed_rules::NeededRules;
use super::simulation::Simulation;
use crate::facts::{FactError, FactResult, Facts};
use crate::firewall::evaluate::ban::find_ban_on_pods;
use crate::firewall::evaluate::required_traffic::RequiredTraffic;
use crate::firewall::joinwright_rules;
use crate::firewall::rules::budget::{RulesetTooComplex, StepBudget};
use crate::firewall::rules::flow::Direction;
use crate::firewall::rules::placement::{PlacedRule, RuleLocation, RulePosition};
use crate::firewall::rules::rule_ref::RuleRef;
use crate::firewall::rules::ruleset::Ruleset;
use crate::firewall::rules::traffic_rule::TrafficRule;
use crate::firewall::system::managed_nft_file::rules_whose_include_is_not_last;

/// The edits to joinwright's rules in a ruleset. A rule that is both added and removed is moved.
#[derive(Default)]
pub struct RulesetEdits {
    pub added: BTreeSet<PlacedRule>,
    pub removed: BTreeSet<PlacedRule>,
    /// Which of joinwright's rules are in the ruleset before the edits.
    pub present: BTreeSet<PlacedRule>,
    /// The traffic that the edits would cut off from a joined node.
    pub lost_traffic: Vec<LostTraffic>,
    /// Notes on what the administrator has to do by hand.
    pub notes: Vec<String>,
}

/// Maps each of joinwright's rules to its occurrences in a ruleset.
type PresentRules = BTreeMap<PlacedRule, Vec<RuleRef>>;

/// Returns each rule without its position, so that a moved rule compares equal.
pub fn without_positions<'a>(rules: impl IntoIterator<Item = &'a PlacedRule>) -> BTreeSet<PlacedRule> {
    rules.into_iter().map(PlacedRule::without_position).collect()
}

/// Plans the edits to a ruleset. It holds the inputs that the live ruleset and the next boot's have in common.
pub struct EditPlanner<'a> {
    pub facts: &'a Facts,
    /// The rules that joinwright has added so far.
    pub recorded: &'a BTreeSet<PlacedRule>,
    pub needed: NeededRules,
    /// Whether to look for traffic that the edits would cut off.
    pub must_keep_nodes_connected: bool,
}

impl EditPlanner<'_> {
    /// Works out the edits to `current`. `removed_elsewhere` has the rules that another change removes, without
    /// their positions.
    pub fn plan(&self, current: &Ruleset, removed_elsewhere: &BTreeSet<PlacedRule>) -> FactResult<RulesetEdits> {
        let present = joinwright_rules::find(current, self.recorded);
        let mut copy = current.clone();
        copy.mark_added_by_joinwright(present.values().flatten());

        let misplaced = self.find_misplaced(&copy, &present, removed_elsewhere)?;
        let placed_without_ban_check = select(&present, may_move_after_ban_check);
        let obsolete = select(&present, |placed| {
            self.recorded.contains(placed) && self.needed.is_obsolete(placed)
        });

        // First simulate with the obsolete rules still in force. If that chooses one of them again, the rule does not
        // work where it is now.
        disable(&mut copy, &present, &misplaced);
        disable(&mut copy, &present, &placed_without_ban_check);
        let needed_despite_obsolete = if obsolete.is_empty() {
            BTreeSet::new()
        } else {
            Simulation::run(self.facts, &copy)?.chosen_rules()
        };

        // Then simulate without them. This often chooses an obsolete rule again, such as one for part of a subnet.
        disable(&mut copy, &present, &obsolete);
        let simulation = Simulation::run(self.facts, &copy)?;
        let chosen = simulation.chosen_rules();

        // An obsolete rule that was chosen again is left untouched, if it works where it is.
        let mut untouched: BTreeSet<_> = obsolete.intersection(&chosen).cloned().collect();
        untouched.retain(|placed| !needed_despite_obsolete.contains(placed) && !misplaced.contains(placed));

        let added: BTreeSet<_> = chosen.difference(&untouched).cloned().collect();
        let mut removed: BTreeSet<_> = misplaced.union(&obsolete).cloned().collect();
        removed.retain(|placed| !untouched.contains(placed));
        // Some rules were put first without checking the bans. Unless such a rule is misplaced or obsolete, it is
        // removed only if an added rule takes its place.
        for old in placed_without_ban_check {
            if added.iter().any(|new| new.rule.overlaps(&old.rule)) {
                removed.insert(old);
            }
        }

        let lost_traffic = if self.must_keep_nodes_connected && !removed.is_empty() {
            find_lost_traffic(self.facts, current, simulation.ruleset())?
        } else {
            Vec::new()
        };
        let mut notes = simulation.notes;
        notes.extend(notes_on_bans_of_trusted_pods(current, self.recorded));
        Ok(RulesetEdits {
            added,
            removed,
            present: present.into_keys().collect(),
            lost_traffic,
            notes,
        })
    }

    /// Returns the rules that cannot stay where they are, such as those that bypass a ban.
    fn find_misplaced(
        &self,
        ruleset: &Ruleset,
        present: &PresentRules,
        removed_elsewhere: &BTreeSet<PlacedRule>,
    ) -> FactResult<BTreeSet<PlacedRule>> {
        let mut misplaced = BTreeSet::new();
        for traffic in self.facts.required_traffic()? {
            misplaced.extend(find_rules_bypassing_bans(traffic, ruleset, present).map_err(FactError::new)?);
        }
        misplaced.extend(select(present, |placed| {
            removed_elsewhere.contains(&placed.without_position())
        }));
        // The `include` of joinwright's nftables file has to come last. Moving it there moves that file's rules.
        misplaced.extend(rules_whose_include_is_not_last(present.keys()));
        Ok(misplaced)
    }
}

fn select(present: &PresentRules, predicate: impl Fn(&PlacedRule) -> bool) -> BTreeSet<PlacedRule> {
    present.keys().filter(|placed| predicate(placed)).cloned().collect()
}

/// Disables every occurrence of `rules` in `ruleset`.
fn disable(ruleset: &mut Ruleset, present: &PresentRules, rules: &BTreeSet<PlacedRule>) {
    ruleset.disable(rules.iter().flat_map(|placed| &present[placed]));
}

/// Whether the rule was put first without checking the bans, and could have a better position.
///
/// Moving a rule in ufw would gain nothing, because ufw appends the administrator's later rules after it anyway.
fn may_move_after_ban_check(placed: &PlacedRule) -> bool {
    *placed.location.position() == RulePosition::FirstWithoutBanCheck
        && !matches!(placed.location, RuleLocation::Ufw { .. })
}

/// Returns joinwright's rules that accept some of `traffic` before a ban can block it.
fn find_rules_bypassing_bans(
    traffic: &RequiredTraffic,
    ruleset: &Ruleset,
    present: &PresentRules,
) -> Result<BTreeSet<PlacedRule>, RulesetTooComplex> {
    let budget = StepBudget::default();
    let mut bypassing = BTreeSet::new();
    for ban in traffic.bypassed_bans(ruleset)? {
        for (placed, occurrences) in present {
            if !is_rule_for_traffic(&placed.rule, traffic) {
                continue;
            }
            let can_bypass_ban = occurrences
                .iter()
                .any(|rule_ref| traffic.can_bypass_ban_from_table(rule_ref.table, &ban, ruleset));
            if can_bypass_ban && ban.packets.overlaps(&placed.rule.packets_on_any_port(), &budget)? {
                bypassing.insert(placed.clone());
            }
        }
    }
    Ok(bypassing)
}

/// Whether `rule` matches some of `traffic`, either the requests or the replies.
fn is_rule_for_traffic(rule: &TrafficRule, traffic: &RequiredTraffic) -> bool {
    rule.overlaps(&TrafficRule {
        kind: rule.kind,
        ..traffic.allow_rule_template
    })
}

/// Notes on the bans that do not apply to pods, because joinwright has put the pods into firewalld's zone `trusted`.
fn notes_on_bans_of_trusted_pods(ruleset: &Ruleset, recorded: &BTreeSet<PlacedRule>) -> Vec<String> {
    let mut notes = Vec::new();
    for pods in recorded.iter().filter_map(trusted_pod_subnet) {
        for (table_index, table) in ruleset.tables.iter().enumerate() {
            let Some((chain_index, rule_index)) = find_ban_on_pods(table, pods) else {
                continue;
            };
            let ban = ruleset.describe_rule(RuleRef {
                table: table_index,
                chain: chain_index,
                rule: Some(rule_index),
            });
            notes.push(format!(
                "Pods ({pods}) are in firewalld's zone trusted, where this ban does not apply: {ban}. Add the ban to \
                 that zone too."
            ));
        }
    }
    notes
}

/// Returns the pod subnet, if `placed` is the rule that adds that subnet to firewalld's zone `trusted`.
fn trusted_pod_subnet(placed: &PlacedRule) -> Option<IpNet> {
    match placed.location {
        RuleLocation::Firewalld { .. } if placed.rule.direction == Direction::Forward => placed.rule.clients,
        _ => None,
    }
}
