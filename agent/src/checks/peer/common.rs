//! Helpers that the checks of peers share. A peer is another node, whose agent this agent probes.

use joinwright_model::plan::ClusterNode;
use joinwright_model::report::Status;

use crate::checks::prelude::*;
use crate::facts::expected::ExpectedState;
use crate::peer::probing::{PathResult, ProbeResult};

/// The parts of the messages of [`check_each_peer`] that differ between checks.
pub struct SummaryPhrases {
    /// What the check does, for the message "{activity} needs w1's agent".
    pub activity: &'static str,
    /// The start of the summary of a pass: "{pass_prefix} 3 peers".
    pub pass_prefix: &'static str,
}

/// Runs `find_problems` on the result of probing each peer, and merges the problems into one verdict. A peer whose
/// agent could not be probed gives the status `unknown`.
pub fn check_each_peer(
    facts: &Facts,
    SummaryPhrases { activity, pass_prefix }: SummaryPhrases,
    find_problems: impl Fn(&ClusterNode, &ProbeResult) -> Vec<Verdict>,
) -> FactResult<Verdict> {
    let peer_probes = &facts.peer_probes()?.peers;

    let mut problems = Vec::new();
    for peer_probe in peer_probes {
        let peer = &peer_probe.peer;
        let Ok(result) = &peer_probe.result else {
            problems.push(
                FactError::explained_by_check("peer.agents", format!("{activity} needs {}'s agent", peer.name)).into(),
            );
            continue;
        };

        // A joined node only warns about a peer that has not joined. That peer's own `bootstrap` finds the same
        // problem, and stops.
        let peer_has_joined = result.check_in.reply.has_joined;
        let only_warns = facts.expected.has_joined() && !peer_has_joined;
        for mut problem in find_problems(peer, result) {
            if only_warns && problem.status == Status::Fail {
                problem.status = Status::Warn;
            }
            problems.push(problem);
        }
    }

    let summary = format!("{pass_prefix} {}", pluralise(peer_probes.len(), "peer"));
    Ok(Verdict::pass(summary).or_worst_of(problems))
}

/// The names of the node that sent the packets on `path`, and of the node that they were sent to.
pub fn sender_and_receiver<'a>(
    expected: &'a ExpectedState,
    peer: &'a ClusterNode,
    path: &PathResult,
) -> (&'a str, &'a str) {
    if path.is_outbound {
        (&expected.name, peer.name.as_str())
    } else {
        (peer.name.as_str(), &expected.name)
    }
}
