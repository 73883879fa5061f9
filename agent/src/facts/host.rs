//! Units, resources, programs, the clock and SELinux.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Context;
use joinwright_model::systemd::{environment_file, last};
use joinwright_model::text_file::Place;
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

use super::{Fact, FactError, Facts};
use crate::host::systemd;
use crate::host::systemd::Unit;
use crate::host::{files, program};
use crate::kube::eviction;

/// One `systemctl` call reads these, and those of `WHILE_IN_USE` that may be.
const UNITS: &[&str] = &[
    "containerd.service",
    "crio.service",
    "kubelet.service",
    "swap.target",
    "systemd-modules-load.service",
    "systemd-sysctl.service",
];
const OF_SNAPSHOTS: &[&str] = &[crate::etcd::snapshot::SERVICE, crate::etcd::snapshot::TIMER];
/// They matter only while active or enabled. Each unit that systemd is asked about costs it milliseconds.
const WHILE_IN_USE: &[&str] = &[
    "dphys-swapfile.service",
    "firewalld.service",
    "ip6tables.service",
    "iptables.service",
    "kube-apiserver.service",
    "netfilter-persistent.service",
    "NetworkManager.service",
    "nftables.service",
    "nm-cloud-setup.service",
    "systemd-networkd.service",
    "systemd-resolved.service",
    "ufw.service",
    "zram-config.service",
    "zramswap.service",
];

/// Empty on a host without systemd.
#[derive(Clone, Default)]
pub struct Units(pub Vec<Unit>);

impl Units {
    pub fn get(&self, name: &str) -> Option<&Unit> {
        debug_assert!(
            [UNITS, OF_SNAPSHOTS, WHILE_IN_USE].concat().contains(&name),
            "{name} is not read"
        );
        self.0.iter().find(|unit| unit.name == name && unit.exists())
    }

    pub fn is(&self, name: &str, state: fn(&Unit) -> bool) -> bool {
        self.get(name).is_some_and(state)
    }
}

pub fn units(facts: &Facts) -> Fact<Units> {
    if !systemd::is_running() {
        return Ok(Units::default());
    }
    let of_snapshots = if facts.expected.etcd.snapshots.is_some() {
        OF_SNAPSHOTS
    } else {
        &[]
    };
    Ok(Units(systemd::units(
        &[UNITS, of_snapshots, &systemd::maybe_in_use(WHILE_IN_USE)].concat(),
    )?))
}

pub struct Resources {
    pub cpus: usize,
    /// In bytes.
    pub memory: u64,
    pub available_memory: u64,
}

pub fn resources(_: &Facts) -> Fact<Resources> {
    let wanted = RefreshKind::nothing()
        .with_cpu(CpuRefreshKind::nothing())
        .with_memory(MemoryRefreshKind::nothing().with_ram());
    let system = System::new_with_specifics(wanted).map_err(FactError::new)?;
    if system.cpus().is_empty() || system.total_memory() == 0 {
        return Err(FactError::new("cannot read /proc/stat and /proc/meminfo"));
    }
    Ok(Resources {
        cpus: system.cpus().len(),
        memory: system.total_memory(),
        available_memory: system.available_memory(),
    })
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DiskUse {
    Kubelet,
    Images,
    Etcd,
}

#[derive(Debug, Clone, Copy)]
pub struct Amount {
    pub free: u64,
    pub total: u64,
}

pub struct Disk {
    pub path: String,
    pub purpose: DiskUse,
    pub device: u64,
    pub bytes: Amount,
    /// The total is 0 on a file system that makes inodes as it needs them.
    pub inodes: Amount,
}

fn disk(path: &str, purpose: DiskUse) -> anyhow::Result<Disk> {
    // Before the join, the folder may not exist yet; it will be made on its parent's file system.
    let existing = Path::new(path)
        .ancestors()
        .find(|folder| folder.exists())
        .unwrap_or(Path::new("/"));
    let stats = nix::sys::statvfs::statvfs(existing).with_context(|| format!("cannot measure {path}"))?;
    let block = stats.fragment_size();
    Ok(Disk {
        path: path.to_owned(),
        purpose,
        device: existing.metadata()?.dev(),
        bytes: Amount {
            free: stats.blocks_available().saturating_mul(block),
            total: stats.blocks().saturating_mul(block),
        },
        inodes: Amount {
            free: stats.files_free(),
            total: stats.files(),
        },
    })
}

pub fn disks(facts: &Facts) -> Fact<Vec<Disk>> {
    let mut disks = Vec::new();
    if facts.expected.roles.runs_kubelet() {
        disks.push(disk(&facts.kubelet()?.root, DiskUse::Kubelet)?);
        // A config that containerd cannot read is runtime.cri's to report.
        let configured = facts
            .containerd()
            .ok()
            .and_then(|found| found.as_ref()?.effective.as_ref().ok()?.root.as_deref());
        let default = if program::find("crio").is_some() {
            "/var/lib/containers"
        } else {
            "/var/lib/containerd"
        };
        disks.push(disk(configured.unwrap_or(default), DiskUse::Images)?);
    }
    if let Some(folder) = &facts.expected.etcd.data_dir {
        disks.push(disk(folder.as_str(), DiskUse::Etcd)?);
    }
    Ok(disks)
}

pub fn missing_programs(facts: &Facts) -> Fact<Vec<&'static str>> {
    let needs = facts.host_needs();
    let programs = needs.programs.iter().chain(needs.optional_programs).chain(&["etcd"]);
    Ok(programs.copied().filter(|name| program::find(name).is_none()).collect())
}

pub fn clock_is_synchronised(_: &Facts) -> Fact<bool> {
    if !systemd::is_running() {
        return Err(FactError::new(
            "systemd is not running, so timedatectl cannot say whether the clock is synchronised",
        ));
    }
    Ok(program::ask("timedatectl", &["show", "--value", "--property=NTPSynchronized"])?.trim() == "yes")
}

pub struct Selinux {
    /// `None` where SELinux is off or absent.
    pub enforcing: Option<bool>,
    pub enforcing_at_boot: Option<Place>,
}

pub fn selinux(_: &Facts) -> Fact<Selinux> {
    let settings = environment_file(&files::text("/etc/selinux/config")?.unwrap_or_default());
    let mode = last(&settings, "", "SELINUX").filter(|mode| mode.value.eq_ignore_ascii_case("enforcing"));
    Ok(Selinux {
        enforcing: files::value("/sys/fs/selinux/enforce")?.map(|value| value == "1"),
        enforcing_at_boot: mode.map(|mode| mode.place.clone()),
    })
}

impl DiskUse {
    /// What the kubelet calls this file system.
    pub fn eviction_signal(self) -> Option<&'static str> {
        match self {
            Self::Kubelet => Some("nodefs"),
            Self::Images => Some("imagefs"),
            Self::Etcd => None,
        }
    }
}

impl Facts {
    /// The bytes that must stay free on the file system of `folder`, or the kubelet evicts pods.
    pub fn eviction_threshold(&self, folder: &Path) -> u64 {
        let device = folder
            .ancestors()
            .find_map(|folder| folder.metadata().ok())
            .map(|folder| folder.dev());
        let least = |disk: &Disk| {
            let signal = format!("{}.available", disk.purpose.eviction_signal()?);
            eviction::threshold(
                eviction::limit(&self.kubelet().ok()?.settings, &signal)?,
                disk.bytes.total,
            )
        };
        let disks = self
            .disks()
            .into_iter()
            .flatten()
            .filter(|disk| Some(disk.device) == device);
        disks.filter_map(least).max().unwrap_or(0)
    }
}
