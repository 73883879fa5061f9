//! Compares this host's clock with the clocks of its peers.

use joinwright_model::plan::ClusterNode;
use time::Duration;

use super::common::{SummaryPhrases, check_each_peer};
use crate::checks::prelude::*;
use crate::peer::probing::ProbeResult;

pub const CHECK: Check = Check {
    id: "peer.clock",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "This host's clock agrees with those of the other nodes",
    why: "Certificates, tokens and leases depend on the hosts' clocks agreeing. This check asks the other nodes' \
          agents for their time, so it works before there is an API server. It warns if the difference is over one \
          second, as etcd does, and fails if it is over one minute.",
    fix: "Run chrony or systemd-timesyncd on both hosts, with the same time servers.",
    preconditions: &[Precondition::HasBundle, Precondition::HasPeers],
    evaluate,
};

/// etcd logs warnings above this difference.
const WARN_ABOVE: Duration = Duration::seconds(1);
/// The cluster backdates the certificates that it signs by five minutes, but leases and tokens are affected sooner.
const FAIL_ABOVE: Duration = Duration::minutes(1);

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let phrases = SummaryPhrases {
        activity: "comparing clocks",
        pass_prefix: "the clock agrees to within a second with",
    };
    check_each_peer(facts, phrases, |peer, result| {
        Vec::from_iter(check_clock(facts, peer, result))
    })
}

fn check_clock(facts: &Facts, peer: &ClusterNode, result: &ProbeResult) -> Option<Verdict> {
    // The check-in is the request with which this agent gets the peer's time and settings.
    let peer_is_ahead_by = result.check_in.clock_offset;
    let difference = peer_is_ahead_by.abs();
    if difference <= WARN_ABOVE {
        return None;
    }

    let direction = if peer_is_ahead_by.is_positive() {
        "behind"
    } else {
        "ahead of"
    };
    let seconds = difference.as_seconds_f64();
    let summary = format!("the clock is {seconds:.1} s {direction} {}'s", peer.name);

    // In two cases, the difference does not stop `bootstrap`:
    // - The peer is a worker, so no node depends on its clock.
    // - This node is a worker and the peer has not joined. Before this node joins, its clock is compared again, with
    //   that of a control plane that has joined.
    let can_do_without_peer =
        peer.roles.is_worker_only() || (facts.expected.roles.is_worker_only() && !result.check_in.reply.has_joined);
    Some(
        Verdict::fail_or_warn(difference > FAIL_ABOVE, summary, CHECK.fix)
            .only_warn_in_bootstrap_if(can_do_without_peer),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::checks::peer::samples::facts_after_probe;

    fn check_with_peer_ahead_by(milliseconds: i64) -> FactResult<Verdict> {
        evaluate(&facts_after_probe(|result| {
            result.check_in.clock_offset = Duration::milliseconds(milliseconds)
        }))
    }

    #[test]
    fn the_difference_and_its_direction_are_reported() {
        assert_verdict(check_with_peer_ahead_by(900), Pass, "");
        assert_verdict(check_with_peer_ahead_by(2500), Warn, "2.5 s behind cp1's");
        assert_verdict(check_with_peer_ahead_by(-90_000), Fail, "90.0 s ahead of cp1's");
    }
}
