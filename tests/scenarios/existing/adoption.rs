//! Taking over what someone else has built.

use joinwright_tests::{Host, Lab, MACHINE};

/// Into the shared folder.
fn fetch(host: &Host<'_>, script: &str, folder: &str) {
    host.lab.write("fetched", host.sh(&format!("{script} | base64")));
    host.lab
        .run(
            "sh",
            &[
                "-ec",
                &format!("mkdir -p {folder}; base64 -d fetched | tar -xC {folder}"),
            ],
        )
        .exits(0);
}

#[cfg(feature = "full")]
#[test]
fn a_plain_kubeadm_cluster_is_adopted_undisturbed_and_gains_a_worker() {
    let lab = Lab::default();
    let (cp1, w1, w2) = (lab.boot("cp1", 11), lab.boot("w1", 21), lab.boot("w2", 22));
    for host in [&cp1, &w1, &w2] {
        host.sh("for image in /lab/images/*.tar; do ctr -n k8s.io images import $image; done");
    }
    for host in [&cp1, &w1] {
        host.sh(&format!("hostnamectl hostname {0} || {{ hostname {0}; echo {0} >/etc/hostname; }}; sysctl net.ipv4.ip_forward=1; systemctl enable kubelet", host.name));
    }
    let etcd = std::fs::read_to_string(Lab::program("../etcd-version")).unwrap();
    lab.write(
        "kubeadm.yaml",
        format!(
            "apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v{}
networking: {{podSubnet: 10.244.0.0/16}}
apiServer: {{extraArgs: [{{name: audit-log-maxage, value: '30'}}]}}
etcd: {{local: {{imageTag: {}-0}}}}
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
",
            joinwright_tests::KUBERNETES,
            etcd.trim()
        ),
    );
    for host in [&cp1, &w1] {
        host.sh("sed -i 's/SystemdCgroup = false/SystemdCgroup = true/' /etc/containerd/config.toml; systemctl restart containerd");
    }
    cp1.sh("kubeadm init --config /lab/share/kubeadm.yaml --skip-phases addon/coredns; install -D /etc/kubernetes/admin.conf /root/.kube/config");
    let join = cp1.sh("kubeadm token create --print-join-command");
    w1.sh(&join);
    w1.wait_until("journalctl -u kubelet | grep 'network not ready'");
    w1.logs("journalctl -u kubelet", &["cni.not-installed"]);
    cp1.connect_pods(&[&cp1, &w1]);
    cp1.sh("kubectl label node w1 disk=ssd; kubectl -n kube-system rollout status daemonset kube-proxy; kubectl create service clusterip web --tcp 80");
    cp1.logs(
        "kubectl get --raw /api/v1/namespaces/default/services/web:80/proxy/",
        &["cluster.no-endpoints"],
    );
    cp1.sh("kubectl delete service web");
    cp1.logs("cat /var/log/pods/*_etcd-*/*/*.log", &["etcd.elections"]);

    lab.write("nodes.json", cp1.sh("kubectl get nodes -o json"));
    lab.write(
        "settings.yaml",
        cp1.sh("kubectl -n kube-system get configmap kubeadm-config kubelet-config kube-proxy -o yaml"),
    );
    for host in [&cp1, &w1] {
        fetch(
            host,
            "tar -cC / etc/kubernetes etc/hostname etc/hosts var/lib/kubelet/config.yaml",
            &format!("hosts/{}", host.name),
        );
    }
    let imported = lab
        .joinwright(&["import", "nodes.json", "settings.yaml", "hosts"])
        .exits(0);
    assert!(!imported.to_string().contains("LS0t"), "{imported}");
    let file = imported.stdout.replace("name: none", "name: flannel");
    lab.write("cluster.yaml", &file);
    lab.joinwright(&["render", "cluster.yaml"])
        .exits(1)
        .says("an adopted cluster has its own");
    fetch(
        &cp1,
        "tar -cC /etc/kubernetes/pki {ca,front-proxy-ca,etcd/ca}.{crt,key} sa.key",
        "secrets/kubernetes",
    );
    lab.render(&file);

    let running = || {
        let processes = "systemctl show -p InvocationID containerd kubelet; ctr -n k8s.io tasks ls | sort";
        [
            cp1.sh(processes),
            w1.sh(processes),
            cp1.sh("kubectl get pods -A -o 'jsonpath={..uid} {..restartCount}'"),
        ]
    };
    let before = running();
    for host in [&cp1, &w1] {
        let state = host.state();
        host.agent(&format!("apply {} --dry-run", host.bundle()))
            .exits(4)
            .says("99-joinwright.conf");
        assert_eq!(host.state(), state);
        host.apply();
        host.serve();
    }
    for host in [&cp1, &w1] {
        host.wait_until("curl -fsS localhost:10291/metrics | grep '^joinwright_rounds_total [1-9]'");
        host.check_when_settled().allowing(MACHINE).is_clean();
        host.bootstrap("").exits(0);
    }

    w2.sh("sysctl net.ipv4.ip_forward=1");
    lab.write(
        "join.yaml",
        "apiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration\ntimeouts: {discovery: 5s}\ndiscovery:
  bootstrapToken: {apiServerEndpoint: '10.77.0.11:6443', token: abcdef.0123456789abcdef, unsafeSkipCAVerification: true}\n",
    );
    w2.logs("kubeadm join --config /lab/share/join.yaml", &["join.token"]);
    w2.logs(
        &format!(
            "{} --discovery-token-ca-cert-hash sha256:{}",
            join.split(" --discovery-token-ca").next().unwrap(),
            "0".repeat(64)
        ),
        &["pki.other-ca"],
    );
    w2.logs(&format!("{join} --node-name w1"), &["identity.name-taken"]);
    w2.logs(
        "kubectl --kubeconfig <(joinwright kubeconfig /lab/share/cluster.yaml) --tls-server-name other get nodes",
        &["pki.name"],
    );
    w2.reinstall();
    w2.sh("for image in /lab/images/{pause,kube-proxy}.tar; do ctr -n k8s.io images import $image; done");
    assert_eq!(running(), before);

    lab.render(&file.replace(
        "nodes:\n",
        "nodes:\n  - {name: w2, address: 10.77.0.22, roles: worker}\n",
    ));
    assert!(cp1.apply() && w1.apply());
    w2.bootstrap("").exits(0);
    assert_eq!(running()[..2], before[..2]);
    cp1.connect_pods(&[&cp1, &w1, &w2]);
    cp1.assert_pods_talk(&w2, &w1);
}

