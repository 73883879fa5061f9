//! Changes many files as one transaction: either all changes are made, or those already made are undone.
//!
//! Each call of `fail_point` marks a moment at which a test can kill the process.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use joinwright_model::bundle::FileMode;

use super::crash_test::fail_point;
use super::folders::{create_folder, missing_folders};
use super::staging::{backup_path, cannot_write, staging_path, write_staging_file};
use super::sync::{MAX_SEPARATE_SYNCS, sync_paths};
use crate::files::{none_if_missing, parent_folder};
use crate::parallel;

/// A list of file writes and deletions that take effect together or not at all.
///
/// New content is first written to hidden staging files, and only `commit` renames them into place. Dropping a batch
/// without committing it removes the staging files and the folders that it created.
///
/// If the process is killed during `commit`, the changes made so far remain in effect. Some staging and backup files
/// remain too, and the next run must remove them (see `temporary_paths`).
#[derive(Default)]
pub struct Batch {
    steps: Vec<BatchStep>,
    /// The folders that this batch created, each after its parent.
    created_folders: Vec<PathBuf>,
}

impl Batch {
    /// Stages new content for `path`. Missing parent folders are created immediately, with mode 0700.
    pub fn write(&mut self, path: &Path, content: &[u8], mode: FileMode) -> Result<()> {
        self.write_all(&[(path, content, mode)])
    }

    /// Like `write` for each path, content and mode, but on several threads.
    pub fn write_all(&mut self, files: &[(&Path, &[u8], FileMode)]) -> Result<()> {
        let thread_count = parallel::thread_count();
        self.create_parent_folders(files.iter().map(|(path, ..)| *path), thread_count)?;

        // The steps are recorded before anything is staged, so that `drop` cleans up if staging fails.
        let steps = parallel::map(files, thread_count, |(path, ..)| BatchStep::write(path))?;
        self.steps.extend(steps);

        parallel::map(files, thread_count, |&(path, content, mode)| {
            fail_point();
            let default_owner = None;
            write_staging_file(path, content, mode, default_owner).with_context(|| cannot_write(path))?;
            Ok(())
        })?;
        Ok(())
    }

    /// Schedules the deletion of a file. It does nothing if `path` is missing or is a folder.
    pub fn remove(&mut self, path: &Path) {
        if path.symlink_metadata().is_ok_and(|metadata| !metadata.is_dir()) {
            self.steps.push(BatchStep::Remove(path.to_owned()));
        }
    }

    /// Makes `commit` sync the files written so far to disk before it makes any later change.
    ///
    /// Files that are written after the last barrier are not synced.
    pub fn add_sync_barrier(&mut self) {
        self.steps.push(BatchStep::Barrier);
    }

    /// Whether the batch has no file to write or delete.
    pub fn is_empty(&self) -> bool {
        self.steps.iter().all(BatchStep::is_barrier)
    }

    /// Makes the changes in order. If one fails, the earlier ones are undone.
    pub fn commit(mut self) -> Result<()> {
        let mut completed_count = 0;
        let result = self.run_steps(&mut completed_count);

        // Errors in this clean-up are ignored, so that they cannot hide the error that caused an undo.
        for step in self.steps[..completed_count].iter().rev() {
            fail_point();
            let _ = if result.is_ok() {
                step.delete_backup()
            } else {
                step.undo()
            };
        }

        if result.is_ok() {
            // This leaves nothing for `drop` to clean up.
            self.steps.clear();
            self.created_folders.clear();
        }
        result
    }

    /// Runs the steps until one fails, and counts those that succeeded in `completed_count`.
    fn run_steps(&self, completed_count: &mut usize) -> Result<()> {
        for group in self.steps.split_inclusive(BatchStep::is_barrier) {
            let files_to_sync: Vec<&Path> = match group.last() {
                Some(BatchStep::Barrier) => group.iter().filter_map(BatchStep::written_path).collect(),
                _ => Vec::new(),
            };

            // The content must be on disk before the rename, and the folder must be synced after it.
            sync_paths(files_to_sync.iter().copied().map(staging_path).collect())?;
            for step in group {
                step.run()?;
                *completed_count += 1;
            }
            sync_paths(self.folders_to_sync(&files_to_sync))?;
        }
        Ok(())
    }

