//! Checks that the disks sync etcd's write-ahead log quickly enough.

use joinwright_model::net::EtcdUrl;

use super::common::{describe_endpoint, format_as_ms, require_metrics, skip_until_etcd_starts};
use crate::checks::prelude::*;
use crate::etcd::endpoint_status::EndpointStatus;

pub const CHECK: Check = Check {
    id: "etcd.fsync",
    must_pass_in_bootstrap: Gate::BEFORE_AND_AFTER_KUBEADM,
    // Before the join the check writes to the disk, which the sandbox of the agent's service forbids.
    daemon_schedule: Schedule::EveryRunOnceJoined,
    title: "The disk syncs etcd's write-ahead log fast enough",
    why: "Every write waits for an fsync, and a leader that waits misses its heartbeats. etcd recommends that 99% of \
          syncs take under 10 ms. This check reads each member's own histogram of sync times, which covers the time \
          since that member started. It warns if more than 1% took over 16 ms, because the histogram has no bucket \
          boundary at 10 ms. If this host's member has never started, the check instead times up to 100 small writes \
          to an unnamed temporary file, for at most a second.",
    fix: "Give etcd an SSD of its own, or a cloud volume with more IOPS.",
    preconditions: &[Precondition::UsesEtcd],
    evaluate,
};

/// A sync that takes longer than this is slow.
const SLOW_SYNC_SECONDS: f64 = 0.016;
/// The number of slow syncs that a warning needs. Without a minimum, one slow sync among a few would exceed 1%.
const MIN_SLOW_SYNCS: f64 = 3.0;

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    // `stored_ids` are the ids in the member's write-ahead log, so a member that has never started has none.
    let is_before_first_start =
        facts.expected.etcd.data_dir.is_some() && facts.etcd_data().is_ok_and(|data| data.stored_ids.is_none());
    if !is_before_first_start {
        return skip_until_etcd_starts(facts, check_running_members);
    }

    let local_disk =
        check_local_disk(facts).map_err(|error| FactError::explained_by_check("etcd.data-dir", error.reason))?;

    // Only a verdict with advice, such as that for a slow disk, counts as a problem here. So the `unknown` verdict for
    // other members that cannot be reached is ignored.
    let mut problems = Vec::new();
    if let Ok(other_members) = check_running_members(facts)
        && other_members.advice.is_some()
    {
        problems.push(other_members);
    }
    if local_disk.advice.is_some() {
        problems.push(local_disk.clone());
    }
    Ok(local_disk.or_worst_of(problems))
}

fn slow_disk(evidence: String) -> Verdict {
    Verdict::warn("etcd's disk is slow to sync", CHECK.fix).with_evidence(evidence)
}

/// Times some writes to the disk that this host's member will use.
fn check_local_disk(facts: &Facts) -> FactResult<Verdict> {
    let times = facts.etcd_sync_times()?;
    let slow_syncs = times
        .iter()
        .filter(|time| time.as_secs_f64() > SLOW_SYNC_SECONDS)
        .count();
    let longest = times.iter().max().map_or(0.0, |time| time.as_secs_f64());
    let measurement = format!(
        "of {} on this host, {slow_syncs} took over {}, and the longest {}",
        pluralise(times.len(), "test sync"),
        format_as_ms(SLOW_SYNC_SECONDS),
        format_as_ms(longest)
    );

    // Also warn if every sync was slow: a very slow disk completes fewer than `MIN_SLOW_SYNCS` before the test ends.
    if slow_syncs as f64 >= MIN_SLOW_SYNCS.min(times.len() as f64) {
        Ok(slow_disk(measurement))
    } else {
        Ok(Verdict::pass(measurement))
    }
}

/// Checks the sync times that the running members have measured themselves.
fn check_running_members(facts: &Facts) -> FactResult<Verdict> {
    let mut evidence = Vec::new();
    let mut problems = Vec::new();
    for (url, status) in facts.etcd_endpoint_statuses()? {
        let result = check_member(url, status, &mut evidence);
        problems.extend(Verdict::problem_or_unknown(result));
    }
    Ok(Verdict::pass("the members' disks sync quickly")
        .with_evidence_lines(evidence)
        .or_worst_of(problems))
}

/// Checks one member's fsync histogram, and adds its 99th percentile to `evidence`.
fn check_member(url: &EtcdUrl, status: &EndpointStatus, evidence: &mut Vec<String>) -> FactResult<Option<Verdict>> {
    let histogram = &require_metrics(url, status)?.wal_fsync_durations;
    let Some((p99_lower_bound, p99_upper_bound)) = histogram.quantile_bounds(0.99) else {
        return Err(FactError::new(format!("{url} has not measured any fsync")));
    };
    let member = describe_endpoint(url, status);
    let all_syncs = histogram.sample_count();
    evidence.push(format!(
        "on {member}, 99% of {all_syncs} syncs took at most {}",
        format_as_ms(p99_upper_bound)
    ));

    // The buckets are cumulative, so the last one within the limit counts all the fast syncs.
    let buckets = &histogram.0;
    let fast_bucket = buckets.iter().rfind(|(bound, _)| *bound <= SLOW_SYNC_SECONDS);
    let slow_syncs = all_syncs - fast_bucket.map_or(0.0, |(_, syncs)| *syncs);
    if p99_lower_bound >= SLOW_SYNC_SECONDS && slow_syncs >= MIN_SLOW_SYNCS {
        return Ok(Some(slow_disk(format!(
            "on {member}, {slow_syncs} of {all_syncs} syncs took over {}",
            format_as_ms(SLOW_SYNC_SECONDS)
        ))));
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::checks::fixture::*;
    use crate::etcd::fixtures::*;
    use crate::etcd::metrics::Histogram;
    use crate::facts::etcd::local_member::DataDirContents;

    #[test]
    fn more_than_one_percent_of_slow_syncs_warns_but_a_single_one_does_not() {
        let check_with = |fast_syncs, all_syncs| {
            let histogram = Histogram(vec![
                (0.016, fast_syncs),
                (0.032, fast_syncs),
                (f64::INFINITY, all_syncs),
            ]);
            let reply = edit_metrics(healthy_reply(11, &voters(1)), |metrics| {
                metrics.wal_fsync_durations = histogram
            });
            evaluate(&given!(joined(control_plane()); etcd_replies = vec![reply]))
        };
        assert_verdict(
            check_with(980.0, 1000.0),
            Warn,
            "on cp1 (b), 20 of 1000 syncs took over 16 ms",
        );
        assert_verdict(check_with(995.0, 1000.0), Pass, "99% of 1000 syncs took at most 16 ms");
        assert_verdict(check_with(9.0, 10.0), Pass, "");
    }

    #[test]
    fn before_the_first_start_the_local_disk_is_timed() {
        let check_with = |times_ms: &[u64]| {
            let times = times_ms.iter().copied().map(Duration::from_millis).collect();
            evaluate(
                &given!(first_control_plane(); etcd_replies = vec![refused_reply(11)], etcd_data = DataDirContents::default(), etcd_sync_times = times),
            )
        };
        assert_verdict(check_with(&[1, 1, 1, 90]), Pass, "the longest 90 ms");
        assert_verdict(check_with(&[1, 40, 40, 40]), Warn, "3 took over 16 ms");
        assert_verdict(check_with(&[1200]), Warn, "1200 ms");
    }
}
