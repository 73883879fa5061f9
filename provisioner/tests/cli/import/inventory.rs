//! Tests how `import` reads Ansible inventories.
//!
//! A *finding* is a problem that `import` reports. These imports all exit with `FAILED`, because the inventories
//! lack settings that a cluster file needs.

use serde_json::{Value, json};

use super::import;
use crate::project::{FAILED, Project};

#[test]
fn each_inventory_uses_only_the_variables_beside_it() {
    let project = Project::empty();
    for (folder, number) in [("prod", 1), ("staging", 2)] {
        project.write(
            &format!("{folder}/hosts"),
            format!("[kube_control_plane]\nnode1 ip=192.0.2.{number}"),
        );
        project.write(
            &format!("{folder}/group_vars/k8s_cluster/a.yml"),
            format!("kube_version: 1.34.{number}"),
        );
    }
    project.write("prod/group_vars/other.yml", "a: b");

    let prod = import(&project, "prod", FAILED);
    assert_eq!(prod.file["kubernetes"]["version"], "1.34.1");
    prod.assert_finding("import.left-out", &["other.yml: the whole file"]);

    let both = import(&project, "prod staging", FAILED);
    both.assert_finding("import.disagreement", &["node1's address is", "kubernetes.version is"]);
}

#[test]
fn a_groups_spelling_does_not_change_its_role() {
    let project = Project::empty();
    for (group, roles) in [
        ("kube-controlplane", json!(["control-plane"])),
        ("k8s_control_plane_nodes", json!(["control-plane"])),
        ("Kubernetes-Masters", json!(["control-plane"])),
        ("worker_nodes", json!(["worker"])),
        ("etcd-servers", json!(["etcd"])),
        ("db_nodes", Value::Null),
        ("servers", Value::Null),
    ] {
        project.write("hosts.ini", format!("[masters]\na\n[{group}]\nb"));
        let output = import(&project, "hosts.ini", FAILED);
        assert_eq!(output.file["nodes"][1]["roles"], roles, "{group}");
    }
}
