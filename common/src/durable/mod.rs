//! Writing files so that no reader, and no power cut, sees half of one.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use joinwright_model::bundle::Mode;

use crate::files::{folder_of, if_present};
use crate::parallel;

/// A hidden name beside `path`. It is the same every time, so the next run clears what a killed one left.
fn beside(path: &Path, purpose: &str) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    path.with_file_name(format!(".{name}.joinwright-{purpose}"))
}

/// Where the next content of `path` is written before it takes that name.
pub fn staging_path(path: &Path) -> PathBuf {
    beside(path, "new")
}

/// The hidden files that a killed batch may have left beside `path`.
pub fn temporary_paths(path: &Path) -> [PathBuf; 2] {
    [staging_path(path), beside(path, "old")]
}

/// Whether this is one of the `temporary_paths` of some file.
pub fn is_temporary(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with('.') && (name.ends_with(".joinwright-new") || name.ends_with(".joinwright-old"))
}

/// In a debug build, JOINWRIGHT_FAIL_AT=file-N kills the process at the Nth call, counted from 0.
pub fn fail_point() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    if cfg!(debug_assertions) {
        let point = format!("file-{}", CALLS.fetch_add(1, Ordering::Relaxed));
        if std::env::var("JOINWRIGHT_FAIL_AT").is_ok_and(|at| at == point) {
            let _ = nix::sys::signal::raise(nix::sys::signal::SIGKILL);
        }
    }
}

fn stage(path: &Path, content: &[u8], mode: Mode, owner: Option<(u32, u32)>) -> io::Result<File> {
    let staged = staging_path(path);
    let create = || {
        OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(Mode::PRIVATE.0)
            .open(&staged)
    };
    let mut file = create().or_else(|_| if_present(fs::remove_file(&staged)).and_then(|_| create()))?;
    file.write_all(content)?;
    if let Some((user, group)) = owner {
        fchown(&file, Some(user), Some(group))?;
    }
    file.set_permissions(Permissions::from_mode(mode.0))?;
    Ok(file)
}

pub fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(folder_of(path))?.sync_all()
}

/// Replaces `path` in one step, on disk when this returns. `owner` is a user id and a group id.
pub fn write(path: &Path, content: &[u8], mode: Mode, owner: Option<(u32, u32)>) -> Result<()> {
    const SELINUX_LABEL: &str = "security.selinux";
    let staged = staging_path(path);
    let written = stage(path, content, mode, owner).and_then(|file| {
        // A new file takes its folder's label, which for /etc/hosts and /etc/hostname is the wrong one.
        if let Ok(Some(label)) = xattr::get(path, SELINUX_LABEL) {
            let _ = xattr::set(&staged, SELINUX_LABEL, &label);
        }
        file.sync_all()?;
        fs::rename(&staged, path)?;
        sync_folder_of(path)
    });
    if written.is_err() {
        let _ = fs::remove_file(&staged);
    }
    written.with_context(|| cannot_write(path))
}

/// Gone from the disk when this returns, if it was there at all.
pub fn remove(path: &Path) -> Result<()> {
    let removed = fs::remove_file(path).and_then(|()| sync_folder_of(path));
    if_present(removed)
        .map(drop)
        .with_context(|| format!("cannot delete {}", path.display()))
}

/// Makes one folder with exactly `mode`, whatever the umask.
pub fn make_folder(folder: &Path, mode: Mode) -> Result<()> {
    let made = DirBuilder::new()
        .mode(mode.0)
        .create(folder)
        .and_then(|()| set_mode(folder, mode));
    made.with_context(|| format!("cannot make the folder {}", folder.display()))
}

/// Makes it with `mode` if it is missing, and the missing ones above it public.
pub fn make_folders(last: &Path, mode: Mode) -> Result<()> {
    for folder in missing_folders(last) {
        make_folder(folder, if folder == last { mode } else { Mode::PUBLIC_FOLDER })?;
        sync_folder_of(folder).with_context(|| format!("cannot sync {}", folder.display()))?;
    }
    Ok(())
}

pub fn set_mode(path: &Path, mode: Mode) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode.0))
}

/// `folder` and those above it that do not exist, outermost first.
pub fn missing_folders(folder: &Path) -> Vec<&Path> {
    let missing = folder
        .ancestors()
        .take_while(|folder| !folder.as_os_str().is_empty() && !folder.is_dir());
    missing.collect::<Vec<_>>().into_iter().rev().collect()
}

enum Step {
    Replace {
        path: PathBuf,
        existed: bool,
    },
    Remove(PathBuf),
    /// Everything before this is on disk before anything after it is in place.
    Barrier,
}

