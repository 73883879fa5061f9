//! A bundle's node.json.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Invalid;
use crate::paths::HostPath;
use crate::plan::Plan;

pub const FORMAT: u32 = 1;
pub const MANIFEST: &str = "node.json";
pub const FILES: &str = "files";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    /// The lock's generation at the render that last changed this bundle.
    pub generation: u64,
    /// Rendered with `--no-secrets`: for reading, never for installing.
    pub placeholders: bool,
    pub plan: Plan,
    pub files: Vec<File>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct File {
    pub path: HostPath,
    pub mode: Mode,
    pub owner: Owner,
    pub sha256: String,
    pub kind: Kind,
}

words! {
    /// A user, and the group of that name.
    Owner, "owner" {
        Root = "root",
        Etcd = "etcd",
    }
}

words! {
    /// How a file is installed.
    ///
    /// Of a `block`, only the marked part goes into the host's file. An `authority` is part of a CA or of the
    /// service-account key pair. A `certificate` and its `key` differ in their ending alone, and change together.
    Kind, "kind of file" {
        Config = "config",
        Block = "block",
        Authority = "authority",
        Certificate = "certificate",
        Key = "key",
        Token = "token",
    }
}

impl Kind {
    /// Whether the content comes from the secrets, not from the cluster file.
    pub fn is_credential(self) -> bool {
        !matches!(self, Self::Config | Self::Block)
    }
}

/// Permission bits, stored as an octal string.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mode(pub u32);

impl Mode {
    pub const PUBLIC: Self = Self(0o644);
    pub const PRIVATE: Self = Self(0o600);
    pub const PUBLIC_FOLDER: Self = Self(0o755);
    pub const PRIVATE_FOLDER: Self = Self(0o700);
}

impl FromStr for Mode {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let bits = u32::from_str_radix(text, 8).ok().filter(|bits| *bits <= 0o777);
        bits.map(Self)
            .ok_or_else(|| Invalid::new("this is not a file mode", "Use 0000 to 0777."))
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:04o}", self.0)
    }
}

stored_as_text!(Mode);

impl Manifest {
    pub fn parse(json: &[u8]) -> Result<Self, Invalid> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let again = "Render the bundle again.";
        let damaged = |error: serde_json::Error| Invalid::new(format!("it is damaged: {error}"), again);
        let Header { format } = serde_json::from_slice(json).map_err(damaged)?;
        if format != FORMAT {
            let problem = format!("it has format {format}, and this program reads format {FORMAT}");
            return Err(Invalid::new(
                problem,
                "Use the release of joinwright that rendered it, or a later one.",
            ));
        }
        let manifest: Self = serde_json::from_slice(json).map_err(damaged)?;
        let mut seen = BTreeSet::new();
        match manifest.files.iter().find(|file| !seen.insert(&file.path)) {
            Some(file) => Err(Invalid::new(format!("it lists {} twice", file.path), again)),
            None => Ok(manifest),
        }
    }

    pub fn file(&self, path: &str) -> Option<&File> {
        self.files.iter().find(|file| file.path.as_str() == path)
    }
}
