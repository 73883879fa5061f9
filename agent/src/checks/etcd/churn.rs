//! Checks that etcd does not keep electing new leaders.

use std::time::Duration;

use joinwright_model::net::EtcdUrl;

use super::common::{describe_endpoint, require_metrics, skip_until_etcd_starts};
use crate::checks::prelude::*;
use crate::etcd::endpoint_status::EndpointStatus;
use crate::facts::etcd::terms::TERM_WINDOW;

pub const CHECK: Check = Check {
    id: "etcd.churn",
    must_pass_in_bootstrap: Gate::BEFORE_AND_AFTER_KUBEADM,
    daemon_schedule: Schedule::EveryRun,
    title: "etcd's leader rarely changes",
    why: "Each election stalls writes. etcd's raft term rises with each election, but a high term may date from long \
          ago, so this check looks at how often elections happen. It warns if a member has seen five or more leader \
          changes since it started, at an average of at least one every two hours. When the checks run repeatedly, as \
          in the agent's service, it also warns if the term rises by four within 15 minutes. After 15 minutes without \
          an election the check passes, whatever happened earlier. The API server's log lines about \
          `passthrough` and `pick_first` are routine, and do not indicate elections.",
    fix: "The usual causes are a slow disk (etcd.fsync), a long round trip (etcd.round-trip), too little CPU, and an \
          election timeout that is too short for these.",
    preconditions: &[Precondition::UsesEtcd],
    evaluate: |facts| skip_until_etcd_starts(facts, evaluate),
};

/// The check warns if the raft term rises this much within `TERM_WINDOW`. A rolling restart of three members causes a
/// smaller rise.
const WARN_AT_TERM_RISE: u64 = 4;
/// The check ignores the rate of leader changes until a member has seen this many. A rolling restart of three members
/// causes fewer.
const MIN_LEADER_CHANGES: f64 = 5.0;
/// The check warns if the leader changes at least this often, on average.
const WARN_AT_MEAN_INTERVAL: Duration = Duration::from_secs(2 * 3600);

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let endpoints = facts.etcd_endpoint_statuses()?;

    // Look first at how the raft term has risen over this process's runs of the checks. That shows the present state,
    // whereas a member's counter covers its whole uptime.
    let rise = facts.etcd_term_rise()?;
    let rise_text = format!(
        "the raft term has risen by {} in {}",
        rise.terms,
        format_roughly(rise.period)
    );
    if rise.terms >= WARN_AT_TERM_RISE {
        return Ok(frequent_elections(rise_text));
    }
    if rise.period >= TERM_WINDOW && rise.terms == 0 {
        return Ok(Verdict::pass(rise_text));
    }

    let mut evidence = Vec::new();
    let mut problems = Vec::new();
    for (url, status) in &endpoints {
        match LeaderChanges::from_metrics(url, status) {
            Ok(changes) => {
                let line = format!(
                    "{} has seen {} in {}",
                    describe_endpoint(url, status),
                    pluralise(changes.count as usize, "new leader"),
                    format_roughly(changes.uptime)
                );
                if changes.are_frequent() {
                    problems.push(frequent_elections(line.clone()));
                }
                evidence.push(line);
            }
            Err(error) => problems.push(error.into()),
        }
    }

    let summary = match endpoints.iter().filter_map(|(_, status)| status.term).max() {
        Some(term) => format!("elections are rare; the raft term is {term}"),
        None => "elections are rare".to_owned(),
    };
    Ok(Verdict::pass(summary)
        .with_evidence_lines(evidence)
        .or_worst_of(problems))
}

fn frequent_elections(evidence: String) -> Verdict {
    Verdict::warn("etcd keeps electing new leaders", CHECK.fix).with_evidence(evidence)
}

/// The leader changes that one member has seen since it started.
struct LeaderChanges {
    count: f64,
    uptime: Duration,
}

impl LeaderChanges {
    fn from_metrics(url: &EtcdUrl, status: &EndpointStatus) -> FactResult<Self> {
        let metrics = require_metrics(url, status)?;
        let leaders_seen = metrics.get("etcd_server_leader_changes_seen_total");
        let Some((leaders_seen, uptime)) = leaders_seen.zip(metrics.uptime) else {
            return Err(FactError::new(format!(
                "the metrics of {url} lack the number of leader changes or the start time"
            )));
        };
        // The counter includes the first leader that the member saw, which was no change.
        let count = (leaders_seen - 1.0).max(0.0);
        Ok(Self { count, uptime })
    }

    fn are_frequent(&self) -> bool {
        self.count >= MIN_LEADER_CHANGES
            && self.uptime.as_secs_f64() / self.count <= WARN_AT_MEAN_INTERVAL.as_secs_f64()
    }
}

/// Formats a duration in the largest unit of which it has at least two, rounded down.
fn format_roughly(duration: Duration) -> String {
    const MINUTE: u64 = 60;
    const HOUR: u64 = 60 * MINUTE;
    const DAY: u64 = 24 * HOUR;

    let seconds = duration.as_secs();
    for (unit_seconds, unit) in [(DAY, "day"), (HOUR, "hour"), (MINUTE, "minute")] {
        if seconds >= 2 * unit_seconds {
            return pluralise((seconds / unit_seconds) as usize, unit);
        }
    }
    pluralise(seconds as usize, "second")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::etcd::fixtures::*;
    use crate::facts::etcd::terms::TermRise;

    fn term_rise_of(terms: u64, minutes: u64) -> TermRise {
        TermRise {
            terms,
            period: Duration::from_secs(minutes * 60),
        }
    }

    /// Evaluates the check for one member, which is at raft term 9305.
    fn check_with(leaders_seen: f64, uptime_days: u64, rise: TermRise) -> FactResult<Verdict> {
        let reply = edit_status(healthy_reply(11, &voters(1)), |status| status.term = Some(9305));
        let reply = edit_metrics(reply, |metrics| {
            let counter = "etcd_server_leader_changes_seen_total";
            metrics.unlabelled.insert(counter.into(), leaders_seen);
            metrics.uptime = Some(Duration::from_secs(uptime_days * 24 * 3600));
        });
        evaluate(&given!(control_plane(); etcd_replies = vec![reply], etcd_term_rise = rise))
    }

    #[test]
    fn the_rate_of_leader_changes_counts_and_a_high_term_does_not() {
        let first_run = term_rise_of(0, 0);
        // "b" is the member's id, 11, in hexadecimal.
        assert_verdict(
            check_with(9000.0, 300, first_run),
            Warn,
            "cp1 (b) has seen 8999 new leaders in 300 days",
        );
        assert_verdict(check_with(40.0, 300, first_run), Pass, "the raft term is 9305");
        assert_verdict(check_with(4.0, 0, first_run), Pass, "rare");
    }

    #[test]
    fn an_observed_rise_of_the_term_overrides_the_counters() {
        assert_verdict(
            check_with(40.0, 300, term_rise_of(4, 5)),
            Warn,
            "risen by 4 in 5 minutes",
        );
        assert_verdict(check_with(9000.0, 300, term_rise_of(0, 15)), Pass, "risen by 0");
    }
}
