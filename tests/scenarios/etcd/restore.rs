//! Tests `etcd restore` on etcd's own hosts. The tests in `recovery` have a whole cluster.

use joinwright_model::report::Status::{Fail, Pass, Warn};
use joinwright_tests::{EtcdWriter, Host, Lab, MACHINE_DEPENDENT_CHECKS, in_parallel};

use crate::backup::snapshots_are_private_verified_and_pruned;
use crate::setup::*;

const RESTORE: &str = "etcd restore /root/snapshot.db --yes";

/// Writes the keys by which a snapshot is recognised as that of the cluster with this CA.
fn pretend_to_hold_kubernetes(host: &Host<'_>, ca_file: &str) {
    host.sh(&etcdctl(host, "put /registry/namespaces/kube-system namespace"));
    host.sh(&etcdctl(
        host,
        "put /registry/configmaps/kube-system/kubeadm-config config",
    ));
    let put_ca = etcdctl(host, "put /registry/configmaps/kube-system/kube-root-ca.crt");
    host.sh(&format!("{put_ca} </lab/share/secrets/lab/{ca_file}"));
}

fn save_snapshot(host: &Host<'_>, name: &str) {
    let saved = host.agent("etcd snapshot -o json").exits(0).json();
    host.sh(&format!("mv {} '/root/{name}'", saved["path"]));
}

/// Returns a hash of every key and value but joinwright's own, as this host's member serves them.
fn hash_of_all_keys(host: &Host<'_>) -> String {
    let below = etcdctl(host, "get / /joinwright/");
    let above = etcdctl(host, "get --from-key /joinwright0");
    host.wait_until(&format!("({below} && {above}) | sha256sum"))
}

fn revision(host: &Host<'_>) -> u64 {
    let reply = host.run(&etcdctl(host, "get none -w json")).exits(0).json();
    reply["header"]["revision"].as_u64().unwrap()
}

#[test]
fn every_key_comes_back_through_refusals_and_cuts_and_old_members_are_named() {
    let lab = Lab::with_cluster_file(&cluster_file_with_etcd_members(3));
    let [e1, e2, e3] = start_cluster(&lab, CURRENT_ETCD);
    save_snapshot(&e1, "empty.db");
    pretend_to_hold_kubernetes(&e1, "front-proxy-ca.crt");
    save_snapshot(&e1, "foreign.db");
    pretend_to_hold_kubernetes(&e1, "ca.crt");

    // The writer keeps putting keys through e1's member, and records the ones that etcd acknowledges.
    let writer = EtcdWriter::start(&e1, &[e1.number]);
    let put = etcdctl(&e1, "put /big/$key");
    e1.sh(&format!(
        "for key in 1 2 3 4 5 6 7 8; do head -c 1000000 /dev/urandom | {put}; done"
    ));
    snapshots_are_private_verified_and_pruned(&e1);
    writer.assert_nothing_is_lost();
    let hash_before = hash_of_all_keys(&e1);
    save_snapshot(&e1, "snapshot.db");
    e1.sh(&etcdctl(&e1, "put /registry/secrets/default/later value"));
    let revision_before = revision(&e1);

    e1.agent(RESTORE).exits(1).prints("etcd has a quorum");
    e2.cut_power();
    e3.cut_power();
    e1.wait_until_check_fails("etcd.leader");
    bad_input_changes_nothing(&e1);
    e1.agent("etcd restore /root/snapshot.db --dry-run")
        .exits(4)
        .prints("it has this cluster's CA")
        .prints("secrets created: 1")
        .prints("If e2 and e3 come back with their data, they can form a quorum");

    for point in ["unpacked", "etcd stopped", "moved aside", "installed", "etcd started"] {
        e1.run(&format!(
            "JOINWRIGHT_FAIL_AT='{point}' joinwright-agent {RESTORE} || exit"
        ))
        .exits(137);
        e1.reboot();
    }
    e1.check("--only etcd.data-dir")
        .assert_finding("etcd.data-dir", Fail, &["has not finished"]);
    e1.agent(RESTORE).exits(0).prints("was interrupted");
    assert_eq!(hash_of_all_keys(&e1), hash_before);
    assert!(revision(&e1) > revision_before);
    assert_eq!(
        e1.sh(&format!("cd {DATA_DIR}; ls | cut -d- -f1")),
        "member\nmember.aside"
    );

    old_members_are_named_and_then_join(&e1, [&e2, &e3]);
    for host in [&e1, &e2, &e3] {
        assert_eq!(hash_of_all_keys(host), hash_before);
        host.check_when_settled_with("--only etcd,join")
            .assert_finding("etcd.quorum", Pass, &["3 of 3"])
            .allowing(MACHINE_DEPENDENT_CHECKS)
            .assert_clean();
    }
}

