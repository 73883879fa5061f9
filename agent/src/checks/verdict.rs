//! What a check concludes.

use std::cmp::Reverse;

use joinwright_model::report::Status;

use crate::facts::{Fact, FactError};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Verdict {
    pub status: Status,
    pub summary: String,
    pub evidence: Vec<String>,
    pub advice: Option<String>,
    /// The check, or the family, that reports the cause.
    pub blocked_by: Option<&'static str>,
    /// It may only be that something is not up yet, so `bootstrap` waits instead of stopping.
    pub is_awaited: bool,
    /// Another node is dead, new or outdated, and this one can do without it. So `bootstrap` warns, and goes on.
    pub is_peers_fault: bool,
}

impl From<FactError> for Verdict {
    fn from(unread: FactError) -> Self {
        let advice = unread
            .reason
            .contains("Permission denied")
            .then(|| "Run it as root.".to_owned());
        Self {
            advice,
            blocked_by: unread.blocked_by,
            ..Self::plain(Status::Unknown, unread.reason)
        }
    }
}

impl Verdict {
    fn plain(status: Status, summary: impl ToString) -> Self {
        Self {
            status,
            summary: summary.to_string(),
            evidence: Vec::new(),
            advice: None,
            blocked_by: None,
            is_awaited: false,
            is_peers_fault: false,
        }
    }

    /// A problem always says what to do next.
    pub fn problem(status: Status, summary: impl ToString, advice: impl ToString) -> Self {
        Self {
            advice: Some(advice.to_string()),
            ..Self::plain(status, summary)
        }
    }

    pub fn pass(summary: impl ToString) -> Self {
        Self::plain(Status::Pass, summary)
    }

    pub fn skip(summary: impl ToString) -> Self {
        Self::plain(Status::Skip, summary)
    }

    pub fn warn(summary: impl ToString, advice: impl ToString) -> Self {
        Self::problem(Status::Warn, summary, advice)
    }

    pub fn fail(summary: impl ToString, advice: impl ToString) -> Self {
        Self::problem(Status::Fail, summary, advice)
    }

    pub fn fail_or_warn(fails: bool, summary: impl ToString, advice: impl ToString) -> Self {
        Self::problem(if fails { Status::Fail } else { Status::Warn }, summary, advice)
    }

    pub fn awaited(self) -> Self {
        self.awaited_if(true)
    }

    pub fn awaited_if(self, is_awaited: bool) -> Self {
        Self { is_awaited, ..self }
    }

    pub fn peers_fault_if(self, is_peers_fault: bool) -> Self {
        Self { is_peers_fault, ..self }
    }

    pub fn because(self, evidence: impl ToString) -> Self {
        self.citing([evidence])
    }

    pub fn citing<T: ToString>(mut self, evidence: impl IntoIterator<Item = T>) -> Self {
        for line in evidence.into_iter().map(|line| line.to_string()) {
            if !self.evidence.contains(&line) {
                self.evidence.push(line);
            }
        }
        self
    }

    /// The worst of `problems`, with the others as further evidence; `self` if there are none.
    pub fn unless(self, problems: impl IntoIterator<Item = Self>) -> Self {
        let mut problems: Vec<_> = problems.into_iter().collect();
        problems
            .sort_by_key(|problem| Reverse((problem.status, problem.blocked_by.is_none(), !problem.is_peers_fault)));
        problems.into_iter().reduce(Self::and).unwrap_or(self)
    }

    fn and(mut self, other: Self) -> Self {
        // Giving way to a prerequisite must not hide a problem that has another cause.
        self.blocked_by = self.blocked_by.filter(|_| other.blocked_by.is_some());
        if other.status == Status::Fail && !other.is_peers_fault {
            self.is_awaited = other.is_awaited && (self.is_awaited || self.is_peers_fault);
            self.is_peers_fault = false;
        }
        match (&mut self.advice, other.advice) {
            (Some(ours), Some(theirs)) if !ours.contains(&theirs) => {
                // What follows a numbered list must not read as part of its last step.
                ours.push(if ours.contains('\n') { '\n' } else { ' ' });
                ours.push_str(&theirs);
            }
            (ours @ None, theirs) => *ours = theirs,
            _ => {}
        }
        let also = (other.summary != self.summary).then(|| format!("also: {}", other.summary));
        self.citing(also).citing(other.evidence)
    }

    /// The problem that one part of a check found, where an unread fact leaves only that part unknown.
    pub fn of_part(part: Fact<Option<Self>>) -> Option<Self> {
        part.unwrap_or_else(|unread| Some(unread.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_failure_that_waiting_cannot_mend_is_enough() {
        let beside = |other| {
            Verdict::pass("")
                .unless([Verdict::fail("a", "A.").awaited(), other])
                .is_awaited
        };
        assert_eq!(
            [Verdict::fail("b", "B."), Verdict::warn("b", "B.")].map(beside),
            [false, true]
        );
    }

    #[test]
    fn the_worst_problem_leads_and_none_is_lost() {
        let problems = [
            Verdict::warn("w", "Wait.").because("a"),
            FactError::new("u").into(),
            Verdict::fail("f", "Fix."),
        ];
        let verdict = Verdict::pass("fine").unless(problems);
        assert_eq!((verdict.status, verdict.summary.as_str()), (Status::Fail, "f"));
        assert_eq!(verdict.evidence, ["also: u", "also: w", "a"]);
        assert_eq!(verdict.advice.as_deref(), Some("Fix. Wait."));
    }
}
