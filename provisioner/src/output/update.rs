//! Compares the output folder with what was rendered, and writes the files that differ.
//!
//! Each node has a bundle there: the files for its host, and a manifest (node.json) that lists them. The other files,
//! such as archives and cloud-init seeds, are called artifacts.
//!
//! Files that joinwright did not write are never replaced or removed.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use joinwright_common::durable::Batch;
use joinwright_common::files::{list_folder, read_if_present};
use joinwright_model::bundle::{FILES_DIR, FileKind, FileMode, MANIFEST_FILE, Manifest, ManifestEntry};
use joinwright_model::names::{ClusterName, NodeName};
use joinwright_model::pluralise;

use super::artifacts::{self, Artifact};
use super::file_change::FileChange;
use super::gitignore;
use super::layout::{ARCHIVES_FOLDER, CLOUD_INIT_FOLDER, NODES_FOLDER, PUBLISH_FOLDER};
use crate::config::Cluster;
use crate::progress;
use crate::render::Bundle;

/// As the new content of a file, this removes the file.
const REMOVED: Option<&[u8]> = None;

/// The changes that bring the output folder in line with a render. Nothing is written before
/// [`Self::add_to_batch`].
pub struct OutputUpdate {
    folder: PathBuf,
    cluster_name: ClusterName,
    /// The changes, in the order in which they must be made.
    changes: Vec<FileChange>,
    /// The nodes whose bundle in the output folder differs from the new one.
    pub outdated_nodes: Vec<NodeName>,
    /// The nodes whose bundle is removed, because the cluster file no longer has them.
    pub removed_nodes: Vec<NodeName>,
    pub notes: Vec<String>,
    key_loss: Option<KeyLoss>,
}

/// A bundle whose keys would be overwritten. The bundle may hold the only copy of those keys.
struct KeyLoss {
    bundle_folder: PathBuf,
    /// What would replace the keys, for the message.
    replacement: &'static str,
}

impl OutputUpdate {
    /// Starts an update of `folder` that has no changes yet.
    pub fn new(folder: PathBuf, cluster_name: ClusterName) -> Self {
        Self {
            folder,
            cluster_name,
            changes: Vec::new(),
            outdated_nodes: Vec::new(),
            removed_nodes: Vec::new(),
            notes: Vec::new(),
            key_loss: None,
        }
    }

    /// Adds the changes of another update of the same folder, to be made after those that this one has.
    pub fn append(&mut self, other: Self) {
        self.changes.extend(other.changes);
        self.outdated_nodes.extend(other.outdated_nodes);
        self.removed_nodes.extend(other.removed_nodes);
        self.notes.extend(other.notes);
        self.key_loss = other.key_loss.or(self.key_loss.take());
    }

    /// Looks for the bundles of nodes that are not in the cluster file, and removes them if `remove` is set.
    ///
    /// Adds a note for a bundle with a damaged node.json, and fails on a bundle of another cluster.
    pub fn check_obsolete_bundles(&mut self, cluster: &Cluster, remove: bool) -> Result<()> {
        for name in list_folder(&self.folder.join(NODES_FOLDER))? {
            let Some(node) = name.to_str().and_then(|name| name.parse().ok()) else {
                continue;
            };
            if cluster.has_bundle(&node) {
                continue;
            }
            let folder = self.bundle_folder(&node);
            if read_if_present(&folder.join(MANIFEST_FILE))?.is_some_and(|json| Manifest::parse(&json).is_err()) {
                self.notes.push(format!(
                    "{} belongs to no node of the cluster file, and its {MANIFEST_FILE} is damaged. Remove the folder \
                     yourself: it may hold keys.",
                    folder.display()
                ));
            }
            if let Some(manifest) = self.read_old_manifest(&node)?
                && remove
            {
                self.remove_bundle(node, &manifest)?;
            }
        }
        Ok(())
    }

    fn remove_bundle(&mut self, node: NodeName, manifest: &Manifest) -> Result<()> {
        for file in &manifest.files {
            self.set_bundle_file(&node, file, REMOVED)?;
        }
        self.add_node_artifacts(&node, artifacts::removals_for(&node))?;
        // node.json goes last, so that after an interruption the next render still finds the other files.
        self.set_manifest(&node, REMOVED)?;
        self.removed_nodes.push(node);
        Ok(())
    }

