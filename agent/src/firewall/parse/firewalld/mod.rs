//! The rules that firewalld will make of its permanent settings.

use std::cell::RefCell;

use anyhow::{Context, Result};
use joinwright_model::net::Family;
use joinwright_model::text_file::TextFile;
use roxmltree::{Document, Node};

use super::values;
use crate::firewall::rules::ranges::Ranges;
use crate::firewall::rules::ruleset::{
    Action, Backend, Base, Fate, Hook, ICMP, Key, Origin, Rule, Side, Step, Table, Test, Value, state,
};

/// Each of zones and policies is in the order of its file's name.
pub struct Settings<'a> {
    pub default_zone: String,
    pub zones: Vec<TextFile>,
    pub policies: Vec<TextFile>,
    /// Interfaces that NetworkManager has put in a zone, and that zone.
    pub bindings: Vec<(String, String)>,
    /// The XML of one of the `services` or `ipsets`.
    pub definition: &'a dyn Fn(&str, &str) -> Option<String>,
}

/// A zone or a policy.
struct Part<'a> {
    name: &'a str,
    path: &'a str,
    root: Node<'a, 'a>,
    /// Where each line of the file ends.
    line_ends: Vec<usize>,
}

struct Builder<'a> {
    settings: &'a Settings<'a>,
    zones: Vec<Part<'a>>,
    policies: Vec<Part<'a>>,
    table: RefCell<Table>,
}

const HOOKS: [(Hook, &str); 3] = [(Hook::Input, "IN"), (Hook::Forward, "FWD"), (Hook::Output, "OUT")];

fn children<'a>(node: Node<'a, 'a>, tag: &'a str) -> impl Iterator<Item = Node<'a, 'a>> {
    node.children().filter(move |child| child.has_tag_name(tag))
}

fn number(node: Node<'_, '_>, attribute: &str) -> Option<i32> {
    node.attribute(attribute)?.parse().ok()
}

fn rule(text: impl Into<String>, test: Test, action: Action) -> Rule {
    Rule {
        text: text.into(),
        steps: vec![Step::Test(test), Step::Do(action)],
        ..Rule::default()
    }
}

fn has_address(key: Key, texts: &[&str]) -> Test {
    let Some(spans) = texts
        .iter()
        .map(|text| values::addresses(text))
        .collect::<Option<Vec<_>>>()
    else {
        return Test::Unknown;
    };
    let of_family = |family: &Family| {
        let spans: Ranges = spans
            .iter()
            .filter(|(of, _)| of == family)
            .map(|(_, span)| *span)
            .collect();
        Test::All(vec![Test::family(*family), key.within(spans)])
    };
    Test::Any(Family::ALL.iter().map(of_family).collect())
}

fn target(name: &str) -> Action {
    match name {
        "ACCEPT" | "accept" => Action::Accept,
        "DROP" | "drop" => Action::End(Fate::Dropped),
        "CONTINUE" => Action::Continue,
        _ => Action::End(Fate::Rejected),
    }
}

impl Part<'_> {
    fn names(&self, tag: &str, name: &str) -> bool {
        self.root
            .children()
            .any(|child| child.has_tag_name(tag) && child.attribute("name") == Some(name))
    }

    fn place(&self, node: Node<'_, '_>) -> String {
        format!(
            "{}:{}",
            self.path,
            self.line_ends.partition_point(|end| *end < node.range().start) + 1
        )
    }
}

