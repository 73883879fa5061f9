//! Tests that `apply` opens the required ports in firewalld, ufw, nftables and iptables, and that `rollback` undoes it.
//!
//! Rules are *live* if they are in the kernel now, and *saved* if they are loaded at boot. A *ban* is an
//! administrator's rule that drops packets because of the remote address. The number in `lab.boot("cp1", 11)` is
//! the last byte of the host's address, 10.77.0.11.

use joinwright_model::report::Status::{Fail, Pass, Warn};
use joinwright_tests::{Host, Lab};

use crate::firewall_common::{
    API_SERVER_PORT, ETCD_CLIENT_PORT, RULE_CHECKS, check_rules_with_bundle, cluster_file_with_node_subnet, run_apply,
};
use crate::{CHANGES_FOUND, kill_at_step, two_node_cluster_file, two_node_lab};

const SSH_PORT: u16 = 22;
const KUBELET_PORT: u16 = 10250;
const AGENT_PORT: u16 = 10290;

/// The port that `cluster_file_with_extra_port` opens to the host `outsider`.
const EXTRA_PORT: u16 = 9100;

/// Returns the live rules and the saved ones of every firewall, without counters.
///
/// Of the live nftables ruleset it keeps only the lines with a verdict, because firewalld keeps the empty chains of a
/// zone that was once used.
fn dump_rules(host: &Host<'_>) -> String {
    host.sh(
        "nft --stateless list ruleset 2>/dev/null | grep -E 'accept|drop|reject' | sort
         iptables-save | grep '^-' || true
         cat /etc/nftables.conf /etc/ufw/{before,user,after}.rules /etc/sysconfig/iptables 2>/dev/null || true
         firewall-offline-cmd --list-all-zones",
    )
}

/// Boots cp1, whose firewall is tested, and two clients: w1, and `outsider` at 10.77.0.99, which is not a node.
fn boot_nodes_and_outsider(lab: &Lab) -> [Host<'_>; 3] {
    [lab.boot("cp1", 11), lab.boot("w1", 21), lab.boot("outsider", 99)]
}

/// Returns a cluster file with Calico, w1 at `w1_address`, and one port in `firewall.extraPorts`.
fn cluster_file_with_extra_port(w1_address: &str) -> String {
    let nodes = two_node_cluster_file()
        .replace("10.77.0.21", w1_address)
        .replace("flannel", "calico");
    format!("{nodes}firewall: {{extraPorts: [{{port: {EXTRA_PORT}, from: 10.77.0.99}}]}}")
}

#[test]
fn firewalld_is_opened_and_rolled_back() {
    open_and_roll_back("firewalld");
}

#[test]
fn ufw_is_opened_and_rolled_back() {
    open_and_roll_back("ufw");
}

#[test]
fn nftables_is_opened_and_rolled_back() {
    open_and_roll_back("nftables");
}

#[test]
fn saved_iptables_rules_are_opened_and_rolled_back() {
    open_and_roll_back("iptables");
}

fn open_and_roll_back(firewall: &str) {
    let lab = Lab::with_cluster_file(&cluster_file_with_extra_port("10.77.0.21"));
    let [cp1, w1, outsider] = boot_nodes_and_outsider(&lab);
    cp1.enable_firewall(firewall);
    // This canary stands for a rule that a CNI has added. It would be lost if `apply` reloaded the firewall.
    cp1.sh("iptables -t mangle -A FORWARD -m comment --comment canary");
    let original_rules = dump_rules(&cp1);

    // A dry run lists the ports to open, and changes nothing.
    run_apply(&cp1, "--dry-run")
        .exits(CHANGES_FOUND)
        .prints("6443/tcp from 10.77.0.21");
    assert_eq!(dump_rules(&cp1), original_rules);

    // An `apply` is killed. The next one finishes its work, and does not reload the firewall.
    interrupt_apply_before_it_records_its_rules(&cp1);
    assert!(cp1.apply().changed);
    assert!(!cp1.apply().changed);
    cp1.check(RULE_CHECKS)
        .assert_finding("firewall.etcd-exposure", Pass, &[])
        .assert_clean();
    cp1.sh("iptables-save -t mangle | grep canary");
    assert_each_client_reaches_only_its_ports(&cp1, &w1, &outsider);

    change_w1s_address_and_roll_back(&cp1, &w1);

    // A second rollback undoes the first `apply`.
    cp1.agent("rollback").exits(0);
    assert_eq!(dump_rules(&cp1), original_rules);

    // The rules of a new `apply` survive a reboot.
    lab.render(&cluster_file_with_extra_port("10.77.0.21"));
    cp1.apply();
    cp1.reboot();
    cp1.check(RULE_CHECKS).assert_clean();
    assert!(w1.reaches(&cp1, API_SERVER_PORT));
    assert!(!cp1.apply().changed);
}