fn bad_input_changes_nothing(host: &Host<'_>) {
    host.sh("cd /root
             head -c 100000 snapshot.db >truncated.db
             head -c -1 snapshot.db >one-byte-short.db
             cp snapshot.db damaged.db
             printf damage | dd of=damaged.db bs=1 seek=5000000 conv=notrunc
             gzip -1 -k snapshot.db
             mkfifo pipe");
    let state = || host.dump_state() + &host.sh("pgrep -x etcd; ls /var/lib/joinwright");
    let state_before = state();
    for (file, cause) in [
        ("truncated.db", "it is truncated"),
        ("one-byte-short.db", "does not match the hash"),
        ("damaged.db", "does not match the hash"),
        ("foreign.db", "it is another cluster's"),
        ("empty.db", "it holds no Kubernetes cluster"),
        ("snapshot.db.gz", "it is not an etcd database"),
        ("pipe", "it is not a file"),
        ("missing.db", "No such file"),
    ] {
        host.agent(&format!("etcd restore /root/{file} --yes"))
            .exits(2)
            .prints(cause);
    }
    host.agent("etcd restore /root/snapshot.db")
        .exits(2)
        .prints("Pass --yes");
    // Only this command sees the small disk.
    host.run(&format!(
        "unshare -m sh -c 'mount -t tmpfs -o size=100m small {DATA_DIR} && joinwright-agent {RESTORE}'"
    ))
    .exits(1)
    .prints("is too full");
    assert_eq!(state(), state_before);
}

fn old_members_are_named_and_then_join(restored: &Host<'_>, old: [&Host<'_>; 2]) {
    restored.check("--only etcd.members").assert_finding(
        "etcd.members",
        Warn,
        &["e2 has not joined the restored etcd"],
    );

    // Alone, an old member answers no client.
    old[0].reboot();
    restored.wait_until_check_fails("etcd.reachable");
    old[0].check("--only etcd.data-dir").assert_finding(
        "etcd.data-dir",
        Fail,
        &["is from before the restore", "--repair"],
    );

    old[1].reboot();
    old[1].wait_until(&etcdctl(old[1], "put /written/to/old value"));
    for host in [restored, old[0]] {
        let summary = "from before the restore has a quorum on e2 and e3";
        host.wait_until(&format!(
            "(joinwright-agent check --only etcd.cluster-id -o json || true) | grep '{summary}'"
        ));
    }
    old[0]
        .bootstrap("")
        .exits(1)
        .prints("Run `bootstrap` again with --repair");
    in_parallel(&old, |host| host.bootstrap("--repair").exits(0));
}

#[test]
fn a_members_own_database_and_a_separate_wal_are_restored_and_the_revision_never_falls() {
    let lab = Lab::with_cluster_file(&cluster_file_with_etcd_members(1));
    let e1 = install_member(&lab, 1, CURRENT_ETCD);
    e1.sh("echo ETCD_WAL_DIR=/srv/etcd/wal >>/etc/etcd/etcd.conf; install -d -o etcd /srv/etcd");
    start_etcd(&[&e1]);
    pretend_to_hold_kubernetes(&e1, "ca.crt");
    save_snapshot(&e1, "snapshot.db");
    e1.sh(&etcdctl(&e1, "put key later"));

    e1.sh("systemctl disable --now etcd");
    let restore_own = format!("joinwright-agent etcd restore {DATA_DIR}/member/snap/db --yes");
    e1.run(&format!("JOINWRIGHT_FAIL_AT='moved aside' {restore_own} || exit"))
        .exits(137);
    e1.sh(&restore_own);
    assert_eq!(e1.sh(&etcdctl(&e1, "get key --print-value-only")), "later");
    e1.sh(&format!(
        "ls /srv/etcd/wal/*.wal /srv/etcd/wal.aside-*/*.wal; test ! -e {DATA_DIR}/member/wal"
    ));

    let seen_revision = revision(&e1);
    // This time the write-ahead log is damaged.
    e1.sh("systemctl disable --now etcd; truncate -s 0 /srv/etcd/wal/*.wal");
    e1.agent(RESTORE).exits(0);
    assert_eq!(e1.sh(&etcdctl(&e1, "get key")), "");
    assert!(revision(&e1) > seen_revision);
    e1.run(&etcdctl(&e1, &format!("get key --rev {seen_revision}")))
        .prints("required revision has been compacted");
}

