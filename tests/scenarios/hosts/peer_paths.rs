//! Tests that the peer checks find network faults between two hosts, by sending real packets.
//!
//! In the `peer` checks, the agents of two nodes send each other probes (test packets). The nodes are cp1 (10.77.0.11)
//! and w1 (10.77.0.21), which are connected by a simulated switch.
//!
//! `allowing(CHECKS)` lets those checks warn or be skipped in the assertion that follows it.

use std::thread;

use joinwright_model::report::Status::{Fail, Pass, Skip, Unknown};
use joinwright_tests::{Lab, MACHINE_DEPENDENT_CHECKS};

use crate::{boot_with_agents, two_node_cluster_file, two_node_lab};

/// Selects the `firewall` checks as well as the `peer` checks, to show that a fault is not reported twice.
const PEER_AND_FIREWALL: &str = "--only peer,firewall";

/// Replaces the switch's nftables rules with `rules`, which apply to the traffic between the hosts.
fn filter_on_switch(lab: &Lab, rules: &str) {
    let chain = format!("chain through {{ type filter hook forward priority 0; {rules}; }}");
    lab.on_switch(&format!("nft 'flush ruleset; table bridge fault {{ {chain}; }}'"));
}

#[test]
fn a_filter_between_the_hosts_is_reported_with_its_direction() {
    let lab = two_node_lab();
    let [cp1, w1] = boot_with_agents(&lab);
    w1.check(PEER_AND_FIREWALL)
        .assert_finding("peer.paths", Pass, &[])
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_clean();

    // The switch drops UDP in both directions.
    filter_on_switch(&lab, "meta l4proto udp drop");
    let both_directions = [
        "8472/udp (Flannel VXLAN) over IPv4 from w1 to cp1 is blocked by something between the hosts",
        "from cp1 to w1",
        "cp1's own rules allow it",
    ];
    w1.check(PEER_AND_FIREWALL)
        .assert_finding("peer.paths", Fail, &both_directions)
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_only_problems(&["peer.paths"]);

    // The switch drops VXLAN packets only on their way to w1. Both hosts report that direction, and not the other.
    filter_on_switch(&lab, "ip daddr 10.77.0.21 udp dport 8472 drop");
    let one_direction = ["from cp1 to w1 is blocked by something between the hosts"];
    for host in [&cp1, &w1] {
        let checked = host
            .check(PEER_AND_FIREWALL)
            .assert_finding("peer.paths", Fail, &one_direction);
        assert!(!checked.to_string().contains("from w1 to cp1"), "{checked}");
    }

    // The switch drops only the replies from the kubelet's port.
    filter_on_switch(&lab, "tcp sport 10250 drop");
    let replies_lost = ["10250/tcp (kubelet)", "it arrived, and w1's answer did not"];
    cp1.check(PEER_AND_FIREWALL)
        .assert_finding("peer.paths", Fail, &replies_lost)
        .assert_finding("firewall.reachable", Skip, &["peer.paths"]);
}

#[test]
fn ip_in_ip_and_ipv6_are_probed_too() {
    let dual_stack_calico = two_node_cluster_file()
        .replace("10.77.0.11", "[10.77.0.11, 'fd00:77::11']")
        .replace("10.77.0.21", "[10.77.0.21, 'fd00:77::21']")
        .replace("flannel", "calico");
    let lab = Lab::with_cluster_file(&dual_stack_calico);
    let [_cp1, w1] = boot_with_agents(&lab);

    filter_on_switch(&lab, "ip protocol 4 drop; ip6 daddr fd00:77::21 tcp dport 179 drop");

    let blocked_paths = [
        "IP protocol 4 (Calico IP-in-IP)",
        "179/tcp (Calico BGP) over IPv6 from cp1 to w1",
    ];
    w1.check(PEER_AND_FIREWALL)
        .assert_finding("peer.paths", Fail, &blocked_paths);
}

#[test]
fn an_mtu_black_hole_is_distinguished_from_a_filter() {
    let lab = two_node_lab();
    let [cp1, w1] = boot_with_agents(&lab);

    // One host has a larger MTU than the network.
    w1.sh("ip link set eth0 mtu 9000");
    let jumbo_frames_lost = ["does not carry w1's MTU", "1500 bytes arrive, and those of 9000 do not"];
    w1.check(PEER_AND_FIREWALL)
        .assert_finding("peer.mtu", Fail, &jumbo_frames_lost)
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_only_problems(&["peer.mtu"]);

    // The network silently drops packets that both hosts' MTUs allow.
    w1.sh("ip link set eth0 mtu 1500");
    filter_on_switch(&lab, "ip length gt 1400 drop");
    let full_size_packets_lost = [
        "1400 bytes arrive, and those of 1500 do not",
        "TCP works with small packets",
    ];
    cp1.check(PEER_AND_FIREWALL)
        .assert_finding("peer.mtu", Fail, &full_size_packets_lost)
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_only_problems(&["peer.mtu"]);

    // The network's limit is no fault once both hosts use it as their MTU.
    cp1.sh("ip link set eth0 mtu 1400");
    w1.sh("ip link set eth0 mtu 1400");
    w1.check(PEER_AND_FIREWALL)
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_clean();
}

