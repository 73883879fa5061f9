//! Keeps a render's report on disk, in a journal, until the report has been printed.
//!
//! The report names the nodes whose bundles have changed, which a render finds by comparing with the lock file:
//! `cluster.lock`, the record of the previous render. If a render is killed after replacing that file, the next render
//! can learn of those nodes only from the journal.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use joinwright_common::durable::{self, Batch};
use joinwright_common::exit::bad_input;
use joinwright_common::files::read_if_present;
use joinwright_model::bundle::FileMode;
use joinwright_model::names::NodeName;
use serde::{Deserialize, Serialize};

use crate::config::Cluster;
use crate::output::layout::NODES_FOLDER;

/// What a render has yet to tell its user.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingReport {
    /// The nodes whose new bundles have to be delivered.
    #[serde(rename = "needApply")]
    pub need_delivery: BTreeSet<NodeName>,
    /// The nodes whose bundles were removed.
    pub removed: BTreeSet<NodeName>,
    pub notes: Vec<String>,
    /// Whether the cluster's secrets were created by this render, or by an earlier one that was interrupted.
    pub secrets_are_new: bool,
}

impl PendingReport {
    /// Adds the parts of an interrupted render's report that are still true. The cluster file may have changed since
    /// that render.
    pub fn add_interrupted(&mut self, interrupted: Self, cluster: &Cluster, changes_lock_file: bool) {
        for node in interrupted.need_delivery {
            if cluster.has_bundle(&node) {
                self.need_delivery.insert(node);
            }
        }
        for node in interrupted.removed {
            if !cluster.has_bundle(&node) {
                self.removed.insert(node);
            }
        }
        // If this render changes the lock file, its own notes replace those of the interrupted render.
        if !changes_lock_file {
            self.append_notes(interrupted.notes);
        }
    }

    /// Adds the whole of another report.
    fn merge(&mut self, other: Self) {
        self.need_delivery.extend(other.need_delivery);
        self.removed.extend(other.removed);
        self.append_notes(other.notes);
        self.secrets_are_new |= other.secrets_are_new;
    }

    /// Appends `notes`, and drops any earlier copies of them.
    fn append_notes(&mut self, notes: Vec<String>) {
        self.notes.retain(|note| !notes.contains(note));
        self.notes.extend(notes);
    }
}

/// The two files in which a [`PendingReport`] can be kept.
pub struct Journal {
    /// Used by a render that changes the lock file. This file survives if the output folder is deleted.
    path_beside_lock: PathBuf,
    /// Used by a render that leaves the lock file unchanged. Such a render must work even if the lock file's folder is
    /// read-only.
    path_in_output: PathBuf,
}

impl Journal {
    pub fn new(lock_path: &Path, output_folder: &Path) -> Self {
        Self {
            path_beside_lock: lock_path.with_extension("lock.unfinished"),
            path_in_output: output_folder.join(NODES_FOLDER).join("_unfinished"),
        }
    }

    /// The journal's file in the folder of the lock file.
    pub fn path_beside_lock(&self) -> &Path {
        &self.path_beside_lock
    }

    /// Reads the reports of interrupted renders, merged into one. Returns `None` if there are none.
    pub fn read(&self) -> Result<Option<PendingReport>> {
        let mut merged: Option<PendingReport> = None;
        for path in [&self.path_beside_lock, &self.path_in_output] {
            let Some(json) = read_if_present(path)? else {
                continue;
            };
            let report = serde_json::from_slice(&json).map_err(|error| {
                bad_input(format!(
                    "cannot use {}, which an interrupted render left: it is damaged ({error}). Remove it, render \
                     again, and deliver every node's bundle.",
                    path.display()
                ))
            })?;
            merged.get_or_insert_default().merge(report);
        }
        Ok(merged)
    }

    /// Adds the report to `batch`, unless there is nothing to keep. Call this before adding anything else to the batch.
    pub fn add_to_batch(&self, report: &PendingReport, changes_lock_file: bool, batch: &mut Batch) -> Result<()> {
        if !changes_lock_file && report.need_delivery.is_empty() && report.removed.is_empty() {
            return Ok(());
        }
        let path = if changes_lock_file {
            &self.path_beside_lock
        } else {
            &self.path_in_output
        };
        batch.write(path, &serde_json::to_vec(report)?, FileMode::PUBLIC)?;
        batch.add_sync_barrier();
        Ok(())
    }

    /// Removes the journal. Call this once the report has been printed.
    pub fn remove(&self) -> Result<()> {
        for path in [&self.path_in_output, &self.path_beside_lock] {
            // On a read-only filesystem, even deleting a missing file fails.
            if path.exists() {
                // Crash tests can kill the process here.
                durable::fail_point();
                durable::remove(path)?;
            }
        }
        Ok(())
    }
}
