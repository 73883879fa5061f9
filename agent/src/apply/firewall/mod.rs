//! Opening what the cluster needs, through whichever firewall is in the way.

mod choose;
mod lost_traffic;
mod ruleset_edits;
mod saved;
mod simulation;

use std::collections::{BTreeMap, BTreeSet};

use joinwright_model::bundle::Kind;
use joinwright_model::ports::{API_SERVER, FirewallMode};

use super::{Change, Work};
use crate::facts::{Fact, Facts};
use crate::firewall::rules::flow::{Direction, Leg};
use crate::firewall::rules::need::Need;
use crate::firewall::rules::opening::Opening;
use crate::firewall::rules::ours;
pub use crate::firewall::rules::site::{Placed, Site};
use crate::firewall::system::ledger;
pub use crate::firewall::system::ledger::LEDGER;
use crate::host::entry::Entry;
use ruleset_edits::{Revision, revise};
pub use saved::with_our_old_lines;

/// Every opening that the plan has a use for.
fn wanted(facts: &Facts) -> Fact<BTreeSet<Opening>> {
    let of_need = |need: &Need| {
        let of_remote = |remote: &ipnet::IpNet| [Leg::First, Leg::Reply].map(|leg| need.opening_for(*remote, leg));
        need.remotes.iter().flat_map(of_remote).collect::<Vec<_>>()
    };
    let mut all: BTreeSet<_> = facts.needs()?.iter().flat_map(of_need).collect();
    all.extend(
        facts
            .expected
            .pod_subnets
            .iter()
            .flat_map(|pods| choose::etcd_exceptions(facts, *pods)),
    );
    Ok(all)
}

fn identities<'a>(rules: impl IntoIterator<Item = &'a Placed>) -> BTreeSet<Placed> {
    rules.into_iter().map(Placed::identity).collect()
}

/// What to change in the saved rules and the live ones together.
fn revise_both(facts: &Facts, owned: &BTreeSet<Placed>, force: bool) -> Fact<Revision> {
    let wanted = wanted(facts)?;
    // While a name does not resolve, we cannot tell which of its addresses are still in use.
    let is_by_name =
        |opening: &Opening| opening.way == Direction::Out || opening.ports == Some((API_SERVER, API_SERVER));
    let is_sure = facts.endpoint_addresses().is_ok_and(Result::is_ok);
    let is_unwanted = |placed: &Placed| !wanted.contains(&placed.opening) && (is_sure || !is_by_name(&placed.opening));

    let spares_live_nodes = facts.expected.has_joined() && !force;
    let at_boot = facts.rules_at_boot();
    let mut both = match &at_boot {
        Ok(rules) => revise(facts, rules, owned, is_unwanted, &BTreeSet::new(), spares_live_nodes)?,
        Err(unread) => {
            let note = format!(
                "The firewall's rules for the next boot are left alone: {}.",
                unread.reason
            );
            Revision {
                notes: vec![note],
                ..Revision::default()
            }
        }
    };
    if let Ok(rules) = at_boot {
        let is_gone_from_its_file = |placed: &Placed| {
            placed.site.is_file()
                && rules
                    .tables
                    .iter()
                    .any(|table| ours::chain_for(table, placed).is_some())
        };
        let absent = owned
            .iter()
            .filter(|it| it.site.is_for_boot() && !both.present.contains(it));
        both.removed.extend(
            absent
                .filter(|it| is_unwanted(it) || is_gone_from_its_file(it))
                .cloned(),
        );
    }
    // Closing a saved rule closes the live copy that a boot has made of it.
    let closed = &identities(&both.removed) - &identities(&both.added);
    let going = closed.iter().filter_map(Placed::live_twin).collect();
    let now = revise(facts, facts.rules_now()?, owned, is_unwanted, &going, spares_live_nodes)?;
    both.added.extend(now.added);
    both.removed.extend(now.removed);
    both.present.extend(now.present);
    both.notes.splice(..0, now.notes);
    let absent = owned
        .iter()
        .filter(|it| !it.site.is_for_boot() && !both.present.contains(it));
    both.removed.extend(absent.filter(|it| is_unwanted(it)).cloned());
    for cut_off in now.cut_off.into_iter().chain(std::mem::take(&mut both.cut_off)) {
        let is_other = |placed: &Placed| !cut_off.openings.iter().any(|opening| opening.overlaps(&placed.opening));
        both.added.retain(is_other);
        both.removed.retain(is_other);
        both.notes.push(cut_off.note);
    }
    Ok(both)
}

