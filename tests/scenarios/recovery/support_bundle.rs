//! Plants a marker in every kind of secret on a control plane, and searches its support bundle for them.

use joinwright_tests::five_nodes::{STACKED, boot_with_images};
use joinwright_tests::{ENDPOINT, Host, Lab, cluster_file, with_bootstrap_token};

/// Every planted secret has this in it.
const MARKER: &str = "zqmarker";
/// The 32 bytes `zqmarker-encryption-key-01234567`.
const ENCRYPTION_KEY: &str = "enFtYXJrZXItZW5jcnlwdGlvbi1rZXktMDEyMzQ1Njc=";

/// With this audit policy, the API server writes every Secret to its own log.
const SETTINGS: &str = r#"
proxy: http://ops:zqmarker-proxy@10.77.0.99:3128
addons: [secret.yaml]
files:
  - {path: /etc/site/password, mode: '0600', content: zqmarker-private-file}
  - {path: /etc/site/tokens.csv, mode: '0600', content: 'zqmarker-static-token,ops,1'}
  - path: /etc/site/audit.yaml
    content: '{"apiVersion": "audit.k8s.io/v1", "kind": "Policy",
               "rules": [{"level": "RequestResponse", "resources": [{"resources": ["secrets"]}]}]}'
  - path: /etc/site/encryption.yaml
    mode: '0600'
    content: '{"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": [
               {"resources": ["secrets", "configmaps"],
                "providers": [{"secretbox": {"keys": [{"name": "a", "secret": "ENCRYPTION_KEY"}]}}]}]}'
"#;
const API_SERVER: &str = "apiServer: {
    extraArgs: {token-auth-file: /etc/site/tokens.csv, encryption-provider-config: /etc/site/encryption.yaml,
                audit-policy-file: /etc/site/audit.yaml, audit-log-path: '-'},
    extraEnvs: [{name: VENDOR_LICENCE, value: zqmarker-variable}],
    extraVolumes: [{name: site, hostPath: /etc/site, mountPath: /etc/site}]}";

/// Secrets in the host's own configs, which no cluster file knows of.
const PLANT_IN_CONFIGS: &str = r#"
    mkdir -p /etc/containerd/certs.d/a /etc/systemd/system/kubelet.service.d /etc/keepalived /etc/cni/net.d
    printf '[plugins.a.auth]\npassword = "zqmarker-registry"\n' >>/etc/containerd/config.toml
    printf '[host.b.header]\nauthorization = "Basic zqmarker-header"\n' >/etc/containerd/certs.d/a/hosts.toml
    printf '[Service]\nEnvironment="SITE=zqmarker-unit"\n' >/etc/systemd/system/kubelet.service.d/site.conf
    echo 'auth_pass zqmarker' >/etc/keepalived/keepalived.conf
    echo '{"plugins": [{"policy": {"k8s_auth_token": "zqmarker-cni"}}]}' >/etc/cni/net.d/99-other.conflist
    echo '//a/b /mnt cifs noauto,password=zqmarker-mount 0 0' >>/etc/fstab
    echo 'users: [{user: {token: zqmarker-kubeconfig}}]' >/etc/kubernetes/other.conf"#;

/// Has the kubelet's unit log every secret, some bare and some in the forms that components use.
const PLANT_IN_LOGS: &str = r#"
    {
      echo start of the planted lines
      for secret in proxy private-file static-token variable addon registry unit kubeconfig; do
        echo "cannot use zqmarker-$secret here"
      done
      echo 'dial https://a:zqmarker-url@b.example password="zqmarker two words" Bearer zqmarker-bearer'
      echo 'jwt eyJzqmarker.zqmarker.zqmarker and --certificate-key zqmarker-upload'
      echo 'container &Container{Env:[]EnvVar{EnvVar{Name:A,Value:zqmarker-pod}}}'
      cat /etc/joinwright/bootstrap-token /etc/site/encryption.yaml /etc/kubernetes/admin.conf
      cat $(grep -rl 'PRIVATE KEY' /etc/kubernetes /etc/joinwright /etc/etcd /var/lib/kubelet/pki -s)
      echo end of the planted lines
    } >/run/planted
    systemctl stop kubelet
    printf '[Service]\nExecStartPre=/bin/sh -c "cat /run/planted; sleep 1"\n' \
      >/etc/systemd/system/kubelet.service.d/log.conf
    systemctl daemon-reload
    systemctl start kubelet"#;

#[test]
fn with_stacked_etcd() {
    holds_no_secret_and_works_when_all_is_down(STACKED);
}

#[cfg(feature = "full")]
#[test]
fn with_systemd_etcd() {
    holds_no_secret_and_works_when_all_is_down(crate::cluster::SYSTEMD);
}

