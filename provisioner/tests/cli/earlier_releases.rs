//! Tests that the lock files and secrets of earlier releases still open.
//!
//! A release with a new format adds a folder to tests/stored. Existing folders are never edited.

use serde_json::Value;

use crate::project::Project;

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

#[test]
fn format_1_opens_and_no_secret_is_replaced() {
    let project = Project::from_earlier_release();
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
    assert_eq!(
        project.read_bundle_file("cp2", "/etc/kubernetes/pki/ca.key"),
        project.read("secrets/stored/ca.key")
    );
    let etcd_conf = project.read_bundle_file("cp1", "/etc/etcd/etcd.conf");
    assert!(etcd_conf.contains("ETCD_QUOTA_BACKEND_BYTES=4294967296"));
}
