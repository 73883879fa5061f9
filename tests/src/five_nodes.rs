//! A cluster of three control planes and two workers, and helpers for the scenarios of `bootstrap`.

use joinwright_model::report::Status::Warn;

use crate::{FORMING, Host, Lab, cluster_file};

pub const STACKED: &str = "roles: control-plane";

pub const WORKER: &str = "roles: worker";

pub const NAMES: [(&str, u8); 5] = [("cp1", 11), ("cp2", 12), ("cp3", 13), ("w1", 21), ("w2", 22)];

/// `server` is the control planes' roles.
pub fn file(server: &str, more: &[(&str, u8, &str)]) -> String {
    let labelled = "roles: worker, labels: {disk: ssd, node-restriction.kubernetes.io/zone: a}";
    let nodes = NAMES
        .iter()
        .zip([server, server, server, labelled, WORKER])
        .map(|((name, number), rest)| (*name, *number, rest));
    cluster_file(&nodes.chain(more.iter().copied()).collect::<Vec<_>>())
}

pub fn fresh<'a>(lab: &'a Lab, name: &str, number: u8) -> Host<'a> {
    let host = lab.boot(name, number);
    host.import_images();
    host
}

pub fn boot(lab: &Lab) -> [Host<'_>; 5] {
    NAMES.map(|(name, number)| fresh(lab, name, number))
}

pub fn cluster_id(admin: &Host<'_>) -> String {
    admin.wait_until("kubectl get namespace kube-system -o 'jsonpath={.metadata.uid}'")
}

pub fn assert_formed(admin: &Host<'_>, hosts: &[Host<'_>; 5]) {
    for host in hosts {
        let result = host.result();
        assert!(
            result["outcome"] == "joined" && result["exitCode"] == 0 && result["changed"] == true,
            "{result}"
        );
        assert_eq!(
            result["changes"].to_string().contains("kubeadm init"),
            host.name == "cp1",
            "{result}"
        );
        host.sh("systemctl is-enabled joinwright-agent; systemctl is-active joinwright-agent");
    }
    hosts[3]
        .check("--only cluster")
        .finds("cluster.cni", Warn, &["Install flannel"])
        .allowing(FORMING)
        .is_clean();
    let having = |label: &str| {
        admin.wait_until(&format!(
            "kubectl get nodes -l {label} -o 'jsonpath={{..metadata.name}}'"
        ))
    };
    assert_eq!(having("node-role.kubernetes.io/control-plane"), "cp1 cp2 cp3");
    assert_eq!(having("node-role.kubernetes.io/worker"), "w1 w2");
    assert_eq!(having("disk=ssd,node-restriction.kubernetes.io/zone=a"), "w1");
    admin.connect_pods(&hosts.each_ref());
    admin.assert_pods_talk(&hosts[3], &hosts[1]);
    hosts[0].wait_until("joinwright-agent etcd status | grep '3 of 3 voters live'");
}

/// The service takes up a new bundle a moment after `apply` has ended.
pub fn apply(host: &Host<'_>) {
    host.apply();
    let generation = &host.run("cat /var/lib/joinwright/node.json").json()["generation"];
    host.wait_until(&format!(
        "curl -fsS localhost:10291/metrics | grep -x 'joinwright_bundle_generation {generation}'"
    ));
}

pub fn pretend_to_have_joined(host: &Host<'_>) {
    let cluster = "{server: 'https://a', certificate-authority: /etc/joinwright/cluster-ca.crt}";
    host.sh(&format!(
        "echo \"clusters: [{{cluster: {cluster}}}]\" >/etc/kubernetes/kubelet.conf"
    ));
}
