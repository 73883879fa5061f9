//! What the service shows of findings that come and go.

use std::collections::BTreeMap;

use joinwright_model::report::{Finding, Status};

/// A check that has got worse this often within `WINDOW` rounds is flapping.
const FLAPS: usize = 3;
const WINDOW: u64 = 20;
/// It then has to be better for this many rounds in a row.
const CALM: u64 = 5;
const NOTE: &str = "it comes and goes, so it is held until it stays away";

#[derive(Default)]
pub struct Damper {
    round: u64,
    by_id: BTreeMap<String, History>,
}

#[derive(Default)]
struct History {
    shown: Option<Finding>,
    /// The rounds in which it got worse.
    worsened: Vec<u64>,
    better_for: u64,
}

pub struct Change {
    /// `Pass` before the first round.
    pub from: Status,
    pub finding: Finding,
}

/// A pass and a skip are alike no problem.
pub fn gravity(status: Status) -> Status {
    status.max(Status::Pass)
}

impl Damper {
    /// Puts what is to be shown in place of `findings`. Bad news is never held back.
    pub fn damp(&mut self, findings: &mut [Finding]) -> Vec<Change> {
        self.round += 1;
        let mut changes = Vec::new();
        for finding in findings {
            let history = self.by_id.entry(finding.id.clone()).or_default();
            let from = history.shown.as_ref().map_or(Status::Pass, |shown| shown.status);
            let is_better = gravity(finding.status) < gravity(from);
            history.worsened.retain(|round| round + WINDOW > self.round);
            if gravity(finding.status) > gravity(from) || (!is_better && history.better_for > 0) {
                history.worsened.push(self.round);
            }
            history.better_for = if is_better { history.better_for + 1 } else { 0 };
            match &history.shown {
                Some(shown) if is_better && history.worsened.len() >= FLAPS && history.better_for < CALM => {
                    *finding = shown.clone();
                    finding.evidence.push(NOTE.to_owned());
                }
                _ => {
                    changes.extend((gravity(finding.status) != gravity(from)).then(|| Change {
                        from,
                        finding: finding.clone(),
                    }));
                    (history.shown, history.better_for) =
                        (Some(finding.clone()).filter(|it| it.status > Status::Pass), 0);
                }
            }
        }
        changes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A letter for each round: what is shown, and how many changes were told in all.
    fn shown(rounds: &str) -> (String, usize) {
        let (mut damper, mut changes) = (Damper::default(), 0);
        let mut round = |letter| {
            let status = *Status::ALL
                .iter()
                .find(|status| status.as_str().starts_with(letter))
                .unwrap();
            let mut all = [Finding {
                id: "a".into(),
                status,
                summary: "".into(),
                evidence: vec![],
                advice: None,
            }];
            changes += damper.damp(&mut all).len();
            all[0].status.as_str().chars().next().unwrap()
        };
        (rounds.chars().map(&mut round).collect(), changes)
    }

    #[test]
    fn a_fault_that_is_mended_clears_at_once() {
        assert_eq!(shown("psffpwp"), ("psffpwp".to_owned(), 4));
    }

    #[test]
    fn one_that_keeps_coming_back_is_held_until_it_stays_away() {
        assert_eq!(shown("fpfpfpfpfppppppp"), ("fpfpfffffffffppp".to_owned(), 6));
        assert_eq!(shown(&"fp".repeat(50)).1, 5);
    }
}
