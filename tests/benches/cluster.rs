//! The cluster that several benchmarks share: a control plane, a worker, and a spare worker that has not joined.

use joinwright_tests::{Host, Lab, cluster_file, in_parallel, with_bootstrap_token};

pub const KUBEADM_INIT: &str = "kubeadm init --config /etc/kubernetes/kubeadm.yaml";
pub const KUBEADM_JOIN: &str = "kubeadm join --config /etc/kubernetes/kubeadm.yaml";

/// Runs only kubeadm's preflight checks, with which the agent's checks are compared.
pub const KUBEADM_PREFLIGHT: &str = "kubeadm join phase preflight --config /etc/kubernetes/kubeadm.yaml";

/// Each node's name, the last part of its address, and its roles as YAML.
const NODES: [(&str, u8, &str); 3] = [
    ("cp1", 11, "roles: control-plane"),
    ("w1", 21, "roles: worker"),
    ("s1", 31, "roles: worker"),
];

pub struct Cluster<'a> {
    /// The load balancer, which also has kubectl.
    pub admin: Host<'a>,
    /// The control plane cp1 and the worker w1.
    pub joined: [Host<'a>; 2],
    /// The worker s1, which the benchmarks reinstall as often as they need.
    spare: Host<'a>,
}

/// Creates a lab (a network for simulated hosts), and renders the nodes' configs in it.
pub fn create_lab() -> Lab {
    Lab::with_cluster_file(&with_bootstrap_token(&cluster_file(&NODES)))
}

impl<'a> Cluster<'a> {
    /// Boots all hosts, bootstraps cp1 and w1, and gives those two a pod network.
    pub fn bootstrap(lab: &'a Lab) -> Self {
        let (_, cp1_number, _) = NODES[0];
        let admin = lab.boot_load_balancer(&[cp1_number]);
        let [cp1, w1, spare] = NODES.map(|(name, number, _)| lab.boot(name, number));

        let joined = [cp1, w1];
        in_parallel(&joined, |host| {
            host.import_images();
            host.bootstrap("").exits(0);
        });
        admin.set_up_pod_network(&joined.each_ref());
        Self { admin, joined, spare }
    }

    /// Reinstalls the spare worker, deletes its Node object, and returns the host with its container images in place.
    pub fn reinstall_spare(&self) -> &Host<'a> {
        self.spare.reinstall();
        self.admin.sh("kubectl delete --ignore-not-found node s1");
        self.spare.import_images();
        &self.spare
    }
}
