//! Installs the agent's program and systemd unit where no package provides them, and starts the service.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use joinwright_common::durable;
use joinwright_model::bundle::FileMode;
use joinwright_model::paths::AGENT_PROGRAMS;

use super::context::Bootstrap;
use crate::host::systemd::AGENT_UNIT;
use crate::host::{exec, files, systemd};

const UNIT_FILE: &str = "/etc/systemd/system/joinwright-agent.service";
/// Marks a unit file that `bootstrap` wrote. If the agent's package is installed later, it takes over a unit with this
/// mark.
const UNIT_HEADER: &str = "# Written by `joinwright-agent bootstrap`. Put changes in a drop-in.\n";
const UNIT_BODY: &str = include_str!("../../../systemd/joinwright-agent.service");

/// Where `bootstrap` installs a copy of the running program.
const COPIED_PROGRAM: &str = AGENT_PROGRAMS[0];
/// Where a package installs the program.
const PACKAGED_PROGRAM: &str = AGENT_PROGRAMS[1];

const EXECUTABLE_MODE: FileMode = FileMode(0o755);

/// One change that `bootstrap` makes to set up the agent's service and the kubelet's.
pub enum ServiceChange {
    /// Installs these bytes as the agent's program.
    InstallProgram(Vec<u8>),
    /// Writes this text to the unit file.
    WriteUnit(String),
    /// Enables the agent's service, and starts or restarts it.
    StartAgent,
    EnableKubelet,
}

impl ServiceChange {
    /// Describes the change in one line.
    pub fn describe(&self) -> String {
        match self {
            Self::InstallProgram(_) => format!("install this program as {COPIED_PROGRAM}"),
            Self::WriteUnit(_) => format!("write {UNIT_FILE}"),
            Self::StartAgent => format!("enable and start {AGENT_UNIT}"),
            Self::EnableKubelet => "enable kubelet.service".to_owned(),
        }
    }

    /// Makes the change.
    pub fn perform(&self) -> Result<()> {
        let owner = None;
        match self {
            Self::InstallProgram(content) => durable::write(Path::new(COPIED_PROGRAM), content, EXECUTABLE_MODE, owner),
            Self::WriteUnit(text) => {
                durable::write(Path::new(UNIT_FILE), text.as_bytes(), FileMode::PUBLIC, owner)?;
                exec::run("systemctl", &["daemon-reload"])
            }
            Self::StartAgent => {
                exec::run("systemctl", &["enable", AGENT_UNIT])?;
                exec::run("systemctl", &["restart", AGENT_UNIT])
            }
            Self::EnableKubelet => exec::run("systemctl", &["enable", "kubelet.service"]),
        }
    }
}

/// Lists the changes that this host needs, in the order in which to make them.
pub fn plan_changes(bootstrap: &Bootstrap<'_>) -> Result<Vec<ServiceChange>> {
    let units = systemd::show_units(&[AGENT_UNIT, "kubelet.service"])?;
    let [agent_unit, kubelet_unit] = &units[..] else {
        bail!("systemctl does not list {AGENT_UNIT} and kubelet.service")
    };
    ensure!(
        !agent_unit.is_masked(),
        "{AGENT_UNIT} is masked. Run `systemctl unmask {AGENT_UNIT}`"
    );

    let wanted_text = [UNIT_HEADER, UNIT_BODY].concat();
    let unit_file = files::read_text(UNIT_FILE)?;
    let was_written_by_bootstrap = unit_file
        .as_ref()
        .is_some_and(|file| file.text.starts_with(UNIT_HEADER));
    let needs_unit_file = match &unit_file {
        Some(file) => was_written_by_bootstrap && file.text != wanted_text,
        None => !agent_unit.exists(),
    };

    let mut changes = Vec::new();
    let manages_unit = was_written_by_bootstrap || !agent_unit.exists();
    if let Some(content) = program_to_install(manages_unit)? {
        changes.push(ServiceChange::InstallProgram(content));
    }
    if needs_unit_file {
        changes.push(ServiceChange::WriteUnit(wanted_text));
    }
    if !changes.is_empty() || !agent_unit.is_enabled() || !agent_unit.is_active() {
        changes.push(ServiceChange::StartAgent);
    }

    // kubeadm starts the kubelet, but does not enable it.
    let runs_kubelet = bootstrap.plan().node.roles.runs_kubelet();
    if runs_kubelet && kubelet_unit.unit_file_state == "disabled" && !bootstrap.is_fully_joined()? {
        changes.push(ServiceChange::EnableKubelet);
    }
    Ok(changes)
}

/// Returns the content of the running program, if the installed copy is missing or has to be updated.
///
/// An existing copy is replaced only if `bootstrap` also manages the unit. If not, someone else installed that copy.
fn program_to_install(manages_unit: bool) -> Result<Option<Vec<u8>>> {
    let is_managed_elsewhere = if files::exists(COPIED_PROGRAM)? {
        !manages_unit || Path::new(COPIED_PROGRAM).is_symlink()
    } else {
        files::exists(PACKAGED_PROGRAM)?
    };
    if is_managed_elsewhere {
        return Ok(None);
    }

    let running_program = std::fs::read("/proc/self/exe").context("cannot read this program")?;
    let is_up_to_date = std::fs::read(COPIED_PROGRAM).is_ok_and(|copy| copy == running_program);
    if is_up_to_date {
        return Ok(None);
    }
    Ok(Some(running_program))
}
