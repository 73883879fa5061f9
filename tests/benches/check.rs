//! Measures a full `joinwright-agent check` of a healthy worker before it joins, and compares it with kubeadm's
//! preflight. It does so with an empty cache of other programs' output, with a full one, with the agent's service
//! running, and then also with firewalld.

use joinwright_tests::{Host, MACHINE_DEPENDENT_CHECKS};

use crate::cluster::{Cluster, KUBEADM_PREFLIGHT};
use crate::cost::{NO_SETUP, median_costs};
use crate::service::wait_for_first_run;

const RUNS: usize = 15;

/// Empties the agent's cache of what kubeadm, the kubelet and containerd print, as a reboot does.
const EMPTY_CACHE: &str = "rm -rf /run/joinwright-agent";

pub fn measure(cluster: &Cluster<'_>) {
    // The spare is a worker that has not joined the cluster.
    let host = cluster.reinstall_spare();
    host.apply();
    compare_with_preflight(host, EMPTY_CACHE, "alone, for the first time since the boot");
    compare_with_preflight(host, NO_SETUP, "alone");

    host.start_service();
    wait_for_first_run(host);
    compare_with_preflight(host, NO_SETUP, "with the service");

    host.enable_firewall("firewalld");
    // Apply again, to open the cluster's ports in the new firewall.
    host.apply();
    compare_with_preflight(host, NO_SETUP, "with the service and firewalld");
}

fn compare_with_preflight(host: &Host<'_>, setup: &str, label: &str) {
    host.check_when_settled()
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_clean();

    let [check, preflight] = median_costs(host, RUNS, setup, ["joinwright-agent check", KUBEADM_PREFLIGHT]);
    let speedup = preflight.seconds / check.seconds;
    let memory_percent = 100.0 * check.megabytes / preflight.megabytes;
    println!("{label}: {speedup:.1} times as fast, in {memory_percent:.0}% of the memory");
    println!("  check: {check}");
    println!("  preflight: {preflight}");
}
