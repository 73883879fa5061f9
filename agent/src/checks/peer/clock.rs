use time::Duration;

use crate::checks::prelude::*;

/// etcd complains from here on.
const NOTICEABLE: Duration = Duration::seconds(1);
/// The cluster backdates the certificates that it signs by five minutes. Leases and tokens suffer before that.
const HARMFUL: Duration = Duration::minutes(1);

pub const CHECK: Check = Check {
    id: "peer.clock",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "The clock agrees with the peers'",
    why: "Before there is an API server, the other agents are the only clocks to compare with. It warns from one second, \
          as etcd does, and fails from one minute.",
    fix: "Run chrony or systemd-timesyncd on both, against the same servers.",
    preconditions: &[Precondition::Bundle, Precondition::Peers],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    super::each(
        facts,
        "comparing clocks",
        "the clock is within a second of that of",
        |peer, visit| {
            let lead = visit.greeting.clock_lead;
            // A worker is compared again, with a control plane that has joined, before its own join.
            let can_do_without =
                peer.roles.only_worker() || (facts.expected.roles.only_worker() && !visit.greeting.welcome.has_joined);
            let side = if lead.is_positive() { "behind" } else { "ahead of" };
            let summary = format!(
                "the clock is {:.1} s {side} {}'s",
                lead.abs().as_seconds_f64(),
                peer.name
            );
            (lead.abs() > NOTICEABLE)
                .then(|| Verdict::fail_or_warn(lead.abs() > HARMFUL, summary, CHECK.fix).peers_fault_if(can_do_without))
                .into_iter()
                .collect()
        },
    )
}

#[cfg(test)]
mod tests {
    use super::super::samples::after_visit;
    use super::*;
    use crate::checks::fixture::*;

    #[test]
    fn the_offset_is_named() {
        let with_lead = |ms| {
            judge(&after_visit(|visit| {
                visit.greeting.clock_lead = Duration::milliseconds(ms)
            }))
        };
        says(with_lead(900), Pass, "");
        says(with_lead(2500), Warn, "2.5 s behind cp1's");
        says(with_lead(-90_000), Fail, "90.0 s ahead of cp1's");
    }
}
