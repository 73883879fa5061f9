//! Runs the checks that must pass before a stage goes on, and decides whether to go on, wait or stop.
//!
//! Only failures count, not warnings or unknowns. A failure that another node causes becomes a warning, so that one
//! dead, new or outdated node never holds up this one.

use anyhow::anyhow;
use joinwright_model::join;
use joinwright_model::report::{Finding, Report, Status};

use super::context::Bootstrap;
use crate::checks::runner::{Verdicts, build_report, evaluate_checks};
use crate::checks::{self, Gate};
use crate::facts::Facts;
use crate::facts::expected::Expected;
use crate::retry::RetryError;

/// The checks that failed in one run of a gate's checks.
#[derive(Default)]
struct Failures {
    /// Failures that waiting will not fix.
    fatal: Vec<Finding>,
    /// Failures that may only mean that something is not up yet.
    retryable: Vec<Finding>,
}

impl Failures {
    fn all(&self) -> impl Iterator<Item = &Finding> {
        self.fatal.iter().chain(&self.retryable)
    }

    fn is_empty(&self) -> bool {
        self.fatal.is_empty() && self.retryable.is_empty()
    }

    fn is_fatal(&self, check_id: &str) -> bool {
        self.fatal.iter().any(|finding| finding.id == check_id)
    }
}

/// Runs the checks of `gate`, and returns `Ok` if none fails.
///
/// The error is fatal only if the same check has a fatal failure twice in a row, because the other hosts are changing
/// at the same time. Any other failure gives a transient error.
pub fn check(bootstrap: &mut Bootstrap<'_>, gate: Gate, expected: &Expected) -> Result<(), RetryError> {
    let first = run_checks(bootstrap, gate, expected);
    if first.fatal.is_empty() {
        return wait_if_any(&first);
    }

    let second = run_checks(bootstrap, gate, expected);
    if second.fatal.iter().any(|finding| first.is_fatal(&finding.id)) {
        return Err(RetryError::Fatal(anyhow!("a check fails: {}", describe(&second.fatal))));
    }
    wait_if_any(&second)
}

fn wait_if_any(failures: &Failures) -> Result<(), RetryError> {
    if failures.is_empty() {
        return Ok(());
    }
    Err(RetryError::Transient(describe(failures.all())))
}

/// Runs the gate's checks once, and puts their report in the result.
fn run_checks(bootstrap: &mut Bootstrap<'_>, gate: Gate, expected: &Expected) -> Failures {
    let gate_checks: Vec<_> = checks::all().filter(|check| check.gates.contains(&gate)).collect();
    let verdicts = evaluate_checks(&Facts::new(expected.clone()), &gate_checks);

    let failures = find_failures(expected, &verdicts);
    bootstrap.result.report = Some(report_for_result(expected, &verdicts, &failures));
    failures
}

/// Returns the failures that other nodes do not cause.
///
/// A report skips a failed check if a check that it depends on fails too. So the verdicts that other nodes cause are
/// left out before the report is made, or one of them could hide a failure of this node.
fn find_failures(expected: &Expected, verdicts: &Verdicts) -> Failures {
    let mut local_verdicts = verdicts.clone();
    local_verdicts.retain(|(_, verdict)| !verdict.is_caused_by_peer);
    let findings = build_report(expected, &local_verdicts).findings;

    let mut failures = Failures::default();
    for (finding, (_, verdict)) in findings.into_iter().zip(&local_verdicts) {
        if finding.status != Status::Fail {
            continue;
        }
        if verdict.is_retryable {
            failures.retryable.push(finding);
        } else {
            failures.fatal.push(finding);
        }
    }
    failures
}

/// Makes the report that the user sees. It shows all of `failures`, and at most a warning for what other nodes cause.
fn report_for_result(expected: &Expected, verdicts: &Verdicts, failures: &Failures) -> Report {
    let mut findings = build_report(expected, verdicts).findings;
    for (finding, (_, verdict)) in findings.iter_mut().zip(verdicts) {
        if verdict.is_caused_by_peer {
            finding.status = finding.status.min(Status::Warn);
        } else if let Some(failure) = failures.all().find(|failure| failure.id == finding.id) {
            finding.clone_from(failure);
        }
    }
    Report::new(expected.name.clone(), expected.phase, findings)
}

/// Formats each finding's id and summary, all on one line.
fn describe<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> String {
    let descriptions = findings
        .into_iter()
        .map(|finding| format!("{}: {}", finding.id, finding.summary));
    join(descriptions, "; ")
}
