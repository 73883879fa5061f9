//! ufw: the iptables rules that it loads at boot, and its own words for them.

use std::fmt::Write;

use joinwright_model::net::Family;
use joinwright_model::systemd::words;

use super::iptables::settings;
use crate::firewall::rules::flow::Direction;
use crate::firewall::rules::ruleset::Table;

pub const WAYS: [&str; 3] = ["input", "output", "forward"];

/// What the names of its chains end with.
pub fn way(way: Direction) -> &'static str {
    match way {
        Direction::In | Direction::Loopback => "input",
        Direction::Out => "output",
        Direction::Forward => "forward",
    }
}

/// What the names of its chains start with.
pub fn stem(family: Family) -> &'static str {
    if family == Family::V4 { "ufw" } else { "ufw6" }
}

/// The path of `before`, `after` or `user` rules.
pub fn path(part: &str, family: Family) -> String {
    format!("/etc/ufw/{part}{}.rules", if family == Family::V4 { "" } else { "6" })
}

/// Once disabled, it leaves some empty chains behind, and these are not among them.
pub fn runs(table: &Table) -> bool {
    table
        .position("ufw-user-input")
        .or(table.position("ufw6-user-input"))
        .is_some()
}

/// In `iptables-restore` form. `policies` follow `WAYS`; `files` are the before, after and user rules.
pub fn boot_rules(family: Family, policies: &[String; 3], files: &[String; 3]) -> String {
    let ufw = stem(family);
    let (mut frame, mut end) = (
        format!("*filter\n:{ufw}-logging-deny -\n:{ufw}-logging-allow -\n"),
        String::new(),
    );
    for (way, policy) in WAYS.iter().zip(policies) {
        let hook = way.to_uppercase();
        let _ = writeln!(frame, ":{ufw}-user-{way} -\n-A {ufw}-skip-to-policy-{way} -j {policy}");
        for part in ["before", "after", "reject"] {
            let _ = writeln!(frame, ":{ufw}-{part}-{way} -\n-A {hook} -j {ufw}-{part}-{way}");
        }
        let _ = writeln!(end, "-A {ufw}-before-{way} -j {ufw}-user-{way}");
        let _ = match policy.as_str() {
            "REJECT" => writeln!(end, "-A {ufw}-reject-{way} -j REJECT"),
            _ => writeln!(end, "-P {hook} {policy}"),
        };
    }
    format!("{frame}{}\n*filter\n{end}", files.join("\n"))
}

/// With `IPV6=no`, ufw shuts IPv6 off.
pub const WITHOUT_IPV6: &str =
    "*filter\n:INPUT DROP\n:FORWARD DROP\n:OUTPUT DROP\n-A INPUT -i lo -j ACCEPT\n-A OUTPUT -o lo -j ACCEPT\n";

/// `rule` is the iptables rule in `chain`, which was reached from `base`; `None` is the policy.
pub fn in_its_words(base: &str, chain: &str, rule: Option<&str>) -> String {
    let (traffic, route, out) = match base {
        "INPUT" => ("incoming", "", ""),
        "OUTPUT" => ("outgoing", "", " out"),
        _ => ("routed", "route ", ""),
    };
    let part = chain.split_once('-').unwrap_or_default().1;
    let Some(rule) = rule.filter(|_| !part.starts_with("skip-to-policy") && !part.starts_with("reject")) else {
        return format!("ufw's default policy for {traffic} traffic");
    };
    if part == "user-limit" {
        return "a ufw `limit` rule".to_owned();
    }
    if !part.starts_with("user-") {
        let file = if part.starts_with("after") { "after" } else { "before" };
        return format!(
            "ufw's {}",
            path(
                file,
                if chain.starts_with("ufw6") {
                    Family::V6
                } else {
                    Family::V4
                }
            )
        );
    }
    let words = words(rule);
    let settings = settings(&words);
    let value = |name: &str| {
        settings
            .iter()
            .find(|setting| setting.name == name)?
            .values
            .first()
            .copied()
    };
    let address = |name| value(name).map_or("any", |net| net.trim_end_matches("/32").trim_end_matches("/128"));
    let after = |lead: &str, name| value(name).map(|value| format!("{lead}{value}")).unwrap_or_default();
    let action = if value("-j") == Some("REJECT") {
        "reject"
    } else {
        "deny"
    };
    let interfaces = after(" in on ", "-i") + &value("-o").map_or(out.to_owned(), |name| format!(" out on {name}"));
    let traffic = match (address("-s"), value("--sport"), address("-d"), value("--dport")) {
        ("any", None, "any", Some(port)) if value("-i").is_none() => format!("{port}{}", after("/", "-p")),
        (from, _, to, _) => {
            format!(
                "from {from}{} to {to}{}{}",
                after(" port ", "--sport"),
                after(" port ", "--dport"),
                after(" proto ", "-p")
            )
        }
    };
    format!("ufw rule `{route}{action}{interfaces} {traffic}`")
}
