//! Tests the playbooks that fetch a snapshot and restore it, with the commands of docs/recovery.md.

use joinwright_tests::five_nodes::cluster_id;
use joinwright_tests::{CommandOutput, Host};

use crate::site::*;

/// Runs the documented command of a playbook. The shared directory is read-only, so it runs in a copy.
fn run_documented(workstation: &Host<'_>, playbook: &str, arguments: &str) -> CommandOutput {
    let mut lines = include_str!("../../../docs/recovery.md").lines();
    let command = lines
        .find(|line| line.contains(&format!("joinwright.kubeadm.{playbook}")))
        .unwrap();
    let command = command.replace("SNAPSHOT", "$(ls snapshots/*.db | tail -1)");
    workstation.run(&format!(
        "export LC_ALL=C.UTF-8; cd /root; cp -r /lab/share/out .; {command} {arguments}"
    ))
}

#[test]
fn a_fetched_snapshot_brings_back_a_cluster_with_and_without_a_survivor() {
    let site = Site::new();
    let nodes = [("cp1", 11), ("cp2", 12), ("cp3", 13)].map(|(name, number)| (name, number, CONTROL_PLANE_WITH_ETCD));
    site.lab.render(&site.cluster_file(&nodes));
    let workstation = site.boot_workstation();
    workstation.start_registry("*");
    let [cp1, cp2, cp3] = nodes.map(|(name, number, _)| boot_with_ssh(&workstation, name, number));
    run_playbook(&workstation, "bootstrap").exits(0);
    let id = cluster_id(&workstation);

    let fetch = |arguments| run_documented(&workstation, "fetch_snapshot", arguments);
    cp1.sh("systemctl stop joinwright-etcd-snapshot.timer");
    fetch("--limit cp1").exits(2).prints("has a snapshot");
    fetch("--limit cp1 -e joinwright_save_snapshot=true").exits(0);
    workstation.wait_until("kubectl create configmap kept");
    cp2.sh("systemctl start joinwright-etcd-snapshot; rm /usr/bin/python3*");
    cp3.cut_power();
    assert_eq!(changed_hosts(&fetch("").exits(0)), ["cp2"]);
    assert!(changed_hosts(&fetch("").exits(0)).is_empty());
    assert_eq!(workstation.sh("cd /root/snapshots; stat -c %a . *.db"), "700\n600\n600");

    let restore = |arguments| run_documented(&workstation, "restore", arguments);
    let assert_is_restored = || {
        assert_eq!(cluster_id(&workstation), id);
        workstation.wait_until("kubectl get configmap kept");
        workstation
            .run("kubectl get configmap later")
            .exits(1)
            .prints("NotFound");
        let leftovers = "find /usr/local /run /home -name 'snapshot.db' -o -path '*.ansible*' -name snapshot";
        assert_eq!(cp1.sh(leftovers), "");
    };
    workstation.wait_until("kubectl create configmap later");
    let refused = restore("").exits(2).prints("etcd has a quorum");
    assert!(changed_hosts(&refused).is_empty());

    // Hosts that stay off give the exit code 4.
    cp2.cut_power();
    cp1.wait_until_check_fails("etcd.leader");
    restore("--check").exits(0).prints("will be lost");
    restore("").exits(4);
    assert_is_restored();

    for (name, number, _) in nodes {
        site.lab.host(name, number).wipe();
    }
    workstation.sh("rm /root/.ssh/known_hosts");
    for (name, number, _) in nodes {
        boot_with_ssh(&workstation, name, number);
    }
    restore("").exits(0);
    assert_is_restored();
    cp3.agent("etcd status").prints("3 of 3 voters live");
}
