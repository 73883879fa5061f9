//! Parses the statements of an nftables rule: its matches, its changes to marks, and its verdict.

use std::collections::{HashMap, HashSet};

use joinwright_model::net::Family;
use serde_json::Value as Json;

use super::json::{element_value, list_items, parse_constant, parse_span, tag_and_body, text};
use super::operand::{Operand, add_conditions_for_protocol_header, parse_expression, parse_operand};
use crate::firewall::parse::values::NamedNumbers;
use crate::firewall::rules::condition::{Condition, Expression, PacketField};
use crate::firewall::rules::kube_proxy::is_kube_proxy_service_chain;
use crate::firewall::rules::ranges::Ranges;
use crate::firewall::rules::ruleset::{Action, Statement, StopReason, TCP, Table};

/// Stands for a statement that sends the packet elsewhere, or whose effect is not known.
const DIVERT: Statement = Statement::Verdict(Action::Stop(StopReason::Diverted));

/// The operator for a lookup in a set or a map, which nft prints without one.
const NO_OPERATOR: &str = "";

/// Statements that do not affect whether a packet gets through, as far as the agent simulates the firewall.
#[rustfmt::skip]
const STATEMENTS_WITHOUT_EFFECT: &[&str] = &[
    "counter", "log", "last", "flow", "dup", "secmark", "ct helper", "ct timeout", "ct expectation",
];

/// The named sets and maps of one table.
pub struct NamedSets<'a> {
    /// The list of elements for each name.
    pub elements: HashMap<&'a str, &'a Json>,
    /// The names of those that rules add to as packets pass.
    pub dynamic: HashSet<String>,
}

/// The elements of a set or a map.
struct SetElements<'a> {
    items: &'a [Json],
    /// Whether it may have other elements by the time that a packet arrives.
    may_change: bool,
}

impl NamedSets<'_> {
    /// The elements of a set that is named, as in `@blocked`, or written out. `None` if `json` is not a set.
    fn resolve<'s>(&'s self, json: &'s Json) -> Option<SetElements<'s>> {
        let Some(name) = text(json).strip_prefix('@') else {
            return Some(SetElements {
                items: list_items(json.get("set")?),
                may_change: false,
            });
        };
        Some(match self.elements.get(name) {
            Some(elements) => SetElements {
                items: list_items(elements),
                may_change: self.dynamic.contains(name),
            },
            None => SetElements {
                items: &[],
                may_change: true,
            },
        })
    }
}

/// Parses the statements of the rules in one table. It adds the chains that they jump to, if the table lacks them.
pub struct StatementParser<'a> {
    pub table: &'a mut Table,
    pub sets: &'a NamedSets<'a>,
}

