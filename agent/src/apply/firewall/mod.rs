//! Plans the firewall changes that let the cluster's traffic through, in whichever firewall blocks it.
//!
//! The live rules and the rules for the next boot are both changed. joinwright only opens what a default deny blocks.
//! It does not override a *ban*: a rule of the administrator's that blocks a host by its address. On a joined node, it
//! never closes a port that another node reaches today.

/// Turns added and removed rules into `Change`s.
mod changes;
/// Chooses how to get past one blocking rule.
mod choose;
/// Combines the edits to the live rules with those to the rules for the next boot.
mod combined_edits;
/// Finds the traffic that an edit would cut off from a joined node.
mod lost_traffic;
/// Tells which of joinwright's rules the node's rendered config still needs.
mod needed_rules;
/// Plans the table that keeps the NodePorts as closed as the input rules say.
pub mod node_ports;
/// Works out which of joinwright's rules to add to one ruleset, and which to remove from it.
mod ruleset_edits;
/// Adds rules to a copy of a ruleset until the required traffic gets through.
mod simulation;

use std::collections::BTreeSet;

use joinwright_model::bundle::FileKind;
use joinwright_model::ports::FirewallMode;

use super::change_set::ChangeSet;
use crate::facts::{FactResult, Facts};
use crate::firewall::joinwright_rules;
use crate::firewall::rules::placement::{PlacedRule, RuleLocation};
use crate::firewall::system::added_rules::{self, ADDED_RULES_FILE};
use crate::host::file_state::FileState;
use crate::state::undo_log::UndoLog;
use changes::plan_saved_files;
use combined_edits::plan_live_and_boot_edits;
use ruleset_edits::{RulesetEdits, without_positions};

/// Adds the firewall's changes to `change_set`, if the bundle has `firewall.mode: open`. If they cannot be worked out,
/// it adds only a note.
///
/// `undo_log` has the rules that an interrupted `apply` may have added. With `force`, a rule of joinwright's
/// that overrides a ban is removed even if that cuts a joined node off from another node.
pub fn plan(facts: &Facts, undo_log: &UndoLog, force: bool, change_set: &mut ChangeSet) {
    let mode = facts.expected.plan_from_bundle().map(|plan| plan.firewall.mode);
    if mode == Some(FirewallMode::Open) {
        let is_planned = plan_or_add_note("The firewall is left unchanged", change_set, |change_set| {
            plan_changes(facts, &undo_log.firewall_added, force, change_set)
        });
        if is_planned {
            plan_or_add_note("The NodePorts are left as open as they are", change_set, |change_set| {
                node_ports::plan(facts, force, undo_log.is_unfinished(), change_set)
            });
        }
    }

    // The live rules and the saved ones often give the same note.
    let mut seen_notes = BTreeSet::new();
    change_set.notes.retain(|note| seen_notes.insert(note.clone()));
}

/// Runs `plan`. If that fails, drops the changes that it has added, and returns false.
fn plan_or_add_note(
    consequence: &str,
    change_set: &mut ChangeSet,
    plan: impl FnOnce(&mut ChangeSet) -> FactResult<()>,
) -> bool {
    let earlier_change_count = change_set.changes.len();
    let Err(error) = plan(change_set) else { return true };
    change_set.changes.truncate(earlier_change_count);
    change_set.notes.push(format!("{consequence}: {}.", error.reason));
    false
}

fn plan_changes(
    facts: &Facts,
    possibly_added: &[PlacedRule],
    force: bool,
    change_set: &mut ChangeSet,
) -> FactResult<()> {
    let recorded = read_recorded_rules(facts, possibly_added)?;
    let RulesetEdits {
        added, removed, notes, ..
    } = plan_live_and_boot_edits(facts, &recorded, force)?;
    let resulting = rules_after_edits(&recorded, &added, &removed);

    change_set.notes.extend(notes);
    let has_saved_rule = resulting.iter().any(|placed| placed.location.is_in_file());
    if added.iter().any(is_live_nftables_or_iptables_rule) && !has_saved_rule {
        change_set.notes.push(
            "The cluster's traffic is blocked by a firewall rule that no known unit loads at boot, so joinwright's \
             rules are not saved either. If a script of yours loads that rule, allow the same traffic in that script."
                .to_owned(),
        );
    }

    plan_saved_files(&added, &removed, &resulting, change_set)?;

    let recorded_rules = without_positions(&recorded);
    let is_new = |placed: &PlacedRule| !recorded_rules.contains(&placed.without_position());
    change_set.add_and_remove_firewall_rules(added.iter(), removed.iter(), is_new);

    let new_record = if resulting.is_empty() {
        FileState::Absent
    } else {
        FileState::world_readable(added_rules::to_json(&resulting)?)
    };
    Ok(change_set.plan_file(ADDED_RULES_FILE, FileKind::Config, new_record)?)
}

/// Returns the rules that count as joinwright's: those in `ADDED_RULES_FILE`, and those in `possibly_added`.
///
/// If the administrator has saved any of them to a file, as with `iptables-save`, the saved copies count too.
fn read_recorded_rules(facts: &Facts, possibly_added: &[PlacedRule]) -> FactResult<BTreeSet<PlacedRule>> {
    let mut recorded = added_rules::read()?;
    recorded.extend(possibly_added.iter().cloned());
    if let Ok(boot_rules) = facts.boot_firewall_rules() {
        let found = joinwright_rules::find(boot_rules, &recorded);
        recorded.extend(found.into_keys().filter(|placed| placed.location.is_in_file()));
    }
    Ok(recorded)
}

/// The rules that joinwright will have. An added rule replaces a recorded one that differs only in its position.
fn rules_after_edits(
    recorded: &BTreeSet<PlacedRule>,
    added: &BTreeSet<PlacedRule>,
    removed: &BTreeSet<PlacedRule>,
) -> BTreeSet<PlacedRule> {
    let edited = without_positions(added.iter().chain(removed));
    let untouched = recorded
        .iter()
        .filter(|placed| !edited.contains(&placed.without_position()));
    untouched.chain(added).cloned().collect()
}

fn is_live_nftables_or_iptables_rule(placed: &PlacedRule) -> bool {
    matches!(
        placed.location,
        RuleLocation::Nftables { file: None, .. } | RuleLocation::Iptables { file: None, .. }
    )
}
