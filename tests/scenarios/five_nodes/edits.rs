//! Tests that joined nodes refuse edits of the cluster file that change an immutable setting, or drop a live node.
//!
//! The tests share one running cluster. `Cluster::lock` waits until no other test is using it.

use joinwright_model::report::Status::{Fail, Pass, Warn};
use joinwright_tests::{CommandOutput, Host, Lab, MACHINE_DEPENDENT_CHECKS};

use crate::shared_cluster::{Cluster, original_file};

/// Returns the original cluster file, with `from` replaced by `to`.
#[track_caller]
fn edited_file(from: &str, to: &str) -> String {
    let file = original_file();
    assert!(file.contains(from), "the cluster file lacks {from:?}");
    file.replace(from, to)
}

/// Renders `file` in the folder `edit`, which leaves the cluster's own bundles and lock file as they are.
fn render_edit(lab: &Lab, file: &str) -> CommandOutput {
    let copy_project = "rm -rf edit; mkdir edit; cp -r secrets cluster.lock edit";
    lab.run("sh", &["-ec", copy_project]).exits(0);
    lab.write("edit/cluster.yaml", file);
    lab.joinwright(&["render", "edit/cluster.yaml"]).exits(0)
}

/// Returns the path of the host's bundle from the last [`render_edit`].
fn edited_bundle(host: &Host<'_>) -> String {
    format!("/lab/share/edit/out/nodes/{}", host.name)
}

/// Asserts that `bootstrap` refuses the edited bundle, prints each of `texts`, and changes nothing on the host.
#[track_caller]
fn assert_edit_is_refused(host: &Host<'_>, texts: &[&str]) {
    let state_before = host.dump_state();
    let mut ran = host
        .agent(&format!("bootstrap {} --timeout 1s", edited_bundle(host)))
        .exits(1)
        .prints("nothing was changed");
    for text in texts {
        ran = ran.prints(text);
    }
    assert_eq!(host.dump_state(), state_before);
}

/// Undoes an edit that the host has applied, as a user would: restores the cluster file, renders, and applies.
/// Returns the output of that `apply`, which has to succeed without --force.
fn undo_edit(host: &Host<'_>) -> CommandOutput {
    let lab = host.lab;
    let unedited_file = lab.run("cat", &["cluster.yaml"]).exits(0).stdout;
    lab.write("edit/cluster.yaml", unedited_file);
    lab.joinwright(&["render", "edit/cluster.yaml"]).exits(0);
    let undone = host.agent(&format!("apply {}", edited_bundle(host)));

    // The other tests need the cluster's own bundle. It is older than the one just applied, so this needs --force.
    host.agent(&format!("apply {} --force", host.bundle())).exits(0);
    undone.exits(0)
}

/// Asserts that the agent's own key is the only private key in the worker's config folders.
#[track_caller]
fn assert_has_only_the_agents_key(worker: &Host<'_>) {
    let keys = worker.sh("find /etc/kubernetes /etc/joinwright -name '*.key'");
    assert_eq!(keys, "/etc/joinwright/agent/node.key");
}

#[test]
fn another_data_directory_for_stacked_etcd_is_refused() {
    let cluster = Cluster::lock();
    let [_, cp2, ..] = &cluster.hosts;
    render_edit(cluster.lab, &edited_file("local: {", "local: {dataDir: /srv/etcd, "));
    assert_edit_is_refused(
        cp2,
        &[
            "etcd.local.dataDir cannot change from /var/lib/etcd to /srv/etcd",
            "node remove cp2",
        ],
    );

    // If the edit is forced on the host, the checks advise against rolling it out.
    cp2.agent(&format!("apply {} --force", edited_bundle(cp2))).exits(0);
    let checked = cp2.check("--only etcd.data-dir,drift.settings");
    undo_edit(cp2);
    checked
        .assert_finding("etcd.data-dir", Fail, &["etcd's data is in /var/lib/etcd,"])
        .assert_finding("drift.settings", Warn, &["Do not roll out"]);
}

