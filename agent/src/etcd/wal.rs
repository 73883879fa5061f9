//! Whose data a write-ahead log holds.

use std::io::Read;

use anyhow::{Context, Result};
use prost::Message;
use serde::{Deserialize, Serialize};

use super::Id;
use crate::host::files;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    pub cluster: Id,
    pub member: Id,
}

/// `None` if there is no log in `folder`, so that etcd would start afresh.
pub fn read(folder: &str) -> Result<Option<Stored>> {
    let Some(name) = files::names(folder)?.into_iter().rfind(|name| name.ends_with(".wal")) else {
        return Ok(None);
    };
    let (path, mut start) = (format!("{folder}/{name}"), Vec::new());
    let read = std::fs::File::open(&path).and_then(|file| file.take(4096).read_to_end(&mut start));
    read.with_context(|| format!("cannot read {path}"))?;
    metadata(&start)
        .map(Some)
        .with_context(|| format!("{path} does not begin as an etcd log does"))
}

/// Every log begins with a checksum record and a metadata record, each after its length and padded to eight bytes.
fn metadata(mut log: &[u8]) -> Option<Stored> {
    #[derive(Message)]
    struct Record {
        #[prost(int64, tag = "1")]
        kind: i64,
        #[prost(bytes = "vec", tag = "3")]
        data: Vec<u8>,
    }
    #[derive(Message)]
    struct Metadata {
        #[prost(uint64, tag = "1")]
        member: u64,
        #[prost(uint64, tag = "2")]
        cluster: u64,
    }
    const METADATA: i64 = 1;
    loop {
        let (frame, rest) = log.split_first_chunk::<8>()?;
        let length = usize::try_from(u64::from_le_bytes(*frame) & (u64::MAX >> 8)).ok()?;
        let record = Record::decode(rest.get(..length)?).ok()?;
        if record.kind == METADATA {
            let Metadata { member, cluster } = Metadata::decode(record.data.as_slice()).ok()?;
            return Some(Stored {
                cluster: Id(cluster),
                member: Id(member),
            });
        }
        log = rest.get(length.next_multiple_of(8)..)?;
    }
}
