//! Works out which firewall rules to add, by trying them in a copy of the ruleset until the cluster's traffic passes.
//!
//! The copy is evaluated again after each addition, because packets that get past one chain may be stopped by the next.
//! No added rule may bypass a *ban*: a rule of the administrator's that blocks a host by its address.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::choose::{FirewallFix, choose_fix};
use crate::facts::{FactError, FactResult, Facts};
use crate::firewall::evaluate::describe::FirewallManager;
use crate::firewall::evaluate::flow_result::all_blocked_packets;
use crate::firewall::evaluate::required_traffic::{BlockingRule, RequiredTraffic};
use crate::firewall::parse::ufw;
use crate::firewall::rules::budget::{RulesetTooComplex, StepBudget};
use crate::firewall::rules::packet_set::PacketSet;
use crate::firewall::rules::placement::PlacedRule;
use crate::firewall::rules::ruleset::{Rule, Ruleset};
use crate::firewall::rules::traffic_rule::TrafficRule;
use crate::firewall::system::insertion_point::InsertionPoint;

/// The most fixes to try for one kind of traffic. Each fix gets the traffic past one more rule or policy.
const MAX_FIXES_PER_TRAFFIC: usize = 64;

/// A copy of a ruleset, with the rules added that let the required traffic through.
pub struct Simulation<'a> {
    facts: &'a Facts,
    /// The ruleset stays borrowed until the first rule is added.
    ruleset: Cow<'a, Ruleset>,
    /// The rules to add. Each key is its value with the position removed, so that choosing the same rule again, earlier
    /// in its chain, replaces the first choice.
    chosen: BTreeMap<PlacedRule, PlacedRule>,
    /// One message to the user for each rule that still blocks some of the traffic.
    pub notes: Vec<String>,
}

impl<'a> Simulation<'a> {
    /// Adds rules for all of the required traffic to a copy of `ruleset`.
    pub fn run(facts: &'a Facts, ruleset: &'a Ruleset) -> FactResult<Self> {
        let mut simulation = Self {
            facts,
            ruleset: Cow::Borrowed(ruleset),
            chosen: BTreeMap::new(),
            notes: Vec::new(),
        };
        for traffic in facts.required_traffic()? {
            simulation.unblock(traffic)?;
        }
        Ok(simulation)
    }

    /// The rules that have to be added to the real firewall.
    pub fn chosen_rules(&self) -> BTreeSet<PlacedRule> {
        self.chosen.values().cloned().collect()
    }

    /// The ruleset with the chosen rules in it.
    pub fn ruleset(&self) -> &Ruleset {
        &self.ruleset
    }

    /// Adds rules until `traffic` gets through, or until no more can be added. What then still blocks it gets a note.
    fn unblock(&mut self, traffic: &RequiredTraffic) -> FactResult<()> {
        let mut tried = BTreeSet::new();
        for _ in 0..MAX_FIXES_PER_TRAFFIC {
            let blocking_rules = definitely_blocking_rules(self.facts, &self.ruleset, traffic)?;
            let has_added_rules = self.fix_first_possible(traffic, &blocking_rules, &mut tried)?;
            if !has_added_rules {
                self.add_notes(traffic, &blocking_rules);
                return Ok(());
            }
        }
        let blocking_rules = definitely_blocking_rules(self.facts, &self.ruleset, traffic)?;
        self.add_notes(traffic, &blocking_rules);
        Ok(())
    }

    fn add_notes(&mut self, traffic: &RequiredTraffic, blocking_rules: &[BlockingRule]) {
        for blocking in blocking_rules {
            let note = note_on_blocked_traffic(traffic, blocking, &self.ruleset);
            self.notes.push(note);
        }
    }

