//! Tests that three control planes keep a pool's cap, and give no name twice, when many hosts enrol at once.

use std::collections::BTreeSet;

use joinwright_tests::five_nodes::boot_with_images;
use joinwright_tests::simulated_pool::{Request, SUBNET, SimulatedPool};
use joinwright_tests::{Host, Lab, cluster_file, in_parallel};

use crate::stored_size;

const MAX_NODES: usize = 100;
const CONTROL_PLANES: [u8; 3] = [11, 12, 13];

#[test]
fn a_hundred_hosts_get_a_hundred_names_and_no_more_than_the_cap_get_in() {
    let nodes = [("cp1", 11), ("cp2", 12), ("cp3", 13)].map(|(name, number)| (name, number, "roles: control-plane"));
    let pools = format!("pools: [{{name: crowd, subnet: {SUBNET}, maxNodes: {MAX_NODES}}}]");
    let lab = Lab::with_cluster_file(&(cluster_file(&nodes) + &pools));
    let admin = lab.boot_load_balancer(&CONTROL_PLANES);
    let control_planes = nodes.map(|(name, number, _)| boot_with_images(&lab, name, number));
    in_parallel(&control_planes, |host| host.bootstrap("").exits(0));
    let pool = SimulatedPool::boot(&lab, &control_planes.each_ref());

    // Exactly as many hosts as the pool takes: none is turned away.
    let enrolled = enrol_at_once(&pool, 0..MAX_NODES, 0);
    assert_eq!(enrolled.len(), MAX_NODES);
    let names = recorded_names(&admin);
    assert_eq!(names.len(), MAX_NODES);
    assert_eq!(names_in_certificates(&pool, &enrolled), names);

    // The same hosts ask other control planes, together with 30 more. They keep their names, and the others are refused.
    let enrolled_again = enrol_at_once(&pool, 0..MAX_NODES + 30, 1);
    assert_eq!(names_in_certificates(&pool, &enrolled_again), names);

    // With ten places free, a hundred new hosts race for them.
    for name in names.iter().take(10) {
        control_planes[0].agent(&format!("node remove {name} --yes")).exits(0);
    }
    assert_eq!(enrol_at_once(&pool, 1000..1100, 0).len(), 10);
    assert_eq!(recorded_names(&admin).len(), MAX_NODES);
    assert_eq!(stored_size(&admin, "crowd"), MAX_NODES.to_string());
}

/// Has each host ask one of the control planes, and returns the hosts that are granted, with their replies.
fn enrol_at_once(pool: &SimulatedPool<'_>, hosts: std::ops::Range<usize>, rotation: usize) -> Vec<(usize, String)> {
    let request = |host_index| Request {
        host_index,
        control_plane: CONTROL_PLANES[(host_index + rotation) % CONTROL_PLANES.len()],
        route: "enrol",
    };
    let requests: Vec<_> = hosts.clone().map(request).collect();

    let mut granted = Vec::new();
    for (host_index, (status, body)) in hosts.zip(pool.send(&requests, requests.len())) {
        if status == 200 {
            granted.push((host_index, body));
        } else {
            assert!(
                status == 403 && body.contains("the pool crowd is full"),
                "{status} {body}"
            );
        }
    }
    granted
}

fn recorded_names(admin: &Host<'_>) -> BTreeSet<String> {
    let names = admin.sh(
        "kubectl -n kube-system get configmaps -l joinwright/pool -o 'jsonpath={.items[*].metadata.labels.joinwright/node}'",
    );
    names.split(' ').map(str::to_owned).collect()
}

/// Returns the names in the certificates that were issued. Asserts that a control plane accepts each of those.
fn names_in_certificates(pool: &SimulatedPool<'_>, enrolled: &[(usize, String)]) -> BTreeSet<String> {
    let replies = pool.check_in(enrolled, CONTROL_PLANES[0], 32);
    assert!(replies.iter().all(|(status, _)| *status == 200), "{replies:?}");

    let indexes = joinwright_model::join(enrolled.iter().map(|(host_index, _)| host_index), " ");
    let subjects = pool.host.sh(&format!(
        "for index in {indexes}; do openssl x509 -noout -subject -in /lab/share/certificates/$index; done"
    ));
    let names: BTreeSet<_> = subjects.lines().map(|line| line.replace("subject=CN=", "")).collect();
    assert_eq!(names.len(), enrolled.len());
    names
}
