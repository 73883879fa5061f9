//! What a joining control plane has to do in etcd: take the lock that guards changes of etcd's members, and find or
//! remove its own stacked member.

use anyhow::anyhow;
use joinwright_model::names::{EtcdMode, Role};
use joinwright_model::plan::Plan;
use joinwright_model::report::Phase;

use crate::bootstrap::context::Bootstrap;
use crate::etcd::Member;
use crate::etcd::membership::lock::MembershipLock;
use crate::etcd::membership::removal_executor::MemberRemover;
use crate::retry::RetryError;

/// Whether `kubeadm join` adds an etcd member on this host.
pub fn join_adds_member(plan: &Plan) -> bool {
    plan.etcd.mode == EtcdMode::Stacked && plan.node.roles.has(Role::ControlPlane)
}

/// Returns the stacked member that etcd lists at this host's address. The error says why that cannot be determined.
pub fn find_stacked_member(bootstrap: &Bootstrap<'_>) -> Result<Option<Member>, String> {
    let plan = bootstrap.plan();
    if !join_adds_member(plan) {
        return Ok(None);
    }
    let Some(bundle_member) = plan.local_etcd_member() else {
        return Ok(None);
    };

    let status = bootstrap
        .pre_join_facts()
        .etcd_cluster_status()
        .map_err(|error| error.reason)?;
    if !status.has_quorum() {
        return Err("etcd has no quorum".to_owned());
    }
    Ok(status
        .find_by_peer_url(&bundle_member.peer_url)
        .map(|listed| listed.member.clone()))
}

/// Takes etcd's membership lock, so that control planes join one at a time.
///
/// Returns `None` for a worker and with an external etcd, where the lock is not needed.
pub fn take_membership_lock(bootstrap: &Bootstrap<'_>) -> Result<Option<MembershipLock>, RetryError> {
    let plan = bootstrap.plan();
    if !plan.node.roles.has(Role::ControlPlane) || plan.etcd.mode == EtcdMode::External {
        return Ok(None);
    }
    let cluster = bootstrap.expected(Phase::PreJoin).etcd_cluster()?;
    let lock = cluster.try_lock_for_kubeadm_join().map_err(RetryError::Transient)?;
    Ok(Some(lock))
}

/// Removes the stacked member that this host had before it was reinstalled. Returns a transient error until that member
/// is proved to be gone.
///
/// Without `--repair`, such a member is a fatal error.
pub fn remove_stale_member(bootstrap: &mut Bootstrap<'_>) -> Result<(), RetryError> {
    let Ok(Some(member)) = find_stacked_member(bootstrap) else {
        return Ok(());
    };
    // A member that never started is left from an unfinished join, and not from an earlier installation.
    if !member.has_started() {
        return Ok(());
    }
    if !bootstrap.options.may_repair {
        return Err(RetryError::Fatal(anyhow!(
            "etcd still lists this host as {}, from before the host was reinstalled. Run `bootstrap` again with \
             --repair, or run `joinwright-agent etcd repair` first",
            member.label()
        )));
    }

    let cluster = bootstrap.expected(Phase::PreJoin).etcd_cluster()?;
    let needs_proof_that_member_is_gone = true;
    let removed_members = MemberRemover::new(&cluster, needs_proof_that_member_is_gone)
        .remove_if_gone(member.id)?
        .map_err(RetryError::Transient)?;
    for removed in &removed_members {
        bootstrap.result.changes.push(format!("removed {}", removed.label()));
    }
    Ok(())
}

/// Removes this host's stacked member if it is a learner, which an unfinished `kubeadm join` leaves behind.
pub fn remove_learner(bootstrap: &mut Bootstrap<'_>) -> Result<(), RetryError> {
    let Some(member) = find_stacked_member(bootstrap).map_err(RetryError::Transient)? else {
        return Ok(());
    };
    if !member.is_learner {
        return Ok(());
    }

    let cluster = bootstrap.expected(Phase::PreJoin).etcd_cluster()?;
    let needs_proof_that_member_is_gone = false;
    MemberRemover::new(&cluster, needs_proof_that_member_is_gone)
        .remove(std::slice::from_ref(&member))
        .map_err(|error| RetryError::Transient(format!("{error:#}")))?;
    bootstrap.result.changes.push(format!("removed {}", member.label()));
    Ok(())
}
