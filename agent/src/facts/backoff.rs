//! The service asks a server that is down ever less often.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::Fact;

/// In intervals, after each failure in a row. The first two are one round and its second look.
const PAUSES: [u32; 5] = [0, 0, 1, 2, 3];

struct Down<T> {
    answer: T,
    failures: usize,
    until: Instant,
}

pub struct Backoff<T>(Arc<Mutex<Option<Down<T>>>>);

impl<T> Default for Backoff<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for Backoff<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Clone> Backoff<T> {
    /// Has the next call ask the server.
    pub fn end_pause(&self) {
        if let Some(down) = self.0.lock().unwrap_or_else(PoisonError::into_inner).as_mut() {
            down.until = Instant::now();
        }
    }

    /// During a pause, the last answer stands. Without an interval there is no pause.
    pub fn ask(&self, interval: Option<Duration>, is_down: fn(&T) -> bool, ask: impl FnOnce() -> Fact<T>) -> Fact<T> {
        let mut down = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(down) = down.as_ref().filter(|down| Instant::now() < down.until) {
            return Ok(down.answer.clone());
        }
        let (answer, failures) = (ask()?, down.as_ref().map_or(0, |down| down.failures));
        let until = Instant::now() + interval.unwrap_or_default() * PAUSES[failures];
        let failures = (failures + 1).min(PAUSES.len() - 1);
        *down = is_down(&answer).then(|| Down {
            answer: answer.clone(),
            failures,
            until,
        });
        Ok(answer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_service_pauses_and_only_after_three_failures_in_a_row() {
        let seen = |interval, answers: [i32; 6]| {
            let backoff = Backoff::default();
            answers.map(|answer| backoff.ask(interval, |answer| *answer < 0, || Ok(answer)).unwrap())
        };
        let hour = Some(Duration::from_secs(3600));
        assert_eq!(seen(hour, [-1, -2, -3, -4, 5, 6]), [-1, -2, -3, -3, -3, -3]);
        assert_eq!(seen(hour, [-1, -2, 3, -4, -5, 6]), [-1, -2, 3, -4, -5, 6]);
        assert_eq!(seen(None, [-1, -2, -3, -4, 5, 6]), [-1, -2, -3, -4, 5, 6]);
    }

    #[test]
    fn a_pause_can_be_ended_for_one_call() {
        let backoff = Backoff::default();
        let ask = |answer: i32| {
            backoff
                .ask(Some(Duration::from_secs(3600)), |_| true, || Ok(answer))
                .unwrap()
        };
        assert_eq!([1, 2, 3, 4].map(ask), [1, 2, 3, 3]);
        backoff.end_pause();
        assert_eq!([5, 6].map(ask), [5, 5]);
    }
}
