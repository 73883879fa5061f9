//! Measures the free space and inodes of the file systems that the kubelet, the container runtime and etcd write to.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Context;

use super::{FactResult, Facts};
use crate::host::exec;
use crate::kube::eviction;

/// A folder that a component writes to, with the usage of the file system that holds it.
pub struct Disk {
    pub path: String,
    pub purpose: DiskPurpose,
    /// The file system's device number.
    pub device: u64,
    pub bytes: Capacity,
    /// The total is 0 on a file system that allocates inodes on demand.
    pub inodes: Capacity,
}

/// What is stored in a folder.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DiskPurpose {
    Kubelet,
    Images,
    Etcd,
}

impl DiskPurpose {
    /// The name of this file system in the kubelet's eviction signals, such as `nodefs` in `nodefs.available`.
    pub fn eviction_signal_prefix(self) -> Option<&'static str> {
        match self {
            Self::Kubelet => Some("nodefs"),
            Self::Images => Some("imagefs"),
            Self::Etcd => None,
        }
    }
}

/// How many bytes or inodes a file system has, and how many of them are free.
#[derive(Debug, Clone, Copy)]
pub struct Capacity {
    pub free: u64,
    pub total: u64,
}

/// Measures the folders that this node's roles write to.
pub fn read_disks(facts: &Facts) -> FactResult<Vec<Disk>> {
    let mut disks = Vec::new();
    if facts.expected.roles.runs_kubelet() {
        disks.push(measure(&facts.kubelet_config()?.root_dir, DiskPurpose::Kubelet)?);
        disks.push(measure(image_folder(facts), DiskPurpose::Images)?);
    }
    if let Some(data_dir) = &facts.expected.etcd.data_dir {
        disks.push(measure(data_dir.as_str(), DiskPurpose::Etcd)?);
    }
    Ok(disks)
}

/// Returns the folder in which the container runtime stores images.
fn image_folder(facts: &Facts) -> &str {
    // A config that containerd cannot read is ignored here, because the check `runtime.cri` reports it.
    if let Ok(Some(config)) = facts.containerd_config()
        && let Ok(effective) = &config.effective
        && let Some(root) = &effective.root
    {
        return root;
    }
    if exec::find_executable("crio").is_some() {
        "/var/lib/containers"
    } else {
        "/var/lib/containerd"
    }
}

fn measure(path: &str, purpose: DiskPurpose) -> anyhow::Result<Disk> {
    // Before the join the folder may not exist. It will be created on its parent's file system.
    let existing = Path::new(path)
        .ancestors()
        .find(|folder| folder.exists())
        .unwrap_or(Path::new("/"));
    let stats = nix::sys::statvfs::statvfs(existing).with_context(|| format!("cannot measure {path}"))?;
    let block_size = stats.fragment_size();
    Ok(Disk {
        path: path.to_owned(),
        purpose,
        device: existing.metadata()?.dev(),
        bytes: Capacity {
            free: stats.blocks_available().saturating_mul(block_size),
            total: stats.blocks().saturating_mul(block_size),
        },
        inodes: Capacity {
            free: stats.files_free(),
            total: stats.files(),
        },
    })
}

impl Facts {
    /// Returns the kubelet's eviction threshold, in free bytes, for the file system that holds `folder`. Returns 0
    /// if no threshold is known for that file system.
    pub fn eviction_threshold(&self, folder: &Path) -> u64 {
        let nearest_existing = folder.ancestors().find_map(|folder| folder.metadata().ok());
        let device = nearest_existing.map(|metadata| metadata.dev());
        let Ok(disks) = self.disks() else {
            return 0;
        };
        disks
            .iter()
            .filter(|disk| Some(disk.device) == device)
            .filter_map(|disk| self.min_free_bytes(disk))
            .max()
            .unwrap_or(0)
    }

    fn min_free_bytes(&self, disk: &Disk) -> Option<u64> {
        let signal = format!("{}.available", disk.purpose.eviction_signal_prefix()?);
        let threshold = eviction::hard_threshold(&self.kubelet_config().ok()?.settings, &signal)?;
        eviction::parse_threshold(threshold, disk.bytes.total)
    }
}
