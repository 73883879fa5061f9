//! The secrets folder. Changes are held back until they are staged with everything else.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use joinwright_common::durable::{Batch, set_mode, staging_path, sync_folder_of};
use joinwright_common::exit::bad_input;
use joinwright_common::files::{list, read_if_present};
use joinwright_model::bundle::Mode;
use joinwright_model::names::ClusterName;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;
const MARKER: &str = "secrets.json";

#[derive(Serialize, Deserialize)]
struct Marker {
    format: u32,
    cluster: String,
}

pub struct Store {
    folder: PathBuf,
    /// `None` removes the file.
    changes: BTreeMap<PathBuf, Option<Vec<u8>>>,
    /// The files that were read, whose modes are ours to keep.
    in_use: Vec<PathBuf>,
    /// Files that an interrupted render staged, and that we go on with.
    recovered: Vec<PathBuf>,
}

impl Store {
    pub fn open(folder: &Path, cluster: &ClusterName) -> Result<Self> {
        let mut store = Self {
            folder: folder.to_owned(),
            changes: BTreeMap::new(),
            in_use: Vec::new(),
            recovered: Vec::new(),
        };
        match store.read(MARKER)?.map(|json| serde_json::from_slice(&json)) {
            None => {
                let marker = Marker {
                    format: FORMAT,
                    cluster: cluster.to_string(),
                };
                store.write(MARKER, serde_json::to_string(&marker)? + "\n");
            }
            Some(Ok(Marker {
                format: FORMAT,
                cluster: owner,
            })) if owner == cluster.as_str() => {}
            Some(Ok(Marker {
                format: FORMAT,
                cluster: owner,
            })) => {
                bail!(
                    "{} holds the secrets of cluster {owner}, not {cluster}. Name another with --secrets.",
                    folder.display()
                )
            }
            Some(Ok(Marker { format, .. })) => {
                return Err(store.bad(MARKER, format!("format {format} needs a later joinwright")));
            }
            Some(Err(error)) => return Err(store.bad(MARKER, format!("it is damaged: {error}"))),
        }
        if store.read(".gitignore")?.is_none() {
            store.write(".gitignore", "*\n");
        }
        Ok(store)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn bad(&self, name: &str, problem: impl std::fmt::Display) -> anyhow::Error {
        bad_input(format!("cannot use {}: {problem:#}", self.path(name).display()))
    }

    pub fn read(&mut self, name: &str) -> Result<Option<Vec<u8>>> {
        let path = self.path(name);
        let content = read_if_present(&path)?;
        self.in_use.extend(content.is_some().then_some(path));
        Ok(content)
    }

    /// The content that an interrupted render staged for this file, if it `fits`.
    pub fn recover(&mut self, name: &str, fits: impl Fn(&[u8]) -> bool) -> Result<Option<Vec<u8>>> {
        let path = self.path(name);
        let staged = read_if_present(&staging_path(&path))?.filter(|content| fits(content));
        if staged.is_some() {
            self.recovered.push(path);
        }
        Ok(staged)
    }

    /// Renames the recovered files. Staging them again would delete their only copy first.
    pub fn put_recovered_in_place(&self) -> Result<()> {
        for path in &self.recovered {
            let renamed = fs::rename(staging_path(path), path).and_then(|()| sync_folder_of(path));
            renamed.with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }

    pub fn list(&self, name: &str) -> Result<Vec<String>> {
        Ok(list(&self.path(name))?
            .into_iter()
            .filter_map(|name| name.into_string().ok())
            .collect())
    }

    pub fn write(&mut self, name: &str, content: impl Into<Vec<u8>>) {
        self.changes.insert(self.path(name), Some(content.into()));
    }

    pub fn remove(&mut self, name: &str) {
        if self.path(name).is_file() {
            self.changes.insert(self.path(name), None);
        }
    }

    /// Whether no render has used this folder yet.
    pub fn is_new(&self) -> bool {
        self.changes.contains_key(&self.path(MARKER))
    }

    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    pub fn stage(&self, batch: &mut Batch) -> Result<()> {
        let written = self
            .changes
            .iter()
            .filter_map(|(path, new)| Some((path.as_path(), new.as_deref()?, Mode::PRIVATE)));
        batch.write_all(&Vec::from_iter(written))?;
        self.changes
            .iter()
            .filter(|(_, new)| new.is_none())
            .for_each(|(path, _)| batch.remove(path));
        batch.barrier();
        Ok(())
    }

    /// Closes to other users what a copy or an unpacked archive left open.
    pub fn restrict(&self) -> Result<()> {
        let within = self
            .in_use
            .iter()
            .flat_map(|file| file.ancestors().take_while(|path| path.starts_with(&self.folder)));
        for path in within
            .chain([self.folder.as_path()])
            .collect::<std::collections::BTreeSet<_>>()
        {
            // Not through a link: its target may be a CA that other programs use.
            let Ok(metadata) = path.symlink_metadata() else {
                continue;
            };
            if !metadata.is_symlink() && metadata.permissions().mode() & 0o077 != 0 {
                let mode = if metadata.is_dir() {
                    Mode::PRIVATE_FOLDER
                } else {
                    Mode::PRIVATE
                };
                set_mode(path, mode).with_context(|| format!("cannot make {} private", path.display()))?;
            }
        }
        Ok(())
    }
}
