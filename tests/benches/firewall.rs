//! Judging a firewall that has 50,000 of kube-proxy's rules, or 20,000 bans, beside listing them.

use joinwright_tests::{Lab, cluster_file};

use crate::cost::medians;

const RULES: usize = 50_000;
const BANS: usize = 20_000;

/// A Service's name and address, and its two pods'.
fn services(rules_of_each: usize) -> impl Iterator<Item = (String, String, [String; 2])> {
    (0..RULES.div_ceil(rules_of_each)).map(|n| {
        let [own, first, second] =
            ["10.96", "10.244", "10.245"].map(|net| format!("{net}.{}.{}", n / 250, n % 250 + 1));
        (format!("{n:016}"), own, [first, second])
    })
}

fn for_iptables() -> String {
    let mut chains = "*nat\n:KUBE-SERVICES -\n:KUBE-MARK-MASQ -\n".to_owned();
    let mut rules =
        "-A PREROUTING -j KUBE-SERVICES\n-A OUTPUT -j KUBE-SERVICES\n-A KUBE-MARK-MASQ -j MARK --or-mark 0x4000\n"
            .to_owned();
    for (name, address, pods) in services(8) {
        let comment = format!("-m comment --comment \"default/web-{name}:http cluster IP\"");
        let to = format!("-d {address}/32 -p tcp {comment} -m tcp --dport 80");
        chains += &format!(":KUBE-SVC-{name} -\n");
        rules += &format!(
            "-A KUBE-SERVICES {to} -j KUBE-SVC-{name}\n-A KUBE-SVC-{name} ! -s 10.244.0.0/15 {to} -j KUBE-MARK-MASQ\n"
        );
        for (index, (pod, share)) in pods
            .iter()
            .zip(["-m statistic --mode random --probability 0.5", ""])
            .enumerate()
        {
            let chain = format!("KUBE-SEP-{index}{name}");
            chains += &format!(":{chain} -\n");
            rules += &format!(
                "-A KUBE-SVC-{name} {comment} {share} -j {chain}\n-A {chain} -s {pod}/32 {comment} -j KUBE-MARK-MASQ
-A {chain} -p tcp {comment} -m tcp -j DNAT --to-destination {pod}:8080\n"
            );
        }
    }
    chains + &rules + "COMMIT\n"
}

fn for_nftables() -> String {
    let mut text = "table ip kube-proxy {\nchain mark-for-masquerade { meta mark set mark or 0x4000; }\n".to_owned();
    let mut elements = Vec::new();
    for (name, address, pods) in services(6) {
        let [first, second] = pods.map(|pod| {
            let chain = format!("endpoint-{name}-default/web/tcp/http__{pod}/8080");
            text += &format!(
                "chain {chain} {{ ip saddr {pod} jump mark-for-masquerade; meta l4proto tcp dnat to {pod}:8080; }}\n"
            );
            chain
        });
        let chain = format!("service-{name}-default/web/tcp/http");
        text += &format!(
            "chain {chain} {{ ip daddr {address} tcp dport 80 ip saddr != 10.244.0.0/15 jump mark-for-masquerade
               numgen random mod 2 vmap {{ 0 : goto {first}, 1 : goto {second} }}; }}\n"
        );
        elements.push(format!("{address} . tcp . 80 : goto {chain}"));
    }
    text + &format!(
        "map service-ips {{ type ipv4_addr . inet_proto . inet_service : verdict; elements = {{ {} }}; }}
         chain services {{ ip daddr . meta l4proto . th dport vmap @service-ips; }}
         chain nat-prerouting {{ type nat hook prerouting priority dstnat; jump services; }}
         chain nat-output {{ type nat hook output priority -100; jump services; }}\n}}\n",
        elements.join(", ")
    )
}

/// The source of each ban, and for a pair its destination. All are in subnets that the check judges.
fn bans(in_pairs: bool) -> impl Iterator<Item = (String, Option<String>)> {
    (0..BANS).map(move |i| {
        let source = |net: &str| format!("{net}.{}.{}", i / 120 + 1, i % 120 * 2 + 1);
        match in_pairs {
            true => (
                source("10.244"),
                Some(format!("10.244.{}.{}", i * 7 % 250, i * 13 % 250 + 1)),
            ),
            false => (source("10.77"), None),
        }
    })
}

fn bans_for_iptables(in_pairs: bool) -> String {
    let rule = |(source, destination)| match destination {
        Some(destination) => format!("-I FORWARD -s {source} -d {destination} -j DROP\n"),
        None => format!("-I INPUT -s {source} -j DROP\n"),
    };
    format!("*filter\n{}COMMIT\n", bans(in_pairs).map(rule).collect::<String>())
}

fn bans_for_nftables(in_pairs: bool) -> String {
    let rule = |(source, destination)| match destination {
        Some(destination) => format!("ip saddr {source} ip daddr {destination} drop\n"),
        None => format!("ip saddr {source} drop\n"),
    };
    let hook = if in_pairs { "forward" } else { "input" };
    let rules: String = bans(in_pairs).map(rule).collect();
    format!("table ip bans {{\nchain bans {{\ntype filter hook {hook} priority -5\n{rules}}}\n}}\n")
}

pub fn measure() {
    let file = cluster_file(&[("cp1", 11, "roles: control-plane"), ("w1", 21, "roles: worker")]);
    let with_subnet = file.replace("cni: flannel", "nodeSubnets: 10.77.0.0/16");
    let iptables = ("iptables-restore -n", "iptables-save");
    let nft = ("nft -f", "nft list ruleset");
    for (name, file, rules, (load, list)) in [
        ("kube-proxy's rules", &file, for_iptables(), iptables),
        ("kube-proxy's rules", &file, for_nftables(), nft),
        ("address pairs", &with_subnet, bans_for_iptables(true), iptables),
        ("address pairs", &with_subnet, bans_for_nftables(true), nft),
        ("single bans", &with_subnet, bans_for_iptables(false), iptables),
        ("single bans", &with_subnet, bans_for_nftables(false), nft),
    ] {
        let lab = Lab::rendering(file);
        lab.write("rules", rules);
        let host = lab.boot("w1", 21);
        host.turn_on("iptables");
        host.apply();
        host.sh(&format!("{load} /lab/share/rules"));
        let [ours, theirs] = medians(
            &host,
            5,
            "",
            ["joinwright-agent check --only firewall --skip firewall.reachable", list],
        );
        println!(
            "{name}: {:.1} times as long as `{list}`\n  check: {ours}\n  listing: {theirs}",
            ours.seconds / theirs.seconds
        );
    }
}
