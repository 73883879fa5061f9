//! Tests manifests, `files`, `kubeletExtraArgs`, the approval of serving certificates and the way `verify` cleans up, on
//! a control plane behind ufw and a worker behind nftables.

use joinwright_model::report::Status::Warn;
use joinwright_tests::five_nodes::boot_with_images;
use joinwright_tests::virtual_ip::with_virtual_ip;
use joinwright_tests::{Host, Lab, MACHINE_DEPENDENT_CHECKS, cluster_file, flannel_stand_in};

use crate::*;

const SECRET: &str = "c2l4dGVlbiBieXRlIGtleQ==";

const AUDIT_POLICY: &str = "apiVersion: audit.k8s.io/v1
kind: Policy
rules: [{level: Metadata, verbs: [create], resources: [{resources: [secrets]}]}]
";

/// A CRD and an object of its kind, which the API server takes only a moment later.
const WIDGETS: &str = "apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.lab.test}
spec:
  group: lab.test
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {x-kubernetes-preserve-unknown-fields: true, type: object}}}
---
{apiVersion: lab.test/v1, kind: Widget, metadata: {name: one}, spec: {mode: 0644, shiny: yes, label: '007'}}
";

fn settings(data: &str) -> String {
    format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: settings}}, {data}}}")
}

fn two_node_cluster_file() -> String {
    let nodes = [
        ("cp1", 11, "roles: control-plane"),
        ("w1", 21, "roles: worker, kubeletExtraArgs: {max-pods: 77}"),
    ];
    let api_server = "apiServer: {extraArgs: {audit-policy-file: /etc/kubernetes/audit.yaml, audit-log-path: '-', \
                      encryption-provider-config: /etc/kubernetes/encryption.yaml}}";
    let network = "adminSubnets: 10.77.0.200, cni: {name: flannel, manifest: flannel.yaml, mtu: 1400}";
    let file = with_virtual_ip(&cluster_file(&nodes))
        .replace("cni: flannel", network)
        .replace("  skipPhases: [addon/coredns]\n", "")
        .replace(
            "kubeletConfiguration: {",
            "kubeletConfiguration: {serverTLSBootstrap: true, ",
        )
        .replace(
            "clusterConfiguration: {",
            &format!("clusterConfiguration: {{{api_server}, "),
        );
    format!(
        "{file}kubeletExtraArgs: {{max-pods: 55}}
addons: [widgets.yaml, settings.yaml]
files:
  - {{path: /etc/kubernetes/audit.yaml, source: audit.yaml, mode: 0644}}
  - path: /etc/kubernetes/encryption.yaml
    content: |
      apiVersion: apiserver.config.k8s.io/v1
      kind: EncryptionConfiguration
      resources: [{{resources: [secrets], providers: [{{aescbc: {{keys: [{{name: one, secret: {SECRET}}}]}}}}]}}]
"
    )
}

fn render_with_settings(lab: &Lab, data: &str) {
    lab.write("settings.yaml", settings(data));
    lab.render(&two_node_cluster_file());
}

#[test]
fn a_cluster_gets_its_manifests_files_and_certificates() {
    let lab = Lab::default();
    lab.write("flannel.yaml", flannel_stand_in());
    lab.write("widgets.yaml", WIDGETS);
    lab.write("audit.yaml", AUDIT_POLICY);
    render_with_settings(&lab, "dta: {colour: red}");
    let cp1 = boot_with_images(&lab, "cp1", 11);
    let w1 = boot_with_images(&lab, "w1", 21);
    cp1.enable_firewall("ufw");
    w1.enable_firewall("nftables");
    let workstation = lab.boot("workstation", 200);
    workstation.sh("ln -s /lab/share /root/project; mkdir /root/.kube");
    let kubeconfig = in_project(&workstation, "joinwright kubeconfig cluster.yaml >/root/.kube/config").exits(0);
    assert_eq!(kubeconfig.stderr, "");

    a_rejected_manifest_stops_only_the_control_plane(&cp1, &w1);
    the_next_run_resumes_at_that_manifest(&cp1, &workstation);
    assert_every_test_passes(&workstation);
    for host in [&cp1, &w1] {
        host.check_when_settled()
            .allowing(MACHINE_DEPENDENT_CHECKS)
            .assert_clean();
    }

    the_files_and_flags_are_in_effect(&cp1, &w1, &workstation);
    only_a_kubelets_own_request_is_approved(&cp1, &w1, &workstation);
    a_manifest_is_applied_again_only_when_it_changes(&cp1, &workstation);
    verify_cleans_up_however_it_ends(&workstation);
    a_refusal_by_the_api_server_is_a_failed_test(&workstation);
    only_the_admin_subnets_reach_the_cluster(&lab, &cp1, &w1);
}

