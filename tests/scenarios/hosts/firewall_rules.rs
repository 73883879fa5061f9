//! Rules that the real programs wrote, as `check` reads them.

use joinwright_model::report::Status::{Fail, Pass, Skip, Unknown, Warn};
use joinwright_tests::{Checked, Host, Lab};

use crate::{lab, two_nodes};

fn judged(host: &Host<'_>) -> Checked {
    host.check(&format!(
        "--bundle {} --only firewall --skip firewall.reachable",
        host.bundle()
    ))
}

#[test]
fn a_firewalld_port_that_is_only_runtime_or_only_permanent_fails() {
    let lab = lab();
    let host = lab.boot("w1", 21);
    host.turn_on("firewalld");
    host.sh("for when in '' --permanent; do firewall-cmd $when --add-port={10290,30000-32767}/tcp --add-port=30000-32767/udp; done
             firewall-cmd --add-port 10250/tcp; firewall-cmd --permanent --add-port 8472/udp");
    judged(&host).finds(
        "firewall.inbound",
        Fail,
        &[
            "10250/tcp (kubelet) from 10.77.0.11 is allowed only at runtime, and after a reboot will be rejected by firewalld zone public",
            "8472/udp (Flannel VXLAN) from 10.77.0.11 is rejected by firewalld zone public",
            "only the permanent rules allow it",
        ],
    );
}

/// After a reload the two must agree, so any finding about one alone is a fault in our reading of the settings.
#[test]
fn firewallds_permanent_settings_are_read_as_it_reads_them() {
    let lab = lab();
    let host = lab.boot("w1", 21);
    host.turn_on("firewalld");
    let rich = |rule: &str| format!("--add-rich-rule 'rule {rule}'");
    let policy = |options: &str| format!("--new-policy p; for option in {options}; do set_ --policy p $option; done");
    let kubelet = "10250/tcp (kubelet)";
    for (setting, traffic, is_open) in [
        ("--add-service kube-worker".to_owned(), kubelet, true),
        (rich("family=ipv4 source address=10.77.0.11 port port=10250 protocol=tcp reject"), kubelet, false),
        (rich("priority=-5 family=ipv4 source not address=10.9.0.0/16 service name=kubelet accept"), kubelet, true),
        ("--zone drop --add-interface eth0".to_owned(), kubelet, false),
        ("--new-ipset nodes --type hash:net; set_ --ipset nodes --add-entry 10.77.0.0/24; set_ --zone trusted --add-source ipset:nodes".into(), kubelet, true),
        ("--zone drop --set-ingress-priority -1".to_owned(), kubelet, false),
        (policy("--add-{ingress-zone=drop,egress-zone=HOST,port=10250/tcp}"), kubelet, true),
        ("--direct --add-rule ipv4 filter INPUT 0 -p tcp --dport 10250 -j DROP".to_owned(), kubelet, false),
        ("--direct --add-passthrough ipv4 -t nat -A POSTROUTING -s 10.8.0.0/24 -j MASQUERADE".to_owned(), kubelet, false),
        ("--zone drop --remove-interface eth0; set_ --add-interface cni0; set_ --add-interface flannel.1".into(), "between pods", true),
        ("--remove-forward".to_owned(), "between pods", false),
        (policy("--add-{ingress,egress}-zone=public --set-target=ACCEPT").replace(" p", " q"), "between pods", true),
        (policy("--add-{ingress-zone=HOST,egress-zone=ANY} --set-target=REJECT").replace(" p", " r"), "6443/tcp (API server) to", false),
    ] {
        host.sh(&format!("set_() {{ firewall-cmd --permanent \"$@\"; }}; set_ {setting}; firewall-cmd --reload"));
        let said = judged(&host).to_string();
        assert!(said.contains(traffic) != is_open && !said.contains("only") && !said.contains("unknown"), "{setting}: {said}");
    }
}

#[test]
fn dockers_rules_are_no_obstacle_until_someone_adds_to_them() {
    let lab = Lab::rendering(
        &two_nodes()
            .replace("10.77.0.11", "[10.77.0.11, 'fd00:77::11']")
            .replace("10.77.0.21", "[10.77.0.21, 'fd00:77::21']"),
    );
    let host = lab.boot("cp1", 11);
    host.sh("iptables-restore <<END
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
END");
    judged(&host)
        .finds("firewall.forward", Pass, &[])
        .finds("firewall.etcd-exposure", Skip, &["filters nothing"])
        .is_clean();
    host.sh(
        "iptables -A DOCKER-USER -i eth0 -j DROP; iptables -t nat -A DOCKER -p tcp --dport 6443 -j DNAT --to 172.17.0.3
             ip6tables-legacy -A INPUT -p udp --dport 8472 -j DROP",
    );
    judged(&host)
        .finds(
            "firewall.forward",
            Fail,
            &[
                "from pods to other nodes",
                "through node ports",
                "chain DOCKER-USER, rule 1",
            ],
        )
        .finds(
            "firewall.inbound",
            Fail,
            &[
                "from fd00:77::21 is dropped by ip6tables-legacy",
                "may be diverted by iptables-nft table nat",
            ],
        );
}

#[test]
fn a_table_that_iptables_cannot_read_whole_is_read_with_nft() {
    let lab = lab();
    let host = lab.boot("w1", 21);
    host.sh("iptables -A INPUT -m conntrack --ctstate INVALID -j DROP
             nft 'table ip filter { chain own { type filter hook input priority 5; tcp dport 10250 drop; }; }'");
    judged(&host)
        .finds("firewall.inbound", Fail, &["table ip filter, chain own"])
        .only(&["firewall.inbound"]);
    host.sh("nft flush ruleset; nft 'table ip filter { chain INPUT { type filter hook input priority 0; tcp dport { 23, 25 } drop; }; }'
             nft 'table inet asleep { flags dormant; chain in { type filter hook input priority 0; policy drop; }; }'");
    judged(&host).is_clean();
    host.sh("rm /usr/sbin/nft");
    judged(&host).finds("firewall.inbound", Unknown, &["nft is not installed"]);
}

#[test]
fn a_rule_added_between_the_two_listings_of_its_table_is_found_and_quoted() {
    let lab = lab();
    let host = lab.boot("w1", 21);
    host.sh(r#"nft add table netdev edge
cat >/usr/local/bin/nft <<'END'
#!/bin/bash
[[ $1 == --json ]] && until [[ -e /run/added ]]; do sleep 0.05; done
/usr/sbin/nft "$@" || exit
[[ -e /run/added ]] && exit
/usr/sbin/nft 'table netdev edge { chain in { type filter hook ingress device eth0 priority 0; tcp dport 10250 drop; }; }'
touch /run/added
END
chmod +x /usr/local/bin/nft"#);
    judged(&host).finds(
        "firewall.inbound",
        Fail,
        &["table netdev edge, chain in", "tcp dport 10250 drop"],
    );
}

#[test]
fn a_ban_matters_only_if_it_hits_a_node() {
    let lab = Lab::rendering(&two_nodes().replace("cni: flannel", "nodeSubnets: 10.77.0.0/24"));
    let host = lab.boot("cp1", 11);
    let banning = |addresses: &str| {
        host.sh(&format!("nft flush ruleset; nft 'table inet f {{ chain in {{ type filter hook input priority 0; ip saddr {addresses} drop; }}; }}'"));
        judged(&host)
    };
    banning("{ 10.77.0.66, 10.77.0.200-10.77.0.210 }").is_clean();
    banning("10.77.0.128/25").finds("firewall.inbound", Warn, &["from part of 10.77.0.0/24"]);
    banning("10.77.0.21").finds("firewall.inbound", Fail, &["6443/tcp (API server) from 10.77.0.21"]);
}

#[test]
fn without_a_bundle_a_port_fails_only_if_it_is_closed_to_everyone() {
    let lab = Lab::default();
    let host = lab.boot("host", 2);
    host.turn_on("ufw");
    // These two need the other nodes' addresses.
    let need_a_bundle = ["firewall.etcd-exposure", "firewall.reachable"];
    let doctor = || {
        host.check("--role worker --cni flannel --only firewall")
            .allowing(&need_a_bundle)
    };
    doctor()
        .finds(
            "firewall.inbound",
            Fail,
            &["10250/tcp (kubelet)", "ufw's default policy"],
        )
        .only(&["firewall.inbound"]);
    host.sh("ufw allow from 192.0.2.0/24");
    doctor().is_clean();
    host.sh("sed -i s/ENABLED=yes/ENABLED=no/ /etc/ufw/ufw.conf; echo 'table inet broken {' >/etc/nftables.conf; systemctl enable nftables");
    doctor().finds("firewall.inbound", Unknown, &["cannot try out /etc/nftables.conf"]);
}

#[test]
fn on_firewallds_iptables_backend_a_direct_accept_is_final() {
    let lab = lab();
    let host = lab.boot("w1", 21);
    host.sh(
        "sed -i s/^FirewallBackend=.*/FirewallBackend=iptables/ /etc/firewalld/firewalld.conf
             firewall-offline-cmd --direct --add-rule ipv4 filter FORWARD 0 -j ACCEPT",
    );
    host.turn_on("firewalld");
    judged(&host)
        .finds(
            "firewall.inbound",
            Fail,
            &["firewalld zone public", "now and after a reboot"],
        )
        .only(&["firewall.inbound"]);
    host.apply();
    judged(&host).is_clean();
}

#[test]
fn a_zone_that_network_manager_does_not_store_is_lost_at_boot() {
    let lab = lab();
    let host = lab.boot("w1", 21);
    host.turn_on("firewalld");
    host.sh("systemd-run --unit NetworkManager sleep infinity; firewall-cmd --zone trusted --change-interface eth0");
    judged(&host).finds("firewall.inbound", Fail, &["allowed only at runtime"]);
}

#[test]
fn twenty_thousand_address_pairs_are_judged_and_the_ban_of_a_node_among_as_many_is_named() {
    let lab = lab();
    let host = lab.boot("cp1", 11);
    let pair = |i| {
        format!(
            "-s 10.244.{}.{} -d 10.244.{}.{}",
            i / 120,
            i % 120 * 2 + 1,
            i * 7 % 250,
            i * 13 % 250 + 1
        )
    };
    let ban = |i| {
        if i == 15_000 {
            "10.77.0.21".to_owned()
        } else {
            format!("10.1.{}.{}", i / 120, i % 120 * 2)
        }
    };
    let rules = (0..20_000).map(|i| format!("-A FORWARD {} -j DROP\n-A INPUT -s {} -j DROP\n", pair(i), ban(i)));
    lab.write("rules", format!("*filter\n{}COMMIT\n", rules.collect::<String>()));
    host.sh("iptables-restore /lab/share/rules");
    judged(&host)
        .finds("firewall.forward", Pass, &[])
        .finds("firewall.inbound", Fail, &["rule 15001 `-A INPUT -s 10.77.0.21/32"])
        .finds("firewall.outbound", Fail, &["the reply to", "rule 15001"])
        .only(&["firewall.inbound", "firewall.outbound"]);
}
