//! Parses tables from the text that `iptables-save` prints and `iptables-restore` reads.

/// Marks, and the targets that set them.
mod marks;
/// Turns match options into conditions.
mod matches;
/// Groups a rule's words into options.
pub mod options;
/// Parses one rule.
mod rule;

use anyhow::{Result, bail};
use joinwright_model::net::Family;
use joinwright_model::systemd::split_words;

use super::ipset::Ipsets;
use crate::firewall::rules::kube_proxy::is_kube_proxy_service_chain;
use crate::firewall::rules::ruleset::{Backend, BaseChain, Hook, Table, TableOrigin};
use rule::parse_rule;

/// How many characters of a line an error quotes.
const MAX_QUOTED_CHARACTERS: usize = 200;

/// Parses the tables in `text`. If a table occurs twice, the second part adds to the first, as with `iptables-restore
/// --noflush`.
pub fn parse_tables(
    text: &str,
    backend: Backend,
    origin: &TableOrigin,
    family: Family,
    ipsets: &Ipsets,
) -> Result<Vec<Table>> {
    let table_family = if family == Family::V4 { "ip" } else { "ip6" };
    let mut tables = Vec::<Table>::new();
    let mut current_table = None;
    for line in text.lines().map(str::trim) {
        if line.is_empty() || line.starts_with('#') || line == "COMMIT" {
            continue;
        }
        if let Some(name) = line.strip_prefix('*') {
            current_table = tables.iter().position(|table| table.name == name);
            if current_table.is_none() {
                current_table = Some(tables.len());
                tables.push(Table::new(backend, origin.clone(), table_family, name));
            }
            continue;
        }

        let applied = current_table.and_then(|index| apply_line(&mut tables[index], line, ipsets));
        if applied.is_none() {
            let quoted: String = line.chars().take(MAX_QUOTED_CHARACTERS).collect();
            bail!("cannot parse the iptables line `{quoted}`");
        }
    }
    Ok(tables)
}

/// Changes `table` as the command on `line` would. Returns `None` if the line is not understood.
fn apply_line(table: &mut Table, line: &str, ipsets: &Ipsets) -> Option<()> {
    // Skip kube-proxy's per-Service and per-pod chains. They can be nearly all of the text, so this is done before
    // the line is split into words.
    if let Some(starting_at_chain_name) = line.strip_prefix("-A ").or(line.strip_prefix(':'))
        && is_kube_proxy_service_chain(&table.name, starting_at_chain_name)
    {
        if line.starts_with("-A ") {
            table.omitted_rule_count += 1;
        }
        return Some(());
    }

    let words = split_command(line)?;
    let (command, arguments) = words.split_first()?;
    match command.as_str() {
        "-A" | "--append" => {
            let (chain, rule_words) = arguments.split_first()?;
            let chain = declare_chain(table, chain);
            let rule = parse_rule(table, line, rule_words, ipsets);
            table.chains[chain].rules.push(rule);
        }
        "-I" | "--insert" => insert_rule(table, line, arguments, ipsets)?,
        "-P" | "--policy" | "-N" | "--new-chain" => {
            let chain = declare_chain(table, arguments.first()?);
            // Only a built-in chain has a policy. `iptables-save` prints `-` for the others.
            if let Some(base) = &mut table.chains[chain].base
                && let Some(policy) = arguments.get(1)
                && policy != "-"
            {
                base.policy_drops = policy == "DROP";
            }
        }
        "-F" | "--flush" => flush(table, arguments.first()),
        // These change no verdict: only an unused chain can be deleted, and `-Z` resets counters.
        "-X" | "--delete-chain" | "-Z" | "--zero" => {}
        _ => return None,
    }
    Some(())
}

