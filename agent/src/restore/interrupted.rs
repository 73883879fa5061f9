//! Decides whether an interrupted restore is resumed, or given up because the cluster is back without it.

use std::path::Path;

use anyhow::{Context, Result, bail};

use super::other_members::require_lost_quorum;
use super::snapshot::{is_member_database, verified_hash};
use super::staging::Staging;
use crate::etcd::endpoint_status::successful_replies;
use crate::etcd::restore_marker::RestoreMarker;
use crate::facts::Facts;
use crate::facts::etcd::local_member::expected_data_dirs;
use crate::facts::expected::ExpectedState;
use crate::state::restore::{RestoreStep, UnfinishedRestore};

/// For a restore that cannot simply be dropped, because this host's old data has been moved.
pub const HOW_TO_GIVE_UP: &str = "If the other members work without this one, run `joinwright-agent reset --local` and \
                                  then `joinwright-agent bootstrap BUNDLE --repair` on this host";

/// Returns the unfinished restore of the snapshot at `path`, if that has come too far to start over.
pub fn find_resumable(path: &Path) -> Result<Option<UnfinishedRestore>> {
    let Some(record) = UnfinishedRestore::read()?.filter(|record| record.step > RestoreStep::Unpacking) else {
        return Ok(None);
    };
    // The file is no longer needed. It may have been deleted, or moved aside with the old data.
    let is_same = if is_member_database(&record.snapshot) || !path.exists() {
        path.canonicalize().or_else(|_| std::path::absolute(path))? == record.snapshot
    } else {
        verified_hash(path).is_ok_and(|hash| hash == record.snapshot_sha256)
    };
    Ok(is_same.then_some(record))
}

/// Fails if the old cluster has got its quorum back, or another host has restored, since the interruption.
pub fn require_safe_to_resume(expected: &ExpectedState, record: &UnfinishedRestore) -> Result<()> {
    let facts = Facts::new(expected.clone());
    if can_be_given_up(&facts, record) {
        bail!(
            "the interrupted restore was not resumed, because the cluster is back without it. On this host, run \
             `joinwright-agent bootstrap BUNDLE --repair`"
        );
    }
    let result = if record.step == RestoreStep::Starting {
        require_no_other_quorum(&facts, record)
    } else {
        let no_snapshot = None;
        require_lost_quorum(expected, no_snapshot).map(drop)
    };
    result.with_context(|| format!("the interrupted restore was not resumed. {HOW_TO_GIVE_UP}. The reason"))
}

/// The restored member may have a quorum of its own by now. Once it has its marker, the others count as old members.
fn require_no_other_quorum(facts: &Facts, record: &UnfinishedRestore) -> Result<()> {
    let database = facts.etcd_data()?.dirs.database_file();
    let read_marker = |id| RestoreMarker::read_from_database(Path::new(&database), id).ok()?;
    if record.cluster_id.and_then(read_marker).is_some() {
        return Ok(());
    }
    for (url, status) in successful_replies(facts.all_etcd_replies()?) {
        if status.has_leader && status.cluster_id.is_some_and(|id| Some(id) != record.cluster_id) {
            bail!("the earlier etcd has a quorum again, at {url}. To give up its data instead, stop its members");
        }
    }
    Ok(())
}

fn find_later_restore<'a>(facts: &'a Facts, record: &UnfinishedRestore) -> Option<&'a RestoreMarker> {
    let marker = facts.etcd_restore().ok()?.as_ref()?;
    (Some(marker.cluster_id) != record.cluster_id && marker.restored_at > record.started_at).then_some(marker)
}

/// Whether the restore can be dropped: it has changed nothing yet, a later one has overtaken it, or the old cluster
/// has a quorum again and this member still has its data.
pub fn can_be_given_up(facts: &Facts, record: &UnfinishedRestore) -> bool {
    !record.has_changed_etcd || find_later_restore(facts, record).is_some() || is_old_cluster_back(facts, record)
}

fn is_old_cluster_back(facts: &Facts, record: &UnfinishedRestore) -> bool {
    let Ok(cluster) = facts.etcd_cluster_status() else {
        return false;
    };
    let stored_ids = facts.etcd_data().ok().and_then(|data| data.stored_ids);
    let has_its_data = stored_ids.is_some_and(|ids| Some(ids.cluster) == cluster.cluster_id);
    record.step <= RestoreStep::Replacing && cluster.has_quorum() && has_its_data
}

/// Removes what an interrupted restore has left, if it [can be given up](can_be_given_up). Says so if it did.
pub fn give_up_if_obsolete(expected: &ExpectedState) -> Result<Option<String>> {
    let facts = Facts::new(expected.clone());
    let Some(record) = facts
        .unfinished_restore()?
        .as_ref()
        .filter(|record| can_be_given_up(&facts, record))
    else {
        return Ok(None);
    };
    if record.has_changed_etcd && is_old_cluster_back(&facts, record) {
        facts.etcd_member_control()?.enable_and_start()?;
    }
    if let Some(dirs) = expected_data_dirs(&facts) {
        Staging(&dirs).delete()?;
    }
    UnfinishedRestore::delete()?;
    Ok(Some(format!(
        "gave up the interrupted restore of {}",
        record.snapshot.display()
    )))
}
