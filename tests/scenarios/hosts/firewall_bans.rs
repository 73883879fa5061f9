//! The owner's bans hold, wherever they stand, with real packets.

use joinwright_model::report::Status::{Fail, Warn};
use joinwright_tests::{Host, Lab};

use crate::two_nodes;

pub const RULES: &str = "--only firewall --skip firewall.reachable";
const PORTS: [u16; 2] = [6443, 30080];

pub fn lab() -> Lab {
    Lab::rendering(&two_nodes().replace("cni: flannel", "nodeSubnets: 10.77.0.0/24"))
}

/// Bans an address as the firewall's owner would, live and for the next boot.
pub fn ban(host: &Host<'_>, firewall: &str, address: &str) {
    host.sh(&match firewall {
        "firewalld" => format!(
            "for when in '' --permanent; do firewall-cmd $when --add-rich-rule 'rule family=ipv4 source address={address} drop'; done"
        ),
        "ufw" => format!("ufw deny from {address}"),
        "nftables" => format!("sed -i '/dport ssh/a ip saddr {address} drop' /etc/nftables.conf; nft -f /etc/nftables.conf"),
        _ => format!(
            "sed -i '/--dport 22/a -A INPUT -s {address} -j DROP' /etc/sysconfig/iptables; iptables-restore /etc/sysconfig/iptables"
        ),
    });
}

/// Right away and after a reboot, `banned` is kept out, `allowed` gets in, and nothing is left to do.
#[track_caller]
pub fn assert_holds(host: &Host<'_>, banned: &Host<'_>, allowed: &Host<'_>) {
    for is_after_a_reboot in [false, true] {
        if is_after_a_reboot {
            host.reboot();
        }
        host.check(RULES).is_clean();
        let reached = [banned, allowed].map(|from| PORTS.map(|port| from.reaches(host, port)));
        assert_eq!(reached, [[false; 2], [true; 2]], "after a reboot: {is_after_a_reboot}");
        host.agent(&format!("apply {} --dry-run", host.bundle())).exits(0);
    }
}

pub fn boot(lab: &Lab) -> [Host<'_>; 3] {
    [("cp1", 11), ("banned", 66), ("w1", 21)].map(|(name, number)| lab.boot(name, number))
}

