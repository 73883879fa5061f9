//! Reads the state of the systemd units that the agent looks at, with one call of `systemctl`.

use joinwright_model::paths::RENEWAL_TIMER_UNIT;

use super::{FactResult, Facts};
use crate::etcd::snapshot;
use crate::host::systemd::{self, Unit};
use crate::keepalived;

/// The units that are always read.
const UNITS_ALWAYS_READ: &[&str] = &[
    "containerd.service",
    "crio.service",
    "kubelet.service",
    "swap.target",
    "systemd-modules-load.service",
    "systemd-sysctl.service",
];

/// The units that are read if the bundle configures etcd snapshots.
const SNAPSHOT_UNITS: &[&str] = &[snapshot::SERVICE, snapshot::SNAPSHOT_TIMER_UNIT];

/// The units that are read on a pool's node.
const POOL_UNITS: &[&str] = &[RENEWAL_TIMER_UNIT];

/// The units that are read on a control plane of a cluster with a virtual address.
const VIRTUAL_IP_UNITS: &[&str] = &[keepalived::UNIT];

/// The units that matter only while they are active or enabled. A unit that is certainly neither is not read, because
/// every unit in the query costs systemd some milliseconds.
const UNITS_READ_IF_IN_USE: &[&str] = &[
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

/// The units that were read. Empty on a host without systemd.
#[derive(Clone, Default)]
pub struct Units(pub Vec<Unit>);

impl Units {
    /// Returns the unit, if it exists. `name` must be in one of this file's lists.
    pub fn get(&self, name: &str) -> Option<&Unit> {
        debug_assert!(
            [
                UNITS_ALWAYS_READ,
                SNAPSHOT_UNITS,
                POOL_UNITS,
                VIRTUAL_IP_UNITS,
                UNITS_READ_IF_IN_USE
            ]
            .concat()
            .contains(&name),
            "{name} is not among the units that are read"
        );
        self.0.iter().find(|unit| unit.name == name && unit.exists())
    }

    /// Returns the unit of containerd or of CRI-O. If both exist, it prefers one that is in use.
    pub fn runtime(&self) -> Option<&Unit> {
        let units = ["containerd.service", "crio.service"]
            .into_iter()
            .filter_map(|name| self.get(name));
        units.min_by_key(|unit| unit.active_state == "inactive" && !unit.is_enabled())
    }

    /// Whether the unit exists and is in a state such as `Unit::is_active`.
    pub fn is_in_state(&self, name: &str, is_in_state: fn(&Unit) -> bool) -> bool {
        self.get(name).is_some_and(is_in_state)
    }
}

pub fn read_units(facts: &Facts) -> FactResult<Units> {
    if !systemd::is_running() {
        return Ok(Units::default());
    }
    let mut names = UNITS_ALWAYS_READ.to_vec();
    if facts.expected.etcd.snapshots.is_some() {
        names.extend(SNAPSHOT_UNITS);
    }
    if facts.expected.is_pool_node() {
        names.extend(POOL_UNITS);
    }
    if facts.expected.is_control_plane() && facts.expected.virtual_ip().is_some() {
        names.extend(VIRTUAL_IP_UNITS);
    }
    names.extend(systemd::filter_possibly_active_or_enabled(UNITS_READ_IF_IN_USE));
    Ok(Units(systemd::show_units(&names)?))
}
