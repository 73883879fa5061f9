//! `etcd repair`: removes the members that are provably gone, and reports the others that do not answer.

use anyhow::{Result, bail};
use joinwright_common::exit::Exit;

use super::removal_plan::{MemberEntry, MemberState, RemovalOptions, RemovalPlan, execute_plan, require_quorum};
use crate::etcd::Member;
use crate::etcd::membership::liveness::Liveness;
use crate::etcd::membership::removal_executor::MemberRemover;

pub fn run(options: &RemovalOptions) -> Result<Exit> {
    let cluster = options.access.to_expected()?.etcd_cluster()?;
    let needs_proof = true;
    let mut remover = MemberRemover::new(&cluster, needs_proof);

    let assessment = remover.assess(|_| true)?;
    require_quorum(&assessment.status)?;

    let plan = plan_repair(assessment.unresponsive)?;
    execute_plan(plan, &assessment.status, remover, &options.consent)
}

/// Sorts the members that do not answer into those to remove and those to keep. Fails if one of them is joining.
fn plan_repair(unresponsive: Vec<(Member, Liveness)>) -> Result<RemovalPlan> {
    let mut plan = RemovalPlan::default();
    for (member, liveness) in unresponsive {
        match liveness {
            Liveness::Gone(evidence) => {
                plan.to_remove
                    .push(MemberEntry::new(&member, MemberState::Gone, evidence, None));
            }
            Liveness::LooksGone(evidence) => {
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
                plan.to_keep
                    .push(MemberEntry::new(&member, MemberState::Alive, evidence, None));
            }
            Liveness::Joining(evidence) => {
                bail!(
                    "nothing was changed, because a join is in progress: {}",
                    evidence.join("; ")
                );
            }
            // `assess` returns only after every grace period has ended.
            Liveness::InGracePeriod => {}
        }
    }
    Ok(plan)
}
