//! Records in the undo log how to undo each change.

use anyhow::Result;
use joinwright_model::paths::STATE;

use super::Change;
use super::firewall::Placed;
use crate::facts::sysctl::live;
use crate::host::files;
use crate::host::sysctl::IP_FORWARD;
use crate::state::log::{FileRecord, FolderRecord, Log};

impl Log {
    /// The first record of a thing stays: a later one would describe our own half-done work.
    pub fn record(&mut self, change: &Change) -> Result<()> {
        match change {
            Change::File { path, kind, old, new } => match self.files.iter_mut().find(|record| record.path == *path) {
                Some(record) => {
                    record.written.retain(|earlier| *earlier != new.fingerprint());
                    record.written.push(new.fingerprint());
                }
                None => self.files.push(FileRecord {
                    path: path.clone(),
                    kind: *kind,
                    before: old.clone(),
                    written: vec![new.fingerprint()],
                }),
            },
            // The logs live in the state folder, so it stays.
            Change::Folder { path, old, .. }
                if path != STATE && self.folders.iter().all(|record| record.path != *path) =>
            {
                self.folders.push(FolderRecord {
                    path: path.clone(),
                    before: *old,
                });
            }
            Change::Sysctl { key, .. } => {
                for key in affected_by(key)? {
                    if self.sysctls.iter().all(|(recorded, _)| *recorded != key) {
                        self.sysctls.extend(live(&key)?.map(|value| (key, value)));
                    }
                }
            }
            Change::HostName { old, .. } => drop(self.host_name.get_or_insert_with(|| old.clone())),
            Change::Swap { path, .. } if !self.swap_areas.contains(path) => self.swap_areas.push(path.clone()),
            Change::AddEtcdUser => {
                self.added_etcd_user |= nix::unistd::User::from_name(joinwright_model::paths::ETCD_USER)?.is_none()
            }
            Change::RestartContainerd => self.restarted_containerd = true,
            Change::Firewall {
                site,
                openings,
                closes,
                is_new,
            } if *closes || *is_new => {
                for placed in openings.iter().map(|opening| Placed {
                    site: site.clone(),
                    opening: opening.clone(),
                }) {
                    if !self.firewall_added.contains(&placed) && !self.firewall_removed.contains(&placed) {
                        if *closes {
                            &mut self.firewall_removed
                        } else {
                            &mut self.firewall_added
                        }
                        .push(placed);
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}

/// `key`, then the values that the kernel changes with it.
fn affected_by(key: &str) -> Result<Vec<String>> {
    let (folder, extra) = match key {
        IP_FORWARD => ("net/ipv4/conf", Some("net/ipv4/conf/all/accept_redirects".to_owned())),
        "net/ipv6/conf/all/forwarding" => ("net/ipv6/conf", None),
        _ => return Ok(vec![key.to_owned()]),
    };
    let interfaces = files::names(&format!("/proc/sys/{folder}"))?
        .into_iter()
        .filter(|name| name != "all");
    Ok([key.to_owned()]
        .into_iter()
        .chain(interfaces.map(|name| format!("{folder}/{name}/forwarding")))
        .chain(extra)
        .collect())
}
