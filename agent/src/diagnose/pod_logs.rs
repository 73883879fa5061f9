//! Reads the logs of the control plane, kube-proxy and the network plugin, which are in files and not in the journal.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use joinwright_common::files::{list_folder, none_if_missing};

use super::scanner::Scanner;
use crate::facts::pods::system::daemon_set_of;
use crate::logs::container::split_line;

/// The kubelet keeps each log at NAMESPACE_POD_UID/CONTAINER/RESTART.log below this directory. A rotated log has a date
/// appended to its name.
pub const LOG_DIR: &str = "/var/log/pods";
/// Each of these has a pod called COMPONENT-NODE, with a container called COMPONENT.
const COMPONENTS: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];

/// Scans the lines that were written at `since` or later.
pub fn scan(scanner: &mut Scanner, log_dir: &Path, since: SystemTime) -> Result<()> {
    for path in find_log_files(log_dir, since)? {
        scan_file(scanner, &path, since).with_context(|| format!("cannot read {}", path.display()))?;
    }
    Ok(())
}

/// Finds the components' log files that were modified at `since` or later, oldest first.
pub fn find_log_files(log_dir: &Path, since: SystemTime) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for pod_dir_name in list_folder(log_dir)? {
        let pod_dir = log_dir.join(&pod_dir_name);
        for container in list_system_containers(&pod_dir)? {
            let container_dir = pod_dir.join(container);
            for file_name in list_folder(&container_dir)? {
                let path = container_dir.join(file_name);
                if let Ok(modified) = path.metadata().and_then(|metadata| metadata.modified())
                    && is_uncompressed_log(&path)
                    && modified >= since
                {
                    files.push((modified, path));
                }
            }
        }
    }
    files.sort();
    Ok(files.into_iter().map(|(_, path)| path).collect())
}

/// Lists the containers in a pod's folder that belong to the control plane, kube-proxy or the network plugin.
fn list_system_containers(pod_dir: &Path) -> Result<Vec<OsString>> {
    let dir_name = pod_dir.file_name().unwrap_or_default().to_string_lossy();
    let pod_name = joinwright_model::join(dir_name.split('_').take(2), "/");
    if daemon_set_of(&pod_name).is_some() {
        return list_folder(pod_dir);
    }
    let is_component = |component: &&str| pod_name.starts_with(&format!("kube-system/{component}-"));
    Ok(COMPONENTS
        .into_iter()
        .filter(is_component)
        .map(OsString::from)
        .collect())
}

/// Whether this is a log in plain text. The kubelet compresses the older rotated logs, by way of a .tmp file.
fn is_uncompressed_log(path: &Path) -> bool {
    path.is_file()
        && path
            .extension()
            .is_some_and(|extension| extension != "gz" && extension != "tmp")
}

fn scan_file(scanner: &mut Scanner, path: &Path, since: SystemTime) -> io::Result<()> {
    // The kubelet may have rotated the file since it was listed.
    let Some(file) = none_if_missing(File::open(path))? else {
        return Ok(());
    };
    for line in BufReader::new(file).split(b'\n') {
        let line = line?;
        // The container runtime puts a timestamp first.
        let time = split_line(&String::from_utf8_lossy(&line)).map(|(time, _)| time);
        if time.is_none_or(|time| time >= since) {
            scanner.scan_line(&line, time);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_recent_lines_of_the_system_pods_are_read() {
        let log_dir = tempfile::tempdir().unwrap();
        let log = "2020-01-02T11:59:59.5+02:00 stderr F lost leader\n\
                   2020-01-02T10:00:01.123456789Z stderr F lost leader\n";
        for path in [
            "kube-system_etcd-cp1_1/etcd/0.log.20200102-100000",
            "kube-system_etcd-cp1_1/etcd/1.log",
            "kube-system_etcd-backup_2/backup/0.log",
            "kube-system_kube-proxy-x7k2p_4/kube-proxy/0.log",
            "shop_etcd-0_3/etcd/0.log",
        ] {
            let path = log_dir.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, log).unwrap();
        }

        let mut scanner = Scanner::new().unwrap();
        let since = humantime::parse_rfc3339("2020-01-02T10:00:00Z").unwrap();
        scan(&mut scanner, log_dir.path(), since).unwrap();

        let messages = scanner.finish().messages;
        assert_eq!(messages.len(), 1);
        assert_eq!(messages[0].signature.id, "etcd.elections");
        assert_eq!(messages[0].occurrences.count, 3);
    }
}
