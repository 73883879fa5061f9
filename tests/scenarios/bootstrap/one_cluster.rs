//! The only control plane is reinstalled, and must not start a second cluster.

use joinwright_model::report::Status::{Fail, Pass};
use joinwright_tests::{Lab, at_once, cluster_file};

use joinwright_tests::five_nodes::*;

fn two_nodes() -> String {
    let file = cluster_file(&[("cp1", 11, "roles: [control-plane, etcd]"), ("w1", 21, WORKER)]);
    file.replace(joinwright_tests::ENDPOINT, "10.77.0.11:6443")
}

#[test]
fn a_veto_outlasts_the_node_that_made_it() {
    let lab = Lab::rendering(&two_nodes());
    let [cp1, w1] = [("cp1", 11), ("w1", 21)].map(|(name, number)| fresh(&lab, name, number));
    w1.apply();
    w1.serve();
    pretend_to_have_joined(&w1);
    cp1.sh(&format!(
        "systemd-run -u run /lab/share/bin/joinwright-agent bootstrap {}",
        cp1.bundle()
    ));
    cp1.wait_until("journalctl -u run | grep 'w1 has joined it'");
    w1.cut_power();
    let next = cp1.wait_until("journalctl -u run -o cat | grep -E 'reported earlier|started etcd'");
    assert!(!next.contains("started etcd"), "{next}");

    cp1.reboot();
    cp1.bootstrap("--timeout 1s --found")
        .exits(3)
        .says("w1 has joined it")
        .says("reset --local");
    assert_eq!(cp1.sh("ls /var/lib/etcd-data"), "");

    // On the day of the first render, a control plane that has heard of no cluster needs no flag.
    cp1.agent("reset --local --yes").exits(0);
    cp1.run(&format!(
        "JOINWRIGHT_FAIL_AT=etcd-started joinwright-agent bootstrap {}",
        cp1.bundle()
    ))
    .says("started etcd");
}

#[test]
fn a_veto_that_one_control_plane_has_seen_holds_for_the_others() {
    let server = "roles: [control-plane, etcd]";
    let nodes = [("cp1", 11, server), ("cp2", 12, server), ("w1", 21, WORKER)];
    let lab = Lab::rendering(&cluster_file(&nodes));
    let [cp1, cp2, w1] = nodes.map(|(name, number, _)| lab.boot(name, number));
    w1.apply();
    w1.serve();
    pretend_to_have_joined(&w1);
    cp2.bootstrap("--timeout 1s").exits(3).says("w1 has joined it");
    w1.cut_power();
    cp1.bootstrap("--timeout 1s")
        .exits(3)
        .says("w1 has joined it, as was reported earlier to cp2");
    assert_eq!(cp1.sh("ls /var/lib/etcd-data"), "");

    // Once every node says that it is empty, the cluster is gone.
    w1.reinstall();
    w1.apply();
    w1.serve();
    cp1.bootstrap("--timeout 1s").exits(3).says("started etcd");
}

#[test]
fn after_the_first_day_it_waits_for_another_node_and_a_replaced_cluster_is_noticed() {
    let lab = Lab::default();
    let [cp1, w1] = [("cp1", 11), ("w1", 21)].map(|(name, number)| lab.boot(name, number));
    // The agents' CA, which a first render makes, dates it.
    cp1.sh(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=agents -days 30 \
              -not_before $(date -ud '-2 days' +%Y%m%d%H%M%SZ) -keyout /root/agent-ca.key -out /root/agent-ca.crt",
    );
    for name in ["agent-ca.key", "agent-ca.crt"] {
        lab.write(
            &format!("secrets/lab/{name}"),
            cp1.sh(&format!("cat /root/{name}")) + "\n",
        );
    }
    lab.render(&two_nodes());
    at_once(&[&cp1, &w1], |host| {
        host.import_images();
        host.bootstrap("").exits(0);
    });
    let before = w1.check("--only cluster.identity");

    w1.cut_power();
    let cp1 = fresh(&lab, "cp1", 11);
    cp1.bootstrap("--timeout 1s")
        .exits(3)
        .says("no other node answers")
        .says("--found");
    assert_eq!(cp1.sh("ls /var/lib/etcd-data"), "");

    cp1.bootstrap("--found").exits(0);
    w1.reboot();
    cp1.wait_until("kubectl --kubeconfig /etc/kubernetes/admin.conf get node w1");
    before.finds("cluster.identity", Pass, &[]);
    w1.check("--only cluster.identity")
        .finds("cluster.identity", Fail, &["has been replaced"]);
}
