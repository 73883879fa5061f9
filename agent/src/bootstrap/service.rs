//! The agent's own service, where no package has brought it.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use joinwright_common::durable;
use joinwright_model::bundle::Mode;
use joinwright_model::paths::AGENT_PROGRAMS;

use super::Run;
use crate::host::systemd::AGENT_UNIT;
use crate::host::{files, program, systemd};

const UNIT_FILE: &str = "/etc/systemd/system/joinwright-agent.service";
/// By this, a package knows what to take over.
const HEADER: &str = "# Written by `joinwright-agent bootstrap`. Put changes in a drop-in.\n";

pub enum Step {
    InstallProgram(Vec<u8>),
    WriteUnit(String),
    Start,
    EnableKubelet,
}

impl Step {
    pub fn describe(&self) -> String {
        match self {
            Self::InstallProgram(_) => format!("install this program as {}", AGENT_PROGRAMS[0]),
            Self::WriteUnit(_) => format!("write {UNIT_FILE}"),
            Self::Start => format!("enable and start {AGENT_UNIT}"),
            Self::EnableKubelet => "enable kubelet.service".to_owned(),
        }
    }

    pub fn perform(&self) -> Result<()> {
        let systemctl = |arguments: &[&str]| program::order("systemctl", arguments);
        match self {
            Self::InstallProgram(own) => durable::write(Path::new(AGENT_PROGRAMS[0]), own, Mode(0o755), None),
            Self::WriteUnit(text) => durable::write(Path::new(UNIT_FILE), text.as_bytes(), Mode::PUBLIC, None)
                .and_then(|()| systemctl(&["daemon-reload"])),
            Self::Start => systemctl(&["enable", AGENT_UNIT]).and_then(|()| systemctl(&["restart", AGENT_UNIT])),
            Self::EnableKubelet => systemctl(&["enable", "kubelet.service"]),
        }
    }
}

/// Beside our own unit, the copy is ours to renew.
fn renew_program(is_our_unit: bool) -> Result<Option<Step>> {
    let has_copy = files::exists(AGENT_PROGRAMS[0])?;
    let is_others = if has_copy {
        !is_our_unit || Path::new(AGENT_PROGRAMS[0]).is_symlink()
    } else {
        files::exists(AGENT_PROGRAMS[1])?
    };
    if is_others {
        return Ok(None);
    }
    let own = std::fs::read("/proc/self/exe").context("cannot read this program")?;
    Ok((!std::fs::read(AGENT_PROGRAMS[0]).is_ok_and(|copy| copy == own)).then_some(Step::InstallProgram(own)))
}

pub(super) fn plan(run: &Run<'_>) -> Result<Vec<Step>> {
    let units = systemd::units(&[AGENT_UNIT, "kubelet.service"])?;
    let [own, kubelet] = &units[..] else {
        anyhow::bail!("systemctl does not list the units")
    };
    ensure!(
        !own.is_masked(),
        "{AGENT_UNIT} is masked. Run `systemctl unmask {AGENT_UNIT}`"
    );
    let (wanted, old) = (
        [HEADER, include_str!("../../../systemd/joinwright-agent.service")].concat(),
        files::text(UNIT_FILE)?,
    );
    let is_ours = old.as_ref().is_some_and(|old| old.text.starts_with(HEADER));
    let mut steps = Vec::from_iter(renew_program(is_ours || !own.exists())?);
    if old.map_or(!own.exists(), |old| is_ours && old.text != wanted) {
        steps.push(Step::WriteUnit(wanted));
    }
    if !steps.is_empty() || !own.is_enabled() || !own.is_active() {
        steps.push(Step::Start);
    }
    // kubeadm starts it, and does not enable it.
    if run.plan().node.roles.runs_kubelet() && kubelet.file_state == "disabled" && !run.is_joined()? {
        steps.push(Step::EnableKubelet);
    }
    Ok(steps)
}
