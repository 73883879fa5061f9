//! A power cut at each step of `converge`. The next run has to resume, and is itself cut at the next step.

use joinwright_tests::upgradable::{EtcdMode, UpgradableCluster, previous_cluster_file, upgraded};
use joinwright_tests::{Host, Lab};

use crate::common::{converge_all, converge_all_and_verify};
use crate::edits::{assert_changed_settings_are_in_effect, assert_is_upgraded, with_changed_settings};

#[test]
fn settings_with_stacked_etcd() {
    cut_changes_of_settings(EtcdMode::Stacked);
}

#[test]
fn settings_with_systemd_etcd() {
    cut_changes_of_settings(EtcdMode::Systemd);
}

#[test]
fn upgrade_with_stacked_etcd() {
    cut_upgrade(EtcdMode::Stacked);
}

#[test]
fn upgrade_with_systemd_etcd() {
    cut_upgrade(EtcdMode::Systemd);
}

/// Kills `converge` at each of the fail points in turn, and cuts the host's power.
fn cut_at(host: &Host<'_>, fail_points: &[&str]) {
    for point in fail_points {
        let output = host.run(&format!(
            "JOINWRIGHT_FAIL_AT='{point}' joinwright-agent converge {} --timeout 10m || exit",
            host.bundle()
        ));
        host.reboot();
        eprintln!("{}", output.exits(137));
    }
}

fn cut_changes_of_settings(mode: EtcdMode) {
    let file = previous_cluster_file(mode);
    let lab = Lab::with_cluster_file(&file);
    let cluster = UpgradableCluster::bootstrap(&lab);
    let [cp1, _, _, w1] = &cluster.nodes;

    let file = with_changed_settings(&file, mode).replace("mode: nftables,", "mode: nftables, configSyncPeriod: 20m,");
    lab.render(&file);
    // The number is a change of `apply`.
    match mode {
        EtcdMode::Stacked => cut_at(cp1, &["1", "in ReissueCertificates", "in ReplacePod(Etcd)"]),
        // After a cut in `apply`, the reboot itself would give etcd its new settings.
        EtcdMode::Systemd => cut_at(cp1, &["in RestartEtcd", "in ReissueCertificates"]),
    }
    cut_at(
        cp1,
        &[
            "in ReplacePod(ApiServer)",
            "in RestartKubelet",
            "in ChangeKubeProxy",
            "before UploadSettings",
        ],
    );
    for output in converge_all(&cluster.nodes[..3]) {
        output.exits(0);
    }
    cut_at(w1, &["in RestartKubelet", "before SetLabelsAndTaints"]);
    cluster.admin.set_up_pod_network(&cluster.nodes.each_ref());
    converge_all_and_verify(&cluster.nodes);
    assert_changed_settings_are_in_effect(&cluster);
}

fn cut_upgrade(mode: EtcdMode) {
    let file = with_changed_settings(&previous_cluster_file(mode), mode);
    let lab = Lab::with_cluster_file(&file);
    let cluster = UpgradableCluster::bootstrap(&lab);
    let [cp1, cp2, cp3, w1] = &cluster.nodes;

    lab.render(&upgraded(&file));
    if mode == EtcdMode::Systemd {
        cut_at(cp1, &["in UpgradeEtcd"]);
        for host in [cp1, cp2] {
            // It upgrades its etcd member, and then has to wait for cp3's.
            host.wait_until(&format!(
                "(joinwright-agent converge {} --timeout 1s || true) 2>&1 | grep 'still waiting because etcd goes first'",
                host.bundle()
            ));
        }
    }
    cut_at(
        cp3,
        &[
            "in InstallKubeadm",
            "before UpgradeControlPlane",
            "[upgrade/staticpods]",
            "[upload-config]",
        ],
    );
    // kubeadm moves a manifest away before it moves the new one in.
    cp3.sh("rm /etc/kubernetes/manifests/kube-scheduler.yaml");
    for output in converge_all(&cluster.nodes[..3]) {
        output.exits(0);
    }
    cut_at(
        w1,
        &[
            "in Drain",
            "[upgrade/kubelet-config]",
            "in UpgradeKubelet",
            "before Uncordon",
        ],
    );

    cluster.admin.set_up_pod_network(&cluster.nodes.each_ref());
    converge_all_and_verify(&cluster.nodes);
    assert_is_upgraded(&cluster, mode);
    assert_changed_settings_are_in_effect(&cluster);
    assert_eq!(
        cluster
            .admin
            .sh("kubectl get nodes --field-selector spec.unschedulable=true -o name"),
        ""
    );
}
