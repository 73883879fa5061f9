//! Renews kubeadm's certificates: one that is near its end, and all of them on a cluster that is down because of that.

use joinwright_model::report::Status::{Fail, Warn};
use joinwright_tests::five_nodes::{STACKED, WORKER, boot_with_images};
use joinwright_tests::{Host, Lab, cluster_file, in_parallel};

use crate::common::*;

/// Defines `redate END FILE...`, which signs certificates again so that they have begun a year ago and end at `END`.
const REDATE: &str = r#"
    redate() {
      local end=$1 file ca pki=/etc/kubernetes/pki
      for file in "${@:2}"; do
        case $file in *etcd*) ca=$pki/etcd/ca ;; *front-proxy*) ca=$pki/front-proxy-ca ;; *) ca=$pki/ca ;; esac
        [[ -e $ca.key ]] || ca=/lab/share/out/nodes/cp1/files$ca
        if [[ $file == *.conf ]]; then
          grep -oP 'client-certificate-data: \K.*' "$file" | base64 -d >/run/old.pem
        else
          cp "$file" /run/old.pem
        fi
        openssl x509 -in /run/old.pem -CA $ca.crt -CAkey $ca.key -out /run/new.pem \
          -not_before "$(date -ud '1 year ago' +%Y%m%d%H%M%SZ)" -not_after "$(date -ud "$end" +%Y%m%d%H%M%SZ)"
        case $file in
          *.conf) sed -i "s|client-certificate-data: .*|client-certificate-data: $(base64 -w0 /run/new.pem)|" "$file" ;;
          *.pem) openssl pkey -in /run/old.pem | cat /run/new.pem - >"$file" ;;
          *) cp /run/new.pem "$file" ;;
        esac
      done
    }
"#;

#[test]
fn certificates_are_renewed_before_and_after_they_expire() {
    let nodes = [
        ("cp1", 11, STACKED),
        ("cp2", 12, STACKED),
        ("cp3", 13, STACKED),
        ("w1", 21, WORKER),
    ];
    let lab = Lab::with_cluster_file(&cluster_file(&nodes));
    let admin = lab.boot_load_balancer(&[11, 12, 13]);
    let nodes = nodes.map(|(name, number, _)| boot_with_images(&lab, name, number));
    in_parallel(&nodes, |node| node.bootstrap("").exits(0));
    admin.set_up_pod_network(&nodes.each_ref());
    admin.sh("kubectl create configmap from-before");

    only_what_is_near_its_end_is_renewed(&nodes[0]);
    let_everything_expire(&nodes);
    assert_ne!(admin.run("kubectl --request-timeout 5s get nodes").code, Some(0));

    nodes[0]
        .run(&format!(
            "JOINWRIGHT_FAIL_AT='in RenewCertificates' joinwright-agent converge {} || exit",
            nodes[0].bundle()
        ))
        .exits(137);
    nodes[0].reboot();
    for output in converge_all(&nodes) {
        output.exits(0);
    }
    admin.set_up_pod_network(&nodes.each_ref());
    for node in &nodes {
        assert_agrees_with_bundle(node);
    }
    // This needs the controller manager, the scheduler and the worker's kubelet, and `logs` the API server's client.
    admin.sh("kubectl get configmap from-before
              kubectl create deployment app --image registry.k8s.io/pause:3.10.1
              kubectl rollout status deployment app --timeout 4m
              kubectl logs deployment/app");
}

fn only_what_is_near_its_end_is_renewed(cp1: &Host<'_>) {
    cp1.sh(&format!("{REDATE} redate '10 days' /etc/kubernetes/scheduler.conf"));
    cp1.check("--only pki.validity")
        .assert_finding("pki.validity", Warn, &["scheduler.conf expires", "converge"]);
    let others =
        || process_ids(cp1, "kube-apiserver|etcd|kubelet") + &cp1.sh("cat /etc/kubernetes/{admin.conf,pki/*.crt}");
    let others_before = others();
    let scheduler_before = process_ids(cp1, "kube-scheduler");

    cp1.agent("converge").exits(0);
    cp1.sh(
        "grep -oP 'client-certificate-data: \\K.*' /etc/kubernetes/scheduler.conf | base64 -d |
              openssl x509 -checkend $((300 * 86400))",
    );
    assert_ne!(process_ids(cp1, "kube-scheduler"), scheduler_before);
    assert!(others() == others_before, "more than the scheduler has changed");
}

fn let_everything_expire(nodes: &[Host<'_>; 4]) {
    for node in nodes {
        node.sh(&format!(
            "{REDATE} redate '1 hour ago' /var/lib/kubelet/pki/kubelet-client-current.pem"
        ));
    }
    for control_plane in &nodes[..3] {
        control_plane.sh(&format!(
            "{REDATE} cd /etc/kubernetes
             redate '1 hour ago' $(ls pki/*.crt pki/etcd/*.crt *.conf | grep -v 'ca.crt\\|^kubelet')"
        ));
    }
    // This ends the connections that were made while the certificates were valid.
    in_parallel(nodes, Host::reboot);
    nodes[0].check("--only pki.validity").assert_finding(
        "pki.validity",
        Fail,
        &["admin.conf expired", "apiserver.crt expired"],
    );
}
