//! Checks that the systemd timer which saves etcd snapshots is running, and that snapshots appear.

use std::time::Duration;

use joinwright_model::plan::Snapshots;

use crate::checks::prelude::*;
use crate::etcd::snapshot::{SERVICE, SNAPSHOT_TIMER_UNIT};
use crate::host::systemd::Unit;

pub const CHECK: Check = Check {
    id: "etcd.snapshots",
    must_pass_in_bootstrap: Gate::BEFORE_AND_AFTER_KUBEADM,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "etcd snapshots are being saved on schedule",
    why: "A systemd timer, joinwright-etcd-snapshot.timer, saves snapshots of etcd on this host. This check warns if \
          the timer is off, if its last run failed, or if the newest snapshot is too old: more than 15 minutes \
          older than the interval. Otherwise nobody notices that backups have stopped until one is needed.",
    fix: "`joinwright-agent apply BUNDLE` starts the timer. `journalctl -u joinwright-etcd-snapshot` says why a \
          snapshot failed.",
    preconditions: &[Precondition::HasBundle],
    evaluate,
};

/// How late a snapshot may be, since a large one takes time to write.
const MAX_DELAY: Duration = Duration::from_secs(15 * 60);

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let Some(settings) = &facts.expected.etcd.snapshots else {
        return Ok(Verdict::skip("this host is not configured to take snapshots"));
    };
    let units = facts.units()?;

    let mut problems = Vec::new();
    if !units.is_in_state(SNAPSHOT_TIMER_UNIT, Unit::is_active)
        || !units.is_in_state(SNAPSHOT_TIMER_UNIT, Unit::is_enabled)
    {
        let summary = format!("{SNAPSHOT_TIMER_UNIT} is stopped or disabled");
        problems.push(Verdict::warn(summary, "Run `joinwright-agent apply BUNDLE`.").explained_by_check("drift.files"));
    }
    if units.is_in_state(SERVICE, |unit| unit.active_state == "failed") {
        problems.push(Verdict::warn(
            "the last snapshot failed",
            format!("Read `journalctl -u {SERVICE}`. To try again, run `systemctl start {SERVICE}`."),
        ));
    }
    problems.extend(Verdict::problem_or_unknown(check_overdue(facts, settings)));

    let interval = humantime::format_duration(Duration::from_secs(settings.interval_seconds));
    let summary = format!("the timer saves a snapshot every {interval} in {}", settings.dir);
    Ok(Verdict::pass(summary).or_worst_of(problems))
}

fn check_overdue(facts: &Facts, settings: &Snapshots) -> FactResult<Option<Verdict>> {
    let time_without_snapshot = *facts.time_without_snapshot()?;
    if time_without_snapshot <= Duration::from_secs(settings.interval_seconds) + MAX_DELAY {
        return Ok(None);
    }
    let whole_minutes = Duration::from_secs(time_without_snapshot.as_secs() / 60 * 60);
    let summary = format!(
        "{} has had no new snapshot for {}",
        settings.dir,
        humantime::format_duration(whole_minutes)
    );
    let advice = format!("To save one now, run `systemctl start {SERVICE}`. {}", CHECK.fix);
    Ok(Some(Verdict::warn(summary, advice)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::units::Units;

    /// Evaluates the check with a running hourly timer, and a last snapshot that is `minutes` old.
    fn check_with_snapshot_age(minutes: u64) -> FactResult<Verdict> {
        let mut expected = control_plane();
        expected.etcd.snapshots = Some(Snapshots {
            dir: "/s".parse().unwrap(),
            keep: 1,
            interval_seconds: 3600,
        });
        let timer = Unit {
            name: SNAPSHOT_TIMER_UNIT.into(),
            load_state: "loaded".into(),
            active_state: "active".into(),
            unit_file_state: "enabled".into(),
            ..Unit::default()
        };
        let age = Duration::from_secs(minutes * 60);
        evaluate(&given!(expected; units = Units(vec![timer]), time_without_snapshot = age))
    }

    #[test]
    fn an_overdue_snapshot_warns_even_if_the_timer_is_running() {
        assert_verdict(check_with_snapshot_age(70), Pass, "every 1h");
        assert_verdict(
            check_with_snapshot_age(80),
            Warn,
            "/s has had no new snapshot for 1h 20m",
        );
    }
}