/// Splits a line into a command and its arguments. `:CHAIN POLICY` becomes `-P CHAIN POLICY`, and counters before the
/// command, such as `[3:180]`, are dropped.
fn split_command(line: &str) -> Option<Vec<String>> {
    let mut words = split_words(line);
    let first_word = words.first()?;
    if let Some(chain) = first_word.strip_prefix(':') {
        words.splice(..1, ["-P".to_owned(), chain.to_owned()]);
    } else if first_word.starts_with('[') {
        words.remove(0);
    }
    Some(words)
}

/// Carries out `-I CHAIN [NUMBER] RULE...`. Returns `None` if arguments are missing.
fn insert_rule(table: &mut Table, line: &str, arguments: &[String], ipsets: &Ipsets) -> Option<()> {
    let (chain, mut rule_words) = arguments.split_first()?;
    let chain = declare_chain(table, chain);
    let mut index = 0;
    if let Ok(number) = rule_words.first()?.parse::<usize>() {
        index = number.saturating_sub(1);
        rule_words = &rule_words[1..];
    }

    let rule = parse_rule(table, line, rule_words, ipsets);
    let rules = &mut table.chains[chain].rules;
    rules.insert(index.min(rules.len()), rule);
    Some(())
}

/// Removes the rules of one chain, or of all if none is named.
fn flush(table: &mut Table, chain_name: Option<&String>) {
    if let Some(name) = chain_name {
        let chain = declare_chain(table, name);
        table.chains[chain].rules.clear();
    } else {
        for chain in &mut table.chains {
            chain.rules.clear();
        }
    }
}

/// Adds the chain to `table` if it is new, as a base chain if it has a built-in chain's name. Returns its index.
fn declare_chain(table: &mut Table, name: &str) -> usize {
    let index = table.ensure_chain(name);
    if let Some(hook) = built_in_hook(name)
        && table.chains[index].base.is_none()
    {
        table.chains[index].base = Some(BaseChain {
            hook,
            priority: built_in_priority(&table.name, hook),
            is_nat: table.name == "nat",
            policy_drops: false,
            devices: Vec::new(),
        });
    }
    index
}

fn built_in_hook(chain_name: &str) -> Option<Hook> {
    match chain_name {
        "PREROUTING" => Some(Hook::Prerouting),
        "INPUT" => Some(Hook::Input),
        "FORWARD" => Some(Hook::Forward),
        "OUTPUT" => Some(Hook::Output),
        "POSTROUTING" => Some(Hook::Postrouting),
        _ => None,
    }
}

/// The priority that the kernel gives a built-in chain.
fn built_in_priority(table_name: &str, hook: Hook) -> i64 {
    match table_name {
        "raw" => -300,
        "mangle" => -150,
        "nat" if matches!(hook, Hook::Prerouting | Hook::Output) => -100,
        "nat" => 100,
        "security" => 50,
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use crate::firewall::test_fixtures::{filter_table, inbound_verdict};

    #[test]
    fn long_options_port_names_and_matches_after_the_target_are_understood() {
        let ruleset = filter_table(
            ":INPUT DROP [0:0]\n\
             [3:180] -A INPUT --protocol tcp --destination-port ssh --jump ACCEPT\n\
             -A INPUT -j ACCEPT -m comment --comment \"-j DROP\" -p tcp --dport 6000: -s 192.0.2.0/255.255.255.0\n\
             -I INPUT 1 -p tcp --dport 7000 -j REJECT",
        );
        let mut open_ports = vec![22, 23, 6443, 7000];
        open_ports.retain(|port| inbound_verdict(&ruleset, *port) == "open");
        assert_eq!(open_ports, [22, 6443]);
    }

    #[test]
    fn a_flush_removes_the_rules_before_it() {
        let ruleset = filter_table("-A INPUT -j DROP\n-F\n-X\n-Z");
        assert_eq!(inbound_verdict(&ruleset, 22), "open");
    }

    #[test]
    fn a_loop_of_jumps_is_parsed_and_fails_when_it_is_evaluated() {
        let ruleset = filter_table(":a -\n-A INPUT -j a\n-A a -j a");
        assert!(inbound_verdict(&ruleset, 22).contains("loop"));
    }
}
