//! Tests that `bootstrap` stops early, and with the cause, on a host on which the kubelet or pods would not run.

use joinwright_tests::five_nodes::boot_with_images;
use joinwright_tests::{Host, Lab};

use crate::cluster::two_node_cluster_file;

/// Puts a runc that fails like one with too old a libseccomp before the package's.
pub const BREAK_RUNC: &str = r#"printf '#!/bin/sh\necho "%s" >&2\nexit 127\n' \
      'runc: symbol lookup error: runc: undefined symbol: seccomp_notify_respond' >/usr/local/sbin/runc
    chmod +x /usr/local/sbin/runc"#;

/// Asserts that `bootstrap` stops with `texts` before kubeadm has written anything.
#[track_caller]
fn assert_stops_before_kubeadm(host: &Host<'_>, texts: &[&str]) {
    let output = host.bootstrap("").exits(1);
    texts.iter().fold(output, |output, text| output.prints(text));
    host.sh("test ! -e /etc/kubernetes/kubelet.conf -a ! -e /var/lib/kubelet/config.yaml");
    assert_eq!(host.sh("ctr -n k8s.io containers list -q"), "", "the sandbox is left");
}

#[test]
fn the_rehearsal_finds_what_would_keep_pods_from_running() {
    let lab = Lab::with_cluster_file(&two_node_cluster_file());
    let w1 = boot_with_images(&lab, "w1", 21);

    w1.sh("echo KUBELET_EXTRA_ARGS=--container-runtime=remote >/etc/default/kubelet");
    assert_stops_before_kubeadm(&w1, &["unknown flag: --container-runtime", "/etc/default/kubelet:1"]);
    w1.sh("rm /etc/default/kubelet");

    w1.sh(BREAK_RUNC);
    assert_stops_before_kubeadm(&w1, &["/usr/local/sbin/runc", "undefined symbol"]);
    w1.sh("rm /usr/local/sbin/runc");

    w1.sh("rm /opt/cni/bin/bridge
           printf '#!/bin/sh\\necho GLIBC_2.99 not found >&2; exit 1' >/opt/cni/bin/bridge
           chmod +x /opt/cni/bin/bridge");
    assert_stops_before_kubeadm(&w1, &["/opt/cni/bin/bridge does not run", "GLIBC_2.99 not found"]);

    w1.sh(
        "sed -i 's#registry.k8s.io/pause#mirror.invalid/pause#' /etc/containerd/config.toml
           systemctl restart containerd",
    );
    let texts = [
        "cannot start a pod",
        "mirror.invalid/pause",
        "sandbox_image is set at /etc/containerd/config.toml:3",
    ];
    assert_stops_before_kubeadm(&w1, &texts);
}

#[test]
fn a_config_that_crashes_a_component_stops_the_init_and_a_corrected_one_resumes_it() {
    let healthy_file = two_node_cluster_file();
    let bad_kubelet_config = "kubeletConfiguration: {imageGCLowThresholdPercent: 150, ";
    let lab = Lab::with_cluster_file(&healthy_file.replace("kubeletConfiguration: {", bad_kubelet_config));
    lab.boot_load_balancer(&[11]);
    let cp1 = boot_with_images(&lab, "cp1", 11);
    let w1 = boot_with_images(&lab, "w1", 21);
    w1.apply();
    w1.start_service();
    assert_stops_before_kubeadm(&cp1, &["the kubelet refuses its config", "imageGCLowThresholdPercent"]);

    let bad_flag =
        "clusterConfiguration: {apiServer: {extraArgs: {audit-policy-file: /etc/kubernetes/pki/audit.yaml}}, ";
    lab.render(&healthy_file.replace("clusterConfiguration: {", bad_flag));
    cp1.bootstrap("")
        .exits(1)
        .prints("`kubeadm init` was stopped, because kube-apiserver keeps crashing")
        .prints("open /etc/kubernetes/pki/audit.yaml")
        .prints("--audit-policy-file is set at /etc/kubernetes/manifests/kube-apiserver.yaml:");

    lab.render(&healthy_file);
    cp1.bootstrap("").exits(0);

    // The kubelet finds this fault only once it has validated its config.
    w1.sh("echo KUBELET_EXTRA_ARGS=--cgroup-root=/nothing >/etc/default/kubelet");
    w1.bootstrap("")
        .exits(1)
        .prints("`kubeadm join` was stopped, because kubelet.service keeps crashing")
        .prints("/etc/default/kubelet:1");
    w1.sh("rm /etc/default/kubelet");
    w1.bootstrap("").exits(0);

    for host in [&cp1, &w1] {
        host.sh("ctr -n k8s.io containers list | grep kube-proxy");
    }
}