impl Builder<'_> {
    fn defined(&self, kind: &str, name: Option<&str>, test: impl FnOnce(Node<'_, '_>) -> Test) -> Test {
        let text = name
            .and_then(|name| (self.settings.definition)(kind, name))
            .unwrap_or_default();
        Document::parse(&text).map_or(Test::Unknown, |document| test(document.root_element()))
    }

    /// A `source` or `destination`.
    fn end(&self, key: Key, node: Node<'_, '_>) -> Test {
        let address = node.attribute("address");
        let test = match node
            .attribute("ipset")
            .or(address.and_then(|address| address.strip_prefix("ipset:")))
        {
            Some(set) => self.defined("ipsets", Some(set), |set| {
                has_address(
                    key,
                    &children(set, "entry")
                        .filter_map(|entry| Some(entry.text()?.trim()))
                        .collect::<Vec<_>>(),
                )
            }),
            None => address.map_or(Test::Unknown, |address| has_address(key, &[address])),
        };
        test.negated(
            node.attribute("invert")
                .is_some_and(|it| ["yes", "true"].contains(&it.to_lowercase().as_str())),
        )
    }

    /// What an element such as `port` or `service` stands for. `None` if it is no kind of traffic.
    fn traffic(&self, node: Node<'_, '_>, depth: usize) -> Option<Test> {
        let protocol = |attribute| {
            let number = node
                .attribute(attribute)
                .and_then(|name| values::number(name, values::PROTOCOLS));
            number.map_or(Test::Unknown, |number| Key::Protocol.is(number))
        };
        let port = |key: Key| {
            let span = node.attribute("port").and_then(|text| values::ports(text, '-'));
            Test::All(vec![
                protocol("protocol"),
                span.map_or(Test::Unknown, |(first, last)| key.within(Ranges::between(first, last))),
            ])
        };
        Some(match node.tag_name().name() {
            "port" | "forward-port" => port(Key::DestinationPort),
            "source-port" => port(Key::SourcePort),
            "protocol" => protocol("value"),
            "icmp-block" | "icmp-type" | "masquerade" | "tcp-mss-clamp" => Test::Always(false),
            "service" | "include" if depth > 8 => Test::Unknown,
            "service" | "include" => self.defined(
                "services",
                node.attribute("name").or(node.attribute("service")),
                |service| {
                    let to: Vec<_> = children(service, "destination")
                        .flat_map(|to| to.attributes())
                        .map(|it| it.value())
                        .collect();
                    Test::All(vec![
                        if to.is_empty() {
                            Test::Always(true)
                        } else {
                            has_address(Key::Destination, &to)
                        },
                        Test::Any(
                            service
                                .children()
                                .filter_map(|part| self.traffic(part, depth + 1))
                                .collect(),
                        ),
                    ])
                },
            ),
            _ => return None,
        })
    }

    /// With its place in the order of the zone's rules.
    fn rich_rule(&self, part: &Part<'_>, node: Node<'_, '_>) -> Option<((i32, u8), Rule)> {
        let verdict = node
            .children()
            .find(|child| ["accept", "drop", "reject", "forward-port"].contains(&child.tag_name().name()))?;
        let action = if verdict.has_tag_name("forward-port") {
            Action::End(Fate::Diverted)
        } else {
            target(verdict.tag_name().name())
        };
        let family = node
            .attribute("family")
            .and_then(|name| name.parse().ok())
            .map(Test::family);
        let ends = [("source", Key::Source), ("destination", Key::Destination)];
        let tests = (family.into_iter())
            .chain(
                ends.into_iter()
                    .flat_map(|(tag, key)| children(node, tag).map(move |end| self.end(key, end))),
            )
            .chain(node.children().filter_map(|child| self.traffic(child, 0)))
            .chain(children(verdict, "limit").map(|_| Test::Unknown));
        let order = (
            number(node, "priority").unwrap_or(0),
            u8::from(action == Action::Accept),
        );
        Some((
            order,
            rule(
                format!("the rich rule at {}", part.place(node)),
                Test::All(tests.collect()),
                action,
            ),
        ))
    }

    fn own_rules(&self, part: &Part<'_>) -> Vec<Rule> {
        let entry = |node: Node<'_, '_>| match node.tag_name().name() {
            "rule" => self.rich_rule(part, node),
            "forward-port" => Some((
                (i32::MIN, 0),
                rule(part.place(node), self.traffic(node, 0)?, Action::End(Fate::Diverted)),
            )),
            _ => Some(((0, 1), rule(part.place(node), self.traffic(node, 0)?, Action::Accept))),
        };
        let mut rules: Vec<_> = part.root.children().filter_map(entry).collect();
        rules.sort_by_key(|(order, _)| *order);
        rules.into_iter().map(|(_, rule)| rule).collect()
    }

    /// Which packets belong to which zone, in the order in which firewalld asks. Each is a test and a zone's position.
    fn dispatch(&self, side: Side) -> Vec<(Test, usize)> {
        let (key, priority) = if side == Side::In {
            (Key::Source, "ingress-priority")
        } else {
            (Key::Destination, "egress-priority")
        };
        let mut entries = Vec::new();
        for (at, zone) in self.zones.iter().enumerate() {
            let priority = number(zone.root, priority).unwrap_or(0);
            for source in children(zone.root, "source") {
                entries.push(((priority, 0), (self.end(key, source), at)));
            }
            let is_unlisted = |name: &str| self.zones.iter().all(|zone| !zone.names("interface", name));
            let bound = self
                .settings
                .bindings
                .iter()
                .filter(|(name, to)| to == zone.name && is_unlisted(name));
            let listed = children(zone.root, "interface").filter_map(|interface| interface.attribute("name"));
            for name in listed.chain(bound.map(|(name, _)| name.as_str())) {
                entries.push(((priority, 1), (Test::interface(side, &name.replace('*', "+"), '+'), at)));
            }
        }
        entries.sort_by_key(|(order, _)| *order);
        entries.into_iter().map(|(_, entry)| entry).collect()
    }

    fn leaves_for(&self, policy: &Part<'_>) -> Test {
        if policy.names("egress-zone", "ANY") {
            return Test::Always(true);
        }
        let otherwise = Test::Always(policy.names("egress-zone", &self.settings.default_zone));
        self.dispatch(Side::Out)
            .into_iter()
            .rfold(otherwise, |later, (test, zone)| {
                if policy.names("egress-zone", self.zones[zone].name) {
                    Test::Any(vec![test, later])
                } else {
                    Test::All(vec![test.negated(true), later])
                }
            })
    }

    fn add(&self, name: &str, rules: Vec<Rule>) -> usize {
        let mut table = self.table.borrow_mut();
        let position = table.declare(name);
        table.chains[position].rules = rules;
        position
    }

    /// A jump to each policy that covers traffic from `zone`, or from the host, at this hook.
    fn policy_jumps(&self, hook: Hook, tag: &str, zone: Option<&str>) -> Vec<(i32, Rule)> {
        let covers = |policy: &&Part<'_>| {
            let from = |name| policy.names("ingress-zone", name);
            zone.map_or(from("HOST"), |zone| from("ANY") || from(zone))
                && policy.names("egress-zone", "HOST") == (hook == Hook::Input)
                && children(policy.root, "disable").next().is_none()
        };
        let jump = |policy: &Part<'_>| {
            let mut rules = self.own_rules(policy);
            let action = target(policy.root.attribute("target").unwrap_or("CONTINUE"));
            rules.push(rule(
                format!("the target in {}", policy.path),
                Test::Always(true),
                action,
            ));
            let chain = self.add(&format!("filter_{tag}_policy_{}", policy.name), rules);
            let test = if hook == Hook::Input {
                Test::Always(true)
            } else {
                self.leaves_for(policy)
            };
            (
                number(policy.root, "priority").unwrap_or(-1),
                rule("", test, Action::Jump(chain)),
            )
        };
        let mut jumps: Vec<_> = self.policies.iter().filter(covers).map(jump).collect();
        jumps.sort_by_key(|(priority, _)| *priority);
        jumps
    }

    fn zone_chain(&self, hook: Hook, tag: &str, at: usize) -> usize {
        let zone = &self.zones[at];
        if let Some(made) = self.table.borrow().position(&format!("filter_{tag}_{}", zone.name)) {
            return made;
        }
        let own = match hook {
            Hook::Input => self.own_rules(zone),
            _ if children(zone.root, "forward").next().is_none() => Vec::new(),
            _ => {
                let within = self.dispatch(Side::Out).into_iter().filter(|(_, zone)| *zone == at);
                within.map(|(test, _)| rule("", test, Action::Accept)).collect()
            }
        };
        let own = self.add(&format!("filter_{tag}_{}_allow", zone.name), own);
        let mut rules = self.policy_jumps(hook, tag, Some(zone.name));
        rules.push((0, rule("", Test::Always(true), Action::Jump(own))));
        rules.sort_by_key(|(priority, _)| *priority);
        let zone_target = zone.root.attribute("target").unwrap_or("default");
        if hook == Hook::Input && zone_target == "default" {
            rules.push((0, rule("", Key::Protocol.is(ICMP), Action::Accept)));
        }
        let otherwise = target(zone_target);
        let last = rule(
            format!("nothing in {} allows it", zone.path),
            Test::Always(true),
            otherwise,
        );
        self.add(
            &format!("filter_{tag}_{}", zone.name),
            rules.into_iter().map(|(_, rule)| rule).chain([last]).collect(),
        )
    }

    fn base_chain(&self, hook: Hook, tag: &str, default_zone: usize) {
        let loopback = Test::interface(if hook == Hook::Output { Side::Out } else { Side::In }, "lo", '+');
        let always = [
            Value::Of(Key::State).has_any_bit_of(state::ESTABLISHED),
            Key::IsTranslated.is(true),
            loopback,
        ];
        let mut rules = vec![rule("", Test::Any(always.into()), Action::Accept)];
        if hook == Hook::Output {
            rules.extend(self.policy_jumps(hook, tag, None).into_iter().map(|(_, rule)| rule));
        } else {
            let entries = self
                .dispatch(Side::In)
                .into_iter()
                .chain([(Test::Always(true), default_zone)]);
            rules.extend(entries.map(|(test, zone)| rule("", test, Action::Goto(self.zone_chain(hook, tag, zone)))));
        }
        let mut table = self.table.borrow_mut();
        let position = table.declare(&format!("{hook:?}").to_uppercase());
        let chain = &mut table.chains[position];
        rules.splice(1..1, std::mem::take(&mut chain.rules));
        chain.rules = rules;
        chain.base = Some(Base {
            hook,
            priority: 10,
            is_nat: false,
            drops: false,
            devices: Vec::new(),
        });
    }
}

