//! What this host can attest about etcd's data. A member may be removed on its word, so every doubt is told.

use std::collections::BTreeSet;

use anyhow::Result;
use joinwright_model::paths::KUBELET_KUBECONFIG;

use crate::etcd::data_report::{EtcdDataReport, Holding};
use crate::etcd::local;
use crate::etcd::local::{Folders, Local};
use crate::facts::{Fact, Facts};
use crate::host::{files, mounts, program, systemd};
use crate::kube::kubeadm;

/// kubeadm's, ours, Debian's and RHEL's.
pub const USUAL: [&str; 4] = [
    "/var/lib/etcd",
    "/var/lib/etcd-data",
    "/var/lib/etcd/default",
    "/var/lib/etcd/default.etcd",
];

fn search(folders: &Folders, testimony: &mut EtcdDataReport) -> Result<()> {
    // Mounts first: a disk that arrives in between is then either doubted or seen.
    testimony.doubts.extend(mounts::missing_under(&folders.log)?);
    testimony.holdings.extend(folders.stored()?.map(|stored| Holding {
        folder: folders.data.clone(),
        stored,
    }));
    Ok(())
}

/// Without a plan, signs of a member whose data directory nothing here names.
fn unnamed_member(has_settings: bool) -> Result<Option<String>> {
    if systemd::is_running() {
        let listed = program::ask("systemctl", &["list-unit-files", "--no-legend", "--type=service"])?;
        let mut units = listed
            .lines()
            .filter_map(|line| line.split_whitespace().next().zip(line.split_whitespace().nth(1)));
        let is_unread = |(name, state): &(&str, &str)| match *name {
            local::UNIT => state.starts_with("masked"),
            _ => name.starts_with("etcd") && *state != "alias",
        };
        if let Some((name, _)) = units.find(is_unread) {
            return Ok(Some(format!("{name} may keep its data anywhere")));
        }
    }
    let has_joined = !has_settings && files::exists(KUBELET_KUBECONFIG)?;
    Ok(has_joined.then(|| "it has joined, and no unit or static pod says where its data would be".to_owned()))
}

pub fn testimony(facts: &Facts) -> Fact<EtcdDataReport> {
    let mut testimony = EtcdDataReport {
        is_joining: kubeadm::is_running(&["join"])?,
        ..EtcdDataReport::default()
    };
    let mut named = BTreeSet::from_iter(
        facts
            .expected
            .etcd
            .data_dir
            .iter()
            .map(|folder| Folders::within(folder.as_str())),
    );
    let unit = Local::of_installed_unit();
    let locals = [unit, Local::of_pod()];
    if !facts.expected.has_bundle() {
        testimony
            .doubts
            .extend(unnamed_member(locals.iter().any(|local| matches!(local, Ok(Some(_)))))?);
    }
    for local in locals {
        match local {
            Ok(local) => named.extend(local.and_then(|local| local.folders())),
            Err(error) => testimony.doubts.push(format!("{error:#}")),
        }
    }
    testimony.searched = named
        .iter()
        .map(|folders| folders.data.clone())
        .chain(["the usual places".to_owned()])
        .collect();
    testimony.searched.dedup();
    named.extend(USUAL.map(Folders::within));
    named.extend(
        super::other_data::earlier_data_dirs(facts)
            .iter()
            .map(|folder| Folders::within(folder)),
    );
    for folders in &named {
        if let Err(error) = search(folders, &mut testimony) {
            testimony.doubts.push(format!("{error:#}"));
        }
    }
    Ok(testimony)
}
