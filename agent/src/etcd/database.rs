//! Reads the keys and the members from etcd's database file, or from a snapshot, without a running etcd.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use prost::Message;

use super::bolt::BoltFile;
use super::member::Member;

/// An entry's key is a revision: eight bytes, `_`, and eight more. A deletion has one further byte.
const REVISION_BYTES: usize = 17;

/// etcd's `mvccpb.KeyValue`.
#[derive(Message)]
struct KeyValue {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
    #[prost(bytes = "vec", tag = "5")]
    value: Vec<u8>,
}

/// One write in etcd's history.
pub struct KeyChange {
    pub revision: u64,
    pub key: String,
    /// `None` if the key was deleted.
    pub value: Option<Vec<u8>>,
}

pub struct Database(BoltFile);

impl Database {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self(BoltFile::open(File::open(path)?)?))
    }

    pub fn members(&self) -> Result<Vec<Member>> {
        let mut members = Vec::new();
        self.0.read_bucket("members", |_, json| {
            members.push(
                serde_json::from_slice(json)
                    .ok()
                    .context("its list of members is damaged")?,
            );
            Ok(())
        })?;
        Ok(members)
    }

    /// Calls `on_change` for each write that has not been compacted away, oldest first.
    pub fn read_history(&self, mut on_change: impl FnMut(KeyChange)) -> Result<()> {
        self.0.read_bucket("key", |revision, entry| {
            let parsed = revision.first_chunk().zip(KeyValue::decode(entry).ok());
            let (main_revision, entry) = parsed.context("one of its keys is damaged")?;
            let is_deletion = revision.len() > REVISION_BYTES;
            on_change(KeyChange {
                revision: u64::from_be_bytes(*main_revision),
                key: String::from_utf8_lossy(&entry.key).into_owned(),
                value: if is_deletion { None } else { Some(entry.value) },
            });
            Ok(())
        })
    }
}
