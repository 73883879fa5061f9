//! Tracks how etcd's raft term rises over repeated runs of the checks. That shows how often etcd holds elections.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::facts::{FactResult, Facts};

/// How far back the rise of the term is measured.
pub const TERM_WINDOW: Duration = Duration::from_secs(15 * 60);

/// The recent samples of the term, oldest first. Clones share the same samples.
#[derive(Clone, Default)]
pub struct TermHistory(Arc<Mutex<VecDeque<TermSample>>>);

struct TermSample {
    time: Instant,
    term: u64,
}

/// By how much the term has risen, and in what time. Both are zero at the first sample.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TermRise {
    pub terms: u64,
    pub period: Duration,
}

impl TermHistory {
    /// Adds a sample, and returns the rise since the oldest sample that is kept.
    fn record(&self, now: Instant, term: u64) -> TermRise {
        let mut samples = self.0.lock().unwrap_or_else(PoisonError::into_inner);

        // The term falls only when the cluster is restored. The samples from before that no longer count.
        samples.retain(|sample| sample.term <= term);
        samples.push_back(TermSample { time: now, term });

        // One sample from before the window stays, so that the rise covers the whole window.
        while samples.get(1).is_some_and(|second| now - second.time >= TERM_WINDOW) {
            samples.pop_front();
        }

        match samples.front() {
            Some(oldest) => TermRise {
                terms: term - oldest.term,
                period: now - oldest.time,
            },
            None => TermRise::default(),
        }
    }
}

/// Samples the current term, and returns its recent rise.
///
/// Only members that have a leader count, because a member that is cut off may raise its own term for ever.
pub fn measure_term_rise(facts: &Facts) -> FactResult<TermRise> {
    let highest_term = facts
        .etcd_endpoint_statuses()?
        .into_iter()
        .filter(|(_, status)| status.has_leader)
        .filter_map(|(_, status)| status.term)
        .max();
    Ok(match highest_term {
        Some(term) => facts.cross_run.etcd_terms.record(Instant::now(), term),
        None => TermRise::default(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn elections_stop_counting_after_the_window_or_a_restore() {
        let history = TermHistory::default();
        let start = Instant::now();
        let rise_at = |minute: u64, term| history.record(start + Duration::from_secs(minute * 60), term).terms;

        assert_eq!(rise_at(0, 9305), 0);
        assert_eq!(rise_at(1, 9310), 5);
        assert_eq!(rise_at(15, 9310), 5);
        assert_eq!(rise_at(16, 9310), 0);
        assert_eq!(rise_at(17, 2), 0);
    }
}
