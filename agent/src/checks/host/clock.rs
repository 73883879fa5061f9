use time::Duration;

use crate::checks::prelude::*;

/// An HTTP date has whole seconds, and the request takes time.
const NOTICEABLE: Duration = Duration::seconds(10);
/// The cluster backdates the certificates that it signs by this much.
const HARMFUL: Duration = Duration::minutes(5);

pub const CHECK: Check = Check {
    id: "host.clock",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "The clock is synchronised, and agrees with the cluster's",
    why: "A clock that is behind makes new certificates not yet valid; one that is ahead makes tokens expire. It is \
          compared with the start date of the cluster's CAs and with the API server's clock.",
    fix: "Run chrony or systemd-timesyncd, and let it step the clock.",
    preconditions: &[],
    judge,
};

fn span(duration: Duration) -> String {
    humantime::format_duration(std::time::Duration::from_secs(duration.whole_seconds().unsigned_abs())).to_string()
}

fn judge(facts: &Facts) -> Fact<Verdict> {
    let now = *facts.now()?;
    // Both comparisons are extra evidence: their facts have checks of their own.
    let certificates = facts
        .certificates()
        .into_iter()
        .flatten()
        .filter(|entry| entry.purpose.is_authority);
    let starts =
        certificates.filter_map(|entry| Some((entry.chain.as_ref().ok()?.first()?.not_before, &entry.purpose.path)));
    let before_ca = starts.max().filter(|(start, _)| *start > now).map(|(start, path)| {
        Verdict::fail(format!("the clock is at least {} behind", span(start - now)), CHECK.fix).because(format!(
            "it reads {}, and {path} starts at {}",
            joinwright_common::x509::date(now),
            joinwright_common::x509::date(start)
        ))
    });
    let asks = facts.expected.endpoint.is_some() && facts.expected.roles.runs_kubelet();
    let lead = asks.then(|| facts.running_api().ok()?.clock_lead).flatten();
    let off_cluster = lead.filter(|lead| lead.abs() > NOTICEABLE).map(|lead| {
        let side = if lead.is_positive() { "behind" } else { "ahead of" };
        Verdict::fail_or_warn(
            lead.abs() > HARMFUL,
            format!("the clock is {} {side} the API server's", span(lead)),
            CHECK.fix,
        )
    });
    let adrift = facts.clock_is_synchronised().map(|synchronised| {
        (!synchronised).then(|| {
            Verdict::warn("nothing keeps the clock synchronised", CHECK.fix)
                .because("timedatectl says NTPSynchronized=no")
        })
    });
    Ok(Verdict::pass("the clock is synchronised")
        .unless([before_ca, off_cluster, Verdict::of_part(adrift)].into_iter().flatten())
        .awaited())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::checks::pki::samples;
    use crate::kube::api::Server;

    #[test]
    fn the_offset_is_given() {
        let leading = |seconds| {
            let api = Ok(Server {
                version: None,
                clock_lead: Some(Duration::seconds(seconds)),
            });
            judge(&given!(worker(); now = samples::day(1), api = api, clock_is_synchronised = true))
        };
        says(leading(1), Pass, "synchronised");
        says(leading(-40), Warn, "40s ahead of the API server's");
        says(leading(7200), Fail, "2h behind the API server's");
    }

    #[test]
    fn a_clock_before_the_cas_start_fails() {
        let facts =
            given!(worker(); now = samples::day(-3), certificates = samples::entries(), clock_is_synchronised = false);
        says(judge(&facts), Fail, "at least 3days behind");
    }
}