fn a_rejected_manifest_stops_only_the_control_plane(cp1: &Host<'_>, w1: &Host<'_>) {
    let on_cp1 = cp1.bootstrap("").exits(1);
    on_cp1
        .prints("rejects the ConfigMap settings in settings.yaml")
        .prints(".dta: field not declared");
    assert_eq!(cp1.bootstrap_result()["stage"], "addons");
    cp1.check("--only drift.addons")
        .assert_finding("drift.addons", Warn, &["settings.yaml"]);
    w1.bootstrap("--timeout 3m").exits(0);
}

fn the_next_run_resumes_at_that_manifest(cp1: &Host<'_>, workstation: &Host<'_>) {
    render_with_settings(cp1.lab, "data: {colour: red, size: small}");
    cp1.bootstrap("--dry-run").exits(4).prints("apply settings.yaml");
    assert_eq!(applied_by_bootstrap(cp1), ["applied settings.yaml"]);

    let widget = workstation.sh("kubectl get widget one -o 'jsonpath={.spec}'");
    assert_eq!(widget, r#"{"label":"007","mode":420,"shiny":true}"#);
}

/// Runs `bootstrap`, and returns its changes that are about manifests.
#[track_caller]
fn applied_by_bootstrap(host: &Host<'_>) -> Vec<String> {
    let result = host.bootstrap("-o json").exits(0).json();
    let changes = result["changes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|change| change.as_str().unwrap());
    changes
        .filter(|change| change.starts_with("applied "))
        .map(str::to_owned)
        .collect()
}

fn the_files_and_flags_are_in_effect(cp1: &Host<'_>, w1: &Host<'_>, workstation: &Host<'_>) {
    workstation.sh("kubectl create secret generic note --from-literal text=hunter2");
    let stored = cp1.sh(&Host::etcdctl_command(
        &[11],
        "get /registry/secrets/default/note | tr -d '\\0'",
    ));
    assert!(
        stored.contains("k8s:enc:aescbc:v1:one") && !stored.contains("hunter2"),
        "{stored}"
    );
    cp1.wait_until("grep -rq 'audit.k8s.io.*/namespaces/default/secrets' /var/log/pods/*apiserver*");
    w1.sh("test ! -e /etc/kubernetes/encryption.yaml");

    assert_eq!(
        workstation.sh("kubectl get nodes -o 'jsonpath={..capacity.pods}'"),
        "55 77"
    );
    assert_eq!(w1.sh("cat /sys/class/net/flannel.1/mtu"), "1400");
}

fn only_a_kubelets_own_request_is_approved(cp1: &Host<'_>, w1: &Host<'_>, workstation: &Host<'_>) {
    // metrics-server verifies the kubelet in this way.
    cp1.sh("curl -sS --cacert /etc/kubernetes/pki/ca.crt https://10.77.0.21:10250/healthz");

    for (name, addresses) in [("greedy", "IP:10.77.0.21,IP:10.77.0.10"), ("modest", "IP:10.77.0.21")] {
        w1.sh(&format!(
            r#"request=$(openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout /dev/null \
                 -subj /O=system:nodes/CN=system:node:w1 -addext subjectAltName=DNS:w1,{addresses} | base64 -w0)
               echo "{{apiVersion: certificates.k8s.io/v1, kind: CertificateSigningRequest, metadata: {{name: {name}}},
                 spec: {{request: $request, signerName: kubernetes.io/kubelet-serving, usages: [digital signature, server auth]}}}}" |
                 sed '1i---' | kubectl --kubeconfig /etc/kubernetes/kubelet.conf create --validate=false -f -"#
        ));
    }
    workstation.wait_until("kubectl get csr modest | grep Approved,Issued");
    cp1.wait_until("journalctl -u joinwright-agent | grep 'not approving the request greedy.*asks for 10.77.0.10'");
    workstation.sh("kubectl get csr greedy | grep Pending");
}

