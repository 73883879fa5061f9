//! Rulesets as real programs write them. Generated ones meet real packets in `against_the_kernel`.

use joinwright_model::net::Family;
use joinwright_model::text_file::TextFile;

use super::budget::Budget;
use super::flow::{Direction, Flow, Region};
use super::ranges::Ranges;
use super::ruleset::{Backend, Origin, Ruleset, TCP};
use crate::firewall::parse::ipset::Ipsets;
use crate::firewall::parse::{firewalld, iptables, nft};

fn to_port(port: u128) -> Flow {
    let at = |net: &str| Ranges::of_nets([net.parse::<ipnet::IpNet>().unwrap()]);
    Flow {
        way: Direction::In,
        family: Family::V4,
        protocol: TCP,
        region: Region([at("192.0.2.11/32"), at("192.0.2.21/32"), Ranges::one(port)]),
        client_interface: "eth0".into(),
        server_interface: String::new(),
        bridges: Vec::new(),
        is_translated: false,
        cni_backend: None,
        ignores: &[],
    }
}

fn said(rules: &Ruleset, port: u128) -> String {
    match rules.judge(&to_port(port), &Budget::default()) {
        Err(error) => error.to_string(),
        Ok(outcome) => match (outcome.blocked.first(), outcome.unsure.first()) {
            (Some(stop), _) => rules.describe(stop),
            (None, Some(stop)) => format!("unsure: {}", rules.locate(stop.doubt.unwrap())),
            (None, None) => "open".to_owned(),
        },
    }
}

fn filter(lines: &str, sets: &str) -> Ruleset {
    let (text, origin) = (format!("*filter\n{lines}\nCOMMIT"), Origin::Kernel);
    Ruleset {
        tables: iptables::tables(
            &text,
            Backend::IptablesNft,
            &origin,
            Family::V4,
            &Ipsets::parse(sets, &text),
        )
        .unwrap(),
    }
}

#[test]
fn a_match_that_cannot_be_judged_counts_only_where_it_decides() {
    let limited = "-m limit --limit 3/min";
    for (lines, verdict) in [
        (format!("-A INPUT {limited} -j LOG"), "open"),
        (format!("-A INPUT {limited} -j ACCEPT"), "open"),
        (format!("-A INPUT -p udp {limited} -j DROP"), "open"),
        (
            format!("-A INPUT {limited} -j REJECT\n-A INPUT -j DROP"),
            "dropped by iptables-nft table filter, chain INPUT, rule 2",
        ),
        (
            format!("-A INPUT {limited} -j DROP"),
            "unsure: iptables-nft table filter, chain INPUT, rule 1",
        ),
        (
            format!(":INPUT DROP\n:log -\n-A INPUT {limited} -j ACCEPT\n-A INPUT {limited} -j log"),
            "unsure: iptables-nft table filter, chain INPUT, rule 1",
        ),
        ("-A INPUT -j NFQUEUE --queue-num 1".to_owned(), "unsure"),
    ] {
        let found = said(&filter(&lines, ""), 22);
        assert!(found.starts_with(verdict), "{lines}: {found}");
    }
}

#[test]
fn a_file_is_read_as_people_type_it() {
    let typed = ":INPUT DROP [0:0]\n[3:180] -A INPUT --protocol tcp --destination-port ssh --jump ACCEPT\n\
                 -A INPUT -j ACCEPT -m comment --comment \"-j DROP\" -p tcp --dport 6000: -s 192.0.2.0/255.255.255.0\n\
                 -I INPUT 1 -p tcp --dport 7000 -j REJECT";
    let open: Vec<_> = [22, 23, 6443, 7000]
        .into_iter()
        .filter(|port| said(&filter(typed, ""), *port) == "open")
        .collect();
    assert_eq!(open, [22, 6443]);
    assert_eq!(said(&filter("-A INPUT -j DROP\n-F\n-X\n-Z", ""), 22), "open");
    assert!(said(&filter(":a -\n-A INPUT -j a\n-A a -j a", ""), 22).contains("loop"));
}

