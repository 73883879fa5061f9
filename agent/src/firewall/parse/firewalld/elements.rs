//! Turns the elements of a firewalld zone or policy, such as `<port>`, `<service>` and `<rule>`, into rules.

use joinwright_model::net::Family;
use roxmltree::{Document, Node};

use super::config::{PermanentConfig, ZoneOrPolicy, children, number_attribute};
use crate::firewall::parse::values::{PROTOCOLS, parse_addresses, parse_number_or_name, parse_ports};
use crate::firewall::rules::condition::{Condition, PacketField};
use crate::firewall::rules::ranges::Ranges;
use crate::firewall::rules::ruleset::{Action, Rule, Statement, StopReason};

/// How deep services may include other services. The limit stops a loop of includes.
const MAX_INCLUDE_DEPTH: usize = 8;
/// The include depth of an element that is in a zone or a policy, not in a service.
const TOP_LEVEL: usize = 0;
/// The elements of a rich rule that decide what happens to a packet.
const ACTION_TAGS: &[&str] = &["accept", "drop", "reject", "forward-port"];

/// A rule, with the priority that places it among others. The lowest comes first.
pub struct PrioritisedRule {
    pub priority: i32,
    pub rule: Rule,
}

/// A rule with one condition and one action. Messages quote `text` if the rule stops a packet.
pub fn new_rule(text: impl Into<String>, condition: Condition, action: Action) -> Rule {
    Rule {
        text: text.into(),
        statements: vec![Statement::Match(condition), Statement::Verdict(action)],
        ..Rule::default()
    }
}

/// A rule with no text for messages to quote. It is for rules that only accept or jump.
pub fn rule_without_text(condition: Condition, action: Action) -> Rule {
    new_rule(String::new(), condition, action)
}

/// Parses the target of a zone or a policy, or the action of a rich rule. A zone's target `default` rejects.
pub fn parse_action(name: &str) -> Action {
    match name {
        "ACCEPT" | "accept" => Action::Accept,
        "DROP" | "drop" => Action::Stop(StopReason::Dropped),
        "CONTINUE" => Action::Continue,
        _ => Action::Stop(StopReason::Rejected),
    }
}

/// The rules that the elements of a zone or a policy stand for, in the order in which firewalld runs them.
pub fn parse_rules(config: &PermanentConfig<'_>, file: &ZoneOrPolicy<'_>) -> Vec<Rule> {
    let elements = file.root().children();
    let mut rules: Vec<_> = elements
        .filter_map(|element| parse_element(config, file, element))
        .collect();
    // At the same priority, rules that deny come before those that accept.
    rules.sort_by_key(|entry| (entry.priority, entry.rule.sole_action() == Some(Action::Accept)));
    rules.into_iter().map(|entry| entry.rule).collect()
}

/// Parses one child of a zone or a policy. Returns `None` if it is not a rule about packets, such as `<description>`.
fn parse_element(
    config: &PermanentConfig<'_>,
    file: &ZoneOrPolicy<'_>,
    element: Node<'_, '_>,
) -> Option<PrioritisedRule> {
    if element.has_tag_name("rule") {
        return parse_rich_rule(config, file, element);
    }
    let traffic = match_traffic(config, element, TOP_LEVEL)?;
    let text = file.location_of(element);
    if element.has_tag_name("forward-port") {
        // A port is forwarded before any filtering.
        return Some(PrioritisedRule {
            priority: i32::MIN,
            rule: new_rule(text, traffic, Action::Stop(StopReason::Diverted)),
        });
    }
    Some(PrioritisedRule {
        priority: 0,
        rule: new_rule(text, traffic, Action::Accept),
    })
}

/// Parses a `<rule>`. Returns `None` if it has no action, such as a rule that only logs.
fn parse_rich_rule(
    config: &PermanentConfig<'_>,
    file: &ZoneOrPolicy<'_>,
    element: Node<'_, '_>,
) -> Option<PrioritisedRule> {
    let action_element = element
        .children()
        .find(|child| ACTION_TAGS.contains(&child.tag_name().name()))?;

    let mut conditions = Vec::new();
    if let Some(family) = element.attribute("family").and_then(|name| name.parse().ok()) {
        conditions.push(Condition::is_family(family));
    }
    for source in children(element, "source") {
        conditions.push(match_address_element(config, PacketField::Source, source));
    }
    for destination in children(element, "destination") {
        conditions.push(match_address_element(config, PacketField::Destination, destination));
    }
    conditions.extend(
        element
            .children()
            .filter_map(|child| match_traffic(config, child, TOP_LEVEL)),
    );
    // Whether a packet is within a rate limit is not known.
    for _limit in children(action_element, "limit") {
        conditions.push(Condition::Unknown);
    }

    let text = format!("the rich rule at {}", file.location_of(element));
    let action = match action_element.tag_name().name() {
        "forward-port" => Action::Stop(StopReason::Diverted),
        name => parse_action(name),
    };
    Some(PrioritisedRule {
        priority: number_attribute(element, "priority").unwrap_or(0),
        rule: new_rule(text, Condition::All(conditions), action),
    })
}

