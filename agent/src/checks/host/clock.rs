//! Checks that the clock is synchronised, and compares it with the cluster's CAs and the API server.

use joinwright_common::x509::format_timestamp;
use time::{Duration, OffsetDateTime};

use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "host.clock",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "The clock is synchronised, and agrees with the cluster's",
    why: "If the clock is behind, new certificates are not yet valid. If it is ahead, tokens expire early. This check \
          compares the clock with the start dates of the cluster's CAs, and with the API server's clock.",
    fix: "Run chrony or systemd-timesyncd, and let it step the clock.",
    preconditions: &[],
    evaluate,
};

/// The API server's time comes from an HTTP Date header. That has only whole seconds and takes time to arrive, so a
/// smaller offset cannot be measured.
const WARN_ABOVE_OFFSET: Duration = Duration::seconds(10);
/// The cluster backdates the certificates that it signs by this much. With a larger offset, they may not be valid yet.
const FAIL_ABOVE_OFFSET: Duration = Duration::minutes(5);

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let now = *facts.now()?;

    // The two comparisons find nothing if the CAs or the API server cannot be read, because other checks report that.
    let mut problems = Vec::new();
    problems.extend(compare_with_cas(facts, now));
    problems.extend(compare_with_api_server(facts));
    problems.extend(Verdict::problem_or_unknown(check_synchronised(facts)));
    Ok(Verdict::pass("the clock is synchronised")
        .or_worst_of(problems)
        .retryable())
}

/// Finds a clock that is earlier than the start date of the newest CA.
fn compare_with_cas(facts: &Facts, now: OffsetDateTime) -> Option<Verdict> {
    let mut start_dates = Vec::new();
    for file in facts.certificates().ok()? {
        if file.spec.is_ca
            && let Ok(chain) = &file.chain
            && let Some(ca) = chain.first()
        {
            start_dates.push((ca.not_before, &file.spec.path));
        }
    }
    let (start, path) = start_dates.into_iter().max()?;
    if start <= now {
        return None;
    }

    let summary = format!("the clock is at least {} behind", format_offset(start - now));
    let evidence = format!(
        "it shows {}, but {path} is valid from {}",
        format_timestamp(now),
        format_timestamp(start)
    );
    Some(Verdict::fail(summary, CHECK.fix).with_evidence(evidence))
}

fn compare_with_api_server(facts: &Facts) -> Option<Verdict> {
    if facts.expected.endpoint.is_none() || !facts.expected.roles.runs_kubelet() {
        return None;
    }
    let server_ahead_by = facts.require_api_server().ok()?.clock_ahead_by?;
    if server_ahead_by.abs() <= WARN_ABOVE_OFFSET {
        return None;
    }

    let direction = if server_ahead_by.is_positive() {
        "behind"
    } else {
        "ahead of"
    };
    let summary = format!(
        "the clock is {} {direction} the API server's",
        format_offset(server_ahead_by)
    );
    let is_failure = server_ahead_by.abs() > FAIL_ABOVE_OFFSET;
    Some(Verdict::fail_or_warn(is_failure, summary, CHECK.fix))
}

fn check_synchronised(facts: &Facts) -> FactResult<Option<Verdict>> {
    if *facts.clock_is_synchronised()? {
        return Ok(None);
    }
    let verdict = Verdict::warn("the clock is not synchronised", CHECK.fix);
    Ok(Some(verdict.with_evidence("timedatectl shows NTPSynchronized=no")))
}

/// Formats an offset in whole seconds, without its sign.
fn format_offset(offset: Duration) -> String {
    let seconds = offset.whole_seconds().unsigned_abs();
    humantime::format_duration(std::time::Duration::from_secs(seconds)).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::checks::pki::samples;
    use crate::kube::api::ApiServerInfo;

    fn check_with_server_ahead_by(seconds: i64) -> FactResult<Verdict> {
        let server = ApiServerInfo {
            version: None,
            clock_ahead_by: Some(Duration::seconds(seconds)),
        };
        evaluate(&given!(worker(); now = samples::day(1), api_server = Ok(server), clock_is_synchronised = true))
    }

    #[test]
    fn the_offset_from_the_api_server_is_reported() {
        assert_verdict(check_with_server_ahead_by(1), Pass, "synchronised");
        assert_verdict(check_with_server_ahead_by(-40), Warn, "40s ahead of the API server's");
        assert_verdict(check_with_server_ahead_by(7200), Fail, "2h behind the API server's");
    }

    #[test]
    fn a_clock_that_is_earlier_than_the_start_of_a_ca_fails() {
        // The sample certificates become valid on day 0.
        let files = samples::ca_and_leaf();
        let facts = given!(worker(); now = samples::day(-3), certificates = files, clock_is_synchronised = false);
        assert_verdict(evaluate(&facts), Fail, "at least 3days behind");
    }
}
