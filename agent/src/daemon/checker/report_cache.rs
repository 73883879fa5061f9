//! Holds the latest report of the checks. The threads that serve it read it here, and can request a new run.

use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use joinwright_model::report::{LatestReport, Report};

use super::command::CheckerCommand;
use crate::bundle::Bundle;

/// A run that takes longer than this is stuck. Everything that a check reads has a timeout, so no healthy run comes
/// near it.
const MAX_RUN_DURATION: Duration = Duration::from_secs(300);
/// A report is stale once this time, plus two intervals, has passed since its run ended.
const STALE_MARGIN: Duration = Duration::from_secs(60);

/// A run of the checks that has finished.
#[derive(Clone)]
pub struct CompletedRun {
    pub report: Report,
    /// The generation (revision number) of the bundle that the host was checked against.
    pub generation: u64,
    /// The configured time between runs.
    pub interval: Duration,
    pub started_at: Instant,
    /// The start of the last full run, which is one that includes the slow checks.
    pub full_run_started_at: Instant,
    pub duration: Duration,
    pub ended_at: SystemTime,
}

impl CompletedRun {
    /// Whether a newer run should have finished long ago.
    pub fn is_stale(&self) -> bool {
        self.started_at.elapsed() > self.duration + 2 * self.interval + STALE_MARGIN
    }
}

/// The latest run of the checks. Clones share the same data.
#[derive(Clone, Default)]
pub struct ReportCache(Arc<Mutex<CacheState>>);

#[derive(Default)]
struct CacheState {
    last_run: Option<CompletedRun>,
    /// How many runs have finished.
    run_count: u64,
    /// The start of the run that is in progress, if one is.
    current_run_started_at: Option<Instant>,
    is_full_run_requested: bool,
    /// Wakes the thread that runs the checks. It is `None` under `check --wait`, which runs the server without that
    /// thread.
    checker: Option<Sender<CheckerCommand>>,
    /// Whether the checks are suspended, as they are while `bootstrap` joins the node.
    is_paused: bool,
}

impl ReportCache {
    fn lock(&self) -> MutexGuard<'_, CacheState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sets the channel through which [`Self::request_full_run`] wakes the thread that runs the checks.
    pub fn set_checker(&self, checker: Sender<CheckerCommand>) {
        self.lock().checker = Some(checker);
    }

    /// Discards the report, and refuses requests for a new one until the next run begins.
    pub(super) fn pause(&self) {
        let mut state = self.lock();
        state.last_run = None;
        state.is_paused = true;
    }

    /// Records that a run has begun. Returns whether a full run has been requested, and clears that request.
    pub(super) fn begin_run(&self) -> bool {
        let mut state = self.lock();
        state.current_run_started_at = Some(Instant::now());
        state.is_paused = false;
        std::mem::take(&mut state.is_full_run_requested)
    }

    /// Stores the run that has just finished.
    pub(super) fn finish_run(&self, run: CompletedRun) {
        let mut state = self.lock();
        state.last_run = Some(run);
        state.run_count += 1;
        state.current_run_started_at = None;
    }

    /// Requests that every check runs as soon as possible.
    ///
    /// Returns the number of the run that will satisfy the request, or `None` if no run can be started.
    pub fn request_full_run(&self) -> Option<u64> {
        let mut state = self.lock();
        if state.is_paused {
            return None;
        }
        if !state.is_full_run_requested {
            state.checker.as_ref()?.send(CheckerCommand::CheckNow).ok()?;
            state.is_full_run_requested = true;
        }

        // A run that is in progress does not count, because it may have read the host before the request came.
        let runs_in_progress = u64::from(state.current_run_started_at.is_some());
        Some(state.run_count + runs_in_progress + 1)
    }

    /// Whether the current run has taken so long that it is not expected to finish.
    pub fn is_run_stuck(&self) -> bool {
        self.lock()
            .current_run_started_at
            .is_some_and(|started_at| started_at.elapsed() > MAX_RUN_DURATION)
    }

    /// Returns the last run, and how many runs have finished.
    pub fn last_run_and_count(&self) -> (Option<CompletedRun>, u64) {
        let state = self.lock();
        (state.last_run.clone(), state.run_count)
    }

    /// Builds the reply to `joinwright status`.
    ///
    /// `bundle` is the bundle now in use. The report counts as stale if it was made for another generation.
    pub fn latest_report(&self, bundle: &Bundle) -> LatestReport {
        let (last_run, run_count) = self.last_run_and_count();
        let generation = bundle.manifest.generation;
        let mut latest = LatestReport {
            node: bundle.manifest.plan.node.name.to_string(),
            generation,
            report: None,
            age_seconds: 0,
            slow_checks_age_seconds: None,
            is_stale: false,
            run_number: Some(run_count),
            fresh_run_number: None,
        };

        if let Some(run) = last_run {
            latest.age_seconds = run.started_at.elapsed().as_secs();
            latest.slow_checks_age_seconds = Some(run.full_run_started_at.elapsed().as_secs());
            latest.is_stale = run.is_stale() || run.generation != generation;
            latest.report = Some(run.report);
        }
        latest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_in_progress_does_not_satisfy_a_request_for_a_full_run() {
        let reports = ReportCache::default();
        assert_eq!(reports.request_full_run(), None);

        // Two requests wake the checker only once.
        let (checker, commands) = std::sync::mpsc::channel();
        reports.set_checker(checker);
        assert_eq!(reports.request_full_run(), Some(1));
        assert_eq!(reports.request_full_run(), Some(1));
        assert_eq!(commands.try_iter().count(), 1);

        assert!(reports.begin_run());
        assert_eq!(reports.request_full_run(), Some(2));

        reports.pause();
        assert_eq!(reports.request_full_run(), None);
    }
}