    /// Adds the changes that replace the node's old bundle with `bundle`.
    pub fn add_bundle(&mut self, bundle: &Bundle) -> Result<()> {
        let node = bundle.node_name();
        let new = &bundle.manifest;
        let mut old_secret_paths = Vec::new();
        if let Some(old) = self.read_old_manifest(node)? {
            if let Some(replacement) = describe_key_replacement(&old, new) {
                self.key_loss = Some(KeyLoss {
                    bundle_folder: self.bundle_folder(node),
                    replacement,
                });
            }
            // Real secrets always differ from the placeholders of `--no-secrets`, so compare only like with like.
            if old.placeholders == new.placeholders && (old.plan != new.plan || old.files != new.files) {
                self.outdated_nodes.push(node.clone());
            }
            for file in &old.files {
                if new.file(file.path.as_str()).is_none() {
                    self.set_bundle_file(node, file, REMOVED)?;
                } else if file.kind == FileKind::CustomSecret {
                    old_secret_paths.push(file.path.clone());
                }
            }
        }

        for (file, content) in bundle.files() {
            let mut file = file.clone();
            // A diff shows the old content too.
            if old_secret_paths.contains(&file.path) {
                file.kind = FileKind::CustomSecret;
            }
            self.set_bundle_file(node, &file, Some(content))?;
        }
        // node.json comes last, so that a bundle that was only partly written fails its own checksums.
        self.set_manifest(node, Some(bundle.manifest_json()?.as_bytes()))
    }

    /// Adds a node's archive and cloud-init seed. Removes its outdated archives from the `publish` folder, which the
    /// user serves for hosts to download from.
    pub fn add_node_artifacts(&mut self, node: &NodeName, mut artifacts: Vec<Artifact>) -> Result<()> {
        let publish_folder = format!("{PUBLISH_FOLDER}/{node}");
        for name in list_folder(&self.folder.join(&publish_folder))? {
            let path = format!("{publish_folder}/{}", name.display());
            if path.ends_with(".tar.gz") && artifacts.iter().all(|artifact| artifact.path != path) {
                // An artifact without content is removed.
                artifacts.push(Artifact::private(path, None));
            }
        }
        for artifact in artifacts {
            self.add_artifact(artifact)?;
        }
        Ok(())
    }

    /// Adds one artifact. Fails if it would replace a file that joinwright did not write.
    pub fn add_artifact(&mut self, artifact: Artifact) -> Result<()> {
        let path = self.folder.join(artifact.path);
        // An empty file may be replaced, because a power cut can leave one of joinwright's own files empty.
        let old = read_if_present(&path)?;
        let may_replace = old == artifact.content
            || old
                .as_ref()
                .is_none_or(|old| old.is_empty() || artifacts::was_written_by_joinwright(old));
        if may_replace {
            // A private artifact holds keys, so a diff must not show it.
            let kind = if artifact.mode == FileMode::PRIVATE {
                FileKind::Key
            } else {
                FileKind::Config
            };
            self.add_if_needed(FileChange {
                path,
                kind,
                mode: artifact.mode,
                old,
                new: artifact.content,
            });
            return Ok(());
        }
        if artifact.content.is_some() {
            bail!(
                "{} was not written by joinwright. Move it, or choose another --output-dir.",
                path.display()
            );
        }
        Ok(())
    }

    /// Whether the update creates or replaces the file at `path`.
    pub fn writes(&self, path: &Path) -> bool {
        self.changes
            .iter()
            .any(|change| change.path == path && change.new.is_some())
    }

    /// The output folder.
    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    /// The files that change.
    pub(super) fn changes(&self) -> &[FileChange] {
        &self.changes
    }

    /// The folder of a node's bundle.
    pub(super) fn bundle_folder(&self, node: &NodeName) -> PathBuf {
        self.folder.join(NODES_FOLDER).join(node.as_str())
    }

    /// Reads the node.json of an earlier render. Only the files that it lists count as joinwright's.
    fn read_old_manifest(&self, node: &NodeName) -> Result<Option<Manifest>> {
        let folder = self.bundle_folder(node);
        let Some(manifest) = read_if_present(&folder.join(MANIFEST_FILE))?.and_then(|json| Manifest::parse(&json).ok())
        else {
            return Ok(None);
        };
        if manifest.plan.cluster != self.cluster_name {
            bail!(
                "{} is a bundle of cluster {}. Choose another --output-dir.",
                folder.display(),
                manifest.plan.cluster
            );
        }
        // If the folder is not named after the bundle's node, it is a copy that the user made.
        if manifest.plan.node.name != *node {
            return Ok(None);
        }
        Ok(Some(manifest))
    }

