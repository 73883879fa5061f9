//! Reads a node's bundle: the manifest and the files that the provisioner rendered for that node.
//!
//! A new bundle is read in full, from a folder or an archive. For the bundle that is already installed, only the
//! manifest is read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use joinwright_common::exit::bad_input;
use joinwright_common::{archive, files, sha256_hex};
use joinwright_model::InvalidValue;
use joinwright_model::bundle::{FILES_DIR, FileKind, MANIFEST_FILE, Manifest, ManifestEntry};
use joinwright_model::paths::{CALICO_CNI, HostPath};
use joinwright_model::plan::{ClusterNode, Plan};

/// The copy of node.json that `apply` keeps, from the last bundle that it installed.
pub const INSTALLED_MANIFEST: &str = "/var/lib/joinwright/node.json";

/// A node's manifest (node.json) and the files that it lists.
///
/// It is cheap to clone, although a control plane's manifest lists every node of the cluster.
#[derive(Clone)]
pub struct Bundle {
    pub manifest: Arc<Manifest>,
    /// The bytes of node.json, which include any field that a later release has added.
    pub manifest_json: Arc<[u8]>,
    /// The content of each file, by its path on the host. Empty for the installed bundle, whose files are on the host.
    contents: Arc<BTreeMap<HostPath, Vec<u8>>>,
}

impl Bundle {
    /// Reads and verifies the bundle at `path`, which is a folder or an archive. The path of a folder's node.json also
    /// works.
    ///
    /// Every file is read into memory, so that the bytes that were verified are the ones that get installed.
    ///
    /// A pool's bundle has a placeholder for its node. `pool::open_bundle` also fills that in.
    pub fn open(path: &Path) -> Result<Self> {
        let location = if path.ends_with(MANIFEST_FILE) {
            files::parent_folder(path)
        } else {
            path
        };
        let is_archive = location.exists() && !location.is_dir();
        let bundle = if is_archive {
            Self::from_archive(location)
        } else {
            Self::load(|name| files::read_if_present(&location.join(name)))
        };
        bundle.map_err(|error| bad_input(format!("cannot use the bundle {}: {error:#}", location.display())))
    }

    fn from_archive(path: &Path) -> Result<Self> {
        let entries = archive::unpack(&files::read(path)?)?;
        let mut manifest_paths: Vec<_> = entries.keys().filter(|path| path.ends_with(MANIFEST_FILE)).collect();
        // One of the user's own files may have that name too.
        let files_folders: Vec<_> = manifest_paths
            .iter()
            .map(|path| path.with_file_name(FILES_DIR))
            .collect();
        manifest_paths.retain(|path| !files_folders.iter().any(|folder| path.starts_with(folder)));
        ensure!(
            manifest_paths.len() < 2,
            "it contains the bundles of several nodes. Give each host only its own bundle"
        );

        let manifest_folder = manifest_paths.first().and_then(|path| path.parent());
        let root = manifest_folder.map_or(PathBuf::new(), Path::to_owned);
        Self::load(|name| Ok(entries.get(&root.join(name)).cloned()))
    }

    /// Builds a bundle with `read_entry`, which returns the content for a path inside the bundle, if there is any.
    fn load(read_entry: impl Fn(&str) -> Result<Option<Vec<u8>>>) -> Result<Self> {
        let Some(json) = read_entry(MANIFEST_FILE)? else {
            bail!("there is no {MANIFEST_FILE} in it. Name one node's folder or archive, such as out/nodes/NAME");
        };
        let manifest = Manifest::parse(&json).context(MANIFEST_FILE)?;
        ensure!(
            !manifest.placeholders,
            "it was rendered with --no-secrets, so it has placeholders for its secrets. Render it without that flag"
        );

        let mut contents = BTreeMap::new();
        for file in &manifest.files {
            contents.insert(file.path.clone(), read_verified(file, &read_entry)?);
        }
        Ok(Self {
            manifest: manifest.into(),
            manifest_json: json.into(),
            contents: Arc::new(contents),
        })
    }

    /// Reads the manifest of the bundle that is installed on this host. Returns `None` if none is installed.
    pub fn read_installed() -> Result<Option<Self>> {
        let Some(json) = files::read_if_present(Path::new(INSTALLED_MANIFEST))? else {
            return Ok(None);
        };
        match Self::from_manifest_json(&json) {
            Ok(bundle) => Ok(Some(bundle)),
            Err(invalid) => Err(bad_input(format!(
                "cannot use {INSTALLED_MANIFEST}: {}. Deliver the bundle to this host again.",
                invalid.problem
            ))),
        }
    }

