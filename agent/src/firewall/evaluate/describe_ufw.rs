//! Describes an iptables rule that ufw made, in terms that the administrator would recognise: a ufw command, a default
//! policy or one of ufw's files.

use joinwright_model::net::Family;
use joinwright_model::systemd::split_words;

use crate::firewall::parse::iptables::options::{RuleOption, find_option, parse_options};
use crate::firewall::parse::ufw;

/// Describes a rule of ufw's in `chain`.
///
/// `rule` is the rule's iptables text, or `None` for the chain's policy. `base_chain` is the built-in chain, such as
/// `INPUT`, through which the packets came.
pub fn describe_ufw_rule(base_chain: &str, chain: &str, rule: Option<&str>) -> String {
    let Some(rule) = rule else {
        return describe_default_policy(base_chain);
    };
    // The chains have names such as `ufw-user-input` and `ufw6-before-output`.
    let (_, purpose) = chain.split_once('-').unwrap_or_default();
    if purpose.starts_with("skip-to-policy") || purpose.starts_with("reject") {
        return describe_default_policy(base_chain);
    }
    if purpose == "user-limit" {
        return "a ufw `limit` rule".to_owned();
    }
    if purpose.starts_with("user-") {
        return format!("ufw rule `{}`", to_ufw_command(base_chain, rule));
    }

    let file = if purpose.starts_with("after") {
        "after"
    } else {
        "before"
    };
    let family = if chain.starts_with("ufw6") {
        Family::V6
    } else {
        Family::V4
    };
    format!("ufw's {}", ufw::rules_path(file, family))
}

fn describe_default_policy(base_chain: &str) -> String {
    let traffic = match base_chain {
        "INPUT" => "incoming",
        "OUTPUT" => "outgoing",
        _ => "routed",
    };
    format!("ufw's default policy for {traffic} traffic")
}

/// Translates an iptables rule that drops or rejects back into ufw's arguments, such as `deny 8472/udp`.
fn to_ufw_command(base_chain: &str, rule: &str) -> String {
    let words = split_words(rule);
    let options = parse_options(&words);

    let mut command = Vec::new();
    if base_chain != "INPUT" && base_chain != "OUTPUT" {
        command.push("route");
    }
    let rejects = option_value(&options, "-j") == Some("REJECT");
    command.push(if rejects { "reject" } else { "deny" });
    if let Some(interface) = option_value(&options, "-i") {
        command.extend(["in on", interface]);
    }
    if let Some(interface) = option_value(&options, "-o") {
        command.extend(["out on", interface]);
    } else if base_chain == "OUTPUT" {
        command.push("out");
    }
    format!("{} {}", command.join(" "), describe_traffic(&options))
}

/// The rule's addresses, ports and protocol, in ufw's syntax.
fn describe_traffic(options: &[RuleOption<'_>]) -> String {
    let source = address_or_any(options, "-s");
    let destination = address_or_any(options, "-d");
    let source_port = option_value(options, "--sport");
    let destination_port = option_value(options, "--dport");
    let protocol = option_value(options, "-p");

    // ufw has a short form for a rule that only names a port.
    let is_from_anywhere = source == "any" && source_port.is_none() && option_value(options, "-i").is_none();
    if is_from_anywhere
        && destination == "any"
        && let Some(port) = destination_port
    {
        return match protocol {
            Some(protocol) => format!("{port}/{protocol}"),
            None => port.to_owned(),
        };
    }

    let mut words = vec!["from", source];
    if let Some(port) = source_port {
        words.extend(["port", port]);
    }
    words.extend(["to", destination]);
    if let Some(port) = destination_port {
        words.extend(["port", port]);
    }
    if let Some(protocol) = protocol {
        words.extend(["proto", protocol]);
    }
    words.join(" ")
}

fn option_value<'a>(options: &[RuleOption<'a>], name: &str) -> Option<&'a str> {
    find_option(options, name)?.values.first().copied()
}

/// The address or subnet that the option `name` gives, or `any` if the rule lacks that option. A single address loses
/// its prefix length.
fn address_or_any<'a>(options: &[RuleOption<'a>], name: &str) -> &'a str {
    match option_value(options, name) {
        Some(subnet) => subnet.trim_end_matches("/32").trim_end_matches("/128"),
        None => "any",
    }
}
