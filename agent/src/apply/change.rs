//! One change to the host: a value that can be shown before it is made.

use std::fmt;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use joinwright_common::files::{folder_of, if_present};
use joinwright_common::{diff, durable};
use joinwright_model::bundle::{Kind, Mode, Owner};
use joinwright_model::join;
use joinwright_model::paths::{ETCD_USER, KUBELET_KUBECONFIG};
use nix::unistd::{Group, User};

use super::Work;
use super::firewall::{LEDGER, Site};
use crate::bundle::INSTALLED;
use crate::etcd::snapshot::TIMER;
use crate::firewall::rules::opening::{Opening, Part};
use crate::host::entry::{Access, Entry};
use crate::host::mounts::FSTAB;
use crate::host::program;
use crate::host::sysctl::dotted;

pub enum Change {
    AddEtcdUser,
    Folder {
        path: String,
        old: Option<Access>,
        new: Access,
    },
    File {
        path: String,
        kind: Kind,
        old: Entry,
        new: Entry,
    },
    /// It stays at a rollback, as packages do.
    CopyProgram {
        path: String,
        content: Vec<u8>,
    },
    /// Only if it is empty.
    RemoveFolder(String),
    RemoveEtcdUser,
    ReloadUnits,
    LoadModule(&'static str),
    Sysctl {
        key: String,
        value: String,
    },
    HostName {
        old: String,
        new: String,
    },
    Swap {
        path: String,
        on: bool,
    },
    Firewall {
        site: Site,
        openings: Vec<Opening>,
        closes: bool,
        /// They were not ours before, so a rollback removes them.
        is_new: bool,
    },
    RestartContainerd,
    Timer {
        on: bool,
    },
}

impl Work {
    pub(super) fn make_folders(&mut self, folder: &Path) {
        for missing in durable::missing_folders(folder) {
            let path = missing.to_string_lossy().into_owned();
            if !self
                .changes
                .iter()
                .any(|change| matches!(change, Change::Folder { path: planned, .. } if *planned == path))
            {
                self.changes.push(Change::Folder {
                    path,
                    old: None,
                    new: Access::new(Mode::PUBLIC_FOLDER, Owner::Root),
                });
            }
        }
    }

    /// Plans `new` at `path`, unless it is there already.
    pub(super) fn put(&mut self, path: &str, kind: Kind, new: Entry) -> Result<()> {
        let old = Entry::read(path)?;
        if old != new {
            if new != Entry::Absent {
                self.make_folders(folder_of(Path::new(path)));
            }
            self.changes.push(Change::File {
                path: path.to_owned(),
                kind,
                old,
                new,
            });
        }
        Ok(())
    }
}

impl Change {
    /// Files come before live values, so that a reboot half way finishes the job.
    /// The record of the installed bundle comes last.
    pub(super) fn stage(&self) -> u8 {
        match self {
            Self::AddEtcdUser | Self::Timer { on: false } => 0,
            Self::Folder { .. } => 1,
            Self::File {
                path,
                new: Entry::File { .. },
                ..
            } if path == INSTALLED => 9,
            Self::File { path, .. } if path == LEDGER => 8,
            Self::File { .. } | Self::CopyProgram { .. } => 2,
            Self::RemoveFolder(_) => 3,
            Self::RemoveEtcdUser | Self::ReloadUnits => 4,
            Self::LoadModule(_) => 5,
            Self::Sysctl { .. } | Self::HostName { .. } | Self::Swap { .. } => 6,
            Self::Firewall { closes, .. } => 6 + u8::from(*closes),
            Self::RestartContainerd | Self::Timer { on: true } => 7,
        }
    }

    pub(super) fn concerns_systemd(&self) -> bool {
        matches!(self, Self::File { path, .. } if path.starts_with("/etc/systemd/") || path == FSTAB)
    }

    pub fn diff(&self) -> String {
        match self {
            Self::File { path, kind, old, new }
                if old.content() != new.content() && path != INSTALLED && path != LEDGER =>
            {
                diff::changed_lines(path, *kind, old.content(), new.content())
            }
            _ => String::new(),
        }
    }

