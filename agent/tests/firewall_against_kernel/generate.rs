//! Generates random rulesets for nftables, iptables-nft and iptables-legacy, as shell scripts that load them.
//!
//! Rules are made from templates, in which:
//!
//! - `<name>` stands for a value, such as a random port (see `placeholder_value`);
//! - `L4` stands for `tcp` or `udp`;
//! - `~` marks a place at which the match may be negated.
//!
//! A value is repeated in a list to make it more likely.

use crate::random::Random;

/// The ports that rules name, and that the test connects to.
pub const PORTS: [u16; 8] = [22, 80, 2379, 2380, 6443, 8472, 10250, 30001];

// What `~` becomes when a match is negated.
const NFT_NEGATION: &str = "!= ";
const IPTABLES_NEGATION: &str = "! ";
/// For a template that has no `~`.
const NO_NEGATION: &str = "";

/// Matches for any nftables rule.
#[rustfmt::skip]
const NFT_MATCHES: &[&str] = &[
    "<ip> saddr ~<host>", "<ip> saddr ~<net>", "<ip> daddr ~<net>", "<ip> daddr ~<range>",
    "<ip> saddr ~{ <host>, <net> }", "<ip> saddr ~@hosts<v>", "<ip> daddr . th dport ~@pairs<v>",
    "<ip> saddr . L4 dport { <net> . <port>, <host> . 1-21 }", "L4 dport ~<port>", "L4 dport ~<low>-<high>",
    "L4 dport ~{ <port>, <port>, <port> }", "L4 dport <compare> <port>", "L4 sport ~<low>-<high>", "L4 dport ~@ports",
    "th dport ~<port>", "meta l4proto L4", "<ip> <protocol_field> L4",
    "iifname ~\"<link>\"", "oifname ~\"<link>\"",
    "iifname ~\"eth*\"", "iif ~\"<link>\"", "oif ~\"<link>\"", "iifname ~{ \"eth1\", \"<link>\" }", "meta mark ~<mark>",
    "meta mark & <mark> == 0", "meta mark & <mark> != 0", "meta protocol <ip>", "meta length gt 30",
    "limit rate 1000/second",
];

/// Matches that a table of the `netdev` family cannot have.
#[rustfmt::skip]
const NFT_IP_LAYER_MATCHES: &[&str] = &[
    "ct state new", "ct state established,related", "ct state ~{ new, untracked }", "ct state invalid",
    "ct state != established", "ct mark ~<mark>", "ct status dnat", "ct direction reply",
    "ct original <ip> saddr ~<net>", "fib daddr type ~local", "fib saddr type ~local",
];

const NFT_TCP_MATCHES: &[&str] = &[
    "tcp flags syn",
    "tcp flags & (syn | ack) == syn",
    "tcp flags & (syn | ack) != ack",
];

/// Actions for any nftables rule.
#[rustfmt::skip]
const NFT_ACTIONS: &[&str] = &[
    "accept", "accept", "counter accept", "drop", "drop", "drop", "return", "counter", "meta mark set <mark>",
    "meta mark set meta mark | <mark>", "meta mark set meta mark ^ 0x1 accept",
    "th dport vmap { 22 : accept, 2379-6443 : drop }", "iifname vmap { \"eth0\" : drop, \"lo\" : accept }",
];

/// Actions that a table of the `netdev` family cannot have.
#[rustfmt::skip]
const NFT_IP_LAYER_ACTIONS: &[&str] = &[
    "ct mark set <mark>", "meta mark set ct mark", "ct state vmap { established : accept, invalid : drop }",
];

#[rustfmt::skip]
const IPTABLES_MATCHES: &[&str] = &[
    "~-s <net>", "~-d <host>", "~-i <link>", "~-o <link>", "~-i eth+", "-m L4 ~--dport <port>",
    "-m L4 ~--dport <low>:<high>", "-m L4 ~--sport <low>:<high>", "-m multiport ~--dports <port>,<port>,9000:11000",
    "-m multiport ~--ports <port>,<port>", "-m iprange ~--src-range <range>", "-m conntrack ~--ctstate NEW",
    "-m conntrack ~--ctstate RELATED,ESTABLISHED", "-m state ~--state INVALID,UNTRACKED", "-m conntrack --ctdir REPLY",
    "-m mark ~--mark <mark>/0x1", "-m mark ~--mark <mark>", "-m connmark ~--mark <mark>",
    "-m addrtype ~--dst-type LOCAL", "-m addrtype ~--src-type LOCAL", "-m set ~--match-set hosts<v> src",
    "-m set ~--match-set pairs<v> dst,dst", "-m comment --comment \"a -j b\"", "-m length --length 30:",
    "-m limit --limit 1000/second --limit-burst 100",
];