    /// Gets `traffic` past the first of `blocking_rules` that can be fixed, skipping bans. Returns whether it added any
    /// rule.
    fn fix_first_possible(
        &mut self,
        traffic: &RequiredTraffic,
        blocking_rules: &[BlockingRule],
        tried: &mut BTreeSet<PlacedRule>,
    ) -> FactResult<bool> {
        for blocking in blocking_rules {
            if !blocking.blocked.is_ban && self.fix(traffic, blocking, tried)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Adds rules that get `traffic` past `blocking`, unless they have been `tried`. Returns whether it added any.
    fn fix(
        &mut self,
        traffic: &RequiredTraffic,
        blocking: &BlockingRule,
        tried: &mut BTreeSet<PlacedRule>,
    ) -> FactResult<bool> {
        let blocked = &blocking.blocked;
        let mut rules_by_point = BTreeMap::<InsertionPoint, Vec<TrafficRule>>::new();
        let mut fix = None;
        for &remote in &blocking.remotes {
            // `remote` is a range of other hosts' addresses, and `phase` says which packet of a connection to allow.
            let rule = traffic.allow_rule_for(remote, blocked.phase);
            // Choosing a fix reads the firewall's config files. Without firewalld or ufw, the fix is the same for every
            // address, so it is reused.
            if fix.is_none()
                || !matches!(
                    self.ruleset.manager_of_blocking_rule(blocked),
                    FirewallManager::Unmanaged
                )
            {
                fix = choose_fix(self.facts, &self.ruleset, blocked, &rule)?;
            }

            match fix.clone() {
                Some(FirewallFix::InsertRule(point)) => rules_by_point.entry(point).or_default().push(rule),
                Some(FirewallFix::TrustPods(rules)) if rules.iter().any(|placed| !tried.contains(placed)) => {
                    // These rules put the pod subnet into firewalld's zone `trusted`, which accepts everything. The
                    // copy models that as an accept at the start of the base chain.
                    self.chain_rules_mut(blocked.blocked_by.table, blocked.base_chain)
                        .insert(0, rule.to_ruleset_rule());
                    self.record_as_chosen(rules, tried);
                    return Ok(true);
                }
                Some(FirewallFix::TrustPods(_)) | None => {}
            }
        }

        // Stop after one insertion point, because inserting rules shifts the indexes of the other points.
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
        traffic: &RequiredTraffic,
        blocking: &BlockingRule,
        point: &InsertionPoint,
        rules: Vec<TrafficRule>,
        tried: &mut BTreeSet<PlacedRule>,
    ) -> FactResult<bool> {
        let table = blocking.blocked.blocked_by.table;
        let banned = self.banned_packets_let_in_by(&rules, traffic, table, point)?;
        let rules = leave_out_banned_addresses(&rules, &banned, traffic, blocking).map_err(FactError::new)?;

        let mut untried = Vec::new();
        for rule in rules {
            let placed = PlacedRule {
                location: point.location.clone(),
                rule,
            };
            if tried.contains(&placed) {
                // The rule is there and did not help. If it stayed chosen, every `apply` would add it again.
                self.chosen.remove(&placed.without_position());
            } else {
                untried.push(placed);
            }
        }
        if untried.is_empty() {
            return Ok(false);
        }

        self.insert_rules(table, point, untried.iter().map(|placed| &placed.rule));
        self.record_as_chosen(untried, tried);
        Ok(true)
    }

    /// Returns the banned packets that joinwright's rules in `table` would let in, if `rules` were inserted at `point`.
    /// The rules are inserted for this test, and then removed again.
    fn banned_packets_let_in_by(
        &mut self,
        rules: &[TrafficRule],
        traffic: &RequiredTraffic,
        table: usize,
        point: &InsertionPoint,
    ) -> FactResult<PacketSet> {
        self.insert_rules(table, point, rules.iter());

        // The same port may be required more than once, for different addresses.
        let all_traffic = self.facts.required_traffic()?;
        let same_port_traffic = all_traffic
            .iter()
            .filter(|other| other.allow_rule_template == traffic.allow_rule_template);
        let banned = packets_bypassing_bans(same_port_traffic, &self.ruleset, table).map_err(FactError::new)?;

        self.chain_rules_mut(table, point.chain)
            .drain(point.index..point.index + rules.len());
        Ok(banned)
    }

    fn insert_rules<'r>(&mut self, table: usize, point: &InsertionPoint, rules: impl Iterator<Item = &'r TrafficRule>) {
        self.chain_rules_mut(table, point.chain)
            .splice(point.index..point.index, rules.map(TrafficRule::to_ruleset_rule));
    }

    fn chain_rules_mut(&mut self, table: usize, chain: usize) -> &mut Vec<Rule> {
        &mut self.ruleset.to_mut().tables[table].chains[chain].rules
    }

    fn record_as_chosen(&mut self, rules: Vec<PlacedRule>, tried: &mut BTreeSet<PlacedRule>) {
        for placed in rules {
            tried.insert(placed.clone());
            self.chosen.insert(placed.without_position(), placed);
        }
    }
}

/// Returns the rules that definitely block `traffic`, without those that only may block it.
///
/// The rule that blocks the most addresses comes first. Once it is fixed, the others may block too few to matter.
pub fn definitely_blocking_rules(
    facts: &Facts,
    ruleset: &Ruleset,
    traffic: &RequiredTraffic,
) -> FactResult<Vec<BlockingRule>> {
    // `facts.blocking_rules` assumes that the CNI will add its own accept rules, and `traffic.blocking_rules` does not.
    // With ufw they are not relied on, because its administrator expects to see forwarding allowed in ufw itself.
    let mut blocking_rules = if ruleset.tables.iter().any(ufw::is_enabled_in) {
        traffic.blocking_rules(ruleset).map_err(FactError::new)?
    } else {
        facts.blocking_rules(traffic, ruleset)?
    };
    blocking_rules.retain(|blocking| blocking.blocked.uncertain_rule.is_none());
    let blocked_address_count =
        |blocking: &BlockingRule| blocking.blocked_ranges.0[traffic.remote_address_field()].size();
    blocking_rules.sort_by_key(|blocking| Reverse(blocked_address_count(blocking)));
    Ok(blocking_rules)
}

/// The packets of `all_traffic` that a rule of joinwright's in `table` accepts before a ban can stop them.
fn packets_bypassing_bans<'a>(
    all_traffic: impl Iterator<Item = &'a RequiredTraffic>,
    ruleset: &Ruleset,
    table: usize,
) -> Result<PacketSet, RulesetTooComplex> {
    let mut bypassed_bans = Vec::new();
    for traffic in all_traffic {
        for ban in traffic.bypassed_bans(ruleset)? {
            if traffic.can_bypass_ban_from_table(table, &ban, ruleset) {
                bypassed_bans.push(ban);
            }
        }
    }
    all_blocked_packets(&bypassed_bans, &StepBudget::default())
}

