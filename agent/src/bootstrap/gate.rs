//! Runs the checks at a gate, which is a point that `bootstrap` passes only if those checks do. Decides whether to go
//! on, wait or stop.
//!
//! Each check returns a *verdict*, which becomes one *finding* in the report, in the same order.
//!
//! Only the status `Fail` counts. A failure that another node causes becomes a warning, so that one dead, new or
//! outdated node never holds up this one.

use anyhow::anyhow;
use joinwright_model::join;
use joinwright_model::report::{Finding, Report, Status};

use super::context::Bootstrap;
use crate::checks::runner::{Verdicts, build_report, evaluate_checks};
use crate::checks::{self, Gate};
use crate::facts::Facts;
use crate::facts::expected::ExpectedState;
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
/// The error is fatal only if the same check has a fatal failure twice in a row. A single failure may be chance, since
/// other hosts are being set up at the same time. Every other failure gives a transient error.
pub fn check(bootstrap: &mut Bootstrap<'_>, gate: Gate, expected: &ExpectedState) -> Result<(), RetryError> {
    let first_run = run_checks(bootstrap, gate, expected);
    if first_run.fatal.is_empty() {
        return require_no_failures(&first_run);
    }

    let second_run = run_checks(bootstrap, gate, expected);
    if second_run.fatal.iter().any(|finding| first_run.is_fatal(&finding.id)) {
        return Err(RetryError::Fatal(anyhow!(
            "a check fails: {}",
            describe(&second_run.fatal)
        )));
    }
    require_no_failures(&second_run)
}

fn require_no_failures(failures: &Failures) -> Result<(), RetryError> {
    if failures.is_empty() {
        return Ok(());
    }
    Err(RetryError::Transient(describe(failures.all())))
}

/// Runs the gate's checks once, and puts their report in the result.
fn run_checks(bootstrap: &mut Bootstrap<'_>, gate: Gate, expected: &ExpectedState) -> Failures {
    let gate_checks: Vec<_> = checks::all()
        .filter(|check| check.must_pass_in_bootstrap.contains(&gate))
        .collect();
    let verdicts = evaluate_checks(&Facts::new(expected.clone()), &gate_checks);

    let failures = find_failures(expected, &verdicts);
    bootstrap.result.report = Some(report_for_result(expected, &verdicts, &failures));
    failures
}

/// Returns the failures that other nodes do not cause.
///
/// The verdicts that other nodes cause are removed before the report is built. Otherwise they could hide a failure of
/// this node, because a report marks a failed check as skipped if a check that it depends on fails too.
fn find_failures(expected: &ExpectedState, verdicts: &Verdicts) -> Failures {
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
fn report_for_result(expected: &ExpectedState, verdicts: &Verdicts, failures: &Failures) -> Report {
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
