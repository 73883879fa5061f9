//! Packets on their way through the rules, and which of them a test matches.

use joinwright_model::net::Family;

use super::budget::{Budget, TooIntricate};
use super::flow::{CLIENT_PORT, CLIENTS, Direction, Flow, Leg, PORTS, SERVERS, Stage};
use super::packet_set::PacketSet;
use super::ruleset::{Key, LOCAL, Side, TCP, Test, UDP, UNICAST, Value, state};

/// A rule, or with no `rule` the chain's policy.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Spot {
    pub table: usize,
    pub chain: usize,
    pub rule: Option<usize>,
}

/// What rules have done to packets. `None` is a value that we cannot know.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Marks {
    pub packet: Option<u128>,
    pub connection: Option<u128>,
    pub is_untracked: bool,
    /// Connection tracking missed an earlier packet.
    pub was_untracked: bool,
}

/// Packets that have been treated alike so far.
#[derive(Debug, Clone)]
pub struct Packets {
    pub set: PacketSet,
    pub marks: Marks,
    /// The last rule on their way that may or may not have matched.
    pub doubt: Option<Spot>,
    /// The last chain of a firewalld zone that they entered.
    pub zone: Option<usize>,
    /// A rule of ours has accepted them in this base chain. Only a walk for bans follows them further.
    pub is_opened: bool,
}

/// The packets that a test matches, whether or not any of them are at hand.
pub struct Matching {
    pub surely: PacketSet,
    /// `surely` and those of which we cannot tell, if there are such.
    pub possibly: Option<PacketSet>,
}

impl Matching {
    fn exactly(set: PacketSet) -> Self {
        Self {
            surely: set,
            possibly: None,
        }
    }

    fn at_most(&self) -> &PacketSet {
        self.possibly.as_ref().unwrap_or(&self.surely)
    }
}

/// Where packets are.
pub struct Scene<'a> {
    pub flow: &'a Flow,
    pub leg: Leg,
    pub stage: Stage<'a>,
    pub is_past_conntrack: bool,
    /// Frames on a bridge come from a port, and we do not know which.
    pub knows_interfaces: bool,
    /// A set that rules add to is taken to hold only what it holds now.
    pub takes_sets_as_listed: bool,
    pub budget: &'a Budget,
}

enum Reading {
    One(u128),
    Axis(usize),
    Unknown,
}

