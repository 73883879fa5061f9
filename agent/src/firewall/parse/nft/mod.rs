//! Parses tables from the JSON that `nft --json list` prints.

/// Splits the JSON into rules and other objects.
mod document;
/// Reads the basic shapes of nft's JSON.
mod json;
/// Reads what only nft's text output has.
mod listing;
/// Parses the expressions that rules compare.
mod operand;
/// Parses the statements of a rule.
mod statements;

use std::collections::HashSet;

use anyhow::{Context, Result};
use serde_json::Value as Json;

use crate::firewall::rules::ruleset::{Backend, BaseChain, Hook, Rule, Table, TableOrigin};
use document::{NftDocument, NftRule};
use json::{has_flag, list_items, text};
use listing::{RuleTexts, find_devices, find_rule_texts};
use statements::{NamedSets, StatementParser};

const NOT_A_RULESET: &str = "nft printed something that is not a ruleset in JSON";

/// Parses the tables in `json`, except dormant ones.
///
/// `listing` is the same rules as `nft --handle list` prints them, and provides each rule's text. It may be empty for a
/// table without ingress or egress chains.
pub fn parse_tables(json: &str, listing: &str, origin: &TableOrigin) -> Result<Vec<Table>> {
    let document = NftDocument::parse(json).context(NOT_A_RULESET)?;
    let rule_texts = find_rule_texts(listing);

    let mut tables = Vec::new();
    for header in document.objects_tagged(&["table"]) {
        if has_flag(&header["flags"], "dormant") {
            continue;
        }
        let mut table = Table::new(
            Backend::Nftables,
            origin.clone(),
            text(&header["family"]),
            text(&header["name"]),
        );
        add_chains(&mut table, &document, listing);
        add_rules(&mut table, &document, &rule_texts).context(NOT_A_RULESET)?;
        tables.push(table);
    }
    Ok(tables)
}

/// The table's family and name, as in `inet filter`.
fn qualified_name(table: &Table) -> String {
    format!("{} {}", table.family, table.name)
}

fn belongs_to(object: &Json, table: &Table) -> bool {
    object["table"] == table.name && object["family"] == table.family
}

fn add_chains(table: &mut Table, document: &NftDocument<'_>, listing: &str) {
    for chain in document.objects_tagged(&["chain"]) {
        if belongs_to(chain, table) {
            let index = table.ensure_chain(text(&chain["name"]));
            table.chains[index].base = parse_base_chain(chain, table, listing);
        }
    }
}

/// Parses the hook, priority and policy of `chain`. Returns `None` for a regular chain, which has none.
fn parse_base_chain(chain: &Json, table: &Table, listing: &str) -> Option<BaseChain> {
    let hook = Hook::from_name(chain["hook"].as_str()?)?;
    let devices = match list_items(&chain["dev"]) {
        [] if matches!(hook, Hook::Ingress | Hook::Egress) => {
            find_devices(listing, &qualified_name(table), text(&chain["name"]))
        }
        names => names.iter().map(|name| text(name).to_owned()).collect(),
    };
    Some(BaseChain {
        hook,
        priority: chain["prio"].as_i64()?,
        is_nat: chain["type"] == "nat",
        policy_drops: chain["policy"] == "drop",
        devices,
    })
}

fn add_rules(table: &mut Table, document: &NftDocument<'_>, rule_texts: &RuleTexts<'_>) -> serde_json::Result<()> {
    let table_name = qualified_name(table);
    let rules: Vec<_> = document
        .rules
        .iter()
        .filter(|rule| rule.table == table.name && rule.family == table.family)
        .collect();
    let elements = document
        .objects_tagged(&["set", "map"])
        .filter(|set| belongs_to(set, table))
        .map(|set| (text(&set["name"]), &set["elem"]))
        .collect();
    let sets = NamedSets {
        elements,
        dynamic: find_dynamic_sets(&rules)?,
    };

    for rule in rules {
        let statements = StatementParser { table, sets: &sets }.parse_all(&rule.statements()?);
        let rule_text = rule
            .handle
            .and_then(|handle| rule_texts.get(&(table_name.as_str(), handle)));
        let chain = table.ensure_chain(&rule.chain);
        table.chains[chain].rules.push(Rule {
            text: rule_text.copied().unwrap_or_default().to_owned(),
            handle: rule.handle,
            comment: rule.comment.clone(),
            statements,
            added_by_joinwright: false,
        });
    }
    Ok(())
}

/// The names of the sets and maps that `rules` add to as packets pass.
fn find_dynamic_sets(rules: &[&NftRule<'_>]) -> serde_json::Result<HashSet<String>> {
    let mut names = HashSet::new();
    for rule in rules.iter().filter(|rule| rule.may_use_named_set()) {
        for statement in rule.statements()? {
            let updated = statement["set"]["set"].as_str().or(statement["map"]["map"].as_str());
            if let Some(name) = updated.and_then(|reference| reference.strip_prefix('@')) {
                names.insert(name.to_owned());
            }
        }
    }
    Ok(names)
}