#[test]
fn a_check_names_the_firewall_rule_on_the_other_host() {
    let lab = two_node_lab();
    let [cp1, w1] = boot_with_agents(&lab);

    // w1 blocks two ports, but not its agent's. So cp1 can ask that agent for w1's rules.
    w1.sh("ufw default allow incoming
           ufw deny 8472/udp
           ufw reject 10250/tcp
           ufw --force enable");
    let rules_on_w1 = [
        "from cp1 to w1 is dropped by ufw rule `deny 8472/udp`",
        "rejected by ufw rule `reject 10250/tcp`",
        "on w1",
    ];
    cp1.check(PEER_AND_FIREWALL)
        .assert_finding("peer.paths", Fail, &rules_on_w1)
        .assert_finding("peer.paths", Fail, &["refused: a reset came back"])
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_only_problems(&["peer.paths"]);
    w1.check(PEER_AND_FIREWALL)
        .assert_finding("peer.paths", Skip, &["firewall.inbound reports the cause"])
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_only_problems(&["firewall.inbound"]);

    // Now w1 blocks its agent's port too. cp1 learns of the rules only when w1's agent connects to cp1,
    // which it does when it starts.
    w1.sh("ufw default deny incoming; systemctl restart joinwright-agent");
    // Only grep's exit code counts, because the check is expected to fail.
    cp1.wait_until("joinwright-agent check --only peer.agents | grep ufw || test ${PIPESTATUS[1]} = 0");
    cp1.check("--only peer")
        .assert_finding("peer.agents", Fail, &["ufw's default policy", "on w1", "deny 8472/udp"])
        .assert_only_problems(&["peer.agents"]);
}

#[test]
fn the_peer_checks_are_unknown_while_a_peers_agent_is_not_up() {
    let lab = two_node_lab();
    // The number is the last part of the host's address.
    let w1 = lab.boot("w1", 21);
    w1.apply();

    // cp1 is off.
    w1.check("--only peer")
        .assert_finding("peer.agents", Unknown, &["cp1's agent is not up", "down"])
        .assert_only_problems(&["peer.agents"]);

    // cp1 is on, but runs no agent.
    lab.boot("cp1", 11);
    w1.check("--only peer")
        .assert_finding("peer.agents", Unknown, &["nothing listens"])
        .assert_only_problems(&["peer.agents"]);

    // When another peer check runs alone, peer.agents cannot report the cause. That check is then unknown itself.
    for id in ["peer.paths", "peer.mtu", "peer.unique", "peer.clock", "peer.settings"] {
        w1.check(&format!("--only {id}")).assert_finding(id, Unknown, &[]);
    }
}

#[test]
fn probes_never_bind_the_port_that_they_test() {
    let lab = two_node_lab();
    let [cp1, w1] = boot_with_agents(&lab);

    // cp1 watches for probes on raw sockets. If the switch drops a probe, cp1 watches for longer, which leaves time to
    // list its sockets.
    filter_on_switch(&lab, "tcp dport 6443 drop");
    thread::scope(|scope| {
        let check_on_w1 = scope.spawn(|| w1.check("--only peer.paths"));
        let mut has_seen_raw_socket = false;
        while !check_on_w1.is_finished() {
            let sockets = cp1.sh("ss -Hln --tcp --udp --raw");
            assert!(!sockets.contains(":6443"), "{sockets}");
            assert!(!sockets.contains(":8472"), "{sockets}");
            // For a raw socket, ss shows the IP protocol in place of the port. TCP is protocol 6.
            has_seen_raw_socket |= sockets.contains(":6 ");
        }
        assert!(has_seen_raw_socket);
    });
    // The raw sockets are closed after the check.
    cp1.wait_until(r#"test -z "$(ss -Hln --raw)""#);

    // Because they bind no port, the probes also work when the ports are in use.
    lab.on_switch("nft flush ruleset");
    cp1.sh("ip link add flannel.1 up type vxlan id 1 dstport 8472
            systemd-run socat TCP-LISTEN:6443,fork /dev/null");
    cp1.wait_until("ss -Hltn sport = 6443 | grep .");
    w1.check("--only peer").assert_clean();
}

#[test]
fn a_running_calico_is_neither_disturbed_nor_reported_as_a_fault() {
    let lab = Lab::with_cluster_file(&two_node_cluster_file().replace("flannel", "calico"));
    let [cp1, w1] = boot_with_agents(&lab);
    // This imitates Calico: a BGP daemon that records any connection, and a chain that drops IP-in-IP packets.
    cp1.sh("systemd-run socat TCP-LISTEN:179,fork 'SYSTEM:touch /root/accepted'
            iptables -N cali-INPUT
            iptables -I INPUT -j cali-INPUT
            iptables -A cali-INPUT -p 4 -j DROP");
    cp1.wait_until("ss -Hltn sport = 179 | grep .");

    for host in [&w1, &cp1] {
        host.check(PEER_AND_FIREWALL)
            .allowing(MACHINE_DEPENDENT_CHECKS)
            .assert_clean();
    }

    // No probe has completed a connection to the BGP daemon.
    cp1.sh("test ! -e /root/accepted");
}

#[test]
fn a_source_address_that_is_not_the_node_address_is_named() {
    let lab = two_node_lab();
    let [cp1, w1] = boot_with_agents(&lab);
    // w1 sends to cp1 from a second address, which cp1 blocks.
    w1.sh("ip addr add 10.77.0.50/24 dev eth0
           ip route add 10.77.0.11 dev eth0 src 10.77.0.50");
    cp1.sh("iptables -A INPUT -p tcp --dport 6443 -s 10.77.0.50 -j DROP");

    w1.check("--only peer").assert_finding(
        "peer.paths",
        Fail,
        &["w1 sends it from 10.77.0.50, which is not its node address"],
    );
}
