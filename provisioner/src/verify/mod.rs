//! `joinwright verify`: proves with short-lived pods that the cluster works.
//!
//! It starts one pod on each node, in a namespace of its own. The pods form a ring, and each tests the path to the
//! next. So every node is tried as a source and as a destination, and the cost is linear in the nodes.

/// The client for the API server.
mod api;
/// Ends a run on Ctrl-C.
mod interruption;
/// Creates and removes the namespace that holds everything that a run makes.
mod namespace;
/// Finds the nodes to test.
mod nodes;
/// The paths that are tested, and how.
mod paths;
/// Starts the pods and the Services.
mod pods;
/// Runs the attempts of one test, and retries those that fail.
mod probe;
/// The result of a test.
mod result;
/// The commands that the pods run.
mod scripts;

use std::time::Duration;

use anyhow::Result;
use joinwright_common::output::print_stderr;
use joinwright_model::report::Status;
use serde_json::Value as Json;

use crate::admin_access;
use crate::config::Cluster;
use api::ApiServer;
pub use interruption::Interruption;
use namespace::TestNamespace;
use paths::PathTests;
pub use result::{PathFailure, Test, TestResult};

/// The command line's settings for a run.
pub struct Options {
    /// The image of the pods, which must have BusyBox.
    pub image: String,
    /// How long the pods may take to start.
    pub start_timeout: Duration,
}

/// Runs every test, and removes what it has made. There is one result for each [`Test`], in their order.
pub async fn run(
    cluster: &Cluster,
    kubeconfig: &Json,
    options: &Options,
    interruption: &mut Interruption,
) -> Result<Vec<TestResult>> {
    let api = ApiServer::new(&cluster.endpoint, kubeconfig)?;
    print_stderr(&format!("== {}", Test::Api.description()));
    if let Err(error) = interruption.unless_interrupted(api.require_answer()).await? {
        let advice = admin_access::note_if_outside(cluster);
        let unreachable = TestResult::api_unreachable(cluster, &error, advice);
        return Ok(with_skipped_rest(vec![unreachable], "the API server cannot be reached"));
    }

    let namespace = TestNamespace::new(&api)?;
    let mut results = Vec::new();
    let tests = run_tests(cluster, kubeconfig, options, &api, &namespace, &mut results);
    let outcome = interruption.unless_interrupted(tests).await;
    if namespace.may_exist() {
        remove_namespace(&namespace, interruption).await;
    }

    let (api_result, reason_to_skip) = match outcome? {
        Ok(reason_to_skip) => (TestResult::from_paths(Test::Api, 1, Vec::new()), reason_to_skip),
        Err(error) => (
            TestResult::api_failed(cluster, &format!("{error:#}")),
            "a request to the API server failed",
        ),
    };
    results.push(api_result);
    Ok(with_skipped_rest(results, reason_to_skip))
}

async fn remove_namespace(namespace: &TestNamespace<'_>, interruption: &mut Interruption) {
    print_stderr(&format!("== removing the namespace {}", namespace.name));
    if let Err(error) = interruption.unless_interrupted(namespace.remove()).await.flatten() {
        print_stderr(&format!(
            "note: the namespace {} is not gone yet: {error:#}. Its pods stop within an hour, and the next \
             `joinwright verify` deletes it again.",
            namespace.name
        ));
    }
}

/// Adds the results to `results`, where they stay if a request fails. Returns why any tests are left out.
async fn run_tests(
    cluster: &Cluster,
    kubeconfig: &Json,
    options: &Options,
    api: &ApiServer,
    namespace: &TestNamespace<'_>,
    results: &mut Vec<TestResult>,
) -> Result<&'static str> {
    namespace.remove_abandoned().await?;
    namespace.create().await?;

    let nodes = nodes::list(cluster, api).await?;
    let (pods, start_result) = pods::start(&nodes, api, &namespace.name, options).await?;
    results.push(start_result);
    if pods.len() < 2 {
        return Ok("fewer than two pods have started");
    }

    let tests = PathTests {
        cluster,
        kubeconfig,
        api,
        namespace: &namespace.name,
        pods: &pods,
    };
    results.extend(tests.run().await?);
    Ok("pods on different nodes cannot reach each other")
}

/// Adds a skip for each test that has no result, and sorts the results.
fn with_skipped_rest(mut results: Vec<TestResult>, reason: &str) -> Vec<TestResult> {
    for test in Test::ALL {
        if results.iter().all(|result| result.test != test) {
            results.push(TestResult::skipped(test, reason));
        }
    }
    results.sort_by_key(|result| result.test);
    results
}

/// The status of the whole run.
pub fn worst_status(results: &[TestResult]) -> Status {
    results
        .iter()
        .map(|result| result.status)
        .max()
        .unwrap_or(Status::Unknown)
}
