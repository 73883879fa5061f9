//! Parses the start of an etcd write-ahead log (WAL) file, which says which cluster and member the data belongs to.

use prost::Message;
use serde::{Deserialize, Serialize};

use super::id::Id;

/// The `record_type` of the record whose data is a [`Metadata`].
const METADATA_RECORD_TYPE: i64 = 1;
/// Selects the length from the eight-byte field before each record. The field's highest byte describes the padding.
const LENGTH_MASK: u64 = u64::MAX >> 8;

/// The ids that are stored in a member's WAL.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredIds {
    pub cluster: Id,
    pub member: Id,
}

/// etcd's `walpb.Record`.
#[derive(Message)]
struct Record {
    #[prost(int64, tag = "1")]
    record_type: i64,
    #[prost(bytes = "vec", tag = "3")]
    data: Vec<u8>,
}

/// etcd's `etcdserverpb.Metadata`.
#[derive(Message)]
struct Metadata {
    #[prost(uint64, tag = "1")]
    member_id: u64,
    #[prost(uint64, tag = "2")]
    cluster_id: u64,
}

/// Finds the ids in the first bytes of a WAL file. Returns `None` if the bytes are not those of a WAL.
///
/// Every WAL file begins with a checksum record and a metadata record. Each record is preceded by its length, and is
/// padded to a multiple of eight bytes.
pub fn parse_ids(mut bytes: &[u8]) -> Option<StoredIds> {
    loop {
        let (length_field, rest) = bytes.split_first_chunk::<8>()?;
        let length = usize::try_from(u64::from_le_bytes(*length_field) & LENGTH_MASK).ok()?;
        let record = Record::decode(rest.get(..length)?).ok()?;

        if record.record_type == METADATA_RECORD_TYPE {
            let metadata = Metadata::decode(record.data.as_slice()).ok()?;
            return Some(StoredIds {
                cluster: Id(metadata.cluster_id),
                member: Id(metadata.member_id),
            });
        }
        bytes = rest.get(length.next_multiple_of(8)..)?;
    }
}
