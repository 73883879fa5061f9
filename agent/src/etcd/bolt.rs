//! Reads a bbolt file, the format of etcd's database and of its snapshots.
//!
//! The file is a B+ tree of pages, whose top-level keys name *buckets*. Each bucket is a tree of its own. The bbolt
//! crates map the file into memory and trust it, but a snapshot may be damaged, so every offset is checked here.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail, ensure};

const MAGIC: u64 = 0xED0C_DAED;
const PAGE_HEADER_BYTES: usize = 16;
const ELEMENT_BYTES: usize = 16;
const BUCKET_HEADER_BYTES: usize = 16;
/// The part of a meta page that its checksum covers.
const META_BYTES: usize = 56;
const BRANCH_PAGE: u64 = 1;
const LEAF_PAGE: u64 = 2;
/// Far above a page with etcd's largest values.
const MAX_PAGE_BYTES: u64 = 256 << 20;
const DAMAGED: &str = "its database is damaged";

pub struct BoltFile {
    file: File,
    meta: Meta,
}

/// One of the file's two meta pages. The one with the later transaction is current.
struct Meta {
    page_size: u64,
    root_page: u64,
    page_count: u64,
    transaction: u64,
}

impl BoltFile {
    pub fn open(file: File) -> Result<Self> {
        let first = Meta::read(&file, 0).context("it is not an etcd database")?;
        let meta = match Meta::read(&file, first.page_size) {
            Some(second) if second.transaction > first.transaction => second,
            _ => first,
        };
        let bytes = file.metadata()?.len();
        let expected_bytes = meta.page_count.saturating_mul(meta.page_size);
        ensure!(
            bytes >= expected_bytes,
            "it is truncated: it has {bytes} bytes, and its database has {expected_bytes}"
        );
        Ok(Self { file, meta })
    }

    /// Calls `on_entry` with each key and value of a bucket, in the order of the keys. A missing bucket is empty.
    pub fn read_bucket(&self, name: &str, on_entry: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        let mut bucket = None;
        self.read_tree(self.read_page(self.meta.root_page)?, |key, value| {
            if key == name.as_bytes() {
                bucket = Some(value.to_vec());
            }
            Ok(())
        })?;
        let Some(bucket) = bucket else {
            return Ok(());
        };
        let root = match number_at(&bucket, 0, 8)? {
            // A small bucket has its only page right after its header.
            0 => bucket.get(BUCKET_HEADER_BYTES..).context(DAMAGED)?.to_vec(),
            page_id => self.read_page(page_id)?,
        };
        self.read_tree(root, on_entry)
    }

    fn read_tree(&self, root: Vec<u8>, mut on_entry: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        // A tree has each page once. With this limit, a cycle ends too.
        let mut bytes_left = self.meta.page_count * self.meta.page_size;
        let mut unvisited_pages = Vec::new();
        let mut page = root;
        loop {
            let count = number_at(&page, 10, 2)? as usize;
            let elements = (0..count).map(|index| PAGE_HEADER_BYTES + index * ELEMENT_BYTES);
            match number_at(&page, 8, 2)? {
                BRANCH_PAGE => {
                    for element in elements.rev() {
                        unvisited_pages.push(number_at(&page, element + 8, 8)?);
                    }
                }
                LEAF_PAGE => {
                    for element in elements {
                        let (key, value) = leaf_entry(&page, element)?;
                        on_entry(key, value)?;
                    }
                }
                _ => bail!(DAMAGED),
            }
            let Some(next) = unvisited_pages.pop() else {
                return Ok(());
            };
            page = self.read_page(next)?;
            bytes_left = bytes_left.checked_sub(page.len() as u64).context(DAMAGED)?;
        }
    }

    /// Reads a page, together with the overflow pages that follow it.
    fn read_page(&self, id: u64) -> Result<Vec<u8>> {
        ensure!(id < self.meta.page_count, DAMAGED);
        let offset = id * self.meta.page_size;
        let mut header = [0; PAGE_HEADER_BYTES];
        self.file.read_exact_at(&mut header, offset)?;
        let pages = 1 + number_at(&header, 12, 4)?;
        let bytes = pages.saturating_mul(self.meta.page_size);
        let is_within_file = pages <= self.meta.page_count - id;
        ensure!(
            number_at(&header, 0, 8)? == id && is_within_file && bytes <= MAX_PAGE_BYTES,
            DAMAGED
        );
        let mut page = vec![0; bytes as usize];
        self.file.read_exact_at(&mut page, offset)?;
        Ok(page)
    }
}