    fn set_manifest(&mut self, node: &NodeName, content: Option<&[u8]>) -> Result<()> {
        let path = self.bundle_folder(node).join(MANIFEST_FILE);
        self.set_file(path, FileKind::Config, FileMode::PUBLIC, content)
    }

    fn set_bundle_file(&mut self, node: &NodeName, file: &ManifestEntry, content: Option<&[u8]>) -> Result<()> {
        let path = self
            .bundle_folder(node)
            .join(FILES_DIR)
            .join(file.path.without_leading_slash());
        self.set_file(path, file.kind, file.mode, content)
    }

    /// Gives a file new content. `None` removes the file.
    fn set_file(&mut self, path: PathBuf, kind: FileKind, mode: FileMode, content: Option<&[u8]>) -> Result<()> {
        self.add_if_needed(FileChange {
            old: read_if_present(&path)?,
            new: content.map(<[u8]>::to_vec),
            path,
            kind,
            mode,
        });
        Ok(())
    }

    /// Records the change if the file on disk has other content, or wider permissions.
    fn add_if_needed(&mut self, change: FileChange) {
        if change.old != change.new || has_wider_permissions(&change.path, change.mode) {
            self.changes.push(change);
        }
    }

    /// Fails if the update would overwrite real keys with placeholders, or with the keys of another CA.
    pub fn check_no_keys_are_lost(&self) -> Result<()> {
        if let Some(loss) = &self.key_loss {
            bail!(
                "{} holds keys that would be replaced by {}. Choose another --output-dir, or remove the bundles first.",
                loss.bundle_folder.display(),
                loss.replacement
            );
        }
        Ok(())
    }

    /// Whether the output folder is up to date already.
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    /// Formats the changes as unified diffs. Archives and seeds repeat the bundles, so they are only counted.
    pub fn diff(&self) -> String {
        let hidden_folders = [ARCHIVES_FOLDER, CLOUD_INIT_FOLDER, PUBLISH_FOLDER].map(|name| self.folder.join(name));
        let mut text = String::new();
        let mut hidden_files = 0;
        for change in &self.changes {
            if hidden_folders.iter().any(|folder| change.path.starts_with(folder)) {
                hidden_files += 1;
            } else {
                text += &change.diff(&self.folder);
            }
        }
        if hidden_files > 0 {
            let files = pluralise(hidden_files, "file");
            text += &format!("Archives and seeds: {files} would change (contents hidden)\n");
        }
        text
    }

    /// Adds the changes to `batch`, in their order.
    pub fn add_to_batch(&self, batch: &mut Batch) -> Result<()> {
        gitignore::add_to_batch(&self.folder, &self.changes, batch)?;
        for chunk in progress::track_chunks("files", self.changes.iter()) {
            // Consecutive writes are added together, which lets them run in parallel.
            for writes_or_removals in chunk.chunk_by(|a, b| a.new.is_some() == b.new.is_some()) {
                let mut writes = Vec::new();
                for change in writes_or_removals {
                    match &change.new {
                        Some(content) => writes.push((change.path.as_path(), content.as_slice(), change.mode)),
                        None => batch.remove(&change.path),
                    }
                }
                batch.write_all(&writes)?;
            }
        }
        Ok(())
    }

    /// Removes the folders that the removed files have left empty. Call this after the batch is committed.
    pub fn remove_empty_folders(&self) {
        let nodes_folder = self.folder.join(NODES_FOLDER);
        for removal in self.changes.iter().filter(|change| change.new.is_none()) {
            for folder in removal.path.ancestors().skip(1) {
                // Removing fails at the first folder that is not empty.
                if folder == nodes_folder || folder == self.folder || fs::remove_dir(folder).is_err() {
                    break;
                }
            }
        }
    }
}

/// Describes what would replace the real keys in `old`, for an error message. Returns `None` if no key is lost: `old`
/// has only placeholders (from `--no-secrets`), or `new` has real keys from the same CA.
fn describe_key_replacement(old: &Manifest, new: &Manifest) -> Option<&'static str> {
    if old.placeholders {
        None
    } else if new.placeholders {
        Some("placeholders")
    } else if old.plan.kubernetes.ca_hash != new.plan.kubernetes.ca_hash {
        Some("another CA's keys")
    } else {
        None
    }
}

/// Whether the file exists and has a permission bit that `mode` lacks.
fn has_wider_permissions(path: &Path, mode: FileMode) -> bool {
    path.metadata()
        .is_ok_and(|metadata| metadata.permissions().mode() & 0o777 & !mode.0 != 0)
}
