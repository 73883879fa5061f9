//! Which of our rules to add to one ruleset, the live or the saved, and which to take out of it.

use std::collections::{BTreeMap, BTreeSet};

use super::lost_traffic::{self, CutOff};
use super::saved;
use super::simulation::Trial;
use crate::facts::{Fact, FactError, Facts};
use crate::firewall::rules::ban::ban_on_pods;
use crate::firewall::rules::budget::Budget;
use crate::firewall::rules::flow::Direction;
use crate::firewall::rules::opening::Opening;
use crate::firewall::rules::ours;
use crate::firewall::rules::packets::Spot;
use crate::firewall::rules::ruleset::Ruleset;
use crate::firewall::rules::site::{Placed, Position, Site};

/// A rule that is in both `added` and `removed` moves.
#[derive(Default)]
pub struct Revision {
    pub added: BTreeSet<Placed>,
    pub removed: BTreeSet<Placed>,
    /// Those of the ledger that this ruleset has.
    pub present: BTreeSet<Placed>,
    /// What the changes would take from a node that has joined.
    pub cut_off: Vec<CutOff>,
    pub notes: Vec<String>,
}

/// Our rules that accept what a later rule of the owner's bans.
fn bypassing(facts: &Facts, rules: &Ruleset, present: &BTreeMap<Placed, Vec<Spot>>) -> Fact<BTreeSet<Placed>> {
    let mut found = BTreeSet::new();
    for need in facts.needs()? {
        let budget = Budget::default();
        for stop in need.bypassed_bans(rules).map_err(FactError::new)? {
            for (placed, spots) in present {
                let is_same_traffic = placed.opening.overlaps(&Opening {
                    part: placed.opening.part,
                    ..need.opening
                });
                if is_same_traffic
                    && spots.iter().any(|spot| need.is_bypassed_in(spot.table, &stop, rules))
                    && stop
                        .packets
                        .overlaps(&placed.opening.addresses(), &budget)
                        .map_err(FactError::new)?
                {
                    found.insert(placed.clone());
                }
            }
        }
    }
    Ok(found)
}

/// A ban in another zone does not reach the pods that we have put into `trusted`.
fn notes_on_trusted_pods(rules: &Ruleset, owned: &BTreeSet<Placed>) -> Vec<String> {
    let is_source = |it: &&Placed| matches!(it.site, Site::Firewalld { .. }) && it.opening.way == Direction::Forward;
    let mut notes = Vec::new();
    for pods in owned
        .iter()
        .filter(is_source)
        .filter_map(|placed| placed.opening.clients)
    {
        for (position, table) in rules.tables.iter().enumerate() {
            if let Some((chain, rule)) = ban_on_pods(table, pods) {
                let ban = rules.locate(Spot {
                    table: position,
                    chain,
                    rule: Some(rule),
                });
                notes.push(format!(
                    "Pods ({pods}) are in firewalld's zone trusted, where this ban does not apply: {ban}. Add it to that zone too."
                ));
            }
        }
    }
    notes
}

/// `is_unwanted` is true of a rule for old addresses, and of one for a part of a subnet: such rules are worked out anew.
/// `going` are rules that another change takes out.
pub fn revise(
    facts: &Facts,
    actual: &Ruleset,
    owned: &BTreeSet<Placed>,
    is_unwanted: impl Fn(&Placed) -> bool,
    going: &BTreeSet<Placed>,
    spares_live_nodes: bool,
) -> Fact<Revision> {
    let present = ours::find(actual, owned);
    let select =
        |test: &dyn Fn(&Placed) -> bool| present.keys().filter(|it| test(it)).cloned().collect::<BTreeSet<_>>();
    let spots = |rules: &BTreeSet<Placed>| rules.iter().flat_map(|it| present[it].clone()).collect::<Vec<_>>();
    let mut rules = actual.clone();
    rules.mark_as_ours(present.values().flatten());

    let bypassing = bypassing(facts, &rules, &present)?;
    // ufw appends the owner's later rules too, so moving ours would gain nothing.
    let unchecked = select(&|it| *it.site.position() == Position::Unchecked && !matches!(it.site, Site::Ufw { .. }));
    let misplaced = &(&bypassing | &select(&|it| going.contains(&it.identity()))) | &saved::displaced(present.keys());
    let unwanted = select(&|placed| owned.contains(placed) && is_unwanted(placed));
    rules.disable(&spots(&(&misplaced | &unchecked)));
    let missing = if unwanted.is_empty() {
        BTreeSet::new()
    } else {
        Trial::run(facts, &rules)?.chosen()
    };
    rules.disable(&spots(&unwanted));
    let trial = Trial::run(facts, &rules)?;

    let chosen = trial.chosen();
    let unchanged = &(&(&unwanted & &chosen) - &missing) - &misplaced;
    let added = &chosen - &unchanged;
    let mut removed = &(&misplaced | &unwanted) - &unchanged;
    // An unchecked rule that bypasses no ban stays unless another takes over.
    removed.extend(
        unchecked
            .into_iter()
            .filter(|old| added.iter().any(|new| new.opening.overlaps(&old.opening))),
    );
    let may_cut_off = spares_live_nodes && !removed.is_empty();
    let cut_off = if may_cut_off {
        lost_traffic::find(facts, actual, &trial)?
    } else {
        Vec::new()
    };
    let mut notes = trial.notes;
    notes.extend(notes_on_trusted_pods(actual, owned));
    Ok(Revision {
        added,
        removed,
        present: present.into_keys().collect(),
        cut_off,
        notes,
    })
}
