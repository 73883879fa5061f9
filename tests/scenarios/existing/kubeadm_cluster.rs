//! Tests adopting a cluster that was built with plain kubeadm, and `diagnose` on the errors that need such a cluster.
//!
//! To adopt it, `joinwright import` turns the cluster's settings into a cluster file. `render` makes each host's config
//! files (its *bundle*) from that, and the agent's `apply` installs them.

use joinwright_tests::{Host, KUBERNETES_VERSION, Lab, MACHINE_DEPENDENT_CHECKS};

use crate::helpers::copy_from_host;

/// A kubeadm config with a bootstrap token that the cluster does not know.
const JOIN_CONFIG_WITH_WRONG_TOKEN: &str = "\
apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
timeouts: {discovery: 5s}
discovery:
  bootstrapToken: {apiServerEndpoint: '10.77.0.11:6443', token: abcdef.0123456789abcdef, unsafeSkipCAVerification: true}
";

#[test]
fn a_plain_kubeadm_cluster_is_adopted_undisturbed_and_gains_a_worker() {
    let lab = Lab::default();
    // Each number is the last byte of the host's address, 10.77.0.N.
    let cp1 = lab.boot("cp1", 11);
    let w1 = lab.boot("w1", 21);
    let w2 = lab.boot("w2", 22);
    for host in [&cp1, &w1, &w2] {
        host.sh("for image in /lab/images/*.tar; do ctr -n k8s.io images import $image; done");
    }

    // Build a cluster of cp1 and w1 without joinwright.
    prepare_hosts_by_hand(&lab, [&cp1, &w1]);
    let join_command = init_and_join_by_hand(&cp1, &w1);
    assert_control_plane_errors_are_diagnosed(&cp1);

    // Adopt it. No process or pod may restart.
    let cluster_file = import_cluster(&lab, &cp1, &w1);
    render_with_the_clusters_secrets(&lab, &cp1, &cluster_file);
    let processes_before = list_processes([&cp1, &w1]);
    let pods_before = list_pods(&cp1);
    apply_bundles_and_check([&cp1, &w1]);

    // Let joins of w2 fail in several ways, and then wipe w2. The cluster is still undisturbed.
    assert_join_errors_are_diagnosed(&lab, &w2, &join_command);
    w2.reinstall();
    w2.sh("for image in /lab/images/{pause,kube-proxy}.tar; do ctr -n k8s.io images import $image; done");
    assert_eq!(list_processes([&cp1, &w1]), processes_before);
    assert_eq!(list_pods(&cp1), pods_before);

    // Add w2 with joinwright. The processes on the other nodes still do not restart.
    lab.render(&cluster_file.replace(
        "nodes:\n",
        "nodes:\n  - {name: w2, address: 10.77.0.22, roles: worker}\n",
    ));
    assert!(cp1.apply().changed);
    assert!(w1.apply().changed);
    w2.bootstrap("").exits(0);
    assert_eq!(list_processes([&cp1, &w1]), processes_before);

    cp1.set_up_pod_network(&[&cp1, &w1, &w2]);
    cp1.assert_pods_talk(&w2, &w1);

    converge_keeps_a_flag_that_import_has_not_seen(&cp1, &w1);
}

fn converge_keeps_a_flag_that_import_has_not_seen(cp1: &Host<'_>, w1: &Host<'_>) {
    let processes_before = list_processes([cp1, w1]);
    cp1.converge("").exits(0);
    assert_eq!(list_processes([cp1, w1]), processes_before);

    let flags = "/var/lib/kubelet/kubeadm-flags.env";
    w1.sh(&format!("sed -i 's/ARGS=\"/&--v=3 /' {flags}"));
    w1.converge("")
        .exits(1)
        .prints("has --v, which the cluster file does not set");
    w1.sh(&format!("grep -e --v=3 {flags}; sed -i 's/--v=3 //' {flags}"));
    w1.converge("").exits(0);
}

