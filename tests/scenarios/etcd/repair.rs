//! Tests which members `etcd repair` removes, and above all which it keeps.
//!
//! The agent exits with 1 if it refuses, 2 on bad usage, 3 if it times out, and 4 if a dry run finds changes.
//!
//! The members are e1, e2 and so on. A bare number, as in `&[1, 2, 3]`, is the last byte of a host's address.

use joinwright_model::report::Status::{Fail, Warn};
use joinwright_tests::{CommandOutput, EtcdWriter, Host, Lab, MACHINE_DEPENDENT_CHECKS, cluster_file, in_parallel};

use crate::setup::*;

/// Runs `etcd repair`, and asserts that it keeps the unresponsive member and prints `evidence`.
///
/// `state` is the expected verdict on that member: "alive", or "looks-gone" if it is silent but may still have data.
#[track_caller]
fn assert_repair_keeps_member(host: &Host<'_>, state: &str, evidence: &str) {
    let exit_code = if state == "alive" { 0 } else { 1 };
    let ran = host
        .agent("etcd repair --yes -o json")
        .exits(exit_code)
        .prints(evidence);

    let result = ran.json();
    assert_eq!(result["changed"], false, "{ran}");
    // `left` lists the unresponsive members that were kept.
    assert_eq!(result["left"][0]["state"], state, "{ran}");
}

/// Runs `etcd repair` on a terminal, which `script` provides, and gives this answer to its prompt.
fn repair_on_a_terminal(host: &Host<'_>, answer: &str) -> CommandOutput {
    host.run(&format!(
        "echo {answer} | script -qec 'joinwright-agent etcd repair' /dev/null"
    ))
}

#[test]
fn a_member_is_removed_only_if_its_own_host_reports_that_the_data_is_gone() {
    let lab = Lab::with_cluster_file(&cluster_file_with_etcd_members(3));
    let [e1, e2, e3] = start_cluster(&lab, CURRENT_ETCD);
    // This keeps writing keys through e2, to show at the end that no acknowledged write was lost.
    let writer = EtcdWriter::start(&e2, &[2]);
    let e3_id = member_id(&e1, &e3);
    // The agent's service tells the other hosts which etcd data e3 has.
    e3.start_service();
    e1.agent("etcd repair").exits(0).prints("No change");

    // e1 cannot reach e3, but the leader e2 still hears from it. The evidence names e2, as "e2 (ID)".
    make_leader(&e2, &[1, 2, 3]);
    drop_packets_from(&e1, &e3);
    assert_repair_keeps_member(&e1, "alive", "e2 (");
    unblock_input(&e1);

    a_stopped_member_that_may_have_its_data_is_kept(&e3, &e1);

    // A host that is off can report nothing, so only a removal by name is offered.
    e3.cut_power();
    assert_repair_keeps_member(&e1, "looks-gone", &format!("etcd remove {e3_id}"));

    // After a reinstall the data is gone, but e1 can learn that only from e3's agent, which does not run yet.
    let e3 = install_member(&lab, 3, CURRENT_ETCD);
    e3.check("--skip peer")
        .assert_finding("etcd.members", Fail, &[&format!("e3 ({e3_id})"), "etcd join --repair"])
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_only_problems(&["etcd.members"]);
    e3.agent("etcd join").exits(1).prints("--repair");
    assert_repair_keeps_member(&e1, "looks-gone", "the agent of e3");

    e3.start_service();
    a_removal_needs_confirmation(&e1);
    a_removal_needs_a_snapshot(&e1, &e3_id);

    e3.agent("etcd join").exits(0);
    e1.check("--only etcd")
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_clean();
    writer.assert_nothing_is_lost();
}

