//! Measures an upgrade by `converge`, beside a script that runs the same commands in upstream's order.

use std::time::Instant;

use joinwright_tests::upgradable::{EtcdMode, UpgradableCluster, previous_cluster_file, upgraded};
use joinwright_tests::{Host, KUBERNETES_VERSION, Lab, in_parallel};

pub fn measure() {
    // An upgrade mostly waits for pods, so two clusters can share the machine. Both then have the same load.
    let (by_script, by_converge) = std::thread::scope(|scope| {
        let by_script = scope.spawn(|| time_upgrade(upgrade_by_script));
        let by_converge = time_upgrade(|cluster| drop(in_parallel(&cluster.nodes, |node| node.converge("").exits(0))));
        (by_script.join().unwrap(), by_converge)
    });
    println!("kubeadm, from a script: {by_script:.0} s");
    println!(
        "converge: {by_converge:.0} s, which is {:.2} times as long",
        by_converge / by_script
    );
}

/// Sets up a new cluster, and returns the seconds that `upgrade` takes on it.
fn time_upgrade(upgrade: impl Fn(&UpgradableCluster<'_>)) -> f64 {
    let file = previous_cluster_file(EtcdMode::Stacked);
    let lab = Lab::with_cluster_file(&file);
    let cluster = UpgradableCluster::bootstrap(&lab);
    lab.render(&upgraded(&file));
    let start = Instant::now();
    upgrade(&cluster);
    let seconds = start.elapsed().as_secs_f64();
    let versions = cluster.admin.sh("kubectl get nodes -o 'jsonpath={..kubeletVersion}'");
    assert_eq!(versions.matches(KUBERNETES_VERSION).count(), 4, "{versions}");
    seconds
}

fn upgrade_by_script(cluster: &UpgradableCluster<'_>) {
    let (control_planes, workers) = cluster.nodes.split_at(3);
    control_planes[0].sh("joinwright-agent etcd snapshot");
    for (index, node) in control_planes.iter().enumerate() {
        let command = if index == 0 {
            // The lab's cluster has no CoreDNS.
            let ignored = "CoreDNSUnsupportedPlugins,CoreDNSMigration";
            format!("apply v{KUBERNETES_VERSION} --yes --ignore-preflight-errors {ignored}")
        } else {
            "node".to_owned()
        };
        run_kubeadm(node, &command);
    }
    for node in control_planes {
        upgrade_kubelet(&cluster.admin, node, &["kubelet", "kubectl"]);
    }
    for node in workers {
        run_kubeadm(node, "node");
        upgrade_kubelet(&cluster.admin, node, &["kubelet"]);
    }
}

fn install(packages: &[&str]) -> String {
    let names = packages.join(" ");
    let versions = joinwright_model::join(
        packages.iter().map(|name| format!("'{name}={KUBERNETES_VERSION}-*'")),
        " ",
    );
    format!("apt-mark unhold {names}; apt-get update; apt-get install -y {versions}; apt-mark hold {names}")
}

fn run_kubeadm(node: &Host<'_>, command: &str) {
    node.sh(&format!(
        "sed -i s,/previous,, /etc/apt/sources.list.d/joinwright.list
         {}
         kubeadm upgrade {command} --patches /etc/joinwright/patches",
        install(&["kubeadm"])
    ));
}

fn upgrade_kubelet(admin: &Host<'_>, node: &Host<'_>, packages: &[&str]) {
    let name = &node.name;
    admin.wait_until(&format!("kubectl drain {name} --ignore-daemonsets"));
    node.sh(&format!(
        "{}; systemctl daemon-reload; systemctl restart kubelet",
        install(packages)
    ));
    // The new kubelet restarts an API server, which fails some requests.
    admin.wait_until(&format!(
        "kubectl wait node/{name} --timeout 5m '--for=jsonpath={{.status.nodeInfo.kubeletVersion}}=v{KUBERNETES_VERSION}'
         kubectl wait node/{name} --timeout 5m --for=condition=Ready
         kubectl uncordon {name}"
    ));
}
