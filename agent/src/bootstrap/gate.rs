//! The checks that stand before each stage.

use anyhow::anyhow;
use joinwright_model::join;
use joinwright_model::report::{Finding, Status};

use super::Run;
use crate::checks::{self, Check};
use crate::expected::Expected;
use crate::facts::Facts;
use crate::progress::Halt;
use crate::survey::{report, verdicts};

#[derive(Debug, Clone, Copy)]
pub enum Gate {
    Host,
    EtcdJoin,
    EtcdFounding,
    Kubeadm,
    Joined,
}

impl Gate {
    fn has(self, check: &Check) -> bool {
        match self {
            Self::Host => {
                !check.is_among(&["cluster", "etcd", "join.token", "join.ca", "identity.unique", "identity.clone"])
            }
            // The join judges the settings itself, since it overrides some.
            Self::EtcdJoin => check.id == "etcd.data-dir",
            Self::EtcdFounding => check.is_among(&["etcd.config", "etcd.data-dir"]),
            Self::Kubeadm => check.id != "join.token",
            Self::Joined => check.id != "cluster.services",
        }
    }
}

/// The failures of one run of a gate's checks.
#[derive(Default)]
struct Failures {
    /// Something may only not be up yet.
    retryable: Vec<Finding>,
    fatal: Vec<Finding>,
}

fn describe<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> String {
    join(findings.into_iter().map(|finding| format!("{}: {}", finding.id, finding.summary)), "; ")
}

impl Run<'_> {
    /// Runs the gate's checks, and keeps their report for the result.
    fn run_checks(&mut self, gate: Gate, expected: &Expected) -> Failures {
        let chosen: Vec<_> = checks::all().filter(|check| gate.has(check)).collect();
        let mut verdicts = verdicts(&Facts::new(expected.clone()), &chosen);
        for (_, verdict) in &mut verdicts {
            if verdict.status == Status::Fail && verdict.is_peers_fault {
                verdict.status = Status::Warn;
            }
        }
        let report = self.outcome.report.insert(report(expected, &verdicts));
        let mut failures = Failures::default();
        for (finding, (_, verdict)) in report.findings.iter().zip(&verdicts) {
            if finding.status == Status::Fail {
                let list = if verdict.is_awaited { &mut failures.retryable } else { &mut failures.fatal };
                list.push(finding.clone());
            }
        }
        failures
    }

    /// A fatal failure stops the run only if a second look sees it too, since the other hosts are changing meanwhile.
    pub(super) fn pass_gate(&mut self, gate: Gate, expected: Expected) -> Result<(), Halt> {
        let mut failures = self.run_checks(gate, &expected);
        if !failures.fatal.is_empty() {
            let first = std::mem::replace(&mut failures, self.run_checks(gate, &expected));
            let was_seen_before = |finding: &Finding| first.fatal.iter().any(|earlier| earlier.id == finding.id);
            if failures.fatal.iter().any(was_seen_before) {
                return Err(anyhow!("a check fails: {}", describe(&failures.fatal)).into());
            }
        }
        if failures.fatal.is_empty() && failures.retryable.is_empty() {
            return Ok(());
        }
        Err(Halt::Wait(describe(failures.fatal.iter().chain(&failures.retryable))))
    }
}
