//! Holds a node's bundle in memory: the files for its host, and the manifest (node.json) that lists them and holds the
//! node's settings.

use anyhow::Result;
use joinwright_common::sha256_hex;
use joinwright_model::bundle::{self, FileKind, FileMode, Manifest, ManifestEntry, Owner};
use joinwright_model::names::NodeName;
use joinwright_model::paths::{ENROLMENT_CERT, ENROLMENT_KEY, HostPath};
use joinwright_model::plan::Plan;

/// Everything that is rendered for one node.
pub struct Bundle {
    /// The contents of node.json.
    pub manifest: Manifest,
    /// The content of each file, in the order of `manifest.files`.
    contents: Vec<Vec<u8>>,
}

impl Bundle {
    /// The name of the node that the bundle is for.
    pub fn node_name(&self) -> &NodeName {
        &self.manifest.plan.node.name
    }

    /// Yields each file's entry in node.json, with its content.
    pub fn files(&self) -> impl Iterator<Item = (&ManifestEntry, &[u8])> {
        self.manifest.files.iter().zip(self.contents.iter().map(Vec::as_slice))
    }

    /// The text of node.json.
    pub fn manifest_json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(&self.manifest)? + "\n")
    }

    /// The hash of the bundle's settings and files, which `cluster.lock` records. It leaves out the generation, the
    /// version number that rises whenever this hash changes.
    pub fn digest(&self) -> Result<String> {
        manifest_digest(&self.manifest)
    }
}

/// The digest of the bundle that has this node.json.
pub fn manifest_digest(manifest: &Manifest) -> Result<String> {
    // A pool's credential is never installed, so a new one does not make the pool's nodes outdated.
    let is_installed = |file: &&ManifestEntry| ![ENROLMENT_CERT, ENROLMENT_KEY].contains(&file.path.as_str());
    let files: Vec<_> = manifest.files.iter().filter(is_installed).collect();
    let json = serde_json::to_vec(&(&manifest.plan, files))?;
    Ok(sha256_hex(&json))
}

/// The files of one bundle, each with its content.
#[derive(Default)]
pub struct BundleFiles(Vec<(ManifestEntry, Vec<u8>)>);

impl BundleFiles {
    /// Adds a file that is installed at `path` on the host.
    pub fn add(
        &mut self,
        path: &str,
        kind: FileKind,
        mode: FileMode,
        owner: Owner,
        content: impl Into<Vec<u8>>,
    ) -> Result<()> {
        let content = content.into();
        let file = ManifestEntry {
            path: path.parse()?,
            mode,
            owner,
            sha256: sha256_hex(&content),
            kind,
        };
        self.0.push((file, content));
        Ok(())
    }

    /// Adds a file that root owns and everyone may read.
    pub fn add_public(&mut self, path: &str, kind: FileKind, content: impl Into<Vec<u8>>) -> Result<()> {
        self.add(path, kind, FileMode::PUBLIC, Owner::Root, content)
    }

    /// Adds a file that only root may read.
    pub fn add_private(&mut self, path: &str, kind: FileKind, content: impl Into<Vec<u8>>) -> Result<()> {
        self.add(path, kind, FileMode::PRIVATE, Owner::Root, content)
    }

    /// Adds a config file that everyone may read.
    pub fn add_config(&mut self, path: &str, content: String) -> Result<()> {
        self.add_public(path, FileKind::Config, content)
    }

    /// Adds a config file that only root may read, because it may hold the bootstrap token, or secrets from the cluster
    /// file.
    pub fn add_private_config(&mut self, path: &str, content: String) -> Result<()> {
        self.add_private(path, FileKind::Config, content)
    }

    /// Returns the path of a file that is at `path`, in a folder at `path`, or at one of the folders of `path`.
    pub fn find_overlapping(&self, path: &HostPath) -> Option<&HostPath> {
        let mut paths = self.0.iter().map(|(file, _)| &file.path);
        paths.find(|other| other.is_within(path.as_str()) || path.is_within(other.as_str()))
    }

    /// The content of the file that is installed at `path`, if there is one.
    pub fn content_of(&self, path: &str) -> Option<&[u8]> {
        let (_, content) = self.0.iter().find(|(file, _)| file.path.as_str() == path)?;
        Some(content)
    }

    /// Builds the bundle, with its files sorted by path. Its generation is 0 until the caller sets it.
    ///
    /// `plan` is the settings of the node and its cluster. `has_placeholders` is set if the secrets were left out,
    /// with `--no-secrets`.
    pub fn into_bundle(mut self, plan: Plan, has_placeholders: bool) -> Bundle {
        self.0.sort_by(|(a, _), (b, _)| a.path.cmp(&b.path));
        let (files, contents) = self.0.into_iter().unzip();
        let manifest = Manifest {
            format: bundle::FORMAT_VERSION,
            generation: 0,
            placeholders: has_placeholders,
            plan,
            files,
        };
        Bundle { manifest, contents }
    }
}
