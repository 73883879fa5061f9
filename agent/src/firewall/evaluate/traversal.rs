//! Following packets through one base chain, and the chains that it jumps to.

use std::collections::HashMap;

use super::ban::{is_blocklist, is_zone_target, only_fate};
use super::naming::zone_of;
use super::outcome::{ListedRule, Stop};
use crate::firewall::rules::budget::TooIntricate;
use crate::firewall::rules::packet_set::PacketSet;
use crate::firewall::rules::packets::{Packets, Scene, Spot, gather};
use crate::firewall::rules::ruleset::{Action, Fate, Rule, Step, Table, Test};

/// A file of rules may hold a loop, which the kernel would refuse.
const MAX_DEPTH: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    AsTheKernel,
    /// Packets go on past a default that drops them, and past a rule of ours that accepts them.
    BansOnly,
}

pub struct Walk<'a> {
    table: &'a Table,
    position: usize,
    base: usize,
    scene: Scene<'a>,
    mode: Mode,
    stops: &'a mut Vec<Stop>,
    accepted: Vec<Packets>,
    /// The jumps that led to the chain that is being followed.
    via: Vec<Spot>,
    /// Packets that left the base chain before its end, each with the rule at which they did.
    left_early: Vec<(Spot, Packets)>,
    /// The packets came here by a jump that bans their address.
    is_within_ban: bool,
    /// What `is_blocklist` has said of each chain.
    blocklists: HashMap<usize, bool>,
}

/// What came out of a rule without a final verdict.
#[derive(Default)]
struct Undecided {
    for_next_rule: Vec<Packets>,
    returned: Vec<Packets>,
}

/// What a rule does, if that is the same whichever of several such rules matches first.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    Accept,
    Return,
    Ban,
    Divert,
    /// Notes that a rule of ours matched.
    Open,
}

/// Rules in a row with one effect. Their packets are taken out together, as one at a time takes quadratic time.
#[derive(Default)]
struct Batch {
    effect: Option<Effect>,
    /// For each group of packets.
    rules: Vec<Vec<ListedRule>>,
}

impl<'a> Walk<'a> {
    pub fn new(
        table: &'a Table,
        position: usize,
        base: usize,
        scene: Scene<'a>,
        mode: Mode,
        stops: &'a mut Vec<Stop>,
    ) -> Self {
        Self {
            table,
            position,
            base,
            scene,
            mode,
            stops,
            accepted: Vec::new(),
            via: Vec::new(),
            left_early: Vec::new(),
            is_within_ban: false,
            blocklists: HashMap::new(),
        }
    }

    /// Returns the packets that are accepted.
    pub fn base_chain(mut self, groups: Vec<Packets>, policy_drops: bool) -> Result<Vec<Packets>, TooIntricate> {
        let fell_through = self.chain(self.base, groups)?;
        let early = std::mem::take(&mut self.left_early)
            .into_iter()
            .map(|(spot, packets)| (vec![spot], packets));
        for (via, packets) in early.chain(fell_through.into_iter().map(|packets| (Vec::new(), packets))) {
            if policy_drops {
                let policy = Spot {
                    table: self.position,
                    chain: self.base,
                    rule: None,
                };
                self.stops.push(Stop {
                    via,
                    ..self.stop(packets, Fate::Dropped, policy, false)
                });
            } else {
                self.accepted.push(packets);
            }
        }
        Ok(self.accepted)
    }

    fn stop(&self, packets: Packets, fate: Fate, spot: Spot, is_ban: bool) -> Stop {
        Stop {
            packets: packets.set,
            leg: self.scene.leg,
            fate,
            spot,
            list: None,
            base: self.base,
            via: self.via.clone(),
            zone: packets.zone,
            doubt: packets.doubt,
            is_ban,
            is_bypassed: packets.is_opened,
        }
    }