#[test]
fn a_hand_written_member_is_adopted_only_if_it_would_come_back() {
    let lab = Lab::default();
    let file = joinwright_tests::cluster_file(&[("e1", 11, "roles: [control-plane, etcd]")]);
    lab.write("theirs/cluster.yaml", file);
    lab.joinwright(&["render", "theirs/cluster.yaml"]).exits(0);
    let host = lab.boot("e1", 11);
    let (url, pki) = ("https://10.77.0.11", "/srv/tls");
    lab.write("etcd.env", format!(
        "ETCD_NAME=old\nETCD_DATA_DIR=/srv/etcd\nETCD_INITIAL_CLUSTER_TOKEN=office\nETCD_INITIAL_CLUSTER=old={url}:2380
ETCD_LISTEN_PEER_URLS={url}:2380\nETCD_INITIAL_ADVERTISE_PEER_URLS={url}:2380
ETCD_LISTEN_CLIENT_URLS={url}:2379\nETCD_ADVERTISE_CLIENT_URLS={url}:2379\nETCD_MAX_WALS=9
ETCD_CERT_FILE={pki}/server.crt\nETCD_KEY_FILE={pki}/server.key\nETCD_PEER_CERT_FILE={pki}/peer.crt\nETCD_PEER_KEY_FILE={pki}/peer.key\n"
    ));
    host.sh(&format!(
        "hostname e1; echo e1 >/etc/hostname; cp -r /lab/share/theirs/out/nodes/e1/files/etc/etcd/pki {pki}; cp /lab/share/etcd.env /etc/
         printf '[Service]\\nType=notify\\nEnvironmentFile=/etc/etcd.env\\nExecStart=etcd\\n' >/etc/systemd/system/etcd.service
         systemctl daemon-reload; systemctl start etcd; etcdctl --cacert {pki}/ca.crt --endpoints {url}:2379 put kept yes"
    ));
    host.wait_until(&format!(
        "etcdctl --endpoints {url}:2379 --command-timeout 1s get a &>/run/refused.txt || grep authority /run/refused.txt"
    ));
    host.logs("cat /run/refused.txt", &["pki.other-ca"]);
    host.wait_until("journalctl -u etcd | grep 'rejected.*certificate'");
    host.logs("journalctl -u etcd", &["etcd.client-certificate"]);
    fetch(
        &host,
        "tar -cC / etc/hostname etc/etcd.env etc/systemd/system/etcd.service",
        "e1",
    );
    let imported = lab
        .joinwright(&[
            "import",
            "e1",
            "theirs/out/nodes/e1/files/etc/joinwright/kubeadm-settings.yaml",
        ])
        .exits(1)
        .says("there is no control plane");
    let file = imported.stdout.replace("[etcd]", "[control-plane, etcd]");
    lab.run("sh", &["-ec", "cp -r theirs/secrets .; rm -r secrets/lab/issued"])
        .exits(0);

    let apply = || host.agent(&format!("apply {}", host.bundle()));
    lab.render(&file.replace("/srv/etcd", "/srv/other"));
    apply().exits(1).says("etcd.dataDir cannot change from /srv/etcd");
    lab.render(&file.replace("name: old", "name: new"));
    apply().exits(1).says("its name is old");
    lab.render(&file);
    apply().exits(1).says("/srv/etcd does not belong to the user etcd");
    host.sh("id etcd || useradd -r etcd; chown -R etcd: /srv/etcd");
    host.sh(
        "cp /etc/etcd.env /etc/systemd/system/etcd.service /root/; install -D /usr/bin/etcd /opt/etcd
             sed -i s/:2379/:4001/ /etc/etcd.env; sed -i s,=etcd,=/opt/etcd, /etc/systemd/system/etcd.service",
    );
    apply()
        .exits(1)
        .says("no longer serve its clients at https://10.77.0.11:4001")
        .says("it runs /opt/etcd");
    host.sh("cp /root/etcd.env /etc/; cp /root/etcd.service /etc/systemd/system/");
    let process = host.sh("pgrep -x etcd");
    apply().exits(0).says("etcd keeps its old settings until it restarts");
    assert_eq!(host.sh("pgrep -x etcd"), process);
    host.sh(
        "grep -x ETCD_MAX_WALS=9 /etc/etcd/etcd.conf; grep TOKEN=office /etc/etcd/etcd.conf; systemctl restart etcd",
    );
    assert_eq!(host.sh(&Host::etcdctl(&[11], "get kept --print-value-only")), "yes");
    host.check("--only etcd --wait 60s").allowing(MACHINE).is_clean();
}
