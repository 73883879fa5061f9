//! Renders that are killed at each of their file operations in turn. Only a debug build has those fail points.
#![cfg(debug_assertions)]

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::project::Project;

const ONE_NODE: &str = "\
apiVersion: joinwright/v1
name: demo
kubernetes: {version: 1.34.3, endpoint: 'api.demo.example:6443'}
network: {nodeSubnets: [198.51.100.0/24], podSubnet: 10.244.0.0/16}
nodes:
  - {name: cp1, address: 198.51.100.11, roles: control-plane}
";
const CP2: &str = "  - {name: cp2, address: 198.51.100.12, roles: control-plane}\n";
const SIGKILL: i32 = 9;

/// False if the run ended before that point.
fn is_killed_at(project: &Project, arguments: &str, point: usize) -> bool {
    let mut command = Command::new(env!("CARGO_BIN_EXE_joinwright"));
    command
        .args(arguments.split(' '))
        .current_dir(project.path(""))
        .env("JOINWRIGHT_FAIL_AT", format!("file-{point}"));
    let ran = command.output().unwrap();
    assert!(
        ran.status.success() || ran.status.signal() == Some(SIGKILL),
        "at {point}: {ran:?}"
    );
    !ran.status.success()
}

fn copy_of(project: &Project) -> Project {
    let copy = Project::new("");
    assert!(
        Command::new("cp")
            .arg("-a")
            .arg(project.path("."))
            .arg(copy.path(""))
            .status()
            .unwrap()
            .success()
    );
    copy
}

/// A copy of the project for each point at which its next render can be killed.
fn interrupted_copies(project: &Project) -> impl Iterator<Item = (usize, Project)> {
    let copies = (0..).map(|point| (point, copy_of(project)));
    copies.take_while(|(point, copy)| {
        let killed = is_killed_at(copy, "render cluster.yaml", *point);
        assert!(killed || *point > 20, "the fail points do not work");
        killed
    })
}

/// Every file and folder. A removed node's folder among the secrets stays, empty, even after a whole render.
fn paths(project: &Project) -> Vec<String> {
    project
        .tree("")
        .into_keys()
        .filter(|path| !path.ends_with("issued/cp2"))
        .collect()
}

#[test]
fn a_killed_first_render_is_finished_with_the_cas_that_it_wrote() {
    let whole = Project::new(ONE_NODE);
    let report = whole.render("");
    for (point, project) in interrupted_copies(&Project::new(ONE_NODE)) {
        let mut written = project.tree("");
        written.retain(|path, _| path.starts_with("secrets/") && !path.contains(".joinwright-"));
        assert_eq!(project.render(""), report, "at {point}");
        assert_eq!(paths(&project), paths(&whole), "at {point}");
        let after = project.tree("");
        assert!(
            written.iter().all(|(path, file)| after[path] == *file),
            "a secret was replaced at {point}"
        );
    }
}

#[test]
fn a_killed_removal_leaves_no_key_and_names_the_same_nodes() {
    let before = Project::rendered(&format!("{ONE_NODE}{CP2}"));
    before.write("cluster.yaml", ONE_NODE);
    let whole = copy_of(&before);
    let report = whole.render("");
    assert_eq!(
        (&report["needApply"], &report["removed"]),
        (&json!(["cp1"]), &json!(["cp2"]))
    );
    for (point, project) in interrupted_copies(&before) {
        assert_eq!(project.render(""), report, "at {point}");
        assert_eq!(paths(&project), paths(&whole), "at {point}");
        assert!(project.tree("") == whole.tree(""), "at {point}");
    }
}

#[test]
fn a_node_that_is_dropped_after_a_killed_render_leaves_no_key() {
    let before = Project::rendered(ONE_NODE);
    let expected = paths(&before);
    before.write("cluster.yaml", format!("{ONE_NODE}{CP2}"));
    for (point, project) in interrupted_copies(&before) {
        project.write("cluster.yaml", ONE_NODE);
        project.render("");
        assert_eq!(paths(&project), expected, "at {point}");
    }
}

/// The first of the interrupted copies for which `is_wanted` holds.
fn interrupted_when(project: &Project, is_wanted: impl Fn(&Project) -> bool) -> Project {
    interrupted_copies(project)
        .map(|(_, copy)| copy)
        .find(is_wanted)
        .unwrap()
}

fn killed_before_the_cas_key() -> Project {
    interrupted_when(&Project::new(ONE_NODE), |project| {
        project.path("secrets/demo/ca.crt").exists()
    })
}

#[test]
fn a_cas_key_survives_a_second_kill() {
    let killed = killed_before_the_cas_key();
    let certificate = killed.read("secrets/demo/ca.crt");
    // The later points are those of any first render.
    for (point, project) in interrupted_copies(&killed).step_by(4).take(20) {
        project.render("");
        assert_eq!(
            project.file_of("cp1", "/etc/kubernetes/pki/ca.crt"),
            certificate,
            "at {point}"
        );
    }
}

#[test]
fn the_users_certificate_is_neither_replaced_nor_given_a_staged_key() {
    let project = killed_before_the_cas_key();
    let other = Project::rendered(ONE_NODE);
    project.write("secrets/demo/ca.crt", other.read("secrets/demo/ca.crt"));
    project.refuses("render cluster.yaml", 2, "ca.key is missing");
    project.write("secrets/demo/ca.key", other.read("secrets/demo/ca.key"));
    project.render("");
    assert_eq!(
        project.file_of("cp1", "/etc/kubernetes/pki/ca.key"),
        other.read("secrets/demo/ca.key")
    );
}

#[test]
fn the_nodes_are_named_until_a_whole_render_has_ended() {
    let before = Project::rendered(&format!("{ONE_NODE}{CP2}"));
    before.write("cluster.yaml", format!("{ONE_NODE}{CP2}").replace("1.34.3", "1.34.4"));
    let project = interrupted_when(&before, |project| {
        project.read("out/nodes/cp1/node.json").contains("1.34.4")
    });
    let both = json!(["cp1", "cp2"]);

    let files = project.tree("");
    assert_eq!(project.json("render cluster.yaml --diff", 4)["needApply"], both);
    assert!(project.tree("") == files, "--diff wrote something");
    project.render("--no-secrets --output-dir review");
    assert_eq!(project.render("--node cp1")["needApply"], both);
    fs::remove_dir_all(project.path("out")).unwrap();
    assert_eq!(project.render("")["needApply"], both);
    assert_eq!(project.render("")["changed"], Value::Bool(false));
}

#[test]
fn a_killed_render_of_a_teammates_lock_names_every_outdated_bundle() {
    let before = Project::rendered(&format!("{ONE_NODE}{CP2}"));
    before.write("cluster.yaml", format!("{ONE_NODE}{CP2}").replace("1.34.3", "1.34.4"));
    before.render("--output-dir theirs");
    let project = interrupted_when(&before, |project| {
        project.read("out/nodes/cp1/node.json").contains("1.34.4")
    });
    assert_eq!(project.render("")["needApply"], json!(["cp1", "cp2"]));
    assert!(project.tree("out") == project.tree("theirs"));
}

#[test]
fn a_render_clears_up_after_a_killed_renewal() {
    let project = Project::rendered(ONE_NODE);
    let expected = paths(&project);
    assert!(is_killed_at(&project, "secrets renew cluster.yaml", 3));
    assert_ne!(paths(&project), expected);
    project.render("");
    assert_eq!(paths(&project), expected);
}
