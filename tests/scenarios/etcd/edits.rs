//! Edits of the cluster file that would take etcd down.

use joinwright_model::report::Status::Fail;
use joinwright_tests::{Host, Lab, MACHINE};

use crate::rig::*;

fn with_data_dir(members: u8, folder: &str) -> String {
    format!("{}etcd: {{dataDir: {folder}}}", file(members))
}

fn apply(host: &Host<'_>, flags: &str) -> joinwright_tests::Ran {
    host.agent(&format!("apply {} {flags}", host.bundle()))
}

#[test]
fn another_data_directory_is_refused_until_the_data_is_there() {
    let lab = Lab::rendering(&file(1));
    let [e1] = founded(&lab, "current");
    e1.wait_until(&ctl(&e1, "put kept yes"));
    lab.render(&with_data_dir(1, "/srv/etcd"));
    let conf = e1.sh("cat /etc/etcd/etcd.conf");
    e1.bootstrap("--timeout 1s")
        .exits(1)
        .says("etcd.dataDir cannot change from /var/lib/etcd-data to /srv/etcd");
    apply(&e1, "--dry-run").exits(1).says("move the data first");
    assert_eq!(e1.sh("systemctl stop etcd; cat /etc/etcd/etcd.conf"), conf);
    let before = e1.state();
    apply(&e1, "").exits(1).says("nothing was changed");
    assert_eq!(e1.state(), before);
    e1.sh("test ! -e /srv/etcd");

    e1.sh(&format!("mv {DATA} /srv/etcd"));
    assert!(e1.apply());
    e1.agent("rollback").exits(1).says("nothing was changed");
    e1.reboot();
    assert_eq!(e1.wait_until(&ctl(&e1, "get kept --print-value-only")), "yes");
    e1.check("--only etcd.data-dir,etcd.config").is_clean();
}

#[test]
fn a_host_that_has_taken_another_data_directory_is_told_where_its_data_lies() {
    let lab = Lab::rendering(&with_data_dir(1, "/opt/first"));
    let [e1] = founded(&lab, "current");
    e1.wait_until(&ctl(&e1, "put kept yes"));
    lab.render(&with_data_dir(1, "/srv/etcd"));
    apply(&e1, "--force").exits(0);
    // The folder is remembered after the undo log that names it has gone.
    e1.sh("systemctl disable --now etcd; cd /var/lib/joinwright/undo; for n in $(seq 10 19); do cp 000001.json 0000$n.json; done");
    e1.apply();
    e1.sh("test ! -e /var/lib/joinwright/undo/000002.json");
    let advice = "set etcd.dataDir to /opt/first";
    e1.check("--only etcd")
        .finds("etcd.data-dir", Fail, &["etcd's data is in /opt/first", advice]);
    e1.bootstrap("--timeout 1s --found").exits(1).says("/opt/first");
    assert_eq!(e1.sh("ls /srv/etcd"), "");

    // Started all the same, it is an empty etcd with the same ids.
    start(&[&e1]);
    e1.agent("etcd status").exits(1).says("earlier data is in /opt/first");

    e1.sh("systemctl stop etcd; mv /srv/etcd/member /srv/etcd/empty");
    lab.render(&with_data_dir(1, "/opt/first"));
    assert!(e1.apply());
    start(&[&e1]);
    assert_eq!(e1.wait_until(&ctl(&e1, "get kept --print-value-only")), "yes");
    e1.check("--only etcd.data-dir,etcd.config").is_clean();
}

#[test]
fn a_live_voter_is_dropped_only_after_its_removal() {
    let lab = Lab::rendering(&file(3));
    let [e1, e2, e3] = founded(&lab, "current");
    e1.turn_on("nftables");
    e1.apply();
    let before = e1.state();
    lab.render(&file(1));
    apply(&e1, "")
        .exits(1)
        .says("drops e2")
        .says("drops e3")
        .says("joinwright-agent node remove e3");
    assert_eq!(e1.state(), before);
    assert!(e2.reaches(&e1, 2380));

    lab.render(&file(3).replace("10.77.0.3, roles: etcd", "10.77.0.3, roles: worker"));
    apply(&e3, "")
        .exits(1)
        .says("roles cannot change from etcd to worker")
        .says("etcd remove e3");
    apply(&e1, "").exits(1).says("drops e3");
    e1.wait_until("joinwright-agent etcd remove e3 --yes");
    e3.sh("systemctl disable --now etcd");
    assert!(e1.apply() && e2.apply() && e3.apply());
    assert_eq!(
        e3.sh("find /etc/etcd /etc/joinwright -name '*.key'"),
        "/etc/joinwright/agent/node.key"
    );
    e1.check("--only etcd --wait 60s").allowing(MACHINE).is_clean();
}
