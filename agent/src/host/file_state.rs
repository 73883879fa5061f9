//! The state of one path on the host: absent, a symlink, or a file with its content, mode and owner.
//!
//! A state can be read from the host, stored, and written back. That is how the agent undoes its changes.

use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use joinwright_common::files::{self, none_if_missing};
use joinwright_common::{durable, sha256_hex};
use joinwright_model::bundle::{FileMode, Owner};
use nix::unistd::{Group, User};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The user and group that own a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Ownership {
    Ids {
        user: u32,
        group: u32,
    },
    /// A user and group that do not exist yet, and so have no ids.
    Named(Owner),
}

impl Ownership {
    /// Looks up the user and the group that have the name `owner`. Returns `Named` if either cannot be found.
    pub fn look_up(owner: Owner) -> Self {
        if owner == Owner::Root {
            return Self::Ids { user: 0, group: 0 };
        }
        let user = User::from_name(owner.as_str());
        let group = Group::from_name(owner.as_str());
        match (user, group) {
            (Ok(Some(user)), Ok(Some(group))) => Self::Ids {
                user: user.uid.as_raw(),
                group: group.gid.as_raw(),
            },
            _ => Self::Named(owner),
        }
    }

    /// Returns the uid and the gid. A name is looked up again, because the user may have been created in the meantime.
    pub fn resolve_ids(self) -> Result<(u32, u32)> {
        let resolved = match self {
            Self::Named(owner) => Self::look_up(owner),
            Self::Ids { .. } => self,
        };
        match resolved {
            Self::Ids { user, group } => Ok((user, group)),
            Self::Named(owner) => bail!("there is no user and group {owner}"),
        }
    }
}

/// The mode and the owner of a file or a folder.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileAccess {
    pub mode: FileMode,
    pub owner: Ownership,
}

impl FileAccess {
    /// Creates the value for `mode` and `owner`, whose ids are looked up now.
    pub fn new(mode: FileMode, owner: Owner) -> Self {
        Self {
            mode,
            owner: Ownership::look_up(owner),
        }
    }

    /// Returns the mode and the owner of an existing file. The setuid, setgid and sticky bits are left out.
    pub fn from_metadata(metadata: &fs::Metadata) -> Self {
        Self {
            mode: FileMode(metadata.mode() & 0o777),
            owner: Ownership::Ids {
                user: metadata.uid(),
                group: metadata.gid(),
            },
        }
    }
}

/// What is at a path, or should be. It is deliberately not `Debug`, because the content may be a private key.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum FileState {
    Absent,
    Link {
        target: PathBuf,
    },
    File {
        #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
        content: Vec<u8>,
        access: FileAccess,
    },
}

impl FileState {
    /// Creates a file that root owns and that everyone can read.
    pub fn world_readable(content: impl Into<Vec<u8>>) -> Self {
        Self::File {
            content: content.into(),
            access: FileAccess::new(FileMode::PUBLIC, Owner::Root),
        }
    }

    /// Reads the state of `path`, without following a symlink. A folder or a special file is an error.
    pub fn read(path: &str) -> Result<Self> {
        let cannot_read = || format!("cannot read {path}");
        let path = Path::new(path);

        let Some(metadata) = none_if_missing(path.symlink_metadata()).with_context(cannot_read)? else {
            return Ok(Self::Absent);
        };
        if metadata.is_symlink() {
            let target = path.read_link().with_context(cannot_read)?;
            return Ok(Self::Link { target });
        }
        if !metadata.is_file() {
            bail!("{} is not a regular file. Move it aside.", path.display());
        }
        Ok(Self::File {
            content: files::read(path).with_context(cannot_read)?,
            access: FileAccess::from_metadata(&metadata),
        })
    }

    /// Returns the content, if this is a regular file.
    pub fn content(&self) -> Option<&[u8]> {
        match self {
            Self::File { content, .. } => Some(content),
            Self::Absent | Self::Link { .. } => None,
        }
    }

    /// Returns a file with new content, and the mode and owner of `self`. If `self` is not a file, the result is
    /// world-readable.
    pub fn with_content(&self, content: Vec<u8>) -> Self {
        match self {
            Self::File { access, .. } => Self::File {
                content,
                access: *access,
            },
            Self::Absent | Self::Link { .. } => Self::world_readable(content),
        }
    }

    /// Returns a short string that changes with the content or the link's target. It reveals edits by someone else.
    pub fn fingerprint(&self) -> String {
        match self {
            Self::Absent => "absent".to_owned(),
            Self::Link { target } => format!("link:{}", target.display()),
            Self::File { content, .. } => format!("sha256:{}", sha256_hex(content)),
        }
    }

    /// Brings `path` into this state, atomically and durably.
    pub fn write(&self, path: &Path) -> Result<()> {
        let result = match self {
            Self::File { content, access } => {
                return durable::write(path, content, access.mode, Some(access.owner.resolve_ids()?));
            }
            Self::Absent => remove_if_present(path),
            Self::Link { target } => replace_with_symlink(path, target),
        };
        result
            .and_then(|()| durable::sync_parent_folder(path))
            .with_context(|| format!("cannot change {}", path.display()))
    }
}

fn remove_if_present(path: &Path) -> io::Result<()> {
    none_if_missing(fs::remove_file(path))?;
    Ok(())
}

/// Creates the symlink under a temporary name and renames it, so that `path` is never missing.
fn replace_with_symlink(path: &Path, target: &Path) -> io::Result<()> {
    let staging_path = durable::staging_path(path);
    remove_if_present(&staging_path)?;
    symlink(target, &staging_path)?;
    fs::rename(&staging_path, path)
}

fn to_base64<S: Serializer>(content: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(content))
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    let encoded = String::deserialize(deserializer)?;
    BASE64_STANDARD.decode(encoded).map_err(serde::de::Error::custom)
}
