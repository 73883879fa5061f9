//! The changes that take the host back to what a log recorded.

use std::path::Path;

use anyhow::Result;
use joinwright_common::files::if_present;
use joinwright_model::bundle::Kind;
use joinwright_model::hosts::find_block;
use joinwright_model::paths::{ETCD_CONF, ETCD_UNIT, KUBEADM, KUBEADM_REJOIN};

use super::firewall::{LEDGER, with_our_old_lines};
use super::guard::Standing;
use super::{Change, Work};
use crate::bundle::{Bundle, INSTALLED};
use crate::facts::sysctl::live;
use crate::host::entry::{Access, Entry};
use crate::host::files;
use crate::kube::kubeadm::Kubeconfig;
use crate::state::log::{FileRecord, Log};

/// Returns the reasons to refuse.
pub fn plan(log: &Log, work: &mut Work) -> Result<Vec<String>> {
    let mut reasons = Vec::new();
    for path in &log.removed_keys {
        if !files::exists(path)? {
            reasons.push(format!(
                "the key {path} was removed, and no copy was kept; a bundle that has it restores it"
            ));
        }
    }
    for record in log.files.iter().rev() {
        let now = Entry::read(&record.path)?;
        let is_ours = record.written.contains(&now.fingerprint()) || now.fingerprint() == record.before.fingerprint();
        let restored = if is_ours {
            Some(record.before.clone())
        } else {
            with_old_part(record, &now)
        };
        if restored.is_none() && now != Entry::Absent {
            reasons.push(format!(
                "{} has been changed since the apply, and that change would be lost",
                record.path
            ));
        }
        work.put(
            &record.path,
            record.kind,
            restored.unwrap_or_else(|| record.before.clone()),
        )?;
    }
    for record in log.folders.iter().rev() {
        let now = if_present(Path::new(&record.path).metadata())?.as_ref().map(Access::of);
        match record.before {
            None if now.is_some() => work.changes.push(Change::RemoveFolder(record.path.clone())),
            Some(new) if now.is_some_and(|now| now != new) => work.changes.push(Change::Folder {
                path: record.path.clone(),
                old: now,
                new,
            }),
            _ => {}
        }
    }
    live_values(log, work)?;
    work.open_and_close(log.firewall_removed.iter(), log.firewall_added.iter(), |_| false);

    let standing = Bundle::installed()
        .ok()
        .flatten()
        .map(|bundle| Standing::read(&bundle.manifest.plan))
        .transpose()?;
    let holds_etcd_data = standing.is_some_and(|standing| standing.holds_etcd_data);
    if log.added_etcd_user && !holds_etcd_data {
        work.changes.push(Change::RemoveEtcdUser);
    }
    if holds_etcd_data || Kubeconfig::of_kubelet()?.is_some() {
        let needed: Vec<_> = work
            .changes
            .iter()
            .filter(|change| !spares_a_running_node(change))
            .map(ToString::to_string)
            .collect();
        let more = if needed.len() > 3 {
            format!(", and {} more", needed.len() - 3)
        } else {
            String::new()
        };
        reasons.extend((!needed.is_empty()).then(|| {
            format!(
                "this host has joined, and it would {}{more}",
                needed[..needed.len().min(3)].join(", ")
            )
        }));
    }
    Ok(reasons)
}

/// Others may have edited the rest of a file in which we only own a block, or some firewall rules.
fn with_old_part(record: &FileRecord, now: &Entry) -> Option<Entry> {
    let (current, before) = (now.content()?, record.before.content().unwrap_or_default());
    if record.kind != Kind::Block {
        return with_our_old_lines(current, before).map(|content| now.edited(content));
    }
    let ours = find_block(current).ok()?.unwrap_or(current.len()..current.len());
    let old = find_block(before).ok()?.map_or(&[][..], |block| &before[block]);
    Some(now.edited([&current[..ours.start], old, &current[ours.end..]].concat()))
}

fn live_values(log: &Log, work: &mut Work) -> Result<()> {
    let mut differs = false;
    for (key, value) in &log.sysctls {
        differs |= live(key)?.is_some_and(|now| now != *value);
    }
    // All or none, because setting a global value changes those after it.
    work.changes.extend(
        log.sysctls
            .iter()
            .filter(|_| differs)
            .map(|(key, value)| Change::Sysctl {
                key: key.clone(),
                value: value.clone(),
            }),
    );
    let now = nix::unistd::gethostname()?.to_string_lossy().into_owned();
    work.changes.extend(
        log.host_name
            .clone()
            .filter(|name| *name != now)
            .map(|new| Change::HostName { old: now, new }),
    );
    let in_use = files::text("/proc/swaps")?
        .unwrap_or_default()
        .text
        .replace("\\040", " ");
    for path in &log.swap_areas {
        if files::exists(path)? && !in_use.lines().any(|line| line.starts_with(&format!("{path} "))) {
            work.changes.push(Change::Swap {
                path: path.clone(),
                on: true,
            });
        }
    }
    if log.restarted_containerd {
        work.changes.push(Change::RestartContainerd);
    }
    Ok(())
}

/// Whether a joined node goes on as it is, also after a reboot.
fn spares_a_running_node(change: &Change) -> bool {
    match change {
        Change::File {
            kind: Kind::Block | Kind::Token,
            ..
        }
        | Change::RemoveFolder(_)
        | Change::Firewall { closes: false, .. } => true,
        Change::File { path, .. } if super::install::is_dispensable(path) => true,
        Change::File { path, new, .. } => {
            let only_for_the_join = [INSTALLED, LEDGER, KUBEADM, KUBEADM_REJOIN].contains(&path.as_str());
            only_for_the_join || ([ETCD_CONF, ETCD_UNIT].contains(&path.as_str()) && new.content().is_some())
        }
        _ => false,
    }
}
