//! A cluster of three control planes and two workers, and other helpers for the tests of
//! `joinwright-agent bootstrap`, which prepares a host and runs `kubeadm init` or `kubeadm join` on it.

use joinwright_model::report::Status::Warn;

use crate::{Host, INCOMPLETE_CLUSTER_CHECKS, Lab, cluster_file};

/// The roles of a control plane on which kubeadm runs etcd as a static pod, as YAML for the cluster file.
pub const STACKED: &str = "roles: control-plane";

/// The roles of a worker, as YAML for the cluster file.
pub const WORKER: &str = "roles: worker";

/// The name and the *host number* (the N in 10.77.0.N) of each of the five nodes.
pub const FIVE_NODES: [(&str, u8); 5] = [("cp1", 11), ("cp2", 12), ("cp3", 13), ("w1", 21), ("w2", 22)];

/// Returns the cluster file of the five nodes, followed by `extra_nodes`. The worker w1 has two labels.
///
/// `control_plane_roles` is YAML such as [`STACKED`]. The extra nodes are tuples as for [`cluster_file`].
pub fn five_node_cluster_file(control_plane_roles: &str, extra_nodes: &[(&str, u8, &str)]) -> String {
    let mut nodes = Vec::new();
    for (name, number) in FIVE_NODES {
        let other_keys = match name {
            "w1" => "roles: worker, labels: {disk: ssd, node-restriction.kubernetes.io/zone: a}",
            "w2" => WORKER,
            _ => control_plane_roles,
        };
        nodes.push((name, number, other_keys));
    }
    nodes.extend_from_slice(extra_nodes);
    cluster_file(&nodes)
}

/// Boots a newly installed host that has the container images for its role.
pub fn boot_with_images<'a>(lab: &'a Lab, name: &str, number: u8) -> Host<'a> {
    let host = lab.boot(name, number);
    host.import_images();
    host
}

/// Boots the five nodes' hosts, newly installed and with their container images.
pub fn boot_five_nodes(lab: &Lab) -> [Host<'_>; 5] {
    FIVE_NODES.map(|(name, number)| boot_with_images(lab, name, number))
}

/// Returns the UID of the namespace kube-system, which changes only if the cluster is initialised again.
///
/// `admin` is a host that has kubectl.
pub fn cluster_id(admin: &Host<'_>) -> String {
    admin.wait_until("kubectl get namespace kube-system -o 'jsonpath={.metadata.uid}'")
}

/// Asserts that `bootstrap` has made one working cluster of the five hosts. It also sets up the pod network.
///
/// `admin` is a host that has kubectl.
pub fn assert_cluster_works(admin: &Host<'_>, hosts: &[Host<'_>; 5]) {
    let [cp1, cp2, _, w1, _] = hosts;
    for host in hosts {
        assert_has_bootstrapped(host);
    }

    // All that is still missing is the CNI.
    w1.check("--only cluster")
        .assert_finding("cluster.cni", Warn, &["Install flannel"])
        .allowing(INCOMPLETE_CLUSTER_CHECKS)
        .assert_clean();
    assert_nodes_have_their_labels(admin);

    admin.set_up_pod_network(&hosts.each_ref());
    admin.assert_pods_talk(w1, cp2);
    cp1.wait_until("joinwright-agent etcd status | grep '3 of 3 voters live'");
}

/// Asserts that the host has joined, that it ran `kubeadm init` only if it is cp1, and that its service runs.
fn assert_has_bootstrapped(host: &Host<'_>) {
    let result = host.bootstrap_result();
    assert_eq!(result["outcome"], "joined", "{result}");
    assert_eq!(result["exitCode"], 0, "{result}");
    assert_eq!(result["changed"], true, "{result}");

    let has_run_init = result["changes"].to_string().contains("kubeadm init");
    assert_eq!(has_run_init, host.name == "cp1", "{result}");

    host.sh("systemctl is-enabled joinwright-agent; systemctl is-active joinwright-agent");
}

fn assert_nodes_have_their_labels(admin: &Host<'_>) {
    let nodes_with = |labels: &str| {
        admin.wait_until(&format!(
            "kubectl get nodes -l {labels} -o 'jsonpath={{..metadata.name}}'"
        ))
    };
    assert_eq!(nodes_with("node-role.kubernetes.io/control-plane"), "cp1 cp2 cp3");
    assert_eq!(nodes_with("node-role.kubernetes.io/worker"), "w1 w2");
    assert_eq!(nodes_with("disk=ssd,node-restriction.kubernetes.io/zone=a"), "w1");
}

/// Applies the host's bundle (its rendered files), and waits until the agent's service has loaded that bundle.
///
/// The service then reports the bundle's *generation*, a number that rises with each render that changes a bundle.
pub fn apply_and_wait_for_service(host: &Host<'_>) {
    host.apply();
    let manifest = host.run("cat /var/lib/joinwright/node.json").json();
    let generation = &manifest["generation"];
    host.wait_until(&format!(
        "curl -fsS localhost:10291/metrics | grep -x 'joinwright_bundle_generation {generation}'"
    ));
}

/// Writes a minimal kubelet.conf, so that the agent takes the host for a joined node without a cluster running.
pub fn pretend_to_have_joined(host: &Host<'_>) {
    let cluster = "{server: 'https://a', certificate-authority: /etc/joinwright/cluster-ca.crt}";
    host.sh(&format!(
        "echo \"clusters: [{{cluster: {cluster}}}]\" >/etc/kubernetes/kubelet.conf"
    ));
}
