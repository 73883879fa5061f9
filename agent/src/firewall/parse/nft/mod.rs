//! Tables from the JSON that `nft --json list` prints.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use joinwright_model::net::Family;
use serde::Deserialize;
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::values;
use crate::firewall::rules::kube_proxy::leads_to_a_pod;
use crate::firewall::rules::ranges;
use crate::firewall::rules::ranges::Ranges;
use crate::firewall::rules::ruleset::{
    Action, Backend, Base, Fate, Hook, Key, Origin, Rule, Side, Step, TCP, Table, Test, Value,
};

/// What stands left of a comparison.
enum Operand {
    /// With the names that its values may have.
    Number(Value, &'static [(&'static str, u128)]),
    Interface(Side),
    Concatenation(Vec<Operand>),
}

const UNKNOWN: Operand = Operand::Number(Value::Unknown, &[]);

struct Reader<'a> {
    table: &'a mut Table,
    sets: HashMap<&'a str, &'a Json>,
    /// Sets that rules add to as packets pass.
    changing: HashSet<String>,
}

fn only_entry(json: &Json) -> Option<(&str, &Json)> {
    json.as_object()?
        .iter()
        .next()
        .map(|(key, value)| (key.as_str(), value))
}

/// nft leaves out the brackets of a list with one item.
fn items(json: &Json) -> &[Json] {
    match json {
        Json::Array(items) => items,
        Json::Null => &[],
        one => std::slice::from_ref(one),
    }
}

fn text(json: &Json) -> &str {
    json.as_str().unwrap_or_default()
}

/// An element, without the timeout or comment that may wrap it.
fn bare(element: &Json) -> &Json {
    element.get("elem").map_or(element, |wrapped| &wrapped["val"])
}

fn constant(json: &Json, names: &[(&str, u128)]) -> Option<u128> {
    match json {
        Json::Number(number) => number.as_u64().map(u128::from),
        Json::Bool(exists) => Some((*exists).into()),
        Json::String(text) => values::number(text, names).or_else(|| text.parse().ok().map(ranges::number)),
        Json::Array(flags) => flags
            .iter()
            .try_fold(0, |bits, flag| Some(bits | constant(flag, names)?)),
        _ => constant(json.get("|")?, names),
    }
}

fn span(json: &Json, names: &[(&str, u128)]) -> Option<(u128, u128)> {
    match only_entry(json) {
        Some(("range", ends)) => constant(&ends[0], names).zip(constant(&ends[1], names)),
        Some(("prefix", net)) => Some(values::addresses(&format!("{}/{}", text(&net["addr"]), net["len"]))?.1),
        _ if json == "*" => Some((0, u128::MAX)),
        _ => constant(json, names).map(|number| (number, number)),
    }
}

fn is_among(operand: &Operand, elements: &[&Json]) -> Test {
    match operand {
        Operand::Number(value, names) => {
            let spans: Vec<_> = elements.iter().map(|element| span(element, names)).collect();
            let known = Test::In(value.clone(), Arc::new(spans.iter().flatten().copied().collect()));
            if spans.contains(&None) {
                Test::Any(vec![known, Test::Unknown])
            } else {
                known
            }
        }
        Operand::Interface(side) => {
            let name = |name: &&Json| {
                name.as_str()
                    .map_or(Test::Unknown, |name| Test::interface(*side, name, '*'))
            };
            Test::Any(elements.iter().map(name).collect())
        }
        Operand::Concatenation(operands) => {
            let element = |element: &&Json| match element.get("concat") {
                Some(parts) => Test::All(
                    operands
                        .iter()
                        .zip(items(parts))
                        .map(|(of, is)| is_among(of, &[is]))
                        .collect(),
                ),
                None => Test::Unknown,
            };
            Test::Any(elements.iter().map(element).collect())
        }
    }
}

/// nft lists a header's field without the test for that header, which it adds by itself. That goes into `implied`.
fn payload(header: &str, field: &str, implied: &mut Vec<Test>) -> Operand {
    let of = |key| Operand::Number(Value::Of(key), &[]);
    match header {
        "ip" | "icmp" | "igmp" => implied.push(Test::family(Family::V4)),
        "ip6" | "icmpv6" => implied.push(Test::family(Family::V6)),
        "arp" => implied.push(Test::Always(false)),
        _ => {}
    }
    implied.extend(
        values::number(header, values::PROTOCOLS)
            .filter(|_| header != "ip")
            .map(|it| Key::Protocol.is(it)),
    );
    match (header, field) {
        ("ip" | "ip6", "saddr") => of(Key::Source),
        ("ip" | "ip6", "daddr") => of(Key::Destination),
        ("ip", "protocol") | ("ip6", "nexthdr") => Operand::Number(Value::Of(Key::Protocol), values::PROTOCOLS),
        (_, "sport") => of(Key::SourcePort),
        (_, "dport") => of(Key::DestinationPort),
        ("tcp", "flags") => Operand::Number(Value::Of(Key::TcpFlags), values::TCP_FLAGS),
        ("ether", "type") => meta("protocol", true),
        _ => UNKNOWN,
    }
}