/// Splits `rules` so that they leave out the addresses of `banned`, and keeps only the parts that match packets which
/// `blocking` stops.
fn leave_out_banned_addresses(
    rules: &[TrafficRule],
    banned: &PacketSet,
    traffic: &RequiredTraffic,
    blocking: &BlockingRule,
) -> Result<Vec<TrafficRule>, RulesetTooComplex> {
    let budget = StepBudget::default();
    let mut necessary_parts = Vec::new();
    for rule in rules {
        for part in traffic.split_around_bans(rule, banned, &budget)? {
            if blocking
                .blocked
                .packets
                .overlaps(&part.packets_on_any_port(), &budget)?
            {
                necessary_parts.push(part);
            }
        }
    }
    Ok(necessary_parts)
}

fn note_on_blocked_traffic(traffic: &RequiredTraffic, blocking: &BlockingRule, ruleset: &Ruleset) -> String {
    let advice = if blocking.blocked.is_ban {
        "That rule bans an address, so it is left in force. Lift the ban, or allow the cluster's addresses before it."
    } else {
        "`apply` cannot add a rule for this traffic. Allow it by hand."
    };
    format!(
        "{} is {}. {advice}",
        traffic.describe_blocked_part(blocking),
        ruleset.describe_how_blocked(&blocking.blocked)
    )
}