fn a_manifest_is_applied_again_only_when_it_changes(cp1: &Host<'_>, workstation: &Host<'_>) {
    let read_settings = || workstation.sh("kubectl get configmap settings -o 'jsonpath={.data}'");
    workstation.sh(r#"kubectl patch configmap settings -p '{"data": {"colour": "green"}}'"#);
    cp1.bootstrap("").exits(0).prints("No change");
    assert_eq!(read_settings(), r#"{"colour":"green","size":"small"}"#);

    cp1.sh(&format!("cp -r {} /root/older", cp1.bundle()));
    render_with_settings(cp1.lab, "data: {colour: blue}");
    assert_eq!(applied_by_bootstrap(cp1), ["applied settings.yaml"]);
    assert_eq!(read_settings(), r#"{"colour":"blue"}"#);

    // This host now stands for a control plane that has not had the latest bundle.
    cp1.agent("apply --force /root/older").exits(0);
    cp1.agent("bootstrap /root/older")
        .exits(0)
        .prints("No manifest is applied from this bundle");
    assert_eq!(read_settings(), r#"{"colour":"blue"}"#);
    assert!(applied_by_bootstrap(cp1).is_empty());
}

fn verify_cleans_up_however_it_ends(workstation: &Host<'_>) {
    let start_and_signal = |signal: &str| {
        in_project(
            workstation,
            &format!(
                "joinwright verify cluster.yaml --image localhost:1/missing & verify=$!
                 until kubectl get pods -A | grep -q ^joinwright-verify; do sleep 0.2; done
                 kill -{signal} $verify
                 wait $verify"
            ),
        )
    };
    start_and_signal("TERM").exits(3).prints("was interrupted");
    assert_eq!(namespaces_of_verify(workstation), "");

    start_and_signal("KILL").exits(137);
    assert_ne!(namespaces_of_verify(workstation), "");
    let result = verify(workstation, "--image localhost:1/missing --timeout 15s", 1);
    assert_eq!(tests_with_status(&result, "fail"), ["pods"]);
    assert_eq!(failed_paths(&result, "pods"), ["cp1", "w1"]);
    assert!(
        result["tests"][1]["failures"][0]["error"]
            .to_string()
            .contains("localhost:1/missing"),
        "{result:#}"
    );
}

fn a_refusal_by_the_api_server_is_a_failed_test(workstation: &Host<'_>) {
    workstation.sh("kubectl create -f - <<'EOF'
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: dead}
webhooks:
  - {name: dead.lab.test, clientConfig: {url: 'https://localhost:1'}, sideEffects: None, admissionReviewVersions: [v1],
     rules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [services]}]}
EOF");
    let result = verify(workstation, "", 1);
    assert_eq!(tests_with_status(&result, "fail"), ["api"]);
    assert_eq!(tests_with_status(&result, "pass"), ["pods"]);
    assert!(result["tests"][0].to_string().contains("dead.lab.test"), "{result:#}");
}

fn only_the_admin_subnets_reach_the_cluster(lab: &Lab, cp1: &Host<'_>, w1: &Host<'_>) {
    let outsider = lab.boot("outsider", 99);
    outsider.sh("ln -s /lab/share /root/project");
    assert!(!outsider.reaches(cp1, 6443) && !outsider.reaches(w1, 10290) && !outsider.reaches(w1, 10250));
    let note = "10.77.0.99, is outside `network.adminSubnets`";
    in_project(&outsider, "joinwright kubeconfig cluster.yaml")
        .exits(0)
        .prints(note);
    in_project(&outsider, "joinwright verify cluster.yaml")
        .exits(3)
        .prints(note);
}
