//! What users have stored with a release. A later one adds a folder to tests/stored, and never edits one.

use crate::project::Project;

#[test]
fn format_1_opens_and_nothing_is_made_anew() {
    let project = Project::stored();
    let lock = || {
        let mut lock: serde_json::Value = serde_yaml::from_str(&project.read("cluster.lock")).unwrap();
        // These follow the templates.
        lock["generation"].take();
        // A render adds these to a lock that lacks them.
        lock.as_object_mut().unwrap().remove("settings");
        for node in lock["nodes"].as_object_mut().unwrap().values_mut() {
            node["generation"].take();
            node["digest"].take();
            node.as_object_mut().unwrap().remove("settings");
        }
        lock
    };
    let (secrets, locked) = (project.tree("secrets"), lock());
    assert!(
        locked["revokedAgentKeys"]
            .as_array()
            .is_some_and(|keys| !keys.is_empty())
    );

    project.render("");
    assert_eq!(lock(), locked);
    let now = project.tree("secrets");
    assert!(
        secrets.iter().all(|(path, (_, content))| now[path].1 == *content),
        "a secret has changed"
    );
    assert_eq!(
        project.file_of("cp2", "/etc/kubernetes/pki/ca.key"),
        project.read("secrets/stored/ca.key")
    );
    assert!(
        project
            .file_of("cp1", "/etc/etcd/etcd.conf")
            .contains("ETCD_QUOTA_BACKEND_BYTES=4294967296")
    );
}
