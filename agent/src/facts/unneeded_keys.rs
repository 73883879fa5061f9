//! Private keys on this host that its roles do not need.

use anyhow::Result;
use joinwright_common::x509::Certificate;
use joinwright_model::names::{EtcdMode, Role};
use joinwright_model::paths::{CLUSTER_CA, ETCD_CLIENT_PKI, ETCD_PKI, ETCD_UNIT, KUBERNETES_PKI};

use super::expected::Expected;
use super::pki::public_key_of;
use super::{Fact, Facts};
use crate::etcd::local;
use crate::etcd::local::Local;
use crate::host::files;
use crate::kube::kubeadm::{runs_control_plane, static_pod};

/// In kubeadm's folder, without their ending.
#[rustfmt::skip]
const OF_A_CONTROL_PLANE: [&str; 11] = [
    "ca", "front-proxy-ca", "sa", "apiserver", "apiserver-kubelet-client", "front-proxy-client", "apiserver-etcd-client",
    "etcd/ca", "etcd/server", "etcd/peer", "etcd/healthcheck-client",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Removal {
    /// Nothing here uses it, and the secrets folder has it or can issue another.
    Safe,
    ControlPlaneStillRuns,
    EtcdStillRuns,
    /// It may be of another cluster, and the only copy.
    NotOurs,
}

pub struct UnneededKey {
    pub path: String,
    pub removal: Removal,
}

/// `None` if there is no such key, or the bundle has no such certificate.
fn is_key_of(expected: &Expected, key: &str, certificate: &str) -> Option<bool> {
    let key = files::text(key).ok()??;
    let certificate = Certificate::from_pem(&expected.read(certificate).ok()??).ok()?;
    Some(public_key_of(key.text.as_bytes()).is_ok_and(|public| public == certificate.public_key))
}

/// On a joined host that is to be no control plane.
fn in_kubeadms_folder(expected: &Expected) -> Result<Vec<UnneededKey>> {
    let path = |name: &str| format!("{KUBERNETES_PKI}/{name}.key");
    let is_of_this_cluster =
        expected.roles.runs_kubelet() && is_key_of(expected, &path("ca"), CLUSTER_CA) != Some(false);
    let still_runs = runs_control_plane()?;
    // An etcd that was set up by hand often keeps its keys here, and has clients that do.
    let has_etcd = local::unit()?.is_some();
    let mut found = Vec::new();
    for name in OF_A_CONTROL_PLANE {
        let removal = match name {
            _ if still_runs => Removal::ControlPlaneStillRuns,
            "etcd/ca" => match is_key_of(expected, &path(name), &format!("{ETCD_CLIENT_PKI}/ca.crt")) {
                _ if expected.etcd.mode == EtcdMode::External => Removal::NotOurs,
                Some(true) => Removal::Safe,
                None if is_of_this_cluster && !(has_etcd && is_used_by_others_etcd()) => Removal::Safe,
                _ => Removal::NotOurs,
            },
            _ if name.contains("etcd") && has_etcd && (expected.roles.has(Role::Etcd) || is_used_by_others_etcd()) => {
                continue;
            }
            _ if is_of_this_cluster => Removal::Safe,
            _ => Removal::NotOurs,
        };
        found.push(UnneededKey {
            path: path(name),
            removal,
        });
    }
    Ok(found)
}

/// If its settings cannot be read, it may be.
fn is_used_by_others_etcd() -> bool {
    let key = Local::of_installed_unit().map(|member| member?.path("key-file"));
    key.map_or(true, |key| key.is_some_and(|path| path.starts_with(KUBERNETES_PKI)))
}

/// On a host that is to be no member under systemd, and has our unit from when it was.
fn of_a_former_member() -> Result<Vec<UnneededKey>> {
    if !files::text(ETCD_UNIT)?.is_some_and(|unit| unit.text.contains("joinwright")) {
        return Ok(Vec::new());
    }
    let still_runs = local::unit()?.is_some_and(|unit| unit.is_in_use());
    let removal = if still_runs {
        Removal::EtcdStillRuns
    } else {
        Removal::Safe
    };
    Ok(["server", "peer"]
        .map(|name| UnneededKey {
            path: format!("{ETCD_PKI}/{name}.key"),
            removal,
        })
        .into())
}

pub fn unneeded_keys(facts: &Facts) -> Fact<Vec<UnneededKey>> {
    let expected = &facts.expected;
    let Some(bundle) = expected.bundle() else {
        return Ok(Vec::new());
    };
    let mut candidates = Vec::new();
    // Before a join, what lies in kubeadm's folder is join.leftovers' to report.
    if !expected.is_control_plane() && expected.has_joined() {
        candidates.extend(in_kubeadms_folder(expected)?);
    }
    if expected.etcd.mode == EtcdMode::Systemd && !expected.roles.has(Role::Etcd) {
        candidates.extend(of_a_former_member()?);
    }
    // A control plane's API server may go on with it until its manifest is written again.
    let client_key = format!("{ETCD_CLIENT_PKI}/client.key");
    let names_it = |words: Vec<String>| words.iter().any(|word| word.ends_with(&client_key));
    if !runs_control_plane()?
        || static_pod("kube-apiserver").is_ok_and(|pod| pod.is_some_and(|it| !names_it(it.words())))
    {
        candidates.push(UnneededKey {
            path: client_key,
            removal: Removal::Safe,
        });
    }
    let mut found = Vec::new();
    for key in candidates {
        let is_planned = bundle.manifest.file(&key.path).is_some()
            || expected
                .etcd
                .client
                .key
                .as_ref()
                .is_some_and(|path| path.as_str() == key.path);
        if !is_planned && files::exists(&key.path)? {
            found.push(key);
        }
    }
    Ok(found)
}
