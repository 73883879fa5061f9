//! Edits that a running cluster cannot take.

use joinwright_model::immutable::{SETTINGS, Scope};

use crate::project::{CLUSTER, Project, edited};

fn with(file: &str, more: &str) -> String {
    format!("{file}{more}\n")
}

#[test]
fn render_and_validate_warn_of_each_setting_that_joined_nodes_refuse() {
    let stacked = edited(", etcd", "");
    let in_cluster = |file: &str, fields: &str| with(file, &format!("kubeadm: {{clusterConfiguration: {{{fields}}}}}"));
    let in_kubelet = |fields: &str| with(CLUSTER, &format!("kubeadm: {{kubeletConfiguration: {{{fields}}}}}"));
    let in_api_server = |flags: &str| in_cluster(CLUSTER, &format!("apiServer: {{extraArgs: {{{flags}}}}}"));
    let in_stacked = |fields: &str| in_cluster(&stacked, &format!("etcd: {{local: {{{fields}}}}}"));
    let plain = || CLUSTER.to_owned();
    let edits = [
        (
            plain(),
            edited("podSubnet:", "cni: calico\n  podSubnet:"),
            "network.cni",
            "cp1, cp2, cp3, w1",
        ),
        (
            plain(),
            edited("1.34.3", "1.31.0"),
            "kubernetes.version",
            "cp1, cp2, cp3, w1",
        ),
        (
            plain(),
            edited("1.34.3", "1.37.0"),
            "kubernetes.version",
            "cp1, cp2, cp3, w1",
        ),
        (plain(), edited("100.21", "100.22"), "address", "w1"),
        (plain(), edited("[worker]", "[control-plane]"), "roles", "w1"),
        (
            plain(),
            edited(".13, roles: [control-plane, etcd]", ".13, roles: [worker]"),
            "roles",
            "cp3",
        ),
        (plain(), edited(".13,", ".13, etcd: {name: third},"), "etcd.name", "cp3"),
        (
            plain(),
            edited(".13,", ".13, etcd: {dataDir: /srv/etcd},"),
            "etcd.dataDir",
            "cp3",
        ),
        (
            plain(),
            with(CLUSTER, "etcd: {dataDir: /srv/etcd}"),
            "etcd.dataDir",
            "cp1, cp2, cp3",
        ),
        (
            plain(),
            with(CLUSTER, "etcd: {settings: {wal-dir: /srv/wal}}"),
            "etcd.settings.wal-dir",
            "cp1, cp2, cp3",
        ),
        (
            with(CLUSTER, "etcd: {version: 3.6}"),
            with(CLUSTER, "etcd: {version: 3.5}"),
            "etcd.version",
            "cp1, cp2, cp3",
        ),
        (
            plain(),
            in_cluster(CLUSTER, "networking: {dnsDomain: a.example}"),
            "dnsDomain",
            "cp1, cp2, cp3, w1",
        ),
        (
            plain(),
            in_api_server("etcd-prefix: /other"),
            "etcd-prefix",
            "cp1, cp2, cp3",
        ),
        (
            in_api_server("encryption-provider-config: /a"),
            plain(),
            "encryption-provider-config",
            "cp1, cp2, cp3",
        ),
        (
            plain(),
            in_kubelet("cgroupDriver: cgroupfs"),
            "cgroupDriver",
            "cp1, cp2, cp3, w1",
        ),
        (
            plain(),
            edited("[worker]", "[worker], kubeletConfiguration: {cpuManagerPolicy: static}"),
            "cpuManagerPolicy",
            "w1",
        ),
        (
            plain(),
            in_kubelet("clusterDomain: a.example"),
            "clusterDomain",
            "cp1, cp2, cp3, w1",
        ),
        (
            plain(),
            in_kubelet("memoryManagerPolicy: Static"),
            "memoryManagerPolicy",
            "cp1, cp2, cp3, w1",
        ),
        (
            plain(),
            in_kubelet("staticPodPath: /srv/pods"),
            "staticPodPath",
            "cp1, cp2, cp3",
        ),
        (
            stacked.clone(),
            in_stacked("dataDir: /srv/etcd"),
            "etcd.local.dataDir",
            "cp1, cp2, cp3",
        ),
        (
            stacked.clone(),
            in_stacked("extraArgs: {wal-dir: /srv/wal}"),
            "extraArgs.wal-dir",
            "cp1, cp2, cp3",
        ),
        (
            in_stacked("imageTag: 3.6.4-0"),
            in_stacked("imageTag: 3.5.24-0"),
            "imageTag",
            "cp1, cp2, cp3",
        ),
    ];
    for (before, after, key, nodes) in &edits {
        let project = Project::rendered(before);
        project.write("cluster.yaml", after);
        // A teammate has the lock, and no bundles.
        std::fs::remove_dir_all(project.path("out")).unwrap();
        let warnings = project.json("validate cluster.yaml --strict", 1)["warnings"].to_string();
        for said in [warnings, project.render("")["notes"].to_string()] {
            let is_warned =
                said.contains(&format!("\"{nodes} will refuse")) && said.contains(&format!("{key} cannot change"));
            assert!(is_warned, "{key}: {said}");
        }
    }
    for setting in SETTINGS.iter().filter(|setting| setting.scope != Scope::Locked) {
        assert!(
            edits.iter().any(|(_, _, key, _)| setting.key.ends_with(key)),
            "{} is not tried",
            setting.key
        );
    }
}

