//! `apply` and `rollback` through each firewall.

use joinwright_model::report::Status::{Fail, Pass, Warn};
use joinwright_tests::{Host, Lab};

use crate::{lab, two_nodes};

const RULES: &str = "--only firewall --skip firewall.reachable";

/// The live rules and the saved ones, without counters. firewalld keeps the empty chains of a zone that was once used.
fn rules(host: &Host<'_>) -> String {
    host.sh("nft --stateless list ruleset 2>/dev/null | grep -E 'accept|drop|reject' | sort; iptables-save | grep '^-' || true
             cat /etc/nftables.conf /etc/ufw/{before,user,after}.rules /etc/sysconfig/iptables 2>/dev/null || true
             firewall-offline-cmd --list-all-zones")
}

fn opens_and_takes_back(firewall: &str) {
    let file =
        |nodes: &str| nodes.replace("flannel", "calico") + "firewall: {extraPorts: [{port: 9100, from: 10.77.0.99}]}";
    let lab = Lab::rendering(&file(&two_nodes()));
    let [cp1, w1, stranger] = [("cp1", 11), ("w1", 21), ("stranger", 99)].map(|(name, number)| lab.boot(name, number));
    cp1.turn_on(firewall);
    // As a CNI's would be, and gone after a reload.
    cp1.sh("iptables -t mangle -A FORWARD -m comment --comment canary");
    let before = rules(&cp1);
    cp1.agent(&format!("apply {} --dry-run", cp1.bundle()))
        .exits(4)
        .says("6443/tcp from 10.77.0.21");
    assert_eq!(rules(&cp1), before);

    let steps = cp1.agent(&format!("apply {} --dry-run -o json", cp1.bundle())).json()["changes"]
        .as_array()
        .unwrap()
        .len();
    // After the rules, and before the record of them.
    cp1.run(&format!(
        "JOINWRIGHT_FAIL_AT={} joinwright-agent apply {}",
        steps - 2,
        cp1.bundle()
    ));
    assert!(cp1.apply());
    assert!(!cp1.apply());
    cp1.check(RULES).finds("firewall.etcd-exposure", Pass, &[]).is_clean();
    cp1.sh("iptables-save -t mangle | grep canary");
    assert_eq!([6443, 2379].map(|port| w1.reaches(&cp1, port)), [true, false]);
    assert_eq!(
        [22, 9100, 6443].map(|port| stranger.reaches(&cp1, port)),
        [true, true, false]
    );
    let opened = rules(&cp1);

    lab.render(&file(&two_nodes().replace("10.77.0.21", "10.77.0.22")));
    cp1.agent(&format!("apply {}", cp1.bundle()))
        .exits(0)
        .says("stop allowing");
    assert!(!w1.reaches(&cp1, 6443) && !rules(&cp1).contains("10.77.0.21"));
    cp1.agent("rollback").exits(0);
    assert!(w1.reaches(&cp1, 6443));
    assert_eq!(rules(&cp1).len(), opened.len());
    cp1.agent("rollback").exits(0);
    assert_eq!(rules(&cp1), before);

    lab.render(&file(&two_nodes()));
    cp1.apply();
    cp1.reboot();
    cp1.check(RULES).is_clean();
    assert!(w1.reaches(&cp1, 6443) && !cp1.apply());
}

#[test]
fn firewalld() {
    opens_and_takes_back("firewalld");
}

#[test]
fn ufw() {
    opens_and_takes_back("ufw");
}

#[test]
fn nftables() {
    opens_and_takes_back("nftables");
}

#[test]
fn saved_iptables_rules() {
    opens_and_takes_back("iptables");
}

#[test]
fn check_mode_leaves_the_firewall_alone() {
    let lab = Lab::rendering(&(two_nodes() + "firewall: {mode: check}"));
    let host = lab.boot("w1", 21);
    host.turn_on("nftables");
    let before = rules(&host);
    host.apply();
    assert_eq!(rules(&host), before);
    host.check(RULES).finds(
        "firewall.inbound",
        Fail,
        &["Allow it there, at runtime and permanently."],
    );
}

#[test]
fn a_narrower_subnet_takes_over_from_the_wide_one() {
    let file = |subnet: &str| two_nodes().replace("cni: flannel", &format!("nodeSubnets: {subnet}"));
    let lab = Lab::rendering(&file("10.77.0.0/24"));
    let [cp1, w1, stranger] = [("cp1", 11), ("w1", 21), ("stranger", 99)].map(|(name, number)| lab.boot(name, number));
    cp1.turn_on("nftables");
    cp1.apply();
    assert_eq!(
        [&w1, &stranger].map(|host| [6443, 2379].map(|port| host.reaches(&cp1, port))),
        [[true, false]; 2]
    );
    lab.render(&file("10.77.0.0/27"));
    cp1.apply();
    assert_eq!([&w1, &stranger].map(|host| host.reaches(&cp1, 6443)), [true, false]);
    cp1.check(RULES).is_clean();
}

#[test]
fn every_chain_that_drops_is_opened_replies_and_loopback_too() {
    let lab = lab();
    let (cp1, w1) = (lab.boot("cp1", 11), lab.boot("w1", 21));
    let chain = |hook| format!("chain {hook} {{ type filter hook {hook} priority 0; policy drop; }};");
    w1.sh(&format!(
        "nft 'table inet one {{ {} {} }}; table ip two {{ {} }}'; iptables-legacy -P INPUT DROP",
        chain("input"),
        chain("output"),
        chain("prerouting")
    ));
    w1.agent(&format!("apply {}", w1.bundle()))
        .exits(0)
        .says("replies to 10250/tcp")
        .says("no known unit loads at boot");
    w1.check(RULES).is_clean();
    assert!(cp1.reaches(&w1, 10250) && w1.reaches(&cp1, 6443) && !cp1.reaches(&w1, 22) && !w1.apply());
    w1.sh("nft insert rule inet one input tcp dport 10250 drop");
    assert!(w1.apply() && cp1.reaches(&w1, 10250));
    assert_eq!(
        w1.sh("nft list chain inet one input | grep -c '10.77.0.11 tcp dport 10250 accept'"),
        "1"
    );
}

#[test]
fn a_users_own_ufw_rules_stay() {
    let lab = lab();
    let (cp1, w1) = (lab.boot("cp1", 11), lab.boot("w1", 21));
    w1.turn_on("ufw");
    w1.sh("ufw deny 8472/udp; ufw reject proto tcp from 10.77.0.11 to any port 10250");
    let (bundle, before) = (format!("--bundle {} {RULES}", w1.bundle()), rules(&w1));
    let cited = [
        "ufw rule `deny 8472/udp`",
        "ufw rule `reject from 10.77.0.11 to any port 10250 proto tcp`",
    ];
    w1.check(&bundle).finds("firewall.inbound", Fail, &cited);
    w1.apply();
    let left = w1
        .check(RULES)
        .finds("firewall.inbound", Fail, &cited[1..])
        .only(&["firewall.inbound"])
        .to_string();
    assert!(
        !left.contains("8472") && !cp1.reaches(&w1, 10250) && cp1.reaches(&w1, 10290),
        "{left}"
    );
    assert_eq!(w1.sh("ufw status | grep -c 'DENY\\|REJECT'"), "3");
    w1.agent("rollback").exits(0);
    assert_eq!(rules(&w1), before);
}

#[test]
fn what_cannot_be_opened_is_said_and_left() {
    let lab = lab();
    let host = lab.boot("cp1", 11);
    host.sh("firewall-offline-cmd --new-policy strict
             for option in --add-{ingress-zone=ANY,egress-zone=HOST,port=2379/tcp} --set-target=DROP; do
               firewall-offline-cmd --policy strict $option
             done");
    host.turn_on("firewalld");
    host.agent(&format!("apply {}", host.bundle()))
        .exits(0)
        .says("dropped by firewalld policy strict")
        .says("Allow it by hand");
    assert!(!host.apply());
    host.check(RULES)
        .finds("firewall.inbound", Fail, &["firewalld policy strict"])
        .finds("firewall.etcd-exposure", Warn, &["2379 is open to everyone"]);
}

#[test]
fn rollback_keeps_later_edits_and_removes_rules_that_a_boot_loaded() {
    let lab = lab();
    let host = lab.boot("w1", 21);
    host.turn_on("iptables");
    host.sh("echo 'table ip mangle { chain INPUT { type filter hook input priority mangle; policy drop; }; }' >/etc/nftables.conf
             systemctl enable --now nftables; systemctl enable firewalld");
    host.apply();
    host.reboot();
    host.sh("systemctl start firewalld; echo '# mine' | tee -a /etc/nftables.conf /etc/sysconfig/iptables");
    assert!(rules(&host).contains("10.77.0.11"));
    host.agent("rollback").exits(0);
    let left = rules(&host);
    assert!(
        !left.contains("10.77.0.11") && !left.contains("10.244") && left.matches("# mine").count() == 2,
        "{left}"
    );
}

#[test]
fn pods_stay_in_a_zone_that_the_user_gave_them() {
    let lab = lab();
    let host = lab.boot("w1", 21);
    host.sh("firewall-offline-cmd --zone work --add-source 10.128.0.0/9");
    host.turn_on("firewalld");
    host.agent(&format!("apply {}", host.bundle()))
        .exits(0)
        .says("rejected by firewalld zone work")
        .says("Allow it by hand");
    assert_eq!(
        host.sh("firewall-cmd --zone trusted --list-sources; firewall-cmd --permanent --zone trusted --list-sources"),
        ""
    );
}

#[test]
fn pods_are_not_trusted_past_a_ban_on_some_of_them() {
    let lab = lab();
    let host = lab.boot("w1", 21);
    host.sh("firewall-offline-cmd --add-rich-rule 'rule family=ipv4 source address=10.244.3.0/24 drop'");
    host.turn_on("firewalld");
    host.agent(&format!("apply {}", host.bundle()))
        .exits(0)
        .says("between pods")
        .says("Allow it by hand");
    assert_eq!(host.sh("firewall-cmd --zone trusted --list-sources"), "");
}
