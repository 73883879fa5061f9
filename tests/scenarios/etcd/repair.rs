//! `etcd repair`: what it removes, and above all what it leaves.

use joinwright_model::report::Status::{Fail, Warn};
use joinwright_tests::{Host, Lab, MACHINE, Writer};

use crate::rig::*;

#[track_caller]
fn leaves(asker: &Host<'_>, state: &str, evidence: &str) {
    let ran = asker
        .agent("etcd repair --yes -o json")
        .exits(if state == "alive" { 0 } else { 1 })
        .says(evidence);
    let outcome = ran.json();
    assert!(
        outcome["changed"] == false && outcome["left"][0]["state"] == state,
        "{ran}"
    );
}

#[test]
fn a_member_is_removed_only_on_the_word_of_its_host() {
    let lab = Lab::rendering(&file(3));
    let [e1, e2, e3] = founded(&lab, "current");
    let (writer, id) = (Writer::start(&e2, &[2]), id_of(&e1, &e3));
    e3.serve();
    e1.agent("etcd repair").exits(0).says("No change");
    move_lead(&e2, &[1, 2, 3]);
    cut(&e1, &e3);
    leaves(&e1, "alive", "e2 (");
    mend(&e1);

    e3.sh("systemctl disable --now etcd");
    leaves(&e1, "looks-gone", &format!("still holds its data, in {DATA}"));
    e3.sh(&format!("mv {DATA} /home/etcd; ln -s /home/etcd {DATA}"));
    leaves(&e1, "looks-gone", "still holds its data");
    // As during a boot, before the disk is there.
    e3.sh(&format!(
        "rm {DATA}; mv /home/etcd /disk; install -d -o etcd -m 700 {DATA}; echo '/disk {DATA} none bind,noauto' >>/etc/fstab"
    ));
    leaves(&e1, "looks-gone", "which is not mounted");
    leaves(&e3, "looks-gone", "which is not mounted");
    e3.check("--only etcd")
        .finds("etcd.data-dir", Fail, &["disk", "is missing"])
        .allowing(MACHINE)
        .only(&["etcd.data-dir"]);
    e3.cut_power();
    leaves(&e1, "looks-gone", &format!("etcd remove {id}"));

    let e3 = member(&lab, 3, "current");
    e3.check("--skip peer")
        .finds("etcd.members", Fail, &[&format!("e3 ({id})"), "etcd join --repair"])
        .allowing(MACHINE)
        .only(&["etcd.members"]);
    e3.agent("etcd join").exits(1).says("--repair");
    leaves(&e1, "looks-gone", "the agent of e3");
    e3.serve();
    e1.agent("etcd repair --dry-run")
        .exits(4)
        .says("Would remove e3")
        .says("reports no data for it");
    e1.agent("etcd repair").exits(2).says("--yes");
    let answer = |word: &str| {
        e1.run(&format!(
            "echo {word} | script -qec 'joinwright-agent etcd repair' /dev/null"
        ))
    };
    answer("n").exits(1).says("Go ahead?").says("nothing was changed");
    assert_eq!(
        (
            names(&e1).as_str(),
            e1.sh("ls /var/lib/joinwright").contains("snapshots")
        ),
        ("e1 e2 e3", false)
    );

    e1.sh("mount -m -t tmpfs -o size=8k none /var/lib/joinwright/snapshots");
    e1.agent("etcd repair --yes")
        .exits(1)
        .says("was not removed")
        .says("cannot save a snapshot");
    e1.sh("umount /var/lib/joinwright/snapshots");
    answer("y")
        .exits(0)
        .says("saved and verified")
        .says(&format!("Removed e3 ({id})"));
    assert_eq!(
        e1.sh("etcdutl snapshot status /var/lib/joinwright/snapshots/before-removal-e1-*.db 2>/dev/null | wc -l"),
        "1"
    );
    e3.agent("etcd join").exits(0);
    e1.check("--only etcd").allowing(MACHINE).is_clean();
    writer.assert_nothing_is_lost();
}