fn parse(file: &TextFile) -> Result<Document<'_>> {
    Document::parse(&file.text).with_context(|| format!("firewalld cannot read {}", file.path))
}

fn parts<'a>(files: &'a [TextFile], documents: &'a [Document<'a>]) -> Vec<Part<'a>> {
    let name = |file: &'a TextFile| {
        file.path
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .trim_end_matches(".xml")
    };
    files
        .iter()
        .zip(documents)
        .map(|(file, it)| Part {
            name: name(file),
            path: &file.path,
            root: it.root_element(),
            line_ends: file.text.match_indices('\n').map(|(at, _)| at).collect(),
        })
        .collect()
}

/// With the iptables backend the zones share a table with the direct rules, and come after them. Pass that as `shared`.
pub fn table(settings: &Settings<'_>, shared: Option<Table>) -> Result<Table> {
    let zones: Vec<_> = settings.zones.iter().map(parse).collect::<Result<_>>()?;
    let policies: Vec<_> = settings.policies.iter().map(parse).collect::<Result<_>>()?;
    let builder = Builder {
        settings,
        zones: parts(&settings.zones, &zones),
        policies: parts(&settings.policies, &policies),
        table: shared
            .unwrap_or(Table::new(
                Backend::Nftables,
                Origin::FirewalldFiles,
                "inet",
                "firewalld",
            ))
            .into(),
    };
    let default = builder.zones.iter().position(|zone| zone.name == settings.default_zone);
    let default = default.with_context(|| format!("firewalld has no zone {}, its default", settings.default_zone))?;
    HOOKS
        .iter()
        .for_each(|(hook, tag)| builder.base_chain(*hook, tag, default));
    Ok(builder.table.into_inner())
}