    /// Returns the folders that must be synced for the names of `files` to be durable.
    ///
    /// These are the files' own folders, and the parent of each newly created folder that leads to one of the files.
    fn folders_to_sync(&self, files: &[&Path]) -> BTreeSet<PathBuf> {
        let mut folders: BTreeSet<_> = files.iter().map(|file| parent_folder(file).to_owned()).collect();

        // With many files, every created folder is included, because searching the files for each would be slow.
        let has_many_files = files.len() > MAX_SEPARATE_SYNCS;
        for created in &self.created_folders {
            if has_many_files || files.iter().any(|file| file.starts_with(created)) {
                folders.insert(parent_folder(created).to_owned());
            }
        }
        folders
    }

    /// Creates the missing folders above `files`, one depth at a time so that each folder's parent already exists.
    fn create_parent_folders<'a>(&mut self, files: impl Iterator<Item = &'a Path>, thread_count: usize) -> Result<()> {
        let parents: BTreeSet<_> = files.map(parent_folder).collect();
        let mut missing_by_depth: BTreeMap<usize, BTreeSet<&Path>> = BTreeMap::new();
        for folder in parents.into_iter().flat_map(missing_folders) {
            let depth = folder.components().count();
            missing_by_depth.entry(depth).or_default().insert(folder);
        }

        for folders in missing_by_depth.into_values() {
            let folders = Vec::from_iter(folders);
            // Every result is kept, so that the folders that were created are recorded even if another one failed.
            let results = parallel::map(&folders, thread_count, |folder| Ok(create_private_folder(folder)))?;
            for (folder, result) in folders.iter().zip(&results) {
                if matches!(result, Ok(true)) {
                    self.created_folders.push(folder.to_path_buf());
                }
            }
            for result in results {
                result?;
            }
        }
        Ok(())
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        for path in self.steps.iter().filter_map(BatchStep::written_path) {
            let _ = fs::remove_file(staging_path(path));
        }
        for folder in self.created_folders.iter().rev() {
            let _ = fs::remove_dir(folder);
        }
    }
}

/// Creates a folder with mode 0700, and returns whether this call created it.
///
/// The folder may exist already, because symbolic links can give one folder two paths in the same batch.
fn create_private_folder(folder: &Path) -> Result<bool> {
    let Err(error) = create_folder(folder, FileMode::PRIVATE_FOLDER) else {
        return Ok(true);
    };
    let error_kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    if error_kind == Some(io::ErrorKind::AlreadyExists) && folder.is_dir() {
        return Ok(false);
    }
    Err(error)
}

/// One step of a commit. A step that replaces or deletes a file keeps a backup of it, so that it can be undone.
enum BatchStep {
    /// Renames the staging file to a path at which there was no file.
    Create(PathBuf),
    /// Renames the staging file over an existing file.
    Replace(PathBuf),
    Remove(PathBuf),
    /// Marks the point up to which written files must be on disk before the next step runs.
    Barrier,
}

impl BatchStep {
    /// Returns the step that writes `path`, depending on whether a file exists there.
    fn write(path: &Path) -> Result<Self> {
        let Some(metadata) = none_if_missing(path.symlink_metadata()).with_context(|| cannot_write(path))? else {
            return Ok(Self::Create(path.to_owned()));
        };
        ensure!(!metadata.is_dir(), "{}: a folder is in its place", cannot_write(path));
        Ok(Self::Replace(path.to_owned()))
    }

    fn is_barrier(&self) -> bool {
        matches!(self, Self::Barrier)
    }

    fn written_path(&self) -> Option<&Path> {
        match self {
            Self::Create(path) | Self::Replace(path) => Some(path),
            Self::Remove(_) | Self::Barrier => None,
        }
    }

    fn run(&self) -> Result<()> {
        fail_point();
        let cannot_replace = |path: &Path| format!("cannot replace {}", path.display());
        match self {
            Self::Create(path) => rename_into_place(path).with_context(|| cannot_replace(path)),
            Self::Replace(path) => {
                back_up(path).with_context(|| cannot_replace(path))?;
                fail_point();
                rename_into_place(path).with_context(|| cannot_replace(path))
            }
            Self::Remove(path) => {
                fs::rename(path, backup_path(path)).with_context(|| format!("cannot remove {}", path.display()))
            }
            Self::Barrier => Ok(()),
        }
    }