    /// Returns the packets that come back from the chain.
    fn chain(&mut self, chain: usize, mut groups: Vec<Packets>) -> Result<Vec<Packets>, TooIntricate> {
        let table = self.table;
        let budget = self.scene.budget;
        if self
            .scene
            .flow
            .ignores
            .iter()
            .any(|start| table.chains[chain].name.starts_with(start))
        {
            return Ok(groups);
        }
        if self.via.len() > MAX_DEPTH {
            return Err(TooIntricate);
        }
        if zone_of(table, chain).is_some() {
            groups.iter_mut().for_each(|packets| packets.zone = Some(chain));
        }
        let mut left = Undecided {
            for_next_rule: groups,
            returned: Vec::new(),
        };
        let mut batch = Batch::default();
        for (index, rule) in table.chains[chain].rules.iter().enumerate() {
            if left.for_next_rule.is_empty() {
                break;
            }
            budget.spend(left.for_next_rule.len())?;
            if rule.does_nothing() || self.matches_none(rule.tests(), &left.for_next_rule) {
                continue;
            }
            let spot = Spot {
                table: self.position,
                chain,
                rule: Some(index),
            };
            if let Some(action) = rule.plain_action()
                && self.add_to_batch(&mut batch, rule.tests(), action, spot, &mut left)?
            {
                continue;
            }
            self.finish_batch(&mut batch, &mut left)?;
            for packets in std::mem::take(&mut left.for_next_rule) {
                let after = self.rule(rule, spot, packets)?;
                gather(&mut left.for_next_rule, after.for_next_rule, budget)?;
                self.leave_chain(spot, after.returned, &mut left)?;
            }
        }
        self.finish_batch(&mut batch, &mut left)?;
        gather(&mut left.returned, left.for_next_rule, budget)?;
        Ok(left.returned)
    }

    fn leave_chain(&mut self, at: Spot, groups: Vec<Packets>, left: &mut Undecided) -> Result<(), TooIntricate> {
        if self.via.is_empty() {
            self.left_early.extend(groups.into_iter().map(|packets| (at, packets)));
            return Ok(());
        }
        gather(&mut left.returned, groups, self.scene.budget)
    }

