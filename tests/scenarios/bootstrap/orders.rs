//! Tests that five hosts form a cluster when they start in reverse order, with etcd under systemd, and behind
//! firewalls.
//!
//! The `five_nodes` tests cover the usual case, in which the hosts start together and etcd is stacked.

use joinwright_tests::five_nodes::{
    STACKED, assert_cluster_works, boot_five_nodes, boot_with_images, cluster_id, five_node_cluster_file,
};
use joinwright_tests::{EtcdWriter, Host, Lab, MACHINE_DEPENDENT_CHECKS, in_parallel};

use crate::WITH_SYSTEMD_ETCD;

const NO_EXTRA_NODES: &[(&str, u8, &str)] = &[];

/// Boots a load balancer and five hosts, bootstraps the hosts with `start`, and asserts that they form a cluster.
/// Returns the load balancer, which has kubectl, and the hosts.
fn form_cluster(lab: &Lab, start: fn(&[Host<'_>; 5])) -> (Host<'_>, [Host<'_>; 5]) {
    // Tests identify a host by the last byte of its address: 11, 12 and 13 are cp1, cp2 and cp3.
    let admin = lab.boot_load_balancer(&[11, 12, 13]);
    let hosts = boot_five_nodes(lab);
    start(&hosts);
    assert_cluster_works(&admin, &hosts);
    (admin, hosts)
}

fn start_together(hosts: &[Host<'_>; 5]) {
    in_parallel(hosts, |host| host.bootstrap("").exits(0));
}

fn start_behind_firewalls(hosts: &[Host<'_>; 5]) {
    let firewalls = ["firewalld", "ufw", "nftables", "iptables", "firewalld"];
    for (host, firewall) in hosts.iter().zip(firewalls) {
        host.enable_firewall(firewall);
    }
    start_together(hosts);
}

/// Starts with the last worker, and ends with cp1, which runs `kubeadm init`. Each host starts once the previous host
/// has logged that it is waiting.
fn start_in_reverse(hosts: &[Host<'_>; 5]) {
    std::thread::scope(|scope| {
        for host in hosts.iter().rev() {
            scope.spawn(|| host.bootstrap("").exits(0));
            if host.name != "cp1" {
                host.wait_until("journalctl -t joinwright-agent | grep 'waiting (' >/dev/null");
            }
        }
    });
}

#[test]
fn with_systemd_etcd_control_planes_are_replaced_without_losing_a_write() {
    let lab = Lab::with_cluster_file(&five_node_cluster_file(WITH_SYSTEMD_ETCD, NO_EXTRA_NODES));
    let (admin, hosts) = form_cluster(&lab, start_together);
    let [cp1, cp2, cp3, ..] = &hosts;
    let original_id = cluster_id(&admin);

    // A client on cp2 keeps writing to the members on cp2 and cp3, whose addresses end in 12 and 13.
    let writer = EtcdWriter::start(cp2, &[12, 13]);

    // cp1, which ran `kubeadm init`, is reinstalled. It joins again once --repair has removed its old etcd member.
    boot_with_images(&lab, "cp1", 11)
        .bootstrap("")
        .exits(1)
        .prints("--repair");
    cp1.bootstrap("--repair")
        .exits(0)
        .prints("as a learner")
        .prints("kubeadm join");

    // cp3 leaves by itself, and joins again.
    cp3.agent("reset --yes")
        .exits(0)
        .prints("from etcd")
        .prints("done: delete the Node cp3");
    cp3.bootstrap("").exits(0);

    // cp3 dies, and another control plane removes it.
    cp3.cut_power();
    cp1.agent("node remove cp3 --yes")
        .exits(0)
        .prints("from etcd")
        .prints("done: delete the Node cp3");

    writer.assert_nothing_is_lost();
    assert_eq!(cluster_id(&admin), original_id);
}

#[test]
fn with_systemd_etcd_hosts_may_start_in_reverse() {
    let lab = Lab::with_cluster_file(&five_node_cluster_file(WITH_SYSTEMD_ETCD, NO_EXTRA_NODES));
    form_cluster(&lab, start_in_reverse);
}

#[test]
fn with_stacked_etcd_hosts_may_start_in_reverse() {
    let lab = Lab::with_cluster_file(&five_node_cluster_file(STACKED, NO_EXTRA_NODES));
    form_cluster(&lab, start_in_reverse);
}

#[test]
fn a_cluster_forms_behind_firewalls_and_etcd_stays_closed_to_other_hosts() {
    for control_plane_roles in [WITH_SYSTEMD_ETCD, STACKED] {
        let lab = Lab::with_cluster_file(&five_node_cluster_file(control_plane_roles, NO_EXTRA_NODES));
        let (_, hosts) = form_cluster(&lab, start_behind_firewalls);

        let cp2 = &hosts[1];
        let outsider = lab.boot("outsider", 99);
        assert!(outsider.reaches(cp2, 22), "SSH should stay open");
        assert!(!outsider.reaches(cp2, 2379), "etcd should stay closed");

        for host in &hosts {
            host.check_when_settled()
                .allowing(MACHINE_DEPENDENT_CHECKS)
                .assert_clean();
        }
    }
}