/// `unfinished` is what an apply that was cut off may have added.
fn changes(facts: &Facts, unfinished: &[Placed], force: bool, work: &mut Work) -> Fact<()> {
    let mut owned = ledger::read()?;
    owned.extend(unfinished.iter().cloned());
    // The owner may have saved our live rules, as with iptables-save.
    let saved = facts
        .rules_at_boot()
        .map(|rules| ours::find(rules, &owned))
        .unwrap_or_default();
    owned.extend(saved.into_keys().filter(|placed| placed.site.is_file()));
    let Revision {
        added, removed, notes, ..
    } = revise_both(facts, &owned, force)?;
    work.notes.extend(notes);

    let replaced = identities(added.iter().chain(&removed));
    let mut kept: BTreeSet<_> = owned
        .iter()
        .filter(|it| !replaced.contains(&it.identity()))
        .cloned()
        .collect();
    kept.extend(added.iter().cloned());
    let is_in_a_live_chain = |placed: &Placed| {
        matches!(
            placed.site,
            Site::Nftables { file: None, .. } | Site::Iptables { file: None, .. }
        )
    };
    if added.iter().any(is_in_a_live_chain) && !kept.iter().any(|placed| placed.site.is_file()) {
        work.notes.push(
            "A firewall rule was in the way that no known unit loads at boot. If a script of yours does, allow the same there."
                .to_owned(),
        );
    }
    saved::plan(&added, &removed, &kept, work)?;
    let known = identities(&owned);
    work.open_and_close(added.iter(), removed.iter(), |placed| {
        !known.contains(&placed.identity())
    });
    let record = if kept.is_empty() {
        Entry::Absent
    } else {
        Entry::public(ledger::to_json(&kept)?)
    };
    Ok(work.put(LEDGER, Kind::Config, record)?)
}

/// With `force`, a node that has joined may be cut off from a banned one.
pub fn plan(facts: &Facts, unfinished: &[Placed], force: bool, work: &mut Work) {
    let is_ours_to_open = facts
        .expected
        .plan()
        .is_some_and(|plan| plan.firewall.mode == FirewallMode::Open);
    let before = work.changes.len();
    if is_ours_to_open && let Err(unread) = changes(facts, unfinished, force, work) {
        work.changes.truncate(before);
        work.notes
            .push(format!("The firewall is left alone: {}.", unread.reason));
    }
    let mut seen = BTreeSet::new();
    work.notes.retain(|note| seen.insert(note.clone()));
}

impl Work {
    /// One change for each site. Opening a rule that is there moves it, so that one is not closed.
    pub(super) fn open_and_close<'a>(
        &mut self,
        open: impl Iterator<Item = &'a Placed>,
        close: impl Iterator<Item = &'a Placed>,
        is_new: impl Fn(&Placed) -> bool,
    ) {
        let open: Vec<_> = open.collect();
        let mut seen = identities(open.iter().copied());
        let close: Vec<_> = close
            .filter(|placed| !seen.contains(&placed.identity()))
            .cloned()
            .collect();
        let twins: Vec<_> = close.iter().filter_map(Placed::live_twin).collect();
        let close: Vec<_> = close
            .into_iter()
            .chain(twins)
            .filter(|placed| seen.insert(placed.identity()))
            .collect();
        let mut batches = BTreeMap::<_, Vec<_>>::new();
        for (closes, placed) in open
            .into_iter()
            .map(|it| (false, it))
            .chain(close.iter().map(|it| (true, it)))
        {
            let batch = (closes, placed.site.clone(), !closes && is_new(placed));
            batches.entry(batch).or_default().push(placed.opening.clone());
        }
        let change = |((closes, site, is_new), openings)| Change::Firewall {
            site,
            openings,
            closes,
            is_new,
        };
        self.changes.extend(batches.into_iter().map(change));
    }
}
