//! The steps that have begun on this host and not finished, each with the files that would undo it.
//!
//! A step's change may look complete before it has been verified. With this record, the next run repeats the step.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use joinwright_common::durable;
use joinwright_model::bundle::FileMode;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::action::Action;
use crate::host::file_state::FileState;
use crate::host::progress::report_progress;
use crate::host::{files, versioned_json};
use crate::state::UNFINISHED_CONVERGE_PATH;
use crate::state::undo_log::UndoLog;

const FORMAT: u32 = 1;

/// What a step is about to change.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Backup {
    files: BTreeMap<String, FileState>,
    /// The documents of the ConfigMaps that the step changes, by kind.
    pub documents: BTreeMap<String, Json>,
    /// Whether the Node was Ready.
    pub was_ready: bool,
}

impl Backup {
    /// Reads the files as they are now.
    pub fn of(paths: impl IntoIterator<Item = impl ToString>) -> Result<Self> {
        let mut backup = Self::default();
        for path in paths {
            let path = path.to_string();
            backup.files.insert(path.clone(), FileState::read(&path)?);
        }
        Ok(backup)
    }

    pub fn with_readiness(self, was_ready: bool) -> Self {
        Self { was_ready, ..self }
    }

    /// Whether the file at `path` has changed since this backup.
    pub fn has_changed(&self, path: &str) -> Result<bool> {
        Ok(self.files.get(path) != Some(&FileState::read(path)?))
    }

    /// Adds the earlier content of those of `paths` that `apply` has replaced while a program has run for `uptime`.
    pub fn with_replaced_files(mut self, paths: &[String], uptime: Duration) -> Result<Self> {
        let undo_logs = UndoLog::all_readable();
        for path in paths {
            if files::time_since_modified(path).is_none_or(|age| age > uptime) {
                continue;
            }
            let fingerprint = FileState::read(path)?.fingerprint();
            let mut records = undo_logs.iter().flat_map(|log| &log.files);
            if let Some(record) = records.rfind(|record| record.path == *path && record.written.contains(&fingerprint))
                // Any other new file is harmless, and may have been there since the join.
                && (record.before != FileState::Absent || path.contains(".service.d/"))
            {
                self.files.insert(path.clone(), record.before.clone());
            }
        }
        Ok(self)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct UnfinishedSteps {
    format: u32,
    steps: Vec<(Action, Backup)>,
}

impl UnfinishedSteps {
    pub fn read() -> Result<Self> {
        let stored = versioned_json::read(UNFINISHED_CONVERGE_PATH, FORMAT)?;
        Ok(stored.unwrap_or(Self {
            format: FORMAT,
            steps: Vec::new(),
        }))
    }

    pub fn actions(&self) -> impl Iterator<Item = Action> {
        self.steps.iter().map(|(action, _)| *action)
    }

    pub fn backup(&self, action: Action) -> Option<&Backup> {
        self.steps
            .iter()
            .find(|(begun, _)| *begun == action)
            .map(|(_, backup)| backup)
    }

    /// Records the step, unless an interrupted run already has.
    pub fn begin(&mut self, action: Action, backup: Backup) -> Result<()> {
        if self.backup(action).is_none() {
            self.steps.push((action, backup));
        }
        self.save()
    }

    pub fn finish(&mut self, action: Action) -> Result<()> {
        self.steps.retain(|(begun, _)| *begun != action);
        self.save()
    }

    /// Writes back those of the step's files whose path `is_selected` accepts.
    pub fn restore(&self, action: Action, is_selected: impl Fn(&str) -> bool) -> Result<()> {
        for (path, state) in self.backup(action).iter().flat_map(|backup| &backup.files) {
            if is_selected(path) && FileState::read(path)? != *state {
                state.write(Path::new(path))?;
                report_progress(&format!("restored {path}"));
            }
        }
        Ok(())
    }

    /// Writes back the files that an interrupted kubeadm has left missing or empty. It does not write them atomically.
    pub fn restore_lost_files(&self) -> Result<()> {
        let is_lost = |path: &str| Path::new(path).metadata().map_or(true, |metadata| metadata.len() == 0);
        self.actions().try_for_each(|action| self.restore(action, is_lost))
    }

    fn save(&self) -> Result<()> {
        let path = Path::new(UNFINISHED_CONVERGE_PATH);
        if self.steps.is_empty() {
            return durable::remove(path);
        }
        let owner = None;
        durable::write(path, &serde_json::to_vec_pretty(self)?, FileMode::PRIVATE, owner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kube::kubeadm::Component;

    #[test]
    fn a_record_of_format_1_can_be_read() {
        let json = include_bytes!("../../tests/stored/converge-1.json");
        let record: UnfinishedSteps = versioned_json::parse(json, FORMAT).unwrap();
        let backup = |action| record.backup(action).unwrap();
        assert_eq!(backup(Action::ReplacePod(Component::ApiServer)).files.len(), 1);
        assert_eq!(
            backup(Action::ChangeKubeProxy).documents["KubeProxyConfiguration"]["mode"],
            "nftables"
        );
        assert!(backup(Action::UpgradeKubelet).was_ready);
    }
}
