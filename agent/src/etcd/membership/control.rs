//! What a join or a restore has to do with this host's member, whether it runs under systemd or as a static pod.

use std::time::SystemTime;

use anyhow::{Context, Result, bail};

use super::join_decision::JoiningHost;
use crate::etcd::data_dir::DataDirs;
use crate::etcd::local::LocalMember;
use crate::host::mounts;
use crate::logs::Failure;

pub trait MemberControl {
    fn settings(&self) -> &LocalMember;

    fn dirs(&self) -> &DataDirs;

    /// Reads the current state of the member and of its data.
    fn read_state(&self) -> Result<JoiningHost>;

    /// Makes etcd start as a member of an existing cluster, with `initial_cluster` as the list of members.
    fn set_initial_cluster(&self, initial_cluster: &str) -> Result<()>;

    /// Starts etcd, now and at every boot, without waiting until it is ready.
    fn enable_and_start(&self) -> Result<()>;

    /// Stops etcd. It stays stopped after a reboot.
    fn disable_and_stop(&self) -> Result<()>;

    /// Returns what etcd says, if it has kept crashing since `start` for a reason that waiting does not remove.
    fn find_crash_loop(&self, start: SystemTime) -> Option<Failure>;
}

/// Returns the member's directories. Fails if one of them is on a disk that is not mounted.
pub fn mounted_data_dirs(member: &LocalMember) -> Result<DataDirs> {
    let dirs = member.data_dirs().context("cannot determine etcd's data directory")?;
    for dir in [&dirs.data, &dirs.wal] {
        if let Some(reason) = mounts::reason_data_may_be_hidden(dir)? {
            bail!("etcd's disk is missing: {reason}");
        }
    }
    Ok(dirs)
}
