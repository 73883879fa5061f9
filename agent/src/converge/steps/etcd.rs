//! Restarts and upgrades etcd under systemd, takes snapshots, and keeps the membership from changing meanwhile.

use std::time::Instant;

use anyhow::{Context, Result};
use joinwright_model::names::EtcdMode;

use crate::apply::packages::PackageUpgrade;
use crate::converge::action::Action;
use crate::converge::context::Converge;
use crate::converge::health::{self, STEP_TIMEOUT};
use crate::converge::unfinished::Backup;
use crate::etcd::local::{self, UNIT};
use crate::etcd::membership::lock::MembershipLock;
use crate::etcd::snapshot::SnapshotSeries;
use crate::facts::drift::services::etcd_files;
use crate::host::progress::{fail_point, report_progress};
use crate::host::systemd::Unit;
use crate::retry::RetryError;

pub fn restart(run: &mut Converge, is_repair: bool) -> Result<()> {
    let uptime = local::find_unit()?.as_ref().and_then(Unit::time_active);
    let backup = Backup::default().with_replaced_files(&etcd_files(), uptime.unwrap_or_default())?;
    let _membership_lock = if is_repair { None } else { lock_membership(run)? };
    let restart = |run: &Converge| restart_and_wait(run, is_repair);
    run.change_or_undo(Action::RestartEtcd, backup, restart, restart)
}

/// This is not undone, because the new version may have changed the data.
pub fn upgrade(run: &mut Converge, is_repair: bool) -> Result<()> {
    let bundle = run.bundle.clone();
    let upgrade = PackageUpgrade::plan(&bundle, &["etcd", "etcdctl"])?;
    let packages = upgrade.find_packages()?;
    let mut _membership_lock = None;
    if !is_repair {
        save_snapshot(run)?;
        _membership_lock = lock_membership(run)?;
    }
    run.unfinished.begin(Action::UpgradeEtcd, Backup::default())?;
    upgrade.install(&packages)?;
    fail_point("in UpgradeEtcd");
    restart_and_wait(run, is_repair)?;
    run.unfinished.finish(Action::UpgradeEtcd)
}

/// A member that was down may have to wait for the others to be repaired too.
fn restart_and_wait(run: &Converge, is_repair: bool) -> Result<()> {
    let since = health::restart_unit(UNIT)?;
    fail_point("in RestartEtcd");
    let step_deadline = Instant::now() + STEP_TIMEOUT;
    health::wait_until(
        if is_repair {
            step_deadline.max(run.deadline)
        } else {
            step_deadline
        },
        || {
            health::require_running_unit(UNIT, since, local::read_config_files)?;
            health::require_live_etcd_member(&run.facts())
        },
    )
}

/// Waits for the lock that joins and removals of members take. Returns `None` if etcd's JSON gateway is off, since
/// they cannot take it then either.
pub fn lock_membership(run: &Converge) -> Result<Option<MembershipLock>> {
    let facts = run.facts();
    if facts
        .etcd_endpoint_statuses()?
        .iter()
        .any(|(_, status)| status.gateway_error.is_some())
    {
        return Ok(None);
    }
    let cluster = facts.expected.etcd_cluster()?;
    health::wait(|| match cluster.try_lock_for_restart().map_err(health::transient)? {
        Ok(lock) => Ok(Some(lock)),
        Err(holder) => Err(RetryError::Transient(holder.to_string())),
    })
}

/// Saves a snapshot on this host. An external etcd may refuse that, and its owner has the backups.
pub fn save_snapshot(run: &mut Converge) -> Result<()> {
    let facts = run.facts();
    let save = || -> Result<_> {
        let status = facts.etcd_cluster_status()?;
        let (url, endpoint) = status
            .most_recent_live_voter()
            .context("no etcd member can give a snapshot")?;
        let series = SnapshotSeries::new(&facts.expected.etcd, &facts.expected.name, "before-upgrade");
        series.save(url, endpoint, &facts.etcd_credentials()?)
    };
    match save() {
        Ok(snapshot) => report_progress(&format!("saved and verified {}", snapshot.path.display())),
        Err(error) if facts.expected.etcd.mode == EtcdMode::External => {
            run.add_note(format!("No snapshot of the external etcd was taken: {error:#}."));
        }
        Err(error) => return Err(error),
    }
    Ok(())
}
