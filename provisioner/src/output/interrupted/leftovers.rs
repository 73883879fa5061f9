//! Finds and deletes the files that a killed render left behind. They may hold keys.

use std::fs::{self, DirEntry};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use joinwright_common::durable::{fail_point, is_temporary, staging_path, temporary_paths};
use joinwright_common::files::{list_folder, none_if_missing, parent_folder, read_if_present};
use joinwright_common::{parallel, sha256_hex};
use joinwright_model::bundle::{FILES_DIR, MANIFEST_FILE, Manifest};

use super::journal::Journal;
use crate::output::layout::{ARCHIVES_FOLDER, CLOUD_INIT_FOLDER, INVENTORY_FILE, NODES_FOLDER, PUBLISH_FOLDER};
use crate::state::downloads;
use crate::state::project::Project;
use crate::state::secrets::NODE_CERTIFICATES_FOLDER;

/// The files that a killed render left behind.
#[derive(Default)]
pub struct Leftovers {
    /// In the order in which they are deleted.
    files: Vec<PathBuf>,
    /// All subfolders of the output, innermost first. Those that end up empty are deleted.
    folders: Vec<PathBuf>,
}

impl Leftovers {
    /// Searches the output folder.
    pub fn find_in_output(output_folder: &Path) -> Result<Self> {
        let mut found = Self::default();
        for name in [NODES_FOLDER, ARCHIVES_FOLDER, CLOUD_INIT_FOLDER, PUBLISH_FOLDER] {
            let folder = output_folder.join(name);
            let subfolders = found.search_folder(&folder)?;
            for nested in parallel::map(&subfolders, parallel::thread_count(), |subfolder| {
                Self::find_in_tree(subfolder)
            })? {
                found.append(nested);
            }
            found.folders.push(folder);
        }
        found.add_temporary_files_of(&output_folder.join(INVENTORY_FILE));
        found.add_temporary_files_of(&output_folder.join(".gitignore"));
        Ok(found)
    }

    /// Also searches the secrets folder, and looks for temporary copies of `cluster.lock` and the journal (the file
    /// that keeps a render's report until it has been printed).
    pub fn add_from_project_folder(&mut self, project: &Project, journal: &Journal) -> Result<()> {
        let secrets_folder = &project.secrets_folder;
        self.search_folder(secrets_folder)?;
        self.search_folder(&secrets_folder.join("etcd"))?;
        let certificates_folder = secrets_folder.join(NODE_CERTIFICATES_FOLDER);
        for node in list_folder(&certificates_folder)? {
            self.search_folder(&certificates_folder.join(node))?;
        }
        self.search_folder(&downloads::folder_beside(&project.lock_path))?;
        self.add_temporary_files_of(&project.lock_path);
        self.add_temporary_files_of(journal.path_beside_lock());
        Ok(())
    }

    /// Searches `folder` and all folders below it.
    fn find_in_tree(folder: &Path) -> Result<Self> {
        let mut found = Self::default();
        for subfolder in found.search_folder(folder)? {
            found.append(Self::find_in_tree(&subfolder)?);
        }
        found.folders.push(folder.to_owned());
        Ok(found)
    }

    fn append(&mut self, other: Self) {
        self.files.extend(other.files);
        self.folders.extend(other.folders);
    }

    /// Adds the temporary files that are directly in `folder`. Returns its subfolders, without following symlinks.
    fn search_folder(&mut self, folder: &Path) -> Result<Vec<PathBuf>> {
        let entries = read_folder(folder).with_context(|| format!("cannot list {}", folder.display()))?;
        let staged_manifest = staging_path(&folder.join(MANIFEST_FILE));
        let mut subfolders = Vec::new();
        for entry in entries {
            let path = entry.path();
            if entry.file_type().is_ok_and(|file_type| file_type.is_dir()) {
                subfolders.push(path);
            } else if is_temporary(&path) {
                if path == staged_manifest {
                    self.add_unlisted_bundle_files(&path)?;
                }
                self.files.push(path);
            }
        }
        Ok(subfolders)
    }

    /// Adds the bundle files that the bundle's current manifest, node.json, does not list.
    ///
    /// A render writes a bundle's files first, and then renames the new node.json, `staged_manifest`, into place. If it
    /// is killed in between, only `staged_manifest` lists the new files.
    fn add_unlisted_bundle_files(&mut self, staged_manifest: &Path) -> Result<()> {
        let bundle_folder = parent_folder(staged_manifest);
        let Some(staged) = read_manifest(staged_manifest)? else {
            return Ok(());
        };
        let current = read_manifest(&bundle_folder.join(MANIFEST_FILE))?;
        for file in &staged.files {
            let is_listed = current
                .as_ref()
                .is_some_and(|manifest| manifest.file(file.path.as_str()).is_some());
            let path = bundle_folder.join(FILES_DIR).join(file.path.without_leading_slash());
            if !is_listed && read_if_present(&path)?.is_some_and(|content| sha256_hex(&content) == file.sha256) {
                self.files.push(path);
            }
        }
        Ok(())
    }

    /// Adds the temporary files that an interrupted write of `path` left beside it.
    fn add_temporary_files_of(&mut self, path: &Path) {
        for temporary in temporary_paths(path) {
            if temporary.symlink_metadata().is_ok() {
                self.files.push(temporary);
            }
        }
    }

    /// Whether no file was left behind.
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// Deletes the files, and then the folders that are empty.
    pub fn remove(&self) -> Result<()> {
        for path in &self.files {
            // Crash tests can kill the process here.
            fail_point();
            none_if_missing(fs::remove_file(path)).with_context(|| format!("cannot delete {}", path.display()))?;
        }
        for folder in &self.folders {
            // This fails for a folder that is not empty.
            let _ = fs::remove_dir(folder);
        }
        Ok(())
    }
}

/// Lists a folder. A missing or unreadable folder counts as empty, because no render can have written there.
fn read_folder(folder: &Path) -> io::Result<Vec<DirEntry>> {
    match none_if_missing(folder.read_dir()) {
        Ok(Some(entries)) => entries.collect(),
        Ok(None) => Ok(Vec::new()),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

/// Reads a node.json. Returns `None` if the file is missing or damaged.
fn read_manifest(path: &Path) -> Result<Option<Manifest>> {
    Ok(read_if_present(path)?.and_then(|json| Manifest::parse(&json).ok()))
}
