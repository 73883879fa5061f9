//! Which checks run in which round.

use std::time::{Duration, Instant};

use joinwright_model::report::{Phase, Report, Status};

use super::Orders;
use super::damping::gravity;
use crate::bundle::Bundle;
use crate::checks;
use crate::checks::Check;
use crate::checks::Schedule;
use crate::checks::survey::{Verdicts, report, verdicts};
use crate::facts::expected::Expected;
use crate::facts::host::Units;
use crate::facts::{Facts, Memory};

const EVERY: u64 = 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub struct Scheduler {
    bundle: Bundle,
    pub interval: Duration,
    memory: Memory,
    number: u64,
    /// When the last round that ran every check began.
    pub full_round_started: Instant,
    phase: Option<Phase>,
    last: Verdicts,
    /// Asking systemd is a third of a light round, whose checks need only which files a unit has.
    units: Option<Units>,
}

impl Scheduler {
    pub fn new((bundle, interval): Orders) -> Self {
        Self {
            bundle,
            interval,
            memory: Memory::of_service(interval),
            number: 0,
            full_round_started: Instant::now(),
            phase: None,
            last: Vec::new(),
            units: None,
        }
    }

    pub fn generation(&self) -> u64 {
        self.bundle.manifest.generation
    }

    pub fn has_seen_it_joined(&self) -> bool {
        self.phase == Some(Phase::PostJoin)
    }

    pub fn start_over(&mut self) {
        (self.phase, self.memory) = (None, Memory::of_service(self.interval));
    }

    fn facts(&self) -> Facts {
        Facts::new(Expected::from_bundle(self.bundle.clone(), None)).remembering(&self.memory)
    }

    fn status_of(&self, id: &str) -> Status {
        self.last
            .iter()
            .find(|(own, _)| *own == id)
            .map_or(Status::Pass, |(_, verdict)| gravity(verdict.status))
    }

    /// A check that does not run keeps its last verdict. With `is_fresh` all run, and no earlier answer is reused.
    pub fn next(&mut self, is_fresh: bool) -> (Facts, Report) {
        let mut facts = self.facts();
        if self.phase.replace(facts.expected.phase) != Some(facts.expected.phase) {
            (self.number, self.last) = (0, Vec::new());
        }
        let is_full = is_fresh || self.number.is_multiple_of(EVERY);
        if is_full {
            // So that no finding is older than the time that `status` shows.
            self.memory.end_pauses();
            self.full_round_started = Instant::now();
        }
        let has_joined = facts.expected.has_joined();
        let all = || {
            checks::all().filter(|check| match check.schedule {
                Schedule::Never => false,
                Schedule::FrequentOnceJoined => has_joined,
                _ => true,
            })
        };
        let waived = &self.bundle.manifest.plan.agent.waive;
        let is_urgent = |it: &Check| self.status_of(it.id) > Status::Warn && !waived.contains_key(it.id);
        // Right after a start or a new bundle, the other nodes are likely to be joining.
        let is_awaited = |it: &Check| {
            it.schedule == Schedule::SlowOnceSettled && self.number < EVERY && self.status_of(it.id) > Status::Pass
        };
        let is_due = |it: &&Check| is_full || !it.schedule.is_slow() || is_urgent(it) || is_awaited(it);
        let due: Vec<_> = all().filter(is_due).collect();
        let is_light = due.iter().all(|check| !check.schedule.is_slow() && !is_urgent(check));
        if let Some(units) = self.units.take().filter(|_| is_light) {
            let _ = facts.cells.units.set(Ok(units));
        }
        let mut fresh = verdicts(&facts, &due);
        self.units = facts.units().ok().cloned();

        // What has got worse is looked at again, and so is what may be its cause.
        let worse: Vec<_> = fresh
            .iter()
            .filter(|(id, verdict)| verdict.status > self.status_of(id))
            .collect();
        let doubted: Vec<_> = worse
            .iter()
            .flat_map(|(id, verdict)| [Some(*id), verdict.blocked_by])
            .flatten()
            .collect();
        if !doubted.is_empty() {
            std::thread::sleep((self.interval / 30).min(LONGEST_PAUSE));
            facts = self.facts();
            fresh.extend(verdicts(
                &facts,
                &all().filter(|check| check.is_among(&doubted)).collect::<Vec<_>>(),
            ));
        }
        let newest = |check: &Check| {
            fresh
                .iter()
                .rev()
                .chain(&self.last)
                .find(|(id, _)| *id == check.id)
                .cloned()
        };
        self.last = all().filter_map(newest).collect();
        self.number += 1;
        let report = report(&facts.expected, &self.last);
        (facts, report)
    }
}
