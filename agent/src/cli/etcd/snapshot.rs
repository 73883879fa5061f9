//! `etcd snapshot`: picks a member, saves a verified snapshot from it, and deletes the oldest snapshots. Or
//! lists the snapshots.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indicatif::HumanBytes;
use joinwright_common::exit::Exit;
use joinwright_common::output::{OutputArgs, format_table, print_stderr, with_schema_version};
use joinwright_common::x509::format_timestamp;
use joinwright_model::net::EtcdUrl;
use joinwright_model::pluralise;
use serde::Serialize;
use serde_json::json;

use crate::etcd::cluster_status::{ClusterStatus, ClusterStatusError};
use crate::etcd::endpoint_status::EndpointStatus;
use crate::etcd::snapshot::{SavedSnapshot, SnapshotSeries, list_snapshots};
use crate::facts::Facts;
use crate::facts::expected::EtcdConnectionArgs;

/// A number of snapshots to keep that is high enough for none to be deleted.
const KEEP_ALL: u16 = u16::MAX;

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder to save it in [default: the cluster file's, or /var/lib/joinwright/snapshots]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// How many of this host's snapshots to keep there [default: the cluster file's, or 7]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    keep: Option<u16>,
    /// List the snapshots in the folder, oldest first, and save none
    #[arg(long, conflicts_with = "keep")]
    list: bool,
    #[command(flatten)]
    pub output: OutputArgs,
    #[command(flatten)]
    connection: EtcdConnectionArgs,
}

/// The command's JSON output.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SnapshotOutput {
    changed: bool,
    has_quorum: bool,
    #[serde(flatten)]
    snapshot: SavedSnapshot,
}

/// Saves the snapshot, and prints where it is.
pub fn run(arguments: &Arguments) -> Result<Exit> {
    let facts = Facts::new(arguments.connection.resolve_expected()?);
    if arguments.list {
        return print_list(
            &snapshot_series_from_arguments(&facts, arguments)?.folder,
            arguments.output,
        );
    }
    let replies = facts.etcd_replies()?;

    // If the endpoints belong to different clusters, only the endpoint on this host is used.
    let has_different_clusters = matches!(
        ClusterStatus::from_replies(replies),
        Err(ClusterStatusError::DifferentClusters(_))
    );
    let mut usable_replies = replies.as_slice();
    if has_different_clusters
        && let Some(local_reply) = replies
            .iter()
            .find(|reply| facts.is_loopback_or_on_this_host(&reply.url))
    {
        usable_replies = std::slice::from_ref(local_reply);
    }
    let status = ClusterStatus::from_replies_or_explain(usable_replies)?;
    let (url, endpoint) = choose_endpoint(&facts, &status)?;
    let has_quorum = endpoint.has_quorum();

    // A series is this node's snapshots in one folder, of which only the newest are kept.
    let mut series = snapshot_series_from_arguments(&facts, arguments)?;
    if has_quorum {
        // Leave enough free space that the kubelet evicts no pods. Without a quorum, rescuing the data matters more.
        series.reserved_bytes = facts.eviction_threshold(&series.folder);
    } else {
        print_stderr(
            "warning: no quorum is confirmed, so the snapshot may lack the latest writes, and no older snapshot is \
             deleted",
        );
    }
    if has_different_clusters {
        print_stderr(
            "warning: the endpoints belong to different etcd clusters. The snapshot is of this host's cluster, and no \
             older snapshot is deleted",
        );
    }
    if has_different_clusters || !has_quorum {
        series.keep = KEEP_ALL;
    }

    print_stderr(&format!(
        "reading {} from {}",
        HumanBytes(endpoint.db_size),
        status.label(endpoint.member_id)
    ));
    let snapshot = series.save(url, endpoint, &facts.etcd_credentials()?)?;

    let text = format_text(&snapshot);
    let output = SnapshotOutput {
        changed: true,
        has_quorum,
        snapshot,
    };
    arguments.output.print_result(&with_schema_version(output), || text)?;
    Ok(Exit::Success)
}

fn print_list(folder: &Path, output: OutputArgs) -> Result<Exit> {
    let mut entries = Vec::new();
    let mut rows = vec![["SAVED", "SIZE", "PATH"].map(str::to_owned)];
    for snapshot in list_snapshots(folder)? {
        let saved_at = format_timestamp(snapshot.modified.into());
        let path = snapshot.path.to_string_lossy().into_owned();
        entries.push(json!({"path": path, "bytes": snapshot.bytes, "savedAt": saved_at}));
        rows.push([saved_at, HumanBytes(snapshot.bytes).to_string(), path]);
    }
    output.print_result(&with_schema_version(json!({"snapshots": entries})), || {
        if entries.is_empty() {
            return format!("{} has no snapshot.\n", folder.display());
        }
        format_table(&rows)
    })?;
    Ok(Exit::Success)
}

/// Picks the endpoint to download from.
///
/// Every member of a quorum is up to date, so this host's member is preferred. Without a quorum, it picks the member
/// that has applied the most raft entries.
fn choose_endpoint<'a>(facts: &Facts, status: &'a ClusterStatus) -> Result<(&'a EtcdUrl, &'a EndpointStatus)> {
    status
        .member_statuses
        .iter()
        .filter_map(|member| member.url().zip(member.endpoint_status()))
        .filter(|(_, endpoint)| endpoint.gateway_error.is_none() && !is_corrupt(endpoint))
        .max_by_key(|(url, endpoint)| {
            let is_local_in_quorum = endpoint.has_quorum() && facts.is_loopback_or_on_this_host(url);
            (endpoint.has_quorum(), is_local_in_quorum, endpoint.applied_index)
        })
        .context("no member can give a snapshot: each one's JSON gateway is off, or it is corrupt")
}

/// Whether etcd has raised the CORRUPT alarm for the member behind this endpoint.
fn is_corrupt(endpoint: &EndpointStatus) -> bool {
    let alarms = endpoint.alarms.as_deref().unwrap_or_default();
    alarms
        .iter()
        .any(|alarm| alarm.name == "CORRUPT" && alarm.member == Some(endpoint.member_id))
}

/// Returns where this node's regular snapshots go, and how many are kept. `--dir` and `--keep` override the cluster
/// file.
fn snapshot_series_from_arguments(facts: &Facts, arguments: &Arguments) -> Result<SnapshotSeries> {
    let file_name_prefix = "etcd";
    let mut series = SnapshotSeries::new(&facts.expected.etcd, &facts.expected.name, file_name_prefix);
    if let Some(keep) = arguments.keep {
        series.keep = keep;
    }
    if let Some(dir) = &arguments.dir {
        // Collecting the components drops any trailing slash.
        series.folder = std::path::absolute(dir)?.components().collect();
    }
    Ok(series)
}

fn format_text(snapshot: &SavedSnapshot) -> String {
    let mut text = format!(
        "Saved and verified {} ({}).",
        snapshot.path.display(),
        HumanBytes(snapshot.bytes)
    );
    if !snapshot.deleted.is_empty() {
        text += &format!(" Deleted {}.", pluralise(snapshot.deleted.len(), "older snapshot"));
    }
    text + "\n"
}
