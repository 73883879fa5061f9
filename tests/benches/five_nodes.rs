//! Measures the time from five prepared hosts to a cluster of three control planes and two workers. It compares
//! `joinwright-agent bootstrap` with a script that runs the same kubeadm commands in upstream's order.

use std::time::Instant;

use joinwright_tests::five_nodes::{STACKED, boot_five_nodes, five_node_cluster_file};
use joinwright_tests::{Host, Lab, in_parallel, with_bootstrap_token};

use crate::cluster::{KUBEADM_INIT, KUBEADM_JOIN};
use crate::cost::median;

const RUNS: usize = 3;

/// Four static pods on each control plane, and kube-proxy on each node.
const SYSTEM_PODS: usize = 3 * 4 + 5;

/// How long a cluster took, from the start of the first command.
struct Times {
    commands_ended: f64,
    pods_ready: f64,
}

pub fn measure() {
    let mut by_bootstrap = Vec::new();
    let mut by_script = Vec::new();
    for _ in 0..RUNS {
        by_bootstrap.push(time_new_cluster(run_bootstrap));
        by_script.push(time_new_cluster(run_kubeadm));
    }

    for (label, runs) in [("bootstrap", by_bootstrap), ("kubeadm, from a script", by_script)] {
        let pods_ready: Vec<_> = runs.iter().map(|times| times.pods_ready).collect();
        println!(
            "{label}: all system pods are ready after {:.1} s, the median of {pods_ready:.1?}",
            median(pods_ready.iter().copied())
        );
        let commands_ended = median(runs.iter().map(|times| times.commands_ended));
        println!("  the commands end after {commands_ended:.1} s");
    }
}

/// Prepares five new hosts, which is not timed, and has `set_up` make a cluster of them.
fn time_new_cluster(set_up: fn(&[Host<'_>; 5])) -> Times {
    let lab = Lab::with_cluster_file(&with_bootstrap_token(&five_node_cluster_file(STACKED, &[])));
    let admin = lab.boot_load_balancer(&[11, 12, 13]);
    let hosts = boot_five_nodes(&lab);
    in_parallel(&hosts, Host::apply);

    let start = Instant::now();
    set_up(&hosts);
    let commands_ended = start.elapsed().as_secs_f64();
    admin.wait_until(&format!(
        "kubectl -n kube-system get pods --no-headers | grep -c '1/1 *Running' | grep -x {SYSTEM_PODS}"
    ));
    Times {
        commands_ended,
        pods_ready: start.elapsed().as_secs_f64(),
    }
}

fn run_bootstrap(hosts: &[Host<'_>; 5]) {
    in_parallel(hosts, |host| host.bootstrap("").exits(0));
}

fn run_kubeadm(hosts: &[Host<'_>; 5]) {
    let [cp1, cp2, cp3, workers @ ..] = hosts;
    cp1.sh(KUBEADM_INIT);
    cp2.sh(KUBEADM_JOIN);
    cp3.sh(KUBEADM_JOIN);
    in_parallel(workers, |worker| worker.sh(KUBEADM_JOIN));
}
