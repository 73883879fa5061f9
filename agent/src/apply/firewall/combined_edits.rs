//! Plans the edits to both of the host's rulesets, and combines them.
//!
//! The *live* rules are in force now. The *saved* or *boot* rules are those that the next boot loads. A rule of
//! joinwright's is *obsolete* if the bundle does not need it any more.

use std::collections::BTreeSet;

use super::needed_rules::NeededRules;
use super::ruleset_edits::{EditPlanner, RulesetEdits, without_positions};
use crate::facts::{FactResult, Facts};
use crate::firewall::joinwright_rules;
use crate::firewall::rules::placement::PlacedRule;
use crate::firewall::rules::ruleset::Ruleset;

/// Works out which of joinwright's rules to add and to remove, both live and saved.
///
/// `recorded` is joinwright's record of the rules that it has added so far.
///
/// On a joined node, an edit that would cut off another node is replaced by a note, unless `force` is set.
pub fn plan_live_and_boot_edits(
    facts: &Facts,
    recorded: &BTreeSet<PlacedRule>,
    force: bool,
) -> FactResult<RulesetEdits> {
    let planner = EditPlanner {
        facts,
        recorded,
        needed: NeededRules::new(facts)?,
        must_keep_nodes_connected: facts.expected.has_joined() && !force,
    };

    let boot_edits = plan_boot_edits(&planner)?;
    let live_copies = live_copies_of_removed_rules(&boot_edits);
    let live_edits = planner.plan(facts.live_firewall_rules()?, &live_copies)?;
    let mut edits = merge(live_edits, boot_edits);

    // An obsolete live rule that is not in the kernel still has to be taken out of the record.
    for placed in recorded {
        let is_missing = !placed.location.is_for_boot() && !edits.present.contains(placed);
        if is_missing && planner.needed.is_obsolete(placed) {
            edits.removed.insert(placed.clone());
        }
    }

    cancel_edits_that_lose_traffic(&mut edits);
    Ok(edits)
}

/// The edits to the rules for the next boot. If those rules cannot be read, there is only a note.
fn plan_boot_edits(planner: &EditPlanner<'_>) -> FactResult<RulesetEdits> {
    let boot_rules = match planner.facts.boot_firewall_rules() {
        Ok(ruleset) => ruleset,
        Err(error) => {
            let note = format!(
                "The firewall's rules for the next boot are left unchanged: {}.",
                error.reason
            );
            return Ok(RulesetEdits {
                notes: vec![note],
                ..RulesetEdits::default()
            });
        }
    };

    let removed_elsewhere = BTreeSet::new();
    let mut edits = planner.plan(boot_rules, &removed_elsewhere)?;
    // A saved rule that was not found is taken out of the record if it is obsolete, or was deleted from its file.
    for placed in planner.recorded {
        let is_missing = placed.location.is_for_boot() && !edits.present.contains(placed);
        if is_missing && (planner.needed.is_obsolete(placed) || is_chain_loaded_from_file(placed, boot_rules)) {
            edits.removed.insert(placed.clone());
        }
    }
    Ok(edits)
}

/// Whether `placed` was saved in a file, and its chain is still loaded at boot.
fn is_chain_loaded_from_file(placed: &PlacedRule, boot_rules: &Ruleset) -> bool {
    placed.location.is_in_file()
        && boot_rules
            .tables
            .iter()
            .any(|table| joinwright_rules::find_chain(table, placed).is_some())
}

/// Returns the live rules that `boot_edits` remove as a side effect, without their positions.
///
/// Removing a saved rule also removes its live copy, unless the saved rule is only being moved.
fn live_copies_of_removed_rules(boot_edits: &RulesetEdits) -> BTreeSet<PlacedRule> {
    let removed = without_positions(&boot_edits.removed);
    let added = without_positions(&boot_edits.added);
    removed.difference(&added).filter_map(PlacedRule::live_copy).collect()
}

fn merge(mut first: RulesetEdits, second: RulesetEdits) -> RulesetEdits {
    first.added.extend(second.added);
    first.removed.extend(second.removed);
    first.present.extend(second.present);
    first.lost_traffic.extend(second.lost_traffic);
    first.notes.extend(second.notes);
    first
}

/// Cancels the edits that would block traffic to or from another node, and adds a note for that traffic.
///
/// If either ruleset would block it, the rules that match it stay unchanged in both.
fn cancel_edits_that_lose_traffic(edits: &mut RulesetEdits) {
    for lost in std::mem::take(&mut edits.lost_traffic) {
        edits.added.retain(|placed| !lost.is_matched_by(placed));
        edits.removed.retain(|placed| !lost.is_matched_by(placed));
        edits.notes.push(lost.note);
    }
}
