//! Tests Kubernetes clusters on an external etcd, which their cluster file does not manage.
//!
//! A `Lab` simulates hosts on one machine. A host's number is the last byte of its address: 11 is 10.77.0.11.
//! The `""` in calls such as `check("")` means no extra flags.

use joinwright_model::report::Status::Pass;
use joinwright_tests::five_nodes::cluster_id;
use joinwright_tests::{
    CommandOutput, Host, Lab, MACHINE_DEPENDENT_CHECKS, cluster_file, in_parallel, with_bootstrap_token,
    with_external_etcd,
};

/// Starts the external etcd on the host `store`, at 10.77.0.5.
///
/// It is rendered from a separate cluster file in the folder `theirs`, so it has its own CA.
fn start_external_etcd(lab: &Lab) {
    // The control plane `unused` never boots. It is listed so that `render` issues an etcd client certificate.
    let nodes = [("store", 5, "roles: etcd"), ("unused", 99, "roles: control-plane")];
    lab.write("theirs/cluster.yaml", cluster_file(&nodes));
    lab.joinwright(&["render", "theirs/cluster.yaml"]).exits(0);

    let store = lab.boot("store", 5);
    store.sh("joinwright-agent apply /lab/share/theirs/out/nodes/store; systemctl start etcd");
}

/// Returns a cluster file in which these nodes use the etcd of `start_external_etcd`.
///
/// Each node is its name, the last byte of its address, and its other keys in the cluster file.
fn file_with_external_etcd(nodes: &[(&str, u8, &str)]) -> String {
    let pki = "theirs/out/nodes/unused/files/etc/joinwright/etcd";
    with_external_etcd(&cluster_file(nodes), "https://10.77.0.5:2379", pki)
}

#[test]
fn a_dual_stack_cluster_forms_on_an_external_etcd() {
    let lab = Lab::default();
    start_external_etcd(&lab);
    let mut file = file_with_external_etcd(&[("cp1", 11, "roles: control-plane"), ("w1", 21, "roles: worker")]);

    // Give each node an IPv6 address too.
    for number in [11, 21] {
        let ipv4 = format!("10.77.0.{number}");
        file = file.replace(&ipv4, &format!("[{ipv4}, 'fd00:77::{number}']"));
    }
    lab.render(&with_bootstrap_token(&file));

    // The load balancer's host also has the administrator's kubeconfig.
    let admin = lab.boot_load_balancer(&[11]);
    let cp1 = lab.boot("cp1", 11);
    let w1 = lab.boot("w1", 21);
    assert!(cp1.apply().changed, "apply changed nothing on cp1");
    assert!(w1.apply().changed, "apply changed nothing on w1");
    cp1.start_service();
    w1.start_service();

    cp1.kubeadm_init("");
    w1.kubeadm_join("");
    admin.set_up_pod_network(&[&cp1, &w1]);
    admin.assert_pods_talk(&cp1, &w1);

    let addresses = admin.sh("kubectl get node w1 -o 'jsonpath={.status.addresses[*].address}'");
    assert_eq!(addresses, "10.77.0.21 fd00:77::21 w1");
    cp1.check("")
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_clean()
        .assert_finding("kernel.ip-forward", Pass, &["IPv4 and IPv6"])
        .assert_finding("etcd.leader", Pass, &["store"]);
}

#[test]
fn bootstrap_forms_a_cluster_and_never_changes_the_members() {
    let lab = Lab::default();
    let nodes = [
        ("cp1", 11, "roles: control-plane"),
        ("cp2", 12, "roles: control-plane"),
        ("w1", 21, "roles: worker"),
    ];
    start_external_etcd(&lab);
    lab.render(&file_with_external_etcd(&nodes));
    let admin = lab.boot_load_balancer(&[11, 12]);
    let hosts = nodes.map(|(name, number, _)| lab.boot(name, number));
    let [cp1, cp2, w1] = &hosts;

    let members_before = external_etcd_members(&lab);
    in_parallel(&hosts, import_images_and_bootstrap);
    let id_before = cluster_id(&admin);

    // cp1 ran `kubeadm init`. After a reinstall it must join, because the cluster still exists in the external etcd.
    cp1.reinstall();
    import_images_and_bootstrap(cp1).prints("kubeadm join");
    admin.set_up_pod_network(&hosts.each_ref());
    admin.assert_pods_talk(cp1, w1);
    for host in &hosts {
        host.check_when_settled()
            .allowing(MACHINE_DEPENDENT_CHECKS)
            .assert_clean();
    }

    // Removing a control plane changes neither etcd's members nor the cluster's identity.
    cp1.agent("node remove cp2 --yes")
        .exits(0)
        .prints("done: delete the Node cp2");
    cp2.agent("reset --yes").exits(0);
    assert_eq!(external_etcd_members(&lab), members_before);
    assert_eq!(cluster_id(&admin), id_before);
}

fn import_images_and_bootstrap(host: &Host<'_>) -> CommandOutput {
    host.import_images();
    host.bootstrap("").exits(0)
}

fn external_etcd_members(lab: &Lab) -> String {
    lab.host("store", 5).sh(&Host::etcdctl_command(&[5], "member list"))
}