/// Matches the packets whose `field` has an address that a `<source>` or `<destination>` element names.
pub fn match_address_element(config: &PermanentConfig<'_>, field: PacketField, element: Node<'_, '_>) -> Condition {
    let address = element.attribute("address");
    let ipset_in_address = address.and_then(|address| address.strip_prefix("ipset:"));
    let condition = if let Some(ipset) = element.attribute("ipset").or(ipset_in_address) {
        match_ipset(config, field, ipset).unwrap_or(Condition::Unknown)
    } else if let Some(address) = address {
        match_addresses(field, &[address])
    } else {
        Condition::Unknown
    };

    let invert = element.attribute("invert").unwrap_or_default().to_lowercase();
    condition.negated_if(invert == "yes" || invert == "true")
}

/// Matches the packets whose `field` is in the ipset `name`. Returns `None` if its file is missing or malformed.
fn match_ipset(config: &PermanentConfig<'_>, field: PacketField, name: &str) -> Option<Condition> {
    let xml = (config.read_definition)("ipsets", name)?;
    let document = Document::parse(&xml).ok()?;
    let entries = children(document.root_element(), "entry");
    let addresses: Vec<_> = entries.filter_map(|entry| entry.text()).map(str::trim).collect();
    Some(match_addresses(field, &addresses))
}

/// Matches the packets whose `field` is in one of `texts`, which are addresses or subnets of either family.
fn match_addresses(field: PacketField, texts: &[&str]) -> Condition {
    let parsed: Option<Vec<_>> = texts.iter().map(|text| parse_addresses(text)).collect();
    let Some(address_ranges) = parsed else {
        return Condition::Unknown;
    };

    let mut by_family = Vec::new();
    for &family in Family::ALL {
        let of_family = address_ranges.iter().filter(|range| range.family == family);
        let addresses: Ranges = of_family.map(|range| range.span).collect();
        by_family.push(Condition::All(vec![
            Condition::is_family(family),
            field.within(addresses),
        ]));
    }
    Condition::Any(by_family)
}

/// Matches the traffic that an element such as `<port>` or `<service>` names. Returns `None` for any other element.
/// `depth` is the number of nested services that led to `element`.
fn match_traffic(config: &PermanentConfig<'_>, element: Node<'_, '_>, depth: usize) -> Option<Condition> {
    Some(match element.tag_name().name() {
        "port" | "forward-port" => match_port(PacketField::DestinationPort, element),
        "source-port" => match_port(PacketField::SourcePort, element),
        "protocol" => match_protocol(element.attribute("value")),
        // These neither accept nor block any of the packets that the agent evaluates.
        "icmp-block" | "icmp-type" | "masquerade" | "tcp-mss-clamp" => Condition::Always(false),
        "service" | "include" => match_service(config, element, depth).unwrap_or(Condition::Unknown),
        _ => return None,
    })
}

fn match_protocol(name: Option<&str>) -> Condition {
    match name.and_then(|name| parse_number_or_name(name, PROTOCOLS)) {
        Some(number) => PacketField::Protocol.equals(number),
        None => Condition::Unknown,
    }
}

fn match_port(field: PacketField, element: Node<'_, '_>) -> Condition {
    let has_port = match element.attribute("port").and_then(|text| parse_ports(text, '-')) {
        Some((first, last)) => field.within(Ranges::between(first, last)),
        None => Condition::Unknown,
    };
    Condition::All(vec![match_protocol(element.attribute("protocol")), has_port])
}

/// Matches the service that `reference` names. Returns `None` if its file is missing, malformed or included too deep.
fn match_service(config: &PermanentConfig<'_>, reference: Node<'_, '_>, depth: usize) -> Option<Condition> {
    if depth > MAX_INCLUDE_DEPTH {
        return None;
    }
    let name = reference.attribute("name").or(reference.attribute("service"))?;
    let xml = (config.read_definition)("services", name)?;
    let document = Document::parse(&xml).ok()?;
    let service = document.root_element();

    // A `<destination>` has one attribute for each family.
    let destinations: Vec<_> = children(service, "destination")
        .flat_map(|destination| destination.attributes())
        .map(|attribute| attribute.value())
        .collect();
    let has_destination = if destinations.is_empty() {
        Condition::Always(true)
    } else {
        match_addresses(PacketField::Destination, &destinations)
    };
    let traffic = service
        .children()
        .filter_map(|child| match_traffic(config, child, depth + 1));
    Some(Condition::All(vec![has_destination, Condition::Any(traffic.collect())]))
}
