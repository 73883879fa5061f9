//! The output folder: what it takes to bring it in line with the rendered bundles.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use joinwright_common::diff;
use joinwright_common::durable::Batch;
use joinwright_common::files::{list, read_if_present};
use joinwright_model::bundle::{FILES, File, Kind, MANIFEST, Manifest, Mode};
use joinwright_model::count;
use joinwright_model::names::{ClusterName, NodeName};

use super::artifacts;
use super::artifacts::{ARCHIVES, INVENTORY, PUBLISHED, Parcel, SEED_FILES, SEEDS};
use crate::progress;
use crate::render::Bundle;

pub const NODES: &str = "nodes";

struct Edit {
    path: PathBuf,
    kind: Kind,
    mode: Mode,
    old: Option<Vec<u8>>,
    /// `None` removes the file.
    new: Option<Vec<u8>>,
}

pub struct Update {
    folder: PathBuf,
    cluster: ClusterName,
    edits: Vec<Edit>,
    /// Nodes whose earlier bundle, found here, said something else.
    pub outdated: Vec<NodeName>,
    pub removed: Vec<NodeName>,
    pub notes: Vec<String>,
    /// A bundle whose keys would be written over, and by what. It may be their last copy.
    loss: Option<(PathBuf, &'static str)>,
}

impl Update {
    pub fn new(folder: PathBuf, cluster: ClusterName) -> Self {
        Self {
            folder,
            cluster,
            edits: Vec::new(),
            outdated: Vec::new(),
            removed: Vec::new(),
            notes: Vec::new(),
            loss: None,
        }
    }

    fn node_folder(&self, node: &NodeName) -> PathBuf {
        self.folder.join(NODES).join(node.as_str())
    }

    /// The manifest alone says which files in a node's folder are ours.
    fn old_manifest(&self, node: &NodeName) -> Result<Option<Manifest>> {
        let folder = self.node_folder(node);
        match read_if_present(&folder.join(MANIFEST))?.and_then(|json| Manifest::parse(&json).ok()) {
            Some(old) if old.plan.cluster != self.cluster => {
                bail!(
                    "{} is a bundle of cluster {}. Choose another --output-dir.",
                    folder.display(),
                    old.plan.cluster
                )
            }
            // A bundle under another name is the user's copy.
            old => Ok(old.filter(|old| old.plan.node.name == *node)),
        }
    }

    fn set(&mut self, path: PathBuf, kind: Kind, mode: Mode, new: Option<&[u8]>) -> Result<()> {
        let old = read_if_present(&path)?;
        let too_open = || {
            path.metadata()
                .is_ok_and(|metadata| metadata.permissions().mode() & 0o777 & !mode.0 != 0)
        };
        if old.as_deref() != new || too_open() {
            self.edits.push(Edit {
                path,
                kind,
                mode,
                old,
                new: new.map(<[u8]>::to_vec),
            });
        }
        Ok(())
    }

    fn set_file(&mut self, node: &NodeName, file: &File, content: Option<&[u8]>) -> Result<()> {
        self.set(
            self.node_folder(node).join(FILES).join(file.path.relative()),
            file.kind,
            file.mode,
            content,
        )
    }

    pub fn put_parcels(&mut self, parcels: impl IntoIterator<Item = Parcel>) -> Result<()> {
        for Parcel { path, mode, content } in parcels {
            let path = self.folder.join(path);
            // An empty one is what a power cut leaves.
            if read_if_present(&path)?.is_none_or(|old| old.is_empty() || artifacts::is_ours(&old)) {
                self.set(
                    path,
                    if mode == Mode::PRIVATE { Kind::Key } else { Kind::Config },
                    mode,
                    content.as_deref(),
                )?;
            } else if content.is_some() {
                bail!(
                    "{} was not written by joinwright. Move it, or choose another --output-dir.",
                    path.display()
                );
            }
        }
        Ok(())
    }

