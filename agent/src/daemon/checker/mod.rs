//! The service's rounds of checks. It reports, and never mends.

pub mod damping;
mod publish;
mod report_cache;
mod scheduler;

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime};

use joinwright_model::report::Status;

use crate::bundle::Bundle;
use crate::host::turn;
use damping::{Change, Damper};
pub use publish::Publisher;
use report_cache::Posted;
pub use report_cache::ReportCache;
use scheduler::Scheduler;

const DURING_BOOTSTRAP: Duration = Duration::from_secs(1);

/// A bundle, and the time between its rounds.
pub type Orders = (Bundle, Duration);

/// To the thread that runs the checks. Each starts a round at once.
pub enum Command {
    Configure(Box<Orders>),
    CheckNow,
}

/// The newest settings among these commands.
fn newest_orders(commands: impl Iterator<Item = Command>) -> Option<Orders> {
    let orders = commands.filter_map(|command| match command {
        Command::Configure(orders) => Some(*orders),
        Command::CheckNow => None,
    });
    orders.last()
}

fn log(Change { from, finding }: &Change) {
    let level = match finding.status {
        Status::Fail => log::Level::Error,
        Status::Unknown | Status::Warn => log::Level::Warn,
        Status::Pass | Status::Skip => log::Level::Info,
    };
    let (id, status) = (finding.id.as_str(), finding.status.as_str());
    log::log!(level, check_id = id, check_status = status, check_previous_status = from.as_str(); "{status} {id}: {}", publish::in_full(finding));
}

/// From 85% to 95% of it: so that nodes drift apart, and a fault shows within one interval, second look included.
fn jittered(interval: Duration) -> Duration {
    let random = joinwright_common::pki::random::<1>().map_or(0, |[byte]| byte);
    interval.mul_f64(0.85 + f64::from(random) / 2550.0)
}

/// Runs rounds, from the first `Command::Configure` on.
pub fn keep_checking(commands: &Receiver<Command>, board: &ReportCache, publisher: &Publisher) {
    let mut damper = Damper::default();
    let first = commands
        .iter()
        .find_map(|command| newest_orders(std::iter::once(command)));
    let Some(mut rounds) = first.map(Scheduler::new) else {
        return;
    };
    loop {
        let start = Instant::now();
        // What a bootstrap is about to create would be reported as missing.
        let next = if !rounds.has_seen_it_joined() && turn::is_long_taken() {
            board.pause();
            rounds.start_over();
            start + DURING_BOOTSTRAP
        } else {
            let is_fresh = board.begin_round();
            let (facts, mut report) = rounds.next(is_fresh);
            let changes = damper.damp(&mut report.findings);
            let report = joinwright_model::report::Report::new(report.node, report.phase, report.findings);
            changes.iter().for_each(log);
            publisher.publish(&facts, &report, &changes);
            board.post(Posted {
                report,
                generation: rounds.generation(),
                interval: rounds.interval,
                started: start,
                full_round_started: rounds.full_round_started.min(start),
                took: start.elapsed(),
                time: SystemTime::now(),
            });
            start + jittered(rounds.interval)
        };
        // After a slow round there is still a rest.
        let rest = next
            .saturating_duration_since(Instant::now())
            .max(rounds.interval / 10)
            .min(next - start);
        match commands.recv_timeout(rest) {
            Ok(command) => {
                if let Some(orders) = newest_orders(std::iter::once(command).chain(commands.try_iter())) {
                    rounds = Scheduler::new(orders);
                }
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}