impl StatementParser<'_> {
    /// Parses the statements of one rule. Each is preceded by the conditions that it implies.
    pub fn parse_all(&mut self, printed: &[Json]) -> Vec<Statement> {
        let mut statements = Vec::new();
        for json in printed {
            let mut implied = Vec::new();
            if let Some(statement) = self.parse_statement(json, &mut implied) {
                statements.extend(implied.into_iter().map(Statement::Match));
                statements.push(statement);
            }
        }
        statements
    }

    /// Parses one statement, or returns `None` if it has no effect. The conditions that nft adds without printing them,
    /// such as TCP for `reject with tcp reset`, go into `implied`.
    fn parse_statement(&mut self, json: &Json, implied: &mut Vec<Condition>) -> Option<Statement> {
        let Some((tag, body)) = tag_and_body(json) else {
            return Some(DIVERT);
        };
        match tag {
            "match" => {
                let condition = self.parse_match(&body["left"], text(&body["op"]), &body["right"]);
                Some(Statement::Match(condition))
            }
            "vmap" => Some(self.parse_verdict_map(body, implied).unwrap_or(DIVERT)),
            "notrack" => Some(Statement::NoTrack),
            "mangle" => self.parse_assignment(body, implied),
            "reject" => Some(parse_reject(body, implied)),
            // DNAT sends the packet elsewhere. SNAT ends the chain, and lets the packet go on.
            "dnat" => {
                self.imply_nat_conditions(body, implied);
                Some(DIVERT)
            }
            "snat" | "masquerade" => {
                self.imply_nat_conditions(body, implied);
                Some(Statement::Verdict(Action::Accept))
            }
            // Adding to a set has no effect on the packet, unless each element has a statement such as a rate limit.
            "set" | "map" if body.get("stmt").is_none() => None,
            "set" | "map" | "limit" | "quota" | "meter" | "ct count" => Some(Statement::Match(Condition::Unknown)),
            // An iptables match, whose details nft cannot print.
            "xt" if body["type"] == "match" => Some(Statement::Match(Condition::Unknown)),
            _ if STATEMENTS_WITHOUT_EFFECT.contains(&tag) => None,
            _ => Some(self.parse_verdict(json).map_or(DIVERT, Statement::Verdict)),
        }
    }

    /// The condition `left operator right`, together with those that it implies.
    fn parse_match(&self, left: &Json, operator: &str, right: &Json) -> Condition {
        let mut conditions = Vec::new();
        let left = parse_operand(left, self.table, &mut conditions);
        conditions.push(match self.sets.resolve(right) {
            Some(set) => match_set(&left, &set).negated_if(operator == "!="),
            None => compare(&left, operator, right),
        });
        Condition::All(conditions)
    }

    /// Parses a verdict such as `accept` or `jump CHAIN`. Returns `None` if `json` is anything else.
    fn parse_verdict(&mut self, json: &Json) -> Option<Action> {
        let (tag, body) = tag_and_body(json)?;
        Some(match tag {
            "accept" => Action::Accept,
            "drop" => Action::Stop(StopReason::Dropped),
            "return" => Action::Return,
            "continue" => Action::Continue,
            // kube-proxy's chain for a single Service or pod is not parsed. It sends every packet on to a pod.
            "jump" | "goto" if is_kube_proxy_service_chain(&self.table.name, text(&body["target"])) => {
                Action::Stop(StopReason::Diverted)
            }
            "jump" => Action::Jump(self.table.ensure_chain(body["target"].as_str()?)),
            "goto" => Action::Goto(self.table.ensure_chain(body["target"].as_str()?)),
            _ => return None,
        })
    }

    /// Parses a `vmap`. Returns `None` if its entries are not all known.
    fn parse_verdict_map(&mut self, body: &Json, implied: &mut Vec<Condition>) -> Option<Statement> {
        let operand = parse_operand(&body["key"], self.table, implied);
        let map = self.sets.resolve(&body["data"])?;
        if map.may_change {
            return None;
        }

        // Each item is a key and a verdict. The key `*` matches what no other key does, so it goes last.
        let (wildcards, others): (Vec<_>, Vec<_>) = map.items.iter().partition(|item| element_value(&item[0]) == "*");
        let mut entries = Vec::new();
        for item in others {
            let condition = operand.is_one_of(&[element_value(&item[0])]);
            entries.push((condition, self.parse_verdict(&item[1])?));
        }
        for item in wildcards {
            entries.push((Condition::Always(true), self.parse_verdict(&item[1])?));
        }
        Some(Statement::VerdictMap(entries))
    }

    /// Parses `KEY set VALUE`. Returns `None` if the key is not a packet field that the agent simulates.
    fn parse_assignment(&self, body: &Json, implied: &mut Vec<Condition>) -> Option<Statement> {
        let Expression::Field(field) = parse_expression(&body["key"], self.table, implied) else {
            return None;
        };
        Some(match field {
            PacketField::Mark => Statement::SetMark(parse_expression(&body["value"], self.table, implied)),
            PacketField::ConnectionMark => {
                Statement::SetConnectionMark(parse_expression(&body["value"], self.table, implied))
            }
            // It rewrites the packet, such as its address or its port.
            _ => DIVERT,
        })
    }

    /// Adds the conditions under which a NAT statement applies.
    fn imply_nat_conditions(&self, body: &Json, implied: &mut Vec<Condition>) {
        add_conditions_for_protocol_header(text(&body["family"]), implied);
        // If the new address comes from a map, the statement only applies to packets whose key is in the map. A key
        // from `numgen` does not depend on the packet, and so implies no condition.
        if let Some(map) = body["addr"].get("map")
            && map["key"].get("numgen").is_none()
        {
            implied.push(self.parse_match(&map["key"], NO_OPERATOR, &map["data"]));
        }
    }
}

