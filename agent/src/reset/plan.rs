//! The plan of `reset` or `node remove`: a list of changes that can be printed before they are made.

use anyhow::{Context, Result, bail};
use joinwright_common::files::none_if_missing;

use crate::etcd::cluster_status::{ClusterStatus, MemberStatus};
use crate::etcd::membership::ManagedCluster;
use crate::etcd::membership::removal_decision::reason_not_to_remove;
use crate::etcd::membership::removal_executor::MemberRemover;
use crate::host::files;

/// The changes that take a node out of its cluster.
#[derive(Default)]
pub struct RemovalPlan {
    /// The changes, in the order in which to make them.
    pub changes: Vec<PlannedChange>,
    /// What the user should know before agreeing to the plan.
    pub notes: Vec<String>,
}

/// One change that has not been made yet.
pub struct PlannedChange {
    /// The change in the imperative, such as "delete the Node w1".
    pub description: String,
    /// Makes the change. An error stops the rest of the plan.
    pub perform: Box<dyn FnOnce() -> Result<ChangeOutcome>>,
}

/// How a change ended, if not with an error.
pub enum ChangeOutcome {
    Done,
    /// The change was left undone for a good reason, which this note tells the user. The plan goes on.
    Skipped(String),
}

impl RemovalPlan {
    /// Adds a change that is either made or fails.
    pub(super) fn add(&mut self, description: impl Into<String>, perform: impl FnOnce() -> Result<()> + 'static) {
        self.add_skippable(description, || perform().map(|()| ChangeOutcome::Done));
    }

    /// Adds a change that may turn out to be skipped.
    pub(super) fn add_skippable(
        &mut self,
        description: impl Into<String>,
        perform: impl FnOnce() -> Result<ChangeOutcome> + 'static,
    ) {
        self.changes.push(PlannedChange {
            description: description.into(),
            perform: Box::new(perform),
        });
    }

    /// Adds the deletion of a file, if the file exists.
    pub(super) fn add_file_deletion(&mut self, path: &str) -> Result<()> {
        if !files::exists(path)? {
            return Ok(());
        }
        let path = path.to_owned();
        self.add(format!("delete {path}"), move || {
            none_if_missing(std::fs::remove_file(&path)).with_context(|| format!("cannot delete {path}"))?;
            Ok(())
        });
        Ok(())
    }

    /// Adds the removal of an etcd member. Fails if that is not safe for the cluster, or if a member is joining.
    pub(super) fn add_member_removal(
        &mut self,
        cluster: ManagedCluster,
        status: &ClusterStatus,
        target: &MemberStatus,
    ) -> Result<()> {
        if let Some(reason) = reason_not_to_remove(status, target) {
            bail!("nothing was changed, because {reason}");
        }
        // The user has asked for this member to be removed, so no proof is needed that it is gone.
        let needs_proof_that_member_is_gone = false;
        MemberRemover::new(&cluster, needs_proof_that_member_is_gone).ensure_no_join_in_progress(status)?;

        let member = target.member.clone();
        let description = format!("save a snapshot, and remove {} from etcd", member.label_with_urls());
        self.add(description, move || {
            MemberRemover::new(&cluster, needs_proof_that_member_is_gone).remove(&[member])
        });
        Ok(())
    }
}
