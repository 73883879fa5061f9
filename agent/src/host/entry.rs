//! What stands at a path.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use joinwright_common::files::{self, if_present};
use joinwright_common::{durable, sha256_hex};
use joinwright_model::bundle::{Mode, Owner};
use nix::unistd::{Group, User};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Ownership {
    Ids {
        user: u32,
        group: u32,
    },
    /// A user that does not exist yet.
    Named(Owner),
}

impl Ownership {
    pub fn of(owner: Owner) -> Self {
        if owner == Owner::Root {
            return Self::Ids { user: 0, group: 0 };
        }
        let user = User::from_name(owner.as_str()).ok().flatten();
        let ids = user.zip(Group::from_name(owner.as_str()).ok().flatten());
        ids.map_or(Self::Named(owner), |(user, group)| Self::Ids {
            user: user.uid.as_raw(),
            group: group.gid.as_raw(),
        })
    }

    pub fn ids(self) -> Result<(u32, u32)> {
        match if let Self::Named(owner) = self {
            Self::of(owner)
        } else {
            self
        } {
            Self::Ids { user, group } => Ok((user, group)),
            Self::Named(owner) => bail!("there is no user and group {owner}"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    pub mode: Mode,
    pub owner: Ownership,
}

impl Access {
    pub fn new(mode: Mode, owner: Owner) -> Self {
        Self {
            mode,
            owner: Ownership::of(owner),
        }
    }

    pub fn of(metadata: &fs::Metadata) -> Self {
        Self {
            mode: Mode(metadata.mode() & 0o777),
            owner: Ownership::Ids {
                user: metadata.uid(),
                group: metadata.gid(),
            },
        }
    }
}

/// Deliberately not `Debug`: the content may be a key.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Entry {
    Absent,
    Link {
        target: PathBuf,
    },
    File {
        #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
        content: Vec<u8>,
        access: Access,
    },
}

fn to_base64<S: Serializer>(content: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(content))
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD
        .decode(String::deserialize(deserializer)?)
        .map_err(serde::de::Error::custom)
}

impl Entry {
    pub fn public(content: impl Into<Vec<u8>>) -> Self {
        Self::File {
            content: content.into(),
            access: Access::new(Mode::PUBLIC, Owner::Root),
        }
    }

    pub fn read(path: &str) -> Result<Self> {
        let (path, cannot) = (Path::new(path), || format!("cannot read {path}"));
        Ok(match if_present(path.symlink_metadata()).with_context(cannot)? {
            None => Self::Absent,
            Some(found) if found.is_symlink() => Self::Link {
                target: path.read_link().with_context(cannot)?,
            },
            Some(found) if found.is_file() => Self::File {
                content: files::read(path).with_context(cannot)?,
                access: Access::of(&found),
            },
            Some(_) => bail!("{} is not a regular file. Move it aside.", path.display()),
        })
    }

    pub fn content(&self) -> Option<&[u8]> {
        if let Self::File { content, .. } = self {
            Some(content)
        } else {
            None
        }
    }

    /// The same file with other content; a public one if there was none.
    pub fn edited(&self, content: Vec<u8>) -> Self {
        if let Self::File { access, .. } = self {
            Self::File {
                content,
                access: *access,
            }
        } else {
            Self::public(content)
        }
    }

    /// Tells later whether someone else has changed it.
    pub fn fingerprint(&self) -> String {
        match self {
            Self::Absent => "absent".to_owned(),
            Self::Link { target } => format!("link:{}", target.display()),
            Self::File { content, .. } => format!("sha256:{}", sha256_hex(content)),
        }
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let changed = match self {
            Self::File { content, access } => {
                return durable::write(path, content, access.mode, Some(access.owner.ids()?));
            }
            Self::Absent => if_present(fs::remove_file(path)).map(drop),
            Self::Link { target } => {
                let staged = durable::staging_path(path);
                let made =
                    if_present(fs::remove_file(&staged)).and_then(|_| std::os::unix::fs::symlink(target, &staged));
                made.and_then(|()| fs::rename(&staged, path))
            }
        };
        changed
            .and_then(|()| durable::sync_folder_of(path))
            .with_context(|| format!("cannot change {}", path.display()))
    }
}