    fn matches_none<'t>(&self, tests: impl Iterator<Item = &'t Test> + Clone, groups: &[Packets]) -> bool {
        groups.iter().all(|packets| {
            tests
                .clone()
                .any(|test| self.scene.settles(test, packets) == Some(false))
        })
    }

    fn rule_at(&self, spot: Spot) -> Option<&'a Rule> {
        self.table.chains[spot.chain].rules.get(spot.rule?)
    }

    fn only_notes_a_match(&self, spot: Spot) -> bool {
        self.mode == Mode::BansOnly && self.rule_at(spot).is_some_and(|rule| rule.is_ours)
    }

    /// Returns false for a rule that has to be followed by itself.
    fn add_to_batch<'t>(
        &mut self,
        batch: &mut Batch,
        tests: impl Iterator<Item = &'t Test> + Clone,
        action: Action,
        spot: Spot,
        left: &mut Undecided,
    ) -> Result<bool, TooIntricate> {
        let is_ban = || {
            left.for_next_rule.iter().all(|packets| {
                tests.clone().any(|test| self.scene.names_remote(test, packets))
                    && !is_zone_target(self.table, spot.chain, packets.zone)
            })
        };
        let fate = match action {
            Action::End(fate) => Some(fate),
            Action::Jump(chain) | Action::Goto(chain) => only_fate(self.table, chain),
            _ => None,
        };
        let effect = match (action, fate) {
            (Action::Accept, _) if self.only_notes_a_match(spot) => Effect::Open,
            (Action::Accept, _) => Effect::Accept,
            (Action::Return, _) => Effect::Return,
            (_, Some(Fate::Diverted)) => Effect::Divert,
            (_, Some(_)) if is_ban() => Effect::Ban,
            _ => return Ok(false),
        };
        if batch.effect != Some(effect) {
            self.finish_batch(batch, left)?;
        }
        let mut matched = Vec::new();
        for packets in &left.for_next_rule {
            let matching = self.scene.matching_all(tests.clone(), packets)?;
            if matching.possibly.is_some() {
                return Ok(false);
            }
            matched.push(matching.surely);
        }
        batch.effect = Some(effect);
        batch.rules.resize_with(matched.len(), Vec::new);
        for (rules, matches) in batch
            .rules
            .iter_mut()
            .zip(matched)
            .filter(|(_, matches)| !matches.is_empty())
        {
            rules.push(ListedRule {
                spot,
                fate: fate.unwrap_or(Fate::Dropped),
                matches,
            });
        }
        Ok(true)
    }

    fn finish_batch(&mut self, batch: &mut Batch, left: &mut Undecided) -> Result<(), TooIntricate> {
        let Batch {
            effect: Some(effect),
            rules,
        } = std::mem::take(batch)
        else {
            return Ok(());
        };
        let budget = self.scene.budget;
        for (packets, rules) in std::mem::take(&mut left.for_next_rule).into_iter().zip(rules) {
            let any = PacketSet::union(
                &rules.iter().map(|rule| rule.matches.clone()).collect::<Vec<_>>(),
                budget,
            )?;
            let matched = packets.with(packets.set.and(&any, budget)?);
            let Some(first) = rules.first().filter(|_| !matched.set.is_empty()) else {
                gather(&mut left.for_next_rule, [packets], budget)?;
                continue;
            };
            gather(
                &mut left.for_next_rule,
                [packets.with(packets.set.without(&any, budget)?)],
                budget,
            )?;
            match effect {
                Effect::Accept => self.accepted.push(matched),
                Effect::Return => self.leave_chain(first.spot, vec![matched], left)?,
                Effect::Open => gather(
                    &mut left.for_next_rule,
                    [Packets {
                        is_opened: true,
                        ..matched
                    }],
                    budget,
                )?,
                Effect::Ban | Effect::Divert => {
                    let stop = self.stop(matched, first.fate, first.spot, effect == Effect::Ban);
                    self.stops.push(Stop {
                        list: Some(rules.into()),
                        ..stop
                    });
                }
            }
        }
        Ok(())
    }

    fn count_ended(&self) -> usize {
        self.stops.len() + self.accepted.len() + self.left_early.len()
    }

    fn rule(&mut self, rule: &Rule, spot: Spot, packets: Packets) -> Result<Undecided, TooIntricate> {
        let budget = self.scene.budget;
        let ended_before = self.count_ended();
        let names_remote = rule.tests().any(|test| self.scene.names_remote(test, &packets));
        let (mut matching, others) =
            self.scene
                .split(&self.scene.matching_all(rule.tests(), &packets)?, &packets, spot)?;
        let mut after = Undecided {
            for_next_rule: others,
            returned: Vec::new(),
        };
        for step in &rule.steps[rule.tests().count()..] {
            for mut packets in std::mem::take(&mut matching) {
                let scene = &self.scene;
                match step {
                    Step::Test(test) => {
                        let (going_on, others) = scene.split(&scene.matching_all([test], &packets)?, &packets, spot)?;
                        gather(&mut matching, going_on, budget)?;
                        gather(&mut after.for_next_rule, others, budget)?;
                        continue;
                    }
                    Step::Do(action) => {
                        self.act(*action, spot, names_remote, packets, &mut after)?;
                        continue;
                    }
                    Step::Choose(arms) => {
                        self.choose(arms, spot, names_remote, packets, &mut after)?;
                        continue;
                    }
                    Step::SetMark(value) => packets.marks.packet = scene.number(value, &packets),
                    Step::SetConnectionMark(value) if scene.is_past_conntrack && !packets.marks.is_untracked => {
                        packets.marks.connection = scene.number(value, &packets);
                    }
                    Step::Untrack if !scene.is_past_conntrack => packets.marks.is_untracked = true,
                    Step::SetConnectionMark(_) | Step::Untrack => {}
                }
                matching.push(packets);
            }
        }
        gather(&mut after.for_next_rule, matching, budget)?;
        // A rule that did nothing, matched or not, is no reason for doubt.
        let ended_none = ended_before == self.count_ended() && after.returned.is_empty();
        let is_unchanged = |group: &Packets| group.marks == packets.marks && group.is_opened == packets.is_opened;
        if let [first, ..] = &after.for_next_rule[..]
            && ended_none
            && after
                .for_next_rule
                .iter()
                .all(|group| is_unchanged(group) && group.zone == first.zone)
        {
            after.for_next_rule = vec![Packets {
                zone: first.zone,
                ..packets
            }];
        }
        Ok(after)
    }

    /// Follows a verdict map.
    fn choose(
        &mut self,
        arms: &[(Test, Action)],
        spot: Spot,
        rule_names_remote: bool,
        packets: Packets,
        after: &mut Undecided,
    ) -> Result<(), TooIntricate> {
        let budget = self.scene.budget;
        budget.spend(arms.len())?;
        let mut left = Undecided {
            for_next_rule: vec![packets],
            returned: Vec::new(),
        };
        let mut batch = Batch::default();
        for (test, action) in arms {
            let tests = std::iter::once(test);
            if self.matches_none(tests.clone(), &left.for_next_rule)
                || self.add_to_batch(&mut batch, tests, *action, spot, &mut left)?
            {
                continue;
            }
            self.finish_batch(&mut batch, &mut left)?;
            for packets in std::mem::take(&mut left.for_next_rule) {
                let names_remote = rule_names_remote || self.scene.names_remote(test, &packets);
                let (matching, others) =
                    self.scene
                        .split(&self.scene.matching_all([test], &packets)?, &packets, spot)?;
                gather(&mut left.for_next_rule, others, budget)?;
                for packets in matching {
                    self.act(*action, spot, names_remote, packets, after)?;
                }
            }
        }
        self.finish_batch(&mut batch, &mut left)?;
        gather(&mut after.returned, left.returned, budget)?;
        gather(&mut after.for_next_rule, left.for_next_rule, budget)
    }

    fn is_blocklist(&mut self, chain: usize) -> Result<bool, TooIntricate> {
        if let Some(known) = self.blocklists.get(&chain) {
            return Ok(*known);
        }
        let answer = is_blocklist(self.table, chain, self.scene.budget)?;
        self.blocklists.insert(chain, answer);
        Ok(answer)
    }

    fn jump(
        &mut self,
        from: Spot,
        chain: usize,
        names_remote: bool,
        packets: Packets,
    ) -> Result<Vec<Packets>, TooIntricate> {
        let was_within_ban = self.is_within_ban;
        self.is_within_ban = was_within_ban || names_remote && self.is_blocklist(chain)?;
        self.via.push(from);
        let returned = self.chain(chain, vec![packets]);
        self.via.pop();
        self.is_within_ban = was_within_ban;
        returned
    }

    /// `names_remote` says that the rule picked the packets by the other host's address.
    fn act(
        &mut self,
        action: Action,
        spot: Spot,
        names_remote: bool,
        packets: Packets,
        after: &mut Undecided,
    ) -> Result<(), TooIntricate> {
        let budget = self.scene.budget;
        match action {
            Action::Accept if self.only_notes_a_match(spot) => {
                gather(
                    &mut after.for_next_rule,
                    [Packets {
                        is_opened: true,
                        ..packets
                    }],
                    budget,
                )?;
            }
            Action::Accept => self.accepted.push(packets),
            Action::End(Fate::Diverted) => self.stops.push(self.stop(packets, Fate::Diverted, spot, false)),
            Action::End(fate) => {
                let zone = packets
                    .zone
                    .filter(|_| is_zone_target(self.table, spot.chain, packets.zone));
                let is_ban = match zone {
                    _ if self.is_within_ban => true,
                    Some(zone) => names_remote && self.is_blocklist(zone)?,
                    None => names_remote,
                };
                // A zone's packets never go on to another zone's bans.
                if is_ban || zone.is_some() || self.mode == Mode::AsTheKernel {
                    self.stops.push(self.stop(packets, fate, spot, is_ban));
                } else {
                    gather(&mut after.for_next_rule, [packets], budget)?;
                }
            }
            Action::Jump(chain) => gather(
                &mut after.for_next_rule,
                self.jump(spot, chain, names_remote, packets)?,
                budget,
            )?,
            Action::Goto(chain) => gather(
                &mut after.returned,
                self.jump(spot, chain, names_remote, packets)?,
                budget,
            )?,
            Action::Return => gather(&mut after.returned, [packets], budget)?,
            Action::Continue => gather(&mut after.for_next_rule, [packets], budget)?,
        }
        Ok(())
    }
}