    /// Reverses this step after a later one has failed.
    fn undo(&self) -> io::Result<()> {
        match self {
            Self::Create(path) => fs::remove_file(path),
            Self::Replace(path) | Self::Remove(path) => fs::rename(backup_path(path), path),
            Self::Barrier => Ok(()),
        }
    }

    /// Deletes this step's backup after all steps have succeeded.
    fn delete_backup(&self) -> io::Result<()> {
        match self {
            Self::Replace(path) | Self::Remove(path) => fs::remove_file(backup_path(path)),
            Self::Create(_) | Self::Barrier => Ok(()),
        }
    }
}

/// Makes a backup of a file and leaves the file in place. The backup is a hard link if possible, and a copy otherwise.
fn back_up(path: &Path) -> io::Result<()> {
    let backup = backup_path(path);
    none_if_missing(fs::remove_file(&backup))?;
    if fs::hard_link(path, &backup).is_err() {
        fs::copy(path, &backup)?;
    }
    Ok(())
}

/// Renames the staging file to `path`. If that fails, `path` is unchanged, so any backup of it is deleted.
fn rename_into_place(path: &Path) -> io::Result<()> {
    let result = fs::rename(staging_path(path), path);
    if result.is_err() {
        let _ = fs::remove_file(backup_path(path));
    }
    result
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::files::list_folder;

    /// Creates two files in `folder`, and returns a batch that changes one, removes the other and adds two more.
    fn sample_batch(folder: &Path) -> Batch {
        fs::write(folder.join("changed"), "old").unwrap();
        fs::write(folder.join("removed"), "old").unwrap();

        let mut batch = Batch::default();
        batch.write(&folder.join("changed"), b"new", FileMode::PRIVATE).unwrap();
        batch.add_sync_barrier();
        batch.remove(&folder.join("removed"));
        batch
            .write(&folder.join("sub/added"), b"new", FileMode::PUBLIC)
            .unwrap();
        batch.write(&folder.join("last"), b"new", FileMode::PUBLIC).unwrap();
        batch
    }

    fn empty_files(paths: &[PathBuf]) -> Vec<(&Path, &[u8], FileMode)> {
        paths
            .iter()
            .map(|path| (path.as_path(), &b""[..], FileMode::PUBLIC))
            .collect()
    }

    #[test]
    fn a_commit_makes_every_change() {
        let folder = tempfile::tempdir().unwrap();
        sample_batch(folder.path()).commit().unwrap();

        let changed = folder.path().join("changed");
        assert_eq!(list_folder(folder.path()).unwrap(), ["changed", "last", "sub"]);
        assert_eq!(fs::read(&changed).unwrap(), b"new");
        assert_eq!(changed.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn a_failure_at_the_last_step_undoes_the_others() {
        let folder = tempfile::tempdir().unwrap();
        let batch = sample_batch(folder.path());
        fs::remove_file(staging_path(&folder.path().join("last"))).unwrap();

        assert!(batch.commit().unwrap_err().to_string().contains("last"));
        assert_eq!(list_folder(folder.path()).unwrap(), ["changed", "removed"]);
        assert_eq!(fs::read(folder.path().join("changed")).unwrap(), b"old");
    }

    #[test]
    fn a_folder_with_two_paths_is_created_once() {
        let folder = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(".", folder.path().join("link")).unwrap();

        for relative_paths in [["new/a", "link/new/b"], ["link/other/a", "link/other/../other/b"]] {
            let paths = relative_paths.map(|path| folder.path().join(path));
            let mut batch = Batch::default();
            batch.write_all(&empty_files(&paths)).unwrap();
            batch.commit().unwrap();
            assert_eq!(list_folder(parent_folder(&paths[0])).unwrap(), ["a", "b"]);
        }
    }

    #[test]
    fn created_folders_are_removed_if_another_cannot_be_created() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("b"), "").unwrap();
        let paths = ["a/file", "b/file", "c/file"].map(|path| folder.path().join(path));

        let error = Batch::default().write_all(&empty_files(&paths)).unwrap_err();
        assert!(error.to_string().contains("cannot make the folder"));
        assert_eq!(list_folder(folder.path()).unwrap(), ["b"]);
    }

    #[test]
    fn a_dropped_batch_leaves_nothing_behind() {
        let folder = tempfile::tempdir().unwrap();
        drop(sample_batch(folder.path()));
        assert_eq!(list_folder(folder.path()).unwrap(), ["changed", "removed"]);
    }
}