    /// What was published for the node before goes.
    pub fn put_parcels_of(&mut self, node: &NodeName, mut parcels: Vec<Parcel>) -> Result<()> {
        let folder = format!("{PUBLISHED}/{node}");
        for name in list(&self.folder.join(&folder))? {
            let path = format!("{folder}/{}", name.display());
            if path.ends_with(".tar.gz") && parcels.iter().all(|parcel| parcel.path != path) {
                parcels.push(Parcel {
                    path,
                    mode: Mode::PRIVATE,
                    content: None,
                });
            }
        }
        self.put_parcels(parcels)
    }

    pub fn put(&mut self, bundle @ Bundle { manifest, contents }: &Bundle) -> Result<()> {
        let node = &manifest.plan.node.name;
        if let Some(old) = self.old_manifest(node)? {
            if !old.placeholders
                && (manifest.placeholders || old.plan.kubernetes.ca_hash != manifest.plan.kubernetes.ca_hash)
            {
                self.loss = Some((
                    self.node_folder(node),
                    if manifest.placeholders {
                        "placeholders"
                    } else {
                        "another CA's"
                    },
                ));
            }
            if old.placeholders == manifest.placeholders && (&old.plan, &old.files) != (&manifest.plan, &manifest.files)
            {
                self.outdated.push(node.clone());
            }
            for file in old
                .files
                .iter()
                .filter(|file| manifest.file(file.path.as_str()).is_none())
            {
                self.set_file(node, file, None)?;
            }
        }
        for (file, content) in manifest.files.iter().zip(contents) {
            self.set_file(node, file, Some(content))?;
        }
        // Last, so that a bundle whose writing was cut off fails its own checksums.
        let json = bundle.manifest_json()?;
        self.set(
            self.node_folder(node).join(MANIFEST),
            Kind::Config,
            Mode::PUBLIC,
            Some(json.as_bytes()),
        )
    }

    /// Looks at the bundles of nodes that the cluster does not have, and removes them if told to.
    pub fn visit_others(&mut self, exists: impl Fn(&NodeName) -> bool, remove: bool) -> Result<()> {
        let names = list(&self.folder.join(NODES))?
            .into_iter()
            .filter_map(|name| name.to_str()?.parse().ok());
        for node in names.filter(|node| !exists(node)) {
            let folder = self.node_folder(&node);
            if read_if_present(&folder.join(MANIFEST))?.is_some_and(|json| Manifest::parse(&json).is_err()) {
                let folder = folder.display();
                self.notes.push(format!(
                    "{folder} is no node's, and its {MANIFEST} is damaged. Remove it: it may hold keys."
                ));
            }
            let Some(old) = self.old_manifest(&node)?.filter(|_| remove) else {
                continue;
            };
            for file in &old.files {
                self.set_file(&node, file, None)?;
            }
            self.put_parcels_of(&node, artifacts::of_removed(&node))?;
            // Last, so that after an interruption the next render still finds the rest.
            self.set(self.node_folder(&node).join(MANIFEST), Kind::Config, Mode::PUBLIC, None)?;
            self.removed.push(node);
        }
        Ok(())
    }

    pub fn refuse_loss(&self) -> Result<()> {
        let Some((folder, others)) = &self.loss else {
            return Ok(());
        };
        bail!(
            "{} holds keys that would be replaced by {others}. Choose another --output-dir, or remove the bundles first.",
            folder.display()
        )
    }

    pub fn is_empty(&self) -> bool {
        self.edits.is_empty()
    }

    pub fn diff(&self) -> String {
        let is_copy = |edit: &&Edit| {
            [ARCHIVES, SEEDS, PUBLISHED]
                .iter()
                .any(|name| edit.path.starts_with(self.folder.join(name)))
        };
        let (copies, others): (Vec<_>, Vec<_>) = self.edits.iter().partition(is_copy);
        let hidden = format!(
            "Archives and seeds: {} would change (contents hidden)\n",
            count(copies.len(), "file")
        );
        others
            .iter()
            .map(|edit| edit.diff(&self.folder))
            .chain((!copies.is_empty()).then_some(hidden))
            .collect()
    }

