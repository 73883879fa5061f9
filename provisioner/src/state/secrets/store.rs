//! Reads and writes the secrets folder.
//!
//! Changes stay in memory until `add_to_batch` is called, so that they are written together with `cluster.lock` and the
//! rendered files.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use joinwright_common::durable::{Batch, set_mode, staging_path, sync_parent_folder};
use joinwright_common::exit::bad_input;
use joinwright_common::files::{list_folder, read_if_present};
use joinwright_model::bundle::FileMode;
use joinwright_model::names::ClusterName;
use serde::{Deserialize, Serialize};

/// The version of the folder's format.
const FORMAT: u32 = 1;
const METADATA_FILE: &str = "secrets.json";
const GROUP_AND_OTHER_BITS: u32 = 0o077;

/// The contents of secrets.json, which says which cluster the folder belongs to.
#[derive(Serialize, Deserialize)]
struct FolderMetadata {
    format: u32,
    cluster: String,
}

/// The secrets folder. Its methods name a file by its path within the folder.
pub struct SecretStore {
    folder: PathBuf,
    /// The new content of each file that has yet to be written. `None` removes the file.
    pending_changes: BTreeMap<PathBuf, Option<Vec<u8>>>,
    /// The files that were read. `tighten_permissions` touches no other files.
    files_read: Vec<PathBuf>,
    /// The files whose content was taken from the temporary file of an interrupted render.
    recovered_files: Vec<PathBuf>,
}

impl SecretStore {
    /// Opens the folder, which need not exist yet. Fails if it belongs to another cluster.
    pub fn open(folder: &Path, cluster: &ClusterName) -> Result<Self> {
        let mut store = Self {
            folder: folder.to_owned(),
            pending_changes: BTreeMap::new(),
            files_read: Vec::new(),
            recovered_files: Vec::new(),
        };
        if let Some(json) = store.read(METADATA_FILE)? {
            store.check_metadata(&json, cluster)?;
        } else {
            let metadata = FolderMetadata {
                format: FORMAT,
                cluster: cluster.to_string(),
            };
            store.write(METADATA_FILE, serde_json::to_string(&metadata)? + "\n");
        }
        if store.read(".gitignore")?.is_none() {
            store.write(".gitignore", "*\n");
        }
        Ok(store)
    }

    fn check_metadata(&self, json: &[u8], cluster: &ClusterName) -> Result<()> {
        let metadata: FolderMetadata = serde_json::from_slice(json)
            .map_err(|error| self.file_error(METADATA_FILE, format!("it is damaged: {error}")))?;
        if metadata.format != FORMAT {
            let problem = format!("format {} needs a later joinwright", metadata.format);
            return Err(self.file_error(METADATA_FILE, problem));
        }
        if metadata.cluster != cluster.as_str() {
            bail!(
                "{} holds the secrets of cluster {}, not {cluster}. Name another folder with --secrets.",
                self.folder.display(),
                metadata.cluster
            );
        }
        Ok(())
    }

    /// The full path of a file.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// Builds the error for a file that cannot be used.
    pub fn file_error(&self, name: &str, problem: impl Display) -> anyhow::Error {
        bad_input(format!("cannot use {}: {problem:#}", self.path(name).display()))
    }

    /// Reads a file from disk. Returns `None` if it does not exist.
    pub fn read(&mut self, name: &str) -> Result<Option<Vec<u8>>> {
        let path = self.path(name);
        let content = read_if_present(&path)?;
        if content.is_some() {
            self.files_read.push(path);
        }
        Ok(content)
    }

    /// Recovers a file that an interrupted render wrote under its temporary name, but never renamed. Returns `None` if
    /// there is no such file, or if `is_valid` rejects its content.
    pub fn recover_interrupted_write(
        &mut self,
        name: &str,
        is_valid: impl Fn(&[u8]) -> bool,
    ) -> Result<Option<Vec<u8>>> {
        let path = self.path(name);
        let staged = read_if_present(&staging_path(&path))?.filter(|content| is_valid(content));
        if staged.is_some() {
            self.recovered_files.push(path);
        }
        Ok(staged)
    }

    /// Gives the recovered files their final names. They are renamed instead of written again, because a write first
    /// deletes the temporary file, which is their only copy.
    pub fn rename_recovered_files(&self) -> Result<()> {
        for path in &self.recovered_files {
            fs::rename(staging_path(path), path)
                .and_then(|()| sync_parent_folder(path))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }

    /// Lists the names in a subfolder on disk.
    pub fn list(&self, subfolder: &str) -> Result<Vec<String>> {
        let names = list_folder(&self.path(subfolder))?;
        Ok(names.into_iter().filter_map(|name| name.into_string().ok()).collect())
    }

    /// Queues a file to be written.
    pub fn write(&mut self, name: &str, content: impl Into<Vec<u8>>) {
        self.pending_changes.insert(self.path(name), Some(content.into()));
    }

    /// Queues a file to be removed, if it exists.
    pub fn remove(&mut self, name: &str) {
        let path = self.path(name);
        if path.is_file() {
            self.pending_changes.insert(path, None);
        }
    }

    /// Whether no render has used this folder yet.
    pub fn is_new(&self) -> bool {
        self.pending_changes.contains_key(&self.path(METADATA_FILE))
    }

    /// Whether any file is queued to be written or removed.
    pub fn has_changes(&self) -> bool {
        !self.pending_changes.is_empty()
    }

    /// Adds the queued changes to `batch`, so that they are durable before anything that is added later.
    pub fn add_to_batch(&self, batch: &mut Batch) -> Result<()> {
        let mut writes = Vec::new();
        let mut removals = Vec::new();
        for (path, content) in &self.pending_changes {
            match content {
                Some(content) => writes.push((path.as_path(), content.as_slice(), FileMode::PRIVATE)),
                None => removals.push(path),
            }
        }
        batch.write_all(&writes)?;
        for path in removals {
            batch.remove(path);
        }
        batch.add_sync_barrier();
        Ok(())
    }

    /// Makes the files that were read, and their folders, private. Copying or unpacking may have left them readable.
    pub fn tighten_permissions(&self) -> Result<()> {
        let mut paths = BTreeSet::from([self.folder.as_path()]);
        for file in &self.files_read {
            paths.extend(file.ancestors().take_while(|path| path.starts_with(&self.folder)));
        }
        for path in paths {
            let Ok(metadata) = path.symlink_metadata() else {
                continue;
            };
            let is_private = metadata.permissions().mode() & GROUP_AND_OTHER_BITS == 0;
            // A symlink is left alone, because its target may be a CA that other programs use.
            if is_private || metadata.is_symlink() {
                continue;
            }
            let mode = if metadata.is_dir() {
                FileMode::PRIVATE_FOLDER
            } else {
                FileMode::PRIVATE
            };
            set_mode(path, mode).with_context(|| format!("cannot make {} private", path.display()))?;
        }
        Ok(())
    }
}