#[test]
fn etcd_3_4_is_restored_with_etcdctl_and_a_note_on_the_revision() {
    let lab = Lab::with_cluster_file(&cluster_file_with_etcd_members(1));
    let [e1] = start_cluster(&lab, ETCD_3_4);
    pretend_to_hold_kubernetes(&e1, "ca.crt");
    e1.sh(&etcdctl(&e1, "put key kept"));
    save_snapshot(&e1, "snapshot.db");
    e1.sh(&format!("{}; systemctl disable --now etcd", etcdctl(&e1, "del key")));

    // The host's etcdutl is from another release.
    e1.sh("mv /usr/bin/etcdctl /root/");
    e1.agent(RESTORE)
        .exits(1)
        .prints("Copy etcdutl from the etcd release v3.4.");
    e1.sh("mv /root/etcdctl /usr/bin/");
    e1.agent(RESTORE).exits(0).prints("cannot raise the revision");
    assert_eq!(e1.sh(&etcdctl(&e1, "get key --print-value-only")), "kept");
}

#[test]
fn an_interrupted_restore_gives_way_to_a_cluster_that_is_back() {
    let lab = Lab::with_cluster_file(&cluster_file_with_etcd_members(3));
    let [e1, e2, e3] = start_cluster(&lab, CURRENT_ETCD);
    pretend_to_hold_kubernetes(&e1, "ca.crt");
    save_snapshot(&e1, "snapshot.db");
    save_snapshot(&e2, "snapshot.db");
    e1.sh(&etcdctl(&e1, "put key later"));
    let cut_e1_at = |point: &str| {
        e1.run(&format!(
            "JOINWRIGHT_FAIL_AT='{point}' joinwright-agent {RESTORE} || exit"
        ))
        .exits(137);
    };
    let on_others = |script: &str| in_parallel(&[&e2, &e3], |host| host.sh(script));

    // Members that hang may still have a quorum.
    on_others("pkill -STOP -x etcd");
    e1.wait_until_check_fails("etcd.leader");
    e1.agent(RESTORE)
        .exits(1)
        .prints("cannot tell whether etcd has a quorum");

    // The old quorum comes back while e1 is stopped, but still has its data.
    on_others("pkill -CONT -x etcd; systemctl stop etcd");
    e1.wait_until_check_fails("etcd.leader");
    cut_e1_at("etcd stopped");
    start_etcd(&[&e2, &e3]);
    e1.wait_until(&format!(
        "(joinwright-agent {RESTORE} || true) 2>&1 | grep 'gave up the interrupted restore'"
    ));
    assert_eq!(e1.wait_until(&etcdctl(&e1, "get key --print-value-only")), "later");
    assert_eq!(e1.sh(&format!("ls {DATA_DIR}")), "member");

    // e1's next restore is cut late. It must win neither against the old quorum, nor against a later restore on e2.
    on_others("systemctl stop etcd");
    e1.wait_until_check_fails("etcd.leader");
    cut_e1_at("etcd started");
    start_etcd(&[&e2, &e3]);
    e1.wait_until(&format!(
        "(joinwright-agent {RESTORE} --dry-run || true) 2>&1 | grep 'has a quorum again'"
    ));
    e1.cut_power();
    on_others("systemctl stop etcd");
    e2.agent(RESTORE).exits(0);
    e2.sh(&etcdctl(&e2, "put key latest"));
    e1.reboot();
    e1.wait_until(&format!(
        "(joinwright-agent {RESTORE} --dry-run || true) 2>&1 | grep 'is back without it'"
    ));
    e1.bootstrap("--repair")
        .exits(0)
        .prints("gave up the interrupted restore");
    assert_eq!(e1.wait_until(&etcdctl(&e1, "get key --print-value-only")), "latest");
}
