//! Tests of `joinwright import`, which writes a cluster file from the config files of an existing cluster.
//!
//! It writes `<missing>` for a value that it cannot find. It reports each problem as a *finding*, which has an id, a
//! status such as `warn` or `fail`, and evidence. This file has the helpers that the tests share.

/// Rendering a cluster file that came from `import`.
mod adoption;
/// Mistakes in the imported files.
mod errors;
/// etcd's YAML config file.
mod etcd_yaml;
/// Which files are read, skipped or refused.
mod input_files;
/// Ansible inventories.
mod inventory;
/// kubeadm's configs and static pod manifests.
mod kubeadm;
/// Whole clusters: the samples, and joinwright's own output.
mod samples;
/// systemd units and their environment files.
mod units;

use serde_json::{Value, json};

use crate::project::{BAD_INPUT, Project, SUCCESS};

/// What one run of `import` printed.
#[derive(Debug, PartialEq)]
struct ImportOutput {
    /// The cluster file, parsed.
    file: Value,
    /// A map from each finding's id to a string with its status and evidence.
    findings: Value,
}

impl ImportOutput {
    /// Returns a finding's status and evidence, or an empty string if there is no such finding.
    fn finding(&self, id: &str) -> &str {
        self.findings[id].as_str().unwrap_or_default()
    }

    /// Asserts that a finding's status and evidence contain all of `texts`.
    #[track_caller]
    fn assert_finding(&self, id: &str, texts: &[&str]) {
        for text in texts {
            assert!(
                self.finding(id).contains(text),
                "{id} lacks {text:?}: {:#}",
                self.findings
            );
        }
    }

    #[track_caller]
    fn assert_no_finding(&self, id: &str) {
        assert!(self.findings[id].is_null(), "{:#}", self.findings);
    }

    fn nodes(&self) -> &[Value] {
        self.file["nodes"].as_array().unwrap()
    }

    /// Returns each node's `etcd.dataDir`.
    fn data_dirs(&self) -> Vec<&str> {
        let nodes = self.nodes().iter();
        nodes.map(|node| node["etcd"]["dataDir"].as_str().unwrap()).collect()
    }
}

/// Returns a temporary working folder with a copy of the samples in `tests/imports`.
fn project_with_samples() -> Project {
    let project = Project::empty();
    let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/imports/.");
    assert_cmd::Command::new("cp")
        .args(["-r", samples])
        .arg(project.root())
        .assert()
        .success();
    project
}

/// Runs `import` on `paths`, and asserts its exit code.
///
/// It also asserts that:
/// - the samples' secrets are not printed;
/// - `validate` accepts the cluster file after a successful import;
/// - `validate` refuses the cluster file if it has `<missing>`.
#[track_caller]
fn import(project: &Project, paths: &str, exit_code: i32) -> ImportOutput {
    let result = project.run_json(&format!("import {paths}"), exit_code);
    for secret in ["hunter2", "0123456789abcdef"] {
        assert!(!result.to_string().contains(secret), "{result}");
    }

    let cluster_file = result["clusterFile"].as_str().unwrap();
    project.write("cluster.yaml", cluster_file);
    if exit_code == SUCCESS {
        project.run("validate cluster.yaml", SUCCESS);
    } else if cluster_file.contains("<missing>") {
        project.run("validate cluster.yaml", BAD_INPUT);
    }

    let mut findings = json!({});
    for finding in result["report"]["findings"].as_array().unwrap() {
        let id = finding["id"].as_str().unwrap();
        findings[id] = json!(format!("{} {}", finding["status"], finding["evidence"]));
    }
    ImportOutput {
        file: serde_yaml::from_str(cluster_file).unwrap(),
        findings,
    }
}
