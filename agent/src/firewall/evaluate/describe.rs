//! Describes a rule for messages, in the terms of the program that the administrator manages it with.

use super::describe_ufw::describe_ufw_rule;
use super::firewalld_chains::{policy_name, zone_name};
use super::flow_result::BlockedPackets;
use crate::firewall::parse::ufw;
use crate::firewall::rules::rule_ref::RuleRef;
use crate::firewall::rules::ruleset::{Backend, Chain, Ruleset, StopReason, Table, TableOrigin};

/// How many characters of a rule are quoted. A rule can hold a long set.
const MAX_QUOTED_CHARACTERS: usize = 200;

/// The program that manages a rule.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FirewallManager<'a> {
    Firewalld {
        /// `None` if the rule belongs to a policy, or is one of firewalld's built-in rules.
        zone: Option<&'a str>,
    },
    Ufw,
    /// The rule was made with nft or iptables directly.
    Unmanaged,
}

impl Ruleset {
    /// The program that manages the rule which stops these packets.
    pub fn manager_of_blocking_rule(&self, blocked: &BlockedPackets) -> FirewallManager<'_> {
        let table = &self.tables[blocked.blocked_by.table];
        let chain_name = &table.chains[blocked.blocked_by.chain].name;

        let zone = blocked.zone_chain.and_then(|zone_chain| zone_name(table, zone_chain));
        if table.name == "firewalld" || zone.is_some() {
            let is_in_policy = chain_name.contains("_policy_");
            return FirewallManager::Firewalld {
                zone: if is_in_policy { None } else { zone },
            };
        }

        // ufw also sets the policies of the built-in chains.
        let is_chain_policy = blocked.blocked_by.rule.is_none();
        let may_be_from_ufw = chain_name.starts_with("ufw") || is_chain_policy;
        if may_be_from_ufw && ufw::is_enabled_in(table) && !matches!(table.origin, TableOrigin::File(_)) {
            return FirewallManager::Ufw;
        }
        FirewallManager::Unmanaged
    }

    /// Names the table, the chain and the rule, as in "nftables table inet filter, chain input, policy drop".
    pub fn describe_rule(&self, rule_ref: RuleRef) -> String {
        let table = &self.tables[rule_ref.table];
        let chain = &table.chains[rule_ref.chain];
        let chain_text = describe_chain(table, chain);
        let rule_text = match rule_ref.rule {
            Some(index) => describe_rule_in_chain(table, chain, index),
            None => "policy drop".to_owned(),
        };
        match &table.origin {
            TableOrigin::File(path) => format!("{chain_text}, {rule_text}, from {path}"),
            _ => format!("{chain_text}, {rule_text}"),
        }
    }

    /// Says how and by what packets are stopped, as in "rejected by firewalld zone public (nftables table ...)".
    pub fn describe_how_blocked(&self, blocked: &BlockedPackets) -> String {
        let verb = match blocked.reason {
            StopReason::Dropped => "dropped",
            StopReason::Rejected => "rejected",
            StopReason::Diverted => "diverted",
        };
        let rule = self.describe_rule(blocked.blocked_by);
        match self.describe_in_managers_terms(blocked) {
            Some(setting) => format!("{verb} by {setting} ({rule})"),
            None => format!("{verb} by {rule}"),
        }
    }

    /// Names the firewalld zone or policy, or the ufw setting, that stops these packets. `None` if neither program
    /// manages the rule.
    fn describe_in_managers_terms(&self, blocked: &BlockedPackets) -> Option<String> {
        let table = &self.tables[blocked.blocked_by.table];
        let chain = &table.chains[blocked.blocked_by.chain];
        match self.manager_of_blocking_rule(blocked) {
            FirewallManager::Firewalld { zone: Some(zone) } => Some(format!("firewalld zone {zone}")),
            FirewallManager::Firewalld { zone: None } => match policy_name(&chain.name) {
                Some(policy) => Some(format!("firewalld policy {policy}")),
                None => Some("firewalld".to_owned()),
            },
            FirewallManager::Ufw => {
                let rule_text = blocked.blocked_by.rule.map(|index| chain.rules[index].text.as_str());
                Some(describe_ufw_rule(
                    &table.chains[blocked.base_chain].name,
                    &chain.name,
                    rule_text,
                ))
            }
            FirewallManager::Unmanaged => None,
        }
    }
}

fn describe_chain(table: &Table, chain: &Chain) -> String {
    if table.backend != Backend::Nftables {
        // For IPv6, this turns `iptables-nft` into `ip6tables-nft`.
        let program = table.backend.name().replace("ip", &table.family);
        format!("{program} table {}, chain {}", table.name, chain.name)
    } else if table.origin == TableOrigin::FirewalldFiles {
        "firewalld's permanent settings".to_owned()
    } else {
        format!("nftables table {} {}, chain {}", table.family, table.name, chain.name)
    }
}

/// Names the rule at `index` by its handle or its number, and quotes its text.
fn describe_rule_in_chain(table: &Table, chain: &Chain, index: usize) -> String {
    let rule = &chain.rules[index];
    if table.origin == TableOrigin::FirewalldFiles {
        return rule.text.clone();
    }
    let number = match rule.handle {
        Some(handle) if table.origin == TableOrigin::Kernel => format!("handle {handle}"),
        _ => format!("rule {}", index + 1),
    };
    if rule.text.is_empty() {
        number
    } else {
        format!("{number} `{}`", truncate(&rule.text))
    }
}

fn truncate(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARACTERS) {
        Some((end, _)) => format!("{} ...", &text[..end]),
        None => text.to_owned(),
    }
}
