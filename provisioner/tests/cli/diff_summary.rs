//! Tests the summary of changed settings with which `joinwright render --diff` starts.
//!
//! `--diff` compares each node's bundle (its rendered files) with the previous bundle in the output folder, `out`.
//! The summary names each key of the cluster file that changes, and the nodes that the change affects.
//!
//! Most tests start from `CLUSTER`: the control planes cp1, cp2 and cp3, which also run etcd, and the worker w1.

use std::fs;

use serde_json::json;

use crate::project::{CHANGES_FOUND, CLUSTER, Project, SUCCESS, cluster_with_workers, edited_cluster, stacked_cluster};

/// A second worker, as a line to append to the cluster file.
const W2: &str = "  - {name: w2, address: 198.51.100.22, roles: worker}\n";

/// Runs `render --diff`, and returns its summary, which ends at the first empty line.
#[track_caller]
fn summary(project: &Project) -> Vec<String> {
    summary_with(project, "")
}

/// Like [`summary`], with these command-line flags.
#[track_caller]
fn summary_with(project: &Project, flags: &str) -> Vec<String> {
    let (stdout, _) = project.run(&format!("render cluster.yaml --diff {flags}"), CHANGES_FOUND);
    let lines = stdout.lines().take_while(|line| !line.is_empty());
    lines.map(str::to_owned).collect()
}

/// Renders `before`, and returns the summary for changing the cluster file to `after`.
#[track_caller]
fn summary_of_edit(before: &str, after: &str) -> Vec<String> {
    let project = Project::rendered(before);
    project.write("cluster.yaml", after);
    summary(&project)
}

/// Asserts that the edit's summary has these settings and nothing else, and that undoing the edit names the same keys.
#[track_caller]
fn assert_only_settings(before: &str, after: &str, settings: &[&str]) {
    let mut expected = vec!["Settings that change:".to_owned()];
    expected.extend(settings.iter().map(|line| format!("  {line}")));
    assert_eq!(summary_of_edit(before, after), expected);
    assert_eq!(
        without_values(&summary_of_edit(after, before)),
        without_values(&expected)
    );
}

/// Cuts each line at its first colon, which leaves a setting's key.
fn without_values(lines: &[String]) -> Vec<&str> {
    lines.iter().filter_map(|line| line.split(':').next()).collect()
}

/// The settings in a summary, without the other sections.
fn settings_in(summary: &[String]) -> Vec<&str> {
    assert_eq!(summary[0], "Settings that change:");
    summary[1..].iter().map_while(|line| line.strip_prefix("  ")).collect()
}

#[test]
fn each_top_level_setting_is_named_by_its_key_with_its_nodes() {
    for (added, expected) in [
        ("firewall: {extraPorts: [9100]}", "firewall.extraPorts: all 4 nodes"),
        ("firewall: {mode: check}", "firewall.mode: open -> check (all 4 nodes)"),
        ("agent: {port: 7000}", "agent.port: 10290 -> 7000 (all 4 nodes)"),
        ("agent: {interval: 5m}", "agent.interval: all 4 nodes"),
        ("agent: {waive: {host.cpus: small}}", "agent.waive: all 4 nodes"),
        ("kubeletExtraArgs: {v: 4}", "kubeletExtraArgs: all 4 nodes"),
        ("files: [{path: /a, content: b, mode: 644, roles: worker}]", "files: w1"),
        ("packages: false", "packages: all 4 nodes"),
        (
            "packages: {repositories: [{deb: 'https://a.example'}]}",
            "packages.repositories: all 4 nodes",
        ),
        ("etcd: {settings: {max-wals: 9}}", "etcd.settings: cp1, cp2, cp3"),
        ("etcd: {version: 3.6}", "etcd.version: unset -> 3.6 (all 4 nodes)"),
        ("etcd: {snapshots: false}", "etcd.snapshots: cp1, cp2, cp3"),
        (
            "etcd: {snapshots: {interval: 1h}}",
            "etcd.snapshots.interval: cp1, cp2, cp3",
        ),
        ("proxy: http://proxy.example:3128", "proxy: all 4 nodes"),
        (
            "registryMirrors: {docker.io: 'https://a.example'}",
            "registryMirrors.docker.io: all 4 nodes",
        ),
    ] {
        assert_only_settings(CLUSTER, &format!("{CLUSTER}{added}"), &[expected]);
    }
}