#[rustfmt::skip]
const IPTABLES_TARGETS: &[&str] = &[
    "ACCEPT", "ACCEPT", "ACCEPT", "DROP", "DROP", "DROP", "RETURN", "MARK --set-mark <mark>", "MARK --or-mark <mark>",
    "MARK --xor-mark 0x1", "CONNMARK --save-mark", "CONNMARK --restore-mark", "CONNMARK --set-mark <mark>/0x3",
];

/// A shell script that loads a mix of nftables, iptables-nft and iptables-legacy rules.
pub fn ruleset_script(random: &mut Random) -> String {
    let mut script = "set -e\n".to_owned() + &ipsets_script(random);

    // No two base chains get the same priority, because the order of such chains is not defined.
    let mut unused_priorities = vec![-310, -250, -190, -120, -90, -10, 5, 10, 60, 150];
    let mut unused_iptables_tables = vec!["filter", "mangle", "raw"];
    for table_number in 0..1 + random.below(3) {
        // `None` stands for a table that is written with nft.
        let iptables_backend = random.pick(&[None, None, Some("nft"), Some("legacy")]);
        let Some(backend) = iptables_backend else {
            script += &nft_table_script(random, table_number, &mut unused_priorities);
            continue;
        };
        // More than half of the time, this picks the first table that is left.
        let count = unused_iptables_tables.len();
        let table = unused_iptables_tables.remove(random.below(count * 2).saturating_sub(count));
        script += &iptables_table_script(random, backend, table);
    }

    if random.one_in(2) {
        script += &address_lists_script(random);
    }
    script
}

/// Replaces each `<name>` in `template` with a random value, and each `~` with `negation` or with nothing.
fn fill_template(random: &mut Random, template: &str, is_v6: bool, negation: &str) -> String {
    // The parts alternate between literal text and the name of a placeholder.
    let mut with_values = String::new();
    for (index, part) in template.split(['<', '>']).enumerate() {
        if index % 2 == 0 {
            with_values += part;
        } else {
            with_values += &placeholder_value(random, part, is_v6);
        }
    }

    let mut text = String::new();
    for character in with_values.chars() {
        if character != '~' {
            text.push(character);
        } else if random.one_in(4) {
            text += negation;
        }
    }
    text
}

/// The text for the placeholder `<name>`. Addresses are those of hosts 1 to 3 in the test network's two subnets, or
/// ranges around them.
fn placeholder_value(random: &mut Random, name: &str, is_v6: bool) -> String {
    let subnet = random.below(2) + 1;
    let host = random.below(3) + 1;
    let address = |host| format_address(subnet, host, is_v6);
    let by_family = |v4: &str, v6: &str| if is_v6 { v6.to_owned() } else { v4.to_owned() };

    match name {
        "ip" => by_family("ip", "ip6"),
        "protocol_field" => by_family("protocol", "nexthdr"),
        "v" => by_family("4", "6"),
        "host" => address(host),
        "net" => {
            let prefix_lengths = if is_v6 { [64, 127, 126] } else { [24, 31, 30] };
            format!("{}/{}", address(0), random.pick(&prefix_lengths))
        }
        "range" => format!("{}-{}", address(host), address(host + 1)),
        "port" => random.pick(&PORTS).to_string(),
        "low" => random.pick(&[1, 80, 2380]).to_string(),
        "high" => random.pick(&[6443, 10250, 50000]).to_string(),
        "link" => random.pick(&["eth0", "eth1", "lo"]).to_owned(),
        "mark" => random.pick(&["0x1", "0x2", "0x3"]).to_owned(),
        "compare" => random.pick(&["lt", "le", "gt", "ge"]).to_owned(),
        unknown => panic!("there is no placeholder <{unknown}>"),
    }
}

