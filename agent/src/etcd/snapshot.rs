//! Saves a verified snapshot of etcd to a file, and deletes the oldest snapshots.

use std::fs::{self, OpenOptions};
use std::io::BufWriter;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use joinwright_common::durable;
use joinwright_common::files::{list_folder, none_if_missing, wait_for_lock};
use joinwright_model::bundle::FileMode;
use joinwright_model::net::EtcdUrl;
use joinwright_model::paths::SNAPSHOT_DIR;
use joinwright_model::plan::{Etcd, Snapshots};
use serde::Serialize;
use time::OffsetDateTime;

use super::endpoint_status::EndpointStatus;
use super::id::Id;
use super::snapshot_decoder::{SnapshotDecoder, VerifiedSnapshot};
use crate::host::network::https::{Credentials, HttpClient};
use crate::host::{block_on, files};

/// The systemd unit that saves a scheduled snapshot.
pub const SERVICE: &str = "joinwright-etcd-snapshot.service";
/// The systemd timer that starts [`SERVICE`].
pub const SNAPSHOT_TIMER_UNIT: &str = "joinwright-etcd-snapshot.timer";

/// A download fails if no data arrives for this long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// How much disk space a snapshot must leave free, because etcd may use the same disk.
pub const MIN_FREE_BYTES: u64 = 256 << 20;

/// The snapshots that one node saves in one folder for one purpose, such as `before-removal`. Each is named
/// `PURPOSE-NODE-TIME.db`.
pub struct SnapshotSeries {
    pub folder: PathBuf,
    /// How many snapshots of this series to keep, including a new one.
    pub keep: u16,
    /// How much disk space to leave free in addition to [`MIN_FREE_BYTES`], such as the kubelet's eviction threshold.
    pub reserved_bytes: u64,
    /// The start of each file name. It has the node's name, so that hosts can share a folder.
    prefix: String,
}

/// A snapshot that has been saved, as the JSON output shows it.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedSnapshot {
    pub path: PathBuf,
    pub bytes: u64,
    /// The hash of the database, which is the whole file except the 32-byte hash at its end.
    pub database_sha256: String,
    /// The member from which it was downloaded.
    pub member: Id,
    /// The older snapshots that were deleted afterwards.
    pub deleted: Vec<PathBuf>,
}

impl SnapshotSeries {
    /// Creates a series. Its folder and `keep` come from the cluster file's `etcd.snapshots`, or else are the defaults.
    pub fn new(etcd: &Etcd, node_name: &str, purpose: &str) -> Self {
        let settings = etcd.snapshots.as_ref();
        let safe_name = node_name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
        Self {
            folder: settings.map_or(SNAPSHOT_DIR, |settings| settings.dir.as_str()).into(),
            keep: settings.map_or(Snapshots::DEFAULT_KEEP, |settings| settings.keep),
            reserved_bytes: 0,
            prefix: format!("{purpose}-{safe_name}-"),
        }
    }

    /// Whether a file name is that of a snapshot in this series.
    pub fn includes(&self, file_name: &str) -> bool {
        file_name
            .strip_prefix(&self.prefix)
            .and_then(|rest| rest.strip_suffix(".db"))
            .is_some_and(is_file_timestamp)
    }

    /// Saves a snapshot from the endpoint at `url`, whose status is `status`, and then deletes the oldest ones.
    ///
    /// The file gets its final name only when it is complete, verified and synced to disk.
    pub fn save(&self, url: &EtcdUrl, status: &EndpointStatus, credentials: &Credentials) -> Result<SavedSnapshot> {
        durable::create_folder_with_parents(&self.folder, FileMode::PRIVATE_FOLDER)?;
        let _folder_lock = wait_for_lock(&self.folder)?;

        let partial_path = self.folder.join(format!(".{}partial", self.prefix));
        let result = self.download_and_rename(url, status.db_size, credentials, &partial_path);
        if result.is_err() {
            let _ = fs::remove_file(&partial_path);
        }
        let (path, verified) =
            result.with_context(|| format!("cannot save a snapshot of {url} in {}", self.folder.display()))?;
        log::info!("saved a snapshot of etcd as {}", path.display());

        let deleted = self.delete_oldest(&path)?;
        Ok(SavedSnapshot {
            path,
            bytes: verified.bytes,
            database_sha256: verified.database_sha256,
            member: status.member_id,
            deleted,
        })
    }

    /// Downloads a snapshot to `partial_path`, and renames it. Returns its final path.
    fn download_and_rename(
        &self,
        url: &EtcdUrl,
        db_size: u64,
        credentials: &Credentials,
        partial_path: &Path,
    ) -> Result<(PathBuf, VerifiedSnapshot)> {
        none_if_missing(fs::remove_file(partial_path))?;
        self.require_free_space(db_size)?;
        let verified = download(url, db_size, credentials, partial_path)?;

        let path = self.folder.join(format!("{}{}.db", self.prefix, file_timestamp()));
        fs::rename(partial_path, &path)?;
        durable::sync_parent_folder(&path)?;
        Ok((path, verified))
    }