    /// Gives the installed bundle the contents that its files have on the host. Fails if a file is missing or edited.
    pub fn with_host_files(self) -> Result<Self> {
        let mut contents = BTreeMap::new();
        for file in &self.manifest.files {
            // `apply` leaves these as they are on the host.
            let may_differ = file.path.as_str() == CALICO_CNI
                || matches!(
                    file.kind,
                    FileKind::Block | FileKind::Certificate | FileKind::Key | FileKind::Authority
                );
            match files::read_if_present(Path::new(file.path.as_str()))? {
                Some(content) if may_differ || sha256_hex(&content) == file.sha256 => {
                    contents.insert(file.path.clone(), content);
                }
                _ => bail!(
                    "{} is not as the installed bundle has it. Run the command with the bundle",
                    file.path
                ),
            }
        }
        Ok(Self {
            contents: Arc::new(contents),
            ..self
        })
    }

    /// Returns a copy of this bundle for `node`. `edit_file` returns each file's new content, or `None` to drop it.
    pub fn with_node(
        &self,
        node: ClusterNode,
        edit_file: impl Fn(&Plan, &str, &[u8]) -> Result<Option<Vec<u8>>>,
    ) -> Result<Self> {
        let mut manifest = Manifest::clone(&self.manifest);
        manifest.plan.node = node;

        let mut contents = BTreeMap::new();
        for mut file in std::mem::take(&mut manifest.files) {
            let path = file.path.as_str();
            let old_content = self.file_content(path).with_context(|| format!("{path} is missing"))?;
            if let Some(content) = edit_file(&manifest.plan, path, old_content)? {
                file.sha256 = sha256_hex(&content);
                contents.insert(file.path.clone(), content);
                manifest.files.push(file);
            }
        }

        // The JSON is edited, and not written anew, to keep the fields that a later release has added.
        let mut json: serde_json::Value = serde_json::from_slice(&self.manifest_json)?;
        json["plan"]["node"] = serde_json::to_value(&manifest.plan.node)?;
        json["files"] = serde_json::to_value(&manifest.files)?;
        Ok(Self {
            manifest: manifest.into(),
            manifest_json: format!("{json:#}\n").into_bytes().into(),
            contents: Arc::new(contents),
        })
    }

    /// Creates a bundle from a node.json alone, without the contents of its files.
    pub fn from_manifest_json(json: &[u8]) -> Result<Self, InvalidValue> {
        Ok(Self {
            manifest: Manifest::parse(json)?.into(),
            manifest_json: json.into(),
            contents: Arc::default(),
        })
    }

    /// Returns the bundle's content for `path`, or reads the host's file if the bundle has none.
    ///
    /// The installed bundle holds no contents, so it always reads the host's file.
    pub fn read_file(&self, path: &str) -> Result<Option<Vec<u8>>> {
        match self.file_content(path) {
            Some(content) => Ok(Some(content.to_vec())),
            None => files::read_if_present(Path::new(path)),
        }
    }

    /// Whether the bundle has a file at `path` that the host lacks, or has with another content.
    pub fn would_change(&self, path: &str) -> Result<bool> {
        match self.file_content(path) {
            Some(content) => Ok(files::read_if_present(Path::new(path))?.as_deref() != Some(content)),
            None => Ok(false),
        }
    }

    /// Returns the bundle's content for the host path `path`, without reading from the host.
    pub fn file_content(&self, path: &str) -> Option<&[u8]> {
        let host_path: HostPath = path.parse().ok()?;
        self.contents.get(&host_path).map(Vec::as_slice)
    }
}

/// Reads one of the manifest's files from the bundle, and verifies its checksum.
fn read_verified(file: &ManifestEntry, read_entry: impl Fn(&str) -> Result<Option<Vec<u8>>>) -> Result<Vec<u8>> {
    const ADVICE: &str = "Copy the bundle again. To change a file, edit the cluster file and render";

    let name = format!("{FILES_DIR}{}", file.path);
    let Some(content) = read_entry(&name)? else {
        bail!("{name} is missing. {ADVICE}");
    };
    ensure!(
        sha256_hex(&content) == file.sha256,
        "{name} does not match its checksum. {ADVICE}"
    );
    Ok(content)
}

#[cfg(test)]
impl From<Manifest> for Bundle {
    fn from(manifest: Manifest) -> Self {
        Self {
            manifest: manifest.into(),
            manifest_json: Arc::default(),
            contents: Arc::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::stored_samples::assert_nothing_is_lost;

    #[test]
    fn a_bundle_in_format_1_opens_without_losing_a_field() {
        for (sample, node) in [
            ("1", "cp1"),
            ("1", "w1"),
            ("1-extended", "cp1"),
            ("1-extended", "pool-web"),
        ] {
            let bundle = Bundle::open(Path::new(&format!("tests/stored/bundle-{sample}-{node}.tar.gz"))).unwrap();
            assert_nothing_is_lost(&bundle.manifest_json, &*bundle.manifest);
            assert_eq!(
                bundle.file_content("/etc/hostname"),
                Some(format!("{node}\n").as_bytes())
            );
        }
    }
}
