//! Keeps a render's report on disk until it is printed. Once the lock is written, it cannot be worked out again.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use joinwright_common::durable::{self, Batch};
use joinwright_common::exit::bad_input;
use joinwright_common::files::read_if_present;
use joinwright_model::bundle::Mode;
use joinwright_model::names::NodeName;
use serde::{Deserialize, Serialize};

use crate::config::Cluster;
use crate::output::update::NODES;

/// What a render has yet to tell its user.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Unreported {
    pub need_apply: BTreeSet<NodeName>,
    pub removed: BTreeSet<NodeName>,
    pub notes: Vec<String>,
    /// No render has ended with these secrets yet.
    pub secrets_are_new: bool,
}

impl Unreported {
    /// Adds what still holds of an interrupted render's report. The cluster file may have changed since.
    pub fn add_earlier(&mut self, earlier: Self, cluster: &Cluster, lock_changes: bool) {
        self.need_apply.extend(
            earlier
                .need_apply
                .into_iter()
                .filter(|node| cluster.node(node).is_some()),
        );
        self.removed
            .extend(earlier.removed.into_iter().filter(|node| cluster.node(node).is_none()));
        // If the lock changes now, this render has made its own notes about that.
        if !lock_changes {
            self.notes.retain(|note| !earlier.notes.contains(note));
            self.notes.extend(earlier.notes);
        }
    }
}

pub struct Journal {
    /// For a render that changes the lock. It outlives a deleted output folder.
    beside_lock: PathBuf,
    /// For one that does not, since the lock's folder may then be read-only.
    in_output: PathBuf,
}

impl Journal {
    pub fn new(lock_path: &Path, output: &Path) -> Self {
        Self {
            beside_lock: lock_path.with_extension("lock.unfinished"),
            in_output: output.join(NODES).join("_unfinished"),
        }
    }

    pub fn beside_lock(&self) -> &Path {
        &self.beside_lock
    }

    /// `None` unless a render was interrupted.
    pub fn read(&self) -> Result<Option<Unreported>> {
        let mut all: Option<Unreported> = None;
        for path in [&self.beside_lock, &self.in_output] {
            let Some(json) = read_if_present(path)? else { continue };
            let one: Unreported = serde_json::from_slice(&json).map_err(|error| {
                bad_input(format!(
                    "cannot use {}, which an interrupted render left: it is damaged ({error}). Remove it, render \
                     again, and deliver every node's bundle.",
                    path.display()
                ))
            })?;
            let all = all.get_or_insert_default();
            all.need_apply.extend(one.need_apply);
            all.removed.extend(one.removed);
            all.notes.retain(|note| !one.notes.contains(note));
            all.notes.extend(one.notes);
            all.secrets_are_new |= one.secrets_are_new;
        }
        Ok(all)
    }

    /// Must come first in the batch.
    pub fn stage(&self, report: &Unreported, lock_changes: bool, batch: &mut Batch) -> Result<()> {
        if !lock_changes && report.need_apply.is_empty() && report.removed.is_empty() {
            return Ok(());
        }
        let path = if lock_changes {
            &self.beside_lock
        } else {
            &self.in_output
        };
        batch.write(path, &serde_json::to_vec(report)?, Mode::PUBLIC)?;
        batch.barrier();
        Ok(())
    }

    /// Call this once the report is printed.
    pub fn remove(&self) -> Result<()> {
        for path in [&self.in_output, &self.beside_lock] {
            // On a read-only filesystem, even deleting a missing file fails.
            if path.exists() {
                durable::fail_point();
                durable::remove(path)?;
            }
        }
        Ok(())
    }
}
