//! The names of ufw's chains and files, and the iptables rules that it loads from those files at boot.

use joinwright_model::net::Family;

use crate::firewall::rules::flow::Direction;
use crate::firewall::rules::ruleset::Table;

/// The directions for which ufw has chains and a default policy. They are the last word in those chains' names.
pub const DIRECTIONS: [&str; 3] = ["input", "output", "forward"];

/// The rules, in `iptables-restore` form, with which ufw shuts IPv6 off when it has `IPV6=no`.
pub const RULES_WITH_IPV6_OFF: &str =
    "*filter\n:INPUT DROP\n:FORWARD DROP\n:OUTPUT DROP\n-A INPUT -i lo -j ACCEPT\n-A OUTPUT -o lo -j ACCEPT\n";

/// How the names of ufw's chains for `family` start.
pub fn chain_prefix(family: Family) -> &'static str {
    if family == Family::V4 { "ufw" } else { "ufw6" }
}

/// How the names of ufw's chains for `direction` end.
pub fn chain_suffix(direction: Direction) -> &'static str {
    match direction {
        Direction::In | Direction::Loopback => "input",
        Direction::Out => "output",
        Direction::Forward => "forward",
    }
}

/// The path of one of ufw's files of rules. `name` is `before`, `after` or `user`.
pub fn rules_path(name: &str, family: Family) -> String {
    let suffix = if family == Family::V4 { "" } else { "6" };
    format!("/etc/ufw/{name}{suffix}.rules")
}

/// Whether an enabled ufw has its rules in `table`. A disabled ufw leaves some empty chains behind, but not these.
pub fn is_enabled_in(table: &Table) -> bool {
    table.chain_index("ufw-user-input").is_some() || table.chain_index("ufw6-user-input").is_some()
}

/// The rules that ufw loads at boot, in `iptables-restore` form.
///
/// `policies` are the default policies, in the order of `DIRECTIONS`. `files` are the texts of `before.rules`,
/// `after.rules` and `user.rules`, in that order.
pub fn boot_rules(family: Family, policies: &[String; 3], files: &[String; 3]) -> String {
    let prefix = chain_prefix(family);
    // ufw adds its own chains and jumps around the rules from its files.
    let mut preamble = format!("*filter\n:{prefix}-logging-deny -\n:{prefix}-logging-allow -\n");
    let mut postamble = "*filter\n".to_owned();
    for (direction, policy) in DIRECTIONS.iter().zip(policies) {
        let built_in_chain = direction.to_uppercase();
        preamble += &format!(":{prefix}-user-{direction} -\n");
        preamble += &format!("-A {prefix}-skip-to-policy-{direction} -j {policy}\n");
        for purpose in ["before", "after", "reject"] {
            let chain = format!("{prefix}-{purpose}-{direction}");
            preamble += &format!(":{chain} -\n-A {built_in_chain} -j {chain}\n");
        }

        postamble += &format!("-A {prefix}-before-{direction} -j {prefix}-user-{direction}\n");
        // A chain's policy cannot be REJECT, so that takes a rule.
        if policy == "REJECT" {
            postamble += &format!("-A {prefix}-reject-{direction} -j REJECT\n");
        } else {
            postamble += &format!("-P {built_in_chain} {policy}\n");
        }
    }
    format!("{preamble}{}\n{postamble}", files.join("\n"))
}
