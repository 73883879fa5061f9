//! Private keys on this host that its roles do not need.

use joinwright_model::names::{EtcdMode, Role};
use joinwright_model::paths::{ETCD_CLIENT_PKI, ETCD_PKI, ETCD_UNIT, KUBERNETES_PKI};

use super::{Fact, Facts};
use crate::system::etcd::local;
use crate::system::files;
use crate::system::kubeadm::runs_control_plane;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Removal {
    /// Nothing here uses it, and the secrets folder has it or can issue another.
    Safe,
    /// The host still runs what its bundle no longer gives it.
    InUse,
    /// It may be of another cluster, and the only copy.
    NotOurs,
}

pub struct UnneededKey {
    pub path: String,
    pub removal: Removal,
}

pub fn unneeded_keys(facts: &Facts) -> Fact<Vec<UnneededKey>> {
    let expected = &facts.expected;
    let Some(bundle) = &expected.bundle else { return Ok(Vec::new()) };
    let is_control_plane = expected.is_control_plane() || runs_control_plane()?;
    let unless_in_use = |is_in_use| if is_in_use { Removal::InUse } else { Removal::Safe };
    let mut candidates = Vec::new();
    // Before a join, what lies in kubeadm's folder is join.leftovers' to report.
    if !expected.is_control_plane() && expected.has_joined() {
        let removal = if expected.roles.runs_kubelet() { unless_in_use(is_control_plane) } else { Removal::NotOurs };
        for name in ["ca", "front-proxy-ca", "sa"] {
            candidates.push((format!("{KUBERNETES_PKI}/{name}.key"), removal));
        }
        let is_ours = expected.etcd.mode != EtcdMode::External;
        candidates.push((format!("{KUBERNETES_PKI}/etcd/ca.key"), if is_ours { removal } else { Removal::NotOurs }));
    }
    let client_key = format!("{ETCD_CLIENT_PKI}/client.key");
    if expected.etcd.client.key.as_ref().is_none_or(|key| key.as_str() != client_key) {
        candidates.push((client_key, unless_in_use(is_control_plane)));
    }
    // Under another mode, /etc/etcd is someone else's.
    if expected.etcd.mode == EtcdMode::Systemd && !expected.roles.has(Role::Etcd) {
        let of_member = ["server", "peer"].map(|name| format!("{ETCD_PKI}/{name}.key"));
        let is_ours = files::text(ETCD_UNIT)?.is_some_and(|unit| unit.text.contains("joinwright"));
        if is_ours {
            let removal = unless_in_use(local::unit()?.is_some_and(|unit| unit.is_active()));
            candidates.extend(of_member.map(|path| (path, removal)));
        }
    }
    let mut found = Vec::new();
    for (path, removal) in candidates {
        if bundle.manifest.file(&path).is_none() && files::exists(&path)? {
            found.push(UnneededKey { path, removal });
        }
    }
    Ok(found)
}
