//! Tests that one cluster file leads to a cluster that works, and that `joinwright verify` tells whether it does.
//!
//! The pod network is a stand-in for Flannel. CoreDNS, keepalived and everything else are real.

#[cfg(feature = "full")]
mod getting_started;
#[cfg(feature = "full")]
mod manual;
#[cfg(feature = "full")]
mod readme;
mod two_nodes;

use joinwright_tests::{CommandOutput, Host};
use serde_json::Value as Json;

/// Runs a script on the workstation, in the folder of the cluster file.
fn in_project(workstation: &Host<'_>, script: &str) -> CommandOutput {
    workstation.run(&format!("cd /root/project\n{script}"))
}

/// Runs `verify`, and returns its JSON. Asserts that it leaves nothing behind.
#[track_caller]
fn verify(workstation: &Host<'_>, arguments: &str, exit_code: i32) -> Json {
    let output = in_project(
        workstation,
        &format!("joinwright verify cluster.yaml -o json {arguments}"),
    );
    let result = output.exits(exit_code).json();
    assert_eq!(namespaces_of_verify(workstation), "");
    result
}

fn namespaces_of_verify(workstation: &Host<'_>) -> String {
    workstation.wait_until("kubectl get namespaces -o name | { grep verify || true; }")
}

/// Returns the ids of the tests that have this status.
fn tests_with_status<'a>(result: &'a Json, status: &str) -> Vec<&'a str> {
    let tests = result["tests"].as_array().unwrap().iter();
    tests
        .filter(|test| test["status"] == status)
        .map(|test| test["id"].as_str().unwrap())
        .collect()
}

/// Returns the nodes at the ends of each failed path of one test, as in `w1>cp1`.
fn failed_paths(result: &Json, id: &str) -> Vec<String> {
    let test = result["tests"]
        .as_array()
        .unwrap()
        .iter()
        .find(|test| test["id"] == id)
        .unwrap();
    let ends = |failure: &Json| {
        let nodes = failure["nodes"].as_array().unwrap().iter();
        joinwright_model::join(nodes.map(|node| node.as_str().unwrap()), ">")
    };
    test["failures"].as_array().unwrap().iter().map(ends).collect()
}

#[track_caller]
fn assert_every_test_passes(workstation: &Host<'_>) {
    let result = verify(workstation, "", 0);
    assert_eq!(tests_with_status(&result, "pass").len(), 11, "{result:#}");
}