/// direct.xml's chains and rules for one family, in `iptables-restore` form.
pub fn direct_rules(file: &TextFile, family: Family) -> Result<String> {
    let document = parse(file)?;
    let of_family = |node: &Node<'_, '_>| node.attribute("ipv").and_then(|name| name.parse().ok()) == Some(family);
    let mut nodes: Vec<_> = document.root_element().children().filter(of_family).collect();
    nodes.sort_by_key(|node| (!node.has_tag_name("chain"), number(*node, "priority")));
    let lines = |node: Node<'_, '_>| {
        let (table, text) = (
            node.attribute("table").unwrap_or("filter"),
            node.text().unwrap_or_default().trim(),
        );
        let chain = node.attribute("chain").unwrap_or_default().trim_end_matches("_direct");
        match node.tag_name().name() {
            "chain" => format!("*{table}\n-N {chain}\n"),
            "rule" => format!("*{table}\n-A {chain} {text}\n"),
            // A passthrough is a whole command line.
            _ => match text
                .split_once("-t ")
                .or(text.split_once("--table "))
                .filter(|(head, _)| head.is_empty() || head.ends_with(' '))
            {
                Some((head, tail)) => {
                    let (table, rest) = tail.split_once(' ').unwrap_or((tail, ""));
                    format!("*{table}\n{head}{rest}\n")
                }
                None => format!("*filter\n{text}\n"),
            },
        }
    };
    Ok(nodes.into_iter().map(lines).collect())
}
