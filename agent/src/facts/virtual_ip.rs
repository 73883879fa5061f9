//! Reads who holds the virtual address, and the state of this host's keepalived.

use joinwright_model::join;

use super::post_join::query_local_api_readiness;
use super::{FactError, FactResult, Facts};
use crate::host::network::neighbours::{self, Mac};
use crate::host::{exec, files};
use crate::keepalived::{self, VrrpInstance};
use crate::logs::{Failure, journal, unit};

/// The hosts that hold the virtual address.
#[derive(Debug, Clone, Default)]
pub struct Holders {
    /// The names of the control planes, which may include this node.
    pub control_planes: Vec<String>,
    /// The MAC addresses of the hosts that are no control plane in the bundle.
    pub strangers: Vec<String>,
}

/// What keepalived lacks on this host.
#[derive(Default)]
pub struct KeepalivedState {
    pub missing_programs: Vec<&'static str>,
    /// The files that are missing, or differ from what `apply` would write.
    pub differing_files: Vec<&'static str>,
    /// Why the unit is down or keeps restarting.
    pub failure: Option<Failure>,
    /// keepalived's last lines, if it is in the state FAULT although this host's API server is ready.
    pub unexplained_fault: Option<Vec<String>>,
}

impl Facts {
    /// Returns this control plane's part in holding the virtual address. Fails if it has none.
    pub fn vrrp_instance(&self) -> FactResult<VrrpInstance> {
        let instance = VrrpInstance::new(self.expected.require_plan()?, self.links()?);
        let instance = instance.map_err(|error| FactError::explained_by_check("identity.address", error))?;
        instance.ok_or_else(|| FactError::new("this host holds no virtual address"))
    }
}

/// Asks the link for the virtual address, and for each control plane's own. A holder answers both with one MAC address.
pub fn find_holders(facts: &Facts) -> FactResult<Holders> {
    let instance = facts.vrrp_instance()?;
    let links = facts.links()?;
    let is_held_here = links.find_address(instance.virtual_ip).is_some();

    let peer_addresses: Vec<_> = instance.peers.iter().map(|(_, address)| *address).collect();
    let targets = [&[instance.virtual_ip], &peer_addresses[..]].concat();
    let awaited = if is_held_here { &peer_addresses } else { &targets };
    let answers = neighbours::ask(&instance.interface, instance.own_address.addr(), &targets, awaited)?;

    let mut holders = Holders::default();
    if is_held_here {
        holders.control_planes.push(facts.expected.name.clone());
    }
    let is_own = |mac: &&Mac| links.macs.values().any(|own| *own == hex::encode(mac));
    for mac in answers
        .get(&instance.virtual_ip)
        .into_iter()
        .flatten()
        .filter(|mac| !is_own(mac))
    {
        let has_mac = |address| answers.get(address).is_some_and(|macs| macs.contains(mac));
        let owners: Vec<_> = instance.peers.iter().filter(|(_, address)| has_mac(address)).collect();
        match owners[..] {
            [(name, _)] => holders.control_planes.push(name.clone()),
            // One MAC address for several hosts is that of a router which answers for them.
            _ => holders.strangers.push(join(mac.map(|byte| format!("{byte:02x}")), ":")),
        }
    }
    holders.control_planes.sort();
    holders.control_planes.dedup();
    Ok(holders)
}

pub fn read_keepalived_state(facts: &Facts) -> FactResult<KeepalivedState> {
    let mut state = KeepalivedState::default();
    let is_missing = |program: &&str| exec::find_executable(program).is_none();
    state
        .missing_programs
        .extend(keepalived::PROGRAMS.into_iter().filter(is_missing));
    for (path, content) in facts.vrrp_instance()?.files() {
        if files::read_text(path)?.is_none_or(|file| file.text != content) {
            state.differing_files.push(path);
        }
    }
    if let Some(unit) = facts.units()?.get(keepalived::UNIT) {
        state.failure = unit::find_failure(unit, Vec::new)?;
        if unit.is_active() && facts.expected.has_joined() {
            state.unexplained_fault = find_unexplained_fault(facts)?;
        }
    }
    Ok(state)
}

fn find_unexplained_fault(facts: &Facts) -> FactResult<Option<Vec<String>>> {
    let is_api_server_ready = || matches!(query_local_api_readiness(facts), Ok(Ok(failures)) if failures.is_empty());
    if read_lines_if_in_fault()?.is_none() || !is_api_server_ready() {
        return Ok(None);
    }
    // The API server may have become ready only just now.
    std::thread::sleep(keepalived::LONGEST_SCRIPT_DELAY);
    Ok(read_lines_if_in_fault()?.filter(|_| is_api_server_ready()))
}

/// keepalived shows its state only in its log, unless it is sent a signal.
fn read_lines_if_in_fault() -> FactResult<Option<Vec<String>>> {
    const QUOTED_LINES: usize = 3;
    let mut lines = Vec::new();
    journal::read(keepalived::UNIT, "--lines=50", |entry| {
        lines.extend((!entry.is_from_systemd).then_some(entry.message));
    })?;
    let mut lower_case = lines.iter().map(|line| line.to_lowercase());
    let last_change = lower_case.rfind(|line| line.contains("entering ") && line.contains(" state"));
    let is_in_fault = last_change.is_some_and(|line| line.contains("fault state"));
    Ok(is_in_fault.then(|| lines.split_off(lines.len().saturating_sub(QUOTED_LINES))))
}
