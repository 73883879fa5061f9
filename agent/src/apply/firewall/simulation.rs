//! Finding the rules that would clear the way. Each is tried on a copy, since one chain may hide the next.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use super::choose::{Choice, choose};
use crate::facts::{Fact, FactError, Facts};
use crate::firewall::parse::ufw;
use crate::firewall::rules::budget::{Budget, TooIntricate};
use crate::firewall::rules::naming::Manager;
use crate::firewall::rules::need::{Need, Obstacle};
use crate::firewall::rules::opening::Opening;
use crate::firewall::rules::outcome::packets_of;
use crate::firewall::rules::packet_set::PacketSet;
use crate::firewall::rules::ruleset::Ruleset;
use crate::firewall::rules::site::{Placed, Site};

/// Each round gets past one more rule or policy.
const MAX_ROUNDS: usize = 64;

pub struct Trial<'a> {
    facts: &'a Facts,
    rules: Cow<'a, Ruleset>,
    /// By identity: a rule that has to stand earlier replaces the one that was chosen first.
    chosen: BTreeMap<Placed, Placed>,
    pub notes: Vec<String>,
}

impl<'a> Trial<'a> {
    pub fn run(facts: &'a Facts, rules: &'a Ruleset) -> Fact<Self> {
        let mut trial = Self {
            facts,
            rules: Cow::Borrowed(rules),
            chosen: BTreeMap::new(),
            notes: Vec::new(),
        };
        facts.needs()?.iter().try_for_each(|need| trial.clear(need))?;
        Ok(trial)
    }

    pub fn chosen(&self) -> BTreeSet<Placed> {
        self.chosen.values().cloned().collect()
    }

    /// With the chosen rules.
    pub fn rules(&self) -> &Ruleset {
        &self.rules
    }

    /// Those that are certain. The widest comes first: once that is open, what is left may be too little to matter.
    pub fn obstacles_in(facts: &Facts, rules: &Ruleset, need: &Need) -> Fact<Vec<Obstacle>> {
        // Whoever runs ufw expects to find forwarding among its rules, whatever the CNI adds.
        let mut found = match rules.tables.iter().any(ufw::runs) {
            true => need.obstacles(rules).map_err(FactError::new)?,
            false => facts.obstacles(need, rules)?,
        };
        found.retain(|obstacle| obstacle.stop.doubt.is_none());
        found.sort_by_key(|obstacle| std::cmp::Reverse(obstacle.region.0[need.opening.way.far_axis()].size()));
        Ok(found)
    }

    fn clear(&mut self, need: &Need) -> Fact<()> {
        let mut tried = BTreeSet::new();
        for _ in 0..MAX_ROUNDS {
            let found = Self::obstacles_in(self.facts, &self.rules, need)?;
            let mut has_opened = false;
            for obstacle in found.iter().filter(|obstacle| !obstacle.stop.is_ban) {
                has_opened = self.open(need, obstacle, &mut tried)?;
                if has_opened {
                    break;
                }
            }
            if !has_opened {
                let notes: Vec<_> = found.iter().map(|obstacle| self.note(need, obstacle)).collect();
                self.notes.extend(notes);
                break;
            }
        }
        Ok(())
    }

    fn note(&self, need: &Need, obstacle: &Obstacle) -> String {
        let advice = match obstacle.stop.is_ban {
            true => {
                "That rule bans an address, so it is left in force. Lift the ban, or allow the cluster's addresses before it."
            }
            false => "Allow it by hand.",
        };
        format!(
            "{} is {}. {advice}",
            need.describe(obstacle),
            self.rules.describe(&obstacle.stop)
        )
    }

