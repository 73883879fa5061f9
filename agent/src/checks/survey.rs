//! Runs checks, and makes one cause one failure.

use joinwright_model::report::{Finding, Report, Status, WAIVED};

use super::{Check, Verdict};
use crate::facts::expected::Expected;
use crate::facts::{Fact, FactError, Facts};

pub type Verdicts = Vec<(&'static str, Verdict)>;

pub fn survey(facts: &Facts, checks: &[&'static Check]) -> Report {
    report(&facts.expected, &verdicts(facts, checks))
}

/// Each check runs on a thread of its own, so that all their facts are read at once.
pub fn verdicts(facts: &Facts, checks: &[&'static Check]) -> Verdicts {
    std::thread::scope(|scope| {
        let start = |check: &'static Check| {
            if let Some(reason) = check
                .preconditions
                .iter()
                .find_map(|needs| needs.lacking(&facts.expected))
            {
                return Err(Verdict::skip(reason));
            }
            let thread = std::thread::Builder::new().spawn_scoped(scope, move || (check.judge)(facts));
            thread.map_err(|error| FactError::from(error).into())
        };
        let running: Vec<_> = checks.iter().map(|check| (check.id, start(check))).collect();
        let finish = |thread: std::thread::ScopedJoinHandle<'_, Fact<Verdict>>| {
            thread
                .join()
                .unwrap_or_else(|_| Err(FactError::new("this check met a bug in joinwright")))
                .unwrap_or_else(Verdict::from)
        };
        running
            .into_iter()
            .map(|(id, thread)| (id, thread.map_or_else(|verdict| verdict, finish)))
            .collect()
    })
}

pub fn report(expected: &Expected, verdicts: &[(&'static str, Verdict)]) -> Report {
    let waive =
        |(id, verdict): &(&'static str, Verdict)| match expected.waiver(id).filter(|_| verdict.status > Status::Pass) {
            Some(reason) => {
                let hidden = format!("{}: {}", verdict.status, verdict.summary);
                (*id, Verdict::skip(format!("{WAIVED}{reason}")).because(hidden))
            }
            None => (*id, verdict.clone()),
        };
    Report::new(
        expected.name.clone(),
        expected.phase,
        findings(&verdicts.iter().map(waive).collect::<Vec<_>>()),
    )
}

/// A verdict gives way to its prerequisite only if that is in this report, and is at least as grave.
/// So no choice of checks can turn a problem into silence.
fn findings(verdicts: &[(&'static str, Verdict)]) -> Vec<Finding> {
    let prerequisite = |verdict: &Verdict| {
        verdicts.iter().find(|(id, other)| {
            verdict
                .blocked_by
                .is_some_and(|cause| [Some(*id), id.split('.').next()].contains(&Some(cause)))
                && other.status >= verdict.status.max(Status::Unknown)
        })
    };
    let finding = |(id, verdict): &(&str, Verdict)| {
        let causes =
            std::iter::successors(prerequisite(verdict), |(_, other)| prerequisite(other)).take(verdicts.len());
        let Verdict {
            status,
            summary,
            evidence,
            advice,
            ..
        } = match causes.last().filter(|(_, root)| prerequisite(root).is_none()) {
            Some((root, _)) => Verdict::skip(format!("{root} comes first")).because(&verdict.summary),
            None => verdict.clone(),
        };
        Finding {
            id: (*id).to_owned(),
            status,
            summary,
            evidence,
            advice,
        }
    };
    verdicts.iter().map(finding).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn statuses(verdicts: &[(&'static str, Verdict)]) -> Vec<String> {
        findings(verdicts)
            .iter()
            .map(|finding| format!("{} {}", finding.status, finding.summary))
            .collect()
    }

    fn after(check: &'static str) -> Verdict {
        FactError::after(check, "unread").into()
    }

    #[test]
    fn a_chain_of_checks_names_its_first_cause() {
        let verdicts = [
            ("a", Verdict::fail("broken", "Mend.")),
            ("b", after("a")),
            ("c", after("b")),
        ];
        assert_eq!(
            statuses(&verdicts),
            ["fail broken", "skip a comes first", "skip a comes first"]
        );
    }

    #[test]
    fn a_waiver_shows_its_reason_and_hides_nothing_else() {
        let mut expected = crate::checks::fixture::worker();
        let crate::facts::expected::Origin::Bundle(bundle) = &mut expected.origin else {
            panic!()
        };
        let manifest = std::sync::Arc::make_mut(&mut bundle.manifest);
        manifest.plan.agent.waive.insert("a".into(), "known".into());
        let report = report(&expected, &[("a", Verdict::fail("broken", "Mend.")), ("b", after("a"))]);
        let [waived, other] = &report.findings[..] else {
            panic!()
        };
        assert_eq!(
            (waived.status, waived.summary.as_str()),
            (Status::Skip, "waived: known")
        );
        assert_eq!(
            (waived.evidence[0].as_str(), other.status),
            ("fail: broken", Status::Unknown)
        );
    }

    #[test]
    fn a_problem_stays_unless_its_cause_is_reported() {
        assert_eq!(statuses(&[("b", after("a"))]), ["unknown unread"]);
        assert_eq!(
            statuses(&[("a", Verdict::warn("odd", "Look.")), ("b", after("a"))])[1],
            "unknown unread"
        );
        assert_eq!(
            statuses(&[("a", after("b")), ("b", after("a"))]),
            ["unknown unread", "unknown unread"]
        );
    }
}
