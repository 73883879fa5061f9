//! Reads basic facts about the host: its CPUs and memory, its programs, its clock and SELinux.

use joinwright_model::systemd::{last_variable, parse_environment_file};
use joinwright_model::text_file::FileLocation;
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

use super::{FactError, FactResult, Facts};
use crate::host::{exec, files, systemd};

/// The host's CPUs and memory.
pub struct Resources {
    pub cpus: usize,
    /// The total memory, in bytes.
    pub total_memory: u64,
    /// In bytes.
    pub available_memory: u64,
}

pub fn read_resources(_: &Facts) -> FactResult<Resources> {
    let cpus_and_ram = RefreshKind::nothing()
        .with_cpu(CpuRefreshKind::nothing())
        .with_memory(MemoryRefreshKind::nothing().with_ram());
    let system = System::new_with_specifics(cpus_and_ram).map_err(FactError::new)?;
    if system.cpus().is_empty() || system.total_memory() == 0 {
        return Err(FactError::new("cannot read /proc/stat and /proc/meminfo"));
    }
    Ok(Resources {
        cpus: system.cpus().len(),
        total_memory: system.total_memory(),
        available_memory: system.available_memory(),
    })
}

/// Returns the programs that are not installed. It looks for `etcd`, and for the required and optional programs of this
/// Kubernetes version.
pub fn find_missing_programs(facts: &Facts) -> FactResult<Vec<&'static str>> {
    let requirements = facts.host_requirements();
    let mut programs = [requirements.programs, requirements.recommended_programs, &["etcd"]].concat();
    programs.retain(|name| exec::find_executable(name).is_none());
    Ok(programs)
}

/// Asks `timedatectl` whether NTP has synchronised the clock.
pub fn is_clock_synchronised(_: &Facts) -> FactResult<bool> {
    if !systemd::is_running() {
        return Err(FactError::new(
            "systemd is not running, so timedatectl cannot say whether the clock is synchronised",
        ));
    }
    let output = exec::output("timedatectl", &["show", "--value", "--property=NTPSynchronized"])?;
    Ok(output.trim() == "yes")
}

/// SELinux's current mode, and its mode after the next boot.
pub struct Selinux {
    /// `None` if SELinux is disabled or absent.
    pub enforcing: Option<bool>,
    /// The line of /etc/selinux/config that sets the mode to enforcing, if one does.
    pub enforcing_at_boot: Option<FileLocation>,
}

pub fn read_selinux(_: &Facts) -> FactResult<Selinux> {
    let config = parse_environment_file(&files::read_text("/etc/selinux/config")?.unwrap_or_default());
    let enforcing_setting =
        last_variable(&config, "SELINUX").filter(|mode| mode.value.eq_ignore_ascii_case("enforcing"));
    Ok(Selinux {
        enforcing: files::read_value("/sys/fs/selinux/enforce")?.map(|value| value == "1"),
        enforcing_at_boot: enforcing_setting.map(|setting| setting.location.clone()),
    })
}
