//! The list of changes and notes that `apply` and `rollback` build before they change anything.

use std::path::Path;

use anyhow::Result;
use joinwright_common::durable;
use joinwright_common::files::parent_folder;
use joinwright_model::bundle::{FileKind, FileMode, Owner};

use super::change::{Change, NETWORK_MANAGER_DROP_IN};
use crate::host::file_state::{FileAccess, FileState};
use crate::host::systemd;

/// The changes that an apply or a rollback makes, and its notes for the user.
#[derive(Default)]
pub struct ChangeSet {
    /// After `finish_planning`, these are in the order in which they are made.
    pub changes: Vec<Change>,
    /// Sentences on what was left alone, and what the user has to do about it.
    pub notes: Vec<String>,
    /// Whether containerd's settings change, and no restart is among the changes.
    pub leaves_containerd_restart: bool,
}

impl ChangeSet {
    /// Returns the diff of all files whose content changes, with secrets hidden.
    pub fn diff(&self) -> String {
        self.changes.iter().map(Change::diff).collect()
    }

    /// Plans to create `folder` and its parents, unless they exist or are planned already.
    pub(super) fn plan_missing_folders(&mut self, folder: &Path) {
        for missing_folder in durable::missing_folders(folder) {
            let path = missing_folder.to_string_lossy().into_owned();
            if !self.has_folder_change(&path) {
                self.changes.push(Change::Folder {
                    path,
                    old: None,
                    new: FileAccess::new(FileMode::PUBLIC_FOLDER, Owner::Root),
                });
            }
        }
    }

    fn has_folder_change(&self, folder: &str) -> bool {
        self.changes
            .iter()
            .any(|change| matches!(change, Change::Folder { path, .. } if path == folder))
    }

    /// Plans to write, link or remove the file at `path`, so that it equals `new`. Plans nothing if it already does.
    pub(super) fn plan_file(&mut self, path: &str, kind: FileKind, new: FileState) -> Result<()> {
        let old = FileState::read(path)?;
        if old == new {
            return Ok(());
        }

        if new != FileState::Absent {
            self.plan_missing_folders(parent_folder(Path::new(path)));
        }
        self.changes.push(Change::File {
            path: path.to_owned(),
            kind,
            old,
            new,
        });
        Ok(())
    }

    /// Returns the new state of the file at `path`, if a change to it is planned.
    pub(super) fn planned_state(&self, path: &str) -> Option<&FileState> {
        self.changes.iter().find_map(|change| match change {
            Change::File { path: changed, new, .. } if changed == path => Some(new),
            _ => None,
        })
    }

    /// Adds the reloads that are needed, and sorts the changes into the order in which they are made.
    ///
    /// `is_resumed` means that an earlier run was interrupted. That run may have missed its reload, so one is always
    /// added.
    pub(super) fn finish_planning(&mut self, is_resumed: bool) {
        if systemd::is_running() && (is_resumed || self.changes.iter().any(Change::needs_daemon_reload)) {
            self.changes.push(Change::DaemonReload);
        }
        let may_have_missed_reload = is_resumed && Path::new(NETWORK_MANAGER_DROP_IN).exists();
        let needs_reload = may_have_missed_reload || self.changes.iter().any(Change::needs_network_manager_reload);
        if needs_reload && is_network_manager_running() {
            self.changes.push(Change::ReloadNetworkManager);
        }
        self.changes.sort_by_key(Change::stage);
    }

    /// Returns the changes and then the notes on one line, for a test to compare.
    #[cfg(test)]
    pub(super) fn summary(&self) -> String {
        let changes = self.changes.iter().map(ToString::to_string);
        joinwright_model::join(changes.chain(self.notes.clone()), "; ")
    }
}

fn is_network_manager_running() -> bool {
    systemd::show_units(&["NetworkManager.service"]).is_ok_and(|units| units.iter().any(systemd::Unit::is_active))
}
