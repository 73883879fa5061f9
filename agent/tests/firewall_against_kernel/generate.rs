//! Rulesets from a seed.

use std::fmt::Write;

pub const PORTS: [u16; 8] = [22, 80, 2379, 2380, 6443, 8472, 10250, 30001];

/// SplitMix64.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % bound as u64) as usize
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Fills in each `<NAME>` of a pattern. A `~` stands for what may negate the test after it.
    fn fill(&mut self, pattern: &str, is_v6: bool, not: &str) -> String {
        let mut parts = pattern.split(['<', '>']);
        let mut text = parts.next().unwrap().to_owned();
        while let Some(name) = parts.next() {
            let (net, host) = (self.below(2) + 1, self.below(3) + 1);
            let address = |host| {
                if is_v6 {
                    format!("fd0{net}::{host}")
                } else {
                    format!("10.{net}.0.{host}")
                }
            };
            text += &match name {
                "ip" => if is_v6 { "ip6" } else { "ip" }.to_owned(),
                "next" => if is_v6 { "nexthdr" } else { "protocol" }.to_owned(),
                "v" => if is_v6 { "6" } else { "4" }.to_owned(),
                "host" => address(host),
                "net" => format!(
                    "{}/{}",
                    address(0),
                    self.pick(if is_v6 { &[64, 127, 126] } else { &[24, 31, 30] })
                ),
                "span" => format!("{}-{}", address(host), address(host + 1)),
                "port" => self.pick(&PORTS).to_string(),
                "low" => self.pick(&[1, 80, 2380]).to_string(),
                "high" => self.pick(&[6443, 10250, 50000]).to_string(),
                "link" => self.pick(&["eth0", "eth1", "lo"]).to_owned(),
                "mark" => self.pick(&["0x1", "0x2", "0x3"]).to_owned(),
                "less" => self.pick(&["lt", "le", "gt", "ge"]).to_owned(),
                other => panic!("{other}"),
            };
            text += parts.next().unwrap();
        }
        text.split('~')
            .map(str::to_owned)
            .reduce(|text, rest| text + if self.below(4) == 0 { not } else { "" } + &rest)
            .unwrap()
    }
}

