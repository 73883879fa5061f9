//! Which packets of a flow get through, and where the others end.

use std::rc::Rc;

use crate::firewall::rules::budget::{Budget, TooIntricate};
use crate::firewall::rules::flow::Leg;
use crate::firewall::rules::packet_set::PacketSet;
use crate::firewall::rules::packets::{Packets, Spot};
use crate::firewall::rules::ranges::Ranges;
use crate::firewall::rules::ruleset::Fate;

/// How many rules of a long list are named.
const MAX_NAMED_RULES: usize = 8;

/// Where some packets of a flow end.
#[derive(Debug, Clone)]
pub struct Stop {
    pub packets: PacketSet,
    pub leg: Leg,
    pub fate: Fate,
    pub spot: Spot,
    /// If a list of rules ended them, all of those. `spot` and `fate` are then the first one's.
    pub list: Option<Rc<[ListedRule]>>,
    /// The base chain that they came through.
    pub base: usize,
    /// The jumps that led to `spot`, from the base chain on. For a policy: the `goto` or `return` that led to it, if any.
    pub via: Vec<Spot>,
    /// The chain of their firewalld zone.
    pub zone: Option<usize>,
    /// The rule because of which they may get through after all.
    pub doubt: Option<Spot>,
    /// They were picked out by the other host's address.
    pub is_ban: bool,
    /// A rule of ours accepts them before they get here. Only a walk for bans finds such a stop.
    pub is_bypassed: bool,
}

/// One of several rules in a row that do the same to different packets.
#[derive(Debug, Clone)]
pub struct ListedRule {
    pub spot: Spot,
    pub fate: Fate,
    pub matches: PacketSet,
}

impl Stop {
    pub fn with(&self, packets: PacketSet) -> Self {
        Self {
            packets,
            ..self.clone()
        }
    }

    /// A stop for each of the first few rules that end any of `wanted`.
    pub fn by_rule(&self, wanted: &PacketSet, budget: &Budget) -> Result<Vec<Self>, TooIntricate> {
        let mut unexplained = self.packets.and(wanted, budget)?;
        let Some(list) = &self.list else {
            return Ok(if unexplained.is_empty() {
                Vec::new()
            } else {
                vec![self.clone()]
            });
        };
        let mut stops = Vec::new();
        for rule in list.iter() {
            if unexplained.is_empty() || stops.len() == MAX_NAMED_RULES {
                break;
            }
            if unexplained.overlaps(&rule.matches, budget)? {
                unexplained = unexplained.without(&rule.matches, budget)?;
                let packets = self.packets.and(&rule.matches, budget)?;
                let doubt = if self.doubt == Some(self.spot) {
                    Some(rule.spot)
                } else {
                    self.doubt
                };
                stops.push(Self {
                    spot: rule.spot,
                    fate: rule.fate,
                    list: None,
                    doubt,
                    ..self.with(packets)
                });
            }
        }
        Ok(stops)
    }
}

/// The packets of all the stops.
pub fn packets_of<'a>(stops: impl IntoIterator<Item = &'a Stop>, budget: &Budget) -> Result<PacketSet, TooIntricate> {
    PacketSet::union(
        &stops.into_iter().map(|stop| stop.packets.clone()).collect::<Vec<_>>(),
        budget,
    )
}

#[derive(Debug, Clone, Default)]
pub struct Outcome {
    /// What may get through: certainly so, unless it is in `unsure` too.
    pub passing: PacketSet,
    pub blocked: Vec<Stop>,
    pub unsure: Vec<Stop>,
}

impl Outcome {
    /// Packets are blocked for certain only if no branch lets them through.
    pub(super) fn new(passing: Vec<Packets>, stops: Vec<Stop>, budget: &Budget) -> Result<Self, TooIntricate> {
        let (mut unsure, mut stops): (Vec<_>, Vec<_>) = stops.into_iter().partition(|stop| stop.fate == Fate::Diverted);
        unsure.iter_mut().for_each(|stop| stop.doubt = Some(stop.spot));
        let ways_out: Vec<_> = (passing.iter().map(|packets| (packets.set.clone(), packets.doubt)))
            .chain(unsure.iter().map(|stop| (stop.packets.clone(), stop.doubt)))
            .collect();
        // Of two rules that end the same packets, the one that surely does is named first.
        stops.sort_by_key(|stop| stop.doubt == Some(stop.spot));
        let mut blocked = Vec::new();
        for stop in stops {
            budget.spend(ways_out.len())?;
            let mut certain = stop.packets.clone();
            for (way_out, doubt) in &ways_out {
                let both = certain.and(way_out, budget)?;
                if !both.is_empty() {
                    certain = certain.without(&both, budget)?;
                    unsure.push(Stop {
                        doubt: stop.doubt.or(*doubt).or(Some(stop.spot)),
                        ..stop.with(both)
                    });
                }
            }
            if !certain.is_empty() {
                blocked.push(Stop {
                    packets: certain,
                    doubt: None,
                    ..stop
                });
            }
        }
        let passing: Vec<_> = passing.into_iter().map(|packets| packets.set).collect();
        Ok(Self {
            passing: PacketSet::union(&passing, budget)?,
            blocked,
            unsure,
        })
    }

    /// The clients, or the servers, for which some packets certainly get through.
    pub fn surely_passing(&self, axis: usize, budget: &Budget) -> Result<Ranges, TooIntricate> {
        Ok(self
            .passing
            .values(axis)
            .without(&packets_of(&self.unsure, budget)?.values(axis)))
    }
}
