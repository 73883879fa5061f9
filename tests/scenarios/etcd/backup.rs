//! Tests snapshots and their timer.

use joinwright_model::report::Status::{Pass, Warn};
use joinwright_tests::{Host, Lab, MACHINE_DEPENDENT_CHECKS, cluster_file};

use crate::setup::*;

const SNAPSHOT_DIR: &str = "/var/lib/joinwright/snapshots";
const TIMER: &str = "joinwright-etcd-snapshot.timer";

/// Takes three snapshots with `--keep 2`, and then a fourth on a terminal, with a relative `--dir`.
pub fn snapshots_are_private_verified_and_pruned(host: &Host<'_>) {
    let take_snapshot = || host.agent("etcd snapshot --keep 2 -o json").exits(0).json();
    let oldest = take_snapshot();
    take_snapshot();
    let newest = take_snapshot();
    assert_eq!(newest["deleted"][0], oldest["path"]);

    // These are the modes of the folder and of the two snapshots that are left.
    let modes = host.sh(&format!("cd {SNAPSHOT_DIR}; stat -c %a . $(ls -A)"));
    assert_eq!(modes, "700\n600\n600");

    // The last 32 bytes of a snapshot are the hash that etcd appends to the database.
    let hash = host.sh(&format!("head -c -32 {} | sha256sum", newest["path"]));
    assert!(hash.starts_with(newest["databaseSha256"].as_str().unwrap()));

    // `script` gives the command a terminal.
    host.run("script -qec 'joinwright-agent etcd snapshot --dir here' /dev/null")
        .exits(0)
        .prints("Saved and verified /here/");
}

fn is_timer_active(host: &Host<'_>) -> bool {
    host.run(&format!("systemctl is-active {TIMER}")).code == Some(0)
}

#[test]
fn the_cluster_file_turns_the_timer_on_and_off() {
    // The percent sign and the spaces must be escaped in a systemd unit.
    let folder = "/srv/50% a b";
    let file = cluster_file_with_etcd_members(1);
    let with_snapshots = format!("{file}etcd: {{snapshots: {{interval: 1m, keep: 1, dir: '{folder}'}}}}");
    let without_snapshots = format!("{file}etcd: {{snapshots: false}}");

    let lab = Lab::with_cluster_file(&without_snapshots);
    let [e1] = start_cluster(&lab, CURRENT_ETCD);
    let state_before = e1.dump_state();

    // `apply` starts the timer, a second `apply` changes nothing, and `rollback` stops the timer again.
    lab.render(&with_snapshots);
    assert!(e1.apply().changed);
    assert!(!e1.apply().changed);
    assert!(is_timer_active(&e1));
    e1.agent("rollback").exits(0);
    assert_eq!(e1.dump_state(), state_before);
    assert!(!is_timer_active(&e1));

    // A failed snapshot is reported. To cause the failure, /bin/false stands in for the agent.
    e1.apply();
    e1.sh("ln -s /bin/false /usr/local/bin/joinwright-agent");
    e1.run("systemctl start joinwright-etcd-snapshot").exits(1);
    e1.check("--only etcd.snapshots")
        .assert_finding("etcd.snapshots", Warn, &["the last snapshot failed"]);

    // After a reboot, the timer saves a snapshot by itself, and only the newest is kept.
    e1.sh("ln -sf /lab/share/bin/joinwright-agent /usr/local/bin/");
    e1.reboot();
    assert_eq!(e1.sh(&format!("systemd-analyze verify {TIMER} 2>&1")), "");
    e1.wait_until(&format!("ls '{folder}'/etcd-e1-*.db"));
    e1.sh("systemctl start joinwright-etcd-snapshot");
    assert_eq!(e1.sh(&format!("ls -A '{folder}' | wc -l")), "1");
    e1.check("--skip peer,firewall.reachable")
        .assert_finding("etcd.snapshots", Pass, &["every 1m"])
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_clean();

    // Turning snapshots off removes the units.
    lab.render(&without_snapshots);
    assert!(e1.apply().changed);
    assert!(!is_timer_active(&e1));
    assert_eq!(e1.sh("find /etc/systemd -name 'joinwright-etcd-*'"), "");
}

#[test]
fn snapshots_are_taken_by_default_once_there_is_data_and_never_make_the_kubelet_evict() {
    let file = cluster_file(&[("e1", 1, "roles: [control-plane, etcd]")]);
    let lab = Lab::with_cluster_file(&file);
    // This only runs `apply`, so the timer has to work although the agent is not installed on the host.
    let e1 = install_member(&lab, 1, CURRENT_ETCD);
    // Put the snapshots on the kubelet's file system, where they are on most real hosts.
    e1.sh("mkdir -m 700 /var/lib/kubelet/shared
           mount --bind --mkdir /var/lib/kubelet/shared /var/lib/joinwright/snapshots");
    let take_snapshot = "systemctl start joinwright-etcd-snapshot.service";
    let count_snapshots = || e1.sh("find /var/lib/joinwright -name 'etcd-e1-*.db' | wc -l");

    // The first run comes before etcd has data, so it succeeds and saves nothing. The second run saves a snapshot.
    assert_eq!(e1.state_of_unit(TIMER), "active");
    e1.sh(take_snapshot);
    start_etcd(&[&e1]);
    e1.sh(take_snapshot);
    assert_eq!(count_snapshots(), "1");
    e1.check("--only etcd.snapshots").assert_clean();

    // An old snapshot is reported even on a host that has only just booted.
    e1.sh(&format!("touch -d '3 days ago' {SNAPSHOT_DIR}/*"));
    e1.check("--only etcd.snapshots")
        .assert_finding("etcd.snapshots", Warn, &["no new snapshot for 3days"]);

    // The kubelet now evicts pods unless 99.99% of the disk is free, which leaves no room for another snapshot.
    lab.render(&file.replace("nodefs.available: 100Mi", "nodefs.available: 99.99%"));
    e1.apply();
    e1.run(take_snapshot).exits(1);
    assert_eq!(count_snapshots(), "1");
    e1.wait_until("journalctl -u joinwright-etcd-snapshot | grep 'are free there'");
}
