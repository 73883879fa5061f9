//! Tries the paths of one test side by side, and retries those that fail.

use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;
use futures_util::{StreamExt, stream};
use joinwright_common::output::print_stderr;
use joinwright_model::names::NodeName;

use super::result::{PathFailure, Test, TestResult};
use crate::progress;

pub const MAX_CONCURRENT_REQUESTS: usize = 50;
pub const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// For how long after a test's start a failed path is tried again. Routes, Services and DNS records take a moment.
const RETRY_TIME: Duration = Duration::from_secs(20);

/// One path, and how to try it.
pub struct Probe<'a> {
    path: String,
    nodes: Vec<NodeName>,
    attempt: Box<dyn Fn() -> LocalBoxFuture<'a, Result<(), String>> + 'a>,
}

impl<'a> Probe<'a> {
    /// `nodes` are those at the ends of the path, the source first.
    pub fn new<F: Future<Output = Result<(), String>> + 'a>(
        path: String,
        nodes: &[&NodeName],
        attempt: impl Fn() -> F + 'a,
    ) -> Self {
        let mut nodes: Vec<_> = nodes.iter().map(|node| (*node).clone()).collect();
        nodes.dedup();
        Self {
            path,
            nodes,
            attempt: Box::new(move || Box::pin(attempt())),
        }
    }

    /// Returns the last failure, unless an attempt succeeds. There are at least two, even after `deadline`.
    async fn try_until(self, deadline: Instant) -> Option<PathFailure> {
        (self.attempt)().await.err()?;
        loop {
            tokio::time::sleep(RETRY_PAUSE).await;
            let error = (self.attempt)().await.err()?;
            if Instant::now() > deadline {
                return Some(PathFailure {
                    path: self.path,
                    nodes: self.nodes,
                    error,
                });
            }
        }
    }
}

/// Runs the probes of `test`. It has none only if `kubectl exec` works in no pod.
pub async fn run(test: Test, probes: Vec<Probe<'_>>) -> TestResult {
    if probes.is_empty() {
        return TestResult::skipped(test, "`kubectl exec` works in no pod");
    }
    print_stderr(&format!("== {}", test.description()));
    let tried = probes.len();
    let deadline = Instant::now() + RETRY_TIME;
    let attempts = stream::iter(progress::track("paths", probes.into_iter())).map(|probe| probe.try_until(deadline));
    let outcomes: Vec<_> = attempts.buffer_unordered(MAX_CONCURRENT_REQUESTS).collect().await;

    let mut failures: Vec<_> = outcomes.into_iter().flatten().collect();
    failures.sort_by(|a, b| a.path.cmp(&b.path));
    TestResult::from_paths(test, tried, failures)
}
