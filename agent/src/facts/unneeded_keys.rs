//! Finds the private keys on this host that its roles do not need, and decides whether each is safe to delete.

use anyhow::Result;
use joinwright_common::x509::Certificate;
use joinwright_model::names::{EtcdMode, Role};
use joinwright_model::paths::{CLUSTER_CA, ETCD_CLIENT_PKI, ETCD_PKI, ETCD_UNIT, KUBERNETES_PKI};

use super::expected::ExpectedState;
use super::pki::public_key_of;
use super::{FactResult, Facts};
use crate::etcd::local::{self, LocalMember};
use crate::host::files;
use crate::kube::kubeadm::{read_static_pod, runs_control_plane};

/// The keys that a control plane has in kubeadm's PKI folder, without `.key`.
const CONTROL_PLANE_KEYS: [&str; 11] = [
    "ca",
    "front-proxy-ca",
    "sa",
    "apiserver",
    "apiserver-kubelet-client",
    "front-proxy-client",
    "apiserver-etcd-client",
    "etcd/ca",
    "etcd/server",
    "etcd/peer",
    "etcd/healthcheck-client",
];

/// A private key that this host's roles do not need.
pub struct UnneededKey {
    pub path: String,
    pub removal_safety: RemovalSafety,
}

/// Whether an unneeded key is safe to delete, or why it is not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RemovalSafety {
    /// Nothing on this host uses it, and `joinwright` on the workstation has a copy or can issue another.
    Safe,
    ControlPlaneStillRuns,
    EtcdStillRuns,
    /// It may belong to another cluster, and be the only copy.
    MayBelongToOtherCluster,
}

/// Finds the unneeded keys. Without a bundle the host's roles are not certain, so it finds none.
pub fn find_unneeded_keys(facts: &Facts) -> FactResult<Vec<UnneededKey>> {
    let expected = &facts.expected;
    let Some(bundle) = expected.bundle() else {
        return Ok(Vec::new());
    };

    let mut candidates = Vec::new();
    // Before the join, kubeadm's folder is skipped, because the check `join.leftovers` covers it.
    if !expected.is_control_plane() && expected.has_joined() {
        candidates.extend(former_control_plane_keys(expected)?);
    }
    if expected.etcd.mode == EtcdMode::Systemd && !expected.roles.has(Role::Etcd) {
        candidates.extend(former_etcd_member_keys()?);
    }
    let etcd_client_key = format!("{ETCD_CLIENT_PKI}/client.key");
    if !api_server_may_use(&etcd_client_key)? {
        candidates.push(UnneededKey {
            path: etcd_client_key,
            removal_safety: RemovalSafety::Safe,
        });
    }

    let configured_etcd_key = expected.etcd.client.key.as_ref().map(|path| path.as_str());
    let mut unneeded = Vec::new();
    for key in candidates {
        let is_needed = bundle.manifest.file(&key.path).is_some() || configured_etcd_key == Some(key.path.as_str());
        if !is_needed && files::exists(&key.path)? {
            unneeded.push(key);
        }
    }
    Ok(unneeded)
}

/// Lists a control plane's keys, for a joined host that should not be a control plane. The files may not exist.
fn former_control_plane_keys(expected: &ExpectedState) -> Result<Vec<UnneededKey>> {
    // On a worker, the keys count as this cluster's unless ca.key is shown to belong to another CA. On a host that runs
    // only etcd, they do not.
    let keys_belong_to_this_cluster = expected.roles.runs_kubelet()
        && key_matches_certificate(expected, &kubeadm_key_path("ca"), CLUSTER_CA) != Some(false);
    let control_plane_still_runs = runs_control_plane()?;
    let has_etcd_unit = local::find_unit()?.is_some();

    let mut keys = Vec::new();
    for name in CONTROL_PLANE_KEYS {
        let removal = if control_plane_still_runs {
            RemovalSafety::ControlPlaneStillRuns
        } else if name == "etcd/ca" {
            etcd_ca_key_removal_safety(expected, keys_belong_to_this_cluster, has_etcd_unit)
        } else if name.contains("etcd")
            && has_etcd_unit
            && (expected.roles.has(Role::Etcd) || etcd_unit_may_use_kubeadm_keys())
        {
            // An etcd that was set up by hand often keeps its keys in kubeadm's folder, and so do its clients.
            continue;
        } else if keys_belong_to_this_cluster {
            RemovalSafety::Safe
        } else {
            RemovalSafety::MayBelongToOtherCluster
        };
        keys.push(UnneededKey {
            path: kubeadm_key_path(name),
            removal_safety: removal,
        });
    }
    Ok(keys)
}

