//! Verifies that a file is an intact snapshot of this cluster.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use aws_lc_rs::digest;
use joinwright_common::exit::bad_input;
use joinwright_model::plan::Plan;

use super::contents::Contents;
use super::identity::ClusterIdentity;
use crate::etcd::database::Database;

const HASH_BYTES: u64 = 32;
const CHUNK_BYTES: u64 = 1 << 20;

/// A snapshot that has been verified.
pub struct Snapshot {
    /// The absolute path.
    pub path: PathBuf,
    pub bytes: u64,
    /// The database's SHA-256, in hex.
    pub sha256: String,
    pub(super) contents: Contents,
    /// What shows that it is this cluster's.
    pub(super) identity: String,
}

impl Snapshot {
    pub fn verify(path: &Path, plan: &Plan) -> Result<Self> {
        let cluster = ClusterIdentity::of(plan);
        Self::read(path, &cluster).map_err(|error| {
            bad_input(format!(
                "cannot restore {}: {error:#}. Nothing was changed",
                path.display()
            ))
        })
    }

    fn read(path: &Path, cluster: &ClusterIdentity) -> Result<Self> {
        let path = path.canonicalize()?;
        let sha256 = verified_hash(&path)?;
        let contents = Contents::read(&path)?;
        ensure!(
            contents.objects.keys().any(|key| key.contains("kubeadm")),
            "it holds none of kubeadm's objects. It may be from a member that had started again without its data"
        );
        Ok(Self {
            bytes: path.metadata()?.len(),
            sha256,
            identity: cluster.compare(&contents)?,
            contents,
            path,
        })
    }
}

/// Whether the path is that of a member's own database, `member/snap/db`. Unlike a snapshot, that has no hash.
pub fn is_member_database(path: &Path) -> bool {
    path.ends_with("snap/db")
}

/// Returns the database's SHA-256. Fails unless a snapshot ends with that hash.
pub fn verified_hash(path: &Path) -> Result<String> {
    let metadata = path.metadata()?;
    ensure!(metadata.is_file(), "it is not a file");
    // This names the cause for a file that is cut short, or is no snapshot at all.
    Database::open(path)?;

    let hash_bytes = if is_member_database(path) { 0 } else { HASH_BYTES };
    let mut database = File::open(path)?.take(metadata.len().saturating_sub(hash_bytes));
    let mut hasher = digest::Context::new(&digest::SHA256);
    let mut chunk = Vec::new();
    while database.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk)? > 0 {
        hasher.update(&chunk);
        chunk.clear();
    }
    let hash = hasher.finish();

    let mut stored_hash = Vec::new();
    database.into_inner().take(hash_bytes).read_to_end(&mut stored_hash)?;
    ensure!(
        is_member_database(path) || stored_hash == hash.as_ref(),
        "it does not match the hash at its end, so it is damaged or truncated"
    );
    Ok(hex::encode(hash))
}