/// Runs an `apply` that is killed after it has added the firewall's rules, and before it records them in
/// firewall.json.
fn interrupt_apply_before_it_records_its_rules(host: &Host<'_>) {
    let dry_run = run_apply(host, "--dry-run -o json").json();
    let change_count = dry_run["changes"].as_array().unwrap().len();
    // The last two changes write firewall.json and then record which bundle is installed.
    let changes_before_kill = change_count - 2;
    kill_at_step(host, &format!("apply {}", host.bundle()), changes_before_kill);
}

fn assert_each_client_reaches_only_its_ports(cp1: &Host<'_>, w1: &Host<'_>, outsider: &Host<'_>) {
    assert!(w1.reaches(cp1, API_SERVER_PORT));
    assert!(!w1.reaches(cp1, ETCD_CLIENT_PORT));

    assert!(outsider.reaches(cp1, SSH_PORT));
    assert!(outsider.reaches(cp1, EXTRA_PORT));
    assert!(!outsider.reaches(cp1, API_SERVER_PORT));
}

/// Gives w1 another address in the cluster file. `apply` must remove the rules for the old address, and a rollback
/// must bring them back.
fn change_w1s_address_and_roll_back(cp1: &Host<'_>, w1: &Host<'_>) {
    let rules_before = dump_rules(cp1);

    cp1.lab.render(&cluster_file_with_extra_port("10.77.0.22"));
    run_apply(cp1, "").exits(0).prints("stop allowing");
    assert!(!w1.reaches(cp1, API_SERVER_PORT));
    assert!(!dump_rules(cp1).contains("10.77.0.21"));

    cp1.agent("rollback").exits(0);
    assert!(w1.reaches(cp1, API_SERVER_PORT));
    // Only the lengths are compared, because the rules may come back in another order.
    assert_eq!(dump_rules(cp1).len(), rules_before.len());
}

#[test]
fn check_mode_leaves_the_firewall_alone() {
    let lab = Lab::with_cluster_file(&(two_node_cluster_file() + "firewall: {mode: check}"));
    let host = lab.boot("w1", 21);
    host.enable_firewall("nftables");
    let original_rules = dump_rules(&host);

    host.apply();
    assert_eq!(dump_rules(&host), original_rules);
    host.check(RULE_CHECKS).assert_finding(
        "firewall.inbound",
        Fail,
        &["Allow the traffic in that firewall, at runtime and permanently."],
    );
}

#[test]
fn a_narrower_node_subnet_replaces_the_rules_for_the_wider_one() {
    let lab = Lab::with_cluster_file(&cluster_file_with_node_subnet("10.77.0.0/24"));
    let [cp1, w1, outsider] = boot_nodes_and_outsider(&lab);
    cp1.enable_firewall("nftables");

    cp1.apply();
    for client in [&w1, &outsider] {
        assert!(client.reaches(&cp1, API_SERVER_PORT), "{}", client.name);
        assert!(!client.reaches(&cp1, ETCD_CLIENT_PORT), "{}", client.name);
    }

    // This subnet includes w1, but not the outsider.
    lab.render(&cluster_file_with_node_subnet("10.77.0.0/27"));
    cp1.apply();
    assert!(w1.reaches(&cp1, API_SERVER_PORT));
    assert!(!outsider.reaches(&cp1, API_SERVER_PORT));
    cp1.check(RULE_CHECKS).assert_clean();
}

#[test]
fn every_chain_that_drops_is_opened_also_for_replies_and_loopback() {
    let lab = two_node_lab();
    let cp1 = lab.boot("cp1", 11);
    let w1 = lab.boot("w1", 21);

    // Three nftables chains and one of iptables-legacy drop everything, even replies. None of them is saved.
    let dropping_chain = |hook| format!("chain {hook} {{ type filter hook {hook} priority 0; policy drop; }};");
    let input = dropping_chain("input");
    let output = dropping_chain("output");
    let prerouting = dropping_chain("prerouting");
    w1.sh(&format!(
        "nft 'table inet one {{ {input} {output} }}; table ip two {{ {prerouting} }}'
         iptables-legacy -P INPUT DROP"
    ));

    run_apply(&w1, "")
        .exits(0)
        .prints("replies to 10250/tcp")
        .prints("no known unit loads at boot");
    w1.check(RULE_CHECKS).assert_clean();
    assert!(cp1.reaches(&w1, KUBELET_PORT));
    assert!(w1.reaches(&cp1, API_SERVER_PORT));
    assert!(!cp1.reaches(&w1, SSH_PORT));
    assert!(!w1.apply().changed);

    // The administrator inserts a drop before joinwright's rule. `apply` moves its own rule up, and leaves no copy.
    w1.sh("nft insert rule inet one input tcp dport 10250 drop");
    assert!(w1.apply().changed);
    assert!(cp1.reaches(&w1, KUBELET_PORT));
    let copies = w1.sh("nft list chain inet one input | grep -c '10.77.0.11 tcp dport 10250 accept'");
    assert_eq!(copies, "1");
}

