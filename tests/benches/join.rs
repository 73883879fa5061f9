//! Measures how long `joinwright-agent bootstrap` and `kubeadm join` take, from their start until the worker's Node is
//! registered.

use joinwright_tests::Host;

use crate::cluster::{Cluster, KUBEADM_JOIN};
use crate::cost::{median, parse_numbers};

const RUNS: usize = 5;

/// A script that prints the time at which the Node of the spare worker, s1, appears.
///
/// It watches that Node, and `read` returns at the first byte of the first event. `kill` then ends the watch.
const PRINT_TIME_OF_REGISTRATION: &str =
    "read -rn1 < <(exec kubectl get --raw '/api/v1/nodes?watch=1&fieldSelector=metadata.name=s1')
     echo $EPOCHREALTIME
     kill $!";

pub fn measure(cluster: &Cluster<'_>) {
    let mut bootstrap_seconds = Vec::new();
    let mut kubeadm_seconds = Vec::new();
    for _ in 0..RUNS {
        let host = cluster.reinstall_spare();
        let bootstrap = format!("joinwright-agent bootstrap {}", host.bundle());
        bootstrap_seconds.push(seconds_until_registered(&cluster.admin, host, &bootstrap));

        // kubeadm needs a prepared host, and the time for preparing it is not counted.
        cluster.reinstall_spare().apply();
        kubeadm_seconds.push(seconds_until_registered(&cluster.admin, host, KUBEADM_JOIN));
    }

    for (label, seconds) in [("bootstrap", bootstrap_seconds), ("kubeadm join", kubeadm_seconds)] {
        let median_seconds = median(seconds.iter().copied());
        println!("{label}: {median_seconds:.2} s, the median of {seconds:.2?}");
    }
}

/// Runs `command` on `host`, and returns the time from its start until `admin` sees the Node.
fn seconds_until_registered(admin: &Host<'_>, host: &Host<'_>, command: &str) -> f64 {
    std::thread::scope(|scope| {
        let watcher = scope.spawn(|| admin.sh(PRINT_TIME_OF_REGISTRATION));
        let [start] = parse_numbers(&host.sh(&format!("echo $EPOCHREALTIME; {command} >&2")));
        let [end] = parse_numbers(&watcher.join().unwrap());
        // The two times can be compared, because the lab's hosts share one clock.
        end - start
    })
}