/// Many files that change together or not at all. Nothing shows until `commit`; dropping it clears up.
///
/// Every file is staged before the first is put in place. A killed process leaves the first steps done, and
/// `temporary_paths` that the next run must clear.
#[derive(Default)]
pub struct Batch {
    steps: Vec<Step>,
    made_folders: Vec<PathBuf>,
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// The folder, if this call made it. Through links, two paths may name the same one.
fn make_if_missing(folder: &Path) -> Result<Option<PathBuf>> {
    let is_taken = |error: &io::Error| error.kind() == io::ErrorKind::AlreadyExists;
    match make_folder(folder, Mode::PRIVATE_FOLDER) {
        Err(error) if error.downcast_ref().is_some_and(is_taken) && folder.is_dir() => Ok(None),
        outcome => outcome.map(|()| Some(folder.to_owned())),
    }
}

fn has_file(path: &Path) -> Result<bool> {
    let old = if_present(path.symlink_metadata()).with_context(|| cannot_write(path))?;
    ensure!(
        !old.as_ref().is_some_and(fs::Metadata::is_dir),
        "{}: a folder is in its place",
        cannot_write(path)
    );
    Ok(old.is_some())
}

impl Batch {
    /// Folders that it has to make are private.
    pub fn write(&mut self, path: &Path, content: &[u8], mode: Mode) -> Result<()> {
        self.write_all(&[(path, content, mode)])
    }

    /// As `write` for each, and quicker.
    pub fn write_all(&mut self, files: &[(&Path, &[u8], Mode)]) -> Result<()> {
        let threads = parallel::threads();
        self.make_folders_of(files.iter().map(|(path, ..)| *path), threads)?;
        let replace = |&(path, ..): &(&Path, _, _)| {
            Ok(Step::Replace {
                path: path.to_owned(),
                existed: has_file(path)?,
            })
        };
        self.steps.extend(parallel::map(files, threads, replace)?);
        parallel::map(files, threads, |&(path, content, mode)| {
            fail_point();
            stage(path, content, mode, None)
                .map(drop)
                .with_context(|| cannot_write(path))
        })
        .map(drop)
    }

    /// Level by level, so that each one's parent is there.
    fn make_folders_of<'a>(&mut self, files: impl Iterator<Item = &'a Path>, threads: usize) -> Result<()> {
        let folders: BTreeSet<_> = files.map(folder_of).collect();
        let missing: BTreeSet<_> = folders
            .into_iter()
            .flat_map(missing_folders)
            .map(|folder| (folder.components().count(), folder))
            .collect();
        for level in Vec::from_iter(missing).chunk_by(|one, next| one.0 == next.0) {
            let outcomes = parallel::map(level, threads, |&(_, folder)| Ok(make_if_missing(folder)))?;
            self.made_folders.extend(outcomes.iter().flatten().flatten().cloned());
            outcomes.into_iter().try_for_each(|outcome| outcome.map(drop))?;
        }
        Ok(())
    }

    pub fn remove(&mut self, path: &Path) {
        if path.symlink_metadata().is_ok_and(|metadata| !metadata.is_dir()) {
            self.steps.push(Step::Remove(path.to_owned()));
        }
    }

    /// Makes what came before durable. What follows the last barrier is not synced.
    pub fn barrier(&mut self) {
        self.steps.push(Step::Barrier);
    }

    pub fn is_empty(&self) -> bool {
        self.steps.iter().all(|step| matches!(step, Step::Barrier))
    }

    pub fn commit(mut self) -> Result<()> {
        let mut done = 0;
        let outcome = self.put_in_place(&mut done);
        for step in self.steps[..done].iter().rev() {
            fail_point();
            // Best effort: after a failure, that failure is the one to report.
            let _ = match (step, outcome.is_ok()) {
                (Step::Replace { path, existed: true } | Step::Remove(path), true) => {
                    fs::remove_file(beside(path, "old"))
                }
                (Step::Replace { path, existed: true } | Step::Remove(path), false) => {
                    fs::rename(beside(path, "old"), path)
                }
                (Step::Replace { path, existed: false }, false) => fs::remove_file(path),
                _ => Ok(()),
            };
        }
        if outcome.is_ok() {
            self.steps.clear();
            self.made_folders.clear();
        }
        outcome
    }

    fn put_in_place(&self, done: &mut usize) -> Result<()> {
        for group in self.steps.split_inclusive(|step| matches!(step, Step::Barrier)) {
            let durable: Vec<&Path> = match group {
                [steps @ .., Step::Barrier] => steps.iter().filter_map(Step::replaced).collect(),
                _ => Vec::new(),
            };
            sync_all(durable.iter().copied().map(staging_path).collect())?;
            for step in group {
                step.run()?;
                *done += 1;
            }
            let made = self.made_folders.iter().filter(|_| !durable.is_empty());
            let made =
                made.filter(|folder| durable.len() > MANY_FILES || durable.iter().any(|path| path.starts_with(folder)));
            let entries = durable.iter().copied().chain(made.map(PathBuf::as_path));
            sync_all(entries.map(|path| folder_of(path).to_owned()).collect())?;
        }
        Ok(())
    }
}

impl Step {
    fn replaced(&self) -> Option<&Path> {
        if let Self::Replace { path, .. } = self {
            Some(path)
        } else {
            None
        }
    }