fn format_address(subnet: usize, host: usize, is_v6: bool) -> String {
    if is_v6 {
        format!("fd0{subnet}::{host:x}")
    } else {
        format!("10.{subnet}.0.{host}")
    }
}

/// Creates the ipsets that iptables rules may refer to.
fn ipsets_script(random: &mut Random) -> String {
    let mut commands = String::new();
    for (is_v6, family) in [(false, "inet"), (true, "inet6")] {
        let template = format!(
            "create hosts<v> hash:net family {family}\n\
             add hosts<v> <net>\n\
             create pairs<v> hash:ip,port family {family}\n\
             add pairs<v> <host>,tcp:<port>\n\
             add pairs<v> <host>,udp:<port>\n"
        );
        commands += &fill_template(random, &template, is_v6, NO_NEGATION);
    }
    format!("ipset restore <<END\n{commands}END\n")
}

/// Loads one nftables table. Its chains `c0` and `c1` are regular chains, and the later ones are base chains.
fn nft_table_script(random: &mut Random, table_number: usize, unused_priorities: &mut Vec<i32>) -> String {
    let family = random.pick(&["inet", "inet", "inet", "ip", "ip6", "netdev"]);
    let hooks: &[&str] = match family {
        "netdev" => &["ingress device eth0", "ingress device eth1", "egress device eth0"],
        _ => &["input", "input", "output", "forward", "prerouting", "postrouting"],
    };

    let mut body = nft_sets(random);
    for chain_number in 0..3 + random.below(3) {
        body += &format!("chain c{chain_number} {{\n");
        let hook = if chain_number >= 2 {
            Some(random.pick(hooks))
        } else {
            None
        };
        if let Some(hook) = hook {
            let priority = unused_priorities.swap_remove(random.below(unused_priorities.len()));
            let policy = random.pick(&["accept", "accept", "accept", "drop"]);
            body += &format!("type filter hook {hook} priority {priority}; policy {policy};\n");
        }
        for _ in 0..random.below(5) {
            body += &nft_rule(random, family, chain_number, hook);
        }
        body += "}\n";
    }
    format!("nft -f - <<'END'\ntable {family} t{table_number} {{\n{body}}}\nEND\n")
}

/// Declares the sets that nftables rules may refer to.
fn nft_sets(random: &mut Random) -> String {
    let mut sets = "set ports { type inet_service; flags interval; elements = { 80, 6000-9000 } }\n".to_owned();
    let template = "set hosts<v> { type ipv<v>_addr; flags interval; elements = { <net> } }\n\
                    set pairs<v> { type ipv<v>_addr . inet_service; \
                    elements = { <host> . 22, <host> . 2380, <host> . 6443 } }\n";
    for is_v6 in [false, true] {
        sets += &fill_template(random, template, is_v6, NO_NEGATION);
    }
    sets
}

/// One rule for a chain. `hook` is `None` for a regular chain.
fn nft_rule(random: &mut Random, family: &str, chain_number: usize, hook: Option<&str>) -> String {
    let is_v6 = match family {
        "ip" => false,
        "ip6" => true,
        _ => random.one_in(2),
    };
    let protocol = random.pick(&["tcp", "udp"]);

    let possible_matches = possible_nft_matches(family, hook, protocol);
    let match_count = 1 + random.below(2);
    let matches: Vec<_> = (0..match_count).map(|_| random.pick(&possible_matches)).collect();
    let action = random.pick(&possible_nft_actions(family, chain_number, hook, protocol));

    let template = format!("{} {action}\n", matches.join(" "));
    fill_template(random, &template.replace("L4", protocol), is_v6, NFT_NEGATION)
}

fn possible_nft_matches(family: &str, hook: Option<&str>, protocol: &str) -> Vec<&'static str> {
    let mut matches = NFT_MATCHES.to_vec();
    if protocol == "tcp" {
        matches.extend(NFT_TCP_MATCHES);
    }
    if family != "netdev" {
        matches.extend(NFT_IP_LAYER_MATCHES);
    }
    // The kernel allows route lookups only at these hooks.
    if !matches!(hook, Some("input" | "prerouting" | "forward" | "output")) {
        matches.retain(|template| !template.starts_with("fib"));
    }
    matches
}