    fn require_free_space(&self, db_size: u64) -> Result<()> {
        let free = files::free_bytes(&self.folder)?;
        let needed = db_size
            .saturating_add(MIN_FREE_BYTES)
            .saturating_add(self.reserved_bytes);
        ensure!(
            free >= needed,
            "only {} are free there, and the snapshot needs {} including a safety margin",
            HumanBytes(free),
            HumanBytes(needed)
        );
        Ok(())
    }

    /// Deletes all but the newest `keep` snapshots, and returns the deleted paths.
    ///
    /// `new_path` always stays, even if the clock has gone back and its name does not sort last.
    fn delete_oldest(&self, new_path: &Path) -> Result<Vec<PathBuf>> {
        let mut others = Vec::new();
        for name in list_folder(&self.folder)? {
            let path = self.folder.join(&name);
            if name.to_str().is_some_and(|name| self.includes(name)) && path != new_path {
                others.push(path);
            }
        }

        let others_to_keep = usize::from(self.keep).saturating_sub(1);
        let to_delete: Vec<_> = others.into_iter().rev().skip(others_to_keep).collect();
        for path in &to_delete {
            fs::remove_file(path)
                .with_context(|| format!("saved {}, but cannot delete {}", new_path.display(), path.display()))?;
        }
        Ok(to_delete)
    }
}

/// A snapshot in a folder.
pub struct StoredSnapshot {
    pub path: PathBuf,
    pub bytes: u64,
    pub modified: SystemTime,
}

/// Lists the snapshots in `folder`, whatever their purpose and node, oldest first.
pub fn list_snapshots(folder: &Path) -> Result<Vec<StoredSnapshot>> {
    let mut snapshots = Vec::new();
    for name in list_folder(folder)? {
        let path = folder.join(name);
        // The timer may delete a file at any time.
        if path.extension().is_some_and(|extension| extension == "db")
            && let Some(metadata) = none_if_missing(path.metadata())?.filter(fs::Metadata::is_file)
        {
            snapshots.push(StoredSnapshot {
                path,
                bytes: metadata.len(),
                modified: metadata.modified()?,
            });
        }
    }
    snapshots.sort_by_key(|snapshot| snapshot.modified);
    Ok(snapshots)
}

/// Streams a snapshot into a new private file, verifies it, and syncs it. `db_size` scales the progress bar.
fn download(url: &EtcdUrl, db_size: u64, credentials: &Credentials, path: &Path) -> Result<VerifiedSnapshot> {
    let file = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(FileMode::PRIVATE.0)
        .open(path)?;
    let style = ProgressStyle::with_template("snapshot {wide_bar} {bytes}/{total_bytes}, {eta} left")?;
    let mut decoder = SnapshotDecoder::new(BufWriter::new(file));
    let progress = ProgressBar::new(db_size).with_style(style);

    let on_data = |data: &[u8]| {
        decoder.feed(data)?;
        progress.set_position(decoder.bytes_written());
        Ok(())
    };
    block_on(async {
        let client = HttpClient::connect(&url.endpoint, url.tls, credentials).await?;
        client
            .post_streaming("/v3/maintenance/snapshot", IDLE_TIMEOUT, on_data)
            .await
    })??;

    let (writer, verified) = decoder.finish()?;
    writer.into_inner()?.sync_all()?;
    Ok(verified)
}

/// Returns the current UTC time for use in a file name, in a form that sorts by time, such as 20300102T030405.678Z.
pub fn file_timestamp() -> String {
    let now = OffsetDateTime::now_utc();
    let (year, month, day) = now.to_calendar_date();
    let month = u8::from(month);
    let (hour, minute, second, millisecond) = now.to_hms_milli();
    format!("{year:04}{month:02}{day:02}T{hour:02}{minute:02}{second:02}.{millisecond:03}Z")
}

fn is_file_timestamp(text: &str) -> bool {
    text.replace(|c: char| c.is_ascii_digit(), "0") == "00000000T000000.000Z"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_oldest_snapshots_of_the_same_series_are_deleted() {
        let folder = tempfile::tempdir().unwrap();
        let series = SnapshotSeries {
            folder: folder.path().into(),
            keep: 2,
            reserved_bytes: 0,
            prefix: "etcd-a-".into(),
        };
        let snapshot_of = |year| folder.path().join(format!("etcd-a-{year}0101T000000.000Z.db"));
        for year in [2001, 2002, 2003] {
            fs::write(snapshot_of(year), "").unwrap();
        }
        for unrelated in ["etcd-a-b-20000101T000000.000Z.db", "etcd-a-mine.db"] {
            fs::write(folder.path().join(unrelated), "").unwrap();
        }

        assert_eq!(series.delete_oldest(&snapshot_of(2001)).unwrap(), [snapshot_of(2002)]);
        assert!(series.includes(&format!("etcd-a-{}.db", file_timestamp())));
    }
}
