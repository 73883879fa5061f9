//! Tests with real packets that `apply` never lets in an address that the administrator has banned.
//!
//! A *ban* is an administrator's rule that drops packets because of the remote address. In most tests, cp1 has the
//! firewall, the host `banned` (10.77.0.66) must stay out, and the worker w1 (10.77.0.21) must get in.

use joinwright_model::report::Status::{Fail, Warn};
use joinwright_tests::Host;
use serde_json::{Value, json};

use crate::firewall_common::{
    API_SERVER_PORT, BANNED_ADDRESS, IPTABLES_FILE, NODE_PORT, RULE_CHECKS, add_pod, add_pod_behind_node_port,
    assert_ban_holds, ban, boot_cp1_and_clients, edit_and_load_iptables_file, lab_with_node_subnet, run_apply,
};

/// Makes a module for each firewall, with the two tests that are the same for all of them.
macro_rules! test_with_each_firewall {
    ($($firewall:ident),*) => {$(
        mod $firewall {
            #[test]
            fn a_ban_holds() {
                super::a_ban_holds(stringify!($firewall));
            }

            #[test]
            fn a_joinwright_rule_before_a_ban_is_moved() {
                super::a_joinwright_rule_before_a_ban_is_moved(stringify!($firewall));
            }
        }
    )*};
}

test_with_each_firewall!(firewalld, ufw, nftables, iptables);

fn a_ban_holds(firewall: &str) {
    let lab = lab_with_node_subnet();
    let [cp1, banned, w1] = boot_cp1_and_clients(&lab);
    cp1.enable_firewall(firewall);

    // A ban from before `apply` keeps its address out.
    ban(&cp1, firewall, BANNED_ADDRESS);
    cp1.apply();
    assert_ban_holds(&cp1, &banned, &w1);

    // A later ban, of w1, takes effect at once, except in ufw, which appends it after joinwright's rules.
    ban(&cp1, firewall, "10.77.0.21");
    if firewall == "ufw" {
        cp1.check(RULE_CHECKS).assert_finding(
            "firewall.inbound",
            Warn,
            &["a rule that `apply` added", "deny from 10.77.0.21"],
        );
    } else {
        assert!(!w1.reaches(&cp1, API_SERVER_PORT));
    }

    // `apply` leaves that ban in force although it covers a node, and `check` reports it.
    let no_options = "";
    run_apply(&cp1, no_options).exits(0).prints("That rule bans an address");
    assert!(!w1.reaches(&cp1, API_SERVER_PORT));
    assert!(!cp1.apply().changed);
    cp1.check(RULE_CHECKS).assert_finding(
        "firewall.inbound",
        Fail,
        &["6443/tcp (API server) from 10.77.0.21", "Lift the ban"],
    );
}

/// An older agent puts each of its rules first, even before a ban, and does not record the rule's position. This test
/// starts from such a rule.
fn a_joinwright_rule_before_a_ban_is_moved(firewall: &str) {
    let lab = lab_with_node_subnet();
    let [cp1, banned, w1] = boot_cp1_and_clients(&lab);
    cp1.enable_firewall(firewall);
    ban(&cp1, firewall, BANNED_ADDRESS);

    // firewall.json is the agent's record of the rules that it has added.
    lab.write("firewall.json", record_of_old_rule(firewall).to_string());
    cp1.sh(&format!(
        "{}
         install -D -m 644 /lab/share/firewall.json /var/lib/joinwright/firewall.json",
        script_that_adds_old_rule(firewall)
    ));
    assert!(banned.reaches(&cp1, API_SERVER_PORT));

    cp1.apply();
    assert_ban_holds(&cp1, &banned, &w1);

    // The rollback leaves only the old rule.
    cp1.agent("rollback").exits(0);
    assert!(w1.reaches(&cp1, API_SERVER_PORT));
    assert!(!w1.reaches(&cp1, NODE_PORT));
}

/// Returns a script that opens the API server's port as an older agent does: before every other rule, both live and
/// for the next boot.
fn script_that_adds_old_rule(firewall: &str) -> &'static str {
    match firewall {
        "firewalld" => {
            "rule='rule priority=-32768 family=ipv4 source address=10.77.0.0/24 port port=6443 protocol=tcp accept'
             firewall-cmd --add-rich-rule \"$rule\"
             firewall-cmd --permanent --add-rich-rule \"$rule\""
        }
        "ufw" => "ufw prepend allow proto tcp from 10.77.0.0/24 to any port 6443 comment joinwright",
        // The agent recognises its nftables rules by a comment that has a digest of the rule's match.
        "nftables" => {
            r#"match='ip saddr 10.77.0.0/24 tcp dport 6443'
               digest=$(printf %s "$match" | sha256sum)
               echo "insert rule inet filter input $match accept comment \"joinwright ${digest:0:12}\"" |
                 install -D -m 644 /dev/stdin /etc/joinwright/nftables/open.nft
               echo 'include "/etc/joinwright/nftables/*.nft"' >>/etc/nftables.conf
               nft -f /etc/nftables.conf"#
        }
        "iptables" => {
            r#"rule='-I INPUT -s 10.77.0.0/24 -p tcp --dport 6443 -m comment --comment joinwright -j ACCEPT'
               sed -i "/COMMIT/i $rule" /etc/sysconfig/iptables
               iptables-restore /etc/sysconfig/iptables"#
        }
        other => panic!("the lab has no {other}"),
    }
}

