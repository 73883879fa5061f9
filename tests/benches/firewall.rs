//! Measures the agent's firewall checks on large rulesets, and compares that with only listing the rules.
//!
//! One kind of ruleset has 50,000 rules like kube-proxy's. The other has 20,000 *bans*: rules that each drop the
//! traffic from one address, as fail2ban's do.

use joinwright_tests::{Lab, cluster_file};

use crate::cost::{NO_SETUP, median_costs};

const KUBE_PROXY_RULES: usize = 50_000;
const BANS: usize = 20_000;
const RUNS: usize = 5;

/// Skips `firewall.reachable`, which connects to the other nodes instead of reading the rules.
const CHECK_FIREWALL: &str = "joinwright-agent check --only firewall --skip firewall.reachable";

/// A firewall's commands for loading a file of rules, and for listing all rules.
struct Backend {
    load: &'static str,
    list: &'static str,
}

const IPTABLES: Backend = Backend {
    load: "iptables-restore -n",
    list: "iptables-save",
};

const NFTABLES: Backend = Backend {
    load: "nft -f",
    list: "nft list ruleset",
};

pub fn measure() {
    // The nodes are at 10.77.0.11 and 10.77.0.21.
    let file = cluster_file(&[("cp1", 11, "roles: control-plane"), ("w1", 21, "roles: worker")]);
    compare_with_listing("kube-proxy's rules", &file, &IPTABLES, &kube_proxy_iptables_rules());
    compare_with_listing("kube-proxy's rules", &file, &NFTABLES, &kube_proxy_nftables_rules());

    // With this node subnet, every ban concerns traffic that the checks have to evaluate.
    let file = file.replace("cni: flannel", "nodeSubnets: 10.77.0.0/16");
    for (label, kind) in [
        ("bans by source and destination", BanKind::SourceAndDestination),
        ("bans by source", BanKind::Source),
    ] {
        compare_with_listing(label, &file, &IPTABLES, &iptables_bans(kind));
        compare_with_listing(label, &file, &NFTABLES, &nftables_bans(kind));
    }
}

/// Loads `rules` on a new worker whose firewall rejects by default, and prints what checking and listing them cost.
fn compare_with_listing(label: &str, cluster_file: &str, backend: &Backend, rules: &str) {
    let Backend { load, list } = backend;
    let lab = Lab::with_cluster_file(cluster_file);
    lab.write("rules", rules);

    let last_address_octet = 21;
    let host = lab.boot("w1", last_address_octet);
    host.enable_firewall("iptables");
    host.apply();
    host.sh(&format!("{load} /lab/share/rules"));

    let [check, listing] = median_costs(&host, RUNS, NO_SETUP, [CHECK_FIREWALL, list]);
    let ratio = check.seconds / listing.seconds;
    println!("{label}: {ratio:.1} times as long as `{list}`");
    println!("  check: {check}");
    println!("  listing: {listing}");
}

/// A Kubernetes Service with two pods.
struct Service {
    name: String,
    cluster_ip: String,
    pod_ips: [String; 2],
}

/// Returns as many Services as it takes for kube-proxy to write `KUBE_PROXY_RULES` rules.
fn services(rules_per_service: usize) -> impl Iterator<Item = Service> {
    let count = KUBE_PROXY_RULES.div_ceil(rules_per_service);
    (0..count).map(|index| {
        let address_in = |prefix: &str| format!("{prefix}.{}.{}", index / 250, index % 250 + 1);
        Service {
            name: format!("{index:016}"),
            cluster_ip: address_in("10.96"),
            pod_ips: [address_in("10.244"), address_in("10.245")],
        }
    })
}

/// Returns rules like those of kube-proxy in iptables mode, as input for iptables-restore.
fn kube_proxy_iptables_rules() -> String {
    let mut chains = String::from(":KUBE-SERVICES -\n:KUBE-MARK-MASQ -\n");
    let mut rules = String::new();
    rules += "-A PREROUTING -j KUBE-SERVICES\n";
    rules += "-A OUTPUT -j KUBE-SERVICES\n";
    rules += "-A KUBE-MARK-MASQ -j MARK --or-mark 0x4000\n";

    let rules_per_service = 8;
    for service in services(rules_per_service) {
        let name = &service.name;
        let comment = format!("-m comment --comment \"default/web-{name}:http cluster IP\"");
        let to_service = format!("-d {}/32 -p tcp {comment} -m tcp --dport 80", service.cluster_ip);
        let service_chain = format!("KUBE-SVC-{name}");
        chains += &format!(":{service_chain} -\n");
        rules += &format!("-A KUBE-SERVICES {to_service} -j {service_chain}\n");
        rules += &format!("-A {service_chain} ! -s 10.244.0.0/15 {to_service} -j KUBE-MARK-MASQ\n");

        for (index, pod_ip) in service.pod_ips.iter().enumerate() {
            // The first pod gets half of the connections, and the second gets the rest.
            let selection = if index == 0 {
                "-m statistic --mode random --probability 0.5"
            } else {
                ""
            };
            let pod_chain = format!("KUBE-SEP-{index}{name}");
            chains += &format!(":{pod_chain} -\n");
            rules += &format!("-A {service_chain} {comment} {selection} -j {pod_chain}\n");
            rules += &format!("-A {pod_chain} -s {pod_ip}/32 {comment} -j KUBE-MARK-MASQ\n");
            rules += &format!("-A {pod_chain} -p tcp {comment} -m tcp -j DNAT --to-destination {pod_ip}:8080\n");
        }
    }
    format!("*nat\n{chains}{rules}COMMIT\n")
}