#[rustfmt::skip]
const NFT_TESTS: &[&str] = &[
    "<ip> saddr ~<host>", "<ip> saddr ~<net>", "<ip> daddr ~<net>", "<ip> daddr ~<span>", "<ip> saddr ~{ <host>, <net> }",
    "<ip> saddr ~@hosts<v>", "<ip> daddr . th dport ~@pairs<v>", "<ip> saddr . L4 dport { <net> . <port>, <host> . 1-21 }",
    "L4 dport ~<port>", "L4 dport ~<low>-<high>", "L4 dport ~{ <port>, <port>, <port> }", "L4 dport <less> <port>",
    "L4 sport ~<low>-<high>", "L4 dport ~@ports", "th dport ~<port>", "meta l4proto L4", "<ip> <next> L4",
    "iifname ~\"<link>\"", "oifname ~\"<link>\"", "iifname ~\"eth*\"", "iif ~\"<link>\"", "oif ~\"<link>\"",
    "iifname ~{ \"eth1\", \"<link>\" }", "meta mark ~<mark>", "meta mark & <mark> == 0", "meta mark & <mark> != 0",
    "meta protocol <ip>", "meta length gt 30", "limit rate 1000/second",
];
#[rustfmt::skip]
const NFT_TESTS_ABOVE_THE_LINK: &[&str] = &[
    "ct state new", "ct state established,related", "ct state ~{ new, untracked }", "ct state invalid", "ct state != established",
    "ct mark ~<mark>", "ct status dnat", "ct direction reply", "ct original <ip> saddr ~<net>", "fib daddr type ~local",
    "fib saddr type ~local",
];
const NFT_TCP_TESTS: &[&str] = &[
    "tcp flags syn",
    "tcp flags & (syn | ack) == syn",
    "tcp flags & (syn | ack) != ack",
];
#[rustfmt::skip]
const NFT_ENDS: &[&str] = &[
    "accept", "accept", "counter accept", "drop", "drop", "drop", "return", "counter", "meta mark set <mark>",
    "meta mark set meta mark | <mark>", "meta mark set meta mark ^ 0x1 accept", "th dport vmap { 22 : accept, 2379-6443 : drop }",
    "iifname vmap { \"eth0\" : drop, \"lo\" : accept }",
];
#[rustfmt::skip]
const NFT_ENDS_ABOVE_THE_LINK: &[&str] = &[
    "ct mark set <mark>", "meta mark set ct mark", "ct state vmap { established : accept, invalid : drop }",
];
#[rustfmt::skip]
const IPTABLES_TESTS: &[&str] = &[
    "~-s <net>", "~-d <host>", "~-i <link>", "~-o <link>", "~-i eth+", "-m L4 ~--dport <port>", "-m L4 ~--dport <low>:<high>",
    "-m L4 ~--sport <low>:<high>", "-m multiport ~--dports <port>,<port>,9000:11000", "-m multiport ~--ports <port>,<port>",
    "-m iprange ~--src-range <span>", "-m conntrack ~--ctstate NEW", "-m conntrack ~--ctstate RELATED,ESTABLISHED",
    "-m state ~--state INVALID,UNTRACKED", "-m conntrack --ctdir REPLY", "-m mark ~--mark <mark>/0x1", "-m mark ~--mark <mark>",
    "-m connmark ~--mark <mark>", "-m addrtype ~--dst-type LOCAL", "-m addrtype ~--src-type LOCAL",
    "-m set ~--match-set hosts<v> src", "-m set ~--match-set pairs<v> dst,dst", "-m comment --comment \"a -j b\"",
    "-m length --length 30:", "-m limit --limit 1000/second --limit-burst 100",
];
#[rustfmt::skip]
const IPTABLES_ENDS: &[&str] = &[
    "ACCEPT", "ACCEPT", "ACCEPT", "DROP", "DROP", "DROP", "RETURN", "MARK --set-mark <mark>", "MARK --or-mark <mark>",
    "MARK --xor-mark 0x1", "CONNMARK --save-mark", "CONNMARK --restore-mark", "CONNMARK --set-mark <mark>/0x3",
];

fn nft_table(dice: &mut Dice, name: usize, priorities: &mut Vec<i32>) -> String {
    let family = dice.pick(&["inet", "inet", "inet", "ip", "ip6", "netdev"]);
    let mut text = format!(
        "table {family} t{name} {{\nset ports {{ type inet_service; flags interval; elements = {{ 80, 6000-9000 }} }}\n"
    );
    for is_v6 in [false, true] {
        let sets = "set hosts<v> { type ipv<v>_addr; flags interval; elements = { <net> } }\n\
                    set pairs<v> { type ipv<v>_addr . inet_service; elements = { <host> . 22, <host> . 2380, <host> . 6443 } }\n";
        text += &dice.fill(sets, is_v6, "");
    }
    let hooks: &[&str] = match family {
        "netdev" => &["ingress device eth0", "ingress device eth1", "egress device eth0"],
        _ => &["input", "input", "output", "forward", "prerouting", "postrouting"],
    };
    for chain in 0..3 + dice.below(3) {
        let hook = (chain >= 2).then(|| dice.pick(hooks));
        let _ = writeln!(text, "chain c{chain} {{");
        if let Some(hook) = hook {
            let (priority, policy) = (
                priorities.swap_remove(dice.below(priorities.len())),
                dice.pick(&["accept", "accept", "accept", "drop"]),
            );
            let _ = writeln!(text, "type filter hook {hook} priority {priority}; policy {policy};");
        }
        for _ in 0..dice.below(5) {
            let (is_v6, protocol) = (
                family == "ip6" || family != "ip" && dice.below(2) == 0,
                dice.pick(&["tcp", "udp"]),
            );
            let (mut tests, mut ends) = (NFT_TESTS.to_vec(), NFT_ENDS.to_vec());
            tests.extend(NFT_TCP_TESTS.iter().filter(|_| protocol == "tcp"));
            ends.extend(
                [["jump c0", "goto c0"], ["jump c1", "goto c1"]]
                    .iter()
                    .take(chain)
                    .flatten(),
            );
            if family != "netdev" {
                // The kernel takes these at some hooks only.
                let takes_route_lookups = matches!(hook, Some("input" | "prerouting" | "forward" | "output"));
                tests.extend(
                    NFT_TESTS_ABOVE_THE_LINK
                        .iter()
                        .filter(|test| takes_route_lookups || !test.starts_with("fib")),
                );
                ends.extend(NFT_ENDS_ABOVE_THE_LINK);
                ends.extend(matches!(hook, Some("prerouting" | "output")).then_some("notrack"));
                if matches!(hook, Some("input" | "forward" | "output")) {
                    ends.extend([
                        "reject",
                        if protocol == "tcp" {
                            "reject with tcp reset"
                        } else {
                            "reject"
                        },
                    ]);
                }
            }
            let parts: Vec<_> = (0..1 + dice.below(2)).map(|_| dice.pick(&tests)).collect();
            let rule = format!("{} {}\n", parts.join(" "), dice.pick(&ends));
            text += &dice.fill(&rule.replace("L4", protocol), is_v6, "!= ");
        }
        text += "}\n";
    }
    format!("nft -f - <<'END'\n{text}}}\nEND\n")
}