    /// In a folder that holds other things too, hiding everything from git would hide those.
    fn hide_from_git(&self, batch: &mut Batch) -> Result<()> {
        if read_if_present(&self.folder.join(".gitignore"))?.is_some_and(|rules| rules == b"*\n") {
            return Ok(());
        }
        if list(&self.folder)?
            .iter()
            .all(|name| name == NODES || name == INVENTORY)
        {
            return batch.write(&self.folder.join(".gitignore"), b"*\n", Mode::PUBLIC);
        }
        let of_seeds = SEED_FILES.map(|name| format!("/*/{name}\n")).concat();
        for (folder, rules) in [
            (NODES, "*\n"),
            (ARCHIVES, "/*.tar.gz\n"),
            (SEEDS, &of_seeds),
            (PUBLISHED, "/*/*.tar.gz\n"),
        ] {
            let (folder, ignore) = (self.folder.join(folder), self.folder.join(folder).join(".gitignore"));
            let old = read_if_present(&ignore)?.unwrap_or_default();
            let is_used = self.edits.iter().any(|edit| edit.path.starts_with(&folder));
            if is_used && !String::from_utf8_lossy(&old).contains(rules) {
                let end: &[u8] = if old.last().is_some_and(|last| *last != b'\n') {
                    b"\n"
                } else {
                    b""
                };
                batch.write(&ignore, &[&old, end, rules.as_bytes()].concat(), Mode::PUBLIC)?;
            }
        }
        Ok(())
    }

    pub fn stage(&self, batch: &mut Batch) -> Result<()> {
        self.hide_from_git(batch)?;
        for portion in progress::in_portions("files", self.edits.iter()) {
            for alike in portion.chunk_by(|one, next| one.new.is_some() == next.new.is_some()) {
                alike
                    .iter()
                    .filter(|edit| edit.new.is_none())
                    .for_each(|edit| batch.remove(&edit.path));
                let files = alike
                    .iter()
                    .filter_map(|edit| Some((edit.path.as_path(), edit.new.as_deref()?, edit.mode)));
                batch.write_all(&Vec::from_iter(files))?;
            }
        }
        Ok(())
    }

    /// Removes the folders that removed files left empty.
    pub fn prune(&self) {
        let tops = [self.folder.join(NODES), self.folder.clone()];
        for edit in self.edits.iter().filter(|edit| edit.new.is_none()) {
            let mut folders = edit
                .path
                .ancestors()
                .skip(1)
                .take_while(|folder| !tops.iter().any(|top| top == folder));
            let _ = folders.try_for_each(fs::remove_dir);
        }
    }
}

impl Edit {
    fn diff(&self, folder: &Path) -> String {
        let label = self
            .path
            .strip_prefix(folder)
            .unwrap_or(&self.path)
            .display()
            .to_string();
        if self.old == self.new {
            return format!("{label}: its mode goes back to {}\n", self.mode);
        }
        if !self.path.ends_with(MANIFEST) {
            return diff::unified(&label, self.kind, self.old.as_deref(), self.new.as_deref());
        }
        // The checksums and the generation only repeat what the other files' diffs say.
        let plan = |json: &Option<Vec<u8>>| {
            Some(serde_json::to_string_pretty(&Manifest::parse(json.as_ref()?).ok()?.plan).ok()? + "\n")
        };
        match (plan(&self.old), plan(&self.new)) {
            (old, new) if old == new => String::new(),
            (old, new) => diff::unified(
                &label,
                self.kind,
                old.as_ref().map(String::as_bytes),
                new.as_ref().map(String::as_bytes),
            ),
        }
    }
}