fn meta(key: &str, is_ip_table: bool) -> Operand {
    match key {
        "iif" | "iifname" => Operand::Interface(Side::In),
        "oif" | "oifname" => Operand::Interface(Side::Out),
        "l4proto" => Operand::Number(Value::Of(Key::Protocol), values::PROTOCOLS),
        "nfproto" if is_ip_table => Operand::Number(Value::Of(Key::Version), &[("ipv4", 4), ("ipv6", 6)]),
        "protocol" => Operand::Number(
            Value::Of(Key::Version),
            &[("ip", 4), ("ip6", 6), ("arp", 0), ("vlan", 0)],
        ),
        "mark" => Operand::Number(Value::Of(Key::Mark), &[]),
        "pkttype" => Operand::Number(
            Value::Number(0),
            &[
                ("host", 0),
                ("unicast", 0),
                ("broadcast", 1),
                ("multicast", 2),
                ("other", 3),
            ],
        ),
        _ => UNKNOWN,
    }
}

fn connection(body: &Json, implied: &mut Vec<Test>) -> Operand {
    let (key, of) = (text(&body["key"]), |key| Operand::Number(Value::Of(key), &[]));
    if key == "state" {
        return Operand::Number(Value::Of(Key::State), values::STATES);
    }
    implied.push(Test::is_tracked());
    let (header, field) = key.split_once(' ').unwrap_or(("", key));
    payload(header, "", implied);
    match (text(&body["dir"]), field) {
        // Its other bits have no number here, which makes a test of them unknown.
        (_, "status") => Operand::Number(Value::Of(Key::IsTranslated), &[("dnat", 1)]),
        (_, "mark") => of(Key::ConnectionMark),
        (_, "direction") => Operand::Number(Value::Of(Key::IsReply), &[("original", 0), ("reply", 1)]),
        (_, "protocol") => meta("l4proto", true),
        ("original", "saddr") if !header.is_empty() => of(Key::Client),
        ("original", "daddr") if !header.is_empty() => of(Key::Server),
        ("original", "proto-dst") => of(Key::ServerPort),
        _ => UNKNOWN,
    }
}

fn route_lookup(body: &Json) -> Operand {
    let of_source = items(&body["flags"]).iter().any(|flag| flag == "saddr");
    match text(&body["result"]) {
        "type" if of_source => Operand::Number(Value::Of(Key::SourceType), values::ADDRESS_TYPES),
        "type" => Operand::Number(Value::Of(Key::DestinationType), values::ADDRESS_TYPES),
        // Every flow arrives on the interface that leads back to its source.
        "oif" | "check" if of_source => Operand::Number(Value::Number(1), &[]),
        _ => UNKNOWN,
    }
}

impl<'a> Reader<'a> {
    fn operand(&self, json: &Json, implied: &mut Vec<Test>) -> Operand {
        let Some((kind, body)) = only_entry(json) else {
            return constant(json, &[]).map_or(UNKNOWN, |number| Operand::Number(Value::Number(number), &[]));
        };
        let operation: fn(u128, u128) -> u128 = match kind {
            "payload" => return payload(text(&body["protocol"]), text(&body["field"]), implied),
            "meta" => {
                return meta(
                    text(&body["key"]),
                    !["netdev", "bridge"].contains(&self.table.family.as_str()),
                );
            }
            "ct" => return connection(body, implied),
            "fib" => return route_lookup(body),
            "concat" => {
                return Operand::Concatenation(items(body).iter().map(|it| self.operand(it, implied)).collect());
            }
            "tcp option" => {
                implied.push(Key::Protocol.is(TCP));
                return UNKNOWN;
            }
            // No flow has an extension header.
            "exthdr" if body.get("field").is_some() => {
                implied.push(Test::Always(false));
                return UNKNOWN;
            }
            "exthdr" => return Operand::Number(Value::Number(0), &[]),
            "&" => |left, right| left & right,
            "|" => |left, right| left | right,
            "^" => |left, right| left ^ right,
            _ => return UNKNOWN,
        };
        let Some((first, rest)) = items(body).split_first() else {
            return UNKNOWN;
        };
        let Operand::Number(first, names) = self.operand(first, implied) else {
            return UNKNOWN;
        };
        let value = |json| constant(json, names).map_or_else(|| self.value(json, implied), Value::Number);
        Operand::Number(
            rest.iter()
                .map(value)
                .fold(first, |left, right| Value::bits(operation, left, right)),
            names,
        )
    }

