//! `etcd join` and `etcd remove`.

use joinwright_model::report::Status::{Fail, Pass};
use joinwright_tests::{Host, Lab, MACHINE, Writer};

use crate::rig::*;

fn grows_and_shrinks(release: &str) {
    let lab = Lab::rendering(&file(1));
    let mut hosts = Vec::from(founded::<1>(&lab, release));
    let client = client(&lab);
    let writer = Writer::start(&client, &ALL);
    for size in [3, 5] {
        lab.render(&file(size));
        hosts.iter().for_each(|host| assert!(host.apply()));
        let new = [size - 1, size].map(|number| member(&lab, number, release));
        new[0]
            .agent("etcd join --dry-run")
            .exits(4)
            .says("as a learner")
            .says("promote");
        at_once(&new, |host| {
            drop(host.agent("etcd join").exits(0).says("as a learner").says("promoted"))
        });
        hosts.extend(new);
        let status = status(&hosts[0]);
        assert_eq!(status["mayFail"], size / 2, "{status}");
        writer.goes_on();
    }
    let [e1, e2, e3, e4, e5] = &hosts[..] else {
        unreachable!()
    };
    assert_eq!(e5.agent("etcd join -o json").exits(0).json()["changed"], false);
    assert!(!e5.apply());
    e5.reboot();
    e5.check("--only etcd,drift --skip etcd.version --wait 120s")
        .finds("etcd.quorum", Pass, &["2 more may fail"])
        .allowing(MACHINE)
        .is_clean();

    // With two of five down, a third must stay.
    for host in [e4, e5] {
        host.sh("systemctl stop etcd");
    }
    writer.goes_on();
    e1.agent("etcd remove e3 --yes")
        .exits(1)
        .says("the rest would have no quorum");
    e1.agent(&format!("etcd remove {} --yes", id_of(e1, e5)))
        .exits(0)
        .says("Removed e5");
    start(&[e4]);
    move_lead(e1, &[1, 2, 3, 4]);
    e1.agent("etcd remove e1 --yes")
        .exits(0)
        .says("transferred leadership")
        .says("Removed e1");
    e1.check("--only etcd.data-dir")
        .finds("etcd.data-dir", Fail, &["a member that has been removed"]);
    // Each looks again under the lock, so neither acts on what the other has changed.
    at_once(&["e3", "e4"], |name| {
        drop(e2.agent(&format!("etcd remove {name} --yes")).exits(0))
    });
    assert_eq!(names(e2), "e2");
    e2.agent("etcd remove e2 --yes").exits(1).says("the last voter");

    e3.wait_until("systemctl show --value -p ActiveState etcd | grep -vx active");
    e3.agent("etcd join").exits(0).says("moved the old data");
    assert!(e3.sh(&format!("ls {DATA}/member.aside-*/wal")).contains(".wal"));
    assert_eq!(names(e3), "e2 e3");
    writer.assert_nothing_is_lost();
}

#[test]
fn a_cluster_grows_to_five_and_shrinks_again() {
    grows_and_shrinks("current");
}

#[cfg(feature = "full")]
#[test]
fn a_cluster_of_3_4_grows_to_five_and_shrinks_again() {
    grows_and_shrinks("3.4");
}

#[test]
fn a_join_that_loses_power_after_each_step_resumes() {
    let lab = Lab::rendering(&file(1));
    let [e1] = founded(&lab, "3.4");
    lab.render(&file(2));
    let e2 = member(&lab, 2, "3.4");
    let writer = Writer::start(&e1, &[1]);
    // What Debian's package does on install.
    e2.sh(&format!(
        "systemd-run --unit packaged -p Type=notify -p User=etcd etcd --data-dir {DATA}; systemctl stop packaged"
    ));
    let mut said = String::new();
    while !said.contains("This host is") && !said.contains("No change") {
        let ran = e2.run("JOINWRIGHT_FAIL_AT=1 joinwright-agent etcd join");
        assert!(ran.code != Some(1) && ran.code != Some(3), "{ran}");
        said += &format!("{ran}");
        e2.reboot();
    }
    for step in [
        "moved the old data",
        "as a learner",
        "existing cluster",
        "enabled and started",
        "promoted",
        "without its data",
    ] {
        assert_eq!(said.matches(step).count(), 1, "{step}: {said}");
    }
    assert_eq!(names(&e2), "e1 e2");
    writer.assert_nothing_is_lost();

    // Emptied, it must neither found a cluster nor vote with no memory.
    e2.sh(&format!("systemctl stop etcd; mv {DATA}/member {DATA}/lost"));
    e2.run("systemctl start etcd").exits(1);
    e2.sh(&format!("test ! -e {DATA}/member/wal"));
    e2.check("--only etcd.config")
        .finds("etcd.config", Fail, &["has joined a cluster once"]);
    e2.agent("etcd join --repair --timeout 1s").exits(3).says("no quorum");
}

#[test]
fn a_join_never_founds_and_leaves_no_learner_that_cannot_start() {
    let lab = Lab::rendering(&file(1));
    let e1 = member(&lab, 1, "current");
    e1.agent("etcd join --timeout 1s")
        .exits(3)
        .says("no etcd endpoint answers");
    assert_eq!(e1.sh(&format!("ls {DATA}")), "");
    start(&[&e1]);
    lab.render(&file(2));
    let e2 = member(&lab, 2, "current");
    e2.sh("echo ETCD_ELECTION_TIMEOUT=5 >>/etc/etcd/etcd.conf");
    e2.agent("etcd join")
        .exits(1)
        .says("election timeout")
        .says("/etc/etcd/etcd.conf:");
    e2.apply();
    e2.sh(&format!("echo '/dev/none {DATA} ext4 nofail' >>/etc/fstab"));
    e2.agent("etcd join").exits(1).says("not mounted");
    assert_eq!(e1.sh(&Host::etcdctl(&[1], "member list | wc -l")), "1");

    // A founder alone has nobody to tell it that the cluster exists, and gives the second one the same id.
    e2.sh("sed -i '$d' /etc/fstab");
    e2.agent("etcd join").exits(0);
    lab.render(&file(3));
    let e3 = member(&lab, 3, "current");
    e3.agent("etcd join").exits(0);
    let e1 = member(&lab, 1, "current");
    e1.sh("nft 'table inet cut { chain input { type filter hook input priority 0; tcp dport 2380 drop; }; }'");
    start(&[&e1]);
    assert_eq!(names(&e3), "e1 e2 e3");
    e3.check("--only etcd.cluster-id")
        .finds("etcd.cluster-id", Fail, &["of 1 member", "of 3 members"]);
    e3.agent("etcd remove e1 --yes")
        .exits(1)
        .says("different etcd clusters");
    e3.agent("etcd snapshot")
        .exits(0)
        .says("no older snapshot is deleted")
        .says("from e3");

    // Left without a quorum, the last holder of the real data must not give it up for the empty cluster.
    e2.cut_power();
    e3.wait_until(&format!("! {}", ctl(&e3, "--command-timeout 2s get none")));
    let ran = e3.agent("etcd join --timeout 1s");
    assert!(
        matches!(ran.code, Some(1 | 3)) && e3.sh(&format!("ls {DATA}")) == "member",
        "{ran}"
    );
    e3.sh("systemctl is-active etcd");
}