#[test]
fn a_virtual_address_is_named() {
    let before = edited_cluster("api.demo.example", "198.51.100.10");
    let after = before.replace("  version:", "  virtualIP: true\n  version:");
    let expected = "kubernetes.virtualIP: unset -> 198.51.100.10 (all 4 nodes)";
    assert_only_settings(&before, &after, &[expected]);
}

#[test]
fn settings_in_other_sections_and_in_a_node_are_named() {
    let in_kubernetes = |setting: &str| edited_cluster("  version:", &format!("  {setting}\n  version:"));
    let in_w1 = |setting: &str| edited_cluster("[worker]", &format!("[worker], {setting}"));
    for (after, expected) in [
        (
            in_kubernetes("bootstrapToken: true"),
            "kubernetes.bootstrapToken: all 4 nodes",
        ),
        (
            edited_cluster("podSubnet:", "adminSubnets: 192.0.2.1\n  podSubnet:"),
            "network.adminSubnets: all 4 nodes",
        ),
        (
            in_kubernetes("extraSANs: [a.example]"),
            "kubernetes.extraSANs: cp1, cp2, cp3",
        ),
        (
            edited_cluster("100.0/24]", "100.0/24, 192.0.2.0/24]"),
            "network.nodeSubnets: all 4 nodes",
        ),
        (
            edited_cluster("podSubnet:", "cni: calico\n  podSubnet:"),
            "network.cni: flannel -> calico (all 4 nodes)",
        ),
        (in_w1("labels: {disk: ssd}"), "labels: w1"),
        (
            in_w1("kubeletConfiguration: {failSwapOn: false}"),
            "kubeletConfiguration.failSwapOn: w1",
        ),
    ] {
        assert_only_settings(CLUSTER, &after, &[expected]);
    }

    // The control planes set a worker's taints for it.
    let with_taint = in_w1("taints: ['a=b:NoSchedule']");
    assert_only_settings(CLUSTER, &with_taint, &["nodes: cp1, cp2, cp3", "taints: w1"]);
}

#[test]
fn kubeadm_settings_are_named_down_to_the_field() {
    for (added, expected) in [
        (
            "kubeletConfiguration: {maxPods: 50}",
            "kubeadm.kubeletConfiguration.maxPods: all 4 nodes",
        ),
        (
            "kubeProxyConfiguration: {mode: ipvs}",
            "kubeadm.kubeProxyConfiguration.mode: all 4 nodes",
        ),
        (
            "ignorePreflightErrors: Mem",
            "kubeadm.ignorePreflightErrors: all 4 nodes",
        ),
        ("skipPhases: [addon/kube-proxy]", "kubeadm.skipPhases: all 4 nodes"),
        (
            "clusterConfiguration: {apiServer: {extraArgs: {audit-log-maxage: 30}}}",
            "kubeadm.clusterConfiguration.apiServer.extraArgs.audit-log-maxage: cp1, cp2, cp3",
        ),
        (
            "clusterConfiguration: {networking: {dnsDomain: a.example}}",
            "kubeadm.clusterConfiguration.networking.dnsDomain: all 4 nodes",
        ),
    ] {
        assert_only_settings(CLUSTER, &format!("{CLUSTER}kubeadm: {{{added}}}"), &[expected]);
    }
}

#[test]
fn an_upgrade_names_the_version_and_nothing_that_follows_from_it() {
    // This upgrade changes the default repositories, kubeadm's API version, and how `extraArgs` is written.
    let kubeadm = "kubeadm: {clusterConfiguration: {apiServer: {extraArgs: {audit-log-maxage: 30}}}}";
    assert_only_settings(
        &(edited_cluster("1.34.3", "1.30.4") + kubeadm),
        &(edited_cluster("1.34.3", "1.31.1") + kubeadm),
        &["kubernetes.version: 1.30.4 -> 1.31.1 (all 4 nodes)"],
    );
}

#[test]
fn extra_ports_of_one_role_name_only_the_nodes_that_open_them() {
    let after = format!("{CLUSTER}firewall: {{extraPorts: [{{port: 9100, roles: control-plane}}]}}");
    let expected = [
        "Settings that change:",
        "  firewall.extraPorts: cp1, cp2, cp3",
        "Other changes, by file:",
        "  node.json (only its digest of firewall.extraPorts): w1",
    ];
    assert_eq!(summary_of_edit(CLUSTER, &after), expected);
}

