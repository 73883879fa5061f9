//! Tests how many undo logs a host keeps, and for how long they keep copies of keys.
//!
//! Each `apply` that changes the host writes an undo log, from which `rollback` restores the earlier state. The log has
//! a copy of each file that was replaced.
//!
//! The number after a host's name, as in `lab.boot("cp1", 11)`, is the last byte of its address.

use joinwright_tests::{Host, Lab, cluster_file};

use crate::two_node_lab;

const UNDO_FOLDER: &str = "/var/lib/joinwright/undo";

fn undo_log_count(host: &Host<'_>) -> usize {
    host.sh(&format!("ls {UNDO_FOLDER}")).lines().count()
}

/// Whether any undo log has a copy of a file. The content is given in base64, which is how the logs store it.
fn is_in_an_undo_log(host: &Host<'_>, base64_content: &str) -> bool {
    let all_logs = host.sh(&format!("find {UNDO_FOLDER} -type f -exec cat {{}} +"));
    all_logs.contains(base64_content)
}

/// Makes the undo logs `days` days old, and runs `apply`, whose only effect is to delete the expired logs.
fn prune_after_days(host: &Host<'_>, days: u32) {
    host.sh(&format!("touch -d '{days} days ago' {UNDO_FOLDER}/*"));
    let has_changed = host.apply().changed;
    assert!(!has_changed);
}

#[test]
fn only_the_last_ten_applies_can_be_undone() {
    let lab = two_node_lab();
    let host = lab.boot("cp1", 11);
    // There are 13 applies. Each edit gives the next one something to change.
    for number in 0..13 {
        assert!(host.apply().changed);
        host.sh(&format!("echo '# {number}' >>/etc/etcd/etcd.conf"));
    }
    assert_eq!(undo_log_count(&host), 10);

    for _ in 0..10 {
        host.agent("rollback --force").exits(0);
    }

    // Ten of the 13 are undone, so the host is as it was before the fourth apply.
    assert_eq!(host.sh("tail -n 1 /etc/etcd/etcd.conf"), "# 2");
    host.agent("rollback").exits(0).prints("nothing to undo");
}

#[test]
fn a_replaced_key_is_kept_for_a_week() {
    let lab = two_node_lab();
    let host = lab.boot("cp1", 11);
    host.apply();

    // The second apply replaces a key, and the third replaces a file that is not secret.
    host.sh("cp /etc/etcd/pki/server.key /etc/etcd/pki/peer.key");
    let replaced_key = host.sh("base64 -w0 /etc/etcd/pki/peer.key");
    assert!(host.apply().changed);
    host.sh("echo '# edited' >>/etc/etcd/etcd.conf");
    assert!(host.apply().changed);

    prune_after_days(&host, 6);
    assert!(is_in_an_undo_log(&host, &replaced_key));
    prune_after_days(&host, 8);
    assert!(!is_in_an_undo_log(&host, &replaced_key));

    // The third apply can still be undone, because its log has no secret.
    host.agent("rollback").exits(0);
    assert_eq!(host.sh("tail -n 1 /etc/etcd/etcd.conf"), "# edited");
}

#[test]
fn a_key_that_apply_removes_from_the_host_is_not_kept() {
    let cluster_file_with_n2_as = |roles| cluster_file(&[("cp1", 11, "roles: control-plane"), ("n2", 12, roles)]);
    let lab = Lab::with_cluster_file(&cluster_file_with_n2_as("roles: control-plane"));
    let host = lab.boot("n2", 12);
    host.apply();
    let ca_key = host.sh("base64 -w0 /etc/kubernetes/pki/ca.key");

    // Fixing the key's mode puts a copy of the key into an undo log.
    host.sh("chmod 644 /etc/kubernetes/pki/ca.key");
    assert!(host.apply().changed);
    assert!(is_in_an_undo_log(&host, &ca_key));

    // A worker must not have the CA's key, not even in an earlier log.
    lab.render(&cluster_file_with_n2_as("roles: worker"));
    host.apply();
    host.sh("test ! -e /etc/kubernetes/pki/ca.key");
    assert!(!is_in_an_undo_log(&host, &ca_key));

    host.agent("rollback")
        .exits(1)
        .prints("/etc/kubernetes/pki/ca.key was removed, and no copy was kept");
}
