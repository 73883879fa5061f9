use std::time::Duration;

use crate::checks::prelude::*;
use crate::etcd::snapshot::{SERVICE, TIMER};
use crate::host::systemd::Unit;

pub const CHECK: Check = Check {
    id: "etcd.snapshots",
    gates: Gate::FROM_KUBEADM,
    schedule: Schedule::Slow,
    title: "The planned snapshots are being taken",
    why: "A backup that has stopped is noticed on the day that it is needed.",
    fix: "`apply` starts the timer. `journalctl -u joinwright-etcd-snapshot` says why a snapshot failed.",
    preconditions: &[Precondition::Bundle],
    judge,
};

/// For a large snapshot to be written.
const GRACE: Duration = Duration::from_secs(15 * 60);

fn judge(facts: &Facts) -> Fact<Verdict> {
    let Some(planned) = &facts.expected.etcd.snapshots else {
        return Ok(Verdict::skip("this host is to take none"));
    };
    let units = facts.units()?;
    let stopped = (!units.is(TIMER, Unit::is_active) || !units.is(TIMER, Unit::is_enabled)).then(|| Verdict {
        blocked_by: Some("drift.files"),
        ..Verdict::warn(
            format!("{TIMER} is stopped or disabled"),
            "Run `joinwright-agent apply`.",
        )
    });
    let failed = units.is(SERVICE, |unit| unit.active_state == "failed").then(|| {
        Verdict::warn(
            "the last snapshot failed",
            format!("Read `journalctl -u {SERVICE}`, and run `systemctl start {SERVICE}`."),
        )
    });
    let interval = Duration::from_secs(planned.interval_seconds);
    let overdue = Verdict::of_part(facts.snapshot_silence().map(|silence| {
        (*silence > interval + GRACE).then(|| {
            let silence = humantime::format_duration(Duration::from_secs(silence.as_secs() / 60 * 60));
            Verdict::warn(
                format!("{} has had no new snapshot for {silence}", planned.dir),
                CHECK.fix,
            )
        })
    }));
    let interval = humantime::format_duration(interval);
    Ok(
        Verdict::pass(format!("the timer saves one every {interval} in {}", planned.dir))
            .unless(stopped.into_iter().chain(failed).chain(overdue)),
    )
}

#[cfg(test)]
mod tests {
    use joinwright_model::plan::Snapshots;

    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::host::Units;

    #[test]
    fn a_running_timer_is_not_enough() {
        let after = |minutes: u64| {
            let mut host = control_plane();
            host.etcd.snapshots = Some(Snapshots {
                dir: "/s".parse().unwrap(),
                keep: 1,
                interval_seconds: 3600,
            });
            let [name, load_state, active_state, file_state] = [TIMER, "loaded", "active", "enabled"].map(Into::into);
            let timer = Unit {
                name,
                load_state,
                active_state,
                file_state,
                ..Unit::default()
            };
            judge(&given!(host; units = Units(vec![timer]), snapshot_silence = Duration::from_secs(minutes * 60)))
        };
        says(after(70), Pass, "every 1h");
        says(after(80), Warn, "/s has had no new snapshot for 1h 20m");
    }
}
