//! Tests that `check` correctly reads and evaluates the rules that the real firewall programs write.
//!
//! The nodes are cp1 (10.77.0.11) and w1 (10.77.0.21); `lab.boot` takes the address's last number. A node's bundle
//! tells `check` which traffic the node needs. A *ban* is a rule that drops packets because of the remote address.

use joinwright_model::report::Status::{Fail, Pass, Skip, Unknown, Warn};
use joinwright_tests::{Host, Lab};

use crate::firewall_common::{check_rules_with_bundle, lab_with_node_subnet};
use crate::{two_node_cluster_file, two_node_lab};

#[test]
fn a_firewalld_port_that_is_only_runtime_or_only_permanent_fails() {
    let lab = two_node_lab();
    let host = lab.boot("w1", 21);
    host.enable_firewall("firewalld");
    // Port 10250 is opened only at runtime, and 8472 only permanently. The worker's other ports are opened both ways.
    host.sh(
        "other_ports='--add-port=10290/tcp --add-port=30000-32767/tcp --add-port=30000-32767/udp'
         firewall-cmd $other_ports
         firewall-cmd --permanent $other_ports
         firewall-cmd --add-port 10250/tcp
         firewall-cmd --permanent --add-port 8472/udp",
    );

    check_rules_with_bundle(&host).assert_finding(
        "firewall.inbound",
        Fail,
        &[
            "10250/tcp (kubelet) from 10.77.0.11 and 2 more are allowed only at runtime, and after a reboot will be \
             rejected by firewalld zone public",
            "the same for 10250/tcp (kubelet, for metrics-server) from 10.244.0.0/16",
            "8472/udp (Flannel VXLAN) from 10.77.0.11 is rejected by firewalld zone public",
            "only the permanent rules allow it",
        ],
    );
}

/// Makes a series of changes in firewalld, each on top of the earlier ones, and runs `check` after each.
#[test]
fn firewallds_permanent_settings_are_read_as_firewalld_reads_them() {
    let lab = two_node_lab();
    let host = lab.boot("w1", 21);
    host.enable_firewall("firewalld");

    change_whether_firewalld_allows_the_kubelet(&host);
    change_whether_firewalld_forwards_between_pods(&host);

    // A policy rejects the host's outgoing traffic.
    assert_firewalld_blocks(
        &host,
        "6443/tcp (API server) to",
        &[
            "--new-policy r",
            "--policy r --add-ingress-zone=HOST",
            "--policy r --add-egress-zone=ANY",
            "--policy r --set-target=REJECT",
        ],
    );
}

/// Opens and closes the kubelet's port with a service, rich rules, zones, an ipset, a policy and direct rules.
fn change_whether_firewalld_allows_the_kubelet(host: &Host<'_>) {
    let kubelet = "10250/tcp (kubelet)";
    assert_firewalld_allows(host, kubelet, &["--add-service kube-worker"]);

    let reject = "rule family=ipv4 source address=10.77.0.11 port port=10250 protocol=tcp reject";
    assert_firewalld_blocks(host, kubelet, &[&format!("--add-rich-rule '{reject}'")]);

    let earlier_accept = "rule priority=-5 family=ipv4 source not address=10.9.0.0/16 service name=kubelet accept";
    assert_firewalld_allows(host, kubelet, &[&format!("--add-rich-rule '{earlier_accept}'")]);

    assert_firewalld_blocks(host, kubelet, &["--zone drop --add-interface eth0"]);

    // A match by source (zone `trusted`) wins over a match by interface (zone `drop`), until `drop` gets a lower
    // priority number.
    assert_firewalld_allows(
        host,
        kubelet,
        &[
            "--new-ipset nodes --type hash:net",
            "--ipset nodes --add-entry 10.77.0.0/24",
            "--zone trusted --add-source ipset:nodes",
        ],
    );
    assert_firewalld_blocks(host, kubelet, &["--zone drop --set-ingress-priority -1"]);

    // A policy is evaluated before the zone's own rules.
    assert_firewalld_allows(
        host,
        kubelet,
        &[
            "--new-policy p",
            "--policy p --add-ingress-zone=drop",
            "--policy p --add-egress-zone=HOST",
            "--policy p --add-port=10250/tcp",
        ],
    );

    let direct_drop = "--direct --add-rule ipv4 filter INPUT 0 -p tcp --dport 10250 -j DROP";
    assert_firewalld_blocks(host, kubelet, &[direct_drop]);

    // An unrelated passthrough rule does not make the result unknown.
    let passthrough = "--direct --add-passthrough ipv4 -t nat -A POSTROUTING -s 10.8.0.0/24 -j MASQUERADE";
    assert_firewalld_blocks(host, kubelet, &[passthrough]);
}

