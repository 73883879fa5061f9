//! The other ways to start five hosts. The part `five-nodes` starts them together, on stacked etcd.

use joinwright_tests::{Host, Lab, MACHINE, Writer, at_once};

use joinwright_tests::five_nodes::*;

const SYSTEMD: &str = "roles: [control-plane, etcd]";

fn form(server: &str, start: fn(&[Host<'_>; 5]), then: fn(&Host<'_>, &[Host<'_>; 5])) {
    let lab = Lab::rendering(&file(server, &[]));
    let (admin, hosts) = (lab.balancer(&[11, 12, 13]), boot(&lab));
    start(&hosts);
    assert_formed(&admin, &hosts);
    then(&admin, &hosts);
}

fn together(hosts: &[Host<'_>; 5]) {
    at_once(hosts, |host| drop(host.bootstrap("").exits(0)));
}

fn behind_firewalls(hosts: &[Host<'_>; 5]) {
    for (host, firewall) in hosts
        .iter()
        .zip(["firewalld", "ufw", "nftables", "iptables", "firewalld"])
    {
        host.turn_on(firewall);
    }
    together(hosts);
}

/// Each starts once the one before is seen to wait.
fn in_reverse(hosts: &[Host<'_>; 5]) {
    std::thread::scope(|scope| {
        for host in hosts.iter().rev() {
            scope.spawn(|| drop(host.bootstrap("").exits(0)));
            if host.name != "cp1" {
                host.wait_until("journalctl -t joinwright-agent | grep 'waiting (' >/dev/null");
            }
        }
    });
}

#[test]
fn systemd_etcd_together_and_then_the_founder_is_wiped() {
    form(SYSTEMD, together, |admin, [cp1, cp2, cp3, ..]| {
        let (id, writer) = (cluster_id(admin), Writer::start(cp2, &[12, 13]));
        fresh(cp1.lab, "cp1", 11).bootstrap("").exits(1).says("--repair");
        cp1.bootstrap("--repair")
            .exits(0)
            .says("as a learner")
            .says("kubeadm join");
        cp3.agent("reset --yes")
            .exits(0)
            .says("from etcd")
            .says("done: delete the Node cp3");
        cp3.bootstrap("").exits(0);
        cp3.cut_power();
        cp1.agent("node remove cp3 --yes")
            .exits(0)
            .says("from etcd")
            .says("done: delete the Node cp3");
        writer.assert_nothing_is_lost();
        assert_eq!(cluster_id(admin), id);
    });
}

#[test]
fn systemd_etcd_in_reverse() {
    form(SYSTEMD, in_reverse, |_, _| ());
}

#[test]
fn stacked_in_reverse() {
    form(STACKED, in_reverse, |_, _| ());
}

#[test]
fn either_etcd_behind_firewalls() {
    for server in [SYSTEMD, STACKED] {
        form(server, behind_firewalls, |admin, hosts| {
            let stranger = admin.lab.boot("stranger", 99);
            assert_eq!([22, 2379].map(|port| stranger.reaches(&hosts[1], port)), [true, false]);
            hosts
                .iter()
                .for_each(|host| drop(host.check_when_settled().allowing(MACHINE).is_clean()));
        });
    }
}
