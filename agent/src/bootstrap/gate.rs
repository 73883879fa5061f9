//! The checks that stand before each stage.

use anyhow::anyhow;
use joinwright_model::join;
use joinwright_model::report::{Finding, Report, Status};

use super::Run;
use crate::checks::survey::{report, verdicts};
use crate::checks::{self, Gate};
use crate::facts::Facts;
use crate::facts::expected::Expected;
use crate::retry::RetryError;

/// The failures of one run of a gate's checks.
#[derive(Default)]
struct Failures {
    /// Something may only not be up yet.
    retryable: Vec<Finding>,
    fatal: Vec<Finding>,
}

impl Failures {
    fn all(&self) -> impl Iterator<Item = &Finding> {
        self.fatal.iter().chain(&self.retryable)
    }
}

fn describe<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> String {
    join(
        findings
            .into_iter()
            .map(|finding| format!("{}: {}", finding.id, finding.summary)),
        "; ",
    )
}

impl Run<'_> {
    /// Runs the gate's checks, and keeps their report for the result.
    fn run_checks(&mut self, gate: Gate, expected: &Expected) -> Failures {
        let chosen: Vec<_> = checks::all().filter(|check| check.gates.contains(&gate)).collect();
        let verdicts = verdicts(&Facts::new(expected.clone()), &chosen);
        // Without the peers' faults, so that no failure of this node's own gives way to one of them.
        let own: Vec<_> = verdicts
            .iter()
            .filter(|(_, verdict)| !verdict.is_peers_fault)
            .cloned()
            .collect();
        let mut failures = Failures::default();
        for (finding, (_, verdict)) in report(expected, &own).findings.into_iter().zip(&own) {
            if finding.status == Status::Fail {
                let list = if verdict.is_awaited {
                    &mut failures.retryable
                } else {
                    &mut failures.fatal
                };
                list.push(finding);
            }
        }
        let mut findings = report(expected, &verdicts).findings;
        for (finding, (_, verdict)) in findings.iter_mut().zip(&verdicts) {
            if verdict.is_peers_fault {
                finding.status = finding.status.min(Status::Warn);
            } else if let Some(failure) = failures.all().find(|failure| failure.id == finding.id) {
                finding.clone_from(failure);
            }
        }
        self.outcome.report = Some(Report::new(expected.name.clone(), expected.phase, findings));
        failures
    }

    /// A fatal failure stops the run only if a second look sees it too, since the other hosts are changing meanwhile.
    pub(super) fn pass_gate(&mut self, gate: Gate, expected: Expected) -> Result<(), RetryError> {
        let mut failures = self.run_checks(gate, &expected);
        if !failures.fatal.is_empty() {
            let first = std::mem::replace(&mut failures, self.run_checks(gate, &expected));
            let was_seen_before = |finding: &Finding| first.fatal.iter().any(|earlier| earlier.id == finding.id);
            if failures.fatal.iter().any(was_seen_before) {
                return Err(anyhow!("a check fails: {}", describe(&failures.fatal)).into());
            }
        }
        if failures.all().next().is_none() {
            Ok(())
        } else {
            Err(RetryError::Transient(describe(failures.all())))
        }
    }
}
