//! One change to the host, as a value that can be sorted and shown before it is made.

use std::fmt;

use joinwright_common::diff;
use joinwright_model::bundle::FileKind;
use joinwright_model::join;
use joinwright_model::paths::ETCD_USER;

use crate::bundle::INSTALLED_MANIFEST;
use crate::etcd::snapshot::SNAPSHOT_TIMER_UNIT;
use crate::firewall::rules::placement::RuleLocation;
use crate::firewall::rules::traffic_rule::{TrafficRule, TrafficRuleKind};
use crate::firewall::system::added_rules::ADDED_RULES_FILE;
use crate::host::file_state::{FileAccess, FileState};
use crate::host::mounts::FSTAB;
use crate::host::sysctl::dotted_name;

/// The drop-in that makes NetworkManager ignore Calico's interfaces.
pub(super) const NETWORK_MANAGER_DROP_IN: &str = "/etc/NetworkManager/conf.d/zz-joinwright.conf";

/// One change to the host. Its `Display` is the line that the user sees in the plan.
pub enum Change {
    /// Adds the user and group that etcd runs as.
    AddEtcdUser,
    /// Creates a folder if `old` is `None`, and sets its owner and mode.
    Folder {
        path: String,
        old: Option<FileAccess>,
        new: FileAccess,
    },
    /// Writes or removes a file or a symbolic link.
    File {
        path: String,
        kind: FileKind,
        old: FileState,
        new: FileState,
    },
    /// Installs a copy of the agent for the timer that saves etcd's snapshots. A rollback does not remove the copy.
    CopyAgent { path: String, content: Vec<u8> },
    /// Removes a folder if it is empty.
    RemoveFolder(String),
    /// Removes the user and group that etcd runs as.
    RemoveEtcdUser,
    /// Runs `systemctl daemon-reload`.
    DaemonReload,
    /// Makes NetworkManager read its settings again. That leaves its connections up.
    ReloadNetworkManager,
    /// Loads a kernel module.
    LoadModule(&'static str),
    /// Sets a sysctl in the running kernel. `key` is a path below /proc/sys.
    Sysctl { key: String, value: String },
    /// Sets the host name in the running kernel.
    HostName { old: String, new: String },
    /// Runs `swapon` or `swapoff`.
    Swap { path: String, on: bool },
    /// Adds or removes some of joinwright's firewall rules.
    Firewall {
        /// The part of the firewall that holds the rules, such as a firewalld zone or an nftables chain.
        location: RuleLocation,
        rules: Vec<TrafficRule>,
        /// Whether the rules are removed. Otherwise they are added.
        removes: bool,
        /// Whether the added rules are new. If not, the host had them before this apply, so a rollback keeps them.
        is_new: bool,
    },
    /// Restarts containerd, and the kubelet if it has joined.
    RestartContainerd,
    /// Starts, reloads or stops a systemd unit.
    Unit { name: &'static str, action: UnitAction },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UnitAction {
    Start,
    Reload,
    /// Reloads a unit that is running, and starts any other.
    ReloadOrRestart,
    Stop,
}

impl UnitAction {
    /// The command of `systemctl`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::Reload => "reload",
            Self::ReloadOrRestart => "reload-or-restart",
            Self::Stop => "stop",
        }
    }
}

/// When a change is made. The stages run in the order of this list.
///
/// Files come before the values in the running kernel, so that if the host reboots half way through, it loads those
/// values from the files.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ChangeStage {
    /// Adds the etcd user, and stops units.
    BeforeFiles,
    Folders,
    Files,
    RemoveFolders,
    /// Removes the etcd user, and reloads systemd and NetworkManager.
    AfterFiles,
    Modules,
    /// Sets sysctls, the host name and swap, and adds firewall rules.
    LiveValues,
    /// Removes firewall rules, restarts containerd, and starts or reloads units.
    AfterLiveValues,
    /// Updates the record of joinwright's firewall rules.
    RecordFirewallRules,
    /// Writes the record of the installed bundle.
    RecordBundle,
}

impl Change {
    /// Returns when this change is made, relative to the others.
    pub(super) fn stage(&self) -> ChangeStage {
        match self {
            Self::AddEtcdUser
            | Self::Unit {
                action: UnitAction::Stop,
                ..
            } => ChangeStage::BeforeFiles,
            Self::Folder { .. } => ChangeStage::Folders,
            Self::File { path, new, .. } if path == INSTALLED_MANIFEST && matches!(new, FileState::File { .. }) => {
                ChangeStage::RecordBundle
            }
            Self::File { path, .. } if path == ADDED_RULES_FILE => ChangeStage::RecordFirewallRules,
            Self::File { .. } | Self::CopyAgent { .. } => ChangeStage::Files,
            Self::RemoveFolder(_) => ChangeStage::RemoveFolders,
            Self::RemoveEtcdUser | Self::DaemonReload | Self::ReloadNetworkManager => ChangeStage::AfterFiles,
            Self::LoadModule(_) => ChangeStage::Modules,
            Self::Sysctl { .. } | Self::HostName { .. } | Self::Swap { .. } | Self::Firewall { removes: false, .. } => {
                ChangeStage::LiveValues
            }
            Self::Firewall { removes: true, .. } | Self::RestartContainerd | Self::Unit { .. } => {
                ChangeStage::AfterLiveValues
            }
        }
    }

