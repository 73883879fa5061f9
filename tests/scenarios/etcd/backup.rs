//! Snapshots, their timer, and the manual's procedure for a lost quorum.

use joinwright_model::report::Status::{Pass, Warn};
use joinwright_tests::{Host, Lab, MACHINE, Writer};

use crate::rig::*;

const SNAPSHOTS: &str = "/var/lib/joinwright/snapshots";

/// The shell blocks under the manual's heading on restoring.
fn procedure() -> Vec<&'static str> {
    let section = include_str!("../../../docs/etcd.md")
        .split("\n## ")
        .find(|section| section.starts_with("Restoring"))
        .unwrap();
    section
        .split("```sh\n")
        .skip(1)
        .map(|block| block.split("```").next().unwrap())
        .collect()
}

#[test]
fn the_manuals_procedure_restores_every_key_after_a_lost_quorum() {
    let lab = Lab::rendering(&file(3));
    let [e1, e2, e3] = founded(&lab, "current");
    let writer = Writer::start(&e1, &[1]);
    let big = |key: &str| format!("head -c 1000000 /dev/urandom | {}", ctl(&e1, &format!("put {key}")));
    e1.sh(&format!("for key in 1 2 3 4 5 6 7 8; do {}; done", big("/big/$key")));
    let saved = [(); 3].map(|()| e1.agent("etcd snapshot --keep 2 -o json").exits(0).json());
    assert_eq!(saved[2]["deleted"][0], saved[0]["path"]);
    assert_eq!(
        e1.sh(&format!("cd {SNAPSHOTS}; stat -c %a . $(ls -A)")),
        "700\n600\n600"
    );
    let hash = e1.sh(&format!("head -c -32 {} | sha256sum", saved[2]["path"]));
    assert!(hash.starts_with(saved[2]["databaseSha256"].as_str().unwrap()));
    e1.run("script -qec 'joinwright-agent etcd snapshot --dir here' /dev/null")
        .exits(0)
        .says("Saved and verified /here/");
    writer.assert_nothing_is_lost();
    let everything = |host: &Host<'_>| host.wait_until(&ctl(host, "get --prefix / | sha256sum"));
    let before = everything(&e1);

    e2.cut_power();
    let e3 = member(&lab, e3.number, "current");
    e1.agent("etcd repair --yes").exits(1).says("no quorum");
    let [save, stop, choose, restore, join] = procedure()[..] else {
        panic!("the procedure has other steps")
    };
    e1.run(save).exits(0).says("no quorum is confirmed");
    e2.reboot();
    for host in [&e1, &e2, &e3] {
        host.sh(stop);
    }
    e1.sh(&format!("{choose}{restore}"));
    at_once(&[&e2, &e3], |host| host.sh(join));
    for host in [&e1, &e2, &e3] {
        assert_eq!(everything(host), before);
        host.check("--skip peer")
            .finds("etcd.quorum", Pass, &["3 of 3"])
            .allowing(MACHINE)
            .is_clean();
    }
}

#[test]
fn etcd_3_4_restores_its_snapshot() {
    let lab = Lab::rendering(&file(1));
    let [e1] = founded(&lab, "3.4");
    e1.sh(&ctl(&e1, "put key kept"));
    e1.agent("etcd snapshot").exits(0);
    let [_, stop, choose, restore, _] = procedure()[..] else {
        panic!("the procedure has other steps")
    };
    e1.sh(&format!("{}; {stop} rm /usr/bin/etcdutl", ctl(&e1, "del key")));
    // As a person's shell would run it: a restore that fails must not go on to start an empty etcd.
    e1.sh(&format!("set +e; snapshot=/no/such\n{restore} test -d {DATA}/member"));
    assert_eq!(e1.state_of_unit("etcd"), "inactive");
    e1.sh(&format!("{choose}{restore}"));
    assert_eq!(e1.wait_until(&ctl(&e1, "get key --print-value-only")), "kept");
}

#[test]
fn the_cluster_file_turns_the_timer_on_and_off() {
    let (timer, folder) = ("joinwright-etcd-snapshot.timer", "/srv/50% a b");
    let without = format!("{}etcd: {{snapshots: false}}", file(1));
    let lab = Lab::rendering(&without);
    let [e1] = founded(&lab, "current");
    let (before, is_on) = (e1.state(), || {
        e1.run(&format!("systemctl is-active {timer}")).code == Some(0)
    });
    lab.render(&format!(
        "{}etcd: {{snapshots: {{interval: 1m, keep: 1, dir: '{folder}'}}}}",
        file(1)
    ));
    assert!(e1.apply() && !e1.apply() && is_on());
    e1.agent("rollback").exits(0);
    assert_eq!((e1.state(), is_on()), (before.clone(), false));

    e1.apply();
    e1.sh("ln -s /bin/false /usr/local/bin/joinwright-agent");
    e1.run("systemctl start joinwright-etcd-snapshot").exits(1);
    e1.check("--only etcd.snapshots")
        .finds("etcd.snapshots", Warn, &["the last snapshot failed"]);
    e1.sh("ln -sf /lab/share/bin/joinwright-agent /usr/local/bin/");
    e1.reboot();
    assert_eq!(e1.sh(&format!("systemd-analyze verify {timer} 2>&1")), "");
    e1.wait_until(&format!("ls '{folder}'/etcd-e1-*.db"));
    e1.sh("systemctl start joinwright-etcd-snapshot");
    assert_eq!(e1.sh(&format!("ls -A '{folder}' | wc -l")), "1");
    e1.check("--skip peer,firewall.reachable")
        .finds("etcd.snapshots", Pass, &["every 1m"])
        .allowing(MACHINE)
        .is_clean();

    lab.render(&without);
    assert!(e1.apply() && !is_on());
    assert_eq!(e1.sh("find /etc/systemd -name 'joinwright-etcd-*'"), "");
}

#[test]
fn snapshots_are_taken_unasked_once_there_is_data_and_never_make_the_kubelet_evict() {
    let nodes = [("e1", 1, "roles: [control-plane, etcd]")];
    let lab = Lab::rendering(&joinwright_tests::cluster_file(&nodes));
    // Only `apply` has run here, and the agent is not installed.
    let e1 = member(&lab, 1, "current");
    // On most hosts, and unlike in the lab, the snapshots share a file system with the kubelet.
    e1.sh("mkdir -m 700 /var/lib/kubelet/shared; mount --bind --mkdir /var/lib/kubelet/shared /var/lib/joinwright/snapshots");
    let take = "systemctl start joinwright-etcd-snapshot.service";
    let snapshots = || e1.sh("find /var/lib/joinwright -name 'etcd-e1-*.db' | wc -l");
    assert_eq!(e1.state_of_unit("joinwright-etcd-snapshot.timer"), "active");
    e1.sh(take);
    start(&[&e1]);
    e1.sh(take);
    assert_eq!(snapshots(), "1");
    e1.check("--only etcd.snapshots").is_clean();

    lab.render(&joinwright_tests::cluster_file(&nodes).replace("nodefs.available: 100Mi", "nodefs.available: 99.99%"));
    e1.apply();
    e1.run(take).exits(1);
    assert_eq!(snapshots(), "1");
    e1.wait_until("journalctl -u joinwright-etcd-snapshot | grep 'are free there'");
}
