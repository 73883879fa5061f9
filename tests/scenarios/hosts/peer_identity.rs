//! Clones, reinstalled hosts, and bundles that disagree.

use joinwright_model::report::Status::{Fail, Pass, Unknown, Warn};
use joinwright_tests::{Checked, Host, Lab, cluster_file};

use crate::{lab, serving, two_nodes};

fn three_nodes() -> Lab {
    Lab::rendering(&cluster_file(&[
        ("cp1", 11, "roles: control-plane"),
        ("w1", 21, "roles: worker"),
        ("w2", 22, "roles: worker"),
    ]))
}

/// With no service anywhere, and nothing applied.
fn check_together<const N: usize>(hosts: [&Host<'_>; N], wait: &str) -> [Checked; N] {
    std::thread::scope(|scope| {
        let check = |host: &Host<'_>| host.check(&format!("--bundle {} --only peer --wait {wait}", host.bundle()));
        hosts
            .map(|host| scope.spawn(move || check(host)))
            .map(|thread| thread.join().unwrap())
    })
}

#[test]
fn checks_that_wait_serve_each_other_and_both_clones_are_told() {
    let lab = three_nodes();
    let [cp1, w1, w2] = [("cp1", 11), ("w1", 21), ("w2", 22)].map(|(name, number)| lab.boot(name, number));
    [&cp1, &w1, &w2]
        .iter()
        .for_each(|host| drop(host.sh(&format!("hostname {}", host.name))));
    check_together([&cp1, &w1, &w2], "120s")
        .into_iter()
        .for_each(|checked| drop(checked.is_clean()));

    w2.sh(&format!(
        "hostname w1; echo {} >/etc/machine-id",
        w1.sh("cat /etc/machine-id")
    ));
    let [of_cp1, of_w1, of_w2] = check_together([&cp1, &w1, &w2], "10s");
    of_cp1.is_clean();
    of_w1
        .finds(
            "peer.unique",
            Fail,
            &["w1 and w2 (10.77.0.22) have the same host name, machine-id"],
        )
        .only(&["peer.unique"]);
    of_w2
        .finds(
            "peer.unique",
            Fail,
            &["w2 and w1 (10.77.0.21) have the same host name, machine-id"],
        )
        .only(&["peer.unique"]);
}

#[test]
fn nobody_passes_until_every_node_has_been_compared() {
    let lab = three_nodes();
    let (cp1, w1) = (lab.boot("cp1", 11), lab.boot("w1", 21));
    assert!(cp1.apply() && w1.apply());
    cp1.serve();
    w1.check("--only peer.unique")
        .finds("peer.unique", Unknown, &["not been compared with 1 node: w2"]);
}

#[test]
fn a_control_plane_with_an_old_list_of_nodes_clears_nobody() {
    let lab = lab();
    let [_, w1] = serving(&lab);
    lab.render(&(two_nodes() + "  - {name: w2, address: 10.77.0.22, roles: worker}\n"));
    w1.apply();
    w1.check("--only peer.unique")
        .finds("peer.unique", Unknown, &["its current bundle"]);
}

#[test]
fn a_reinstalled_host_is_told_from_a_clone_with_its_bundle() {
    let lab = lab();
    let [cp1, w1] = serving(&lab);
    w1.reinstall();
    w1.apply();
    cp1.sh("ip neigh flush all");
    w1.check("--only peer.unique")
        .finds("peer.unique", Pass, &["this host was reinstalled"]);

    // The same address on one switch: whichever spoke last gets the answers. So each speaks alone.
    let clone = lab.boot("clone", 21);
    clone.sh(&format!(
        "echo {} >/etc/machine-id; joinwright-agent apply {}",
        w1.sh("cat /etc/machine-id"),
        w1.bundle()
    ));
    let told =
        ["w1 and another running machine (10.77.0.21) have the same bundle, address, host name, machine-id, MAC"];
    let check = |host: &Host<'_>, twin: &Host<'_>| {
        lab.on_switch(&format!(
            "ip link set v-{} nomaster; ip link set v-{} master br0",
            twin.name, host.name
        ));
        host.check("--only peer.unique")
    };
    check(&w1, &clone);
    check(&clone, &w1).finds("peer.unique", Fail, &told);
    check(&w1, &clone).finds("peer.unique", Fail, &told);
}

#[test]
fn bundles_from_different_settings_are_told_apart() {
    let lab = lab();
    let [_, w1] = serving(&lab);
    let apply_to_w1 = |file: &str| {
        lab.render(file);
        w1.apply();
        w1.check("--only peer.settings")
    };
    apply_to_w1(&(two_nodes() + "  - {name: w2, address: 10.77.0.22, roles: etcd}\n")).finds(
        "peer.settings",
        Unknown,
        &["w2's agent"],
    );
    apply_to_w1(&two_nodes().replace("1.34.3", "1.34.4")).finds(
        "peer.settings",
        Warn,
        &["kubernetes.version is 1.34.4 here, and 1.34.3 on cp1"],
    );
    apply_to_w1(&two_nodes().replace("addon/coredns", "addon")).finds(
        "peer.settings",
        Warn,
        &["cp1's bundle differs from this host's in kubeadm.kubeletConfiguration"],
    );
    apply_to_w1(&two_nodes().replace("flannel", "cilium")).finds(
        "peer.settings",
        Fail,
        &["network.cni is cilium with vxlan here"],
    );
}
