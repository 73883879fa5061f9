//! The first start, and what goes wrong around it.

use joinwright_model::report::Status::{Fail, Pass, Skip, Warn};
use joinwright_tests::{Lab, MACHINE, cluster_file};

use crate::rig::{file, member, start};

#[test]
fn etcd_3_4_starts_with_odd_text_in_its_settings_and_survives_a_reboot() {
    let odd = r#"a "b" $HOME %n 'c' \ #d"#;
    let (token, data_dir) = (
        serde_json::json!(format!("{odd}\nnext")),
        serde_json::json!(format!("/srv/{odd}")),
    );
    let lab = Lab::rendering(&format!(
        "{}etcd: {{version: 3.4, token: {token}, dataDir: {data_dir}}}",
        file(3)
    ));
    let [e1, e2, e3] = [1, 2, 3].map(|number| member(&lab, number, "3.4"));
    e1.check("--skip peer")
        .finds("etcd.reachable", Skip, &["not been started"])
        .finds("kernel.swap", Skip, &["no kubelet"])
        .allowing(MACHINE)
        .is_clean();
    assert_eq!(e1.sh("systemd-analyze verify etcd.service 2>&1"), "");
    start(&[&e1, &e2, &e3]);
    assert_eq!(e1.sh("ls -d /srv/*/member"), format!("/srv/{odd}/member"));
    e1.reboot();
    // The id comes from the token, so this shows that etcd was given the token as typed.
    let founding_id = e1.sh("grep foundingId /var/lib/joinwright/node.json | cut -d'\"' -f4");
    e1.check_when_settled_with("--skip peer")
        .finds("etcd.cluster-id", Pass, &[&founding_id])
        .finds("etcd.version", Warn, &["runs 3.4"])
        .allowing(MACHINE)
        .only(&["etcd.version"]);
}

#[test]
fn each_way_in_which_a_member_goes_wrong_is_named() {
    let lab = Lab::rendering(&file(3));
    let [e1, e2, e3] = [1, 2, 3].map(|number| member(&lab, number, "current"));
    // What Debian's package does on install.
    e3.sh("systemd-run --unit packaged -p Type=notify -p User=etcd etcd --data-dir /var/lib/etcd-data");
    start(&[&e1, &e2]);
    e3.check("--only join")
        .finds("join.ports-free", Fail, &["etcd (process", "127.0.0.1:2379"])
        .finds("join.leftovers", Fail, &["belongs to another etcd cluster"]);
    e3.sh("systemctl stop packaged; rm /var/lib/joinwright/node.json");
    e3.agent(&format!("apply {}", e3.bundle()))
        .exits(1)
        .says("holds the data of another etcd cluster");
    e3.agent(&format!("apply {} --force", e3.bundle())).exits(0);
    start(&[&e3]);
    e1.check("--skip peer")
        .finds(
            "etcd.cluster-id",
            Fail,
            &["10.77.0.3:2379 is in cluster cdf818194e3a8c32"],
        )
        .allowing(MACHINE)
        .only(&["etcd.cluster-id"]);

    e3.sh("systemctl stop etcd; mv /var/lib/etcd-data /var/lib/aside");
    e3.apply();
    start(&[&e3]);
    e1.check_when_settled_with("--skip peer").allowing(MACHINE).is_clean();

    e3.sh("sed -i s/TOKEN=.*/TOKEN=typo/ /etc/etcd/etcd.conf; chown root /etc/etcd/pki/peer.key");
    e3.check("--skip peer")
        .finds("drift.files", Fail, &["/etc/etcd/etcd.conf differs"])
        .finds("pki.modes", Fail, &["etcd cannot read"])
        .allowing(MACHINE)
        .only(&["drift.files", "pki.modes"]);
    let process = e3.sh("pidof etcd");
    e3.agent(&format!("apply {}", e3.bundle()))
        .exits(0)
        .says("keeps its old settings until it restarts");
    assert_eq!(e3.sh("pidof etcd"), process);

    lab.write("other/cluster.yaml", file(3));
    lab.joinwright(&["render", "other/cluster.yaml"]).exits(0);
    e3.agent("apply /lab/share/other/out/nodes/e3")
        .exits(1)
        .says("different keys for");
    e3.check("--bundle /lab/share/other/out/nodes/e3 --only etcd").finds(
        "etcd.reachable",
        Fail,
        &["comes from another CA"],
    );

    e3.reinstall();
    e3.apply();
    e3.check("--skip peer")
        .finds(
            "etcd.members",
            Fail,
            &["no longer has that member's data", "etcd join --repair"],
        )
        .allowing(MACHINE)
        .only(&["etcd.members"]);

    e2.cut_power();
    e1.wait_until_it_fails("etcd.leader");
    e1.check("--only etcd.leader")
        .finds("etcd.leader", Fail, &["no leader", "a quorum is 2"]);
}

#[test]
fn lost_and_found_is_judged_as_each_kubeadm_does() {
    let lab = Lab::default();
    let host = lab.boot("cp1", 11);
    host.sh("mkdir -p /var/lib/etcd/lost+found");
    for version in host.sh("ls /lab/programs/kubernetes").lines() {
        let kubeadm = format!("/lab/programs/kubernetes/{version}/kubeadm");
        lab.render(
            &cluster_file(&[("cp1", 11, "roles: control-plane")]).replace(joinwright_tests::KUBERNETES, version),
        );
        let config = format!("{}/files/etc/kubernetes/kubeadm.yaml", host.bundle());
        let preflight = host
            .run(&format!("{kubeadm} init phase preflight --config {config}"))
            .exits(1)
            .says("ip_forward");
        let checked = host.check(&format!("--bundle {} --only join.leftovers", host.bundle()));
        assert_eq!(
            checked.problems().count() == 1,
            preflight.stderr.contains("DirAvailable"),
            "{version}: {checked}{preflight}"
        );
    }
    host.sh("touch /var/lib/etcd/notes");
    host.check("--role control-plane --only join.leftovers")
        .finds("join.leftovers", Fail, &["lost+found, notes"]);
}
