//! Makes the planned changes on the host.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::chown;
use std::path::Path;

use anyhow::{Context, Result};
use joinwright_common::durable;
use joinwright_common::files::{none_if_missing, parent_folder};
use joinwright_model::bundle::FileMode;
use joinwright_model::paths::{ETCD_USER, KUBELET_KUBECONFIG};
use nix::unistd::{Group, User, sethostname};

use super::change::Change;
use crate::host::exec;
use crate::host::file_state::FileAccess;
use crate::host::progress::fail_point;
use crate::host::sysctl::dotted_name;

/// Makes the changes in order, and logs each. Stops at the first that fails.
pub fn perform_all(changes: &[Change]) -> Result<()> {
    for (index, change) in changes.iter().enumerate() {
        // Tests can kill the process at a fail point, to simulate a power cut.
        fail_point(index);
        perform(change)?;
        log::info!("{change}");
    }
    fail_point(changes.len());
    Ok(())
}

fn perform(change: &Change) -> Result<()> {
    match change {
        Change::AddEtcdUser => add_etcd_user(),
        Change::RemoveEtcdUser => remove_etcd_user(),
        Change::Folder { path, new, .. } => set_up_folder(Path::new(path), new),
        Change::File { path, new, .. } => new.write(Path::new(path)),
        Change::CopyAgent { path, content } => write_executable(Path::new(path), content),
        Change::RemoveFolder(path) => remove_folder_if_empty(path),
        Change::DaemonReload => exec::run("systemctl", &["daemon-reload"]),
        Change::ReloadNetworkManager => reload_network_manager_settings(),
        Change::LoadModule(name) => exec::run("modprobe", &[name]),
        Change::Sysctl { key, value } => set_sysctl(key, value),
        Change::HostName { new, .. } => sethostname(new).context("cannot set the host name"),
        Change::Swap { path, on: true } => exec::run("swapon", &[path]),
        Change::Swap { path, on: false } => exec::run("swapoff", &[path]),
        Change::Firewall {
            location,
            rules,
            removes,
            ..
        } => location.add_or_remove_rules(rules, *removes),
        Change::RestartContainerd => restart_containerd(),
        Change::Unit { name, action } => exec::run("systemctl", &[action.as_str(), name]),
    }
}

/// `systemctl reload` would also write /etc/resolv.conf anew. The flag 1 limits the reload to NetworkManager's config.
fn reload_network_manager_settings() -> Result<()> {
    let name = "org.freedesktop.NetworkManager";
    exec::run(
        "busctl",
        &[
            "call",
            name,
            "/org/freedesktop/NetworkManager",
            name,
            "Reload",
            "u",
            "1",
        ],
    )
}

fn add_etcd_user() -> Result<()> {
    if Group::from_name(ETCD_USER)?.is_none() {
        exec::run("groupadd", &["--system", ETCD_USER])?;
    }
    if User::from_name(ETCD_USER)?.is_none() {
        let arguments = [
            "--system",
            "--gid",
            ETCD_USER,
            "--no-create-home",
            "--home-dir=/nonexistent",
            "--shell=/usr/sbin/nologin",
            ETCD_USER,
        ];
        exec::run("useradd", &arguments)?;
    }
    Ok(())
}

fn remove_etcd_user() -> Result<()> {
    if User::from_name(ETCD_USER)?.is_some() {
        exec::run("userdel", &[ETCD_USER])?;
    }
    if Group::from_name(ETCD_USER)?.is_some() {
        exec::run("groupdel", &[ETCD_USER])?;
    }
    Ok(())
}

/// Creates the folder if it is missing, and sets its owner and mode.
fn set_up_folder(path: &Path, access: &FileAccess) -> Result<()> {
    let (user, group) = access.owner.resolve_ids()?;
    if !path.is_dir() {
        durable::create_folder(path, access.mode)?;
    }
    chown(path, Some(user), Some(group))
        .and_then(|()| durable::set_mode(path, access.mode))
        .and_then(|()| durable::sync_parent_folder(path))
        .with_context(|| format!("cannot set the owner and mode of {}", path.display()))
}

fn write_executable(path: &Path, content: &[u8]) -> Result<()> {
    durable::create_folder_with_parents(parent_folder(path), FileMode::PUBLIC_FOLDER)?;
    let default_owner = None;
    durable::write(path, content, FileMode(0o755), default_owner)
}

fn remove_folder_if_empty(path: &str) -> Result<()> {
    match none_if_missing(fs::remove_dir(path)) {
        Err(error) if error.kind() != ErrorKind::DirectoryNotEmpty => {
            Err(error).context(format!("cannot remove {path}"))
        }
        _ => Ok(()),
    }
}

/// Sets a sysctl if it exists. In a rollback, the key may name an interface that has been removed since.
fn set_sysctl(key: &str, value: &str) -> Result<()> {
    none_if_missing(fs::write(format!("/proc/sys/{key}"), value))
        .with_context(|| format!("cannot set {}", dotted_name(key)))?;
    Ok(())
}

/// Restarts containerd, and also a joined kubelet, which asks the runtime for its cgroup driver only when it starts.
pub fn restart_containerd() -> Result<()> {
    // After several recent starts, systemd would stop containerd and refuse to start it. This resets that count, and
    // fails only if the unit is not loaded.
    let _ = exec::run("systemctl", &["reset-failed", "containerd.service"]);
    exec::run("systemctl", &["try-restart", "containerd.service"])?;
    if Path::new(KUBELET_KUBECONFIG).exists() {
        exec::run("systemctl", &["try-restart", "kubelet.service"])?;
    }
    Ok(())
}