/// Sets the hosts up for kubeadm as an administrator would, and writes kubeadm.yaml to the shared folder.
fn prepare_hosts_by_hand(lab: &Lab, hosts: [&Host<'_>; 2]) {
    for host in hosts {
        let name = &host.name;
        host.sh(&format!(
            "hostnamectl hostname {name} || {{ hostname {name}; echo {name} >/etc/hostname; }}
             sysctl net.ipv4.ip_forward=1
             systemctl enable kubelet"
        ));
    }
    lab.write("kubeadm.yaml", kubeadm_config());
    for host in hosts {
        host.sh(
            "sed -i 's/SystemdCgroup = false/SystemdCgroup = true/' /etc/containerd/config.toml
             systemctl restart containerd",
        );
    }
}

/// Returns the config for `kubeadm init`.
fn kubeadm_config() -> String {
    let etcd_version = std::fs::read_to_string(Lab::program("../etcd-version")).unwrap();
    let etcd_version = etcd_version.trim();
    format!(
        "apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v{KUBERNETES_VERSION}
networking: {{podSubnet: 10.244.0.0/16}}
apiServer: {{extraArgs: [{{name: audit-log-maxage, value: '30'}}]}}
etcd: {{local: {{imageTag: {etcd_version}-0}}}}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
evictionHard: {{nodefs.available: 100Mi}}
imageGCHighThresholdPercent: 100
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables
conntrack: {{maxPerCore: 0}}
"
    )
}

/// Runs `kubeadm init` on cp1 and `kubeadm join` on w1, and adds a pod network. Returns the join command.
fn init_and_join_by_hand(cp1: &Host<'_>, w1: &Host<'_>) -> String {
    cp1.sh(
        "kubeadm init --config /lab/share/kubeadm.yaml --skip-phases addon/coredns
            install -D /etc/kubernetes/admin.conf /root/.kube/config",
    );
    let join_command = cp1.sh("kubeadm token create --print-join-command");
    w1.sh(&join_command);

    // Until there is a pod network, the kubelet logs an error that `diagnose` must recognise.
    w1.wait_until("journalctl -u kubelet | grep 'network not ready'");
    w1.assert_diagnosed("journalctl -u kubelet", &["cni.not-installed"]);

    cp1.set_up_pod_network(&[cp1, w1]);
    cp1.sh("kubectl label node w1 disk=ssd
            kubectl -n kube-system rollout status daemonset kube-proxy");
    join_command
}

/// Asserts that `diagnose` recognises the error for a Service without endpoints, and the election in etcd's log.
fn assert_control_plane_errors_are_diagnosed(cp1: &Host<'_>) {
    cp1.sh("kubectl create service clusterip web --tcp 80");
    cp1.assert_diagnosed(
        "kubectl get --raw /api/v1/namespaces/default/services/web:80/proxy/",
        &["cluster.no-endpoints"],
    );
    cp1.sh("kubectl delete service web");

    cp1.assert_diagnosed("cat /var/log/pods/*_etcd-*/*/*.log", &["etcd.elections"]);
}

/// Runs `joinwright import` on the cluster's objects and the hosts' files, and returns the cluster file.
fn import_cluster(lab: &Lab, cp1: &Host<'_>, w1: &Host<'_>) -> String {
    lab.write("nodes.json", cp1.sh("kubectl get nodes -o json"));
    lab.write(
        "settings.yaml",
        cp1.sh("kubectl -n kube-system get configmap kubeadm-config kubelet-config kube-proxy -o yaml"),
    );
    for host in [cp1, w1] {
        copy_from_host(
            host,
            "tar -cC / etc/kubernetes etc/hostname etc/hosts var/lib/kubelet/config.yaml",
            &format!("hosts/{}", host.name),
        );
    }

    let imported = lab
        .joinwright(&["import", "nodes.json", "settings.yaml", "hosts"])
        .exits(0);
    // No key from a kubeconfig may reach the output. A PEM block in base64 starts with "LS0t".
    assert!(!imported.to_string().contains("LS0t"), "{imported}");

    // `import` does not recognise the lab's pod network, which works like Flannel.
    imported.stdout.replace("name: none", "name: flannel")
}

/// Asserts that `render` refuses to generate CAs for an adopted cluster, and then renders with those from cp1.
fn render_with_the_clusters_secrets(lab: &Lab, cp1: &Host<'_>, cluster_file: &str) {
    lab.write("cluster.yaml", cluster_file);
    lab.joinwright(&["render", "cluster.yaml"])
        .exits(1)
        .prints("an adopted cluster has its own");

    copy_from_host(
        cp1,
        "tar -cC /etc/kubernetes/pki {ca,front-proxy-ca,etcd/ca}.{crt,key} sa.key",
        "secrets/kubernetes",
    );
    lab.render(cluster_file);
}

/// Lists the running containerd, kubelet and containers of each host. A restart of any of them changes the list.
fn list_processes(hosts: [&Host<'_>; 2]) -> [String; 2] {
    hosts.map(|host| {
        host.sh("systemctl show -p InvocationID containerd kubelet
                 ctr -n k8s.io tasks ls | sort")
    })
}

/// Lists the pods' UIDs and restart counts.
fn list_pods(cp1: &Host<'_>) -> String {
    cp1.sh("kubectl get pods -A -o 'jsonpath={..uid} {..restartCount}'")
}

/// Applies each host's bundle after a dry run, and starts the service. The checks and `bootstrap` must then succeed.
fn apply_bundles_and_check(hosts: [&Host<'_>; 2]) {
    for host in hosts {
        // Exit code 4 means that the dry run found changes.
        let state_before = host.dump_state();
        host.agent(&format!("apply {} --dry-run", host.bundle()))
            .exits(4)
            .prints("99-joinwright.conf");
        assert_eq!(host.dump_state(), state_before);

        host.apply();
        host.start_service();
    }

    for host in hosts {
        // Wait for the service's first run of the checks.
        host.wait_until("curl -fsS localhost:10291/metrics | grep '^joinwright_rounds_total [1-9]'");
        host.check_when_settled()
            .allowing(MACHINE_DEPENDENT_CHECKS)
            .assert_clean();
        host.bootstrap("").exits(0);
    }
}

/// Asserts that `diagnose` recognises the errors for a wrong token, CA hash, node name and TLS server name.
fn assert_join_errors_are_diagnosed(lab: &Lab, w2: &Host<'_>, join_command: &str) {
    w2.sh("sysctl net.ipv4.ip_forward=1");

    lab.write("join.yaml", JOIN_CONFIG_WITH_WRONG_TOKEN);
    w2.assert_diagnosed("kubeadm join --config /lab/share/join.yaml", &["join.token"]);

    let join_without_hash = join_command.split(" --discovery-token-ca").next().unwrap();
    let wrong_hash = "0".repeat(64);
    w2.assert_diagnosed(
        &format!("{join_without_hash} --discovery-token-ca-cert-hash sha256:{wrong_hash}"),
        &["pki.other-ca"],
    );

    w2.assert_diagnosed(&format!("{join_command} --node-name w1"), &["identity.name-taken"]);

    w2.assert_diagnosed(
        "kubectl --kubeconfig <(joinwright kubeconfig /lab/share/cluster.yaml) --tls-server-name other get nodes",
        &["pki.name"],
    );
}
