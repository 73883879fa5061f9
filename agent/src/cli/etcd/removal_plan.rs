//! What `etcd repair` and `etcd remove` share: showing which members will be removed, asking the user, removing them,
//! and reporting the result.

use anyhow::{Result, bail};
use joinwright_common::exit::Exit;
use joinwright_common::output::{print_stderr, with_schema_version};
use serde::Serialize;

use crate::cli::confirm::{ConfirmationFlags, confirm};
use crate::cli::logging;
use crate::etcd::cluster_status::{ClusterStatus, bullet_list};
use crate::etcd::membership::removal_decision::reason_not_to_remove;
use crate::etcd::membership::removal_executor::MemberRemover;
use crate::etcd::snapshot::SavedSnapshot;
use crate::etcd::{Id, Member};
use crate::facts::expected::EtcdConnectionArgs;

#[derive(clap::Args)]
pub struct RemovalOptions {
    #[command(flatten)]
    pub confirmation: ConfirmationFlags,
    #[command(flatten)]
    pub connection: EtcdConnectionArgs,
}

/// The members that a command is about to remove, and the unresponsive members that it will keep.
#[derive(Default)]
pub struct RemovalPlan {
    pub to_remove: Vec<MemberEntry>,
    pub to_keep: Vec<MemberEntry>,
}

/// A member's state, as the JSON output names it.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum MemberState {
    /// It answers, or there is other evidence that it runs, such as raft messages that a voter receives from it.
    Alive,
    /// It does not answer, but may come back.
    LooksGone,
    /// It is provably gone: for example, its host's agent reports that it has no data, and no voter reaches it.
    Gone,
}

/// A member in the plan and in the output, with the evidence for its state.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MemberEntry {
    #[serde(skip)]
    member: Member,
    id: Id,
    name: String,
    peer_urls: Vec<String>,
    state: MemberState,
    evidence: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    advice: Option<String>,
}

impl MemberEntry {
    pub fn new(member: &Member, state: MemberState, evidence: Vec<String>, advice: Option<String>) -> Self {
        Self {
            member: member.clone(),
            id: member.id,
            name: member.name.clone(),
            peer_urls: member.peer_urls.clone(),
            state,
            evidence,
            advice,
        }
    }
}

/// The JSON output of both commands.
#[derive(Serialize)]
struct RemovalOutput {
    changed: bool,
    /// The members that were removed, or that would be in a dry run.
    removed: Vec<MemberEntry>,
    /// The unresponsive members that were kept.
    left: Vec<MemberEntry>,
    snapshot: Option<SavedSnapshot>,
    /// The error that stopped the command after it had removed some members.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

/// Fails if the cluster has no quorum, and lists the problem of each voter.
pub fn require_quorum(status: &ClusterStatus) -> Result<()> {
    if status.has_quorum() {
        return Ok(());
    }
    let problems = bullet_list(status.voter_problems());
    bail!(
        "nothing was changed, because etcd has no quorum. Bring members back, or else restore a snapshot with \
         `joinwright-agent etcd restore`{problems}"
    )
}

/// Checks that the plan is safe, asks the user, removes the members unless this is a dry run, and prints the result.
pub fn execute_plan(
    plan: RemovalPlan,
    status: &ClusterStatus,
    mut remover: MemberRemover<'_>,
    confirmation: &ConfirmationFlags,
) -> Result<Exit> {
    let members: Vec<Member> = plan.to_remove.iter().map(|entry| entry.member.clone()).collect();
    let has_removals = !members.is_empty();
    let status_afterwards = simulate_removals(status, &members)?;
    let quorum_afterwards = format!("Afterwards {}.\n", status_afterwards.describe_quorum());

    let mut removed = plan.to_remove;
    let mut result = Ok(());
    if has_removals {
        remover.ensure_no_join_in_progress(status)?;
        if !confirmation.dry_run {
            let entries = format_entries("Will remove", &removed);
            confirm(
                &format!("{entries}{quorum_afterwards}A verified snapshot is taken first."),
                confirmation.yes,
            )?;
            logging::log_to_journal();
            result = remover.remove(&members);
            removed.retain(|entry| remover.removed.contains(&entry.member));
        }
    }

    let mut output = RemovalOutput {
        changed: !removed.is_empty(),
        removed,
        left: plan.to_keep,
        snapshot: remover.snapshot,
        error: None,
    };
    let exit = match result {
        Err(error) if output.removed.is_empty() => return Err(error),
        // A member that was removed is reported even if a later removal failed.
        Err(error) => {
            print_stderr(&format!("error: {error:#}"));
            output.error = Some(format!("{error:#}"));
            Exit::from_error(&error)
        }
        Ok(()) if confirmation.dry_run && has_removals => Exit::ChangesFound,
        // A member that looks gone is still in etcd, so the cluster is not repaired.
        Ok(()) if output.left.iter().any(|entry| entry.state != MemberState::Alive) => Exit::Failed,
        Ok(()) => Exit::Success,
    };

    let summary = if !has_removals {
        "No change: no member is provably gone.\n".to_owned()
    } else if confirmation.dry_run {
        format_entries("Would remove", &output.removed) + &quorum_afterwards
    } else {
        format_removed(&output.removed)
    };
    let text = format_entries("Keeping", &output.left) + &summary;
    confirmation
        .output
        .print_result(&with_schema_version(&output), || text)?;
    Ok(exit)
}

/// Returns the status that the cluster would have after removing `members` in order. Fails if any removal is unsafe.
fn simulate_removals(status: &ClusterStatus, members: &[Member]) -> Result<ClusterStatus> {
    let mut remaining = status.clone();
    for member in members {
        if let Some(target) = remaining.find_by_id(member.id)
            && let Some(reason) = reason_not_to_remove(&remaining, target)
        {
            bail!("nothing was changed, because {reason}");
        }
        remaining.member_statuses.retain(|other| other.member.id != member.id);
    }
    Ok(remaining)
}

/// Formats each member as a line that starts with `action`, followed by its evidence and advice.
fn format_entries(action: &str, entries: &[MemberEntry]) -> String {
    let mut text = String::new();
    for entry in entries {
        text += &format!("{action} {}\n", entry.member.label_with_urls());
        for line in &entry.evidence {
            text += &format!("  - {line}\n");
        }
        if let Some(advice) = &entry.advice {
            text += &format!("  > {advice}\n");
        }
    }
    text
}

/// Formats the result of removals that were carried out. `entries` is empty if another command removed the members
/// first.
fn format_removed(entries: &[MemberEntry]) -> String {
    if entries.is_empty() {
        return "No change: another command has already made the removal.\n".to_owned();
    }
    entries
        .iter()
        .map(|entry| format!("Removed {}.\n", entry.member.label()))
        .collect()
}
