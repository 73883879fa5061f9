//! Faults on nodes that have joined. Each test undoes its fault, and the next one asserts that the findings have cleared.

use crate::cluster::{Cluster, Fault, wait_until_check_says};

#[test]
fn a_flag_that_the_kubelet_refuses_is_named_with_its_file() {
    let cluster = Cluster::take();
    let w1 = &cluster.w1;
    let texts = ["unknown flag: --container-runtime", "/etc/default/kubelet:1"];
    let _fault = Fault::inject(
        w1,
        "echo KUBELET_EXTRA_ARGS=--container-runtime=remote >/etc/default/kubelet",
        "rm /etc/default/kubelet; restart kubelet",
    );
    wait_until_check_says(
        w1,
        "runtime.kubernetes",
        &["its next start will fail", texts[0], texts[1]],
    );

    w1.sh("systemctl restart kubelet");
    wait_until_check_says(w1, "runtime.kubernetes", &["fails to start", texts[0], texts[1]]);
    cluster.wait_until_service_reports(w1, &["fails to start", texts[0], texts[1]]);

    let diagnosis = w1.agent("diagnose --since 1h").exits(1).stdout;
    let first_lines: Vec<_> = diagnosis.lines().take(2).collect();
    assert!(
        first_lines[0].starts_with("FATAL") && first_lines[1].contains(texts[0]),
        "{diagnosis}"
    );
    assert!(diagnosis.contains("ROUTINE join.not-yet"), "{diagnosis}");
}

#[test]
fn a_secret_that_the_kubelet_prints_is_hidden() {
    let cluster = Cluster::take();
    let w1 = &cluster.w1;
    let _fault = Fault::inject(
        w1,
        "echo KUBELET_EXTRA_ARGS=--max-pods=https://me:hunter2@a.test >/etc/default/kubelet; restart kubelet",
        "rm /etc/default/kubelet; restart kubelet",
    );
    wait_until_check_says(w1, "runtime.kubernetes", &["fails to start", "--max-pods is set at"]);
    w1.sh("journalctl -u kubelet | grep -c hunter2");
    for command in ["check -v", "diagnose --since 1h"] {
        let output = w1.agent(command).exits(1);
        assert!(!output.stdout.contains("hunter2"), "{output}");
    }
}

#[test]
fn a_missing_cni_program_is_named() {
    let cluster = Cluster::take();
    let w1 = &cluster.w1;
    let fault = Fault::inject(w1, "mv /usr/lib/cni/loopback /root/", "mv /root/loopback /usr/lib/cni/");
    wait_until_check_says(w1, "runtime.cni-programs", &["loopback is not in /opt/cni/bin"]);

    cluster.create_pod("web", "", "");
    let texts = ["default/web is stuck", "failed to find plugin", "loopback"];
    wait_until_check_says(w1, "pods.start", &texts);
    cluster.wait_until_service_reports(w1, &texts);

    drop(fault);
    cluster
        .admin
        .wait_until("kubectl wait --for=condition=Ready --timeout=30s pod/web");
    w1.check("--only pods").assert_clean();
    cluster.admin.sh("kubectl delete pod web");
}

#[test]
fn a_runc_that_does_not_run_is_quoted() {
    let cluster = Cluster::take();
    let _fault = Fault::inject(&cluster.w1, crate::bootstrap::BREAK_RUNC, "rm /usr/local/sbin/runc");
    let texts = [
        "/usr/local/sbin/runc does not run",
        "undefined symbol: seccomp_notify_respond",
    ];
    wait_until_check_says(&cluster.w1, "runtime.runc", &texts);
    cluster.wait_until_service_reports(&cluster.w1, &texts);
}

#[test]
fn a_cni_config_with_another_subnet_is_named_and_so_are_its_pods() {
    let cluster = Cluster::take();
    let w1 = &cluster.w1;
    let fault = Fault::inject(
        w1,
        r#"echo '{"cniVersion": "1.0.0", "name": "crio", "type": "bridge", "bridge": "cni9",
                  "ipam": {"type": "host-local", "subnet": "10.85.0.0/16"}}' >/etc/cni/net.d/00-crio.conf"#,
        "rm /etc/cni/net.d/00-crio.conf",
    );
    wait_until_check_says(w1, "pods.network", &["/etc/cni/net.d/00-crio.conf:2", "10.85.0.0/16"]);
    cluster.create_pod("web", "", "");
    cluster
        .admin
        .wait_until("kubectl wait --for=condition=Ready --timeout=30s pod/web");

    drop(fault);
    wait_until_check_says(w1, "pods.network", &["default/web has the address 10.85."]);
    cluster.admin.sh("kubectl delete pod web");
}

#[test]
fn a_tunnel_on_another_interface_is_named() {
    let cluster = Cluster::take();
    let _fault = Fault::inject(
        &cluster.w1,
        "ip link add eth9 up type bridge
         ip addr add 192.0.2.9/24 dev eth9
         ip link add flannel.9 type vxlan id 9 dstport 8472 local 192.0.2.9 dev eth9",
        "ip link del eth9",
    );
    let texts = ["uses 192.0.2.9 on eth9, but the cluster file has 10.77.0.21 on eth0"];
    wait_until_check_says(&cluster.w1, "pods.network", &texts);
    cluster.wait_until_service_reports(&cluster.w1, &texts);
}