/// Allows and blocks forwarding between the CNI's interfaces, with their zone's `forward` setting and with a policy.
fn change_whether_firewalld_forwards_between_pods(host: &Host<'_>) {
    let pods = "between pods";
    assert_firewalld_allows(
        host,
        pods,
        &[
            "--zone drop --remove-interface eth0",
            "--add-interface cni0",
            "--add-interface flannel.1",
        ],
    );
    assert_firewalld_blocks(host, pods, &["--remove-forward"]);
    assert_firewalld_allows(
        host,
        pods,
        &[
            "--new-policy q",
            "--policy q --add-ingress-zone=public",
            "--policy q --add-egress-zone=public",
            "--policy q --set-target=ACCEPT",
        ],
    );
}

/// Makes `changes` in firewalld, and asserts that `check` then reports no problem with `traffic`.
#[track_caller]
fn assert_firewalld_allows(host: &Host<'_>, traffic: &str, changes: &[&str]) {
    let problems = change_firewalld_and_check(host, changes);
    assert!(!problems.contains(traffic), "{changes:?}: {problems}");
}

/// Makes `changes` in firewalld, and asserts that `check` then reports `traffic` as blocked.
#[track_caller]
fn assert_firewalld_blocks(host: &Host<'_>, traffic: &str, changes: &[&str]) {
    let problems = change_firewalld_and_check(host, changes);
    assert!(problems.contains(traffic), "{changes:?}: {problems}");
}

/// Runs `firewall-cmd --permanent` with each of `changes`, reloads, and returns the problems that `check` reports.
#[track_caller]
fn change_firewalld_and_check(host: &Host<'_>, changes: &[&str]) -> String {
    let mut script = String::new();
    for change in changes {
        script += &format!("firewall-cmd --permanent {change}\n");
    }
    script += "firewall-cmd --reload";
    host.sh(&script);

    // After a reload, the live rules agree with the permanent settings. So "allowed only at runtime" or "only the
    // permanent rules allow it" would mean that the agent misreads the settings.
    let problems = check_rules_with_bundle(host).to_string();
    assert!(!problems.contains("only"), "{changes:?}: {problems}");
    assert!(!problems.contains("unknown"), "{changes:?}: {problems}");
    problems
}

/// The iptables rules of Docker, with one container that publishes port 8080.
const DOCKER_RULES: &str = "\
*raw
-A PREROUTING -d 172.17.0.2/32 ! -i docker0 -j DROP
COMMIT
*filter
:FORWARD DROP
:DOCKER -
:DOCKER-USER -
:DOCKER-ISOLATION-STAGE-1 -
:DOCKER-ISOLATION-STAGE-2 -
-A FORWARD -j DOCKER-USER
-A FORWARD -j DOCKER-ISOLATION-STAGE-1
-A FORWARD -o docker0 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A FORWARD -o docker0 -j DOCKER
-A FORWARD -i docker0 -j ACCEPT
-A DOCKER ! -i docker0 -o docker0 -j DROP
-A DOCKER-ISOLATION-STAGE-1 -i docker0 ! -o docker0 -j DOCKER-ISOLATION-STAGE-2
-A DOCKER-ISOLATION-STAGE-2 -o docker0 -j DROP
COMMIT
*nat
:DOCKER -
-A PREROUTING -m addrtype --dst-type LOCAL -j DOCKER
-A OUTPUT ! -d 127.0.0.0/8 -m addrtype --dst-type LOCAL -j DOCKER
-A POSTROUTING -s 172.17.0.0/16 ! -o docker0 -j MASQUERADE
-A DOCKER -i docker0 -j RETURN
-A DOCKER ! -i docker0 -p tcp -m tcp --dport 8080 -j DNAT --to-destination 172.17.0.2:80
COMMIT
";

#[test]
fn etcd_is_not_reported_as_closed_while_the_firewall_is_stopped() {
    let lab = two_node_lab();
    let host = lab.boot("cp1", 11);
    host.enable_firewall("nftables");
    check_rules_with_bundle(&host).assert_finding("firewall.etcd-exposure", Pass, &[]);

    // The unit stays enabled, so the rules for the next boot still close etcd's ports.
    host.sh("systemctl stop nftables");
    check_rules_with_bundle(&host).assert_finding("firewall.etcd-exposure", Skip, &["filters nothing"]);
}