fn iptables_table(dice: &mut Dice, backend: &str, table: &str) -> String {
    let is_v6 = dice.below(2) == 0;
    let chains: &[&str] = match table {
        "raw" => &["a", "b", "PREROUTING", "OUTPUT"],
        "mangle" => &["a", "b", "PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"],
        _ => &["a", "b", "INPUT", "FORWARD", "OUTPUT"],
    };
    let mut text = format!("*{table}\n:a -\n:b -\n");
    for (position, chain) in chains.iter().enumerate() {
        if position >= 2 {
            let _ = writeln!(text, ":{chain} {}", if dice.below(8) == 0 { "DROP" } else { "ACCEPT" });
        }
        for _ in 0..dice.below(4) {
            let protocol = dice.pick(&["tcp", "udp"]);
            let mut tests = IPTABLES_TESTS.to_vec();
            tests.extend(
                ["-m tcp ~--syn", "-m tcp ~--tcp-flags SYN,ACK ACK"]
                    .iter()
                    .filter(|_| protocol == "tcp"),
            );
            tests.retain(|test| match *chain {
                "INPUT" | "PREROUTING" => !test.starts_with("~-o"),
                "OUTPUT" | "POSTROUTING" => !test.starts_with("~-i"),
                _ => true,
            });
            let mut parts = vec![dice.pick(&tests), dice.pick(&tests)];
            parts.truncate(if parts[0][..4] == parts[1][..4] {
                1
            } else {
                1 + dice.below(2)
            });
            let mut ends: Vec<_> = IPTABLES_ENDS.iter().map(|end| format!("-j {end}")).collect();
            ends.extend(
                chains
                    .iter()
                    .take(position.min(2))
                    .flat_map(|to| [format!("-j {to}"), format!("-g {to}")]),
            );
            ends.extend(
                [("raw", "-j CT --notrack"), ("filter", "-j REJECT")]
                    .iter()
                    .filter(|it| it.0 == table)
                    .map(|it| it.1.into()),
            );
            let tests = parts.join(" ");
            let has_ports = ["L4", "tcp", "multiport"].iter().any(|word| tests.contains(word));
            let rule = format!(
                "-A {chain} {} {tests} {}\n",
                if has_ports { "-p L4" } else { "" },
                ends[dice.below(ends.len())]
            );
            text += &dice.fill(&rule.replace("L4", protocol), is_v6, "! ");
        }
    }
    format!(
        "ip{}tables-{backend}-restore --noflush <<'END'\n{text}COMMIT\nEND\n",
        if is_v6 { "6" } else { "" }
    )
}

/// An address in either net. One in eight is an end of the test's packets; the others cut up the subnets that are judged.
fn any_host(dice: &mut Dice, is_v6: bool) -> String {
    let net = 1 + dice.below(2);
    let host = if dice.below(8) == 0 {
        1 + dice.below(3)
    } else {
        4 + dice.below(200)
    };
    if is_v6 {
        format!("fd0{net}::{host:x}")
    } else {
        format!("10.{net}.0.{host}")
    }
}