#[test]
fn added_and_removed_nodes_are_listed_and_the_default_node_subnets_are_not_named() {
    let before = edited_cluster("  nodeSubnets: [198.51.100.0/24]\n", "") + W2;
    let after = before.replace("w1, address: 198.51.100.21", "w3, address: 198.51.100.23");
    let expected = [
        "Settings that change:",
        "  nodes: cp1, cp2, cp3, w2",
        "Nodes added: w3",
        "Nodes removed: w1",
        "Other changes, by file:",
        "  inventory.yaml",
    ];
    assert_eq!(summary_of_edit(&before, &after), expected);
}

#[test]
fn a_change_of_roles_does_not_name_the_settings_that_depend_on_roles() {
    let settings = "firewall: {extraPorts: [{port: 9100, roles: control-plane}]}\n\
                    kubeadm: {clusterConfiguration: {dns: {imageTag: v1}}}";
    let before = format!("{CLUSTER}{settings}");
    let after = before.replace("[worker]", "[control-plane]");
    let summary = summary_of_edit(&before, &after);
    assert_eq!(
        settings_in(&summary),
        ["nodes: all 4 nodes", "roles: worker -> control-plane (w1)"]
    );
    assert!(
        summary.contains(&"  /etc/kubernetes/pki/ca.key: w1".to_owned()),
        "{summary:#?}"
    );
}

#[test]
fn etcd_endpoints_are_named_only_for_an_external_etcd() {
    let etcd = "etcd: {mode: external, endpoints: ['https://192.0.2.1:2379'], caFile: /a, certFile: /b, keyFile: /c}";
    let external = stacked_cluster() + etcd;
    let moved = external.replace("192.0.2.1", "192.0.2.2");
    assert_only_settings(&external, &moved, &["etcd.endpoints: cp1, cp2, cp3"]);

    // A new etcd member changes the endpoints too, but here they follow from `nodes`.
    let etcd_node = "  - {name: e1, address: 198.51.100.31, roles: etcd}\n";
    let summary = summary_of_edit(
        CLUSTER,
        &(edited_cluster("podSubnet:", "cni: calico\n  podSubnet:") + etcd_node),
    );
    assert!(!summary.concat().contains("etcd.endpoints"), "{summary:#?}");
}

#[test]
fn changes_that_no_key_explains_are_listed_by_file_beside_those_that_one_does() {
    // The first certificates are valid for only 10 days, so the renewed certificate below is sure to differ.
    let project = Project::rendered(&format!("{CLUSTER}pki: {{validity: 10d}}"));
    project.write(
        "cluster.yaml",
        edited_cluster("1.34.3", "1.34.4") + "ssh: {user: ops}\ncloudInit: {repair: true}",
    );
    project.run("secrets renew cluster.yaml --node w1", SUCCESS);
    let hand_edited = "out/nodes/cp2/files/etc/joinwright/kubeadm-settings.yaml";
    project.write(hand_edited, project.read(hand_edited) + "maxPods: 7\n");

    let expected = [
        "Settings that change:",
        "  kubernetes.version: 1.34.3 -> 1.34.4 (all 4 nodes)",
        "Other changes, by file:",
        "  /etc/joinwright/agent/node.crt: w1",
        "  /etc/joinwright/kubeadm-settings.yaml: cp2",
        "  cloud-init/NAME: w1",
        "  inventory.yaml",
    ];
    assert_eq!(summary(&project), expected);
}

#[test]
fn files_that_were_edited_by_hand_name_no_setting() {
    let project = Project::rendered(CLUSTER);
    project.write("out/nodes/cp1/files/etc/hosts", "edited");
    fs::remove_file(project.path("out/archives/cp2.tar.gz")).unwrap();
    let manifest = "out/nodes/w1/node.json";
    project.write(manifest, project.read(manifest).replace("1.34.3", "1.33.0"));

    let expected = [
        "More may change on w1: the output folder has no intact previous bundle to compare with.",
        "Other changes, by file:",
        "  /etc/hosts: cp1",
        "  archives/NAME.tar.gz: cp2",
    ];
    assert_eq!(summary(&project), expected);
}

