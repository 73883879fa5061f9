//! Faults between two hosts, found with real packets.

use joinwright_model::report::Status::{Fail, Pass, Skip, Unknown};
use joinwright_tests::{Lab, MACHINE};

use crate::{lab, serving, two_nodes};

const PATHS: &str = "--only peer,firewall";

fn filter_on_the_switch(lab: &Lab, rule: &str) {
    lab.on_switch(&format!("nft 'flush ruleset; table bridge fault {{ chain through {{ type filter hook forward priority 0; {rule}; }}; }}'"));
}

#[test]
fn a_filter_outside_the_hosts_is_named_with_its_direction() {
    let lab = lab();
    let [cp1, w1] = serving(&lab);
    w1.check(PATHS)
        .finds("peer.paths", Pass, &[])
        .allowing(MACHINE)
        .is_clean();
    let outside = "is blocked by something between the hosts";

    filter_on_the_switch(&lab, "meta l4proto udp drop");
    let both_ways = [
        &format!("8472/udp (Flannel VXLAN) over IPv4 from w1 to cp1 {outside}"),
        "from cp1 to w1",
        "cp1's own rules allow it",
    ];
    w1.check(PATHS)
        .finds("peer.paths", Fail, &both_ways)
        .allowing(MACHINE)
        .only(&["peer.paths"]);

    filter_on_the_switch(&lab, "ip daddr 10.77.0.21 udp dport 8472 drop");
    for host in [&cp1, &w1] {
        let checked = host
            .check(PATHS)
            .finds("peer.paths", Fail, &[&format!("from cp1 to w1 {outside}")]);
        assert!(!checked.to_string().contains("from w1 to cp1"), "{checked}");
    }

    filter_on_the_switch(&lab, "tcp sport 10250 drop");
    cp1.check(PATHS)
        .finds(
            "peer.paths",
            Fail,
            &["10250/tcp (kubelet)", "it arrived, and w1's answer did not"],
        )
        .finds("firewall.reachable", Skip, &["peer.paths"]);
}

#[test]
fn ip_in_ip_and_ipv6_are_probed_too() {
    let dual = two_nodes()
        .replace("10.77.0.11", "[10.77.0.11, 'fd00:77::11']")
        .replace("10.77.0.21", "[10.77.0.21, 'fd00:77::21']");
    let lab = Lab::rendering(&dual.replace("flannel", "calico"));
    let [_, w1] = serving(&lab);
    filter_on_the_switch(&lab, "ip protocol 4 drop; ip6 daddr fd00:77::21 tcp dport 179 drop");
    w1.check(PATHS).finds(
        "peer.paths",
        Fail,
        &[
            "IP protocol 4 (Calico IP-in-IP)",
            "179/tcp (Calico BGP) over IPv6 from cp1 to w1",
        ],
    );
}

#[test]
fn an_mtu_black_hole_is_told_from_a_filter() {
    let lab = lab();
    let [cp1, w1] = serving(&lab);
    w1.sh("ip link set eth0 mtu 9000");
    w1.check(PATHS)
        .finds(
            "peer.mtu",
            Fail,
            &["does not carry w1's MTU", "1500 bytes arrive, and those of 9000 do not"],
        )
        .allowing(MACHINE)
        .only(&["peer.mtu"]);

    w1.sh("ip link set eth0 mtu 1500");
    filter_on_the_switch(&lab, "ip length gt 1400 drop");
    cp1.check(PATHS)
        .finds(
            "peer.mtu",
            Fail,
            &[
                "1400 bytes arrive, and those of 1500 do not",
                "TCP works with small packets",
            ],
        )
        .allowing(MACHINE)
        .only(&["peer.mtu"]);

    // The path's limit is no fault once the hosts keep to it.
    cp1.sh("ip link set eth0 mtu 1400");
    w1.sh("ip link set eth0 mtu 1400");
    w1.check(PATHS).allowing(MACHINE).is_clean();
}

