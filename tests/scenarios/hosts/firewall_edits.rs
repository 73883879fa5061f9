//! Our rules keep their meaning in chains as people lay them out, and through their later edits and saves.

use joinwright_model::report::Status::Warn;
use joinwright_tests::Host;

use crate::firewall_bans::{RULES, add_pod, assert_holds, ban, boot, lab};

const SAVED: &str = "/etc/sysconfig/iptables";

/// Starts nftables with these chains, in a file that the main one includes, as on RHEL.
fn load_nft(host: &Host<'_>, chains: &str) {
    host.lab.write(
        "main.nft",
        format!("table inet filter {{\nset banned {{ type ipv4_addr; }}\n{chains}\n}}\n"),
    );
    host.sh(r#"install -D /lab/share/main.nft /etc/nftables/main.nft
               printf 'flush ruleset\ninclude "/etc/nftables/*.nft"\n' >/etc/nftables.conf; systemctl enable --now nftables"#);
}

fn input(policy: &str, rules: &str) -> String {
    format!(
        "chain input {{\ntype filter hook input priority 0; policy {policy};\nct state established accept\niif lo accept\n{rules}\n}}"
    )
}

#[test]
fn a_set_that_is_filled_after_boot_holds_in_an_included_file_and_in_a_chain_of_its_own() {
    let rules = "ip saddr @banned drop\ntcp dport 22 accept\nreject";
    for chains in [
        input("accept", rules),
        format!("chain wan {{\n{rules}\n}}\n{}", input("accept", "iif eth0 jump wan")),
    ] {
        let lab = lab();
        let [cp1, banned, w1] = boot(&lab);
        load_nft(&cp1, &chains);
        let before = cp1.sh("cat /etc/nftables.conf /etc/nftables/main.nft");
        cp1.apply();
        for _ in ["live", "as loaded at boot"] {
            cp1.sh("nft add element inet filter banned { 10.77.0.66 }");
            assert_eq!(
                [&banned, &w1].map(|from| from.reaches(&cp1, 6443)),
                [false, true],
                "{chains}"
            );
            assert!(!cp1.apply());
            cp1.reboot();
        }
        cp1.agent("rollback").exits(0);
        assert_eq!(cp1.sh("cat /etc/nftables.conf /etc/nftables/main.nft"), before);
    }
}

#[test]
fn a_port_is_opened_for_packets_that_reach_the_policy_by_a_goto() {
    let lab = lab();
    let [cp1, banned, w1] = boot(&lab);
    load_nft(
        &cp1,
        &format!(
            "chain wan {{\nip saddr 10.77.0.66 drop\n}}\n{}",
            input("drop", "iif eth0 goto wan")
        ),
    );
    cp1.apply();
    assert_holds(&cp1, &banned, &w1);
}

#[test]
fn a_ban_that_is_written_after_our_include_holds() {
    let lab = lab();
    let [cp1, banned, w1] = boot(&lab);
    load_nft(&cp1, &input("accept", "counter; reject"));
    cp1.apply();
    cp1.sh(
        "echo 'insert rule inet filter input ip saddr 10.77.0.66 drop' >>/etc/nftables.conf; nft -f /etc/nftables.conf",
    );
    cp1.apply();
    assert_holds(&cp1, &banned, &w1);
}

#[test]
fn rules_that_the_owner_has_saved_with_ours_stay_in_their_order() {
    let lab = lab();
    let [cp1, banned, w1] = boot(&lab);
    cp1.turn_on("iptables");
    cp1.sh(&format!(
        "sed -i -e '/INPUT -j REJECT/d' -e '/^.filter/a :INPUT DROP' {SAVED}"
    ));
    ban(&cp1, "iptables", "10.77.0.66");
    cp1.apply();
    cp1.sh(&format!("iptables -A INPUT -j REJECT; iptables-save >{SAVED}"));
    assert!(!cp1.apply());
    assert_holds(&cp1, &banned, &w1);
}

#[test]
fn live_rules_of_ours_that_the_owner_saves_later_are_taken_as_ours() {
    let lab = lab();
    let [cp1, banned, w1] = boot(&lab);
    cp1.turn_on("iptables");
    cp1.sh("systemctl disable iptables");
    cp1.apply();
    cp1.sh(&format!(
        "iptables -A INPUT -s 10.77.0.66 -j DROP; iptables-save | grep -v 'dport 8472' >{SAVED}; systemctl enable iptables"
    ));
    cp1.apply();
    assert_holds(&cp1, &banned, &w1);
}

#[test]
fn a_firewalld_zone_without_ports_is_a_ban_only_if_its_target_says_so() {
    let lab = lab();
    let [cp1, banned, w1] = boot(&lab);
    cp1.sh("zone() { firewall-offline-cmd --new-zone $1; firewall-offline-cmd --zone $1 --add-source $2; }
            zone cluster 10.77.0.0/26; zone abusers 10.77.0.66; firewall-offline-cmd --zone abusers --set-target %%REJECT%%");
    cp1.turn_on("firewalld");
    cp1.apply();
    assert_holds(&cp1, &banned, &w1);
}

#[test]
fn a_joined_node_is_cut_off_from_another_only_by_force() {
    let lab = lab();
    let [cp1, _, w1] = boot(&lab);
    cp1.turn_on("iptables");
    cp1.apply();
    cp1.sh(&format!(
        r#"sed -i '/COMMIT/i -A INPUT -i eth0 -s 10.0.0.0/8 -j DROP' {SAVED}; iptables-restore {SAVED}
           echo 'clusters: [{{cluster: {{server: "https://a", certificate-authority: /etc/joinwright/cluster-ca.crt}}}}]' \
             >/etc/kubernetes/kubelet.conf"#
    ));
    cp1.agent(&format!("apply {}", cp1.bundle()))
        .exits(0)
        .says("This node has joined, so ours stays");
    cp1.check(RULES).finds("firewall.inbound", Warn, &["-s 10.0.0.0/8"]);
    assert!(w1.reaches(&cp1, 6443));
    cp1.reboot();
    assert!(w1.reaches(&cp1, 6443));
    cp1.agent(&format!("apply {} --force", cp1.bundle())).exits(0);
    assert!(!w1.reaches(&cp1, 6443));
}

#[test]
fn a_port_stays_open_while_its_rule_moves_behind_a_ban() {
    for firewall in ["ufw", "iptables"] {
        let lab = lab();
        let [cp1, banned, w1] = boot(&lab);
        cp1.turn_on(firewall);
        cp1.apply();
        cp1.sh(&match firewall {
            "ufw" => "ufw deny from 10.77.0.66".to_owned(),
            _ => {
                format!("sed -i '/INPUT -j REJECT/i -A INPUT -s 10.77.0.66 -j DROP' {SAVED}; iptables-restore {SAVED}")
            }
        });
        // After each of the agent's commands, this notes whether any rule lets the nodes in.
        cp1.lab.write(
            "spy",
            format!(
                "#!/bin/sh\n/usr/sbin/{firewall} \"$@\"; code=$?\n\
                 iptables-save | grep -c '10.77.0.0/24.*dport 6443.*ACCEPT' >>/run/counts; exit $code\n"
            ),
        );
        let program = if firewall == "ufw" { "ufw" } else { "iptables-nft" };
        cp1.sh(&format!(
            "install -D /lab/share/spy /run/spy/{program}; PATH=/run/spy:$PATH joinwright-agent apply {}",
            cp1.bundle()
        ));
        assert_eq!(cp1.sh("sort -u /run/counts | xargs"), "1 2", "{firewall}");
        assert_holds(&cp1, &banned, &w1);
    }
}

#[test]
fn a_ban_on_one_node_port_leaves_the_others_forwarded() {
    let lab = lab();
    let [cp1, _, w1] = boot(&lab);
    let forward = "chain forward {\ntype filter hook forward priority 0; policy drop;\n}";
    load_nft(
        &cp1,
        &format!(
            "{forward}\n{}",
            input("drop", "tcp dport 30081 ip saddr != 192.0.2.7 drop")
        ),
    );
    cp1.apply();
    add_pod(&cp1);
    cp1.sh("nft 'table ip service { chain in { type nat hook prerouting priority -100; tcp dport 30080 dnat to 10.244.0.2:80; }; }'
            systemd-run ip netns exec pod socat TCP-LISTEN:80,fork /dev/null");
    cp1.wait_until("ip netns exec pod ss -Hltn sport = 80 | grep -q .");
    assert!(w1.reaches(&cp1, 30080));
}