#[test]
fn ipsets_are_read_unless_rules_fill_them() {
    let sets = "create nodes hash:net family inet\nadd nodes 192.0.2.0/28\ncreate ports hash:ip,port\nadd ports 192.0.2.21,tcp:80";
    let with = |lines| said(&filter(lines, sets), 80);
    assert!(
        with("-A INPUT -m set --match-set nodes src -m set --match-set ports dst,dst -j DROP").starts_with("dropped")
    );
    assert_eq!(
        with("-A INPUT -m set ! --match-set nodes src -j DROP\n-A INPUT -m set --match-set ports src,dst -j DROP"),
        "open"
    );
    assert!(
        with("-A INPUT -j SET --add-set nodes src\n-A INPUT -m set --match-set nodes dst -j DROP")
            .starts_with("unsure")
    );
    assert!(with("-A INPUT -m set --match-set unread src -j DROP").starts_with("unsure"));
}

#[test]
fn an_interface_is_in_the_zone_that_network_manager_gave_it() {
    let with = |bindings| {
        let zones = vec![
            TextFile::new("public.xml", "<zone/>"),
            TextFile::new("trusted.xml", "<zone target='ACCEPT'/>"),
        ];
        let settings = firewalld::Settings {
            default_zone: "public".into(),
            zones,
            policies: vec![],
            bindings,
            definition: &|_, _| None,
        };
        said(
            &Ruleset {
                tables: vec![firewalld::table(&settings, None).unwrap()],
            },
            22,
        )
    };
    assert!(with(vec![]).starts_with("rejected by firewalld zone public"));
    assert_eq!(with(vec![("eth0".into(), "trusted".into())]), "open");
}

#[test]
fn nft_1_0_names_an_ingress_chains_devices_in_the_text_alone() {
    let json = r#"{"nftables": [{"table": {"family": "netdev", "name": "t"}},
        {"chain": {"family": "netdev", "table": "t", "name": "c", "type": "filter", "hook": "ingress", "prio": 0, "policy": "drop"}}]}"#;
    for (devices, is_open) in [
        ("device \"eth0\"", false),
        ("devices = { eth1, eth0 }", false),
        ("device \"eth1\"", true),
    ] {
        let listing = format!(
            "table netdev t {{ # handle 1\n\tchain c {{ # handle 1\n\t\ttype filter hook ingress {devices} priority filter;"
        );
        assert_eq!(
            said(
                &Ruleset {
                    tables: nft::tables(json, &listing, &Origin::Kernel).unwrap()
                },
                22
            ) == "open",
            is_open
        );
    }
}

#[test]
fn two_comparisons_that_nft_lists_as_a_reversed_range_match_what_lies_between() {
    let port = serde_json::json!({"payload": {"protocol": "tcp", "field": "dport"}});
    let json = serde_json::json!({"nftables": [
        {"table": {"family": "ip", "name": "t"}},
        {"chain": {"family": "ip", "table": "t", "name": "in", "hook": "input", "prio": 0}},
        {"rule": {"family": "ip", "table": "t", "chain": "in", "expr": [
            {"match": {"op": "!=", "left": port, "right": {"range": [8472, 2380]}}}, {"drop": null}]}},
    ]});
    let rules = Ruleset {
        tables: nft::tables(&json.to_string(), "", &Origin::Kernel).unwrap(),
    };
    assert_eq!(
        [80, 2380, 2381, 8471, 8472].map(|port| said(&rules, port) == "open"),
        [true, true, false, false, true]
    );
}

#[test]
fn a_services_chains_are_left_out_and_the_rule_that_leads_there_is_named() {
    let text =
        "*nat\n:KUBE-SVC-A -\n-A PREROUTING -p tcp --dport 80 -j KUBE-SVC-A\n-A KUBE-SVC-A -j KUBE-SEP-B\nCOMMIT";
    let tables = iptables::tables(
        text,
        Backend::IptablesNft,
        &Origin::Kernel,
        Family::V4,
        &Ipsets::parse("", text),
    );
    let rules = Ruleset {
        tables: tables.unwrap(),
    };
    assert_eq!((rules.tables[0].chains.len(), rules.tables[0].unread), (1, 1));
    assert!(said(&rules, 80).starts_with("unsure: iptables-nft table nat, chain PREROUTING, rule 1"));
    assert_eq!(said(&rules, 22), "open");

    for (chain, chains, verdict) in [
        ("service-A-default/web/tcp/", 1, "unsure"),
        ("service-endpoints-check", 2, "dropped"),
    ] {
        let json = serde_json::json!({"nftables": [
            {"table": {"family": "ip", "name": "kube-proxy"}},
            {"chain": {"family": "ip", "table": "kube-proxy", "name": "in", "hook": "input", "prio": 0}},
            {"chain": {"family": "ip", "table": "kube-proxy", "name": chain}},
            {"rule": {"family": "ip", "table": "kube-proxy", "chain": "in", "expr": [{"jump": {"target": chain}}]}},
            {"rule": {"family": "ip", "table": "kube-proxy", "chain": chain, "expr": [{"drop": null}]}},
        ]});
        let rules = Ruleset {
            tables: nft::tables(&json.to_string(), "", &Origin::Kernel).unwrap(),
        };
        assert_eq!(rules.tables[0].chains.len(), chains);
        assert!(said(&rules, 22).starts_with(verdict), "{}", said(&rules, 22));
    }
}

