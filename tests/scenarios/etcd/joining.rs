//! Tests the agent's commands `etcd join` and `etcd remove`.
//!
//! The agent exits with 1 if it refuses, with 3 if it times out, and with 4 if a dry run finds changes.
//! Some functions take hosts by number: `&[1, 2]` means e1 and e2.

use joinwright_model::report::Status::{Fail, Pass};
use joinwright_tests::{EtcdWriter, Host, Lab, MACHINE_DEPENDENT_CHECKS, in_parallel};

use crate::setup::*;

#[test]
fn a_cluster_grows_to_five_and_shrinks_again() {
    assert_cluster_grows_and_shrinks(CURRENT_ETCD);
}

#[cfg(feature = "full")]
#[test]
fn a_cluster_of_3_4_grows_to_five_and_shrinks_again() {
    assert_cluster_grows_and_shrinks(ETCD_3_4);
}

/// Grows a cluster from one member to five, shrinks it to one, and adds a member again, while a client keeps writing.
fn assert_cluster_grows_and_shrinks(release: &str) {
    let lab = Lab::with_cluster_file(&cluster_file_with_etcd_members(1));
    let mut hosts = Vec::from(start_cluster::<1>(&lab, release));
    let client = install_client(&lab);
    let writer = EtcdWriter::start(&client, &ALL_MEMBERS);

    for _ in 0..2 {
        add_two_members_at_once(&lab, &mut hosts, release);
        writer.wait_for_write();
    }
    let [e1, e2, e3, e4, e5] = &hosts[..] else {
        unreachable!()
    };
    a_new_member_needs_no_further_change_and_survives_a_reboot(e5);

    // With two of five members down, removing a live member would cost the quorum. A stopped member can be removed.
    for host in [e4, e5] {
        host.sh("systemctl stop etcd");
    }
    writer.wait_for_write();
    e1.agent("etcd remove e3 --yes")
        .exits(1)
        .prints("the rest would have no quorum");
    e1.agent(&format!("etcd remove {} --yes", member_id(e1, e5)))
        .exits(0)
        .prints("Removed e5");
    start_etcd(&[e4]);

    the_leader_hands_over_before_it_removes_itself(e1);

    // Remove two members at once. The commands take turns through a lock in etcd, and each reads the member list again
    // once it holds that lock.
    in_parallel(&["e3", "e4"], |name| {
        e2.agent(&format!("etcd remove {name} --yes")).exits(0);
    });
    assert_eq!(member_names(e2), "e2");
    e2.agent("etcd remove e2 --yes").exits(1).prints("the last voter");

    a_removed_member_joins_again_and_keeps_its_old_data(e3);
    writer.assert_nothing_is_lost();
}

/// Adds two members to the cluster file and to `hosts`, and runs `etcd join` on both at the same time.
fn add_two_members_at_once<'a>(lab: &'a Lab, hosts: &mut Vec<Host<'a>>, release: &str) {
    let size = hosts.len() as u8 + 2;
    lab.render(&cluster_file_with_etcd_members(size));
    for host in hosts.iter() {
        assert!(host.apply().changed);
    }

    let new_hosts = [size - 1, size].map(|number| install_member(lab, number, release));
    new_hosts[0]
        .agent("etcd join --dry-run")
        .exits(4)
        .prints("as a learner")
        .prints("promote");
    in_parallel(&new_hosts, |host| {
        host.agent("etcd join")
            .exits(0)
            .prints("as a learner")
            .prints("promoted");
    });
    hosts.extend(new_hosts);

    // `mayFail` is how many voters can fail before the quorum is lost.
    let status = etcd_status(&hosts[0]);
    assert_eq!(status["mayFail"], size / 2, "{status}");
}

fn a_new_member_needs_no_further_change_and_survives_a_reboot(host: &Host<'_>) {
    assert_eq!(host.agent("etcd join -o json").exits(0).json()["changed"], false);
    assert!(!host.apply().changed);

    host.reboot();
    host.check("--only etcd,drift --skip etcd.version --wait 120s")
        .assert_finding("etcd.quorum", Pass, &["2 more may fail"])
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_clean();
}

fn the_leader_hands_over_before_it_removes_itself(e1: &Host<'_>) {
    make_leader(e1, &[1, 2, 3, 4]);
    e1.agent("etcd remove e1 --yes")
        .exits(0)
        .prints("transferred leadership")
        .prints("Removed e1");
    e1.check("--only etcd.data-dir")
        .assert_finding("etcd.data-dir", Fail, &["a member that has been removed"]);
}

fn a_removed_member_joins_again_and_keeps_its_old_data(e3: &Host<'_>) {
    // etcd exits when it learns that it was removed.
    e3.wait_until("systemctl show --value -p ActiveState etcd | grep -vx active");

    e3.agent("etcd join").exits(0).prints("moved the old data");
    assert!(e3.sh(&format!("ls {DATA_DIR}/member.aside-*/wal")).contains(".wal"));
    assert_eq!(member_names(e3), "e2 e3");
}

#[test]
fn a_join_that_loses_power_after_each_step_resumes() {
    let lab = Lab::with_cluster_file(&cluster_file_with_etcd_members(1));
    let [e1] = start_cluster(&lab, ETCD_3_4);
    lab.render(&cluster_file_with_etcd_members(2));
    let e2 = install_member(&lab, 2, ETCD_3_4);
    let writer = EtcdWriter::start(&e1, &[1]);
    // Imitate Debian's package, which starts an etcd with default settings when it is installed, and leaves its data.
    e2.sh(&format!(
        "systemd-run --unit packaged -p Type=notify -p User=etcd etcd --data-dir {DATA_DIR}
         systemctl stop packaged"
    ));

    // Over all the attempts, each step must be reported exactly once. The last step configures etcd not to start
    // "without its data".
    let output = join_with_a_reboot_after_each_step(&e2);
    for step in [
        "moved the old data",
        "as a learner",
        "existing cluster",
        "enabled and started",
        "promoted",
        "without its data",
    ] {
        assert_eq!(output.matches(step).count(), 1, "{step}: {output}");
    }
    assert_eq!(member_names(&e2), "e1 e2");
    writer.assert_nothing_is_lost();

    a_member_that_lost_its_data_does_not_start(&e2);
}

