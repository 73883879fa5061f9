//! Works out which packets of a flow match the conditions of a rule, at one point on their path.
//!
//! A flow is a set of connections that take the same path through the host. Its packets differ in three fields: the
//! client's address, the server's address and the server's port. A `PacketGroup` holds those that the rules have
//! treated alike so far.

use joinwright_model::net::Family;

use super::packet_group::{Marks, PacketGroup};
use crate::firewall::rules::budget::{RulesetTooComplex, StepBudget};
use crate::firewall::rules::condition::{
    Condition, Expression, InterfaceSide, PacketField, address_type, conntrack_state,
};
use crate::firewall::rules::flow::{
    CLIENT_ADDRESS_FIELD, CLIENT_PORT, Direction, Flow, FlowPhase, HookPoint, SERVER_ADDRESS_FIELD, SERVER_PORT_FIELD,
};
use crate::firewall::rules::packet_set::PacketSet;
use crate::firewall::rules::ranges::{Ranges, last_address};
use crate::firewall::rules::rule_ref::RuleRef;
use crate::firewall::rules::ruleset::{TCP, UDP};

const TCP_SYN: u128 = 0x02;
const TCP_ACK: u128 = 0x10;

/// One part with this answer decides a whole `Condition::All`.
const DECIDES_ALL: bool = false;
/// One part with this answer decides a whole `Condition::Any`.
const DECIDES_ANY: bool = true;

/// The packets that a condition matches. The sets are not limited to the `PacketGroup` that was tested.
pub struct Matches {
    /// The packets that match for certain.
    pub certain: PacketSet,
    /// `certain`, and the packets that may or may not match. `None` if nothing is uncertain.
    pub possible: Option<PacketSet>,
}

impl Matches {
    /// Any packet may or may not match.
    const UNKNOWN: Self = Self {
        certain: PacketSet::Empty,
        possible: Some(PacketSet::All),
    };

    fn exactly(packets: PacketSet) -> Self {
        Self {
            certain: packets,
            possible: None,
        }
    }

    /// Every packet that matches or may match.
    fn upper_bound(&self) -> &PacketSet {
        self.possible.as_ref().unwrap_or(&self.certain)
    }
}

/// A group of packets, split by whether they match. Packets for which that is uncertain are on both sides.
pub struct SplitGroup {
    pub matched: Vec<PacketGroup>,
    pub unmatched: Vec<PacketGroup>,
}

/// The value of an expression for a group of packets.
enum ExpressionValue {
    /// The value is this number for all of them.
    Fixed(u128),
    /// The value is each packet's field with this index: its client address, server address or server port.
    PerPacket(usize),
    Unknown,
}

/// One end of a connection.
#[derive(Clone, Copy)]
enum Endpoint {
    Client,
    Server,
}

/// Matches conditions against the packets of one flow in one base chain.
pub struct Matcher<'a> {
    pub flow: &'a Flow,
    /// Which packet of each connection is matched: the first one, the reply, or a later one.
    pub phase: FlowPhase,
    pub hook_point: HookPoint<'a>,
    /// Whether connection tracking has run before this chain.
    pub is_past_conntrack: bool,
    /// False in a table of the `bridge` family. Rules there see a port of the bridge, and the port is not known.
    pub knows_interfaces: bool,
    /// Whether to assume that an nftables set keeps its present elements, even if rules add to it as packets pass.
    pub assumes_static_sets: bool,
    pub budget: &'a StepBudget,
}

