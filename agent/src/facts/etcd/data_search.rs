//! Searches this host for etcd data, and reports what it finds.
//!
//! A member may be removed because this report shows no data for it. So the report also lists every reason why the
//! search could have missed data. These reasons are its `uncertainties`.

use std::collections::BTreeSet;

use anyhow::Result;
use joinwright_model::paths::KUBELET_KUBECONFIG;

use super::known_dirs::{DEFAULT_DATA_DIRS, earlier_data_dirs};
use crate::etcd::data_dir::DataDirs;
use crate::etcd::data_report::{DataLocation, EtcdDataReport};
use crate::etcd::local::{self, LocalMember};
use crate::facts::{FactResult, Facts};
use crate::host::{exec, files, locks, mounts, systemd};
use crate::kube::kubeadm;
use crate::state::restore::UnfinishedRestore;

/// Searches the configured data directories, the default ones, and those of earlier bundles.
pub fn search_for_etcd_data(facts: &Facts) -> FactResult<EtcdDataReport> {
    let mut report = EtcdDataReport {
        is_joining: kubeadm::is_kubeadm_running(&["join"])?,
        is_restoring: is_restoring(),
        ..EtcdDataReport::default()
    };

    let mut dirs_to_search = configured_dirs(facts, &mut report)?;
    report.searched = dirs_to_search.iter().map(|dirs| dirs.data.clone()).collect();
    report.searched.push("the usual places".to_owned());
    report.searched.dedup();

    dirs_to_search.extend(DEFAULT_DATA_DIRS.map(DataDirs::with_default_wal));
    dirs_to_search.extend(
        earlier_data_dirs(facts)
            .iter()
            .map(|dir| DataDirs::with_default_wal(dir)),
    );

    for dirs in &dirs_to_search {
        if let Err(error) = search_dirs(dirs, &mut report) {
            report.uncertainties.push(format!("{error:#}"));
        }
    }
    Ok(report)
}

/// A restore that was killed before it changed anything does not count.
fn is_restoring() -> bool {
    let record = UnfinishedRestore::read().ok().flatten();
    record.is_some_and(|record| record.has_changed_etcd || locks::is_bootstrap_locked())
}

/// Returns the expected data directory, and those that etcd's unit and static pod name.
///
/// Adds an uncertainty to `report` for each reason why the host may have a further data directory.
fn configured_dirs(facts: &Facts, report: &mut EtcdDataReport) -> Result<BTreeSet<DataDirs>> {
    let mut dirs = BTreeSet::new();
    if let Some(data_dir) = &facts.expected.etcd.data_dir {
        dirs.insert(DataDirs::with_default_wal(data_dir.as_str()));
    }

    let local_members = [LocalMember::from_installed_unit(), LocalMember::from_static_pod()];
    if !facts.expected.has_bundle() {
        let has_etcd_settings = local_members.iter().any(|member| matches!(member, Ok(Some(_))));
        report
            .uncertainties
            .extend(find_sign_of_unknown_member(has_etcd_settings)?);
    }

    for local_member in local_members {
        match local_member {
            Ok(Some(member)) => dirs.extend(member.data_dirs()),
            Ok(None) => {}
            Err(error) => report.uncertainties.push(format!("{error:#}")),
        }
    }
    Ok(dirs)
}

/// Searches one data directory. Adds any data to `report`, and an uncertainty if the directory's disk is missing.
fn search_dirs(dirs: &DataDirs, report: &mut EtcdDataReport) -> Result<()> {
    // Read the mounts before the data. In the other order, a disk that is mounted between the two reads would look
    // present and empty.
    report
        .uncertainties
        .extend(mounts::reason_data_may_be_hidden(&dirs.wal)?);

    if let Some(ids) = dirs.read_stored_ids()? {
        report.locations.push(DataLocation {
            folder: dirs.data.clone(),
            stored_ids: ids,
        });
    }
    Ok(())
}

/// On a host without a bundle, describes any sign of a member whose data directory is not known.
///
/// `has_etcd_settings` says whether the settings of etcd.service or of the static pod could be read.
fn find_sign_of_unknown_member(has_etcd_settings: bool) -> Result<Option<String>> {
    if let Some(unit_name) = find_unsupported_etcd_unit()? {
        return Ok(Some(format!("{unit_name} may keep its data anywhere")));
    }
    if !has_etcd_settings && files::exists(KUBELET_KUBECONFIG)? {
        let reason = "the node has joined, but no unit or static pod names etcd's data directory";
        return Ok(Some(reason.to_owned()));
    }
    Ok(None)
}

/// Finds a unit whose settings the agent does not read: a masked etcd.service, or another service named `etcd*`.
fn find_unsupported_etcd_unit() -> Result<Option<String>> {
    if !systemd::is_running() {
        return Ok(None);
    }

    let listing = exec::output("systemctl", &["list-unit-files", "--no-legend", "--type=service"])?;
    for line in listing.lines() {
        let columns: Vec<_> = line.split_whitespace().collect();
        let [name, state, ..] = columns[..] else {
            continue;
        };
        let is_unsupported = if name == local::UNIT {
            state.starts_with("masked")
        } else {
            name.starts_with("etcd") && state != "alias"
        };
        if is_unsupported {
            return Ok(Some(name.to_owned()));
        }
    }
    Ok(None)
}
