//! `bootstrap --restore`: brings the cluster back from a snapshot, on a reinstalled host, when no etcd member survives.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use joinwright_common::exit::bad_input;
use joinwright_common::output::{escape_control_characters, print_stderr};
use joinwright_model::names::{EtcdMode, Role};
use joinwright_model::report::Phase;

use super::context::Bootstrap;
use super::restored_control_plane;
use super::result::Stage;
use crate::etcd::data_dir::DataDirs;
use crate::etcd::database::Database;
use crate::etcd::local::Supervisor;
use crate::etcd::membership::static_pod::EtcdPod;
use crate::etcd::restore_marker::RestoreMarker;
use crate::facts::Facts;
use crate::restore::other_members::{MemberData, require_lost_quorum};
use crate::restore::{self, Restore, Snapshot, interrupted, plan};
use crate::state::restore::UnfinishedRestore;

/// What `--restore` has to do.
pub enum RestorePlan {
    Start {
        snapshot: Box<Snapshot>,
        /// The snapshot, what will be lost, and the other members.
        summary: Vec<String>,
        notes: Vec<String>,
    },
    Resume(UnfinishedRestore),
}

impl RestorePlan {
    /// Verifies the snapshot and that a restore is safe, and changes nothing. Returns `None` without `--restore`, and
    /// if this host has already restored the snapshot.
    pub fn make(bootstrap: &Bootstrap<'_>) -> Result<Option<Self>> {
        let Some(path) = &bootstrap.options.snapshot else {
            require_no_unfinished_restore(&bootstrap.pre_join_facts())?;
            return Ok(None);
        };
        let Some(data_dir) = &bootstrap.plan().etcd.data_dir else {
            return Err(bad_input(
                "this node has no etcd member that joinwright runs. Use --restore on a node that has one",
            ));
        };
        if let Some(record) = interrupted::find_resumable(path)? {
            interrupted::require_safe_to_resume(&bootstrap.expected(Phase::PreJoin), &record)?;
            return Ok(Some(Self::Resume(record)));
        }

        let facts = bootstrap.pre_join_facts();
        facts.ensure_host_has_bundle_address()?;
        let snapshot = Snapshot::verify(path, bootstrap.plan())?;
        let is_unfinished = UnfinishedRestore::read()?.is_some();
        if !is_unfinished && bootstrap.is_fully_joined()? {
            let is_done = is_already_restored(&facts, &snapshot).unwrap_or(false);
            ensure!(is_done, "this host has joined. {}", advise_etcd_restore("here", path));
            print_stderr("the running etcd was already restored from this snapshot");
            return Ok(None);
        }

        let dirs = DataDirs::with_default_wal(data_dir.as_str());
        restore::require_free_space(&snapshot, &dirs).context("nothing was changed")?;
        let others = require_lost_quorum(&facts.expected, Some(&snapshot)).context("nothing was changed")?;
        if let Some(survivor) = others.iter().find(|member| member.data == MemberData::Present) {
            let node = &survivor.node;
            bail!(
                "{node} still has its etcd data, which may be newer than the snapshot. {}",
                advise_etcd_restore(&format!("on {node}"), path)
            );
        }
        Ok(Some(Self::Start {
            summary: plan::describe(&snapshot, &dirs, &others),
            notes: plan::list_notes(&snapshot, &facts.expected, &others),
            snapshot: Box::new(snapshot),
        }))
    }

    /// Describes the snapshot and what will be lost.
    pub fn summary(&self) -> Vec<String> {
        match self {
            Self::Start { summary, .. } => summary.clone(),
            Self::Resume(record) => vec![format!("The restore of {} was interrupted.", record.snapshot.display())],
        }
    }

    pub fn print_summary(&self) {
        print_stderr(&escape_control_characters(&self.summary().join("\n")));
    }

    /// Records the restore before the agent's service starts. From then on this host does not report itself as empty,
    /// so no other initialises a new cluster meanwhile. Returns whether no earlier run had got that far.
    pub fn announce(&self) -> Result<bool> {
        let Self::Start { snapshot, .. } = self else {
            return Ok(false);
        };
        if UnfinishedRestore::read()?.is_some() {
            return Ok(false);
        }
        UnfinishedRestore::new(&snapshot.path, &snapshot.sha256, Vec::new()).save()?;
        Ok(true)
    }

