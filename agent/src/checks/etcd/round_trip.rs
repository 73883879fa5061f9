//! Checks that the round trip between etcd members is shorter than etcd's heartbeat interval.

use super::common::{describe_endpoint, format_as_ms, require_metrics, skip_until_etcd_starts};
use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "etcd.round-trip",
    must_pass_in_bootstrap: Gate::BEFORE_AND_AFTER_KUBEADM,
    daemon_schedule: Schedule::EveryRun,
    title: "The round trip between etcd members is shorter than the heartbeat interval",
    why: "etcd's heartbeat interval should be about the round trip between members, and its election timeout ten \
          times that. With a longer round trip, heartbeats arrive late, which can cause needless elections. Each \
          member measures its round trips to the others. This check warns if a median exceeds the heartbeat interval \
          of this host's member, which is 100 ms by default.",
    fix: "Move the members closer together, or raise `heartbeat-interval` and `election-timeout` to the same values on \
          all of them.",
    preconditions: &[Precondition::UsesEtcd],
    evaluate: |facts| skip_until_etcd_starts(facts, evaluate),
};

const DEFAULT_HEARTBEAT_MS: u64 = 100;
const MEDIAN: f64 = 0.5;

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let cluster = facts.etcd_cluster_status()?;
    let local_heartbeat_ms = local_heartbeat_ms(facts);
    let heartbeat_seconds = local_heartbeat_ms.unwrap_or(DEFAULT_HEARTBEAT_MS) as f64 / 1000.0;
    let heartbeat = format_as_ms(heartbeat_seconds);
    let heartbeat_name = match local_heartbeat_ms {
        Some(_) => "the heartbeat interval",
        None => "etcd's default heartbeat interval",
    };

    let mut medians = Vec::new();
    let mut problems = Vec::new();
    for (url, status) in facts.etcd_endpoint_statuses()? {
        let metrics = match require_metrics(url, status) {
            Ok(metrics) => metrics,
            Err(error) => {
                problems.push(error.into());
                continue;
            }
        };
        for (target_id, histogram) in &metrics.round_trip_times {
            // The metrics may still have the histogram of a member that was removed.
            let is_current_member = cluster.find_by_id(*target_id).is_some();
            if is_current_member
                && let Some((median_lower_bound, median_upper_bound)) = histogram.quantile_bounds(MEDIAN)
            {
                medians.push(median_upper_bound);
                if median_lower_bound >= heartbeat_seconds {
                    let summary =
                        format!("a round trip between members takes longer than {heartbeat_name} of {heartbeat}");
                    problems.push(Verdict::warn(summary, CHECK.fix).with_evidence(format!(
                        "from {} to {} it takes over {}",
                        describe_endpoint(url, status),
                        cluster.label(*target_id),
                        format_as_ms(median_lower_bound)
                    )));
                }
            }
        }
    }

    let verdict = match medians.into_iter().reduce(f64::max) {
        Some(longest) => Verdict::pass(format!(
            "round trips take at most {}; {heartbeat_name} is {heartbeat}",
            format_as_ms(longest)
        )),
        None if cluster.member_statuses.len() == 1 => Verdict::skip("etcd has only one member"),
        None => Verdict::skip("the members have not measured any round trip yet"),
    };
    Ok(verdict.or_worst_of(problems))
}

/// The heartbeat interval of this host's member, if the host has a member and its settings can be read.
fn local_heartbeat_ms(facts: &Facts) -> Option<u64> {
    let local_etcd = facts.etcd_settings().ok()?.as_ref()?;
    local_etcd.config.heartbeat_ms()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::etcd::Id;
    use crate::etcd::fixtures::*;
    use crate::etcd::metrics::Histogram;

    /// Evaluates the check for ten round trips from cp1 to `target_id`, of which `fast_trips` are fast.
    ///
    /// The members cp1 and cp2 have the ids 11 and 12, which messages show in hexadecimal as `b` and `c`.
    fn check_with(target_id: u64, fast_trips: f64) -> FactResult<Verdict> {
        // Each bucket is an upper bound in seconds, and a cumulative count.
        let histogram = Histogram(vec![(0.0064, fast_trips), (0.1024, fast_trips), (0.2048, 10.0)]);
        let reply = edit_metrics(healthy_reply(11, &voters(2)), |metrics| {
            metrics.round_trip_times = [(Id(target_id), histogram)].into()
        });
        evaluate(&given!(control_plane(); etcd_replies = vec![reply]))
    }

    #[test]
    fn the_median_round_trip_to_a_current_member_is_compared() {
        assert_verdict(check_with(12, 6.0), Pass, "at most 6.4 ms");
        assert_verdict(
            check_with(12, 4.0),
            Warn,
            "from cp1 (b) to cp2 (c) it takes over 102.4 ms",
        );
        assert_verdict(check_with(99, 4.0), Skip, "not measured");
    }
}
