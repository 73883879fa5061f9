//! The edits of the cluster file that the scenarios with three control planes make, and their effects.

use joinwright_tests::KUBERNETES_VERSION;
use joinwright_tests::upgradable::{EtcdMode, UpgradableCluster, current_etcd_version};

use crate::common::{command_line, live_kubelet_config, node_field, with_cluster_configuration, with_kubelet_setting};

/// Changes a flag, a certificate name, a kubelet setting, a node's own setting, a taint, two labels and etcd's settings.
pub fn with_changed_settings(cluster_file: &str, mode: EtcdMode) -> String {
    let file = with_cluster_configuration(cluster_file, "apiServer: {extraArgs: {event-ttl: 2h}}");
    let file = with_kubelet_setting(&file, "podPidsLimit: 4000")
        .replace("kubernetes: {", "kubernetes: {extraSANs: [new.lab.test], ")
        .replace("maxPods: 50}", "maxPods: 60}, taints: ['slow=yes:PreferNoSchedule']")
        .replace(" rack: a, node-restriction.kubernetes.io/zone: a", " row: b");
    match mode {
        EtcdMode::Stacked => file.replace("{local: {", "{local: {extraArgs: {quota-backend-bytes: '3000000000'}, "),
        EtcdMode::Systemd => file.replace(
            "etcd: {version",
            "etcd: {settings: {quota-backend-bytes: 3000000000}, version",
        ),
    }
}

pub fn assert_changed_settings_are_in_effect(cluster: &UpgradableCluster<'_>) {
    let admin = &cluster.admin;
    for control_plane in &cluster.nodes[..3] {
        let address = control_plane.address();
        assert!(command_line(control_plane, "kube-apiserver").contains("--event-ttl=2h"));
        admin.sh(&format!(
            "kubectl --server https://{address}:6443 --tls-server-name new.lab.test get --raw /readyz"
        ));
        let pki = "/etc/joinwright/etcd";
        control_plane.sh(&format!(
            "curl -fsS --cacert {pki}/ca.crt --cert {pki}/client.crt --key {pki}/client.key https://{address}:2379/metrics |
               grep -x 'etcd_server_quota_backend_bytes 3e+09'"
        ));
    }
    for (node, max_pods) in [("cp1", 110), ("cp2", 42), ("cp3", 110), ("w1", 60)] {
        let config = live_kubelet_config(admin, node);
        assert_eq!(config["podPidsLimit"], 4000, "on {node}");
        assert_eq!(config["maxPods"], max_pods, "on {node}");
    }
    assert!(node_field(admin, "w1", ".spec.taints[*].key").contains("slow"));
    let labels = node_field(admin, "w1", ".metadata.labels");
    assert!(
        labels.contains(r#""row":"b""#) && !labels.contains("rack") && !labels.contains("zone"),
        "{labels}"
    );
    let config_maps = admin.sh("kubectl -n kube-system get configmap kubeadm-config kubelet-config -o yaml");
    for text in ["event-ttl", "new.lab.test", "podPidsLimit"] {
        assert!(config_maps.contains(text), "no {text} in {config_maps}");
    }
}

pub fn assert_is_upgraded(cluster: &UpgradableCluster<'_>, mode: EtcdMode) {
    let admin = &cluster.admin;
    let version = format!("v{KUBERNETES_VERSION}");
    for node in &cluster.nodes {
        assert_eq!(
            node_field(admin, &node.name, ".status.nodeInfo.kubeletVersion"),
            version
        );
        assert_eq!(node.sh("apt-mark showhold | grep ^kube[al] | xargs"), "kubeadm kubelet");
        node.sh("grep -v previous /etc/apt/sources.list.d/joinwright.list | grep /deb");
    }
    for control_plane in &cluster.nodes[..3] {
        let address = control_plane.address();
        admin.sh(&format!(
            "kubectl --server https://{address}:6443 get --raw /version | grep {version}"
        ));
        if mode == EtcdMode::Systemd {
            control_plane.sh(&format!(
                "/proc/$(pgrep -x etcd)/exe --version | grep {}",
                current_etcd_version()
            ));
        }
    }
    // The cluster file skips CoreDNS.
    assert_eq!(admin.sh("kubectl -n kube-system get deployments -o name"), "");
    admin.sh(&format!(
        "kubectl -n kube-system get daemonset kube-proxy -o wide | grep kube-proxy:{version}"
    ));
}