#[test]
fn a_live_control_plane_is_neither_demoted_nor_dropped() {
    let cluster = Cluster::lock();
    let [cp1, _, cp3, w1, _] = &cluster.hosts;

    // The edit makes cp3 a worker.
    render_edit(
        cluster.lab,
        &edited_file(".13, roles: control-plane", ".13, roles: worker"),
    );
    assert_edit_is_refused(
        cp3,
        &["roles cannot change from control-plane to worker", "node remove cp3"],
    );
    assert_edit_is_refused(cp1, &["drops cp3", "node remove cp3"]);
    assert_edit_is_refused(w1, &["drops the control plane cp3"]);

    // The edit deletes cp2 and cp3.
    let file = original_file();
    let remaining_lines: Vec<_> = file
        .lines()
        .filter(|line| !line.contains("cp2") && !line.contains("cp3"))
        .collect();
    render_edit(cluster.lab, &remaining_lines.join("\n"));
    assert_edit_is_refused(cp1, &["drops cp2", "drops cp3"]);
}

#[test]
fn a_worker_is_not_promoted_and_keeps_no_key_of_a_control_plane() {
    let cluster = Cluster::lock();
    let [cp1, .., w2] = &cluster.hosts;
    render_edit(
        cluster.lab,
        &edited_file(".22, roles: worker", ".22, roles: control-plane"),
    );
    assert_edit_is_refused(w2, &["roles cannot change from worker to control-plane"]);

    undoing_a_forced_promotion_removes_the_keys(w2);
    apply_removes_keys_that_were_copied_by_hand(cp1, w2);
}

/// w2 is forced to apply a control plane's bundle. Once the edit is undone, no copy of the CA's key is left.
fn undoing_a_forced_promotion_removes_the_keys(w2: &Host<'_>) {
    w2.agent(&format!("apply {} --force", edited_bundle(w2))).exits(0);
    undo_edit(w2).prints("remove /etc/kubernetes/pki/ca.key");
    assert_has_only_the_agents_key(w2);

    // `apply` keeps the files that it replaces in undo logs, in base64. grep exits with 1 if the key is not among them.
    w2.run("grep -rF $(base64 -w0 /lab/share/secrets/lab/ca.key) /var/lib/joinwright")
        .exits(1);
}

/// cp1's pki folder is copied to w2. A check reports the keys in it, and `apply` removes them.
fn apply_removes_keys_that_were_copied_by_hand(cp1: &Host<'_>, w2: &Host<'_>) {
    let archive = cp1.sh("tar -czC /etc/kubernetes pki | base64 -w0");
    w2.sh(&format!("echo {archive} | base64 -d | tar -xzC /etc/kubernetes"));
    w2.check("--only pki")
        .assert_finding("pki.unneeded", Fail, &["pki/ca.key", "etcd/peer.key"]);

    let has_changed = w2.apply().changed;
    assert!(has_changed);
    assert_has_only_the_agents_key(w2);

    // Delete the copied certificates too, except for ca.crt, which a worker needs.
    w2.sh("find /etc/kubernetes/pki -type f ! -path '*/pki/ca.crt' -delete");
    w2.check_when_settled()
        .assert_finding("pki.unneeded", Pass, &[])
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_clean();
}

#[test]
fn another_cni_address_or_distant_version_is_warned_of_and_refused() {
    let cluster = Cluster::lock();
    let [.., w1, _] = &cluster.hosts;

    // `render` must warn of the edit, and w1 must refuse it, both with the same message.
    let assert_warned_of_and_refused = |from: &str, to: &str, message: &str| {
        render_edit(cluster.lab, &edited_file(from, to)).prints(message);
        assert_edit_is_refused(w1, &[message]);
    };

    // One edit below moves w1 to 10.77.0.121. Without that address, w1 would refuse the bundle as another host's.
    w1.sh("ip addr add 10.77.0.121/32 dev lo");
    assert_warned_of_and_refused(
        "cni: flannel",
        "cni: calico",
        "network.cni cannot change from flannel with vxlan to calico",
    );
    assert_warned_of_and_refused(
        "10.77.0.21,",
        "10.77.0.121,",
        "address cannot change from 10.77.0.21 to 10.77.0.121",
    );
    assert_warned_of_and_refused(
        "1.34.3",
        "1.31.0",
        "kubernetes.version cannot change from 1.34.3 to 1.31.0",
    );
    assert_warned_of_and_refused(
        "1.34.3",
        "1.37.0",
        "kubernetes.version cannot change from 1.34.3 to 1.37.0",
    );
    w1.sh("ip addr del 10.77.0.121/32 dev lo");

    // The next minor version is accepted, and that edit can be undone as long as the node does not run it.
    render_edit(cluster.lab, &edited_file("1.34.3", "1.35.0"));
    w1.agent(&format!("apply {}", edited_bundle(w1))).exits(0);
    undo_edit(w1);
}