impl Matcher<'_> {
    /// The value of `expression`, if it is known and the same for every packet of `group`.
    pub fn fixed_value(&self, expression: &Expression, group: &PacketGroup) -> Option<u128> {
        match self.value_of(expression, group) {
            ExpressionValue::Fixed(number) => Some(number),
            ExpressionValue::PerPacket(field_index) => self.flow.ranges.0[field_index].single_value(),
            ExpressionValue::Unknown => None,
        }
    }

    fn value_of(&self, expression: &Expression, group: &PacketGroup) -> ExpressionValue {
        match expression {
            Expression::Field(field) => self.field_value(*field, &group.marks),
            Expression::Number(number) => ExpressionValue::Fixed(*number),
            Expression::Bitwise(operation, operands) => {
                let left = self.fixed_value(&operands[0], group);
                let right = self.fixed_value(&operands[1], group);
                match (left, right) {
                    (Some(left), Some(right)) => ExpressionValue::Fixed(operation(left, right)),
                    _ => ExpressionValue::Unknown,
                }
            }
            Expression::Unknown => ExpressionValue::Unknown,
        }
    }

    fn field_value(&self, field: PacketField, marks: &Marks) -> ExpressionValue {
        use ExpressionValue::{Fixed, PerPacket, Unknown};

        let flow = self.flow;
        let is_reply = self.phase == FlowPhase::Reply;
        let source = if is_reply { Endpoint::Server } else { Endpoint::Client };
        let destination = if is_reply { Endpoint::Client } else { Endpoint::Server };
        match field {
            PacketField::IpVersion => Fixed(if flow.family == Family::V4 { 4 } else { 6 }),
            PacketField::Protocol => Fixed(flow.protocol.into()),
            PacketField::Source => PerPacket(if is_reply {
                SERVER_ADDRESS_FIELD
            } else {
                CLIENT_ADDRESS_FIELD
            }),
            PacketField::Destination => PerPacket(if is_reply {
                CLIENT_ADDRESS_FIELD
            } else {
                SERVER_ADDRESS_FIELD
            }),
            PacketField::SourcePort => self.port_of(source),
            PacketField::DestinationPort => self.port_of(destination),
            PacketField::SourceType => Fixed(self.address_type_of(source)),
            PacketField::DestinationType => Fixed(self.address_type_of(destination)),
            PacketField::TcpFlags => Fixed(match self.phase {
                FlowPhase::FirstPacket => TCP_SYN,
                FlowPhase::Reply => TCP_SYN | TCP_ACK,
                FlowPhase::LaterPackets => TCP_ACK,
            }),
            PacketField::Mark => marks.packet.map_or(Unknown, Fixed),
            PacketField::ConnectionState => self.connection_state(marks).map_or(Unknown, Fixed),
            PacketField::ConnectionMark => marks.connection.map_or(Unknown, Fixed),
            PacketField::IsDnat => Fixed(flow.is_after_dnat.into()),
            PacketField::IsReply => Fixed(is_reply.into()),
            PacketField::OriginalSource => PerPacket(CLIENT_ADDRESS_FIELD),
            PacketField::OriginalDestinationPort if flow.has_original_ports => self.port_of(Endpoint::Server),
            PacketField::OriginalDestination | PacketField::OriginalDestinationPort if flow.is_after_dnat => Unknown,
            PacketField::OriginalDestination => PerPacket(SERVER_ADDRESS_FIELD),
            PacketField::OriginalDestinationPort => self.port_of(Endpoint::Server),
        }
    }

    fn port_of(&self, endpoint: Endpoint) -> ExpressionValue {
        if self.flow.protocol != TCP && self.flow.protocol != UDP {
            return ExpressionValue::Unknown;
        }
        match endpoint {
            Endpoint::Client => ExpressionValue::Fixed(CLIENT_PORT),
            Endpoint::Server => ExpressionValue::PerPacket(SERVER_PORT_FIELD),
        }
    }

    fn address_type_of(&self, endpoint: Endpoint) -> u128 {
        let is_this_host = match endpoint {
            Endpoint::Client => matches!(self.flow.direction, Direction::Out | Direction::Loopback),
            Endpoint::Server => matches!(self.flow.direction, Direction::In | Direction::Loopback),
        };
        if is_this_host {
            address_type::LOCAL
        } else {
            address_type::UNICAST
        }
    }

    /// The state that connection tracking gives the packet. It is not known if tracking missed an earlier packet.
    fn connection_state(&self, marks: &Marks) -> Option<u128> {
        if marks.is_untracked {
            Some(conntrack_state::UNTRACKED)
        } else if !self.is_past_conntrack {
            Some(conntrack_state::INVALID)
        } else if marks.was_untracked {
            None
        } else if self.phase == FlowPhase::FirstPacket {
            Some(conntrack_state::NEW)
        } else {
            Some(conntrack_state::ESTABLISHED)
        }
    }

    /// Whether a quick test shows that no packet of `groups` matches all of `conditions`. False proves nothing.
    pub fn matches_nothing<'c>(
        &self,
        conditions: impl Iterator<Item = &'c Condition> + Clone,
        groups: &[PacketGroup],
    ) -> bool {
        groups.iter().all(|group| {
            let mut conditions = conditions.clone();
            conditions.any(|condition| self.uniform_answer(condition, group) == Some(false))
        })
    }

    /// Whether `condition` matches, if the answer is certain and the same for all of the flow's addresses and ports.
    ///
    /// This is the fast path: it allocates nothing, and is enough for most rules.
    fn uniform_answer(&self, condition: &Condition, group: &PacketGroup) -> Option<bool> {
        match condition {
            Condition::Always(answer) => Some(*answer),
            Condition::Unknown => None,
            Condition::Not(inner) => self.uniform_answer(inner, group).map(|answer| !answer),
            Condition::All(parts) => self.uniform_answer_of_parts(parts, DECIDES_ALL, group),
            Condition::Any(parts) => self.uniform_answer_of_parts(parts, DECIDES_ANY, group),
            Condition::In(expression, values) => self.uniform_answer_of_comparison(expression, values, group),
            Condition::Interface { .. } if !self.knows_interfaces => None,
            Condition::Interface { side, name, is_prefix } => {
                let interface = match side {
                    InterfaceSide::In => self.hook_point.in_interface,
                    InterfaceSide::Out => self.hook_point.out_interface,
                };
                Some(if *is_prefix {
                    interface.starts_with(name)
                } else {
                    interface == name
                })
            }
        }
    }

    /// Like `uniform_answer`, for the `parts` of an `All` or an `Any`. If any part answers `decisive`, so does the
    /// whole.
    fn uniform_answer_of_parts(&self, parts: &[Condition], decisive: bool, group: &PacketGroup) -> Option<bool> {
        let mut combined = Some(!decisive);
        for part in parts {
            match self.uniform_answer(part, group) {
                Some(answer) if answer == decisive => return Some(decisive),
                Some(_) => {}
                None => combined = None,
            }
        }
        combined
    }

    fn uniform_answer_of_comparison(
        &self,
        expression: &Expression,
        values: &Ranges,
        group: &PacketGroup,
    ) -> Option<bool> {
        if values.is_empty() {
            return Some(false);
        }
        match self.value_of(expression, group) {
            ExpressionValue::Fixed(number) => Some(values.contains(number)),
            ExpressionValue::PerPacket(field_index) => {
                let flow_values = &self.flow.ranges.0[field_index];
                if !values.overlaps(flow_values) {
                    Some(false)
                } else if values.is_superset(flow_values) {
                    Some(true)
                } else {
                    None
                }
            }
            ExpressionValue::Unknown => None,
        }
    }

    /// The packets that match every one of `conditions`.
    pub fn match_all<'c>(
        &self,
        conditions: impl IntoIterator<Item = &'c Condition>,
        group: &PacketGroup,
    ) -> Result<Matches, RulesetTooComplex> {
        let mut all = Matches::exactly(PacketSet::All);
        for condition in conditions {
            let next = self.match_one(condition, group)?;
            if all.possible.is_some() || next.possible.is_some() {
                all.possible = Some(all.upper_bound().intersection(next.upper_bound(), self.budget)?);
            }
            all.certain = all.certain.intersection(&next.certain, self.budget)?;
        }
        Ok(all)
    }

    /// The packets that match at least one of `conditions`.
    fn match_any(&self, conditions: &[Condition], group: &PacketGroup) -> Result<Matches, RulesetTooComplex> {
        let mut certain_sets = Vec::new();
        let mut possible_sets = Vec::new();
        for condition in conditions {
            // For a set that rules add to, the parser adds an `Unknown` alternative, which stands for future elements.
            if self.assumes_static_sets && matches!(condition, Condition::Unknown) {
                continue;
            }
            let matches = self.match_one(condition, group)?;
            if !matches.certain.is_empty() {
                certain_sets.push(matches.certain);
            }
            if let Some(possible) = matches.possible {
                possible_sets.push(possible);
            }
        }

        let mut any = Matches::exactly(PacketSet::union_all(&certain_sets, self.budget)?);
        if !possible_sets.is_empty() {
            let possible = PacketSet::union_all(&possible_sets, self.budget)?;
            any.possible = Some(possible.union(&any.certain, self.budget)?);
        }
        Ok(any)
    }

    /// The packets that do not match `condition`.
    fn match_not(&self, condition: &Condition, group: &PacketGroup) -> Result<Matches, RulesetTooComplex> {
        let inner = self.match_one(condition, group)?;
        let mut opposite = Matches::exactly(PacketSet::All.difference(inner.upper_bound(), self.budget)?);
        if inner.possible.is_some() {
            opposite.possible = Some(PacketSet::All.difference(&inner.certain, self.budget)?);
        }
        Ok(opposite)
    }

    fn match_one(&self, condition: &Condition, group: &PacketGroup) -> Result<Matches, RulesetTooComplex> {
        self.budget.spend(1)?;
        if let Some(answer) = self.uniform_answer(condition, group) {
            return Ok(Matches::exactly(if answer { PacketSet::All } else { PacketSet::Empty }));
        }
        match condition {
            Condition::All(parts) => self.match_all(parts, group),
            Condition::Any(parts) => self.match_any(parts, group),
            Condition::Not(inner) => self.match_not(inner, group),
            Condition::In(expression, values)
                if let ExpressionValue::PerPacket(field_index) = self.value_of(expression, group) =>
            {
                self.budget.spend(values.spans().len())?;
                Ok(Matches::exactly(PacketSet::with_field_values(field_index, values)))
            }
            _ => Ok(Matches::UNKNOWN),
        }
    }

    /// Splits `group` by whether its packets match all of `conditions`, which belong to `rule`. Packets that may or may
    /// not match go to both sides, with `rule` as their `uncertain_rule`.
    pub fn split<'c>(
        &self,
        group: &PacketGroup,
        conditions: impl IntoIterator<Item = &'c Condition>,
        rule: RuleRef,
    ) -> Result<SplitGroup, RulesetTooComplex> {
        let matches = self.match_all(conditions, group)?;
        let matched = group.packets.intersection(&matches.certain, self.budget)?;
        if matched.is_empty() && matches.possible.is_none() {
            return Ok(SplitGroup {
                matched: Vec::new(),
                unmatched: vec![group.clone()],
            });
        }

        let unmatched = group.packets.difference(matches.upper_bound(), self.budget)?;
        let mut split = SplitGroup {
            matched: vec![group.with_packets(matched)],
            unmatched: vec![group.with_packets(unmatched)],
        };
        if let Some(possible) = &matches.possible {
            let possible = group.packets.intersection(possible, self.budget)?;
            let mut uncertain = group.with_packets(possible.difference(&matches.certain, self.budget)?);
            uncertain.uncertain_rule = Some(rule);
            split.matched.push(uncertain.clone());
            split.unmatched.push(uncertain);
        }
        split.matched.retain(|part| !part.packets.is_empty());
        split.unmatched.retain(|part| !part.packets.is_empty());
        Ok(split)
    }

    /// Whether `condition` selects packets by the other host's address, as a rule that bans a host does.
    pub fn selects_by_remote_address(&self, condition: &Condition, group: &PacketGroup) -> bool {
        match condition {
            Condition::Not(inner) => self.selects_by_remote_address(inner, group),
            Condition::All(parts) | Condition::Any(parts) => {
                parts.iter().any(|part| self.selects_by_remote_address(part, group))
            }
            Condition::In(expression, values) => {
                let is_every_address = matches!(values.spans(), [(0, last)] if *last >= last_address(self.flow.family));
                !is_every_address && !values.is_empty() && self.reads_remote_address(expression, group)
            }
            Condition::Always(_) | Condition::Unknown | Condition::Interface { .. } => false,
        }
    }

    /// Whether `expression` depends on the address of another host. In a forwarded packet, both the source and the
    /// destination are other hosts.
    fn reads_remote_address(&self, expression: &Expression, group: &PacketGroup) -> bool {
        if let Expression::Bitwise(_, operands) = expression {
            return operands.iter().any(|operand| self.reads_remote_address(operand, group));
        }
        match self.value_of(expression, group) {
            ExpressionValue::PerPacket(SERVER_PORT_FIELD) | ExpressionValue::Fixed(_) | ExpressionValue::Unknown => {
                false
            }
            ExpressionValue::PerPacket(field_index) => {
                self.flow.direction == Direction::Forward || field_index == self.flow.direction.remote_address_field()
            }
        }
    }
}
