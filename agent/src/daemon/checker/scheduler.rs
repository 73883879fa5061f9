//! Chooses which checks the service runs each time, and runs them.
//!
//! Every tenth run is a full run, which includes the slow checks. In the other runs, a slow check keeps its last
//! verdict, except that a failing check runs every time.

use std::time::{Duration, Instant};

use joinwright_model::report::{Phase, Report, Status};

use super::command::CheckerConfig;
use super::damping::severity;
use crate::bundle::Bundle;
use crate::checks::runner::{Verdicts, build_report, evaluate_checks};
use crate::checks::{self, Check, Schedule};
use crate::facts::expected::ExpectedState;
use crate::facts::units::Units;
use crate::facts::{CrossRunState, Facts};

/// One in this many runs is a full run.
const FULL_RUN_EVERY: u64 = 10;
/// The longest pause before a check that got worse is run again.
const MAX_RECHECK_DELAY: Duration = Duration::from_secs(2);

/// Runs the checks for one bundle, and keeps their verdicts from one run to the next.
pub struct Scheduler {
    bundle: Bundle,
    /// The configured time between runs.
    pub interval: Duration,
    /// What one run's `Facts` (the data that the checks read) pass on to the next, such as which servers are down.
    cross_run_state: CrossRunState,
    /// The number of runs since the start, or since `phase` last changed.
    run_count: u64,
    /// The start of the last run that included every check.
    pub full_run_started_at: Instant,
    /// Whether the node had joined at the last run. It is `None` before the first run.
    phase: Option<Phase>,
    /// The latest verdict of each check.
    last_verdicts: Verdicts,
    /// The systemd units as they were last read. A run of only the frequent checks reuses them: those checks only need
    /// the paths of a unit's files, and asking systemd would be a third of the run's cost.
    cached_units: Option<Units>,
}

impl Scheduler {
    pub fn new(config: CheckerConfig) -> Self {
        Self {
            bundle: config.bundle,
            interval: config.interval,
            cross_run_state: CrossRunState::for_service(config.interval),
            run_count: 0,
            full_run_started_at: Instant::now(),
            phase: None,
            last_verdicts: Vec::new(),
            cached_units: None,
        }
    }

    pub fn bundle_generation(&self) -> u64 {
        self.bundle.manifest.generation
    }

    /// Whether the node had joined at the last run.
    pub fn has_seen_node_joined(&self) -> bool {
        self.phase == Some(Phase::PostJoin)
    }

    /// Makes the next run start afresh, as a full run that knows no earlier verdicts.
    pub fn reset(&mut self) {
        self.phase = None;
        self.cross_run_state = CrossRunState::for_service(self.interval);
    }

    /// Runs the checks that are due. Returns the facts that were read, and a report with each check's latest verdict.
    ///
    /// With `is_full_run_requested`, every check runs and no earlier answer is reused.
    pub fn run_due_checks(&mut self, is_full_run_requested: bool) -> (Facts, Report) {
        let mut facts = self.new_facts();
        if self.phase != Some(facts.expected.phase) {
            self.phase = Some(facts.expected.phase);
            self.run_count = 0;
            self.last_verdicts.clear();
        }

        let is_full_run = is_full_run_requested || self.run_count.is_multiple_of(FULL_RUN_EVERY);
        if is_full_run {
            // Ask even the servers that were down, so that every finding really is as recent as `joinwright status`
            // says.
            self.cross_run_state.end_backoff_pauses();
            self.full_run_started_at = Instant::now();
        }

        let all_checks = scheduled_checks(facts.expected.has_joined());
        let mut due_checks = all_checks.clone();
        due_checks.retain(|check| is_full_run || self.is_due_between_full_runs(check));
        let mut new_verdicts = self.run_with_cached_units(&facts, &due_checks);

        // A problem is only shown if a second run, a moment later, finds it too.
        let recheck_ids = self.ids_to_recheck(&new_verdicts);
        if !recheck_ids.is_empty() {
            std::thread::sleep((self.interval / 30).min(MAX_RECHECK_DELAY));
            facts = self.new_facts();
            let mut rechecks = all_checks.clone();
            rechecks.retain(|check| check.matches_any(&recheck_ids));
            new_verdicts.extend(evaluate_checks(&facts, &rechecks));
        }

        self.last_verdicts = self.latest_verdicts(&all_checks, &new_verdicts);
        self.run_count += 1;
        let report = build_report(&facts.expected, &self.last_verdicts);
        (facts, report)
    }

