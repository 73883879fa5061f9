//! A control plane and a worker, with a second worker in the plan.

use joinwright_tests::{Host, Lab, at_once, cluster_file, with_token};

const NODES: [(&str, u8, &str); 3] = [
    ("cp1", 11, "roles: control-plane"),
    ("w1", 21, "roles: worker"),
    ("s1", 31, "roles: worker"),
];

pub struct Cluster<'a> {
    pub admin: Host<'a>,
    pub joined: [Host<'a>; 2],
    spare: Host<'a>,
}

pub fn lab() -> Lab {
    Lab::rendering(&with_token(&cluster_file(&NODES)))
}

impl<'a> Cluster<'a> {
    pub fn form(lab: &'a Lab) -> Self {
        let (admin, [cp1, w1, spare]) = (
            lab.balancer(&[11]),
            NODES.map(|(name, number, _)| lab.boot(name, number)),
        );
        let joined = [cp1, w1];
        at_once(&joined, |host| {
            host.import_images();
            host.bootstrap("").exits(0);
        });
        admin.connect_pods(&joined.each_ref());
        Self { admin, joined, spare }
    }

    /// The second worker, newly installed, with its images and no Node.
    pub fn fresh_spare(&self) -> &Host<'a> {
        self.spare.reinstall();
        self.admin.sh("kubectl delete --ignore-not-found node s1");
        self.spare.import_images();
        &self.spare
    }
}

pub const PREFLIGHT: &str = "kubeadm join phase preflight --config /etc/kubernetes/kubeadm.yaml";