/// Parses `reject`. Its type of reply limits the packets that it applies to.
fn parse_reject(body: &Json, implied: &mut Vec<Condition>) -> Statement {
    match text(&body["type"]) {
        "tcp reset" => implied.push(PacketField::Protocol.equals(TCP)),
        "icmp" => implied.push(Condition::is_family(Family::V4)),
        "icmpv6" => implied.push(Condition::is_family(Family::V6)),
        _ => {}
    }
    Statement::Verdict(Action::Stop(StopReason::Rejected))
}

/// The condition that `operand` is in `set`.
fn match_set(operand: &Operand, set: &SetElements<'_>) -> Condition {
    let mut values = Vec::new();
    for item in set.items {
        // A map can be used as the set of its keys. Its items are pairs, with the key first.
        values.push(element_value(item.get(0).unwrap_or(item)));
    }
    let is_added_later = if set.may_change {
        Condition::Unknown
    } else {
        Condition::Always(false)
    };
    Condition::Any(vec![operand.is_one_of(&values), is_added_later])
}

/// The condition `left operator right`, where `right` is a constant or a range.
fn compare(left: &Operand, operator: &str, right: &Json) -> Condition {
    if operator == "!="
        && let Some(condition) = match_reversed_range(left, right)
    {
        return condition;
    }
    if operator == "==" || operator == "!=" {
        return left.is_one_of(&[right]).negated_if(operator == "!=");
    }
    match left {
        Operand::Numeric(expression, names) => compare_number(expression.clone(), operator, right, names),
        Operand::Interface(_) | Operand::Concatenation(_) => Condition::Unknown,
    }
}

/// Matches the numbers strictly between the ends of a reversed range. Returns `None` if `right` is not such a range.
///
/// nft 1.1 prints the two comparisons `< 9` and `> 5` as `!= 9-5`. No rule can be written with a reversed range, so it
/// never means anything else.
fn match_reversed_range(left: &Operand, right: &Json) -> Option<Condition> {
    let Operand::Numeric(expression, names) = left else {
        return None;
    };
    let (high, low) = parse_span(right, names)?;
    if high <= low {
        return None;
    }
    Some(expression.clone().within(Ranges::between(low + 1, high - 1)))
}

/// The condition for an ordering such as `<=`, or for a test of flags.
fn compare_number(left: Expression, operator: &str, right: &Json, names: NamedNumbers) -> Condition {
    let Some(right) = parse_constant(right, names) else {
        return Condition::Unknown;
    };
    match operator {
        // `in` tests that any of the flags is set, and `!` that none is.
        "in" | "!" => left.has_any_bit_of(right).negated_if(operator == "!"),
        "<=" | ">" => left.within(Ranges::between(0, right)).negated_if(operator == ">"),
        ">=" | "<" => left
            .within(Ranges::between(right, u128::MAX))
            .negated_if(operator == "<"),
        _ => Condition::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use crate::firewall::test_fixtures::{NO_NFT_TEXT_OUTPUT, inbound_verdict, nft_ruleset};

    #[test]
    fn two_comparisons_that_nft_prints_as_a_reversed_range_match_what_lies_between() {
        let port = serde_json::json!({"payload": {"protocol": "tcp", "field": "dport"}});
        let json = serde_json::json!({"nftables": [
            {"table": {"family": "ip", "name": "t"}},
            {"chain": {"family": "ip", "table": "t", "name": "in", "hook": "input", "prio": 0}},
            {"rule": {"family": "ip", "table": "t", "chain": "in", "expr": [
                {"match": {"op": "!=", "left": port, "right": {"range": [8472, 2380]}}}, {"drop": null}]}},
        ]});
        let ruleset = nft_ruleset(&json.to_string(), NO_NFT_TEXT_OUTPUT);

        for (port, is_open) in [(80, true), (2380, true), (2381, false), (8471, false), (8472, true)] {
            assert_eq!(inbound_verdict(&ruleset, port) == "open", is_open, "port {port}");
        }
    }
}