    fn value(&self, json: &Json, implied: &mut Vec<Test>) -> Value {
        if let Operand::Number(value, _) = self.operand(json, implied) {
            value
        } else {
            Value::Unknown
        }
    }

    /// The elements of a set that is named or written out, and whether there may be others by the time that a packet comes.
    fn elements<'b>(&self, json: &'b Json) -> Option<(&'b [Json], bool)>
    where
        'a: 'b,
    {
        match json.as_str().and_then(|name| name.strip_prefix('@')) {
            Some(name) => Some(
                self.sets
                    .get(name)
                    .map_or((&[], true), |set| (items(set), self.changing.contains(name))),
            ),
            None => json.get("set").map(|set| (items(set), false)),
        }
    }

    fn comparison(&self, body: &Json) -> Test {
        let mut implied = Vec::new();
        let (left, right, operator) = (
            self.operand(&body["left"], &mut implied),
            &body["right"],
            text(&body["op"]),
        );
        let test = match (operator, self.elements(right), &left) {
            (_, Some((elements, is_changing)), _) => {
                // A map can be used as a set, of its keys.
                let keys: Vec<_> = elements
                    .iter()
                    .map(|element| bare(element.get(0).unwrap_or(element)))
                    .collect();
                let open_ended = if is_changing {
                    Test::Unknown
                } else {
                    Test::Always(false)
                };
                Test::Any(vec![is_among(&left, &keys), open_ended]).negated(operator == "!=")
            }
            // nft 1.1 lists `< 9 > 5` as `!= 9-5`. No rule can be written with such a range.
            ("!=", _, Operand::Number(value, names))
                if let Some((above, below)) = span(right, names)
                    && above > below =>
            {
                let between = Ranges::between(below, above)
                    .without(&Ranges::one(below))
                    .without(&Ranges::one(above));
                Test::In(value.clone(), Arc::new(between))
            }
            ("==" | "!=", ..) => is_among(&left, &[right]).negated(operator == "!="),
            (_, _, Operand::Number(value, names)) => {
                let within = |first, last| Test::In(value.clone(), Arc::new(Ranges::between(first, last)));
                match (operator, constant(right, names)) {
                    ("in" | "!", Some(bits)) => value.clone().has_any_bit_of(bits).negated(operator == "!"),
                    ("<=" | ">", Some(bound)) => within(0, bound).negated(operator == ">"),
                    (">=" | "<", Some(bound)) => within(bound, u128::MAX).negated(operator == "<"),
                    _ => Test::Unknown,
                }
            }
            _ => Test::Unknown,
        };
        implied.push(test);
        Test::All(implied)
    }

    fn verdict(&mut self, json: &Json) -> Option<Action> {
        Some(match only_entry(json)? {
            ("accept", _) => Action::Accept,
            ("drop", _) => Action::End(Fate::Dropped),
            ("return", _) => Action::Return,
            ("continue", _) => Action::Continue,
            ("jump" | "goto", to) if leads_to_a_pod(&self.table.name, text(&to["target"])) => {
                Action::End(Fate::Diverted)
            }
            ("jump", to) => Action::Jump(self.table.declare(to["target"].as_str()?)),
            ("goto", to) => Action::Goto(self.table.declare(to["target"].as_str()?)),
            _ => return None,
        })
    }

    fn verdict_map(&mut self, body: &Json, implied: &mut Vec<Test>) -> Option<Step> {
        let key = self.operand(&body["key"], implied);
        let (pairs, _) = self.elements(&body["data"]).filter(|(_, is_changing)| !is_changing)?;
        let (others, listed): (Vec<_>, Vec<_>) = pairs.iter().partition(|pair| bare(&pair[0]) == "*");
        let listed = listed.into_iter().map(|pair| (is_among(&key, &[bare(&pair[0])]), pair));
        let arms = listed.chain(others.into_iter().map(|pair| (Test::Always(true), pair)));
        arms.map(|(test, pair)| Some((test, self.verdict(&pair[1])?)))
            .collect::<Option<_>>()
            .map(Step::Choose)
    }

    fn statement(&mut self, json: &Json, implied: &mut Vec<Test>) -> Option<Step> {
        const DIVERTED: Step = Step::Do(Action::End(Fate::Diverted));
        let Some((kind, body)) = only_entry(json) else {
            return Some(DIVERTED);
        };
        Some(match kind {
            "match" => Step::Test(self.comparison(body)),
            "vmap" => self.verdict_map(body, implied).unwrap_or(DIVERTED),
            "notrack" => Step::Untrack,
            "mangle" => match self.operand(&body["key"], implied) {
                Operand::Number(Value::Of(Key::Mark), _) => Step::SetMark(self.value(&body["value"], implied)),
                Operand::Number(Value::Of(Key::ConnectionMark), _) => {
                    Step::SetConnectionMark(self.value(&body["value"], implied))
                }
                Operand::Number(Value::Of(_), _) => DIVERTED,
                _ => return None,
            },
            "reject" => {
                match text(&body["type"]) {
                    "tcp reset" => implied.push(Key::Protocol.is(TCP)),
                    "icmp" => implied.push(Test::family(Family::V4)),
                    "icmpv6" => implied.push(Test::family(Family::V6)),
                    _ => {}
                }
                Step::Do(Action::End(Fate::Rejected))
            }
            "dnat" | "snat" | "masquerade" => {
                payload(text(&body["family"]), "", implied);
                // An address from a map is for the map's keys alone.
                if let Some(map) = body["addr"].get("map").filter(|map| map["key"].get("numgen").is_none()) {
                    implied.push(self.comparison(&serde_json::json!({"left": map["key"], "right": map["data"]})));
                }
                if kind == "dnat" {
                    DIVERTED
                } else {
                    Step::Do(Action::Accept)
                }
            }
            "set" | "map" if body.get("stmt").is_none() => return None,
            "set" | "map" | "limit" | "quota" | "meter" | "ct count" => Step::Test(Test::Unknown),
            "counter" | "log" | "last" | "flow" | "dup" | "secmark" | "ct helper" | "ct timeout" | "ct expectation" => {
                return None;
            }
            "xt" if body["type"] == "match" => Step::Test(Test::Unknown),
            _ => self.verdict(json).map_or(DIVERTED, Step::Do),
        })
    }

    fn steps(&mut self, statements: &[Json]) -> Vec<Step> {
        let mut steps = Vec::new();
        for statement in statements {
            let mut implied = Vec::new();
            if let Some(step) = self.statement(statement, &mut implied) {
                steps.extend(implied.into_iter().map(Step::Test).chain([step]));
            }
        }
        steps
    }
}

