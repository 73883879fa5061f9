//! Tests the removal of silent Nodes, in a dual-stack cluster.

use joinwright_model::report::Status::{Fail, Warn};
use joinwright_tests::five_nodes::boot_with_images;
use joinwright_tests::{Lab, in_parallel};

use crate::*;

const WORKERS: &str = "node-role.kubernetes.io/worker";

#[test]
fn a_silent_node_is_removed_but_not_during_a_partition() {
    let pool =
        "subnet: [10.77.0.0/24, 'fd00:77::/64'], removeSilentAfter: 1m, labels: {node-role.kubernetes.io/web: ''}";
    let file = file_with_pool(&[CP1, ("w1", 21, "roles: worker")], pool)
        .replace(
            "nodeSubnets: [10.77.0.0/24]",
            "nodeSubnets: [10.77.0.0/24, 'fd00:77::/64']",
        )
        .replace("address: 10.77.0.11", "address: [10.77.0.11, 'fd00:77::11']")
        .replace("address: 10.77.0.21", "address: [10.77.0.21, 'fd00:77::21']");
    let lab = Lab::with_cluster_file(&file);
    let cp1 = bootstrap_cp1(&lab, "nftables");

    let w1 = boot_with_images(&lab, "w1", 21);
    w1.bootstrap("").exits(0);
    w1.cut_power();
    let hosts = [("a", 101), ("b", 102)].map(|(name, number)| boot_with_images(&lab, name, number));
    let names = in_parallel(&hosts, |host| {
        host.enable_firewall("nftables");
        join_pool(host)
    });
    let addresses = "{.status.addresses[?(@.type==\"InternalIP\")].address}";
    assert_eq!(
        cp1.sh(&format!("kubectl get node {} -o 'jsonpath={addresses}'", names[0])),
        "10.77.0.101 fd00:77::101"
    );

    // Both are cut off for longer than the pool allows.
    let all_workers = nodes_with(&cp1, WORKERS);
    lab.on_switch("ip link set v-a nomaster; ip link set v-b nomaster");
    cp1.wait_until("journalctl -u joinwright-agent | grep 'because 2 of the 2 Nodes of the pool web are silent'");
    assert_eq!(nodes_with(&cp1, WORKERS), all_workers);
    cp1.check("--only cluster.nodes").assert_finding(
        "cluster.nodes",
        Warn,
        &["2 Nodes of 2 in the pool web are not Ready"],
    );

    // One comes back, so the other is removed. The listed node has been silent for longest, and stays.
    lab.on_switch("ip link set v-a master br0");
    cp1.wait_until(&format!(
        "journalctl -u joinwright-agent | grep 'removed the silent node {}'",
        names[1]
    ));
    assert_eq!(nodes_with(&cp1, WORKERS), format!("w1 {}", names[0]));
    assert_eq!(stored_size(&cp1, "web"), "1");

    // The removed host starts again. It says what is wrong, and gets its name and its labels back.
    let removed = &hosts[1];
    removed.reboot();
    removed.check("--only identity.enrolment").assert_finding(
        "identity.enrolment",
        Fail,
        &["is not enrolled in its pool"],
    );
    assert_eq!(join_pool(removed), names[1]);
    assert!(nodes_with(&cp1, "node-role.kubernetes.io/web").contains(&names[1]));
    assert_eq!(stored_size(&cp1, "web"), "2");

    // A size that an interrupted enrolment has left too high is corrected.
    cp1.sh(r#"kubectl -n kube-system patch configmap joinwright-pool-web -p '{"data": {"hosts": "3"}}'"#);
    cp1.wait_until("kubectl -n kube-system get configmap joinwright-pool-web -o 'jsonpath={.data.hosts}' | grep -x 2");
}