    fn run(&self) -> Result<()> {
        fail_point();
        match self {
            Self::Replace { path, existed } => {
                let replace = || {
                    if *existed {
                        let old = beside(path, "old");
                        if_present(fs::remove_file(&old))?;
                        fs::hard_link(path, &old).or_else(|_| fs::copy(path, &old).map(drop))?;
                        fail_point();
                    }
                    fs::rename(staging_path(path), path).inspect_err(|_| drop(fs::remove_file(beside(path, "old"))))
                };
                replace().with_context(|| format!("cannot replace {}", path.display()))
            }
            Self::Remove(path) => {
                fs::rename(path, beside(path, "old")).with_context(|| format!("cannot remove {}", path.display()))
            }
            Self::Barrier => Ok(()),
        }
    }
}

/// Past this, syncing each filesystem once is quicker than syncing each file.
const MANY_FILES: usize = 200;
/// Those that wait together share one flush of the disk.
const SYNCS_AT_ONCE: usize = 8;

fn sync_all(paths: BTreeSet<PathBuf>) -> Result<()> {
    let cannot = |path: &Path| format!("cannot sync {}", path.display());
    #[cfg(target_os = "linux")]
    if paths.len() > MANY_FILES {
        let mut synced_devices = BTreeSet::new();
        let mut sync = |path| -> io::Result<()> {
            let file = File::open(path)?;
            if synced_devices.insert(std::os::unix::fs::MetadataExt::dev(&file.metadata()?)) {
                nix::unistd::syncfs(&file)?;
            }
            Ok(())
        };
        return paths
            .iter()
            .try_for_each(|path| sync(path).with_context(|| cannot(path)));
    }
    let sync = |path: &PathBuf| {
        File::open(path)
            .and_then(|file| file.sync_all())
            .with_context(|| cannot(path))
    };
    parallel::map(&Vec::from_iter(paths), SYNCS_AT_ONCE, sync).map(drop)
}

impl Drop for Batch {
    fn drop(&mut self) {
        for path in self.steps.iter().filter_map(Step::replaced) {
            let _ = fs::remove_file(staging_path(path));
        }
        for folder in self.made_folders.iter().rev() {
            let _ = fs::remove_dir(folder);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::list;

    fn batch_in(folder: &Path) -> Batch {
        fs::write(folder.join("changed"), "old").unwrap();
        fs::write(folder.join("removed"), "old").unwrap();
        let mut batch = Batch::default();
        batch.write(&folder.join("changed"), b"new", Mode::PRIVATE).unwrap();
        batch.barrier();
        batch.remove(&folder.join("removed"));
        batch.write(&folder.join("sub/added"), b"new", Mode::PUBLIC).unwrap();
        batch.write(&folder.join("last"), b"new", Mode::PUBLIC).unwrap();
        batch
    }

    #[test]
    fn a_batch_lands_whole() {
        let folder = tempfile::tempdir().unwrap();
        batch_in(folder.path()).commit().unwrap();
        assert_eq!(list(folder.path()).unwrap(), ["changed", "last", "sub"]);
        assert_eq!(fs::read(folder.path().join("changed")).unwrap(), b"new");
        assert_eq!(
            folder.path().join("changed").metadata().unwrap().permissions().mode() & 0o777,
            0o600
        );
    }

    #[test]
    fn a_failure_at_the_last_step_undoes_the_others() {
        let folder = tempfile::tempdir().unwrap();
        let batch = batch_in(folder.path());
        fs::remove_file(staging_path(&folder.path().join("last"))).unwrap();
        assert!(batch.commit().unwrap_err().to_string().contains("last"));
        assert_eq!(list(folder.path()).unwrap(), ["changed", "removed"]);
        assert_eq!(fs::read(folder.path().join("changed")).unwrap(), b"old");
    }

    #[test]
    fn a_folder_under_two_names_is_made_once() {
        let folder = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(".", folder.path().join("link")).unwrap();
        for (first, second) in [("new/a", "link/new/b"), ("link/other/a", "link/other/../other/b")] {
            let (paths, mut batch) = ([first, second].map(|path| folder.path().join(path)), Batch::default());
            batch
                .write_all(&paths.each_ref().map(|path| (path.as_path(), &b""[..], Mode::PUBLIC)))
                .unwrap();
            batch.commit().unwrap();
            assert_eq!(list(folder_of(&paths[0])).unwrap(), ["a", "b"]);
        }
    }

    #[test]
    fn a_folder_that_cannot_be_made_takes_back_its_siblings() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("b"), "").unwrap();
        let paths = ["a/file", "b/file", "c/file"].map(|path| folder.path().join(path));
        let outcome =
            Batch::default().write_all(&paths.each_ref().map(|path| (path.as_path(), &b""[..], Mode::PUBLIC)));
        assert!(outcome.unwrap_err().to_string().contains("cannot make the folder"));
        assert_eq!(list(folder.path()).unwrap(), ["b"]);
    }

    #[test]
    fn a_dropped_batch_leaves_nothing() {
        let folder = tempfile::tempdir().unwrap();
        drop(batch_in(folder.path()));
        assert_eq!(list(folder.path()).unwrap(), ["changed", "removed"]);
    }
}
