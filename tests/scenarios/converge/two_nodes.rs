//! A control plane and a worker: what `check` and `status` say before `converge`, and its less common steps.

use joinwright_model::report::Status::{Skip, Warn};
use joinwright_tests::five_nodes::{STACKED, apply_and_wait_for_service, boot_with_images};
use joinwright_tests::{ENDPOINT, Host, Lab, cluster_file, in_parallel};

use crate::common::*;

const WORKER: &str = "roles: worker, labels: {rack: a, topology.kubernetes.io/zone: a}, taints: ['old:PreferNoSchedule'], \
                      kubeletConfiguration: {maxPods: 50}, kubeletExtraArgs: {v: 1}";
const POLICY: &str = r#"{"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "None"}]}"#;

#[test]
fn an_edit_is_reported_until_it_is_in_effect_and_a_bad_one_is_undone() {
    let file = cluster_file(&[("cp1", 11, STACKED), ("w1", 21, WORKER)]).replace(ENDPOINT, "10.77.0.11:6443");
    let lab = Lab::with_cluster_file(&file);
    let nodes = [("cp1", 11), ("w1", 21)].map(|(name, number)| boot_with_images(&lab, name, number));
    let [cp1, w1] = &nodes;
    w1.converge("").exits(1).prints("has not joined");
    in_parallel(&nodes, |node| node.bootstrap("").exits(0));
    cp1.sh(
        "install -D /etc/kubernetes/admin.conf /root/.kube/config; cp -a /lab/share/out/nodes/cp1 /root/first-bundle",
    );
    cp1.set_up_pod_network(&nodes.each_ref());
    for node in &nodes {
        apply_and_wait_for_service(node);
    }
    assert_eq!(in_effect(cp1), ["true", "true"]);

    let file = edited(&file);
    lab.render(&file);
    a_delivered_edit_is_reported_and_restarts_nothing(&nodes);
    converge_all_and_verify(&nodes);
    the_edit_is_in_effect(&nodes);

    a_broken_file_is_restored(cp1, &file);
    a_setting_that_the_kubelet_refuses_is_undone(w1, &file);
    lab.render(&file);
    converge_all_and_verify(&nodes);
    an_overridden_setting_is_not_green(&nodes);
    cp1.agent("converge /root/first-bundle")
        .exits(1)
        .prints("is older than");
}

