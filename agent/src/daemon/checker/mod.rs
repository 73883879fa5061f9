//! The thread on which the service runs the checks at an interval. It reports what it finds, and never fixes anything.

/// The commands that other threads send to this thread.
mod command;
/// Keeps a flapping check from changing its status at every run.
mod damping;
/// Writes the results to the Node's condition and events.
mod publish;
/// Holds the latest report for the threads that serve it.
mod report_cache;
/// Chooses which checks to run each time, and runs them.
mod scheduler;

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use joinwright_model::report::{Report, Status};

use crate::host::locks;
pub use command::{CheckerCommand, CheckerConfig};
use damping::{FlapDamper, StatusChange};
pub use publish::Publisher;
pub use report_cache::{CompletedRun, ReportCache};
use scheduler::Scheduler;

/// How often to see whether a running `bootstrap` has ended.
const BOOTSTRAP_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The shortest time from one run's start to the next, as a fraction of the configured interval.
const MIN_PERIOD_FRACTION: f64 = 0.85;
/// The largest fraction of the configured interval that is added to that time at random.
const MAX_JITTER_FRACTION: f64 = 0.1;

/// Starts the thread. It runs no check until the first [`CheckerCommand::Configure`] arrives.
pub fn spawn(
    commands: Receiver<CheckerCommand>,
    reports: ReportCache,
    publisher: Publisher,
) -> std::io::Result<JoinHandle<()>> {
    std::thread::Builder::new().spawn(move || run_checks_in_a_loop(&commands, &reports, &publisher))
}

/// Runs the checks again and again, until the command channel is closed.
fn run_checks_in_a_loop(commands: &Receiver<CheckerCommand>, reports: &ReportCache, publisher: &Publisher) {
    let Some(first_config) = commands.iter().find_map(CheckerCommand::into_config) else {
        return;
    };
    let mut scheduler = Scheduler::new(first_config);
    let mut damper = FlapDamper::default();

    loop {
        let started_at = Instant::now();
        // No checks run while `bootstrap` joins the node, because they would fail on everything that it has not created
        // yet.
        let is_joining = !scheduler.has_seen_node_joined() && locks::is_bootstrap_locked();
        let period = if is_joining {
            reports.pause();
            scheduler.reset();
            BOOTSTRAP_POLL_INTERVAL
        } else {
            run_and_publish(&mut scheduler, &mut damper, reports, publisher, started_at);
            with_jitter(scheduler.interval)
        };

        // Pause for the rest of the period. A run that overran it still gets a short pause, so that runs never follow
        // each other without a break.
        let min_pause = scheduler.interval / 10;
        let pause = period.saturating_sub(started_at.elapsed()).max(min_pause).min(period);

        match commands.recv_timeout(pause) {
            Ok(command) => {
                let pending = std::iter::once(command).chain(commands.try_iter());
                if let Some(newest_config) = pending.filter_map(CheckerCommand::into_config).last() {
                    scheduler = Scheduler::new(newest_config);
                    // Each edit of the cluster file makes these warn until it is in effect. That is no flapping.
                    damper.forget_flapping_of("drift.");
                }
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

/// Runs the checks that are due, and passes the results to the journal, the Node and the report cache.
fn run_and_publish(
    scheduler: &mut Scheduler,
    damper: &mut FlapDamper,
    reports: &ReportCache,
    publisher: &Publisher,
    started_at: Instant,
) {
    let is_full_run_requested = reports.begin_run();
    let (facts, mut report) = scheduler.run_due_checks(is_full_run_requested);

    let changes = damper.damp(&mut report.findings);
    // Damping may have replaced findings, so the report's overall status is worked out again.
    let report = Report::new(report.node, report.phase, report.findings);

    for change in &changes {
        log_status_change(change);
    }
    publisher.publish(&facts, &report, &changes);
    reports.finish_run(CompletedRun {
        report,
        generation: scheduler.bundle_generation(),
        interval: scheduler.interval,
        started_at,
        // In a full run, the scheduler reads the clock just after `started_at`. Without `min`, the slow checks would
        // seem newer than the report that contains them.
        full_run_started_at: scheduler.full_run_started_at.min(started_at),
        duration: started_at.elapsed(),
        ended_at: SystemTime::now(),
    });
}

/// Writes a change of status to the journal, with fields by which `journalctl` can filter.
fn log_status_change(change: &StatusChange) {
    let finding = &change.finding;
    let level = match finding.status {
        Status::Fail => log::Level::Error,
        Status::Unknown | Status::Warn => log::Level::Warn,
        Status::Pass | Status::Skip => log::Level::Info,
    };
    let id = finding.id.as_str();
    let status = finding.status.as_str();
    log::log!(
        level,
        check_id = id,
        check_status = status,
        check_previous_status = change.previous_status.as_str();
        "{status} {id}: {}",
        publish::format_on_one_line(finding)
    );
}

/// Returns a random time between 85% and 95% of `interval`.
///
/// The time is random so that nodes do not all run their checks together. It is below 100% so that a fault is reported
/// within one interval: the rest is left for running a check again to confirm the fault.
fn with_jitter(interval: Duration) -> Duration {
    let random_byte = joinwright_common::pki::random_bytes::<1>().map_or(0, |[byte]| byte);
    let jitter_fraction = MAX_JITTER_FRACTION * f64::from(random_byte) / f64::from(u8::MAX);
    interval.mul_f64(MIN_PERIOD_FRACTION + jitter_fraction)
}