fn holds_no_secret_and_works_when_all_is_down(roles: &str) {
    let lab = Lab::default();
    lab.write(
        "secret.yaml",
        "{apiVersion: v1, kind: Secret, metadata: {name: a, namespace: default}, stringData: {a: zqmarker-addon}}",
    );
    let mut file = with_bootstrap_token(&cluster_file(&[("cp1", 11, roles)])).replace(ENDPOINT, "10.77.0.11:6443");
    if !file.contains("clusterConfiguration") {
        file = file.replace("kubeadm:\n", "kubeadm:\n  clusterConfiguration: {}\n");
    }
    file = file.replace(
        "clusterConfiguration: {",
        &format!("clusterConfiguration: {{{API_SERVER}, "),
    );
    lab.render(&(file + &SETTINGS.replace("ENCRYPTION_KEY", ENCRYPTION_KEY)));
    let cp1 = boot_with_images(&lab, "cp1", 11);
    cp1.bootstrap("").exits(0);

    cp1.sh("kubectl --kubeconfig /etc/kubernetes/admin.conf create secret generic b --from-literal b=zqmarker-live");
    // This is `zqmarker-live` in base64.
    cp1.wait_until("grep -r enFtYXJrZXItbGl2ZQ /var/log/pods");
    cp1.wait_until("nft list table ip kube-proxy");
    cp1.sh(PLANT_IN_CONFIGS);
    cp1.sh(PLANT_IN_LOGS);
    cp1.wait_until("journalctl -u kubelet | grep 'end of the planted lines'");

    let listing = collect_and_search(&cp1);
    assert!(listing.lines().next().unwrap().ends_with("/summary.txt"), "{listing}");
    cp1.sh("cd /root/unpacked/*
            grep 'Node cp1 (control-plane' summary.txt
            grep etcd.quorum report.txt
            grep 'lines read' diagnosis.txt
            grep 1.34.3 versions/kubelet.txt
            grep 'default via 10.77.0.254' network/routes.txt
            grep 'table ip kube-proxy' firewall/nftables.txt
            grep -e --token-auth-file=/etc/site/tokens.csv config/etc/kubernetes/manifests/kube-apiserver.yaml
            grep 'end of the planted lines' journal/kubelet.log
            grep -r audit.k8s.io pods/kube-system_kube-apiserver-cp1_*");
    cp1.agent("support-bundle /lab/share/out/archives/cp1.tar.gz")
        .exits(2)
        .prints("is not a support bundle");

    // Nothing runs any more, and a log has grown to 200 MB.
    cp1.sh(r#"systemctl disable --now kubelet containerd joinwright-agent
              systemctl disable etcd || true
              log=$(ls /var/log/pods/*kube-scheduler*/*/*.log | tail -1)
              head -c 200M < <(yes '2030-01-02T03:04:05Z stderr F flood') >>$log"#);
    cp1.reboot();
    collect_and_search(&cp1);
    cp1.sh("cd /root/unpacked/*
            grep FAIL summary.txt
            grep -r flood -q pods
            grep 'end of the planted lines' journal/kubelet.log
            test $(du -sm . | cut -f1) -le 20");

    the_snapshot_of_encrypted_data_is_restored(&cp1);
}

/// Writes and unpacks a support bundle, asserts that it has no secret, and returns the list of its files.
fn collect_and_search(host: &Host<'_>) -> String {
    let output = host.agent("support-bundle /root/support.tar.gz").exits(0);
    assert!(!output.to_string().contains(MARKER), "{output}");
    assert_eq!(host.sh("stat -c %a /root/support.tar.gz"), "600");
    let listing =
        host.sh("rm -rf /root/unpacked; mkdir /root/unpacked; tar -xvf /root/support.tar.gz -C /root/unpacked");

    // The patterns are the marker, its start in base64, the token, and each line of every key.
    host.sh(&format!(
        r"{{ echo {MARKER}; echo enFtYXJrZXI; cut -d. -f2 /etc/joinwright/bootstrap-token
            grep -hoP 'client-key-data: \K.{{64}}' /etc/kubernetes/*.conf
            sed -n '/BEGIN.*PRIVATE KEY/,/END/p' /run/planted /etc/kubernetes/pki/*.key 2>/dev/null || true
         }} | grep -E '.{{8}}' >/root/patterns
         test $(wc -l </root/patterns) -gt 50"
    ));
    let search = host.run("grep -rFf /root/patterns /root/unpacked | cut -c -400");
    assert_eq!(search.exits(1).stdout, "");
    listing
}

/// The CA cannot be read from such a snapshot. This also covers a host whose control plane is down after a reboot.
fn the_snapshot_of_encrypted_data_is_restored(host: &Host<'_>) {
    host.sh(
        "rm /etc/systemd/system/kubelet.service.d/log.conf /etc/cni/net.d/99-other.conflist
             head -n -2 /etc/containerd/config.toml >/root/config.toml; cp /root/config.toml /etc/containerd/
             systemctl daemon-reload
             systemctl start containerd",
    );
    host.wait_until("ctr version");
    host.run("joinwright-agent etcd restore /var/lib/etcd*/member/snap/db --yes")
        .exits(0)
        .prints("it has this cluster's etcd addresses");
    host.sh("kubectl --kubeconfig /etc/kubernetes/admin.conf get secret b -o yaml | grep enFtYXJrZXItbGl2ZQ");
}

#[cfg(feature = "full")]
#[test]
fn programs_that_hang_are_named_and_the_rest_is_collected() {
    let lab = Lab::default();
    let host = lab.boot("host", 11);
    host.sh(r"for program in systemctl journalctl nft kubeadm; do
                printf '#!/bin/sh\nexec sleep infinity\n' >/usr/local/bin/$program; chmod +x /usr/local/bin/$program
              done");
    host.sh("joinwright-agent support-bundle - | tar -xzC /root");
    host.sh("cd /root/joinwright-support-*
             grep 'firewall/nftables.txt: the program did not finish in time' summary.txt
             grep 'journal/kubelet.log: ' summary.txt
             grep 10.77.0.11 network/addresses.txt");
}
