//! Tests that a host enrols behind a firewall, and that each host that must not is refused with the cause.

use joinwright_tests::five_nodes::{apply_and_wait_for_service, boot_with_images};
use joinwright_tests::{Host, INCOMPLETE_CLUSTER_CHECKS, Lab, MACHINE_DEPENDENT_CHECKS};

use crate::*;

fn file(more_keys: &str) -> String {
    let keys = "subnet: 10.77.0.0/25, maxNodes: 1, labels: {disk: ssd, node-restriction.kubernetes.io/tier: 'on'}, \
                taints: [tier=web:PreferNoSchedule], kubeletConfiguration: {maxPods: 33}";
    file_with_pool(&[CP1, ("w1", 21, "roles: worker")], &format!("{keys}{more_keys}"))
}

#[test]
fn one_host_enrols_and_the_others_are_refused() {
    let lab = Lab::with_cluster_file(&file(""));
    let cp1 = bootstrap_cp1(&lab, "nftables");

    a_clone_gets_a_name_a_machine_id_and_the_pools_settings(&cp1);
    let other = lab.boot("other", 102);
    assert_refused(&other, POOL_BUNDLE, "the pool web is full: its maxNodes is 1");
    move_to(&other, 21);
    assert_refused(&other, POOL_BUNDLE, "10.77.0.21 is the address of w1");
    move_to(&other, 150);
    other
        .agent(&format!("bootstrap {POOL_BUNDLE} --timeout 1s"))
        .exits(1)
        .prints("no address in 10.77.0.0/25, the subnet of the pool web: it has 10.77.0.150 on eth0");
    move_to(&other, 102);
    a_replaced_credential_is_refused(&cp1, &other);
}

fn move_to(host: &Host<'_>, number: u8) {
    host.sh(&format!(
        "ip -4 address flush dev eth0; ip address add 10.77.0.{number}/24 dev eth0"
    ));
}

fn a_clone_gets_a_name_a_machine_id_and_the_pools_settings(cp1: &Host<'_>) {
    let host = boot_with_images(cp1.lab, "a", 101);
    let shared_id = cp1.sh("cat /etc/machine-id");
    host.sh(&format!(
        "echo {shared_id} >/etc/machine-id; systemctl restart systemd-journald"
    ));
    host.enable_firewall("nftables");
    host.agent(&format!("apply {POOL_BUNDLE}"))
        .exits(2)
        .prints("this host has not enrolled in that pool");
    host.agent(&format!("bootstrap {POOL_BUNDLE} --dry-run"))
        .exits(4)
        .prints("enrol in the pool web");

    let name = join_pool(&host);
    assert_eq!(nodes_with(cp1, "disk=ssd,node-restriction.kubernetes.io/tier=on"), name);
    let fields = "{.spec.taints[?(@.key==\"tier\")].value} {.status.capacity.pods} {.status.nodeInfo.machineID}";
    let new_id = host.sh("cat /etc/machine-id");
    assert_ne!(new_id, shared_id);
    assert_eq!(
        cp1.sh(&format!("kubectl get node {name} -o 'jsonpath={fields}'")),
        format!("web 33 {new_id}")
    );
    // The journal is in a folder that is named after the machine-id.
    host.sh("journalctl -u kubelet -n 1 -q | grep kubelet");

    let keys = |host: &Host<'_>| host.sh("cd /etc/joinwright/agent; echo *.key");
    assert_eq!(keys(&host), "node.key");
    assert_eq!(keys(cp1), "node.key pool-ca.key");
    host.check_when_settled()
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .allowing(INCOMPLETE_CLUSTER_CHECKS)
        .assert_clean();
    bootstrap_in_pool(&host).exits(0).prints("No change");
}

/// The host that has enrolled with the old credential is not affected.
fn a_replaced_credential_is_refused(cp1: &Host<'_>, other: &Host<'_>) {
    let lab = cp1.lab;
    lab.run("cp", &["out/archives/pool-web.tar.gz", "old.tar.gz"]).exits(0);
    lab.render(&file(", credentialVersion: 2"));
    apply_and_wait_for_service(cp1);

    assert_refused(
        other,
        "/lab/share/old.tar.gz",
        "this credential of the pool web has been revoked",
    );
    assert_refused(other, POOL_BUNDLE, "the pool web is full");
    let enrolled = lab.host("a", 101);
    enrolled
        .agent("bootstrap /lab/share/old.tar.gz")
        .exits(0)
        .prints("No change");

    lab.run("cp", &["out/archives/pool-web.tar.gz", "old.tar.gz"]).exits(0);
    lab.render(&file(", credentialVersion: 2, closed: true"));
    apply_and_wait_for_service(cp1);
    assert_refused(other, "/lab/share/old.tar.gz", "has been revoked");
    assert_refused(other, POOL_BUNDLE, "the pool web is closed");
}
