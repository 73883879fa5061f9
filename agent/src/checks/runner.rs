//! Runs checks, and builds their report. A problem that makes several checks fail is reported once, by the check that
//! is closest to its cause.

use std::thread::{self, Scope, ScopedJoinHandle};

use joinwright_model::report::{CAUSE_SUFFIX, Finding, Report, Status, WAIVED_PREFIX};

use super::check::{Check, family_of};
use super::verdict::Verdict;
use crate::facts::expected::ExpectedState;
use crate::facts::{FactError, FactResult, Facts};

/// A check's id, and its verdict.
type CheckResult = (&'static str, Verdict);

/// The id and the verdict of each check that was run, in the order of the checks.
pub type Verdicts = Vec<CheckResult>;

/// Evaluates `checks`, and builds their report.
pub fn run_checks(facts: &Facts, checks: &[&'static Check]) -> Report {
    build_report(&facts.expected, &evaluate_checks(facts, checks))
}

/// Evaluates `checks`. Each one runs on a thread of its own, so that the facts that they need (what is read
/// from the host and the cluster) are read in parallel.
pub fn evaluate_checks(facts: &Facts, checks: &[&'static Check]) -> Verdicts {
    thread::scope(|scope| {
        let evaluations: Vec<_> = checks
            .iter()
            .map(|check| (check.id, Evaluation::start(scope, facts, check)))
            .collect();
        evaluations
            .into_iter()
            .map(|(id, evaluation)| (id, evaluation.wait()))
            .collect()
    })
}

/// The evaluation of one check.
enum Evaluation<'scope> {
    Running(ScopedJoinHandle<'scope, FactResult<Verdict>>),
    /// The check does not apply to this host, or its thread could not be started.
    NotStarted(Verdict),
}

impl<'scope> Evaluation<'scope> {
    fn start(scope: &'scope Scope<'scope, '_>, facts: &'scope Facts, check: &'static Check) -> Self {
        if let Some(reason) = check.skip_reason(&facts.expected) {
            return Self::NotStarted(Verdict::skip(reason));
        }
        match thread::Builder::new().spawn_scoped(scope, move || (check.evaluate)(facts)) {
            Ok(thread) => Self::Running(thread),
            Err(error) => Self::NotStarted(FactError::from(error).into()),
        }
    }

    /// Waits for the verdict. An unreadable fact or a panic gives the status `unknown`.
    fn wait(self) -> Verdict {
        match self {
            Self::NotStarted(verdict) => verdict,
            Self::Running(thread) => match thread.join() {
                Ok(result) => result.unwrap_or_else(Verdict::from),
                Err(_panic) => FactError::new("this check crashed, which is a bug in joinwright").into(),
            },
        }
    }
}

/// Builds a report with one finding for each verdict, in the same order. A problem is shown as skipped if the cluster
/// file waives its check, in `agent.waive`.
pub fn build_report(expected: &ExpectedState, results: &[CheckResult]) -> Report {
    let after_waivers: Vec<_> = results
        .iter()
        .map(|(id, verdict)| (*id, apply_waiver(expected, id, verdict)))
        .collect();
    Report::new(expected.name.clone(), expected.phase, build_findings(&after_waivers))
}

/// Turns a problem into a skip if the cluster file waives its check. The problem stays visible as evidence.
fn apply_waiver(expected: &ExpectedState, check_id: &str, verdict: &Verdict) -> Verdict {
    match expected.waiver(check_id) {
        Some(reason) if verdict.status > Status::Pass => Verdict::skip(format!("{WAIVED_PREFIX}{reason}"))
            .with_evidence(format!("{}: {}", verdict.status, verdict.summary)),
        _ => verdict.clone(),
    }
}

/// Converts verdicts into findings. A problem whose cause another check reports becomes a skip that names that check.
fn build_findings(results: &[CheckResult]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (id, verdict) in results {
        let reported = match find_root_cause(results, verdict) {
            Some(cause_id) => Verdict::skip(format!("{cause_id}{CAUSE_SUFFIX}")).with_evidence(&verdict.summary),
            None => verdict.clone(),
        };
        findings.push(Finding {
            id: (*id).to_owned(),
            status: reported.status,
            summary: reported.summary,
            evidence: reported.evidence,
            advice: reported.advice,
        });
    }
    findings
}

/// Follows `explained_by_check` from `verdict`, and returns the id of the check at the end of the chain. Returns `None`
/// if no other check reports the cause of `verdict`, or if the chain is a cycle.
fn find_root_cause(results: &[CheckResult], verdict: &Verdict) -> Option<&'static str> {
    let mut cause = find_direct_cause(results, verdict)?;
    // A chain that is longer than the list of results is a cycle.
    for _ in 0..results.len() {
        let (cause_id, cause_verdict) = cause;
        match find_direct_cause(results, cause_verdict) {
            Some(next) => cause = next,
            None => return Some(cause_id),
        }
    }
    None
}

/// Finds the check that `verdict.explained_by_check` names as the cause, by its id or by its family (the part of an id
/// before the dot).
///
/// That check counts only if it was run, and its own status is at least `unknown` and at least as severe as that of
/// `verdict`. So a problem is never skipped in favour of a milder finding, or of one that is not in the report.
fn find_direct_cause<'a>(results: &'a [CheckResult], verdict: &Verdict) -> Option<&'a CheckResult> {
    let id_or_family = verdict.explained_by_check?;
    // From least to most severe, the statuses are skip, pass, warn, unknown and fail.
    let min_status = verdict.status.max(Status::Unknown);
    results
        .iter()
        .find(|(id, other)| (*id == id_or_family || family_of(id) == id_or_family) && other.status >= min_status)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::checks::fixture::worker;
    use crate::facts::expected::ExpectedOrigin;

    /// The status and summary of each finding.
    fn finding_lines(results: &[CheckResult]) -> Vec<String> {
        build_findings(results)
            .iter()
            .map(|finding| format!("{} {}", finding.status, finding.summary))
            .collect()
    }

    fn explained_by_check(check_id: &'static str) -> Verdict {
        FactError::explained_by_check(check_id, "unreadable").into()
    }

    #[test]
    fn a_chain_of_causes_names_the_root_cause() {
        let results = [
            ("a", Verdict::fail("broken", "Fix.")),
            ("b", explained_by_check("a")),
            ("c", explained_by_check("b")),
        ];
        assert_eq!(
            finding_lines(&results),
            ["fail broken", "skip a reports the cause", "skip a reports the cause"]
        );
    }

    #[test]
    fn a_waiver_shows_its_reason_and_hides_no_other_check() {
        let mut expected = worker();
        let ExpectedOrigin::Bundle(bundle) = &mut expected.origin else {
            panic!("the fixture has a bundle")
        };
        let manifest = Arc::make_mut(&mut bundle.manifest);
        manifest.plan.agent.waive.insert("a".into(), "known".into());

        let results = [("a", Verdict::fail("broken", "Fix.")), ("b", explained_by_check("a"))];
        let findings = build_report(&expected, &results).findings;

        let [waived, other] = &findings[..] else {
            panic!("there are two checks")
        };
        assert_eq!(waived.status, Status::Skip);
        assert_eq!(waived.summary, "waived: known");
        assert_eq!(waived.evidence[0], "fail: broken");
        assert_eq!(other.status, Status::Unknown);
    }

    #[test]
    fn a_problem_is_reported_unless_its_cause_is() {
        let cause_not_run = [("b", explained_by_check("a"))];
        assert_eq!(finding_lines(&cause_not_run), ["unknown unreadable"]);

        let cause_only_warns = [("a", Verdict::warn("odd", "Look.")), ("b", explained_by_check("a"))];
        assert_eq!(finding_lines(&cause_only_warns)[1], "unknown unreadable");

        let cycle = [("a", explained_by_check("b")), ("b", explained_by_check("a"))];
        assert_eq!(finding_lines(&cycle), ["unknown unreadable", "unknown unreadable"]);
    }
}
