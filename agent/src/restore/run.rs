//! Carries out the steps of a restore. Each is recorded before it begins, so that the next run can resume.

use std::time::{Instant, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use joinwright_model::names::EtcdMode;

use super::other_members::require_lost_quorum;
use super::snapshot::Snapshot;
use super::staging::Staging;
use super::tool::RestoreTool;
use crate::etcd::data_dir::{DataDirs, move_old_data_aside};
use crate::etcd::local::LocalMember;
use crate::etcd::membership::{MemberControl, mounted_data_dirs};
use crate::etcd::query::query_endpoints;
use crate::etcd::restore_marker::{self, RestoreMarker};
use crate::facts::Facts;
use crate::facts::expected::ExpectedState;
use crate::host::files;
use crate::host::progress::{fail_point, report_progress};
use crate::kube::control_plane;
use crate::kube::kubeadm::Component;
use crate::retry::{Retry, RetryError};
use crate::state::restore::{RestoreStep, UNFINISHED_RESTORE_PATH, UnfinishedRestore};

const REVISION_NOTE: &str = "This release of etcd cannot raise the revision, so clients may keep stale caches. \
                             Afterwards, restart every API server, controller and kubelet.";

/// One run of a restore.
pub struct Restore {
    expected: ExpectedState,
    member: LocalMember,
    pub dirs: DataDirs,
    /// `None` for a stacked member on a reinstalled host, which only `kubeadm init` can start.
    control: Option<Box<dyn MemberControl>>,
    /// One line for each change that was made.
    pub changes: Vec<String>,
}

impl Restore {
    /// Prepares to restore the member that is installed on this host.
    pub fn of_installed_member(expected: &ExpectedState) -> Result<Self> {
        let control = Facts::new(expected.clone()).etcd_member_control()?;
        let mut restore = Self::of_future_member(expected, control.settings().clone())?;
        restore.control = Some(control);
        Ok(restore)
    }

    /// Prepares to restore the data of a stacked member that has no manifest yet.
    pub fn of_future_member(expected: &ExpectedState, member: LocalMember) -> Result<Self> {
        Ok(Self {
            expected: expected.clone(),
            dirs: mounted_data_dirs(&member)?,
            member,
            control: None,
            changes: Vec::new(),
        })
    }

    fn facts(&self) -> Facts {
        Facts::new(self.expected.clone())
    }

    /// Finds the tool, and adds a note if it cannot raise the revision.
    pub fn find_tool(&self, notes: &mut Vec<String>) -> Result<RestoreTool> {
        let tool = RestoreTool::find(&self.facts(), &self.member)?;
        if !tool.can_raise_revision {
            notes.push(REVISION_NOTE.to_owned());
        }
        Ok(tool)
    }

    /// Lists the steps from `first_step` on.
    pub fn describe_steps(&self, first_step: RestoreStep) -> Vec<String> {
        let data = &self.dirs.data;
        let mut steps = vec![
            (
                RestoreStep::Unpacking,
                format!("unpack the snapshot in {data}, as a new cluster of one member"),
            ),
            (
                RestoreStep::Replacing,
                format!("stop etcd, and move its data to {data}/member.aside-TIME"),
            ),
            (RestoreStep::Starting, "start etcd with the snapshot's data".to_owned()),
        ];
        if self.expected.is_control_plane() {
            let restart = "restart the kubelet, the API server, the controller manager and the scheduler";
            steps.push((RestoreStep::Starting, restart.to_owned()));
        }
        steps.retain(|(step, _)| *step >= first_step);
        steps.into_iter().map(|(_, description)| description).collect()
    }

    /// Unpacks the snapshot. If that fails, or a quorum has come back meanwhile, nothing of it is left.
    pub fn begin(&mut self, snapshot: &Snapshot, tool: &RestoreTool, notes: Vec<String>) -> Result<UnfinishedRestore> {
        let mut record = UnfinishedRestore::new(&snapshot.path, &snapshot.sha256, notes);
        record.has_changed_etcd = UnfinishedRestore::read()?.is_some_and(|earlier| earlier.has_changed_etcd);
        record.save().context("nothing was changed")?;
        fail_point("before unpacking");

        report_progress(&format!("unpacking the snapshot with {tool}"));
        let staging = Staging(&self.dirs);
        let unpacked = staging.unpack(snapshot, tool, &self.member).and_then(|cluster_id| {
            fail_point("unpacked");
            // Other hosts can see the record by now. So of two restores that start at once, not both go on.
            require_lost_quorum(&self.expected, Some(snapshot))?;
            Ok(cluster_id)
        });
        match unpacked {
            Ok(cluster_id) => record.cluster_id = Some(cluster_id),
            Err(error) => {
                staging.delete()?;
                if !record.has_changed_etcd {
                    UnfinishedRestore::delete()?;
                }
                return Err(error.context("etcd's data was not changed"));
            }
        }
        self.record_change(format!("unpacked {}", snapshot.path.display()));
        enter_step(&mut record, RestoreStep::Replacing)?;
        Ok(record)
    }

    /// Replaces etcd's data with the unpacked snapshot.
    pub fn replace_data(&mut self, record: &mut UnfinishedRestore) -> Result<()> {
        if record.step == RestoreStep::Replacing {
            self.stop_etcd()?;
            fail_point("etcd stopped");
            for path in move_old_data_aside(&self.dirs)? {
                self.record_change(format!("moved the old data to {path}"));
            }
            fail_point("moved aside");
            enter_step(record, RestoreStep::Installing)?;
        } else if record.step == RestoreStep::Installing {
            self.stop_etcd()?;
        }
        if record.step == RestoreStep::Installing {
            Staging(&self.dirs).install()?;
            self.record_change(format!("put the snapshot's data in {}", self.dirs.data));
            fail_point("installed");
            enter_step(record, RestoreStep::Starting)?;
        }
        // Without this data, etcd could start as a new, empty cluster.
        ensure!(
            self.dirs.read_stored_ids()?.map(|ids| ids.cluster) == record.cluster_id,
            "the restored data is no longer in {}. Delete {}, and restore again",
            self.dirs.data,
            UNFINISHED_RESTORE_PATH
        );
        Ok(())
    }

    fn stop_etcd(&self) -> Result<()> {
        let Some(control) = &self.control else {
            return Ok(());
        };
        report_progress("stopping etcd");
        control.disable_and_stop()?;
        // With this, etcd cannot create a new cluster if it ever starts without its data.
        control.set_initial_cluster(&format!("{}={}", self.member.config.name(), self.member.peer_url()?))
    }

    /// Starts the member, unless kubeadm does that. Waits until it serves, and marks its cluster as restored.
    pub fn start_etcd(&mut self, record: &UnfinishedRestore, deadline: Instant) -> Result<()> {
        let start = SystemTime::now();
        if let Some(control) = &self.control {
            control.enable_and_start()?;
            fail_point("etcd started");
        }
        let marker = RestoreMarker {
            format: restore_marker::FORMAT,
            cluster_id: record
                .cluster_id
                .context("the record of the restore has no cluster id")?,
            node: self.expected.name.clone(),
            restored_at: record.started_at.clone(),
            snapshot_sha256: record.snapshot_sha256.clone(),
        };
        let result = Retry::until(deadline).run(|| {
            let result = self.write_marker(&marker);
            if result.is_err() {
                self.require_no_crash_loop(start)?;
            }
            result
        });
        result.map_err(RetryError::into_resumable_error)?;
        self.record_change(format!(
            "started etcd as the only member of cluster {}",
            marker.cluster_id
        ));
        fail_point("marked");
        Ok(())
    }

    fn write_marker(&self, marker: &RestoreMarker) -> Result<(), RetryError> {
        let credentials = self.facts().etcd_credentials()?;
        let replies = query_endpoints(&self.member.urls("advertise-client-urls"), &credentials)?;
        let reply = replies.first().context("etcd advertises no client URL")?;
        let starting = |reason: String| RetryError::Transient(format!("etcd is starting: {reason}"));
        let status = reply.status.as_ref().map_err(|error| starting(error.to_string()))?;
        if let Some(alarm) = status.alarms.iter().flatten().next() {
            return Err(anyhow!(
                "the snapshot has brought along etcd's alarm {}. Clear it as `joinwright-agent explain etcd.alarms` \
                 says, and run this command again",
                alarm.name
            )
            .into());
        }
        if let Some(error) = &status.read_error {
            return Err(starting(error.to_string()));
        }
        if status.cluster_id.is_some_and(|id| id != marker.cluster_id) {
            return Err(anyhow!("{} answers with another cluster's id than the restored one", reply.url).into());
        }
        if status.gateway_error.is_some() {
            report_progress("etcd's JSON gateway is off, so the other members have to be added with etcdctl");
            return Ok(());
        }
        marker
            .write(&reply.url, &credentials)
            .map_err(|error| starting(format!("{error:#}")))
    }

    fn require_no_crash_loop(&self, start: SystemTime) -> Result<()> {
        if let Some(failure) = self.control.as_ref().and_then(|control| control.find_crash_loop(start)) {
            bail!("etcd.service keeps crashing: {failure}");
        }
        if self.expected.etcd.mode == EtcdMode::Stacked
            && let Some(failure) = self.facts().find_pod_failure("etcd", start)
        {
            return Err(failure);
        }
        Ok(())
    }

    /// Brings back this host's control plane, if it has one, and waits until its API server is ready.
    pub fn start_control_plane(&mut self, deadline: Instant) -> Result<()> {
        if !files::exists(&Component::ApiServer.manifest_path())? {
            return Ok(());
        }
        // Stopping a stacked member has restarted it already.
        if self.expected.etcd.mode != EtcdMode::Stacked {
            control_plane::restart(&self.expected.name, self.facts().runtime_socket()?)?;
        }
        if let Some(reason) = self.facts().describe_old_members_of_api_server() {
            self.record_change(format!("restarted the control plane, but {reason}"));
            return Ok(());
        }
        let start = SystemTime::now();
        let result = Retry::until(deadline).run(|| {
            let facts = self.facts();
            if matches!(facts.local_api_readiness_failures(), Ok(Ok(failures)) if failures.is_empty()) {
                return Ok(());
            }
            match facts.find_pod_failure("kube-apiserver", start) {
                Some(failure) => Err(RetryError::Fatal(failure.context("etcd is restored"))),
                None => Err(RetryError::Transient("the API server is not ready yet".to_owned())),
            }
        });
        result.map_err(RetryError::into_resumable_error)?;
        self.record_change("restarted the control plane, whose API server is ready".to_owned());
        Ok(())
    }

    fn record_change(&mut self, change: String) {
        report_progress(&change);
        self.changes.push(change);
    }
}

fn enter_step(record: &mut UnfinishedRestore, step: RestoreStep) -> Result<()> {
    record.step = step;
    record.has_changed_etcd = true;
    record.save()?;
    fail_point(format!("before {step:?}"));
    Ok(())
}
