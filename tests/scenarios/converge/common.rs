//! Helpers for the tests of `converge`.

use joinwright_tests::{CommandOutput, Host, MACHINE_DEPENDENT_CHECKS, in_parallel};

/// Starts `converge` on all hosts at once.
pub fn converge_all(hosts: &[Host<'_>]) -> Vec<CommandOutput> {
    let outputs = in_parallel(hosts, |host| host.converge("--timeout 15m"));
    for output in &outputs {
        eprintln!("{output}");
    }
    outputs
}

/// Converges all hosts, and asserts that their checks pass and that a second run does nothing.
#[track_caller]
pub fn converge_all_and_verify(hosts: &[Host<'_>]) -> Vec<CommandOutput> {
    let outputs = converge_all(hosts).into_iter().map(|output| output.exits(0)).collect();
    for host in hosts {
        assert_agrees_with_bundle(host);
    }
    outputs
}

#[track_caller]
pub fn assert_agrees_with_bundle(host: &Host<'_>) {
    host.check_when_settled_with("--only drift,pki,pods,cluster,etcd")
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_clean();
    let before = process_ids(host, "kubelet|kube-apiserver|etcd|containerd");
    host.converge("--dry-run").exits(0);
    host.agent("converge").exits(0).prints("No change");
    assert_eq!(process_ids(host, "kubelet|kube-apiserver|etcd|containerd"), before);
}

/// Returns the ids of the processes whose name matches the pattern.
pub fn process_ids(host: &Host<'_>, pattern: &str) -> String {
    host.sh(&format!("pgrep -x '{pattern}' || true"))
}

/// Returns the command line of a process that has to run.
pub fn command_line(host: &Host<'_>, name: &str) -> String {
    host.sh(&format!("pgrep -ax {name:.15}"))
}

/// Adds YAML such as `apiServer: {...}` to the cluster file's `kubeadm.clusterConfiguration`.
pub fn with_cluster_configuration(cluster_file: &str, fields: &str) -> String {
    if cluster_file.contains("clusterConfiguration: {") {
        return cluster_file.replace(
            "clusterConfiguration: {",
            &format!("clusterConfiguration: {{{fields}, "),
        );
    }
    cluster_file.replace(
        "kubeadm:\n",
        &format!("kubeadm:\n  clusterConfiguration: {{{fields}}}\n"),
    )
}

/// Adds YAML such as `maxPods: 1` to the kubelet settings that all nodes share.
pub fn with_kubelet_setting(cluster_file: &str, field: &str) -> String {
    cluster_file.replace("{evictionHard:", &format!("{{{field}, evictionHard:"))
}

/// Returns a field of a Node, by its JSON path.
pub fn node_field(admin: &Host<'_>, node: &str, path: &str) -> String {
    admin.wait_until(&format!("kubectl get node {node} -o 'jsonpath={{{path}}}'"))
}

/// Returns the config with which a node's kubelet runs.
pub fn live_kubelet_config(admin: &Host<'_>, node: &str) -> serde_json::Value {
    let text = admin.wait_until(&format!("kubectl get --raw /api/v1/nodes/{node}/proxy/configz"));
    serde_json::from_str::<serde_json::Value>(&text).unwrap()["kubeletconfig"].take()
}
