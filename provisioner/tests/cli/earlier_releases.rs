//! Tests that the lock files and secrets of earlier releases still open.
//!
//! A release with a new format or new fields adds a folder to tests/stored. Existing folders are never edited.

use joinwright_model::paths::POOL_CA_KEY;
use serde_json::{Value, json};

use crate::project::{BAD_INPUT, Project, SUCCESS, edited_cluster};

/// Reads the lock file, without the fields that a render may change although the cluster file is the same.
fn read_stable_lock_fields(project: &Project) -> Value {
    let mut lock: Value = serde_yaml::from_str(&project.read("cluster.lock")).unwrap();
    // The digests of the rendered files, and their generations (version numbers), change with joinwright's templates.
    // A render also adds `settings` where they are missing.
    lock["generation"].take();
    lock.as_object_mut().unwrap().remove("settings");
    for node in lock["nodes"].as_object_mut().unwrap().values_mut() {
        node["generation"].take();
        node["digest"].take();
        node.as_object_mut().unwrap().remove("settings");
    }
    lock
}

/// Renders a copy of a sample, and asserts that its lock file and its secrets have lost nothing.
fn render_sample(name: &str) -> Project {
    let project = Project::from_sample(name);
    let secrets_before = project.read_tree("secrets");
    let lock_before = read_stable_lock_fields(&project);
    assert!(!lock_before["revokedAgentKeys"].as_array().unwrap().is_empty());

    project.render();

    assert_eq!(read_stable_lock_fields(&project), lock_before);
    let secrets_after = project.read_tree("secrets");
    for (path, (_, content_before)) in &secrets_before {
        let (_, content_after) = &secrets_after[path];
        assert!(content_after == content_before, "{path} has changed");
    }
    project
}

#[test]
fn format_1_opens_and_no_secret_is_replaced() {
    let project = render_sample("1");
    assert_eq!(
        project.read_bundle_file("cp2", "/etc/kubernetes/pki/ca.key"),
        project.read("secrets/stored/ca.key")
    );
    let etcd_conf = project.read_bundle_file("cp1", "/etc/etcd/etcd.conf");
    assert!(etcd_conf.contains("ETCD_QUOTA_BACKEND_BYTES=4294967296"));
}

#[test]
fn format_1_with_pools_downloads_and_immutable_settings_opens() {
    let project = render_sample("1-extended");
    assert_eq!(
        project.read_bundle_file("cp1", POOL_CA_KEY),
        project.read("secrets/stored/pool-ca.key")
    );
    // Nothing serves this manifest's URL, so it comes from the stored copy.
    let addon = project.read_bundle_file("cp1", "/etc/joinwright/addons/addon-1.yaml");
    assert!(addon.contains("red"), "{addon}");

    let project = Project::from_sample("1-extended");
    let edited = project.read("cluster.yaml").replace("Policy: static", "Policy: none");
    project.write("cluster.yaml", edited);
    let notes = project.render_notes();
    assert!(notes.contains("from static to none"), "{notes}");
}

#[test]
fn the_stored_journal_of_an_interrupted_render_is_reported() {
    let project = render_sample("1-extended");
    let cluster_file = project.read("cluster.yaml").replace("name: w1", "name: w2");
    project.write("cluster.yaml", cluster_file);
    project.render();

    project.write("cluster.lock.unfinished", include_str!("../stored/journal-1.json"));
    let result = project.render();
    assert_eq!(result["needApply"], json!(["cp1"]));
    assert_eq!(result["removed"], json!(["w1"]));
}

/// Only from 1.31 does kubeadm leave most of /etc/pki out of the API server's pod.
#[test]
fn a_file_in_etc_pki_needs_no_volume_with_kubernetes_1_30() {
    let flag = "kubeadm: {clusterConfiguration: {apiServer: {extraArgs: {oidc-ca-file: /etc/pki/oidc/ca.crt}}}}";
    let project_with = |version| Project::new(edited_cluster("1.34.3", version) + flag);
    project_with("1.30.3").run("validate cluster.yaml", SUCCESS);
    let (stdout, stderr) = project_with("1.31.4").run("validate cluster.yaml", BAD_INPUT);
    assert!((stdout + &stderr).contains("no volume brings"));
}
