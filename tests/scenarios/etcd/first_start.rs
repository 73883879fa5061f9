//! Tests the first start of an etcd cluster, and the mistakes that are common around it.

use joinwright_model::report::Status::{Fail, Pass, Skip, Warn};
use joinwright_tests::{Host, KUBERNETES_VERSION, Lab, MACHINE_DEPENDENT_CHECKS, cluster_file};

use crate::setup::*;

#[test]
fn etcd_3_4_starts_with_special_characters_in_its_settings_and_survives_a_reboot() {
    // These characters mean something in a systemd unit or an environment file.
    let special = r#"a "b" $HOME %n 'c' \ #d"#;
    let token = serde_json::json!(format!("{special}\nnext"));
    let data_dir = serde_json::json!(format!("/srv/{special}"));
    let lab = Lab::with_cluster_file(&format!(
        "{}etcd: {{version: 3.4, token: {token}, dataDir: {data_dir}}}",
        cluster_file_with_etcd_members(3)
    ));

    let [e1, e2, e3] = [1, 2, 3].map(|number| install_member(&lab, number, ETCD_3_4));
    e1.check("--skip peer")
        .assert_finding("etcd.reachable", Skip, &["not been started"])
        .assert_finding("kernel.swap", Skip, &["no kubelet"])
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_clean();
    assert_eq!(e1.sh("systemd-analyze verify etcd.service 2>&1"), "");

    start_etcd(&[&e1, &e2, &e3]);
    assert_eq!(e1.sh("ls -d /srv/*/member"), format!("/srv/{special}/member"));

    // The cluster id is derived from the token, so a matching id shows that etcd was given the token unchanged.
    // node.json is the installed description of this node, and `foundingId` is the cluster id that `render` expects.
    e1.reboot();
    let expected_cluster_id = e1.sh("grep foundingId /var/lib/joinwright/node.json | cut -d'\"' -f4");
    e1.check_when_settled_with("--skip peer")
        .assert_finding("etcd.cluster-id", Pass, &[&expected_cluster_id])
        .assert_finding("etcd.version", Warn, &["runs 3.4"])
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_only_problems(&["etcd.version"]);
}

#[test]
fn each_way_in_which_a_member_goes_wrong_is_named() {
    let lab = Lab::with_cluster_file(&cluster_file_with_etcd_members(3));
    let [e1, e2, e3] = [1, 2, 3].map(|number| install_member(&lab, number, CURRENT_ETCD));
    // Imitate Debian's package, which starts an etcd with default settings when it is installed.
    e3.sh("systemd-run --unit packaged -p Type=notify -p User=etcd etcd --data-dir /var/lib/etcd-data");
    start_etcd(&[&e1, &e2]);

    data_of_another_cluster_is_named(&e3, &e1);
    edited_files_are_named_and_fixed_without_a_restart(&e3);
    a_bundle_with_another_ca_is_refused(&lab, &e3);
    lost_data_is_named(&e3);

    // With e3 empty and e2 off, e1 is alone.
    e2.cut_power();
    e1.wait_until_check_fails("etcd.leader");
    e1.check("--only etcd.leader")
        .assert_finding("etcd.leader", Fail, &["no leader", "a quorum is 2"]);
}

/// e3 has the data of Debian's default etcd. The checks and `apply` report that, until the data is moved aside.
fn data_of_another_cluster_is_named(e3: &Host<'_>, healthy: &Host<'_>) {
    e3.check("--only join")
        .assert_finding("join.ports-free", Fail, &["etcd (process", "127.0.0.1:2379"])
        .assert_finding("join.leftovers", Fail, &["belongs to another etcd cluster"]);

    // Without node.json, which the earlier `apply` installed, the agent takes e3 for a new host.
    e3.sh("systemctl stop packaged; rm /var/lib/joinwright/node.json");
    e3.agent(&format!("apply {}", e3.bundle()))
        .exits(1)
        .prints("holds the data of another etcd cluster");

    // With `--force`, etcd starts on the wrong data, and another member reports that.
    e3.agent(&format!("apply {} --force", e3.bundle())).exits(0);
    start_etcd(&[e3]);
    // cdf818194e3a8c32 is the cluster id of every etcd that starts with default settings.
    let evidence = "10.77.0.3:2379 is in cluster cdf818194e3a8c32";
    healthy
        .check("--skip peer")
        .assert_finding("etcd.cluster-id", Fail, &[evidence])
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_only_problems(&["etcd.cluster-id"]);

    // With an empty data directory, e3 starts as a member of the right cluster.
    e3.sh("systemctl stop etcd; mv /var/lib/etcd-data /var/lib/aside");
    e3.apply();
    start_etcd(&[e3]);
    healthy
        .check_when_settled_with("--skip peer")
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_clean();
}

