//! Packs the files that are rendered for a node into a tar.gz, and unpacks them, all in memory.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Component, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use flate2::read::GzDecoder;
use flate2::{Compression, GzBuilder};
use joinwright_model::bundle::FileMode;

const MAX_UNPACKED_SIZE: u64 = 64 << 20;

/// Every file gets this modification time, so that the archive is reproducible.
const FIXED_MTIME: u64 = 1;

/// Packs files, each given as its path, mode and content. The same files always give the same bytes.
///
/// `comment` goes into the gzip header, where it can be read without unpacking the archive.
pub fn pack<'a>(comment: &str, files: impl IntoIterator<Item = (String, FileMode, &'a [u8])>) -> Result<Vec<u8>> {
    let gzip = GzBuilder::new()
        .comment(comment)
        .write(Vec::new(), Compression::default());
    let mut archive = tar::Builder::new(gzip);
    for (path, mode, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(mode.0);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(FIXED_MTIME);
        archive.append_data(&mut header, path, content)?;
    }
    Ok(archive.into_inner()?.finish()?)
}

/// Returns the content of each regular file in a tar.gz, by its path. The caller adds the archive's name to an error.
pub fn unpack(packed: &[u8]) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
    let mut tar = Vec::new();
    GzDecoder::new(packed)
        .take(MAX_UNPACKED_SIZE + 1)
        .read_to_end(&mut tar)
        .context("it is neither a folder nor a complete tar.gz")?;
    ensure!(
        tar.len() as u64 <= MAX_UNPACKED_SIZE,
        "it unpacks to more than {} MiB",
        MAX_UNPACKED_SIZE >> 20
    );

    // The tar crate's error is dropped because it quotes the data, which may be a private key.
    read_regular_files(&tar).map_err(|_| anyhow!("it does not contain a valid tar archive"))
}

fn read_regular_files(tar: &[u8]) -> io::Result<BTreeMap<PathBuf, Vec<u8>>> {
    let mut files = BTreeMap::new();
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry?;
        if !entry.header().entry_type().is_file() {
            continue;
        }

        let mut content = Vec::new();
        entry.read_to_end(&mut content)?;
        let path = entry.path()?;
        let path_without_dot = path.components().filter(|part| *part != Component::CurDir).collect();
        files.insert(path_without_dot, content);
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_complete_archive_unpacks_and_a_truncated_one_fails() {
        let long_path = format!("{}/b", "a".repeat(200));
        let packed = pack("comment", [(long_path.clone(), FileMode::PRIVATE, &b"key"[..])]).unwrap();
        assert_eq!(
            unpack(&packed).unwrap(),
            BTreeMap::from([(long_path.into(), b"key".to_vec())])
        );

        for length in 0..packed.len() {
            assert!(unpack(&packed[..length]).is_err(), "{length}");
        }
    }
}
