//! Tests `import` on whole clusters: the samples in `tests/imports`, and the files that `render` writes.
//!
//! A *finding* is a problem that `import` reports.

use serde_json::{Value, json};

use super::{import, project_with_samples};
use crate::project::{CLUSTER, FAILED, Project, SUCCESS, edited_cluster};

#[test]
fn each_sample_matches_its_snapshot() {
    for (snapshot, path, exit_code) in [
        ("import-kubeadm", "kubeadm", SUCCESS),
        ("import-kubespray", "kubespray/inventory.ini", SUCCESS),
        ("import-hosts", "hosts.yaml", FAILED),
        ("import-stacked", "stacked", FAILED),
    ] {
        let project = project_with_samples();
        // This helper also asserts that no secret is printed, and that `validate` agrees with the import.
        import(&project, path, exit_code);
        let (file, report) = project.run(&format!("import {path} -v"), exit_code);
        insta::assert_snapshot!(snapshot, format!("{file}---\n{report}"));
    }
}

#[test]
fn a_hand_written_etcd_gives_its_members_and_seven_findings() {
    let output = import(&project_with_samples(), "hand-written-etcd", FAILED);

    let members: Vec<_> = output
        .nodes()
        .iter()
        .map(|node| json!([node["name"], node["address"], node["etcd"]]))
        .collect();
    let expected_members = [
        json!(["alpha", "198.51.100.50", {"name": "m0", "dataDir": "/var/lib/etcd/m0.etcd"}]),
        json!(["bravo", "198.51.100.51", {"name": "m1", "dataDir": "/var/lib/etcd/m1.etcd"}]),
        json!(["carol", "198.51.100.52", {"name": "m2", "dataDir": "/var/lib/etcd/m2.etcd"}]),
    ];
    assert_eq!(members, expected_members);
    assert_eq!(output.file["etcd"]["token"], "office");
    assert_eq!(output.file["kubernetes"]["version"], "<missing>");

    output.assert_finding(
        "etcd.initial-cluster",
        &[
            "fail",
            "alpha/etc/etcd/etcd.conf:9",
            "has no closing quote",
            "differs from",
        ],
    );
    output.assert_finding(
        "etcd.urls",
        &[
            "fail",
            "alpha/etc/etcd/etcd.conf:5",
            "bravo/etc/etcd/etcd.conf:5",
            "carol/etc/etcd/etcd.conf:5",
        ],
    );
    output.assert_finding(
        "etcd.repeats",
        &[
            "fail",
            "etcd.service:10",
            "ETCD_NAME is also given",
            "--listen-client-urls is given twice",
        ],
    );
    output.assert_finding(
        "etcd.clients",
        &["fail", "calico.env:1: Calico lists 2 of the 3 members, and lacks carol"],
    );
    output.assert_finding(
        "import.syntax",
        &["fail", "10-calico.conf:6: the file ends before its closing brace"],
    );
    output.assert_finding("etcd.coupling", &["fail", "kube-apiserver.service:2"]);
    output.assert_finding(
        "etcd.tls",
        &[
            "warn",
            "bravo/etc/etcd/etcd.conf:4: etcd listens on http://0.0.0.0:2379",
        ],
    );
    output.assert_no_finding("import.disagreement");
    output.assert_no_finding("etcd.config");
}

#[test]
fn importing_rendered_files_gives_back_the_cluster_files_settings() {
    let cluster_file = edited_cluster("[worker]", "[worker], labels: {a: b}") + "etcd: {settings: {max-wals: 9}}";
    let project = Project::rendered(&cluster_file);
    std::fs::remove_file(project.path("cluster.lock")).unwrap();

    let output = import(&project, "out/nodes", SUCCESS);
    let original: Value = serde_yaml::from_str(CLUSTER).unwrap();
    for (node, original_node) in output.nodes().iter().zip(original["nodes"].as_array().unwrap()) {
        for key in ["name", "address", "roles"] {
            assert_eq!(node[key], original_node[key], "{node} {:#}", output.findings);
        }
    }
    let expected_etcd = json!({"mode": "systemd", "token": "demo", "settings": {"max-wals": "9"}});
    assert_eq!(output.file["etcd"], expected_etcd, "{:#}", output.findings);
    assert_eq!(output.nodes()[3]["labels"], json!({"a": "b"}));
}
