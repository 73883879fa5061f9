//! What a cluster file gets without asking.

use crate::project::{CLUSTER, Project, edited};

#[test]
fn no_bundle_holds_a_token_unless_the_file_asks() {
    let by_default = Project::rendered(CLUSTER).tree("out/nodes");
    assert!(
        by_default.keys().all(|path| !path.ends_with("bootstrap-token")),
        "{:?}",
        by_default.keys()
    );

    let project = Project::rendered(&edited("version:", "bootstrapToken: true\n  version:"));
    let token = project.read("secrets/demo/bootstrap-token");
    let holders = || {
        project
            .tree("out/nodes")
            .into_iter()
            .filter(|(_, (_, text))| text.contains(token.trim()))
            .count()
    };
    assert!(
        project
            .file_of("w1", "/etc/kubernetes/kubeadm.yaml")
            .contains(token.trim())
    );
    assert_eq!(project.file_of("w1", "/etc/joinwright/bootstrap-token"), token);

    project.write("cluster.yaml", CLUSTER);
    project.render("");
    assert_eq!(holders(), 0);
}

#[test]
fn etcd_has_snapshots_unless_it_is_someone_elses_or_the_file_says_no() {
    let external = edited(", etcd", "") + "etcd: {mode: external, endpoints: 'http://198.51.100.5:2379'}";
    for (file, has_timer) in [
        (CLUSTER.to_owned(), true),
        (edited(", etcd", ""), true),
        (format!("{CLUSTER}etcd: {{snapshots: false}}"), false),
        (external, false),
    ] {
        let project = Project::rendered(&file);
        let timer = |node| {
            project.path(&format!(
                "out/nodes/{node}/files/etc/systemd/system/joinwright-etcd-snapshot.timer"
            ))
        };
        assert_eq!(
            [timer("cp2").exists(), timer("w1").exists()],
            [has_timer, false],
            "{file}"
        );
    }
}

#[test]
fn a_skipped_addon_stays_out_of_upgrades() {
    let project = Project::rendered(&format!("{CLUSTER}kubeadm: {{skipPhases: [addon]}}"));
    let settings = project.file_of("cp2", "/etc/joinwright/kubeadm-settings.yaml");
    assert!(
        settings.contains("dns:\n  disabled: true") && settings.contains("proxy:\n  disabled: true"),
        "{settings}"
    );
    assert!(
        !Project::rendered(CLUSTER)
            .file_of("cp2", "/etc/joinwright/kubeadm-settings.yaml")
            .contains("disabled")
    );
}