/// Edits etcd.conf and the owner of a key. `apply` must fix the files and leave etcd running.
fn edited_files_are_named_and_fixed_without_a_restart(host: &Host<'_>) {
    host.sh("sed -i s/TOKEN=.*/TOKEN=typo/ /etc/etcd/etcd.conf; chown root /etc/etcd/pki/peer.key");
    // A file that is written in etcd's first second counts as read.
    host.wait_until(
        "touch /etc/etcd/etcd.conf
         joinwright-agent check --only drift.services | grep 'etcd.conf has been written since etcd started'",
    );
    host.check("--skip peer")
        .assert_finding("drift.files", Fail, &["/etc/etcd/etcd.conf differs"])
        .assert_finding("pki.modes", Fail, &["etcd cannot read"])
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_only_problems(&["drift.files", "drift.services", "pki.modes"]);

    let pid_before = host.sh("pidof etcd");
    host.agent(&format!("apply {}", host.bundle()))
        .exits(0)
        .prints("keeps its old settings until it restarts");
    assert_eq!(host.sh("pidof etcd"), pid_before);
}

/// Renders the same cluster file in another folder, which creates new CAs, and tries that render's files on e3.
fn a_bundle_with_another_ca_is_refused(lab: &Lab, e3: &Host<'_>) {
    lab.write("other/cluster.yaml", cluster_file_with_etcd_members(3));
    lab.joinwright(&["render", "other/cluster.yaml"]).exits(0);

    let bundle = "/lab/share/other/out/nodes/e3";
    e3.agent(&format!("apply {bundle}"))
        .exits(1)
        .prints("different keys for");
    e3.check(&format!("--bundle {bundle} --only etcd")).assert_finding(
        "etcd.reachable",
        Fail,
        &["comes from another CA"],
    );
}

/// Wipes and reinstalls a host that is still in etcd's member list. The checks must report the lost data.
fn lost_data_is_named(host: &Host<'_>) {
    host.reinstall();
    host.apply();

    let advice = "etcd join --repair";
    host.check("--skip peer")
        .assert_finding("etcd.members", Fail, &["no longer has that member's data", advice])
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_only_problems(&["etcd.members"]);
}

#[test]
fn lost_and_found_in_the_data_directory_fails_only_if_that_version_of_kubeadm_refuses_it() {
    let lab = Lab::default();
    let last_octet = 11;
    let host = lab.boot("cp1", last_octet);
    host.sh("mkdir -p /var/lib/etcd/lost+found");
    let file = cluster_file(&[("cp1", last_octet, "roles: control-plane")]);
    let bundle = host.bundle();

    for version in host.sh("ls /lab/programs/kubernetes").lines() {
        lab.render(&file.replace(KUBERNETES_VERSION, version));

        // The host is not prepared, so kubeadm always complains about ip_forward. This proves that its preflight ran.
        let kubeadm = format!("/lab/programs/kubernetes/{version}/kubeadm");
        let config = format!("{bundle}/files/etc/kubernetes/kubeadm.yaml");
        let preflight = host
            .run(&format!("{kubeadm} init phase preflight --config {config}"))
            .exits(1)
            .prints("ip_forward");
        let checked = host.check(&format!("--bundle {bundle} --only join.leftovers"));

        let agent_refuses = checked.problems().count() == 1;
        let kubeadm_refuses = preflight.stderr.contains("DirAvailable");
        assert_eq!(agent_refuses, kubeadm_refuses, "{version}: {checked}{preflight}");
    }

    // Any other file is a leftover.
    host.sh("touch /var/lib/etcd/notes");
    host.check("--role control-plane --only join.leftovers").assert_finding(
        "join.leftovers",
        Fail,
        &["lost+found, notes"],
    );
}
