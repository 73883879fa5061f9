//! A snapshot of etcd: streamed to a file, verified, and kept with the newest others.

use std::fs::{self, OpenOptions};
use std::io::{BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::digest;
use base64::prelude::{BASE64_STANDARD, Engine};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use joinwright_common::durable;
use joinwright_common::files::{if_present, list, wait_for_turn};
use joinwright_model::bundle::Mode;
use joinwright_model::net::EtcdUrl;
use joinwright_model::paths::SNAPSHOTS;
use joinwright_model::plan::{Etcd, Snapshots};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use super::Id;
use super::view::View;
use crate::host::block_on;
use crate::host::network::https::{Client, Credentials};

pub const SERVICE: &str = "joinwright-etcd-snapshot.service";
pub const TIMER: &str = "joinwright-etcd-snapshot.timer";

const HASH: usize = 32;
/// etcd sends 32 KiB a line.
const LONGEST_LINE: usize = 4 << 20;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Left free, since the disk may be etcd's own.
const SPARE_ROOM: u64 = 256 << 20;

/// One series of files in a folder.
pub struct Series {
    pub folder: PathBuf,
    pub keep: u16,
    /// More bytes to leave free.
    pub reserved: u64,
    /// Ends in the node's name, so that hosts can share a folder.
    prefix: String,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Taken {
    pub path: PathBuf,
    pub bytes: u64,
    /// Of the database, which is the file without its last 32 bytes.
    pub database_sha256: String,
    pub member: Id,
    pub deleted: Vec<PathBuf>,
}

/// UTC, in a form that sorts, such as 20300102T030405.678Z.
pub fn stamp() -> String {
    let now = OffsetDateTime::now_utc();
    let ((year, month, day), (hour, minute, second, milli)) = (now.to_calendar_date(), now.to_hms_milli());
    format!(
        "{year:04}{:02}{day:02}T{hour:02}{minute:02}{second:02}.{milli:03}Z",
        u8::from(month)
    )
}

/// Turns the gateway's lines back into the database and the hash that follows it.
struct Decoder<W> {
    file: W,
    line: Vec<u8>,
    /// The last bytes so far, which are hashed only when more follow.
    tail: Vec<u8>,
    hash: digest::Context,
    bytes: u64,
}

impl<W: Write> Decoder<W> {
    fn new(file: W) -> Self {
        Self {
            file,
            line: Vec::new(),
            tail: Vec::new(),
            hash: digest::Context::new(&digest::SHA256),
            bytes: 0,
        }
    }

    fn take(&mut self, mut piece: &[u8]) -> Result<()> {
        while !piece.is_empty() {
            std::io::BufRead::read_until(&mut piece, b'\n', &mut self.line)?;
            ensure!(self.line.len() <= LONGEST_LINE, "what comes is not a snapshot");
            if self.line.ends_with(b"\n") {
                self.end_line()?;
            }
        }
        Ok(())
    }

    fn end_line(&mut self) -> Result<()> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Part {
            blob: String,
            message: String,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "lowercase")]
        enum Line {
            Result(Part),
            Error(Part),
        }
        let line = std::mem::take(&mut self.line);
        if line.trim_ascii().is_empty() {
            return Ok(());
        }
        // The parser's error could quote a part of the data.
        let blob = match serde_json::from_slice(&line)
            .ok()
            .context("what comes is not a snapshot")?
        {
            Line::Result(part) => BASE64_STANDARD
                .decode(part.blob)
                .ok()
                .context("what comes is not a snapshot")?,
            Line::Error(part) => bail!("etcd broke off: {}", part.message),
        };
        self.file.write_all(&blob).context("cannot write it")?;
        self.bytes += blob.len() as u64;
        self.tail.extend(blob);
        let body = self.tail.len().saturating_sub(HASH);
        self.hash.update(&self.tail[..body]);
        self.tail.drain(..body);
        Ok(())
    }

    /// The file, its size and the verified hash.
    fn finish(mut self) -> Result<(W, u64, String)> {
        self.end_line()?;
        let hash = self.hash.finish();
        ensure!(
            self.bytes > HASH as u64 && hash.as_ref() == self.tail,
            "it does not match its hash, so it is damaged or cut short"
        );
        Ok((self.file, self.bytes, hex::encode(hash)))
    }
}

