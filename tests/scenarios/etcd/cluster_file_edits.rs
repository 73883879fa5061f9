//! Tests that the agent refuses edits of the cluster file that would take etcd down.
//!
//! An edit reaches a host in its *bundle*: the config files that `render` makes for it, and that `apply` installs.

use joinwright_model::report::Status::Fail;
use joinwright_tests::{CommandOutput, Host, Lab, MACHINE_DEPENDENT_CHECKS};

use crate::setup::*;

/// Returns a cluster file with one member, whose data directory is `folder`.
fn file_with_data_dir(folder: &str) -> String {
    format!("{}etcd: {{dataDir: {folder}}}", cluster_file_with_etcd_members(1))
}

/// Runs `apply` on this host's bundle. Unlike `Host::apply`, it may fail.
fn try_apply(host: &Host<'_>, flags: &str) -> CommandOutput {
    host.agent(&format!("apply {} {flags}", host.bundle()))
}

fn write_test_key(host: &Host<'_>) {
    host.wait_until(&etcdctl(host, "put kept yes"));
}

/// Asserts that etcd runs on the data that has the test key, and that the checks agree.
#[track_caller]
fn assert_original_data_is_in_use(host: &Host<'_>) {
    assert_eq!(host.wait_until(&etcdctl(host, "get kept --print-value-only")), "yes");
    host.check("--only etcd.data-dir,etcd.config").assert_clean();
}

#[test]
fn another_data_directory_is_refused_until_the_data_is_there() {
    let lab = Lab::with_cluster_file(&cluster_file_with_etcd_members(1));
    let [e1] = start_cluster(&lab, CURRENT_ETCD);
    write_test_key(&e1);
    lab.render(&file_with_data_dir("/srv/etcd"));

    // The change is refused while etcd runs.
    let config_before = e1.sh("cat /etc/etcd/etcd.conf");
    e1.bootstrap("--timeout 1s")
        .exits(1)
        .prints("etcd.dataDir cannot change from /var/lib/etcd-data to /srv/etcd");
    try_apply(&e1, "--dry-run").exits(1).prints("move the data first");
    assert_eq!(e1.sh("systemctl stop etcd; cat /etc/etcd/etcd.conf"), config_before);

    // It is also refused while etcd is stopped.
    let state_before = e1.dump_state();
    try_apply(&e1, "").exits(1).prints("nothing was changed");
    assert_eq!(e1.dump_state(), state_before);
    e1.sh("test ! -e /srv/etcd");

    // Once the data has moved, the change is accepted, and going back is refused.
    e1.sh(&format!("mv {DATA_DIR} /srv/etcd"));
    assert!(e1.apply().changed);
    e1.agent("rollback").exits(1).prints("nothing was changed");
    e1.reboot();
    assert_original_data_is_in_use(&e1);
}

#[test]
fn after_a_forced_change_of_the_data_directory_the_agent_says_where_the_data_is() {
    let lab = Lab::with_cluster_file(&file_with_data_dir("/opt/first"));
    let [e1] = start_cluster(&lab, CURRENT_ETCD);
    write_test_key(&e1);
    lab.render(&file_with_data_dir("/srv/etcd"));
    try_apply(&e1, "--force").exits(0);

    // `apply` records its changes in an undo log, and keeps only the newest logs. Add ten copies, so that it deletes
    // 000002.json, the log that names /opt/first. The agent must still remember that folder.
    e1.sh("systemctl disable --now etcd
           cd /var/lib/joinwright/undo
           for n in $(seq 10 19); do cp 000001.json 0000$n.json; done");
    e1.apply();
    e1.sh("test ! -e /var/lib/joinwright/undo/000002.json");
    let advice = "set etcd.dataDir to /opt/first";
    e1.check("--only etcd")
        .assert_finding("etcd.data-dir", Fail, &["etcd's data is in /opt/first", advice]);
    // Even `--found`, which permits initialising a new cluster, must not start an empty etcd.
    e1.bootstrap("--timeout 1s --found").exits(1).prints("/opt/first");
    assert_eq!(e1.sh("ls /srv/etcd"), "");

    // If etcd is started anyway, it is empty but has the same cluster id and member id. The agent still notices.
    start_etcd(&[&e1]);
    e1.agent("etcd status").exits(1).prints("earlier data is in /opt/first");

    // Following the advice brings the data back.
    e1.sh("systemctl stop etcd; mv /srv/etcd/member /srv/etcd/empty");
    lab.render(&file_with_data_dir("/opt/first"));
    assert!(e1.apply().changed);
    start_etcd(&[&e1]);
    assert_original_data_is_in_use(&e1);
}

#[test]
fn a_live_voter_is_dropped_only_after_its_removal() {
    let lab = Lab::with_cluster_file(&cluster_file_with_etcd_members(3));
    let [e1, e2, e3] = start_cluster(&lab, CURRENT_ETCD);
    e1.enable_firewall("nftables");
    e1.apply();
    let state_before = e1.dump_state();

    // A bundle without e2 and e3 is refused, so the firewall stays open to them.
    lab.render(&cluster_file_with_etcd_members(1));
    try_apply(&e1, "")
        .exits(1)
        .prints("drops e2")
        .prints("drops e3")
        .prints("joinwright-agent node remove e3");
    assert_eq!(e1.dump_state(), state_before);
    assert!(e2.reaches(&e1, 2380));

    // Making e3 a worker is refused, both on e3 and on another member.
    lab.render(&cluster_file_with_etcd_members(3).replace("10.77.0.3, roles: etcd", "10.77.0.3, roles: worker"));
    try_apply(&e3, "")
        .exits(1)
        .prints("roles cannot change from etcd to worker")
        .prints("etcd remove e3");
    try_apply(&e1, "").exits(1).prints("drops e3");

    // Once e3 is removed, every host accepts its bundle, and e3 no longer has etcd's keys.
    e1.wait_until("joinwright-agent etcd remove e3 --yes");
    e3.sh("systemctl disable --now etcd");
    for host in [&e1, &e2, &e3] {
        assert!(host.apply().changed, "apply changed nothing on {}", host.name);
    }
    let keys = e3.sh("find /etc/etcd /etc/joinwright -name '*.key'");
    assert_eq!(keys, "/etc/joinwright/agent/node.key");
    e1.check("--only etcd --wait 60s")
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_clean();
}
