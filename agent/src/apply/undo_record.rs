//! Records in the undo log how to undo each change.
//!
//! The old state of a file, folder or setting is recorded only once. If a resumed apply recorded it again, the log
//! would hold the half-finished state instead of the original.

use anyhow::Result;
use joinwright_model::bundle::FileKind;
use joinwright_model::paths::{ETCD_USER, STATE_DIR};
use nix::unistd::User;

use super::change::Change;
use crate::facts::sysctl::read_live_sysctl;
use crate::firewall::rules::placement::PlacedRule;
use crate::host::file_state::{FileAccess, FileState};
use crate::host::files;
use crate::host::sysctl::IP_FORWARD;
use crate::state::undo_log::{FileRecord, FolderRecord, UndoLog};

const IPV6_FORWARDING: &str = "net/ipv6/conf/all/forwarding";

/// Adds to `undo_log` what is needed to undo `change`, which has not been made yet. It does not save the log.
pub fn record(undo_log: &mut UndoLog, change: &Change) -> Result<()> {
    match change {
        Change::File { path, kind, old, new } => record_file(undo_log, path, *kind, old, new),
        Change::Folder { path, old, .. } => record_folder(undo_log, path, *old),
        Change::Sysctl { key, .. } => record_sysctl(undo_log, key)?,
        Change::HostName { old, .. } if undo_log.host_name.is_none() => undo_log.host_name = Some(old.clone()),
        Change::Swap { path, .. } if !undo_log.swap_areas.contains(path) => undo_log.swap_areas.push(path.clone()),
        Change::AddEtcdUser => undo_log.added_etcd_user |= User::from_name(ETCD_USER)?.is_none(),
        Change::RestartContainerd => undo_log.restarted_containerd = true,
        // A rule that is only reinserted was there before the apply, so there is nothing to undo.
        Change::Firewall {
            location,
            rules,
            removes,
            is_new,
        } if *removes || *is_new => {
            for rule in rules {
                let placed = PlacedRule {
                    location: location.clone(),
                    rule: rule.clone(),
                };
                record_firewall_rule(undo_log, placed, *removes);
            }
        }
        _ => {}
    }
    Ok(())
}

/// Records the file's old state, and a fingerprint of the new one, by which `rollback` detects later edits.
fn record_file(undo_log: &mut UndoLog, path: &str, kind: FileKind, old: &FileState, new: &FileState) {
    let fingerprint = new.fingerprint();
    match undo_log.files.iter_mut().find(|record| record.path == path) {
        Some(record) => {
            record.written.retain(|earlier| *earlier != fingerprint);
            record.written.push(fingerprint);
        }
        None => undo_log.files.push(FileRecord {
            path: path.to_owned(),
            kind,
            before: old.clone(),
            written: vec![fingerprint],
        }),
    }
}

fn record_folder(undo_log: &mut UndoLog, path: &str, old_access: Option<FileAccess>) {
    // A rollback leaves the agent's state folder, because the undo logs are in it.
    if path == STATE_DIR || undo_log.folders.iter().any(|record| record.path == path) {
        return;
    }
    undo_log.folders.push(FolderRecord {
        path: path.to_owned(),
        before: old_access,
    });
}

fn record_sysctl(undo_log: &mut UndoLog, changed_key: &str) -> Result<()> {
    for key in affected_sysctls(changed_key)? {
        let is_recorded = undo_log.sysctls.iter().any(|(recorded_key, _)| *recorded_key == key);
        if !is_recorded && let Some(value) = read_live_sysctl(&key)? {
            undo_log.sysctls.push((key, value));
        }
    }
    Ok(())
}

/// Returns `key`, followed by the sysctls that the kernel changes along with it.
fn affected_sysctls(key: &str) -> Result<Vec<String>> {
    let mut keys = vec![key.to_owned()];
    if key == IP_FORWARD {
        keys.extend(per_interface_forwarding_keys("net/ipv4/conf")?);
        keys.push("net/ipv4/conf/all/accept_redirects".to_owned());
    } else if key == IPV6_FORWARDING {
        keys.extend(per_interface_forwarding_keys("net/ipv6/conf")?);
    }
    Ok(keys)
}

/// Returns the `forwarding` key of each interface in `conf_folder`, and of `default`.
fn per_interface_forwarding_keys(conf_folder: &str) -> Result<Vec<String>> {
    let names = files::list_names(&format!("/proc/sys/{conf_folder}"))?;
    Ok(names
        .into_iter()
        .filter(|name| name != "all")
        .map(|name| format!("{conf_folder}/{name}/forwarding"))
        .collect())
}

fn record_firewall_rule(undo_log: &mut UndoLog, rule: PlacedRule, is_removed: bool) {
    if undo_log.firewall_added.contains(&rule) || undo_log.firewall_removed.contains(&rule) {
        return;
    }
    if is_removed {
        undo_log.firewall_removed.push(rule);
    } else {
        undo_log.firewall_added.push(rule);
    }
}
