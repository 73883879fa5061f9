//! `node remove` and `reset`.

use joinwright_tests::Writer;

use crate::formation::*;

#[test]
fn a_live_control_plane_is_drained_removed_and_reset_and_comes_back() {
    let cluster = cluster();
    let (admin, [cp1, _, cp3, w1, _]) = (&cluster.admin, &cluster.hosts);
    w1.agent("node remove cp3 --yes").exits(1).says("not a control plane");
    cp1.agent("node remove cp1 --yes").exits(1).says("cp1 is this host");
    cp1.agent("node remove cp9 --yes")
        .exits(2)
        .says("no Node and no etcd member");

    let spec = r#"{"spec": {"nodeName": "cp3", "terminationGracePeriodSeconds": 0}}"#;
    admin.sh(&format!(
        "kubectl run guarded --image registry.k8s.io/pause:3.10.1 --overrides '{spec}'
         kubectl create poddisruptionbudget guarded --selector run=guarded --min-available 1"
    ));
    admin.wait_until("kubectl wait --for=condition=Ready pod/guarded");
    cp1.agent("node remove cp3 --dry-run")
        .exits(4)
        .says("evict 1 pod")
        .says("remove cp3 (")
        .says("default/guarded");
    cp1.agent("node remove cp3 --yes --timeout 0")
        .exits(3)
        .says("disruption budget");
    admin.sh("kubectl get pod guarded; kubectl delete poddisruptionbudget guarded");

    let writer = Writer::start(cp1, &[11, 12]);
    cp1.agent("node remove cp3 --yes")
        .exits(0)
        .says("done: delete the Node cp3");
    // The removed member takes a moment to end, and its kubelet starts it again.
    cp1.wait_until("joinwright-agent etcd status | grep '2 of 2 voters'");
    cp1.agent("node remove cp3").exits(0).says("No change");
    cp3.agent("reset --yes").exits(0).says("delete the interfaces");
    cp3.sh("ls /var/lib/etcd.aside-*/member/wal");
    cp3.run("ip link show flannel.1").exits(1).says("does not exist");
    cp3.bootstrap("").exits(0);
    writer.assert_nothing_is_lost();
    admin.connect_pods(&cluster.hosts.each_ref());
}