    /// Whether this changes a file that systemd makes its units from.
    pub(super) fn needs_daemon_reload(&self) -> bool {
        matches!(self, Self::File { path, .. } if path.starts_with("/etc/systemd/") || path == FSTAB)
    }

    pub(super) fn needs_network_manager_reload(&self) -> bool {
        matches!(self, Self::File { path, .. } if path == NETWORK_MANAGER_DROP_IN)
    }

    /// Returns the diff of a file's content, with secrets hidden. It is empty for other changes, and for the agent's
    /// own records.
    pub fn diff(&self) -> String {
        let Self::File { path, kind, old, new } = self else {
            return String::new();
        };
        if old.content() == new.content() || path == INSTALLED_MANIFEST || path == ADDED_RULES_FILE {
            return String::new();
        }
        diff::unified_without_context(path, *kind, old.content(), new.content())
    }
}

impl fmt::Display for Change {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AddEtcdUser => write!(formatter, "add the user and group {ETCD_USER}"),
            Self::RemoveEtcdUser => write!(formatter, "remove the user and group {ETCD_USER}"),
            Self::Folder { path, old: None, .. } => write!(formatter, "create the folder {path}"),
            Self::Folder { path, new, .. } => write!(formatter, "set the owner and mode ({}) of {path}", new.mode),
            Self::File { path, old, new, .. } => formatter.write_str(&describe_file_change(path, old, new)),
            Self::CopyAgent { path, .. } => write!(formatter, "copy this program to {path}, for {SNAPSHOT_TIMER_UNIT}"),
            Self::RemoveFolder(path) => write!(formatter, "remove the folder {path}, if it is empty"),
            Self::DaemonReload => write!(formatter, "run `systemctl daemon-reload`"),
            Self::ReloadNetworkManager => write!(formatter, "reload NetworkManager's settings"),
            Self::LoadModule(name) => write!(formatter, "load the kernel module {name}"),
            Self::Sysctl { key, value } => write!(formatter, "set {} to {value}", dotted_name(key)),
            Self::HostName { old, new } => write!(formatter, "rename the host from {old} to {new}"),
            Self::Swap { path, on: true } => write!(formatter, "turn on the swap area {path}"),
            Self::Swap { path, on: false } => write!(formatter, "turn off the swap area {path}"),
            Self::Firewall {
                location,
                rules,
                removes,
                is_new,
            } => {
                let actions = describe_firewall_actions(rules, *removes, *is_new);
                write!(formatter, "in {location}, {actions}")
            }
            Self::RestartContainerd => write!(formatter, "restart containerd, and the kubelet if it has joined"),
            Self::Unit {
                name,
                action: UnitAction::ReloadOrRestart,
            } => write!(formatter, "start or reload {name}"),
            Self::Unit { name, action } => write!(formatter, "{} {name}", action.as_str()),
        }
    }
}

fn describe_file_change(path: &str, old: &FileState, new: &FileState) -> String {
    match new {
        FileState::Absent => format!("remove {path}"),
        FileState::Link { target } => format!("link {path} to {}", target.display()),
        FileState::File { .. } if *old == FileState::Absent => format!("create {path}"),
        FileState::File { access, .. } if old.content() == new.content() => {
            format!("set the owner and mode ({}) of {path}", access.mode)
        }
        FileState::File { .. } => format!("change {path}"),
    }
}

/// Describes a firewall change, with the blocking rules first. A blocking rule is an exception to a wider allow rule.
fn describe_firewall_actions(rules: &[TrafficRule], removes: bool, is_new: bool) -> String {
    let (blocking, allowing): (Vec<_>, Vec<_>) = rules
        .iter()
        .partition(|rule| rule.kind == TrafficRuleKind::RejectRequests);

    let mut actions = Vec::new();
    if !blocking.is_empty() {
        let verb = if removes { "remove" } else { "add" };
        actions.push(format!("{verb} {}", join(blocking, "; ")));
    }
    if !allowing.is_empty() {
        let verb = if removes {
            "stop allowing"
        } else if is_new {
            "allow"
        } else {
            "reinsert joinwright's rule that allows"
        };
        actions.push(format!("{verb} {}", join(allowing, "; ")));
    }
    join(actions, ", and ")
}