impl Meta {
    /// Returns `None` unless a valid meta page starts at `offset`.
    fn read(file: &File, offset: u64) -> Option<Self> {
        let mut page = [0; PAGE_HEADER_BYTES + META_BYTES + 8];
        file.read_exact_at(&mut page, offset).ok()?;
        let meta = &page[PAGE_HEADER_BYTES..];
        let field = |offset, bytes| number_at(meta, offset, bytes).ok();
        if field(0, 4)? != MAGIC || field(META_BYTES, 8)? != fnv_1a(&meta[..META_BYTES]) {
            return None;
        }
        Some(Self {
            page_size: field(8, 4).filter(|size| *size >= page.len() as u64)?,
            root_page: field(16, 8)?,
            page_count: field(40, 8)?,
            transaction: field(48, 8)?,
        })
    }
}

/// Returns the key and the value of the leaf element that starts at `element`.
fn leaf_entry(page: &[u8], element: usize) -> Result<(&[u8], &[u8])> {
    let key_start = element + number_at(page, element + 4, 4)? as usize;
    let value_start = key_start + number_at(page, element + 8, 4)? as usize;
    let value_end = value_start + number_at(page, element + 12, 4)? as usize;
    let key = page.get(key_start..value_start);
    key.zip(page.get(value_start..value_end)).context(DAMAGED)
}

/// Reads a little-endian number that is `length` bytes long.
fn number_at(bytes: &[u8], offset: usize, length: usize) -> Result<u64> {
    let mut number = [0; 8];
    number[..length].copy_from_slice(bytes.get(offset..offset + length).context(DAMAGED)?);
    Ok(u64::from_le_bytes(number))
}

fn fnv_1a(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3)
    })
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const PAGE_SIZE: usize = 128;

    fn page(id: u64, flags: u64, count: usize, body: &[u8]) -> Vec<u8> {
        let mut page = [
            &id.to_le_bytes()[..],
            &[flags as u8, 0, count as u8, 0, 0, 0, 0, 0],
            body,
        ]
        .concat();
        page.resize(PAGE_SIZE, 0);
        page
    }

    fn meta(id: u64, root_page: u64, transaction: u64) -> Vec<u8> {
        let fields = [MAGIC | 2 << 32, PAGE_SIZE as u64, root_page, 0, 0, 6, transaction];
        let fields = fields.map(u64::to_le_bytes).concat();
        page(id, 4, 0, &[&fields[..], &fnv_1a(&fields).to_le_bytes()].concat())
    }

    fn leaf(id: u64, key: &str, value: &[u8]) -> Vec<u8> {
        let element = [0, ELEMENT_BYTES, key.len(), value.len()].map(|field| (field as u32).to_le_bytes());
        page(id, LEAF_PAGE, 1, &[&element.concat(), key.as_bytes(), value].concat())
    }

    /// A file whose bucket `key` has a branch with these two children. Pages 4 and 5 are leaves.
    fn file_with_children([first, second]: [u64; 2]) -> Vec<u8> {
        let branch = page(3, BRANCH_PAGE, 2, &[0, first, 0, second].map(u64::to_le_bytes).concat());
        let buckets = leaf(2, "key", &[3, 0].map(u64::to_le_bytes).concat());
        let leaves = [leaf(4, "a", b"1"), leaf(5, "b", b"2")].concat();
        // The first meta page is the older one, and its root is no longer valid.
        [meta(0, 99, 1), meta(1, 2, 2), buckets, branch, leaves].concat()
    }

    fn read(bytes: &[u8], bucket: &str) -> Result<String> {
        let mut file = tempfile::tempfile()?;
        file.write_all(bytes)?;
        let mut entries = Vec::new();
        BoltFile::open(file)?.read_bucket(bucket, |key, value| {
            entries.extend([key, value].concat());
            Ok(())
        })?;
        Ok(String::from_utf8_lossy(&entries).into_owned())
    }

    #[test]
    fn a_bucket_is_read_in_order_from_the_newer_meta_page() {
        assert_eq!(read(&file_with_children([4, 5]), "key").unwrap(), "a1b2");
        assert_eq!(read(&file_with_children([4, 5]), "other").unwrap(), "");
    }

    #[test]
    fn each_kind_of_bad_file_is_named() {
        let error = |bytes: &[u8]| read(bytes, "key").unwrap_err().to_string();
        assert_eq!(error(b""), "it is not an etcd database");
        assert!(error(&file_with_children([4, 5])[..700]).starts_with("it is truncated: it has 700 bytes"));
        assert_eq!(error(&file_with_children([4, 6])), DAMAGED);
        assert_eq!(error(&file_with_children([3, 3])), DAMAGED);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn damage_gives_an_error_or_no_more_than_the_file_has(edits: Vec<(prop::sample::Index, u8)>) {
            let mut bytes = file_with_children([4, 5]);
            for (place, byte) in edits.into_iter().take(8) {
                *place.get_mut(&mut bytes) = byte;
            }
            prop_assert!(read(&bytes, "key").map_or(true, |entries| entries.chars().count() < bytes.len()));
        }
    }
}