/// Hundreds of address pairs and single addresses, in runs with one verdict, as rules or as one set.
fn address_lists(dice: &mut Dice) -> String {
    let is_v6 = dice.below(2) == 0;
    let (ip, family) = if is_v6 { ("ip6", "ipv6") } else { ("ip", "ipv4") };
    let form = dice.pick(&["iptables", "nft", "nft set"]);
    let mut rules = String::new();
    let mut sets = String::new();
    for run in 0..1 + dice.below(6) {
        let verdict = dice.pick(&["drop", "drop", "drop", "accept", "return", "jump logged"]);
        let pairs: Vec<_> = (0..1 + dice.below(150))
            .map(|_| (any_host(dice, is_v6), any_host(dice, is_v6)))
            .collect();
        if form == "nft set" {
            let elements: Vec<_> = pairs.iter().map(|(from, to)| format!("{from} . {to}")).collect();
            let elements = elements.join(", ");
            let _ = writeln!(
                sets,
                "set s{run} {{ type {family}_addr . {family}_addr; elements = {{ {elements} }} }}"
            );
            let _ = writeln!(rules, "{ip} saddr . {ip} daddr @s{run} {verdict}");
            continue;
        }
        for (from, to) in pairs {
            let port = dice.pick(&PORTS);
            let [for_iptables, for_nft] = match dice.below(40) {
                0 => [format!("-s {from}"), format!("{ip} saddr {from}")],
                1 => [format!("-d {to}"), format!("{ip} daddr {to}")],
                2..6 => [
                    format!("-s {from} -p tcp --dport {port}"),
                    format!("{ip} saddr {from} tcp dport {port}"),
                ],
                _ => [
                    format!("-s {from} -d {to}"),
                    format!("{ip} saddr {from} {ip} daddr {to}"),
                ],
            };
            let _ = match (form, verdict.strip_prefix("jump ")) {
                ("iptables", Some(chain)) => writeln!(rules, "-A many {for_iptables} -j {chain}"),
                ("iptables", None) => writeln!(rules, "-A many {for_iptables} -j {}", verdict.to_uppercase()),
                _ => writeln!(rules, "{for_nft} {verdict}"),
            };
        }
    }
    if form == "iptables" {
        return format!(
            "{ip}tables-nft-restore --noflush <<'END'\n*security\n:many -\n:logged -\n-A logged\n-A logged -j DROP\n\
             -A INPUT -j many\n-A FORWARD -j many\n-A OUTPUT -j many\n{rules}COMMIT\nEND\n"
        );
    }
    let bases = ["input", "forward", "output"]
        .map(|hook| format!("chain on_{hook} {{ type filter hook {hook} priority 70; jump many; }}\n"))
        .concat();
    format!(
        "nft -f - <<'END'\ntable inet lists {{\n{sets}chain logged {{ counter; drop; }}\nchain many {{\n{rules}}}\n{bases}}}\nEND\n"
    )
}

/// A shell script that loads a mix of nftables, iptables-nft and iptables-legacy rules.
pub fn ruleset(dice: &mut Dice) -> String {
    let mut script = "set -e\nipset restore <<END\n".to_owned();
    for (is_v6, family) in [(false, "inet"), (true, "inet6")] {
        let sets = "create hosts<v> hash:net family F\nadd hosts<v> <net>\ncreate pairs<v> hash:ip,port family F\n\
                    add pairs<v> <host>,tcp:<port>\nadd pairs<v> <host>,udp:<port>\n";
        script += &dice.fill(&sets.replace('F', family), is_v6, "");
    }
    script += "END\n";
    // No two are equal, since the order of such chains is not defined.
    let (mut priorities, mut tables) = (
        vec![-310, -250, -190, -120, -90, -10, 5, 10, 60, 150],
        vec!["filter", "mangle", "raw"],
    );
    for name in 0..1 + dice.below(3) {
        script += &match dice.pick(&["", "", "nft", "legacy"]) {
            "" => nft_table(dice, name, &mut priorities),
            backend => {
                let table = tables.remove(dice.below(tables.len() * 2).saturating_sub(tables.len()));
                iptables_table(dice, backend, table)
            }
        };
    }
    if dice.below(2) == 0 {
        script += &address_lists(dice);
    }
    script
}
