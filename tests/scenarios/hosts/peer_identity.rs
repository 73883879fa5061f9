//! Tests how the peer checks find clones, reinstalled hosts, and bundles whose settings differ.
//!
//! In the `peer` checks, a node's agent contacts the agents of other nodes. A bundle is the set of files that
//! `joinwright render` makes for one node, and a clone is a host that has another host's name or machine-id.

use std::thread;

use joinwright_model::report::Status::{Fail, Pass, Unknown, Warn};
use joinwright_tests::{CheckRun, Host, Lab, cluster_file};

use crate::{boot_with_agents, two_node_cluster_file, two_node_lab};

fn three_node_lab() -> Lab {
    Lab::with_cluster_file(&cluster_file(&[
        ("cp1", 11, "roles: control-plane"),
        ("w1", 21, "roles: worker"),
        ("w2", 22, "roles: worker"),
    ]))
}

/// Runs the peer checks on all `hosts` at once. The hosts need no service and no installed bundle, because
/// `check --wait` itself answers the other hosts while it waits.
fn check_peers_at_once<const N: usize>(hosts: [&Host<'_>; N], timeout: &str) -> [CheckRun; N] {
    let check = |host: &Host<'_>| host.check(&format!("--bundle {} --only peer --wait {timeout}", host.bundle()));
    thread::scope(|scope| {
        let threads = hosts.map(|host| scope.spawn(move || check(host)));
        threads.map(|thread| thread.join().unwrap())
    })
}

#[test]
fn waiting_checks_answer_each_other_and_both_clones_fail() {
    let lab = three_node_lab();
    let cp1 = lab.boot("cp1", 11);
    let w1 = lab.boot("w1", 21);
    let w2 = lab.boot("w2", 22);
    let hosts = [&cp1, &w1, &w2];
    for host in hosts {
        host.sh(&format!("hostname {}", host.name));
    }
    for checked in check_peers_at_once(hosts, "120s") {
        checked.assert_clean();
    }

    // w2 becomes a clone of w1.
    let machine_id = w1.sh("cat /etc/machine-id");
    w2.sh(&format!("hostname w1; echo {machine_id} >/etc/machine-id"));

    let [on_cp1, on_w1, on_w2] = check_peers_at_once(hosts, "10s");
    on_cp1.assert_clean();
    for (checked, summary) in [
        (on_w1, "w1 and w2 (10.77.0.22) have the same host name, machine-id"),
        (on_w2, "w2 and w1 (10.77.0.21) have the same host name, machine-id"),
    ] {
        checked
            .assert_finding("peer.unique", Fail, &[summary])
            .assert_only_problems(&["peer.unique"]);
    }
}

#[test]
fn uniqueness_is_unknown_until_every_node_has_been_compared() {
    let lab = three_node_lab();
    let cp1 = lab.boot("cp1", 11);
    let w1 = lab.boot("w1", 21);
    assert!(cp1.apply().changed);
    assert!(w1.apply().changed);
    cp1.start_service();

    // w2 has never been booted.
    w1.check("--only peer.unique")
        .assert_finding("peer.unique", Unknown, &["not been compared with 1 node: w2"]);
}

#[test]
fn uniqueness_is_unknown_if_the_control_plane_has_an_old_list_of_nodes() {
    let lab = two_node_lab();
    let [_cp1, w1] = boot_with_agents(&lab);

    // A node is added, and only w1 gets its new bundle.
    lab.render(&(two_node_cluster_file() + "  - {name: w2, address: 10.77.0.22, roles: worker}\n"));
    w1.apply();

    w1.check("--only peer.unique")
        .assert_finding("peer.unique", Unknown, &["its current bundle"]);
}

#[test]
fn a_reinstalled_host_is_distinguished_from_a_clone_with_its_bundle() {
    let lab = two_node_lab();
    let [cp1, w1] = boot_with_agents(&lab);

    // A reinstalled w1 is no conflict, because the old w1 no longer runs.
    w1.reinstall();
    w1.apply();
    cp1.sh("ip neigh flush all");
    w1.check("--only peer.unique")
        .assert_finding("peer.unique", Pass, &["this host was reinstalled"]);

    // The clone has w1's address, machine-id and bundle, and runs at the same time.
    let clone = lab.boot("clone", 21);
    let machine_id = w1.sh("cat /etc/machine-id");
    clone.sh(&format!(
        "echo {machine_id} >/etc/machine-id
         joinwright-agent apply {}",
        w1.bundle()
    ));

    // w1 contacts cp1 after the clone has booted. This shows cp1 that the clone is not w1 reinstalled.
    check_without_twin(&w1, &clone);
    let conflict =
        ["w1 and another running machine (10.77.0.21) have the same bundle, address, host name, machine-id, MAC"];
    check_without_twin(&clone, &w1).assert_finding("peer.unique", Fail, &conflict);
    check_without_twin(&w1, &clone).assert_finding("peer.unique", Fail, &conflict);
}

/// Connects `host` to the switch in place of `twin`, and runs `peer.unique` on it.
///
/// The two have the same address. If both were connected, the replies would go to whichever sent a packet last.
fn check_without_twin(host: &Host<'_>, twin: &Host<'_>) -> CheckRun {
    host.lab.on_switch(&format!(
        "ip link set v-{} nomaster; ip link set v-{} master br0",
        twin.name, host.name
    ));
    host.check("--only peer.unique")
}

#[test]
fn settings_that_differ_between_bundles_are_named() {
    let lab = two_node_lab();
    let [_cp1, w1] = boot_with_agents(&lab);
    // cp1 keeps its first bundle throughout.
    let apply_and_check_on_w1 = |cluster_file: &str| {
        lab.render(cluster_file);
        w1.apply();
        w1.check("--only peer.settings")
    };

    // A new node does not count as a difference. But the result is unknown, because that node's agent is not running.
    let with_new_node = two_node_cluster_file() + "  - {name: w2, address: 10.77.0.22, roles: etcd}\n";
    apply_and_check_on_w1(&with_new_node).assert_finding("peer.settings", Unknown, &["w2's agent"]);

    let with_other_version = two_node_cluster_file().replace("1.34.3", "1.34.4");
    apply_and_check_on_w1(&with_other_version).assert_finding(
        "peer.settings",
        Warn,
        &["kubernetes.version is 1.34.4 here, and 1.34.3 on cp1"],
    );

    // This changes kubeadm.skipPhases. The agents compare one digest of that key and two others, so the message lists
    // all three, starting with kubeadm.kubeletConfiguration.
    let with_other_skip_phases = two_node_cluster_file().replace("addon/coredns", "addon");
    apply_and_check_on_w1(&with_other_skip_phases).assert_finding(
        "peer.settings",
        Warn,
        &["cp1's bundle differs from this host's in kubeadm.kubeletConfiguration"],
    );

    // The CNI is an immutable setting, so this difference is a failure.
    let with_other_cni = two_node_cluster_file().replace("flannel", "cilium");
    apply_and_check_on_w1(&with_other_cni).assert_finding(
        "peer.settings",
        Fail,
        &["network.cni is cilium with vxlan here"],
    );
}
