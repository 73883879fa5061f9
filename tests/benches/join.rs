//! From the command's start until the worker's Node is registered.

use joinwright_tests::Host;

use crate::cluster::Cluster;
use crate::cost::{median, numbers};

fn until_registered(admin: &Host<'_>, host: &Host<'_>, command: &str) -> f64 {
    let watch = "read -rn1 < <(exec kubectl get --raw '/api/v1/nodes?watch=1&fieldSelector=metadata.name=s1')
                 echo $EPOCHREALTIME; kill $!";
    std::thread::scope(|scope| {
        let registered = scope.spawn(|| admin.sh(watch));
        let start = host.sh(&format!("echo $EPOCHREALTIME; {command} >&2"));
        // The hosts share one clock.
        let [start, end] = numbers(&format!("{start} {}", registered.join().unwrap()));
        end - start
    })
}

pub fn measure(cluster: &Cluster<'_>) {
    let runs = [(); 5].map(|()| {
        let host = cluster.fresh_spare();
        let ours = until_registered(
            &cluster.admin,
            host,
            &format!("joinwright-agent bootstrap {}", host.bundle()),
        );
        cluster.fresh_spare().apply();
        (
            ours,
            until_registered(
                &cluster.admin,
                host,
                "kubeadm join --config /etc/kubernetes/kubeadm.yaml",
            ),
        )
    });
    let (ours, theirs) = (median(runs.map(|it| it.0)), median(runs.map(|it| it.1)));
    println!("bootstrap: {ours:.2} s\nkubeadm join: {theirs:.2} s\neach run: {runs:.2?}");
}
