//! How many undo logs a host keeps, and for how long they keep keys.

use joinwright_tests::{Host, Lab, cluster_file};

use crate::lab;

const UNDO: &str = "/var/lib/joinwright/undo";

fn log_count(host: &Host<'_>) -> usize {
    host.sh(&format!("ls {UNDO}")).lines().count()
}

/// A log holds a file's content in base64.
fn is_in_a_log(host: &Host<'_>, base64: &str) -> bool {
    host.sh(&format!("find {UNDO} -type f -exec cat {{}} +"))
        .contains(base64)
}

#[test]
fn only_the_last_ten_applies_can_be_undone() {
    let lab = lab();
    let host = lab.boot("cp1", 11);
    for number in 0..13 {
        assert!(host.apply());
        host.sh(&format!("echo '# {number}' >>/etc/etcd/etcd.conf"));
    }
    assert_eq!(log_count(&host), 10);
    for _ in 0..10 {
        host.agent("rollback --force").exits(0);
    }
    assert_eq!(host.sh("tail -n 1 /etc/etcd/etcd.conf"), "# 2");
    host.agent("rollback").exits(0).says("nothing to undo");
}

#[test]
fn a_replaced_key_is_kept_for_a_week() {
    let lab = lab();
    let host = lab.boot("cp1", 11);
    host.apply();
    host.sh("cp /etc/etcd/pki/server.key /etc/etcd/pki/peer.key");
    let key = host.sh("base64 -w0 /etc/etcd/pki/peer.key");
    assert!(host.apply());
    host.sh("echo '# edited' >>/etc/etcd/etcd.conf");
    assert!(host.apply());

    host.sh(&format!("touch -d '6 days ago' {UNDO}/*"));
    assert!(!host.apply());
    assert!(is_in_a_log(&host, &key));
    host.sh(&format!("touch -d '8 days ago' {UNDO}/*"));
    assert!(!host.apply());
    assert!(!is_in_a_log(&host, &key));
    // The later log holds no secret.
    host.agent("rollback").exits(0);
    assert_eq!(host.sh("tail -n 1 /etc/etcd/etcd.conf"), "# edited");
}

#[test]
fn a_key_that_apply_takes_off_the_host_is_not_kept() {
    let file = |roles| cluster_file(&[("cp1", 11, "roles: control-plane"), ("n2", 12, roles)]);
    let lab = Lab::rendering(&file("roles: control-plane"));
    let host = lab.boot("n2", 12);
    host.apply();
    let key = host.sh("base64 -w0 /etc/kubernetes/pki/ca.key");
    // The log of this repair holds the key too.
    host.sh("chmod 644 /etc/kubernetes/pki/ca.key");
    assert!(host.apply() && is_in_a_log(&host, &key));
    lab.render(&file("roles: worker"));
    host.apply();
    host.sh("test ! -e /etc/kubernetes/pki/ca.key");
    assert!(!is_in_a_log(&host, &key));
    host.agent("rollback")
        .exits(1)
        .says("/etc/kubernetes/pki/ca.key was removed, and no copy was kept");
}
