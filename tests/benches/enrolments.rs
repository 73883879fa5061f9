//! Measures one control plane while 5,000 simulated hosts enrol in a pool, with a real API server and etcd.
//!
//! Each host asks for an offer, enrols, and checks in. Its Node and its lease are then created, so that the agent has
//! those to read too.

use std::time::Instant;

use joinwright_tests::five_nodes::boot_with_images;
use joinwright_tests::simulated_pool::{Request, SUBNET, SimulatedPool};
use joinwright_tests::{ENDPOINT, Host, Lab, cluster_file};
use serde_json::{Value as Json, json};

use crate::cost::{cpu_seconds, footprint};
use crate::service::{AGENT_UNIT, wait_for_first_run};

const HOSTS: usize = 5000;
const HOSTS_PER_ROW: usize = 1000;
const CONCURRENT_HOSTS: usize = 100;
const CP1: u8 = 11;

pub fn measure() {
    // Without kube-proxy and pod subnets, Kubernetes has less to do for the simulated Nodes.
    let file = cluster_file(&[("cp1", CP1, "roles: control-plane")])
        .replace(ENDPOINT, "10.77.0.11:6443")
        .replace("[addon/coredns]", "[addon]")
        .replace(
            "clusterConfiguration: {",
            "clusterConfiguration: {controllerManager: {extraArgs: {allocate-node-cidrs: 'false'}}, ",
        );
    let lab = Lab::with_cluster_file(&format!(
        "{file}pools: [{{name: crowd, subnet: {SUBNET}, maxNodes: {HOSTS}}}]"
    ));
    let cp1 = boot_with_images(&lab, "cp1", CP1);
    cp1.bootstrap("").exits(0);
    let pool = SimulatedPool::boot(&lab, &[&cp1]);
    wait_for_first_run(&cp1);
    println!("before: {}", footprint(&cp1, AGENT_UNIT));

    let mut enrolled = Vec::new();
    for first in (0..HOSTS).step_by(HOSTS_PER_ROW) {
        let start = Instant::now();
        let cpu_before = cpu_seconds(&cp1, AGENT_UNIT);
        enrolled.extend(enrol(&pool, first..first + HOSTS_PER_ROW));
        println!(
            "hosts {} to {}: {:.1} s, {:.1} s of the agent's CPU",
            first + 1,
            first + HOSTS_PER_ROW,
            start.elapsed().as_secs_f64(),
            cpu_seconds(&cp1, AGENT_UNIT) - cpu_before
        );
    }
    println!("enrolled: {}", footprint(&cp1, AGENT_UNIT));

    create_nodes_and_leases(&cp1);
    let replies = pool.check_in(&enrolled, CP1, CONCURRENT_HOSTS);
    assert!(replies.iter().all(|(status, _)| *status == 200));
    // The agent corrects a wrong size only after it has read every record, Node and lease at least twice.
    cp1.sh(&format!(
        r#"kubectl() {{ command kubectl --kubeconfig /etc/kubernetes/admin.conf -n kube-system "$@"; }}
           kubectl patch configmap joinwright-pool-crowd -p '{{"data": {{"hosts": "1"}}}}'
           until kubectl get configmap joinwright-pool-crowd -o 'jsonpath={{.data.hosts}}' | grep -x {HOSTS}; do
             sleep 2
           done"#
    ));
    println!("checked in, with their Nodes: {}", footprint(&cp1, AGENT_UNIT));
}

/// Enrols the hosts, and returns each with its reply.
fn enrol(pool: &SimulatedPool<'_>, hosts: std::ops::Range<usize>) -> Vec<(usize, String)> {
    let mut replies = Vec::new();
    for route in ["enrolment-offer", "enrol"] {
        let request = |host_index| Request {
            host_index,
            control_plane: CP1,
            route,
        };
        replies = pool.send(&hosts.clone().map(request).collect::<Vec<_>>(), CONCURRENT_HOSTS);
        let refusal = replies.iter().find(|(_, body)| !body.contains("granted"));
        assert_eq!(refusal, None);
    }
    hosts.zip(replies.into_iter().map(|(_, body)| body)).collect()
}

fn create_nodes_and_leases(cp1: &Host<'_>) {
    let kubectl = "kubectl --kubeconfig /etc/kubernetes/admin.conf";
    let names = cp1.sh(&format!(
        "{kubectl} -n kube-system get configmaps -l joinwright/pool \
           -o 'jsonpath={{.items[*].metadata.labels.joinwright/node}}'"
    ));
    let names: Vec<_> = names.split(' ').collect();
    assert_eq!(names.len(), HOSTS);

    for (batch_number, batch) in names.chunks(HOSTS_PER_ROW / 10).enumerate() {
        let mut items = Vec::<Json>::new();
        for name in batch {
            items.push(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}}));
            items.push(json!({
                "apiVersion": "coordination.k8s.io/v1",
                "kind": "Lease",
                "metadata": {"name": name, "namespace": "kube-node-lease"},
                "spec": {"holderIdentity": name, "renewTime": "2030-01-01T00:00:00.000000Z"},
            }));
        }
        let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
        cp1.lab.write(&format!("nodes/{batch_number}.json"), list.to_string());
    }
    cp1.sh(&format!(
        "ls /lab/share/nodes/* | xargs -P 4 -n 1 {kubectl} create --validate=false -f >/dev/null"
    ));
}
