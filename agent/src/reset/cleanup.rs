//! Runs `kubeadm reset` in a way that cannot harm etcd, and moves a stacked member's data aside instead of deleting it.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use joinwright_common::durable;
use joinwright_model::bundle::FileMode;
use joinwright_model::names::EtcdMode;
use joinwright_model::paths::KUBERNETES_PKI;

use crate::etcd::local::{self, LocalMember};
use crate::etcd::snapshot::file_timestamp;
use crate::facts::expected::ExpectedState;
use crate::host::{exec, files};

/// The timeout is long because each pod gets its termination grace period.
const KUBEADM_RESET_TIMEOUT: Duration = Duration::from_secs(600);
/// How many of kubeadm's last lines an error message quotes.
const MAX_QUOTED_LINES: usize = 4;

/// The flags of etcd that name a certificate or a key.
const ETCD_TLS_FLAGS: [&str; 6] = [
    "cert-file",
    "key-file",
    "trusted-ca-file",
    "peer-cert-file",
    "peer-key-file",
    "peer-trusted-ca-file",
];

/// Whether this host has an etcd member that joinwright may remove and stop.
///
/// A member under systemd only counts if there is a bundle. Without a bundle, joinwright did not set it up, and leaves
/// it alone.
pub fn has_managed_etcd_member(expected: &ExpectedState) -> bool {
    expected.etcd.data_dir.is_some() && (expected.etcd.mode == EtcdMode::Stacked || expected.has_bundle())
}

/// Fails if `kubeadm reset` would delete a certificate or key of an etcd unit that joinwright does not manage.
///
/// `kubeadm reset` empties /etc/kubernetes/pki, where a member that was set up by hand often has those files.
pub fn ensure_reset_is_safe_for_etcd(expected: &ExpectedState) -> Result<()> {
    let Some(unit) = local::find_unit()? else {
        return Ok(());
    };
    let is_managed_unit = has_managed_etcd_member(expected) && expected.etcd.mode == EtcdMode::Systemd;
    if !unit.is_active_or_enabled() || is_managed_unit {
        return Ok(());
    }

    let member = LocalMember::from_unit(&unit)?;
    for flag in ETCD_TLS_FLAGS {
        if let Some(path) = member.host_path(flag)
            && Path::new(&path).starts_with(KUBERNETES_PKI)
        {
            bail!(
                "{} uses {path}, which `kubeadm reset` would delete. Move that unit's certificates and keys out of \
                 {KUBERNETES_PKI} first",
                unit.name
            );
        }
    }
    Ok(())
}

/// Runs `kubeadm reset`. Without `cri_socket`, kubeadm looks for the container runtime itself.
pub fn run_kubeadm_reset(cri_socket: Option<&str>) -> Result<()> {
    let socket_flag = cri_socket.map(|path| format!("--cri-socket=unix://{path}"));
    let mut arguments = vec![
        "reset",
        "--force",
        // This phase must never run, because it deletes etcd's data.
        "--skip-phases=remove-etcd-member",
        // Without a kubeconfig, kubeadm does not wait for a cluster that may be gone.
        "--kubeconfig=/nonexistent",
    ];
    if let Some(flag) = &socket_flag {
        arguments.push(flag);
    }

    let mut lines = Vec::new();
    let deadline = Instant::now() + KUBEADM_RESET_TIMEOUT;
    let succeeded = exec::run_streaming("kubeadm", &arguments, deadline, |line| lines.push(line.to_owned()))?;
    // `None` means that kubeadm was killed at the deadline.
    if succeeded != Some(true) {
        let last_lines = &lines[lines.len().saturating_sub(MAX_QUOTED_LINES)..];
        bail!("`kubeadm reset` failed: {}", last_lines.join(" "));
    }
    Ok(())
}

/// Lists the names in etcd's data directory, without the `lost+found` that a mount point has.
pub fn list_etcd_data(data_dir: &str) -> Result<Vec<String>> {
    let mut names = files::list_names(data_dir)?;
    names.retain(|name| name != "lost+found");
    Ok(names)
}

/// Moves the contents of a stacked member's data directory to a new folder beside it, since kubeadm needs the directory
/// empty.
///
/// Returns the new folder, or `None` if there was nothing to move.
pub fn move_stacked_etcd_data_aside(data_dir: &str) -> Result<Option<String>> {
    let names = list_etcd_data(data_dir)?;
    if names.is_empty() {
        return Ok(None);
    }

    let destination = format!("{data_dir}.aside-{}", file_timestamp());
    durable::create_folder(Path::new(&destination), FileMode::PRIVATE_FOLDER)?;

    // Use `mv`, because the data directory may be a separate file system, and a rename cannot cross file systems.
    let paths: Vec<_> = names.iter().map(|name| format!("{data_dir}/{name}")).collect();
    let mut arguments = vec!["--target-directory", &destination];
    arguments.extend(paths.iter().map(String::as_str));
    exec::run("mv", &arguments)?;
    Ok(Some(destination))
}
