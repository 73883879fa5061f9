//! Checks that a pool's node is still enrolled, and that its certificate will be renewed.

use joinwright_model::paths::RENEWAL_TIMER_UNIT;

use crate::checks::prelude::*;
use crate::host::systemd::Unit;
use crate::pool::bootstrap_again_advice;

pub const CHECK: Check = Check {
    id: "identity.enrolment",
    must_pass_in_bootstrap: &[],
    daemon_schedule: Schedule::EveryTenthRun,
    title: "A pool's node is enrolled, and its certificate will be renewed",
    why: "The control planes end a node's enrolment when it has been silent for too long, or is removed. If its host \
          then starts again, the kubelet registers a Node that lacks some of the pool's labels, and does not count \
          towards `maxNodes`. The control planes no longer renew its agent's certificate, or help it to converge.",
    fix: "To keep the host, run `joinwright-agent bootstrap --repair` with the pool's bundle, which enrols it again \
          under the same name. Otherwise run `joinwright-agent reset`.",
    preconditions: &[Precondition::IsPoolNode],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    if let Some(refusal) = facts.enrolment_refusal()? {
        let summary = format!("{} is not enrolled in its pool", facts.expected.name);
        return Ok(Verdict::fail(summary, bootstrap_again_advice()).with_evidence(refusal));
    }

    let units = facts.units()?;
    if !units.is_in_state(RENEWAL_TIMER_UNIT, Unit::is_active)
        || !units.is_in_state(RENEWAL_TIMER_UNIT, Unit::is_enabled)
    {
        return Ok(Verdict::warn(
            format!("{RENEWAL_TIMER_UNIT} is stopped or disabled, so the agent's certificate will expire"),
            format!("Run `systemctl enable --now {RENEWAL_TIMER_UNIT}`."),
        ));
    }
    Ok(Verdict::pass(
        "the node is enrolled, and a timer renews its certificate",
    ))
}
