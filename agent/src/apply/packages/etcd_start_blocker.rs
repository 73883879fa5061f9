//! A systemd drop-in that stops etcd from starting during the installation of its package.
//!
//! The package would otherwise start a new etcd cluster with one member. The drop-in also works if the host reboots
//! half way through the installation.

use std::path::Path;

use anyhow::Result;
use joinwright_common::durable;

use super::manager::{FILE_HEADER, write_file};
use crate::host::{exec, files, systemd};

const DROP_IN: &str = "/etc/systemd/system/etcd.service.d/joinwright-installing.conf";

/// Writes the drop-in, which gives the unit a condition that is never true.
pub fn create() -> Result<()> {
    write_file(DROP_IN, format!("{FILE_HEADER}[Unit]\nConditionPathExists=!/\n"))?;
    daemon_reload()
}

/// Whether the drop-in is in place.
pub fn exists() -> Result<bool> {
    files::exists(DROP_IN)
}

/// Removes the drop-in. With `disable_unit`, it first disables etcd.service, so that the next boot does not start it.
pub fn remove(disable_unit: bool) -> Result<()> {
    daemon_reload()?;
    if disable_unit
        && systemd::show_units(&["etcd.service"])?
            .iter()
            .any(systemd::Unit::exists)
    {
        exec::run("systemctl", &["disable", "etcd.service"])?;
        // Without a sync, a power cut could leave the unit enabled and the drop-in removed.
        nix::unistd::sync();
    }
    durable::remove(Path::new(DROP_IN))?;
    daemon_reload()
}

fn daemon_reload() -> Result<()> {
    exec::run("systemctl", &["daemon-reload"])
}
