//! Parses one iptables rule: its matches, and then its target.

use super::marks::parse_mark_target;
use super::matches::parse_match;
use super::options::{RuleOption, find_option, parse_options};
use crate::firewall::parse::ipset::Ipsets;
use crate::firewall::rules::condition::{Condition, PacketField};
use crate::firewall::rules::kube_proxy::is_kube_proxy_service_chain;
use crate::firewall::rules::ruleset::{Action, Rule, Statement, StopReason, Table};

/// Targets after which a packet goes on to the next rule, unchanged in everything that the evaluation models.
#[rustfmt::skip]
const TARGETS_WITHOUT_EFFECT: &[&str] = &[
    "AUDIT", "CHECKSUM", "CLASSIFY", "CONNSECMARK", "CT", "DSCP", "ECN", "HL", "IDLETIMER", "LED", "LOG", "NFLOG",
    "RATEEST", "SECMARK", "SET", "TCPMSS", "TCPOPTSTRIP", "TEE", "TOS", "TRACE", "TTL", "ULOG",
];

/// Parses the rule on `line`, which is to go into `table`. `words` are those that follow the chain's name.
pub fn parse_rule(table: &Table, line: &str, words: &[String], ipsets: &Ipsets) -> Rule {
    let mut options = parse_options(words);
    let mut rule = Rule {
        text: line.to_owned(),
        ..Rule::default()
    };

    // The match module that the latest `-m` named.
    let mut module = "";
    for option in &options {
        // `-c` sets the rule's counters.
        if option.is_jump_or_goto() || option.name == "-c" {
            continue;
        }
        match option.name {
            "-m" => module = option.value(),
            "--comment" => rule.comment = option.values.first().map(|text| (*text).to_owned()),
            _ => {}
        }
        // In a hand-written file, a match may follow the target. So a known option after the target still counts as a
        // match, and only an unknown one is taken to belong to the target.
        match parse_match(option, module, &options, ipsets) {
            Some(Condition::Always(true)) => {}
            Some(condition) => rule.statements.push(Statement::Match(condition)),
            None if option.follows_target => {}
            None => rule.statements.push(Statement::Match(Condition::Unknown)),
        }
    }

    if let Some(index) = options.iter().position(RuleOption::is_jump_or_goto) {
        let target = options.remove(index);
        options.retain(|option| option.follows_target);
        rule.statements.extend(parse_target(table, &target, &options));
    }
    rule
}

/// Parses `target`, which is the option `-j` or `-g`, with the `options` that belong to it.
fn parse_target(table: &Table, target: &RuleOption<'_>, options: &[RuleOption<'_>]) -> Vec<Statement> {
    let verdict = |action| vec![Statement::Verdict(action)];
    let name = target.value();
    // kube-proxy's chain for a single Service or pod is not parsed. It sends every packet on to a pod.
    if is_kube_proxy_service_chain(&table.name, name) {
        return verdict(Action::Stop(StopReason::Diverted));
    }
    if let Some(chain) = table.chain_index(name) {
        return verdict(if target.name == "-g" {
            Action::Goto(chain)
        } else {
            Action::Jump(chain)
        });
    }

    match name {
        "ACCEPT" | "MASQUERADE" | "SNAT" => verdict(Action::Accept),
        "DROP" => verdict(Action::Stop(StopReason::Dropped)),
        "REJECT" => verdict(Action::Stop(StopReason::Rejected)),
        "RETURN" => verdict(Action::Return),
        "MARK" => vec![parse_mark_target(PacketField::Mark, options)],
        "CONNMARK" => vec![
            Statement::Match(Condition::is_tracked()),
            parse_mark_target(PacketField::ConnectionMark, options),
        ],
        _ if name == "NOTRACK" || find_option(options, "--notrack").is_some() => vec![Statement::NoTrack],
        _ if TARGETS_WITHOUT_EFFECT.contains(&name) => Vec::new(),
        // Any other target, such as DNAT or NFQUEUE, sends the packet where the rules cannot follow it.
        _ => verdict(Action::Stop(StopReason::Diverted)),
    }
}
