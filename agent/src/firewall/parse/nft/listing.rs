//! Reads the text of each rule, and the devices of a chain, from the output of `nft --handle list`. nft's JSON lacks
//! them.
//!
//! A table is identified here by its family and name together, such as `inet filter`.

use std::collections::HashMap;

/// The text of each rule, by its table and its handle.
pub type RuleTexts<'a> = HashMap<(&'a str, u64), &'a str>;

/// Finds the text of every rule in `listing`.
pub fn find_rule_texts(listing: &str) -> RuleTexts<'_> {
    let mut texts = HashMap::new();
    let mut table = "";
    for line in listing.lines() {
        let Some((text, handle)) = line.rsplit_once("# handle ") else {
            continue;
        };
        if let Some(header) = text.strip_prefix("table ") {
            table = header.split(" {").next().unwrap_or_default();
        } else if let Ok(handle) = handle.trim().parse() {
            texts.insert((table, handle), text.trim());
        }
    }
    texts
}

/// The devices of an ingress or egress chain. Older releases of nft name them only in the text.
pub fn find_devices(listing: &str, table: &str, chain: &str) -> Vec<String> {
    let list = find_device_list(listing, table, chain).unwrap_or_default();
    let words = list.split([' ', '=', '{', '}', ',', '"']);
    words.filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

/// What follows `device` or `devices` in a line such as `type filter hook ingress devices = { a, b } priority 0;`.
fn find_device_list<'a>(listing: &'a str, table: &str, chain: &str) -> Option<&'a str> {
    let table_header = format!("table {table} {{");
    let chain_header = format!("chain {chain} {{");
    let hook_line = listing
        .lines()
        .skip_while(|line| !line.trim_start().starts_with(&table_header))
        .skip_while(|line| !line.trim_start().starts_with(&chain_header))
        .find(|line| line.contains(" hook "))?;

    let (_, after_keyword) = hook_line.split_once(" device")?;
    let (list, _) = after_keyword.rsplit_once(" priority ")?;
    // The `s` is the end of the keyword `devices`.
    Some(list.trim_start_matches('s'))
}

#[cfg(test)]
mod tests {
    use crate::firewall::test_fixtures::{inbound_verdict, nft_ruleset};

    #[test]
    fn devices_that_nft_1_0_leaves_out_of_its_json_are_read_from_the_text() {
        let json = r#"{"nftables": [
            {"table": {"family": "netdev", "name": "t"}},
            {"chain": {"family": "netdev", "table": "t", "name": "c",
                       "type": "filter", "hook": "ingress", "prio": 0, "policy": "drop"}}]}"#;
        for (devices, is_open) in [
            ("device \"eth0\"", false),
            ("devices = { eth1, eth0 }", false),
            ("device \"eth1\"", true),
        ] {
            let listing = format!(
                "table netdev t {{ # handle 1\n\
                 \tchain c {{ # handle 1\n\
                 \t\ttype filter hook ingress {devices} priority filter;"
            );
            let verdict = inbound_verdict(&nft_ruleset(json, &listing), 22);
            assert_eq!(verdict == "open", is_open, "{devices}");
        }
    }
}
