//! A bundle: one that was handed to us, or the manifest of the one that is installed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use joinwright_common::exit::bad_input;
use joinwright_common::{archive, files, sha256_hex};
use joinwright_model::Invalid;
use joinwright_model::bundle::{FILES, File, MANIFEST, Manifest};
use joinwright_model::paths::HostPath;

/// A copy of the last applied bundle's node.json.
pub const INSTALLED: &str = "/var/lib/joinwright/node.json";

/// Cheap to clone, though a control plane's names every node.
#[derive(Clone)]
pub struct Bundle {
    pub manifest: Arc<Manifest>,
    /// node.json as it was, with any field that a later release added.
    pub json: Arc<[u8]>,
    /// Empty for the installed bundle, whose files lie on the host.
    contents: Arc<BTreeMap<HostPath, Vec<u8>>>,
}

impl Bundle {
    /// Reads all of it, so that what was verified is what gets installed.
    pub fn open(path: &Path) -> Result<Self> {
        let folder = if path.ends_with(MANIFEST) {
            files::folder_of(path)
        } else {
            path
        };
        let read = if folder.exists() && !folder.is_dir() {
            Self::unpack(folder)
        } else {
            Self::read(|name| files::read_if_present(&folder.join(name)))
        };
        read.map_err(|error| bad_input(format!("cannot use the bundle {}: {error:#}", folder.display())))
    }

    fn unpack(path: &Path) -> Result<Self> {
        let all = archive::unpack(&files::read(path)?)?;
        let manifests: Vec<_> = all.keys().filter(|path| path.ends_with(MANIFEST)).collect();
        ensure!(
            manifests.len() < 2,
            "it holds several nodes' bundles. Give each host its own alone"
        );
        let top = manifests
            .first()
            .and_then(|path| path.parent())
            .map_or(PathBuf::new(), Path::to_owned);
        Self::read(|name| Ok(all.get(&top.join(name)).cloned()))
    }

    fn read(part: impl Fn(&str) -> Result<Option<Vec<u8>>>) -> Result<Self> {
        let json = part(MANIFEST)?.with_context(|| {
            format!("there is no {MANIFEST} in it. Name one node's folder or archive, such as out/nodes/NAME")
        })?;
        let manifest = Manifest::parse(&json).context(MANIFEST)?;
        ensure!(
            !manifest.placeholders,
            "it was rendered with --no-secrets, and is only for reading"
        );
        let content = |file: &File| {
            let name = format!("{FILES}{}", file.path);
            let content = part(&name)?;
            let again = "Copy the bundle again; to change a file, change the cluster file and render";
            let content = content.ok_or_else(|| anyhow!("{name} is missing. {again}"))?;
            ensure!(
                sha256_hex(&content) == file.sha256,
                "{name} does not match its checksum. {again}"
            );
            Ok((file.path.clone(), content))
        };
        let contents = Arc::new(manifest.files.iter().map(content).collect::<Result<_>>()?);
        Ok(Self {
            manifest: manifest.into(),
            json: json.into(),
            contents,
        })
    }

    pub fn installed() -> Result<Option<Self>> {
        let Some(json) = files::read_if_present(Path::new(INSTALLED))? else {
            return Ok(None);
        };
        let unusable =
            |invalid: Invalid| format!("cannot use {INSTALLED}: {}. Apply the bundle again.", invalid.problem);
        Self::without_files(&json)
            .map(Some)
            .map_err(|invalid| bad_input(unusable(invalid)))
    }

    /// From a node.json alone.
    pub fn without_files(json: &[u8]) -> Result<Self, Invalid> {
        Ok(Self {
            manifest: Manifest::parse(json)?.into(),
            json: json.into(),
            contents: Arc::default(),
        })
    }

    /// A file as this bundle has it. The installed bundle's files are read from the host.
    pub fn read_file(&self, path: &str) -> Result<Option<Vec<u8>>> {
        match self.content(path) {
            Some(content) => Ok(Some(content.to_vec())),
            None => files::read_if_present(Path::new(path)),
        }
    }

    pub fn content(&self, path: &str) -> Option<&[u8]> {
        self.contents.get(&path.parse().ok()?).map(Vec::as_slice)
    }
}

#[cfg(test)]
impl From<Manifest> for Bundle {
    fn from(manifest: Manifest) -> Self {
        Self {
            manifest: manifest.into(),
            json: Arc::default(),
            contents: Arc::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value as Json;

    use super::*;

    fn is_within(old: &Json, new: &Json) -> bool {
        match (old, new) {
            (Json::Object(old), _) => old.iter().all(|(key, value)| is_within(value, &new[key])),
            (Json::Array(old), Json::Array(new)) => {
                old.len() == new.len() && old.iter().zip(new).all(|(old, new)| is_within(old, new))
            }
            _ => old == new,
        }
    }

    #[test]
    fn format_1_opens_whole() {
        for node in ["cp1", "w1"] {
            let bundle = Bundle::open(Path::new(&format!("tests/stored/bundle-1-{node}.tar.gz"))).unwrap();
            let read = serde_json::to_value(&*bundle.manifest).unwrap();
            assert!(
                is_within(&serde_json::from_slice(&bundle.json).unwrap(), &read),
                "{node}"
            );
            assert_eq!(bundle.content("/etc/hostname"), Some(format!("{node}\n").as_bytes()));
        }
    }
}