#[test]
fn nothing_is_removed_during_a_join_or_without_a_quorum() {
    let lab = Lab::rendering(&file(3));
    let [e1, e2, e3] = founded(&lab, "3.4");
    e3.sh(&format!("systemctl stop etcd; rm -r {DATA}/member"));
    e1.wait_until(&ctl(
        &e1,
        r#"put /joinwright/membership-lock '{"node": "e9", "isJoining": true}'"#,
    ));
    for command in ["repair", "remove e3"] {
        e3.agent(&format!("etcd {command} --yes"))
            .exits(1)
            .says("a join is in progress: e9");
    }
    e1.sh(&ctl(&e1, "del /joinwright/membership-lock"));
    e3.sh("systemd-run --unit joining bash -c 'exec -a kubeadm bash -c \"sleep infinity; :\" join'");
    e3.wait_until("pgrep -f '^kubeadm .* join$'");
    e3.agent("etcd repair --yes").exits(1).says("`kubeadm join` is running");
    e3.sh("systemctl stop joining");

    e2.sh("systemctl stop etcd");
    for command in ["repair", "remove e3"] {
        e3.agent(&format!("etcd {command} --yes")).exits(1).says("no quorum");
    }
    start(&[&e2]);
    assert_eq!(names(&e1), "e1 e2 e3");
    e3.agent("etcd remove nobody --yes").exits(2).says("It has e1 (");

    // Both find the same member gone, and only one may remove it.
    e3.serve();
    let changed = at_once(&[&e1, &e3], |host| {
        host.agent("etcd repair --yes -o json").exits(0).json()["changed"] == true
    });
    assert_eq!(
        (changed.iter().filter(|changed| **changed).count(), names(&e1).as_str()),
        (1, "e1 e2")
    );

    // A learner at an address where no agent answers.
    let add = ctl(&e1, "member add ghost --learner --peer-urls https://10.77.0.99:2380");
    e1.wait_until(&format!("{} | grep 10.77.0.99 || {add}", ctl(&e1, "member list")));
    e1.check("--only etcd.members")
        .finds("etcd.members", Fail, &["a learner that has not started", "etcd repair"]);
    e1.agent("etcd remove e2 --yes").exits(1).says("a join is in progress");
    e3.agent("etcd join --timeout 1s")
        .exits(3)
        .says("only one member can join at a time");
    e1.agent("etcd repair --yes").exits(0).says("did not start within 30 s");
    e1.check("--only etcd.members").finds(
        "etcd.members",
        Warn,
        &["e3 is in the bundle, but is not a member", "etcd join"],
    );
    e3.agent("etcd join").exits(0);
    assert_eq!(names(&e3), "e1 e2 e3");
}

#[test]
fn an_external_etcd_is_shown_and_saved_but_never_changed() {
    let lab = Lab::rendering(&file(1));
    let [e1] = founded(&lab, "current");
    for name in ["ca.crt", "client.crt", "client.key"] {
        lab.write(
            &format!("user/{name}"),
            e1.sh(&format!("cat /etc/joinwright/etcd/{name}")),
        );
    }
    let external = "etcd: {mode: external, endpoints: 'https://10.77.0.1:2379', caFile: ca.crt, certFile: client.crt, keyFile: client.key}";
    let file = joinwright_tests::cluster_file(&[("cp1", 11, "roles: control-plane, labels: {etcd: far}")]);
    lab.write("user/cluster.yaml", file + external);
    lab.joinwright(&["render", "user/cluster.yaml"]).exits(0);
    let cp1 = lab.boot("cp1", 11);
    cp1.agent("apply /lab/share/user/out/nodes/cp1").exits(0);
    cp1.agent("etcd status").exits(0).says(&id_of(&e1, &e1));
    cp1.agent("etcd snapshot").exits(0);
    for command in ["repair --yes", "remove e1 --yes", "join"] {
        cp1.agent(&format!("etcd {command}")).exits(1).says("external");
    }
}
