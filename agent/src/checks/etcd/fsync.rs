use super::milliseconds;
use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "etcd.fsync",
    gates: Gate::FROM_KUBEADM,
    // Before the join it writes to the disk, which the service's sandbox forbids.
    schedule: Schedule::FrequentOnceJoined,
    title: "The disk syncs etcd's log fast enough",
    why: "Every write waits for it, and a leader that waits misses its heartbeats. etcd asks for 99% of syncs under 10 ms; \
          this warns over 16 ms, the next bound in etcd's own histogram, which counts from each member's start. Before this \
          host's member first starts, up to 100 small writes are timed, for at most a second, in a file that has no name.",
    fix: "Give etcd an SSD of its own, or a cloud volume with more IOPS.",
    preconditions: &[Precondition::Etcd],
    judge,
};

const SLOW: f64 = 0.016;
/// So that among few samples, one hiccup is not 1%.
const FEWEST_SLOW: f64 = 3.0;

fn slow(evidence: String) -> Verdict {
    Verdict::warn("etcd's disk is slow to sync", CHECK.fix).because(evidence)
}

fn timed(facts: &Facts) -> Fact<Verdict> {
    let times = facts.sync_times()?;
    let slow_ones = times.iter().filter(|time| time.as_secs_f64() > SLOW).count();
    let longest = milliseconds(times.iter().max().map_or(0.0, |time| time.as_secs_f64()));
    let line = format!(
        "of {} here, {slow_ones} took over {}, and the longest {longest}",
        count(times.len(), "timed sync"),
        milliseconds(SLOW)
    );
    Ok(if slow_ones as f64 >= FEWEST_SLOW.min(times.len() as f64) {
        slow(line)
    } else {
        Verdict::pass(line)
    })
}

fn reported(facts: &Facts) -> Fact<Verdict> {
    let (mut seen, mut problems) = (Vec::new(), Vec::new());
    for (url, view) in facts.etcd_views()? {
        problems.extend(Verdict::of_part(super::metrics(url, view).and_then(|metrics| {
            let (who, fsync) = (super::who(url, view), &metrics.fsync);
            let (over, within) = fsync
                .quantile(0.99)
                .ok_or_else(|| FactError::new(format!("{url} has timed no sync")))?;
            let quick = fsync
                .0
                .iter()
                .rfind(|(bound, _)| *bound <= SLOW)
                .map_or(0.0, |(_, count)| *count);
            seen.push(format!(
                "{who}: 99% of {} within {}",
                fsync.samples(),
                milliseconds(within)
            ));
            let slow_ones = fsync.samples() - quick;
            let line = format!(
                "on {who}, {slow_ones} of {} syncs took over {}",
                fsync.samples(),
                milliseconds(SLOW)
            );
            Ok((over >= SLOW && slow_ones >= FEWEST_SLOW).then(|| slow(line)))
        })));
    }
    Ok(Verdict::pass("the members' syncs are quick")
        .citing(seen)
        .unless(problems))
}

fn judge(facts: &Facts) -> Fact<Verdict> {
    if facts.expected.etcd.data_dir.is_none() || !facts.etcd_data().is_ok_and(|data| data.stored.is_none()) {
        return super::once_started(facts, reported);
    }
    let own = timed(facts).map_err(|unread| FactError {
        blocked_by: Some("etcd.data-dir"),
        ..unread
    })?;
    let others = reported(facts).ok().into_iter();
    Ok(own
        .clone()
        .unless(others.chain([own]).filter(|verdict| verdict.advice.is_some())))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::checks::fixture::*;
    use crate::etcd::metrics::Histogram;
    use crate::etcd::samples::*;
    use crate::facts::etcd::own::Data;

    #[test]
    fn a_slow_tail_warns_and_a_hiccup_does_not() {
        let with = |quick, all| {
            let histogram = Histogram(vec![(0.016, quick), (0.032, quick), (f64::INFINITY, all)]);
            judge(
                &given!(joined(control_plane()); etcd = vec![measured(up(11, &voters(1)), |it| it.fsync = histogram)]),
            )
        };
        says(
            with(980.0, 1000.0),
            Warn,
            "on cp1 (b), 20 of 1000 syncs took over 16 ms",
        );
        says(with(995.0, 1000.0), Pass, "99% of 1000 within 16 ms");
        says(with(9.0, 10.0), Pass, "");
    }

    #[test]
    fn before_the_first_start_the_disk_is_timed() {
        let with = |times: &[u64]| {
            let times = times.iter().copied().map(Duration::from_millis).collect();
            judge(&given!(founder(); etcd = vec![refused(11)], etcd_data = Data::default(), sync_times = times))
        };
        says(with(&[1, 1, 1, 90]), Pass, "the longest 90 ms");
        says(with(&[1, 40, 40, 40]), Warn, "3 took over 16 ms");
        says(with(&[1200]), Warn, "1200 ms");
    }
}
