//! Builds the artifacts, which deliver each node's bundle of rendered files to its host: archives, cloud-init seeds
//! (user-data, meta-data and vendor-data) and the Ansible inventory.

/// The Ansible inventory.
mod ansible;
/// Cilium's Helm values.
pub mod cilium;
/// A node's cloud-init seed.
mod cloud_init;

use std::path::Path;

use anyhow::Result;
use joinwright_common::archive;
use joinwright_model::bundle::{FILES_DIR, FileKind, FileMode, MANIFEST_FILE, ManifestEntry};
use joinwright_model::cni::CniName;
use joinwright_model::names::NodeName;
use joinwright_model::paths::AGENT_PKI;
use joinwright_model::pluralise;

use super::layout::{
    ARCHIVES_FOLDER, CILIUM_VALUES_FILE, CLOUD_INIT_FILES, CLOUD_INIT_FOLDER, INVENTORY_FILE, PUBLISH_FOLDER,
    published_archive_path,
};
use crate::config::Cluster;
use crate::node_list;
use crate::render::Bundle;
use crate::render::templates::{GENERATED_FILE_NOTICE, Templates};
use cloud_init::Seed;

const MAX_AWS_USER_DATA_BYTES: usize = 16 << 10;

/// A file of the output folder that is not part of a bundle.
pub struct Artifact {
    /// Relative to the output folder.
    pub path: String,
    pub mode: FileMode,
    /// `None` if the file must not exist.
    pub content: Option<Vec<u8>>,
}

impl Artifact {
    /// An artifact that only its owner may read, because it holds keys.
    pub fn private(path: String, content: Option<Vec<u8>>) -> Self {
        Self {
            path,
            mode: FileMode::PRIVATE,
            content,
        }
    }
}

/// Builds the artifacts of one cluster.
pub struct ArtifactBuilder<'a> {
    cluster: &'a Cluster,
    templates: Templates,
}

/// Why the user must be warned about a node's seed.
#[derive(Clone, Copy, PartialEq)]
pub enum SeedProblem {
    /// The node gets no seed.
    WouldExposeKeys,
    TooLargeForAws,
}

impl<'a> ArtifactBuilder<'a> {
    pub fn new(cluster: &'a Cluster) -> Result<Self> {
        Ok(Self {
            cluster,
            templates: Templates::new()?,
        })
    }

    /// Builds the Ansible inventory. `project_folder` is the folder of the cluster file.
    pub fn build_inventory(&self, project_folder: &Path) -> Result<Artifact> {
        let inventory = ansible::render_inventory(self.cluster, project_folder)?;
        Ok(Artifact {
            path: INVENTORY_FILE.to_owned(),
            mode: FileMode::PUBLIC,
            content: Some(inventory.into_bytes()),
        })
    }

    /// Builds Cilium's Helm values. With another plugin, the artifact removes that file.
    pub fn build_cilium_values(&self) -> Result<Artifact> {
        let uses_cilium = self.cluster.network.cni.name == CniName::Cilium;
        let values = uses_cilium.then(|| cilium::render_values(self.cluster)).transpose()?;
        Ok(Artifact {
            path: CILIUM_VALUES_FILE.to_owned(),
            mode: FileMode::PUBLIC,
            content: values.map(String::into_bytes),
        })
    }

    /// Builds a bundle's archive and seed.
    pub fn build_for_node(&self, bundle: &Bundle) -> Result<(Vec<Artifact>, Option<SeedProblem>)> {
        let node = bundle.node_name();
        let archive = pack_archive(bundle)?;
        let Some(settings) = &self.cluster.cloud_init else {
            return Ok((archive_and_seed(node, Some(archive), None), None));
        };
        if self.seed_would_expose_keys(bundle) {
            let artifacts = archive_and_seed(node, Some(archive), None);
            return Ok((artifacts, Some(SeedProblem::WouldExposeKeys)));
        }

        let seed = cloud_init::render_seed(&bundle.manifest.plan, &archive, self.cluster, settings, &self.templates)?;
        let problem = (seed.user_data.len() > MAX_AWS_USER_DATA_BYTES).then_some(SeedProblem::TooLargeForAws);
        let mut artifacts = archive_and_seed(node, Some(archive.clone()), Some(seed));
        if settings.bundle_url.is_some() {
            let path = format!("{PUBLISH_FOLDER}/{}", published_archive_path(node, &archive));
            artifacts.push(Artifact::private(path, Some(archive)));
        }
        Ok((artifacts, problem))
    }

