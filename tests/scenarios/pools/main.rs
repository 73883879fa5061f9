//! Tests pools: workers that the cluster file does not list. `delivery/pools.rs` tests them with DHCP and cloud-init.

#[cfg(feature = "full")]
mod crowd;
mod enrolment;
#[cfg(feature = "full")]
mod life;
#[cfg(feature = "full")]
mod silence;

use joinwright_tests::five_nodes::boot_with_images;
use joinwright_tests::{CommandOutput, ENDPOINT, Host, Lab, cluster_file};

const POOL_BUNDLE: &str = "/lab/share/out/archives/pool-web.tar.gz";
const CP1: (&str, u8, &str) = ("cp1", 11, "roles: control-plane");

/// Returns a cluster file with these nodes, and the pool `web` with these keys. The API endpoint is cp1.
fn file_with_pool(nodes: &[(&str, u8, &str)], pool_keys: &str) -> String {
    let file = cluster_file(nodes)
        .replace(ENDPOINT, "10.77.0.11:6443")
        .replace("network: {", "network: {nodeSubnets: [10.77.0.0/24], ");
    format!("{file}pools:\n  - {{name: web, {pool_keys}}}\n")
}

/// Sets up the control plane, with a kubeconfig for kubectl and the cluster file in its working directory.
fn bootstrap_cp1<'a>(lab: &'a Lab, firewall: &str) -> Host<'a> {
    let cp1 = boot_with_images(lab, "cp1", 11);
    cp1.enable_firewall(firewall);
    cp1.bootstrap("").exits(0);
    cp1.sh("install -D /etc/kubernetes/admin.conf /root/.kube/config");
    cp1
}

fn bootstrap_in_pool(host: &Host<'_>) -> CommandOutput {
    host.agent(&format!("bootstrap {POOL_BUNDLE} --timeout 4m"))
}

/// Enrols and joins the host, and returns the name that it has got.
#[track_caller]
fn join_pool(host: &Host<'_>) -> String {
    let output = bootstrap_in_pool(host).exits(0);
    let name = host.sh("hostname");
    output.prints(&format!("enrolled in the pool web as {name}"));
    name
}

/// Asserts that `bootstrap` refuses the host for `cause`, and that the host is unchanged.
#[track_caller]
fn assert_refused(host: &Host<'_>, bundle: &str, cause: &str) {
    let before = host.dump_state();
    let output = host.agent(&format!("bootstrap {bundle} --timeout 4m")).prints(cause);
    assert!(matches!(output.code, Some(1 | 2)), "{output}");
    assert_eq!(host.dump_state(), before);
}

/// Returns the names of the Nodes that match a label selector, separated by spaces.
fn nodes_with(cp1: &Host<'_>, selector: &str) -> String {
    cp1.wait_until(&format!(
        "kubectl get nodes -l '{selector}' -o 'jsonpath={{.items[*].metadata.name}}'"
    ))
}

/// Returns the number of hosts that count towards the pool's `maxNodes`.
#[cfg(feature = "full")]
fn stored_size(cp1: &Host<'_>, pool: &str) -> String {
    cp1.sh(&format!(
        "kubectl -n kube-system get configmap joinwright-pool-{pool} -o 'jsonpath={{.data.hosts}}'"
    ))
}
