//! Destroys two of three members, and then all three. The commands of docs/recovery.md must bring the cluster back.

use joinwright_tests::five_nodes::STACKED;
use joinwright_tests::{Host, in_parallel};

use crate::cluster::{Cluster, SNAPSHOT, SYSTEMD, cut_at, new_lab, reinstall, runbook};

const MEMBER_SURVIVES: &str = "If a member survives";
const NO_MEMBER_SURVIVES: &str = "If no member survives";

#[test]
fn runbook_with_stacked_etcd() {
    follow_runbook(STACKED);
}

#[test]
fn runbook_with_systemd_etcd() {
    follow_runbook(SYSTEMD);
}

#[test]
fn cuts_with_stacked_etcd() {
    cut_each_step(STACKED);
}

#[test]
fn cuts_with_systemd_etcd() {
    cut_each_step(SYSTEMD);
}

fn follow_runbook(roles: &str) {
    let lab = new_lab(roles);
    let cluster = Cluster::bootstrap(&lab, roles);
    let [cp1, cp2, cp3, _] = &cluster.nodes;
    let [list, restore, _] = &runbook(MEMBER_SURVIVES, cp1)[..] else {
        panic!("the procedure no longer has three commands")
    };
    cluster.write_after_snapshot();
    cluster.prepare_for_restore(cp1, "etcdctl");
    cp1.run(&format!("{restore} --yes"))
        .exits(1)
        .prints("etcd has a quorum");

    reinstall(cp2);
    reinstall(cp3);
    cp1.wait_until_check_fails("etcd.leader");
    cp1.run(list).exits(0).prints("/var/lib/joinwright/snapshots/etcd-cp1-");
    bad_input_changes_nothing(cp1, restore, "--yes");
    cluster.prepare_for_restore(cp2, "etcdutl");
    cp2.run(&runbook(NO_MEMBER_SURVIVES, cp2)[0])
        .exits(1)
        .prints("cp1 still has its etcd data");
    let kube_proxy = cp1.sh("pgrep -x kube-proxy");
    // `script` gives the command a terminal.
    lab.write("restore.sh", restore);
    let output = cp1.run("echo y | script -qec 'sh /lab/share/restore.sh' /dev/null");
    eprintln!("{output}");
    output
        .exits(0)
        .prints("Its last write is from")
        .prints("configmaps created: 1");
    cluster.assert_is_as_in_snapshot();
    in_parallel(&[cp2, cp3], |host| host.sh(&runbook(MEMBER_SURVIVES, host)[2]));
    cluster.assert_is_whole();
    assert_eq!(cp1.sh("pgrep -x kube-proxy"), kube_proxy);

    // This restores the same snapshot again, and on a host that is not the founder.
    cluster.write_after_snapshot();
    for host in [cp1, cp2, cp3] {
        host.cut_power();
    }
    reinstall(cp2);
    cluster.prepare_for_restore(cp2, "etcdutl");
    let restore = &runbook(NO_MEMBER_SURVIVES, cp2)[0];
    bad_input_changes_nothing(cp2, restore, "");
    cp2.run(&format!("{restore} --dry-run")).exits(4).prints("will be lost");
    eprintln!("{}", cp2.run(restore).exits(0));
    cp2.run(restore).exits(0).prints("No change");
    cluster.assert_is_as_in_snapshot();
    reinstall(cp1);
    reinstall(cp3);
    in_parallel(&[cp1, cp3], |host| host.sh(&runbook(NO_MEMBER_SURVIVES, host)[1]));
    cluster.assert_is_whole();
}

fn bad_input_changes_nothing(host: &Host<'_>, restore: &str, flag: &str) {
    // A snapshot with another CA stands for another cluster's. Its hash is computed again.
    host.sh(&format!(
        r#"cd /root
           head -c 100000 {SNAPSHOT} >truncated.db
           python3 - {SNAPSHOT} <<'EOF'
import hashlib, sys
ours, theirs = (open(f"/lab/share/secrets/lab/{{name}}.crt", "rb").read() for name in ("ca", "etcd/ca"))
database = open(sys.argv[1], "rb").read()[:-32].replace(ours, theirs.ljust(len(ours)))
open("foreign.db", "wb").write(database + hashlib.sha256(database).digest())
EOF
           mkdir -p -m 700 /var/lib/etcd /var/lib/etcd-data"#
    ));
    let state = || host.dump_state() + &host.sh("pgrep -x 'etcd' || true");
    let state_before = state();
    for (file, cause) in [
        ("/root/truncated.db", "it is truncated"),
        ("/root/foreign.db", "another cluster's"),
    ] {
        host.run(&format!("{} {flag}", restore.replace(SNAPSHOT, file)))
            .exits(2)
            .prints(cause);
    }
    host.lab.write("refused.sh", format!("{restore} {flag}"));
    host.run(
        "unshare -m sh -ec 'for dir in /var/lib/etcd /var/lib/etcd-data; do mount -t tmpfs -o size=100m small $dir; done
                            sh /lab/share/refused.sh'",
    )
    .exits(1)
    .prints("is too full");
    assert_eq!(state(), state_before);
}

fn cut_each_step(roles: &str) {
    let lab = new_lab(roles);
    let cluster = Cluster::bootstrap(&lab, roles);
    let [cp1, cp2, cp3, _] = &cluster.nodes;
    let is_stacked = roles == STACKED;
    cluster.write_after_snapshot();
    cp2.cut_power();
    cp3.cut_power();
    cluster.prepare_for_restore(cp1, "etcdutl");
    cp1.wait_until_check_fails("etcd.leader");

    let restore = format!("{} --yes", runbook(MEMBER_SURVIVES, cp1)[1]);
    cut_at(cp1, &restore, &["before unpacking", "unpacked", "before Replacing"]);
    if is_stacked {
        cut_at(cp1, &restore, &["kubelet stopped"]);
    }
    let last_steps = ["moved aside", "before Installing", "installed", "before Starting"];
    cut_at(cp1, &restore, &["etcd stopped"]);
    cut_at(cp1, &restore, &last_steps);
    cut_at(cp1, &restore, &["etcd started", "marked"]);
    if !is_stacked {
        cut_at(cp1, &restore, &["kubelet stopped"]);
    }
    cp1.sh(&restore);
    cluster.assert_is_as_in_snapshot();

    cluster.write_after_snapshot();
    reinstall(cp1);
    cluster.prepare_for_restore(cp1, "etcdctl");
    let restore = &runbook(NO_MEMBER_SURVIVES, cp1)[0];
    cut_at(
        cp1,
        restore,
        &["host", "before unpacking", "unpacked", "before Replacing"],
    );
    cut_at(cp1, restore, &last_steps);
    cp1.bootstrap("--found")
        .exits(1)
        .prints("has not finished on this host");
    if !is_stacked {
        cut_at(cp1, restore, &["etcd started", "marked"]);
    }
    cut_at(cp1, restore, &["[certs]", "[kubelet-start]", "[mark-control-plane]"]);
    if is_stacked {
        cut_at(cp1, restore, &["marked"]);
    }
    cut_at(cp1, restore, &["verify"]);
    cp1.sh(restore);
    cluster.assert_is_as_in_snapshot();
}
