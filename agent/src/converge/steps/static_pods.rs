//! Replaces one static pod with the one that kubeadm generates from the bundle.

use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail};
use joinwright_common::x509::format_timestamp;
use serde_json::json;
use time::OffsetDateTime;

use super::etcd;
use crate::converge::action::Action;
use crate::converge::context::Converge;
use crate::converge::health::{self, STEP_TIMEOUT};
use crate::converge::refusals::etcd_versions;
use crate::converge::unfinished::Backup;
use crate::converge::upgrade_rules;
use crate::facts::Facts;
use crate::facts::drift::versions::image_version;
use crate::host::file_state::FileState;
use crate::host::progress::fail_point;
use crate::kube::json::{set_at, to_yaml};
use crate::kube::kubeadm::Component;
use crate::kube::manifest_diff;
use crate::retry::RetryError;

/// The kubelet replaces a static pod whenever its manifest changes. So this restarts one whose settings stay the same.
const RESTART_ANNOTATION: &str = "joinwright/restarted-at";
/// The kubelet has seen a new manifest by then, so a later crash is not the old pod's.
const NOTICE_TIME: Duration = Duration::from_secs(2);

pub fn replace(run: &mut Converge, component: Component, is_repair: bool) -> Result<()> {
    let facts = run.facts();
    let path = component.manifest_path();
    let mut backup = Backup::of([&path])?;
    let mut manifest = component.read_manifest()?;
    let mut has_differences = false;
    // A restart for a renewed certificate needs no comparison, and keeps the manifest as it is.
    if facts.expected.waiver("drift.control-plane").is_none() && !facts.is_control_plane_at_other_version()? {
        let mut pods = facts.static_pod_drift()?.iter();
        if let Some(pod) = pods.find(|pod| pod.component == component && !pod.differences.is_empty()) {
            has_differences = true;
            let image = manifest_diff::image(&pod.wanted);
            facts.connect_to_runtime()?.pull_missing_image(&image)?;
            if component == Component::Etcd && image != manifest_diff::image(&pod.current) {
                check_etcd_image(&facts, &image)?;
                if !is_repair {
                    etcd::save_snapshot(run)?;
                }
            }
            let uptime = facts
                .running_container(component)?
                .and_then(|running| running.started.elapsed().ok());
            backup = backup.with_replaced_files(&pod.user_files, uptime.unwrap_or_default())?;
            if !manifest_diff::compare_manifests(&pod.wanted, &pod.current).is_empty() {
                manifest = pod.wanted.clone();
            }
        }
    }
    // An interrupted run may have written the manifest, and this one then only has to see that it works.
    let is_written = match run.unfinished.backup(Action::ReplacePod(component)) {
        Some(first_backup) => !has_differences && first_backup.has_changed(&path)?,
        None => false,
    };
    let restart_time = json!(format_timestamp(OffsetDateTime::now_utc()));
    set_at(
        &mut manifest,
        &["metadata", "annotations", RESTART_ANNOTATION],
        restart_time,
    )?;
    let new_manifest = (!is_written).then(|| to_yaml(&manifest));

    let _membership_lock = if component == Component::Etcd && !is_repair {
        etcd::lock_membership(run)?
    } else {
        None
    };
    // A pod that was down may need other nodes to be repaired too.
    let deadline = if is_repair {
        run.deadline.max(Instant::now() + STEP_TIMEOUT)
    } else {
        Instant::now() + STEP_TIMEOUT
    };
    let change = |run: &Converge| {
        let mut since = SystemTime::UNIX_EPOCH;
        if let Some(text) = new_manifest {
            since = SystemTime::now();
            FileState::read(&path)?
                .with_content(text.into_bytes())
                .write(Path::new(&path))?;
            fail_point(format!("in {:?}", Action::ReplacePod(component)));
        }
        wait_for_new_pod(run, component, since, deadline)
    };
    run.change_or_undo(Action::ReplacePod(component), backup, change, |run| {
        wait_for_restored_pod(run, component)
    })
}

/// Waits until a pod that has started since `since` works. Fails early if it keeps crashing.
pub fn wait_for_new_pod(run: &Converge, component: Component, since: SystemTime, deadline: Instant) -> Result<()> {
    let crashes_since = SystemTime::now() + NOTICE_TIME;
    health::wait_until(deadline, || {
        let facts = run.facts();
        let result = require_working(&facts, component, since);
        if result.is_err()
            && SystemTime::now() > crashes_since
            && let Some(failure) = facts.find_pod_failure(component.name(), crashes_since)
        {
            return Err(RetryError::Fatal(failure));
        }
        result
    })
}

pub fn wait_for_restored_pod(run: &Converge, component: Component) -> Result<()> {
    health::wait(|| require_working(&run.facts(), component, SystemTime::UNIX_EPOCH))
}

fn require_working(facts: &Facts, component: Component, since: SystemTime) -> Result<(), RetryError> {
    health::require_working_pod(facts, component, since)?;
    if component == Component::Etcd {
        health::require_live_etcd_member(facts)?;
    }
    Ok(())
}

/// Fails unless etcd's members may go to the version of `image`.
pub fn check_etcd_image(facts: &Facts, image: &str) -> Result<()> {
    let refusal =
        image_version(image).and_then(|version| upgrade_rules::check_etcd_path(&etcd_versions(facts), version.minor));
    match refusal {
        Some(refusal) => bail!(refusal),
        None => Ok(()),
    }
}