impl Series {
    pub fn of(etcd: &Etcd, node_name: &str, purpose: &str) -> Self {
        let planned = etcd.snapshots.as_ref();
        let node = node_name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
        Self {
            folder: planned.map_or(SNAPSHOTS, |planned| planned.dir.as_str()).into(),
            keep: planned.map_or(Snapshots::DEFAULT_KEEP, |planned| planned.keep),
            reserved: 0,
            prefix: format!("{purpose}-{node}-"),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        let stamp = name
            .strip_prefix(&self.prefix)
            .and_then(|rest| rest.strip_suffix(".db"));
        stamp.is_some_and(|stamp| stamp.replace(|c: char| c.is_ascii_digit(), "0") == "00000000T000000.000Z")
    }

    /// The new one stays even if the clock has gone back.
    fn prune(&self, new: &Path) -> Result<Vec<PathBuf>> {
        let own = list(&self.folder)?
            .into_iter()
            .filter(|name| name.to_str().is_some_and(|name| self.has(name)));
        let others = own.map(|name| self.folder.join(name)).filter(|path| path != new);
        let old: Vec<_> = others.rev().skip(usize::from(self.keep).saturating_sub(1)).collect();
        for path in &old {
            fs::remove_file(path)
                .with_context(|| format!("saved {}, and cannot delete {}", new.display(), path.display()))?;
        }
        Ok(old)
    }

    fn download(&self, url: &EtcdUrl, size: u64, credentials: &Credentials, to: &Path) -> Result<(u64, String)> {
        let disk = nix::sys::statvfs::statvfs(&self.folder)?;
        let (free, needed) = (
            disk.blocks_available().saturating_mul(disk.fragment_size()),
            size.saturating_add(SPARE_ROOM).saturating_add(self.reserved),
        );
        ensure!(
            free >= needed,
            "{} are free there, and it takes {} to be safe",
            HumanBytes(free),
            HumanBytes(needed)
        );
        let file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(Mode::PRIVATE.0)
            .open(to)?;
        let style = ProgressStyle::with_template("snapshot {wide_bar} {bytes}/{total_bytes}, {eta} left")?;
        let (mut decoder, bar) = (
            Decoder::new(BufWriter::new(file)),
            ProgressBar::new(size).with_style(style),
        );
        block_on(async {
            let client = Client::connect(&url.endpoint, url.tls, credentials).await?;
            let take = |piece: &[u8]| decoder.take(piece).map(|()| bar.set_position(decoder.bytes));
            client.stream("/v3/maintenance/snapshot", LONGEST_PAUSE, take).await
        })??;
        let (file, bytes, hash) = decoder.finish()?;
        file.into_inner()?.sync_all()?;
        Ok((bytes, hash))
    }

    /// A file gets its name only when it is whole, verified and on disk. Only then are older ones deleted.
    pub fn take(&self, url: &EtcdUrl, view: &View, credentials: &Credentials) -> Result<Taken> {
        durable::make_folders(&self.folder, Mode::PRIVATE_FOLDER)?;
        let _turn = wait_for_turn(&self.folder)?;
        let partial = self.folder.join(format!(".{}partial", self.prefix));
        let save = || -> Result<_> {
            if_present(fs::remove_file(&partial))?;
            let (bytes, hash) = self.download(url, view.size, credentials, &partial)?;
            let path = self.folder.join(format!("{}{}.db", self.prefix, stamp()));
            fs::rename(&partial, &path).and_then(|()| durable::sync_folder_of(&path))?;
            Ok((path, bytes, hash))
        };
        let saved = save().inspect_err(|_| drop(fs::remove_file(&partial)));
        let (path, bytes, database_sha256) =
            saved.with_context(|| format!("cannot save a snapshot of {url} in {}", self.folder.display()))?;
        log::info!("saved a snapshot of etcd as {}", path.display());
        Ok(Taken {
            deleted: self.prune(&path)?,
            path,
            bytes,
            database_sha256,
            member: view.member,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(blobs: &[&[u8]], after: &str, piece: usize) -> Result<Vec<u8>> {
        let line = |blob: &&[u8]| format!("{{\"result\":{{\"blob\":\"{}\"}}}}\n", BASE64_STANDARD.encode(blob));
        let (stream, mut decoder) = (
            blobs.iter().map(line).collect::<String>() + after,
            Decoder::new(Vec::new()),
        );
        stream
            .as_bytes()
            .chunks(piece)
            .try_for_each(|piece| decoder.take(piece))?;
        Ok(decoder.finish()?.0)
    }

    #[test]
    fn a_stream_is_whole_only_with_its_hash() {
        let data: Vec<u8> = (0..200).collect();
        let hash = digest::digest(&digest::SHA256, &data);
        for piece in [1, 7, 1000] {
            let file = decode(&[&data[..10], &data[10..], hash.as_ref()], "", piece).unwrap();
            assert_eq!(file, [&data, hash.as_ref()].concat());
        }
        let empty = digest::digest(&digest::SHA256, b"");
        for blobs in [&[&data[..]][..], &[&data[1..], hash.as_ref()], &[], &[empty.as_ref()]] {
            assert!(
                decode(blobs, "", 64)
                    .unwrap_err()
                    .to_string()
                    .contains("does not match its hash")
            );
        }
        let error = decode(&[&data], "{\"error\":{\"message\":\"stopping\"}}", 64).unwrap_err();
        assert_eq!(error.to_string(), "etcd broke off: stopping");
    }

    #[test]
    fn only_the_oldest_of_its_own_series_are_deleted() {
        let folder = tempfile::tempdir().unwrap();
        let series = Series {
            folder: folder.path().into(),
            keep: 2,
            reserved: 0,
            prefix: "etcd-a-".into(),
        };
        let own = |year| folder.path().join(format!("etcd-a-{year}0101T000000.000Z.db"));
        let others = ["etcd-a-b-20000101T000000.000Z.db", "etcd-a-mine.db"].map(|name| folder.path().join(name));
        [2001, 2002, 2003]
            .map(own)
            .iter()
            .chain(&others)
            .for_each(|path| fs::write(path, "").unwrap());
        assert_eq!(series.prune(&own(2001)).unwrap(), [own(2002)]);
        assert!(series.has(&format!("etcd-a-{}.db", stamp())));
    }
}
