//! A bundle's manifest, node.json, which has the node's desired state and lists the files to install.
//!
//! A *bundle* is everything that `joinwright render` produces for one node.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::InvalidValue;
use crate::paths::HostPath;
use crate::plan::Plan;

/// The version of the manifest's format that this release reads and writes.
pub const FORMAT_VERSION: u32 = 1;
/// The name of the manifest in a bundle.
pub const MANIFEST_FILE: &str = "node.json";
/// The folder in a bundle that holds the files to install, each under its path on the host.
pub const FILES_DIR: &str = "files";

/// The content of node.json.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// The version of the format.
    pub format: u32,
    /// The number of the last render that changed this bundle. `cluster.lock` counts renders that change any bundle.
    pub generation: u64,
    /// Whether the bundle was rendered with `--no-secrets`. Such a bundle is for review, and must never be installed.
    pub placeholders: bool,
    /// The node's desired state.
    pub plan: Plan,
    pub files: Vec<ManifestEntry>,
}

impl Manifest {
    /// Parses and validates node.json. The caller adds the file's name to an error.
    pub fn parse(json: &[u8]) -> Result<Self, InvalidValue> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }

        let advice = "Render the bundle again.";
        let damaged = |error: serde_json::Error| InvalidValue::new(format!("it is damaged: {error}"), advice);

        // The format is read first, so that a manifest in another format is not reported as damaged.
        let Header { format } = serde_json::from_slice(json).map_err(damaged)?;
        if format != FORMAT_VERSION {
            return Err(InvalidValue::new(
                format!("it has format {format}, and this program reads format {FORMAT_VERSION}"),
                "Use the release of joinwright that rendered it, or a later one.",
            ));
        }

        let manifest: Self = serde_json::from_slice(json).map_err(damaged)?;
        let mut seen_paths = BTreeSet::new();
        for file in &manifest.files {
            if !seen_paths.insert(&file.path) {
                return Err(InvalidValue::new(format!("it lists {} twice", file.path), advice));
            }
        }
        Ok(manifest)
    }

    /// Returns the file that is installed at `path`.
    pub fn file(&self, path: &str) -> Option<&ManifestEntry> {
        self.files.iter().find(|file| file.path.as_str() == path)
    }
}

/// Describes a file that the bundle installs on the host.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManifestEntry {
    pub path: HostPath,
    pub mode: FileMode,
    pub owner: Owner,
    /// The digest of the content, in hex.
    pub sha256: String,
    pub kind: FileKind,
}

string_enum! {
    /// The user that owns a file. The file's group has the same name.
    pub enum Owner("owner") {
        Root = "root",
        Etcd = "etcd",
    }
}

string_enum! {
    /// What a file contains, which decides how it is installed.
    pub enum FileKind("kind of file") {
        /// A configuration file that is installed whole.
        Config = "config",
        /// Only the block between joinwright's marker lines is copied into the host's own file, as for /etc/hosts.
        Block = "block",
        /// A CA's certificate or key, or one half of the service-account key pair.
        Authority = "authority",
        /// A certificate. It is replaced together with its `Key`, whose path differs only in the extension.
        Certificate = "certificate",
        /// The private key of a `Certificate`.
        Key = "key",
        /// The bootstrap token.
        Token = "token",
        /// An item of the cluster file's `files` that everyone may read, or a manifest without a Secret.
        Custom = "custom",
        /// An item of `files` with a private mode, or a manifest with a Secret.
        CustomSecret = "custom-secret",
    }
}

impl FileKind {
    /// Whether the content is a key, a certificate, a token or a secret of the user's, rather than settings.
    pub fn is_credential(self) -> bool {
        !matches!(self, Self::Config | Self::Block | Self::Custom)
    }
}

/// A file's permission bits, stored as an octal string.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FileMode(pub u32);

impl FileMode {
    /// A file that everyone may read.
    pub const PUBLIC: Self = Self(0o644);
    /// A file that only its owner may read.
    pub const PRIVATE: Self = Self(0o600);
    /// A folder that everyone may list.
    pub const PUBLIC_FOLDER: Self = Self(0o755);
    /// A folder that only its owner may enter.
    pub const PRIVATE_FOLDER: Self = Self(0o700);

    /// Whether some users may not read the file.
    pub fn is_private(self) -> bool {
        self.0 & 0o004 == 0
    }
}

impl FromStr for FileMode {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        match u32::from_str_radix(text, 8) {
            Ok(bits) if bits <= 0o777 => Ok(Self(bits)),
            _ => Err(InvalidValue::new("this is not a file mode", "Use 0000 to 0777.")),
        }
    }
}

impl fmt::Display for FileMode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:04o}", self.0)
    }
}

serde_as_string!(FileMode);
