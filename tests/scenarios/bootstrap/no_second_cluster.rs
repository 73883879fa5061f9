//! Tests that a reinstalled control plane does not initialise a second cluster.
//!
//! Before it initialises a cluster, `bootstrap` asks the other nodes' agents. A *veto* is a node's answer that it has
//! already joined one. `bootstrap` stores the veto, and waits. At its timeout it exits with 3.
//!
//! The flag `--found` means: initialise a cluster even if other nodes do not answer.
//!
//! The number after a host's name, as in `("cp1", 11)`, is the last part of its address, 10.77.0.11.

use joinwright_model::report::Status::{Fail, Pass};
use joinwright_tests::five_nodes::{WORKER, boot_with_images, pretend_to_have_joined};
use joinwright_tests::{ENDPOINT, Host, Lab, cluster_file, in_parallel};

use crate::{WITH_SYSTEMD_ETCD, assert_no_etcd_data, bootstrap_command_killed_at};

/// Returns a cluster file with cp1 and w1. The endpoint is cp1's own address, so no load balancer is needed.
fn two_node_cluster_file() -> String {
    let file = cluster_file(&[("cp1", 11, WITH_SYSTEMD_ETCD), ("w1", 21, WORKER)]);
    file.replace(ENDPOINT, "10.77.0.11:6443")
}

/// Starts the worker's agent, and makes it report that it has joined a cluster.
fn start_vetoing_agent(worker: &Host<'_>) {
    worker.apply();
    worker.start_service();
    pretend_to_have_joined(worker);
}

#[test]
fn a_veto_outlasts_the_node_that_made_it() {
    let lab = Lab::with_cluster_file(&two_node_cluster_file());
    let cp1 = boot_with_images(&lab, "cp1", 11);
    let w1 = boot_with_images(&lab, "w1", 21);
    start_vetoing_agent(&w1);

    // cp1 runs `bootstrap` in the background, as the unit `run`, and gets w1's veto. It must keep waiting after w1 is
    // switched off.
    cp1.sh(&format!(
        "systemd-run -u run /lab/share/bin/joinwright-agent bootstrap {}",
        cp1.bundle()
    ));
    cp1.wait_until("journalctl -u run | grep 'w1 has joined it'");
    w1.cut_power();
    let next_lines = cp1.wait_until("journalctl -u run -o cat | grep -E 'reported earlier|started etcd'");
    assert!(!next_lines.contains("started etcd"), "{next_lines}");

    // Neither a reboot nor --found overrides the veto.
    cp1.reboot();
    cp1.bootstrap("--timeout 1s --found")
        .exits(3)
        .prints("w1 has joined it")
        .prints("reset --local");
    assert_no_etcd_data(&cp1);

    // `reset` deletes the stored veto. The cluster file was first rendered less than a day ago, so cp1 then assumes a
    // new cluster, although w1 does not answer. The test needs to see only that etcd starts.
    cp1.agent("reset --local --yes").exits(0);
    cp1.run(&bootstrap_command_killed_at(&cp1, "etcd-started"))
        .prints("started etcd");
}

#[test]
fn a_veto_that_one_control_plane_has_seen_holds_for_the_others() {
    let nodes = [
        ("cp1", 11, WITH_SYSTEMD_ETCD),
        ("cp2", 12, WITH_SYSTEMD_ETCD),
        ("w1", 21, WORKER),
    ];
    let lab = Lab::with_cluster_file(&cluster_file(&nodes));
    let [cp1, cp2, w1] = nodes.map(|(name, number, _)| boot_with_images(&lab, name, number));
    start_vetoing_agent(&w1);

    // Only cp2 hears from w1, and it passes the veto on to cp1.
    cp2.bootstrap("--timeout 1s").exits(3).prints("w1 has joined it");
    w1.cut_power();
    cp1.bootstrap("--timeout 1s")
        .exits(3)
        .prints("w1 has joined it, as was reported earlier to cp2");
    assert_no_etcd_data(&cp1);

    // Once every node reports that it is in no cluster, the veto is dropped. cp1 starts etcd, and waits for cp2.
    w1.reinstall();
    w1.apply();
    w1.start_service();
    cp1.bootstrap("--timeout 1s").exits(3).prints("started etcd");
}

/// For a day after the first render, a sole control plane initialises a cluster even if no other node answers. This
/// test covers the time after that day.
#[test]
fn after_the_first_day_init_waits_for_another_node_and_a_replaced_cluster_is_noticed() {
    let lab = Lab::default();
    let cp1 = lab.boot("cp1", 11);
    let w1 = lab.boot("w1", 21);
    backdate_first_render(&cp1);
    lab.render(&two_node_cluster_file());
    in_parallel(&[&cp1, &w1], |host| {
        host.import_images();
        host.bootstrap("").exits(0);
    });
    let check_in_original_cluster = w1.check("--only cluster.identity");

    // cp1 is reinstalled while w1 is off, so no node can tell it whether a cluster exists.
    w1.cut_power();
    let cp1 = boot_with_images(&lab, "cp1", 11);
    cp1.bootstrap("--timeout 1s")
        .exits(3)
        .prints("no other node answers")
        .prints("--found");
    assert_no_etcd_data(&cp1);

    // --found initialises a new cluster all the same. w1 notices that when it comes back.
    cp1.bootstrap("--found").exits(0);
    w1.reboot();
    cp1.wait_until("kubectl --kubeconfig /etc/kubernetes/admin.conf get node w1");
    check_in_original_cluster.assert_finding("cluster.identity", Pass, &[]);
    w1.check("--only cluster.identity")
        .assert_finding("cluster.identity", Fail, &["has been replaced"]);
}