fn possible_nft_actions(family: &str, chain_number: usize, hook: Option<&str>, protocol: &str) -> Vec<&'static str> {
    let mut actions = NFT_ACTIONS.to_vec();
    // A chain only jumps to earlier ones, so that there is no loop.
    if chain_number > 0 {
        actions.extend(["jump c0", "goto c0"]);
    }
    if chain_number > 1 {
        actions.extend(["jump c1", "goto c1"]);
    }
    if family == "netdev" {
        return actions;
    }

    actions.extend(NFT_IP_LAYER_ACTIONS);
    // The kernel allows each of these only at some hooks.
    if matches!(hook, Some("prerouting" | "output")) {
        actions.push("notrack");
    }
    if matches!(hook, Some("input" | "forward" | "output")) {
        actions.push("reject");
        actions.push(if protocol == "tcp" {
            "reject with tcp reset"
        } else {
            "reject"
        });
    }
    actions
}

/// Loads one iptables table, which has the user-defined chains `a` and `b`. `backend` is `nft` or `legacy`.
fn iptables_table_script(random: &mut Random, backend: &str, table: &str) -> String {
    let is_v6 = random.one_in(2);
    let built_in_chains: &[&str] = match table {
        "raw" => &["PREROUTING", "OUTPUT"],
        "mangle" => &["PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"],
        _ => &["INPUT", "FORWARD", "OUTPUT"],
    };

    let mut body = ":a -\n:b -\n".to_owned();
    for chain in ["a", "b"].iter().chain(built_in_chains) {
        if built_in_chains.contains(chain) {
            let policy = if random.one_in(8) { "DROP" } else { "ACCEPT" };
            body += &format!(":{chain} {policy}\n");
        }
        for _ in 0..random.below(4) {
            body += &iptables_rule(random, table, chain, is_v6);
        }
    }

    let program = if is_v6 { "ip6tables" } else { "iptables" };
    format!("{program}-{backend}-restore --noflush <<'END'\n*{table}\n{body}COMMIT\nEND\n")
}

fn iptables_rule(random: &mut Random, table: &str, chain: &str, is_v6: bool) -> String {
    let protocol = random.pick(&["tcp", "udp"]);
    let possible_matches = possible_iptables_matches(chain, protocol);
    let first = random.pick(&possible_matches);
    let second = random.pick(&possible_matches);
    // iptables refuses some options if they are given twice. Templates that start alike may have the same option.
    let may_be_same_option = first[..4] == second[..4];
    let matches = if may_be_same_option || random.one_in(2) {
        first.to_owned()
    } else {
        format!("{first} {second}")
    };

    let needs_protocol = ["L4", "tcp", "multiport"].iter().any(|word| matches.contains(word));
    let protocol_option = if needs_protocol { "-p L4" } else { "" };
    let target = random.pick(&possible_iptables_targets(table, chain));

    let template = format!("-A {chain} {protocol_option} {matches} {target}\n");
    fill_template(random, &template.replace("L4", protocol), is_v6, IPTABLES_NEGATION)
}

fn possible_iptables_matches(chain: &str, protocol: &str) -> Vec<&'static str> {
    let mut matches = IPTABLES_MATCHES.to_vec();
    if protocol == "tcp" {
        matches.extend(["-m tcp ~--syn", "-m tcp ~--tcp-flags SYN,ACK ACK"]);
    }
    // These chains have no outgoing interface (`-o`) or no incoming one (`-i`) to match on.
    match chain {
        "INPUT" | "PREROUTING" => matches.retain(|template| !template.starts_with("~-o")),
        "OUTPUT" | "POSTROUTING" => matches.retain(|template| !template.starts_with("~-i")),
        _ => {}
    }
    matches
}

fn possible_iptables_targets(table: &str, chain: &str) -> Vec<String> {
    let mut targets: Vec<_> = IPTABLES_TARGETS.iter().map(|target| format!("-j {target}")).collect();
    // A chain only jumps to earlier ones, so that there is no loop.
    for earlier_chain in ["a", "b"].into_iter().take_while(|name| *name != chain) {
        targets.push(format!("-j {earlier_chain}"));
        targets.push(format!("-g {earlier_chain}"));
    }
    match table {
        "raw" => targets.push("-j CT --notrack".to_owned()),
        "filter" => targets.push("-j REJECT".to_owned()),
        _ => {}
    }
    targets
}

