//! Collects a support bundle: what someone needs who helps with this host, without its secrets.

/// Reads one item, within the limits on time and size.
mod collect;
/// The list of what is collected.
mod items;
/// Finds the secrets that this host holds, so that they can be hidden wherever they turn up.
mod known_secrets;
/// Hides secrets in logs and configs.
mod redact;
/// The page on top.
mod summary;

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use joinwright_common::archive;
use joinwright_common::report_text::{self, Style};
use joinwright_model::bundle::FileMode;
use joinwright_model::report::Report;

use crate::etcd::snapshot::file_timestamp;
use collect::Collected;
use items::{Item, Source};
use redact::Redactor;

/// The comment in the gzip header, by which an earlier support bundle is recognised.
pub const ARCHIVE_COMMENT: &str = "joinwright support bundle";
const LISTING_TIMEOUT: Duration = Duration::from_secs(15);
/// Programs are killed after this long.
const PROGRAM_TIMEOUT: Duration = Duration::from_secs(75);
/// An item that has not been read by then is left out.
const TOTAL_TIMEOUT: Duration = Duration::from_secs(90);
/// The limit for all items together, before compression.
const MAX_TOTAL_BYTES: usize = 20 << 20;
const PLAIN_TEXT: Style = Style {
    width: None,
    colour: false,
};

pub struct SupportBundle {
    /// The tar.gz.
    pub archive: Vec<u8>,
    pub summary: String,
    /// Each item that is missing or incomplete, with the reason.
    pub gaps: Vec<String>,
}

/// Collects whatever can be read. An item that cannot be read is named in the summary.
pub fn collect() -> Result<SupportBundle> {
    let start = Instant::now();
    let mut items = items::list_commands();
    let mut redactor = Redactor::default();
    let node = run_with_timeout(|| Ok(summary::describe_node())).unwrap_or_default();
    let files_and_secrets = run_with_timeout(|| {
        let files = items::list_files();
        Ok((known_secrets::find(&files)?, files))
    });
    match files_and_secrets {
        Ok((known_secrets, files)) => {
            redactor.known_secrets = known_secrets;
            items.extend(files);
        }
        Err(error) => items.push(Item {
            name: "config/, journal/ and pods/".to_owned(),
            source: Source::LeftOut(format!("the secrets to hide in them are not known: {error:#}")),
        }),
    }
    let redactor = Arc::new(redactor);
    let results = read_concurrently(&items, &redactor, start);

    let mut files = Vec::new();
    let mut gaps = Vec::new();
    let mut bytes_left = MAX_TOTAL_BYTES;
    for (item, Collected { text, gap }) in items.into_iter().zip(results) {
        let name = item.name;
        if text.len() > bytes_left {
            gaps.push(format!("{name}: the support bundle has reached its size limit"));
            continue;
        }
        bytes_left -= text.len();
        gaps.extend(gap.map(|reason| redactor.line(&format!("{name}: {reason}"))));
        if !text.is_empty() {
            files.push((name, text));
        }
    }

    let report_json = files.iter().find(|(name, _)| name == items::REPORT);
    let report: Option<Report> = report_json.and_then(|(_, json)| serde_json::from_str(json).ok());
    let summary = summary::format(&node, report.as_ref(), &gaps);
    if let Some(report) = &report {
        let verbose = true;
        files.insert(
            0,
            (
                "report.txt".to_owned(),
                report_text::format_report(report, verbose, PLAIN_TEXT),
            ),
        );
    }
    files.insert(0, ("summary.txt".to_owned(), summary.clone()));

    let folder = format!("joinwright-support-{}", file_timestamp());
    let entries = files
        .iter()
        .map(|(name, text)| (format!("{folder}/{name}"), FileMode::PRIVATE, text.as_bytes()));
    Ok(SupportBundle {
        archive: archive::pack(ARCHIVE_COMMENT, entries)?,
        summary,
        gaps,
    })
}

/// Reading a file never returns if its disk or its NFS server is dead.
fn run_with_timeout<T: Send + 'static>(work: fn() -> Result<T>) -> Result<T> {
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().spawn(move || sender.send(work()).is_ok())?;
    receiver
        .recv_timeout(LISTING_TIMEOUT)
        .ok()
        .context("the host's files were not read in time")?
}

/// Gives each item a thread, so that one which hangs holds up no other. Such a thread is left behind.
fn read_concurrently(items: &[Item], redactor: &Arc<Redactor>, start: Instant) -> Vec<Collected> {
    let (sender, receiver) = mpsc::channel();
    let mut results = Vec::new();
    for (index, item) in items.iter().enumerate() {
        let source = item.source.clone();
        let redactor = redactor.clone();
        let sender = sender.clone();
        let read = move || sender.send((index, collect::read(&source, &redactor, start + PROGRAM_TIMEOUT)));
        results.push(match std::thread::Builder::new().spawn(read) {
            Ok(_) => Collected::missing("it was not read in time"),
            Err(error) => Collected::missing(error),
        });
    }
    drop(sender);
    while let Ok((index, collected)) = receiver.recv_timeout(TOTAL_TIMEOUT.saturating_sub(start.elapsed())) {
        results[index] = collected;
    }
    results
}
