//! Three control planes and a worker go from Kubernetes 1.33 to 1.34, while a client writes.

use joinwright_tests::upgradable::{
    EtcdMode, PREVIOUS_KUBERNETES_VERSION, UpgradableCluster, previous_cluster_file, upgraded,
};
use joinwright_tests::{ApiWriter, Lab};

use crate::common::*;
use crate::edits::{assert_changed_settings_are_in_effect, assert_is_upgraded, with_changed_settings};

#[test]
fn with_stacked_etcd() {
    run(EtcdMode::Stacked);
}

#[test]
fn with_systemd_etcd() {
    run(EtcdMode::Systemd);
}

fn run(mode: EtcdMode) {
    let file = with_changed_settings(&previous_cluster_file(mode), mode);
    let lab = Lab::with_cluster_file(&file);
    let cluster = UpgradableCluster::bootstrap(&lab);
    let writer = ApiWriter::start(&cluster.admin);

    a_removed_feature_gate_stops_the_upgrade_before_it_begins(&cluster, &file);
    the_cluster_is_upgraded(&cluster, &upgraded(&file), mode);
    writer.assert_nothing_failed_or_is_lost();
}

/// Kubernetes 1.34 has dropped this gate.
fn a_removed_feature_gate_stops_the_upgrade_before_it_begins(cluster: &UpgradableCluster<'_>, file: &str) {
    let api_servers = || {
        cluster
            .nodes
            .each_ref()
            .map(|node| process_ids(node, "kube-apiserver|etcd"))
    };
    let before = api_servers();
    let gate = "scheduler: {extraArgs: {feature-gates: PodDisruptionConditions=true}}";
    cluster
        .admin
        .lab
        .render(&with_cluster_configuration(&upgraded(file), gate));
    for output in converge_all(&cluster.nodes) {
        output
            .exits(1)
            .prints("unrecognized feature gate: PodDisruptionConditions");
    }
    assert_eq!(api_servers(), before);

    // Giving up the upgrade takes the new kubeadm away again.
    cluster.admin.lab.render(file);
    for output in converge_all(&cluster.nodes) {
        output.exits(0);
    }
    for node in &cluster.nodes {
        node.sh(&format!("kubeadm version | grep {PREVIOUS_KUBERNETES_VERSION}"));
    }
    assert_eq!(api_servers(), before);
}

fn the_cluster_is_upgraded(cluster: &UpgradableCluster<'_>, file: &str, mode: EtcdMode) {
    let admin = &cluster.admin;
    admin.sh("kubectl cordon cp3
              kubectl create deployment app --image registry.k8s.io/pause:3.10.1 --replicas 0
              kubectl patch deployment app -p '{\"spec\": {\"template\": {\"spec\": {\"terminationGracePeriodSeconds\": 0,
                \"volumes\": [{\"name\": \"scratch\", \"emptyDir\": {}}]}}}}'
              kubectl scale deployment app --replicas 1
              kubectl rollout status deployment app
              kubectl create poddisruptionbudget app --selector app=app --min-available 1");
    let app_pod = "kubectl get pods -l app=app -o name | grep -x 'pod/[^ ]*' | xargs | grep -v ' '";
    let pod_before = admin.wait_until(app_pod);
    admin
        .lab
        .render(&format!("{file}converge: {{deleteEmptyDirData: true}}\n"));

    let (control_planes, [w1]) = cluster.nodes.split_at(3) else {
        unreachable!()
    };
    w1.converge("--dry-run")
        .exits(4)
        .prints("upgrade the kubelet to 1.34.3")
        .prints("drained")
        // The control planes do not have the new bundle yet.
        .prints("would delete the emptyDir volumes of default/app-");
    std::thread::scope(|scope| {
        let worker = scope.spawn(|| w1.converge("--timeout 15m"));
        for output in converge_all(control_planes) {
            output.exits(0);
        }
        // The budget holds up the drain until it is lifted.
        w1.wait_until("journalctl -t joinwright-agent | grep 'disruption budget'");
        assert_eq!(admin.wait_until(app_pod), pod_before);
        admin.sh("kubectl delete poddisruptionbudget app");
        eprintln!("{}", worker.join().unwrap().exits(0));
    });

    assert_is_upgraded(cluster, mode);
    assert_changed_settings_are_in_effect(cluster);
    assert_ne!(admin.wait_until(app_pod), pod_before);
    assert_eq!(
        admin.sh("kubectl get nodes --field-selector spec.unschedulable=true -o name"),
        "node/cp3"
    );
    let snapshots = control_planes
        .iter()
        .map(|node| node.sh("find /var/lib/joinwright -name 'before-upgrade-*.db'"));
    assert_ne!(snapshots.collect::<String>(), "");
    for node in &cluster.nodes {
        assert_agrees_with_bundle(node);
    }
}
