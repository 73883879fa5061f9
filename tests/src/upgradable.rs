//! A cluster of three control planes and a worker, on the previous Kubernetes release and installed from packages.
//!
//! The load balancer's host also serves the package repositories, of which each release has its own.

use std::fs;

use crate::lab::lab_build_directory;
use crate::{Host, KUBERNETES_VERSION, Lab, cluster_file, in_parallel};

pub const PREVIOUS_KUBERNETES_VERSION: &str = "1.33.4";
/// The etcd of the previous release's repository. The current kubeadm refuses it.
pub const PREVIOUS_ETCD_VERSION: &str = "3.5.16";
const REPOSITORY: &str = "http://10.77.0.10:8080/repository";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EtcdMode {
    Stacked,
    Systemd,
}

/// Returns the version of etcd that the current repository has.
pub fn current_etcd_version() -> String {
    fs::read_to_string(lab_build_directory().join("etcd-version"))
        .unwrap()
        .trim()
        .to_owned()
}

/// Returns the cluster file on the previous release. cp2 and w1 have kubelet settings of their own, and w1 has labels.
pub fn previous_cluster_file(mode: EtcdMode) -> String {
    let roles = if mode == EtcdMode::Stacked {
        "roles: control-plane"
    } else {
        "roles: [control-plane, etcd]"
    };
    let with_own_setting = format!("{roles}, kubeletConfiguration: {{maxPods: 42}}");
    let worker = "roles: worker, kubeletConfiguration: {maxPods: 50}, \
                  labels: {disk: ssd, rack: a, node-restriction.kubernetes.io/zone: a}";
    let nodes = [
        ("cp1", 11, roles),
        ("cp2", 12, &with_own_setting),
        ("cp3", 13, roles),
        ("w1", 21, worker),
    ];
    let mut file = cluster_file(&nodes).replace(KUBERNETES_VERSION, PREVIOUS_KUBERNETES_VERSION);
    let key = "file:///lab/repository/key.asc";
    file += &format!("packages: {{repositories: [{{deb: '{REPOSITORY}/previous/deb', key: '{key}'}}]}}\n");
    if mode == EtcdMode::Systemd {
        file += &format!("etcd: {{version: {PREVIOUS_ETCD_VERSION}}}\n");
    }
    file
}

/// Returns the same cluster file with the current releases of Kubernetes and etcd, and their repository.
pub fn upgraded(cluster_file: &str) -> String {
    cluster_file
        .replace(PREVIOUS_KUBERNETES_VERSION, KUBERNETES_VERSION)
        .replace(PREVIOUS_ETCD_VERSION, &current_etcd_version())
        .replace("/previous/deb", "/deb")
}

pub struct UpgradableCluster<'a> {
    /// The load balancer's host, which has kubectl.
    pub admin: Host<'a>,
    /// cp1, cp2, cp3 and w1.
    pub nodes: [Host<'a>; 4],
}

impl<'a> UpgradableCluster<'a> {
    /// Sets up the cluster in a lab that has rendered [`previous_cluster_file`].
    pub fn bootstrap(lab: &'a Lab) -> Self {
        let admin = lab.boot_load_balancer(&[11, 12, 13]);
        admin.sh("systemd-run busybox httpd -f -p 8080 -h /lab");
        let nodes = [("cp1", 11), ("cp2", 12), ("cp3", 13), ("w1", 21)].map(|(name, number)| lab.boot(name, number));
        in_parallel(&nodes, |node| {
            let label = format!("lab load_images {}", node.name);
            lab.run_lab_script(label, &["load_images", &node.name, "both-releases"])
                .exits(0);
            // `bootstrap` then installs them from packages.
            node.sh("rm /usr/bin/{kubeadm,kubelet,kubectl,etcd,etcdctl,etcdutl}");
            node.bootstrap("").exits(0);
        });
        admin.set_up_pod_network(&nodes.each_ref());
        Self { admin, nodes }
    }
}