#[test]
fn dockers_rules_block_nothing_until_someone_adds_to_them() {
    let dual_stack = two_node_cluster_file()
        .replace("10.77.0.11", "[10.77.0.11, 'fd00:77::11']")
        .replace("10.77.0.21", "[10.77.0.21, 'fd00:77::21']");
    let lab = Lab::with_cluster_file(&dual_stack);
    let host = lab.boot("cp1", 11);

    host.sh(&format!("iptables-restore <<END\n{DOCKER_RULES}END"));
    check_rules_with_bundle(&host)
        .assert_finding("firewall.forward", Pass, &[])
        .assert_finding("firewall.etcd-exposure", Skip, &["filters nothing"])
        .assert_clean();

    // These rules block forwarding, redirect the API server's port to a container, and drop VXLAN over IPv6.
    host.sh("iptables -A DOCKER-USER -i eth0 -j DROP
             iptables -t nat -A DOCKER -p tcp --dport 6443 -j DNAT --to 172.17.0.3
             ip6tables-legacy -A INPUT -p udp --dport 8472 -j DROP");
    check_rules_with_bundle(&host)
        .assert_finding(
            "firewall.forward",
            Fail,
            &[
                "from pods to other nodes",
                "through NodePorts",
                "chain DOCKER-USER, rule 1",
            ],
        )
        .assert_finding(
            "firewall.inbound",
            Fail,
            &[
                "from fd00:77::21 is dropped by ip6tables-legacy",
                "may be diverted by iptables-nft table nat",
            ],
        );
}

#[test]
fn a_table_that_iptables_cannot_fully_list_is_read_with_nft() {
    let lab = two_node_lab();
    let host = lab.boot("w1", 21);

    // nft adds a chain to a table that iptables created. `check` finds the drop in that chain.
    host.sh("iptables -A INPUT -m conntrack --ctstate INVALID -j DROP
             nft 'table ip filter { chain own { type filter hook input priority 5; tcp dport 10250 drop; }; }'");
    check_rules_with_bundle(&host)
        .assert_finding("firewall.inbound", Fail, &["table ip filter, chain own"])
        .assert_only_problems(&["firewall.inbound"]);

    // Neither a harmless rule that iptables cannot list, nor a dormant table, is a problem.
    host.sh("nft flush ruleset
             nft 'table ip filter { chain INPUT { type filter hook input priority 0; tcp dport { 23, 25 } drop; }; }'
             nft 'table inet asleep { flags dormant; chain in { type filter hook input priority 0; policy drop; }; }'");
    check_rules_with_bundle(&host).assert_clean();

    // Without nft, those rules cannot be read.
    host.sh("rm /usr/sbin/nft");
    check_rules_with_bundle(&host).assert_finding("firewall.inbound", Unknown, &["nft is not installed"]);
}

/// A wrapper around nft. The agent lists a table as text and as JSON at the same time. The wrapper lets the text
/// listing finish, adds a chain that drops the kubelet's port, and only then runs the JSON listing.
const NFT_THAT_ADDS_A_RULE_BETWEEN_LISTINGS: &str = r#"#!/bin/bash
[[ $1 == --json ]] && until [[ -e /run/added ]]; do sleep 0.05; done
/usr/sbin/nft "$@" || exit
[[ -e /run/added ]] && exit
chain='chain in { type filter hook ingress device eth0 priority 0; tcp dport 10250 drop; }'
/usr/sbin/nft "table netdev edge { $chain; }"
touch /run/added
"#;

#[test]
fn a_rule_added_between_the_two_listings_of_its_table_is_found_and_quoted() {
    let lab = two_node_lab();
    let host = lab.boot("w1", 21);
    lab.write("nft", NFT_THAT_ADDS_A_RULE_BETWEEN_LISTINGS);
    host.sh("nft add table netdev edge
             install /lab/share/nft /usr/local/bin/nft");

    check_rules_with_bundle(&host).assert_finding(
        "firewall.inbound",
        Fail,
        &["table netdev edge, chain in", "tcp dport 10250 drop"],
    );
}

#[test]
fn a_ban_fails_the_check_only_if_it_covers_a_node() {
    let lab = lab_with_node_subnet();
    let host = lab.boot("cp1", 11);
    let check_with_ban_of = |addresses: &str| {
        host.sh(&format!(
            "nft flush ruleset
             nft 'table inet f {{ chain in {{ type filter hook input priority 0; ip saddr {addresses} drop; }}; }}'"
        ));
        check_rules_with_bundle(&host)
    };

    // The node subnet is 10.77.0.0/24. The bans cover a few addresses in it, then half of it, and then w1.
    check_with_ban_of("{ 10.77.0.66, 10.77.0.200-10.77.0.210 }").assert_clean();
    check_with_ban_of("10.77.0.128/25").assert_finding("firewall.inbound", Warn, &["from part of 10.77.0.0/24"]);
    check_with_ban_of("10.77.0.21").assert_finding(
        "firewall.inbound",
        Fail,
        &["6443/tcp (API server) from 10.77.0.21"],
    );
}

#[test]
fn without_a_bundle_a_port_fails_only_if_it_is_closed_to_everyone() {
    let lab = Lab::default();
    let host = lab.boot("host", 2);
    host.enable_firewall("ufw");
    // These checks need the other nodes' addresses, so they may warn or be skipped.
    let checks_that_need_a_bundle = ["firewall.etcd-exposure", "firewall.node-ports", "firewall.reachable"];
    let check_without_bundle = || {
        host.check("--role worker --cni flannel --only firewall")
            .allowing(&checks_that_need_a_bundle)
    };

    check_without_bundle()
        .assert_finding(
            "firewall.inbound",
            Fail,
            &["10250/tcp (kubelet)", "ufw's default policy"],
        )
        .assert_only_problems(&["firewall.inbound"]);

    // Allowing any subnet is enough, because `check` cannot know that the nodes are not in it.
    host.sh("ufw allow from 192.0.2.0/24");
    check_without_bundle().assert_clean();

    // At the next boot, a broken nftables.conf replaces ufw. Its rules cannot be read, so the result is unknown.
    host.sh("sed -i s/ENABLED=yes/ENABLED=no/ /etc/ufw/ufw.conf
             echo 'table inet broken {' >/etc/nftables.conf
             systemctl enable nftables");
    check_without_bundle().assert_finding(
        "firewall.inbound",
        Unknown,
        &["cannot load /etc/nftables.conf into a temporary network namespace"],
    );
}

#[test]
fn on_firewallds_iptables_backend_a_direct_accept_is_final() {
    let lab = two_node_lab();
    let host = lab.boot("w1", 21);
    host.sh(
        "sed -i s/^FirewallBackend=.*/FirewallBackend=iptables/ /etc/firewalld/firewalld.conf
         firewall-offline-cmd --direct --add-rule ipv4 filter FORWARD 0 -j ACCEPT",
    );
    host.enable_firewall("firewalld");

    // The direct rule allows forwarding, so only inbound traffic is blocked.
    check_rules_with_bundle(&host)
        .assert_finding(
            "firewall.inbound",
            Fail,
            &["firewalld zone public", "now and after a reboot"],
        )
        .assert_only_problems(&["firewall.inbound"]);

    host.apply();
    check_rules_with_bundle(&host).assert_clean();
}

#[test]
fn a_zone_that_network_manager_does_not_store_is_lost_at_boot() {
    let lab = two_node_lab();
    let host = lab.boot("w1", 21);
    host.enable_firewall("firewalld");
    // A unit with this name makes the agent believe that NetworkManager is running.
    host.sh("systemd-run --unit NetworkManager sleep infinity
             firewall-cmd --zone trusted --change-interface eth0");

    check_rules_with_bundle(&host).assert_finding("firewall.inbound", Fail, &["allowed only at runtime"]);
}

#[test]
fn among_forty_thousand_rules_the_one_that_bans_a_node_is_named() {
    let lab = two_node_lab();
    let host = lab.boot("cp1", 11);
    lab.write("rules", large_iptables_ruleset());
    host.sh("iptables-restore /lab/share/rules");

    check_rules_with_bundle(&host)
        .assert_finding("firewall.forward", Pass, &[])
        .assert_finding("firewall.inbound", Fail, &["rule 15001 `-A INPUT -s 10.77.0.21/32"])
        .assert_finding("firewall.outbound", Fail, &["the reply to", "rule 15001"])
        .assert_only_problems(&["firewall.inbound", "firewall.outbound"]);
}

/// Returns 20,000 FORWARD rules that each drop the traffic from one pod to another, and 20,000 INPUT rules that each
/// ban one address. INPUT's rule 15001 bans w1.
fn large_iptables_ruleset() -> String {
    let mut rules = String::new();
    for index in 0..20_000 {
        // The arithmetic only scatters the addresses, so that they do not merge into a few ranges.
        let source_pod = format!("10.244.{}.{}", index / 120, index % 120 * 2 + 1);
        let destination_pod = format!("10.244.{}.{}", index * 7 % 250, index * 13 % 250 + 1);
        rules += &format!("-A FORWARD -s {source_pod} -d {destination_pod} -j DROP\n");

        let banned_address = if index == 15_000 {
            "10.77.0.21".to_owned()
        } else {
            format!("10.1.{}.{}", index / 120, index % 120 * 2)
        };
        rules += &format!("-A INPUT -s {banned_address} -j DROP\n");
    }
    format!("*filter\n{rules}COMMIT\n")
}