/// Decides whether the key of etcd's CA in kubeadm's folder is safe to delete.
fn etcd_ca_key_removal_safety(
    expected: &ExpectedState,
    other_keys_belong_to_this_cluster: bool,
    has_etcd_unit: bool,
) -> RemovalSafety {
    if expected.etcd.mode == EtcdMode::External {
        return RemovalSafety::MayBelongToOtherCluster;
    }
    let bundled_ca = format!("{ETCD_CLIENT_PKI}/ca.crt");
    let is_safe = match key_matches_certificate(expected, &kubeadm_key_path("etcd/ca"), &bundled_ca) {
        Some(matches) => matches,
        None => other_keys_belong_to_this_cluster && !(has_etcd_unit && etcd_unit_may_use_kubeadm_keys()),
    };
    if is_safe {
        RemovalSafety::Safe
    } else {
        RemovalSafety::MayBelongToOtherCluster
    }
}

/// Lists an etcd member's keys, for a host that should not be a member but has the etcd unit that joinwright wrote. The
/// files may not exist.
fn former_etcd_member_keys() -> Result<Vec<UnneededKey>> {
    let has_joinwright_unit = files::read_text(ETCD_UNIT)?.is_some_and(|unit| unit.text.contains("joinwright"));
    if !has_joinwright_unit {
        return Ok(Vec::new());
    }
    let removal = if local::find_unit()?.is_some_and(|unit| unit.is_active_or_enabled()) {
        RemovalSafety::EtcdStillRuns
    } else {
        RemovalSafety::Safe
    };
    let keys = ["server", "peer"].map(|name| UnneededKey {
        path: format!("{ETCD_PKI}/{name}.key"),
        removal_safety: removal,
    });
    Ok(keys.into())
}

/// Whether an API server on this host may use the key. The server uses a key for as long as its manifest names it. On a
/// control plane whose manifest is missing or unreadable, the answer is yes.
fn api_server_may_use(key_path: &str) -> Result<bool> {
    if !runs_control_plane()? {
        return Ok(false);
    }
    match read_static_pod("kube-apiserver") {
        Ok(Some(pod)) => Ok(pod.command_words().iter().any(|argument| argument.ends_with(key_path))),
        _ => Ok(true),
    }
}

/// Whether the etcd unit on this host has its key in kubeadm's folder. If its settings are unreadable, the answer is
/// yes.
fn etcd_unit_may_use_kubeadm_keys() -> bool {
    match LocalMember::from_installed_unit() {
        Ok(Some(member)) => member
            .host_path("key-file")
            .is_some_and(|path| path.starts_with(KUBERNETES_PKI)),
        Ok(None) => false,
        Err(_) => true,
    }
}

/// Whether a key on the host belongs to a certificate in the bundle. Returns `None` if either is missing or unreadable.
fn key_matches_certificate(expected: &ExpectedState, key_path: &str, certificate_path: &str) -> Option<bool> {
    let key = files::read_text(key_path).ok()??;
    let certificate_pem = expected.read_file(certificate_path).ok()??;
    let certificate = Certificate::from_pem(&certificate_pem).ok()?;
    Some(public_key_of(key.text.as_bytes()).is_ok_and(|public_key| public_key == certificate.public_key))
}

fn kubeadm_key_path(name: &str) -> String {
    format!("{KUBERNETES_PKI}/{name}.key")
}