/// Stops etcd, and tries a repair with its data in three places: the usual folder, behind a symlink, and on a disk that
/// is not mounted.
fn a_stopped_member_that_may_have_its_data_is_kept(stopped: &Host<'_>, healthy: &Host<'_>) {
    stopped.sh("systemctl disable --now etcd");
    assert_repair_keeps_member(healthy, "looks-gone", &format!("still holds its data, in {DATA_DIR}"));

    stopped.sh(&format!("mv {DATA_DIR} /home/etcd; ln -s /home/etcd {DATA_DIR}"));
    assert_repair_keeps_member(healthy, "looks-gone", "still holds its data");

    // A host looks like this during a boot, before the disk is mounted.
    stopped.sh(&format!(
        "rm {DATA_DIR}
         mv /home/etcd /disk
         install -d -o etcd -m 700 {DATA_DIR}
         echo '/disk {DATA_DIR} none bind,noauto' >>/etc/fstab"
    ));
    assert_repair_keeps_member(healthy, "looks-gone", "which is not mounted");
    assert_repair_keeps_member(stopped, "looks-gone", "which is not mounted");
    stopped
        .check("--only etcd")
        .assert_finding("etcd.data-dir", Fail, &["disk", "is missing"])
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_only_problems(&["etcd.data-dir"]);
}

/// e3 is provably gone, but must not be removed without `--yes` or a "y" at the prompt.
fn a_removal_needs_confirmation(e1: &Host<'_>) {
    e1.agent("etcd repair --dry-run")
        .exits(4)
        .prints("Would remove e3")
        .prints("reports no data for it");
    e1.agent("etcd repair").exits(2).prints("--yes");
    repair_on_a_terminal(e1, "n")
        .exits(1)
        .prints("Go ahead?")
        .prints("nothing was changed");

    assert_eq!(member_names(e1), "e1 e2 e3");
    assert!(!e1.sh("ls /var/lib/joinwright").contains("snapshots"));
}

/// The removal of e3 fails while there is no room for a snapshot, and succeeds once there is.
fn a_removal_needs_a_snapshot(e1: &Host<'_>, e3_id: &str) {
    e1.sh("mount -m -t tmpfs -o size=8k none /var/lib/joinwright/snapshots");
    e1.agent("etcd repair --yes")
        .exits(1)
        .prints("was not removed")
        .prints("cannot save a snapshot");
    e1.sh("umount /var/lib/joinwright/snapshots");

    repair_on_a_terminal(e1, "y")
        .exits(0)
        .prints("saved and verified")
        .prints(&format!("Removed e3 ({e3_id})"));
    let snapshot = "/var/lib/joinwright/snapshots/before-removal-e1-*.db";
    let status_lines = e1.sh(&format!("etcdutl snapshot status {snapshot} 2>/dev/null | wc -l"));
    assert_eq!(status_lines, "1");
}

#[test]
fn nothing_is_removed_during_a_join_or_without_a_quorum() {
    let lab = Lab::with_cluster_file(&cluster_file_with_etcd_members(3));
    let [e1, e2, e3] = start_cluster(&lab, ETCD_3_4);
    e3.sh(&format!("systemctl stop etcd; rm -r {DATA_DIR}/member"));

    nothing_is_removed_while_a_join_holds_the_lock(&e1, &e3);
    nothing_is_removed_while_kubeadm_joins(&e3);

    // With e2 stopped too, there is no quorum.
    e2.sh("systemctl stop etcd");
    assert_repair_and_remove_refuse(&e3, "no quorum");
    start_etcd(&[&e2]);
    assert_eq!(member_names(&e1), "e1 e2 e3");

    // An unknown name is a usage error, whose message lists the members.
    e3.agent("etcd remove nobody --yes").exits(2).prints("It has e1 (");

    only_one_of_two_simultaneous_repairs_removes_the_member(&e1, &e3);
    an_abandoned_learner_blocks_changes_until_it_is_repaired(&e1, &e3);
}

/// Asserts that e3 can remove its own member neither with `etcd repair` nor with `etcd remove`.
#[track_caller]
fn assert_repair_and_remove_refuse(e3: &Host<'_>, reason: &str) {
    for command in ["repair", "remove e3"] {
        e3.agent(&format!("etcd {command} --yes")).exits(1).prints(reason);
    }
}

/// Pretends that a node e9 is joining, by writing the etcd key with which the agents lock membership changes.
fn nothing_is_removed_while_a_join_holds_the_lock(e1: &Host<'_>, e3: &Host<'_>) {
    let take_lock = r#"put /joinwright/membership-lock '{"node": "e9", "isJoining": true}'"#;
    e1.wait_until(&etcdctl(e1, take_lock));
    assert_repair_and_remove_refuse(e3, "a join is in progress: e9");
    e1.sh(&etcdctl(e1, "del /joinwright/membership-lock"));
}

