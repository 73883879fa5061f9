//! Finds the rules to add by adding them to a copy of the ruleset, until the required traffic gets through.
//!
//! The copy is evaluated again after each addition, because packets that get past one chain may be stopped by the next.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::choose::{FirewallFix, choose_fix};
use crate::facts::{Fact, FactError, Facts};
use crate::firewall::evaluate::naming::Manager;
use crate::firewall::evaluate::need::{Need, Obstacle};
use crate::firewall::evaluate::outcome::packets_of;
use crate::firewall::parse::ufw;
use crate::firewall::rules::budget::{Budget, TooIntricate};
use crate::firewall::rules::opening::Opening;
use crate::firewall::rules::packet_set::PacketSet;
use crate::firewall::rules::ruleset::{Rule, Ruleset};
use crate::firewall::rules::site::Placed;
use crate::firewall::system::insertion_point::InsertionPoint;

/// How many times rules are added for one kind of traffic. Each time gets it past one more rule or policy.
const MAX_FIXES_PER_TRAFFIC: usize = 64;

/// A copy of a ruleset, with the rules added that let the required traffic through.
pub struct Simulation<'a> {
    facts: &'a Facts,
    /// It is only copied once a rule is added.
    ruleset: Cow<'a, Ruleset>,
    /// The rules to add, by their identity. If a rule turns out to be needed at an earlier position, that replaces the
    /// position that was chosen first.
    chosen: BTreeMap<Placed, Placed>,
    /// One note for each rule that still blocks some of the traffic.
    pub notes: Vec<String>,
}

impl<'a> Simulation<'a> {
    /// Adds rules for all of the required traffic to a copy of `ruleset`.
    pub fn run(facts: &'a Facts, ruleset: &'a Ruleset) -> Fact<Self> {
        let mut simulation = Self {
            facts,
            ruleset: Cow::Borrowed(ruleset),
            chosen: BTreeMap::new(),
            notes: Vec::new(),
        };
        for traffic in facts.needs()? {
            simulation.unblock(traffic)?;
        }
        Ok(simulation)
    }

    /// The rules that have to be added to the real firewall.
    pub fn chosen_rules(&self) -> BTreeSet<Placed> {
        self.chosen.values().cloned().collect()
    }

    /// The ruleset with the chosen rules in it.
    pub fn ruleset(&self) -> &Ruleset {
        &self.ruleset
    }

    /// Adds rules until `traffic` gets through, or until no more can be added. What then still blocks it gets a note.
    fn unblock(&mut self, traffic: &Need) -> Fact<()> {
        let mut tried = BTreeSet::new();
        for _ in 0..MAX_FIXES_PER_TRAFFIC {
            let blocking_rules = certain_blocking_rules(self.facts, &self.ruleset, traffic)?;
            let has_added_rules = self.fix_first_possible(traffic, &blocking_rules, &mut tried)?;
            if !has_added_rules {
                for blocking in &blocking_rules {
                    self.notes
                        .push(note_on_blocked_traffic(traffic, blocking, &self.ruleset));
                }
                break;
            }
        }
        Ok(())
    }

