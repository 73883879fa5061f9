//! Tests the keys `files` and `kubeletExtraArgs`.

use std::fs;

use serde_json::json;

use crate::project::{BAD_INPUT, CHANGES_FOUND, CLUSTER, Project, edited_cluster};

const KUBEADM_CONFIG: &str = "/etc/kubernetes/kubeadm.yaml";

#[test]
fn a_file_reaches_the_hosts_that_need_it_unchanged() {
    let project = Project::new(format!(
        "{CLUSTER}files:
           - {{path: /etc/motd, source: motd, mode: 644}}
           - {{path: /etc/a/audit.yaml, content: '{{{{ a }}}} $b'}}
           - {{path: /opt/hook, content: '', mode: 0755, roles: worker}}
kubeadm: {{clusterConfiguration: {{apiServer: {{extraArgs: {{audit-policy-file: /etc/a/audit.yaml}}}}}}}}"
    ));
    project.assert_refused("render cluster.yaml", BAD_INPUT, "files[0].source: cannot read");
    let bytes = b"\xff\x00one\r\n";
    project.write("motd", bytes);
    project.render();

    assert_eq!(fs::read(project.path("out/nodes/w1/files/etc/motd")).unwrap(), bytes);
    assert_eq!(project.read_bundle_file("cp3", "/etc/a/audit.yaml"), "{{ a }} $b");
    let modes = |node: &str| {
        let files = project.read_tree(&format!("out/nodes/{node}/files"));
        ["etc/motd", "etc/a/audit.yaml", "opt/hook"].map(|path| files.get(path).map(|(mode, _)| *mode))
    };
    assert_eq!(modes("cp3"), [Some(0o644), Some(0o600), None]);
    assert_eq!(modes("w1"), [Some(0o644), None, Some(0o755)]);

    let documents = project.read_bundle_documents("cp1", KUBEADM_CONFIG);
    let api_server = documents.iter().find_map(|document| document.get("apiServer")).unwrap();
    let mut volumes = api_server["extraVolumes"].clone();
    volumes[0]["name"].take();
    assert_eq!(
        volumes,
        json!([{"hostPath": "/etc/a/audit.yaml", "mountPath": "/etc/a/audit.yaml", "name": null, "pathType": "File",
                "readOnly": true}])
    );
}

#[test]
fn a_private_file_reaches_no_worker_or_seed_that_does_not_need_it() {
    let cluster_file = format!(
        "{CLUSTER}kubeadm:
           clusterConfiguration:
             apiServer:
               extraArgs: {{tls-sni-cert-key: '/etc/sni.crt,/etc/sni.key:a.example'}}
               extraVolumes: [{{name: a, hostPath: /srv/a, mountPath: /etc/a}}]
files:
  - {{path: /srv/a/webhook.conf, content: hunter2}}
  - {{path: /etc/sni.crt, content: hunter2}}
  - {{path: /etc/sni.key, content: hunter2}}
"
    );
    let project = Project::rendered(&cluster_file);
    let count_in = |node: &str| {
        let files = project.read_tree(&format!("out/nodes/{node}"));
        files.values().filter(|(_, content)| content == "hunter2").count()
    };
    assert_eq!([count_in("cp1"), count_in("w1")], [3, 0]);
    assert!(project.path("out/cloud-init/w1/user-data").exists());

    project.write(
        "cluster.yaml",
        cluster_file + "  - {path: /etc/token, content: hunter2}",
    );
    assert!(
        project
            .render_notes()
            .contains("No cloud-init seed was written for cp1, cp2, cp3, w1")
    );
    assert!(!project.path("out/cloud-init/w1/user-data").exists());
}

#[test]
fn a_private_file_is_hidden_in_diffs_and_not_needed_for_a_review() {
    let with_mode = |mode: &str| format!("{CLUSTER}files: [{{path: /etc/a, source: a, mode: {mode}}}]");
    let project = Project::new(with_mode("0640"));
    project.write("a", "hunter2");
    project.render();
    let diff = || project.run("render cluster.yaml --diff", CHANGES_FOUND).0;

    // The old content stays hidden when the file becomes public, and when it is removed.
    project.write("a", "hunter3");
    assert!(diff().contains("files: all 4 nodes") && !diff().contains("hunter"));
    for cluster_file in [with_mode("0644"), CLUSTER.to_owned()] {
        project.write("cluster.yaml", cluster_file);
        assert!(diff().contains("/etc/a") && !diff().contains("hunter2"));
    }

    project.write("cluster.yaml", with_mode("0644"));
    project.render();
    project.write("a", "public");
    assert!(diff().contains("+public"));

    project.write("cluster.yaml", with_mode("0600"));
    fs::remove_file(project.path("a")).unwrap();
    project.render_with("--no-secrets --output-dir review");
}

#[test]
fn a_nodes_kubelet_flags_override_the_shared_ones() {
    let cluster_file = edited_cluster("[worker]", "[worker], kubeletExtraArgs: {--v: 4}");
    let project = Project::rendered(&format!(
        "{cluster_file}kubeletExtraArgs: {{v: 2, cloud-provider: external}}"
    ));
    for (node, verbosity) in [("cp1", "2"), ("cp2", "2"), ("w1", "4")] {
        let documents = project.read_bundle_documents(node, KUBEADM_CONFIG);
        let registration = documents.iter().find_map(|document| document.get("nodeRegistration"));
        let flags = registration.unwrap()["kubeletExtraArgs"].as_array().unwrap();
        assert!(flags.contains(&json!({"name": "v", "value": verbosity})), "{flags:?}");
        assert!(flags.contains(&json!({"name": "cloud-provider", "value": "external"})));
    }
}