/// Returns the firewall.json in which an older agent records the rule of `script_that_adds_old_rule`.
fn record_of_old_rule(firewall: &str) -> Value {
    let allowed_traffic = json!({
        "way": "in", "family": "IPv4", "protocol": 6, "ports": [6443, 6443],
        "clients": "10.77.0.0/24", "servers": null, "part": "requests"
    });
    let rules: Vec<_> = locations_of_old_rule(firewall)
        .iter()
        .map(|location| json!({"site": location, "opening": allowed_traffic}))
        .collect();
    json!({"format": 1, "rules": rules})
}

/// Returns the locations that firewall.json gives for the saved rule and for the live rule. In ufw, one location stands
/// for both.
fn locations_of_old_rule(firewall: &str) -> Vec<Value> {
    // A live rule has no file.
    let in_nftables = |file: Option<&str>| {
        json!({
            "manager": "nftables", "family": "inet",
            "table": "filter", "chain": "input", "file": file
        })
    };
    let in_iptables = |file: Option<&str>| {
        json!({
            "manager": "iptables", "backend": "iptables-nft", "family": "IPv4",
            "table": "filter", "chain": "INPUT", "file": file
        })
    };

    match firewall {
        "firewalld" => vec![
            json!({"manager": "firewalld", "zone": "public", "permanent": true}),
            json!({"manager": "firewalld", "zone": "public", "permanent": false}),
        ],
        "ufw" => vec![json!({"manager": "ufw"})],
        "nftables" => vec![in_nftables(Some("/etc/nftables.conf")), in_nftables(None)],
        "iptables" => vec![in_iptables(Some(IPTABLES_FILE)), in_iptables(None)],
        other => panic!("the lab has no {other}"),
    }
}

#[test]
fn an_address_banned_after_the_final_reject_is_left_out_until_the_ban_is_lifted() {
    let lab = lab_with_node_subnet();
    let [cp1, banned, w1] = boot_cp1_and_clients(&lab);
    cp1.enable_firewall("iptables");

    // The ban is the last rule. joinwright's rules have to go before the reject, and so before the ban. They therefore
    // exclude the banned address.
    edit_and_load_iptables_file(&cp1, "/COMMIT/i -A INPUT -s 10.77.0.66 -j DROP");
    cp1.apply();
    assert_ban_holds(&cp1, &banned, &w1);

    // When the ban moves to w1's address, the rules exclude that address instead.
    edit_and_load_iptables_file(&cp1, "s/10.77.0.66 -j DROP/10.77.0.21 -j DROP/");
    cp1.apply();
    assert!(banned.reaches(&cp1, API_SERVER_PORT));
    assert!(!w1.reaches(&cp1, API_SERVER_PORT));
    cp1.check(RULE_CHECKS)
        .assert_finding("firewall.inbound", Fail, &["-s 10.77.0.21/32 -j DROP", "Lift the ban"]);

    // Without a ban, one rule covers the whole subnet again.
    edit_and_load_iptables_file(&cp1, "/10.77.0.21 -j DROP/d");
    cp1.apply();
    assert!(w1.reaches(&cp1, API_SERVER_PORT));
    assert_eq!(cp1.sh("iptables -S INPUT | grep 10.77.0 | grep -c 'dport 6443'"), "1");
}

