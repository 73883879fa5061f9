//! What only the other agents can tell.

mod agents;
mod clock;
mod mtu;
mod paths;
#[cfg(test)]
mod samples;
mod settings;
mod unique;

pub const CHECKS: &[super::Check] = &[
    agents::CHECK,
    paths::CHECK,
    mtu::CHECK,
    unique::CHECK,
    clock::CHECK,
    settings::CHECK,
];

use joinwright_model::plan::Peer;
use joinwright_model::report::Status;

use super::prelude::*;
use crate::peer::visit::Visit;

/// Judges each visit. A peer that could not be visited leaves the rest unknown. `what` is what was compared or tried.
fn each(facts: &Facts, what: &str, fine: &str, problems: impl Fn(&Peer, &Visit) -> Vec<Verdict>) -> Fact<Verdict> {
    let meetings = &facts.meetings()?.others;
    let found = meetings.iter().flat_map(|meeting| match &meeting.visit {
        Ok(visit) => {
            // That peer's own bootstrap finds the same fault, and stops.
            let is_new = facts.expected.has_joined() && !visit.greeting.welcome.has_joined;
            let mark = |verdict: Verdict| match verdict.status {
                Status::Fail if is_new => Verdict {
                    status: Status::Warn,
                    ..verdict
                },
                _ => verdict,
            };
            problems(&meeting.peer, visit).into_iter().map(mark).collect()
        }
        Err(_) => vec![FactError::after("peer.agents", format!("{what} needs {}'s agent", meeting.peer.name)).into()],
    });
    Ok(Verdict::pass(format!("{fine} {}", count(meetings.len(), "peer"))).unless(found))
}
