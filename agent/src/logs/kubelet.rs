//! Collects the errors that the kubelet has logged lately: about each pod, about its Node, and about manifests.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::journal;
use super::line::{LogLine, Severity};

/// What the kubelet logs when someone else has renewed its Lease.
pub const LEASE_CONFLICT_MESSAGE: &str = "Operation cannot be fulfilled on leases.coordination.k8s.io";
const LEASE_CONFLICT_WINDOW: Duration = Duration::from_secs(120);
const LEASE_RETRY_TIME: Duration = Duration::from_secs(1);
/// The kubelet tries a failed mount again every 122 s at most, so a stuck pod always has an error in this window.
const WINDOW: Duration = Duration::from_secs(150);
const MAX_MESSAGE_BYTES: usize = 4 << 10;

/// The kubelet tries to update its Node at least this often.
pub const NODE_UPDATE_INTERVAL: Duration = Duration::from_secs(12);

/// Errors that a healthy kubelet logs too.
pub(super) const ROUTINE_ERRORS: [&str; 4] = [
    "path does not exist, ignoring",
    "failed to apply oom score",
    "current node from lister",
    // As in `error getting node "a": node "a" not found`, from its cache. It then asks the API server.
    "\": node \"",
];
/// Errors that only follow from an earlier one, or that the check `cluster.cni` reports.
const SECONDARY_POD_ERRORS: [&str; 6] = [
    "network is not ready",
    "mounted volumes=", // Also as "unmounted volumes=".
    "context canceled",
    "is reserved for",
    "CrashLoopBackOff",
    "ImagePullBackOff",
];
/// The kubelet doubles its delay each time that a mount fails. Healthy nodes log the first few failures too.
const FIRST_MOUNT_DELAYS: [&str; 4] = ["500ms", "1s", "2s", "4s"];
/// How a mount error ends if the kubelet has not begun to start the pod. That is never the cause.
const POD_NOT_BEGUN: &str = "\" not registered";

/// An error that the kubelet has logged once or more. Its text may hold secrets.
#[derive(Debug, Clone)]
pub struct RepeatedError {
    /// The latest one.
    pub text: String,
    pub first_time: SystemTime,
    pub last_time: SystemTime,
    pub count: usize,
}

impl RepeatedError {
    /// Whether it was last logged less than `age` ago.
    pub fn is_newer_than(&self, age: Duration) -> bool {
        self.last_time.elapsed().unwrap_or_default() < age
    }
}

/// Records one more occurrence of an error.
fn record(error: &mut Option<RepeatedError>, time: SystemTime, text: &str) {
    let earlier = error.take();
    *error = Some(RepeatedError {
        text: text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned(),
        first_time: earlier.as_ref().map_or(time, |earlier| earlier.first_time),
        last_time: time,
        count: earlier.map_or(1, |earlier| earlier.count + 1),
    });
}

/// The errors about one pod.
#[derive(Debug, Clone, Default)]
pub struct PodErrors {
    /// `NAMESPACE/NAME`, or only the name if the kubelet gave no more.
    pub name: String,
    /// Why its sandbox or a container could not be created.
    pub start: Option<RepeatedError>,
    /// Why a volume could not be mounted.
    pub mount: Option<RepeatedError>,
    /// That the kubelet waits before it restarts a container, or pulls its image again.
    pub back_off: Option<RepeatedError>,
}

/// What the kubelet has logged lately.
#[derive(Debug, Clone, Default)]
pub struct KubeletErrors {
    pub by_pod_uid: BTreeMap<String, PodErrors>,
    /// Why a static pod's manifest was refused, by its path.
    pub by_manifest_path: BTreeMap<String, Option<RepeatedError>>,
    /// Why the Node could not be registered or updated.
    pub node: Option<RepeatedError>,
    /// The latest error of any kind.
    pub latest: Option<RepeatedError>,
    /// How often, in the last two minutes, someone else had renewed the kubelet's Lease.
    pub lease_conflicts: usize,
    /// The conflicts of the latest renewal that had any.
    pub last_lease_conflict: Option<RepeatedError>,
}