/// No bundle lists a pool's nodes, so the control plane cannot ask them. They have to check in with it.
#[cfg(feature = "full")]
#[test]
fn a_pools_node_vetoes_a_second_cluster() {
    let lab = Lab::default();
    let cp1 = lab.boot("cp1", 11);
    backdate_first_render(&cp1);
    let file = cluster_file(&[("cp1", 11, "roles: control-plane")]).replace(ENDPOINT, "10.77.0.11:6443");
    lab.render(&(file + "pools: [{name: web, subnet: 10.77.0.0/24}]"));
    cp1.import_images();
    let bootstrap_until = |cp1: &Host<'_>, flags: &str, message: &str| {
        cp1.sh(&format!(
            "systemd-run -u run /lab/share/bin/joinwright-agent bootstrap {} {flags}",
            cp1.bundle()
        ));
        cp1.wait_until(&format!(
            "journalctl -u run | grep -E '{message}|initialised the cluster'"
        ));
        cp1.sh("systemctl stop run; test ! -e /etc/kubernetes/admin.conf");
    };

    // The pool may have nodes that are switched off, so this is no cluster of one node.
    bootstrap_until(&cp1, "", "no other node answers");
    cp1.bootstrap("--found").exits(0);
    let host = boot_with_images(&lab, "a", 101);
    host.agent("bootstrap /lab/share/out/archives/pool-web.tar.gz").exits(0);
    let veto = format!("{} has enrolled in one of its pools", host.sh("hostname"));

    // The lab reinstalls cp1 so quickly that the pool's node may not have noticed it yet.
    let cp1 = boot_with_images(&lab, "cp1", 11);
    bootstrap_until(&cp1, "--found", &veto);

    host.cut_power();
    cp1.reboot();
    bootstrap_until(&cp1, "--found", &format!("{veto}, as was reported earlier"));

    // `reset` abandons the old cluster.
    cp1.agent("reset --local --yes").exits(0);
    bootstrap_until(&cp1, "", "no other node answers");
}

/// A host that only runs etcd does not know of the pools, and relies on the control planes.
#[cfg(feature = "full")]
#[test]
fn a_pools_node_vetoes_a_second_etcd() {
    let file = cluster_file(&[("cp1", 11, "roles: control-plane"), ("e1", 31, "roles: etcd")]);
    let file = file.replace(ENDPOINT, "10.77.0.11:6443") + "pools: [{name: web, subnet: 10.77.0.0/24}]";
    let lab = Lab::with_cluster_file(&file);
    let boot_listed_nodes = || [boot_with_images(&lab, "cp1", 11), lab.boot("e1", 31)];
    in_parallel(&boot_listed_nodes(), |host| host.bootstrap("").exits(0));
    let host = boot_with_images(&lab, "a", 101);
    host.agent("bootstrap /lab/share/out/archives/pool-web.tar.gz").exits(0);

    let [cp1, e1] = boot_listed_nodes();
    e1.sh(&format!(
        "systemd-run -u run /lab/share/bin/joinwright-agent bootstrap {}",
        e1.bundle()
    ));
    cp1.apply();
    cp1.start_service();
    e1.wait_until("journalctl -u run | grep -E 'has enrolled in one of its pools|started etcd'");
    assert_no_etcd_data(&e1);

    // Every listed node now reports that it is empty, and cp1's agent forgets the check-in.
    host.cut_power();
    cp1.sh("systemctl restart joinwright-agent");
    e1.sh("systemctl stop run");
    e1.bootstrap("--timeout 1s --found")
        .exits(3)
        .prints("its pools, as was reported earlier to this host");
    cp1.bootstrap("--timeout 1s --found")
        .exits(3)
        .prints("its pools, as was reported earlier to e1");
    assert_no_etcd_data(&e1);
}

/// A pool's node vetoes by checking in, so a new etcd has to wait for as long as that can take.
#[cfg(feature = "full")]
#[test]
fn a_new_etcd_waits_for_pool_nodes_despite_found_and_an_outdated_veto() {
    let check_in_interval = std::time::Duration::from_secs(60);
    let nodes = [
        ("cp1", 11, "roles: control-plane"),
        ("w1", 21, WORKER),
        ("e1", 31, "roles: etcd"),
    ];
    let lab = Lab::with_cluster_file(&(cluster_file(&nodes) + "pools: [{name: web, subnet: 10.77.0.0/24}]"));
    let [cp1, w1, e1] = nodes.map(|(name, number, _)| boot_with_images(&lab, name, number));
    start_vetoing_agent(&w1);
    cp1.bootstrap("--timeout 1s").exits(3).prints("w1 has joined it");

    // Every listed node now reports that it is empty, but cp1's agent has only just started.
    w1.sh("rm /etc/kubernetes/kubelet.conf");
    e1.apply();
    e1.start_service();
    let agent_start = std::time::Instant::now();
    cp1.sh("systemctl restart joinwright-agent");

    // No pool's node checks in, so etcd starts after the wait.
    let ran = e1.bootstrap("--found").exits(0).prints("started etcd");
    assert!(agent_start.elapsed() > check_in_interval, "{ran}");
    ran.prints("the agent on cp1 has just started");
}

/// Makes the first render seem two days old. The agent takes that date from the CA that signs the agents' certificates.
///
/// So this creates such a CA with OpenSSL on `host`, and puts it into the secrets folder, where `render` finds it.
fn backdate_first_render(host: &Host<'_>) {
    host.sh(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=agents -days 30 \
              -not_before $(date -ud '-2 days' +%Y%m%d%H%M%SZ) -keyout /root/agent-ca.key -out /root/agent-ca.crt",
    );
    for name in ["agent-ca.key", "agent-ca.crt"] {
        let pem = host.sh(&format!("cat /root/{name}")) + "\n";
        host.lab.write(&format!("secrets/lab/{name}"), pem);
    }
}