/// Returns rules like those of kube-proxy in nftables mode, as input for `nft -f`.
fn kube_proxy_nftables_rules() -> String {
    let mut chains = String::new();
    let mut map_elements = Vec::new();

    let rules_per_service = 6;
    for service in services(rules_per_service) {
        let name = &service.name;
        let cluster_ip = &service.cluster_ip;
        let pod_chain = |pod_ip: &str| format!("endpoint-{name}-default/web/tcp/http__{pod_ip}/8080");
        for pod_ip in &service.pod_ips {
            chains += &format!(
                "chain {} {{
                   ip saddr {pod_ip} jump mark-for-masquerade
                   meta l4proto tcp dnat to {pod_ip}:8080
                 }}\n",
                pod_chain(pod_ip)
            );
        }

        let service_chain = format!("service-{name}-default/web/tcp/http");
        let first_pod_chain = pod_chain(&service.pod_ips[0]);
        let second_pod_chain = pod_chain(&service.pod_ips[1]);
        chains += &format!(
            "chain {service_chain} {{
               ip daddr {cluster_ip} tcp dport 80 ip saddr != 10.244.0.0/15 jump mark-for-masquerade
               numgen random mod 2 vmap {{ 0 : goto {first_pod_chain}, 1 : goto {second_pod_chain} }}
             }}\n"
        );
        map_elements.push(format!("{cluster_ip} . tcp . 80 : goto {service_chain}"));
    }

    let map_elements = map_elements.join(", ");
    format!(
        "table ip kube-proxy {{
           chain mark-for-masquerade {{ meta mark set mark or 0x4000; }}
           {chains}
           map service-ips {{ type ipv4_addr . inet_proto . inet_service : verdict; elements = {{ {map_elements} }}; }}
           chain services {{ ip daddr . meta l4proto . th dport vmap @service-ips; }}
           chain nat-prerouting {{ type nat hook prerouting priority dstnat; jump services; }}
           chain nat-output {{ type nat hook output priority -100; jump services; }}
         }}\n"
    )
}

#[derive(Clone, Copy)]
enum BanKind {
    /// Drops incoming traffic from one address in the node subnet.
    Source,
    /// Drops forwarded traffic between two addresses in the pod subnet.
    SourceAndDestination,
}

/// A rule that drops the traffic from `source`: all of it, or only that to `destination`.
struct Ban {
    source: String,
    destination: Option<String>,
}

fn bans(kind: BanKind) -> impl Iterator<Item = Ban> {
    (0..BANS).map(move |index| {
        // Only every second address is banned, so that no two sources merge into a range.
        let source_in = |prefix: &str| format!("{prefix}.{}.{}", index / 120 + 1, index % 120 * 2 + 1);
        match kind {
            BanKind::Source => Ban {
                source: source_in("10.77"),
                destination: None,
            },
            BanKind::SourceAndDestination => Ban {
                source: source_in("10.244"),
                // The factors 7 and 13 only scatter the destinations.
                destination: Some(format!("10.244.{}.{}", index * 7 % 250, index * 13 % 250 + 1)),
            },
        }
    })
}

/// Returns the bans as input for iptables-restore.
fn iptables_bans(kind: BanKind) -> String {
    let mut rules = String::new();
    for Ban { source, destination } in bans(kind) {
        rules += &match destination {
            Some(destination) => format!("-I FORWARD -s {source} -d {destination} -j DROP\n"),
            None => format!("-I INPUT -s {source} -j DROP\n"),
        };
    }
    format!("*filter\n{rules}COMMIT\n")
}

/// Returns the bans as input for `nft -f`.
fn nftables_bans(kind: BanKind) -> String {
    let mut rules = String::new();
    for Ban { source, destination } in bans(kind) {
        rules += &match destination {
            Some(destination) => format!("ip saddr {source} ip daddr {destination} drop\n"),
            None => format!("ip saddr {source} drop\n"),
        };
    }

    let hook = match kind {
        BanKind::Source => "input",
        BanKind::SourceAndDestination => "forward",
    };
    format!(
        "table ip bans {{
           chain bans {{
             type filter hook {hook} priority -5
             {rules}
           }}
         }}\n"
    )
}