/// The text of each rule in what `nft --handle list` printed, by its table's family and name and its handle.
fn texts(listing: &str) -> HashMap<(&str, u64), &str> {
    let (mut table, mut found) = ("", HashMap::new());
    for (line, handle) in listing.lines().filter_map(|line| line.rsplit_once("# handle ")) {
        match line.strip_prefix("table ") {
            Some(header) => table = header.split(" {").next().unwrap_or_default(),
            None => found.extend(handle.trim().parse().ok().map(|handle| ((table, handle), line.trim()))),
        }
    }
    found
}

/// Older releases of nft name a chain's devices in the text alone.
fn listed_devices(listing: &str, table: &str, chain: &str) -> Vec<String> {
    let after = |start: String| move |line: &&str| !line.trim_start().starts_with(&start);
    let mut lines = listing
        .lines()
        .skip_while(after(format!("table {table} {{")))
        .skip_while(after(format!("chain {chain} {{")));
    let names = lines
        .find(|line| line.contains(" hook "))
        .and_then(|line| line.split_once(" device")?.1.rsplit_once(" priority "));
    let names = names
        .unwrap_or_default()
        .0
        .trim_start_matches('s')
        .split([' ', '=', '{', '}', ',', '"']);
    names.filter(|name| !name.is_empty()).map(str::to_owned).collect()
}

fn base(chain: &Json, listing: &str, table: &str) -> Option<Base> {
    let hook = Hook::named(chain["hook"].as_str()?)?;
    let devices = match items(&chain["dev"]) {
        [] if matches!(hook, Hook::Ingress | Hook::Egress) => listed_devices(listing, table, text(&chain["name"])),
        names => names.iter().map(|name| text(name).to_owned()).collect(),
    };
    Some(Base {
        hook,
        priority: chain["prio"].as_i64()?,
        is_nat: chain["type"] == "nat",
        drops: chain["policy"] == "drop",
        devices,
    })
}