impl Scene<'_> {
    fn read_key(&self, key: Key, packets: &Packets) -> Reading {
        let (flow, marks, is_reply) = (self.flow, packets.marks, self.leg == Leg::Reply);
        let known = |value: Option<u128>| value.map_or(Reading::Unknown, Reading::One);
        let kind = |is_client: bool| match (flow.way, is_client) {
            (Direction::Loopback, _) | (Direction::In, false) | (Direction::Out, true) => Reading::One(LOCAL),
            _ => Reading::One(UNICAST),
        };
        let port = |is_client: bool| match is_client {
            _ if ![TCP, UDP].contains(&flow.protocol) => Reading::Unknown,
            true => Reading::One(CLIENT_PORT),
            false => Reading::Axis(PORTS),
        };
        match key {
            Key::Version => Reading::One(if flow.family == Family::V4 { 4 } else { 6 }),
            Key::Protocol => Reading::One(flow.protocol.into()),
            Key::Source => Reading::Axis(if is_reply { SERVERS } else { CLIENTS }),
            Key::Destination => Reading::Axis(if is_reply { CLIENTS } else { SERVERS }),
            Key::SourcePort => port(!is_reply),
            Key::DestinationPort => port(is_reply),
            Key::SourceType => kind(!is_reply),
            Key::DestinationType => kind(is_reply),
            // SYN, then SYN and ACK, then ACK.
            Key::TcpFlags => Reading::One([2, 18, 16][self.leg as usize]),
            Key::Mark => known(marks.packet),
            Key::State if marks.is_untracked => Reading::One(state::UNTRACKED),
            Key::State if !self.is_past_conntrack => Reading::One(state::INVALID),
            Key::State if marks.was_untracked => Reading::Unknown,
            Key::State => Reading::One(if self.leg == Leg::First {
                state::NEW
            } else {
                state::ESTABLISHED
            }),
            Key::ConnectionMark => known(marks.connection),
            Key::IsTranslated => Reading::One(flow.is_translated.into()),
            Key::IsReply => Reading::One(is_reply.into()),
            Key::Client => Reading::Axis(CLIENTS),
            Key::Server | Key::ServerPort if flow.is_translated => Reading::Unknown,
            Key::Server => Reading::Axis(SERVERS),
            Key::ServerPort => port(false),
        }
    }

    /// The value, if it is the same for all of `packets`.
    pub fn number(&self, value: &Value, packets: &Packets) -> Option<u128> {
        match self.read(value, packets) {
            Reading::One(number) => Some(number),
            Reading::Axis(axis) => self.flow.region.0[axis].only_value(),
            Reading::Unknown => None,
        }
    }

    fn read(&self, value: &Value, packets: &Packets) -> Reading {
        match value {
            Value::Of(key) => self.read_key(*key, packets),
            Value::Number(number) => Reading::One(*number),
            Value::Bits(operation, parts) => match (self.number(&parts[0], packets), self.number(&parts[1], packets)) {
                (Some(left), Some(right)) => Reading::One(operation(left, right)),
                _ => Reading::Unknown,
            },
            Value::Unknown => Reading::Unknown,
        }
    }

    /// The answer, if it is certain and the same for the whole flow. It allocates nothing: most rules end here.
    pub fn settles(&self, test: &Test, packets: &Packets) -> Option<bool> {
        let decided_by = |tests: &[Test], decisive: bool| {
            let mut outcome = Some(!decisive);
            for test in tests {
                match self.settles(test, packets) {
                    Some(answer) if answer == decisive => return Some(decisive),
                    Some(_) => {}
                    None => outcome = None,
                }
            }
            outcome
        };
        match test {
            Test::Always(answer) => Some(*answer),
            Test::Unknown => None,
            Test::Not(test) => self.settles(test, packets).map(|answer| !answer),
            Test::All(tests) => decided_by(tests, false),
            Test::Any(tests) => decided_by(tests, true),
            Test::In(value, wanted) => match self.read(value, packets) {
                _ if wanted.is_empty() => Some(false),
                Reading::One(number) => Some(wanted.contains(number)),
                Reading::Axis(axis) if !wanted.overlaps(&self.flow.region.0[axis]) => Some(false),
                Reading::Axis(axis) => wanted.covers(&self.flow.region.0[axis]).then_some(true),
                Reading::Unknown => None,
            },
            Test::Interface { side, name, is_prefix } => {
                let interface = if *side == Side::In {
                    self.stage.from
                } else {
                    self.stage.to
                };
                self.knows_interfaces.then(|| {
                    if *is_prefix {
                        interface.starts_with(name)
                    } else {
                        interface == name
                    }
                })
            }
        }
    }

    /// The packets that pass every one of the tests.
    pub fn matching_all<'t>(
        &self,
        tests: impl IntoIterator<Item = &'t Test>,
        packets: &Packets,
    ) -> Result<Matching, TooIntricate> {
        let mut all = Matching::exactly(PacketSet::All);
        for test in tests {
            let next = self.matching(test, packets)?;
            if all.possibly.is_some() || next.possibly.is_some() {
                all.possibly = Some(all.at_most().and(next.at_most(), self.budget)?);
            }
            all.surely = all.surely.and(&next.surely, self.budget)?;
        }
        Ok(all)
    }

    fn matching_any(&self, tests: &[Test], packets: &Packets) -> Result<Matching, TooIntricate> {
        let tests = tests
            .iter()
            .filter(|test| !(self.takes_sets_as_listed && matches!(test, Test::Unknown)));
        let each: Vec<_> = tests
            .map(|test| self.matching(test, packets))
            .collect::<Result<_, _>>()?;
        let sure: Vec<_> = each
            .iter()
            .map(|it| it.surely.clone())
            .filter(|set| !set.is_empty())
            .collect();
        let unsure: Vec<_> = each.into_iter().filter_map(|it| it.possibly).collect();
        let mut any = Matching::exactly(PacketSet::union(&sure, self.budget)?);
        if !unsure.is_empty() {
            any.possibly = Some(PacketSet::union(&unsure, self.budget)?.or(&any.surely, self.budget)?);
        }
        Ok(any)
    }

    fn matching(&self, test: &Test, packets: &Packets) -> Result<Matching, TooIntricate> {
        self.budget.spend(1)?;
        let unknown = Matching {
            surely: PacketSet::Empty,
            possibly: Some(PacketSet::All),
        };
        Ok(match (self.settles(test, packets), test) {
            (Some(true), _) => Matching::exactly(PacketSet::All),
            (Some(false), _) => Matching::exactly(PacketSet::Empty),
            (None, Test::All(tests)) => self.matching_all(tests, packets)?,
            (None, Test::Any(tests)) => self.matching_any(tests, packets)?,
            (None, Test::Not(test)) => {
                let inner = self.matching(test, packets)?;
                let others = |set| PacketSet::All.without(set, self.budget);
                let possibly = inner.possibly.as_ref().map(|_| others(&inner.surely)).transpose()?;
                Matching {
                    surely: others(inner.at_most())?,
                    possibly,
                }
            }
            (None, Test::In(value, wanted)) => match self.read(value, packets) {
                Reading::Axis(axis) => {
                    self.budget.spend(wanted.spans().len())?;
                    Matching::exactly(PacketSet::along(axis, wanted))
                }
                Reading::One(_) | Reading::Unknown => unknown,
            },
            (None, _) => unknown,
        })
    }

    /// Those that match, and those that do not. Packets of which we cannot tell are in both, with `rule` as their doubt.
    pub fn split(
        &self,
        matching: &Matching,
        packets: &Packets,
        rule: Spot,
    ) -> Result<(Vec<Packets>, Vec<Packets>), TooIntricate> {
        let matched = packets.with(packets.set.and(&matching.surely, self.budget)?);
        if matched.set.is_empty() && matching.possibly.is_none() {
            return Ok((Vec::new(), vec![packets.clone()]));
        }
        let others = packets.with(packets.set.without(matching.at_most(), self.budget)?);
        let mut doubted = Packets {
            doubt: Some(rule),
            ..packets.with(PacketSet::Empty)
        };
        if let Some(possibly) = &matching.possibly {
            doubted.set = packets
                .set
                .and(possibly, self.budget)?
                .without(&matching.surely, self.budget)?;
        }
        let non_empty = |groups: [Packets; 2]| groups.into_iter().filter(|it| !it.set.is_empty()).collect();
        Ok((non_empty([matched, doubted.clone()]), non_empty([others, doubted])))
    }

    /// Whether a test tells one of the other hosts' addresses from another.
    pub fn names_remote(&self, test: &Test, packets: &Packets) -> bool {
        match test {
            Test::Not(test) => self.names_remote(test, packets),
            Test::All(tests) | Test::Any(tests) => tests.iter().any(|test| self.names_remote(test, packets)),
            Test::In(value, listed) => {
                let last_address = if self.flow.family == Family::V4 {
                    u32::MAX.into()
                } else {
                    u128::MAX
                };
                let is_everyone = matches!(listed.spans(), [(0, last)] if *last >= last_address);
                !is_everyone && !listed.is_empty() && self.is_remote_address(value, packets)
            }
            Test::Always(_) | Test::Unknown | Test::Interface { .. } => false,
        }
    }

    fn is_remote_address(&self, value: &Value, packets: &Packets) -> bool {
        if let Value::Bits(_, parts) = value {
            return parts.iter().any(|part| self.is_remote_address(part, packets));
        }
        match self.read(value, packets) {
            Reading::Axis(PORTS) | Reading::One(_) | Reading::Unknown => false,
            Reading::Axis(axis) => self.flow.way == Direction::Forward || axis == self.flow.way.far_axis(),
        }
    }
}

impl Packets {
    /// Other packets that have been treated in the same way.
    pub fn with(&self, set: PacketSet) -> Self {
        Self { set, ..*self }
    }

    fn is_treated_like(&self, other: &Self) -> bool {
        self.marks == other.marks
            && self.zone == other.zone
            && self.is_opened == other.is_opened
            && self.doubt.is_some() == other.doubt.is_some()
    }
}

/// Adds `more`, joining those that have been treated alike, so that the groups stay few.
pub fn gather(
    groups: &mut Vec<Packets>,
    more: impl IntoIterator<Item = Packets>,
    budget: &Budget,
) -> Result<(), TooIntricate> {
    for packets in more.into_iter().filter(|packets| !packets.set.is_empty()) {
        budget.spend(groups.len())?;
        match groups.iter_mut().find(|group| group.is_treated_like(&packets)) {
            Some(group) => *group = packets.with(group.set.or(&packets.set, budget)?),
            None => groups.push(packets),
        }
    }
    Ok(())
}