    fn new_facts(&self) -> Facts {
        // With no phase given, the host's files decide whether the node has joined.
        Facts::new(ExpectedState::from_bundle(self.bundle.clone(), None)).with_cross_run_state(&self.cross_run_state)
    }

    /// Returns the check's last status. A check that was skipped, or has not run yet, counts as passed.
    fn last_status(&self, check_id: &str) -> Status {
        match self.last_verdicts.iter().find(|(id, _)| *id == check_id) {
            Some((_, verdict)) => severity(verdict.status),
            None => Status::Pass,
        }
    }

    /// Whether the check last failed or was unknown, and the cluster file does not waive it.
    fn is_failing(&self, check: &Check) -> bool {
        let waivers = &self.bundle.manifest.plan.agent.waive;
        self.last_status(check.id) > Status::Warn && !waivers.contains_key(check.id)
    }

    /// Whether `check` runs this time, although this is not a full run.
    fn is_due_between_full_runs(&self, check: &Check) -> bool {
        if !check.daemon_schedule.is_slow() || self.is_failing(check) {
            return true;
        }
        // Other nodes are likely to be joining during the first ten runs, so such a check's warning may soon clear.
        check.daemon_schedule == Schedule::EveryTenthRunButRecheckEarlyWarnings
            && self.run_count < FULL_RUN_EVERY
            && self.last_status(check.id) > Status::Pass
    }

    /// Runs the checks, reusing the cached systemd units unless one of the checks is slow or failing.
    fn run_with_cached_units(&mut self, facts: &Facts, checks: &[&'static Check]) -> Verdicts {
        let needs_current_units = checks
            .iter()
            .any(|check| check.daemon_schedule.is_slow() || self.is_failing(check));
        if !needs_current_units && let Some(units) = self.cached_units.take() {
            let _ = facts.cells.units.set(Ok(units));
        }

        let new_verdicts = evaluate_checks(facts, checks);
        self.cached_units = facts.units().ok().cloned();
        new_verdicts
    }

    /// Returns the ids of the checks that got worse, and the ids that their verdicts name as the cause.
    ///
    /// Such a cause is one check, such as `host.clock`, or the prefix of a group of checks, such as `host`.
    fn ids_to_recheck(&self, new_verdicts: &Verdicts) -> Vec<&'static str> {
        let mut ids = Vec::new();
        for (id, verdict) in new_verdicts {
            if verdict.status > self.last_status(id) {
                ids.push(*id);
                ids.extend(verdict.explained_by_check);
            }
        }
        ids
    }

    /// Returns one verdict for each check: its last entry in `new_verdicts`, or else its verdict from an earlier run.
    fn latest_verdicts(&self, checks: &[&'static Check], new_verdicts: &Verdicts) -> Verdicts {
        let mut latest = Vec::new();
        for check in checks {
            let mut newest_first = new_verdicts.iter().rev().chain(&self.last_verdicts);
            if let Some(verdict) = newest_first.find(|(id, _)| *id == check.id) {
                latest.push(verdict.clone());
            }
        }
        latest
    }
}

/// Lists the checks that the service runs at all, on a node that has or has not joined.
fn scheduled_checks(has_joined: bool) -> Vec<&'static Check> {
    checks::all()
        .filter(|check| match check.daemon_schedule {
            Schedule::Never => false,
            Schedule::EveryRunOnceJoined => has_joined,
            Schedule::EveryRun | Schedule::EveryTenthRun | Schedule::EveryTenthRunButRecheckEarlyWarnings => true,
        })
        .collect()
}