/// A network namespace at 10.244.0.2.
pub fn add_pod(host: &Host<'_>) {
    host.sh("ip netns add pod; ip link add cni0 type veth peer name eth0 netns pod
             ip addr add 10.244.0.1/24 dev cni0; ip link set cni0 up
             ip -n pod addr add 10.244.0.2/24 dev eth0; ip -n pod link set eth0 up; ip -n pod route add default via 10.244.0.1");
}

fn a_ban_holds(firewall: &str) {
    let lab = lab();
    let [cp1, banned, w1] = boot(&lab);
    cp1.turn_on(firewall);
    ban(&cp1, firewall, "10.77.0.66");
    cp1.apply();
    assert_holds(&cp1, &banned, &w1);

    ban(&cp1, firewall, "10.77.0.21");
    if firewall == "ufw" {
        // ufw puts a new rule last, and so after ours.
        cp1.check(RULES).finds(
            "firewall.inbound",
            Warn,
            &["a rule that `apply` added", "deny from 10.77.0.21"],
        );
    } else {
        assert!(!w1.reaches(&cp1, 6443));
    }
    cp1.agent(&format!("apply {}", cp1.bundle()))
        .exits(0)
        .says("That rule bans an address");
    assert!(!w1.reaches(&cp1, 6443) && !cp1.apply());
    cp1.check(RULES).finds(
        "firewall.inbound",
        Fail,
        &["6443/tcp (API server) from 10.77.0.21", "Lift the ban"],
    );
}

/// The host is as an agent leaves it that puts every rule first, and records no position.
fn a_rule_that_stands_before_a_ban_is_moved(firewall: &str) {
    let lab = lab();
    let [cp1, banned, w1] = boot(&lab);
    cp1.turn_on(firewall);
    ban(&cp1, firewall, "10.77.0.66");
    let (script, sites): (&str, &[&str]) = match firewall {
        "firewalld" => (
            "for when in '' --permanent; do firewall-cmd $when --add-rich-rule \
               'rule priority=-32768 family=ipv4 source address=10.77.0.0/24 port port=6443 protocol=tcp accept'; done",
            &[r#""zone": "public", "permanent": true"#, r#""zone": "public", "permanent": false"#],
        ),
        "ufw" => ("ufw prepend allow proto tcp from 10.77.0.0/24 to any port 6443 comment joinwright", &[""]),
        "nftables" => (
            r#"match='ip saddr 10.77.0.0/24 tcp dport 6443'; digest=$(printf %s "$match" | sha256sum)
               echo "insert rule inet filter input $match accept comment \"joinwright ${digest:0:12}\"" |
                 install -D -m 644 /dev/stdin /etc/joinwright/nftables/open.nft
               echo 'include "/etc/joinwright/nftables/*.nft"' >>/etc/nftables.conf; nft -f /etc/nftables.conf"#,
            &[
                r#""family": "inet", "table": "filter", "chain": "input", "file": "/etc/nftables.conf""#,
                r#""family": "inet", "table": "filter", "chain": "input", "file": null"#,
            ],
        ),
        _ => (
            "sed -i '/COMMIT/i -I INPUT -s 10.77.0.0/24 -p tcp --dport 6443 -m comment --comment joinwright -j ACCEPT' /etc/sysconfig/iptables
             iptables-restore /etc/sysconfig/iptables",
            &[
                r#""backend": "iptables-nft", "family": "IPv4", "table": "filter", "chain": "INPUT", "file": "/etc/sysconfig/iptables""#,
                r#""backend": "iptables-nft", "family": "IPv4", "table": "filter", "chain": "INPUT", "file": null"#,
            ],
        ),
    };
    let opening = r#"{"way": "in", "family": "IPv4", "protocol": 6, "ports": [6443, 6443], "clients": "10.77.0.0/24",
                      "servers": null, "part": "requests"}"#;
    let rule = |site: &&str| {
        let comma = if site.is_empty() { "" } else { "," };
        format!(r#"{{"site": {{"manager": "{firewall}"{comma} {site}}}, "opening": {opening}}}"#)
    };
    let rules = sites.iter().map(rule).collect::<Vec<_>>().join(", ");
    lab.write("ledger", format!(r#"{{"format": 1, "rules": [{rules}]}}"#));
    cp1.sh(&format!(
        "{script}\ninstall -D -m 644 /lab/share/ledger /var/lib/joinwright/firewall.json"
    ));
    assert!(banned.reaches(&cp1, 6443));

    cp1.apply();
    assert_holds(&cp1, &banned, &w1);
    cp1.agent("rollback").exits(0);
    assert_eq!(PORTS.map(|port| w1.reaches(&cp1, port)), [true, false]);
}

macro_rules! under_each_firewall {
    ($($firewall:ident),*) => {$(
        mod $firewall {
            #[test]
            fn a_ban_holds() {
                super::a_ban_holds(stringify!($firewall));
            }

            #[test]
            fn a_rule_that_stands_before_a_ban_is_moved() {
                super::a_rule_that_stands_before_a_ban_is_moved(stringify!($firewall));
            }
        }
    )*};
}

under_each_firewall!(firewalld, ufw, nftables, iptables);

#[test]
fn a_ban_after_the_rule_that_closes_is_cut_out_until_it_is_lifted() {
    let lab = lab();
    let [cp1, banned, w1] = boot(&lab);
    cp1.turn_on("iptables");
    let edit = |script: &str| {
        cp1.sh(&format!(
            "sed -i '{script}' /etc/sysconfig/iptables; iptables-restore /etc/sysconfig/iptables"
        ))
    };
    edit("/COMMIT/i -A INPUT -s 10.77.0.66 -j DROP");
    cp1.apply();
    assert_holds(&cp1, &banned, &w1);

    edit("s/10.77.0.66 -j DROP/10.77.0.21 -j DROP/");
    cp1.apply();
    assert_eq!([&banned, &w1].map(|from| from.reaches(&cp1, 6443)), [true, false]);
    cp1.check(RULES)
        .finds("firewall.inbound", Fail, &["-s 10.77.0.21/32 -j DROP", "Lift the ban"]);
    edit("/10.77.0.21 -j DROP/d");
    cp1.apply();
    assert!(w1.reaches(&cp1, 6443));
    assert_eq!(cp1.sh("iptables -S INPUT | grep 10.77.0 | grep -c 'dport 6443'"), "1");
}

#[test]
fn a_ban_after_a_ufw_rule_that_closes_the_port_holds() {
    let lab = lab();
    let [cp1, banned, w1] = boot(&lab);
    cp1.turn_on("ufw");
    cp1.sh("ufw deny 6443/tcp; ufw deny from 10.77.0.66");
    cp1.apply();
    assert_holds(&cp1, &banned, &w1);
}

#[test]
fn a_source_in_firewallds_zone_block_stays_out_and_another_zone_is_opened() {
    let lab = lab();
    let [cp1, banned, w1] = boot(&lab);
    cp1.sh("firewall-offline-cmd --zone block --add-source 10.77.0.66; firewall-offline-cmd --zone internal --add-source 10.77.0.21");
    cp1.turn_on("firewalld");
    cp1.apply();
    assert_holds(&cp1, &banned, &w1);
}

#[test]
fn a_set_that_is_filled_later_holds_in_a_chain_that_ends_with_a_reject() {
    let lab = lab();
    let [cp1, banned, w1] = boot(&lab);
    let file = "flush ruleset
table inet filter {
  set banned { type ipv4_addr; }
  chain input {
    type filter hook input priority filter
    ct state established,related accept
    iif lo accept
    ip saddr @banned drop
    counter comment \"about to be rejected\"
    counter reject
  }
}
";
    lab.write("nftables.conf", file);
    cp1.sh("cp /lab/share/nftables.conf /etc/; systemctl enable --now nftables");
    cp1.apply();
    for _ in ["live", "as loaded at boot"] {
        cp1.sh("nft add element inet filter banned { 10.77.0.66 }");
        assert_eq!([&banned, &w1].map(|from| from.reaches(&cp1, 6443)), [false, true]);
        cp1.sh("nft list chain inet filter input | grep 'packets 0 .*about to be rejected'");
        cp1.check(RULES).is_clean();
        assert!(!cp1.apply());
        cp1.reboot();
    }
    cp1.sh("echo '# mine' >>/etc/nftables.conf");
    cp1.agent("rollback").exits(0);
    assert_eq!(cp1.sh("cat /etc/nftables.conf"), format!("{file}# mine"));
}

/// No line of this file can take a rule of ours before the final drop.
#[test]
fn a_ban_holds_in_a_chain_that_is_written_on_one_line() {
    let lab = lab();
    let [cp1, banned, w1] = boot(&lab);
    let rules = "ct state established accept; iif lo accept; ip saddr 10.77.0.66 jump logged; drop";
    cp1.sh(&format!(
        "echo 'table inet f {{ chain logged {{ counter; drop; }}; chain in {{ type filter hook input priority 0; {rules}; }}; }}' >/etc/nftables.conf
         systemctl enable --now nftables"
    ));
    cp1.apply();
    assert_holds(&cp1, &banned, &w1);
}

#[test]
fn pods_do_not_reach_an_address_that_is_banned_to_them() {
    let lab = lab();
    let [cp1, banned, w1] = boot(&lab);
    cp1.turn_on("iptables");
    cp1.sh("sed -i '/COMMIT/i -A FORWARD -d 10.77.0.66 -j DROP' /etc/sysconfig/iptables; iptables-restore /etc/sysconfig/iptables");
    cp1.apply();
    assert!(!cp1.apply());
    cp1.check(RULES).is_clean();
    add_pod(&cp1);
    let pod_reaches = |to: &Host<'_>| {
        to.sh("ip route add 10.244.0.0/24 via 10.77.0.11; systemd-run socat TCP-LISTEN:8080,fork /dev/null");
        to.wait_until("ss -Hltn sport = 8080 | grep -q .");
        cp1.run(&format!(
            "ip netns exec pod socat /dev/null TCP:{}:8080,connect-timeout=2",
            to.address()
        ))
        .code
            == Some(0)
    };
    assert_eq!([&w1, &banned].map(pod_reaches), [true, false]);
}

/// The call is sent on to a pod, and so never meets the input chain.
#[test]
fn an_address_that_is_banned_at_the_input_does_not_reach_a_node_ports_pod() {
    for firewall in ["nftables", "iptables"] {
        let lab = lab();
        let [cp1, banned, w1] = boot(&lab);
        cp1.turn_on(firewall);
        cp1.apply();
        ban(&cp1, firewall, "10.77.0.66");
        cp1.check(RULES)
            .finds("firewall.forward", Warn, &["to pods through node ports", "10.77.0.66"]);
        assert!(cp1.apply() && !cp1.apply());
        add_pod(&cp1);
        cp1.sh("nft 'table ip service { chain in { type nat hook prerouting priority -100; tcp dport 30080 dnat to 10.244.0.2:80; }; }'
                systemd-run ip netns exec pod socat TCP-LISTEN:80,fork /dev/null");
        cp1.wait_until("ip netns exec pod ss -Hltn sport = 80 | grep -q .");
        assert_eq!(
            [&banned, &w1].map(|from| from.reaches(&cp1, 30080)),
            [false, true],
            "{firewall}"
        );
    }
}
