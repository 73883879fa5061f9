//! A full check of a healthy worker before its join, beside kubeadm's preflight.

use joinwright_tests::{Host, MACHINE};

use crate::cluster::{Cluster, PREFLIGHT};
use crate::cost::medians;

fn compare(host: &Host<'_>, setting: &str) {
    host.check_when_settled().allowing(MACHINE).is_clean();
    let [ours, theirs] = medians(host, 15, "", ["joinwright-agent check", PREFLIGHT]);
    let (speed, memory) = (theirs.seconds / ours.seconds, 100.0 * ours.megabytes / theirs.megabytes);
    println!(
        "{setting}: {speed:.1} times faster, in {memory:.0}% of the memory\n  check: {ours}\n  preflight: {theirs}"
    );
}

pub fn measure(cluster: &Cluster<'_>) {
    let host = cluster.fresh_spare();
    host.apply();
    compare(host, "alone");
    host.serve();
    host.wait_until("curl -fsS localhost:10291/metrics | grep '^joinwright_rounds_total [1-9]'");
    compare(host, "beside its service");
    host.turn_on("firewalld");
    host.apply();
    compare(host, "beside its service, with firewalld");
}