/// Every pod to every pod, on one port.
fn between_pods() -> Flow {
    let pods = Ranges::of_nets(["10.244.0.0/16".parse::<ipnet::IpNet>().unwrap()]);
    let region = Region([pods.clone(), pods, Ranges::one(80)]);
    Flow {
        way: Direction::Forward,
        region,
        server_interface: "cni0".into(),
        ..to_port(80)
    }
}

fn pod(number: usize) -> String {
    format!("10.244.{}.{}", number / 250, number % 250)
}

/// The budget is what shows that the work is not quadratic.
#[test]
fn long_lists_of_addresses_stay_within_the_budget() {
    let pair = |i: usize| format!("-s {} -d {}", pod(i * 2), pod(i * 7919 % 60_000));
    let lists: [&dyn Fn(usize) -> String; 5] = [
        &|i| format!("-A FORWARD {} -j DROP", pair(i)),
        &|i| format!("-A FORWARD {0} -j LOG\n-A FORWARD {0} -j logged", pair(i)),
        &|i| format!("-A FORWARD -s {} -d {} -j REJECT", pod(1), pod(i * 2)),
        &|i| format!("-A FORWARD -s {} -j DROP", pod(i * 7919 % 60_000)),
        &|i| format!("-A FORWARD -d {} -j DROP", pod(i * 7919 % 60_000)),
    ];
    for list in lists {
        let lines: Vec<_> = (0..20_000).map(list).collect();
        let rules = filter(
            &format!(":logged -\n-A logged -j LOG\n-A logged -j DROP\n{}", lines.join("\n")),
            "",
        );
        let outcome = rules.judge(&between_pods(), &Budget::default()).expect(&lines[1]);
        assert!(
            outcome.blocked.iter().all(|stop| stop.is_ban) && !outcome.blocked.is_empty(),
            "{}",
            lines[1]
        );
        assert!(!outcome.passing.is_empty() && outcome.unsure.is_empty(), "{}", lines[1]);
    }
}

#[test]
fn past_the_budget_there_is_no_verdict() {
    let line = |i: usize| {
        format!(
            "-A FORWARD -s {} -d {} -j {}\n",
            pod(i * 2),
            pod(i),
            ["DROP", "ACCEPT"][i % 2]
        )
    };
    let rules = filter(&(0..20_000).map(line).collect::<String>(), "");
    let error = rules.judge(&between_pods(), &Budget::default()).err().unwrap();
    assert!(error.to_string().contains("over 10 million steps"), "{error}");
}

#[test]
fn a_drop_is_a_ban_if_the_other_hosts_address_leads_to_it() {
    let zone = ":lan -\n-A INPUT -s 192.0.2.0/24 -j lan\n-A lan -m conntrack --ctstate ESTABLISHED -j ACCEPT";
    for (lines, is_ban) in [
        ("-A INPUT -s 192.0.2.11 -j DROP".to_owned(), true),
        ("-A INPUT -s 192.0.0.0/8 -p tcp --dport 80 -j REJECT".to_owned(), true),
        ("-A INPUT ! -s 198.51.100.0/24 -j DROP".to_owned(), true),
        (format!("{zone}\n-A lan -j DROP"), true),
        (
            format!("{zone}\n-A lan -p tcp --dport 22 -j ACCEPT\n-A lan -j DROP"),
            false,
        ),
        (":INPUT DROP".to_owned(), false),
        ("-A INPUT -s 0.0.0.0/0 -j DROP".to_owned(), false),
        (
            "-A INPUT -i eth0 -d 192.0.2.21 -p tcp --dport 80 -j DROP".to_owned(),
            false,
        ),
    ] {
        let outcome = filter(&lines, "").judge(&to_port(80), &Budget::default()).unwrap();
        assert_eq!(outcome.blocked[0].is_ban, is_ban, "{lines}");
    }
}