#[test]
fn a_ban_after_a_ufw_rule_that_closes_the_port_holds() {
    let lab = lab_with_node_subnet();
    let [cp1, banned, w1] = boot_cp1_and_clients(&lab);
    cp1.enable_firewall("ufw");
    cp1.sh("ufw deny 6443/tcp
            ufw deny from 10.77.0.66");

    cp1.apply();
    assert_ban_holds(&cp1, &banned, &w1);
}

#[test]
fn a_source_of_firewallds_block_zone_stays_out_while_another_zone_is_opened() {
    let lab = lab_with_node_subnet();
    let [cp1, banned, w1] = boot_cp1_and_clients(&lab);
    cp1.sh("firewall-offline-cmd --zone block --add-source 10.77.0.66
            firewall-offline-cmd --zone internal --add-source 10.77.0.21");
    cp1.enable_firewall("firewalld");

    cp1.apply();
    assert_ban_holds(&cp1, &banned, &w1);
}

/// An nftables.conf that bans a set of addresses, which is empty at boot, and ends with a reject.
const NFTABLES_CONF_WITH_EMPTY_SET: &str = r#"flush ruleset
table inet filter {
  set banned { type ipv4_addr; }
  chain input {
    type filter hook input priority filter
    ct state established,related accept
    iif lo accept
    ip saddr @banned drop
    counter comment "about to be rejected"
    counter reject
  }
}
"#;

#[test]
fn an_address_added_to_a_banned_set_later_stays_out_of_a_chain_that_ends_with_a_reject() {
    let lab = lab_with_node_subnet();
    let [cp1, banned, w1] = boot_cp1_and_clients(&lab);
    lab.write("nftables.conf", NFTABLES_CONF_WITH_EMPTY_SET);
    cp1.sh("cp /lab/share/nftables.conf /etc/
            systemctl enable --now nftables");
    cp1.apply();

    // The reboot at the end of the first round loads the saved rules for the second.
    for ruleset in ["as `apply` left it", "as loaded at boot"] {
        cp1.sh("nft add element inet filter banned { 10.77.0.66 }");
        assert!(!banned.reaches(&cp1, API_SERVER_PORT), "{ruleset}");
        assert!(w1.reaches(&cp1, API_SERVER_PORT), "{ruleset}");

        // joinwright's rules also come before the counter, so that it does not count accepted packets as rejected.
        cp1.sh("nft list chain inet filter input | grep 'packets 0 .*about to be rejected'");
        cp1.check(RULE_CHECKS).assert_clean();
        assert!(!cp1.apply().changed, "{ruleset}");
        cp1.reboot();
    }

    // A rollback takes joinwright's lines out of the file, and keeps the administrator's later edit.
    cp1.sh("echo '# mine' >>/etc/nftables.conf");
    cp1.agent("rollback").exits(0);
    assert_eq!(
        cp1.sh("cat /etc/nftables.conf"),
        format!("{NFTABLES_CONF_WITH_EMPTY_SET}# mine")
    );
}

/// With the whole chain on one line, `apply` cannot insert a line between the ban and the final drop.
#[test]
fn a_ban_holds_in_a_chain_that_is_written_on_one_line() {
    let lab = lab_with_node_subnet();
    let [cp1, banned, w1] = boot_cp1_and_clients(&lab);
    let rules = "ct state established accept; iif lo accept; ip saddr 10.77.0.66 jump logged; drop";
    let input_chain = format!("chain in {{ type filter hook input priority 0; {rules}; }}");
    cp1.sh(&format!(
        "echo 'table inet f {{ chain logged {{ counter; drop; }}; {input_chain}; }}' >/etc/nftables.conf
         systemctl enable --now nftables"
    ));

    cp1.apply();
    assert_ban_holds(&cp1, &banned, &w1);
}

#[test]
fn pods_do_not_reach_an_address_that_the_forward_chain_bans() {
    let lab = lab_with_node_subnet();
    let [cp1, banned, w1] = boot_cp1_and_clients(&lab);
    cp1.enable_firewall("iptables");
    edit_and_load_iptables_file(&cp1, "/COMMIT/i -A FORWARD -d 10.77.0.66 -j DROP");

    cp1.apply();
    assert!(!cp1.apply().changed);
    cp1.check(RULE_CHECKS).assert_clean();

    add_pod(&cp1);
    assert!(pod_reaches(&cp1, &w1));
    assert!(!pod_reaches(&cp1, &banned));
}

/// Whether the pod on `pod_host` can connect to `server`. It first gives `server` a listener, and a
/// route to the pod.
fn pod_reaches(pod_host: &Host<'_>, server: &Host<'_>) -> bool {
    server.sh(&format!(
        "ip route add 10.244.0.0/24 via {}
         systemd-run socat TCP-LISTEN:8080,fork /dev/null",
        pod_host.address()
    ));
    server.wait_until("ss -Hltn sport = 8080 | grep -q .");

    let connection = pod_host.run(&format!(
        "ip netns exec pod socat /dev/null TCP:{}:8080,connect-timeout=2",
        server.address()
    ));
    connection.code == Some(0)
}

/// A connection to a node port is forwarded to the pod, so it never passes through the input chain.
#[test]
fn an_address_that_the_input_chain_bans_does_not_reach_a_pod_through_a_node_port() {
    for firewall in ["nftables", "iptables"] {
        let lab = lab_with_node_subnet();
        let [cp1, banned, w1] = boot_cp1_and_clients(&lab);
        cp1.enable_firewall(firewall);
        cp1.apply();

        // joinwright's rule in the forward chain bypasses a later ban, until the next `apply`.
        ban(&cp1, firewall, BANNED_ADDRESS);
        cp1.check(RULE_CHECKS)
            .assert_finding("firewall.forward", Warn, &["to pods through NodePorts", BANNED_ADDRESS]);
        assert!(cp1.apply().changed, "{firewall}");
        assert!(!cp1.apply().changed, "{firewall}");

        add_pod_behind_node_port(&cp1);
        assert!(!banned.reaches(&cp1, NODE_PORT), "{firewall}");
        assert!(w1.reaches(&cp1, NODE_PORT), "{firewall}");
    }
}