/// The form in which a long list of addresses is written.
#[derive(Clone, Copy, PartialEq)]
enum ListForm {
    IptablesRules,
    NftRules,
    NftSets,
}

/// Loads up to six lists of up to 150 entries, most of which match a source and a destination address. All the entries
/// of a list have the same verdict.
fn address_lists_script(random: &mut Random) -> String {
    let is_v6 = random.one_in(2);
    let ip = if is_v6 { "ip6" } else { "ip" };
    let address_type = if is_v6 { "ipv6_addr" } else { "ipv4_addr" };
    let form = random.pick(&[ListForm::IptablesRules, ListForm::NftRules, ListForm::NftSets]);

    let mut rules = String::new();
    let mut sets = String::new();
    for list in 0..1 + random.below(6) {
        let verdict = random.pick(&["drop", "drop", "drop", "accept", "return", "jump logged"]);
        let pairs: Vec<_> = (0..1 + random.below(150))
            .map(|_| (random_address(random, is_v6), random_address(random, is_v6)))
            .collect();

        if form == ListForm::NftSets {
            let elements: Vec<_> = pairs.iter().map(|(from, to)| format!("{from} . {to}")).collect();
            let elements = elements.join(", ");
            sets += &format!("set s{list} {{ type {address_type} . {address_type}; elements = {{ {elements} }} }}\n");
            rules += &format!("{ip} saddr . {ip} daddr @s{list} {verdict}\n");
            continue;
        }
        for (from, to) in &pairs {
            let AddressMatch { iptables, nft } = address_match(random, ip, from, to);
            if form == ListForm::IptablesRules {
                rules += &format!("-A many {iptables} -j {}\n", iptables_target(verdict));
            } else {
                rules += &format!("{nft} {verdict}\n");
            }
        }
    }

    if form == ListForm::IptablesRules {
        return format!(
            "{ip}tables-nft-restore --noflush <<'END'\n*security\n:many -\n:logged -\n-A logged\n-A logged -j DROP\n\
             -A INPUT -j many\n-A FORWARD -j many\n-A OUTPUT -j many\n{rules}COMMIT\nEND\n"
        );
    }
    let base_chains = ["input", "forward", "output"]
        .map(|hook| format!("chain on_{hook} {{ type filter hook {hook} priority 70; jump many; }}\n"))
        .concat();
    format!(
        "nft -f - <<'END'\ntable inet lists {{\n{sets}chain logged {{ counter; drop; }}\n\
         chain many {{\n{rules}}}\n{base_chains}}}\nEND\n"
    )
}

/// An address in either of the test network's two subnets. One in eight belongs to a host that the test uses. The
/// others only serve to split up the ranges of addresses that the evaluator works with.
fn random_address(random: &mut Random, is_v6: bool) -> String {
    let subnet = 1 + random.below(2);
    let host = if random.one_in(8) {
        1 + random.below(3)
    } else {
        4 + random.below(200)
    };
    format_address(subnet, host, is_v6)
}

/// The same match in two syntaxes.
struct AddressMatch {
    iptables: String,
    nft: String,
}

/// A match on both addresses, or sometimes on only one. `ip` is nft's keyword for their family: `ip` or `ip6`.
fn address_match(random: &mut Random, ip: &str, from: &str, to: &str) -> AddressMatch {
    let port = random.pick(&PORTS);
    match random.below(40) {
        0 => AddressMatch {
            iptables: format!("-s {from}"),
            nft: format!("{ip} saddr {from}"),
        },
        1 => AddressMatch {
            iptables: format!("-d {to}"),
            nft: format!("{ip} daddr {to}"),
        },
        2..6 => AddressMatch {
            iptables: format!("-s {from} -p tcp --dport {port}"),
            nft: format!("{ip} saddr {from} tcp dport {port}"),
        },
        _ => AddressMatch {
            iptables: format!("-s {from} -d {to}"),
            nft: format!("{ip} saddr {from} {ip} daddr {to}"),
        },
    }
}

/// The iptables target for an nft verdict.
fn iptables_target(verdict: &str) -> String {
    match verdict.strip_prefix("jump ") {
        Some(chain) => chain.to_owned(),
        None => verdict.to_uppercase(),
    }
}
