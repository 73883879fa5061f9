//! Clusters on someone else's etcd.

use joinwright_model::report::Status::Pass;
use joinwright_tests::{Host, Lab, MACHINE, at_once, cluster_file, with_token};

/// Starts that etcd, and gives the cluster file of these nodes on it.
fn on_their_etcd(lab: &Lab, nodes: &[(&str, u8, &str)]) -> String {
    lab.write(
        "theirs/cluster.yaml",
        cluster_file(&[("store", 5, "roles: etcd"), ("unused", 99, "roles: control-plane")]),
    );
    lab.joinwright(&["render", "theirs/cluster.yaml"]).exits(0);
    lab.boot("store", 5)
        .sh("joinwright-agent apply /lab/share/theirs/out/nodes/store; systemctl start etcd");

    let (pki, file) = ("theirs/out/nodes/unused/files/etc/joinwright/etcd", cluster_file(nodes));
    let file = Vec::from_iter(file.lines().filter(|line| !line.contains("clusterConfiguration"))).join("\n");
    format!(
        "{file}\netcd: {{mode: external, endpoints: 'https://10.77.0.5:2379', caFile: {pki}/ca.crt, certFile: {pki}/client.crt, keyFile: {pki}/client.key}}"
    )
}

#[test]
fn a_dual_stack_cluster_forms_on_an_external_etcd() {
    let lab = Lab::default();
    let mut file = on_their_etcd(
        &lab,
        &[("cp1", 11, "roles: control-plane"), ("w1", 21, "roles: worker")],
    );
    for number in [11, 21] {
        file = file.replace(
            &format!("10.77.0.{number}"),
            &format!("[10.77.0.{number}, 'fd00:77::{number}']"),
        );
    }
    lab.render(&with_token(&file));
    let (admin, cp1, w1) = (lab.balancer(&[11]), lab.boot("cp1", 11), lab.boot("w1", 21));
    assert!(cp1.apply() && w1.apply());
    cp1.serve();
    w1.serve();
    cp1.found("");
    w1.join("");
    admin.connect_pods(&[&cp1, &w1]);
    admin.assert_pods_talk(&cp1, &w1);
    assert_eq!(
        admin.sh("kubectl get node w1 -o 'jsonpath={.status.addresses[*].address}'"),
        "10.77.0.21 fd00:77::21 w1"
    );
    cp1.check("")
        .allowing(MACHINE)
        .is_clean()
        .finds("kernel.ip-forward", Pass, &["IPv4 and IPv6"])
        .finds("etcd.leader", Pass, &["store"]);
}

#[test]
fn bootstrap_forms_a_cluster_and_never_changes_the_members() {
    let lab = Lab::default();
    let nodes = [
        ("cp1", 11, "roles: control-plane"),
        ("cp2", 12, "roles: control-plane"),
        ("w1", 21, "roles: worker"),
    ];
    lab.render(&on_their_etcd(&lab, &nodes));
    let (admin, hosts) = (
        lab.balancer(&[11, 12]),
        nodes.map(|(name, number, _)| lab.boot(name, number)),
    );
    let join = |host: &Host<'_>| {
        host.import_images();
        host.bootstrap("").exits(0)
    };
    let members = || lab.host("store", 5).sh(&Host::etcdctl(&[5], "member list"));
    let cluster_id = || admin.wait_until("kubectl get namespace kube-system -o 'jsonpath={.metadata.uid}'");
    let first_members = members();
    at_once(&hosts, |host| drop(join(host)));
    let ([cp1, cp2, w1], first_id) = (&hosts, cluster_id());

    // The reinstalled founder joins, since the cluster lives on in that etcd.
    cp1.reinstall();
    join(cp1).says("kubeadm join");
    admin.connect_pods(&hosts.each_ref());
    admin.assert_pods_talk(cp1, w1);
    hosts
        .iter()
        .for_each(|host| drop(host.check_when_settled().allowing(MACHINE).is_clean()));

    cp1.agent("node remove cp2 --yes")
        .exits(0)
        .says("done: delete the Node cp2");
    cp2.agent("reset --yes").exits(0);
    assert_eq!((members(), cluster_id()), (first_members, first_id));
}