#[test]
fn a_rule_on_the_other_host_is_named_here() {
    let lab = lab();
    let [cp1, w1] = serving(&lab);
    w1.sh("ufw default allow incoming; ufw deny 8472/udp; ufw reject 10250/tcp; ufw --force enable");
    let rules = [
        "from cp1 to w1 is dropped by ufw rule `deny 8472/udp`",
        "rejected by ufw rule `reject 10250/tcp`",
        "on w1",
    ];
    cp1.check(PATHS)
        .finds("peer.paths", Fail, &rules)
        .finds("peer.paths", Fail, &["refused: a reset came back"])
        .allowing(MACHINE)
        .only(&["peer.paths"]);
    w1.check(PATHS)
        .finds("peer.paths", Skip, &["firewall.inbound reports the cause"])
        .allowing(MACHINE)
        .only(&["firewall.inbound"]);

    // Now cp1 cannot ask, and knows only what w1 says when it checks in.
    w1.sh("ufw default deny incoming; systemctl restart joinwright-agent");
    cp1.wait_until("joinwright-agent check --only peer.agents | grep ufw || test ${PIPESTATUS[1]} = 0");
    cp1.check("--only peer")
        .finds("peer.agents", Fail, &["ufw's default policy", "on w1", "deny 8472/udp"])
        .only(&["peer.agents"]);
}

#[test]
fn a_peer_that_is_not_up_is_unknown() {
    let lab = lab();
    let w1 = lab.boot("w1", 21);
    w1.apply();
    w1.check("--only peer")
        .finds("peer.agents", Unknown, &["cp1's agent is not up", "down"])
        .only(&["peer.agents"]);
    lab.boot("cp1", 11);
    w1.check("--only peer")
        .finds("peer.agents", Unknown, &["nothing listens"])
        .only(&["peer.agents"]);
    for id in ["peer.paths", "peer.mtu", "peer.unique", "peer.clock", "peer.settings"] {
        w1.check(&format!("--only {id}")).finds(id, Unknown, &[]);
    }
}

#[test]
fn probes_never_hold_a_port() {
    let lab = lab();
    let [cp1, w1] = serving(&lab);
    // A probe that is lost is watched for longest.
    filter_on_the_switch(&lab, "tcp dport 6443 drop");
    std::thread::scope(|scope| {
        let checking = scope.spawn(|| w1.check("--only peer.paths"));
        let mut saw_it_watching = false;
        while !checking.is_finished() {
            let sockets = cp1.sh("ss -Hln --tcp --udp --raw");
            assert!(!sockets.contains(":6443") && !sockets.contains(":8472"), "{sockets}");
            saw_it_watching |= sockets.contains(":6 ");
        }
        assert!(saw_it_watching);
    });
    cp1.wait_until("test -z \"$(ss -Hln --raw)\"");
    lab.on_switch("nft flush ruleset");
    cp1.sh("ip link add flannel.1 up type vxlan id 1 dstport 8472; systemd-run socat TCP-LISTEN:6443,fork /dev/null");
    cp1.wait_until("ss -Hltn sport = 6443 | grep .");
    w1.check("--only peer").is_clean();
}

#[test]
fn a_running_calico_is_neither_disturbed_nor_taken_for_a_fault() {
    let lab = Lab::rendering(&two_nodes().replace("flannel", "calico"));
    let [cp1, w1] = serving(&lab);
    cp1.sh("systemd-run socat TCP-LISTEN:179,fork 'SYSTEM:touch /root/accepted'
            iptables -N cali-INPUT; iptables -I INPUT -j cali-INPUT; iptables -A cali-INPUT -p 4 -j DROP");
    cp1.wait_until("ss -Hltn sport = 179 | grep .");
    for host in [&w1, &cp1] {
        host.check(PATHS).allowing(MACHINE).is_clean();
    }
    cp1.sh("test ! -e /root/accepted");
}

#[test]
fn a_source_that_is_not_the_node_address_is_named() {
    let lab = lab();
    let [cp1, w1] = serving(&lab);
    w1.sh("ip addr add 10.77.0.50/24 dev eth0; ip route add 10.77.0.11 dev eth0 src 10.77.0.50");
    cp1.sh("iptables -A INPUT -p tcp --dport 6443 -s 10.77.0.50 -j DROP");
    w1.check("--only peer").finds(
        "peer.paths",
        Fail,
        &["w1 sends it from 10.77.0.50, which is not its node address"],
    );
}