/// Repeats `etcd join` until it is complete, and returns the output of all attempts.
fn join_with_a_reboot_after_each_step(host: &Host<'_>) -> String {
    let mut output = String::new();
    while !output.contains("This host is the voting member") && !output.contains("No change") {
        // JOINWRIGHT_FAIL_AT=1 ends the agent after its first change. It must not refuse (1) or time out (3).
        let ran = host.run("JOINWRIGHT_FAIL_AT=1 joinwright-agent etcd join");
        assert!(!matches!(ran.code, Some(1 | 3)), "{ran}");
        output += &ran.to_string();
        host.reboot();
    }
    output
}

/// Moves this member's data away. Its etcd must neither initialise a new cluster nor vote without its raft log.
fn a_member_that_lost_its_data_does_not_start(host: &Host<'_>) {
    host.sh(&format!("systemctl stop etcd; mv {DATA_DIR}/member {DATA_DIR}/lost"));
    host.run("systemctl start etcd").exits(1);
    host.sh(&format!("test ! -e {DATA_DIR}/member/wal"));

    host.check("--only etcd.config")
        .assert_finding("etcd.config", Fail, &["has joined a cluster once"]);
    host.agent("etcd join --repair --timeout 1s")
        .exits(3)
        .prints("no quorum");
}

#[test]
fn a_join_never_initialises_a_cluster_and_leaves_no_learner_that_cannot_start() {
    let lab = Lab::with_cluster_file(&cluster_file_with_etcd_members(1));
    let e1 = install_member(&lab, 1, CURRENT_ETCD);

    // There is no cluster to join yet, and the join does not start one.
    e1.agent("etcd join --timeout 1s")
        .exits(3)
        .prints("no etcd endpoint answers");
    assert_eq!(e1.sh(&format!("ls {DATA_DIR}")), "");
    start_etcd(&[&e1]);

    lab.render(&cluster_file_with_etcd_members(2));
    let e2 = install_member(&lab, 2, CURRENT_ETCD);
    a_host_joins_only_once_its_etcd_can_start(&e2, &e1);

    lab.render(&cluster_file_with_etcd_members(3));
    let e3 = install_member(&lab, 3, CURRENT_ETCD);
    e3.agent("etcd join").exits(0);

    two_clusters_with_the_same_id_are_told_apart(&lab, &e3);
    e2.cut_power();
    the_last_member_with_data_does_not_join_the_empty_cluster(&e3);
}

/// Tries to join with an invalid setting, and then with a missing disk. Neither attempt may add a learner.
fn a_host_joins_only_once_its_etcd_can_start(host: &Host<'_>, member: &Host<'_>) {
    host.sh("echo ETCD_ELECTION_TIMEOUT=5 >>/etc/etcd/etcd.conf");
    host.agent("etcd join")
        .exits(1)
        .prints("election timeout")
        .prints("/etc/etcd/etcd.conf:");
    host.apply();

    host.sh(&format!("echo '/dev/none {DATA_DIR} ext4 nofail' >>/etc/fstab"));
    host.agent("etcd join").exits(1).prints("not mounted");
    assert_eq!(member.sh(&etcdctl(member, "member list | wc -l")), "1");

    // Delete the line that was added to fstab.
    host.sh("sed -i '$d' /etc/fstab");
    host.agent("etcd join").exits(0);
}

/// Reinstalls e1 and starts its etcd by hand. e1 was the only initial member, so it asks no peer whether the cluster
/// exists, and initialises a second one with the same id.
fn two_clusters_with_the_same_id_are_told_apart(lab: &Lab, e3: &Host<'_>) {
    let e1 = install_member(lab, 1, CURRENT_ETCD);
    // Keep e2 and e3 from reaching the new etcd.
    let chain_priority = 0;
    block_input(&e1, chain_priority, "tcp dport 2380 drop");
    start_etcd(&[&e1]);
    assert_eq!(member_names(e3), "e1 e2 e3");

    e3.check("--only etcd.cluster-id")
        .assert_finding("etcd.cluster-id", Fail, &["of 1 member", "of 3 members"]);
    e3.agent("etcd remove e1 --yes")
        .exits(1)
        .prints("different etcd clusters");
    e3.agent("etcd snapshot")
        .exits(0)
        .prints("no older snapshot is deleted")
        .prints("from e3");
}

/// This host's cluster has lost its quorum, while the empty cluster on e1 has a quorum. `etcd join` must neither move
/// this host's data nor stop its etcd.
fn the_last_member_with_data_does_not_join_the_empty_cluster(host: &Host<'_>) {
    // Reads fail once the member has noticed that the quorum is lost.
    let read = etcdctl(host, "--command-timeout 2s get none");
    host.wait_until(&format!("! {read}"));

    let ran = host.agent("etcd join --timeout 1s");
    assert!(matches!(ran.code, Some(1 | 3)), "{ran}");
    assert_eq!(host.sh(&format!("ls {DATA_DIR}")), "member", "{ran}");
    host.sh("systemctl is-active etcd");
}
