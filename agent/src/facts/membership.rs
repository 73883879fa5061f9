//! Works out whether this host is part of a Kubernetes cluster or an etcd cluster.
//!
//! Any doubt is an error, because another node may initialise a new cluster if this host reports that it is in none.

use joinwright_model::names::EtcdMode;

use super::expected::ExpectedState;
use super::{FactError, FactResult, Facts};
use crate::etcd::local;
use crate::host::mounts;
use crate::peer::init_decision::InitTarget;
use crate::peer::protocol::{Membership, MembershipState};
use crate::peer::vetoes::StoredVetoes;
use crate::state::bootstrap::{InProgress, Operation};

impl Facts {
    /// Returns what this host reports about itself to a node that is about to initialise a cluster. It has no answers
    /// from workers, so `reported_by_worker` and `all_workers_answered` are left unset.
    pub fn membership_state(&self) -> FactResult<MembershipState> {
        let expected = &self.expected;
        // The plan is the bundle's description of this node and its cluster.
        let plan = expected.require_plan()?;
        let in_progress = InProgress::read(plan)?;
        // A veto is another node's report that a cluster exists.
        let remembered_veto = StoredVetoes::read(plan)?.veto_against(InitTarget::Kubernetes);

        ensure_etcd_disk_is_mounted(expected)?;
        // A host that is restoring a snapshot is about to have the cluster's data.
        let has_etcd_data = self.etcd_data()?.stored_ids.is_some() || self.unfinished_restore()?.is_some();

        Ok(MembershipState {
            kubernetes: kubernetes_membership(expected, &in_progress, has_etcd_data),
            etcd: systemd_etcd_membership(expected, &in_progress, has_etcd_data)?,
            reported_by_worker: None,
            all_workers_answered: false,
            is_waiting_for_pool_nodes: false,
            remembered_veto,
        })
    }
}

/// Fails if etcd's data directory may only look empty, because a disk is not mounted or a link is broken.
fn ensure_etcd_disk_is_mounted(expected: &ExpectedState) -> FactResult<()> {
    if let Some(data_dir) = &expected.etcd.data_dir
        && let Some(reason) = mounts::reason_data_may_be_hidden(data_dir.as_str())?
    {
        return Err(FactError::new(format!(
            "it cannot tell whether it holds etcd's data: {reason}"
        )));
    }
    Ok(())
}

fn kubernetes_membership(expected: &ExpectedState, in_progress: &InProgress, has_etcd_data: bool) -> Membership {
    let has_joined_kubelet = expected.has_joined() && expected.roles.runs_kubelet();
    let has_stacked_etcd_data = has_etcd_data && expected.etcd.mode == EtcdMode::Stacked;
    match in_progress.kubeadm {
        Some(Operation::Init) => Membership::Initialising,
        Some(Operation::Join) => Membership::Member,
        None if has_joined_kubelet || has_stacked_etcd_data => Membership::Member,
        None => Membership::Empty,
    }
}

/// Returns whether this host is a member of an etcd that runs under systemd. A stacked etcd counts as part of
/// Kubernetes.
fn systemd_etcd_membership(
    expected: &ExpectedState,
    in_progress: &InProgress,
    has_etcd_data: bool,
) -> FactResult<Membership> {
    if !has_etcd_data || expected.etcd.mode == EtcdMode::Stacked {
        return Ok(Membership::Empty);
    }
    // The unit becomes active only once etcd has been part of a quorum.
    if matches!(in_progress.etcd, Some(Operation::Init)) && !local::find_unit()?.is_some_and(|unit| unit.is_active()) {
        return Ok(Membership::Initialising);
    }
    Ok(Membership::Member)
}
