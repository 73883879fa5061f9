//! `etcd repair`: removes the members that are provably gone, and reports the others that do not answer.
//!
//! A member is *provably gone* if its own host's agent reports that it has no data, and no voting member reaches it. A
//! learner that does not start in time is removed too.

use anyhow::{Result, bail};
use joinwright_common::exit::Exit;

use super::removal_plan::{MemberEntry, MemberState, RemovalOptions, RemovalPlan, execute_plan, require_quorum};
use crate::etcd::Member;
use crate::etcd::membership::liveness::Liveness;
use crate::etcd::membership::removal_executor::MemberRemover;

/// Assesses the members that do not answer, asks for confirmation, and removes those that are gone.
pub fn run(options: &RemovalOptions) -> Result<Exit> {
    let cluster = options.connection.resolve_expected()?.etcd_cluster()?;
    let needs_proof_that_member_is_gone = true;
    let mut remover = MemberRemover::new(&cluster, needs_proof_that_member_is_gone);

    let every_member = |_: &Member| true;
    let assessment = remover.assess_unresponsive_members(every_member)?;
    require_quorum(&assessment.status)?;

    let plan = plan_repair(assessment.unresponsive)?;
    execute_plan(plan, &assessment.status, remover, &options.confirmation)
}

/// Sorts the members that do not answer into those to remove and those to keep. Fails if one of them is joining.
fn plan_repair(unresponsive: Vec<(Member, Liveness)>) -> Result<RemovalPlan> {
    let mut plan = RemovalPlan::default();
    for (member, liveness) in unresponsive {
        match liveness {
            Liveness::ProvablyGone(evidence) => {
                let no_advice = None;
                plan.to_remove
                    .push(MemberEntry::new(&member, MemberState::Gone, evidence, no_advice));
            }
            Liveness::SilentButNotProvablyGone(evidence) => {
                let advice = format!(
                    "If it is gone for good, run `joinwright-agent etcd remove {}`.",
                    member.id
                );
                plan.to_keep.push(MemberEntry::new(
                    &member,
                    MemberState::LooksGone,
                    evidence,
                    Some(advice),
                ));
            }
            Liveness::Alive(evidence) => {
                let no_advice = None;
                plan.to_keep
                    .push(MemberEntry::new(&member, MemberState::Alive, evidence, no_advice));
            }
            Liveness::Joining(evidence) => {
                bail!(
                    "nothing was changed, because a join is in progress: {}",
                    evidence.join("; ")
                );
            }
            // This is a learner that still has time to start. It cannot occur here, because the assessment waits until
            // that time is up.
            Liveness::InGracePeriod => {}
        }
    }
    Ok(plan)
}