#[test]
fn what_a_running_cluster_can_take_gives_no_warning() {
    let project = Project::rendered(&edited(".13,", ".13, etcd: {name: third, dataDir: /srv/etcd},"));
    let edited = project
        .read("cluster.yaml")
        .replace("1.34.3", "1.35.0")
        .replace("etcd]", "etcd, worker]")
        .replace("w1, address: 198.51.100.21", "w2, address: 198.51.100.22");
    project.write(
        "cluster.yaml",
        with(
            &edited,
            "kubeadm: {kubeletConfiguration: {maxPods: 50}}\ncloudInit: false",
        ),
    );
    project.run("validate cluster.yaml --strict", 0);
    let notes = project.render("")["notes"].to_string();
    assert!(!notes.contains("refuse"), "{notes}");
}

#[test]
fn a_server_that_leaves_the_file_is_pointed_to_node_remove() {
    let project = Project::rendered(&edited(", etcd", ""));
    let kept: Vec<_> = project
        .read("cluster.yaml")
        .lines()
        .filter(|line| !line.contains("cp3"))
        .map(str::to_owned)
        .collect();
    project.write("cluster.yaml", kept.join("\n"));
    assert!(
        project.render("")["notes"]
            .to_string()
            .contains("joinwright-agent node remove cp3")
    );
}

#[test]
fn a_renamed_node_is_warned_of() {
    let project = Project::rendered(CLUSTER);
    project.write("cluster.yaml", edited("w1", "w9"));
    assert!(
        project.render("")["notes"]
            .to_string()
            .contains("joined as w1 will refuse the new name")
    );
}

#[test]
fn stacked_etcd_is_never_told_to_force_a_new_cluster() {
    for (fields, code) in [
        ("extraArgs: {force-new-cluster: true}", 2),
        ("extraEnvs: [{name: ETCD_FORCE_NEW_CLUSTER, value: 'true'}]", 2),
        ("extraArgs: {force-new-cluster: false}", 0),
    ] {
        let kubeadm = format!("kubeadm: {{clusterConfiguration: {{etcd: {{local: {{{fields}}}}}}}}}");
        let (said, _) = Project::new(with(&edited(", etcd", ""), &kubeadm)).run("validate cluster.yaml", code);
        assert_eq!(said.contains("split off"), code == 2, "{said}");
    }
}

#[test]
fn validate_refuses_what_the_lock_does() {
    let project = Project::rendered(CLUSTER);
    project.write("cluster.yaml", edited("10.244", "10.245"));
    let result = project.json("validate cluster.yaml", 2);
    assert!(result["valid"] == false && result["errors"][0]["line"] == 8, "{result}");
    assert!(
        result["errors"][0]["message"]
            .as_str()
            .unwrap()
            .contains("network.podSubnet is locked to 10.244.0.0/16")
    );
    project.write("renamed.yaml", CLUSTER);
    assert!(
        project
            .run("validate renamed.yaml", 2)
            .0
            .contains("cluster.lock is the lock of cluster demo")
    );
}

#[test]
fn rendering_the_unedited_starter_says_how_to_start_over_and_that_works() {
    let project = Project::new("");
    project.run("init starter.yaml", 0);
    let notes = project.json("render starter.yaml", 0)["notes"].to_string();
    assert!(
        notes.contains("example addresses") && notes.contains("delete starter.lock and the rendered bundles"),
        "{notes}"
    );

    project.write(
        "starter.yaml",
        project
            .read("starter.yaml")
            .replace("198.51.100", "10.1.1")
            .replace("my-cluster", "own"),
    );
    project.refuses("render starter.yaml", 1, "delete starter.lock and the rendered bundles");
    std::fs::remove_file(project.path("starter.lock")).unwrap();
    std::fs::remove_dir_all(project.path("out")).unwrap();
    assert!(
        !project.json("render starter.yaml", 0)["notes"]
            .to_string()
            .contains("example addresses")
    );
}
