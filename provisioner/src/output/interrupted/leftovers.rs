//! Finds and deletes the files that a killed render left. They may hold keys.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use joinwright_common::durable::{fail_point, is_temporary, staging_path, temporary_paths};
use joinwright_common::files::{folder_of, if_present, list, read_if_present};
use joinwright_common::{parallel, sha256_hex};
use joinwright_model::bundle::{FILES, MANIFEST, Manifest};

use super::Journal;
use crate::output::artifacts::{ARCHIVES, INVENTORY, PUBLISHED, SEEDS};
use crate::output::update::NODES;
use crate::state::project::Project;
use crate::state::secrets::ISSUED;

#[derive(Default)]
pub struct Leftovers {
    /// In the order in which they are deleted.
    files: Vec<PathBuf>,
    /// The output's subfolders, innermost first. Those that end up empty are deleted.
    folders: Vec<PathBuf>,
}

impl Leftovers {
    pub fn in_output(output: &Path) -> Result<Self> {
        let mut found = Self::default();
        for name in [NODES, ARCHIVES, SEEDS, PUBLISHED] {
            let top = output.join(name);
            let subfolders = found.add_temporary_files(&top)?;
            for below in parallel::map(&subfolders, parallel::threads(), |folder| Self::below(folder))? {
                found.files.extend(below.files);
                found.folders.extend(below.folders);
            }
            found.folders.push(top);
        }
        found.add_beside(&output.join(INVENTORY));
        found.add_beside(&output.join(".gitignore"));
        Ok(found)
    }

    /// Adds those among the secrets, and beside the lock.
    pub fn add_project(&mut self, project: &Project, journal: &Journal) -> Result<()> {
        let secrets = &project.secrets_folder;
        self.add_temporary_files(secrets)?;
        self.add_temporary_files(&secrets.join("etcd"))?;
        for node in list(&secrets.join(ISSUED))? {
            self.add_temporary_files(&secrets.join(ISSUED).join(node))?;
        }
        self.add_beside(&project.lock_path);
        self.add_beside(journal.beside_lock());
        Ok(())
    }

    fn below(folder: &Path) -> Result<Self> {
        let mut found = Self::default();
        for subfolder in found.add_temporary_files(folder)? {
            let below = Self::below(&subfolder)?;
            found.files.extend(below.files);
            found.folders.extend(below.folders);
        }
        found.folders.push(folder.to_owned());
        Ok(found)
    }

    /// Returns the subfolders, without following links.
    fn add_temporary_files(&mut self, folder: &Path) -> Result<Vec<PathBuf>> {
        let entries = match if_present(folder.read_dir()) {
            // We cannot have written there.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(Vec::new()),
            entries => entries.and_then(|entries| entries.into_iter().flatten().collect::<io::Result<Vec<_>>>()),
        };
        let staged_manifest = staging_path(&folder.join(MANIFEST));
        let mut subfolders = Vec::new();
        for entry in entries.with_context(|| format!("cannot list {}", folder.display()))? {
            let path = entry.path();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                subfolders.push(path);
            } else if is_temporary(&path) {
                if path == staged_manifest {
                    self.add_unlisted_files(&path)?;
                }
                self.files.push(path);
            }
        }
        Ok(subfolders)
    }

    /// Adds a bundle's new files that were put in place before the manifest that lists them.
    fn add_unlisted_files(&mut self, staged_manifest: &Path) -> Result<()> {
        let bundle = folder_of(staged_manifest);
        let Some(staged) = read_manifest(staged_manifest)? else {
            return Ok(());
        };
        let current = read_manifest(&bundle.join(MANIFEST))?;
        for file in &staged.files {
            let is_listed = current
                .as_ref()
                .is_some_and(|manifest| manifest.file(file.path.as_str()).is_some());
            let path = bundle.join(FILES).join(file.path.relative());
            if !is_listed && read_if_present(&path)?.is_some_and(|content| sha256_hex(&content) == file.sha256) {
                self.files.push(path);
            }
        }
        Ok(())
    }

    fn add_beside(&mut self, path: &Path) {
        self.files.extend(
            temporary_paths(path)
                .into_iter()
                .filter(|path| path.symlink_metadata().is_ok()),
        );
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub fn remove(&self) -> Result<()> {
        for path in &self.files {
            fail_point();
            if_present(fs::remove_file(path)).with_context(|| format!("cannot delete {}", path.display()))?;
        }
        for folder in &self.folders {
            // This fails for one that is not empty.
            let _ = fs::remove_dir(folder);
        }
        Ok(())
    }
}

fn read_manifest(path: &Path) -> Result<Option<Manifest>> {
    Ok(read_if_present(path)?.and_then(|json| Manifest::parse(&json).ok()))
}
