//! Tests the two certificates with which an API server calls a kubelet, as for `kubectl logs`.
//!
//! On the first control plane, kubeadm gets one CPU, so this also tests `kubeadm.ignorePreflightErrors`.

use joinwright_model::report::Status::{Fail, Pass};
use joinwright_tests::five_nodes::{STACKED, boot_with_images};
use joinwright_tests::{CommandOutput, Host, KUBERNETES_VERSION, Lab, cluster_file};

use crate::bootstrap_command_killed_at;

/// Calls the kubelet of cp1 as the API server does, and prints the HTTP status.
const CALL_KUBELET: &str = "pki=/etc/kubernetes/pki
    curl -so /dev/null -w '%{http_code}' --cacert $pki/ca.crt \
      --cert $pki/apiserver-kubelet-client.crt --key $pki/apiserver-kubelet-client.key https://10.77.0.11:10250/pods";

#[test]
fn a_kubelet_that_the_api_server_cannot_call_is_reported_and_the_advice_helps() {
    let file = cluster_file(&[("cp1", 11, STACKED), ("cp2", 12, STACKED)]).replace(
        "kubeletConfiguration: {",
        "kubeletConfiguration: {serverTLSBootstrap: true, ",
    );
    let file = file.replace("kubeadm:\n", "kubeadm:\n  ignorePreflightErrors: NumCPU\n");
    let lab = Lab::with_cluster_file(&file);
    let admin = lab.boot_load_balancer(&[11, 12]);
    let cp1 = boot_with_images(&lab, "cp1", 11);
    let cp2 = boot_with_images(&lab, "cp2", 12);

    make_kubeadm_report_version(&cp2, "1.34.8");
    std::thread::scope(|scope| {
        let second = scope.spawn(|| cp2.bootstrap("--timeout 4m"));
        bootstrap_with_one_cpu(&cp1).exits(0);
        second
            .join()
            .unwrap()
            .exits(1)
            .prints("needs a ClusterRoleBinding that the cluster lacks");
    });
    cp1.run("journalctl -t joinwright-agent").prints("[WARNING NumCPU]");
    cp2.sh("test ! -e /etc/kubernetes/kubelet.conf");

    a_serving_certificate_needs_approval(&admin, &cp1);
    a_client_certificate_without_a_group_needs_a_binding(&admin, &cp1);

    // With the binding, cp2 gets as far as running kubeadm.
    let until_kubeadm = bootstrap_command_killed_at(&cp2, "[preflight]");
    cp2.run(&format!("{until_kubeadm} || exit $?")).exits(137);
}

fn bootstrap_with_one_cpu(host: &Host<'_>) -> CommandOutput {
    host.run(&format!(
        "taskset -c 0 joinwright-agent bootstrap {} --timeout 4m",
        host.bundle()
    ))
}

/// The lab has no kubeadm that is this new.
fn make_kubeadm_report_version(host: &Host<'_>, version: &str) {
    host.sh(&format!(
        r#"mv /usr/bin/kubeadm /usr/bin/kubeadm.real
           printf '%s\n' '#!/bin/sh' 'test "$1" = version || exec kubeadm.real "$@"' \
             'kubeadm.real "$@" | sed s/{KUBERNETES_VERSION}/{version}/' >/usr/bin/kubeadm
           chmod 755 /usr/bin/kubeadm"#
    ));
}

/// Asserts that the check fails, and returns the commands in its advice.
#[track_caller]
fn advised_commands(host: &Host<'_>, check_id: &str) -> Vec<String> {
    let checked = host
        .check("--only pki")
        .assert_finding(check_id, Fail, &["`kubectl logs`"]);
    let advice = checked.finding(check_id).advice.as_ref().unwrap();
    advice.split('`').skip(1).step_by(2).map(str::to_owned).collect()
}

fn a_serving_certificate_needs_approval(admin: &Host<'_>, cp1: &Host<'_>) {
    let through_api_server = "kubectl get --raw /api/v1/nodes/cp1/proxy/healthz";
    admin.sh(through_api_server);

    // The agent has approved the first request. While it is stopped, nobody approves the next.
    cp1.sh("systemctl stop joinwright-agent kubelet
            rm /var/lib/kubelet/pki/kubelet-server-*
            systemctl start kubelet");
    admin.wait_until("kubectl get csr | grep kubelet-serving.*Pending");
    cp1.wait_until("curl -fsS localhost:10248/healthz");
    admin
        .run(&format!("{through_api_server} 2>&1"))
        .exits(1)
        .prints("tls: internal error");

    let commands = advised_commands(cp1, "pki.kubelet-serving");
    let [_journal, list, _describe, approve] = &commands[..] else {
        panic!("expected four commands: {commands:?}")
    };
    let newest = admin.sh(&format!(
        "{list} --sort-by .metadata.creationTimestamp -o name | tail -n 1"
    ));
    admin.sh(&approve.replace("NAME", &newest));

    admin.wait_until(through_api_server);
    cp1.check("--only pki")
        .assert_finding("pki.kubelet-serving", Pass, &["valid until"])
        .assert_clean();
    cp1.sh("systemctl start joinwright-agent");
}

fn a_client_certificate_without_a_group_needs_a_binding(admin: &Host<'_>, cp1: &Host<'_>) {
    assert_eq!(cp1.sh(CALL_KUBELET), "200");
    // Issue the certificate as newer releases of kubeadm do.
    cp1.sh("cd /etc/kubernetes/pki
            openssl req -new -key apiserver-kubelet-client.key -subj /CN=kube-apiserver-kubelet-client \
              -addext extendedKeyUsage=clientAuth -addext basicConstraints=CA:false \
              -CA ca.crt -CAkey ca.key -days 365 -out apiserver-kubelet-client.crt");
    assert_eq!(cp1.sh(CALL_KUBELET), "403");

    admin.sh(&advised_commands(cp1, "pki.kubelet-client")[0]);
    // The kubelet remembers a refusal for 30 s.
    cp1.wait_until(&format!("{CALL_KUBELET} | grep -x 200"));
    cp1.check("--only pki").assert_clean();
}
