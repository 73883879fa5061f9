//! Tests that joinwright's rules stay correct however the administrator lays out, edits or saves the firewall's rules.
//!
//! A *ban* is an administrator's rule that drops packets because of the remote address. In most tests, cp1 has the
//! firewall, the host `banned` (10.77.0.66) must stay out, and the worker w1 (10.77.0.21) must get in.

use joinwright_model::report::Status::Warn;
use joinwright_tests::five_nodes::pretend_to_have_joined;
use joinwright_tests::{Host, Lab, cluster_file, with_external_etcd};

use crate::firewall_common::{
    API_SERVER_PORT, BANNED_ADDRESS, ETCD_CLIENT_PORT, IPTABLES_FILE, NODE_PORT, RULE_CHECKS, add_pod_behind_node_port,
    assert_ban_holds, ban, boot_cp1_and_clients, edit_and_load_iptables_file, lab_with_node_subnet, run_apply,
};

/// Starts nftables with `chains` and an empty set named `banned`. As on RHEL, the table is in a file that
/// nftables.conf includes.
fn start_nftables_with(host: &Host<'_>, chains: &str) {
    let table = format!("table inet filter {{\nset banned {{ type ipv4_addr; }}\n{chains}\n}}\n");
    host.lab.write("main.nft", table);
    host.sh(r#"install -D /lab/share/main.nft /etc/nftables/main.nft
               printf 'flush ruleset\ninclude "/etc/nftables/*.nft"\n' >/etc/nftables.conf
               systemctl enable --now nftables"#);
}

/// Returns the text of an nftables chain, with each rule on a line of its own.
fn chain(name: &str, rules: &[&str]) -> String {
    format!("chain {name} {{\n{}\n}}", rules.join("\n"))
}

/// Returns an input chain that accepts established connections and loopback traffic, and then has `rules`.
fn input_chain(policy: &str, rules: &[&str]) -> String {
    let hook = format!("type filter hook input priority 0; policy {policy};");
    let mut lines = vec![hook.as_str(), "ct state established accept", "iif lo accept"];
    lines.extend(rules);
    chain("input", &lines)
}

#[test]
fn an_address_added_to_a_banned_set_later_stays_out_with_an_included_file_and_with_a_jump() {
    let rules = ["ip saddr @banned drop", "tcp dport 22 accept", "reject"];

    // The rules are in the input chain itself.
    assert_later_entry_in_banned_set_holds(&input_chain("accept", &rules));

    // The rules are in a chain that the input chain jumps to.
    let wan = chain("wan", &rules);
    let input = input_chain("accept", &["iif eth0 jump wan"]);
    assert_later_entry_in_banned_set_holds(&format!("{wan}\n{input}"));
}

/// Applies the bundle to a new host with these nftables chains. Asserts that adding an address to the set `banned`
/// then takes effect at once, and that a rollback restores the files.
fn assert_later_entry_in_banned_set_holds(chains: &str) {
    let lab = lab_with_node_subnet();
    let [cp1, banned, w1] = boot_cp1_and_clients(&lab);
    start_nftables_with(&cp1, chains);
    let read_files = || cp1.sh("cat /etc/nftables.conf /etc/nftables/main.nft");
    let original_files = read_files();
    cp1.apply();

    // The reboot at the end of the first round loads the saved rules for the second.
    for ruleset in ["as `apply` left it", "as loaded at boot"] {
        cp1.sh("nft add element inet filter banned { 10.77.0.66 }");
        assert!(!banned.reaches(&cp1, API_SERVER_PORT), "{ruleset}: {chains}");
        assert!(w1.reaches(&cp1, API_SERVER_PORT), "{ruleset}: {chains}");
        assert!(!cp1.apply().changed, "{ruleset}: {chains}");
        cp1.reboot();
    }

    cp1.agent("rollback").exits(0);
    assert_eq!(read_files(), original_files);
}

#[test]
fn a_port_is_opened_for_packets_that_reach_the_policy_by_a_goto() {
    let lab = lab_with_node_subnet();
    let [cp1, banned, w1] = boot_cp1_and_clients(&lab);
    let wan = chain("wan", &["ip saddr 10.77.0.66 drop"]);
    let input = input_chain("drop", &["iif eth0 goto wan"]);
    start_nftables_with(&cp1, &format!("{wan}\n{input}"));

    cp1.apply();
    assert_ban_holds(&cp1, &banned, &w1);
}

#[test]
fn a_ban_that_is_written_after_joinwrights_include_holds() {
    let lab = lab_with_node_subnet();
    let [cp1, banned, w1] = boot_cp1_and_clients(&lab);
    start_nftables_with(&cp1, &input_chain("accept", &["counter; reject"]));
    cp1.apply();

    // `apply` has appended an `include` of its own rules to nftables.conf. The ban comes after that line.
    cp1.sh(
        "echo 'insert rule inet filter input ip saddr 10.77.0.66 drop' >>/etc/nftables.conf
         nft -f /etc/nftables.conf",
    );
    cp1.apply();
    assert_ban_holds(&cp1, &banned, &w1);
}

#[test]
fn rules_that_the_administrator_saves_together_with_joinwrights_keep_their_order() {
    let lab = lab_with_node_subnet();
    let [cp1, banned, w1] = boot_cp1_and_clients(&lab);
    cp1.enable_firewall("iptables");

    // With a DROP policy in place of the final reject, `apply` appends its rules to the chain.
    cp1.sh(&format!(
        "sed -i -e '/INPUT -j REJECT/d' -e '/^.filter/a :INPUT DROP' {IPTABLES_FILE}"
    ));
    ban(&cp1, "iptables", BANNED_ADDRESS);
    cp1.apply();

    // The administrator appends a reject, and saves all the live rules.
    cp1.sh(&format!(
        "iptables -A INPUT -j REJECT
         iptables-save >{IPTABLES_FILE}"
    ));
    assert!(!cp1.apply().changed);
    assert_ban_holds(&cp1, &banned, &w1);
}

#[test]
fn joinwrights_live_rules_still_count_as_its_own_after_the_administrator_saves_them() {
    let lab = lab_with_node_subnet();
    let [cp1, banned, w1] = boot_cp1_and_clients(&lab);
    cp1.enable_firewall("iptables");

    // No unit loads rules at boot, so `apply` adds only live rules.
    cp1.sh("systemctl disable iptables");
    cp1.apply();

    // The administrator appends a ban, saves all the rules except those for port 8472, and enables the unit. To make
    // the ban take effect, `apply` has to change the saved copies of its rules too.
    cp1.sh(&format!(
        "iptables -A INPUT -s 10.77.0.66 -j DROP
         iptables-save | grep -v 'dport 8472' >{IPTABLES_FILE}
         systemctl enable iptables"
    ));
    cp1.apply();
    assert_ban_holds(&cp1, &banned, &w1);
}

#[test]
fn a_firewalld_zone_without_ports_is_a_ban_only_if_its_target_says_so() {
    let lab = lab_with_node_subnet();
    let [cp1, banned, w1] = boot_cp1_and_clients(&lab);
    // Neither zone allows a port. `cluster` covers w1 and keeps the default target, whereas `abusers` rejects.
    cp1.sh("firewall-offline-cmd --new-zone cluster
            firewall-offline-cmd --zone cluster --add-source 10.77.0.0/26
            firewall-offline-cmd --new-zone abusers
            firewall-offline-cmd --zone abusers --add-source 10.77.0.66
            firewall-offline-cmd --zone abusers --set-target %%REJECT%%");
    cp1.enable_firewall("firewalld");

    cp1.apply();
    assert_ban_holds(&cp1, &banned, &w1);
}

#[test]
fn a_joined_node_is_cut_off_from_another_only_with_force() {
    let lab = lab_with_node_subnet();
    let [cp1, _, w1] = boot_cp1_and_clients(&lab);
    cp1.enable_firewall("iptables");
    cp1.apply();

    // The administrator appends a ban that covers w1. `apply` leaves its own rules before the ban, and `check` warns.
    edit_and_load_iptables_file(&cp1, "/COMMIT/i -A INPUT -i eth0 -s 10.0.0.0/8 -j DROP");
    pretend_to_have_joined(&cp1);
    run_apply(&cp1, "")
        .exits(0)
        .prints("This node has joined, so joinwright's rule stays");
    cp1.check(RULE_CHECKS)
        .assert_finding("firewall.inbound", Warn, &["-s 10.0.0.0/8"]);
    assert!(w1.reaches(&cp1, API_SERVER_PORT));
    cp1.reboot();
    assert!(w1.reaches(&cp1, API_SERVER_PORT));

    // With `--force`, the ban takes effect.
    run_apply(&cp1, "--force").exits(0);
    assert!(!w1.reaches(&cp1, API_SERVER_PORT));
}

#[test]
fn a_port_stays_open_while_its_rule_is_moved_after_a_ban() {
    for firewall in ["ufw", "iptables"] {
        let lab = lab_with_node_subnet();
        let [cp1, banned, w1] = boot_cp1_and_clients(&lab);
        cp1.enable_firewall(firewall);
        cp1.apply();

        // In both firewalls, this puts the ban after joinwright's rules.
        if firewall == "ufw" {
            ban(&cp1, firewall, BANNED_ADDRESS);
        } else {
            edit_and_load_iptables_file(&cp1, "/INPUT -j REJECT/i -A INPUT -s 10.77.0.66 -j DROP");
        }

        // The new rule is added before the old one is removed, so the count is never 0.
        let rule_counts = apply_and_count_api_server_rules(&cp1, firewall);
        assert_eq!(rule_counts, "1 2", "{firewall}");
        assert_ban_holds(&cp1, &banned, &w1);
    }
}

/// Runs `apply` with a wrapper around the firewall's program. After each command, the wrapper counts the rules that
/// let the nodes reach the API server. Returns the distinct counts, sorted and separated by spaces.
fn apply_and_count_api_server_rules(host: &Host<'_>, firewall: &str) -> String {
    let wrapper = format!(
        r#"#!/bin/sh
/usr/sbin/{firewall} "$@"
code=$?
iptables-save | grep -c '10.77.0.0/24.*dport 6443.*ACCEPT' >>/run/counts
exit $code
"#
    );
    host.lab.write("wrapper", wrapper);

    // The wrapper needs the name by which the agent runs the program.
    let program = if firewall == "ufw" { "ufw" } else { "iptables-nft" };
    host.sh(&format!(
        "install -D /lab/share/wrapper /run/wrappers/{program}
         PATH=/run/wrappers:$PATH joinwright-agent apply {}",
        host.bundle()
    ));
    host.sh("sort -u /run/counts | xargs")
}

#[test]
fn a_ban_on_one_node_port_leaves_the_others_forwarded() {
    let lab = lab_with_node_subnet();
    let [cp1, _, w1] = boot_cp1_and_clients(&lab);
    let forward = chain("forward", &["type filter hook forward priority 0; policy drop;"]);
    // Only one address may use node port 30081. `NODE_PORT` is another port.
    let input = input_chain("drop", &["tcp dport 30081 ip saddr != 192.0.2.7 drop"]);
    start_nftables_with(&cp1, &format!("{forward}\n{input}"));

    cp1.apply();
    add_pod_behind_node_port(&cp1);
    assert!(w1.reaches(&cp1, NODE_PORT));
}

#[test]
fn an_external_etcd_stays_reachable_while_its_name_does_not_resolve() {
    // A host's number is the last byte of its address: cp1 is 10.77.0.11, and etcd is 10.77.0.5.
    let file = cluster_file(&[("cp1", 11, "roles: control-plane")]);
    let lab = Lab::with_cluster_file(&with_external_etcd(
        &file,
        "https://etcd.lab.test:2379",
        "/etc/ssl/etcd",
    ));
    let cp1 = lab.boot("cp1", 11);
    let etcd = lab.boot("etcd", 5);
    cp1.sh("echo '10.77.0.5 etcd.lab.test' >>/etc/hosts
            nft 'table inet filter { chain output { type filter hook output priority filter; policy drop; }; }'");
    assert!(!cp1.reaches(&etcd, ETCD_CLIENT_PORT));

    // `apply` resolves etcd's name, and allows outgoing connections to that address.
    cp1.apply();
    assert!(cp1.reaches(&etcd, ETCD_CLIENT_PORT));

    // The rule stays when the name no longer resolves.
    cp1.sh("sed -i /etcd.lab.test/d /etc/hosts");
    cp1.apply();
    assert!(cp1.reaches(&etcd, ETCD_CLIENT_PORT));

    // Once the name has another address, the rule for the old address is removed.
    cp1.sh("echo '10.77.0.6 etcd.lab.test' >>/etc/hosts");
    cp1.apply();
    assert!(!cp1.reaches(&etcd, ETCD_CLIENT_PORT));
}