    pub(super) fn perform(&self) -> Result<()> {
        match self {
            Self::AddEtcdUser => add_etcd_user(),
            Self::RemoveEtcdUser => remove_etcd_user(),
            Self::Folder { path, new, .. } => {
                let (path, (user, group)) = (Path::new(path), new.owner.ids()?);
                if !path.is_dir() {
                    durable::make_folder(path, new.mode)?;
                }
                let set = std::os::unix::fs::chown(path, Some(user), Some(group))
                    .and_then(|()| durable::set_mode(path, new.mode));
                set.and_then(|()| durable::sync_folder_of(path))
                    .with_context(|| format!("cannot set up {}", path.display()))
            }
            Self::File { path, new, .. } => new.write(Path::new(path)),
            Self::CopyProgram { path, content } => {
                durable::make_folders(folder_of(Path::new(path)), Mode::PUBLIC_FOLDER)?;
                durable::write(Path::new(path), content, Mode(0o755), None)
            }
            Self::RemoveFolder(path) => match if_present(fs::remove_dir(path)) {
                Err(error) if error.kind() != std::io::ErrorKind::DirectoryNotEmpty => {
                    Err(error).context(format!("cannot remove {path}"))
                }
                _ => Ok(()),
            },
            Self::ReloadUnits => program::order("systemctl", &["daemon-reload"]),
            Self::LoadModule(name) => program::order("modprobe", &[name]),
            Self::Sysctl { key, value } => {
                // The interface that a logged key names may have gone since.
                if_present(fs::write(format!("/proc/sys/{key}"), value))
                    .map(drop)
                    .with_context(|| format!("cannot set {}", dotted(key)))
            }
            Self::HostName { new, .. } => nix::unistd::sethostname(new).context("cannot set the host name"),
            Self::Swap { path, on } => program::order(if *on { "swapon" } else { "swapoff" }, &[path]),
            Self::Firewall {
                site, openings, closes, ..
            } => site.change(openings, *closes),
            Self::RestartContainerd => restart_containerd(),
            Self::Timer { on } => program::order("systemctl", &[if *on { "start" } else { "stop" }, TIMER]),
        }
    }
}

/// A kubelet asks the runtime for its cgroup driver only when it starts.
fn restart_containerd() -> Result<()> {
    program::order("systemctl", &["try-restart", "containerd.service"])?;
    if Path::new(KUBELET_KUBECONFIG).exists() {
        program::order("systemctl", &["try-restart", "kubelet.service"])?;
    }
    Ok(())
}

fn add_etcd_user() -> Result<()> {
    if Group::from_name(ETCD_USER)?.is_none() {
        program::order("groupadd", &["--system", ETCD_USER])?;
    }
    if User::from_name(ETCD_USER)?.is_none() {
        let no_login = [
            "--no-create-home",
            "--home-dir=/nonexistent",
            "--shell=/usr/sbin/nologin",
        ];
        program::order(
            "useradd",
            &[&["--system", "--gid", ETCD_USER][..], &no_login, &[ETCD_USER]].concat(),
        )?;
    }
    Ok(())
}

fn remove_etcd_user() -> Result<()> {
    if User::from_name(ETCD_USER)?.is_some() {
        program::order("userdel", &[ETCD_USER])?;
    }
    if Group::from_name(ETCD_USER)?.is_some() {
        program::order("groupdel", &[ETCD_USER])?;
    }
    Ok(())
}

impl fmt::Display for Change {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AddEtcdUser => write!(formatter, "add the user and group {ETCD_USER}"),
            Self::RemoveEtcdUser => write!(formatter, "remove the user and group {ETCD_USER}"),
            Self::Folder { path, old: None, .. } => write!(formatter, "make the folder {path}"),
            Self::Folder { path, new, .. } => write!(formatter, "set the owner and mode ({}) of {path}", new.mode),
            Self::File { path, old, new, .. } => match (old, new) {
                (_, Entry::Absent) => write!(formatter, "remove {path}"),
                (_, Entry::Link { target }) => write!(formatter, "link {path} to {}", target.display()),
                (Entry::Absent, _) => write!(formatter, "create {path}"),
                (_, Entry::File { access, .. }) if old.content() == new.content() => {
                    write!(formatter, "set the owner and mode ({}) of {path}", access.mode)
                }
                _ => write!(formatter, "change {path}"),
            },
            Self::CopyProgram { path, .. } => write!(formatter, "copy this program to {path}, for {TIMER}"),
            Self::RemoveFolder(path) => write!(formatter, "remove the folder {path}, if it is empty"),
            Self::ReloadUnits => write!(formatter, "have systemd read its units again"),
            Self::LoadModule(name) => write!(formatter, "load the module {name}"),
            Self::Sysctl { key, value } => write!(formatter, "set {} to {value}", dotted(key)),
            Self::HostName { old, new } => write!(formatter, "rename the host from {old} to {new}"),
            Self::Swap { path, on } => write!(formatter, "turn the swap on {path} {}", if *on { "on" } else { "off" }),
            Self::Firewall {
                site,
                openings,
                closes,
                is_new,
            } => {
                let (blocks, allows): (Vec<_>, Vec<_>) = openings.iter().partition(|it| it.part == Part::Exception);
                let (for_blocks, for_allows) = match (closes, is_new) {
                    (true, _) => ("remove", "stop allowing"),
                    (false, true) => ("add", "allow"),
                    (false, false) => ("add", "put in its place our rule to allow"),
                };
                let parts = [(for_blocks, blocks), (for_allows, allows)]
                    .into_iter()
                    .filter(|(_, list)| !list.is_empty());
                let parts = parts.map(|(verb, list)| format!("{verb} {}", join(list, "; ")));
                write!(formatter, "in {site}, {}", join(parts, ", and "))
            }
            Self::RestartContainerd => write!(formatter, "restart containerd, and the kubelet of a joined node"),
            Self::Timer { on } => write!(formatter, "{} {TIMER}", if *on { "start" } else { "stop" }),
        }
    }
}
