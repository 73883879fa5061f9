//! The logs of the control plane's static pods, which are files and not in the journal.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use joinwright_common::files::{if_present, list};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::Scanner;

pub const FOLDER: &str = "/var/log/pods";
const PODS: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];

/// The kubelet writes FOLDER/NAMESPACE_POD_UID/CONTAINER/RESTART.log, and adds a date when it rotates one.
fn files(folder: &Path, since: SystemTime) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for pod_folder in list(folder)? {
        let is_of = |pod: &&str| pod_folder.to_string_lossy().starts_with(&format!("kube-system_{pod}-"));
        let Some(pod) = PODS.into_iter().find(is_of) else {
            continue;
        };
        let container = folder.join(&pod_folder).join(pod);
        for path in list(&container)?.into_iter().map(|name| container.join(name)) {
            let modified = path.metadata().and_then(|it| it.modified());
            // The older rotated files are compressed.
            let is_plain = path.is_file() && path.extension().is_some_and(|it| it != "gz" && it != "tmp");
            if let Some(modified) = modified.ok().filter(|it| is_plain && *it >= since) {
                found.push((modified, path));
            }
        }
    }
    found.sort();
    Ok(found.into_iter().map(|(_, path)| path).collect())
}

/// The runtime starts each line with its time.
fn is_older(line: &[u8], since: SystemTime) -> bool {
    let first_word = line.split(|byte| *byte == b' ').next().unwrap_or_default();
    OffsetDateTime::parse(&String::from_utf8_lossy(first_word), &Rfc3339).is_ok_and(|time| time < since)
}

fn read_file(scanner: &mut Scanner, path: &Path, since: SystemTime) -> std::io::Result<()> {
    // The kubelet may have rotated it away.
    let Some(file) = if_present(File::open(path))? else {
        return Ok(());
    };
    for line in BufReader::new(file).split(b'\n') {
        let line = line?;
        if !is_older(&line, since) {
            scanner.line(&line);
        }
    }
    Ok(())
}

/// Scans the lines that were written at `since` or later.
pub fn read(scanner: &mut Scanner, folder: &Path, since: SystemTime) -> Result<()> {
    for path in files(folder, since)? {
        read_file(scanner, &path, since).with_context(|| format!("cannot read {}", path.display()))?;
    }
    Ok(())
}
