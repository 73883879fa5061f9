//! Makes the agent's service query a server less and less often while that server is down.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::error::FactResult;

/// The pause after each consecutive failure, as a multiple of the interval between the service's runs of the checks.
/// The last pause repeats. The first two are zero, because the service runs a check a second time right after it first
/// fails.
const PAUSES: [u32; 5] = [0, 0, 1, 2, 3];

/// The backoff for one server, whose queries give a `T`. Clones share the same state.
#[derive(Clone)]
pub struct Backoff<T>(Arc<Mutex<Option<Outage<T>>>>);

/// The state while the server is down.
struct Outage<T> {
    last_result: T,
    /// The index in `PAUSES` of the pause that follows the next failure.
    next_pause_index: usize,
    paused_until: Instant,
}

impl<T> Default for Backoff<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Clone> Backoff<T> {
    /// Runs `query`, or during a pause returns its last result. `is_down` says whether a result counts as a failure.
    /// Outside the service there is no `service_interval`, and so no pause.
    pub fn query_unless_paused(
        &self,
        service_interval: Option<Duration>,
        is_down: fn(&T) -> bool,
        query: impl FnOnce() -> FactResult<T>,
    ) -> FactResult<T> {
        let mut outage = self.outage();
        if let Some(outage) = outage.as_ref()
            && Instant::now() < outage.paused_until
        {
            return Ok(outage.last_result.clone());
        }

        let result = query()?;
        if is_down(&result) {
            let pause_index = outage.as_ref().map_or(0, |outage| outage.next_pause_index);
            *outage = Some(Outage {
                last_result: result.clone(),
                next_pause_index: (pause_index + 1).min(PAUSES.len() - 1),
                paused_until: Instant::now() + service_interval.unwrap_or_default() * PAUSES[pause_index],
            });
        } else {
            *outage = None;
        }
        Ok(result)
    }

    /// Ends the current pause, so that the next query is sent. The count of failures is kept.
    pub fn end_pause(&self) {
        if let Some(outage) = self.outage().as_mut() {
            outage.paused_until = Instant::now();
        }
    }

    fn outage(&self) -> MutexGuard<'_, Option<Outage<T>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOURLY: Option<Duration> = Some(Duration::from_secs(3600));

    /// Returns what a caller gets if the server would give `results` in turn. A negative result is a failure.
    fn query_in_turn(service_interval: Option<Duration>, results: [i32; 6]) -> [i32; 6] {
        let backoff = Backoff::default();
        let is_down = |result: &i32| *result < 0;
        results.map(|result| {
            backoff
                .query_unless_paused(service_interval, is_down, || Ok(result))
                .unwrap()
        })
    }

    #[test]
    fn only_the_service_pauses_and_only_after_three_failures_in_a_row() {
        assert_eq!(query_in_turn(HOURLY, [-1, -2, -3, -4, 5, 6]), [-1, -2, -3, -3, -3, -3]);
        assert_eq!(query_in_turn(HOURLY, [-1, -2, 3, -4, -5, 6]), [-1, -2, 3, -4, -5, 6]);
        assert_eq!(query_in_turn(None, [-1, -2, -3, -4, 5, 6]), [-1, -2, -3, -4, 5, 6]);
    }

    #[test]
    fn ending_a_pause_lets_one_query_through() {
        let backoff = Backoff::default();
        let always_down = |_: &i32| true;
        let failing_query = |result: i32| backoff.query_unless_paused(HOURLY, always_down, || Ok(result)).unwrap();
        assert_eq!([1, 2, 3, 4].map(failing_query), [1, 2, 3, 3]);
        backoff.end_pause();
        assert_eq!([5, 6].map(failing_query), [5, 5]);
    }
}
