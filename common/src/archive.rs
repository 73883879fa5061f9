//! A bundle as one tar.gz, in memory.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Component, PathBuf};

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;
use flate2::{Compression, GzBuilder};
use joinwright_model::bundle::Mode;

const LARGEST: u64 = 64 << 20;

/// The same files give the same bytes. `comment` can be read without unpacking.
pub fn pack<'a>(comment: &str, files: impl IntoIterator<Item = (String, Mode, &'a [u8])>) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(
        GzBuilder::new()
            .comment(comment)
            .write(Vec::new(), Compression::default()),
    );
    for (path, mode, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(mode.0);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(1);
        archive.append_data(&mut header, path, content)?;
    }
    Ok(archive.into_inner()?.finish()?)
}

/// Its regular files, by their paths.
pub fn unpack(packed: &[u8]) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
    let mut tar = Vec::new();
    GzDecoder::new(packed)
        .take(LARGEST + 1)
        .read_to_end(&mut tar)
        .context("it is neither a folder nor a whole tar.gz")?;
    ensure!(
        tar.len() as u64 <= LARGEST,
        "it unpacks to more than {} MiB",
        LARGEST >> 20
    );
    let read = || -> std::io::Result<_> {
        let mut files = BTreeMap::new();
        for entry in tar::Archive::new(&tar[..]).entries()? {
            let (mut entry, mut content) = (entry?, Vec::new());
            if entry.header().entry_type().is_file() {
                entry.read_to_end(&mut content)?;
                files.insert(
                    entry
                        .path()?
                        .components()
                        .filter(|part| *part != Component::CurDir)
                        .collect(),
                    content,
                );
            }
        }
        Ok(files)
    };
    // tar's complaints quote what it has read, which may be a key.
    read().ok().context("it holds no sound tar archive")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_back_whole_or_not_at_all() {
        let long = format!("{}/b", "a".repeat(200));
        let packed = pack("ours", [(long.clone(), Mode::PRIVATE, &b"key"[..])]).unwrap();
        assert_eq!(
            unpack(&packed).unwrap(),
            BTreeMap::from([(long.into(), b"key".to_vec())])
        );
        assert!((0..packed.len()).all(|length| unpack(&packed[..length]).is_err()));
    }
}
