//! Flap damping. A check that keeps changing its status is shown with the worse status, until it has stayed better for
//! several runs.

use std::collections::BTreeMap;

use joinwright_model::report::{Finding, Status};

/// A check is flapping if it has got worse this many times within `FLAP_WINDOW_RUNS` runs.
const FLAP_THRESHOLD: usize = 3;
const FLAP_WINDOW_RUNS: u64 = 20;
/// A flapping check must be better for this many runs in a row before its better status is shown.
const STABLE_RUNS_TO_CLEAR: u64 = 5;
/// The line of evidence that is added to a finding which is only shown because its check is flapping.
const FLAPPING_EVIDENCE: &str =
    "this check is flapping, so it keeps this status until it has been better for several runs";

/// Decides which status to show for each check, from its recent history.
#[derive(Default)]
pub struct FlapDamper {
    run_number: u64,
    history_by_check_id: BTreeMap<String, CheckHistory>,
}

#[derive(Default)]
struct CheckHistory {
    /// The problem that is being shown, or `None` if the check is shown as passed or skipped.
    shown_problem: Option<Finding>,
    /// The numbers of the recent runs in which the check got worse.
    worsened_in_runs: Vec<u64>,
    /// For how many runs in a row the check has been better than it is shown.
    consecutive_better_runs: u64,
}

/// A change of the status that is shown for a check.
pub struct StatusChange {
    /// The status that was shown before. It is `Pass` if the check was skipped or had not run.
    pub previous_status: Status,
    pub finding: Finding,
}

/// Returns `status` for comparing, with `Skip` raised to `Pass` because neither is a problem.
///
/// Statuses are ordered from best to worst, so the greater status is the worse.
pub fn severity(status: Status) -> Status {
    status.max(Status::Pass)
}

impl FlapDamper {
    /// Forgets how often the checks whose ids start with `prefix` have got worse.
    pub fn forget_flapping_of(&mut self, prefix: &str) {
        for (_, history) in self
            .history_by_check_id
            .iter_mut()
            .filter(|(id, _)| id.starts_with(prefix))
        {
            history.worsened_in_runs.clear();
        }
    }

    /// Replaces the findings of flapping checks with those to show, and returns the changes in what is shown.
    ///
    /// Only improvements are delayed. A check that gets worse is always shown immediately.
    pub fn damp(&mut self, findings: &mut [Finding]) -> Vec<StatusChange> {
        self.run_number += 1;
        let mut changes = Vec::new();
        for finding in findings {
            let history = self.history_by_check_id.entry(finding.id.clone()).or_default();
            if let Some(change) = history.update(finding, self.run_number) {
                changes.push(change);
            }
        }
        changes
    }
}

impl CheckHistory {
    /// Records the check's latest finding, and returns the change in the status that is shown, if any.
    ///
    /// While the check is flapping, a better `finding` is overwritten with the problem that is already shown.
    fn update(&mut self, finding: &mut Finding, run_number: u64) -> Option<StatusChange> {
        let shown_status = self.shown_problem.as_ref().map_or(Status::Pass, |shown| shown.status);
        let is_better = severity(finding.status) < severity(shown_status);
        let is_worse = severity(finding.status) > severity(shown_status);

        // A check also gets worse when it falls back after an improvement that was not shown yet.
        let has_relapsed = !is_better && self.consecutive_better_runs > 0;
        self.worsened_in_runs.retain(|run| run + FLAP_WINDOW_RUNS > run_number);
        if is_worse || has_relapsed {
            self.worsened_in_runs.push(run_number);
        }

        if is_better && let Some(shown) = &self.shown_problem {
            self.consecutive_better_runs += 1;
            let is_flapping = self.worsened_in_runs.len() >= FLAP_THRESHOLD;
            if is_flapping && self.consecutive_better_runs < STABLE_RUNS_TO_CLEAR {
                *finding = shown.clone();
                finding.evidence.push(FLAPPING_EVIDENCE.to_owned());
                return None;
            }
        }

        self.consecutive_better_runs = 0;
        self.shown_problem = if finding.status > Status::Pass {
            Some(finding.clone())
        } else {
            None
        };
        if !is_better && !is_worse {
            return None;
        }
        Some(StatusChange {
            previous_status: shown_status,
            finding: finding.clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Damps one check's statuses, which are given by their first letters, one for each run.
    ///
    /// Returns the statuses that are shown, in the same form, and the number of changes that were reported.
    fn damp_statuses(letters: &str) -> (String, usize) {
        let mut damper = FlapDamper::default();
        let mut shown = String::new();
        let mut change_count = 0;
        for letter in letters.chars() {
            let status = Status::ALL.iter().find(|status| status.as_str().starts_with(letter));
            let mut findings = [Finding {
                id: "a".into(),
                status: *status.unwrap(),
                summary: "".into(),
                evidence: vec![],
                advice: None,
            }];
            change_count += damper.damp(&mut findings).len();
            shown += &findings[0].status.as_str()[..1];
        }
        (shown, change_count)
    }

    #[test]
    fn a_fixed_fault_clears_immediately() {
        assert_eq!(damp_statuses("psffpwp"), ("psffpwp".to_owned(), 4));
    }

    #[test]
    fn a_flapping_check_stays_failed_until_it_is_stable() {
        assert_eq!(damp_statuses("fpfpfpfpfppppppp"), ("fpfpfffffffffppp".to_owned(), 6));

        let (_, change_count) = damp_statuses(&"fp".repeat(50));
        assert_eq!(change_count, 5);
    }
}
