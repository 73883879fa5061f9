//! Tests `node remove` and `reset` on a running cluster.
//!
//! The exit codes are 1 for a refusal, 2 for bad input, 3 for a timeout, and 4 for a dry run that found changes.

use joinwright_tests::{EtcdWriter, Host};

use crate::shared_cluster::Cluster;

#[test]
fn a_live_control_plane_is_drained_removed_and_reset_and_comes_back() {
    let cluster = Cluster::lock();
    let admin = &cluster.admin;
    let [cp1, _, cp3, w1, _] = &cluster.hosts;
    the_wrong_host_or_name_is_refused(cp1, w1);
    a_disruption_budget_stops_the_drain(admin, cp1);

    // A client keeps writing to the members on cp1 and cp2, whose addresses end in 11 and 12.
    let writer = EtcdWriter::start(cp1, &[11, 12]);
    remove_cp3(cp1);
    reset_removed_host(cp3);
    cp3.bootstrap("").exits(0);
    writer.assert_nothing_is_lost();

    // The other tests need the pod network, which `reset` removed from cp3.
    admin.set_up_pod_network(&cluster.hosts.each_ref());
}

/// `node remove` has to run on a control plane, and to name another node that exists.
fn the_wrong_host_or_name_is_refused(cp1: &Host<'_>, w1: &Host<'_>) {
    w1.agent("node remove cp3 --yes").exits(1).prints("not a control plane");
    cp1.agent("node remove cp1 --yes").exits(1).prints("cp1 is this host");
    cp1.agent("node remove cp9 --yes")
        .exits(2)
        .prints("no Node and no etcd member");
}

/// cp3 runs a pod that may not be evicted. The dry run lists the pod. The real run times out, and the pod stays.
fn a_disruption_budget_stops_the_drain(admin: &Host<'_>, cp1: &Host<'_>) {
    let overrides = r#"{"spec": {"nodeName": "cp3", "terminationGracePeriodSeconds": 0}}"#;
    admin.sh(&format!(
        "kubectl run guarded --image registry.k8s.io/pause:3.10.1 --overrides '{overrides}'
         kubectl create poddisruptionbudget guarded --selector run=guarded --min-available 1"
    ));
    admin.wait_until("kubectl wait --for=condition=Ready pod/guarded");

    cp1.agent("node remove cp3 --dry-run")
        .exits(4)
        .prints("evict 1 pod")
        .prints("remove cp3 (")
        .prints("default/guarded");
    cp1.agent("node remove cp3 --yes --timeout 0")
        .exits(3)
        .prints("disruption budget");

    admin.sh("kubectl get pod guarded
              kubectl delete poddisruptionbudget guarded");
}

/// Removes cp3's Node and etcd member. A second run finds nothing left to do.
fn remove_cp3(cp1: &Host<'_>) {
    cp1.agent("node remove cp3 --yes")
        .exits(0)
        .prints("done: delete the Node cp3");

    // Wait for etcd to settle: the removed member takes a moment to exit, and cp3's kubelet then restarts it.
    cp1.wait_until("joinwright-agent etcd status | grep '2 of 2 voters'");
    cp1.agent("node remove cp3").exits(0).prints("No change");
}

/// `reset` moves etcd's data aside, and deletes the pod network's interfaces.
fn reset_removed_host(host: &Host<'_>) {
    host.agent("reset --yes").exits(0).prints("delete the interfaces");
    host.sh("ls /var/lib/etcd.aside-*/member/wal");
    host.run("ip link show flannel.1").exits(1).prints("does not exist");
}
