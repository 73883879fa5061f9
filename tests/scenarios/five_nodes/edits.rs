//! Edits of the cluster file that a joined node cannot take.

use joinwright_model::report::Status::{Fail, Pass, Warn};
use joinwright_tests::{Host, Lab, MACHINE, Ran};

use crate::formation::*;

/// Renders `file` apart from the cluster's own bundles, and returns what `render` printed.
fn render_edit(lab: &Lab, file: &str) -> Ran {
    lab.run(
        "sh",
        &["-ec", "rm -rf edit; mkdir edit; cp -r secrets cluster.lock edit"],
    )
    .exits(0);
    lab.write("edit/cluster.yaml", file);
    lab.joinwright(&["render", "edit/cluster.yaml"]).exits(0)
}

fn edited_bundle(host: &Host<'_>) -> String {
    format!("/lab/share/edit/out/nodes/{}", host.name)
}

#[track_caller]
fn edited(from: &str, to: &str) -> String {
    let file = file(STACKED, &[]);
    assert!(file.contains(from), "{from}");
    file.replace(from, to)
}

#[track_caller]
fn refuses(host: &Host<'_>, texts: &[&str]) {
    let before = host.state();
    let ran = host.agent(&format!("bootstrap {} --timeout 1s", edited_bundle(host)));
    texts
        .iter()
        .fold(ran.exits(1).says("nothing was changed"), |ran, text| ran.says(text));
    assert_eq!(host.state(), before);
}

/// Takes the host back from a bundle that it was forced to take, which is of a later generation.
fn undo_edit(host: &Host<'_>) -> Ran {
    let lab = host.lab;
    lab.write("edit/cluster.yaml", lab.run("cat", &["cluster.yaml"]).exits(0).stdout);
    lab.joinwright(&["render", "edit/cluster.yaml"]).exits(0);
    let undone = host.agent(&format!("apply {}", edited_bundle(host)));
    host.agent(&format!("apply {} --force", host.bundle())).exits(0);
    undone.exits(0)
}

#[test]
fn another_data_directory_for_stacked_etcd_is_refused() {
    let cluster = cluster();
    let cp2 = &cluster.hosts[1];
    render_edit(cluster.lab, &edited("local: {", "local: {dataDir: /srv/etcd, "));
    refuses(
        cp2,
        &[
            "etcd.local.dataDir cannot change from /var/lib/etcd to /srv/etcd",
            "node remove cp2",
        ],
    );

    // On a host that has it already, no check advises to roll it out.
    cp2.agent(&format!("apply {} --force", edited_bundle(cp2))).exits(0);
    let checked = cp2.check("--only etcd.data-dir,drift.settings");
    undo_edit(cp2);
    checked
        .finds("etcd.data-dir", Fail, &["etcd's data is in /var/lib/etcd,"])
        .finds("drift.settings", Warn, &["Do not roll out"]);
}

#[test]
fn a_live_control_plane_is_neither_demoted_nor_dropped() {
    let cluster = cluster();
    let [cp1, _, cp3, w1, _] = &cluster.hosts;
    render_edit(cluster.lab, &edited(".13, roles: control-plane", ".13, roles: worker"));
    refuses(
        cp3,
        &["roles cannot change from control-plane to worker", "node remove cp3"],
    );
    refuses(cp1, &["drops cp3", "node remove cp3"]);
    refuses(w1, &["drops the control plane cp3"]);

    let file = file(STACKED, &[]);
    let kept: Vec<_> = file
        .lines()
        .filter(|line| !line.contains("cp2") && !line.contains("cp3"))
        .collect();
    render_edit(cluster.lab, &kept.join("\n"));
    refuses(cp1, &["drops cp2", "drops cp3"]);
}

#[test]
fn a_worker_is_not_promoted_and_keeps_no_key_of_a_control_plane() {
    let cluster = cluster();
    let w2 = &cluster.hosts[4];
    let keys = || w2.sh("find /etc/kubernetes /etc/joinwright -name '*.key'");
    render_edit(cluster.lab, &edited(".22, roles: worker", ".22, roles: control-plane"));
    refuses(w2, &["roles cannot change from worker to control-plane"]);

    w2.agent(&format!("apply {} --force", edited_bundle(w2))).exits(0);
    undo_edit(w2).says("remove /etc/kubernetes/pki/ca.key");
    assert_eq!(keys(), "/etc/joinwright/agent/node.key");
    // The undo logs hold files in base64.
    w2.run("grep -rF $(base64 -w0 /lab/share/secrets/lab/ca.key) /var/lib/joinwright")
        .exits(1);

    let copied = cluster.hosts[0].sh("tar -czC /etc/kubernetes pki | base64 -w0");
    w2.sh(&format!("echo {copied} | base64 -d | tar -xzC /etc/kubernetes"));
    w2.check("--only pki")
        .finds("pki.unneeded", Fail, &["pki/ca.key", "etcd/peer.key"]);
    assert!(w2.apply());
    assert_eq!(keys(), "/etc/joinwright/agent/node.key");
    w2.sh("find /etc/kubernetes/pki -type f ! -path '*/pki/ca.crt' -delete");
    w2.check_when_settled()
        .finds("pki.unneeded", Pass, &[])
        .allowing(MACHINE)
        .is_clean();
}

#[test]
fn another_cni_address_or_release_is_warned_of_and_refused() {
    let cluster = cluster();
    let w1 = &cluster.hosts[3];
    w1.sh("ip addr add 10.77.0.121/32 dev lo");
    for (from, to, change) in [
        (
            "cni: flannel",
            "cni: calico",
            "network.cni cannot change from flannel with vxlan to calico",
        ),
        (
            "10.77.0.21,",
            "10.77.0.121,",
            "address cannot change from 10.77.0.21 to 10.77.0.121",
        ),
        (
            "1.34.3",
            "1.31.0",
            "kubernetes.version cannot change from 1.34.3 to 1.31.0",
        ),
        (
            "1.34.3",
            "1.37.0",
            "kubernetes.version cannot change from 1.34.3 to 1.37.0",
        ),
    ] {
        render_edit(cluster.lab, &edited(from, to)).says(change);
        refuses(w1, &[change]);
    }
    w1.sh("ip addr del 10.77.0.121/32 dev lo");

    // The next minor version is taken, and until the node runs it, taken back.
    render_edit(cluster.lab, &edited("1.34.3", "1.35.0"));
    w1.agent(&format!("apply {}", edited_bundle(w1))).exits(0);
    undo_edit(w1);
}