/// Its statements stay text until they are read: as a tree, JSON takes twenty times its text's memory.
#[derive(Deserialize)]
struct PrintedRule<'a> {
    family: String,
    table: String,
    chain: String,
    handle: Option<u64>,
    comment: Option<String>,
    #[serde(borrow)]
    expr: Option<&'a RawValue>,
}

impl PrintedRule<'_> {
    /// A quick look at the text, so that most rules are parsed only once.
    fn may_name_a_set(&self) -> bool {
        self.expr.is_some_and(|expr| expr.get().contains("\"@"))
    }

    fn statements(&self) -> serde_json::Result<Vec<Json>> {
        self.expr
            .map_or(Ok(Vec::new()), |expr| serde_json::from_str(expr.get()))
    }
}

/// Every object that is no rule, and then the rules. kube-proxy's chains for single pods are left out.
fn objects(json: &str) -> serde_json::Result<(Vec<Json>, Vec<PrintedRule<'_>>)> {
    #[derive(Deserialize)]
    struct Printed<'a> {
        #[serde(borrow)]
        nftables: Vec<&'a RawValue>,
    }
    #[derive(Deserialize)]
    struct Object<'a> {
        #[serde(borrow)]
        rule: Option<PrintedRule<'a>>,
        chain: Option<PrintedChain>,
    }
    #[derive(Deserialize)]
    struct PrintedChain {
        table: String,
        name: String,
    }
    let (mut others, mut rules) = (Vec::new(), Vec::new());
    for object in serde_json::from_str::<Printed<'_>>(json)?.nftables {
        match serde_json::from_str(object.get())? {
            Object { rule: Some(rule), .. } if leads_to_a_pod(&rule.table, &rule.chain) => {}
            Object { chain: Some(chain), .. } if leads_to_a_pod(&chain.table, &chain.name) => {}
            Object { rule: Some(rule), .. } => rules.push(rule),
            _ => others.push(serde_json::from_str(object.get())?),
        }
    }
    Ok((others, rules))
}

/// `listing` is the same rules as text with handles. It may be empty for a table without ingress or egress chains.
pub fn tables(json: &str, listing: &str, origin: &Origin) -> Result<Vec<Table>> {
    const NOT_A_RULESET: &str = "nft printed something that is not a ruleset in JSON";
    let (objects, rules) = objects(json).context(NOT_A_RULESET)?;
    let objects: Vec<_> = objects.iter().filter_map(only_entry).collect();
    let (texts, mut tables) = (texts(listing), Vec::new());
    for (_, header) in objects.iter().filter(|(kind, _)| *kind == "table") {
        if items(&header["flags"]).iter().any(|flag| flag == "dormant") {
            continue;
        }
        let (family, name) = (text(&header["family"]), text(&header["name"]));
        let mut table = Table::new(Backend::Nftables, origin.clone(), family, name);
        let title = format!("{family} {name}");
        let parts = |kinds: &'static [&str]| {
            let own = objects
                .iter()
                .filter(|(_, body)| body["table"] == name && body["family"] == family);
            own.filter(move |(kind, _)| kinds.contains(kind)).map(|(_, body)| *body)
        };
        for chain in parts(&["chain"]) {
            let position = table.declare(text(&chain["name"]));
            table.chains[position].base = base(chain, listing, &title);
        }
        let rules = rules.iter().filter(|rule| rule.table == name && rule.family == family);
        let mut changing = HashSet::new();
        for rule in rules.clone().filter(|rule| rule.may_name_a_set()) {
            for statement in rule.statements().context(NOT_A_RULESET)? {
                let updated = statement["set"]["set"].as_str().or(statement["map"]["map"].as_str());
                changing.extend(updated.and_then(|set| set.strip_prefix('@')).map(str::to_owned));
            }
        }
        let sets = parts(&["set", "map"])
            .map(|set| (text(&set["name"]), &set["elem"]))
            .collect();
        let mut reader = Reader {
            table: &mut table,
            sets,
            changing,
        };
        for rule in rules {
            let steps = reader.steps(&rule.statements().context(NOT_A_RULESET)?);
            let shown = rule.handle.and_then(|handle| texts.get(&(title.as_str(), handle)));
            let position = reader.table.declare(&rule.chain);
            reader.table.chains[position].rules.push(Rule {
                text: shown.copied().unwrap_or_default().to_owned(),
                handle: rule.handle,
                comment: rule.comment.clone(),
                steps,
                is_ours: false,
            });
        }
        tables.push(table);
    }
    Ok(tables)
}
