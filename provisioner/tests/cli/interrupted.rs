//! Kills a render at each of its file operations in turn, and tests that the next render finishes the work.
//!
//! The file operations are numbered *fail points*. With `JOINWRIGHT_FAIL_AT=file-N`, a debug build kills itself at
//! fail point N. In a render's result, `needApply` lists the nodes whose bundles (their rendered files) have changed.
#![cfg(debug_assertions)]

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use serde_json::json;

use crate::project::{BAD_INPUT, CHANGES_FOUND, Project};

const ONE_NODE: &str = "\
apiVersion: joinwright/v1
name: demo
kubernetes: {version: 1.34.3, endpoint: 'api.demo.example:6443'}
network: {nodeSubnets: [198.51.100.0/24], podSubnet: 10.244.0.0/16}
nodes:
  - {name: cp1, address: 198.51.100.11, roles: control-plane}
";
const SIGKILL: i32 = 9;

fn two_nodes() -> String {
    format!("{ONE_NODE}  - {{name: cp2, address: 198.51.100.12, roles: control-plane}}\n")
}

/// Runs joinwright so that it is killed at the fail point with this number. Returns false if it finished before that.
fn run_until_killed(project: &Project, arguments: &str, fail_point: usize) -> bool {
    let output = Command::new(env!("CARGO_BIN_EXE_joinwright"))
        .args(arguments.split(' '))
        .current_dir(project.root())
        .env("JOINWRIGHT_FAIL_AT", format!("file-{fail_point}"))
        .output()
        .unwrap();
    let was_killed = output.status.signal() == Some(SIGKILL);
    assert!(was_killed || output.status.success(), "at {fail_point}: {output:?}");
    was_killed
}

/// Yields each fail point of the project's next render, with a copy of the project whose render was killed there.
fn interrupted_copies(project: &Project) -> impl Iterator<Item = (usize, Project)> {
    (0..).map_while(|fail_point| {
        let copy = project.copy();
        if run_until_killed(&copy, "render cluster.yaml", fail_point) {
            return Some((fail_point, copy));
        }
        // The render was not killed, so there are no more fail points. Every render has more than 20.
        assert!(fail_point > 20, "the fail points do not work");
        None
    })
}

/// A copy of the project whose render was killed at the first fail point at which `condition` holds.
fn interrupted_when(project: &Project, condition: impl Fn(&Project) -> bool) -> Project {
    interrupted_copies(project)
        .map(|(_, copy)| copy)
        .find(condition)
        .unwrap()
}

/// A project whose first render was killed after it wrote ca.crt, and before it wrote ca.key.
fn killed_before_writing_ca_key() -> Project {
    interrupted_when(&Project::new(ONE_NODE), |project| {
        project.path("secrets/demo/ca.crt").exists()
    })
}

/// A rendered project with two nodes, whose cluster file has since moved to Kubernetes 1.34.4.
fn with_pending_upgrade() -> Project {
    let project = Project::rendered(&two_nodes());
    project.write("cluster.yaml", two_nodes().replace("1.34.3", "1.34.4"));
    project
}

fn cp1_is_upgraded(project: &Project) -> bool {
    project.read("out/nodes/cp1/node.json").contains("1.34.4")
}

/// Lists every file and folder, except the folder of cp2's certificates. Even a complete render that removes cp2 leaves
/// that folder behind, empty.
fn list_paths(project: &Project) -> Vec<String> {
    let paths = project.read_all_files().into_keys();
    paths.filter(|path| !path.ends_with("issued/cp2")).collect()
}

#[test]
fn a_killed_first_render_is_finished_with_the_cas_that_it_wrote() {
    let uninterrupted = Project::new(ONE_NODE);
    let expected_report = uninterrupted.render();

    for (fail_point, project) in interrupted_copies(&Project::new(ONE_NODE)) {
        // Names with `.joinwright-` are temporary files.
        let mut written_secrets = project.read_all_files();
        written_secrets.retain(|path, _| path.starts_with("secrets/") && !path.contains(".joinwright-"));

        assert_eq!(project.render(), expected_report, "at {fail_point}");
        assert_eq!(list_paths(&project), list_paths(&uninterrupted), "at {fail_point}");
        let files_after = project.read_all_files();
        for (path, file) in written_secrets {
            assert!(files_after[&path] == file, "{path} was replaced at {fail_point}");
        }
    }
}

