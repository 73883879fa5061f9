//! Tests with real connections that NodePorts are open to the same clients under every firewall.
//!
//! One DNAT rule stands in for kube-proxy, and a network namespace for the pod. The part `firewalled` has the real one.

use joinwright_model::report::Status::Warn;
use joinwright_tests::five_nodes::pretend_to_have_joined;
use joinwright_tests::{Host, Lab};

use crate::two_node_cluster_file;

const CHECK: &str = "firewall.node-ports";
const LISTED_PORT: u16 = 30080;
const OTHER_PORT: u16 = 30081;

/// Sends every NodePort and one hostPort to a pod, as kube-proxy does in its nftables mode.
const START_SERVICE: &str = "ip netns add pod
    ip link add cni0 up type veth peer name eth0 netns pod
    ip address add 10.244.1.1/24 dev cni0
    ip -n pod address add 10.244.1.2/24 dev eth0
    ip -n pod link set eth0 up
    ip -n pod route add default via 10.244.1.1
    systemd-run -p NetworkNamespacePath=/run/netns/pod socat TCP-LISTEN:8080,fork /dev/null
    nft 'table ip kube-proxy { chain prerouting { type nat hook prerouting priority dstnat
      fib daddr type local tcp dport { 8000, 30000-32767 } dnat to 10.244.1.2:8080; }; }'";

fn start_service(w1: &Host<'_>) {
    w1.sh(START_SERVICE);
    w1.wait_until("socat /dev/null TCP:10.244.1.2:8080");
}

fn connects(client: &Host<'_>, address: &str) -> bool {
    client
        .run(&format!("socat /dev/null TCP:{address},connect-timeout=2"))
        .code
        == Some(0)
}

/// Says whether the client reaches the listed and the other NodePort.
fn reached_ports(client: &Host<'_>) -> [bool; 2] {
    [LISTED_PORT, OTHER_PORT].map(|port| connects(client, &format!("10.77.0.21:{port}")))
}

fn lab_with_a_listed_client() -> Lab {
    let extra_port = format!("firewall: {{extraPorts: {{port: {LISTED_PORT}, from: 10.77.0.98}}}}\n");
    Lab::with_cluster_file(&(two_node_cluster_file() + &extra_port))
}

#[test]
fn node_ports_are_open_to_the_nodes_and_the_listed_clients_only() {
    let lab = lab_with_a_listed_client();
    let [node, listed, outsider] =
        [("cp1", 11), ("listed", 98), ("outsider", 99)].map(|(name, number)| lab.boot(name, number));
    listed.sh("ip route add 10.244.1.0/24 via 10.77.0.21");

    for firewall in ["firewalld", "ufw", "nftables", "iptables"] {
        let w1 = lab.boot("w1", 21);
        w1.enable_firewall(firewall);
        w1.apply();
        for moment in ["before", "after"] {
            start_service(&w1);
            let reached = [&node, &listed, &outsider].map(reached_ports);
            assert_eq!(
                reached,
                [[true, true], [true, false], [false, false]],
                "{firewall}, {moment} a reboot"
            );
            assert!(!w1.apply().changed, "{firewall}, {moment} a reboot");
            if moment == "before" {
                assert!(!connects(&listed, "10.244.1.2:8080"), "{firewall}");
                // firewalld and ufw forward every rewritten connection by themselves.
                if firewall.ends_with("tables") {
                    assert!(!connects(&listed, "10.77.0.21:8000"), "{firewall}");
                }
                w1.reboot();
            }
        }
    }
}

#[test]
fn the_administrators_own_openings_count_and_a_joined_node_is_not_cut_off() {
    let lab = lab_with_a_listed_client();
    let outsider = lab.boot("outsider", 99);
    let w1 = lab.boot("w1", 21);
    w1.apply();
    pretend_to_have_joined(&w1);
    start_service(&w1);
    let check = || w1.check(&format!("--only {CHECK}"));
    let apply = |flags: &str| w1.agent(&format!("apply {} {flags}", w1.bundle())).exits(0);
    check().assert_clean();

    w1.enable_firewall("firewalld");
    apply("").prints("`apply --force` to cut the others off");
    assert_eq!(reached_ports(&outsider), [true, true]);
    check().assert_finding(CHECK, Warn, &["kube-proxy bypasses"]);
    apply("--force");
    assert_eq!(reached_ports(&outsider), [false, false]);
    check().assert_clean();

    w1.sh(&format!("firewall-cmd --add-port {OTHER_PORT}/tcp"));
    check().assert_finding(CHECK, Warn, &["have changed since"]);
    apply("");
    assert_eq!(reached_ports(&outsider), [false, true]);

    // A port that is open on one of the host's addresses stays reachable there.
    w1.sh("ip address add 10.77.0.121/24 dev eth0
           firewall-cmd --add-rich-rule 'rule family=ipv4 destination address=10.77.0.121 port port=30082 protocol=tcp accept'");
    apply("");
    assert!(connects(&outsider, "10.77.0.121:30082") && !connects(&outsider, "10.77.0.121:30083"));

    w1.sh("systemctl disable --now firewalld");
    apply("");
    assert_eq!(reached_ports(&outsider), [true, true]);
    check().assert_clean();
}

#[test]
fn a_ban_holds_on_a_listed_node_port() {
    let extra_port = format!("firewall: {{extraPorts: {{port: {LISTED_PORT}, from: 0.0.0.0/0}}}}\n");
    let lab = Lab::with_cluster_file(&(two_node_cluster_file() + &extra_port));
    let [client, banned, w1] =
        [("client", 98), ("banned", 99), ("w1", 21)].map(|(name, number)| lab.boot(name, number));
    w1.sh("nft 'table inet filter {
             chain input { type filter hook input priority 0; policy drop; ip saddr 10.77.0.99 drop; ct state established accept; iif lo accept; }
             chain forward { type filter hook forward priority 0; policy drop; ct state established accept; }
           }'");
    w1.apply();
    start_service(&w1);
    assert_eq!([&client, &banned].map(reached_ports), [[true, false], [false, false]]);
    assert!(!w1.apply().changed);
}