/// Starts a process that looks like `kubeadm join` on the host that has lost its data.
fn nothing_is_removed_while_kubeadm_joins(host: &Host<'_>) {
    // `exec -a` sets the name of the process. The `:` keeps bash from replacing itself with `sleep`.
    host.sh("systemd-run --unit joining bash -c 'exec -a kubeadm bash -c \"sleep infinity; :\" join'");
    host.wait_until("pgrep -f '^kubeadm .* join$'");
    host.agent("etcd repair --yes")
        .exits(1)
        .prints("`kubeadm join` is running");
    host.sh("systemctl stop joining");
}

/// Runs `etcd repair` on e1 and e3 at once. Both find that e3's data is gone, and both must succeed.
fn only_one_of_two_simultaneous_repairs_removes_the_member(e1: &Host<'_>, e3: &Host<'_>) {
    e3.start_service();
    let results = in_parallel(&[e1, e3], |host| {
        host.agent("etcd repair --yes -o json").exits(0).json()
    });

    let removals = results.iter().filter(|result| result["changed"] == true).count();
    assert_eq!(removals, 1);
    assert_eq!(member_names(e1), "e1 e2");
}

/// Adds a learner at an address where no agent answers. e3 can join only after `etcd repair` has removed it.
fn an_abandoned_learner_blocks_changes_until_it_is_repaired(e1: &Host<'_>, e3: &Host<'_>) {
    let list = etcdctl(e1, "member list");
    let add_learner = etcdctl(e1, "member add ghost --learner --peer-urls https://10.77.0.99:2380");
    // etcd refuses to add a member soon after another has started, so retry until the learner is listed.
    e1.wait_until(&format!("{list} | grep 10.77.0.99 || {add_learner}"));

    e1.check("--only etcd.members").assert_finding(
        "etcd.members",
        Fail,
        &["a learner that has not started", "etcd repair"],
    );
    e1.agent("etcd remove e2 --yes")
        .exits(1)
        .prints("a join is in progress");
    e3.agent("etcd join --timeout 1s")
        .exits(3)
        .prints("only one member can join at a time");

    e1.agent("etcd repair --yes")
        .exits(0)
        .prints("did not start within 30 s");
    e1.check("--only etcd.members").assert_finding(
        "etcd.members",
        Warn,
        &["e3 is in the bundle, but is not a member", "etcd join"],
    );
    e3.agent("etcd join").exits(0);
    assert_eq!(member_names(e3), "e1 e2 e3");
}

#[test]
fn an_external_etcd_is_shown_and_saved_but_never_changed() {
    let lab = Lab::with_cluster_file(&cluster_file_with_etcd_members(1));
    let [e1] = start_cluster(&lab, CURRENT_ETCD);

    // Render a second cluster in the folder `user`, with e1 as its external etcd.
    for name in ["ca.crt", "client.crt", "client.key"] {
        let content = e1.sh(&format!("cat /etc/joinwright/etcd/{name}"));
        lab.write(&format!("user/{name}"), content);
    }
    // The label is a dummy: `cluster_file` adds the settings of a stacked etcd unless a node's keys contain "etcd".
    let file = cluster_file(&[("cp1", 11, "roles: control-plane, labels: {etcd: far}")]);
    let external = "etcd: {mode: external, endpoints: 'https://10.77.0.1:2379', \
                    caFile: ca.crt, certFile: client.crt, keyFile: client.key}";
    lab.write("user/cluster.yaml", file + external);
    lab.joinwright(&["render", "user/cluster.yaml"]).exits(0);
    let cp1 = lab.boot("cp1", 11);
    cp1.agent("apply /lab/share/user/out/nodes/cp1").exits(0);

    cp1.agent("etcd status").exits(0).prints(&member_id(&e1, &e1));
    cp1.agent("etcd snapshot").exits(0);
    for command in ["repair --yes", "remove e1 --yes", "join"] {
        cp1.agent(&format!("etcd {command}")).exits(1).prints("external");
    }
}
