//! Tests `render` on a cluster file that came from `import`.
//!
//! An *adopted* cluster is one that was created without joinwright. `import` writes `<missing>` for a value that it
//! cannot find.

use crate::project::{BAD_INPUT, CLUSTER, FAILED, Project, edited_cluster};

#[test]
fn an_adopted_cluster_needs_its_existing_cas_and_no_node_runs_kubeadm_init() {
    let existing_cluster = Project::rendered(CLUSTER);
    let project = Project::new(edited_cluster("version: 1.34.3", "version: 1.34.3\n  adopted: true"));
    // `render` names one missing file at a time. Copy each from the existing cluster, with its key.
    for name in ["ca.crt", "front-proxy-ca.crt", "etcd/ca.crt", "sa.key"] {
        project.assert_refused(
            "render cluster.yaml",
            FAILED,
            &format!("{name} is missing, and an adopted cluster has its own"),
        );
        for file in [name, &name.replace(".crt", ".key")] {
            let path = format!("secrets/demo/{file}");
            project.write(&path, existing_cluster.read(&path));
        }
    }

    let notes = project.render()["notes"].to_string();
    assert!(!notes.contains("joins an existing etcd"));
    assert!(
        project
            .read_bundle_file("cp1", "/etc/etcd/etcd.conf")
            .contains("STATE=existing")
    );
    let kubeadm_config = project.read_bundle_file("cp1", "/etc/kubernetes/kubeadm.yaml");
    assert!(kubeadm_config.contains("kind: JoinConfiguration"));

    // A cluster cannot stop being adopted.
    project.write("cluster.yaml", CLUSTER);
    project.assert_refused("render cluster.yaml", FAILED, "kubernetes.adopted is locked to true");
}

#[test]
fn render_gives_one_error_for_the_missing_marker_in_any_key() {
    for (lines, key) in [
        ("etcd: {token: <missing>}", "etcd.token"),
        ("etcd: {settings: {log-level: '<missing>'}}", "etcd.settings.log-level"),
        ("etcd: <missing>", "etcd"),
        ("ssh: {keyFile: <missing>}", "ssh.keyFile"),
        (
            "kubeadm: {clusterConfiguration: {apiServer: {extraArgs: {a: <missing>}}}}",
            "apiServer.extraArgs.a",
        ),
        (
            "kubeadm: {kubeletConfiguration: {tlsCipherSuites: [<missing>]}}",
            "tlsCipherSuites[0]",
        ),
    ] {
        let project = Project::new(format!("{CLUSTER}{lines}"));
        let (_, errors) = project.run("render cluster.yaml", BAD_INPUT);
        for text in ["has 1 error:", key, "`import` found no value"] {
            assert!(errors.contains(text), "{errors}");
        }
    }
}