impl KubeletErrors {
    pub fn read() -> Result<Self> {
        let mut errors = Self::default();
        // An error is added once it is whole. The output of `mount`, for one, follows on further lines.
        let mut unfinished: Option<(SystemTime, LogLine, String)> = None;
        let mut invocation_id = String::new();
        journal::read("kubelet.service", &format!("--since=-{}s", WINDOW.as_secs()), |entry| {
            // The errors of an earlier run of the kubelet are over.
            if !entry.invocation_id.is_empty() && entry.invocation_id != invocation_id {
                invocation_id.clone_from(&entry.invocation_id);
                unfinished = None;
                errors = Self {
                    lease_conflicts: errors.lease_conflicts,
                    ..Self::default()
                };
            }
            let line = LogLine::parse(&entry.message);
            if line.severity == Severity::Unmarked && !entry.is_from_systemd {
                if let Some((.., more_lines)) = &mut unfinished
                    && more_lines.len() < MAX_MESSAGE_BYTES
                {
                    *more_lines += &format!(" {}", line.message);
                }
                return;
            }
            if let Some((time, line, more_lines)) = unfinished.take() {
                errors.add(time, &line, &more_lines);
            }
            if line.severity >= Severity::Error {
                unfinished = Some((entry.time, line, String::new()));
            }
        })?;
        if let Some((time, line, more_lines)) = unfinished {
            errors.add(time, &line, &more_lines);
        }
        Ok(errors)
    }

    /// Adds an error, which `more_lines` continues.
    pub fn add(&mut self, time: SystemTime, line: &LogLine, more_lines: &str) {
        let text = line.text() + more_lines;
        let cause = line.field("err").unwrap_or_default().to_owned() + more_lines;
        if ROUTINE_ERRORS.iter().any(|error| text.contains(error)) {
            return;
        }
        record(&mut self.latest, time, &text);

        if text.contains(LEASE_CONFLICT_MESSAGE) && time.elapsed().unwrap_or_default() <= LEASE_CONFLICT_WINDOW {
            self.add_lease_conflict(time, &text);
        } else if line.message.starts_with("Error syncing pod") {
            self.add_sync_error(time, line, &cause);
        } else if line.source_file == "nestedpendingoperations.go" {
            self.add_mount_error(time, &text);
        } else if line.message == "Could not process manifest file" {
            let path = line.field("path").unwrap_or_default().to_owned();
            record(self.by_manifest_path.entry(path).or_default(), time, &cause);
        } else if line.source_file == "kubelet_node_status.go" && !cause.contains("exceeds retry count") {
            // After a pause, the update has succeeded in between.
            self.node
                .take_if(|earlier| earlier.last_time + 2 * NODE_UPDATE_INTERVAL < time);
            record(&mut self.node, time, &text);
        }
    }

    /// After a conflict, the kubelet reads the Lease and tries again at once. Beside a second kubelet, that succeeds.
    /// If it fails too, the API server reads and writes different data, as it can after a restore of etcd.
    fn add_lease_conflict(&mut self, time: SystemTime, text: &str) {
        self.last_lease_conflict
            .take_if(|earlier| earlier.last_time + LEASE_RETRY_TIME < time);
        match self.last_lease_conflict.as_ref().map(|earlier| earlier.count) {
            None => self.lease_conflicts += 1,
            Some(1) => self.lease_conflicts -= 1,
            Some(_) => {}
        }
        record(&mut self.last_lease_conflict, time, text);
    }

    fn add_sync_error(&mut self, time: SystemTime, line: &LogLine, cause: &str) {
        let Some(uid) = line.field("podUID") else {
            return;
        };
        let pod = self.by_pod_uid.entry(uid.to_owned()).or_default();
        line.field("pod").unwrap_or_default().clone_into(&mut pod.name);
        if cause.contains("BackOff") {
            record(&mut pod.back_off, time, cause);
        }
        if !SECONDARY_POD_ERRORS.iter().any(|error| cause.contains(error)) {
            record(&mut pod.start, time, without_grpc_wrapping(cause));
        }
    }