#[test]
fn the_administrators_ufw_rules_are_kept() {
    let lab = two_node_lab();
    let cp1 = lab.boot("cp1", 11);
    let w1 = lab.boot("w1", 21);
    w1.enable_firewall("ufw");
    w1.sh("ufw deny 8472/udp
           ufw reject proto tcp from 10.77.0.11 to any port 10250");
    let original_rules = dump_rules(&w1);

    // `check` quotes both rules in ufw's own syntax.
    let closed_port = "ufw rule `deny 8472/udp`";
    let ban_of_cp1 = "ufw rule `reject from 10.77.0.11 to any port 10250 proto tcp`";
    check_rules_with_bundle(&w1).assert_finding("firewall.inbound", Fail, &[closed_port, ban_of_cp1]);

    // `apply` opens the port that is closed to everyone, and leaves the ban in force.
    w1.apply();
    let problems = w1
        .check(RULE_CHECKS)
        .assert_finding("firewall.inbound", Fail, &[ban_of_cp1])
        .assert_only_problems(&["firewall.inbound"])
        .to_string();
    assert!(!problems.contains("8472"), "{problems}");
    assert!(!cp1.reaches(&w1, KUBELET_PORT), "{problems}");
    assert!(cp1.reaches(&w1, AGENT_PORT), "{problems}");

    // Both rules are still there. ufw lists the first one twice, for IPv4 and for IPv6.
    assert_eq!(w1.sh(r"ufw status | grep -c 'DENY\|REJECT'"), "3");

    w1.agent("rollback").exits(0);
    assert_eq!(dump_rules(&w1), original_rules);
}

#[test]
fn a_firewalld_policy_that_blocks_traffic_is_reported_and_left_alone() {
    let lab = two_node_lab();
    let host = lab.boot("cp1", 11);
    host.sh("firewall-offline-cmd --new-policy strict
             firewall-offline-cmd --policy strict --add-ingress-zone=ANY
             firewall-offline-cmd --policy strict --add-egress-zone=HOST
             firewall-offline-cmd --policy strict --add-port=2379/tcp
             firewall-offline-cmd --policy strict --set-target=DROP");
    host.enable_firewall("firewalld");

    run_apply(&host, "")
        .exits(0)
        .prints("dropped by firewalld policy strict")
        .prints("Allow it by hand");
    assert!(!host.apply().changed);
    host.check(RULE_CHECKS)
        .assert_finding("firewall.inbound", Fail, &["firewalld policy strict"])
        .assert_finding("firewall.etcd-exposure", Warn, &["2379 is open to everyone"]);
}

#[test]
fn rollback_keeps_later_edits_and_removes_rules_that_a_boot_loaded() {
    let lab = two_node_lab();
    let host = lab.boot("w1", 21);

    // Three firewalls are enabled. firewalld does not run yet, so `apply` can change only its permanent settings.
    host.enable_firewall("iptables");
    let table = "table ip mangle { chain INPUT { type filter hook input priority mangle; policy drop; }; }";
    host.sh(&format!(
        "echo '{table}' >/etc/nftables.conf
         systemctl enable --now nftables
         systemctl enable firewalld"
    ));
    host.apply();

    // After a reboot, the live rules come from the saved ones. The administrator then edits two files.
    host.reboot();
    host.sh("systemctl start firewalld
             echo '# mine' | tee -a /etc/nftables.conf /etc/sysconfig/iptables");
    assert!(dump_rules(&host).contains("10.77.0.11"));

    // The rules for cp1 and for the pod subnet are removed, and both edits stay.
    host.agent("rollback").exits(0);
    let remaining = dump_rules(&host);
    assert!(!remaining.contains("10.77.0.11"), "{remaining}");
    assert!(!remaining.contains("10.244"), "{remaining}");
    assert_eq!(remaining.matches("# mine").count(), 2, "{remaining}");
}

#[test]
fn pods_stay_in_the_firewalld_zone_that_the_administrator_chose() {
    let lab = two_node_lab();
    let host = lab.boot("w1", 21);
    // This source includes the pod subnet, which `apply` would otherwise add to the zone `trusted`.
    host.sh("firewall-offline-cmd --zone work --add-source 10.128.0.0/9");
    host.enable_firewall("firewalld");

    run_apply(&host, "")
        .exits(0)
        .prints("rejected by firewalld zone work")
        .prints("Allow it by hand");
    let trusted_sources = host.sh("firewall-cmd --zone trusted --list-sources
                                   firewall-cmd --permanent --zone trusted --list-sources");
    assert_eq!(trusted_sources, "");
}

#[test]
fn pods_are_not_put_into_the_trusted_zone_if_some_of_them_are_banned() {
    let lab = two_node_lab();
    let host = lab.boot("w1", 21);
    // This bans a part of the pod subnet.
    host.sh("firewall-offline-cmd --add-rich-rule 'rule family=ipv4 source address=10.244.3.0/24 drop'");
    host.enable_firewall("firewalld");

    run_apply(&host, "")
        .exits(0)
        .prints("between pods")
        .prints("Allow it by hand");
    assert_eq!(host.sh("firewall-cmd --zone trusted --list-sources"), "");
}
