//! Turns added and removed firewall rules into `Change`s: edits to the saved files, and commands for the firewall.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use joinwright_model::bundle::FileKind;

use super::ruleset_edits::without_positions;
use crate::apply::change::Change;
use crate::apply::change_set::ChangeSet;
use crate::firewall::rules::placement::{PlacedRule, RuleLocation};
use crate::firewall::rules::traffic_rule::TrafficRule;
use crate::firewall::system::managed_nft_file::MANAGED_NFT_FILE;
use crate::firewall::system::saved_files::SavedFileEdits;
use crate::host::file_state::FileState;

/// Plans the changes to the nftables and iptables files that are loaded at boot. `resulting` has all the rules that
/// joinwright will have afterwards.
pub fn plan_saved_files(
    added: &BTreeSet<PlacedRule>,
    removed: &BTreeSet<PlacedRule>,
    resulting: &BTreeSet<PlacedRule>,
    change_set: &mut ChangeSet,
) -> Result<()> {
    let edits = SavedFileEdits::new(added, removed, resulting);
    for file in edits.files() {
        let old = FileState::read(&file.path).context("cannot save the firewall's rules")?;
        if let Some(old_content) = old.content() {
            let new_content = edits.edit(file, old_content);
            change_set.plan_file(&file.path, FileKind::Config, old.with_content(new_content))?;
        }
    }

    if edits.has_nftables_files() {
        let managed_file = match edits.managed_nft_file_content() {
            Some(content) => FileState::world_readable(content),
            None => FileState::Absent,
        };
        change_set.plan_file(MANAGED_NFT_FILE, FileKind::Config, managed_file)?;
    }
    Ok(())
}

/// What the rules of one `Change` have in common. The changes are sorted by it, so additions come before removals.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct BatchKey {
    removes: bool,
    location: RuleLocation,
    is_new: bool,
}

impl ChangeSet {
    /// Plans adding and removing firewall rules, in batches: rules with the same `BatchKey` share one `Change`.
    ///
    /// `is_new` says whether an added rule is new, and not just reinserted. A rollback removes only new rules.
    pub(in crate::apply) fn add_and_remove_firewall_rules<'a>(
        &mut self,
        to_add: impl Iterator<Item = &'a PlacedRule>,
        to_remove: impl Iterator<Item = &'a PlacedRule>,
        is_new: impl Fn(&PlacedRule) -> bool,
    ) {
        let to_add: Vec<_> = to_add.collect();
        let mut batches = BTreeMap::<BatchKey, Vec<TrafficRule>>::new();
        for &placed in &to_add {
            let key = BatchKey {
                removes: false,
                location: placed.location.clone(),
                is_new: is_new(placed),
            };
            batches.entry(key).or_default().push(placed.rule.clone());
        }
        for placed in removals_to_run(to_remove, &to_add) {
            let key = BatchKey {
                removes: true,
                location: placed.location,
                is_new: false,
            };
            batches.entry(key).or_default().push(placed.rule);
        }

        for (key, rules) in batches {
            self.changes.push(Change::Firewall {
                location: key.location,
                rules,
                removes: key.removes,
                is_new: key.is_new,
            });
        }
    }
}

/// Returns the rules to remove, without duplicates. For a rule that is saved for the next boot, this includes its copy
/// in the running firewall.
///
/// A rule that is also in `to_add` is left out, because adding a rule that exists moves it.
fn removals_to_run<'a>(to_remove: impl Iterator<Item = &'a PlacedRule>, to_add: &[&PlacedRule]) -> Vec<PlacedRule> {
    let mut handled = without_positions(to_add.iter().copied());
    let mut removals: Vec<_> = to_remove
        .filter(|placed| !handled.contains(&placed.without_position()))
        .cloned()
        .collect();

    let live_copies: Vec<_> = removals.iter().filter_map(PlacedRule::live_copy).collect();
    removals.extend(live_copies);
    removals.retain(|placed| handled.insert(placed.without_position()));
    removals
}