#[test]
fn without_previous_bundles_the_lock_file_is_compared_and_the_summary_says_so() {
    let project = Project::rendered(CLUSTER);
    fs::remove_dir_all(project.path("out")).unwrap();
    project.write(
        "cluster.yaml",
        edited_cluster("1.34.3", "1.34.4") + W2 + "agent: {port: 7000}",
    );

    let expected = [
        "Settings that change:",
        "  kubernetes.version: 1.34.3 -> 1.34.4 (cp1, cp2, cp3, w1)",
        "Nodes added: w2",
        "More may change on cp1, cp2, cp3, w1: the output folder has no intact previous bundle to compare with.",
        "Other changes, by file:",
        "  inventory.yaml",
    ];
    assert_eq!(summary(&project), expected);
    assert_eq!(summary_with(&project, "--no-secrets"), expected);
}

#[test]
fn with_node_only_that_nodes_bundle_is_compared() {
    let project = Project::rendered(CLUSTER);
    project.write(
        "cluster.yaml",
        format!("{CLUSTER}kubeadm: {{kubeProxyConfiguration: {{mode: ipvs}}}}"),
    );
    // A worker's bundle has only a digest of these settings, so the summary cannot name the field.
    assert_eq!(settings_in(&summary_with(&project, "--node w1")), ["kubeadm: w1"]);

    // An edit to w1 changes nothing in cp1's bundle.
    project.write(
        "cluster.yaml",
        edited_cluster("[worker]", "[worker], labels: {disk: ssd}"),
    );
    assert_eq!(
        summary_with(&project, "--node cp1"),
        ["Other changes, by file:", "  cluster.lock"]
    );
}

#[test]
fn a_changed_password_is_named_by_its_key_and_never_shown() {
    let with_proxy = |password: &str, no_proxy: &str| {
        format!("{CLUSTER}proxy: {{https: 'http://me:{password}@proxy.example', noProxy: {no_proxy}}}")
    };
    let project = Project::rendered(&with_proxy("hunter2", "a.example"));
    project.write("cluster.yaml", with_proxy("hunter2", "b.example"));
    assert_eq!(settings_in(&summary(&project)), ["proxy.noProxy: all 4 nodes"]);

    project.write("cluster.yaml", with_proxy("hunter3", "a.example"));
    assert_eq!(settings_in(&summary(&project)), ["proxy: all 4 nodes"]);
    for format in ["text", "json"] {
        let (stdout, stderr) = project.run(&format!("render cluster.yaml --diff -o {format}"), CHANGES_FOUND);
        assert!(
            !stdout.contains("hunter") && !stderr.contains("hunter"),
            "{stdout}{stderr}"
        );
    }
}

#[test]
fn the_text_shortens_long_lists_of_nodes_and_the_json_does_not() {
    let before = cluster_with_workers(30);
    let project = Project::new(&before);
    project.render_with("--no-secrets");
    project.write(
        "cluster.yaml",
        before.replace("roles: worker", "roles: worker, labels: {a: b}"),
    );

    let first_ten: Vec<_> = (0..10).map(|index| format!("n{index:05}")).collect();
    let expected = format!("labels: {} and 20 more", first_ten.join(", "));
    assert_eq!(settings_in(&summary_with(&project, "--no-secrets")), [expected]);
    let result = project.run_json("render cluster.yaml --diff --no-secrets", CHANGES_FOUND);
    assert_eq!(result["summary"]["settings"][0]["nodes"].as_array().unwrap().len(), 30);
}

#[test]
fn the_json_has_the_summary_in_a_field_of_its_own_and_only_with_diff() {
    let project = Project::rendered(CLUSTER);
    project.write("cluster.yaml", edited_cluster("1.34.3", "1.34.4") + W2);

    let result = project.run_json("render cluster.yaml --diff", CHANGES_FOUND);
    let old_nodes = ["cp1", "cp2", "cp3", "w1"];
    let expected = json!({
        "settings": [
            {"key": "kubernetes.version", "old": "1.34.3", "new": "1.34.4", "nodes": old_nodes},
            {"key": "nodes", "nodes": old_nodes},
        ],
        "addedNodes": ["w2"],
        "removedNodes": [],
        "uncomparedNodes": [],
        "otherFiles": [{"file": "inventory.yaml", "nodes": []}],
    });
    assert_eq!(result["summary"], expected);
    assert!(result["diff"].as_str().unwrap().starts_with("--- "));

    assert_eq!(project.render().get("summary"), None);
    let (stdout, _) = project.run("render cluster.yaml --diff", SUCCESS);
    assert!(stdout.starts_with("No change"), "{stdout}");
}
