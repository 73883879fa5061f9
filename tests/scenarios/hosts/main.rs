//! Scenarios that need hosts, and no Kubernetes cluster.

mod alerts;
mod apply;
mod firewall_bans;
mod firewall_edits;
mod firewall_managers;
mod firewall_rules;
mod idle_connections;
mod peer_guards;
mod peer_identity;
mod peer_paths;
mod rendered;
mod sysctl;
mod transaction;
mod undo_logs;

use joinwright_tests::{Host, Lab, cluster_file};

/// cp1 at .11, which runs etcd too, and w1 at .21.
fn two_nodes() -> String {
    cluster_file(&[("cp1", 11, "roles: [control-plane, etcd]"), ("w1", 21, "roles: worker")])
}

fn lab() -> Lab {
    Lab::rendering(&two_nodes())
}

/// Both of `two_nodes`, applied, with their services running and known to each other.
fn serving(lab: &Lab) -> [Host<'_>; 2] {
    let hosts = [lab.boot("cp1", 11), lab.boot("w1", 21)];
    for host in &hosts {
        host.apply();
        host.serve();
    }
    hosts[1].check("--only peer --wait 60s").is_clean();
    hosts
}
