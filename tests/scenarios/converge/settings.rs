//! Three control planes and a worker go through changed settings and a rejected flag, while a client writes.

use joinwright_tests::upgradable::{EtcdMode, UpgradableCluster, previous_cluster_file};
use joinwright_tests::{ApiWriter, Host, Lab};

use crate::common::*;
use crate::edits::{assert_changed_settings_are_in_effect, with_changed_settings};

#[test]
fn with_stacked_etcd() {
    run(EtcdMode::Stacked);
}

#[test]
fn with_systemd_etcd() {
    run(EtcdMode::Systemd);
}

fn run(mode: EtcdMode) {
    let file = previous_cluster_file(mode);
    let lab = Lab::with_cluster_file(&file);
    let cluster = UpgradableCluster::bootstrap(&lab);
    for node in &cluster.nodes {
        assert_agrees_with_bundle(node);
    }
    let writer = ApiWriter::start(&cluster.admin);

    let file = with_changed_settings(&file, mode);
    settings_come_into_effect(&cluster, &file);
    a_rejected_flag_stops_at_the_first_control_plane(&cluster, &file);
    lab.render(&file);
    converge_all_and_verify(&cluster.nodes);
    writer.assert_nothing_failed_or_is_lost();
}

fn settings_come_into_effect(cluster: &UpgradableCluster<'_>, file: &str) {
    let admin = &cluster.admin;
    admin.sh("kubectl label node w1 theirs=1; kubectl taint node w1 theirs:PreferNoSchedule");
    admin.lab.render(file);
    let outputs = converge_all_and_verify(&cluster.nodes);
    assert_changed_settings_are_in_effect(cluster);
    assert_eq!(node_field(admin, "w1", ".metadata.labels.theirs"), "1");
    assert_eq!(node_field(admin, "w1", ".spec.taints[*].key"), "theirs slow");
    assert!(outputs.iter().all(|output| !output.stderr.contains("drain")));

    let start_times = cluster.nodes.each_ref().map(|node| start_time(node, "kubelet"));
    assert_eq!(
        start_times.iter().max(),
        start_times.last(),
        "the worker did not go last"
    );
}

fn start_time(host: &Host<'_>, unit: &str) -> u64 {
    host.sh(&format!(
        "systemctl show --value -p ActiveEnterTimestampMonotonic {unit}"
    ))
    .parse()
    .unwrap()
}

fn a_rejected_flag_stops_at_the_first_control_plane(cluster: &UpgradableCluster<'_>, file: &str) {
    let nodes = &cluster.nodes;
    let manifests = || {
        nodes[..3]
            .iter()
            .map(|node| node.sh("cat /etc/kubernetes/manifests/*"))
            .collect::<Vec<_>>()
    };
    let processes = || nodes.each_ref().map(|node| process_ids(node, "kube-apiserver|kubelet"));
    let manifests_before = manifests();
    let processes_before = processes();

    let bad_file = file
        .replace("event-ttl: 2h", "event-ttl: 2h, no-such-flag: x")
        .replace("4000", "5000");
    cluster.admin.lab.render(&bad_file);
    let outputs: Vec<_> = converge_all(nodes)
        .into_iter()
        .map(|output| {
            output
                .exits(1)
                .prints("unknown flag: --no-such-flag")
                .prints("The step was undone")
        })
        .collect();
    assert_eq!(
        outputs
            .iter()
            .filter(|output| output.stderr.contains("the rollout has stopped"))
            .count(),
        3
    );

    assert_eq!(manifests(), manifests_before);
    assert_eq!(
        processes()
            .iter()
            .zip(&processes_before)
            .filter(|(now, before)| now != before)
            .count(),
        1
    );
    for node in &nodes[..3] {
        node.sh("curl -fsSk https://localhost:6443/readyz");
    }
    cluster
        .admin
        .sh("kubectl -n kube-system get configmap kubeadm-config -o yaml | (! grep no-such-flag)");
}