    /// Adds `Operation for ... Error: MountVolume.SetUp failed for volume "v" ... pod "p" (UID: "u") : cause`.
    fn add_mount_error(&mut self, time: SystemTime, text: &str) {
        let value_after = |marker| text.split_once(marker)?.1.split('"').next();
        let Some(uid) = value_after("(UID: \"") else {
            return;
        };
        let Some((_, error)) = text.split_once("Error: MountVolume") else {
            return;
        };
        let has_delay = |delay| text.contains(&format!("(durationBeforeRetry {delay})"));
        if FIRST_MOUNT_DELAYS.iter().any(has_delay) || error.ends_with(POD_NOT_BEGUN) {
            return;
        }
        let pod = self.by_pod_uid.entry(uid.to_owned()).or_default();
        if pod.name.is_empty() {
            value_after(" pod \"").unwrap_or_default().clone_into(&mut pod.name);
        }
        record(&mut pod.mount, time, &format!("MountVolume{error}"));
    }
}

/// Returns the runtime's own part of an error that the kubelet got from it.
fn without_grpc_wrapping(error: &str) -> &str {
    match error.split_once(" desc = ") {
        Some((_, description)) => description.strip_suffix('"').unwrap_or(description),
        None => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_is_missing_only_from_the_kubelets_cache_is_no_error() {
        let is_node_error = |cause: &str| {
            let line = format!(r#"E0102 15:04:05.1 1 kubelet_node_status.go:1] "Error updating node" err="{cause}""#);
            let mut errors = KubeletErrors::default();
            errors.add(SystemTime::now(), &LogLine::parse(&line), "");
            errors.node.is_some()
        };
        assert!(!is_node_error(r#"error getting node \"a\": node \"a\" not found"#));
        assert!(is_node_error(r#"error getting node \"a\": nodes \"a\" not found"#));
    }

    #[test]
    fn a_lease_conflict_counts_only_if_the_next_try_succeeds() {
        let count = |conflicts_per_renewal: &[u64]| {
            let line = format!(r#"E0102 15:04:05.1 1 controller.go:1] "Failed" err="{LEASE_CONFLICT_MESSAGE}""#);
            let mut errors = KubeletErrors::default();
            let mut renewal_time = SystemTime::now() - Duration::from_secs(60);
            for &conflicts in conflicts_per_renewal {
                for attempt in 0..conflicts {
                    let time = renewal_time + Duration::from_millis(15 * attempt);
                    errors.add(time, &LogLine::parse(&line), "");
                }
                renewal_time += Duration::from_secs(10);
            }
            errors.lease_conflicts
        };
        assert_eq!(count(&[1, 1, 1, 1]), 4);
        assert_eq!(count(&[10, 10, 10, 10]), 0);
        assert_eq!(count(&[1, 2, 0, 1, 5]), 2);
    }

    #[test]
    fn the_mount_errors_of_a_pod_that_is_only_slow_to_start_are_left_out() {
        let is_mount_error = |delay: &str, cause: &str| {
            let line = format!(
                "E0102 15:04:05.1 1 nestedpendingoperations.go:1] Operation for \"v\" failed. No retries permitted until \
                 then (durationBeforeRetry {delay}). Error: MountVolume.SetUp failed for volume \"v\" pod \"p\" \
                 (UID: \"u\") : {cause}"
            );
            let mut errors = KubeletErrors::default();
            errors.add(SystemTime::now(), &LogLine::parse(&line), "");
            errors.by_pod_uid.get("u").is_some_and(|pod| pod.mount.is_some())
        };
        assert!(!is_mount_error("500ms", "failed to sync configmap cache"));
        assert!(!is_mount_error(
            "16s",
            r#"object "kube-system"/"kube-root-ca.crt" not registered"#
        ));
        assert!(is_mount_error("8s", "failed to sync configmap cache"));
        assert!(is_mount_error("2m2s", "/run/xtables.lock is not a file"));
    }
}
