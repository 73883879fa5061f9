//! joinwright's own nftables file, which the administrator's file includes in its last line.
//!
//! It holds the rules that are to be added at boot to the start or the end of a chain. A rule that goes just before one
//! of the administrator's rules is written into the administrator's file instead.

use std::collections::BTreeSet;

use super::nft_includes::file_and_includes;
use super::saved_lines::{NftRuleId, ends_with_include, find_nft_rules};
use crate::firewall::rules::placement::{PlacedRule, RuleLocation, RulePosition};
use crate::host::files;

pub const MANAGED_NFT_FILE: &str = "/etc/joinwright/nftables/open.nft";

/// Whether `placed` is of the kind that is saved in joinwright's own file.
pub(super) fn can_hold(placed: &PlacedRule) -> bool {
    matches!(placed.location, RuleLocation::Nftables { .. })
        && placed.location.is_in_file()
        && !matches!(placed.location.position(), RulePosition::Before(_))
}

/// Selects the `rules` that joinwright's own file has to load. A rule is left out if the administrator's files already
/// have it, as happens when the administrator saves the output of `nft list ruleset`.
pub(super) fn select_rules_to_load<'a>(rules: impl Iterator<Item = &'a PlacedRule>) -> Vec<&'a PlacedRule> {
    let mut rules: Vec<_> = rules.filter(|placed| can_hold(placed)).collect();

    let mut saved_by_administrator = BTreeSet::new();
    for path in including_files(&rules).into_iter().flat_map(file_and_includes) {
        if let Ok(file) = files::read_required(&path) {
            saved_by_administrator.extend(find_nft_rules(file.text.as_bytes()));
        }
    }

    rules.retain(|placed| NftRuleId::from_rule(placed).is_some_and(|id| !saved_by_administrator.contains(&id)));
    rules
}

/// The administrator's files that have to include joinwright's, for `rules` to be loaded.
fn including_files<'a>(rules: &[&'a PlacedRule]) -> BTreeSet<&'a str> {
    rules.iter().filter_map(|placed| placed.location.file()).collect()
}

/// Of the `rules` that joinwright's own file loads, selects those for which the administrator's file no longer ends
/// with the `include` line. That line has to move to the end again, and these rules move with it.
pub fn rules_whose_include_is_not_last<'a>(rules: impl Iterator<Item = &'a PlacedRule>) -> BTreeSet<PlacedRule> {
    let rules = select_rules_to_load(rules);
    let mut files_to_fix = including_files(&rules);
    files_to_fix.retain(|path| files::read_required(path).is_ok_and(|file| !ends_with_include(file.text.as_bytes())));

    rules
        .into_iter()
        .filter(|placed| placed.location.file().is_some_and(|path| files_to_fix.contains(path)))
        .cloned()
        .collect()
}

/// The content of the file for `rules`, which must be sorted.
pub(super) fn render(rules: &[&PlacedRule]) -> String {
    let mut text = "# Written by joinwright.\n".to_owned();
    let mut previous_location = None;
    for placed in rules {
        let RuleLocation::Nftables {
            family,
            table,
            chain,
            position,
            ..
        } = &placed.location
        else {
            continue;
        };

        // Adding a table or a chain that exists changes nothing. These lines keep the file loadable if the
        // administrator renames either.
        if previous_location != Some(&placed.location) {
            text += &format!("add table {family} {table}\nadd chain {family} {table} {chain}\n");
            previous_location = Some(&placed.location);
        }
        let verb = if *position == RulePosition::Last {
            "add"
        } else {
            "insert"
        };
        text += &format!("{verb} rule {family} {table} {chain} {}\n", placed.rule.to_nft());
    }
    text
}
