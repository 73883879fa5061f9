//! Tests the agent on lab hosts that form no Kubernetes cluster.
//!
//! The lab is a set of Linux hosts that is simulated on one machine: see docs/testing.md. `lab.boot("cp1", 11)` boots a
//! host at 10.77.0.11. A bundle is the set of files that `joinwright render` makes for one node.

mod alerts;
mod apply;
mod calico;
mod firewall_bans;
mod firewall_common;
mod firewall_containers;
mod firewall_edits;
mod firewall_managers;
mod firewall_rules;
mod firewalld_versions;
mod idle_connections;
mod network_managers;
mod node_ports;
mod peer_guards;
mod peer_identity;
mod peer_paths;
mod rendered;
mod slow_programs;
mod stock_containerd;
mod sysctl;
mod transaction;
mod undo_logs;
mod virtual_ip;

use joinwright_tests::{Host, Lab, cluster_file};

/// The agent's exit code when `--dry-run` finds something to change.
const CHANGES_FOUND: i32 = 4;

/// Returns a cluster file with the control plane cp1 at 10.77.0.11, which also runs etcd, and the worker w1 at
/// 10.77.0.21.
fn two_node_cluster_file() -> String {
    cluster_file(&[("cp1", 11, "roles: [control-plane, etcd]"), ("w1", 21, "roles: worker")])
}

/// Makes a lab in which the bundles of cp1 and w1 are rendered. No host is booted yet.
fn two_node_lab() -> Lab {
    Lab::with_cluster_file(&two_node_cluster_file())
}

/// Boots cp1 and w1, applies their bundles and starts their agents. Returns once w1's checks of the network
/// between the two (the `peer` checks) pass.
fn boot_with_agents(lab: &Lab) -> [Host<'_>; 2] {
    let cp1 = lab.boot("cp1", 11);
    let w1 = lab.boot("w1", 21);
    for host in [&cp1, &w1] {
        host.apply();
        host.start_service();
    }

    w1.check("--only peer --wait 60s").assert_clean();
    [cp1, w1]
}

/// Runs the agent's `command` so that it kills itself after `step` changes. Asserts that it died of SIGKILL (exit code
/// 137).
#[track_caller]
fn kill_at_step(host: &Host<'_>, command: &str, step: usize) {
    let killed = host.run(&format!(
        "JOINWRIGHT_FAIL_AT={step} joinwright-agent {command} || echo $?"
    ));
    assert!(killed.stdout.ends_with("137\n"), "{killed}");
}