#[test]
fn the_error_of_containerds_cri_plugin_is_quoted() {
    let cluster = Cluster::take();
    let w1 = &cluster.w1;
    let _fault = Fault::inject(
        w1,
        r#"registry='plugins."io.containerd.grpc.v1.cri".registry'
           edit /etc/containerd/config.toml "\$a [$registry]\nconfig_path = '/a'\n[$registry.mirrors.b]\nendpoint = []"
           restart containerd"#,
        "restore /etc/containerd/config.toml; restart containerd",
    );
    let texts = [
        "cannot be set when `config_path` is provided",
        "config_path is set at /etc/containerd/config.toml:12",
    ];
    wait_until_check_says(w1, "runtime.cri", &texts);
    cluster.wait_until_service_reports(w1, &texts);
    w1.agent("diagnose --since 1h")
        .prints("CONFIRMED runtime.registry-settings");
}

#[test]
fn a_copy_of_a_manifest_is_named() {
    let cluster = Cluster::take();
    let _fault = Fault::inject(
        &cluster.cp1,
        "cp $MANIFESTS/kube-scheduler.yaml{,.bak}",
        "rm $MANIFESTS/kube-scheduler.yaml.bak; restart kubelet",
    );
    wait_until_check_says(&cluster.cp1, "pods.manifests", &["kube-scheduler.yaml.bak"]);
}

#[test]
fn the_file_that_the_api_server_cannot_open_is_named_while_it_is_down() {
    let cluster = Cluster::take();
    let cp1 = &cluster.cp1;
    let _fault = Fault::inject(
        cp1,
        "touch /etc/kubernetes/audit.yaml
         add_flag kube-apiserver --audit-policy-file=/etc/kubernetes/audit.yaml",
        "restore $MANIFESTS/kube-apiserver.yaml",
    );
    let texts = [
        "open /etc/kubernetes/audit.yaml: no such file",
        "--audit-policy-file is set at /etc/kubernetes/manifests/kube-apiserver.yaml:",
        "no hostPath volume for /etc/kubernetes/audit.yaml",
    ];
    wait_until_check_says(cp1, "pods.system", &texts);
    cluster.wait_until_service_reports(cp1, &texts);
}

#[test]
fn a_crashing_kube_proxy_and_a_crashing_cni_pod_are_quoted() {
    let cluster = Cluster::take();
    let set_mode = |old: &str, new: &str, pod_filter: &str| {
        format!(
            "kubectl -n kube-system get configmap kube-proxy -o yaml | sed 's/mode: {old}/mode: {new}/' | kubectl replace -f -
             kubectl -n kube-system delete pod -l k8s-app=kube-proxy {pod_filter}"
        )
    };
    let undo_script = set_mode("fastest", "nftables", "") + "\nkubectl -n kube-system delete pod kube-flannel-ds-x7k2p";
    let script = set_mode("nftables", "fastest", "--field-selector spec.nodeName=w1");
    let _fault = Fault::inject(&cluster.admin, &script, &undo_script);
    let crash = "--command -- /bin/busybox sh -c 'echo a message that nobody has seen >&2; exit 3'";
    cluster.create_pod(
        "kube-flannel-ds-x7k2p",
        r#""hostNetwork": true,"#,
        &format!("-n kube-system {crash}"),
    );

    let texts = [
        "kube-proxy",
        "fastest",
        "mode is set at",
        "config.conf:",
        "a message that nobody has seen",
    ];
    wait_until_check_says(&cluster.w1, "pods.system", &texts);

    // cp1's kube-proxy gets the changed file too, so the undo script restarts it as well. A change to its pod makes the
    // kubelet write that file at once.
    cluster
        .admin
        .sh("kubectl -n kube-system annotate pod -l k8s-app=kube-proxy changed=yes");
    cluster
        .cp1
        .wait_until("joinwright-agent check --only drift.services | grep 'the ConfigMap kube-proxy has changed since'");
}

#[test]
fn an_applications_own_faults_are_no_finding() {
    let cluster = Cluster::take();
    cluster.create_pod("crashes", "", "--command -- /bin/busybox false");
    cluster.create_pod("wrong-command", "", "--command -- /nothing");
    cluster.create_pod("wrong-image", "", "--image registry.invalid/nothing");
    let volume = r#""volumes": [{"name": "v", "configMap": {"name": "nothing"}}],
        "containers": [{"name": "no-volume", "volumeMounts": [{"name": "v", "mountPath": "/v"}]}],"#;
    cluster.create_pod("no-volume", volume, "");

    // By the second back-off, every error has lasted long enough to count.
    cluster
        .w1
        .wait_until("journalctl -u kubelet | grep 'back-off 40s.*wrong-command'");
    cluster.w1.sh("journalctl -u kubelet | grep -c 'MountVolume.*nothing'");
    cluster.w1.check("--only pods").assert_clean();
    cluster
        .admin
        .sh("kubectl delete pod crashes wrong-command wrong-image no-volume");
}

#[test]
fn a_read_only_folder_for_logs_is_named() {
    let cluster = Cluster::take();
    let _fault = Fault::inject(
        &cluster.w1,
        "mount --bind -o ro /var/log/pods /var/log/pods",
        "umount /var/log/pods",
    );
    wait_until_check_says(
        &cluster.w1,
        "host.mounts",
        &["/var/log/pods, which is mounted read-only"],
    );
}

/// Its name sorts last, so that it asserts that the fault of the test before it has cleared.
#[test]
fn with_every_fault_undone_the_cluster_is_healthy() {
    let cluster = Cluster::take();
    cluster.admin.assert_pods_talk(&cluster.w1, &cluster.cp1);
}
