//! The latest report, where those who serve it can see it and ask for a fresh one.

use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use joinwright_model::report::{Latest, Report};

use super::Command;
use crate::bundle::Bundle;

/// Every fact has a deadline, so no sound round comes near this.
const LONGEST_ROUND: Duration = Duration::from_secs(300);

/// A finished round.
#[derive(Clone)]
pub struct Posted {
    pub report: Report,
    /// Of the bundle that the round checked against.
    pub generation: u64,
    pub interval: Duration,
    pub started: Instant,
    /// When the last round that ran the slow checks too began.
    pub full_round_started: Instant,
    pub took: Duration,
    pub time: SystemTime,
}

#[derive(Default)]
struct State {
    posted: Option<Posted>,
    rounds: u64,
    busy_since: Option<Instant>,
    is_full_round_requested: bool,
    /// Wakes the thread that runs the checks. A `check --wait` has none.
    checker: Option<Sender<Command>>,
    is_paused: bool,
}

#[derive(Clone, Default)]
pub struct ReportCache(Arc<Mutex<State>>);

impl Posted {
    pub fn is_stale(&self) -> bool {
        self.started.elapsed() > self.took + 2 * self.interval + Duration::from_secs(60)
    }
}

impl ReportCache {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set_checker(&self, checker: Sender<Command>) {
        self.state().checker = Some(checker);
    }

    /// Drops the report. No other is to be expected until a round begins.
    pub(super) fn pause(&self) {
        let mut state = self.state();
        state.posted = None;
        state.is_paused = true;
    }

    /// Returns whether this round has to run every check.
    pub(super) fn begin_round(&self) -> bool {
        let mut state = self.state();
        state.busy_since = Some(Instant::now());
        state.is_paused = false;
        std::mem::take(&mut state.is_full_round_requested)
    }

    pub(super) fn post(&self, posted: Posted) {
        let mut state = self.state();
        state.posted = Some(posted);
        state.rounds += 1;
        state.busy_since = None;
    }

    /// Has every check run as soon as can be. Returns the number of the round that will, or `None` if none can.
    pub fn request_full_round(&self) -> Option<u64> {
        let mut state = self.state();
        if state.is_paused {
            return None;
        }
        if !state.is_full_round_requested {
            state.checker.as_ref()?.send(Command::CheckNow).ok()?;
            state.is_full_round_requested = true;
        }
        // A round that is running may have looked before the request came.
        Some(state.rounds + u64::from(state.busy_since.is_some()) + 1)
    }

    pub fn is_stuck(&self) -> bool {
        self.state()
            .busy_since
            .is_some_and(|start| start.elapsed() > LONGEST_ROUND)
    }

    /// With the number of rounds so far.
    pub fn posted(&self) -> (Option<Posted>, u64) {
        let state = self.state();
        (state.posted.clone(), state.rounds)
    }

    pub fn latest(&self, bundle: &Bundle) -> Latest {
        let (posted, round) = self.posted();
        let generation = bundle.manifest.generation;
        Latest {
            node: bundle.manifest.plan.node.name.to_string(),
            generation,
            age_seconds: posted.as_ref().map_or(0, |posted| posted.started.elapsed().as_secs()),
            slow_checks_age_seconds: posted
                .as_ref()
                .map(|posted| posted.full_round_started.elapsed().as_secs()),
            is_stale: posted
                .as_ref()
                .is_some_and(|posted| posted.is_stale() || posted.generation != generation),
            report: posted.map(|posted| posted.report),
            round: Some(round),
            fresh_round: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_that_is_running_does_not_count_as_fresh() {
        let board = ReportCache::default();
        assert_eq!(board.request_full_round(), None);
        let (checker, commands) = std::sync::mpsc::channel();
        board.set_checker(checker);
        assert_eq!(
            [board.request_full_round(), board.request_full_round()],
            [Some(1), Some(1)]
        );
        assert_eq!(commands.try_iter().count(), 1);
        assert!(board.begin_round());
        assert_eq!(board.request_full_round(), Some(2));
        board.pause();
        assert_eq!(board.request_full_round(), None);
    }
}