#[test]
fn a_killed_removal_leaves_no_key_and_names_the_same_nodes() {
    let before = Project::rendered(&two_nodes());
    before.write("cluster.yaml", ONE_NODE);
    let uninterrupted = before.copy();
    let expected_report = uninterrupted.render();
    assert_eq!(expected_report["needApply"], json!(["cp1"]));
    assert_eq!(expected_report["removed"], json!(["cp2"]));

    for (fail_point, project) in interrupted_copies(&before) {
        assert_eq!(project.render(), expected_report, "at {fail_point}");
        assert_eq!(list_paths(&project), list_paths(&uninterrupted), "at {fail_point}");
        assert!(
            project.read_all_files() == uninterrupted.read_all_files(),
            "at {fail_point}"
        );
    }
}

#[test]
fn a_node_that_is_removed_after_a_killed_render_leaves_no_key() {
    let before = Project::rendered(ONE_NODE);
    let expected_paths = list_paths(&before);
    before.write("cluster.yaml", two_nodes());

    for (fail_point, project) in interrupted_copies(&before) {
        project.write("cluster.yaml", ONE_NODE);
        project.render();
        assert_eq!(list_paths(&project), expected_paths, "at {fail_point}");
    }
}

#[test]
fn the_key_of_a_ca_survives_a_second_kill() {
    let killed = killed_before_writing_ca_key();
    let certificate = killed.read("secrets/demo/ca.crt");

    // Try every fourth of the first 80 fail points. The later ones are those of any first render, which another test
    // covers.
    for (fail_point, project) in interrupted_copies(&killed).step_by(4).take(20) {
        project.render();
        let rendered = project.read_bundle_file("cp1", "/etc/kubernetes/pki/ca.crt");
        assert_eq!(rendered, certificate, "at {fail_point}");
    }
}

#[test]
fn the_users_certificate_is_neither_replaced_nor_paired_with_a_leftover_key() {
    let project = killed_before_writing_ca_key();
    let other = Project::rendered(ONE_NODE);
    project.write("secrets/demo/ca.crt", other.read("secrets/demo/ca.crt"));
    project.assert_refused("render cluster.yaml", BAD_INPUT, "ca.key is missing");

    let key = other.read("secrets/demo/ca.key");
    project.write("secrets/demo/ca.key", &key);
    project.render();
    assert_eq!(project.read_bundle_file("cp1", "/etc/kubernetes/pki/ca.key"), key);
}

#[test]
fn the_changed_nodes_are_named_until_a_render_of_all_nodes_has_finished() {
    let project = interrupted_when(&with_pending_upgrade(), cp1_is_upgraded);
    let both_nodes = json!(["cp1", "cp2"]);

    let files = project.read_all_files();
    assert_eq!(
        project.run_json("render cluster.yaml --diff", CHANGES_FOUND)["needApply"],
        both_nodes
    );
    assert!(project.read_all_files() == files, "--diff wrote something");

    // Neither a render without secrets, nor a render of one node, nor deleting the output shortens the list.
    project.render_with("--no-secrets --output-dir review");
    assert_eq!(project.render_with("--node cp1")["needApply"], both_nodes);
    fs::remove_dir_all(project.path("out")).unwrap();
    assert_eq!(project.render()["needApply"], both_nodes);
    assert_eq!(project.render()["changed"], false);
}

#[test]
fn every_outdated_bundle_is_named_after_a_killed_render_with_a_teammates_lock_file() {
    let before = with_pending_upgrade();
    // This stands for a teammate's render: it updates the lock file, and leaves the bundles in `out` outdated.
    before.render_with("--output-dir teammate");

    let project = interrupted_when(&before, cp1_is_upgraded);
    assert_eq!(project.render()["needApply"], json!(["cp1", "cp2"]));
    assert!(project.read_tree("out") == project.read_tree("teammate"));
}

#[test]
fn a_render_cleans_up_after_a_killed_renewal() {
    let project = Project::rendered(ONE_NODE);
    let expected_paths = list_paths(&project);
    // At this fail point, the renewal leaves temporary files behind.
    let fail_point = 3;
    assert!(run_until_killed(&project, "secrets renew cluster.yaml", fail_point));
    assert_ne!(list_paths(&project), expected_paths);

    project.render();
    assert_eq!(list_paths(&project), expected_paths);
}