    /// Whether the node's seed would hold a CA's or etcd's key or a private file, although the cluster file does not allow that.
    ///
    /// That is unsafe, because pods can read a seed from a cloud's metadata service.
    fn seed_would_expose_keys(&self, bundle: &Bundle) -> bool {
        let Some(settings) = &self.cluster.cloud_init else {
            return false;
        };
        let seed_holds_bundle = settings.bundle_url.is_none();
        seed_holds_bundle && !settings.embeds_keys && bundle.manifest.files.iter().any(is_too_secret_for_a_seed)
    }
}

/// Notes on the seeds that were left out, or are too large.
pub fn seed_notes(problems: &[(NodeName, SeedProblem)]) -> Vec<String> {
    let nodes_with = |wanted: SeedProblem| -> Vec<&NodeName> {
        let matching = problems.iter().filter(|(_, problem)| *problem == wanted);
        matching.map(|(node, _)| node).collect()
    };

    let mut notes = Vec::new();
    let without_seed = nodes_with(SeedProblem::WouldExposeKeys);
    if !without_seed.is_empty() {
        notes.push(format!(
            "No cloud-init seed was written for {}: it would hold a CA's or etcd's key or a private file, which pods \
             can read from a metadata service. To get one, set `cloudInit.bundleUrl`, or for a NoCloud disk \
             `cloudInit.embedKeys: true`. If you do not use cloud-init, set `cloudInit: false`.",
            node_list::abbreviate(without_seed.into_iter())
        ));
    }
    let too_large = nodes_with(SeedProblem::TooLargeForAws);
    if let Some(first) = too_large.first() {
        notes.push(format!(
            "The user-data of {}, such as {first}, exceeds AWS's limit of 16 KB. Compress it with gzip, or set \
             `cloudInit.bundleUrl`.",
            pluralise(too_large.len(), "node")
        ));
    }
    notes
}

/// The artifacts that remove a node's archive and seed.
pub fn removals_for(node: &NodeName) -> Vec<Artifact> {
    archive_and_seed(node, None, None)
}

/// Whether joinwright wrote this artifact. Every artifact, even an archive, has [`GENERATED_FILE_NOTICE`] near its
/// start.
pub fn was_written_by_joinwright(content: &[u8]) -> bool {
    const SEARCHED_BYTES: usize = 4096;
    let start = &content[..content.len().min(SEARCHED_BYTES)];
    String::from_utf8_lossy(start).contains(GENERATED_FILE_NOTICE)
}

/// The artifacts for a node's archive and seed. If `archive` or `seed` is `None`, its artifacts remove the files of an
/// earlier render.
fn archive_and_seed(node: &NodeName, archive: Option<Vec<u8>>, seed: Option<Seed>) -> Vec<Artifact> {
    let seed_contents = match seed {
        Some(seed) => [seed.user_data, seed.meta_data, seed.vendor_data].map(|text| Some(text.into_bytes())),
        None => [None, None, None],
    };
    let mut artifacts = vec![Artifact::private(format!("{ARCHIVES_FOLDER}/{node}.tar.gz"), archive)];
    for (name, content) in CLOUD_INIT_FILES.into_iter().zip(seed_contents) {
        artifacts.push(Artifact::private(format!("{CLOUD_INIT_FOLDER}/{node}/{name}"), content));
    }
    artifacts
}

/// Packs the bundle into a .tar.gz, in a folder that has the node's name.
fn pack_archive(bundle: &Bundle) -> Result<Vec<u8>> {
    let node = bundle.node_name();
    let manifest_json = bundle.manifest_json()?;
    let mut entries = vec![(
        format!("{node}/{MANIFEST_FILE}"),
        FileMode::PUBLIC,
        manifest_json.as_bytes(),
    )];
    for (file, content) in bundle.files() {
        entries.push((format!("{node}/{FILES_DIR}{}", file.path), file.mode, content));
    }
    archive::pack(GENERATED_FILE_NOTICE, entries)
}

fn is_too_secret_for_a_seed(file: &ManifestEntry) -> bool {
    match file.kind {
        // This kind covers both halves of a CA or of the service-account key pair. Only the key is private.
        FileKind::Authority => file.mode == FileMode::PRIVATE,
        FileKind::CustomSecret => true,
        // Apart from the agent's own key, a node's keys are all for etcd.
        FileKind::Key => !file.path.is_within(AGENT_PKI),
        _ => false,
    }
}