/// Returns what `status` says of each node.
fn in_effect(admin: &Host<'_>) -> Vec<String> {
    let status =
        admin.run("cp -rT /lab/share /root/project; cd /root/project; joinwright status cluster.yaml --fresh -o json");
    status.json()["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|node| node["inEffect"].to_string())
        .collect()
}

/// Adds a file with its flag, a name and shared settings, and takes w1's own kubelet settings away.
fn edited(file: &str) -> String {
    let path = "/etc/kubernetes/audit/policy.yaml";
    let api_server = format!("apiServer: {{extraArgs: {{audit-policy-file: {path}, audit-log-path: '-'}}}}");
    with_kubelet_setting(&with_cluster_configuration(file, &api_server), "podPidsLimit: 4000")
        .replace("kubernetes: {", "kubernetes: {extraSANs: [new.lab.test], ")
        .replace(
            "mode: nftables,",
            "mode: nftables, metricsBindAddress: '127.0.0.1:10299',",
        )
        .replace(
            WORKER,
            "roles: worker, labels: {topology.kubernetes.io/zone: b}, taints: ['new:PreferNoSchedule']",
        )
        + &format!("files: [{{path: {path}, roles: control-plane, content: '{POLICY}'}}]\n")
        + "proxy: http://10.77.0.11:3128\n"
}

fn a_delivered_edit_is_reported_and_restarts_nothing(nodes: &[Host<'_>; 2]) {
    let [cp1, w1] = nodes;
    let processes = || {
        nodes
            .each_ref()
            .map(|node| process_ids(node, "kube-apiserver|kubelet|containerd"))
    };
    let before = processes();
    cp1.converge("--dry-run")
        .exits(4)
        .prints("install the bundle")
        .prints("kube-apiserver lacks --audit-policy-file");
    cp1.sh("test ! -e /etc/kubernetes/audit");

    for node in nodes {
        apply_and_wait_for_service(node);
    }
    cp1.check("--only drift")
        .assert_finding(
            "drift.control-plane",
            Warn,
            &["lacks --audit-policy-file", "lacks the name new.lab.test"],
        )
        .assert_finding(
            "drift.settings",
            Warn,
            &["apiServer.certSANs", "podPidsLimit", "metricsBindAddress"],
        )
        .assert_finding("drift.kubelet", Warn, &["podPidsLimit"])
        .assert_finding("drift.services", Warn, &["containerd"]);
    w1.check("--only drift")
        .assert_finding(
            "drift.kubelet",
            Warn,
            &["maxPods", "has --v, which the cluster file does not set"],
        )
        .assert_finding(
            "drift.node",
            Warn,
            &[
                "still has the label rack",
                "still has the taint old",
                "lacks the taint new",
            ],
        );
    assert_eq!(in_effect(cp1), ["false", "false"]);

    // The worker does not go first.
    w1.converge("--timeout 7s")
        .exits(3)
        .prints("the control planes go first");
    assert_eq!(processes(), before);
}

fn the_edit_is_in_effect(nodes: &[Host<'_>; 2]) {
    let [cp1, w1] = nodes;
    assert!(command_line(cp1, "kube-apiserver").contains("--audit-policy-file"));
    cp1.sh("kubectl --tls-server-name new.lab.test get --raw /readyz");
    let config = live_kubelet_config(cp1, "w1");
    assert_eq!([&config["maxPods"], &config["podPidsLimit"]], [110, 4000]);
    assert!(!command_line(w1, "kubelet").contains("--v="));
    assert_eq!(node_field(cp1, "w1", ".spec.taints[*].key"), "new");
    assert_eq!(node_field(cp1, "w1", ".metadata.labels.rack"), "");
    // At each start, the kubelet copies this label from its flag to the Node.
    assert!(command_line(w1, "kubelet").contains("topology.kubernetes.io/zone=b"));
    assert!(node_field(cp1, "w1", ".metadata.labels").contains(r#"zone":"b""#));
    for node in nodes {
        node.sh("curl -fsS localhost:10299/healthz; grep -ai https_proxy /proc/$(pgrep -x containerd)/environ");
    }
    assert_eq!(in_effect(cp1), ["true", "true"]);
}

/// The manifest stays the same, so undoing the step has to restore the file.
fn a_broken_file_is_restored(cp1: &Host<'_>, file: &str) {
    cp1.lab.render(&file.replace("None", "Loud"));
    cp1.converge("")
        .exits(1)
        .prints("kube-apiserver keeps crashing")
        .prints("Loud")
        .prints("The step was undone");
    assert_eq!(cp1.sh("cat /etc/kubernetes/audit/policy.yaml"), POLICY);
    cp1.agent("converge")
        .exits(1)
        .prints("policy.yaml is not as the installed bundle has it");
    cp1.lab.render(file);
    cp1.converge("").exits(0);
}

fn a_setting_that_the_kubelet_refuses_is_undone(w1: &Host<'_>, file: &str) {
    let before = w1.sh("cat /var/lib/kubelet/config.yaml");
    w1.lab.render(&file.replace(
        "roles: worker,",
        "roles: worker, kubeletConfiguration: {hairpinMode: sideways},",
    ));
    w1.converge("")
        .exits(1)
        .prints("sideways")
        .prints("The step was undone");
    assert_eq!(
        w1.sh("systemctl is-active -q kubelet; cat /var/lib/kubelet/config.yaml"),
        before
    );
}

fn an_overridden_setting_is_not_green(nodes: &[Host<'_>; 2]) {
    let [cp1, w1] = nodes;
    w1.sh("echo KUBELET_EXTRA_ARGS=--pod-max-pids=7777 >/etc/default/kubelet; systemctl restart kubelet");
    w1.wait_until("(joinwright-agent check --only drift.kubelet || true) | grep 'runs with another podPidsLimit'");
    w1.converge("").exits(1).prints("runs with another podPidsLimit");

    // Only a control plane can read what shows the difference.
    cp1.sh("systemctl stop joinwright-agent");
    w1.check("--only drift")
        .assert_finding("drift.kubelet", Skip, &["supplies the kubelet's live config"])
        .assert_finding("drift.node", Skip, &["cannot be found"]);
    assert_eq!(in_effect(cp1)[1], "null");
}