    /// Restores etcd, and on a control plane starts Kubernetes on it.
    pub fn run(self, bootstrap: &mut Bootstrap<'_>) -> Result<()> {
        bootstrap.enter_stage(Stage::Etcd)?;
        let mut restore = prepare(bootstrap)?;
        let result = self.restore_and_start(bootstrap, &mut restore);
        bootstrap.result.changes.append(&mut restore.changes);
        result
    }

    fn restore_and_start(self, bootstrap: &mut Bootstrap<'_>, restore: &mut Restore) -> Result<()> {
        let mut record = match self {
            Self::Start {
                snapshot, mut notes, ..
            } => {
                let tool = restore.find_tool(&mut notes)?;
                restore.begin(&snapshot, &tool, notes)?
            }
            Self::Resume(record) => record,
        };
        restore.replace_data(&mut record)?;
        // The restored member takes the place of one that an earlier run was starting.
        bootstrap.unfinished_operations.etcd = None;
        bootstrap.unfinished_operations.save()?;

        let deadline = bootstrap.options.deadline;
        let needs_kubeadm = bootstrap.plan().node.roles.has(Role::ControlPlane) && !bootstrap.is_fully_joined()?;
        // kubeadm starts a stacked member itself, but needs any other to be running.
        let is_stacked = bootstrap.plan().etcd.mode == EtcdMode::Stacked;
        if needs_kubeadm && is_stacked {
            restored_control_plane::start(bootstrap)?;
        }
        restore.start_etcd(&record, deadline)?;
        if needs_kubeadm && !is_stacked {
            restored_control_plane::start(bootstrap)?;
        }
        UnfinishedRestore::delete()?;
        for note in record.notes {
            bootstrap.add_note(note);
        }
        Ok(())
    }
}

fn advise_etcd_restore(place: &str, path: &Path) -> String {
    format!(
        "Nothing was changed. If etcd has lost its quorum, run `joinwright-agent etcd restore {}` {place}",
        path.display()
    )
}

/// Without this, `bootstrap` could initialise an empty cluster, or run `kubeadm init` on the restored one in full.
fn require_no_unfinished_restore(facts: &Facts) -> Result<()> {
    match facts.unfinished_restore()? {
        Some(record) if !interrupted::can_be_given_up(facts, record) => {
            bail!(
                "{}. To finish it, run the same `joinwright-agent etcd restore` or `bootstrap --restore` again. {}",
                record.describe(),
                interrupted::HOW_TO_GIVE_UP
            )
        }
        _ => Ok(()),
    }
}

/// Whether this joined host's etcd came from `snapshot`, and needs no further restore.
fn is_already_restored(facts: &Facts, snapshot: &Snapshot) -> Result<bool> {
    let is_from_snapshot = |marker: &RestoreMarker| marker.snapshot_sha256 == snapshot.sha256;
    if let Some(marker) = facts.etcd_restore()? {
        return Ok(is_from_snapshot(marker));
    }
    // After a reboot etcd may not answer yet. As the only member, it gets its quorum by itself.
    let data = facts.etcd_data()?;
    let Some(ids) = data.stored_ids else {
        return Ok(false);
    };
    let database = PathBuf::from(data.dirs.database_file());
    let is_only_member = Database::open(&database)?.members()?.len() == 1;
    let marker = RestoreMarker::read_from_database(&database, ids.cluster)?;
    Ok(is_only_member && marker.as_ref().is_some_and(is_from_snapshot))
}

fn prepare(bootstrap: &Bootstrap<'_>) -> Result<Restore> {
    let expected = bootstrap.expected(Phase::PreJoin);
    // kubeadm may have been interrupted while it wrote the manifest.
    if bootstrap.plan().etcd.mode != EtcdMode::Stacked || EtcdPod::has_valid_manifest() {
        return Restore::of_installed_member(&expected);
    }
    let member = restored_control_plane::future_etcd_member(bootstrap)?;
    if let Supervisor::Pod(pod) = &member.supervisor {
        bootstrap
            .pre_join_facts()
            .connect_to_runtime()?
            .pull_missing_image(&pod.image)?;
    }
    Restore::of_future_member(&expected, member)
}