    /// Adds rules for the first of `blocking_rules` that it can, which is never a ban. Returns whether it added any.
    fn fix_first_possible(
        &mut self,
        traffic: &Need,
        blocking_rules: &[Obstacle],
        tried: &mut BTreeSet<Placed>,
    ) -> Fact<bool> {
        for blocking in blocking_rules {
            if !blocking.stop.is_ban && self.fix(traffic, blocking, tried)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Adds rules that get `traffic` past `blocking`, unless they have been `tried`. Returns whether it added any.
    fn fix(&mut self, traffic: &Need, blocking: &Obstacle, tried: &mut BTreeSet<Placed>) -> Fact<bool> {
        let stop = &blocking.stop;
        let mut rules_by_point = BTreeMap::<InsertionPoint, Vec<Opening>>::new();
        let mut fix = None;
        for &remote in &blocking.remotes {
            let rule = traffic.opening_for(remote, stop.leg);
            // Choosing a fix reads the saved files. In an unmanaged table, the result is the same for every address.
            if fix.is_none() || !matches!(self.ruleset.manager(stop), Manager::Nobody) {
                fix = choose_fix(self.facts, &self.ruleset, stop, &rule)?;
            }

            match fix.clone() {
                Some(FirewallFix::InsertRule(point)) => rules_by_point.entry(point).or_default().push(rule),
                Some(FirewallFix::TrustPods(rules)) if rules.iter().any(|placed| !tried.contains(placed)) => {
                    // The zone `trusted` accepts everything, which is like an accept at the start of the base chain.
                    self.chain_rules_mut(stop.spot.table, stop.base)
                        .insert(0, rule.as_rule());
                    self.record_as_chosen(rules, tried);
                    return Ok(true);
                }
                Some(FirewallFix::TrustPods(_)) | None => {}
            }
        }

        // Only one point is used, because inserting rules there makes the indexes of the other points out of date.
        for (point, rules) in rules_by_point {
            if self.add_untried_rules(traffic, blocking, &point, rules, tried)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Adds `rules` at `point`, without the banned addresses and without any rule that has been `tried`. Returns
    /// whether it added any.
    fn add_untried_rules(
        &mut self,
        traffic: &Need,
        blocking: &Obstacle,
        point: &InsertionPoint,
        rules: Vec<Opening>,
        tried: &mut BTreeSet<Placed>,
    ) -> Fact<bool> {
        let table = blocking.stop.spot.table;
        let banned = self.banned_packets_let_in_by(&rules, traffic, table, point)?;
        let rules = leave_out_banned_addresses(&rules, &banned, traffic, blocking).map_err(FactError::new)?;

        let mut untried = Vec::new();
        for rule in rules {
            let placed = Placed {
                site: point.location.clone(),
                opening: rule,
            };
            if tried.contains(&placed) {
                // The rule is there and did not help. If it stayed chosen, every `apply` would add it again.
                self.chosen.remove(&placed.identity());
            } else {
                untried.push(placed);
            }
        }
        if untried.is_empty() {
            return Ok(false);
        }

        self.insert_rules(table, point, untried.iter().map(|placed| &placed.opening));
        self.record_as_chosen(untried, tried);
        Ok(true)
    }

    /// The banned packets that joinwright's rules in `table` would let in, if `rules` were inserted at `point`. To find
    /// that out, it inserts them, and takes them out again.
    fn banned_packets_let_in_by(
        &mut self,
        rules: &[Opening],
        traffic: &Need,
        table: usize,
        point: &InsertionPoint,
    ) -> Fact<PacketSet> {
        self.insert_rules(table, point, rules.iter());

        // The same port may be required more than once, for different addresses.
        let all_traffic = self.facts.needs()?;
        let same_port_traffic = all_traffic.iter().filter(|other| other.opening == traffic.opening);
        let banned = packets_bypassing_bans(same_port_traffic, &self.ruleset, table).map_err(FactError::new)?;

        self.chain_rules_mut(table, point.chain)
            .drain(point.index..point.index + rules.len());
        Ok(banned)
    }

    fn insert_rules<'r>(&mut self, table: usize, point: &InsertionPoint, rules: impl Iterator<Item = &'r Opening>) {
        self.chain_rules_mut(table, point.chain)
            .splice(point.index..point.index, rules.map(Opening::as_rule));
    }

    fn chain_rules_mut(&mut self, table: usize, chain: usize) -> &mut Vec<Rule> {
        &mut self.ruleset.to_mut().tables[table].chains[chain].rules
    }

    fn record_as_chosen(&mut self, rules: Vec<Placed>, tried: &mut BTreeSet<Placed>) {
        for placed in rules {
            tried.insert(placed.clone());
            self.chosen.insert(placed.identity(), placed);
        }
    }
}

/// The rules that block `traffic` for certain.
///
/// The one that blocks the most addresses comes first. Once that is fixed, the others may block too few to matter.
pub fn certain_blocking_rules(facts: &Facts, ruleset: &Ruleset, traffic: &Need) -> Fact<Vec<Obstacle>> {
    // An administrator who uses ufw expects to find forwarding among its rules, whatever rules the CNI adds.
    let mut blocking_rules = if ruleset.tables.iter().any(ufw::runs) {
        traffic.obstacles(ruleset).map_err(FactError::new)?
    } else {
        facts.obstacles(traffic, ruleset)?
    };
    blocking_rules.retain(|blocking| blocking.stop.doubt.is_none());
    blocking_rules.sort_by_key(|blocking| Reverse(blocking.region.0[traffic.far_axis()].size()));
    Ok(blocking_rules)
}

/// The packets of `all_traffic` that a rule of joinwright's in `table` accepts before a ban can stop them.
fn packets_bypassing_bans<'a>(
    all_traffic: impl Iterator<Item = &'a Need>,
    ruleset: &Ruleset,
    table: usize,
) -> Result<PacketSet, TooIntricate> {
    let mut bypassed_bans = Vec::new();
    for traffic in all_traffic {
        for ban in traffic.bypassed_bans(ruleset)? {
            if traffic.is_bypassed_in(table, &ban, ruleset) {
                bypassed_bans.push(ban);
            }
        }
    }
    packets_of(&bypassed_bans, &Budget::default())
}

/// Splits `rules` so that they leave out the addresses of `banned`, and keeps the parts that `blocking` makes
/// necessary.
fn leave_out_banned_addresses(
    rules: &[Opening],
    banned: &PacketSet,
    traffic: &Need,
    blocking: &Obstacle,
) -> Result<Vec<Opening>, TooIntricate> {
    let budget = Budget::default();
    let mut necessary_parts = Vec::new();
    for rule in rules {
        for part in traffic.without_banned(rule, banned, &budget)? {
            if blocking.stop.packets.overlaps(&part.addresses(), &budget)? {
                necessary_parts.push(part);
            }
        }
    }
    Ok(necessary_parts)
}

fn note_on_blocked_traffic(traffic: &Need, blocking: &Obstacle, ruleset: &Ruleset) -> String {
    let advice = if blocking.stop.is_ban {
        "That rule bans an address, so it is left in force. Lift the ban, or allow the cluster's addresses before it."
    } else {
        "`apply` cannot add a rule for this traffic. Allow it by hand."
    };
    format!(
        "{} is {}. {advice}",
        traffic.describe(blocking),
        ruleset.describe(&blocking.stop)
    )
}