    /// Returns whether it has added a rule.
    fn open(&mut self, need: &Need, obstacle: &Obstacle, tried: &mut BTreeSet<Placed>) -> Fact<bool> {
        let stop = &obstacle.stop;
        let mut by_place = BTreeMap::<_, Vec<Opening>>::new();
        let mut choice = None;
        for opening in obstacle
            .remotes
            .iter()
            .map(|remote| need.opening_for(*remote, stop.leg))
        {
            // Finding a place reads the saved files. Without a manager, it is the same for every address.
            if choice.is_none() || !matches!(self.rules.manager(stop), Manager::Nobody) {
                choice = choose(self.facts, &self.rules, stop, &opening)?;
            }
            match choice.clone() {
                None => {}
                Some(Choice::Rule { site, chain, index }) => {
                    by_place.entry((site, chain, index)).or_default().push(opening);
                }
                Some(Choice::TrustPods(placed)) if placed.iter().all(|it| tried.contains(it)) => {}
                Some(Choice::TrustPods(placed)) => {
                    self.rules.to_mut().tables[stop.spot.table].chains[stop.base]
                        .rules
                        .insert(0, opening.as_rule());
                    tried.extend(placed.iter().cloned());
                    self.chosen
                        .extend(placed.into_iter().map(|placed| (placed.identity(), placed)));
                    return Ok(true);
                }
            }
        }
        // One place in each round, since adding rules moves the others.
        for ((site, chain, index), openings) in by_place {
            let place = Place {
                site,
                table: stop.spot.table,
                chain,
                index,
            };
            let (new, useless): (Vec<_>, Vec<_>) = (self.around_bans(need, obstacle, &place, openings)?.into_iter())
                .map(|opening| Placed {
                    site: place.site.clone(),
                    opening,
                })
                .partition(|placed| !tried.contains(placed));
            // A rule that is there and did not help would only be added again on every run.
            for placed in useless {
                self.chosen.remove(&placed.identity());
            }
            if !new.is_empty() {
                self.insert(&place, new.iter().map(|placed| &placed.opening));
                tried.extend(new.iter().cloned());
                self.chosen
                    .extend(new.into_iter().map(|placed| (placed.identity(), placed)));
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn insert<'o>(&mut self, place: &Place, openings: impl Iterator<Item = &'o Opening>) {
        let rules = &mut self.rules.to_mut().tables[place.table].chains[place.chain].rules;
        rules.splice(place.index..place.index, openings.map(Opening::as_rule));
    }

    /// The openings, without the addresses whose bans would come after them.
    fn around_bans(
        &mut self,
        need: &Need,
        obstacle: &Obstacle,
        place: &Place,
        openings: Vec<Opening>,
    ) -> Fact<Vec<Opening>> {
        self.insert(place, openings.iter());
        let same_traffic = self.facts.needs()?.iter().filter(|other| other.opening == need.opening);
        let bypassed = bypassed_bans(same_traffic, &self.rules, place.table).map_err(FactError::new)?;
        let rules = &mut self.rules.to_mut().tables[place.table].chains[place.chain].rules;
        rules.drain(place.index..place.index + openings.len());

        let budget = Budget::default();
        let mut allowed = Vec::new();
        for whole in openings {
            let parts = need
                .without_banned(&whole, &bypassed, &budget)
                .map_err(FactError::new)?;
            for part in parts {
                if obstacle
                    .stop
                    .packets
                    .overlaps(&part.addresses(), &budget)
                    .map_err(FactError::new)?
                {
                    allowed.push(part);
                }
            }
        }
        Ok(allowed)
    }
}

/// A site, and where its rules go in the copy.
struct Place {
    site: Site,
    table: usize,
    chain: usize,
    index: usize,
}

/// The packets that a rule of ours accepts in this table before a ban can stop them.
fn bypassed_bans<'a>(
    needs: impl Iterator<Item = &'a Need>,
    rules: &Ruleset,
    table: usize,
) -> Result<PacketSet, TooIntricate> {
    let mut stops = Vec::new();
    for need in needs {
        stops.extend(
            need.bypassed_bans(rules)?
                .into_iter()
                .filter(|ban| need.is_bypassed_in(table, ban, rules)),
        );
    }
    packets_of(&stops, &Budget::default())
}
